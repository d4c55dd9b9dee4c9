"""The sheets of an .xlsx file, as comma-separated text with a line for each row."""

import csv
import io
import os
import re
import warnings
import zipfile
from pathlib import Path
from typing import Any

from .._core.text import refusal
from .numerals import TYPED


def sheets_as_text(path: str | os.PathLike[str]) -> dict[str, str]:
    import openpyxl

    try:
        with warnings.catch_warnings(), open(path, "rb") as file:
            warnings.simplefilter("ignore")  # of styles and extensions, which are not read
            texts = {}
            for sheet in openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets:
                sheet.reset_dimensions()  # some programs record a wrong size
                rows = sheet.iter_rows()
                csv.writer(text := io.StringIO(), lineterminator="\n").writerows(map(_text, row) for row in rows)
                texts[sheet.title] = text.getvalue()
            return texts
    except (zipfile.BadZipFile, KeyError, SyntaxError):
        raise refusal(f"{Path(path).name} is not a workbook, or is damaged; save it again, or as CSV.") from None


def _text(cell: Any) -> str:
    if type(value := cell.value) in (int, float) and "%" in re.sub(r'".*?"|\\.', "", cell.number_format):
        return f"{TYPED}{100 * value:.15g}%"
    if isinstance(value, float):
        return f"{TYPED}{value!r}"
    return "" if value is None else " ".join(str(value).splitlines())
