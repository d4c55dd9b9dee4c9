"""Looking at a log after every row, and checking that its rows can be taken in that order."""

from typing import NamedTuple

import jax
import numpy as np
from scipy import special

from .sequential import Test, standings

_NUMBERS_A_BLOCK = 2**16  # rows times arms
_POINTS = 1000  # that are kept for a plot
_DRIFT = 3.0  # a Brownian bridge passes this with probability 3e-8
_MISMATCH_RISK = 0.001


class Looks(NamedTuple):
    """A log's totals at its end, and at the first look that gave a verdict."""

    totals: np.ndarray
    winner: int | None
    row: int | None  # from 0
    totals_then: np.ndarray | None
    path: np.ndarray  # `[points, 3]`: rows so far, evidence, threshold


def look_at_every_row(test: Test, delta: float, arm: np.ndarray, reward: np.ndarray, num_arms: int) -> Looks:
    size = min(max(_NUMBERS_A_BLOCK // num_arms, 64), max(1 << (len(arm) - 1).bit_length(), 1024))
    totals, present = np.zeros((num_arms, test.width)), np.ones((size, num_arms), bool)
    kept, path = np.unique(np.linspace(0, len(arm) - 1, _POINTS).astype(int)), []
    verdict: tuple = None, None, None
    for first in range(0, len(arm), size):
        arms, block = arm[first : first + size], np.zeros((size, *totals.shape))
        block[np.arange(len(arms)), arms] = test.terms(arms, reward[first : first + size], totals.sum(0))
        block[0] += totals
        totals = block.cumsum(0, out=block)[-1]
        leader, evidence, threshold = jax.device_get(standings(test, delta, block, present))
        shown = kept[(kept >= first) & (kept < first + size)] - first
        if verdict[0] is None and (passed := evidence > threshold).any():
            row = int(passed.argmax())
            verdict, shown = (int(leader[row]), first + row, block[row].copy()), np.union1d(shown, row)
        path.append(np.c_[first + shown + 1, evidence[shown], threshold[shown]])
    return Looks(totals.copy(), *verdict, np.concatenate(path))  # type: ignore[call-arg]


def drifts(arm: np.ndarray, reward: np.ndarray) -> bool:
    """Whether some arm's rewards are sorted, or change along the log by far more than chance would."""
    for own in np.split(reward[np.argsort(arm, kind="stable")], np.bincount(arm).cumsum()[:-1]):
        if len(own) < 2 or not (steps := np.diff(own)).any():
            continue
        if np.abs((own - own.mean()).cumsum()).max() > _DRIFT * own.std() * len(own) ** 0.5:
            return True
        if (steps >= 0).all() or (steps <= 0).all():
            log_orders = (
                special.gammaln(len(own) + 1) - special.gammaln(np.unique(own, return_counts=True)[1] + 1).sum()
            )
            if log_orders > np.log(1e7):
                return True
    return False


def strays_from(split: np.ndarray, counts: np.ndarray) -> bool:
    """Whether the counts are too far from the split for chance, however often that is asked (Lindon and Malek 2022)."""
    prior = 100 * split

    def log_beta(shapes: np.ndarray) -> float:
        return special.gammaln(shapes).sum() - special.gammaln(shapes.sum())

    return bool(log_beta(prior + counts) - log_beta(prior) - counts @ np.log(split) > -np.log(_MISMATCH_RISK))
