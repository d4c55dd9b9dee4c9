"""How results are laid out in an archive."""

import dataclasses
import math
import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from .._core.archive import read_archive, write_archive


def write_results(path: str | os.PathLike[str], kind: str, results: Mapping[Any, Any], **more: Any) -> None:
    """Save dataclasses: their arrays and diagnostics as entries of the archive, and the other fields in the header."""
    entries = []
    arrays: dict[str, np.ndarray] = {}
    for i, (key, result) in enumerate(results.items()):
        entry = {} if key == result.name else {"key": key}
        for name, value in ((field.name, getattr(result, field.name)) for field in dataclasses.fields(result)):
            if name == "diagnostics":
                entry[name] = list(value)
                arrays |= {f"diagnostic_{j}_{i}": values for j, values in enumerate(value.values())}
            elif name == "recorded":
                entry[name] = _outline(value, arrays)
            elif isinstance(value, np.ndarray) or (isinstance(value, float) and not math.isfinite(value)):
                arrays[f"{name}_{i}"] = np.asarray(value)
            else:
                entry[name] = value
        entries.append(entry)
    write_archive(path, {"kind": kind, "results": entries, **more}, arrays)


def read_results(path: str | os.PathLike[str]) -> tuple[dict[str, Any], list[Any], list[dict[str, Any]]]:
    """The header, each result's key, and its fields."""
    header, arrays = read_archive(path)
    keys, entries = [], header["results"]
    for i, entry in enumerate(entries):
        key = entry.pop("key", entry["name"])
        keys.append(tuple(key) if isinstance(key, list) else key)
        names = entry.get("diagnostics", [])
        entry["diagnostics"] = {name: arrays.pop(f"diagnostic_{j}_{i}") for j, name in enumerate(names)}
        entry["recorded"] = _filled(entry.get("recorded", {}), arrays)
    for label, array in arrays.items():
        name, _, number = label.rpartition("_")
        entries[int(number)][name] = array if array.ndim else array.item()
    return header, keys, entries


def _outline(recorded: Any, arrays: dict[str, np.ndarray]) -> Any:
    """A record as JSON. Each array is added to `arrays`, and is replaced by its name there."""
    if isinstance(recorded, dict):
        return {name: _outline(part, arrays) for name, part in recorded.items()}
    if isinstance(recorded, list | tuple):
        return [type(recorded).__name__, *(_outline(part, arrays) for part in recorded)]
    arrays[name := f"recorded_{len(arrays)}"] = np.asarray(recorded)
    return name


def _filled(outline: Any, arrays: dict[str, np.ndarray]) -> Any:
    if isinstance(outline, dict):
        return {name: _filled(part, arrays) for name, part in outline.items()}
    if isinstance(outline, list):
        return (tuple if outline[0] == "tuple" else list)(_filled(part, arrays) for part in outline[1:])
    return arrays.pop(outline)
