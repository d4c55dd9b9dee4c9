import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from reference import confidence_limit, divergence, swap_cost
from scipy import optimize, special, stats

import jaxbandits as jb
from jaxbandits._sequential import rates
from jaxbandits._sequential.divergences import Arm
from jaxbandits.families.transport import optimal_weights, transport_cost

NAMES = ["Bernoulli", "Gaussian", "Poisson", "Exponential"]
BERNOULLI = jb.families.Bernoulli()


def random_means(name, shape, seed=0):
    """Exact in float32, and over several orders of magnitude."""
    z = np.random.default_rng(seed).normal(size=shape)
    means = {"Bernoulli": special.expit(3 * z), "Gaussian": 3 * z}.get(name, np.exp(2 * z))
    return means.astype(np.float32).astype(float)


@pytest.mark.parametrize(
    "name, law",
    [("Bernoulli", stats.bernoulli), ("Gaussian", stats.norm), ("Poisson", stats.poisson), ("Exponential", None)],
)
def test_the_divergence_is_the_mean_log_ratio(name, law):
    first, second = ((law or (lambda mean: stats.expon(scale=mean)))(mean) for mean in (0.3, 0.8))
    log_p, log_q = (getattr(each, "logpmf", None) or each.logpdf for each in (first, second))
    want = first.expect(lambda value: log_p(value) - log_q(value))
    assert getattr(jb.families, name)().divergence(0.3, 0.8) == pytest.approx(want, rel=1e-5)


@pytest.mark.parametrize("name", NAMES)
def test_the_divergence_keeps_its_digits_at_small_gaps(name):
    x = random_means(name, 200).clip(max=0.9 if name == "Bernoulli" else np.inf)
    y = (x * (1 + np.geomspace(1e-6, 0.1, 200))).astype(np.float32).astype(float)
    formula = {
        "Bernoulli": lambda x, y: x * mpmath.log(x / y) + (1 - x) * mpmath.log((1 - x) / (1 - y)),
        "Gaussian": lambda x, y: (x - y) ** 2 / 2,
        "Poisson": lambda x, y: x * mpmath.log(x / y) + y - x,
        "Exponential": lambda x, y: x / y - 1 - mpmath.log(x / y),
    }[name]
    with mpmath.workdps(50):
        want = [float(formula(mpmath.mpf(a), mpmath.mpf(b))) for a, b in zip(x, y, strict=True)]
    np.testing.assert_allclose(getattr(jb.families, name)().divergence(x, y), want, rtol=1e-5)


def test_means_of_exactly_0_and_1():
    x, y = np.meshgrid([0, 0.25, 1], [0, 0.25, 1])
    np.testing.assert_allclose(BERNOULLI.divergence(x, y), divergence("Bernoulli", x, y), rtol=1e-6)
    np.testing.assert_allclose(BERNOULLI.upper_limit([0, 1], 10, 3), [1 - np.exp(-0.3), 1], rtol=1e-6)
    np.testing.assert_allclose(BERNOULLI.lower_limit([0, 1], 10, 3), [0, np.exp(-0.3)], rtol=1e-6)
    np.testing.assert_allclose(jb.families.Poisson().upper_limit([0, 0], [10, 0], 3), [0.3, np.inf], rtol=1e-6)


@pytest.mark.parametrize("wins, count, limits", [(6, 20, (0.101668, 0.571312)), (90, 100, (0.811097, 0.957621))])
def test_known_limits(wins, count, limits):
    found = BERNOULLI.lower_limit(wins / count, count, 3.0), BERNOULLI.upper_limit(wins / count, count, 3.0)
    np.testing.assert_allclose(found, limits, atol=1e-6)


@pytest.mark.parametrize("upper", [False, True])
@pytest.mark.parametrize("name", NAMES)
def test_limits_against_bisection(name, upper):
    mean, count = random_means(name, 2000), np.geomspace(1, 1e8, 2000).round()
    want = confidence_limit(name, mean, 5 / count, upper)
    found = getattr(jb.families, name)()._either_limit(mean, count, 5.0, upper)
    assert (np.abs(found - want) <= 1e-4 * np.abs(want - mean) + 4 * np.spacing(np.abs(want).astype(np.float32))).all()


@given(st.integers(1, 10**6), st.floats(0, 1), st.floats(0.01, 700))
def test_kl_limits_hold_the_mean_and_lie_within_hoeffdings(count, share, beta):
    mean, width = np.float32(round(share * count) / count), np.sqrt(beta / (2 * count)) + 1e-6
    low, high = BERNOULLI.lower_limit(mean, count, beta), BERNOULLI.upper_limit(mean, count, beta)
    assert max(mean - width, 0) <= low <= mean <= high <= min(mean + width, 1)


def test_known_chernoff_informations():
    assert BERNOULLI.chernoff_information(0.1, 0.9) == pytest.approx(0.510826, abs=1e-6)
    assert BERNOULLI.reversed_chernoff_information(0.1, 0.9) == pytest.approx(0.368064, abs=1e-6)


@pytest.mark.parametrize("name", NAMES[1:])
def test_chernoff_informations_against_scipy(name):
    x, y, family = 0.4, 2.5, getattr(jb.families, name)()
    z = optimize.brentq(lambda z: divergence(name, z, x) - divergence(name, z, y), x, y)
    assert family.chernoff_information(x, y) == pytest.approx(divergence(name, z, x), rel=1e-5)
    z = optimize.brentq(lambda z: divergence(name, x, z) - divergence(name, y, z), x, y)
    assert family.reversed_chernoff_information(x, y) == pytest.approx(divergence(name, x, z), rel=1e-5)


@pytest.mark.parametrize("epsilon", [None, 0.05])
@pytest.mark.parametrize("name", NAMES)
def test_transport_costs_against_a_search(name, epsilon):
    (x, y), (n, m) = random_means(name, (2, 100)), np.random.default_rng(1).integers(1, 1000, (2, 100)).astype(float)
    sds = (1.0, 10.0) if name == "Gaussian" else (1.0, 1.0)
    first, second = (jb.families.Gaussian(sd) if name == "Gaussian" else getattr(jb.families, name)() for sd in sds)
    found = jax.jit(transport_cost)(Arm(first, x, n), Arm(second, y, m), epsilon)
    want = [swap_cost(name, *case, epsilon or 0, sds) for case in zip(x, n, y, m, strict=True)]
    np.testing.assert_allclose(found, want, rtol=2e-4, atol=1e-5)


@pytest.mark.parametrize("name", NAMES)
def test_the_loops_weights_are_those_of_nested_bisection(name):
    means, options = random_means(name, (30, 6)), {"sd": np.geomspace(1, 10, 6)} if name == "Gaussian" else {}
    family = getattr(jb.families, name)(**options)
    found = jax.jit(jax.vmap(lambda means: optimal_weights(Arm(family, means, jnp.ones(6)), means.argmax())))(means)
    want = [jb.bounds.characteristic_time(getattr(jb.envs, name)(row, **options)).weights for row in means]
    np.testing.assert_allclose(found, want, atol=5e-4)


def test_the_weights_of_any_early_tally_are_an_allocation():
    means = np.stack(np.meshgrid(*[[0, 0.01, 0.5, 0.99, 1]] * 3), -1).reshape(-1, 3)
    found = jax.jit(jax.vmap(lambda means: optimal_weights(Arm(BERNOULLI, means, jnp.ones(3)), means.argmax())))(means)
    assert (found >= 0).all() and np.allclose(found.sum(1), 1)


def test_the_proven_thresholds():
    counts, log_delta = jnp.full(4, 250.0), jnp.log(0.1)
    assert rates.kaufmann_koolen(counts, log_delta, 1) == pytest.approx(32.603, abs=1e-3)
    assert rates.bernoulli(counts, log_delta, 2) == pytest.approx(np.log(2 * 1000 * 4 / 0.1))

    def bound(rate):
        g = 2 * rate - 2 * rate * np.log(4 * rate) + np.log(special.zeta(2 * rate)) - np.log(1 - rate) / 2
        return (g + np.log(3 / 0.1) / 2) / rate

    want = 4 * np.log(4 + np.log(500)) + 2 * optimize.minimize_scalar(bound, bounds=(0.51, 1)).fun
    assert want - 1e-5 <= rates.gaussian(counts, log_delta, 1) <= want + 0.01


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: BERNOULLI.divergence(0.5, 1.5), "from 0 to 1"),
        (lambda: BERNOULLI.upper_limit(0.5, -1, 1), "count"),
        (lambda: jb.families.Poisson().lower_limit(np.nan, 1, 1), "nan"),
        (lambda: jb.families.Gaussian([1, 0]), "positive"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()
