import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from reference import beta_moments, beta_upper_logit, gamma_log_quantile, quantile_error
from scipy import special, stats

from jaxbandits._numerics.quantiles import beta_log_odds_shift, gamma_log_shift, student_quantile
from jaxbandits._numerics.special import Ratio, normal_score

SHAPES = np.r_[np.geomspace(0.5, 1e3, 24), 1, 2, 3, np.geomspace(3e3, 1e8, 7)].astype("f").astype(float)
TAILS = [0.5, 0.45, 0.3, 0.1, 1e-2, 1e-4, 1e-7, 1e-10, 1e-13, 1e-15]
TINY_SHAPES = np.r_[np.geomspace(0.01, 0.49, 8), np.geomspace(1, 1e8, 6)].astype("f").astype(float)
CASES = [(SHAPES, tail) for tail in TAILS] + [(TINY_SHAPES, tail) for tail in (0.5, 0.1, 1e-5, 1e-15, 1e-30, 1e-100)]


def beta_quantile(z, a, b):
    a, b = jnp.asarray(a, float), jnp.asarray(b, float)
    return Ratio(a, b, beta_log_odds_shift(z, a, b)).as_probability()


@pytest.mark.parametrize("shapes, tail", CASES)
def test_beta(shapes, tail):
    a, b = (axis.ravel() for axis in np.meshgrid(shapes, shapes))
    z, logit = normal_score(np.log(tail)), beta_upper_logit(tail, a, b)
    assert quantile_error(beta_quantile(z, a, b), special.expit(logit), *beta_moments(a, b)).max() < 1
    assert quantile_error(beta_quantile(-z, b, a), special.expit(-logit), *beta_moments(b, a)).max() < 1


@pytest.mark.parametrize("shapes, tail", CASES)
@pytest.mark.parametrize("upper", [True, False])
def test_gamma(shapes, tail, upper):
    z = normal_score(np.log(tail))
    shift = np.asarray(gamma_log_shift(z if upper else -z, jnp.asarray(shapes)), float)
    with np.errstate(divide="ignore"):
        want = gamma_log_quantile(tail, shapes, upper)
    assert quantile_error(shapes * np.exp(shift), np.exp(want), shapes, np.sqrt(shapes)).max() < 1
    # The Exponential model's value is the reciprocal, so tiny quantiles need relative accuracy too.
    assert np.abs(shift + np.log(shapes) - want)[want > -80].max() < 1e-3


@pytest.mark.parametrize("shapes, tail", CASES)
def test_student(shapes, tail):
    want, z = stats.t.isf(tail, shapes), normal_score(np.log(tail))
    fits = np.abs(want) < 1e37
    got = student_quantile(z, jnp.asarray(shapes))
    # The sd is above 1, or infinite, so 1 is the stricter yardstick.
    assert quantile_error(got[fits], want[fits], 0, 1).max() < 1
    np.testing.assert_array_equal(student_quantile(-z, jnp.asarray(shapes)), -got)


def test_the_large_shape_reference_is_right():
    shape, x = 2e5, np.exp(gamma_log_quantile(1e-15, 2e5, upper=False))
    log_tail = shape * mpmath.log(x) - x - mpmath.loggamma(shape + 1)
    tail = mpmath.exp(log_tail) * mpmath.hyp1f1(1, shape + 1, x, maxterms=10**6)
    assert float(tail) == pytest.approx(1e-15, rel=1e-3)


@pytest.mark.parametrize("log_tail", [-1e-9, -0.1, np.log(0.5), -3.0, np.log(0.5e-9), -49.0, -51.0, -200.0, -1e5])
def test_normal_score(log_tail):
    assert normal_score(log_tail) == pytest.approx(-special.ndtri_exp(log_tail), rel=2e-6, abs=1e-6)


def test_an_arm_is_unaffected_by_a_neighbour_that_needs_the_slow_solver():
    batched = jax.jit(jax.vmap(beta_log_odds_shift, (None, 0, 0)))
    b = jnp.full((2, 3), 7.0)
    plain = batched(2.0, jnp.array([[1.0, 2, 3], [4, 5, 6]]), b)
    mixed = batched(2.0, jnp.array([[1.0, 2, 3], [4, 5, 0.02]]), b)
    np.testing.assert_array_equal(plain.ravel()[:5], mixed.ravel()[:5])


log_shapes = st.floats(np.log(0.01), np.log(1e8))


@given(log_shapes, log_shapes, st.floats(-60, np.log(0.5)))
def test_beta_anywhere(log_a, log_b, log_tail):
    a, b = np.exp([[log_a], [log_b]]).astype("f").astype(float)
    want = special.expit(beta_upper_logit(np.exp(log_tail), a, b))
    assert quantile_error(beta_quantile(normal_score(log_tail), a, b), want, *beta_moments(a, b)).max() < 1
