"""Looking at a log after every row."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .._sequential.ab_tests import COUNT, Test
from .._sequential.standings import decided, standings

_NUMBERS_A_BLOCK = 2**16  # rows times arms
_POINTS = 1000  # that are kept for a plot


class Looks(NamedTuple):
    """A log's totals at its end, and the first look that gave a verdict."""

    totals: np.ndarray
    winner: int | None
    row: int | None  # from 0
    observations: int | None  # up to that row
    path: np.ndarray  # `[points, 3]`: observations so far, evidence, threshold


def look_at_every_row(
    test: Test,
    delta: float,
    arm: np.ndarray,
    terms: Callable[[slice, np.ndarray], np.ndarray],
    num_arms: int,
    times: np.ndarray | None,
) -> Looks:
    """Rows with one time are looked at together. `terms` gives what some rows add, from the totals before them."""
    ends = np.ones(len(arm), bool) if times is None else np.r_[times[1:] != times[:-1], True]
    size = max(_NUMBERS_A_BLOCK // num_arms, 64)
    totals, present = np.zeros((num_arms, test.width)), np.ones(num_arms, bool)
    kept, path = np.flatnonzero(ends)[np.unique(np.linspace(0, ends.sum() - 1, _POINTS).astype(int))], []
    winner = row = observations = None
    for first in range(0, len(arm), size):
        arms = arm[rows := slice(first, first + size)]
        block = np.zeros((len(arms), *totals.shape))
        block[np.arange(len(arms)), arms] = terms(rows, totals.sum(0))
        block[0] += totals
        totals = block.cumsum(0, out=block)[-1]
        shown = kept[(kept >= first) & (kept < first + size)] - first
        if winner is None and (passed := decided(test, delta, block, present) & ends[rows]).any():
            place = int(passed.argmax())
            winner = int(standings(test, delta, block[[place]], present).leader[0])
            row, observations, shown = first + place, int(block[place, :, COUNT].sum()), np.union1d(shown, place)
        if len(shown):
            _, evidence, threshold = standings(test, delta, block[shown], present)
            path.append(np.c_[block[shown, :, COUNT].sum(1), evidence, threshold])
    return Looks(totals.copy(), winner, row, observations, np.concatenate(path))
