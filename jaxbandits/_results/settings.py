"""Describing a study in plain JSON values, so that a saved result says how it was made."""

import dataclasses
import functools
import hashlib
import inspect
import math
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from .._core.checks import is_key
from .._core.levels import Levels
from .._programs.model import RESERVED, Model
from .._programs.networks import Weights

_MAX_LISTED = 100_000  # a larger array is described by its shape and a hash


def describe(value: Any) -> Any:
    """Any part of an environment or a policy. A function is described by its name, not its code."""
    if isinstance(value, Model):
        parameters = inspect.signature(value.fn).parameters.items()
        defaults = {n: p.default for n, p in parameters if n not in RESERVED and p.default is not p.empty}
        return {"function": value.name, "hyperparameters": describe(defaults | value.arrays | dict(value.constants))}
    if isinstance(value, Weights):
        return {"class": value.kind, "sha256": value.digest}
    if isinstance(value, Levels):
        return describe(value.values)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        shown = [field.name for field in dataclasses.fields(value) if field.repr]
        return {"class": type(value).__name__} | {name: describe(getattr(value, name)) for name in shown}
    if is_key(value):
        return {"key_data": describe(jax.random.key_data(value))}
    if isinstance(value, jax.Array | np.ndarray | np.generic):
        array = np.asarray(value)
        if array.size > _MAX_LISTED:
            return {"shape": list(array.shape), "sha256": hashlib.sha256(array.tobytes()).hexdigest()}
        return array.tolist() if np.isfinite(array).all() else describe(array.tolist())
    if isinstance(value, Mapping):
        return {str(name): describe(part) for name, part in value.items()}
    if isinstance(value, list | tuple):
        return [describe(part) for part in value]
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, functools.partial):
        bound = {"arguments": describe(value.args), "keywords": describe(value.keywords)}
        return describe(value.func) | {name: part for name, part in bound.items() if part}
    if callable(value):
        return {"function": getattr(value, "__name__", type(value).__name__)}
    return repr(value)
