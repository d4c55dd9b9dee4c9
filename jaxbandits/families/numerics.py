"""The formulas that follow from a user's `divergence` and `variance`.

The user's own may be naive: NaN at an end of the range, and all rounding error between close means.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array
from numpy.polynomial import legendre

from .._numerics.arrays import repeat

_POINTS, _WEIGHTS = legendre.leggauss(8)
_SHARES = (1 + _POINTS) / 2
# These give the two highest Legendre coefficients of a function's values at the points.
_HIGHEST = [(degree + 0.5) * _WEIGHTS * legendre.Legendre.basis(degree)(_POINTS) for degree in (6, 7)]


def variance_by_curvature(family: Any, mean: Array) -> Array:
    """1 / V(x) is the second derivative of d(x, y) in x."""
    return 1 / _derivative(lambda x: _derivative(lambda x: family.divergence(x, mean), x), mean)


def zero_at_ends(family: Any, variance: Callable[[Array], Array], mean: Array) -> Array:
    """The variance, which is 0 at an end of the range where its formula gives no number."""
    (mean,) = _in_range(family, mean)
    found = variance(mean) + jnp.zeros_like(mean)
    return jnp.where(_at_end(family, mean) & ~(found > 0), 0, found)


def integral(family: Any, x: Array, gap: Array) -> tuple[Array, Array]:
    """d(x, x + gap) as the integral of (t - x) / V(t), in which nothing cancels; and how rough 1 / V is on the way.

    The relative error of this Gauss-Legendre rule is about the cube of that roughness, or less.
    """
    # A family's fields broadcast with the last axes. An array of constants would be closed over, unlike these numbers.
    points, from_end = off_ends(family, jnp.stack([x + share * gap for share in _SHARES.tolist()])), _at_end(family, x)
    # From an end, the factor t - x removes the pole that 1 / V has there, if it is rounded as t is.
    probe = list(jnp.where(from_end, points - x, gap) / family._variance(points))

    def total(weights: np.ndarray) -> Any:
        return sum(weight * value for weight, value in zip(weights.tolist(), probe, strict=True))

    size, sixth, seventh = (total(weights) for weights in (_WEIGHTS / 2, *_HIGHEST))
    roughness = (jnp.abs(sixth) + jnp.abs(seventh)) / jnp.abs(size)
    return gap * jnp.where(from_end, size, total(_WEIGHTS / 2 * _SHARES)), roughness


def _divergence_or_nan(family: Any, x: Array, y: Array, gap: Array) -> Array:
    """The integral where that is accurate, which it is between close means, and elsewhere the user's formula."""
    x, y, gap = jnp.broadcast_arrays(*_in_range(family, x, y), jnp.asarray(gap, float))
    eps, (near, roughness) = float(jnp.finfo(x.dtype).eps), integral(family, x, gap)
    off_end = x + jnp.sign(gap) * jnp.maximum(eps * jnp.abs(x), eps**2 * jnp.abs(gap))  # for 0 log 0
    far = family.divergence(jnp.where(_at_end(family, x), off_end, x), y)
    found = jnp.where((roughness < eps**0.2) & (near >= 0), near, jnp.where(far > 0, far, jnp.nan))
    return jnp.where(gap == 0, 0, found)


def divergence(family: Any, x: Array, y: Array, gap: Array) -> Array:
    """Where no formula gives a number, an end of the range is infinitely far, and anything else is no evidence."""
    found = _divergence_or_nan(family, x, y, gap)
    return jnp.where(jnp.isnan(found), jnp.where(_at_end(family, y) & (x != y), jnp.inf, 0), found)


def slope(family: Any, x: Array, y: Array) -> Array:
    x, y = jnp.broadcast_arrays(*_in_range(family, x, y))
    found = _derivative(lambda x: family.divergence(x, y), x)
    return jnp.where(x == y, 0, jnp.where(jnp.isnan(found), jnp.sign(x - y) * jnp.inf, found))


def limit(family: Any, mean: Array, radius: Array, upper: Array | bool) -> Array:
    """The first float past the limit. Halving the floats that remain takes a step for each bit, at any scale.

    If the search ends where the user's formula overflows, the answer is the end of the range, which is the safe side.
    """
    low, high = _ends(family)
    mean, radius, end = jnp.broadcast_arrays(*_in_range(family, mean), radius, jnp.where(upper, high, low))

    def halve(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        inner, outer, sound = state
        middle = (inner & outer) + ((inner ^ outer) >> 1)  # their sum could overflow
        q = lax.bitcast_convert_type(_in_order(middle), mean.dtype)
        found = _divergence_or_nan(family, mean, q, q - mean)
        within = jnp.where(jnp.isnan(found), jnp.abs(q - mean) < 1, found <= radius)  # underflow, or else overflow
        sound = jnp.where(within, sound, jnp.isfinite(found))
        return jnp.where(within, middle, inner), jnp.where(within, outer, middle), sound

    bits = jnp.finfo(mean.dtype).bits
    inner, outer = (_in_order(lax.bitcast_convert_type(each, f"int{bits}")) for each in (mean, end))
    _, outer, sound = repeat(jnp, bits, halve, (inner, outer, jnp.zeros(mean.shape, bool)))
    return jnp.where(radius > 0, jnp.where(sound, lax.bitcast_convert_type(_in_order(outer), mean.dtype), end), mean)


def off_ends(family: Any, mean: Array) -> Array:
    """The mean, unless it has been rounded to an end of the range, which would be infinitely far from any other."""
    low, high = _ends(family)
    inward = jnp.finfo(low.dtype).eps
    low, high = (end + side * inward * jnp.nan_to_num(jnp.abs(end)) for end, side in ((low, 1), (high, -1)))
    return jnp.clip(mean, low, high)


def _in_order(bits: Array) -> Array:
    """A float's bits as an integer that grows with the float, and back again."""
    return jnp.where(bits < 0, bits ^ jnp.iinfo(bits.dtype).max, bits)


def _derivative(fn: Callable[[Array], Array], x: Array) -> Array:
    """Forward mode, in which a NaN in the discarded branch of a `where` does no harm."""
    return jax.jvp(fn, (x,), (jnp.ones_like(x),))[1]


def _ends(family: Any) -> tuple[Array, Array]:
    ends = family.support()
    return jnp.asarray(ends.low, float), jnp.asarray(ends.high, float)


def _in_range(family: Any, *means: Array) -> list[Array]:
    return [jnp.clip(jnp.asarray(mean, float), *_ends(family)) for mean in means]


def _at_end(family: Any, mean: Array) -> Array:
    low, high = _ends(family)
    return (mean <= low) | (mean >= high)
