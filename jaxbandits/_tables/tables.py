"""A table's cells as labels and numbers."""

import itertools
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from .._core.text import refusal
from .numerals import CURRENCIES, TYPED, parse_numbers

TOTAL = re.compile(r"\b(sub)?(totals?|totale?|sum|summe|gesamt|all|overall|combined|average|mean)\b", re.IGNORECASE)
# What stands where a value is not known.
PLACEHOLDERS = frozenset(
    spell(word)
    for word in ("", "-", "?", "na", "n/a", "#n/a", "nan", "null", "\\n", "none", "undefined", "unknown", "(not set)")
    for spell in (str.lower, str.upper, str.title)
) | {"NaN"}
NOBODY = PLACEHOLDERS | {"0", "-1", "anonymous", "Anonymous", "guest", "Guest"}


@dataclass(frozen=True)
class Table:
    """The rows below a header, as text.

    Attributes:
        source: The file's name, for messages.
        separator: What separates its cells.
        positions: Where each column that was asked for is.
        header: The names of all its columns.
        rows: Every row that is not empty, with its cells stripped.
        lines: The line of the file on which each row starts.
        typed: Whether cells that were stored as numbers are marked so, as a workbook's are.
        dropped: For columns that were not kept, a hash of each cell.
    """

    source: str
    separator: str
    positions: dict[str, int]
    header: list[str]
    rows: list[tuple[str, ...]]
    lines: Sequence[int]
    typed: bool = field(default=False, kw_only=True)
    dropped: dict[str, np.ndarray] = field(default_factory=dict, kw_only=True)

    def text(self, column: str) -> list[str]:
        cells = self._cells(column)
        return [cell.removeprefix(TYPED) for cell in cells] if self.typed else cells

    def _cells(self, column: str) -> list[str]:
        position = self.positions[column]
        return [row[position] if position < len(row) else "" for row in self.rows]

    def place(self, row: int) -> str:
        return f"line {self.lines[row]}"

    def error(self, row: int, problem: str) -> ValueError:
        return refusal(f"{self.source}, {self.place(row)}: {problem}.")

    def names(self, column: str, allow_empty: bool = False) -> list[str]:
        """A column of text that sorts the rows into groups. Unicode's two forms of an accent are one."""
        cells = self.text(column)
        first: dict[str, str] = {}
        respelled: dict[str, str] = {}
        for cell in dict.fromkeys(cells):
            if not cell and not allow_empty:
                raise self.error(cells.index(cell), f"{column} is empty; fill the cell or remove the row")
            if (other := first.setdefault(_outline(cell), cell)) == cell:
                continue
            if (composed := unicodedata.normalize("NFC", cell)) != unicodedata.normalize("NFC", other):
                raise self.error(
                    cells.index(cell), f"{cell!r} and {other!r} may be one {column} or two; spell them alike, or apart"
                )
            respelled |= {cell: composed, other: composed}
        return [respelled.get(cell, cell) for cell in cells] if respelled else cells

    def with_other_columns(self) -> tuple["Table", list[str]]:
        """The table with every column that has a name and a value, and those that were not asked for."""
        others: dict[str, int] = {}
        for position, name in enumerate(self.header):
            if name and position not in self.positions.values() and self._is_filled(position):
                others[f"{name} (column {position + 1})" if name in others | self.positions else name] = position
        return replace(self, positions=self.positions | others), list(others)

    def other_cells(self) -> list[list[str]]:
        """Each row's cells in the columns that were not asked for, named or not."""
        return [[cell for i, cell in enumerate(row) if i not in self.positions.values()] for row in self.rows]

    def _is_filled(self, position: int) -> bool:
        return any("".join(row[position:][:1]) for row in self.rows)

    def identifiers(self) -> Iterator[tuple[str, np.ndarray]]:
        """Each column that was not asked for, as numbers that are equal where its cells are, and 0 for nobody.

        Those of a very large file cover only its first rows.
        """
        for name, hashes in self.dropped.items():
            yield name, np.where(np.isin(hashes, list(map(hash, NOBODY))), 0, hashes)

    def has_percentages(self, column: str) -> bool:
        return any("%" in cell for cell in set(self.text(column)))

    def is_numeric(self, column: str) -> bool:
        """Whether most of its distinct values are numbers, so that any other is a fault and not a category."""
        sample = itertools.islice(dict.fromkeys(self._cells(column)), 10_000)
        distinct = [cell.strip(f"% {CURRENCIES}") for cell in sample]
        return bool(np.isfinite([parse_numbers(distinct, mark) for mark in ".,"]).any(0).mean() > 0.5)

    def counts(self, columns: Sequence[str], decimal: str | None = None) -> np.ndarray:
        return self.numbers(columns, decimal, whole=True)

    def numbers(
        self, columns: Sequence[str], decimal: str | None = None, whole: bool = False, gaps: bool = False
    ) -> np.ndarray:
        """Columns of numbers, as `[rows, columns]`, which may have decimal marks, grouped digits and percent signs.

        Args:
            columns: Their names.
            decimal: "." or ",". By default it is whichever makes every cell sound.
            whole: Whether they must be counts.
            gaps: Whether a cell may be empty or a placeholder, such as "NA", which is then NaN.
        """
        if decimal not in (None, ".", ","):
            raise refusal(f'The decimal mark must be "." or ",", not {decimal!r}.')
        marks = decimal or ("." if self.separator == "," and any(map(self._has_point, columns)) else ".,")
        readings = list(np.stack([self._readings(column, marks, whole) for column in columns], -1))
        missing = gaps and np.array([[cell in PLACEHOLDERS for cell in self.text(column)] for column in columns]).T
        readings = [np.where(missing, 0, values) for values in readings] if gaps else readings
        faults = [np.argwhere(~((v >= 0) & (np.floor(v) == v)) if whole else np.isnan(v)) for v in readings]
        sound = [values for values, fault in zip(readings, faults, strict=True) if not len(fault)]
        if not sound:
            row, column = (fewest := min(faults, key=len))[0]
            found = repr(cell) if (cell := self.text(columns[column])[row]) else "empty"
            kind = "count" if whole else "number"
            others = np.count_nonzero(fewest[:, 1] == column) - 1
            # Dropping many rows would bias the result.
            fix = f"correct it and {others:,} more in that column" if others else "correct the cell or remove the row"
            raise self.error(row, f"{columns[column]} is {found}, not a {kind}; {fix}")
        if (self.separator != "," or not whole) and len(differing := np.argwhere(sound[0] != sound[-1])):
            row, column = differing[0]
            first, second = (f"{values[row, column]:.15g}" for values in sound)
            raise self.error(
                row,
                f"{self.text(columns[column])[row]!r} could be {first} or {second}; "
                "name the decimal mark with --decimal",
            )
        return np.where(missing, np.nan, sound[0]) if gaps else sound[0]

    def _has_point(self, column: str) -> bool:
        return any("." in cell and not cell.startswith(TYPED) for cell in set(self._cells(column)))

    def _readings(self, column: str, marks: str, whole: bool) -> list[np.ndarray]:
        """Its values under each decimal mark, with NaN for what is no number."""
        places: dict[str, int] = {}
        codes = np.fromiter((places.setdefault(cell, len(places)) for cell in self._cells(column)), int)
        cells = self._without_currency(column, list(places), codes)
        # Beside numbers, an "n" could as well be short for "not known".
        letters = not whole and not any(char.isdigit() for cell in cells for char in cell)
        readings = [parse_numbers(cells, mark, letters=letters, percent=not whole) for mark in marks]
        if not whole and any("%" in cell and not cell.startswith(TYPED) for cell in cells):
            bare = np.array(["%" not in cell for cell in cells]) & (np.abs(readings) > 0).any(0)
            if bare.any():
                row = int(bare[codes].argmax())
                problem = f"{column} is {self.text(column)[row]!r}, among percentages; give every cell a %, or none"
                raise self.error(row, problem)
        return [values[codes] for values in readings]

    def _without_currency(self, column: str, cells: list[str], codes: np.ndarray) -> list[str]:
        signs = list(dict.fromkeys(re.findall(f"[{CURRENCIES}]", "".join(cells))))
        if len(signs) > 1:
            row = int((codes == next(i for i, cell in enumerate(cells) if signs[1] in cell)).argmax())
            raise self.error(row, f"{column} has both {signs[0]} and {signs[1]}; convert it to one currency")
        if not signs:
            return cells
        pattern = re.compile(rf"^([+\u2212-]?)[{signs[0]}]\s*|\s*[{signs[0]}]$")
        return [pattern.sub(r"\1", cell, count=1) for cell in cells]


def _outline(label: str) -> str:
    """What is left of a label without its letter case, its invisible characters and the 0 of 1.0."""
    visible = "".join(char for char in unicodedata.normalize("NFC", label) if unicodedata.category(char) != "Cf")
    return re.sub(r"(?<=\d)[.,]0+$", "", " ".join(visible.casefold().split()))
