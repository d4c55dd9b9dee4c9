"""From a table, and the names of its columns, to experiments."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from .._core.text import refusal
from .._tables.dates import is_dated, read_times
from .._tables.history import HISTORY_COLUMNS, FairDecisions, is_history, read_history, stored_chances
from .._tables.log import bounded, in_time_order, read_observations, refuse
from .._tables.propensities import check_every_arm, columns_by_arm, propensity_columns
from .._tables.sources import open_table
from .._tables.tables import Table
from .assignment import Chances, from_shown, observed_shares
from .doubts import Doubt
from .experiment import Experiment, from_log
from .summaries import from_summaries
from .units import of_units, repeated_units

_ROWS = "rows"  # a denominator of 1 in every row, unless the table has such a column
_SUMMARIES = ({"successes"}, {"mean", "sd"}, {"total", "squares"})


@dataclasses.dataclass(frozen=True)
class Source:
    """Those of `analyze`'s arguments that say what is in the table. `moments` holds the columns of summaries."""

    arm: str
    reward: str | None
    time: str | None
    by: str | None
    trials: str | None
    moments: dict[str, str]
    unit: str | None
    denominator: str | None
    propensity: Any
    period: str | None
    encoding: str
    decimal: str | None
    date_order: str | None
    sheet: str | None

    def read(self, given: Any, mixture: bool, history_chances: bool) -> tuple[Table, dict[Any, Experiment]]:
        """`mixture` says whether it is for those tests, and `history_chances` whether an agent's are used."""
        of_rows = self.denominator == _ROWS
        others = [
            self.time,
            self.by,
            self.unit,
            None if of_rows else self.denominator,
            *propensity_columns(self.propensity),
        ]
        others += [self.period] * (self.period not in (self.time, self.unit))
        history = None
        if self.moments or self.trials is not None:
            table, periods, experiments = self._summaries(given, others)
        else:
            reward = "reward" if self.reward is None else self.reward
            optional = [*HISTORY_COLUMNS, [_ROWS] * of_rows]
            table = open_table(given, [self.arm, reward, *others], self.encoding, self.sheet, optional=optional)
            periods = self._periods(table)
            if mixture or (is_history(table) and not table.filled(reward).all()):
                history = read_history(table, reward, self.decimal, not mixture)
            experiments = self._logs(table, reward, history, mixture, periods)
        stored = history is not None and history.random and history_chances and self.period is None
        columns = propensity_columns(self.propensity) or ["probability"] * stored
        chances = {column: table.numbers([column], self.decimal, gaps=True)[:, 0] for column in columns}
        for key, each in experiments.items():
            if periods is not None or chances:
                experiments[key] = each = self._assigned(table, each, periods, chances, history)
            if history is not None:
                experiments[key] = _of_history(each, history, mixture)
        return table, experiments

    def _summaries(self, given: Any, others: list[str | None]) -> tuple[Table, Any, dict[Any, Experiment]]:
        if self.trials is None or set(self.moments) not in _SUMMARIES or self.reward is not None:
            raise ValueError(
                "Rows of summaries need trials, with successes, or mean and sd, or total and squares; give one of "
                "those sets, and no reward. Rates such as 10% go in successes."
            )
        for name in ("unit", "denominator"):
            if getattr(self, name) is not None:
                raise ValueError(
                    f"{name} needs a row for each observation, not summaries; give the log, or leave it out."
                )
        columns = [self.arm, self.trials, *self.moments.values(), *others]
        table = open_table(given, columns, self.encoding, self.sheet, narrow=False)
        periods = self._periods(table)
        times = periods if self.time is None else read_times(table, self.time, self.decimal, self.date_order)
        return table, periods, from_summaries(table, self.arm, self.trials, self.moments, self.by, times, self.decimal)

    def _logs(
        self, table: Table, reward: str, history: FairDecisions | None, mixture: bool, periods: Any
    ) -> dict[Any, Experiment]:
        rows = None if history is None else history.rows
        log = read_observations(table, self.arm, reward, self.time, self.decimal, self.date_order, rows)
        found = from_log(table, log, self.by, every_arm=mixture and history is not None and self.by is None)
        del log
        if self.unit is not None or self.denominator is not None:
            sizes = self._sizes(table, rows)
            ids = None if self.unit is None else table.identities(self.unit)
            if ids is not None and periods is not None and self.time is None:
                found = {key: self._by_period(table, each, ids, periods) for key, each in found.items()}
            found = {key: of_units(table, each, self.unit, ids, sizes) for key, each in found.items()}
            binary = all(each.binary for each in found.values())
            found = {key: dataclasses.replace(each, binary=binary) for key, each in found.items()}
        doubts = repeated_units(table, found.values())
        return {key: each.doubting(*own) for (key, each), own in zip(found.items(), doubts, strict=True)}

    def _sizes(self, table: Table, rows: np.ndarray | None) -> np.ndarray | None:
        if self.denominator is None:
            return None
        if self.denominator not in table.positions:
            return np.ones(len(table))
        sizes = bounded(table, self.denominator, self.decimal, rows=rows)
        refuse(table, sizes < 0, f"{self.denominator} is negative, which no denominator can be; correct the row")
        return sizes

    def _by_period(self, table: Table, each: Experiment, ids: np.ndarray, periods: np.ndarray) -> Experiment:
        """A unit belongs to the first of its periods, in which it was assigned."""
        import pandas as pd

        if (
            not self._has_ordered_periods(table)
            and pd.Series(periods[each.rows]).groupby(ids[each.rows]).nunique().max() > 1
        ):
            raise refusal(
                f"A {self.unit} has rows in several periods, and the names in {self.period} do not say which came "
                "first; name a time too, or give the periods as dates or numbers."
            )
        return each.at(np.argsort(periods[each.rows], kind="stable"))

    def _has_ordered_periods(self, table: Table) -> bool:
        return self.period is not None and (table.is_numeric(self.period) or is_dated(table, self.period))

    def _periods(self, table: Table) -> np.ndarray | None:
        """Numbers that sort them. Those that are only names are taken in the order in which they first appear."""
        import pandas as pd

        if self.period is None:
            return None
        if self._has_ordered_periods(table):
            return read_times(table, self.period, self.decimal, self.date_order)
        return pd.factorize(table.labels(self.period)[1])[0]

    def _assigned(
        self,
        table: Table,
        each: Experiment,
        periods: np.ndarray | None,
        columns: dict[str, np.ndarray],
        history: FairDecisions | None,
    ) -> Experiment:
        """The experiment with its propensities. Where no time orders its rows, the periods do."""
        import pandas as pd

        period = None if periods is None else pd.factorize(periods[each.rows], sort=self.time is None)[0]
        if period is not None and (not columns or each.times is None):
            shuffled = bool(columns) and each.reward is not None
            order = in_time_order(period, each.arm, each.reward) if shuffled else np.argsort(period, kind="stable")
            each = dataclasses.replace(each.at(order), times=(period := period[order]))
        assert each.arm is not None and each.rows is not None
        arm, rows, num_arms = each.arm, each.rows, len(each.names)
        if not columns:
            assert period is not None
            counts = None if each.batches is None else each.batches.counts
            return dataclasses.replace(each, chances=observed_shares(arm, counts, period, num_arms))
        if each.batches is not None and each.times is None and len(arm) > num_arms:
            raise ValueError("Summaries with propensities need the order of their rows; name a time or a period.")
        if isinstance(self.propensity, Mapping):
            every: np.ndarray | None = np.stack(
                [columns[own][rows] for own in columns_by_arm(self.propensity, each.names)], 1
            )
        elif history is not None and list(columns) == ["probability"]:
            every = stored_chances(table, rows, each.names)
            if every is None and num_arms > 2 and self.propensity is None:
                return each
        else:
            every = None
        if every is not None:
            every = check_every_arm(table, every, arm, rows)
            return dataclasses.replace(each, chances=Chances(every / every.sum(1, keepdims=True)))
        if period is None and each.times is not None and num_arms > 2:
            period = pd.factorize(each.times)[0]
        ((column, shown),) = columns.items()
        return dataclasses.replace(each, chances=from_shown(table, column, shown[rows], arm, rows, period, num_arms))


def _of_history(each: Experiment, history: FairDecisions, mixture: bool) -> Experiment:
    each = dataclasses.replace(each, left_out=history.left_out, estimated=history.estimated)
    if not mixture:
        count = history.left_out["unanswered"]
        return each.doubting(Doubt(f"The last {count:,} decisions, from the first that has no reward, were left out."))
    if not history.missing:
        return each
    return each.doubting(
        Doubt(
            f"The history lacks {history.missing:,} of its decisions. If they were dropped for having no reward yet, "
            "the others are a biased sample; give the whole history.",
            "Some decisions are missing from the history.",
        )
    )
