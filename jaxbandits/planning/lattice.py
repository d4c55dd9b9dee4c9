"""Numbering the tables of successes and failures, with no gaps.

A state is D = 2K counts: each arm's successes, then its failures. With c_j the sum of the first j counts, its number
is the sum of C(c_j + j - 1, j) over j = 1, ..., D. The last term counts the states of earlier rounds. The others give
its place in its own round, and do not depend on the last count, so one round's places are the first of the next one's.
"""

import math

import numpy as np


def num_states(rounds: int, num_counts: int) -> int:
    """How many states have fewer pulls than this."""
    return math.comb(rounds + num_counts - 1, num_counts)


def terms(horizon: int, num_counts: int) -> np.ndarray:
    """`[D, horizon]`: what c_j adds to a state's number."""
    rows = [np.arange(horizon)]
    for _ in range(1, num_counts):
        rows.append(rows[-1].cumsum())
    return np.array(rows)


class Lattice:
    """The states of every round before a horizon, and where each leads."""

    def __init__(self, horizon: int, num_counts: int) -> None:
        table = terms(horizon + 1, num_counts)
        self._num_counts, self._counts, self._next = num_counts, [], []
        rest = place = np.arange(self.size(horizon - 1))
        above = None
        self._next.append(place.astype(np.int32))
        for row in table[-2::-1]:
            total = np.searchsorted(row, rest, "right") - 1
            rest, place = rest - row[total], place + row[total + 1] - row[total]
            self._counts.append((total if above is None else above - total).astype(np.int16))
            self._next.append(place.astype(np.int32))
            above = total
        self._all_but_last = self._counts.pop(0)
        self._counts = [np.asarray(above, np.int16), *self._counts[::-1]]
        self._next.reverse()

    def size(self, pulls: int) -> int:
        """How many states have this many pulls."""
        return num_states(pulls + 1, self._num_counts - 1)

    def span(self, pulls: int) -> slice:
        """Their numbers."""
        return slice(num_states(pulls, self._num_counts), num_states(pulls + 1, self._num_counts))

    def count(self, pulls: int, which: int) -> np.ndarray:
        """One of the counts, for each of them."""
        size = self.size(pulls)
        return self._counts[which][:size] if which < len(self._counts) else pulls - self._all_but_last[:size]

    def after(self, pulls: int, which: int, values: np.ndarray) -> np.ndarray:
        """The next round's values, where that count has risen by one."""
        return values[self._next[which][: self.size(pulls)]]
