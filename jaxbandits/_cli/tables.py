"""The options of the commands that read a table of observations."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option


def column(help: str) -> Any:
    return Option(metavar="COLUMN", help=help)


TablePath = Annotated[Path, Argument(help="A text table, which may be compressed, or an .xlsx or .parquet file.")]
ArmColumn = Annotated[str, column("Names the arms.")]
TimeColumn = Annotated[str | None, column("Orders the rows. [default: the file's order]")]
Propensity = Annotated[
    str | None, Option(metavar="COLUMN | ARM=COLUMN,...", help="The chance of the arm that was shown, or of each.")
]
DateOrder = Annotated[str | None, Option(help="dmy or mdy, where 03/04/2024 could be read two ways.")]
Sheet = Annotated[str | None, Option(help="A workbook's sheet, where several have the columns.")]


def parse_propensity(text: str | None) -> Any:
    if text is None or not all("=" in part for part in text.split(",")):
        return text
    return {name.strip(): column.strip() for name, column in (part.rsplit("=", 1) for part in text.split(","))}


def by_arm(option: str, text: str, otherwise: str) -> dict[str, float]:
    try:
        return {name.strip(): float(share) for name, share in (part.rsplit("=", 1) for part in text.split(","))}
    except ValueError:
        raise ValueError(
            f"{option} is {text!r}, but it must be {otherwise}, or name each arm, as old=0.9,new=0.1 does."
        ) from None
