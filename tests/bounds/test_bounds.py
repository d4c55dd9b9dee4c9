import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from marks import slow_but
from reference import divergence, swap_cost
from scipy import optimize

import jaxbandits as jb
from jaxbandits import bounds
from jaxbandits.envs import Bernoulli, Gaussian

TABLE_ONE = Bernoulli([0.5, 0.45, 0.43, 0.4])


def test_garivier_and_kaufmann_2016():
    time, weights = bounds.characteristic_time(TABLE_ONE)
    assert round(time, 2) == 989.79 and weights.round(3).tolist() == [0.417, 0.390, 0.136, 0.057]
    assert bounds.pulls_needed(TABLE_ONE, 0.1) == pytest.approx(time * divergence("Bernoulli", 0.1, 0.9))


@pytest.mark.parametrize("make, free, fixed", [(Gaussian, 422.37, 466.38), (Bernoulli, 80.51, 84.91)])
def test_shang_et_al_2020(make, free, fixed):
    env = make([0.5, 0.9, 0.4, 0.45, 0.44999])
    found = [bounds.characteristic_time(env, beta).time * np.log(100) for beta in (None, 0.5)]
    assert found == pytest.approx([free, fixed], abs=0.005)


@pytest.mark.parametrize("num_arms", slow_but([5], [5, 10, 15]))
def test_russo_2020(num_arms):
    env = Bernoulli([0.5] + [0.3] * (num_arms - 1))
    ratio = bounds.characteristic_time(env, 0.5).time / bounds.characteristic_time(env).time
    assert round(ratio, 2) == {5: 1.12, 10: 1.26, 15: 1.34}[num_arms]


@pytest.mark.parametrize("mean, kappa", [(0.5, 8), (0.01, 20_000)])
def test_kaufmann_cappe_and_garivier_2014(mean, kappa):
    assert bounds.ab_complexity(Gaussian([mean, 0], [0.5, 0.5]))[:2] == pytest.approx((kappa, kappa))


@given(st.floats(1e-3, 1e3), st.floats(0.01, 100), st.floats(0.01, 100))
def test_two_gaussian_arms_in_closed_form(gap, first, second):
    env, kappa = Gaussian([0, gap], [first, second]), 2 * (first + second) ** 2 / gap**2
    found, weights = bounds.ab_complexity(env), np.array([first, second]) / (first + second)
    np.testing.assert_allclose(np.r_[*found], np.r_[kappa, kappa, weights, weights], rtol=1e-6)
    np.testing.assert_allclose(bounds.uniform_exponents(env), gap**2 / (4 * (first**2 + second**2)), rtol=1e-6)


def test_two_bernoulli_arms():
    env = Bernoulli([0.2, 0.1])
    found, uniform = bounds.ab_complexity(env), bounds.uniform_exponents(env)
    assert [*found[:2], 1 / uniform.fixed_confidence] == pytest.approx([98.770, 100.117, 100.337], abs=5e-4)

    def exponent(share):
        def rate(z):
            return share * divergence("Bernoulli", z, 0.2) + (1 - share) * divergence("Bernoulli", z, 0.1)

        return optimize.minimize_scalar(rate, bounds=(0.1, 0.2), options={"xatol": 1e-12}).fun

    assert uniform.fixed_budget == pytest.approx(exponent(0.5))
    assert 1 / found.fixed_budget == pytest.approx(exponent(found.budget_weights[0]))


@given(st.floats(0.001, 0.49), st.floats(0.5, 0.999))
def test_for_bernoulli_arms_a_budget_beats_a_sequential_test_which_beats_equal_pulls(low, high):
    env = Bernoulli([low, high])
    budget, confidence = bounds.ab_complexity(env)[:2]
    assert budget <= confidence <= (1 + 1e-9) / bounds.uniform_exponents(env).fixed_confidence


@pytest.mark.parametrize("name", slow_but(["Gaussian"], ["Gaussian", "Poisson", "Exponential"]))
def test_the_characteristic_time_against_a_direct_search(name):
    means, sds = [1.0, 2.0, 1.5], [1.0, 3.0, 0.5] if name == "Gaussian" else [1, 1, 1]

    def cost(logs):
        w = np.exp(np.r_[logs, 0]) / np.exp(np.r_[logs, 0]).sum()
        return -min(swap_cost(name, 2.0, w[1], means[a], w[a], 0, (sds[1], sds[a])) for a in (0, 2))

    best = optimize.minimize(cost, [0, 0], method="Nelder-Mead", options={"xatol": 1e-8, "fatol": 1e-14})
    env = Gaussian(means, sds) if name == "Gaussian" else getattr(jb.envs, name)(means)
    time, weights = bounds.characteristic_time(env)
    assert time == pytest.approx(-1 / best.fun, rel=1e-6)
    np.testing.assert_allclose(np.log(weights[:2] / weights[2]), best.x, atol=1e-3)


def test_the_bound_for_several_arms_and_h_star():
    want = 1 / divergence("Bernoulli", TABLE_ONE.means, [0.43, 0.43, 0.45, 0.45])
    assert bounds.best_arms_complexity(TABLE_ONE, top=2) == pytest.approx(want.sum())
    means, grid = np.array([1.0, 0.8, 0.5, 0.0]), np.linspace(0.5, 0.8, 100_001)[1:-1, None]
    want = (8 / (means - grid) ** 2).sum(1).min()  # d^* is gap**2 / 8
    assert bounds.lucb_complexity(Gaussian(means), top=2) == pytest.approx(want)


def test_lai_and_robbins():
    ten_arms = Bernoulli(np.repeat([0.1, 0.05, 0.02, 0.01], [1, 3, 3, 3]))
    assert bounds.lai_robbins(ten_arms) == pytest.approx(17.4452, abs=5e-5)


def test_the_change_of_distribution():
    """One pull of a Bernoulli arm, and the event that it pays, meet the inequality exactly."""
    gathered, needed = bounds.change_of_distribution(Bernoulli([0.3, 0]), Bernoulli([0.6, 1]), [1, 0], 0.3, 0.6)
    assert gathered == pytest.approx(needed) == pytest.approx(divergence("Bernoulli", 0.3, 0.6))


def test_means_of_exactly_0_and_1():
    time, weights = bounds.characteristic_time(Bernoulli([1, 0]))
    assert time == pytest.approx(1 / np.log(2)) and weights == pytest.approx([0.5, 0.5])
    assert bounds.ab_complexity(Bernoulli([0, 0.5])).fixed_budget == pytest.approx(1 / np.log(2))
    assert bounds.ab_complexity(Bernoulli([1, 0])).fixed_budget == 0


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: bounds.characteristic_time(Bernoulli([0.5, 0.5, 0.1])), "Arms 0 and 1 tie"),
        (lambda: bounds.characteristic_time(Bernoulli([0.5])), "arm"),
        (lambda: bounds.characteristic_time(TABLE_ONE, beta=1), "between 0 and 1"),
        (lambda: bounds.best_arms_complexity(TABLE_ONE, top=4), "top"),
        (lambda: bounds.pulls_needed(TABLE_ONE, 0), "between 0 and 1"),
        (lambda: bounds.ab_complexity(TABLE_ONE), "two arms"),
        (lambda: bounds.lai_robbins(jb.envs.FromModel(jb.models.beta_bernoulli)), "fixed"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


def test_regret_bounds_arm_by_arm():
    env = jb.envs.Gaussian([0.0, 1.0, 0.5, 1.0], [1, 9, 2, 1])
    np.testing.assert_allclose(jb.bounds.lai_robbins_per_arm(env), [[2, 0, 32, 0], [2, 0, 16, 0]])
    assert jb.bounds.lai_robbins(jb.envs.Delayed(env, 5)) == pytest.approx(18)
    assert jb.bounds.lai_robbins(jb.envs.Bernoulli([0.5, 1.0])) == 0
    assert [jb.bounds.lai_bayes_risk(arms) for arms in (1, 2, 10)] == pytest.approx([0, 1 / 6, 9 / 22])
