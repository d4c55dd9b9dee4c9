"""A hierarchy's evidence and shared latents, against the trapezoid rule in float64."""

import jax
import numpy as np
import pytest
from hierarchies import CASES, at_scores, rows_of
from scipy import special, stats

import jaxbandits as jb

STEP = 6.8 / 240  # of the rule for an arm's logit or log rate
# What each reference leaves out of an arm's evidence.
CONSTANTS = {
    "rates": lambda y: 0,
    "clicks": lambda y: np.log(STEP),
    "counts": lambda y: -special.gammaln(y + 1).sum(),
    "log counts": lambda y: np.log(STEP) - special.gammaln(y + 1).sum(),
    "schools": lambda y: -((len(y) - 1) * np.log(2 * np.pi) + np.log(len(y))) / 2,
}


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=pytest.mark.integration if name == "counts" else pytest.mark.slow) for name in CONSTANTS],
)
def test_the_evidence_and_the_latents(name):
    """The mean of the draws has a standard error of 0.01 sd."""
    case, scores = CASES[name], np.linspace(-5, 5, 161)
    rows, grid = rows_of(case, 5, 200, 1), [axis.ravel() for axis in np.meshgrid(scores, scores)]
    theta = [at_scores(law, axis) for law, axis in zip(case.priors, grid, strict=True)]
    heights = stats.norm.logpdf(grid).sum(0) + 2 * np.log(scores[1] - scores[0])
    for y in (rows["reward"][rows["arm"] == arm] for arm in np.unique(rows["arm"])):
        heights += case.conditional(theta, y).log_evidence + CONSTANTS[name](y)
    prior, weights = jb.fit(case.model, num_arms=5), special.softmax(heights)
    assert abs(prior.log_evidence()) < 0.02
    streamed = jax.lax.scan(
        lambda p, row: (p.observe(row[0], None, row[1]), None), prior, (rows["arm"], rows["reward"])
    )
    for posterior in (prior.update(**rows), streamed[0]):
        assert posterior.log_evidence() == pytest.approx(special.logsumexp(heights), abs=0.05)
    location, mean = next(iter(posterior.latents(jax.random.key(0), 10_000).values())), weights @ theta[0]
    assert abs(location.mean() - mean) < 0.07 * np.sqrt(weights @ (theta[0] - mean) ** 2)
