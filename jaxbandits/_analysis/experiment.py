"""Experiments, and reading them from a table with a row for each observation."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from .._core.text import refusal, sorted_codes
from .._tables.log import Log
from .._tables.tables import Table
from .doubts import Doubt

MAX_ARMS = 1000


class Batches(NamedTuple):
    """Rewards in batches: the size of each, its mean, and the sum of its squared deviations."""

    counts: np.ndarray
    means: np.ndarray
    deviations: np.ndarray


@dataclass(frozen=True)
class Experiment:
    """Each arm's summary, and the rows in order. Each has a `reward`, or else is one of the `batches`."""

    names: list[str]
    counts: np.ndarray
    means: np.ndarray  # 0 where there is no reward
    deviations: np.ndarray  # the sum of their squares
    binary: bool
    arm: np.ndarray | None = None
    reward: np.ndarray | None = None
    rows: np.ndarray | None = None  # their places in the table
    times: np.ndarray | None = None
    batches: Batches | None = None
    strata: np.ndarray | None = None  # the period or segment of each batch
    rounding: float = 0.0  # the step of the batches' means
    doubts: tuple[Doubt, ...] = ()

    @property
    def pooled_mean(self) -> float:
        origin = self.means[self.counts.argmax()]
        return float(origin + self.counts @ (self.means - origin) / self.counts.sum())

    def last_row_at(self, row: int) -> int:
        """The place in the table of the last row that has this row's time."""
        assert self.rows is not None
        return self.rows[row] if self.times is None else self.rows[self.times == self.times[row]].max()


def groups(table: Table, by: str | None, rows: np.ndarray) -> dict[Any, np.ndarray]:
    """Which of these rows belong to each experiment."""
    if by is None:
        return {None: np.arange(len(rows))}
    keys, codes = sorted_codes(table.names(by))
    return dict(
        zip(keys, np.split(np.argsort(codes[rows], kind="stable"), np.bincount(codes).cumsum()[:-1]), strict=True)
    )


def check_arms(table: Table, key: Any, names: Sequence[str]) -> None:
    where = table.source if key is None else f"In {table.source}, {key!r}"
    if len(names) < 2:
        raise refusal(f"{where} has only the arm {names[0]!r}; give rows for at least two.")
    if len(names) > MAX_ARMS:
        raise refusal(f"{where} has {len(names):,} arms, past the limit of {MAX_ARMS:,}; check the column of arms.")


def pooled(arm: np.ndarray, batches: Batches) -> Batches:
    """One batch for each arm. A second pass removes the rounding error of the sums, which grows with the mean."""
    counts = np.bincount(arm, batches.counts)
    means = np.bincount(arm, batches.counts * batches.means) / np.maximum(counts, 1)
    errors = np.bincount(arm, batches.counts * (batches.means - means[arm])) / np.maximum(counts, 1)
    means += errors * (batches.means % 1 != 0).any()  # sums of whole numbers have none
    return Batches(
        counts, means, np.bincount(arm, batches.deviations + batches.counts * (batches.means - means[arm]) ** 2)
    )


def from_log(table: Table, log: Log, by: str | None) -> dict[Any, Experiment]:
    binary, found = bool(((log.reward == 0) | (log.reward == 1)).all()), {}
    for key, own in groups(table, by, log.rows).items():
        used, arm = np.unique(log.arm[own], return_inverse=True)
        check_arms(table, key, names := [log.names[code] for code in used])
        reward = log.reward[own]
        counts, means, deviations = pooled(arm, Batches(np.ones(len(arm)), reward, np.zeros(len(arm))))
        times = None if log.times is None else log.times[own]
        found[key] = Experiment(names, counts, means, deviations, binary, arm, reward, log.rows[own], times)
    return found
