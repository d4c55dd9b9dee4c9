"""The short form of the conformance suite, for the engines that draw: one model each, against its closed form.

The means have a standard error of at most 0.025 sd, and the sds of 2%. The tolerances are five of those, so the file
fails by chance with probability under 1e-4.
"""

import jax
import numpy as np
import pytest
from reference import predictive_sd, regression

import jaxbandits as jb
from jaxbandits.inference import NUTS, SMC, SVI


@pytest.mark.integration
@pytest.mark.parametrize("engine", [SMC, SVI, NUTS])
def test_a_correlated_regression(engine):
    """At 6 rows the prior still matters. The next batch needs new draws, and the last row only reweights them."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(301, 3)) @ [[1, 2, 0], [0, 0.5, 0], [0, 0, 0.1]]
    reward = x @ [1.5, -1, 2] + rng.normal(size=len(x))
    x[-1] = [2.0, 0, 0]
    reward[-1] = 7.0
    actions = np.r_[np.eye(3), [[1, 2, 0]]]
    posterior = jb.fit(jb.models.linear_regression, num_features=3, inference=engine())
    for start, end in [(0, 6), (6, 300), (300, 301)]:
        posterior = posterior.update(x=x[start:end], reward=reward[start:end])
        mean, root, _ = regression(x[:end], reward[:end], np.zeros(3), np.eye(3))
        draws = np.asarray(posterior.sample(jax.random.key(0), 40_000, actions), float)
        scores = (draws - actions @ mean) / predictive_sd(root, actions)
        print(scores.mean(0), scores.std(0), posterior.diagnostics())
        np.testing.assert_allclose(scores.mean(0), 0, atol=0.125)
        np.testing.assert_allclose(scores.std(0), 1, atol=0.1)
