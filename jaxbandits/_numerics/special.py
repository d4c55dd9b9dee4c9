"""Small special functions, in forms that do not cancel."""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.special import erfc, ndtri
from jaxtyping import Array, ArrayLike
from scipy import special

from .batching import materialise
from .series import horner, log_ratio

HALF_LOG_TWO_PI = 0.5 * math.log(2 * math.pi)


def chebyshev_nodes(count: int) -> np.ndarray:
    """The roots of the Chebyshev polynomial of degree `count`."""
    return np.cos(np.pi * (np.arange(count) + 0.5) / count)


def inverse_root(x: Array) -> Array:
    """1 / sqrt(x). XLA would turn that into `rsqrt`, which its CPU back end does not vectorise."""
    return jnp.sqrt(1 / x)


_ROOT_HALF = np.float32(0.5**0.5)
_LOG_FIT = np.polynomial.Chebyshev.interpolate(lambda u: np.log1p(u) / u, 8, [_ROOT_HALF - 1, 2 * _ROOT_HALF - 1])
_LOG_SERIES = _LOG_FIT.convert(kind=np.polynomial.Polynomial).coef


@jax.custom_jvp
def log_positive(x: Array) -> Array:
    """log x, for x that is positive, finite and not subnormal. With no special cases, it is faster than XLA's."""
    if x.dtype != np.float32:
        return jnp.log(x)
    offset = _ROOT_HALF.view(np.int32)
    bits = lax.bitcast_convert_type(x, np.int32) - offset
    rest = lax.bitcast_convert_type((bits & 0x7FFFFF) + offset, np.float32) - 1  # x = 2**(bits >> 23) (1 + rest)
    return (bits >> 23).astype(x.dtype) * math.log(2) + rest * horner(_LOG_SERIES, rest)


log_positive.defjvps(lambda change, _, x: change / x)  # its bits have no derivative


class Ratio(NamedTuple):
    """The positive number (top / bottom) exp(shift), kept in parts so that no scale loses precision."""

    top: Array
    bottom: Array
    shift: Array

    def value(self) -> Array:
        return self.top / self.bottom * jnp.exp(self.shift)

    def log(self) -> Array:
        return log_ratio(self.top, self.bottom) + self.shift

    def reciprocal(self) -> "Ratio":
        return Ratio(self.bottom, self.top, -self.shift)

    def as_probability(self) -> Array:
        """The probability with these odds, to the last place near both 0 and 1."""
        odds = materialise(self.value())  # or XLA would compute it with the arms innermost, five times slower
        rest = 1 / (1 + odds)
        return jnp.where(odds < 1, odds * rest, 1 - rest)


def stirling_error(x: Array) -> Array:
    """log Gamma(x) less Stirling's approximation to it. A small x is moved up by 4, as `gammaln` is slow on a CPU."""
    small = jnp.where(x > 4, 4.0, x)  # `minimum` would halve the derivative at 4
    large = jnp.where(x > 4, x, small + 4)
    series = horner([1 / 12, -1 / 360, 1 / 1260, -1 / 1680], (1 / large) ** 2) / large
    moved = small + 4
    steps = (small + 0.5) * jnp.log(moved / small) + jnp.log(moved**3 / ((small + 1) * (small + 2) * (small + 3))) - 4
    return jnp.where(x > 4, series, series + steps)


def log_normal_tail(z: Array) -> Array:
    """log P(Z > z) for a standard normal Z and z >= 0, to full precision where the tail would underflow."""
    far = jnp.maximum(z, 8.0)
    series = horner([1.0, -1.0, 3.0, -15.0, 105.0, -945.0], far**-2)
    asymptotic = -0.5 * far * far - HALF_LOG_TWO_PI + jnp.log(series / far)
    return jnp.where(z > 8, asymptotic, jnp.log(0.5 * erfc(z * math.sqrt(0.5))))


def normal_tail(z: Array) -> tuple[Array, Array]:
    """P(Z > z) to about 1e-5 of itself, from one exponential; and the density at z."""
    density, t = jnp.exp(-z * z / 2 - HALF_LOG_TWO_PI), 1 / (1 + 0.3 * jnp.abs(z))
    tail = density * t * horner(_mills_series(), t)
    return jnp.where(z < 0, 1 - tail, tail), density


@functools.cache
def _mills_series() -> np.ndarray:
    def ratio(t: np.ndarray) -> np.ndarray:
        return math.sqrt(math.pi / 2) * special.erfcx((1 / t - 1) / 0.3 / math.sqrt(2)) / t

    return np.polynomial.Chebyshev.interpolate(ratio, 7, [0, 1]).convert(kind=np.polynomial.Polynomial).coef


def mills_fraction(z: Array) -> Array:
    """1 / E[Z - z | Z > z] for a standard normal Z and z >= 3: the tail of Laplace's continued fraction."""
    fraction = z
    for k in range(16, 1, -1):
        fraction = z + k / fraction
    return fraction


def log_expected_excess(z: Array) -> Array:
    """log E[max(Z - z, 0)] for a standard normal Z, without cancellation at large z."""
    fraction = mills_fraction(far := jnp.maximum(z, 3.0))
    near = jnp.exp(-0.5 * z * z - HALF_LOG_TWO_PI) - 0.5 * z * erfc(z * math.sqrt(0.5))
    return jnp.where(z > 3, -0.5 * far * far - HALF_LOG_TWO_PI - jnp.log(1 + far * fraction), jnp.log(near))


def normal_score(log_tail: ArrayLike) -> Array:
    """The z with log P(Z > z) = log_tail. No level is formed, so none can round to 1."""
    log_tail = jnp.asarray(log_tail, float)
    upper = log_tail < -math.log(2)
    near = ndtri(jnp.where(upper, jnp.exp(log_tail), -jnp.expm1(log_tail)))
    target = jnp.minimum(log_tail, -50.0)
    far = jnp.sqrt(-2 * target - jnp.log(-4 * math.pi * target))
    for _ in range(2):
        far += (log_normal_tail(far) - target) / (far + 1 / far)
    return jnp.where(log_tail < -50, far, jnp.where(upper, -near, near))


# log(1 + u) / u, for u from 0 to 1, to float32's precision.
_LOG1P_FIT = np.polynomial.Chebyshev.interpolate(lambda u: np.log1p(u) / u, 8, [0, 1])
_LOG1P_SERIES = _LOG1P_FIT.convert(kind=np.polynomial.Polynomial).coef


@jax.custom_jvp
def log_sigmoid(x: Array) -> Array:
    """Unlike NumPyro's, it vectorises on a CPU, and its derivative is right at exactly 0."""
    small = jnp.exp(-jnp.abs(x))
    if small.dtype == np.float32:
        even, odd = (horner(_LOG1P_SERIES[start::2], small * small) for start in (0, 1))  # side by side is faster
        return jnp.minimum(x, 0) - small * (even + small * odd)
    return jnp.minimum(x, 0) - jnp.where(small < 1e-3, small * (1 - small * (1 / 2 - small / 3)), jnp.log(1 + small))


log_sigmoid.defjvps(lambda change, _, x: change * jax.nn.sigmoid(-x))
