"""Reading delimited text, or a workbook's sheet, into a table."""

import array
import collections
import csv
import itertools
import os
import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from .._core.text import refusal
from .files import read_text
from .headers import column_positions, find_header, first_lines, lines_of, plain_name, repeats_header
from .numerals import TYPED
from .tables import Table
from .workbooks import sheets_as_text

_MOST_HASHES = 2**25  # of a long log's other cells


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
    return _below_header(source, text, columns, *find_header(source, text, columns), narrow=narrow)


def read_bare_table(path: str | os.PathLike[str], columns: Sequence[str], encoding: str = "utf-8-sig") -> Table:
    """Read a file with no header, whose columns are named by their numbers, from 1.

    The separator is the one that splits the most lines into the same number of cells. Lines above the first that it
    splits are passed over.
    """
    source, text = Path(path).name, _read_text(path, encoding)
    splits = [
        (separator, len(cells), line) for line, separator, cells in first_lines(text) if sum(map(bool, cells)) > 1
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
    texts, wanted = sheets_as_text(path), set(map(plain_name, columns))
    if sheet is None:
        found = [
            name
            for name, text in texts.items()
            if any(wanted <= set(map(plain_name, row[2])) for row in first_lines(text))
        ]
    else:
        found = [name for name in texts if plain_name(name) == plain_name(sheet)]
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
    positions, plain = column_positions(source, header, columns), [plain_name(name) for name in header if name]
    rows, lines, kept = [], array.array("q"), list(positions.values())
    others = [i for i, name in enumerate(header) if narrow and name and i not in kept]
    hashes = array.array("q")
    for line, cells in _records(source, text, separator, start):
        if any(cells[len(header) :]):
            raise refusal(
                f"{source}, line {line}: the row has {len(cells)} cells and the header has {len(header)}; "
                f"put quotes around any cell that holds {separator!r}."
            )
        if any(cells) and not (written and repeats_header(cells, plain)):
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


def _records(source: str, text: str, separator: str, start: int) -> Iterator[tuple[int, list[str]]]:
    """The rows after `start` lines, each with the number of its first line."""
    # Where quotes are left open, the lenient reader takes the rows that follow for one cell, and says nothing.
    lines = itertools.islice(lines_of(text), start, None)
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
