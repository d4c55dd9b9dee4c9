"""Finding the peak of a float32 log evidence in a few unconstrained numbers, and judging whether it is one."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import optax

from .._numerics.compiled import Compiled

_MAX_HALVINGS, _MAX_RESTARTS = 30, 4
_LONGEST_STEP = 3.0  # in the log of a hyperparameter
_SETTLED, _CLOSE = 1e-4, 0.02  # the log evidence that is left to gain, for stopping and for not warning
_VAGUE = 3.0  # a standard error, in the log of a hyperparameter
_LBFGS = optax.scale_by_lbfgs()

# Minus the log evidence, which is infinite where the numbers are not allowed, and its gradient.
Loss = Callable[[np.ndarray], tuple[float, np.ndarray]]


class Summit(NamedTuple):
    """Where a search ended, and why that is no peak, if it is none."""

    free: np.ndarray
    at_an_edge: bool = False
    flat: np.ndarray | None = None  # the numbers along which there is no clear peak
    rising: bool = False


def climbed(loss: Loss, free: np.ndarray, bounded: np.ndarray, max_steps: int) -> Summit:
    """`bounded` numbers are logs or logits. The others have no natural unit, so one is found for each search."""
    if (height := loss(free)[0]) == np.inf:
        raise ValueError("The evidence is not finite at the model's present hyperparameters; start from other values.")
    units = _units(loss, free, bounded)
    for _ in range(_MAX_RESTARTS):

        def scaled(moved: np.ndarray, start: np.ndarray = free, units: np.ndarray = units) -> tuple[float, np.ndarray]:
            value, slope = loss(start + units * moved)
            return value, units * slope

        moved, lower, slope, steps = _minimised(scaled, bounded, max_steps)
        free, slope, max_steps = free + units * moved, slope / units, max_steps - steps
        found = _judged(loss, free, slope, bounded, units := _units(loss, free, bounded))
        if (found.flat is None and not found.rising) or lower > height - _CLOSE or not max_steps:
            break
        height = lower
    return found


def _units(loss: Loss, free: np.ndarray, bounded: np.ndarray) -> np.ndarray:
    """For each number that is not bounded, a step over which the loss bends by 10 to 1,000, as it does in a log."""
    units = np.where(bounded, 1, np.maximum(np.abs(free), 1))
    for place in np.flatnonzero(~bounded):
        for _ in range(12):
            bend = abs(_bend(loss, free, np.eye(len(free))[place] * units[place] / 20)[place]) * units[place] ** 2
            if 10 <= bend <= 1000:
                break
            units[place] *= np.clip(10 / np.sqrt(max(bend, 1e-30)), 0.03, 30) if np.isfinite(bend) else 0.03
    return units


def _bend(loss: Loss, free: np.ndarray, step: np.ndarray) -> np.ndarray:
    """A row of the Hessian, along the one axis of the step."""
    (above, up), (below, down) = loss(free + step), loss(free - step)
    return (up - down) / (2 * step.sum()) if max(above, below) < np.inf else np.full(len(free), np.nan)


_direction = Compiled(_LBFGS.update)


def _minimised(loss: Loss, bounded: np.ndarray, max_steps: int) -> tuple[np.ndarray, float, np.ndarray, int]:
    """From 0, with the loss and its slope there, and the steps taken. The line search is on the host, in float64."""
    free, steps = np.zeros(len(bounded)), 0
    (value, slope), memory, fresh = loss(free), _LBFGS.init(jnp.asarray(free, float)), True
    while steps < max_steps:
        steps += 1
        direction, memory = _direction(slope, memory, free)
        step = -np.asarray(direction, float)
        if not fresh and 0 <= -step @ slope < 2 * _SETTLED:
            break
        found = _line_search(loss, free, value, slope, step, bounded) if step @ slope < 0 else None
        if found is None and fresh:
            break
        if fresh := found is None:  # the remembered curvature misleads
            memory = _LBFGS.init(jnp.asarray(free, float))
        else:
            free, value, slope = found
    return free, value, slope, steps


def _line_search(
    loss: Loss, free: np.ndarray, value: float, slope: np.ndarray, step: np.ndarray, bounded: np.ndarray
) -> tuple[np.ndarray, float, np.ndarray] | None:
    """A step that meets Wolfe's conditions, or else the longest that gains. Near the peak only slopes can tell."""
    longest = _LONGEST_STEP / max(np.abs(step[bounded]).max(initial=0), 1e-30)
    low, high, length, rate, best = 0.0, np.inf, min(1.0, longest), step @ slope, None
    for _ in range(_MAX_HALVINGS):
        there, new_slope = loss(trial := free + length * step)
        flatter = there < value + _CLOSE and abs(step @ new_slope) < -0.5 * rate
        if not (there <= value + 1e-4 * length * rate or flatter):
            high = length
        elif step @ new_slope < 0.9 * rate and length < longest:
            low, best = length, (trial, there, new_slope)
        else:
            return trial, there, new_slope
        length = min(4 * length, longest) if high == np.inf else (low + high) / 2
    return best


def _judged(loss: Loss, free: np.ndarray, slope: np.ndarray, bounded: np.ndarray, units: np.ndarray) -> Summit:
    curvature = np.array([_bend(loss, free, step) for step in np.diag(units / 20)])
    if not np.isfinite(curvature := (curvature + curvature.T) / 2).all():
        return Summit(free, at_an_edge=True)
    wide = np.where(bounded, 1, 3 * units)
    sizes, axes = np.linalg.eigh(curvature * wide * wide[:, None])
    if sizes[0] < _VAGUE**-2:
        return Summit(free, flat=np.abs(axes[:, 0]) > 0.5 * np.abs(axes[:, 0]).max())
    return Summit(free, rising=bool(slope @ np.linalg.solve(curvature, slope) / 2 > _CLOSE))
