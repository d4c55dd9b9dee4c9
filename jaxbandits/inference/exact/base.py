"""What the closed-form posteriors share: statistics for each arm, and statistics for all."""

import abc
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float

from ..._numerics.compiled import Compiled
from ..._numerics.rounding import is_blurred
from ..._programs.execute import Latents
from ..._programs.program import Program
from ..modelled import ModelledPosterior
from ..rows import Rows


class ExactPosterior(ModelledPosterior):
    """A posterior in closed form."""

    program: Program
    arms: Any  # arrays with the arms on their last axis
    shared: Any

    def _is_blurred(self, row: Any) -> bool:
        binary = self.program.structure.is_binary and not self.program.structure.declares_value  # rounded by under 1e-7
        return not binary and bool(_is_blurred(self, row))

    @abc.abstractmethod
    def log_density(self, latents: Latents) -> Float[Array, ""]:
        """The normalised log posterior density of the model's latent sites, given by name."""

    @abc.abstractmethod
    def _absorb(
        self, arms: Any, pulled: Bool[Array, "k"], arm: Array, x: Array | None, reward: Array
    ) -> tuple[Any, Any]:
        """Add a row to the statistics of k arms, of which one is pulled, and to the shared ones."""

    def observe(self, arm: Array, x: Array | None, reward: Array) -> Self:
        # A masked update of every arm vectorises over runs, which a scatter does not.
        pulled = jnp.arange(self.num_arms or 0) == arm
        return type(self)(self.program, *self._absorb(self.arms, pulled, arm, x, reward))

    def _observe_rows(self, rows: Rows, count: ArrayLike) -> Self:
        def step(row: Array, state: tuple[Any, Any]) -> tuple[Any, Any]:
            arm, x, reward = rows.at(row)
            one = jax.tree.map(lambda a: lax.dynamic_slice_in_dim(a, arm, 1, -1), state[0])
            one, shared = type(self)(self.program, *state)._absorb(one, jnp.ones(1, bool), arm, x, reward)
            return jax.tree.map(lambda a, b: lax.dynamic_update_slice_in_dim(a, b, arm, -1), state[0], one), shared

        return type(self)(self.program, *lax.fori_loop(0, count, step, (self.arms, self.shared)))

    def _is_broken(self) -> Array:
        """A sum that has overflowed is NaN one row later."""
        return ~jnp.array([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves((self.arms, self.shared))]).all()

    def __repr__(self) -> str:
        assert self.program.proof.form is not None
        sizes = {"arms": self.num_arms, "features": self.num_features}
        shape = "".join(f", {size} {name}" for name, size in sizes.items() if size)
        return f"<Exact posterior of {self.program.model.name}: {self.program.proof.form.name}{shape}>"


@Compiled
def _is_blurred(posterior: ExactPosterior, row: Array | None) -> Array:
    x = None if row is None else jnp.tile(row, (posterior.num_arms or 1, 1))
    return is_blurred(posterior.expected(x), jnp.sqrt(posterior.spread(jnp.int32(0), x)[0])).any()
