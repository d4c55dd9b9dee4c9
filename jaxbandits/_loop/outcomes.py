"""Outcomes that come from outside, for the agent and for replay, where the models say what a row holds."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .._core.round import Feedback
from .._core.task import Task
from .._programs.pinning import programs_in
from ..inference.model_rows import Naming, by_name, check_outcome_rows, refuse_unknown


class OutcomeModels:
    """Those among some pinned policies and stopping rules. It is false if there are none."""

    def __init__(self, learners: Any) -> None:
        programs = {program.model.fn: program for program in programs_in(learners) if program.layout}
        self._programs = list(programs.values())
        self.layout = {name: shape for program in self._programs for name, shape in program.layout.items()}

    def __bool__(self) -> bool:
        return bool(self._programs)

    def task(self, task: Task) -> Task:
        has_reward = not self or any(program.structure.has_reward for program in self._programs)
        return dataclasses.replace(task, outcomes=tuple(self.layout.items()), has_reward=has_reward)

    def checked(self, arm: Any, x: Any, reward: Any, naming: Naming) -> tuple[dict[str, np.ndarray], np.ndarray | None]:
        """A column for each outcome, with NaN where it is masked; and the rewards, by the first model that has them."""
        if not self:
            raise TypeError(f"No model here has outcomes, but reward has {list(reward)}; give one reward a row.")
        refuse_unknown(self.layout, given := by_name(self.layout, reward))
        columns: dict[str, np.ndarray] = {}
        rewards = None
        for program in self._programs:
            own = {name: given[name] for name in program.layout if name in given}
            rows, found = check_outcome_rows(program, arm, x if program.num_features else None, own, naming)
            columns |= {name: np.fmax(column, columns.get(name, np.nan)) for name, column in rows.reward.items()}
            rewards = found if rewards is None else rewards
        if rewards is not None and not np.isfinite(rewards).all():
            row = int(np.isfinite(rewards).argmin())
            raise ValueError(
                f"The model makes {naming('reward', row)} {rewards[row]}; correct its formula, or the row."
            )
        return columns, rewards


def width_of(task: Task) -> int:
    """How many numbers a row's outcomes hold."""
    return sum(math.prod(shape) for _, shape in task.outcomes)


def flattened(task: Task, rows: Sequence[Mapping[str, Any] | None]) -> np.ndarray:
    """`[n, width]`, with NaN for an outcome that a row lacks."""
    flat, start = np.full((len(rows), width_of(task)), np.nan), 0
    for name, shape in task.outcomes:
        size, having = math.prod(shape), [place for place, row in enumerate(rows) if row and name in row]
        flat[having, start : start + size] = np.reshape([(rows[place] or {})[name] for place in having], (-1, size))
        start += size
    return flat


def as_feedback(task: Task, number: Any, flat: Any) -> Any:
    """The reward that `learn` takes, for one row or for many."""
    outcomes, start = {}, 0
    for name, shape in task.outcomes:
        outcomes[name] = flat[..., start : start + math.prod(shape)].reshape((*flat.shape[:-1], *shape))
        start += math.prod(shape)
    return Feedback(number, outcomes) if outcomes else number


def as_records(columns: Mapping[str, np.ndarray]) -> list[dict[str, Any]]:
    """A dict of plain numbers for each row, without its masked outcomes."""
    present = (~np.isnan(column.reshape(len(column), -1)).any(1) for column in columns.values())
    rows = zip(
        zip(*(column.tolist() for column in columns.values()), strict=True), zip(*present, strict=True), strict=True
    )
    return [{name: value for name, value, has in zip(columns, *row, strict=True) if has} for row in rows]
