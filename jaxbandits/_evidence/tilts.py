"""The tilt mixture: an e-value against a claim about one or two arms of a built-in family.

Tilting an arm's law by l gives a likelihood ratio exp f(l; x), which is a martingale if x is the arm's mean. With each
arm tilted toward its side of the claim, g = log sum W_ij exp(f_1(2^-i) + f_2(2^-j)) only rises as the means go further
against the claim. On the claim's boundary g is convex, so its tangents bound its least value from below, however
rough the search. Leaving out levels i and j lowers it too.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from .._numerics.batching import batch_last, materialise
from .._numerics.choice import either
from .._numerics.loops import short_loop
from .._numerics.roots import bisect
from .._numerics.series import horner
from .._sequential.divergences import Arm
from .._sequential.tilts import bernoulli_tilt
from ..families import Bernoulli, Exponential, Gaussian, Poisson
from ..families.base import Family
from ..questions.base import Claims
from .costs import named_arms, rooms

TILTED = (Bernoulli, Exponential, Gaussian, Poisson)

_LEVELS, _HALVINGS, _DEEPEST = 5, 14, 40  # fewer halvings lose much where one arm has far more pulls


class _Side(NamedTuple):
    """One of a claim's two arms."""

    mean: Array
    pulls: Array
    variance: Array  # a Gaussian's
    weight: Array
    room: Array


def log_e_values(arms: Arm, claims: Claims, rough: bool = False) -> Float[Array, "C"]:
    """For Exponential arms, a claim's boundary must be q' = a q + b with a > 0 and b >= 0, where q is held up.

    If `rough`, g is taken at one point near its least. That is a little too high, unless the claims name one arm.
    """
    means, counts, variances = named_arms(arms, claims)
    columns = means, counts, variances, claims.weights, rooms(arms.family, means, claims.weights)
    first = _Side(*(column[:, 0] for column in columns))
    if single := claims.weights.shape[1] == 1:
        second = first._replace(weight=jnp.zeros_like(first.weight), room=jnp.zeros_like(first.room))
    else:
        second = _Side(*(column[:, 1] for column in columns))
        swap = (first.weight == 0) | ((first.weight < 0) & (second.weight > 0))
        first, second = either(swap, (second, first), (first, second))
    margins = claims._margins(arms.mean)
    known = (margins > 0) & ((counts > 0) | (claims.weights == 0)).all(1)
    kind: Any = type(arms.family)
    found = _kernel(kind, single, rough)(*materialise((first, second, margins)))
    room = first.room + second.room
    certain = room <= margins if kind is Exponential else room < margins  # its mean is never 0
    return jnp.where(~claims.active | certain, jnp.inf, jnp.where(known, found, -jnp.inf))


@functools.cache
def _kernel(kind: type[Family], single: bool, rough: bool) -> Callable[..., Array]:
    return batch_last(lambda first, second, margin: _least(kind, single, rough, first, second, margin))


def _least(kind: type[Family], single: bool, rough: bool, first: _Side, second: _Side, margin: Array) -> Array:
    """The search is over the first arm's share of the margin; for Exponential arms, over -1 / q."""
    alone = second.weight == 0
    second = second._replace(pulls=jnp.where(alone, 0, second.pulls))
    steps = -margin / first.weight, jnp.where(alone, 0, -margin / second.weight)
    low, high = 1 - second.room / margin, jnp.where(alone, 1, first.room / margin)

    def balanced(share: Array) -> Array:
        """The share that the variances at this one call for."""
        spreads = [
            side.weight**2
            * (side.variance if kind is Gaussian else kind()._variance(side.mean + move))
            / jnp.maximum(side.pulls, 1)
            for side, move in ((first, steps[0] * share), (second, steps[1] * (1 - share)))
        ]
        return spreads[0] / (spreads[0] + spreads[1])

    least, most = jnp.broadcast_arrays(jnp.maximum(low, 0), jnp.minimum(high, 1))
    pooled = (
        balanced(low) if kind is Gaussian else bisect(lambda at: at > balanced(at), least, most, 1 if single else 16)
    )
    tilts, offset, weights = materialise(_levels(kind, first, second, steps[0] * pooled, steps[1] * (1 - pooled)))
    start = jnp.maximum(low, -1), jnp.minimum(high, 2)
    if kind is Exponential:
        far, near = -1 / jnp.maximum(first.mean + steps[0], (first.mean + pooled * steps[0]) / 4), -1 / first.mean
        fixed = -1 / (first.mean + steps[0])
        low, high = jnp.where(alone, fixed, -jnp.inf), jnp.where(alone, fixed, 0)
        start = jnp.where(alone, fixed, 2 * far - near), jnp.minimum(high, jnp.where(alone, fixed, 2 * near - far))

    def places(at: Array) -> tuple[tuple[Array, Array], ...]:
        """Each arm's move from its mean, or its -1 / q; with the derivative."""
        if kind is not Exponential:
            return (steps[0] * at, steps[0]), (steps[1] * (1 - at), -steps[1])
        ratio = jnp.where(alone, 1, -steps[1] / steps[0])
        below = ratio - jnp.maximum(second.mean + steps[1] - ratio * first.mean, 0) * at
        return (at, jnp.ones_like(at)), (at / below, ratio / below**2)

    def mixture(at: Array) -> tuple[Array, Array]:
        """g and its slope."""
        total, factors, slopes = offset, [], []
        for side, own, (place, speed) in zip((first, second), tilts, places(at), strict=True):
            logs, slope = materialise(_log_ratios(kind, side, *own, place))
            total += (largest := functools.reduce(jnp.maximum, logs))
            factors.append(materialise(jnp.exp(logs - largest)))
            slopes.append(slope * speed)
        terms = [(weights[i, j] * factors[0][i] * factors[1][j], i, j) for i in range(_LEVELS) for j in range(_LEVELS)]
        mass = sum(term for term, _, _ in terms)
        return total + jnp.log(mass), jnp.divide(
            sum(term * (slopes[0][i] + slopes[1][j]) for term, i, j in terms), mass
        )

    if single:
        return mixture(start[0])[0]
    if rough:
        return mixture(-1 / (first.mean + pooled * steps[0]) if kind is Exponential else pooled)[0]

    def halve(_: Array, ends: tuple[Array, Array]) -> tuple[Array, Array]:
        rising = materialise(mixture(middle := (ends[0] + ends[1]) / 2)[1] > 0)
        return jnp.where(rising, ends[0], middle), jnp.where(rising, middle, ends[1])

    left, right = short_loop(_HALVINGS, halve, (start[0] + jnp.zeros_like(offset), start[1] + jnp.zeros_like(offset)))
    (on_left, on_right), (falls, rises) = lax.map(mixture, jnp.stack([left, right]))
    ahead = jnp.clip((on_right - on_left - rises * (right - left)) / (falls - rises), 0, right - left)
    crossing = jnp.minimum(on_left + falls * ahead, on_right + rises * (left + ahead - right))
    at_low, at_high = on_left + falls * (low - left), on_right + rises * (high - right)
    level = jnp.minimum(on_left, on_right)
    return jnp.where(falls > 0, at_low, jnp.where(rises < 0, at_high, jnp.where(falls < rises, crossing, level)))


def _levels(
    kind: type[Family], first: _Side, second: _Side, *moves: Array
) -> tuple[list[tuple[Array, Array]], Array, Array]:
    """The tilts about the best, each with its own term; and their weights, as a logarithm and the ratios to it."""
    sizes = []
    for side, move in zip((first, second), moves, strict=True):
        q = side.mean + move
        scale = jnp.sqrt(side.variance) if kind is Gaussian else q * (1 - q) if kind is Bernoulli else q
        sizes.append(jnp.abs(move) / jnp.maximum(scale, 1e-30))
    largest = jnp.maximum(jnp.maximum(*sizes), 1)
    ladder = jnp.arange(_LEVELS, dtype=float).reshape(-1, *[1] * largest.ndim)
    i, j = (jnp.clip(jnp.round(-jnp.log2(size / largest)) - 2, 0, _DEEPEST) + ladder for size in sizes)
    tilts = [jnp.sign(side.weight) * jnp.exp2(-levels) for side, levels in ((first, i), (second, j))]
    terms = [(tilt, -jnp.expm1(-tilt) if kind is Exponential else jnp.expm1(tilt)) for tilt in tilts]
    i, j = i[:, None], j[None]
    logs = jnp.minimum(i, j) * math.log(3 / 4) + (i - j) * jnp.where(i >= j, math.log(2 / 3), math.log(3))
    logs = jnp.where(second.weight == 0, i * math.log(3 / 4) - math.log(4 * _LEVELS), logs - math.log(14))
    return terms, logs[0, 0], jnp.exp(logs - logs[0, 0])


def _log_ratios(kind: type[Family], side: _Side, tilt: Array, term: Array, place: Array) -> tuple[Array, Array]:
    """f, and its slope in the place."""
    if kind is Gaussian:
        slope = -tilt / jnp.sqrt(side.variance)
        found = slope * place - tilt**2 / 2
    elif kind is Exponential:
        slope = -side.mean * term
        found = slope * place - tilt
    elif kind is Poisson:
        found, slope = (tilt - term) * side.mean - term * place, -term
    else:
        found, slope = bernoulli_tilt(side.mean, side.mean + place, tilt, term, _log_of_one_plus)
    return side.pulls * found, side.pulls * slope


def _log_of_one_plus(rise: Array) -> Array:
    """From 1 / e - 1 to e - 1, by a series, which a CPU vectorises as it does not `log1p`."""
    ratio, count = rise / (2 + rise), 9 if rise.dtype == jnp.float32 else 23
    return ratio * horner([2 / (2 * power + 1) for power in range(count)], ratio * ratio)
