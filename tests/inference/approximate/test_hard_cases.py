"""Models and data that defeat a plain implementation. Tolerances are over four standard errors where there is noise."""

import warnings

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from gallery import SCORES, assert_close, mcmc_quantiles, quantiles
from scipy import special, stats

import jaxbandits as jb
from jaxbandits.inference import SMC, SVI, Grid, Laplace

slow = pytest.mark.slow


def by_quadrature(values, log_density):
    total = np.cumsum(np.exp(log_density - log_density.max()))
    return np.interp(stats.norm.cdf(SCORES), total / total[-1], values)[:, None]


@slow
@pytest.mark.parametrize("true_size", [3, 1e6])
def test_a_negative_binomial_with_a_heavy_tailed_concentration(true_size):
    def counts(arm, num_arms, reward=None):
        with numpyro.plate("arms", num_arms):
            mean, size = numpyro.sample("mean", dist.LogNormal(1, 1)), numpyro.sample("size", dist.HalfCauchy(5))
        numpyro.sample("reward", dist.NegativeBinomial2(mean[arm], size[arm]), obs=reward)

    rewards = np.random.default_rng(1).negative_binomial(true_size, true_size / (true_size + 5), 1000)
    mean, size = np.geomspace(2, 12, 1500)[:, None], np.geomspace(0.05, 1e8, 200)
    prior = stats.norm.logpdf(np.log(mean), 1, 1) + stats.halfcauchy.logpdf(size, scale=5) + np.log(size)
    for reward in (rewards[:30], rewards):
        tally = enumerate(np.bincount(reward))
        joint = prior + sum(times * stats.nbinom.logpmf(value, size, size / (size + mean)) for value, times in tally)
        posterior = jb.fit(counts, arm=0 * reward, reward=reward, num_arms=1)
        assert_close(quantiles(posterior), by_quadrature(mean[:, 0], np.logaddexp.reduce(joint, axis=1)))


@slow
def test_the_grid_finds_a_prior_far_from_zero():
    def prices(arm, num_arms, reward=None):
        level = numpyro.sample("level", dist.Normal(50_000, 100).expand([num_arms]))
        numpyro.sample("reward", dist.StudentT(3, level[arm], 10), obs=reward)

    assert_close(quantiles(jb.fit(prices, num_arms=1)), 50_000 + 100 * SCORES[:, None])


@slow
def test_the_grid_holds_a_prior_that_float32_rounds_to_0_and_1():
    prior = jb.fit(jb.Model(jb.models.beta_bernoulli, alpha=0.01, beta=0.03), num_arms=1, inference=Grid())
    assert prior.mean()[0] == pytest.approx(0.25, abs=0.03)
    assert prior.update(arm=[0] * 5, reward=[1, 0, 0, 1, 1]).mean()[0] == pytest.approx(3.01 / 5.04, abs=1e-3)


@slow
def test_smc_survives_rows_that_few_particles_can_produce_and_warns():
    def bounded(arm, num_arms, reward=None):
        top = numpyro.sample("top", dist.LogNormal(0, 1).expand([num_arms]))
        numpyro.sample("reward", dist.Uniform(0, top[arm]), obs=reward)

    top = np.geomspace(15, 500, 20_000)
    wanted = by_quadrature(top / 2, stats.norm.logpdf(np.log(top)) - 3 * np.log(top))
    for seed in range(4):  # about 14 particles survive, so each seed is a different handful
        with warnings.catch_warnings(action="ignore"):
            posterior = jb.fit(bounded, arm=[0] * 3, reward=[4, 9, 15], num_arms=1, inference=SMC(), seed=seed)
        assert_close(quantiles(posterior), wanted, median=0.3, width=0.3)  # rough, which is what the warning is for
    assert posterior.diagnostics()["low_ess"]


@slow
def test_laplace_refits_for_a_new_arms_sorted_rows():
    def shared(arm, num_arms, reward=None):
        lift = numpyro.sample("lift", dist.Normal(0, 3).expand([num_arms]))
        numpyro.sample("reward", dist.Bernoulli(logits=numpyro.sample("base", dist.Normal()) + lift[arm]), obs=reward)

    arm, reward = np.repeat([0, 1], [5000, 500]), np.r_[np.arange(5000) % 2, np.arange(500) < 169]
    singly = batched = jb.fit(shared, arm=arm[:5000], reward=reward[:5000], num_arms=2, inference=Laplace())
    batched = batched.update(arm=arm[5000:], reward=reward[5000:])
    for row in range(5000, 5500):
        singly = singly.update(arm=1, reward=reward[row])
    wanted = stats.beta([2500, 169], [2500, 331]).ppf(stats.norm.cdf(SCORES)[:, None])
    assert_close(quantiles(batched), wanted)
    assert_close(quantiles(singly), wanted)


@slow
def test_svi_on_counts_with_an_unscaled_feature():
    def visits(x, reward=None):
        w = numpyro.sample("w", dist.Normal().expand([x.shape[1]]))
        numpyro.sample("reward", dist.Poisson(jnp.exp(x @ w)), obs=reward)

    rng = np.random.default_rng(0)
    x = np.c_[np.ones(200), rng.uniform(20, 60, 200)]
    rows = {"x": x, "reward": rng.poisson(np.exp(x @ [0.3, 0.03]))}
    wanted = mcmc_quantiles(jb.Model(visits), 3, rows, x[:3])
    assert_close(quantiles(jb.fit(visits, inference=SVI(), **rows), x[:3]), wanted)


@slow
def test_the_optimiser_does_not_stall_at_a_logit_of_zero():
    def model(arm, num_arms, reward=None):
        logit = numpyro.sample("logit", dist.Normal(0, 1).expand([num_arms]))
        numpyro.sample("reward", dist.Bernoulli(logits=logit[arm]), obs=reward)

    posterior = jb.fit(model, arm=[0] * 10, reward=[0] * 10, num_arms=1, inference=Laplace())
    assert special.logit(quantiles(posterior)[1]) == pytest.approx(-1.633506, abs=1e-4)


@slow
def test_the_empty_rows_of_a_history_leave_the_gradient_alone():
    """The log joint is quadratic, so Laplace's mode and curvature give its gradient at w = 0.5."""
    posterior = jb.fit(jb.models.linear_regression, x=[[1.0], [2.0]], reward=[1, 2], inference=Laplace())
    _, mode, high = quantiles(posterior, np.ones((1, 1))).ravel()
    assert (mode - 0.5) / (high - mode) ** 2 == pytest.approx(2.0, rel=0.01)
