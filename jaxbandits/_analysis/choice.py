"""Which mixture test an experiment gets, and what its design then gives cause to doubt."""

import dataclasses
from typing import NamedTuple

import numpy as np

from .._core.text import refusal
from .._sequential.lift_tests import Bets, LiftTest, NormalMixture, Tilts
from .._sequential.order import clumps, disorder
from .assignment import Chances, follows_itself, strayed
from .doubts import Doubt
from .experiment import Experiment
from .periods import FADING, DesignReview, review_history

_LEAST_SHARED = 0.5  # of the observations, in periods that have several arms


class Method(NamedTuple):
    """`experiment` has the rows in the order in which they are tested."""

    experiment: Experiment
    test: LiftTest
    chances: Chances | None  # by which the test weighs the rows
    split: np.ndarray | None
    in_order: bool = True


def choose_method(experiment: Experiment, split: np.ndarray | None, asked: str, delta: float) -> Method:
    """Bets where they apply, else tilts for rewards of 0 or 1, else the normal mixture. `delta` is one comparison's."""
    chances, reward = experiment.chances, experiment.reward
    bounded = experiment.binary or (
        reward is not None and experiment.ratio is None and reward.min() >= 0 and reward.max() <= 1
    )
    if asked in ("tilts", "bets") and not bounded:
        raise ValueError(f'test="{asked}" needs rewards from 0 to 1, and no denominator; use test="mixture".')
    if asked == "tilts" and chances is not None:
        raise ValueError('test="tilts" cannot use propensities or periods; leave them out, or use test="mixture".')
    known = chances or (None if split is None else Chances(split[None]))
    if asked == "bets" and known is None:
        raise ValueError('test="bets" needs the chances of assignment; give split, propensity or period.')
    in_order = known is None or _is_in_order(experiment, known)
    in_turn = in_order and (reward is not None or experiment.times is not None)
    if asked == "bets" or (asked == "mixture" and bounded and known is not None and (chances is not None or in_turn)):
        if not in_order:
            assert experiment.arm is not None and known is not None
            order = np.random.default_rng(0).permutation(len(experiment.arm))
            experiment, known = dataclasses.replace(experiment.at(order), times=None), known.at(order)
        return Method(experiment, Bets(), known, split, in_order)
    if asked == "tilts" or (asked == "mixture" and experiment.binary):
        return Method(experiment, Tilts(), None, split)
    return Method(experiment, NormalMixture(delta, chances is not None), chances, split, in_order or chances is None)


def _is_in_order(experiment: Experiment, chances: Chances) -> bool:
    """Whether the rows could be in the order in which they were assigned."""
    arm, reward = experiment.arm, experiment.reward
    if arm is None or reward is None or chances.observed or not len(arm):
        return True
    runs = clumps(arm, chances.table[0]) if len(chances.table) == 1 else follows_itself(arm, chances)
    return not runs and disorder(arm, reward) != "sorted"


def review_design(method: Method, leader: int) -> DesignReview:
    """A test that weighs the rows allows for drift, but rests on its propensities."""
    experiment, chances, names = method.experiment, method.chances, method.experiment.names
    assert experiment.arm is not None
    if not len(experiment.arm):
        return DesignReview([], False, True)
    if experiment.chances is None and method.in_order:
        # Users who came early have had longer to add to their totals, so a lift may well seem to fade.
        found = review_history(
            experiment, method.split, leader, not method.test.needs_fixed_split, not experiment.summed
        )
        found = found._replace(in_order=found.in_order or any(doubt.voids == FADING for doubt in found.doubts))
        if chances is None:
            return found
        doubts = [doubt._replace(voids=None) if doubt.voids == FADING else doubt for doubt in found.doubts]
        return DesignReview(doubts, False, found.in_order)
    assert chances is not None
    counts = None if experiment.batches is None else experiment.batches.counts
    timed = method.in_order and (counts is None or experiment.times is not None)
    times = experiment.times if timed else np.zeros(len(experiment.arm))
    doubts = list(strayed(names, experiment.arm, counts, chances, times))
    if not method.in_order and not doubts:
        doubts.append(
            Doubt(
                "The rows seem to be sorted by arm or by reward, or a user's repeated rows lie together, so their "
                "order was not used; order them by time, or name a column with --time or time=.",
                "The rows are not in the order in which they were assigned." if isinstance(method.test, Bets) else None,
            )
        )
    shared = np.average(chances.of(experiment.arm, np.arange(len(experiment.arm))) < 1, weights=counts)
    if chances.observed and not shared:
        raise refusal("No period has more than one arm, so none can be compared; name longer periods, such as days.")
    if shared < _LEAST_SHARED and not experiment.estimated:
        cause = "are in a period that has several arms" if chances.observed else "could have gone to another arm"
        fix = (
            "if the arms ran side by side, name longer periods"
            if chances.observed
            else "if the means are constant, leave the propensities out"
        )
        doubts.append(Doubt(f"Only {shared:.0%} of the observations {cause}, and the others count for nothing; {fix}."))
    return DesignReview(doubts, False, method.in_order)
