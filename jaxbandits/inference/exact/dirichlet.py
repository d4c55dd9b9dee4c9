"""Dirichlet posteriors: a count for each category of each cell."""

from typing import Any, Self, cast

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jaxtyping import Array, Float, PRNGKeyArray

from ..._numerics import quantiles, samplers
from ..._numerics.batching import contract, only_if
from ..._numerics.saddlepoint import LEAST_CONCENTRATION, dirichlet_quantile
from ..._numerics.sums import Sum
from ..._programs.conjugacy import DirichletForm
from ..._programs.execute import Latents, blank, parameters
from ..._programs.laws import unwrap
from ..._programs.program import Program
from ..posterior import Features, independent_spread
from .base import ExactPosterior
from .pushed import PushedPosterior


class DirichletPosterior(ExactPosterior):
    """Its counts are `[C, cells]`."""

    arms: Sum

    @classmethod
    def prior(cls, program: Program) -> Self:
        site = program.run_without_data(blank).sites[cast(DirichletForm, program.proof.form).site]
        start = parameters(site)["concentration"]
        return cls(program, Sum.of(start.reshape(-1, start.shape[-1]).T), None)

    @property
    def concentration(self) -> Array:
        """The posterior's, in the shape of the model's site."""
        return self._as_latents(self.arms.value)[self._form.site]

    @property
    def _form(self) -> DirichletForm:
        return cast(DirichletForm, self.program.proof.form)

    def _as_latents(self, columns: Float[Array, "C cells"]) -> Latents:
        site = self.program.structure.latents[self._form.site]
        return {site.name: jnp.broadcast_to(columns, self.arms.value.shape).T.reshape(site.shape)}

    def _entry(self, arm: Array, x: Array | None, reward: Array) -> tuple[Array, Array]:
        """The category and the cell of the chance that a row has, or a NaN category if the reward has none."""
        size, count = self.arms.value.shape
        numbers = jnp.arange(size, dtype=float)[:, None] + (0 if self._form.by_arm else size * jnp.arange(count))
        probs = unwrap(self.program.run(self._as_latents(numbers), arm, x).likelihood).probs.ravel()
        mine = jnp.arange(len(probs)) == reward
        number = jnp.where(mine.any(), contract(mine.astype(float), probs), jnp.nan)
        if self._form.by_arm:
            return number, arm
        return number % size, jnp.nan_to_num(number).astype(jnp.int32) // size

    def _cell(self, arm: Array, x: Array | None, reward: Array) -> Array:
        return self._entry(arm, x, reward)[1]

    def _absorb(self, arms: Any, pulled: Array, arm: Array, x: Array | None, reward: Array) -> tuple[Sum, None]:
        category = self._entry(arm, x, reward)[0] + self._unless_stray(arm, x)
        seen = jnp.where(jnp.isnan(category), jnp.nan, jnp.arange(len(arms.value)) == category)
        return arms.add(jnp.where(pulled, seen[:, None], 0)), None

    def _unless_stray(self, arm: Array, x: Array | None) -> Array | float:
        stray = self.program.run(blank, arm, x).stray
        return 0.0 if stray is None else jnp.where(stray, jnp.nan, 0)

    def _corners(self, x: Features) -> Float[Array, "C K"]:
        """Each action's value if its arm were sure to give one category, where the value is affine."""
        sure = jnp.eye(len(self.arms.value))[..., None]
        return jax.vmap(lambda shares: self._pushed(self._as_latents(shares), x))(sure)

    def _draw_latents(self, key: PRNGKeyArray) -> Latents:
        return self._as_latents(samplers.dirichlet(key, self.arms.value))

    def _mean_latents(self) -> Latents:
        return self._as_latents(self.arms.value / self.arms.value.sum(0))

    @property
    def _num_scores(self) -> int | None:
        return len(self.arms.value) if self._form.by_arm else None

    def _latents_at(self, scores: Array) -> Latents:
        logs = jnp.log(self.arms.value) + jax.vmap(quantiles.gamma_log_shift)(scores, self.arms.value)
        return self._as_latents(jax.nn.softmax(logs, 0))

    def draw(self, key: PRNGKeyArray, x: Features) -> Array:
        if self._kind != "affine":
            return super().draw(key, x)
        return contract(samplers.dirichlet(key, self.arms.value), self._corners(x))

    def spread(self, arm: Array, x: Features) -> tuple[Array, Array]:
        if self._kind != "affine":
            return super().spread(arm, x)
        counts, corners = self.arms.value, self._corners(x)
        total = counts.sum(0)
        gaps = corners - contract(counts, corners) / total
        return independent_spread(contract(counts, gaps * gaps) / total / (total + 1), arm)

    def quantile(self, z: Array, x: Features) -> Array:
        if self._kind != "affine":
            return super().quantile(z, x)
        found = dirichlet_quantile(z, self.arms.value, self._corners(x))
        return only_if(self.arms.value.min() < LEAST_CONCENTRATION, _from_points, found, self, z, x)

    def log_density(self, latents: Latents) -> Array:
        return dist.Dirichlet(self.concentration).log_prob(jnp.asarray(latents[self._form.site], float)).sum()


def _from_points(_: Array, posterior: DirichletPosterior, z: Array, x: Features) -> Array:
    return PushedPosterior.quantile(posterior, z, x)
