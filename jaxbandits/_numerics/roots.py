"""Root finders that take a fixed number of steps, so that a batch never waits for one of its members."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike

from .special import deviance, exp_remainder


def bisect(is_past: Callable[[Array], Array], low: ArrayLike, high: ArrayLike, num_steps: int) -> Array:
    """The point between `low` and `high` at which `is_past` turns true, for each element."""

    def halve(_: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        middle, step = state
        return middle + jnp.where(is_past(middle), -step, step), step / 2

    low, high = jnp.broadcast_arrays(jnp.asarray(low, float), jnp.asarray(high, float))
    return lax.fori_loop(0, num_steps, halve, ((low + high) / 2, (high - low) / 4))[0]


def descend(correction: Callable[[Array], Array], start: Array) -> Array:
    """Newton's method on an increasing convex function, from a start above the root and within a factor of 2.

    Every iterate stays above the root, so a confidence limit found in this way errs only on the safe side.
    """

    def step(_: Array, point: Array) -> Array:
        return point - jnp.where((point > 0) & (point < jnp.inf), correction(point), 0)

    return lax.fori_loop(0, 4 if start.dtype == jnp.float32 else 6, step, start)


def invert_log_remainder(level: Array) -> Array:
    """The v >= 0 with v - log(1 + v) = level."""
    one = jnp.ones_like(level)
    return descend(lambda v: (deviance(one, 1 + v, v) - level) * (1 + 1 / v), level + jnp.sqrt(2 * level))


def invert_exp_remainder(level: Array) -> Array:
    """The s >= 0 with exp(-s) - 1 + s = level."""
    start = level + jnp.minimum(jnp.sqrt(2 * level), 1)
    return descend(lambda s: (exp_remainder(-s) - level) / one_less_exp(s), start)


def one_less_exp(s: Array) -> Array:
    """1 - exp(-s), for s >= 0."""
    return jnp.where(s < 0.5, s - exp_remainder(-s), 1 - jnp.exp(-s))
