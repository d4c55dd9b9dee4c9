"""Experiments, and reading them from a table with a row for each observation."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np

from .._core.text import refusal
from .._sequential.order import rows_by_group
from .._tables.log import Log
from .._tables.tables import Table
from .assignment import Chances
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
    key: Any = None  # its name among several
    chances: Chances | None = None  # where they change along the log
    estimated: bool = False  # whether those are an agent's estimates
    left_out: dict[str, int] = field(default_factory=dict)  # of an agent's history
    ratio: tuple[np.ndarray, np.ndarray] | None = None  # numerators and denominators, which `reward` then linearises
    unit: str | None = None
    summed: bool = False  # whether some unit had several rows

    @property
    def whose(self) -> str:
        return "" if self.key is None else f" of {self.key!r}"

    def doubting(self, *doubts: Doubt) -> Self:
        return replace(self, doubts=(*self.doubts, *doubts))

    def at(self, order: np.ndarray) -> Self:
        """With its rows in another order."""
        parts: dict[str, Any] = {name: getattr(self, name) for name in ("arm", "reward", "rows", "times", "strata")}
        parts = {name: part[order] for name, part in parts.items() if part is not None}
        batches = self.batches and Batches(*(part[order] for part in self.batches))
        ratio = self.ratio and (self.ratio[0][order], self.ratio[1][order])
        return replace(self, **parts, batches=batches, ratio=ratio, chances=self.chances and self.chances.at(order))

    @property
    def pooled_mean(self) -> float:
        origin = self.means[self.counts.argmax()]
        return float(origin + self.counts @ (self.means - origin) / max(self.counts.sum(), 1))

    def last_row_at(self, row: int) -> int:
        """The place in the table of the last row that has this row's time."""
        assert self.rows is not None
        return self.rows[row] if self.times is None else self.rows[self.times == self.times[row]].max()


def groups(table: Table, by: str | None, rows: np.ndarray) -> dict[Any, Any]:
    """Which of these rows belong to each experiment."""
    if by is None:
        return {None: slice(None)}
    keys, codes = table.labels(by)
    parts = rows_by_group(codes[rows], len(keys))
    return {key: part for key, part in zip(keys, parts, strict=True) if len(part)}


def check_arms(table: Table, key: Any, names: Sequence[str]) -> None:
    where = table.source if key is None else f"In {table.source}, {key!r}"
    if len(names) < 2:
        raise refusal(f"{where} has only the arm {names[0]!r}; give rows for at least two.")
    if len(names) > MAX_ARMS:
        raise refusal(f"{where} has {len(names):,} arms, past the limit of {MAX_ARMS:,}; check the column of arms.")


def pooled(arm: np.ndarray, rewards: Batches | np.ndarray, num_arms: int) -> Batches:
    """One batch for each arm. A second pass removes the rounding error of the sums, which grows with the mean."""
    sizes, values, within = rewards if isinstance(rewards, Batches) else (None, rewards, None)

    def totals(terms: np.ndarray) -> np.ndarray:
        return np.bincount(arm, terms if sizes is None else sizes * terms, num_arms).astype(float)

    counts = np.bincount(arm, sizes, num_arms).astype(float)
    means = totals(values) / np.maximum(counts, 1)
    if (values != np.round(values)).any():  # sums of whole numbers have none
        means += totals(values - means[arm]) / np.maximum(counts, 1)
    deviations = totals((values - means[arm]) ** 2)
    return Batches(counts, means, deviations if within is None else deviations + np.bincount(arm, within, num_arms))


def is_binary(reward: np.ndarray) -> bool:
    return bool(((reward == 0) | (reward == 1)).all())


def from_log(table: Table, log: Log, by: str | None, every_arm: bool = False) -> dict[Any, Experiment]:
    """With `every_arm`, the experiment keeps those that have no row."""
    if not len(log.arm) and not every_arm:
        raise refusal(f"In {table.source}, the first decision has no reward yet, so none can be used; report it first.")
    binary, found = is_binary(log.reward), {}
    for key, own in groups(table, by, log.rows).items():
        used = (np.bincount(log.arm[own], minlength=len(log.names)) > 0) | every_arm
        check_arms(table, key, names := [log.names[code] for code in np.flatnonzero(used)])
        arm, reward = (used.cumsum() - 1)[log.arm[own]], log.reward[own]
        times = None if log.times is None else log.times[own]
        found[key] = Experiment(
            names, *pooled(arm, reward, len(names)), binary, arm, reward, log.rows[own], times, key=key
        )
    return found
