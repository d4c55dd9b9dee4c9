"""The runs that one compiled loop plays: those of one problem, or of several that differ only in their numbers."""

from collections.abc import Hashable, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray, UInt32

from .._core.checks import is_key

_MOST_COPIED = 10_000


class Stack(eqx.Module):
    """Each run has an id. The one with id i is run `first_run + i % num_runs` of problem `i // num_runs`.

    Attributes:
        stacked: Like each problem, but a leaf that differs between them has the problems on a new first axis.
    """

    stacked: Any
    differs: tuple[bool, ...] = eqx.field(static=True)
    key: PRNGKeyArray
    num_runs: Any
    first_run: Any

    @classmethod
    def of(cls, problems: Sequence[Any], key: PRNGKeyArray, num_runs: int, first_run: int = 0) -> "Stack":
        """It has the static fields of the first problem."""
        columns = list(zip(*map(jax.tree.leaves, problems), strict=True))
        differs = tuple(not all(_same(column[0], leaf) for leaf in column) for column in columns)
        leaves = [
            (jnp if is_key(column[0]) else np).stack(column) if flag else column[0]
            for column, flag in zip(columns, differs, strict=True)
        ]
        stacked = jax.tree.unflatten(jax.tree.structure(problems[0]), leaves)
        return cls(stacked, differs, key, np.uint32(num_runs), np.uint32(first_run))

    def locate(self, id: int) -> tuple[int, int]:
        """The problem's number, and the run's."""
        problem, run = divmod(int(id), int(self.num_runs))
        return problem, int(self.first_run) + run

    def keys(self, ids: UInt32[Array, "runs"]) -> PRNGKeyArray:
        return jax.vmap(jax.random.fold_in, (None, 0))(self.key, self.first_run + ids % self.num_runs)

    def problems(self, ids: UInt32[Array, "runs"]) -> tuple[Any, Any]:
        """Each run's problem, and its axes for `vmap`."""
        leaves, structure = jax.tree.flatten(self.stacked)
        own = [
            jnp.moveaxis(jnp.asarray(leaf)[ids // self.num_runs], 0, -1) if flag else leaf
            for leaf, flag in zip(leaves, self.differs, strict=True)
        ]
        axes = [-1 if flag else None for flag in self.differs]
        return jax.tree.unflatten(structure, own), jax.tree.unflatten(structure, axes) if any(axes) else None

    def own_bytes(self) -> int:
        """What a run takes for its problem."""
        return sum(
            leaf[0].nbytes for leaf, flag in zip(jax.tree.leaves(self.stacked), self.differs, strict=True) if flag
        )


def _same(first: Any, second: Any) -> bool:
    return first is second or (not is_key(first) and bool(np.array_equal(first, second)))


def form_of(problem: Any) -> Hashable:
    """Problems of one form can be stacked. Each run has a copy of a leaf that differs, so a large one must not."""
    leaves, structure = jax.tree.flatten(problem)
    return structure, tuple(map(np.shape, leaves)), tuple(id(leaf) for leaf in leaves if np.size(leaf) > _MOST_COPIED)
