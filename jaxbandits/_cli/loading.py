"""Loading a user's model, policy or question from a Python file."""

from __future__ import annotations

import importlib.util
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jaxbandits as jb

from .options import QUESTIONS, parse_assignments, parse_numbers

if TYPE_CHECKING:
    from collections.abc import Callable, Sequence


def load_question(spec: str | None) -> Any:
    """The question that --question names."""
    if spec is None:
        return None
    file, _, name = spec.rpartition(":")
    if file.endswith(".py"):
        found = load_function(Path(file), name, "question")
        try:
            return found() if isinstance(found, type) else found
        except TypeError as error:
            raise ValueError(
                f"{name} cannot be made with no arguments ({error}); make one in {file}, and name that."
            ) from error
    kinds = {"above": jb.questions.Above, "closest": jb.questions.Closest, "all-good": jb.questions.AllGood}
    if (kind := file.strip().lower().replace("_", "-")) not in kinds or len(
        numbers := parse_numbers("--question", name)
    ) != 1:
        raise ValueError(f"There is no question {spec!r}; give {QUESTIONS}.")
    return kinds[kind](*numbers)


def load_model(spec: str, settings: Sequence[str] | None, **defaults: Any) -> jb.Model:
    """The model that --model and --set name."""
    file, colon, name = spec.rpartition(":")
    if spec.endswith(".py"):
        fn = load_function(Path(spec), Path(spec).stem)
    elif colon:
        fn = load_function(Path(file), name)
    elif (name := name.replace("-", "_")) in jb.models.__all__:
        fn = getattr(jb.models, name)
    else:
        raise ValueError(f"There is no model {spec!r}; give FILE.py:NAME, or one of {', '.join(jb.models.__all__)}.")
    return jb.Model(fn, **defaults | parse_assignments("--set", settings or []))


def model_file(spec: str | None) -> Path | None:
    return Path(spec.rpartition(":")[0] or spec) if spec else None


def load_function(path: Path, name: str, noun: str = "model") -> Callable[..., Any]:
    spec = importlib.util.spec_from_file_location(f"_jaxbandits_model_{path.stem}", path)
    if not path.is_file() or spec is None or spec.loader is None:
        raise ValueError(f"There is no Python file {path}; give the {noun} as FILE.py:NAME.")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    sys.path.append(str(path.resolve().parent))  # it may import its neighbours
    try:
        spec.loader.exec_module(module)
    except Exception as error:
        raise ValueError(f"{path} cannot be run ({type(error).__name__}: {error}); correct the file.") from error
    if not hasattr(module, name):
        own = [n for n, value in vars(module).items() if getattr(value, "__module__", None) == spec.name]
        raise ValueError(
            f"{path} defines no {name!r}; give FILE.py:NAME, with a name from: {', '.join(own) or 'nothing'}."
        )
    return getattr(module, name)
