"""Observations on their way into a posterior."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float, Int

from .._core.checks import ArrayLike, is_traced, real_array, require
from .._core.round import Row
from .._core.task import Support

_SMALL_BLOCK, _LARGE_BLOCK = 16, 4096


class Rows(NamedTuple):
    """n observations."""

    arm: Int[Array, "n"]
    x: Float[Array, "n d"] | None
    reward: Any  # [n], or that for each outcome, by name

    def at(self, row: ArrayLike) -> Row:
        """One row's arm, features and reward."""
        return jax.tree.map(lambda column: jax.numpy.asarray(column)[row], Row(*self))


def check_rows(arm: Any, x: Any, reward: Any, num_arms: int | None, num_features: int | None, support: Support) -> Rows:
    """One row or many, as checked columns."""
    if isinstance(reward, Mapping):
        raise TypeError(f"The model has one reward, not the outcomes {list(reward)}; pass one number a row.")
    if isinstance(reward, np.ma.MaskedArray) and (masked := np.ma.getmaskarray(reward)).any() and reward.ndim == 1:
        arm, x, reward = (_without(column, masked) for column in (arm, x, reward))
    reward = real_array("reward", reward, (0, 1), "one number a row").reshape(-1)
    arm, x = check_actions(arm, x, len(reward), num_arms, num_features)
    if not is_traced(arm, reward) and not (allowed := support.of_arm(arm).holds(reward)).all():
        first = arm[np.argmin(allowed)]
        require("reward", reward, lambda _: allowed, f"{support.of_arm(first)} under this model")
    return Rows(arm, x, reward)


def check_actions(arm: Any, x: Any, count: int, num_arms: int | None, num_features: int | None) -> tuple[Any, Any]:
    """The arms and the features of so many rows."""
    if num_arms is None:
        arm = np.zeros(count, np.int32)
    elif arm is None:
        raise ValueError("The model has arms; pass arm, the index of each row's arm.")
    elif not is_traced(arm) and np.asarray(arm).dtype.kind in "OUS" and any(isinstance(a, str) for a in np.ravel(arm)):
        raise TypeError(f"arm holds names, but it must hold indices from 0 to {num_arms - 1}; use pandas.factorize.")
    else:
        arm = real_array("arm", arm, (0, 1), "one index a row").reshape(-1)
        require("arm", arm, Support(0, num_arms - 1, discrete=True).holds, f"an index from 0 to {num_arms - 1}")
        if len(arm) != count:
            raise ValueError(f"arm has {len(arm)} rows and reward has {count}; give one of each a row.")
        arm = arm.astype(np.int32)
    if num_features is None:
        if x is not None:
            raise ValueError("The model takes no features; leave x out.")
    elif x is None:
        raise ValueError(f"The model takes features; pass x of shape [n, {num_features}], a row an observation.")
    else:
        wanted = f"[{count}, {num_features}], a row an observation"
        x = real_array("x", x, (1, 2), wanted)
        if x.shape != (count, num_features) and (count, *x.shape) != (1, num_features):
            raise ValueError(f"x has shape {x.shape}, but it must be {wanted}.")
        x = x.reshape(count, num_features)
    return arm, x


def _without(column: Any, masked: np.ndarray) -> Any:
    if np.shape(column)[:1] != masked.shape:
        if column is not None:
            raise ValueError(f"reward has {len(masked)} rows, some masked; give arm and x one row for each of them.")
        return None
    return (column if is_traced(column) else np.asanyarray(column))[~masked]


def padded_blocks(rows: Rows) -> Iterator[tuple[Rows, int]]:
    """The rows in blocks of two fixed lengths, so that a new number of rows compiles nothing."""
    total = len(rows.arm)
    size = _SMALL_BLOCK if total <= _SMALL_BLOCK else _LARGE_BLOCK
    for start in range(0, total, size):
        index = np.minimum(np.arange(start, start + size), total - 1)  # pad with a valid row
        yield jax.tree.map(lambda column, index=index: column[index], rows), min(size, total - start)
