"""The plan of an experiment, as `plan` returns it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False, repr=False)
class Design:
    """The sizes of an experiment, in observations of all arms together.

    Attributes:
        means: The expected means.
        delta: The risk of naming a wrong winner, or any winner of equal arms.
        power: The chance of finding the best arm, for which `fixed_horizon` is sized.
        expected_lift: The lift that the normal mixture over the lift is tuned to: the one given, or else the least gap.
        best_split: The shares w* that find the best arm soonest.
        split: The shares for which the sizes are given.
        fixed_horizon: The size of a two-sided z-test that is looked at once, with the given `power`.
        lower_bound: No test that names a wrong winner with risk at most delta takes fewer on average.
        lengths: For each sequential test of `jb.analyze`, by name, the length of each simulated experiment.
        guarantees: The kind of each.
        daily_traffic: The observations that a day brings, or None.
        control: The control's place among the means, or None.
    """

    means: np.ndarray
    delta: float
    power: float
    expected_lift: float
    best_split: np.ndarray
    split: np.ndarray
    fixed_horizon: int
    lower_bound: float
    lengths: dict[str, np.ndarray]
    guarantees: dict[str, str]
    daily_traffic: float | None = None
    control: int | None = None

    def summary(self) -> pd.DataFrame:
        """A row for each approach. `at_power` is the size by which that share of experiments has a verdict.

        Given the daily traffic, `days` is how many whole days that takes.
        """
        import pandas as pd

        rows: dict[str, dict[str, Any]] = {
            "lower bound, at any split": {"guarantee": "", "mean": self.lower_bound},
            "fixed horizon, one look": {
                "guarantee": "asymptotic",
                "mean": self.fixed_horizon,
                "at_power": self.fixed_horizon,
            },
        }
        for name, lengths in self.lengths.items():
            points = np.quantile(lengths, [0.05, 0.5, self.power, 0.95])
            own = {"mean": lengths.mean(), "stderr": lengths.std() / len(lengths) ** 0.5}
            rows[name] = (
                {"guarantee": self.guarantees[name]}
                | own
                | dict(zip(("q05", "median", "at_power", "q95"), points, strict=True))
            )
        columns = ["guarantee", "mean", "stderr", "q05", "median", "at_power", "q95"]
        table = pd.DataFrame.from_dict(rows, orient="index").reindex(columns=columns).rename_axis("approach")
        return table if self.daily_traffic is None else table.assign(days=np.ceil(table.at_power / self.daily_traffic))

    def __repr__(self) -> str:
        def listed(shares: np.ndarray) -> str:
            return ", ".join(f"{share:.1%}" for share in shares)

        table = self.summary().rename_axis(None).rename(columns={"at_power": f"q{100 * self.power:.0f} (power)"})
        used = "" if np.array_equal(self.split, self.best_split) else f"; the sizes are for {listed(self.split)}"
        runs = len(next(iter(self.lengths.values())))
        tuned = any("over the lift" in name for name in self.lengths)
        notes = f"; the mixture expects a lift of {self.expected_lift:.4g}" * tuned
        if len(self.means) > 2:
            notes += ".\nEach ends when " + (
                "one arm beats every other" if self.control is None else "an arm beats the control, or all lose to it"
            )
        if self.daily_traffic is not None:
            notes += f".\nThe days are for that power, at {self.daily_traffic:,.10g} a day"
        return (
            f"Means {', '.join(f'{mean:.15g}' for mean in self.means)}; delta {self.delta:g}.\n"
            f"Best split: {listed(self.best_split)}{used}.\n"
            f"Observations in all. The last rows are sequential tests, over {runs:,} simulated experiments{notes}.\n\n"
            + table.to_string(float_format="{:,.0f}".format, na_rep="")
        )
