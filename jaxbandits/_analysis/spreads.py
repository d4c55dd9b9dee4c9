"""Whether the rewards' spread bears out the test: the stated family, the expected lift, and estimated variances."""

from collections.abc import Iterator

import numpy as np

from .._sequential.ab_tests import ENOUGH
from .._sequential.divergences import Bernoulli, Divergence, Exponential, Gaussian
from .._sequential.order import rows_by_group
from .doubts import Doubt
from .experiment import Experiment

_ROUNDING = 1e-14  # of a reward, relative to its size
_FEWEST_ALIKE = _HANDFUL = 5
_WIDER = 1.25  # an interval, before it matters that it may be too narrow


def constant_arms(experiment: Experiment) -> np.ndarray:
    """Those whose rewards are all one number, but for rounding."""
    return experiment.deviations <= experiment.counts * (_ROUNDING * experiment.means) ** 2


def doubts_of_constancy(
    experiment: Experiment, leader: int, family: Divergence | None, estimated: bool
) -> Iterator[Doubt]:
    """`estimated` says whether the test needs the arms' variances."""
    constant = constant_arms(experiment) & (experiment.counts >= _FEWEST_ALIKE)
    if experiment.binary and not isinstance(family, Gaussian | Exponential):  # it is no news that nobody has clicked
        constant &= (experiment.means != experiment.means[leader]) | (np.arange(len(constant)) == leader)
    if (estimated or isinstance(family, Gaussian | Exponential)) and constant[leader] and constant.sum() > 1:
        rival = next(arm for arm in np.flatnonzero(constant) if arm != leader)
        yield Doubt(
            f"The rewards of {experiment.names[leader]!r} are constant, and so are those of "
            f"{experiment.names[rival]!r}, so nothing shows how far they can vary; check the column of rewards, or "
            "wait for more.",
            None if estimated else "The rewards do not follow the stated family.",
        )


def doubts_of_family(experiment: Experiment, family: Divergence) -> Iterator[Doubt]:
    if isinstance(family, Bernoulli):
        return
    freedom = np.maximum(experiment.counts - 1, 0)
    expected = freedom @ np.asarray(family._variance(experiment.means))
    if experiment.deviations.sum() > expected * (1 + 15 / max(freedom.sum(), 1) ** 0.5):
        yield Doubt(
            f"The rewards vary more than {type(family).__name__} ones do; leave the family out.",
            "The rewards do not follow the stated family.",
        )


def doubts_of_lift(experiment: Experiment, lift: float) -> Iterator[Doubt]:
    """A test that is tuned to a lift in the wrong units keeps its guarantee, and loses its power."""
    seen, reward = experiment.counts > 0, experiment.reward
    counts, means, pooled = experiment.counts[seen], experiment.means[seen], experiment.pooled_mean
    sd = np.sqrt((experiment.deviations.sum() + counts @ (means - pooled) ** 2) / counts.sum())
    if counts.sum() < 2 * ENOUGH or not sd or lift < 3 * np.ptp(means):
        return
    positive = experiment.binary or (reward is not None and reward.min() >= 0)
    ample = counts.sum() * pooled**2 >= ENOUGH * sd**2
    if (
        (lift > 3 * sd and (ample or not positive))
        or (positive and ample and lift > 10 * means.max())
        or (reward is not None and ample and lift > np.ptp(reward))
    ):
        yield Doubt(
            f"expected_lift is {lift:g}, but the rewards have a mean of {pooled:.4g} and an sd of {sd:.3g}, so the "
            "test has little power for any likely lift; give a difference in means in the rewards' own units, not a "
            "percentage or a ratio."
        )


def telling_counts(experiment: Experiment) -> np.ndarray:
    """For each arm whose variance rests on a few rewards, about how many; for the others, infinity.

    Of distances d from the usual reward, it is (sum d)**2 / sum d**2: the number of sales, if they are of one size.
    """
    counts, means, arm, reward = experiment.counts, experiment.means, experiment.arm, experiment.reward
    squares = experiment.deviations + counts * means**2
    if experiment.binary or np.allclose(squares, counts * means, rtol=0.01, atol=0):
        telling = counts * np.clip(np.minimum(means, 1 - means), 0, None)
    elif arm is not None and reward is not None:
        each = [reward[rows] for rows in rows_by_group(arm, len(counts))]
        distances = [np.abs(own - np.quantile(own, 0.5, method="lower")) for own in each]
        telling = np.array([own.sum() ** 2 / (own @ own or 1) for own in distances])
    else:
        # A summary does not say what is usual. It is taken to be 0, unless the rewards must have both signs.
        telling = (counts * means) ** 2 / np.where(squares > 0, squares, 1)
        if means.min() < 0 < means.max() or ((squares > 0) & (telling < 0.9)).any():
            return np.full(len(counts), np.inf)
    # A small sample of skewed rewards seldom looks it, so it is taken to be as skewed as the most telling arm's.
    telling = np.minimum(telling, counts * telling.max() / max(counts[telling.argmax()], 1))
    return np.where((telling < ENOUGH) & (telling < counts / 3), telling, np.inf)


def tail_counts(experiment: Experiment) -> np.ndarray:
    """For each arm that is far smaller than the largest, about how many of its rewards decide its variance.

    A small arm tends to miss a heavy tail, and so to underrate both its mean and its variance. The kurtosis is that of
    all the arms together.
    """
    counts, small = experiment.counts, experiment.counts < experiment.counts.max() / 2
    if experiment.reward is None or not small.any() or not experiment.deviations.any():
        return np.full(len(counts), np.inf)
    shares = np.square(experiment.reward - experiment.means[experiment.arm]) / experiment.deviations.sum()
    found = counts / counts.sum() / (shares @ shares)
    return np.where(small & (found < 5 * ENOUGH) & (found < counts / 10), found, np.inf)


def doubts_of_thinness(
    experiment: Experiment, leader: int, decided: bool, ends: np.ndarray, wary: np.ndarray, telling: np.ndarray
) -> Iterator[Doubt]:
    """`ends` is `[2, K]`, with a verdict where the first is above 0. `wary` has them if thin arms borrow a variance."""
    widths, wary_widths = ends[1] - ends[0], wary[1] - wary[0]
    if decided:
        shaken = (wary[0] <= 0) & (ends[0] > 0)
    else:
        # Only a log shows for sure that both arms are thin: a summary of rewards of both signs can look so too.
        both = np.maximum(telling, telling[leader])[: len(widths)] < _HANDFUL * (experiment.reward is not None)
        shaken = (np.isfinite(wary_widths) | both) & (wary_widths > _WIDER * widths)
    if not shaken.any():
        return
    arms = np.r_[np.flatnonzero(shaken), leader]
    arm = arms[telling[arms].argmin()]
    yield Doubt(
        f"The data are thin: the variance of {experiment.names[arm]!r} seems to rest on very few of its "
        f"{experiment.counts[arm]:,.0f} rewards, as when they are mostly zero or very skewed, so the intervals may be "
        "too narrow and a winner wrong; wait for more, or analyse the rate of conversion.",
        "Too few rewards stand out for the variances to be estimated.",
    )


def doubts_of_rounding(experiment: Experiment, leader: int, ends: np.ndarray) -> Iterator[Doubt]:
    """Rounding two means can move their difference by a whole step."""
    low, high = np.delete(ends, leader, 1)
    if (step := experiment.rounding) and (((low > 0) & (low < step)) | (high - low < 2 * step)).any():
        yield Doubt(
            f"The percentages have steps of {100 * step:g}%. If they are rounded, that is too coarse for so many "
            "observations; give counts, or more digits.",
            "The rounding of the percentages could change the result.",
        )
