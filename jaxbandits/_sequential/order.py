"""Whether a log's rows look as if they were assigned at random, and are in the order in which that happened."""

from typing import Literal

import numpy as np
from scipy import special

_DRIFT = 3.0  # a Brownian bridge passes this with probability 3e-8
_MISMATCH_RISK = 0.001


def rows_by_group(codes: np.ndarray, num_groups: int = 0) -> list[np.ndarray]:
    """The places of each group's rows, in order."""
    return np.split(np.argsort(codes, kind="stable"), np.bincount(codes, minlength=num_groups).cumsum()[:-1])


def disorder(arm: np.ndarray, reward: np.ndarray, drift: float = _DRIFT) -> Literal["sorted", "drifting"] | None:
    """Whether the arms' rewards are in sorted order, or else follow a pattern that chance would not give."""
    each = [reward[rows] for rows in rows_by_group(arm)]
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


def is_grouped(arm: np.ndarray, counts: np.ndarray) -> bool:
    """Whether each arm's rows lie in long blocks, so that the file's order is not that of assignment."""
    switches, shares = np.count_nonzero(np.diff(arm)), counts / counts.sum()
    return bool(switches < len(counts) or switches < 0.1 * (1 - shares @ shares) * len(arm))


def strays_from(split: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Whether `[..., K]` counts are too far from the split for chance, however often asked (Lindon and Malek 2022)."""
    prior = 100 * split

    def log_beta(shapes: np.ndarray) -> np.ndarray:
        return special.gammaln(shapes).sum(-1) - special.gammaln(shapes.sum(-1))

    return log_beta(prior + counts) - log_beta(prior) - counts @ np.log(split) > -np.log(_MISMATCH_RISK)
