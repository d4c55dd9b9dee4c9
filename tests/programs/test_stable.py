"""The repaired distributions in float32, beside SciPy's in float64. Parameters are exact in float32."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from scipy import integrate, special, stats

from jaxbandits._programs.stable import free_log_prior, stabilised

LEVELS = np.array([0.001, 0.16, 0.5, 0.84, 0.999])
SIZES = (0.5, 12.0, 2.0**23)


def laws_of_size(size):
    trials = int(size) + 1
    return [
        (dist.Poisson(size), stats.poisson(size)),
        (dist.Binomial(trials, 0.25), stats.binom(trials, 0.25)),
        (dist.Binomial(trials, logits=9.0), stats.binom(trials, special.expit(9))),
        (dist.GammaPoisson(size, 1.0), stats.nbinom(size, 0.5)),
        (dist.NegativeBinomialLogits(size, 0.0), stats.nbinom(size, 0.5)),
        (dist.NegativeBinomial2(size, 4.0), stats.nbinom(4, 4 / (4 + size))),
        (dist.BetaBinomial(size, 3 * size, 4096), stats.betabinom(4096, size, 3 * size)),
        (dist.Gamma(size, 4.0), stats.gamma(size, scale=0.25)),
        (dist.Chi2(size), stats.chi2(size)),
        (dist.InverseGamma(size + 1, 4.0), stats.invgamma(size + 1, scale=4)),
        (dist.Beta(size, 3 * size), stats.beta(size, 3 * size)),
        (dist.Weibull(2.0**20, min(size, 4096)), stats.weibull_min(min(size, 4096), scale=2.0**20)),
    ]


@pytest.mark.parametrize("size", SIZES)
def test_densities_at_large_counts_and_concentrations(size):
    pairs = laws_of_size(size)
    values = [exact.ppf(LEVELS).astype("f") for _, exact in pairs]
    found = jax.jit(lambda values: [stabilised(law).log_prob(v) for (law, _), v in zip(pairs, values, strict=True)])
    for (law, exact), value, own in zip(pairs, values, found(values), strict=True):
        wanted = (exact.logpmf if law.is_discrete else exact.logpdf)(value.astype(float))
        np.testing.assert_allclose(own, wanted, atol=2e-3, err_msg=type(law).__name__)


def test_gradients_at_counts_of_zero():
    def total(mean):
        laws = dist.Poisson(mean), dist.NegativeBinomial2(mean, 2.0), dist.Binomial(4, mean / 8)
        return jnp.stack([stabilised(law).log_prob(jnp.zeros(())) for law in laws])

    np.testing.assert_allclose(jax.jit(jax.jacrev(total))(2.0), [-1, -1 / 2, -4 / 6], rtol=1e-5)


def test_a_chance_outside_the_unit_interval_is_not_clamped():
    chances = jnp.array([-0.1, 0.25, 1.2])
    for law in (dist.Bernoulli(chances, validate_args=False), dist.Binomial(1, chances, validate_args=False)):
        np.testing.assert_allclose(stabilised(law).log_prob(1), [np.nan, np.log(0.25), np.nan], rtol=1e-5)


@pytest.mark.parametrize("size", SIZES)
def test_priors_on_the_unconstrained_scale(size):
    p = stats.beta(size, 3 * size).ppf(LEVELS)
    logit, log = special.logit(p).astype("f"), np.log(stats.gamma(size, scale=1 / size).ppf(LEVELS)).astype("f")
    p, x = special.expit(logit.astype(float)), np.exp(log.astype(float))
    found = free_log_prior(dist.Beta(size, 3 * size), logit, p), free_log_prior(dist.Gamma(size, size), log, x)
    wanted = stats.beta.logpdf(p, size, 3 * size) + np.log(p * (1 - p)), stats.gamma.logpdf(x, size, 0, 1 / size) + log
    np.testing.assert_allclose(found, wanted, atol=5e-3)


ENDS = [(-1, 2), (0.5, None), (20, None), (1024, None), (None, -30), (None, 3), (15, 15.25), (-40.5, -40), (5, 5.001)]


@pytest.mark.parametrize("low, high", [*ENDS, (-np.inf, -12), (-0.001, 0.002)])
def test_truncated_normals(low, high):
    """The test of the draws fails by chance 1 time in 10,000."""
    low, high = (None if end is None else float(np.float32(end)) for end in (low, high))
    exact = stats.truncnorm(-np.inf if low is None else low, np.inf if high is None else high)
    values = exact.ppf(LEVELS).astype("f")

    @jax.jit
    def ours(loc):
        def law(loc):
            return stabilised(dist.TruncatedNormal(loc, 1.0, low=low, high=high))

        slope = jax.grad(lambda loc: law(loc).log_prob(values[2]))(loc)
        return law(loc).log_prob(values), law(loc).mean, slope, law(loc).sample(jax.random.key(0), (2000,))

    log_prob, mean, slope, draws = ours(0.0)
    width = float(values[3] - values[1])
    np.testing.assert_allclose(log_prob, exact.logpdf(values.astype(float)), atol=1e-4)
    assert mean == pytest.approx(exact.mean(), abs=1e-3 * width, rel=1e-7)
    assert slope == pytest.approx(values[2] - exact.mean(), abs=1e-3)
    rounding = np.spacing(np.abs(values[2])) * exact.pdf(values[1])
    assert stats.kstest(np.asarray(draws, float), exact.cdf).statistic < stats.kstwo(2000).isf(1e-4) + rounding


@pytest.mark.parametrize("low, high", [(-1.0, 2.0), (300.0, None), (None, -300.0), (300.0, 400.0)])
def test_other_truncated_laws_integrate_to_one(low, high):
    near, side = (high, -1) if low is None else (low, 1)
    steps = np.geomspace(1e-3, 1e9, 3000) if None in (low, high) else np.linspace(0, high - low, 3000)
    values = (near + side * np.r_[0, steps]).astype("f")
    bases = dist.Cauchy(), dist.Laplace(), dist.Logistic(), dist.SoftLaplace(0.0, 1.0), dist.StudentT(5.0)
    laws = [dist.TruncatedDistribution(base, low, high) for base in bases]
    densities = np.exp(jax.jit(lambda values: [stabilised(law).log_prob(values) for law in laws])(values))
    np.testing.assert_allclose(side * integrate.trapezoid(densities, values), 1, rtol=1e-3)
