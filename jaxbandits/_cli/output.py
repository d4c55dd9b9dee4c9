"""What a command gives: tables, JSON and files."""

import contextlib
import json
import math
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from .._core.text import printable


def quiet_stdout() -> contextlib.AbstractContextManager[Any]:
    """Send whatever a user's model prints to standard error."""
    return contextlib.redirect_stdout(sys.stderr)


def print_json(value: Any) -> None:
    """Print strict JSON, with null for what is not finite."""

    def strict(part: Any) -> Any:
        if isinstance(part, dict):
            return {name: strict(item) for name, item in part.items()}
        if isinstance(part, list):
            return [strict(item) for item in part]
        return None if isinstance(part, float) and not math.isfinite(part) else part

    print(json.dumps(strict(value), allow_nan=False))


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """Print aligned columns: the first to the left, the rest to the right. Nothing is cut to fit."""
    lines = [[printable(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for first, *rest in lines:
        print(
            first.ljust(widths[0]),
            *(cell.rjust(width) for cell, width in zip(rest, widths[1:], strict=True)),
            sep="   ",
        )


def report_written(*paths: Path | None) -> None:
    for path in filter(None, paths):
        print(f"Wrote {printable(str(path))}", file=sys.stderr)


def to_precision(value: float, stderr: float) -> str:
    """The value, to the place of its standard error's second digit."""
    if math.isnan(value):
        return "n/a"
    return f"{value:,.{max(1 - math.floor(math.log10(stderr)), 0)}f}" if stderr > 0 else f"{value:.6g}"


_PLOT_FORMATS = (".png", ".pdf", ".svg", ".eps", ".jpg", ".jpeg", ".tif", ".tiff")


def check_outputs(inputs: Sequence[Path | None], out: Path | None, **pictures: Path | None) -> None:
    taken = list(inputs)
    for name, picture in pictures.items():
        _check_output(f"--{name}", picture, *taken)
        if picture is not None and picture.suffix.lower() not in _PLOT_FORMATS:
            raise ValueError(f"--{name} {picture} has no known picture format; end it in .png, .pdf or .svg.")
        taken.append(picture)
    _check_output("--out", out, *taken)
    if out is not None and out.suffix.lower() in (".csv", ".tsv", ".xlsx", ".json"):
        raise ValueError(
            f"--out writes an archive for jb.load, not a {out.suffix} file; end it in .npz, or use --json."
        )


def _check_output(option: str, path: Path | None, *others: Path | None) -> None:
    """Refuse, before a long run, a path that cannot be written or that another option names."""
    if path is None:
        return
    if path.is_dir():
        raise ValueError(f"{option} {path} is a folder; name a file.")
    if not path.parent.is_dir():
        raise ValueError(f"{option} is in the folder {path.parent}, which does not exist; create it first.")
    if path.resolve() in [other.resolve() for other in others if other is not None]:
        raise ValueError(f"{option} {path} would overwrite another file of this command; choose another name.")
