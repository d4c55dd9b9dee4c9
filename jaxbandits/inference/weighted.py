"""Summaries of each action's value at weighted points. The points are on the last axis."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from .ranking import unsorted_quantile

_ROUNDING = 1e-4  # of a weighted average, which is all the spread that a known value has
_SLIGHT = 1e-9  # the mass of undefined values that a mean may leave out


def weighted_mean(values: Float[Array, "K N"], weights: Float[Array, "K N"]) -> Float[Array, "K"]:
    undefined = ~jnp.isfinite(values)
    slight = jnp.where(undefined, weights, 0).sum(-1, keepdims=True) < _SLIGHT
    # Summed around a likely value, since the weights add up to 1 only to a few units in their last place.
    likely = jnp.take_along_axis(values, weights.argmax(-1)[:, None], -1)
    likely = jnp.where(jnp.isfinite(likely), likely, 0)
    return likely[:, 0] + jnp.where((weights == 0) | (undefined & slight), 0, weights * (values - likely)).sum(-1)


def weighted_variance(values: Float[Array, "K N"], weights: Float[Array, "K N"]) -> Float[Array, "K"]:
    values = jnp.where(weights == 0, 0, values)
    return (weights * (values - (weights * values).sum(-1, keepdims=True)) ** 2).sum(-1)


def weighted_quantiles(
    values: Float[Array, "K N"], weights: Float[Array, "K N"], scores: Float[Array, "S"]
) -> Float[Array, "S K"]:
    return jax.vmap(jax.vmap(unsorted_quantile, (0, 0, None)), (None, None, 0))(values, weights, scores)


def rests_on_far_points(
    values: Float[Array, "K N"], weights: Float[Array, "K N"], central: Float[Array, "2 K"], share: float
) -> Bool[Array, "K"]:
    """Whether they decide over that share of a mean's spread. `central` holds the quantiles at -1 and 1 sd."""
    low, high = central
    usual = jnp.isfinite(values) & (weights > 0)
    gaps = jnp.where(usual, jnp.abs(values - (low + high)[:, None] / 2), 0)
    last = (gaps == gaps.max(-1, keepdims=True)) | (weights < 1e-12)
    parts, farthest = weights * gaps, last & (gaps > (10 * (high - low) + _ROUNDING * jnp.abs(high))[:, None])
    scale = jnp.maximum((high - low) / 2, jnp.where(farthest, 0, parts).sum(-1))
    return jnp.where(farthest, parts, 0).sum(-1) > share * scale
