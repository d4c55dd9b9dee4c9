"""A column of times, as numbers that sort the rows.

Every part of a time must be recognised. A lenient parser takes the seconds of 14-30-15 for a zone, and invents a year.
"""

import re

import numpy as np

from .._core.checks import one_of
from .tables import Table

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = rf"(?P<month>{'|'.join(_MONTHS)})(?:r?uary|ch|il|e|y|ust|t|t?ember|o?ber)?\.?"
_DAY, _GAP = r"(?P<day>\d\d?)(?:st|nd|rd|th)?", r"[-/., ]*"
_YEAR = r"(?P<year>\d{4}|\d\d(?![-:.]\d| ?[ap]\.?m| ?h))"  # two digits may be an hour
_REST = r"(?P<rest>(?:\D.*)?)"
_DATES = [
    re.compile(pattern)
    for pattern in (
        rf"(?P<year>\d{{4}})([-/._])(?P<month>\d\d?)\2(?P<day>\d\d?){_REST}",
        rf"(?P<year>\d{{4}})(?P<month>\d\d)(?P<day>\d\d){_REST}",
        rf"(?P<first>\d\d?)([-/.]) ?(?P<second>\d\d?)\2 ?{_YEAR}{_REST}",
        rf"{_MONTH} {_DAY}(?P<rest> \d\d?:.*) (?P<year>\d{{4}})",  # as C's ctime writes it
        rf"{_DAY}(?: of)?{_GAP}{_MONTH}{_GAP}{_YEAR}{_REST}",
        rf"{_MONTH}{_GAP}{_DAY}[-/., ]+{_YEAR}{_REST}",
        rf"(?P<year>\d{{4}}){_GAP}{_MONTH}{_GAP}{_DAY}{_REST}",
        r"(?P<year>\d{4})[-/](?P<month>\d\d)",
        rf"{_MONTH}{_GAP}(?P<year>\d{{4}})",
    )
]
_TIME_OF_DAY = r"\d\d?(?:(?:[:h]\d\d)(?::\d\d(?:\.\d+)?)?(?: ?[ap]\.?m\.?)?| ?[ap]\.?m\.?)"
_CLOCK_FIRST = re.compile(rf"^({_TIME_OF_DAY}),? (?:on )?(.*\d.*)")
_WEEKDAY = re.compile(r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*[.,]* ")
_CLOCK = re.compile(
    r"(?:[ ,_t:@-]|at )*(?:(?P<hour>\d\d?)"
    r"(?:(?P<mark>[:._-]?|h)(?P<minute>\d\d)(?:(?P=mark)(?P<second>\d\d)(?:[.,](?P<fraction>\d+))?)?)?"
    r"(?: ?(?P<half>[ap])\.? ?m\.?| ?h| uhr)?)?"
    r" ?(?P<zone>z|utc|msk|[a-z]{1,4}t|[a-z]+/[a-z_/]+)? ?"
    r"(?:(?P<sign>[+-])(?P<hours>\d\d?)(?::?(?P<minutes>\d\d))?(?: [a-z]{3,4})?)?(?: \(.*\)|\[.*\])?"
)
_PLAIN = re.compile(r"\d{4}-\d\d-\d\d([ T]([01]\d|2[0-3]):\d\d(:\d\d(\.\d{1,6})?)?)?")
_UTC = ("z", "utc", "gmt")

# A time as ISO text, or "" if it cannot be read; the seconds to add to it; and its zone, where an offset is "utc".
_Reading = tuple[str, int, str | None]
_UNREAD: _Reading = "", 0, None


def read_times(table: Table, column: str, decimal: str | None, date_order: str | None) -> np.ndarray:
    """Plain numbers; dates, as ISO, with a named month, or with the day and the month as numbers; or times of day."""
    import pandas as pd

    if date_order is not None:
        date_order = one_of("date_order", date_order, ("dmy", "mdy"))
    if table.is_numeric(column):
        return table.numbers([column], decimal)[:, 0]
    codes, texts = pd.factorize(np.array(table.text(column), dtype=object))

    def error(faulty: np.ndarray, problem: str) -> ValueError:
        row = int(faulty[codes].argmax())
        return table.error(row, f"{column} is {repr(texts[codes[row]]) if texts[codes[row]] else 'empty'}, {problem}")

    undated = all(re.fullmatch(_TIME_OF_DAY, _tidy(text)) for text in texts)
    cells = [f"2000-01-01 {text}" for text in texts] if undated else texts
    swappable = not date_order and any(
        not _PLAIN.fullmatch(cell) and _DATES[2].fullmatch(_tidy(cell)) for cell in cells
    )
    readings = [
        _parse([_read(cell, order) for cell in cells]) for order in [date_order or "dmy", "mdy"][: 1 + swappable]
    ]
    if not (sound := [times for times, _ in readings if not np.isnat(times).any()]):
        fewest = min((np.isnat(times) for times, _ in readings), key=np.count_nonzero)
        raise error(fewest, "not a date with a year that can be read; write it as 2024-03-05 14:30, or remove the row")
    if (differing := sound[0] != sound[-1]).any():
        raise error(differing, "whose day could be its month; say which comes first, with --date-order dmy or mdy")
    zones = next(zones for times, zones in readings if times is sound[0])
    if 0 < (bare := np.array([zone is None for zone in zones])).sum() < len(bare):
        raise error(bare, "with no time zone, though others have one; give all of them one, or none")
    if len(set(zones)) > 1:
        problem = "in another time zone than the first, and a zone's name can be ambiguous; write offsets, as +01:00"
        raise error(np.array(zones) != zones[0], problem)
    times = sound[0][codes]
    if undated and (back := times[1:] < times[:-1]).any():
        problem = f"{column} has no date, and goes back to {texts[codes[back.argmax() + 1]]!r}, perhaps on the next day"
        raise table.error(int(back.argmax()) + 1, f"{problem}; add the dates, or sort the rows of a single day")
    return times


def _tidy(text: str) -> str:
    return _WEEKDAY.sub("", _CLOCK_FIRST.sub(r"\2 \1", " ".join(text.lower().split())))


def _read(text: str, order: str) -> _Reading:
    if _PLAIN.fullmatch(text):
        return text, 0, None
    text = _tidy(text)
    if (match := next(filter(None, (pattern.fullmatch(text) for pattern in _DATES)), None)) is None:
        return _UNREAD
    date = match.groupdict()
    if "first" in date:
        date["day"], date["month"] = (date["first"], date["second"])[:: 1 if order == "dmy" else -1]
    year, month = date["year"], date["month"]
    year = year if len(year) == 4 else ("20" if year < "69" else "19") + year
    month = month if month.isdigit() else 1 + _MONTHS.index(month)
    clock = _read_clock(date.get("rest", ""))
    if clock is None or not "1678" <= year <= "2261":
        return _UNREAD
    return f"{year}-{month:0>2}-{date.get('day', 1):0>2}T00:00:00.{clock[0]}", *clock[1:]


def _read_clock(text: str) -> _Reading | None:
    """The digits of its fraction of a second, its whole seconds after midnight, and its zone."""
    if (clock := _CLOCK.fullmatch(text)) is None:
        return None
    hour, minute, second, hours, minutes = (
        int(clock[part] or 0) for part in ("hour", "minute", "second", "hours", "minutes")
    )
    if clock["half"]:
        if hour > 12:
            return None
        hour = hour % 12 + 12 * (clock["half"] == "p")
    if max(minute, second - 1, minutes) > 59 or (hour, minute, second) > (24, 0, 0) or hours > 14:
        return None
    zone = "utc" if clock["sign"] or clock["zone"] in _UTC else clock["zone"]
    if clock["sign"] and not (clock["second"] or clock["zone"] or clock["mark"] in (":", "")):
        return None  # the end of 14.30-05 may be its seconds
    ahead = (hours * 60 + minutes) * (-60 if clock["sign"] == "-" else 60)
    return (clock["fraction"] or "0")[:6], 3600 * hour + 60 * minute + second - ahead, zone


def _parse(readings: list[_Reading]) -> tuple[np.ndarray, tuple[str | None, ...]]:
    import pandas as pd

    texts, seconds, zones = zip(*readings, strict=True)
    times = pd.to_datetime(np.array(texts, dtype=object), format="ISO8601", errors="coerce")
    return times.to_numpy("datetime64[us]") + np.array(seconds, "timedelta64[s]"), zones
