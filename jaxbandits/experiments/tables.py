"""The one place where tables are read."""

import csv
import io
import itertools
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

_SEPARATORS = ",;\t|"
_HEADER_WITHIN = 100  # rows
_GROUPING = {".": ", '\u2019\u00a0\u202f", ",": ". '\u2019\u00a0\u202f"}  # for each decimal mark


@dataclass(frozen=True)
class Table:
    """The rows below a header, as text.

    Attributes:
        source: The file's name, for messages.
        separator: What separates its cells.
        positions: Where each column that was asked for is.
        rows: Every row that is not empty, with its cells stripped.
        lines: The line of the file on which each row starts.
    """

    source: str
    separator: str
    positions: dict[str, int]
    rows: list[list[str]]
    lines: list[int]

    def text(self, column: str) -> list[str]:
        position = self.positions[column]
        return [row[position] if position < len(row) else "" for row in self.rows]

    def error(self, row: int, problem: str) -> ValueError:
        return ValueError(f"{self.source}, line {self.lines[row]}: {problem}.")

    def counts(self, columns: Sequence[str], decimal: str | None = None) -> np.ndarray:
        """Columns of whole numbers, as `[rows, columns]`, which may have decimal marks and grouped digits.

        Args:
            columns: Their names.
            decimal: "." or ",". By default it is whichever makes every cell a whole number.
        """
        if decimal not in (None, ".", ","):
            raise ValueError(f'The decimal mark must be "." or ",", not {decimal!r}.')
        cells = np.array([self.text(column) for column in columns], dtype=object).T
        marks = decimal or ("." if self.separator == "," and any("." in cell for cell in cells.flat) else ".,")
        readings = [_numbers(cells, mark) for mark in marks]
        faults = [np.argwhere(~((values >= 0) & (np.floor(values) == values))) for values in readings]
        sound = [values for values, fault in zip(readings, faults, strict=True) if not len(fault)]
        if not sound:
            row, column = min(faults, key=len)[0]
            found = repr(cells[row, column]) if cells[row, column] else "empty"
            raise self.error(row, f"{columns[column]} is {found}, not a count; correct the cell or remove the row")
        if self.separator != "," and len(differing := np.argwhere(sound[0] != sound[-1])):
            row, column = differing[0]
            first, second = (f"{values[row, column]:.0f}" for values in sound)
            raise self.error(
                row,
                f"{cells[row, column]!r} could be {first} or {second}; name the decimal mark with --decimal",
            )
        return sound[0]


def _numbers(cells: np.ndarray, decimal: str) -> np.ndarray:
    """Each cell's value, or NaN."""
    grouping = f"[{_GROUPING[decimal]}]"
    whole = rf"(\d+|[1-9]\d{{0,2}}({grouping}\d{{3}})+)"
    pattern = re.compile(rf"[+-]?{whole}([{decimal}]\d*)?([eE][+-]?\d{{1,2}})?")

    def parse(cell: str) -> float:
        return float(re.sub(grouping, "", cell).replace(decimal, ".")) if pattern.fullmatch(cell) else np.nan

    return np.vectorize(parse, otypes=[float])(cells)


def read_table(path: str | os.PathLike[str], columns: Sequence[str], encoding: str = "utf-8-sig") -> Table:
    """Read a delimited text file.

    The header is the first row that holds all of `columns`, ignoring case and spacing; that also settles the
    separator. Rows above it, empty rows and repeats of it are passed over.
    """
    source = Path(path).name
    try:
        text = Path(path).read_text(encoding)
    except UnicodeError:
        raise ValueError(
            f"{source} is not {encoding.removesuffix('-sig')} text; save it as CSV in UTF-8, or name its encoding "
            "with --encoding."
        ) from None
    except LookupError:
        raise ValueError(f"There is no encoding named {encoding!r}; use one such as cp1252 or utf-16.") from None
    separator, start, header = _find_header(source, text, columns)
    positions = {column: _position(source, header, column) for column in columns}
    rows, lines = [], []
    for line, cells in _records(source, text, separator, start):
        if any(cells[len(header) :]):
            raise ValueError(
                f"{source}, line {line}: the row has {len(cells)} cells and the header has {len(header)}; "
                f"put quotes around any cell that holds {separator!r}."
            )
        if any(cells) and cells != header:
            rows.append(cells)
            lines.append(line)
    if not rows:
        raise ValueError(f"{source} has no rows below its header; add the data.")
    return Table(source, separator, positions, rows, lines)


def _records(source: str, text: str, separator: str, start: int) -> Iterator[tuple[int, list[str]]]:
    """The rows after `start` lines, each with the number of its first line."""
    # Where quotes are left open, the lenient reader takes the rows that follow for one cell, and says nothing.
    lines = itertools.islice(io.StringIO(text), start, None)
    padded_quote = re.compile(rf'" +(?={re.escape(separator)}|$)')
    reader = csv.reader(
        (padded_quote.sub('"', line) for line in lines),
        delimiter=separator,
        skipinitialspace=True,
        strict=True,
    )
    line = start + 1
    try:
        for cells in reader:
            yield line, [cell.strip() for cell in cells]
            line = start + reader.line_num + 1
    except csv.Error as error:
        raise ValueError(
            f"{source}, line {line}: the row cannot be split ({error}); close its quotes, and double any quote "
            "inside a cell."
        ) from None


def _plain(name: str) -> str:
    return re.sub(r"[\s_\-\ufeff]+", "", name).casefold()


def _find_header(source: str, text: str, columns: Sequence[str]) -> tuple[str, int, list[str]]:
    """The separator, the header's line and its cells."""
    wanted, candidates = set(map(_plain, columns)), []
    for number, line in enumerate(itertools.islice(io.StringIO(text), _HEADER_WITHIN), 1):
        for separator in _SEPARATORS:
            cells = next(csv.reader([line[: csv.field_size_limit()]], delimiter=separator, skipinitialspace=True), [])
            header = [cell.strip() for cell in cells]
            candidates.append((len(wanted & set(map(_plain, header))), separator, number, header))
    # The first row with the most wanted names; failing any, the first that has several cells.
    ranks = [(found, min(sum(map(bool, header)), 2)) for found, _, _, header in candidates]
    if max(ranks, default=(0, 0)) == (0, 0):
        raise ValueError(f"{source} is empty; give a table with a header and data.")
    _, separator, number, header = candidates[ranks.index(max(ranks))]
    if missing := [column for column in columns if _plain(column) not in map(_plain, header)]:
        shown = ", ".join(name[:30] for name in header[:20] if name)
        raise ValueError(f"{source} has no column {missing[0]!r}; choose from those on line {number}: {shown}.")
    return separator, number, header


def _position(source: str, header: list[str], column: str) -> int:
    matches = [i for i, name in enumerate(header) if name == column]
    matches = matches or [i for i, name in enumerate(header) if _plain(name) == _plain(column)]
    if len(matches) > 1:
        raise ValueError(f"{source} has {len(matches)} columns that match {column!r}; rename all but one.")
    return matches[0]
