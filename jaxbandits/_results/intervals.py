"""The uncertainty of a mean or a rate over runs."""

from typing import NamedTuple

import numpy as np
from scipy import special


class Estimate(NamedTuple):
    mean: np.ndarray
    stderr: np.ndarray
    low: np.ndarray
    high: np.ndarray

    def named(self, mean: str) -> dict[str, float]:
        return dict(zip((mean, *self._fields[1:]), map(float, self), strict=True))


def mean_interval(values: np.ndarray, level: float) -> Estimate:
    """The mean over the first axis, with its Student interval. One run gives NaN for all but the mean."""
    if not 0 < level < 1:
        raise ValueError(f"level is {level}, but it must be between 0 and 1, such as 0.95.")
    count, mean = len(values), values.mean(0, dtype=float)
    stderr = values.std(0, ddof=1, dtype=float) / np.sqrt(count) if count > 1 else np.full_like(mean, np.nan)
    half = stderr * special.stdtrit(count - 1, (1 + level) / 2)
    return Estimate(mean, stderr, mean - half, mean + half)


def exact_interval(count: int, total: int, level: float) -> tuple[float, float]:
    """Clopper and Pearson's interval for a binomial rate."""
    low = special.betaincinv(count, total - count + 1, (1 - level) / 2) if count else 0
    high = special.betaincinv(count + 1, total - count, (1 + level) / 2) if count < total else 1
    return float(low), float(high)
