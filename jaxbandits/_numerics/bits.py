"""Random words, four from each Philox block.

`jax.random.bits` folds a block's four words into one, so a Beta draw would cost four blocks. Philox4x32-10
is from Salmon, Moraes, Dror and Shaw (2011), "Parallel random numbers: as easy as 1, 2, 3".
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, PRNGKeyArray

Words = tuple[Array, Array, Array, Array]

_MULTIPLIERS = np.uint32(0xD2511F53), np.uint32(0xCD9E8D57)
_KEY_STEPS = np.uint32(0x9E3779B9), np.uint32(0xBB67AE85)


@jax.jit
def words_at(key: PRNGKeyArray, counter: ArrayLike) -> Words:
    """Four independent uint32 arrays, each element a function of the key and its own counter."""
    data = jax.random.key_data(key)
    return philox(data[0], data[-1], counter)


def philox(first: Array, second: Array, counter: ArrayLike) -> Words:
    """`words_at`, from the two words of a key. The arguments broadcast."""
    a = jnp.asarray(counter).astype(jnp.uint32)
    b = c = d = jnp.zeros_like(a)
    for _ in range(10):
        high_a, high_c = lax.mulhi(_MULTIPLIERS[0], a), lax.mulhi(_MULTIPLIERS[1], c)
        a, b, c, d = high_c ^ b ^ first, _MULTIPLIERS[1] * c, high_a ^ d ^ second, _MULTIPLIERS[0] * a
        first, second = first + _KEY_STEPS[0], second + _KEY_STEPS[1]
    return a, b, c, d


def words(key: PRNGKeyArray, shape: tuple[int, ...] = ()) -> Words:
    """Four independent uint32 arrays of one shape. This uses up the key."""
    return words_at(key, jnp.arange(math.prod(shape), dtype=jnp.uint32).reshape(shape))


def key_from(first: Array, second: Array, impl: str = "philox4x32") -> PRNGKeyArray:
    """The key made of two random words. Its kind matters only to `jax.random`, not to `words`."""
    return jax.random.wrap_key_data(jnp.stack([first, second], axis=-1), impl=impl)


class Stream(NamedTuple):
    """A key as its two words, with four random words for each round."""

    first: Array
    second: Array

    def at(self, t: Array) -> Words:
        return words_at(key_from(*self), t)


def portable_key(key: PRNGKeyArray) -> PRNGKeyArray:
    """The key as a Threefry one, as some of JAX's samplers accept no other kind."""
    data = jax.random.key_data(key)
    return jax.random.wrap_key_data(jnp.stack([data[0], data[-1]]), impl="threefry2x32")


def uniform_from(word: Array) -> Array:
    """A uniform variate strictly inside (0, 1), on a grid of 2**-31 near 0."""
    midpoint = ((word >> 1).astype(jnp.int32).astype(float) + 0.5) * 2.0**-31
    return jnp.minimum(midpoint, 1 - jnp.finfo(midpoint.dtype).epsneg)


def fine_uniform_from(high: Array, low: Array) -> Array:
    """A uniform variate in (0, 1], on a grid of 2**-64 near 0, for deciding rare events."""
    return (high.astype(float) + (low.astype(float) + 0.5) * 2.0**-32) * 2.0**-32


def keys_for(key: PRNGKeyArray, count: int) -> PRNGKeyArray:
    return key_from(*words(key, (count,))[:2])
