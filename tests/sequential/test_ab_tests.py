"""The tests' error rates, looked at after every row. One that erred exactly delta would fail with probability 1e-4."""

import numpy as np
import pytest
from marks import slow_after
from scipy import stats

from jaxbandits import families
from jaxbandits._sequential.ab_tests import ArmMixtures, Betting, LiftMixture, LikelihoodRatio, Pair
from jaxbandits._sequential.standings import standings

RUNS, ROWS, DELTA = 10_000, 2000, 0.1
REWARDS = {
    "clicks": lambda rng, mean: rng.binomial(1, mean),
    "normal": lambda rng, mean: rng.normal(mean, 2),
    "counts": lambda rng, mean: rng.poisson(mean),
    "waits": lambda rng, mean: rng.exponential(mean),
    "revenue": lambda rng, mean: rng.binomial(1, mean / 10) * rng.lognormal(3, 1.2, mean.shape),
}
SKEWED = np.array([0.8, 0.2])


def thompson_log(rng, draw, means, runs):
    """Allocated by Thompson Sampling on a Gaussian model of about the right scale."""
    count, total, every = np.zeros((runs, len(means))), np.zeros((runs, len(means))), np.arange(runs)
    arm, reward, sd = np.zeros((ROWS, runs), int), np.zeros((ROWS, runs)), draw(rng, np.full(9999, means[0])).std()
    for row in range(ROWS):
        arm[row] = rng.normal((total + means[0]) / (count + 1), sd / np.sqrt(count + 1)).argmax(1)
        reward[row] = draw(rng, means[arm[row]])
        count[every, arm[row]] += 1
        total[every, arm[row]] += reward[row]
    return arm.T, reward.T


def winners(test, kind, means, split, rows=ROWS, runs=RUNS):
    """Each experiment's winner, or -1, and the rows that it took."""
    rng, means, found = np.random.default_rng(0), np.array(means), []
    if split is None:
        logs = zip(*thompson_log(rng, REWARDS[kind], means, runs), strict=True)
    else:
        arms = (rng.choice(len(means), rows, p=split) for _ in range(runs))
        logs = ((arm, REWARDS[kind](rng, means[arm]).astype(float)) for arm in arms)
    for arm, reward in logs:
        totals = np.zeros((rows, len(means), test.width))
        totals[np.arange(rows), arm] = test.terms(arm, reward, np.zeros(4))
        leader, evidence, threshold = standings(test, DELTA, totals.cumsum(0), np.ones(len(means), bool))
        row = (evidence > threshold).argmax()
        found.append((leader[row], row + 1) if evidence[row] > threshold[row] else (-1, rows))
    return np.array(found).T


@pytest.mark.parametrize(
    "test, kind, means, split",
    slow_after(
        0,
        [
            (LikelihoodRatio(families.Bernoulli()), "clicks", [0.3, 0.3], SKEWED),
            (LikelihoodRatio(families.Bernoulli()), "clicks", [0.3, 0.3, 0.3], None),
            (LikelihoodRatio(families.Bernoulli()), "clicks", [0.3, 0.32], None),
            (LikelihoodRatio(families.Gaussian(2.0)), "normal", [1, 1], None),
            (LikelihoodRatio(families.Poisson()), "counts", [2, 2], None),
            (LikelihoodRatio(families.Exponential()), "waits", [2, 2], None),
            (ArmMixtures(), "normal", [1, 1.05], SKEWED),
            (ArmMixtures(), "normal", [1, 1, 1], None),
            (ArmMixtures(), "revenue", [1, 1], SKEWED),
            (ArmMixtures(), "revenue", [1, 1], None),
            (LiftMixture(0.1), "clicks", [0.3, 0.3], SKEWED),
            (LiftMixture(0.1), "clicks", [0.3, 0.31], [0.5, 0.5]),
            (LiftMixture(2.0), "revenue", [1, 1], SKEWED),
            (Betting(0.1, SKEWED), "clicks", [0.3, 0.3], SKEWED),
            (Betting(0.1, SKEWED), "clicks", [0.3, 0.31], SKEWED),
            (Betting(0.1, np.ones(3) / 3), "clicks", [0.5, 0.5, 0.5], np.ones(3) / 3),
        ],
    ),
)
def test_a_wrong_winner_or_any_of_equals_is_named_at_most_delta(test, kind, means, split):
    winner = winners(test, kind, means, split)[0]
    print(errors := np.count_nonzero((winner >= 0) & ((winner != np.argmax(means)) | (np.ptp(means) == 0))))
    assert errors <= stats.binom.isf(1e-4, RUNS, DELTA)


@pytest.mark.slow
def test_the_mixtures_save_rows():
    """The margins are over ten standard errors."""
    even = np.array([0.5, 0.5])
    tests = LikelihoodRatio(families.Bernoulli()), LiftMixture(0.05), Betting(0.05, even)
    found = np.array([winners(test, "clicks", [0.2, 0.25], even, 40_000, 300) for test in tests])
    print(rows := found[:, 1].mean(1), found[:, 1].std(1) / 300**0.5)
    assert (found[:, 0] == 1).mean() > 0.98 and (rows[1:] < 0.6 * rows[0]).all()


def test_a_bet_is_fair_at_the_true_lift():
    """Over every assignment and reward of one row, the wealth cannot be expected to grow."""
    test, means = Betting(0.3, SKEWED), np.array([0.9, 0.05])
    for before in ([0, 0], [50, 3], [9, 9]):
        wealth = 0
        for arm, reward in np.ndindex(2, 2):
            totals = np.zeros((2, test.width))
            totals[arm] = test.terms(np.array([arm]), np.array([float(reward)]), np.array(before))
            pair, opposite = Pair(0, 1, *totals, totals.sum(0)), Pair(1, 0, *totals[::-1], totals.sum(0))
            both = np.exp(test.evidence(pair, 0.85)) + np.exp(test.evidence(opposite, -0.85))
            wealth += SKEWED[arm] * (means[arm] if reward else 1 - means[arm]) * both
        assert 0.95 < wealth <= 1
