"""Error rates against exact values. Each check fails by chance with probability 1e-4."""

import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats

import jaxbandits as jb
from jaxbandits import strategies

RUNS = 50_000


def assert_error_rate(found, chance):
    assert found.stopped.all()
    assert stats.binomtest(int((~found.correct).sum()), len(found.correct), chance).pvalue > 1e-4


def binomial_error(means, counts):
    """The chance that the second arm's empirical mean is the higher, with ties split."""
    (n, m), (first, second) = counts, (np.arange(count + 1) for count in counts)
    joint = np.outer(stats.binom.pmf(first, n, means[0]), stats.binom.pmf(second, m, means[1]))
    return (joint * (1 + np.sign(second * n - first[:, None] * m)) / 2).sum()


def test_gaussian_arms_in_proportion_to_their_sds():
    env, budgets = jb.envs.Gaussian([1.0, 0.0], [1.0, 3.0]), [2, 20, 80]
    found = jb.identify(env, strategies.gaussian_budget(env.family(), budgets), num_runs=RUNS)
    for budget, counts in zip(budgets, ([1, 1], [5, 15], [20, 60]), strict=True):
        assert (found[budget].pulls == counts).all()
        assert_error_rate(found[budget], stats.norm.sf(1 / np.sqrt(1 / counts[0] + 9 / counts[1])))


@pytest.mark.parametrize("rule", ["uniform", pytest.param("oracle", marks=pytest.mark.slow)])
def test_bernoulli_arms(rule):
    env, budgets = jb.envs.Bernoulli([0.2, 0.05]), [2, 30, 120]
    strategy = strategies.uniform_budget(budgets) if rule == "uniform" else strategies.oracle_budget(env, budgets)
    share = 0.5 if rule == "uniform" else jb.bounds.ab_complexity(env).budget_weights[0]
    for budget, found in jb.identify(env, strategy, num_runs=RUNS).items():
        first = min(math.ceil(share * budget), budget - 1)
        assert (found.pulls == [first, budget - first]).all()
        assert_error_rate(found, binomial_error(env.means, found.pulls[0].tolist()))


@pytest.mark.slow
def test_sequential_halving_on_three_gaussian_arms():
    """Ten pulls of each; then fifteen fresh ones of the better two."""
    means = np.array([0.0, 0.4, 0.1])
    found = jb.identify(jb.envs.Gaussian(means), strategies.sequential_halving(60), num_runs=RUNS)
    assert (np.sort(found.pulls) == [10, 25, 25]).all()

    def is_worst(arm):
        laws = [stats.norm(mean, 10**-0.5) for mean in np.roll(means, -arm)]
        return integrate.quad(lambda x: laws[0].pdf(x) * laws[1].sf(x) * laws[2].sf(x), -3, 3)[0]

    wins = stats.norm.cdf((0.4 - means) / np.sqrt(2 / 15))
    assert_error_rate(found, 1 - is_worst(0) * wins[2] - is_worst(2) * wins[0])


@pytest.mark.slow
def test_successive_rejects_against_a_plain_simulation():
    means, rng = np.array([0.5, 0.3, 0.6, 0.4]), np.random.default_rng(0)
    found = jb.identify(jb.envs.Bernoulli(means), strategies.successive_rejects(100), num_runs=RUNS)
    assert (np.sort(found.pulls) == [16, 21, 31, 31]).all()
    sums = np.zeros((40 * RUNS, 4))
    for more in (16, 5, 10):
        sums += rng.binomial(more, means, sums.shape)
        sums[np.arange(len(sums)), np.nanargmin(sums + rng.random(sums.shape) / 2, axis=1)] = np.nan
    assert_error_rate(found, np.isnan(sums[:, 2]).mean())


@given(st.integers(2, 40), st.integers(1, 5000))
def test_the_phases_are_the_papers_and_keep_to_the_budget(num_arms, spare):
    harmonic = Fraction(1, 2) + sum(Fraction(1, i) for i in range(2, num_arms + 1))
    sizes, pulls = jb.stopping.SuccessiveRejects(1)._phases(num_arms, num_arms + spare)
    assert pulls.cumsum().tolist() == [math.ceil(spare / harmonic / left) for left in range(num_arms, 1, -1)]
    assert spare <= sizes @ pulls <= num_arms + spare
    phases = math.ceil(math.log2(num_arms))
    sizes, pulls = jb.stopping.SequentialHalving(1)._phases(num_arms, num_arms * phases + spare)
    assert len(sizes) == phases and sizes[-1] == 2 and pulls.min() >= 1 and sizes @ pulls <= num_arms * phases + spare


@pytest.mark.slow
@pytest.mark.parametrize(
    "make", [strategies.uniform_budget, strategies.successive_rejects, strategies.sequential_halving]
)
def test_several_arms_with_sure_rewards(make):
    found = jb.identify(jb.envs.Bernoulli([0, 1, 0, 0, 1, 0, 1]), make(40, top=3), num_runs=16)
    assert (found.answer == [1, 4, 6]).all() and (found.stopping_time <= 40).all()


@pytest.mark.slow
def test_any_policy_stopped_at_a_budget_plays_its_regret_runs():
    env, policy = jb.envs.Bernoulli([0.4, 0.5, 0.3]), jb.policies.ThompsonSampling(jb.models.beta_bernoulli)
    found = jb.identify(env, jb.Strategy(policy, jb.stopping.Budget(200, recommend="posterior")), num_runs=64)
    np.testing.assert_array_equal(found.pulls, jb.simulate(env, policy, horizon=200, num_runs=64).pulls)


@pytest.mark.parametrize(
    "call",
    [
        lambda flag: jb.strategies.sequential_halving(100, reuse=flag),
        lambda flag: jb.strategies.kl_racing(jb.families.Bernoulli(), eager=flag),
        lambda flag: jb.Agent(jb.policies.UCB1(), ["a", "b"], rebuild=flag),
        lambda flag: jb.identify(jb.envs.Bernoulli([0.5, 0.5]), jb.strategies.sequential_halving(9), allow_ties=flag),
    ],
)
def test_a_word_is_not_taken_for_a_flag(call):
    with pytest.raises(ValueError, match="is 'no', but it must be true or false"):
        call("no")
