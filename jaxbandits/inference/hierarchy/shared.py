"""A hierarchy's model as a function of its shared latents, held as one unconstrained vector."""

import math
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Float

from ..._numerics.shapes import unpacked
from ..._programs.density import over_points, to_support
from ..._programs.execute import Execution, Site, shape_of
from ..._programs.hierarchy import Hierarchy, from_score
from ..._programs.laws import unwrap
from ..._programs.program import Program
from ..._programs.stable import free_log_prior


class Shared(NamedTuple):
    program: Program

    @property
    def form(self) -> Hierarchy:
        return cast(Hierarchy, self.program.proof.hierarchy)

    @property
    def size(self) -> int:
        return sum(math.prod(self.program.structure.latents[name].free_shape) for name in self.form.shared)

    def _parts(self, point: Float[Array, "p"]) -> dict[str, Array]:
        latents = self.program.structure.latents
        return unpacked(point, {name: latents[name].free_shape for name in self.form.shared})

    def run(self, point: Float[Array, "p"], own: ArrayLike, arm: Array, x: Array | None = None) -> Execution:
        """`own` is the arm's latent, or its normal score: one number, or one for each arm. Features default to 1."""
        parts = self._parts(point)

        def choose(site: Site) -> Array:
            if site["name"] in parts:
                return to_support(site)(parts[site["name"]])
            return from_score(
                site, jnp.reshape(own, shape_of(site) if jnp.ndim(own) else ()) + jnp.zeros(shape_of(site))
            )

        return self.program.run(choose, arm, jnp.ones(self.program.num_features or 0) if x is None else x)

    def log_prior(self, point: Float[Array, "p"]) -> Float[Array, ""]:
        sites = self.run(point, 0.5, jnp.int32(0)).sites
        terms = [
            free_log_prior(unwrap(sites[n]["fn"]), free, sites[n]["value"]) for n, free in self._parts(point).items()
        ]
        return jnp.stack([term.sum() for term in terms]).sum()

    def outline(self) -> tuple[Float[Array, "p"], Float[Array, "p"]]:
        """About where the prior lies, and how wide it is: from its density along each axis, on every scale."""
        distances = np.geomspace(1e-8, 1e9, 256)
        places = jnp.asarray(np.r_[-distances[::-1], distances], float)
        axes = jnp.eye(self.size, dtype=bool)

        def along(centre: Array, axis: Array) -> tuple[Array, Array]:
            heights = over_points(self.log_prior, jnp.where(axis[:, None], places, centre[:, None]))
            weights = jax.nn.softmax(jnp.where(heights < jnp.inf, heights, -jnp.inf) + jnp.log(jnp.abs(places)))
            median = places[(jnp.cumsum(weights) < 0.5).sum()]
            spread = jnp.exp((weights * jnp.log(jnp.abs(places - median) + 0.1 * jnp.abs(median))).sum())
            return jnp.where(axis, median, centre), 1.9 * spread

        return lax.scan(along, jnp.zeros(self.size), axes)

    def values(self, point: Float[Array, "p"], own: Float[Array, "K"], x: Array | None) -> Float[Array, "K"]:
        return self.program.over_actions(lambda arm, row: self.run(point, own, arm, row).value()[0], x)

    def value(self, points: Float[Array, "p N"], own: Float[Array, "... N"], arm: Array, x: Array | None) -> Array:
        """One action's value at each point."""
        at_points = jax.vmap(lambda point, own: self.run(point, own, arm, x).value()[0], (1, 0))
        return at_points(points, own) if own.ndim == 1 else jax.vmap(at_points, (None, 0))(points, own)
