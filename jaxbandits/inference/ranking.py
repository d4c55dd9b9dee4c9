"""Quantiles of weighted values. Each value stands at the middle of its own mass, and a quantile is interpolated
between its two neighbours on the scale of normal scores."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax, nn
from jax.scipy.special import ndtr, ndtri
from jaxtyping import Array, Float

from .._numerics.backend import by_backend
from .._numerics.ranks import float_at, halfway, rank_of

_GROUP, _MOST_GROUPS = 16, 256


def with_tail_rule(quantiles: Callable[[Array], Array], z: Array, inner: float, outer: float) -> Array:
    """Beyond the normal score `outer`, follow the line through the quantiles at `inner` and `outer`."""
    ends = jnp.array([inner, outer])
    near, far = quantiles(jnp.clip(z, -ends, ends))
    beyond = (jnp.abs(z) - outer) / (outer - inner)
    return jnp.where((beyond > 0) & jnp.isfinite(far), far + beyond * (far - near), far)


def _between(z: Array, scores: Array, values: Array) -> Array:
    """A neighbour with no weight has an infinite score, and its value may be anything."""
    share = jnp.clip((z - scores[0]) / (scores[1] - scores[0]), 0, 1)
    found = jnp.where(jnp.isfinite(scores).all() & (share > 0), values[0] + share * (values[1] - values[0]), values[0])
    return jnp.where(scores[0] == -jnp.inf, values[1], found)


class Ranking(NamedTuple):
    """Values in increasing order, and the mass below and above each."""

    values: Float[Array, "... N"]
    below: Float[Array, "... N"]
    above: Float[Array, "... N"]

    @classmethod
    def of_sorted(cls, values: Array, log_weights: Array) -> "Ranking":
        return cls(values, *by_backend(_masses, _masses_by_groups, nn.softmax(log_weights)))

    def at(self, arm: Array, z: Array) -> Array:
        """One arm's quantile at a normal score."""
        pair = by_backend(_bisected, _counted, self, arm, z > 0, ndtr(-jnp.abs(z))) + jnp.arange(2)
        below, above = self.below[arm, pair], self.above[arm, pair]
        scores = jnp.where(below < above, 1, -1) * ndtri(jnp.minimum(below, above))
        return jnp.where(jnp.isnan(below[0]), jnp.nan, _between(z, scores, self.values[arm, pair]))


def _masses(weights: Float[Array, "... N"]) -> tuple[Array, ...]:
    """Below and above the middle of each weight."""
    return tuple(lax.cumsum(weights, weights.ndim - 1, reverse) - weights / 2 for reverse in (False, True))


def _masses_by_groups(weights: Float[Array, "... N"]) -> tuple[Array, ...]:
    """The same in two levels, where XLA would take a kernel for each of several."""
    *batch, count = weights.shape
    if (number := -(-count // _GROUP)) > _MOST_GROUPS:
        return _masses(weights)
    groups = jnp.pad(weights, [(0, 0)] * len(batch) + [(0, number * _GROUP - count)]).reshape(*batch, number, _GROUP)
    # Fused with what precedes it, a sum over pairs can make a kernel that takes many minutes to compile.
    totals, earlier = lax.optimization_barrier(groups.sum(-1)), np.tri(number, k=-1, dtype=bool)
    others = lax.optimization_barrier(
        [jnp.where(mask, totals[..., None, :], 0).sum(-1) for mask in (earlier, earlier.T)]
    )
    sides = zip(others, _masses(groups), strict=True)
    return tuple((beyond[..., None] + own).reshape(*batch, -1)[..., :count] for beyond, own in sides)


def _bisected(ranking: Ranking, arm: Array, upper: Array, tail: Array) -> Array:
    """The place before the quantile with that upper or lower tail. It is never the last."""
    last = ranking.values.shape[-1] - 1

    def halve(step: Array, low: Array) -> Array:
        trial = jnp.minimum(low + ((1 << last.bit_length() - 1) >> step), last - 1).astype(jnp.int32)
        short = jnp.where(upper, ranking.above[arm, trial] > tail, ranking.below[arm, trial] < tail)
        return jnp.where(short, trial, low)

    return lax.fori_loop(0, last.bit_length(), halve, jnp.int32(0))


def _counted(ranking: Ranking, arm: Array, upper: Array, tail: Array) -> Array:
    """The same in two steps: among evenly spaced places, and then among those that follow the one found."""
    count = ranking.values.shape[-1]
    size = math.isqrt(count - 1) + 1

    def num_short(read: Callable[[Array], Array]) -> Array:
        return jnp.where(upper, read(ranking.above) > tail, read(ranking.below) < tail).sum(dtype=jnp.int32)

    first = jnp.minimum(size * num_short(lambda masses: masses[:, size::size][arm]), count - size)
    found = first + num_short(lambda masses: lax.dynamic_slice(masses, (arm.astype(jnp.int32), first), (1, size))) - 1
    return jnp.clip(found, 0, count - 2)


def unsorted_quantile(values: Float[Array, "N"], weights: Float[Array, "N"], z: Array) -> Array:
    """The quantile at a normal score, by bisection, which is several times faster than XLA's sort."""
    side, tail = jnp.where(z > 0, 1, -1), ndtr(-jnp.abs(z))
    ranked, heaviest = rank_of(side * values), weights.max()

    def mass(chosen: Array) -> Array:
        return jnp.where(chosen, weights, 0).sum()

    def halve(state: Any) -> Any:
        low, high, over_low, over_high = state
        middle = halfway(low, high)
        over = mass(ranked > middle)
        return tuple(
            jnp.where(over > tail, a, b)
            for a, b in zip((middle, high, over, over_high), (low, middle, over_low, over), strict=True)
        )

    def coarse(state: tuple[Array, ...]) -> Array:
        low, high, over_low, over_high = state
        return (low + 1 < high) & (
            over_low - over_high > jnp.maximum(0.02 * tail, jnp.minimum(1.5 * heaviest, 0.2 * tail))
        )

    low, high, over_low, over_high = lax.while_loop(
        coarse, halve, (ranked.min() - 1, ranked.max(), weights.sum(), jnp.zeros(()))
    )
    # The quantile is in the middle of (low, high], or between there and the next value on one side.
    inside, middle = (ranked > low) & (ranked <= high), (over_low + over_high) / 2
    upward = tail < middle
    beside = jnp.where(
        upward,
        jnp.where(ranked > high, ranked, ranked.max()).min(),
        jnp.where(ranked <= low, ranked, ranked.min()).max(),
    )
    groups = jnp.stack([inside, (ranked == beside) & ~inside]) & (weights > 0)
    masses = jnp.where(groups, weights, 0).sum(1)
    # Dividing first keeps a tiny weight times a tiny value from underflowing.
    means = jnp.where(groups, weights / masses[:, None] * values, 0).sum(1)
    scores = -ndtri(jnp.stack([middle, jnp.where(upward, over_high - masses[1] / 2, over_low + masses[1] / 2)]))
    found = jnp.where(masses[1] > 0, _between(jnp.abs(z), scores, means), means[0])
    return jnp.where(jnp.isnan(jnp.where(weights == 0, 0, weights * values)).any(), jnp.nan, found)


def mixture_quantile(
    curves: Float[Array, "C S"], scores: Float[Array, "S"], weights: Float[Array, "C"], z: Array
) -> Array:
    """A mixture's quantile at a normal score, from each component's at evenly spaced scores. It keeps atoms."""
    side, tail = jnp.where(z > 0, 1, -1), ndtr(-jnp.abs(z))
    curves = jnp.where(weights[:, None] > 0, jnp.where(z > 0, curves, -curves[:, ::-1]), 0)

    def mass_above(value: Array) -> Array:
        below = curves <= value
        low, high = curves.max(1, where=below, initial=-jnp.inf), curves.min(1, where=~below, initial=jnp.inf)
        share = jnp.nan_to_num((value - low) / (high - low))
        score = scores[0] + (below.sum(1) - 1 + share) * (scores[1] - scores[0])
        return (weights * jnp.where(below.all(1), 0, jnp.where(below.any(1), ndtr(-score), 1))).sum()

    def halve(_: Array, ends: tuple[Array, Array]) -> tuple[Array, Array]:
        low, high = ends
        middle = halfway(low, high)
        under = mass_above(float_at(middle)) > tail
        return jnp.where(under, middle, low), jnp.where(under, high, middle)

    ends = rank_of(curves.min()) - 1, rank_of(curves.max())
    found = side * float_at(lax.fori_loop(0, 8 * curves.dtype.itemsize, halve, ends)[1])
    return jnp.where(jnp.isnan(curves).any() | jnp.isnan(weights).any(), jnp.nan, found)
