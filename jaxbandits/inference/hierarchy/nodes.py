"""The nodes of the shared latents, and laying them from every arm's statistics."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from ..._numerics.batching import sum_rows
from ..._numerics.rounding import is_blurred
from ..._programs.density import over_points
from ..._programs.program import Program
from ..approximate.weights import centred, effective_size, usable
from . import nested
from .arms import ArmLaw, Statistics, arm_law, arm_prior
from .shared import Shared

_FIRST_DUE = 32  # rows
_ARMS_AT_ONCE = 4
_NEGLIGIBLE = 5e-3  # posterior mass
TROUBLES = ("grid_edge", "low_ess", "non_finite", "not_converged", "poor_fit", "rounding")


class Nodes(NamedTuple):
    frames: nested.Frames
    order: Int[Array, "p"]  # each latent's axis
    points: Float[Array, "p N"]
    laid: Float[Array, "N"]  # the log weights when the grid was laid
    log_weights: Float[Array, "N"]
    due_at: Array  # a number of rows
    troubles: dict[str, Bool[Array, ""]]


def law_at(shared: Shared, points: Float[Array, "p N"], seen: Statistics, arm: Array) -> ArmLaw:
    """`seen` is that arm's."""
    return arm_law(shared, jax.vmap(lambda point: arm_prior(shared, point, arm), -1)(points), seen)


def laws_at(shared: Shared, point: Float[Array, "p"], statistics: Statistics) -> ArmLaw:
    """Every arm's."""
    arms = jnp.arange(len(statistics.seen), dtype=jnp.int32)
    return arm_law(shared, jax.vmap(lambda arm: arm_prior(shared, point, arm))(arms), statistics)


def statistics_of(statistics: Statistics, arm: Array) -> Statistics:
    return jax.tree.map(lambda column: column[arm], statistics)


def relaid(nodes: Nodes, program: Program, statistics: Statistics, num_rows: Array, trusted: Array) -> Nodes:
    shared, seen = Shared(program), statistics.seen
    (pulled,) = jnp.nonzero(seen, size=len(seen) + _ARMS_AT_ONCE, fill_value=0)

    def evidence(points: Array) -> Array:
        def of_arm(arm: Array) -> Array:
            return law_at(shared, points, statistics_of(statistics, arm), arm).log_evidence()

        def add(batch: Array, total: Array) -> Array:
            places = batch * _ARMS_AT_ONCE + jnp.arange(_ARMS_AT_ONCE)
            terms = jnp.where(places[:, None] < seen.sum(), jax.vmap(of_arm)(pulled[places]), 0)
            return centred(total + sum_rows(lax.optimization_barrier(terms)))

        return lax.fori_loop(0, -(-seen.sum() // _ARMS_AT_ONCE), add, jnp.zeros(points.shape[1]))

    def log_density(points: Array) -> Array:
        return usable(over_points(shared.log_prior, points[nodes.order]) + evidence(points[nodes.order]))

    fit = nested.fitted(nodes.frames, nodes.log_weights, trusted, log_density)
    points, weights = nested.nodes(fit.frames)[0][nodes.order], jnp.exp(fit.log_weights)
    shape = nested.shape_of(fit.frames)
    undefined = (fit.log_weights == -jnp.inf).reshape(shape)
    beside = jnp.zeros(shape, bool)
    for axis in range(len(shape)):
        beside |= jnp.roll(undefined, 1, axis) | jnp.roll(undefined, -1, axis)
    blurred = jnp.where(is_blurred(*fit.frames[-1]), weights.reshape(shape).sum(-1), 0).sum() > 0.1
    likely = laws_at(shared, points[:, weights.argmax()], statistics)
    if not program.structure.is_binary:
        blurred |= (seen & is_blurred(likely.peak.mode, likely.peak.width)).any()
    troubles = {
        "grid_edge": fit.edge > _NEGLIGIBLE,
        "low_ess": effective_size(fit.log_weights) < 2.5 ** len(shape),
        "non_finite": jnp.where(beside.ravel(), weights, 0).sum() > _NEGLIGIBLE,
        "not_converged": ~fit.settled,
        "poor_fit": (seen & likely.is_lopsided).any(),
        "rounding": blurred,
    }
    due_at = jnp.maximum(2 * jnp.minimum(num_rows, 2**30 - 1), _FIRST_DUE)
    return Nodes(fit.frames, nodes.order, points, fit.log_weights, fit.log_weights, due_at, troubles)


def first_nodes(shared: Shared, num_arms: int, fine: bool) -> Nodes:
    """A rough start. The latent that moves the arms most gets the last axis, whose rows fit any funnel."""
    centre, scale = shared.outline()
    steps = centre[:, None] + jnp.diag(scale) * jnp.array([1.0, -1.0])[:, None, None]
    none = statistics_of(Statistics.empty(1), jnp.int32(0))

    def moved(arm: Array) -> Array:
        above, below = jax.vmap(lambda points: law_at(shared, points, none, arm).peak.mode)(steps)
        return jnp.nan_to_num(jnp.abs(above - below))

    by_effect = jnp.argsort(jax.vmap(moved)(jnp.linspace(0, num_arms - 1, min(num_arms, 8)).astype(jnp.int32)).sum(0))
    frames, order = nested.start(centre[by_effect], scale[by_effect], fine), jnp.argsort(by_effect).astype(jnp.int32)
    points, volume = nested.nodes(frames)
    return Nodes(frames, order, points[order], volume, volume, jnp.int32(0), dict.fromkeys(TROUBLES, jnp.bool_(False)))
