import itertools
import os
import re
import subprocess
import sys

import pytest

pytestmark = pytest.mark.integration

MODEL = """
import numpyro
import numpyro.distributions as dist

def clicks(arm, num_arms, reward=None):
    with numpyro.plate("arms", num_arms):
        rate = numpyro.sample("rate", dist.Beta(1, 1))
    numpyro.sample("reward", dist.Bernoulli(rate[arm]), obs=reward)
    numpyro.deterministic("mean_reward", {sign}rate[arm])
"""


def simulate(folder, *options, **settings):
    command = [sys.executable, "-W", "error::UserWarning", "-m", "jaxbandits", "simulate", "--policy", "greedy"]
    command += ["--means", "0.2,0.8", "--horizon", "50", "--runs", "16", "--json", *options]
    settings = os.environ | {"XDG_CACHE_HOME": str(folder)} | settings
    return subprocess.run(command, env=settings, capture_output=True, text=True, check=True)


def test_a_second_command_traces_no_loop_and_a_truncated_entry_is_written_anew(tmp_path):
    def check_warm():
        again = simulate(tmp_path, JAX_LOG_COMPILES="1")
        assert again.stdout == first.stdout and "_chunk" not in again.stderr and "play_round" not in again.stderr
        assert again.stderr.count("cache hit for") == again.stderr.count("Finished XLA compilation") > 0
        assert not re.search(r"^[EW]\d", again.stderr, re.MULTILINE)  # XLA's own complaints

    first = simulate(tmp_path, JAXBANDITS_CACHE_PROGRAMS="0")  # so that JAX's own cache has the loop
    assert not first.stderr and not (tmp_path / "jaxbandits" / "programs").exists()
    assert simulate(tmp_path).stdout == first.stdout
    check_warm()

    entries = sorted(path for path in tmp_path.rglob("*") if path.is_file())
    for entry, kept in zip(entries, itertools.cycle([0, 3, 100, -1])):
        entry.write_bytes(entry.read_bytes()[:kept])
    mended = simulate(tmp_path)
    assert mended.stdout == first.stdout and not mended.stderr
    check_warm()


def test_an_edited_model_is_not_recalled(tmp_path):
    outputs = []
    for sign in ("+", "-"):
        (tmp_path / "model.py").write_text(MODEL.format(sign=sign))
        outputs.append(simulate(tmp_path, "--model", f"{tmp_path / 'model.py'}:clicks").stdout)
    assert outputs[0] != outputs[1] and not (tmp_path / "jaxbandits" / "programs").exists()
