"""A table with a row for each observation."""

from dataclasses import dataclass

import numpy as np

from .._core.text import sorted_codes
from .dates import read_times
from .tables import TOTAL, Table

_MAX_REWARD = 1e30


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
    reward: str,
    time: str | None = None,
    decimal: str | None = None,
    date_order: str | None = None,
) -> Log:
    names, codes = sorted_codes(table.names(arm))
    for code in np.flatnonzero(np.bincount(codes) == 1):
        if TOTAL.search(names[code]):
            problem = f"{names[code]!r} looks like a row of totals; remove it, or rename the arm"
            raise table.error(int((codes == code).argmax()), problem)
    rewards = bounded(table, reward, decimal)
    if time is None:
        return Log(names, codes, rewards, np.arange(len(codes)), None)
    # The order of rows with one time is unknown, and the file's may follow the rewards. So it is made random.
    times = read_times(table, time, decimal, date_order)
    rows = np.lexsort((rewards, codes, times))
    rows = rows[np.lexsort((np.random.default_rng(0).random(len(rows)), times[rows]))]
    return Log(names, codes[rows], rewards[rows], rows, times[rows])


def bounded(table: Table, column: str, decimal: str | None, limit: float = _MAX_REWARD) -> np.ndarray:
    values = table.numbers([column], decimal)[:, 0]
    refuse(table, np.abs(values) > limit, f"{column} is past the limit of {limit:g} in size; rescale it")
    return values


def refuse(table: Table, faulty: np.ndarray, problem: str) -> None:
    if faulty.any():
        raise table.error(int(faulty.argmax()), problem)
