"""What changes along an experiment: its split, its rewards and its lift.

Rewards that change under a constant random split reach every arm alike, and bias nothing. A split that changes under
constant rewards biases no test that allows for it. The two together give Simpson's paradox.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import special

from .._sequential.order import clumps, disorder, is_grouped, strays_from
from .doubts import Doubt
from .experiment import Experiment

_MOST_PERIODS = 1024
_RISK = 0.0005  # of each check's false alarm
_EXPECTED = 10  # observations, before a chi-squared test is believed
_APART = 10  # times the variance, where two arms are compared only within periods
FADING = "The lift does not seem to be constant."
_RAMP = "name the column of each day with --period or period=, or give the propensities"


class Periods(NamedTuple):
    """`[periods, K]`: the observations, and the sum of their rewards less the arm's overall mean."""

    counts: np.ndarray
    residuals: np.ndarray

    def merged(self, number: int) -> "Periods":
        """At most so many, of about equal size."""
        before = self.counts.sum(1).cumsum() - self.counts.sum(1)
        starts = np.unique(np.floor(before / self.counts.sum() * number), return_index=True)[1]
        return Periods(*(np.add.reduceat(part, starts) for part in self))

    def at_every_scale(self) -> list["Periods"]:
        return [*(self.merged(2**power) for power in range(1, (len(self.counts) - 1).bit_length())), self]


class DesignReview(NamedTuple):
    doubts: list[Doubt]
    drifts: bool  # the rewards
    in_order: bool  # whether an early look means anything


def review_history(
    experiment: Experiment, split: np.ndarray | None, leader: int, adaptive: bool, steady_lift: bool = True
) -> DesignReview:
    """`adaptive` says whether the test allows for any allocation, and `steady_lift` whether to look for a change."""
    arm, reward, counts = experiment.arm, experiment.reward, experiment.counts
    assert arm is not None
    timed = experiment.times is not None or reward is not None
    grouped = reward is not None and experiment.times is None and is_grouped(arm, counts)
    periods = _periods(experiment, _rounds(arm) if grouped else experiment.times)
    # With no periods to compare, drift is the only sign of trouble, so less of it is enough.
    limits = [_bridge_limit(len(counts))] if grouped and periods is None else []
    pattern = None if reward is None else disorder(arm, reward, *limits)
    doubts = list(_mismatch(experiment, split, periods if timed and pattern != "sorted" else None))
    if pattern == "sorted":
        sign = Doubt("The rows are sorted by reward, so only the final totals were tested; order them by time.")
        return DesignReview([*doubts, sign], False, False)
    if pattern and (grouped or (periods is not None and _runs_within(periods, arm))):
        return DesignReview([*doubts, _IN_RUNS], True, False)
    if periods is None:
        return DesignReview(doubts, False, True)
    variances = experiment.deviations / np.maximum(counts - 1, 1)
    found = None
    if (moved := _split_change(periods)) is not None:
        if pattern or _confounded(periods, variances, leader):
            found = Doubt(
                f"{_shares(experiment, *moved)}, and the rewards may differ between those periods too, which biases "
                f"the totals (Simpson's paradox); {_RAMP}.",
                "The split changes, and the arms' means do not seem to be constant.",
            )
        elif not doubts and (split is not None or not adaptive):
            found = Doubt(
                f"{_shares(experiment, *moved)}. A traffic ramp or an adaptive allocation can bias "
                + (f"this test; {_RAMP}." if split is None else f"the totals; in place of split, {_RAMP}."),
                "The split is not constant.",
            )
    elif pattern and clumps(arm, counts / counts.sum()):
        found = _IN_RUNS
    elif timed and steady_lift:
        found = _lift_change(experiment, periods, variances, leader)
    return DesignReview(doubts if found is None else [*doubts, found], bool(pattern), found is None)


_IN_RUNS = Doubt(
    "The rewards change along the log, and the arms come in runs, as when the rows are grouped by arm or a user's "
    "repeated rows lie together, so the split cannot be checked and the rows may not be independent; give one row for "
    "each user, in time order, or name a column with --time or time=.",
    "The arms' means do not seem to be constant, or the rows independent.",
)


def _periods(experiment: Experiment, times: np.ndarray | None) -> Periods | None:
    """Rows with one time stay together."""
    arm, batches = experiment.arm, experiment.batches
    assert arm is not None
    if batches is not None:
        if experiment.strata is None:
            return None
        period, weights = experiment.strata, batches.counts
        residuals = weights * (batches.means - experiment.means[arm])
    else:
        first = np.arange(len(arm)) if times is None else np.searchsorted(times, times)
        # The first rows are cut finer, since a verdict can come from a small part of a long log.
        cuts = np.union1d(
            np.linspace(0, len(arm), _MOST_PERIODS).astype(int), np.geomspace(1, len(arm), 64).astype(int)
        )
        period, weights = np.searchsorted(cuts, first, "right"), None
        residuals = experiment.reward - experiment.means[arm]
    shape = period.max() + 1, len(experiment.names)
    counts, sums = (np.bincount(period * shape[1] + arm, own, np.prod(shape)) for own in (weights, residuals))
    counts, sums = counts.reshape(shape).astype(float), sums.reshape(shape)
    return Periods(counts[counts.any(1)], sums[counts.any(1)]) if counts.any(1).sum() > 1 else None


def _rounds(arm: np.ndarray) -> np.ndarray:
    """For rows that are sorted by period and then by arm, each row's period: a new one starts when an arm returns."""
    starts, fresh = np.r_[0, np.flatnonzero(np.diff(arm)) + 1], np.zeros(len(arm), bool)
    seen: set[int] = set()
    for start, own in zip(starts.tolist(), arm[starts].tolist(), strict=True):
        if own in seen:
            fresh[start], seen = True, set()
        seen.add(own)
    return fresh.cumsum()


def _bridge_limit(number: int) -> float:
    """What the largest of so many Brownian bridges passes with the risk of a false alarm."""
    return float(np.log(2 * number / _RISK) / 2) ** 0.5


def _runs_within(periods: Periods, arm: np.ndarray) -> bool:
    """Whether the arms take turns far less often than each period's own split would have them."""
    counts = periods.merged(32).counts
    sizes = counts.sum(1)
    return bool(np.count_nonzero(np.diff(arm)) < 0.7 * (sizes - (counts**2).sum(1) / sizes).sum())


def _mismatch(experiment: Experiment, split: np.ndarray | None, periods: Periods | None) -> Iterator[Doubt]:
    """A sample ratio mismatch, at the end or on the way. The test is anytime-valid, so every look is free."""
    if split is None:
        return
    counts, part = experiment.counts, "observations"
    if not strays_from(split, counts):
        if periods is None or not (strayed := strays_from(split, running := periods.counts.cumsum(0))).any():
            return
        counts = running[strayed.argmax()]
        part = f"first {counts.sum():,.0f} observations"
    arm = np.abs((counts / counts.sum() - split) / np.sqrt(split)).argmax()
    yield Doubt(
        f"Sample ratio mismatch: {experiment.names[arm]!r} has {counts[arm] / counts.sum():.2%} of the {part}, too far "
        f"from the stated split's {split[arm]:.2%} for chance; look for a fault in the assignment or the logging.",
        "The observations do not follow the stated split.",
    )


def _split_change(periods: Periods) -> tuple[int, np.ndarray] | None:
    """By a chi-squared test of each arm at each scale: the arm whose share changes most surely, and those shares."""
    shares, scales = periods.counts.sum(0) / periods.counts.sum(), periods.at_every_scale()
    least, found = _RISK / len(scales) / (len(shares) if len(shares) > 2 else 1), None
    for counts, _ in scales:
        sizes = counts.sum(1, keepdims=True)
        used = sizes * np.minimum(shares, 1 - shares) >= _EXPECTED
        terms = (counts - sizes * shares) ** 2 / np.where(used, sizes * shares * (1 - shares), np.inf)
        chances = special.chdtrc(np.maximum(used.sum(0) - used.all(0), 1), terms.sum(0))
        # A finer scale must be far surer to be preferred, as its extremes are noisier.
        if chances[arm := int(chances.argmin())] < least:
            least, found = chances[arm] ** 2, (arm, (counts / sizes)[used[:, arm], arm])
            if len(found[1]) < 2:
                found = arm, (counts / sizes)[:, arm]
    return found


def _shares(experiment: Experiment, arm: int, shares: np.ndarray) -> str:
    return (
        f"The split changes: {experiment.names[arm]!r} has {shares.min():.0%} of the traffic in one part of the table "
        f"and {shares.max():.0%} in another"
    )


def _confounded(periods: Periods, variances: np.ndarray, leader: int) -> bool:
    """Whether the leader had more of the traffic than some rival in better or worse periods, or hardly overlaps it.

    Where the means are constant, an arm's residuals are uncorrelated with its share of the pair at the time.
    """
    scales, totals = periods.at_every_scale(), periods.counts.sum(0)
    rivals = np.flatnonzero((totals >= 2 * _EXPECTED) & (np.arange(len(totals)) != leader))
    if not len(rivals):
        return False
    bound = -special.ndtri(_RISK / 2 / len(scales) / len(rivals))
    for counts, residuals in scales:
        ahead, behind = counts[:, [leader]], counts[:, rivals]
        share, score, variance = ahead / np.maximum(ahead + behind, 1), 0, 0
        for arms, own in (([leader], ahead), (rivals, behind)):
            centred = share - (own * share).sum(0) / own.sum(0)
            score += (residuals[:, arms] * centred).sum(0)
            variance += (own * centred**2).sum(0) * np.maximum(variances[arms], variances @ totals / totals.sum())
        apart = _APART * (behind * share).sum(0) < 1 / (1 / totals[leader] + 1 / totals[rivals])
        apart &= len(counts) <= 8  # in short periods, two small arms seldom meet
        if (apart | ((score**2 > bound**2 * variance) & (variance > 0))).any():
            return True
    return False


def _lift_change(experiment: Experiment, periods: Periods, variances: np.ndarray, leader: int) -> Doubt | None:
    """A lead over some rival that the rows before or after some point plainly lack, as when novelty wears off."""
    totals = experiment.counts
    rivals = np.flatnonzero((totals >= 2 * _EXPECTED) & (np.arange(len(totals)) != leader))
    variances = np.maximum(variances, variances @ totals / totals.sum())
    if not len(rivals) or not variances.all() or totals[leader] < 2 * _EXPECTED:
        return None
    before = periods.counts.cumsum(0)[:-1]
    sides, sums = np.stack([before, totals - before]), periods.residuals.cumsum(0)[:-1]
    means = experiment.means - experiment.means[leader] + np.stack([sums, -sums]) / np.maximum(sides, 1)
    means *= 1 if (experiment.means[leader] >= experiment.means[rivals]).any() else -1  # as where lower is better
    leads, errors = -means[..., rivals] + means[..., [leader]], variances / np.maximum(sides, 1)
    errors = errors[..., rivals] + errors[..., [leader]]
    # Under a constant lift, this is the size of a Brownian bridge.
    bridge = np.abs(leads[0] - leads[1]) * np.sqrt(errors.prod(0) / errors.sum(0)) / errors.sum(0)
    bridge *= (np.minimum(sides[..., rivals], sides[..., [leader]]) >= _EXPECTED).all(0)
    lacking = (leads < 2 * np.sqrt(errors)).any(0) & (bridge == bridge.max(0))
    cut, rival = np.unravel_index((bridge * lacking).argmax(), bridge.shape)
    if not lacking[cut, rival] or bridge[cut, rival] <= _bridge_limit(len(rivals)):
        return None
    return Doubt(
        f"The rewards change along the log, and not alike: the lead of {experiment.names[leader]!r} over "
        f"{experiment.names[rivals[rival]]!r} is {leads[0, cut, rival]:.3g} in the first {before[cut].sum():,.0f} "
        f"observations, and {leads[1, cut, rival]:.3g} in the later ones. The report is on their average; analyse a "
        "steady period.",
        FADING,
    )
