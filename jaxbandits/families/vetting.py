"""Checks that a user's formulas are those of a one-parameter exponential family, on a grid of means in float64."""

import contextlib
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy import special

from .._core.checks import is_traced
from .._core.mistakes import check_fields, check_methods, plain_tracing_errors
from .._core.task import Support
from .._numerics.arrays import double_precision
from .numerics import integral

_DISTANCES = np.geomspace(1.1e-3, 1.1e3, 13)  # from an end of the range, or from 0
_TOLERANCE = 1e-3  # far above the rounding of a naive formula, and far below the effect of a wrong one
_TOO_ROUGH = 0.5  # for the integral to be that accurate


def vet(family: Any) -> None:
    name = type(family).__name__
    _check_form(family, name)
    with _on_host():
        means = _grid(family.support())
        table = np.asarray(family.divergence(*map(jnp.asarray, np.meshgrid(means, means, indexing="ij"))), float)
        _check_divergence(name, means, table, family.support())
        found, roughness = map(np.asarray, integral(family, jnp.asarray(means[:-1]), jnp.asarray(np.diff(means))))
    want = np.diagonal(table, 1)
    if (wrong := ~(np.abs(found - want) <= _TOLERANCE * want) & ~(roughness > _TOO_ROUGH)).any():
        i = wrong.argmax()
        raise ValueError(
            f"{name}'s variance does not agree with its divergence: d({means[i]:g}, {means[i + 1]:g}) is "
            f"{want[i]:.6g}, and the variance implies {found[i]:.6g}. Write variance(self, mean) for one reward with "
            "that mean, or leave it out and write a divergence that JAX can differentiate twice at x = y."
        )


def vet_for_tolerance(family: Any) -> None:
    """The cheapest means that are epsilon apart are found by bisection, which a log-concave variance makes sure."""
    with _on_host():
        means = _grid(family.support())
        logs = np.log(np.asarray(family._variance(jnp.asarray(means))))
    if (_above_chord(means, logs) < -1e-6).any():
        raise ValueError(
            f"The log of {type(family).__name__}'s variance is not concave, so the likelihood ratio with an epsilon "
            "could be overstated; leave epsilon out, or use jb.stopping.SeparatedIntervals."
        )


def refuse_lost_digits(family: Any, found: Any) -> Any:
    """What came from a user's formulas, unless the host can see a NaN in it."""
    if not is_traced(found) and any(np.isnan(part).any() for part in jax.tree.leaves(found)):
        fixes = ["rewrite them so that no large terms cancel"]
        fixes += [] if family._has_variance else ["write variance(self, mean)"]
        fixes += [] if jnp.result_type(float) == np.float64 else ["turn on JAX's 64-bit mode"]
        raise ValueError(
            f"{type(family).__name__}'s formulas lose too many digits at these means in {jnp.result_type(float)}; "
            f"{', or '.join(fixes)}."
        )
    return found


@contextlib.contextmanager
def _on_host() -> Iterator[None]:
    with jax.core.eval_context(), double_precision(), np.errstate(all="ignore"):
        yield


def _check_form(family: Any, name: str) -> None:
    kind: type = type(family)
    check_methods(kind)
    check_fields(family)
    if not isinstance(ends := family.support(), Support):
        raise TypeError(f"{name}.support returns {ends!r}; return a jb.Support(low, high).")
    if any(np.ndim(part) for part in (*jax.tree.leaves(family), ends.low, ends.high)):
        raise ValueError(
            f"{name} holds an array, but a family with its own divergence must be the same for all arms; give each "
            "field, and each end of its support, one number."
        )
    if not np.less(ends.low, ends.high):
        raise ValueError(f"{name}.support runs from {ends.low!s} to {ends.high!s}; give the lower end first.")

    def traced(family: Any, x: Any) -> Any:
        family.support()
        return jnp.asarray(family.divergence(x, x[:, None]))

    with plain_tracing_errors(name):
        if (shape := jax.eval_shape(traced, family, np.zeros(2)).shape) != (2, 2):
            raise ValueError(f"{name}.divergence returns shape {shape} for 2 by 2 means; return one number a pair.")
        jax.eval_shape(lambda family, x: family.variance(x), family, np.zeros(2))


def _grid(ends: Support) -> np.ndarray:
    low, high = (np.asarray(end, float) for end in (ends.low, ends.high))
    if np.isfinite(low) and np.isfinite(high):
        return low + (high - low) * special.expit(np.log(_DISTANCES))
    if np.isfinite(low):
        return low + np.maximum(1, abs(low)) * _DISTANCES
    if np.isfinite(high):
        return high - np.maximum(1, abs(high)) * _DISTANCES[::-1]
    return np.concatenate([-_DISTANCES[::-1], _DISTANCES])


def _check_divergence(name: str, means: np.ndarray, table: np.ndarray, ends: Support) -> None:
    def refuse(wrong: np.ndarray, reason: str) -> None:
        if wrong.any():
            i, j = np.argwhere(wrong)[0]
            raise ValueError(f"{name}.divergence({means[i]:g}, {means[j]:g}) is {table[i, j]:.6g}, but {reason}.")

    same = np.eye(len(means), dtype=bool)
    nearest = np.abs(table).min(1, where=~same, initial=np.inf, keepdims=True)
    refuse(~np.isfinite(table), f"its support allows any mean that is {ends}; correct the one or the other")
    refuse(same & (np.abs(table) > _TOLERANCE * nearest), "it must be 0 for equal means; check its constant terms")
    refuse(~same & (table <= 0), "it must be positive for different means; check its signs, and for a missing term")
    if not _is_bregman(means, table):
        fix = (
            "its arguments are swapped, so exchange x and y"
            if _is_bregman(means, table.T)
            else "write it in terms of the means, and not of other parameters"
        )
        raise ValueError(
            f"{name}.divergence(x, y) is not the Kullback-Leibler divergence of a one-parameter exponential family's "
            f"member with mean x from that with mean y; {fix}."
        )


def _is_bregman(means: np.ndarray, table: np.ndarray) -> bool:
    """Whether d(x, y) bends with x in the same way for every y."""
    bends = _above_chord(means, table.T).T
    own = np.diagonal(bends, 1)[:, None]
    return bool((np.abs(bends - own) <= _TOLERANCE * np.abs(own) + 1e-6 * (table[:-2] + table[2:])).all())


def _above_chord(means: np.ndarray, values: np.ndarray) -> np.ndarray:
    """How far each inner value along the last axis is above the line between its neighbours."""
    share = (means[1:-1] - means[:-2]) / (means[2:] - means[:-2])
    return values[..., 1:-1] - (1 - share) * values[..., :-2] - share * values[..., 2:]
