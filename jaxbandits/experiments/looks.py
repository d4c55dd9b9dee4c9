"""Looking at a log after every row, and checking that its rows can be taken in that order."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import jax
import numpy as np
from scipy import special

from .sequential import COUNT, Test, standings

_NUMBERS_A_BLOCK = 2**16  # rows times arms
_POINTS = 1000  # that are kept for a plot
_DRIFT = 3.0  # a Brownian bridge passes this with probability 3e-8
_MISMATCH_RISK = 0.001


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


def disorder(arm: np.ndarray, reward: np.ndarray, drift: float = _DRIFT) -> Literal["sorted", "drifting"] | None:
    """Whether the arms' rewards are in sorted order, or else follow a pattern that chance would not give."""
    each = np.split(reward[np.argsort(arm, kind="stable")], np.bincount(arm).cumsum()[:-1])
    odd = [_is_sorted(own) or (_wanders(own, drift) and "drifting") for own in each if len(own) and np.ptp(own)]
    return "drifting" if "drifting" in odd else "sorted" if any(odd) else None


def _is_sorted(values: np.ndarray) -> bool:
    if (steps := np.diff(values)).min() < 0 < steps.max():
        return False
    log_orders = special.gammaln(len(values) + 1) - special.gammaln(np.unique(values, return_counts=True)[1] + 1).sum()
    return bool(log_orders > np.log(1e7))


def _wanders(values: np.ndarray, drift: float) -> bool:
    """Its running sum strays far, or its high values come in runs."""
    if np.abs((values - values.mean()).cumsum()).max() > drift * values.std() * len(values) ** 0.5:
        return True
    high = values > values.mean()
    rare = high if high.mean() < 0.5 else ~high
    pairs, expected = np.count_nonzero(rare[1:] & rare[:-1]), rare.mean() ** 2 * len(rare)
    return bool(pairs > expected + 6 * expected**0.5 + 10)


def clumps(arm: np.ndarray, split: np.ndarray) -> bool:
    """Whether an arm follows itself more often than it would if each row were assigned by the split."""
    repeats, pairs, chance = np.count_nonzero(np.diff(arm) == 0), len(arm) - 1, split @ split
    return bool(repeats > chance * pairs + 6 * (3 * chance * (1 - chance) * pairs) ** 0.5)


def strays_from(split: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Whether `[..., K]` counts are too far from the split for chance, however often asked (Lindon and Malek 2022)."""
    prior = 100 * split

    def log_beta(shapes: np.ndarray) -> np.ndarray:
        return special.gammaln(shapes).sum(-1) - special.gammaln(shapes.sum(-1))

    return log_beta(prior + counts) - log_beta(prior) - counts @ np.log(split) > -np.log(_MISMATCH_RISK)
