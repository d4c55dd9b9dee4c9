"""What an identification study returns."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from .._core.checks import one_of
from .._core.text import printable
from .by_key import ByKey
from .identification_plots import PLOTS
from .intervals import exact_interval, mean_interval
from .regret import Path, trouble_lines
from .storage import write_results

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

_SHOWN = ["guarantee", "pulls", "stderr", "at_least", "unfinished", "error_rate", "error_low", "error_high", "ratio"]


def _arms_in(answer: np.ndarray) -> tuple[int, ...]:
    return tuple(answer[answer >= 0].tolist())


class _Report:
    """What one result and several can both do."""

    def _results(self) -> Mapping[Any, Identification]:
        raise NotImplementedError

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """A row for each strategy, and for each of its delta or budgets.

        `pulls` is the mean stopping time, with its `stderr` and its Student interval from `low` to `high`. With any
        `unfinished` runs it is NaN, and `at_least` counts them at `max_steps`. `errors` are runs that stopped with a
        wrong answer. `error_low` to `error_high` is Clopper and Pearson's exact interval, whose upper end supposes
        that every unfinished run would err. `ratio` is `pulls` over `lower_bound`.

        Args:
            level: The confidence level of the intervals.
        """
        import pandas as pd

        found = list(self._results().values())
        frame = pd.DataFrame(
            [each._row(level) for each in found], pd.Index([each.name for each in found], name="strategy")
        )
        names = list(dict.fromkeys(each.level_name for each in found if each.level_name))
        return frame[names + [column for column in frame if column not in names]]

    def to_pandas(self) -> pd.DataFrame:
        """A row for each strategy, level and run. `answer` is an arm, or a tuple of them."""
        import pandas as pd

        frames = []
        for found in self._results().values():
            answer = found.answer[:, 0] if found.answer.shape[1] == 1 else list(map(_arms_in, found.answer))
            columns = {name: getattr(found, name) for name in ("stopping_time", "stopped", "correct", "simple_regret")}
            head = {"strategy": found.name, **found._level(), "run": np.arange(len(answer))}
            frames.append(pd.DataFrame(head | columns | {"answer": answer}))
        return pd.concat(frames, ignore_index=True)

    def plot(
        self, path: Path | None = None, *, kind: str | None = None, ax: Axes | None = None, title: str | None = None
    ) -> Axes:
        """Draw one of three plots.

        Args:
            path: A file to write; its ending picks the format (png, pdf, svg).
            kind: "times" for the stopping times, beside the lower bound; "errors" for the error rate, on a log
                scale, against the mean pulls; "allocation" for each arm's share of the pulls, beside w*. The default
                is "errors" for fixed budgets, and otherwise "times".
            ax: Axes to draw on, in place of a new figure.
            title: Plain text.
        """
        found = list(self._results().values())
        default = "errors" if all(each.level_name == "budget" for each in found) else "times"
        return PLOTS[one_of("kind", default if kind is None else kind, PLOTS)](found, path, ax, title)

    def save(self, path: Path) -> None:
        """Write a versioned file, with the settings and no pickle, that `jb.load` reads back.

        Args:
            path: The file to write.
        """
        write_results(
            path, "identifications" if isinstance(self, Identifications) else "identification", self._results()
        )

    def __repr__(self) -> str:
        found, table = list(self._results().values()), self.summary().rename(index=printable)
        shown = [name for name in _SHOWN if table[name].notna().any()]
        if not table["unfinished"].any():
            shown = [name for name in shown if name not in ("at_least", "unfinished")]
        table = table[[*table.columns[: table.columns.get_loc("guarantee")], *shown]]
        notes = dict.fromkeys(printable(f"{each.guarantee}: {each.guarantee_note}") for each in found)
        troubles = trouble_lines({each.label: each.diagnostics for each in found})
        asked = {each.name: each.settings.get("question") for each in found}
        questions = [printable(f"{name} finds {question}.") for name, question in asked.items() if question]
        return "\n".join([table.to_string(float_format="{:.6g}".format), *questions, *notes, *troubles])


@dataclass(frozen=True, eq=False, repr=False)
class Identification(_Report):
    """The runs of one strategy, at one delta or budget.

    Attributes:
        name: The strategy's name.
        stopping_time: `[runs]`, in pulls. It is `max_steps` for an unfinished run.
        stopped: `[runs]`, false for an unfinished run.
        correct: `[runs]`, whether it stopped with an answer that its question takes for right.
        answer: `[runs, top]`, in the order of the arms' numbers; or where answers differ in size, `[runs, K]`, padded
            with -1. For an unfinished run, its last best guess.
        pulls: `[runs, K]`, how often each arm was played.
        simple_regret: `[runs]`, the mean of the best `top` arms less that of the answer. For `Closest` it is how much
            further the answer is from the target, and for other questions it is NaN.
        guarantee: "proven", "asymptotic", "bayesian" or "heuristic", for these arms and this policy.
        guarantee_note: What that promises, or why it promises nothing.
        level_name: "delta", "budget", "loss", or None.
        level: Its value.
        lower_bound: `jb.bounds.pulls_needed`, or NaN where that does not apply.
        optimal_weights: `[K]`, w*; empty where it does not apply.
        rounds_played: What the study cost, with idle places in its batches. Levels that share runs share it.
        settings: The environment, policy, stopping rule, seed and versions, as plain values.
        diagnostics: `[runs]` each: how an approximate posterior fared. Empty for an exact one.
        recorded: What `record=` returned, with each array as `[runs, ...]`. Without it, an empty dict.
    """

    name: str
    stopping_time: np.ndarray
    stopped: np.ndarray
    correct: np.ndarray
    answer: np.ndarray
    pulls: np.ndarray
    simple_regret: np.ndarray
    guarantee: str
    guarantee_note: str
    level_name: str | None
    level: float | None
    lower_bound: float
    optimal_weights: np.ndarray
    rounds_played: int
    settings: dict[str, Any]
    diagnostics: dict[str, np.ndarray]
    recorded: Any = field(default_factory=dict, kw_only=True)

    @property
    def allocation(self) -> np.ndarray:
        """`[K]`, each arm's share of the pulls of all runs."""
        return self.pulls.sum(0, dtype=np.int64) / self.pulls.sum(dtype=np.int64)

    @property
    def selected(self) -> np.ndarray:
        """`[runs, K]`, whether each arm is in the answer."""
        found = np.zeros((len(self.answer), self.pulls.shape[1] + 1), bool)
        np.put_along_axis(found, self.answer, True, 1)
        return found[:, :-1]

    def commonest_answer(self) -> tuple[tuple[int, ...], float]:
        """The answer that most runs stopped with, and their share of all runs. That is 0 if none stopped."""
        answers, counts = np.unique(self.answer[self.stopped], axis=0, return_counts=True)
        if not len(counts):
            return (), 0.0
        return _arms_in(answers[counts.argmax()]), int(counts.max()) / len(self.stopped)

    @property
    def label(self) -> str:
        """The name, with the level."""
        return self.name if self.level is None else f"{self.name} ({self.level_name} {self.level:,.10g})"

    def _results(self) -> Mapping[Any, Identification]:
        return {self.name: self}

    def _level(self) -> dict[str, Any]:
        return {} if self.level_name is None else {self.level_name: self.level}

    def _row(self, level: float) -> dict[str, Any]:
        num_runs, unfinished = len(self.stopped), int((~self.stopped).sum())
        errors, times = int((self.stopped & ~self.correct).sum()), np.where(self.stopped, self.stopping_time, math.nan)
        mean = mean_interval(times, level).named("pulls")
        ranks = np.ceil(np.array([0.05, 0.5, 0.95]) * num_runs).astype(int) - 1  # unfinished runs sort last, as NaN
        return {
            **self._level(),
            "guarantee": self.guarantee,
            **mean,
            **dict(zip(("q05", "median", "q95"), np.sort(times)[ranks].tolist(), strict=True)),
            "at_least": float(self.stopping_time.mean()),
            "unfinished": unfinished,
            "errors": errors,
            "error_rate": errors / num_runs,
            "error_low": exact_interval(errors, num_runs, level)[0],
            "error_high": exact_interval(errors + unfinished, num_runs, level)[1],
            "simple_regret": math.nan if unfinished else float(self.simple_regret.mean(dtype=float)),
            "lower_bound": self.lower_bound,
            "ratio": mean["pulls"] / self.lower_bound if self.lower_bound > 0 else math.nan,
            "num_runs": num_runs,
        }


class Identifications(_Report, ByKey[Identification]):
    """Several results, whose runs i met the same problem and reward stream.

    From `identify`, the keys are the levels in the strategy's list. From `compare`, they are the names, or
    `(name, level)` for a strategy with a list.

    Args:
        results: Each `Identification`, by its key.
    """

    def _results(self) -> Mapping[Any, Identification]:
        return self

    def __repr__(self) -> str:
        paired = self.differences().drop(columns="stderr").dropna(axis=1, how="all")
        if len(kinds := {found.level_name for found in self.values()} - {None}) == 1:
            paired = paired.rename(columns={"level": kinds.pop()})
        if paired.empty:
            return super().__repr__()
        names = {"strategy": printable, "baseline": printable}
        table = paired.to_string(index=False, float_format="{:.5g}".format, formatters=names)
        return f"{super().__repr__()}\n\n{table}"

    def differences(self, baseline: str | None = None, level: float = 0.95) -> pd.DataFrame:
        """Paired differences, `strategy` less `baseline`, at each level that both have or where each has only one.

        `difference` is in stopping time, and is NaN if either has unfinished runs. `error_difference` is in the
        error rate.

        Args:
            baseline: The name to set the others against. By default, every pair is given.
            level: The level of each Student interval, `low` to `high`. They are not adjusted for their number.
        """
        import pandas as pd

        names = [found.name for found in self.values()]
        if baseline is not None and baseline not in names:
            raise ValueError(f"There is no strategy named {baseline!r}; choose one of {list(dict.fromkeys(names))}.")
        rows = []
        for first, second in (itertools.combinations if baseline is None else itertools.permutations)(self.values(), 2):
            alike = first._level() == second._level()
            if first.name == second.name or baseline not in (None, first.name):
                continue
            if alike or names.count(first.name) == names.count(second.name) == 1:
                done = np.where(first.stopped & second.stopped, 1, math.nan)
                times = mean_interval(done * second.stopping_time - first.stopping_time, level).named("difference")
                errors = mean_interval(done * first.correct - second.correct, level)
                row = {"strategy": second.name, "baseline": first.name, "level": first.level if alike else None}
                rows.append(
                    row | times | {"error_difference": float(errors.mean), "error_stderr": float(errors.stderr)}
                )
        columns = ["strategy", "baseline", "level", "difference", "stderr", "low", "high"]
        return pd.DataFrame(rows, columns=[*columns, "error_difference", "error_stderr"])
