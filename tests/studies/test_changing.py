"""Environments that change, random delays, and the policies for them."""

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from reference import assert_mean
from scipy import stats

import jaxbandits as jb
from jaxbandits import envs, models, policies
from jaxbandits.policies import Floored, ThompsonSampling, Windowed

BETA, KLUCB = models.beta_bernoulli, policies.KLUCB(jb.families.Bernoulli())
PROBLEMS = [  # from chapter 6 of Besson's thesis (2019)
    [(0.3, 0.5, 0.9), (0.3, 0.2, 0.9), (0.3, 0.2, 0.1), (0.7, 0.2, 0.1), (0.7, 0.5, 0.1)],
    [(0.4, 0.5, 0.9), (0.5, 0.4, 0.7), (0.6, 0.3, 0.5), (0.7, 0.2, 0.3), (0.8, 0.1, 0.1)],
]
REGRETS = {  # on each problem, with its standard error, from an independent implementation
    "change points": (ThompsonSampling(jb.Drifting(BETA, hazard=0.002)), (42.3, 0.4), (64.1, 0.8)),
    "discount": (ThompsonSampling(jb.Drifting(BETA, discount=0.99)), (186.6, 0.4), (184.2, 0.5)),
    "window": (Windowed(KLUCB, 206), (177.6, 0.7), (179.6, 0.7)),
    "kl-ucb": (KLUCB, (279, 3), (166, 3)),
    "thompson": (ThompsonSampling(BETA), (502, 5), (390, 5)),
}


def switching(stretches, length):
    return envs.Switching([envs.Bernoulli(means) for means in stretches], length * np.arange(1, len(stretches)))


@pytest.mark.integration
@pytest.mark.parametrize("name", REGRETS)
def test_known_regrets(name):
    """Each fails by chance with probability 6e-5."""
    policy, *known = REGRETS[name]
    for problem, wanted, best_published in zip(PROBLEMS, known, (74, 113), strict=True):
        regret = jb.simulate(switching(problem, 1000), policy, horizon=5000).regret[:, -1]
        assert_mean(regret, *wanted)
        assert regret.mean() < best_published or name != "change points"


@pytest.mark.integration
def test_another_problem_beside_a_plain_numpy_policy():
    """Gaussian arms under a discount. It fails by chance with probability 6e-5."""
    means, rng, runs = np.array([[0, 1, 0.5], [1.5, 1, 0.5], [0, -1, 0.5]]), np.random.default_rng(0), 1000
    count, total, regret = np.zeros((runs, 3)), np.zeros((runs, 3)), np.zeros(runs)
    for now in np.repeat(means, 200, 0):
        pulled = np.eye(3)[rng.normal(total / (1 + count), (1 + count) ** -0.5).argmax(1)]
        count, total = 0.98 * count + pulled, 0.98 * total + pulled * rng.normal(now, 1, (runs, 3))
        regret += now.max() - pulled @ now
    env = envs.Switching([envs.Gaussian(own) for own in means], [200, 400])
    found = jb.simulate(env, ThompsonSampling(jb.Drifting(models.gaussian, 0.98)), horizon=600).regret[:, -1]
    assert_mean(found, regret.mean(), regret.std() / runs**0.5)


@pytest.mark.slow
def test_bayes_ucb_follows_the_changes_too():
    """It beats its stationary self by over four standard errors."""
    env = switching([(0.8, 0.2), (0.2, 0.8)] * 3, 500)
    own, plain = (
        jb.simulate(env, policies.BayesUCB(model), horizon=3000, num_runs=64).regret[:, -1]
        for model in (jb.Drifting(BETA, 0.99), BETA)
    )
    assert (plain - own).mean() > 4 * stats.sem(plain - own)


def test_bayes_ucb_warns_of_a_hazard():
    with pytest.warns(jb.inference.ApproximationWarning, match="likeliest run lengths"):
        policies.BayesUCB(jb.Drifting(BETA, hazard=0.002)).check(jb.Task(2), None)
    for quiet in (jb.Drifting(BETA, 0.99), jb.Drifting(BETA, hazard=0)):
        policies.BayesUCB(quiet).check(jb.Task(2), None)


@pytest.mark.slow
def test_the_far_tail_under_a_hazard_is_that_of_the_likeliest_run_lengths():
    rewards, hazard = np.random.default_rng(0).random(500) < 0.8, 0.002
    weight, wins, losses = np.ones((3, 1))
    for won in rewards:
        weight, wins, losses = weight * (wins if won else losses) / (wins + losses), wins + won, losses + 1 - won
        kept = np.r_[np.argsort(weight[:-1])[-15:], -1]
        weight = np.r_[weight[kept] * (1 - hazard) / weight[kept].sum(), hazard]
        wins, losses = np.r_[wins[kept], 1], np.r_[losses[kept], 1]
    posterior = jb.fit(jb.Drifting(BETA, hazard=hazard), arm=np.zeros(500, int), reward=rewards, num_arms=2)
    for tail in (1e-2, 1e-3):
        found = posterior.quantile(stats.norm.isf(tail), None)[0]
        assert weight @ stats.beta.sf(found, wins, losses) == pytest.approx(tail, rel=0.02)


class Constant(jb.Env):
    """Its reward is a hidden number, and arm 2 is closed."""

    def offer(self, problem, key, t):
        return envs.Offer(jnp.array([2.0, 5, 9]), available=jnp.array([True, True, False]), hidden={"paid": 2.0})

    def reward(self, problem, key, offer, arm):
        return offer.hidden["paid"]


class First(jb.Policy):
    def scores(self, state, key, round):
        return -jnp.arange(round.num_arms)


def test_each_stretch_starts_after_its_round_and_regret_is_dynamic():
    env = envs.Switching([envs.Bernoulli([1, 0, 0]), Constant(), envs.Gaussian([3, 3, 7], 0)], at=[2, 3])
    found = jb.simulate(env, First(), horizon=5, num_runs=2)
    assert found.regret[0].tolist() == [0, 0, 3, 7, 11] and found.reward.tolist() == [1 + 1 + 2 + 3 + 3] * 2


@pytest.mark.integration
def test_no_rule_is_proven_on_arms_that_change():
    env, family = envs.Delayed(switching([(0.9, 0.1), (0.1, 0.9)], 500), 2), jb.families.Bernoulli()
    for stop in (jb.stopping.LikelihoodRatio(family), jb.stopping.MixtureRatio(BETA)):
        found = jb.identify(env, jb.Strategy(policies.RoundRobin(), stop), num_runs=4)
        assert found.guarantee == "heuristic" and found.correct.all() and np.isnan(found.lower_bound)


@pytest.mark.parametrize("batch_size", [1, pytest.param(4, marks=pytest.mark.integration)])
def test_random_delays_have_their_law_and_lose_nothing(batch_size):
    """Each comparison fails by chance with probability 6e-5."""
    inner = envs.Gaussian([1.0, 3.0], 0)
    found = jb.simulate(
        envs.Delayed(inner, dist.Geometric(0.1), batch_size),
        policies.RoundRobin(),
        horizon=60,
        record=lambda state, round: (round.tally.observed, round.tally.sums),
    )
    observed, sums = found.recorded
    for t in (4, 12, 60):
        assert_mean(observed[:, t - 1].sum(1), stats.geom.cdf(t - np.arange(t), 0.1).sum())
    assert (sums == observed * inner.means).all() and (found.reward == 120).all()
    assert batch_size == 1 or (observed[:, 3] == observed[:, 6]).all()


@pytest.mark.integration
def test_features_come_through_random_delays_and_a_window_unchanged():
    """A delay that is always 3, and a window that never fills, change nothing. There are as many runs as features."""
    env = envs.Linear([1.0, -1], np.random.default_rng(0).normal(size=(3, 2)))
    policy = ThompsonSampling(models.per_arm_regression)

    def means(delay, policy):
        def record(state, round):
            return round.posterior.mean(round.x)

        return jb.simulate(envs.Delayed(env, delay), policy, horizon=30, num_runs=2, record=record).recorded

    np.testing.assert_allclose(means(dist.Delta(3.0), Windowed(policy, 40)), means(3, policy), rtol=1e-4, atol=1e-5)


def test_a_window_shows_its_own_tally_and_round():
    class Spy(jb.Policy):
        def scores(self, state, key, round):
            return jnp.array([round.t, *round.tally.observed, *round.tally.sums], float)[: round.num_arms]

    rng, policy = np.random.default_rng(0), Windowed(Spy(), 5)
    arm, reward, state = rng.integers(2, size=13), rng.normal(size=13), policy.init(None, jb.Task(3))
    for t in range(13):
        state, own = policy.update(state, arm[t], None, reward[t]), slice(max(t - 4, 0), t + 1)
        shown = policy.scores(state, None, policies.Round(t + 2, 99, policies.Tally.empty(3)))
        assert shown.tolist() == [min(t + 1, 5), *np.bincount(arm[own], minlength=2)]
        np.testing.assert_allclose(state.now.tally.sums, np.bincount(arm[own], reward[own], 3), atol=1e-6)


@pytest.mark.slow
def test_the_estimate_under_a_floor_counts_the_decisions_own_draw():
    """With 2,048 redraws and its own, the chosen arm has a share of at least 1 / 2049."""
    policy = Floored(ThompsonSampling(jb.Model(models.gaussian, prior_mean=np.array([0, 4.9]))), 1e-9)
    decisions = jb.Agent(policy, ["rare", "usual"]).choose_many(20_000)
    rare = [own.probability for own in decisions if own.arm == "rare"]
    assert rare and min(rare) > 1 / 2050


def test_a_floor_gives_exact_probabilities_and_plays_by_them():
    """The counts fail by chance with probability 1e-4."""
    agent = jb.Agent(Floored(First(), 0.1), list("abcd"))
    decisions = agent.choose_many(3000, available=list("abc"))
    assert agent.history().probabilities[0] == pytest.approx({"a": 0.8, "b": 0.1, "c": 0.1, "d": 0})
    counts = [sum(own.arm == name for own in decisions) for name in "abc"]
    assert all(own.exact for own in decisions) and stats.chisquare(counts, [2400, 300, 300]).pvalue > 1e-4


ARMS = envs.Bernoulli([0.1, 0.2])


@pytest.mark.parametrize(
    "make, message",
    [
        (lambda: envs.Switching([ARMS, ARMS], [5, 9]), "2 environments need 1"),
        (lambda: envs.Switching([ARMS] * 3, [9, 5]), "increasing"),
        (lambda: envs.Switching([ARMS, envs.Bernoulli([0.1] * 3)], [5]), "Environment 1 has num_arms=3"),
        (lambda: envs.Switching([ARMS, envs.Delayed(ARMS, 2)], [5]), "Delayed around the whole"),
        (lambda: envs.Delayed(ARMS, dist.Normal(3, 2)), "must be from 0"),
        (lambda: (ARMS, Floored(KLUCB, 0.6)), "at most 1 / 2"),
        (lambda: (ARMS, Windowed(policies.ExploreThenCommit(3), 9)), "cannot take old rewards"),
        (lambda: (ARMS, Windowed(ThompsonSampling(jb.Drifting(BETA, 0.9)), 9)), "cannot take old rewards"),
        (lambda: (envs.Switching([ARMS, envs.Poisson([1, 2])], [5]), ThompsonSampling(BETA)), "cannot produce"),
    ],
)
def test_refusals(make, message):
    with pytest.raises(ValueError, match=message):
        jb.simulate(*make(), horizon=10)
