"""A text file, a workbook, a Parquet file or a DataFrame, as one kind of table."""

import os
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np

from .._core.text import refusal
from .delimited import read_table
from .files import is_parquet, read_parquet
from .headers import column_positions
from .numerals import TYPED
from .tables import NOBODY, Table


def open_table(
    source: Any,
    columns: Sequence[str | None],
    encoding: str = "utf-8-sig",
    sheet: str | None = None,
    *,
    narrow: bool = True,
) -> Table:
    """None stands for a column that was not asked for. With `narrow`, the text of the others need not be kept."""
    import pandas as pd

    wanted, name = [column for column in columns if column is not None], "The DataFrame"
    if isinstance(source, str | os.PathLike):
        if not is_parquet(source) or sheet is not None:
            return read_table(source, wanted, encoding, sheet=sheet, narrow=narrow)
        name, source = Path(source).name, read_parquet(source)
    if not isinstance(source, pd.DataFrame):
        raise TypeError(f"table must be a path or a DataFrame, not a {type(source).__name__}.")
    if source.empty:
        raise refusal(f"{name} has no rows; add the data.")
    header = list(map(str, source.columns))
    header += [str(level) if level is not None and str(level) not in header else "" for level in source.index.names]
    return _Frame(name, ",", column_positions(name, header, wanted), header, [], [], source, typed=True)


@dataclass(frozen=True)
class _Frame(Table):
    """The named levels of its index are columns too, after the others."""

    frame: Any

    def place(self, row: int) -> str:
        return f"index {self.frame.index[row]}"

    def is_numeric(self, column: str) -> bool:
        return self._holds_numbers(column) or super().is_numeric(column)

    def identifiers(self) -> Iterator[tuple[str, np.ndarray]]:
        whole, others = self.with_other_columns()
        for name in others:
            codes, distinct = _factorized(self._series(whole.positions[name]))
            kind = distinct.dtype.kind
            nobody = distinct.isin([0, -1] if kind in "biuf" else [] if kind in "mM" else list(NOBODY))
            yield name, np.where(np.r_[nobody, True][codes], 0, codes + 1)

    def other_cells(self) -> list[list[str]]:
        whole, others = self.with_other_columns()
        columns = list(map(whole.text, others))
        return [[cells[row] for cells in columns] for row in range(len(self.frame))]

    def has_percentages(self, column: str) -> bool:
        return not self._holds_numbers(column) and super().has_percentages(column)

    def _cells(self, column: str) -> list[str]:
        codes, distinct = _factorized(self._series(self.positions[column]))
        texts = [TYPED * isinstance(value, float | np.floating | Decimal) + str(value).strip() for value in distinct]
        return np.array([*texts, ""], dtype=object)[codes].tolist()

    def _is_filled(self, position: int) -> bool:
        return bool(self._series(position).notna().any())

    def _readings(self, column: str, marks: str, whole: bool) -> list[np.ndarray]:
        if not self._holds_numbers(column):
            return super()._readings(column, marks, whole)
        values = self._series(self.positions[column]).to_numpy(float, na_value=np.nan)
        return [np.where(np.isfinite(values), values, np.nan)] * len(marks)

    def _has_point(self, column: str) -> bool:
        return not self._holds_numbers(column) and super()._has_point(column)

    def _holds_numbers(self, column: str) -> bool:
        return self._series(self.positions[column]).dtype.kind in "biuf"

    def _series(self, position: int) -> Any:
        level = position - self.frame.shape[1]
        return self.frame.iloc[:, position] if level < 0 else self.frame.index.get_level_values(level).to_series()


def _factorized(series: Any) -> tuple[np.ndarray, Any]:
    """Each cell's place among the distinct values, or -1 if it is missing or masked."""

    def hashable(cell: Any) -> Any:
        return None if np.ma.is_masked(cell) else cell if isinstance(cell, Hashable) else str(cell)

    try:
        return series.factorize()
    except (TypeError, NotImplementedError):
        return series.astype(object).map(hashable).factorize()
