"""Features that come with names, which are matched by name."""

from typing import Any

import numpy as np


def names_of(x: Any) -> tuple[Any, ...] | None:
    """A table's columns, or the labels of a Series or a dict that is one row. pandas' default numbering is no name."""
    if isinstance(x, dict):
        return tuple(map(str, x))
    labels = getattr(x, "column_names", getattr(x, "columns", x.index if hasattr(x, "iloc") else None))
    return None if labels is None or type(labels).__name__ == "RangeIndex" else tuple(map(str, labels))


def in_order(x: Any, names: tuple[Any, ...] | None, what: str = "x") -> Any:
    """The features, with their columns in the order of `names` where both have names."""
    return reordered(np.transpose(list(x.values())) if isinstance(x, dict) else x, names_of(x), names, what)


def reordered(values: Any, given: tuple[Any, ...] | None, names: tuple[Any, ...] | None, what: str = "x") -> Any:
    """Likewise, for values whose columns have the names `given`."""
    if names is None or given is None or given == names:
        return values
    if set(given) != set(names) or len(set(given)) < len(given):
        raise ValueError(
            f"{what} has the columns {list(given)[:20]}, but the features so far were {list(names)[:20]}; give those, "
            "each once, or a plain array in that order."
        )
    return np.asarray(values)[..., [given.index(name) for name in names]]
