"""Setting the fields of Equinox modules."""

import copy
from collections.abc import Callable
from typing import Any, TypeVar

import equinox as eqx
import jax

Module = TypeVar("Module", bound=eqx.Module)


def with_fields(module: Module, **fields: Any) -> Module:
    """A copy with these fields, which may be static. A subclass's `__init__` is not called again."""
    vars(changed := copy.copy(module)).update(fields)
    return changed


def as_tree(function: Callable[..., Any]) -> Any:
    """A user's function as a pytree, so that it can be a field. The arrays of a module stay leaves."""
    return function if isinstance(function, eqx.Module) else jax.tree_util.Partial(function)
