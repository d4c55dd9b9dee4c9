"""A model as densities over one unconstrained vector, for engines that have no closed form.

Where the arms are independent, the vector is one arm's block of latents; otherwise it is all of them.
"""

import math
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jaxtyping import Array, Float, PRNGKeyArray

from .._numerics.shapes import unpacked
from .execute import Execution, Latents, Site, blank, drawn_with
from .laws import unwrap
from .outcomes import row_log_likelihood, with_masks
from .parts import log_chance
from .pools import Pool, pool_constant, pooled_log_likelihood
from .program import Program
from .stable import free_log_prior
from .sums import plain_sum, with_plain_sums

_FAR = 80.0  # where a prior draw that rounded to the end of its support is put


def obstacle_to_density(program: Program) -> str | None:
    """Why a model has no density over a real vector that starts from the prior, and the fix; or None."""
    for site in program.structure.latents.values():
        if site.discrete:
            return f"the latent `{site.name}` is discrete; use an engine that sums it out, such as the default or SMC"
        if site.family is dist.ImproperUniform:
            return f"the prior of `{site.name}` is improper; give it a proper one"
    oddity = program.structure.prior_oddity
    return oddity and f"{oddity}; use only priors, and put all of the likelihood in the reward's distribution"


def to_support(site: Site) -> dist.transforms.Transform:
    return dist.biject_to(unwrap(site["fn"]).support)


class Density(eqx.Module):
    program: Program

    @property
    def by_arm(self) -> bool:
        return self.program.structure.coupling is None

    @property
    def num_blocks(self) -> int:
        return self.program.num_blocks

    def _shapes(self) -> dict[str, tuple[int, ...]]:
        """Each site's share of the vector."""
        structure = self.program.structure
        return {
            name: tuple(
                1 if self.by_arm and axis == structure.arm_axes[name] else size
                for axis, size in enumerate(site.free_shape)
            )
            for name, site in structure.latents.items()
        }

    @property
    def size(self) -> int:
        return sum(map(math.prod, self._shapes().values()))

    def coordinates_used(self) -> np.ndarray:
        """The coordinates that a row can use: a list for each arm, or one list where all use the same."""
        structure, lists, start = self.program.structure, [], 0
        if self.by_arm or not structure.arm_axes:
            return np.arange(self.size)[None]
        num_arms = self.program.num_arms or 1
        for name, shape in self._shapes().items():
            places, start = start + np.arange(math.prod(shape)), start + math.prod(shape)
            axis = structure.arm_axes.get(name, -1)
            own = structure.latents[name].log_prob.owners.get((name, axis)) == axis  # not so on a simplex
            lists.append(
                np.moveaxis(places.reshape(shape), axis, 0).reshape(num_arms, -1)
                if own
                else np.tile(places, (num_arms, 1))
            )
        return np.concatenate(lists, axis=1)

    def _run(
        self, point: Array, arm: Array, x: Array | None, outcomes: Any = None
    ) -> tuple[Execution, dict[str, Array]]:
        """Run one row. Every arm is given the same block: the row is proved to use only its own."""
        sites, parts = self.program.structure.latents, unpacked(point, self._shapes())
        free = {name: jnp.broadcast_to(part, sites[name].free_shape) for name, part in parts.items()}
        return self.program.run(lambda site: to_support(site)(free[site["name"]]), arm, x, outcomes), free

    def log_prior(self, point: Float[Array, "p"], block: Array) -> Float[Array, ""]:
        run, free = self._run(point, block, jnp.ones(self.program.num_features or 0))
        total = jnp.zeros(())
        for name, site in run.latents.items():
            terms = free_log_prior(unwrap(site["fn"]), free[name], site["value"])
            if self.by_arm:
                terms = jnp.moveaxis(terms, self.program.structure.arm_axes[name], 0)[block]
            total += plain_sum(terms)
        return total + _log_tilt(run)

    def log_tilt(self, point: Float[Array, "p"]) -> Float[Array, ""]:
        """The part of `log_prior` that `draw_prior` leaves out: the chance of any discrete latents that are given."""
        return _log_tilt(self._run(point, jnp.int32(0), jnp.ones(self.program.num_features or 0))[0])

    def latents(self, points: Float[Array, "B p"]) -> Latents:
        """The sites' values, given one point for each block."""
        structure, free = self.program.structure, {}
        for name, parts in unpacked(points, self._shapes()).items():
            free[name] = jnp.swapaxes(parts, 0, structure.arm_axes[name] + 1)[0] if self.by_arm else parts[0]
        run = self.program.run_without_data(lambda site: to_support(site)(free[site["name"]]))
        return {name: site["value"] for name, site in run.latents.items()}

    @with_plain_sums
    def log_likelihood(self, point: Float[Array, "p"], arm: Array, x: Array | None, reward: Any) -> Array:
        """Of one row; or of a `Pool`'s average row, less `pool_constant`."""
        if isinstance(reward, Pool):
            return pooled_log_likelihood(self._run(point, arm, x)[0], self.program.structure.reward, reward)
        return self._over_outcomes(row_log_likelihood, point, arm, x, reward)

    def pool_constant(self, arm: Array, x: Array | None, pool: Pool) -> Array:
        return pool_constant(self.program.run(blank, arm, x), self.program.structure.reward, pool)

    def distance_to_support(self, point: Float[Array, "p"], arm: Array, x: Array | None, reward: Any) -> Array:
        return self._over_outcomes(_distance, point, arm, x, reward)

    def _over_outcomes(self, term: Callable[..., Array], point: Array, arm: Array, x: Array | None, reward: Any) -> Any:
        return with_masks(term, self.program, lambda outcomes: self._run(point, arm, x, outcomes)[0], arm, x, reward)

    @with_plain_sums
    def value(self, point: Float[Array, "p"], arm: Array, x: Array | None) -> Float[Array, ""]:
        return self._run(point, arm, x)[0].value()[0]

    def values(self, points: Float[Array, "B p"], x: Array | None) -> Float[Array, "K"]:
        """Every action's value, given one point for each block."""
        return self.program.over_actions(lambda arm, row: self.value(points[arm if self.by_arm else 0], arm, row), x)

    def value_bounds(self, x: Array | None) -> tuple[Array | float, Array | float]:
        """Bounds on each action's value: a mean lies within the reward's support, but `mean_reward` need not."""
        structure = self.program.structure
        ends = self.program.over_actions(lambda arm, row: self.program.run(blank, arm, row).reward_bounds(), x)
        low, high = (fixed and not structure.declares_value for fixed in structure.fixed_bounds)
        return ends[0][0] if low else -jnp.inf, ends[1][0] if high else jnp.inf

    def draw_prior(self, key: PRNGKeyArray) -> Float[Array, "B p"]:
        """One draw of every block."""
        parts = []
        for name, site in self.program.run_without_data(drawn_with(key)).latents.items():
            free = jnp.nan_to_num(to_support(site).inv(site["value"]), posinf=_FAR, neginf=-_FAR)
            free = jnp.moveaxis(free, self.program.structure.arm_axes[name], 0) if self.by_arm else free
            parts.append(free.reshape(self.num_blocks, -1))
        return jnp.concatenate(parts, axis=1)


def _log_tilt(run: Execution) -> Array:
    tilts = [site for site in run.sites.values() if site["type"] == "tilt"]
    return sum((plain_sum(log_chance(site)) for site in tilts), jnp.zeros(()))


def _distance(run: Execution, reward: Array) -> Array:
    low, high = run.reward_bounds()
    return (jnp.maximum(low[0] - reward, 0) + jnp.maximum(reward - high[0], 0)).sum()


def over_points(fn: Callable[..., Array], points: Float[Array, "p N"], *args: object) -> Float[Array, "N"]:
    """Apply one of a density's methods to every point, which are on the last axis so that it vectorises."""
    return jax.vmap(lambda point: fn(point, *args), in_axes=-1)(points)
