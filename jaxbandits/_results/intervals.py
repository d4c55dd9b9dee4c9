"""The uncertainty of a mean or a rate over runs."""

from typing import NamedTuple

import numpy as np
from scipy import special

from .._core.checks import confidence_level


class Estimate(NamedTuple):
    mean: np.ndarray
    stderr: np.ndarray
    low: np.ndarray
    high: np.ndarray

    def named(self, mean: str) -> dict[str, float]:
        return dict(zip((mean, *self._fields[1:]), map(float, self), strict=True))


def mean_interval(values: np.ndarray, level: float) -> Estimate:
    """The mean over the first axis, with its Student interval. One run gives NaN for all but the mean."""
    level = confidence_level(level)
    count, mean = len(values), values.mean(0, dtype=float)
    stderr = values.std(0, ddof=1, dtype=float) / np.sqrt(count) if count > 1 else np.full_like(mean, np.nan)
    half = stderr * special.stdtrit(count - 1, (1 + level) / 2)
    return Estimate(mean, stderr, mean - half, mean + half)


def exact_interval(count: int, total: int, level: float) -> tuple[float, float]:
    """Clopper and Pearson's interval for a binomial rate."""
    low = special.betaincinv(count, total - count + 1, (1 - level) / 2) if count else 0
    high = special.betaincinv(count + 1, total - count, (1 + level) / 2) if count < total else 1
    return float(low), float(high)
