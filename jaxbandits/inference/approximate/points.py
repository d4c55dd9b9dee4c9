"""Posteriors made of weighted points. An engine says only when its points stop fitting, and how to renew them."""

import abc
import dataclasses
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from ..._numerics import samplers
from ..._numerics.batching import only_if
from ..._numerics.bits import uniform_from, words
from ..._programs.density import Density, over_points
from ..._programs.program import Program
from ..posterior import Features, Posterior
from .base import ApproximateEngine, ApproximatePosterior, block_of, with_block
from .evidence import Evidence
from .history import History
from .ranking import Ranking
from .target import Target
from .weights import centred, effective_size, normalised, usable

_NEGLIGIBLE = 1e-3  # posterior mass


class Cloud(NamedTuple):
    """One block's points."""

    points: Float[Array, "p N"]
    log_weights: Float[Array, "N"]
    tuning: Any  # whatever the engine keeps from one refresh to the next


class PointEngine(ApproximateEngine):
    """An engine whose posterior is a `Cloud` for each independent block of latents."""

    merges_rows: ClassVar[bool] = True

    @abc.abstractmethod
    def first_clouds(self, density: Density, key: PRNGKeyArray) -> Cloud:
        """The prior, with the blocks on a leading axis."""

    @abc.abstractmethod
    def is_stale(self, cloud: Cloud, num_rows: Array, num_new: Array) -> Bool[Array, ""]:
        """Whether the points, weighted by all the block's rows, should be renewed."""

    @abc.abstractmethod
    def renew(self, cloud: Cloud, target: Target, num_rows: Array, key: PRNGKeyArray) -> Cloud:
        """Fresh points for the target, from a cloud that has not seen its new rows."""

    @abc.abstractmethod
    def troubles(self, cloud: Cloud) -> dict[str, Bool[Array, ""]]:
        """What is wrong with a cloud, by the names in `diagnostics.TROUBLES`."""

    def prior(self, program: Program, key: PRNGKeyArray) -> Posterior:
        self.check(program)
        density, (first_key, key) = Density(program), jax.random.split(key)
        blocks = jnp.arange(density.num_blocks, dtype=jnp.int32)
        clouds, values = jax.vmap(_sorted, (None, 0, 0))(density, self.first_clouds(density, first_key), blocks)
        health = {name: found.any().astype(jnp.int32) for name, found in jax.vmap(self.troubles)(clouds).items()}
        health |= {"non_finite": jnp.int32(0), "min_ess": effective_size(clouds.log_weights).min()}
        history, ranking = (
            History.empty(len(blocks), program.num_features),
            Ranking.of_sorted(values, clouds.log_weights),
        )
        return PointPosterior(self, density, history, key, health, clouds, ranking)


def prior_draws(density: Density, key: PRNGKeyArray, count: int, tuning: Any) -> Cloud:
    """Equally weighted draws for every block, each with the same tuning."""
    points = jax.vmap(density.draw_prior, out_axes=-1)(jax.random.split(key, count))
    tunings = jax.tree.map(lambda part: jnp.broadcast_to(part, (len(points), *jnp.shape(part))), tuning)
    return Cloud(points, jnp.zeros((len(points), count)), tunings)


def needs_new_draws(cloud: Cloud, num_rows: Array, num_new: Array) -> Bool[Array, ""]:
    """For engines that draw afresh: after a sizeable batch, such as a `fit`, or once the weights are uneven."""
    uneven = ~(effective_size(cloud.log_weights) > 0.6 * len(cloud.log_weights))
    return uneven | ((num_new > 1) & (num_new >= num_rows // 5))


def _presorted(density: Density) -> bool:
    """Whether each point has one value, by which the points can be kept in order."""
    return density.by_arm and density.program.num_features is None


def _sorted(density: Density, cloud: Cloud, block: Array) -> tuple[Cloud, Array]:
    if not _presorted(density):
        return cloud, jnp.zeros_like(cloud.log_weights)
    values = over_points(density.value, cloud.points, block, None)
    order = jnp.argsort(values)
    return cloud._replace(points=cloud.points[:, order], log_weights=cloud.log_weights[order]), values[order]


def _renewed(
    current: tuple[Cloud, Array],
    engine: PointEngine,
    density: Density,
    history: History,
    earlier_log_weights: Array,
    block: Array,
    num_new: Array,
    key: PRNGKeyArray,
) -> tuple[Cloud, Array]:
    target = Target(density, Evidence.gather(density, history, block, num_new, merge=engine.merges_rows), block)
    key = jax.random.fold_in(jax.random.fold_in(key, history.num_rows), block)
    cloud = engine.renew(current[0]._replace(log_weights=earlier_log_weights), target, history.sizes[block], key)
    return _sorted(density, cloud, block)


class PointPosterior(ApproximatePosterior):
    """A row reweights its block's points. Those that have gone stale are renewed from all the block's rows."""

    clouds: Cloud  # with the blocks on a leading axis
    ranking: Ranking  # likewise; its values mean nothing unless the points are presorted

    def _is_broken(self) -> Array:
        return jnp.isnan(self.ranking.below[:, 0]).any()

    def _after_row(self, block: Array, arm: Array, x: Array | None, reward: Array) -> Self:
        terms = over_points(self.density.log_likelihood, self.clouds.points[block], arm, x, reward)
        return self._reweighted(block, terms, jnp.int32(1))

    def _after_rows(self, block: Array, num_new: Array) -> Self:
        target = Target(self.density, Evidence.gather(self.density, self.history, block, num_new, only_new=True), block)
        return self._reweighted(block, target.log_likelihood(self.clouds.points[block]), num_new)

    def _reweighted(self, block: Array, terms: Array, num_new: Array) -> Self:
        engine, history, old = self.engine, self.history, block_of(self.clouds, block)
        cloud, full = old._replace(log_weights=centred(old.log_weights + centred(usable(terms)))), history.overflow > 0
        cloud, values = only_if(
            engine.is_stale(cloud, history.sizes[block], num_new) & ~full,
            _renewed,
            (cloud, self.ranking.values[block]),
            *(engine, self.density, history, old.log_weights, block, num_new, self.key),
        )
        cloud = cloud._replace(log_weights=jnp.where(full, jnp.nan, cloud.log_weights))
        undefined = jnp.where(terms < jnp.inf, 0, normalised(old.log_weights)).sum() > _NEGLIGIBLE
        health = self._tallied(engine.troubles(cloud) | {"non_finite": undefined})
        health["min_ess"] = jnp.minimum(health["min_ess"], effective_size(cloud.log_weights))
        clouds, ranking = with_block(
            (self.clouds, self.ranking), block, (cloud, Ranking.of_sorted(values, cloud.log_weights))
        )
        return dataclasses.replace(self, clouds=clouds, ranking=ranking, health=health)

    def _values(self, x: Features) -> tuple[Array, Array]:
        def of_action(arm: Array, row: Array | None) -> Array:
            return over_points(self.density.value, self.clouds.points[self.history.block_of(arm)], arm, row)

        values = self.ranking.values if _presorted(self.density) else self.density.program.over_actions(of_action, x).T
        return values, jnp.broadcast_to(normalised(self.clouds.log_weights), values.shape)

    def draw(self, key: PRNGKeyArray, x: Features) -> Array:
        blocks = jnp.arange(self.density.num_blocks)
        if _presorted(self.density):
            return jax.vmap(self.ranking.at)(blocks, samplers.normal(key, blocks.shape))
        upper = self.ranking.below + normalised(self.clouds.log_weights) / 2
        chosen = (upper < uniform_from(words(key, blocks.shape)[0])[:, None] * upper[:, -1:]).sum(-1)
        return self.density.values(
            jnp.where(jnp.isnan(upper[:, -1:]), jnp.nan, self.clouds.points[blocks, :, chosen]), x
        )

    def _quantiles(self, scores: Array, x: Features) -> Array:
        if not _presorted(self.density):
            return super()._quantiles(scores, x)
        return jax.vmap(jax.vmap(self.ranking.at, (0, None)), (None, 0))(jnp.arange(self.density.num_blocks), scores)
