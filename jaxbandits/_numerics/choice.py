"""Choosing without a branch: the best score with ties broken uniformly, an arm's entry, or one of two trees."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int, UInt32

from .backend import by_backend
from .batching import batch_last, materialise
from .ranks import rank_of

# The multipliers of MurmurHash3's finaliser, which is a bijection on 32-bit words.
_FIRST, _SECOND = 0x85EBCA6B, 0xC2B2AE35


def _scramble(word: Array) -> Array:
    word = (word ^ (word >> 16)) * np.uint32(_FIRST)
    word = (word ^ (word >> 13)) * np.uint32(_SECOND)
    return word ^ (word >> 16)


def _unscramble(word: Array) -> Array:
    word = (word ^ (word >> 16)) * np.uint32(pow(_SECOND, -1, 2**32))
    word = (word ^ (word >> 13) ^ (word >> 26)) * np.uint32(pow(_FIRST, -1, 2**32))
    return word ^ (word >> 16)


def pick(
    scores: Float[Array, "K"], word: UInt32[Array, ""], available: Bool[Array, "K"] | None = None
) -> tuple[Int[Array, ""], Bool[Array, ""]]:
    """The best available arm, and whether that choice is sound: no NaN score, and some arm available.

    The random word gives each arm a distinct priority, and the highest among the maxima wins. The priority
    is invertible, so two plain reductions do it; `argmax` is not vectorised, and favours arm 0 and NaN.
    """
    limits = jnp.iinfo(f"int{8 * scores.dtype.itemsize}")
    rank = jnp.where(jnp.isnan(scores), limits.max, rank_of(scores))
    if available is not None:
        rank = jnp.where(available, rank, limits.min)
    rank, word = materialise((rank, word))
    priority = _scramble(word ^ jnp.arange(len(scores), dtype=jnp.uint32))
    best, winner = by_backend(_in_two_passes, _in_one_pass, rank, priority)
    return materialise((_unscramble(winner) ^ word).astype(jnp.int32)), (best != limits.max) & (best != limits.min)


def _in_two_passes(rank: Array, priority: Array) -> tuple[Array, Array]:
    """The highest rank, and the highest priority that goes with it."""
    best = materialise(rank.max())
    return best, materialise(jnp.where(rank == best, priority, 0)).max()


def _in_one_pass(rank: Array, priority: Array) -> tuple[Array, Array]:
    """The same. The ranks are read once, so they need not be stored, and all that follows sees one choice."""

    def better(first: tuple[Array, Array], second: tuple[Array, Array]) -> tuple[Array, Array]:
        wins = (first[0] > second[0]) | ((first[0] == second[0]) & (first[1] > second[1]))
        return lax.select(wins, first[0], second[0]), lax.select(wins, first[1], second[1])

    least = rank.dtype.type(jnp.iinfo(rank.dtype).min), np.uint32(0)
    return lax.optimization_barrier(lax.reduce((rank, priority), least, better, (0,)))


def best_shares(scores: Float[Array, "K"], available: Bool[Array, "K"] | None) -> Float[Array, "K"]:
    """The chance with which `pick` takes each arm."""
    scores = lax.optimization_barrier(scores)  # computed twice, they could round two ways
    best = (scores == scores.max(where=available, initial=-jnp.inf)) & (True if available is None else available)
    return best / jnp.maximum(best.sum(), 1)


def pick_top(
    scores: Float[Array, "K"], word: UInt32[Array, ""], count: int, available: Bool[Array, "K"] | None = None
) -> tuple[Int[Array, "m"], Bool[Array, "K"]]:
    """The `count` best available arms, best first, and the same as a mask."""
    arms = jnp.arange(len(scores))

    def take_next(chosen: Array, _: None) -> tuple[Array, Array]:
        arm = pick(scores, word, ~chosen if available is None else available & ~chosen)[0]
        return chosen | (arms == arm), arm

    chosen, order = lax.scan(take_next, jnp.zeros(len(scores), bool), length=count, unroll=count <= 3)
    return order, chosen


def _place(arm: Array, num_batch_axes: int) -> tuple[Array, ...]:
    return arm, *jnp.indices(arm.shape)[arm.ndim - num_batch_axes :]


@batch_last
def take(values: Array, arm: Int[Array, "..."]) -> Array:
    """`values[arm]`, for values that differ between runs. Under `vmap`, plain indexing transposes all of them."""
    return values[_place(arm, values.ndim - 1)]


@batch_last
def put(values: Array, arm: Int[Array, ""], value: Array) -> Array:
    """`values.at[arm].set(value)`, likewise."""
    return values.at[_place(arm, values.ndim - 1)].set(value, unique_indices=True, mode="promise_in_bounds")


def take_row(values: Array, place: Int[Array, ""]) -> Array:
    """`take`, for values that may have further axes, which that would mistake for the runs'."""
    return take(values, place) if values.ndim == 1 else jax.vmap(take_row, (1, None))(values, place)


def put_row(values: Array, place: Int[Array, ""], row: Array) -> Array:
    """`put`, likewise."""
    return put(values, place, row) if values.ndim == 1 else jax.vmap(put_row, (1, None, 0), 1)(values, place, row)


def entry(values: Array, arm: Int[Array, ""]) -> Array:
    """`values[arm]`. Among a few arms it is chosen by masks, which vectorise over runs as a gather does not."""
    if len(values) > 16:
        return jnp.asarray(values)[arm]
    found = values[0]
    for other in range(1, len(values)):
        found = jnp.where(arm == other, values[other], found)
    return found


def either(flag: Array, first: Any, second: Any) -> Any:
    """The first tree if the flag is true. A leaf that both have is kept as it is, so `vmap` does not batch it."""
    return jax.tree.map(lambda a, b: a if a is b else jnp.where(flag, a, b), first, second)
