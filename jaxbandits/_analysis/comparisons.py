"""The evidence and intervals of the mixture tests. Each arm is compared with the control, or else with the leader."""

from typing import NamedTuple

import numpy as np

from .._core.text import refusal
from .._sequential.ab_tests import UNUSUAL
from .._sequential.lift_tests import LiftTest, exposure, pair_of
from .._sequential.standings import growth_needed, interval
from .._tables.propensities import plain_label
from . import spreads
from .arguments import Aim
from .choice import choose_method
from .course import Course, Look
from .experiment import Experiment


class Measures(NamedTuple):
    """Of some comparisons, each as the arm less the reference. The ends of an interval are the last axis."""

    lift: np.ndarray
    ends: np.ndarray
    evidence: np.ndarray  # against a lift of 0
    relative: np.ndarray  # `[n, 3]`
    growth: np.ndarray  # until the interval leaves out 0
    first_ends: np.ndarray  # at the first crossing
    wary_ends: np.ndarray  # if an arm whose variance rests on a few rewards borrows the other's


class Comparisons:
    """One experiment. `evidence` and `totals` have an entry for each of the `rivals`, which are the other arms."""

    def __init__(self, experiment: Experiment, split: np.ndarray | None, aim: Aim, delta: float) -> None:
        size = len(experiment.names)
        risk = delta / (size - 1) / (1 if aim.control is not None else size / 2)
        self.aim, self.threshold, self.method = aim, -np.log(risk), choose_method(experiment, split, aim.test, risk)
        self.experiment = self.method.experiment
        self.course = Course(self.experiment, self.method.test, self.method.chances)
        self.reference = self._leader() if aim.control is None else self._control(aim.control)
        self.rivals = [arm for arm in range(size) if arm != self.reference]
        self.tests = [self.method.test.between(arm, self.reference, split) for arm in self.rivals]
        self.totals = np.stack([self.course.totals((arm, self.reference)) for arm in self.rivals], 1)
        self.firsts = [self.first_look([rival], "any") for rival in range(size - 1)]
        self.telling = np.full(size, np.inf)
        if self.method.test.estimates_variances and self.experiment.counts.all():
            self.telling = np.minimum(spreads.telling_counts(self.experiment), spreads.tail_counts(self.experiment))

    def _control(self, name: str) -> int:
        if name not in (names := [plain_label(own) for own in self.experiment.names]):
            raise refusal(
                f"control is {name!r}, but the arms{self.experiment.whose} are {names[:20]}; name one of those."
            )
        return names.index(name)

    def _leader(self) -> int:
        """Weighted means are comparable only within a pair, so each arm challenges the best so far."""
        leader, *others = np.flatnonzero(self.experiment.counts).tolist() or [0]
        for arm in others:
            lift = self.experiment.means[arm] - self.experiment.means[leader]
            if self.method.chances is not None and exposure(pair := pair_of(self.course.totals((arm, leader))[-1])):
                lift = self.method.test.gap(pair)
            leader = arm if self.aim.sign * lift > 0 else leader
        return leader

    def evidence(self, rival: int, totals: np.ndarray, verdict: str) -> np.ndarray:
        """For a verdict on a rival, or for "any", from its `[looks, 2, F]` totals. The opposite one has at most 0."""
        test, pair, sign = self.tests[rival], pair_of(totals), self.aim.sign
        ahead, found = np.asarray(sign * test.gap(pair)), np.asarray(test.evidence(pair, None))
        if verdict != "any":
            return np.where(ahead > 0 if verdict == "better" else ahead < 0, found, np.minimum(found, 0))
        if not (margin := self.aim.margin):
            return found
        return np.where(ahead > -margin, np.maximum(found, test.evidence(pair, np.asarray(-sign * margin))), found)

    def first_look(self, rivals: list[int], verdict: str) -> Look | None:
        """The first at which all of these rivals have the verdict."""

        def weakest(totals: np.ndarray) -> np.ndarray:
            return np.min([self.evidence(rival, totals[:, i], verdict) for i, rival in enumerate(rivals)], 0)

        pairs = [(self.rivals[rival], self.reference) for rival in rivals]
        return self.course.first_look(pairs, weakest, self.threshold)

    def evidence_of_winner(self, totals: np.ndarray) -> np.ndarray:
        """It passes the threshold at those of the `[looks, rivals, 2, F]` that have a winner."""
        if len(self.rivals) == 1:
            return self.tests[0].evidence(pair_of(totals[:, 0]), None)
        better, worse = (
            np.array([self.evidence(rival, totals[:, rival], verdict) for rival in range(len(self.rivals))])
            for verdict in ("better", "worse")
        )
        return worse.min(0) if self.aim.control is None else np.maximum(better.max(0), worse.min(0))

    def met(self) -> np.ndarray:
        """For each rival, whether any row could have gone either to it or to the reference."""
        return (exposure(pair_of(self.totals[-1])) > 0) | (self.method.chances is None)

    def questions(self, rival: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The totals at the latest look, at the first crossing, and with the variances distrusted."""
        latest, first = self.totals[-1, rival], self.firsts[rival]
        wary = latest.copy()
        wary[:, UNUSUAL] = np.minimum(wary[:, UNUSUAL], self.telling[[self.rivals[rival], self.reference]])
        return latest, latest if first is None else first.totals[0], wary


def measure(test: LiftTest, threshold: float, totals: np.ndarray, origins: np.ndarray) -> Measures:
    """`totals` is `[n, 3, 2, F]`, from `questions`."""
    latest, ends = pair_of(totals[:, 0]), np.zeros((len(totals), 3, 2))
    fresh = (totals != totals[:, :1]).any((2, 3)) | (np.arange(3) == 0)
    ends[fresh] = interval(test, pair_of(totals[fresh]), threshold).T
    ends = np.where(fresh[..., None], ends, ends[:, :1])
    growth = growth_needed(lambda more: test.passes(pair_of(more), None, threshold), totals[:, 0])
    relative = test.relative(latest, threshold, origins).T
    return Measures(test.gap(latest), ends[:, 0], test.evidence(latest, None), relative, growth, ends[:, 1], ends[:, 2])
