"""Posteriors made of weighted points. An engine says only when its points stop fitting, and how to renew them."""

import abc
import dataclasses
import functools
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from ..._numerics import samplers
from ..._numerics.bits import uniform_from, words
from ..._numerics.choice import either
from ..._numerics.serving import Part, only_if
from ..._numerics.sums import Sum
from ..._programs.density import Density, over_points
from ..._programs.model import ModelError
from ..._programs.program import Program
from ..posterior import Features, Posterior
from ..ranking import Ranking
from .audit import Audit, Outline
from .base import ApproximateEngine, ApproximatePosterior, block_of, with_block
from .evidence import Evidence
from .statistics import Memory, empty_memory
from .target import Target
from .weights import Spread, centred, chosen_by_weight, effective_size, log_mean, normalised, usable

_NEGLIGIBLE = 1e-3  # posterior mass


class Cloud(NamedTuple):
    """One block's points."""

    points: Float[Array, "p N"]
    log_weights: Float[Array, "N"]
    tuning: Any  # whatever the engine keeps from one refresh to the next
    evidence: Sum  # the log marginal likelihood of the block's rows, if the engine gives it


class PointEngine(ApproximateEngine):
    """An engine whose posterior is a `Cloud` for each independent block of latents."""

    merges_rows: ClassVar[bool] = True
    # Whether `renew` reads the new rows apart from the others.
    weighs_new_rows: ClassVar[bool] = True
    # Whether a fit that has lost a mode to its past is made again from the prior.
    restarts: ClassVar[bool] = False
    starts_blank: ClassVar[bool] = False

    @abc.abstractmethod
    def first_clouds(self, density: Density, key: PRNGKeyArray) -> Cloud:
        """The prior, with the blocks on a leading axis.

        Args:
            density: The model's log density on the unconstrained scale, split into independent blocks of latents.
            key: A JAX random key for this call.
        """

    @abc.abstractmethod
    def is_stale(self, cloud: Cloud, num_rows: Array, num_new: Array) -> Bool[Array, ""]:
        """Whether the points, weighted by all the block's rows, should be renewed.

        Args:
            cloud: One block's weighted points.
            num_rows: The number of rows that the block has, the new ones included.
            num_new: How many of those rows are new.
        """

    @abc.abstractmethod
    def renew(self, cloud: Cloud, target: Target, num_rows: Array, key: PRNGKeyArray) -> Cloud:
        """Fresh points for the target, from a cloud that has not seen its new rows.

        Args:
            cloud: One block's weighted points.
            target: The block's posterior density, given all its rows.
            num_rows: The number of rows that the block has, the new ones included.
            key: A JAX random key for this call.
        """

    @abc.abstractmethod
    def troubles(self, cloud: Cloud) -> dict[str, Bool[Array, ""]]:
        """What is wrong with a cloud, by the names in `diagnostics.TROUBLES`.

        Args:
            cloud: One block's weighted points.
        """

    def check(self, program: Program) -> None:
        super().check(program)
        if not self.finds_modes and (name := program.structure.unsampled):
            raise ModelError(
                f"{type(self).__name__} starts from draws of the prior, and in the model {program.model.name} that of "
                f"`{name}` has no `sample`; write that method."
            )

    def outline(self, cloud: Cloud, density: Density) -> Outline:
        """A cloud's centre, scale and weighted points, for the accuracy checks. The default suits about equal weights.

        Args:
            cloud: One block's weighted points.
            density: The model's log density on the unconstrained scale, split into independent blocks of latents.
        """
        centre, scale, root = Spread.of(cloud.points)
        distances = jnp.square((cloud.points - centre[:, None]) / scale[:, None]).sum(0)
        origin = cloud.points[:, jnp.where(cloud.log_weights > -10, distances, jnp.inf).argmin()]
        return Outline(origin, root, cloud.points, normalised(cloud.log_weights))

    def near(self, cloud: Cloud, place: Array, word: Array) -> Float[Array, "p"]:
        """A draw from the part of the posterior that one point stands for.

        Args:
            cloud: One block's weighted points.
            place: The index of the point.
            word: 32 random bits.
        """
        return cloud.points[:, place]

    def blank_clouds(self, density: Density, key: PRNGKeyArray) -> Cloud:
        """Stale stand-ins for the prior, where `renew` can make it, so that `fit` compiles that code only once.

        Args:
            density: The model's log density on the unconstrained scale, split into independent blocks of latents.
            key: A JAX random key for this call.
        """
        return self.first_clouds(density, key)

    def is_blank(self, cloud: Cloud) -> Bool[Array, ""]:
        """Whether a cloud is still a stand-in from `blank_clouds`.

        Args:
            cloud: One block's weighted points.
        """
        return jnp.bool_(False)

    def prior(self, program: Program, key: PRNGKeyArray) -> Posterior:
        return self._start(self.first_clouds, program, key)

    def _unready_prior(self, program: Program, key: PRNGKeyArray) -> Posterior:
        return self._start(self.blank_clouds, program, key)

    def _start(self, make: Callable[[Density, PRNGKeyArray], Cloud], program: Program, key: PRNGKeyArray) -> Posterior:
        self.check(program)
        density, (first_key, key) = Density(program), jax.random.split(key)
        blocks = jnp.arange(density.num_blocks, dtype=jnp.int32)
        clouds, audits = make(density, first_key), self.first_audits(len(blocks))
        orders = jax.vmap(_in_order, (None, 0, 0))(density, clouds, blocks)
        troubles = audits.troubles | jax.vmap(self.troubles)(clouds)
        real = ~jax.vmap(self.is_blank)(clouds)
        health = {name: (found & real).any().astype(jnp.int32) for name, found in troubles.items()}
        health |= {"non_finite": jnp.int32(0), "min_ess": effective_size(clouds.log_weights).min()}
        history = empty_memory(density)
        ranking = jax.vmap(_ranking, (None, 0, 0))(density, orders, clouds.log_weights)
        return PointPosterior(self, density, history, key, health, audits, clouds, orders.places, ranking)


def prior_draws(density: Density, key: PRNGKeyArray, count: int, tuning: Any) -> Cloud:
    """Draws for every block, each with the same tuning. They are equally weighted, unless the prior is tilted."""
    points = jax.vmap(density.draw_prior, out_axes=-1)(jax.random.split(key, count))
    tunings = jax.tree.map(lambda part: jnp.broadcast_to(part, (len(points), *jnp.shape(part))), tuning)
    tilts = jax.vmap(functools.partial(over_points, density.log_tilt))(points)
    return Cloud(points, centred(usable(tilts)), tunings, Sum.of(log_mean(jnp.zeros_like(tilts), tilts)))


def needs_new_draws(cloud: Cloud, num_rows: Array, num_new: Array) -> Bool[Array, ""]:
    """For engines that draw afresh: after a sizeable batch, such as a `fit`, or once the weights are uneven."""
    uneven = ~(effective_size(cloud.log_weights) > 0.6 * len(cloud.log_weights))
    return uneven | ((num_new > 1) & (num_new >= num_rows // 5))


def _presorted(density: Density) -> bool:
    """Whether each point has one value, by which the points can be kept in order."""
    return density.by_arm and density.program.num_features is None


class _Order(NamedTuple):
    places: Int[Array, "N"]  # of the points, by increasing value
    values: Float[Array, "N"]


def _in_order(density: Density, cloud: Cloud, block: Array) -> _Order:
    if not _presorted(density):
        return _Order(jnp.zeros(1, jnp.int32), jnp.zeros_like(cloud.log_weights))
    values = over_points(density.value, cloud.points, block, None)
    return _Order(places := jnp.argsort(values).astype(jnp.int32), values[places])


def _ranking(density: Density, order: _Order, log_weights: Array) -> Ranking:
    return Ranking.of_sorted(order.values, log_weights[order.places] if _presorted(density) else log_weights)


class _Weighing(NamedTuple):
    """What each row changes in its block."""

    log_weights: Float[Array, "N"]
    evidence: Sum
    troubles: Bool[Array, "n"]  # the engine's, by name; one array is tallied by one kernel


class _Laid(NamedTuple):
    """What only a refresh changes."""

    points: Float[Array, "p N"]
    tuning: Any
    order: _Order
    audit: Audit


def _refreshed(
    current: tuple[_Weighing, _Laid],
    engine: PointEngine,
    density: Density,
    history: Memory,
    earlier: tuple[Array, Sum],
    stale: Array,
    block: Array,
    num_new: Array,
    key: PRNGKeyArray,
) -> tuple[_Weighing, _Laid]:
    """Renew the points if they are stale, and audit them."""
    key, size = jax.random.fold_in(jax.random.fold_in(key, history.num_rows), block), history.sizes[block]
    (log_weights, evidence, _), (points, tuning, _, audit) = current
    weighted = Cloud(points, log_weights, tuning, evidence)
    State = tuple[Array, Cloud, Audit]

    def refresh(start: Cloud, wanted: Array, num_new: Array, audit: Audit) -> tuple[Cloud, Audit]:
        rows = Evidence.gather(density, history, block, num_new, merge=engine.merges_rows, apart=engine.weighs_new_rows)
        target = Target(density, rows, block)
        cloud = lax.cond(wanted, lambda: engine.renew(start, target, size, key), lambda: weighted)
        found = audit.redone(target, engine.outline(cloud, density), size, jax.random.fold_in(key, 2**31))
        return cloud, either(size > 0, found, audit)

    def attempt(state: State) -> State:
        again = state[0] > 0
        start = lax.cond(again, lambda: block_of(engine.first_clouds(density, key), block), lambda: state[1])
        return state[0] + 1, *refresh(start, stale | again, jnp.where(again, size, num_new), state[2])

    def unfinished(state: State) -> Array:
        return (state[0] == 0) | ((state[0] == 1) & state[2].troubles["lost_mode"] & (num_new < size))

    unseen = weighted._replace(log_weights=earlier[0], evidence=earlier[1])
    if engine.restarts:  # in a loop, so that `renew` is compiled once
        _, cloud, audit = lax.while_loop(unfinished, attempt, (jnp.int32(0), unseen, audit))
    else:
        cloud, audit = refresh(unseen, stale, num_new, audit)
    weighing = _Weighing(cloud.log_weights, cloud.evidence, jnp.stack(jax.tree.leaves(engine.troubles(cloud))))
    return weighing, _Laid(cloud.points, cloud.tuning, _in_order(density, cloud, block), audit)


class PointPosterior(ApproximatePosterior):
    """A row reweights its block's points. Those that have gone stale are renewed from all the block's rows."""

    clouds: Cloud  # with the blocks on a leading axis
    orders: Int[Array, "B N"] = eqx.field(repr=False)  # likewise
    ranking: Ranking  # likewise; its values mean nothing unless the points are presorted

    def _is_broken(self) -> Array:
        return jnp.isnan(self.ranking.below[:, 0]).any()

    def _ready(self) -> Self:
        return self._caught_up(self.history) if self.engine.starts_blank else self

    def _blank_blocks(self) -> Array:
        return jax.vmap(self.engine.is_blank)(self.clouds)

    def _after_row(self, block: Array, arm: Array, x: Array | None, reward: Array) -> Self:
        terms = over_points(self.density.log_likelihood, self.clouds.points[block], arm, x, reward)
        return self._reweighted(block, terms, 0.0, jnp.int32(1))

    def _after_rows(self, block: Array, num_new: Array) -> Self:
        target = Target(self.density, Evidence.gather(self.density, self.history, block, num_new, only_new=True), block)
        return self._reweighted(block, *target.new_terms(self.clouds.points[block]), num_new)

    def _relaid(self, block: Array) -> Self:
        return self._reweighted(block, jnp.zeros_like(self.clouds.log_weights[0]), 0.0, jnp.int32(0), anyway=True)

    def _reweighted(self, block: Array, terms: Array, constant: Any, num_new: Array, anyway: bool = False) -> Self:
        """The new rows' log likelihood is the terms plus the constant."""
        engine, history, old = self.engine, self.history, block_of(self.clouds, block)
        cloud, full = old._replace(log_weights=centred(old.log_weights + centred(usable(terms)))), history.overflow > 0
        if engine._gives_evidence:
            cloud = cloud._replace(evidence=old.evidence.add(log_mean(old.log_weights, terms) + constant))
        size, due_at = history.sizes[block], self.audits.due_at[block]
        cloud = cloud._replace(log_weights=jnp.where(full, jnp.nan, cloud.log_weights))
        stale = jnp.bool_(True) if anyway else engine.is_stale(cloud, size, num_new)
        clouds, ranking = self.clouds, self.ranking
        undefined = jnp.where(terms < jnp.inf, 0, normalised(old.log_weights)).sum() > _NEGLIGIBLE
        flags, names = jax.tree.flatten(engine.troubles(cloud))
        laid = _Laid(clouds.points, clouds.tuning, _Order(self.orders, ranking.values), self.audits)
        (log_weights, evidence, found), (laid, _) = only_if(
            (stale | (size >= due_at)) & ~full,
            _refreshed,
            (_Weighing(cloud.log_weights, cloud.evidence, jnp.stack(flags)), Part(laid, block)),
            *(engine, self.density, history, (old.log_weights, old.evidence), stale, block, num_new, self.key),
        )
        troubles = block_of(laid.audit.troubles, block) | jax.tree.unflatten(names, list(found))
        health = self._tallied(troubles | {"non_finite": undefined})
        health["min_ess"] = jnp.minimum(health["min_ess"], effective_size(log_weights))
        changed = log_weights, evidence, *_ranking(self.density, block_of(laid.order, block), log_weights)[1:]
        log_weights, evidence, *masses = with_block((clouds.log_weights, clouds.evidence, *ranking[1:]), block, changed)
        clouds, ranking = Cloud(laid.points, log_weights, laid.tuning, evidence), Ranking(laid.order.values, *masses)
        return dataclasses.replace(
            self, audits=laid.audit, clouds=clouds, orders=laid.order.places, ranking=ranking, health=health
        )

    def _values(self, x: Features) -> tuple[Array, Array]:
        def of_action(arm: Array, row: Array | None) -> Array:
            return over_points(self.density.value, self.clouds.points[self.history.block_of(arm)], arm, row)

        weights = normalised(self.clouds.log_weights)
        if _presorted(self.density):
            return self.ranking.values, jnp.take_along_axis(weights, self.orders, 1)
        values = self.density.program.over_actions(of_action, x).T
        return values, jnp.broadcast_to(weights, values.shape)

    def _log_evidence(self) -> Array:
        if not self.engine._gives_evidence:
            return super()._log_evidence()
        return jnp.where(jnp.isnan(self.ranking.below[:, 0]), jnp.nan, self.clouds.evidence.value)

    def _draw_points(self, key: PRNGKeyArray) -> Array:
        (first, second, *_), weights = words(key, (self.density.num_blocks,)), normalised(self.clouds.log_weights)
        points = jax.vmap(self.engine.near)(self.clouds, jax.vmap(chosen_by_weight)(first, weights), second)
        return jnp.where(jnp.isnan(weights[:, :1]), jnp.nan, points)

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
