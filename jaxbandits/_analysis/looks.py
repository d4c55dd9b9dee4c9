"""Looking at a log after every row."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np

from .._sequential.ab_tests import COUNT, Test, standings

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
    size = min(max(_NUMBERS_A_BLOCK // num_arms, 64), max(1 << (len(arm) - 1).bit_length(), 1024))
    totals, present = np.zeros((num_arms, test.width)), np.ones((size, num_arms), bool)
    kept, path = np.flatnonzero(ends)[np.unique(np.linspace(0, ends.sum() - 1, _POINTS).astype(int))], []
    verdict: tuple = None, None, None
    for first in range(0, len(arm), size):
        arms, block = arm[first : first + size], np.zeros((size, *totals.shape))
        block[np.arange(len(arms)), arms] = terms(slice(first, first + size), totals.sum(0))
        block[0] += totals
        totals = block.cumsum(0, out=block)[-1]
        leader, evidence, threshold = jax.device_get(standings(test, delta, block, present))
        shown = kept[(kept >= first) & (kept < first + size)] - first
        if verdict[0] is None and (passed := (evidence > threshold)[: len(arms)] & ends[first : first + size]).any():
            row = int(passed.argmax())
            verdict, shown = (int(leader[row]), first + row, int(block[row, :, COUNT].sum())), np.union1d(shown, row)
        path.append(np.c_[block[shown, :, COUNT].sum(1), evidence[shown], threshold[shown]])
    return Looks(totals.copy(), *verdict, np.concatenate(path))  # type: ignore[call-arg]
