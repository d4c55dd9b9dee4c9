"""Least squares a row at a time, by square-root-free Givens rotations (Gentleman 1973).

A Gaussian over p weights is held as a unit upper triangular U and positive d, with precision U' diag(d) U.
Further columns to the right of U carry whatever the weights are regressed with: other weights, and last the
target. Every entry changes by a compensated increment, so a million updates do not drift in float32, as
Sherman-Morrison and rank-one Cholesky updates do.

All arrays may have the same trailing axes (arms, then runs), which stay innermost.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from .backend import by_backend
from .batching import batch_last, pin_layout
from .choice import either
from .loops import short_loop
from .serving import in_turn
from .sums import Sum

_BLOCK, _MOST_BLOCKS = 16, 20  # each block is compiled apart


class Triangle(NamedTuple):
    pivots: Sum  # d: [p, ...]
    rows: Sum  # [p, p + m, ...]; U's diagonal of ones and everything below it are stored as 0

    @classmethod
    def diagonal(cls, mean: Float[Array, "p ..."], precision: Float[Array, "p ..."], extra: int) -> "Triangle":
        """Independent weights, with `extra` columns between U and the target."""
        size = len(mean)
        rows = jnp.concatenate([jnp.zeros((size, size + extra, *mean.shape[1:])), mean[:, None]], axis=1)
        return cls(Sum.of(precision), Sum.of(rows))


def _along_first(index: Array, like: Array) -> Array:
    return index.reshape(index.shape + (1,) * (like.ndim - 1))


def _sweep(step: Callable[[Any, Array], Any], start: Any, size: int) -> Any:
    """Apply `step` for j = 0, ..., size - 1."""
    if size <= 1:
        return step(start, jnp.int32(0)) if size else start
    return short_loop(size, lambda j, s: pin_layout(step(s, j)), pin_layout(start))


@batch_last
def absorb(triangle: Triangle, row: Array, weight: Array) -> tuple[Triangle, Array, Array]:
    """Add one row [p + m, ...] of the given weight. Returns the triangle, and the rest of the row with its weight.

    A weight of 0 changes nothing.
    """
    size = len(triangle.pivots.value)
    if size == 0:
        return triangle, row, weight
    pivots, rows = triangle

    def eliminate(state: tuple[Array, ...], j: Array) -> tuple[Array, ...]:
        row, weight, seen, weights = state
        lead, pivot = row[j], pivots.value[j]
        rest = (row - lead * rows.value[j]) - lead * rows.error[j]
        return (
            rest,
            weight * pivot / (pivot + weight * lead * lead),
            seen.at[j].set(row),
            weights.at[j].set(weight),
        )

    start = row, weight, jnp.zeros_like(rows.value), jnp.zeros_like(pivots.value)
    # Row j of U is 0 up to its diagonal, so entry j of the row stays as it was when it led.
    row, weight, seen, weights = _sweep(eliminate, start, size)
    return _rotated(triangle, row[:size], seen, weights), row[size:], weight


def _rotated(triangle: Triangle, leads: Array, seen: Array, weights: Array) -> Triangle:
    """`seen[j]` is what was left of the row when its entry j led, and `weights[j]` was its weight then."""
    (pivots, rows), size, columns = triangle, len(leads), _along_first(jnp.arange(seen.shape[1]), leads)
    new_pivots = pivots.add(weights * leads * leads)
    keep, gain = (pivots.value / new_pivots.value)[:, None], (weights * leads / new_pivots.value)[:, None]
    above = columns[None] > _along_first(jnp.arange(size), seen)
    seen = jnp.where(above, seen, 0)
    nudged = rows.add(gain * ((seen - leads[:, None] * rows.value) - leads[:, None] * rows.error))
    # Where the row outweighs all before it, the increment would cancel the old entry: form it afresh.
    replaced = Sum.of(keep * rows.value + gain * seen)
    new_rows = either(keep < 0.5, replaced, nudged)
    return Triangle(new_pivots, new_rows)


def project_at_once(rows: Float[Array, "... n n"], features: Float[Array, "... n"]) -> Array:
    """`project` by triangular solves, for rows that a last one of zeros makes square. The batch axes come first.

    LAPACK would copy the whole triangle, so on a CPU it gets only small blocks of the diagonal.
    """
    size = features.shape[-1]
    steps = _BLOCK if size <= _MOST_BLOCKS * _BLOCK else size, size
    return by_backend(*(functools.partial(_in_blocks, step) for step in steps), rows, features)


def _in_blocks(step: int, rows: Array, features: Array) -> Array:
    solve = functools.partial(lax.linalg.triangular_solve, left_side=True, lower=True, unit_diagonal=True)
    size, found = features.shape[-1], []
    for start in range(0, size, step):
        end = min(start + step, size)
        block = lax.optimization_barrier(rows[..., start:end, start:end]).swapaxes(-1, -2)
        found.append(solve(block, features[..., : end - start, None])[..., 0])
        if end < size:
            known = sum(found[-1][..., j, None] * rows[..., start + j, end:] for j in range(step))
            features = lax.optimization_barrier(features[..., step:] - known)
    return jnp.concatenate(found, -1)


@in_turn
def absorb_at_once(triangle: Triangle, row: Float[Array, "n"], weight: Array) -> tuple[Triangle, Array, Array]:
    """`absorb` for one such square triangle, with running sums in place of a sweep."""
    pivots = jax.tree.map(lambda part: jnp.pad(part, (0, 1), constant_values=1), triangle.pivots)
    leads = project_at_once(triangle.rows.value, row)
    terms = leads[:, None] * triangle.rows.value
    weights = 1 / (1 / weight + jnp.pad(jnp.cumsum(leads * leads / pivots.value)[:-1], (1, 0)))
    pivots, rows = _rotated(
        Triangle(pivots, triangle.rows), leads, row - by_backend(_sums_before, _sums_before_at_once, terms), weights
    )
    residual = leads[-1] - (leads * triangle.rows.error[:, -1]).sum()
    return Triangle(jax.tree.map(lambda part: part[:-1], pivots), rows), residual, weights[-1]


def _sums_before(terms: Array) -> Array:
    """Along the first axis. A loop is several times faster than XLA's `cumsum` on a CPU."""
    return lax.scan(lambda total, term: (total + term, total), jnp.zeros_like(terms[0]), terms)[1]


def _sums_before_at_once(terms: Array) -> Array:
    return jnp.pad(jnp.cumsum(terms[:-1], 0), ((1, 0), (0, 0)))


@batch_last
def project(rows: Array, features: Array) -> Array:
    """Eliminate the p leading entries of features [p + m, ...]: v with U' v = x first, then the rest."""
    return _sweep(lambda row, j: row - row[j] * rows[j], features, len(rows))


@batch_last
def back_substitute(rows: Array, right: Array) -> Array:
    """Solve U w = right, for right [p, ...]."""
    size = len(rows)

    def step(right: Array, j: Array) -> Array:
        return right - right[size - 1 - j] * rows[:, size - 1 - j]

    return _sweep(step, right, size - 1 if size else 0)
