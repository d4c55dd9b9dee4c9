"""A column of times, as numbers that sort the rows."""

import re
import warnings
from typing import Any

import numpy as np

from .._checks import one_of
from .tables import Table

_ISO = re.compile(r"\d{4}([-/.])\d\d?\1\d\d?(\D.*)?")
_DAY_AND_MONTH = re.compile(r"(\d\d?)([-/.])(\d\d?)\2(\d{4}|\d\d)((?:\D.*)?)")
_CLOCK = r"\d\d?:\d\d(:\d\d([.,]\d+)?)?"
_MONTH = re.compile(r"(?<![a-z])(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)", re.IGNORECASE)
_ZONE = re.compile(rf"{_CLOCK} ?([ap]m ?)?(z|utc|gmt|[+-]\d)", re.IGNORECASE)


def read_times(table: Table, column: str, decimal: str | None, date_order: str | None) -> np.ndarray:
    """Plain numbers; or dates, as ISO, with a named month, or with the day and the month as numbers."""
    import pandas as pd

    if date_order is not None:
        date_order = one_of("date_order", date_order, ("dmy", "mdy"))
    if table.is_numeric(column):
        return table.numbers([column], decimal)[:, 0]
    codes, texts = pd.factorize(np.array(table.text(column), dtype=object))

    def error(faulty: np.ndarray, problem: str) -> ValueError:
        row = int(faulty[codes].argmax())
        return table.error(row, f"{column} is {repr(texts[codes[row]]) if texts[codes[row]] else 'empty'}, {problem}")

    orders = [date_order] if date_order else ["dmy", "mdy"] if any(map(_DAY_AND_MONTH.fullmatch, texts)) else ["dmy"]
    readings = [_parse([_rewritten(text, order) for text in texts]) for order in orders]
    if not (sound := [times for times in readings if not np.isnat(times).any()]):
        fewest = min(map(np.isnat, readings), key=np.count_nonzero)
        raise error(fewest, "not a date that can be read; write it as 2024-03-05 14:30, or remove the row")
    if (differing := sound[0] != sound[-1]).any():
        raise error(differing, "whose day could be its month; say which comes first, with --date-order dmy or mdy")
    if 0 < (zoned := np.array([bool(_ZONE.search(text)) for text in texts])).sum() < len(zoned):
        raise error(~zoned, "with no time zone, though others have one; give all of them one, or none")
    return sound[0][codes]


def _rewritten(text: str, order: str) -> str:
    """A form that can be read only one way, or nothing."""
    text = re.sub(r"(GMT|UTC) ?(?=[+-]\d)| \(.*\)$", "", text)  # the parser would take GMT+1 for an hour behind
    if _ISO.fullmatch(text):
        return text
    if match := _DAY_AND_MONTH.fullmatch(text):
        first, _, second, year, rest = match.groups()
        day, month = (first, second) if order == "dmy" else (second, first)
        century = "" if len(year) == 4 else "20" if year < "69" else "19"
        return f"{century}{year}-{month:0>2}-{day:0>2}{rest}" if int(month) <= 12 else ""
    whole = _MONTH.search(text) and len(re.findall(r"\d+", re.sub(_CLOCK, "", text))) >= 2  # a day and a year
    return text if whole else ""


def _parse(texts: list[str]) -> np.ndarray:
    import pandas as pd

    def parse(some: Any, form: str) -> np.ndarray:
        return pd.to_datetime(some, format=form, utc=True, errors="coerce").tz_convert(None).to_numpy("datetime64[us]")

    cells = np.array(texts, dtype=object)
    times = parse(cells, "ISO8601").copy()
    # The lenient parser would swap a month past 12 with the day.
    rest = [i for i in np.flatnonzero(np.isnat(times)) if not re.match(r"\d{4}\D(1[3-9]|[2-9]\d)\D\d", cells[i])]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        times[rest] = parse(cells[rest], "mixed")
    return times
