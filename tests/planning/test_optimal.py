import functools
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxbandits.planning import bayes_optimal


def brute_force(horizon, alpha, beta, discount):
    """The value and the best arms of a state, by recursion in exact fractions."""

    @functools.cache
    def solve(counts):
        if sum(counts) == horizon:
            return 0, []
        worth = []
        for arm in range(len(alpha)):
            p = (alpha[arm] + counts[2 * arm]) / (alpha[arm] + beta[arm] + sum(counts[2 * arm : 2 * arm + 2]))
            win, lose = (solve(raised(counts, 2 * arm + side))[0] for side in (0, 1))
            worth.append(p * (1 + discount * win) + (1 - p) * discount * lose)
        return max(worth), [value == max(worth) for value in worth]

    return solve


def raised(counts, which):
    return tuple(count + (i == which) for i, count in enumerate(counts))


SHAPES = st.sampled_from([Fraction(1, 2), Fraction(1), Fraction(3), Fraction(7, 4)])


@given(
    st.integers(1, 5),
    st.lists(st.tuples(SHAPES, SHAPES, st.sampled_from([0, 0.3, 0.85, 1])), min_size=1, max_size=3),
    st.sampled_from([Fraction(1), Fraction(3, 4)]),
)
def test_the_plan_and_its_evaluation_match_brute_force(horizon, arms, discount):
    alpha, beta, means = zip(*arms, strict=True)
    solve, start = brute_force(horizon, alpha, beta, discount), (0,) * (2 * len(arms))
    plan = bayes_optimal(horizon, None, np.array(alpha, float), np.array(beta, float), float(discount))
    assert plan.value == pytest.approx(float(solve(start)[0]), rel=1e-13)

    paths = [(start, 1.0, 0.0)]  # every history, with its chance and its reward
    for t in range(horizon):
        for counts in {counts for counts, _, _ in paths}:
            assert plan.best_arms(counts[::2], counts[1::2]).tolist() == solve(counts)[1]
        paths = [
            (raised(counts, 2 * arm + side), chance * p / sum(solve(counts)[1]), total + (1 - side) * discount**t)
            for counts, chance, total in paths
            for arm in np.flatnonzero(solve(counts)[1])
            for side, p in enumerate((means[arm], 1 - means[arm]))
        ]
    chances, totals = np.array([path[1:] for path in paths], float).T
    mean, best = chances @ totals, max(means) * sum(float(discount) ** t for t in range(horizon))
    np.testing.assert_allclose(plan.evaluate(means), [mean, chances @ (totals - mean) ** 2, best - mean], atol=1e-12)


def test_published_values():
    values = {2: 13 / 12, 3: 5 / 3, 4: 41 / 18, 5: 26 / 9, 60: 38.562343246635564, 100: 64.9184206510}
    assert {horizon: bayes_optimal(horizon).value for horizon in values} == pytest.approx(values, abs=1e-10)
    # From the manual of Jacko's BinaryBandit.
    assert bayes_optimal(60).evaluate([0.3, 0.5])[:2] == pytest.approx((27.667781619675154, 23.650456467947016), 1e-12)


def test_evaluation_averages_to_the_value():
    """The mean is a polynomial in the chances, which Gauss's rule integrates exactly."""
    plan, (nodes, weights) = bayes_optimal(12), np.polynomial.legendre.leggauss(7)
    means = [[plan.evaluate([(p + 1) / 2, (q + 1) / 2]).mean for p in nodes] for q in nodes]
    assert weights @ means @ weights / 4 == pytest.approx(plan.value, rel=1e-12)


def test_more_arms_than_bits_in_a_byte():
    plan = bayes_optimal(2, alpha=[1] * 9 + [2])
    assert np.flatnonzero(plan.best_arms([0] * 10, [0] * 10)).tolist() == [9]
    assert plan.value == pytest.approx(2 / 3 + 2 / 3 * 3 / 4 + 1 / 3 * 1 / 2)


@pytest.mark.slow
def test_200_rounds():
    """An extra round is worth less than knowing the best arm, which is 2/3, and more than the average one so far."""
    value = bayes_optimal(200).value
    assert 2 * 64.9184206510 < value < 64.9184206510 + 100 * 2 / 3


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: bayes_optimal(1000), r"4\.19e\+10 states and needs 6\d\.\d GiB"),
        (lambda: bayes_optimal(10**9, num_arms=64), r"needs 1e\+\d+ GiB"),
        (lambda: bayes_optimal(100, max_gib=0.001), "max_gib = 0.001"),
        (lambda: bayes_optimal(0), "horizon must be at least 1"),
        (lambda: bayes_optimal(5, alpha=[1, 0]), r"alpha\[1\] is 0"),
        (lambda: bayes_optimal(5, 3, beta=[1, 1]), "2 entries for 3 arms"),
        (lambda: bayes_optimal(5, discount=1.1), "at most 1"),
        (lambda: bayes_optimal(5).evaluate([0.5, 2]), "from 0 to 1"),
        (lambda: bayes_optimal(5).best_arms([5, 0], [0, 0]), "is over"),
    ],
)
def test_bad_plans(call, message):
    with pytest.raises(ValueError, match=message):
        call()
