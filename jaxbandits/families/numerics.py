"""The formulas that follow from a user's `divergence` and `variance`.

The user's own may be naive: NaN at an end of the range, and all rounding error between close means or at
extreme ones. Where no formula keeps enough digits, the answer is NaN.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from numpy.polynomial import legendre

from .._numerics.arrays import repeat
from .._numerics.ranks import float_at, halfway, rank_of
from .rounding import with_error

_TOLERANCE = 1e-3  # of the most that rounding can do, relative to the value
_PANELS = 2
_POINTS, _WEIGHTS = legendre.leggauss(8)
_SHARES = (1 + _POINTS) / 2
# These give the two highest Legendre coefficients of a function's values at the points.
_HIGHEST = [(degree + 0.5) * _WEIGHTS * legendre.Legendre.basis(degree)(_POINTS) for degree in (6, 7)]


def variance_by_curvature(family: Any, mean: Array) -> Array:
    """1 / V(x) is the second derivative of d(x, y) in x."""
    return 1 / _derivative(lambda x: _derivative(lambda x: family.divergence(x, mean), x), mean)


def variance(family: Any, formula: Callable[[Array], Array], mean: Array) -> Array:
    """The variance, which is 0 at an end of the range where its formula gives no number."""
    (mean,) = _in_range(family, mean)
    found, error = with_error(formula, mean)
    lost = (error > _tolerance(family, mean) * found) | jnp.isinf(found)
    return jnp.where(_at_end(family, mean), jnp.where(found > 0, found, 0), jnp.where(lost, jnp.nan, found))


def _tolerance(family: Any, *means: Array) -> Array:
    """The relative error allowed. It is more just beside an end, where the means' own last places matter as much."""
    low, high = _ends(family)
    closeness = (jnp.where(_at_end(family, m), 0, jnp.abs(m) / jnp.minimum(m - low, high - m)) for m in means)
    return _TOLERANCE + 4 * jnp.finfo(low.dtype).eps * sum(closeness)


def integral(family: Any, x: Array, gap: Array) -> tuple[Array, Array]:
    """d(x, x + gap) as the integral of (t - x) / V(t), in which nothing cancels; and how rough 1 / V is on the way.

    The relative error of this Gauss-Legendre rule is about the cube of that roughness, or less.
    """
    # A family's fields broadcast with the last axes. An array of constants would be closed over, unlike these numbers.
    points, from_end = off_ends(family, jnp.stack([x + share * gap for share in _SHARES.tolist()])), _at_end(family, x)
    # From an end, the factor t - x removes the pole that 1 / V has there, if it is rounded as t is.
    probe = list(jnp.where(from_end, points - x, gap) / family._variance(points))
    size, sixth, seventh = (_total(weights, probe) for weights in (_WEIGHTS / 2, *_HIGHEST))
    roughness = (jnp.abs(sixth) + jnp.abs(seventh)) / jnp.abs(size)
    return gap * jnp.where(from_end, size, _total(_WEIGHTS / 2 * _SHARES, probe)), roughness


def _wide_integral(family: Any, x: Array, y: Array) -> tuple[Array, Array]:
    """`integral`, over the log of the distance from the nearer end or from 0, for means of very different sizes."""
    low, high = _ends(family)
    nearer = jnp.where(jnp.minimum(x, y) - low <= high - jnp.maximum(x, y), low, high)
    origin = jnp.where(jnp.isfinite(nearer), nearer, 0)
    width = jnp.log((y - origin) / (x - origin)) / _PANELS
    panels = jnp.arange(_PANELS, dtype=x.dtype).reshape(-1, *[1] * x.ndim)
    reach = (x - origin) * jnp.exp(jnp.stack([(panels + share) * width for share in _SHARES.tolist()]))
    probe = list((reach - (x - origin)) * (reach / family._variance(origin + reach)))
    size, sixth, seventh = (_total(weights, probe) for weights in (_WEIGHTS / 2, *_HIGHEST))
    return width * sum(size), sum(jnp.abs(sixth) + jnp.abs(seventh)) / jnp.abs(sum(size))


def _total(weights: np.ndarray, values: list[Array]) -> Any:
    return sum(weight * value for weight, value in zip(weights.tolist(), values, strict=True))


def _divergence_and_doubt(family: Any, x: Array, y: Array, gap: Array) -> tuple[Array, Array]:
    """`integral` between close means, and elsewhere the user's formula, or `_wide_integral` where that cancels.

    It is NaN where neither gives a number. The doubt is 0, or else the bound on an error that is too large.
    """
    x, y, gap = jnp.broadcast_arrays(*_in_range(family, x, y), jnp.asarray(gap, float))
    eps, (near, roughness) = float(jnp.finfo(x.dtype).eps), integral(family, x, gap)
    off_end = x + jnp.sign(gap) * jnp.maximum(eps * jnp.abs(x), eps**2 * jnp.abs(gap))  # for 0 log 0
    far, error = with_error(family.divergence, jnp.where(_at_end(family, x), off_end, x), y)
    doubt = jnp.where(jnp.isfinite(far) & (error > _tolerance(family, x, y) * jnp.abs(far)), error, 0)
    wide, wide_roughness = _wide_integral(family, x, y)
    better = (error > 100 * eps * jnp.abs(far)) & (wide_roughness < eps**0.2) & (wide > 0)
    far = jnp.where(better, wide, jnp.where((far > 0) | (doubt > 0), far, jnp.nan))
    doubt = jnp.where(better, 0, doubt)
    close = (roughness < eps**0.2) & (near >= 0)
    return jnp.where(gap == 0, 0, jnp.where(close, near, far)), jnp.where(close | (gap == 0), 0, doubt)


def divergence(family: Any, x: Array, y: Array, gap: Array) -> Array:
    """Where no formula gives a number, an end of the range is infinitely far, and anything else is no evidence."""
    found, doubt = _divergence_and_doubt(family, x, y, gap)
    found = jnp.where(jnp.isnan(found), jnp.where(_at_end(family, y) & (x != y), jnp.inf, 0), found)
    return jnp.where(doubt > 0, jnp.nan, found)


def slope(family: Any, x: Array, y: Array) -> Array:
    x, y = jnp.broadcast_arrays(*_in_range(family, x, y))
    found = _derivative(lambda x: family.divergence(x, y), x)
    return jnp.where(x == y, 0, jnp.where(jnp.isnan(found), jnp.sign(x - y) * jnp.inf, found))


def limit(family: Any, mean: Array, radius: Array, upper: Array | bool) -> Array:
    """The first float past the limit. Halving the floats that remain takes a step for each bit, at any scale.

    If the search ends where the user's formula overflows, the answer is the end of the range, which is the safe side.
    If lost digits put either of the last two floats on its side of the limit, the answer is NaN.
    """
    low, high = _ends(family)
    mean, radius, end = jnp.broadcast_arrays(*_in_range(family, mean), radius, jnp.where(upper, high, low))

    def halve(state: tuple[Array, ...]) -> tuple[Array, ...]:
        inner, outer, sound, inner_lost, outer_lost = state
        middle = halfway(inner, outer)
        q = float_at(middle)
        found, doubt = _divergence_and_doubt(family, mean, q, q - mean)
        within = jnp.where(jnp.isnan(found), jnp.abs(q - mean) < 1, found <= radius)  # underflow, or else overflow
        sound = jnp.where(within, sound, jnp.isfinite(found))
        lost = jnp.abs(found - radius) < doubt
        inner_lost, outer_lost = jnp.where(within, lost, inner_lost), jnp.where(within, outer_lost, lost)
        return jnp.where(within, middle, inner), jnp.where(within, outer, middle), sound, inner_lost, outer_lost

    start: tuple[Array, ...] = (rank_of(mean), rank_of(end), *[jnp.zeros(mean.shape, bool)] * 3)
    _, outer, sound, inner_lost, outer_lost = repeat(jnp, jnp.finfo(mean.dtype).bits, halve, start)
    found = jnp.where(sound, float_at(outer), end)
    return jnp.where(radius > 0, jnp.where(inner_lost | outer_lost, jnp.nan, found), mean)


def off_ends(family: Any, mean: Array) -> Array:
    """The mean, unless it has been rounded to an end of the range, which would be infinitely far from any other."""
    low, high = _ends(family)
    inward = jnp.finfo(low.dtype).eps
    low, high = (end + side * inward * jnp.nan_to_num(jnp.abs(end)) for end, side in ((low, 1), (high, -1)))
    return jnp.clip(mean, low, high)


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
