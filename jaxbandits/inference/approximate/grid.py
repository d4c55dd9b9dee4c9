"""A grid that follows each arm's posterior, with a smaller one for a second mode."""

from typing import ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from ..._checks import whole_number
from ..._programs.density import Density, over_points
from ..._programs.model import ModelError
from ..._programs.program import Program
from .audit import Outline
from .frames import Frame, Lattice, reach, refit
from .modes import NEGLIGIBLE, Pair, Surface, survey
from .points import Cloud, PointEngine
from .target import Target
from .weights import effective_size, normalised

MAX_DIMENSIONS = 2

_DEFAULT_POINTS = {1: 128, 2: 1597}
_SECOND_POINTS = {1: 49, 2: 377}
_NUM_DRAWS = 96


class Layout(NamedTuple):
    pair: Pair
    draws: Float[Array, "p S"]  # from the prior, to scout with
    renew_at: Array  # a number of rows
    unsettled: Bool[Array, ""]
    crowded: Bool[Array, ""]  # whether a third mode had weight


class Grid(PointEngine):
    """Deterministic quadrature, for independent arms with one or two continuous parameters each.

    A reward reweights only its own arm's nodes. When that arm's posterior has narrowed or moved on its grid, or its
    rows have grown by half, the grid is laid afresh and weighted from all the arm's rows, so no error builds up. It
    then searches for other modes. A second one gets a smaller grid of its own, and a third one a warning.

    Args:
        num_points: Nodes of each arm's main grid. The default is 128 for one parameter and 1,597 for two.
    """

    num_points: int | None = eqx.field(static=True)
    tail_scores: ClassVar[tuple[float, float]] = (5.0, 6.0)
    far_share: ClassVar[float] = 0.01
    finds_modes: ClassVar[bool] = True

    def __init__(self, num_points: int | None = None) -> None:
        self.num_points = None if num_points is None else whole_number("num_points", num_points, 16, 2**20)

    def _lattices(self, size: int) -> tuple[Lattice, Lattice]:
        count = self.num_points or _DEFAULT_POINTS[size]
        second = max(count * _SECOND_POINTS[size] // _DEFAULT_POINTS[size], min(count, _SECOND_POINTS[size])) | 1
        return Lattice.of(size, count), Lattice.of(size, second)

    def numbers_held(self, size: int) -> int:
        return (size + 5) * sum(lattice.count for lattice in self._lattices(min(size, MAX_DIMENSIONS)))

    def check(self, program: Program) -> None:
        super().check(program)
        name, size = program.model.name, Density(program).size
        if coupling := program.structure.coupling:
            raise ModelError(f"Grid needs independent arms, but in the model {name} {coupling}; use SMC.")
        if size > MAX_DIMENSIONS:
            raise ModelError(f"Grid takes up to two parameters an arm, and the model {name} has {size}; use SMC.")

    def _laid(self, surface: Surface, density: Density, pair: Pair, draws: Array, num_rows: Array | int) -> Cloud:
        order = _axis_order(density)
        found = survey(surface.along(order), self._lattices(density.size), pair, draws[order])
        patience = jnp.where(found.unsettled | (found.third > 1e-9), num_rows // 8, num_rows // 2)
        renew_at = (num_rows + patience + 1).astype(jnp.int32)
        layout = Layout(found.pair, draws, renew_at, found.unsettled, found.third > NEGLIGIBLE)
        return Cloud(found.points[order], found.log_weights, layout)

    def first_clouds(self, density: Density, key: PRNGKeyArray) -> Cloud:
        size, draws = density.size, jnp.zeros((density.num_blocks, density.size, _NUM_DRAWS))
        if not density.program.structure.unsampled:
            draws = jax.vmap(density.draw_prior, out_axes=-1)(jax.random.split(jax.random.key(0), _NUM_DRAWS))
        frame = Frame(jnp.zeros(size), jnp.eye(size), jnp.zeros(()))

        def of_block(block: Array, draws: Array) -> Cloud:
            surface = Surface(lambda points: over_points(density.log_prior, points, block), None)
            return self._laid(surface, density, Pair(frame, frame, jnp.bool_(False)), draws, 0)

        return jax.vmap(of_block)(jnp.arange(density.num_blocks, dtype=jnp.int32), draws)

    def _parts(self, cloud: Cloud) -> list[tuple[Frame, Lattice, Array]]:
        """Each grid's frame, lattice and log weights."""
        lattices = self._lattices(len(cloud.points))
        return list(
            zip(cloud.tuning.pair[:2], lattices, jnp.split(cloud.log_weights, [lattices[0].count]), strict=True)
        )

    def is_stale(self, cloud: Cloud, num_rows: Array, num_new: Array) -> Array:
        layout, (main, second) = cloud.tuning, self._parts(cloud)
        first = refit(*main, roams=True)
        moved = (first.misfit > 1) | (first.left_out > NEGLIGIBLE)
        moved |= layout.pair.two & (refit(*second, roams=False).misfit > 1)
        return (moved & ~layout.unsettled) | (num_rows >= layout.renew_at) | ~(cloud.log_weights.max() > -jnp.inf)

    def renew(self, cloud: Cloud, target: Target, num_rows: Array, key: PRNGKeyArray) -> Cloud:
        bounded = not all(target.density.program.structure.fixed_bounds)
        surface = Surface(target.log_density, target.distance_to_support if bounded else None)
        return self._laid(surface, target.density, cloud.tuning.pair, cloud.tuning.draws, num_rows)

    def outline(self, cloud: Cloud, density: Density) -> Outline:
        order, frame = _axis_order(density), cloud.tuning.pair.main
        return Outline(frame.centre[order], frame.scale[order][:, order], cloud.points, normalised(cloud.log_weights))

    def troubles(self, cloud: Cloud) -> dict[str, Array]:
        size, edge, thin = len(cloud.points), jnp.zeros(()), jnp.bool_(False)
        for (_, lattice, log_weights), weights in zip(
            parts := self._parts(cloud), jnp.split(normalised(cloud.log_weights), [parts[0][1].count]), strict=True
        ):
            edge += jnp.where(lattice.radius > 0.8 * reach(size), weights, 0).sum()
            fewest = min(6 if size == 1 else 20, 0.35 * lattice.usual_size)
            thin |= (weights.sum() > 4 * NEGLIGIBLE) & (effective_size(log_weights) < fewest)
        layout = cloud.tuning
        return {
            "grid_edge": edge > NEGLIGIBLE,
            "low_ess": thin,
            "not_converged": layout.unsettled,
            "lost_mode": layout.crowded,
        }


def _axis_order(density: Density) -> slice:
    """A frame's second axis can widen along its first, so a scale should come first, and a mean second."""
    structure = density.program.structure
    if len(structure.latents) != 2:
        return slice(None)
    first, second = structure.latents.values()
    scale = structure.reward.parameters.get("scale")
    ranks = [
        (
            site.name in other.log_prob.latents,
            bool(scale and site.name in scale.latents),
            site.name not in structure.value.latents,
        )
        for site, other in ((first, second), (second, first))
    ]
    return slice(None, None, -1 if ranks[1] > ranks[0] else 1)
