"""A text file, a workbook or a DataFrame, as one kind of table."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .tables import Table, column_positions, read_table


def open_table(
    source: Any, columns: Sequence[str | None], encoding: str = "utf-8-sig", sheet: str | None = None
) -> Table:
    """Only these columns are kept. None stands for one that was not asked for."""
    import pandas as pd

    wanted = [column for column in columns if column is not None]
    if isinstance(source, str | os.PathLike):
        return read_table(source, wanted, encoding, sheet=sheet, narrow=True)
    if not isinstance(source, pd.DataFrame):
        raise TypeError(f"table must be a path or a DataFrame, not a {type(source).__name__}.")
    if source.empty:
        raise ValueError("The DataFrame has no rows; add the data.")
    header = list(map(str, source.columns))
    return _Frame("The DataFrame", ",", column_positions("The DataFrame", header, wanted), header, [], [], source)


@dataclass(frozen=True)
class _Frame(Table):
    frame: Any

    def place(self, row: int) -> str:
        return f"index {self.frame.index[row]}"

    def text(self, column: str) -> list[str]:
        codes, distinct = self._series(column).factorize()
        return np.array([*(str(value).strip() for value in distinct), ""], dtype=object)[codes].tolist()

    def is_numeric(self, column: str) -> bool:
        return self._series(column).dtype.kind in "biuf" or super().is_numeric(column)

    def _readings(self, column: str, marks: str) -> list[np.ndarray]:
        if (series := self._series(column)).dtype.kind not in "biuf":
            return super()._readings(column, marks)
        values = series.to_numpy(float, na_value=np.nan)
        return [np.where(np.isfinite(values), values, np.nan)] * len(marks)

    def _has_point(self, column: str) -> bool:
        return self._series(column).dtype.kind not in "biuf" and super()._has_point(column)

    def _series(self, column: str) -> Any:
        return self.frame.iloc[:, self.positions[column]]
