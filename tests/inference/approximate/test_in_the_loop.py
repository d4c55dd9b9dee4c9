"""Approximate posteriors under a policy."""

import batches
import jax
import numpy as np
import pytest
from gallery import MODELS
from scipy import stats

import jaxbandits as jb
from jaxbandits.envs.features import NormalFeatures
from jaxbandits.inference import NUTS, SMC, Exact, Grid, Importance, Laplace
from jaxbandits.policies import BayesUCB, ThompsonSampling, Uniform

TEN_ARMS = jb.envs.Bernoulli(np.repeat([0.1, 0.05, 0.02, 0.01], [1, 3, 3, 3]))
CLICKS = jb.models.beta_bernoulli
slow = pytest.mark.slow


@pytest.mark.slow
@pytest.mark.parametrize(
    "policy, engine, num_runs, tolerance",
    [
        (BayesUCB, Grid, 256, 0.1),
        (ThompsonSampling, Grid, 512, 0.1),
        (ThompsonSampling, SMC, 256, 0.1),
        (BayesUCB, SMC, 256, 0.25),
    ],
)
def test_regret_is_the_exact_engines(policy, engine, num_runs, tolerance):
    """Each tolerance is over five standard errors from the true ratio, so chance failure is under 1e-6."""
    policies = {"exact": policy(CLICKS), "approximate": policy(CLICKS, inference=engine())}
    regret = jb.compare(TEN_ARMS, policies, horizon=2000, num_runs=num_runs).summary().regret
    print(regret.to_dict())
    assert regret["approximate"] == pytest.approx(regret["exact"], rel=tolerance)


@slow
@pytest.mark.parametrize("collector", ["thompson", "uniform"])
@pytest.mark.parametrize(
    "model, engine",
    [
        (CLICKS, Exact),
        (MODELS["revenue"], Grid),
        (MODELS["student_t"], Grid),
        (MODELS["hierarchical_clicks"], SMC),
        (MODELS["logistic"], SMC),
        (MODELS["logistic"], Importance),
        (jb.models.per_arm_logistic, Importance),
    ],
)
def test_90_percent_intervals_cover_90_percent(model, engine, collector):
    """On problems from the prior, however the data were collected. Each case fails by chance with probability 2e-4."""

    class AtRandom(ThompsonSampling):
        def scores(self, state, key, round):
            return Uniform().scores(None, key, round)

    key, features = jax.random.key(0), NormalFeatures(4, 3) if jb.Model(model).takes("x") else None
    env, x = jb.envs.FromModel(model, 4, features), features and features(key)
    policy = (ThompsonSampling if collector == "thompson" else AtRandom)(model, engine())

    def covers(drawn, state):
        truth, z = env._means(drawn.latents, x), stats.norm.isf(0.05)
        inside = (state.policy.quantile(-z, x) < truth) & (truth < state.policy.quantile(z, x))
        return inside[0], inside[state.tally.pulls.argmax()]

    found = [batches.at_the_end(covers, env, policy, 100, ids) for ids in np.arange(1024).reshape(-1, 128)]
    for inside in np.concatenate(found, axis=1):
        print(inside.mean())
        assert stats.binomtest(int(inside.sum()), len(inside), 0.9).pvalue > 1e-4


@slow
def test_laplace_plays_a_linear_bandit_as_the_exact_engine_does():
    """Bayes-UCB draws nothing, so with the same index the two make the same choices, but for near ties."""
    rng, model = np.random.default_rng(0), jb.Model(jb.models.linear_regression, prior_mean=0.1)  # no tie at first
    env = jb.envs.Linear(rng.normal(size=3), rng.normal(size=(6, 3)))
    policies = {"exact": BayesUCB(model), "laplace": BayesUCB(model, inference=Laplace())}
    found = jb.compare(env, policies, horizon=100, num_runs=32)
    assert (found["exact"].pulls == found["laplace"].pulls).all(1).mean() > 0.8
    assert found["exact"].diagnostics == {} and found["laplace"].diagnostics["no_peak"].shape == (32,)


@slow
def test_chunks_and_rollouts_give_the_same_runs():
    env, policy, key = jb.envs.Bernoulli([0.2, 0.5]), ThompsonSampling(CLICKS, Grid()), jax.random.key(3)
    whole, parts = (jb.simulate(env, policy, horizon=200, num_runs=6, seed=key, chunk_size=size) for size in (6, 4))
    np.testing.assert_array_equal(whole.pulls, parts.pulls)
    run = jb.rollout(jax.random.fold_in(key, 5), env, policy, horizon=200)
    np.testing.assert_array_equal(run.pulls, whole.pulls[5])
    assert run.state.history.num_rows == 200


@slow
@pytest.mark.parametrize("engine", [NUTS(200, num_warmup=100, num_chains=2), SMC(512)])
def test_a_run_goes_on_from_a_fitted_posterior(engine):
    """The data favour the wrong arm, so the runs must both remember them and overcome them."""
    start = jb.fit(CLICKS, arm=[0] * 20 + [1] * 2, reward=[1] * 20 + [0] * 2, num_arms=2, inference=engine)
    result = jb.simulate(jb.envs.Bernoulli([0.0, 1.0]), BayesUCB(start), horizon=100, num_runs=2)
    assert (result.regret[:, 0] == 1).all() and (result.pulls[:, 0] < 40).all()
