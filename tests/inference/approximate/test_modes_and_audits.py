"""Posteriors with several modes, little precision or no mean: each engine is right, or says that it is not."""

import warnings

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from gallery import MODELS, SCORES, assert_close, quantiles
from grammar import OwnPoisson
from scipy import special, stats

import jaxbandits as jb
from jaxbandits.inference import NUTS, SMC, SVI, ApproximationWarning, Grid, Laplace

integration, slow = pytest.mark.integration, pytest.mark.slow


def robust(arm, num_arms, reward=None, share=0.0, width=20.0):
    """With a share above 0, the prior has a spike."""
    parts = dist.Normal(0.0, jnp.stack([1e-3, width]))
    prior = dist.MixtureSameFamily(dist.Categorical(jnp.stack([share, 1 - share])), parts)
    centre = numpyro.sample("centre", prior.expand([num_arms]))
    numpyro.sample("reward", dist.StudentT(3, centre[arm], 1), obs=reward)


def robust_moments(rewards, share=0.0, width=20.0):
    nodes = np.unique(np.r_[np.linspace(-100, 100, 40_001), np.linspace(-0.01, 0.01, 201)])
    prior = share * stats.norm.pdf(nodes, 0, 1e-3) + (1 - share) * stats.norm.pdf(nodes, 0, width)
    with np.errstate(divide="ignore"):
        log_weights = np.log(prior * np.gradient(nodes)) + stats.t.logpdf(rewards[:, None], 3, nodes).sum(0)
    weights = special.softmax(log_weights)
    return weights @ nodes, np.sqrt(weights @ (nodes - weights @ nodes) ** 2)


def streamed(model, rewards, **options):
    posterior = jb.fit(model, num_arms=1, **options)
    for reward in rewards:
        yield (posterior := posterior.update(arm=0, reward=reward))


def batch(model, rewards, **options):
    return jb.fit(model, arm=np.zeros(len(rewards), int), reward=rewards, num_arms=1, **options)


SHIFT = np.random.default_rng(0).normal(np.repeat([0, 30], [20, 30]))


@integration
@pytest.mark.parametrize(
    "rewards, share, width", [(SHIFT, 0.0, 20.0), (np.full(25, 1.0), 0.99, 3.0), (np.full(25, 0.5), 0.5, 10.0)]
)
def test_the_grid_is_right_after_every_row_while_the_mass_moves_between_two_modes(rewards, share, width):
    model = jb.Model(robust, share=share, width=width)
    for count, posterior in enumerate(streamed(model, rewards), 1):
        mean, sd = robust_moments(rewards[:count], share, width)
        assert posterior.mean()[0] == pytest.approx(mean, abs=0.1 * sd)
        if count % 5 == 0:
            assert batch(model, rewards[:count]).mean()[0] == pytest.approx(mean, abs=0.1 * sd)


def wave(arm, num_arms, reward=None):
    phase = numpyro.sample("phase", dist.Normal(0, 10).expand([num_arms]))
    numpyro.deterministic("mean_reward", phase[arm])
    numpyro.sample("reward", dist.Normal(jnp.sin(phase[arm]), 0.1), obs=reward)


@pytest.mark.slow
def test_the_warning_of_many_modes_reaches_every_driver():
    policy, env, rewards = jb.policies.ThompsonSampling(wave), jb.envs.Gaussian([0.5, 0.5], 0.1), np.full(20, 0.5)

    def agent():
        with jb.Agent(policy, ["a"]) as agent:
            for reward in rewards:
                agent.observe(agent.choose().id, reward)

    for call in (
        lambda: batch(wave, rewards),
        lambda: jb.simulate(env, policy, horizon=20, num_runs=2),
        lambda: jb.identify(env, jb.Strategy(policy, jb.stopping.Budget(20)), num_runs=2),
        lambda: jb.analyze(pd.DataFrame({"arm": ["a", "b"] * 10, "reward": rewards + SHIFT[:20] / 10}), model=wave),
        agent,
    ):
        with warnings.catch_warnings(record=True, action="always") as caught:
            call()
        assert any(
            each.category is ApproximationWarning and "a mode that its fit" in str(each.message) for each in caught
        )


@integration
def test_smc_starts_again_when_later_rows_favour_another_mode():
    with warnings.catch_warnings(action="ignore"):  # of the rounds in which the two are level
        *_, posterior = streamed(robust, SHIFT, inference=SMC())
    mean, sd = robust_moments(SHIFT)
    assert posterior.mean()[0] == pytest.approx(mean, abs=0.15 * sd)


@pytest.mark.parametrize(
    "engine", [pytest.param(Laplace, marks=integration), *(pytest.param(e, marks=slow) for e in (SVI, NUTS))]
)
def test_an_engine_that_stays_in_its_first_mode_says_so(engine):
    with warnings.catch_warnings(action="ignore"):
        *_, posterior = streamed(robust, SHIFT, inference=engine())
    mean, sd = robust_moments(SHIFT)
    assert posterior.diagnostics()["lost_mode"] or posterior.mean()[0] == pytest.approx(mean, abs=0.15 * sd)


@pytest.mark.parametrize("engine", [pytest.param(Laplace, marks=integration), pytest.param(SVI, marks=slow)])
def test_a_gaussian_on_a_small_network_says_that_it_fits_poorly(engine):
    x = np.random.default_rng(0).normal(size=(15, 2))
    with pytest.warns(ApproximationWarning, match="far from the Gaussian"):
        jb.fit(MODELS["neural"], x=x, reward=np.sin(2 * x[:, 0]), inference=engine())


def unknown_noise(arm, num_arms, reward=None):
    with numpyro.plate("arms", num_arms):
        level, noise = numpyro.sample("level", dist.Normal(0, 100)), numpyro.sample("noise", dist.HalfNormal(10))
    numpyro.sample("reward", dist.Normal(level[arm], noise[arm]), obs=reward)


@integration
@pytest.mark.parametrize("gap", [1.0, 0.03, 0.001])
def test_the_grid_follows_the_funnel_of_two_close_rewards(gap):
    """Given the noise, the level is normal."""
    noise, nodes = np.geomspace(gap / 100, 100, 2000), 3 + gap / 2 + np.sinh(np.linspace(-9, 9, 4001)) * gap / 20
    weights = stats.halfnorm.pdf(noise, scale=10) * noise * stats.norm.pdf(gap, 0, noise * 2**0.5)
    cdf = stats.norm.cdf(nodes[:, None], 3 + gap / 2, noise / 2**0.5) @ weights / weights.sum()
    wanted = np.interp(stats.norm.cdf(SCORES), cdf, nodes)[:, None]
    assert_close(quantiles(batch(unknown_noise, [3, 3 + gap])), wanted)


@pytest.mark.parametrize(
    "model, engine, features",
    [
        pytest.param(unknown_noise, Grid, None, marks=slow),
        pytest.param(MODELS["student_t"], Grid, None, marks=slow),
        pytest.param(MODELS["overdispersed_counts"], Grid, None, marks=slow),
        pytest.param(MODELS["logistic"], Laplace, jb.envs.features.NormalFeatures(4, 5), marks=integration),
        pytest.param(MODELS["logistic"], SVI, jb.envs.features.NormalFeatures(4, 5), marks=slow),
        pytest.param(MODELS["sparse_linear"], SMC, jb.envs.features.NormalFeatures(4, 3), marks=slow),
    ],
)
def test_no_run_warns_on_a_well_behaved_model(model, engine, features):
    env, policy = jb.envs.FromModel(model, 4, features), jb.policies.ThompsonSampling(model, engine())
    found = jb.simulate(env, policy, horizon=100, num_runs=256 if engine in (Grid, Laplace) else 16)
    assert not any(counts.any() for name, counts in found.diagnostics.items() if name != "min_ess")


@pytest.mark.parametrize(
    "engine", [pytest.param(Grid, marks=integration), *(pytest.param(e, marks=slow) for e in (SMC, Laplace))]
)
def test_a_users_density_that_cancels_is_detected(engine):
    def views(arm, num_arms, reward=None):
        rate = numpyro.sample("rate", dist.LogNormal(8, 4).expand([num_arms]))
        numpyro.sample("reward", OwnPoisson(rate[arm]), obs=reward)

    rng = np.random.default_rng(0)
    if engine is not SMC:  # which needs no second look to be right here
        assert batch(views, rng.poisson(50, 200), inference=engine()).mean()[0] == pytest.approx(50, abs=2)
    with pytest.warns(ApproximationWarning, match="rounding"):
        batch(views, rng.poisson(1e6, 200), inference=engine())


def test_an_exact_posterior_says_when_floats_are_too_coarse_for_it():
    model, noise = jb.Model(jb.models.gaussian, prior_sd=1e8), np.random.default_rng(0).normal(size=400)
    assert batch(model, 1e4 + noise).mean()[0] == pytest.approx(1e4 + noise.mean(), abs=0.005)
    with pytest.warns(ApproximationWarning, match="rounding.*64-bit"):
        batch(model, 1e7 + noise)


@integration
def test_a_mean_that_does_not_exist_in_a_corner_warns_until_the_rows_rule_that_out():
    def wealth(arm, num_arms, reward=None):
        index = numpyro.sample("index", dist.LogNormal(1, 1).expand([num_arms]))
        numpyro.sample("reward", dist.Pareto(1.0, index[arm]), obs=reward)

    rewards = stats.pareto(3).rvs(400, random_state=0)
    with pytest.warns(ApproximationWarning, match="infinite or undefined"):
        batch(wealth, [2.0, 4.0])
    index = np.linspace(2, 4.5, 500)
    weights = special.softmax(
        stats.lognorm.logpdf(index, 1, scale=np.e) + stats.pareto.logpdf(rewards[:, None], index).sum(0)
    )
    assert batch(wealth, rewards).mean()[0] == pytest.approx(weights @ (index / (index - 1)), abs=0.003)


def test_explain_names_no_engine_for_a_model_that_fit_refuses():
    found = jb.explain(MODELS["sparse_linear"], num_features=5000)
    assert found.engine == "none" and "too many for 4,096 particles" in found.reason
