"""Features that come with names, which are matched by name."""

from typing import Any

import numpy as np


def names_of(x: Any) -> tuple[str, ...] | None:
    """A table's columns, or the labels of a Series or a dict that is one row, or of the first in a list of such."""
    if isinstance(x, list | tuple):
        return names_of(x[0]) if x else None
    labels = getattr(x, "column_names", getattr(x, "columns", x.index if hasattr(x, "iloc") else None))
    labels = x if isinstance(x, dict) else labels
    return None if labels is None else tuple(map(str, labels))


def is_numbering(names: tuple[str, ...]) -> bool:
    """Whether they are pandas' default, which says nothing of what the columns hold."""
    return names == tuple(map(str, range(len(names))))


def in_order(x: Any, names: tuple[str, ...] | None, what: str = "x") -> Any:
    """The features, with their columns in the order of `names` where both have names."""
    if isinstance(x, list | tuple) and (first := names_of(x)):
        return [in_order(row, names or first, what) for row in x]
    return reordered(np.transpose(list(x.values())) if isinstance(x, dict) else x, names_of(x), names, what)


def kept_names(known: tuple[str, ...] | None, given: tuple[str, ...] | None) -> tuple[str, ...] | None:
    """The names to match later features to: the first that were more than a numbering."""
    return known if known and (not given or not is_numbering(known) or set(given) == set(known)) else given


def reordered(values: Any, given: tuple[Any, ...] | None, names: tuple[Any, ...] | None, what: str = "x") -> Any:
    """Likewise, for values whose columns have the names `given`."""
    if names is None or given is None or given == names:
        return values
    if set(given) != set(names) and (is_numbering(given) or is_numbering(names)):
        return values
    if set(given) != set(names) or len(set(given)) < len(given):
        raise ValueError(
            f"{what} has the columns {list(given)[:20]}, but the features so far were {list(names)[:20]}; give those, "
            "each once, or a plain array in that order."
        )
    return np.asarray(values)[..., [given.index(name) for name in names]]
