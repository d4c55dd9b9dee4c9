"""What the mixture tests return."""

from __future__ import annotations

import textwrap
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from .._core.text import printable
from .._results.figures import NUM_COLOURS, Destination, axes_for, finish, style_of
from .._sequential.lift_tests import LiftTest, pair_of
from .._sequential.standings import interval
from .report import MOST_ARMS_SHOWN, Report, listed

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

_COLUMNS = ["lift", "low", "high", "relative", "relative_low", "relative_high", "verdict"]
_MOST_IN_WORDS = 5


class Crossing(NamedTuple):
    """An arm's first verdict, and after how many observations it came."""

    verdict: str
    observations: int


class Trail(NamedTuple):
    """Each comparison's test, and its `[looks, comparisons, 2, F]` totals along the log."""

    observations: np.ndarray
    totals: np.ndarray
    tests: list[LiftTest]
    origin: float  # what was taken from each reward


@dataclass(frozen=True, eq=False, repr=False)
class LiftReport(Report):
    """A `Report` of the mixture tests, with each arm's lift over the control.

    With a control, the `winner` is the control if every other arm is worse. Otherwise it is the arm with the best lift
    among those that are better, or None.

    Attributes:
        control: Its name, or None. Without one, the `winner` must beat every other arm.
        lower_is_better: Whether a smaller mean wins. A lead is then how much smaller the leader's is.
        margin: How much worse than the control a non-inferior arm may be.
        leads: The estimate of the leader's lead over each arm.
        crossings: For each arm that has had a verdict against the control, or else against the leader, the first such
            `verdict` and its number of `observations`. A warning says if it has lapsed.
        left_out: For an agent's history, how many rows were left out as `"warm_start"` and as `"unanswered"`.
        unit: The column by which the rows were summed, or None. An observation is then one unit.
    """

    control: str | None
    lower_is_better: bool
    margin: float
    leads: np.ndarray
    crossings: dict[str, Crossing]
    left_out: dict[str, int]
    unit: str | None
    _lifts: dict[str, tuple[Any, ...]]
    _trail: Trail
    _is_ratio: bool = False

    @property
    def lifts(self) -> pd.DataFrame:
        """A row for each other arm, with its mean less the control's, that as a fraction, and its verdict.

        The intervals are anytime-valid. Without a control, the lifts are over the leader.
        """
        import pandas as pd

        return pd.DataFrame(list(self._lifts.values()), pd.Index(list(self._lifts), name="arm"), _COLUMNS)

    @property
    def arms(self) -> pd.DataFrame:
        return super().arms.assign(lead=self.leads)

    def to_dict(self) -> dict[str, Any]:
        facts = {name: getattr(self, name) for name in ("control", "lower_is_better", "margin", "unit", "left_out")}
        crossings = {name: own._asdict() for name, own in self.crossings.items()}
        return super().to_dict() | facts | {"lifts": self.lifts.to_dict("index"), "crossings": crossings}

    @property
    def _reference(self) -> str:
        return printable(self.leader if self.control is None else self.control)

    def _ranked(self) -> pd.DataFrame:
        return self.lifts.sort_values("lift", ascending=self.lower_is_better, kind="stable")

    def _brief(self) -> dict[str, Any]:
        name, best = next(self._ranked().iterrows())
        return super()._brief() | {"arm": name} | {own: best[own] for own in ("lift", "low", "high", "verdict")}

    def plot(self, path: Destination = None, *, ax: Axes | None = None, title: str | None = None) -> Axes:
        """Plot each lift along the log, inside its confidence sequence. Of many arms, the best seven are shown.

        Args:
            path: A file to write; its ending picks the format (png, pdf, svg). By default none is written.
            ax: Axes to draw on, in place of a new figure.
            title: A title, as plain text.
        """
        from matplotlib.ticker import EngFormatter

        self._check_history()
        own_figure, ax, (seen, totals, tests, _) = ax is None, axes_for(path, ax), self._trail
        shown, handles, limits = self._ranked().head(NUM_COLOURS), [], [0.0]
        for number, name in enumerate(shown.index):
            place, (colour, dash) = list(self._lifts).index(name), style_of(number)
            test, pair = tests[place], pair_of(totals[1:, place])
            lift, ends = test.gap(pair), interval(test, pair, self.threshold)
            limits += [
                end
                for end in (lift[-1], *ends[:, -1], *ends[:, np.searchsorted(seen[1:], seen[-1] / 6)])
                if np.isfinite(end)
            ]
            marker = "o" if len(lift) < 40 else None
            handles += ax.plot(
                seen[1:], lift, dash, color=colour, linewidth=1.2, marker=marker, markersize=3, label=printable(name)
            )
            far = 1e3 * (np.abs(limits).max() or 1)
            ax.fill_between(
                seen[1:], *np.clip(ends, -far, far), color=colour, alpha=0.18 if len(shown) < 3 else 0.1, linewidth=0
            )
        ax.axhline(0, color="0.2", linewidth=0.8)
        if self.margin:
            limits.append(self.margin if self.lower_is_better else -self.margin)
            handles.append(ax.axhline(limits[-1], color="0.2", linestyle="--", linewidth=0.8, label="Margin"))
        if self.stopped_at is not None:
            handles.append(
                ax.axvline(self.stopped_at, color="0.4", linestyle=":", label=f"Decided at {self.stopped_at:,}")
            )
        room = 0.15 * (np.ptp(limits) or 1)
        ax.set(xlim=(0, max(seen[-1], 1)), ylim=(min(limits) - room, max(limits) + room))
        ax.set_xlabel("Observations" if self.unit is None else "Units")
        ax.set_ylabel(
            f"Lift over {textwrap.shorten(self._reference, 40, placeholder='...')}", parse_math=False, usetex=False
        )
        ax.xaxis.set_major_formatter(EngFormatter(sep=""))
        heading = f"{self.test.capitalize()}, δ = {self.delta:g} ({self.guarantee})"
        heading += "; lower is better" * self.lower_is_better
        return finish(ax, handles, heading, title, path, own_figure=own_figure, loc=None)

    def __repr__(self) -> str:
        lifts = self._ranked()
        parts = [
            [self._decision(lifts), *map(self._lift, lifts.head(_MOST_IN_WORDS).itertuples())],
            *([f"Warning: {printable(caution)}"] for caution in self.warnings),
            [self._table(lifts)],
            [*self._progress(), *self._method()],
        ]
        if self.prior.startswith("the model"):
            parts.append([self._beliefs()])
        return "\n\n".join("\n".join(part) for part in parts)

    def _decision(self, lifts: pd.DataFrame) -> str:
        total, control = f"after {self._counted(self.counts.sum())}", self._reference
        caveat = f", but read the warning{'s' * (len(self.warnings) > 1)} below." if self.warnings else "."
        others = printable(lifts.index[0]) if len(lifts) == 1 else "every other arm"
        better = "lower" if self.lower_is_better else "higher"
        if self.winner is not None:
            rival = others if self.control in (None, self.winner) else control
            return f"Winner: {printable(self.winner)} is better ({better}) than {rival}, {total}{caveat}"
        if self.control is None:
            return f"Not decided yet, {total}: {control} leads, and is not shown to be better than {others}{caveat}"
        if len(close := lifts.index[lifts.verdict == "non-inferior"]):
            are = "is" if len(close) == 1 else "are"
            return f"Non-inferior: {listed(close)} {are} at most {self.margin:g} worse than {control}, {total}{caveat}"
        subject = f"{others} is not shown to be better or worse" if len(lifts) == 1 else "no arm is shown to be better"
        return f"Not decided yet, {total}: {subject} than {control}{caveat}"

    def _counted(self, count: int) -> str:
        return f"{count:,} {'observation' if self.unit is None else 'value'}{'s' * int(count != 1)}" + (
            "" if self.unit is None else f" of {printable(self.unit)}"
        )

    def _lift(self, row: Any) -> str:
        named = f"Lift of {printable(row.Index)} over {self._reference}"
        if np.isnan(row.lift):
            return f"{named}: not known yet."
        relative = (
            ""
            if np.isnan(row.relative)
            else f", or {_span(row.relative, row.relative_low, row.relative_high, 100, '%')}"
        )
        return f"{named}: {_span(row.lift, row.low, row.high)}{relative}."

    def _table(self, lifts: pd.DataFrame) -> str:
        import pandas as pd

        names = [self.leader if self.control is None else self.control, *lifts.index[: MOST_ARMS_SHOWN - 1]]
        arms, digits = self.arms.loc[names], self._digits()
        table = pd.DataFrame(
            {"count": arms["count"].map("{:,}".format), "mean": [_number(mean, digits) for mean in arms["mean"]]}
        )
        for column in ("lift", "low", "high"):
            table[column] = ["-", *(_number(value, 3, "+") for value in lifts[column][: len(names) - 1])]
        table["verdict"] = ["leader" if self.control is None else "control", *lifts.verdict[: len(names) - 1]]
        if self._is_ratio:
            table = table.rename(columns={"mean": "ratio"})
        if self.unit is not None:
            table = table.rename(columns={"count": "units", "mean": "mean per unit"})
        left = len(self.names) - len(names)
        return table.rename(index=printable).rename_axis(None).to_string() + f"\nand {left:,} more arms" * (left > 0)

    def _progress(self) -> list[str]:
        found, lifts, width = [], self.lifts, (self.lifts.high - self.lifts.low).to_numpy()
        raw = self.arms["mean"][lifts.index] - self.arms["mean"][self.leader if self.control is None else self.control]
        if (np.abs(raw - lifts.lift) > width / 10).any():
            found.append("The means are plain averages, which a changing split biases. The lift allows for that.")
        if self.stopped_row is not None:
            found.append(
                f"It could have stopped after {self._counted(self.stopped_at or 0)}, at {printable(self.stopped_row)}."
            )
        elif self.stopped_at is not None:
            found.append(f"The totals of the first {self._counted(self.stopped_at)} would have been enough.")
        for name, (verdict, count) in list(self.crossings.items())[:_MOST_IN_WORDS] if self.winner is None else ():
            found.append(f"The verdict on {printable(name)} was first {verdict} after {self._counted(count)}.")
        if self.winner not in (None, self.control) and (close := set(self.names) - {self.winner, *self.ruled_out}):
            found.append(f"{printable(self.leader)} is not shown to be better than {listed(sorted(close))}.")
        if self.winner is None and self.more_needed:
            more = self._counted(self.more_needed).replace(" ", " more ", 1)
            found.append(f"If the lift so far is the true one, a winner needs about {more}.")
        if any(self.left_out.values()):
            found.append(
                f"Left out of the history: {self.left_out['warm_start']:,} rows of a warm start, and "
                f"{self.left_out['unanswered']:,} decisions from the first unanswered one on."
            )
        return found

    def _method(self) -> list[str]:
        text = (
            f"{self.test.capitalize()}, with {100 * (1 - self.delta):.10g}% intervals that hold at every look; "
            f"{self.guarantee}: {self.guarantee_note}"
        )
        return textwrap.wrap(text, 110)


def _number(value: float, digits: int, sign: str = "") -> str:
    return "n/a" if np.isnan(value) else f"{value:{sign}.{digits}g}"


def _span(value: float, low: float, high: float, scale: float = 1, unit: str = "") -> str:
    """An estimate and its interval, all to the place of the interval's third digit."""
    if not np.isfinite(low) and not np.isfinite(high):
        return f"{scale * value:+.3g}{unit} (no interval yet)"
    size = scale * (high - low if np.isfinite(high - low) else abs(value - low) or 1)
    places = int(np.clip(2 - np.floor(np.log10(size)), 0, 15)) if size > 0 else 3
    shown = [f"{scale * own:+,.{places}f}{unit * bool(np.isfinite(own))}" for own in (value, low, high)]
    return "{} ({} to {})".format(*shown)
