"""`jaxbandits explain`."""

import dataclasses
from typing import Annotated

import typer

import jaxbandits as jb

from .._core.text import printable
from .loading import load_model
from .options import MODEL_HELP, Json, Settings
from .output import print_json, quiet_stdout


def explain(
    name: Annotated[str | None, typer.Argument(metavar="MODEL", help=MODEL_HELP, show_default=False)] = None,
    model: Annotated[str | None, typer.Option("--model", metavar="MODEL", help="The same, as an option.")] = None,
    settings: Settings = None,
    arms: Annotated[int, typer.Option("--arms", "--num-arms", help="The number of arms.")] = 3,
    features: Annotated[
        int,
        typer.Option("--features", "--num-features", help="The number of features, for a model that takes x."),
    ] = 2,
    json: Json = False,
) -> None:
    """Say which engine suits a model, and why."""
    spec = name or model
    if spec is None or (name and model):
        raise ValueError("Name one model, as in: jaxbandits explain FILE.py:NAME.")
    with quiet_stdout():
        found = jb.explain(load_model(spec, settings), num_arms=arms, num_features=features)
    if json:
        print_json(dataclasses.asdict(found))
    else:
        print("\n".join(map(printable, str(found).split("\n"))))
