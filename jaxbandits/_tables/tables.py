"""A table's cells as labels and numbers, and the reading of delimited text."""

import array
import collections
import csv
import functools
import itertools
import os
import re
import sys
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from .._core.text import refusal
from .files import read_text
from .numerals import CURRENCIES, TYPED, parse_numbers
from .workbooks import sheets_as_text

TOTAL = re.compile(r"\b(sub)?(totals?|totale?|sum|summe|gesamt|all|overall|combined|average|mean)\b", re.IGNORECASE)
_SEPARATORS = ",;\t|"
_HEADER_WITHIN = 100  # rows
_MOST_HASHES = 2**25  # of a long log's other cells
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

    def numbers(self, columns: Sequence[str], decimal: str | None = None, whole: bool = False) -> np.ndarray:
        """Columns of numbers, as `[rows, columns]`, which may have decimal marks, grouped digits and percent signs.

        Args:
            columns: Their names.
            decimal: "." or ",". By default it is whichever makes every cell sound.
            whole: Whether they must be counts.
        """
        if decimal not in (None, ".", ","):
            raise refusal(f'The decimal mark must be "." or ",", not {decimal!r}.')
        marks = decimal or ("." if self.separator == "," and any(map(self._has_point, columns)) else ".,")
        readings = list(np.stack([self._readings(column, marks, whole) for column in columns], -1))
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
        return sound[0]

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


def read_table(
    path: str | os.PathLike[str],
    columns: Sequence[str],
    encoding: str = "utf-8-sig",
    *,
    sheet: str | None = None,
    narrow: bool = False,
) -> Table:
    """Read a delimited text file, or a workbook. `narrow` keeps only these columns, for a long log.

    The header is the first row that holds all of `columns`, ignoring case and spacing; that also settles the
    separator. Rows above it, empty rows and repeats of it are passed over.
    """
    source, text = Path(path).name, _read_text(path, encoding, columns, sheet)
    return _below_header(source, text, columns, *_find_header(source, text, columns), narrow=narrow)


def read_bare_table(path: str | os.PathLike[str], columns: Sequence[str], encoding: str = "utf-8-sig") -> Table:
    """Read a file with no header, whose columns are named by their numbers, from 1.

    The separator is the one that splits the most lines into the same number of cells. Lines above the first that it
    splits are passed over.
    """
    source, text = Path(path).name, _read_text(path, encoding)
    splits = [
        (separator, len(cells), line) for line, separator, cells in _first_lines(text) if sum(map(bool, cells)) > 1
    ]
    if not splits:
        raise refusal(f"{source} has no row of several cells; give a table with commas, semicolons or tabs.")
    tally = collections.Counter(split[:2] for split in splits)
    separator, width = max(tally, key=lambda split: (tally[split], split[0] != ","))
    header = [str(number) for number in range(1, width + 1)]
    if missing := [column for column in columns if column not in header]:
        raise refusal(f"With no header, {source} has the columns 1 to {width}, not {missing[0]!r}; give a number.")
    first = next(line for own, _, line in splits if own == separator)
    return _below_header(source, text, columns, separator, first - 1, header, written=False)


def _sheet_text(path: str | os.PathLike[str], columns: Sequence[str], sheet: str | None) -> str:
    texts, wanted = sheets_as_text(path), set(map(_plain, columns))
    if sheet is None:
        found = [
            name
            for name, text in texts.items()
            if any(wanted <= set(map(_plain, row[2])) for row in _first_lines(text))
        ]
    else:
        found = [name for name in texts if _plain(name) == _plain(sheet)]
    if len(found) > 1 or (sheet is not None and not found):
        raise refusal(
            f"{Path(path).name} has the sheets {', '.join(found or texts)}; "
            "name one with analyze --sheet or sheet=, or save it alone."
        )
    return texts[found[0]] if found else next(filter(None, texts.values()), "")


def _read_text(
    path: str | os.PathLike[str], encoding: str, columns: Sequence[str] = (), sheet: str | None = None
) -> str:
    source = Path(path).name
    if Path(path).suffix.lower() in (".xlsx", ".xlsm"):
        return _sheet_text(path, columns, sheet)
    if sheet is not None:
        raise refusal(f"{source} is not a workbook, so it has no sheets; leave the sheet out.")
    return read_text(path, encoding)


def _below_header(
    source: str,
    text: str,
    columns: Sequence[str],
    separator: str,
    start: int,
    header: list[str],
    written: bool = True,
    narrow: bool = False,
) -> Table:
    """The rows after `start` lines. `written` says whether the header is in the file."""
    positions, plain = column_positions(source, header, columns), [_plain(name) for name in header if name]
    rows, lines, kept = [], array.array("q"), list(positions.values())
    others = [i for i, name in enumerate(header) if narrow and name and i not in kept]
    hashes = array.array("q")
    for line, cells in _records(source, text, separator, start):
        if any(cells[len(header) :]):
            raise refusal(
                f"{source}, line {line}: the row has {len(cells)} cells and the header has {len(header)}; "
                f"put quotes around any cell that holds {separator!r}."
            )
        if any(cells) and not (written and _repeats(cells, plain)):
            own = [cells[i] if i < len(cells) else "" for i in kept] if narrow else cells
            rows.append(tuple(map(sys.intern, own)))
            lines.append(line)
            if others and len(hashes) < _MOST_HASHES:
                hashes.extend([hash(cells[i]) if i < len(cells) else 0 for i in others])
    if not rows:
        raise refusal(f"{source} has no rows below its header; add the data.")
    dropped = {header[i]: np.frombuffer(hashes, np.int64)[place :: len(others)] for place, i in enumerate(others)}
    if narrow:
        positions, header = {column: i for i, column in enumerate(positions)}, list(positions)
    return Table(source, separator, positions, header, rows, lines, typed=TYPED in text, dropped=dropped)


def column_positions(source: str, header: list[str], columns: Sequence[str]) -> dict[str, int]:
    positions = {column: _position(source, header, column) for column in columns}
    if len(set(positions.values())) < len(columns):
        raise refusal(f"A column is named twice in {', '.join(map(str, columns))}; name each once.")
    return positions


def _repeats(cells: list[str], header: list[str]) -> bool:
    filled = [cell for cell in cells if cell]
    return len(filled) == len(header) and all(_plain(cell) == name for cell, name in zip(filled, header, strict=True))


def _records(source: str, text: str, separator: str, start: int) -> Iterator[tuple[int, list[str]]]:
    """The rows after `start` lines, each with the number of its first line."""
    # Where quotes are left open, the lenient reader takes the rows that follow for one cell, and says nothing.
    lines = itertools.islice(_lines(text), start, None)
    padded_quote = re.compile(rf'" +(?={re.escape(separator)}|$)')
    reader = csv.reader(
        (padded_quote.sub('"', line) if '"' in line else line for line in lines),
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
        raise refusal(
            f"{source}, line {line}: the row cannot be split ({error}); close its quotes, and double any quote "
            "inside a cell."
        ) from None


def _lines(text: str) -> Iterator[str]:
    return (match.group() for match in re.finditer(r".*\n|.+", text))


@functools.lru_cache(maxsize=4096)
def _plain(name: str) -> str:
    return re.sub(r"[\s_\-\ufeff]+", "", str(name)).casefold()


def _first_lines(text: str) -> Iterator[tuple[int, str, list[str]]]:
    """Each line's number, with each separator and the cells that it gives."""
    for number, line in enumerate(itertools.islice(_lines(text), _HEADER_WITHIN), 1):
        for separator in _SEPARATORS:
            cells = next(csv.reader([line[: csv.field_size_limit()]], delimiter=separator, skipinitialspace=True), [])
            yield number, separator, [cell.strip().removeprefix(TYPED) for cell in cells]


def _find_header(source: str, text: str, columns: Sequence[str]) -> tuple[str, int, list[str]]:
    """The separator, the header's line and its cells."""
    wanted = set(map(_plain, columns))
    candidates = [(len(wanted & set(map(_plain, cells))), own, line, cells) for line, own, cells in _first_lines(text)]
    # The first row with the most wanted names; failing any, the first that has several cells.
    ranks = [(found, 2 if found else min(sum(map(bool, cells)), 2)) for found, _, _, cells in candidates]
    if max(ranks, default=(0, 0)) == (0, 0):
        raise refusal(f"{source} is empty; give a table with a header and data.")
    most, separator, number, header = candidates[ranks.index(max(ranks))]
    # A title can name a column. It gives way to a fuller row with those names, if no data lie between them.
    for found, own, line, cells in candidates[ranks.index(max(ranks)) + 1 :]:
        if most and found == most and sum(map(bool, cells[1:])) > sum(map(bool, header[1:])):
            separator, number, header = own, line, cells
        elif own == separator and found < most and sum(map(bool, cells)) > 1:
            break
    if missing := [column for column in columns if _plain(column) not in map(_plain, header)]:
        shown = ", ".join(name[:30] for name in header[:20] if name)
        raise _no_column(source, missing[0], f"those on line {number}: {shown}")
    return separator, number, header


def _no_column(source: str, column: str, choices: str) -> ValueError:
    how = f", with --{column} or {column}=," if column in ("arm", "reward") else ""  # they are defaults
    return refusal(f"{source} has no column {column!r}; choose{how} from {choices}.")


def _position(source: str, header: list[str], column: str) -> int:
    matches = [i for i, name in enumerate(header) if name == column]
    matches = matches or [i for i, name in enumerate(header) if _plain(name) == _plain(column)]
    if not matches:
        raise _no_column(source, column, ", ".join(header[:20]))
    if len(matches) > 1:
        raise refusal(f"{source} has {len(matches)} columns that match {column!r}; rename all but one.")
    return matches[0]
