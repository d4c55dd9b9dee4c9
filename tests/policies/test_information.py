import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

import jaxbandits as jb
from jaxbandits._numerics.best_beta import given_largest
from jaxbandits.policies.information import best_mixes

given_largest, best_mixes = jax.jit(given_largest), jax.jit(best_mixes)


def by_scipy(a, b):
    """P(i is the largest), and E[theta_j, where it is], summed over each arm's own quantiles."""
    edges = np.linspace(-7, 7, 1401)
    levels, weights = special.ndtr((edges[1:] + edges[:-1]) / 2), np.diff(special.ndtr(edges))
    chance, joint = np.zeros(len(a)), np.zeros((len(a), len(a)))
    for i in range(len(a)):
        x = stats.beta.ppf(levels, a[i], b[i])
        below, partial = (special.betainc(a[:, None] + k, b[:, None], x) for k in (0, 1))
        partial *= (a / (a + b))[:, None]
        below[i], partial[i] = 1, x
        chance[i] = below.prod(0) @ weights
        joint[i] = [(np.delete(below, j, 0).prod(0) * partial[j]) @ weights for j in range(len(a))]
    return chance, joint - chance[:, None] * a / (a + b)


ARM = st.tuples(st.sampled_from([0, 1, 3, 10, 100, 3000, 100_000]), st.floats(-3, 3))


@given(st.lists(ARM, min_size=4, max_size=4), st.sampled_from([0.001, 0.05, 0.5, 0.9]), st.sampled_from([0.5, 1.0]))
def test_the_quadrature(arms, centre, prior):
    count, z = np.array(arms).T
    wins = np.clip(np.round(count * centre + z * np.sqrt(count * centre * (1 - centre))), 0, count)
    a, b = prior + wins, prior + count - wins
    (chance, shift), wanted = given_largest(a, b, np.ones(4, bool)), by_scipy(a, b)
    np.testing.assert_allclose(chance, wanted[0], atol=2e-3)
    np.testing.assert_allclose(shift / stats.beta.std(a, b), wanted[1] / stats.beta.std(a, b), atol=2e-3)


def test_a_closed_arm_is_never_the_best():
    a, b = np.array([3.0, 90, 5, 1]), np.array([4.0, 1, 5, 1])
    available = np.array([True, False, True, True])
    chance, shift = (np.asarray(part) for part in given_largest(a, b, available))
    wanted = by_scipy(a[available], b[available])
    np.testing.assert_allclose(chance[available], wanted[0], atol=1e-3)
    np.testing.assert_allclose(shift[available][:, available], wanted[1], atol=1e-3)


@given(st.lists(st.tuples(st.floats(0.01, 1), st.floats(0.001, 1)), min_size=3, max_size=3))
def test_no_mix_of_all_the_arms_has_a_lower_ratio(arms):
    regret, gain = np.array(arms).T
    ratio, share = (np.asarray(part, float) for part in best_mixes(regret, gain))
    first, second = np.unravel_index(ratio.argmin(), ratio.shape)
    own = (1 - share[first, second]) * np.eye(3)[first] + share[first, second] * np.eye(3)[second]
    mixes = np.r_[np.eye(3), np.random.default_rng(0).dirichlet([0.1] * 3, 5000)]
    assert (own @ regret) ** 2 / (own @ gain) <= ((mixes @ regret) ** 2 / (mixes @ gain)).min() * (1 + 1e-5)


@pytest.mark.parametrize("information", ["variance", "mutual"])
@pytest.mark.parametrize("num_samples, tolerance", [(None, 0.002), (16_384, 0.1)])
def test_regret_and_information(information, num_samples, tolerance):
    """From draws, the tolerance is over four standard errors."""
    a, b = np.array([1.0, 6, 3]), np.array([1.0, 5, 4])
    model, mean, (chance, shift) = jb.Model(jb.models.beta_bernoulli, alpha=a, beta=b), a / (a + b), by_scipy(a, b)
    given = mean + shift / chance[:, None]
    gain = special.rel_entr(given, mean) + special.rel_entr(1 - given, 1 - mean)
    wanted = chance @ np.diag(given) - mean, chance @ ((given - mean) ** 2 if information == "variance" else gain)
    policy = jb.policies.InformationDirected(model, information=information, num_samples=num_samples)
    round = jb.policies.Round(1, 9, jb.policies.Tally.empty(3))
    found = jax.jit(lambda state: policy.regret_and_information(state, jax.random.key(0), round))
    np.testing.assert_allclose(found(jb.fit(model, num_arms=3)), wanted, rtol=tolerance)


@pytest.mark.slow
def test_draws_serve_a_linear_model():
    """Russo and Van Roy find it well ahead of Thompson Sampling there. The gap is over six standard errors."""
    model = jb.Model(jb.models.linear_regression, prior_sd=10**0.5)
    env = jb.envs.FromModel(model, features=np.random.default_rng(0).uniform(-1, 1, (30, 5)) / 5**0.5)
    rules = {"thompson": jb.policies.ThompsonSampling(model), "ids": jb.policies.InformationDirected(model)}
    found = jb.compare(env, rules, horizon=250, num_runs=1024)
    print(found)
    assert found.differences(level=0.9999).high.item() < 0
