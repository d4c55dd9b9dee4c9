"""What an agent warns of, and how it keeps from saying the same on every call."""

import warnings
from collections.abc import Collection, Hashable

from .._core.cautions import ExperimentWarning
from .._core.checks import depth_of_caller
from ..inference.diagnostics import warn_of_trouble
from .follower import Follower

_NAMED = 5


def warn(message: str) -> None:
    warnings.warn(message, ExperimentWarning, depth_of_caller())


def named(ids: Collection[int]) -> str:
    first, more = ", ".join(map(str, sorted(ids)[:_NAMED])), len(ids) - _NAMED
    if len(ids) == 1:
        return f"the reward of decision {first}"
    return f"the rewards of decisions {first}" + f" and {more:,} more" * (more > 0)


def warn_of_gaps(left_out: Collection[int]) -> None:
    if left_out:
        warn(
            f"The agent has left out {named(left_out)}, which its model cannot take: impossible under every "
            "parameter tried, or so large that the numbers overflow. history() still has every row; to learn from "
            "all, reopen the agent with a model that allows them and rebuild=True."
        )


class Notices:
    """A trouble is told when it is first met, and again when it has been met 10 times, 100 times, and so on.

    Where warnings are errors, the call that is told raises and is undone. Made again, it goes through.
    """

    def __init__(self) -> None:
        self._told: set[Hashable] = set()
        self._raised: set[Hashable] = set()

    def tell(self, follower: Follower) -> None:
        met = {
            (subject, name, len(str(int(count))))
            for subject, counts in follower.health.troubles.items()
            for name, count in counts.items()
            if count > 0
        }
        lost = {len(follower.left_out)} if follower.left_out else set()
        unruled = {"rule"} if follower.too_hard_for_rule else set()
        found: set[Hashable] = {*met, *lost, *unruled}
        new, self._raised = found - self._told - self._raised, found
        if new & lost:
            warn_of_gaps(follower.left_out)
        if new & unruled:
            warn(
                f"The stopping rule cannot take the reward of decision {follower.too_hard_for_rule}, so verdicts "
                "leave out such rewards, though the policy has learnt them; give a rule that allows them."
            )
        fresh: dict[str, dict[str, int]] = {}
        for subject, name, _ in sorted(met & new):
            fresh.setdefault(subject, {})[name] = 1
        warn_of_trouble(fresh)
        self._told, self._raised = self._told | found, set()
