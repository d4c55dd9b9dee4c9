"""What every regret policy must do."""

import jax
import numpy as np
import pytest
from marks import slow_but
from reference import assert_mean

import jaxbandits as jb
from jaxbandits import envs, policies

MODEL, FAMILY, HORIZON = jb.models.beta_bernoulli, jb.families.Bernoulli(), 40
POLICIES = {
    "optimal": policies.BayesOptimal(),
    "thompson": policies.ThompsonSampling(MODEL),
    "bayes-ucb": policies.BayesUCB(MODEL),
    "greedy": policies.Greedy(MODEL),
    "ids": policies.InformationDirected(MODEL),
    "ids-draws": policies.InformationDirected(MODEL, num_samples=64),
    "gittins": policies.Gittins(MODEL, 0.95),
    "fh-gittins": policies.FiniteHorizonGittins(MODEL),
    "jeffreys": policies.JeffreysThompson(FAMILY),
    "kl-ucb": policies.KLUCB(FAMILY, form="h-plus"),
    "imed": policies.IMED(FAMILY),
    "ucb1": policies.UCB1(),
    "moss": policies.MOSS(),
    "epsilon-greedy": policies.EpsilonGreedy(),
    "explore-then-commit": policies.ExploreThenCommit(4),
}


@pytest.mark.integration
@pytest.mark.parametrize("name", slow_but(["optimal"], list(POLICIES)))
def test_no_policy_beats_the_plan_which_earns_its_value(name):
    """The best of two uniform arms averages 2/3. Each fails by chance with probability 6e-5 at most."""
    regret = jb.simulate(envs.FromModel(MODEL, 2), POLICIES[name], horizon=HORIZON, num_runs=32_768).regret[:, -1]
    least = HORIZON * 2 / 3 - jb.planning.bayes_optimal(HORIZON).value
    assert least - 4 * regret.std() / len(regret) ** 0.5 < regret.mean() < HORIZON / 6 / 2  # half of uniform play's
    if name == "optimal":
        assert_mean(regret, least)


@pytest.mark.slow
def test_the_loop_plays_the_plan_that_is_evaluated():
    """Each check fails by chance with probability 6e-5."""
    prior, means = {"alpha": np.array([1, 2, 0.5]), "beta": np.array([1, 2, 1.0])}, [0.3, 0.5, 0.7]
    exact = jb.planning.bayes_optimal(20, **prior).evaluate(means)
    policy = policies.BayesOptimal(20, jb.Model(MODEL, **prior))
    found = jb.simulate(envs.Bernoulli(means), policy, horizon=20, num_runs=65_536)
    assert_mean(found.regret[:, -1], exact.regret)
    assert_mean((found.reward - exact.mean) ** 2, exact.variance)


@pytest.mark.slow
def test_gittins_reaches_the_least_discounted_regret():
    """Each check fails by chance with probability 6e-5."""
    rules = {"gittins": policies.Gittins(MODEL, 0.9), "thompson": POLICIES["thompson"]}
    found = jb.compare(envs.FromModel(MODEL, 2), rules, horizon=120, num_runs=65_536, discount=0.9)
    least = (1 - 0.9**120) / 0.1 * 2 / 3 - jb.planning.bayes_optimal(120, discount=0.9).value
    assert_mean(found["gittins"].regret[:, -1], least)
    assert found.differences(level=0.9999).low.item() > 0


class Flickering(jb.Env):
    """Three equal arms, of which one is closed in each round. A closed one would pay NaN."""

    def offer(self, problem, key, t):
        return envs.Offer(np.full(3, 0.5), available=np.arange(3) != jax.random.randint(key, (), 0, 3))

    def reward(self, problem, key, offer, arm):
        return jax.numpy.where(offer.available[arm], jax.random.bernoulli(key), np.nan)


@pytest.mark.slow
@pytest.mark.parametrize("name", POLICIES)
def test_late_rewards_and_closed_arms_favour_no_arm(name):
    """Each fails by chance with probability 2e-4."""
    with jax.enable_x64(name in ("optimal", "ids", "fh-gittins", "kl-ucb")):
        found = jb.simulate(envs.Delayed(Flickering(), 2, 3), POLICIES[name], horizon=24, num_runs=4096)
    for pulls in found.pulls.T:
        assert_mean(pulls, 8)


@pytest.mark.slow
def test_a_planned_policy_inside_a_users_jit():
    def regret(key, policy=POLICIES["fh-gittins"]):
        return jb.rollout(key, envs.Bernoulli([0.3, 0.6]), policy, horizon=HORIZON).regret[-1]

    keys = jax.vmap(jax.random.fold_in, (None, 0))(jax.random.key(0), np.arange(4))
    study = jb.simulate(envs.Bernoulli([0.3, 0.6]), POLICIES["fh-gittins"], horizon=HORIZON, num_runs=4)
    np.testing.assert_allclose(jax.jit(jax.vmap(regret))(keys), study.regret[:, -1])
    with pytest.raises(ValueError, match="cannot be traced"):
        jax.vmap(lambda a: regret(keys[0], policies.Gittins(jb.Model(MODEL, alpha=a))))(np.ones(2))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["thompson", "bayes-ucb"])
def test_linear_bayes_risk_grows_no_faster_than_its_bound(name):
    """In T as sqrt(T), and in d as d or sqrt(d), each up to a log. The margins are over ten standard errors."""
    model, risk = jb.models.linear_regression, []
    linear = policies.BayesUCB(model, log_tail=policies.LinearTail(0.1))
    for d in (2, 8, 32):
        env = envs.FromModel(model, 20, jb.envs.features.NormalFeatures(20, d))
        policy = policies.ThompsonSampling(model) if name == "thompson" else linear
        risk.append(jb.simulate(env, policy, horizon=6400, num_runs=64, checkpoints=[400, 1600]).regret.mean(0))
    print(risk := np.array(risk))
    t, d = np.array([400, 1600, 6400]), np.array([[2], [8], [32]])
    assert (np.diff(risk / np.sqrt(t * np.log(t)), axis=1) < 0).all()
    # With |x| about 1, the sum of the squared posterior sds of the chosen actions is at most about 2 d log(1 + T / d).
    width = np.sqrt(2 * np.log(np.pi**2 * 20 * t**2 / 0.3))
    assert (
        risk < (np.sqrt(np.log(20) / 2) if name == "thompson" else 2 * width) * np.sqrt(2 * d * t * np.log(1 + t / d))
    ).all()
