"""Bringing a policy, a stopping rule or an environment up to date at the start of a public call.

JAX recalls a compiled program by the identity of the functions and classes in its arguments. Users edit those, and
change the globals that they read, so what they compute now must be part of the key.
"""

import abc
from collections.abc import Callable
from typing import Any, Self, TypeVar

import jax

from .._numerics.compiled import Compiled
from .graph import trace
from .model import Model, ModelError
from .program import Pinned, Program, read_program

T = TypeVar("T")

_TRUSTED = ("jaxbandits", "builtins", "collections", "numpyro", "optax")


class HoldsModel(abc.ABC):
    """A part that reads its model with a number of arms and of features of its own."""

    @abc.abstractmethod
    def _pinned(self) -> Self: ...


def pinned(tree: T, num_arms: int | None = None, num_features: int | None = None) -> T:
    """The tree, with each model traced once. A posterior keeps the trace that it was made with."""

    def pin(part: Any) -> Any:
        if isinstance(part, HoldsModel):
            return part._pinned()
        try:
            return read_program(part, num_arms, num_features).model if isinstance(part, Model) else part
        except ModelError:  # its owner reads it with other sizes, or will say what is wrong when it is checked
            return part

    def is_leaf(part: Any) -> bool:
        return isinstance(part, Model | Program | HoldsModel)

    holds_any = any(isinstance(leaf, Model | HoldsModel) for leaf in jax.tree.leaves(tree, is_leaf))
    return jax.tree.map(pin, tree, is_leaf=is_leaf) if holds_any else tree


def programs_in(tree: Any) -> list[Program]:
    """Those of its posteriors, and of its pinned models."""
    parts = jax.tree.leaves(tree, lambda part: isinstance(part, Model | Program))
    models = [part for part in parts if isinstance(part, Model)]
    own = [Program(model, *model.fn.sizes) for model in models if isinstance(model.fn, Pinned)]
    programs = own + [part for part in parts if isinstance(part, Program)]
    return [program for program in programs if not program.model.fn.is_part]  # type: ignore[attr-defined]


def feature_names_in(tree: Any) -> tuple[Any, ...] | None:
    """Those with which a posterior in it was fitted."""
    return next((program.feature_names for program in programs_in(tree) if program.feature_names), None)


def has_own_code(tree: Any) -> bool:
    """Whether it holds a class or a function of the user's, other than a pinned model."""

    def is_own(part: Any) -> bool:
        if isinstance(part, Model):
            return not isinstance(part.fn, Pinned)
        return type(part).__module__.partition(".")[0] not in _TRUSTED

    parts = jax.tree.leaves(tree, lambda part: isinstance(part, Model) or is_own(part))
    return any(is_own(part) and not jax.tree_util.all_leaves([part]) for part in parts)


def up_to_date(fn: Compiled, tree: Any) -> Compiled:
    """A small jitted function, with nothing cached if the tree that it will be given holds the user's code."""
    return fn.uncached() if has_own_code(tree) else fn


def edition_of(fn: Callable[..., Any], *arguments: Any) -> bytes:
    """A digest of what the function computes now."""
    return trace(fn, *arguments)[0].digest
