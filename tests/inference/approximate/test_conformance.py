"""One suite for every engine: forced onto conjugate models, with its defaults, against the exact posterior.

The noisiest engine's medians have a standard error of about 0.03 sd, and its widths of 2.5%. The tolerances are
five of those, so the whole file fails by chance with probability under 1e-3.
"""

import jax
import numpy as np
import pytest
from gallery import assert_close, quantiles
from scipy import stats

import jaxbandits as jb
from jaxbandits import models
from jaxbandits.inference import NUTS, SMC, SVI, Exact, Grid, Laplace

SIZES = (0, 10, 1000, 20_000)
RNG = np.random.default_rng(0)
ARM = RNG.integers(3, size=SIZES[-1])
X = RNG.normal(size=(SIZES[-1], 4)) @ [[1, 3, 0, 0], [0, 1, 0, 0], [0, 0, 0.1, 0], [0, 0, 0, 5]]
ACTIONS = RNG.normal(size=(3, 4))
LINEAR = X @ [0.5, -1, 2, 0.1] + RNG.normal(size=SIZES[-1])
CASES = {
    "clicks": (models.beta_bernoulli, None, RNG.binomial(1, np.array([0.15, 0.5, 0.8])[ARM])),
    "rare clicks": (jb.Model(models.beta_bernoulli, alpha=0.5, beta=0.5), None, RNG.binomial(1, 0.01 * ARM)),
    "vague prior": (jb.Model(models.gaussian, prior_sd=1000.0), None, RNG.normal(np.array([-40, 3, 500])[ARM])),
    "unknown variance": (models.normal_inverse_gamma, None, RNG.normal(np.array([-4, 3, 0.5])[ARM], 2)),
    "counts": (models.gamma_poisson, None, RNG.poisson(np.array([0.1, 3, 50])[ARM])),
    "durations": (models.gamma_exponential, None, RNG.exponential(np.array([0.1, 1, 30])[ARM])),
    "regression": (models.linear_regression, X, LINEAR),
    "hybrid regression": (models.hybrid_regression, X, LINEAR + ARM * X[:, 0]),
}
SCALAR = list(CASES)[:6]
GAUSSIAN = ["vague prior", "regression", "hybrid regression", "clicks"]
SUITE = {Exact: ["clicks"], Grid: SCALAR, SMC: list(CASES), NUTS: list(CASES)[:7], Laplace: GAUSSIAN, SVI: GAUSSIAN}
QUICK = {(Exact, "clicks")}
INTEGRATION = {(Grid, "unknown variance"), (Laplace, "regression")}


def marks_of(*row):
    return () if row in QUICK else pytest.mark.integration if row in INTEGRATION else pytest.mark.slow


@jax.jit
def stream(posterior, rows, start, end):
    def step(i, posterior):
        return posterior.update(**jax.tree.map(lambda column: column[i], rows))

    return jax.lax.fori_loop(start, end, step, posterior)


@pytest.mark.parametrize(
    "engine, case",
    [pytest.param(engine, case, marks=marks_of(engine, case)) for engine, cases in SUITE.items() for case in cases],
)
def test_an_engine_agrees_with_the_exact_posterior(engine, case):
    model, x, reward = CASES[case]
    rows, actions = {"arm": ARM, "x": x, "reward": reward}, None if x is None else ACTIONS
    shape = {"num_arms": 3, "num_features": None if x is None else 4}
    streamed, seen = jb.fit(model, inference=engine(), **shape), 0
    # A stream of clicks starts too skewed for a Gaussian, which says so.
    allowed = ("min_ess", "poor_fit") if case == "clicks" else ("min_ess",)
    for size in SIZES:
        some = jax.tree.map(lambda column, size=size: column[:size], rows)
        fitted = jb.fit(model, inference=engine(), **some, **shape)
        streamed, seen = stream(streamed, rows, seen, size), size
        if engine in (Laplace, SVI) and case == "clicks" and size < 1000:
            continue  # a Gaussian needs about 30 successes and 30 failures
        exact = jb.fit(model, **some, **shape)
        wanted = quantiles(exact, actions)
        for posterior in (fitted, streamed):
            assert_close(quantiles(posterior, actions), wanted)
            assert not any(count for name, count in posterior.diagnostics().items() if name not in allowed)

    key, sd = jax.random.key(0), (wanted[2] - wanted[0]) / 2
    draws = np.asarray(streamed.sample(key, 20_000, actions), float)
    assert_close(np.quantile(draws, stats.norm.cdf([-1, 0, 1]), axis=0), wanted)
    np.testing.assert_array_less(np.abs(streamed.mean(actions) - exact.mean(actions)), 0.15 * sd)
    if case == "regression":  # the draws are joint
        exact_draws = np.asarray(exact.sample(key, 20_000, actions), float)
        np.testing.assert_allclose(np.corrcoef(draws.T), np.corrcoef(exact_draws.T), atol=0.12)


@pytest.mark.parametrize("engine", [SVI, Laplace])
@pytest.mark.slow
def test_a_gaussian_is_enough_after_30_successes_and_30_failures(engine):
    counts = [(30, 30), (30, 3000), (3000, 30)]
    arm = np.repeat([0, 0, 1, 1, 2, 2], np.ravel(counts))
    reward = np.repeat([1, 0] * 3, np.ravel(counts))
    posterior = jb.fit(models.beta_bernoulli, arm=arm, reward=reward, num_arms=3, inference=engine())
    wanted = stats.beta.ppf(stats.norm.cdf([[-1], [0], [1]]), *(1 + np.array(counts).T))
    assert_close(quantiles(posterior), wanted)
    if engine is Laplace:  # and it is the textbook approximation, on the logit scale
        a, b = 1 + np.array(counts).T
        textbook = 1 / (1 + np.exp(-np.log(a / b) - np.array([[-1], [0], [1]]) * np.sqrt(1 / a + 1 / b)))
        assert_close(quantiles(posterior), textbook, median=0.01, width=0.01)


@pytest.mark.slow
def test_the_grid_follows_100_000_rows_far_into_the_tail():
    rng, model = np.random.default_rng(1), jb.Model(models.gaussian, prior_sd=1e4)
    rows = {"arm": np.zeros(100_000, int), "reward": np.sort(rng.normal(7, 1, 100_000))}  # so that it keeps moving
    streamed = stream(jb.fit(model, num_arms=1, inference=Grid()), rows, 0, 100_000)
    exact = stats.norm(rows["reward"].mean(), 100_000**-0.5)
    for posterior in (streamed, jb.fit(model, num_arms=1, inference=Grid(), **rows)):
        for z in (0, 3, 5.5):  # the nodes are further apart in the tails
            found = (float(posterior.upper_quantile(stats.norm.logsf(z))[0]) - exact.mean()) / exact.std()
            assert found == pytest.approx(z, abs=0.02, rel=0.02)
