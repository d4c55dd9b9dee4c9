"""The rewards that a `Delayed` environment still holds back."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from .._core.round import Feedback, Row, blank_reward, number_in
from .._core.task import Task
from .._numerics.batching import batch_last, materialise
from ..envs.base import Arrivals


class Pending(NamedTuple):
    """A ring with a place for each round whose reward can be outstanding. A reward that has arrived is set to 0."""

    arm: Int[Array, "n"]
    x: Float[Array, "n d"] | None
    reward: Any

    @classmethod
    def empty(cls, arrivals: Arrivals, task: Task) -> "Pending":
        size = arrivals.delay + arrivals.batch_size
        x = None if task.num_features is None else jnp.zeros((size, task.num_features))
        return cls(jnp.zeros(size, jnp.int32), x, blank_reward(task, size))

    def put(self, t: Int[Array, ""], row: Row) -> "Pending":
        return jax.tree.map(lambda ring, value: _put(ring, value, t % len(ring)), self, Pending(*row))

    def take(self, t: Int[Array, ""]) -> tuple[Row, "Pending"]:
        """Round t's row, and what is left."""
        row = materialise(jax.tree.map(lambda ring: _take(ring, t % len(ring)), Row(*self)))
        left = _put(number_in(self.reward), jnp.zeros(()), t % len(self.arm))
        return row, self._replace(
            reward=self.reward._replace(number=left) if isinstance(self.reward, Feedback) else left
        )


@batch_last
def _put(ring: Array, value: Array, place: Array) -> Array:
    """All runs are at one place, so this is a slice, not a scatter."""
    return lax.dynamic_update_index_in_dim(ring, value.astype(ring.dtype), place.ravel()[0], 0)


@batch_last
def _take(ring: Array, place: Array) -> Array:
    return lax.dynamic_index_in_dim(ring, place.ravel()[0], keepdims=False)
