"""A grid over one to three latents, each of whose axes is laid afresh for every node of the axes before it.

A hierarchy's posterior is a funnel: the smaller the spread, the better the centre is known. Here each spread has a row
of centres with its own place and width.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.special import logsumexp
from jaxtyping import Array, Bool, Float

from ..._numerics.choice import either

# The nodes along each axis but the last; the same where far quantiles are read; and those along the last.
_USUAL, _FINE = {1: (), 2: (20,), 3: (16, 12)}, {1: (), 2: (36,), 3: (24, 24)}
_LAST = {1: 96, 2: 12, 3: 10}

# How many sds a row reaches, and the cubic part of a node's place. A spread has longer tails than a centre given it.
_LAST_ROW, _OTHER_ROW = (5.6, 0.27), (8.0, 0.5)
_GOLDEN = (5**0.5 - 1) / 2
_MAX_ROUNDS = 120
_SETTLED, _RESOLVED = 0.5, 1.5  # a row's misfit


class Axis(NamedTuple):
    """One number for each node of the axes before it."""

    centre: Array
    scale: Array


Frames = tuple[Axis, ...]


def _places(shape: tuple[int, ...], level: int) -> tuple[np.ndarray, np.ndarray]:
    """A row's nodes in sds, and their widths. Rows of the last axis are staggered, so that no two share a node."""
    count, rows = shape[level], shape[:level]
    shifts = (0.5 + _GOLDEN * np.arange(np.prod(rows, dtype=int))) % 1 if level == len(shape) - 1 else np.full(1, 0.5)
    even = 2 * (np.arange(count) + shifts.reshape(*(rows if len(shifts) > 1 else [1] * level), 1)) / count - 1
    reach, bend = _LAST_ROW if 0 < level == len(shape) - 1 else _OTHER_ROW
    return reach * even * (1 - bend + bend * even**2), reach * (1 - bend + 3 * bend * even**2) * 2 / count


def shape_of(frames: Frames) -> tuple[int, ...]:
    return *frames[-1].centre.shape, _LAST[len(frames)]


def start(centre: Float[Array, "p"], scale: Float[Array, "p"], fine: bool) -> Frames:
    shape = (_FINE if fine else _USUAL)[len(centre)]
    return tuple(Axis(*(jnp.full(shape[:j], part[j]) for part in (centre, scale))) for j in range(len(centre)))


def _row_nodes(axis: Axis, shape: tuple[int, ...], level: int) -> Array:
    return axis.centre[..., None] + axis.scale[..., None] * jnp.asarray(_places(shape, level)[0], float)


def nodes(frames: Frames) -> tuple[Float[Array, "p N"], Float[Array, "N"]]:
    """With the log of each one's volume."""
    shape, points, volume = shape_of(frames), [], jnp.zeros(())
    for level, axis in enumerate(frames):
        later = (..., *[None] * (len(shape) - level - 1))
        points.append(jnp.broadcast_to(_row_nodes(axis, shape, level)[later], shape).ravel())
        volume += jnp.log(axis.scale[..., None] * jnp.asarray(_places(shape, level)[1], float))[later]
    return jnp.stack(points), volume.ravel()


class _Rows(NamedTuple):
    """How the weights lie along each row of an axis."""

    better: Axis
    misfit: Array
    mass: Array
    edge: Array  # the share of its two end nodes


def _read(frames: Frames, log_weights: Float[Array, "N"]) -> list[_Rows]:
    shape, found = shape_of(frames), []
    margin = (log_weights - logsumexp(log_weights)).reshape(shape)
    for level in reversed(range(len(shape))):
        places, widths = (jnp.asarray(part, float) for part in _places(shape, level))
        log_mass = logsumexp(margin, -1)
        empty = ~jnp.isfinite(log_mass)
        weights = jnp.exp(margin - log_mass[..., None])
        mean = (weights * places).sum(-1)
        sd = jnp.sqrt((weights * (places - mean[..., None]) ** 2).sum(-1))
        edge = weights[..., 0] + weights[..., -1]
        # Weight on one node says only that the peak is between its neighbours, and on an end, that it is beyond.
        factor = jnp.where(edge > 0.3, 2, jnp.maximum(sd, (weights * widths).sum(-1) / 3))
        misfit = jnp.where(empty, 0, jnp.maximum(jnp.abs(mean), 2 * jnp.abs(jnp.log(sd))))
        centre, scale = frames[level]
        centre += jnp.where(empty, 0, scale * mean)
        scale = jnp.clip(scale * jnp.where(empty, 1, factor), 1e-7 * jnp.abs(centre) + 1e-30, 1e30)
        found.append(_Rows(Axis(centre, scale), misfit, jnp.exp(log_mass), jnp.where(empty, 0, edge)))
        margin = log_mass
    return found[::-1]


def _moved(frames: Frames, rows: list[_Rows], forced: Array) -> Frames:
    """An axis moves once the later ones show where its weight is. Their rows are then interpolated to its new nodes."""
    shape = shape_of(frames)
    axes: list[Axis] = []
    clear = jnp.bool_(True)
    for level in reversed(range(len(shape))):
        old, found = frames[level], rows[level]
        wanted = (clear | forced) & (found.misfit > 0.3 * _SETTLED)
        new = Axis(*(jnp.where(wanted, *parts) for parts in zip(found.better, old, strict=True)))
        standard = (_row_nodes(new, shape, level) - old.centre[..., None]) / old.scale[..., None]
        axes = [new, *(_interpolated(axis, standard, shape, level) for axis in axes)]
        clear &= (found.misfit > _RESOLVED).mean() < 0.25
    return tuple(axes)


def _interpolated(axis: Axis, standard: Array, shape: tuple[int, ...], level: int) -> Axis:
    known = jnp.asarray(_places(shape, level)[0].ravel(), float)
    below = jnp.clip((standard[..., None] > known).sum(-1) - 1, 0, len(known) - 2)
    later = (..., *[None] * (axis.centre.ndim - standard.ndim))
    share = jnp.clip((standard - known[below]) / (known[below + 1] - known[below]), 0, 1)[later]

    def between(values: Array) -> Array:
        low, high = (jnp.take_along_axis(values, below[later] + side, level) for side in (0, 1))
        return low + share * (high - low)

    return Axis(between(axis.centre), jnp.exp(between(jnp.log(axis.scale))))


class Fit(NamedTuple):
    frames: Frames
    log_weights: Float[Array, "N"]
    settled: Bool[Array, ""]
    edge: Float[Array, ""]  # the mass on the end nodes of any axis


def fitted(
    frames: Frames, log_weights: Float[Array, "N"], trusted: Array, log_density: Callable[[Array], Array]
) -> Fit:
    """Move the grid until it fits the density. If its present weights are `trusted`, they make the first move."""

    def improve(state: tuple[Array, Fit, list[_Rows]]) -> tuple[Array, Fit, list[_Rows]]:
        count, fit, rows = state
        moved = _moved(fit.frames, rows, count % 6 == 5)
        frames = either(trusted | (count > 0), moved, fit.frames)
        points, volume = nodes(frames)
        log_weights = log_density(points) + volume
        rows = _read(frames, log_weights)
        astray = sum(jnp.where(each.misfit > _SETTLED, each.mass, 0).sum() for each in rows)
        lost = jnp.stack([(each.misfit > 2 * _RESOLVED).mean() for each in rows]).max()
        settled = (astray < 0.05) & ((lost < 0.25) | (count > _MAX_ROUNDS // 4))
        edge = jnp.stack([(each.mass * each.edge).sum() for each in rows]).max()
        return count + 1, Fit(frames, log_weights - logsumexp(log_weights), settled, edge), rows

    def unfinished(state: tuple[Array, Fit, list[_Rows]]) -> Array:
        return ~state[1].settled & (state[0] < _MAX_ROUNDS)

    first = Fit(frames, log_weights, jnp.bool_(False), jnp.zeros(()))
    return lax.while_loop(unfinished, improve, (jnp.int32(0), first, _read(frames, log_weights)))[1]
