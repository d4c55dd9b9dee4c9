"""Options that several commands share, and their parsing."""

from __future__ import annotations

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import jaxbandits as jb

if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence

Json = Annotated[bool, typer.Option("--json", help="Print one JSON object, and nothing else.")]
Settings = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="NAME=VALUE", help="A hyperparameter of the model: 0.5, 1,2,3 or none. Repeatable."),
]
Seed = Annotated[int, typer.Option(help="The same seed gives the same runs.")]
ChunkSize = Annotated[int | None, typer.Option(help="Runs played side by side. It changes no draw.")]
Devices = Annotated[
    str | None, typer.Option(metavar="N|all", help="Shard the runs over GPUs. [default: one device, or every CPU core]")
]
Resume = Annotated[
    Path | None,
    typer.Option(metavar="FOLDER", help="Keep the work here, so that the same command goes on after a kill."),
]
Out = Annotated[Path | None, typer.Option(help="Save every run and the settings to a .npz file, for jb.load.")]
Progress = Annotated[bool | None, typer.Option(help="Show a progress bar. [default: in a terminal]")]
ENGINES = ("Auto", "Exact", "Quadrature", "Grid", "Importance", "SMC", "Laplace", "SVI", "NUTS")
MODEL_HELP = "FILE.py:NAME for your own NumPyro function (FILE.py if it is named FILE), or a name from jb.models."
Inference = Annotated[str, typer.Option("--inference", "--engine", help=f"{', '.join(ENGINES).lower()}.")]


QUESTIONS = "above:LEVEL, closest:TARGET, all-good:EPSILON, or FILE.py:NAME for your own"
QuestionSpec = Annotated[str | None, typer.Option("--question", help=f"In place of the best arms: {QUESTIONS}.")]
Delay = Annotated[int, typer.Option(help="Rounds by which each reward is late.")]
BatchSize = Annotated[int, typer.Option(help="Rewards arrive together, after every so many rounds.")]


def delayed(env: jb.Env, delay: int, batch_size: int) -> jb.Env:
    return env if (delay, batch_size) == (0, 1) else jb.envs.Delayed(env, delay, batch_size)


def load_engine(name: str) -> Any:
    """The engine that --inference names, with its default settings."""
    engines = {engine.lower(): engine for engine in ENGINES}
    if name.lower() not in engines:
        raise ValueError(f"There is no engine {name!r}; choose from {', '.join(engines)}.")
    return getattr(jb.inference, engines[name.lower()])()


def parse_devices(text: str | None) -> Any:
    if text is not None and not (text.isdecimal() or text.lower() == "all"):
        raise ValueError(f"--devices is {text!r}, but it must be a number or all.")
    return text and (int(text) if text.isdecimal() else "all")


def parse_numbers(option: str, text: str) -> list[float]:
    """A list such as 0.1,0.2."""
    try:
        return [float(part) for part in text.strip().strip("[]").replace(",", " ").split()]
    except ValueError:
        raise ValueError(f"{option} is {text!r}, but it must be numbers and commas, such as 0.1,0.2.") from None


def parse_levels(option: str, text: str) -> float | list[float]:
    """One number, or a list of several."""
    numbers = parse_numbers(option, text)
    return numbers[0] if len(numbers) == 1 else numbers


def parse_choice(option: str, spec: str, choices: Mapping[str, Sequence[str]], noun: str) -> tuple[str, dict[str, Any]]:
    """KIND or KIND:NAME=VALUE,..., where `choices` has the names that each kind takes."""
    kind, _, rest = spec.partition(":")
    kind = kind.strip().lower().replace("_", "-")
    if kind not in choices:
        raise ValueError(f"There is no {noun} {spec!r}; choose from {', '.join(choices)}.")
    options = parse_assignments(option, rest.split(",") if rest else [])
    if unknown := [name for name in options if name not in choices[kind]]:
        raise ValueError(f"{kind} has no option {unknown[0]!r}; it takes {' or '.join(choices[kind]) or 'none'}.")
    return kind, options


def parse_assignments(option: str, texts: Sequence[str]) -> dict[str, Any]:
    """NAME=VALUE pairs. A value is JSON, numbers with commas, none, or else text."""
    values: dict[str, Any] = {}
    for text in texts:
        name, equals, value = (part.strip() for part in text.partition("="))
        if not (name and equals):
            raise ValueError(f"{option} has {text!r}, but it takes NAME=VALUE, such as c=5.")
        try:
            values[name] = json.loads({"none": "null"}.get(value.lower(), value.lower()))
        except ValueError:
            try:
                numbers = parse_numbers(option, value)
                values[name] = numbers[0] if len(numbers) == 1 else numbers or value
            except ValueError:
                values[name] = value
    return values
