"""A setting that may be given as a list, such as delta or a budget."""

from typing import Any, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from .checks import is_traced

T = TypeVar("T")

MAX_PULLS = 2_000_000_000  # rounds and counts are int32


class Levels(eqx.Module):
    """One value or a list. The logs are taken on the host, so that float32 can stand for a risk of 1e-300."""

    name: str = eqx.field(static=True)
    values: Any
    logs: Any = eqx.field(repr=False)

    def __init__(self, name: str, values: Any) -> None:
        self.name, self.values, self.logs = name, values, (jnp if is_traced(values) else np).log(values)


def _is_levels(node: Any) -> bool:
    return isinstance(node, Levels)


def levels_in(tree: Any) -> list[Levels]:
    return [node for node in jax.tree.leaves(tree, _is_levels) if _is_levels(node)]


def num_levels(tree: Any) -> int:
    """The length of its list of levels, or 0 if it has none."""
    return max((levels.values.size for levels in levels_in(tree) if levels.values.ndim), default=0)


def at_level(tree: T, index: int) -> T:
    """The same policy or rule, with one value in place of each list."""

    def single(node: Any) -> Any:
        return Levels(node.name, np.asarray(node.values[index])) if _is_levels(node) and node.values.ndim else node

    return jax.tree.map(single, tree, is_leaf=_is_levels)
