"""A table with a row for each observation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .dates import read_times
from .tables import TOTAL, Table

_MAX_REWARD = 1e30

# The column of the rewards; those that are named after outcomes; or each outcome's, which are several for a vector.
RewardColumns = str | Sequence[str] | Mapping[str, str | Sequence[str]]


@dataclass(frozen=True)
class Log:
    """A table's observations, in time order."""

    names: list[str]
    arm: np.ndarray
    reward: np.ndarray
    rows: np.ndarray
    times: np.ndarray | None


def read_observations(
    table: Table,
    arm: str,
    reward: str | None,
    time: str | None = None,
    decimal: str | None = None,
    date_order: str | None = None,
    rows: np.ndarray | None = None,
) -> Log:
    """Of all rows, or only of some."""
    names, codes = table.labels(arm)
    for code in np.flatnonzero(np.bincount(codes) == 1):
        if TOTAL.search(names[code]):
            problem = f"{names[code]!r} looks like a row of totals; remove it, or rename the arm"
            raise table.error(int((codes == code).argmax()), problem)
    rewards = np.zeros(len(codes)) if reward is None else bounded(table, reward, decimal, rows=rows)
    times = None if time is None else read_times(table, time, decimal, date_order)
    if rows is None and (times is None or (times[1:] > times[:-1]).all()):
        return Log(names, codes, rewards, np.arange(len(codes)), times)
    if times is not None:
        order = in_time_order(*(part if rows is None else part[rows] for part in (times, codes, rewards)))
        rows = order if rows is None else rows[order]
    assert rows is not None
    return Log(names, codes[rows], rewards[rows], rows, None if times is None else times[rows])


def in_time_order(times: np.ndarray, arm: Any, reward: Any) -> np.ndarray:
    """The order of rows with one time is unknown, and the file's may follow the rewards. So it is made random."""
    if not len(times):
        return np.zeros(0, int)
    time, value = _ranks(times), _ranks(reward)
    rows = np.argsort((time * (arm.max() + 1) + arm) * (value.max() + 1) + value, kind="stable")
    room = 2 ** (62 - int(time.max()).bit_length())
    return rows[np.argsort(time[rows] * room + (np.random.default_rng(0).random(len(rows)) * room).astype(np.int64))]


def _ranks(values: np.ndarray) -> np.ndarray:
    """Each one's place among the distinct values."""
    import pandas as pd

    if (values[1:] >= values[:-1]).all():
        return np.r_[0, (values[1:] != values[:-1]).cumsum()]
    return pd.factorize(values, sort=True)[0]


def columns_of(reward: RewardColumns) -> list[str]:
    if not isinstance(reward, str) and not len(reward):
        raise ValueError("reward names no column; give the column of the rewards, or those of the outcomes.")
    if isinstance(reward, Mapping):
        return [column for own in reward.values() for column in columns_of(own)]
    return [reward] if isinstance(reward, str) else list(reward)


def feature_columns(features: str | Sequence[str] | None) -> list[str]:
    return [] if features is None else [features] if isinstance(features, str) else list(features)


def read_outcomes(table: Table, reward: RewardColumns, decimal: str | None) -> dict[str, np.ndarray]:
    """In the table's order, with NaN for an empty cell."""
    found = {}
    for name, own in (reward if isinstance(reward, Mapping) else {column: column for column in reward}).items():
        values = table.numbers(columns_of(own), decimal, gaps=True)
        found[name] = values[:, 0] if isinstance(own, str) else values
    return found


def bounded(
    table: Table, column: str, decimal: str | None, limit: float = _MAX_REWARD, rows: np.ndarray | None = None
) -> np.ndarray:
    """Given `rows`, the others may be empty."""
    values = table.numbers([column], decimal, gaps=rows is not None)[:, 0]
    if rows is not None and (empty := np.isnan(values[rows])).any():
        raise table.error(rows[empty.argmax()], f"{column} is empty, not a number; correct the cell")
    refuse(table, np.abs(values) > limit, f"{column} is past the limit of {limit:g} in size; rescale it")
    return values


def refuse(table: Table, faulty: np.ndarray, problem: str) -> None:
    if faulty.any():
        raise table.error(int(faulty.argmax()), problem)
