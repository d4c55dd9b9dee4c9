"""Samplers that stay fast under `vmap`, where a rejection loop makes the batch wait for its unluckiest run.

The Gamma sampler, and the Beta sampler built on it, are fitted transforms of random words. The others are
exact up to rounding.
"""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, PRNGKeyArray
from scipy import special

from .backend import by_backend
from .batching import batch_last, materialise, sum_rows
from .bits import Words, fine_uniform_from, philox, uniform_from, words, words_at
from .loops import unless_skipped
from .series import exp_remainder, horner, log_ratio
from .special import (
    HALF_LOG_TWO_PI,
    Ratio,
    chebyshev_nodes,
    inverse_root,
    log_positive,
    stirling_error,
)

# The tail p of a word is at least 2**-33, so sqrt(-log(4 p (1 - p))) is at most this.
_REACH = math.sqrt(31 * math.log(2))
# How many powers of 1 / sqrt(a) go with each power of `_position`. Six with each is slower, and hardly more accurate.
_TERMS = np.array([5, 4, 4, 4, 5, 5, 6, 6, 5, 5, 4, 3])


@functools.cache
def _gamma_fit() -> np.ndarray:
    """Coefficients of sqrt(a) log(G / a), for G ~ Gamma(a) and a >= 1, in `_position` and 1 / sqrt(a)."""
    grid = np.meshgrid(chebyshev_nodes(64), 0.505 + 0.495 * chebyshev_nodes(12))
    position, spread = (axis.ravel() for axis in grid)
    product = np.exp(-((_REACH * position) ** 2))
    tail, shape = product / (2 + 2 * np.sqrt(1 - product)), spread**-2
    draw = np.where(position < 0, special.gammaincinv(shape, tail), special.gammainccinv(shape, tail))
    weight = product**0.8 + 0.01  # roughly the density, with a floor that keeps the far tails in shape
    basis = np.stack([position**i * spread**j for i, count in enumerate(_TERMS) for j in range(count)], axis=1)
    return np.linalg.lstsq(basis * weight[:, None], np.log(draw / shape) / spread * weight, rcond=None)[0]


def _fit_rows(dtype: Any) -> list[list[Array]]:
    """A GPU's kernel takes at most 96 operands, and each constant is one. So there they are read from one array."""
    fit = _gamma_fit().astype(dtype)
    numbers = iter(by_backend(lambda: list(fit), lambda: list(lax.optimization_barrier(jnp.asarray(fit)))))
    return [list(itertools.islice(numbers, count)) for count in _TERMS]


def _position(word: Array) -> Array:
    """A cheap, smooth stand-in for the word's normal score, in [-1, 1]. The top bit gives the sign."""
    tail = ((word & 0x7FFFFFFF).astype(jnp.int32).astype(float) + 0.5) * 2.0**-32
    middle = (1 - 2 * tail) ** 2
    squared = jnp.where(middle < 0.01, middle * (1 + 0.5 * middle), -log_positive(4 * tail * (1 - tail)))
    size = jnp.sqrt(squared) * (1 / _REACH)
    return jnp.where(word >> 31 == 1, size, -size)


@jax.jit  # a study with a class of the user's is traced on every call, and this would be most of that time
def gamma_transform(word: Array, boost_word: Array | None, shape: Array) -> tuple[Array, Array]:
    """Turn two random words into (m, y) such that m exp(y) ~ Gamma(shape).

    Below shape 1 it uses Gamma(a) = Gamma(a + 1) U**(1 / a), which is exact; with no such shape, one word does.
    """
    centre = shape if boost_word is None else jnp.where(shape < 1, shape + 1, shape)
    spread = inverse_root(centre)
    terms, position = [horner(row, spread) for row in _fit_rows(spread.dtype)], _position(word)
    # Even and odd powers apart, as two short chains that a processor can overlap.
    fitted = spread * (horner(terms[::2], position**2) + position * horner(terms[1::2], position**2))
    if boost_word is None:
        return centre, fitted
    return centre, fitted + jnp.where(shape < 1, log_positive(uniform_from(boost_word)) / shape, 0)


def _counters(shape: tuple[int, ...], cells: Array | None) -> Array:
    return jnp.arange(math.prod(shape), dtype=jnp.uint32).reshape(shape) if cells is None else cells


def gamma(key: PRNGKeyArray, shape: Array, rate: Array, cells: Array | None = None) -> Ratio:
    """A draw from Gamma(shape, rate). Elements with the same number in `cells` get the same random words."""
    first, second, _, _ = words_at(key, _counters(shape.shape, cells))
    centre, shift = gamma_transform(first, second, shape)
    return Ratio(centre, rate, shift)


def beta_odds(key: PRNGKeyArray, a: Array, b: Array, cells: Array | None = None) -> Ratio:
    """X / (1 - X) for X ~ Beta(a, b). Its logarithm does not round to a tie, as X does at 0 and 1."""
    return _odds(words_at(key, _counters(a.shape, cells)), a, b, boost=True)


def _odds(four: Words, a: Array, b: Array, boost: bool) -> Ratio:
    centre_a, shift_a = gamma_transform(four[0], four[1] if boost else None, a)
    centre_b, shift_b = gamma_transform(four[2], four[3] if boost else None, b)
    return Ratio(centre_a, centre_b, shift_a - shift_b)


def log_odds(odds: Ratio) -> Array:
    """`odds.log()` for a draw of `beta_odds`. Its top and bottom are at least 1, so the faster logarithm serves."""
    return log_ratio(odds.top, odds.bottom, log_positive) + odds.shift


def beta_as(form: Callable[[Ratio], Array], key: PRNGKeyArray, a: Array, b: Array, cells: Array | None = None) -> Array:
    """`form` of `beta_odds`. A CPU skips the work for shapes under 1 when the whole batch has none."""
    shape = a.shape

    @batch_last
    def draw(first: Array, second: Array, a: Array, b: Array, cells: Array | None) -> Array:
        def branch(boost: bool) -> Array:
            counter = _counters(shape + (1,) * first.ndim, cells)
            return form(_odds(philox(first, second, counter), a, b, boost))

        return lax.cond(unless_skipped(((a < 1) | (b < 1)).any()), lambda: branch(True), lambda: branch(False))

    data = jax.random.key_data(key)
    return draw(data[0], data[-1], a, b, cells)


def dirichlet(key: PRNGKeyArray, concentration: Array) -> Array:
    """A draw from each Dirichlet law, whose categories are on the first axis."""
    size, shape = len(concentration), concentration.shape[1:]

    @batch_last
    def draw(first: Array, second: Array, concentration: Array) -> Array:
        def entries(part: int) -> Array:
            counter = _counters((-(-size // 4), *shape) + (1,) * first.ndim, None)
            return jnp.concatenate(philox(first, second, counter + part * counter.size))[:size]

        def branch(boost: bool) -> Array:
            centre, shift = gamma_transform(materialise(entries(0)), entries(1) if boost else None, concentration)
            if boost:
                shift -= jnp.where(concentration.min(0) < 1, materialise(shift).max(0), 0)
            return centre * jnp.exp(shift)

        small = unless_skipped((concentration < 1).any())
        parts = materialise(lax.cond(small, lambda: branch(True), lambda: branch(False)))
        return parts / sum_rows(parts)

    data = jax.random.key_data(key)
    return draw(data[0], data[-1], concentration)


def normal(key: PRNGKeyArray, shape: tuple[int, ...] = ()) -> Array:
    """Standard normal variates by Box and Muller's method, which reaches 6.6 where float32 inversion stops at 5.4."""
    first, second, _, _ = words(key, shape)
    angle = math.pi * (uniform_from(second) - 0.5)
    sine = angle * horner([(-1) ** k / math.factorial(2 * k + 1) for k in range(8)], angle * angle)
    return jnp.sqrt(-2 * jnp.log(uniform_from(first))) * sine


def bernoulli(key: PRNGKeyArray, probability: Array) -> Array:
    """0.0 or 1.0. The rarer outcome is decided on 64 bits, so a probability of 1e-12 is honoured."""
    uniform = fine_uniform_from(*words(key, probability.shape)[:2])
    return jnp.where(probability <= 0.5, uniform < probability, uniform >= 1 - probability).astype(float)


def exponential(key: PRNGKeyArray, mean: Array) -> Array:
    """An exponential variate, never 0."""
    return -mean * jnp.log(uniform_from(words(key, mean.shape)[0]))


def poisson(key: PRNGKeyArray, mean: Array) -> Array:
    """One Poisson variate, as a float: by inversion below a mean of 10, else by transformed rejection.

    The second is algorithm PTRS of Hörmann (1993). Its test uses a log probability that does not cancel,
    which `jax.random.poisson`'s does in float32 at large means.
    """
    small = jnp.minimum(mean, 10.0)
    # Sum the tail from above, so that rare counts keep their relative precision.
    terms = [jnp.exp(-small)]
    for k in range(1, 41):
        terms.append(terms[-1] * small * (1 / k))
    uniform = fine_uniform_from(*words_at(key, 0)[:2])
    tail = inverted = jnp.zeros_like(small)
    for term in terms[:0:-1]:
        tail = tail + term
        inverted = inverted + (uniform < tail)

    def attempt(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        first, second, _, _ = words_at(key, state[0])
        count, accepted = _propose_poisson(uniform_from(first) - 0.5, uniform_from(second), mean)
        return state[0] + 1, count, accepted

    start = jnp.int32(1), inverted, ~(jnp.isfinite(mean) & (mean >= 10))
    count = lax.while_loop(lambda state: ~state[2], attempt, start)[1]
    return jnp.where(jnp.isfinite(mean) & (mean >= 0), count, jnp.nan)


@jax.jit
def _propose_poisson(u: Array, v: Array, mean: Array) -> tuple[Array, Array]:
    """A count from u in (-1/2, 1/2), and whether v in (0, 1) accepts it."""
    b = 0.931 + 2.53 * jnp.sqrt(mean)
    a = -0.059 + 0.02483 * b
    edge = 0.5 - jnp.abs(u)
    whole = jnp.floor(mean)
    count = whole + jnp.floor((2 * a / edge + b) * u + (mean - whole) + 0.43)
    log_hat = jnp.log(v * (1.1239 + 1.1328 / (b - 3.4)) / (a / edge**2 + b))
    k = jnp.maximum(count, 1)
    log_mass = -k * exp_remainder(log_ratio(mean, k)) - stirling_error(k) - HALF_LOG_TWO_PI - 0.5 * jnp.log(k)
    return count, (count >= 0) & (log_hat <= jnp.where(count == 0, -mean, log_mass))
