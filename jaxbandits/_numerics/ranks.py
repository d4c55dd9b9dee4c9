"""Floats as integers in the same order. Bisection on those takes one step for each bit, at any scale."""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int


def rank_of(values: Float[Array, "..."]) -> Int[Array, "..."]:
    """Integers of the same width that compare as the floats do. Both zeros have rank 0."""
    size = lax.bitcast_convert_type(jnp.abs(values), f"int{8 * values.dtype.itemsize}")
    return jnp.where(values < 0, -size, size)


def float_at(rank: Int[Array, "..."]) -> Float[Array, "..."]:
    size = lax.bitcast_convert_type(jnp.abs(rank), f"float{8 * rank.dtype.itemsize}")
    return jnp.where(rank < 0, -size, size)


def halfway(one: Int[Array, "..."], other: Int[Array, "..."]) -> Int[Array, "..."]:
    """Their mean, rounded down, without the sum that could overflow."""
    return (one & other) + ((one ^ other) >> 1)
