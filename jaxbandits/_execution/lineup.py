"""The runs that one compiled loop plays: those of one game, or of several that differ only in their numbers."""

from collections.abc import Hashable, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray, UInt32

_MOST_COPIED = 10_000


class Lineup(eqx.Module):
    """Seat s holds run s % num_runs of game s // num_runs.

    Attributes:
        stacked: Like each game, but a leaf that differs between them has the games on a new first axis.
    """

    stacked: Any
    differs: tuple[bool, ...] = eqx.field(static=True)
    key: PRNGKeyArray
    num_runs: Any

    @classmethod
    def of(cls, games: Sequence[Any], key: PRNGKeyArray, num_runs: int) -> "Lineup":
        columns = list(zip(*map(jax.tree.leaves, games), strict=True))
        differs = tuple(not all(_same(column[0], leaf) for leaf in column) for column in columns)
        leaves = [
            (jnp if is_key(column[0]) else np).stack(column) if flag else column[0]
            for column, flag in zip(columns, differs, strict=True)
        ]
        return cls(jax.tree.unflatten(jax.tree.structure(games[0]), leaves), differs, key, np.uint32(num_runs))

    def keys(self, seats: UInt32[Array, "runs"]) -> PRNGKeyArray:
        return jax.vmap(jax.random.fold_in, (None, 0))(self.key, seats % self.num_runs)

    def games(self, seats: UInt32[Array, "runs"]) -> tuple[Any, Any]:
        """Each seat's game, and its axes for `vmap`."""
        leaves, structure = jax.tree.flatten(self.stacked)
        own = [
            jnp.moveaxis(jnp.asarray(leaf)[seats // self.num_runs], 0, -1) if flag else leaf
            for leaf, flag in zip(leaves, self.differs, strict=True)
        ]
        axes = [-1 if flag else None for flag in self.differs]
        return jax.tree.unflatten(structure, own), jax.tree.unflatten(structure, axes) if any(axes) else None

    def own_bytes(self) -> int:
        """What a seat takes for its game."""
        return sum(
            leaf[0].nbytes for leaf, flag in zip(jax.tree.leaves(self.stacked), self.differs, strict=True) if flag
        )


def is_key(leaf: Any) -> bool:
    return isinstance(leaf, jax.Array) and jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _same(first: Any, second: Any) -> bool:
    return first is second or (not is_key(first) and bool(np.array_equal(first, second)))


def form_of(game: Any) -> Hashable:
    """Games of one form can share a lineup. Each seat has a copy of a leaf that differs, so a large one must not."""
    leaves, structure = jax.tree.flatten(game)
    large = tuple(id(leaf) for leaf in leaves if np.size(leaf) > _MOST_COPIED)
    return structure, tuple(map(np.shape, leaves)), large, int(game.horizon)
