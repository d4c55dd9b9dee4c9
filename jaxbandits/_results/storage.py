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
    for label, array in arrays.items():
        name, _, number = label.rpartition("_")
        entries[int(number)][name] = array if array.ndim else array.item()
    return header, keys, entries
