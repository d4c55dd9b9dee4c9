"""Labels that are probably no arm. One such row is enough to block a verdict, since the winner must beat it too."""

import difflib
import itertools
import re
from collections.abc import Collection, Iterator

import numpy as np

from .._tables.tables import PLACEHOLDERS
from .doubts import Doubt
from .experiment import Experiment

_MOST_COMPARED, _LONGEST_COMPARED = 50, 40  # labels, and their characters
_FEW, _MOST_NAMED = 20, 3


def stray_labels(experiment: Experiment) -> list[Doubt]:
    found: dict[int, str] = {}
    if len(experiment.names) > 2:
        for arm, sign in itertools.chain(_misspelt(experiment), _rare(experiment)):
            found.setdefault(arm, sign)
    return [
        Doubt(
            f"The label {experiment.names[arm]!r} has {experiment.counts[arm]:,.0f} of the observations, {sign}. It "
            "counts as an arm that a winner must beat; if it is a stray, correct or remove its rows."
        )
        for arm, sign in itertools.islice(found.items(), _MOST_NAMED)
    ]


def _misspelt(experiment: Experiment) -> Iterator[tuple[int, str]]:
    names, counts = experiment.names, experiment.counts
    short = [arm for arm in np.argsort(counts).tolist() if len(names[arm]) <= _LONGEST_COMPARED and counts[arm]]
    for rarer, other in itertools.combinations(short if len(short) <= _MOST_COMPARED else [], 2):
        if _alike(names[rarer].casefold(), names[other].casefold(), counts[rarer] / counts[other]):
            yield rarer, f"and is spelled much like {names[other]!r}"


def _alike(rarer: str, other: str, ratio: float) -> bool:
    """The rarer a label is beside the other, the less alike they need be. "Plan A" and "Plan B" are a series."""
    if len({re.sub(r"(?<=\D)[\s_.-]+|[\s_-]+(?=\D)", "", name) for name in (rarer, other)}) == 1:
        return True
    if ratio > 1 / 3 or len(other) < 4 or _in_series((rarer, other)):
        return False
    matcher = difflib.SequenceMatcher(None, rarer, other)
    slips = max(len(rarer), len(other)) - sum(block.size for block in matcher.get_matching_blocks())
    return slips <= 1 or (ratio < 0.02 and matcher.ratio() > 0.7 and not rarer.startswith(other))


def _in_series(names: Collection[str]) -> bool:
    stems = {re.sub(r"\d+|(?<![^\W_])\w(?![^\W_])|[\W_]", "", name) for name in names}
    return len(stems) == 1 or len({name[:-1] for name in names}) == 1


def _rare(experiment: Experiment) -> Iterator[tuple[int, str]]:
    counts, arms = experiment.counts, experiment.arm
    usual = np.median(counts[counts >= _FEW]) if counts.max() >= _FEW else 0
    for arm in np.flatnonzero(counts > 0).tolist():
        if experiment.names[arm] in PLACEHOLDERS and counts[arm] < usual / 5:
            yield arm, "and looks like a missing value"
        elif usual and counts[arm] < np.clip(usual / 50, 2, _FEW):
            # A bandit tries every arm at the start, and soon drops a poor one.
            dropped = experiment.reward is not None and arms is not None and arm in arms[: 10 * len(counts)]
            if not dropped or counts[arm] == 1:
                yield arm, "far fewer than the others"
