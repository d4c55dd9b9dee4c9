import shlex
import sys

import pytest

from jaxbandits._cli.main import main

MODELS = """
import numpyro
import numpyro.distributions as dist

print("a model file may print")


def visits(arm, num_arms, reward=None, shape=2.0):
    rate = numpyro.sample("rate", dist.Gamma(shape, 1).expand([num_arms]))
    numpyro.sample("reward", dist.Poisson(rate[arm]), obs=reward)


def leaky(arm, num_arms, reward=None):
    p = numpyro.sample("p", dist.Beta(1, 1).expand([num_arms]))
    numpyro.sample("reward", dist.Bernoulli(0.999 * p[arm]), obs=reward)


def misnamed(arm, num_arms, reward=None):
    p = numpyro.sample("p", dist.Beta(1, 1).expand([num_arms]))
    numpyro.sample("y", dist.Bernoulli(p[arm]), obs=reward)


def careless(arm, num_arms, reward=None):
    rate = numpyro.sample("rate", dist.Normal(0.5, 1).expand([num_arms]))
    numpyro.sample("reward", dist.Poisson(rate[arm]), obs=reward)
"""


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text(MODELS)
    (tmp_path / "broken.py").write_text("def f(:")
    (tmp_path / "arms.csv").write_text("wins,n\n2,10\n10,20\n9,20\n")

    def run(command):
        monkeypatch.setattr(sys, "argv", ["jaxbandits", *shlex.split(command)])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capsys.readouterr()

    return run
