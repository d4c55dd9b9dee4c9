"""Runs side by side, as plain arrays that can be regrouped and stored."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from .._core.checks import is_key


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)  # not a Module, which is slow to build, and the host builds many
class Batch:
    """A tree for each run. A leaf that differs between runs has them on its first or last axis; the rest are held once.

    Attributes:
        arrays: The leaves, with each key as its words.
        axes: Where each leaf has the runs.
    """

    arrays: list[Any]
    structure: Any = dataclasses.field(metadata={"static": True})
    axes: tuple[int | None, ...] = dataclasses.field(metadata={"static": True})
    key_kinds: tuple[str | None, ...] = dataclasses.field(metadata={"static": True})

    @classmethod
    def of(cls, runs: Any, axes: Sequence[int | None]) -> Self:
        leaves, structure = jax.tree.flatten(runs)
        kinds = tuple(str(jax.random.key_impl(leaf)) if is_key(leaf) else None for leaf in leaves)
        return cls([jax.random.key_data(leaf) if is_key(leaf) else leaf for leaf in leaves], structure, (*axes,), kinds)

    def runs(self) -> Any:
        pairs = zip(self.arrays, self.key_kinds, strict=True)
        leaves = [array if kind is None else jax.random.wrap_key_data(array, impl=kind) for array, kind in pairs]
        return jax.tree.unflatten(self.structure, leaves)

    def in_axes(self) -> Any:
        """`axes`, as `vmap` takes them."""
        return jax.tree.unflatten(self.structure, self.axes)

    def with_arrays(self, arrays: Sequence[Any]) -> Self:
        return dataclasses.replace(self, arrays=list(arrays))

    def _array_axes(self) -> list[int | None]:
        return [-2 if kind and axis == -1 else axis for axis, kind in zip(self.axes, self.key_kinds, strict=True)]

    def take(self, places: Any) -> Self:
        """Some of the runs, on the host or in a program."""
        pairs = zip(self.arrays, self._array_axes(), strict=True)
        return self.with_arrays([x if axis is None else x.take(places, axis, mode="clip") for x, axis in pairs])

    def with_shared(self, other: Self) -> Self:
        """With the other's leaves in place of those that are held once."""
        triples = zip(self.arrays, other.arrays, self.axes, strict=True)
        return self.with_arrays([theirs if axis is None else own for own, theirs, axis in triples])

    def put(self, places: jax.Array, part: Self, shared_too: jax.Array) -> Self:
        """With the part's runs at these places, of which any past the end are dropped."""

        def one(whole: jax.Array, new: jax.Array, axis: int | None) -> jax.Array:
            if axis is None:
                return jnp.where(shared_too, new, whole)
            return whole.at[(*[slice(None)] * (axis % whole.ndim), places)].set(new, mode="drop")

        return self.with_arrays(list(map(one, self.arrays, part.arrays, self._array_axes())))

    def joined(self, others: Sequence[Self]) -> Self:
        """These runs and then the others', on the host."""
        pairs = zip(zip(self.arrays, *(other.arrays for other in others), strict=True), self._array_axes(), strict=True)
        return self.with_arrays([parts[0] if axis is None else np.concatenate(parts, axis) for parts, axis in pairs])

    def padded_like(self, larger: Self) -> Self:
        """The same runs in the form of another batch, whose leaves may be longer. Their ends are filled with zeros."""
        arrays = []
        for array, like, axis in zip(self.arrays, larger.arrays, self._array_axes(), strict=True):
            more = np.subtract(like.shape, array.shape)
            if axis is not None:
                more[axis] = 0
            arrays.append(np.pad(array, [(0, size) for size in more]) if more.any() else array)
        return larger.with_arrays(arrays)
