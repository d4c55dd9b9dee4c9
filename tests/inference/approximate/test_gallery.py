import json
import shlex
import subprocess
import sys

import jax
import numpy as np
import pytest
from gallery import FOLDER, MODELS, assert_close, mcmc_quantiles, quantiles, simulated_rows

import jaxbandits as jb

ENGINES = dict.fromkeys(["censored_waits", "overdispersed_counts", "revenue", "student_t"], "grid")
ENGINES |= dict.fromkeys(["flax_network", "neural", "sparse_linear"], "smc") | {
    "hierarchical_clicks": "quadrature",
    "logistic": "importance",
}
ENGINES |= dict.fromkeys(["checkout", "revenue_outcomes", "star_ratings"], "exact")
ENGINES |= dict.fromkeys(["dose_toxicity", "pricing"], "importance")


@pytest.mark.integration
def test_each_model_gets_its_engine():
    assert {name: jb.explain(model).engine for name, model in MODELS.items()} == ENGINES


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=pytest.mark.integration if name == "checkout" else pytest.mark.slow) for name in MODELS],
)
def test_each_model_runs_under_numpyros_own_mcmc(name):
    model = jb.Model(MODELS[name])
    rows = simulated_rows(model, 3, 3 if model.takes("x") else None, 30, seed=0)
    low, median, high = mcmc_quantiles(model, 3, rows, np.eye(3) if model.takes("x") else None, num_samples=200)
    assert (low < median).all() and (median < high).all()


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted(ENGINES.keys() - {"flax_network", "neural"}))
def test_auto_agrees_with_a_long_run_of_numpyros_nuts(name):
    """The tolerances are over four standard errors, so a model fails by chance with probability under 1e-3."""
    model = jb.Model(MODELS[name])
    num_features = 6 if model.takes("x") else None
    rows = simulated_rows(model, 5, num_features, 1000, seed=0)
    actions = None if num_features is None else np.random.default_rng(1).normal(size=(5, 6)) / 6**0.5
    streamed, seen = jb.fit(model, num_arms=5, num_features=num_features), 0
    for size in (10, 1000):
        some = jax.tree.map(lambda column, size=size: column[:size], rows)
        for row in range(seen, size):
            streamed = streamed.update(**jax.tree.map(lambda column, row=row: column[row], rows))
        wanted, seen = mcmc_quantiles(model, 5, some, actions), size
        assert_close(quantiles(streamed, actions), wanted)
        assert_close(quantiles(jb.fit(model, num_arms=5, **some), actions), wanted)


@pytest.mark.slow
@pytest.mark.parametrize("name", ENGINES)
def test_the_command_in_each_file_learns(name):
    """Thompson Sampling's advantage over uniform play is many standard errors, so chance failure is negligible."""
    command = next(line for line in (FOLDER / f"{name}.py").read_text().split("\n") if line.startswith("jaxbandits "))
    command += " --policy uniform --policy thompson --json"
    done = subprocess.run([sys.executable, "-m", *shlex.split(command)], cwd=FOLDER.parent, capture_output=True)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["differences"][0]["high"] < 0
