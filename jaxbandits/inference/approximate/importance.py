"""Importance sampling from a fitted Gaussian, for logistic and Poisson regression."""

from typing import ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, PRNGKeyArray

from ..._core.checks import whole_number
from ..._programs.density import Density
from ..._programs.model import ModelError
from ..._programs.program import Program
from ..._programs.regression import obstacle_to_regression
from . import smc
from .audit import Outline
from .laplace import find_peak
from .points import Cloud, PointEngine
from .proposal import EFFECTIVE_SHARE, Proposal, gaussian_prior, pattern
from .target import Target
from .weights import centred, effective_size, normalised, usable

MAX_PARAMETERS = 16  # in a block, for `Auto`

_MAX_PASSES = 5
_GOOD, _POOR = 0.7, 0.3  # effective points, over those that a Gaussian posterior would leave
_STALE_BELOW = 0.6  # effective points, over those that the last refresh left
_POINTS_FOR_MOMENTS = 10  # effective ones, for each parameter


class Tuning(NamedTuple):
    proposal: Proposal
    fresh_size: Array  # the effective number of points after the last refresh
    moved: Array  # whether SMC made the points, so that they are no longer the proposal's
    moves: smc.Tuning


class Importance(PointEngine):
    """Doc."""

    num_points: int | None = eqx.field(static=True)
    finds_modes: ClassVar[bool] = True  # there is only one

    def __init__(self, num_points: int | None = None) -> None:
        self.num_points = None if num_points is None else whole_number("num_points", num_points, 256, 2**20)

    def _count(self, size: int) -> int:
        return self.num_points or 256 << min(size, 4)

    def numbers_held(self, size: int) -> int:
        return (size + 5) * self._count(size)

    def check(self, program: Program) -> None:
        super().check(program)
        if obstacle := obstacle_to_regression(program.structure):
            raise ModelError(
                f"Importance is for logistic and Poisson regression with Gaussian priors, and the model "
                f"{program.model.name} is not proved to be one: {obstacle}; use SMC or Laplace."
            )

    def first_clouds(self, density: Density, key: PRNGKeyArray) -> Cloud:
        offsets, _, log_weights = pattern(density.size, self._count(density.size))

        def laid(prior: Proposal) -> Cloud:
            weights = jnp.asarray(log_weights, float)
            tuning = Tuning(prior, effective_size(weights), jnp.bool_(False), smc.first_tuning(density.size))
            return Cloud(prior.points(offsets), weights, tuning)

        return jax.vmap(laid)(gaussian_prior(density))

    def is_stale(self, cloud: Cloud, num_rows: Array, num_new: Array) -> Array:
        return ~(effective_size(cloud.log_weights) >= _STALE_BELOW * cloud.tuning.fresh_size)

    def renew(self, cloud: Cloud, target: Target, num_rows: Array, key: PRNGKeyArray) -> Cloud:
        (size, count), tuning = cloud.points.shape, cloud.tuning
        offsets, log_density, _ = pattern(size, count)
        ideal = EFFECTIVE_SHARE * count

        # The old points give the posterior's moments, unless the new rows have left too few of them.
        updated = cloud.log_weights + centred(usable(target.log_likelihood(cloud.points, only_new=True)))
        first = lax.cond(
            (effective_size(updated) > _POINTS_FOR_MOMENTS * size) & ~tuning.moved,
            lambda: tuning.proposal.matched(offsets, updated),
            lambda: Proposal(*find_peak(target, *tuning.proposal)[:2]),
        )
        State = tuple[Array, Proposal, Proposal, Array]

        def lay(state: State) -> State:
            proposal = state[1]
            log_weights = centred(target.log_density(proposal.points(offsets)) - jnp.asarray(log_density, float))
            return state[0] + 1, proposal.matched(offsets, log_weights), proposal, log_weights

        def uneven(state: State) -> Array:
            return (state[0] == 0) | ((state[0] < _MAX_PASSES) & (effective_size(state[3]) < _GOOD * ideal))

        _, _, proposal, log_weights = lax.while_loop(uneven, lay, (jnp.int32(0), first, first, updated))
        poor = ~(effective_size(log_weights) >= _POOR * ideal)
        points, log_weights, moves = lax.cond(
            poor,
            lambda: smc.SMC(count).renew(cloud._replace(tuning=tuning.moves), target, num_rows, key),
            lambda: Cloud(proposal.points(offsets), log_weights, smc.first_tuning(size)),
        )
        return Cloud(points, log_weights, Tuning(proposal, effective_size(log_weights), poor, moves))

    def troubles(self, cloud: Cloud) -> dict[str, Array]:
        return {"not_converged": cloud.tuning.moves.stuck, "low_ess": cloud.tuning.moves.thin}

    def outline(self, cloud: Cloud, density: Density) -> Outline:
        return Outline(*cloud.tuning.proposal, cloud.points, normalised(cloud.log_weights))
