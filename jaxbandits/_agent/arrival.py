"""Whether rewards come sooner or later according to their values; and the decisions that are fair to judge if so."""

from collections.abc import Generator
from typing import Any

import numpy as np

from .._sequential.order import rows_by_group
from .ledger import Ledger
from .roster import Roster
from .store import Event

# Of `lateness_evidence`, which passes e by chance with probability under 2 exp(-e) at one look.
CLEAR, ENOUGH_TO_HOLD_A_STOP = 14.0, 7.0
_MANY_CONVERSIONS = 20


def num_in_order(ledger: Ledger) -> int:
    """How many decisions precede the first that has no reward."""
    answered = np.zeros(ledger.counts[0] + 1, bool)
    answered[ledger.ids - 1] = True
    return int(answered.argmin())


def waits(ledger: Ledger) -> np.ndarray:
    """How many other rewards arrived between each one's decision and itself. No clock is needed, or trusted."""
    return np.arange(ledger.counts[1]) - np.searchsorted(ledger.last_decisions, ledger.ids)


def lateness_evidence(arm: np.ndarray, reward: np.ndarray, wait: np.ndarray) -> float:
    """The exponent of Bernstein's bound on the rank covariance of rewards and waits, within the arms.

    A normal score would be far too large where conversions and late rewards are both rare.
    """
    total = variance = largest = 0.0
    for own in rows_by_group(arm):
        if len(own) > 1:
            first, second = _centred_ranks(reward[own]), _centred_ranks(wait[own])
            total += first @ second
            variance += (first @ first) * (second @ second) / (len(own) - 1)
            largest = max(largest, np.abs(first).max() * np.abs(second).max())
    return total**2 / (2 * (variance + largest * abs(total) / 3)) if variance else 0.0


def _centred_ranks(values: np.ndarray) -> np.ndarray:
    _, places, counts = np.unique(values, return_inverse=True, return_counts=True)
    return ((counts.cumsum() - counts / 2) / len(values) - 0.5)[places]


def zeros_are_awaited(arm: np.ndarray, reward: np.ndarray, wait: np.ndarray, poisson: bool, stopping: bool) -> bool:
    """Whether only conversions have come so far, but for any zeros that waited longer than all of them.

    Ranks cannot show that. A few such rewards happen by chance, and matter only if the rule would stop on them.
    """
    if (zero := reward == 0).all() or (np.count_nonzero(reward) < _MANY_CONVERSIONS and not stopping):
        return False
    if zero.any():
        return bool(wait[zero].min() > wait[~zero].max())
    if poisson:  # how many zeros there should be
        counts = np.bincount(arm)
        if counts @ np.exp(-np.bincount(arm, reward) / np.maximum(counts, 1)) > ENOUGH_TO_HOLD_A_STOP:
            return True
    return bool(reward.min() == reward.max())


class InOrder:
    """A `Source` of the first few decisions, each followed at once by its reward."""

    def __init__(self, ledger: Ledger, count: int) -> None:
        self.numbers = np.zeros(count, int)  # their places in the order of arrival
        early = np.flatnonzero(ledger.ids <= count)
        self.numbers[ledger.ids[early] - 1] = early
        self._ledger = ledger

    def counts(self) -> tuple[int, int]:
        return len(self.numbers), len(self.numbers)

    def events(self, decisions: int, rewards: int, places: Roster) -> Generator[Event, None, None]:
        for id, number in enumerate(self.numbers[decisions:], decisions + 1):
            arm, x, reward = self._ledger.rows(number)
            yield Event(arm, None, x, None)
            yield Event(arm, reward, x, None, id, *self._ledger.outcomes([number]))

    def made(self, decisions: int, places: Roster, width: int | None) -> tuple[Any, Any]:
        return self._ledger.rows(self.numbers[decisions:])[:2]

    def outcomes(self, rewards: int) -> list[dict[str, Any] | None]:
        return self._ledger.outcomes(self.numbers[rewards:])

    def arrived(self, rewards: int) -> np.ndarray:
        ids = self._ledger.ids[self.numbers[rewards:]]
        return np.c_[ids, self._ledger.rows(self.numbers[rewards:]).reward, ids]
