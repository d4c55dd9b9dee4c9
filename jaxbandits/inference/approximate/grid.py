"""A grid that follows each arm's posterior, with a smaller one for a second mode."""

import math
from typing import ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from ..._core.checks import whole_number
from ..._numerics.bits import uniform_from
from ..._numerics.sums import Sum
from ..._programs.density import Density, over_points
from ..._programs.model import ModelError
from ..._programs.program import Program
from .audit import Outline
from .frames import Frame, Lattice, Sums
from .modes import NEGLIGIBLE, Pair, Surface, survey
from .points import Cloud, PointEngine
from .target import Target
from .weights import centred, normalised

MAX_DIMENSIONS = 2

_DEFAULT_POINTS = {1: 128, 2: 1597}
_SECOND_POINTS = {1: 49, 2: 377}
_NUM_DRAWS = 96
_FAINT = 1e-12  # a mode with less of the mass may drift off its grid until the next is laid


class Layout(NamedTuple):
    pair: Pair
    draws: Float[Array, "p S"]  # from the prior, to scout with
    shapes: Float[Array, "2 6"]  # of each grid's weights, when it was laid
    renew_at: Array  # a number of rows
    unsettled: Bool[Array, ""]
    crowded: Bool[Array, ""]  # whether a third mode had weight


class _Reading(NamedTuple):
    """Of the main grid's weights, and of the second's."""

    shapes: Float[Array, "2 6"]
    masses: Float[Array, "2"]
    sizes: Float[Array, "2"]  # effective
    edge: Float[Array, ""]  # the mass there
    left_out: Bool[Array, ""]  # whether the main grid's outer nodes hold a mode of their own


class Grid(PointEngine):
    """Deterministic quadrature, for independent arms with one or two continuous parameters each.

    A reward reweights only its own arm's nodes. When that arm's posterior has narrowed or moved on its grid, or its
    rows have grown by half, the grid is laid afresh and weighted from all the arm's rows, so no error builds up. It
    then searches for other modes. A second one gets a smaller grid of its own, and a third one a warning. Naylor and
    Smith (1982) introduced quadrature that follows the posterior.

    Args:
        num_points: Nodes of each arm's main grid. The default is 128 for one parameter and 1,597 for two.

    Examples:
        >>> import jaxbandits as jb
        >>> engine = jb.inference.Grid(num_points=256)
    """

    num_points: int | None = eqx.field(static=True)
    tail_scores: ClassVar[tuple[float, float]] = (5.0, 6.0)
    far_share: ClassVar[float] = 0.01
    finds_modes: ClassVar[bool] = True
    starts_blank: ClassVar[bool] = True
    weighs_new_rows: ClassVar[bool] = False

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

    def _laid(
        self, surface: Surface, density: Density, pair: Pair, draws: Array, num_rows: Array
    ) -> tuple[Cloud, Array]:
        """With no evidence, and the log of the volume that the heaviest node stands for."""
        order = _axis_order(density)
        found = survey(surface.along(order), self._lattices(density.size), pair, draws[order])
        patience = jnp.where(found.unsettled | (found.third > 1e-9), num_rows // 8, num_rows // 2)
        renew_at = (num_rows + patience + 1).astype(jnp.int32)
        log_weights = centred(found.log_weights)
        shapes = self._reading(log_weights, density.size).shapes
        layout = Layout(found.pair, draws, shapes, renew_at, found.unsettled, found.third > NEGLIGIBLE)
        log_cell = density.size * math.log(self._lattices(density.size)[0].cell)
        return Cloud(found.points[order], log_weights, layout, Sum.of(0.0)), found.log_volume + log_cell

    def blank_clouds(self, density: Density, key: PRNGKeyArray) -> Cloud:
        size, draws = density.size, jnp.zeros((density.num_blocks, density.size, _NUM_DRAWS))
        if not density.program.structure.unsampled:
            draws = jax.vmap(density.draw_prior, out_axes=-1)(jax.random.split(jax.random.key(0), _NUM_DRAWS))
        frame, no = Frame(jnp.zeros(size), jnp.eye(size), jnp.zeros(())), jnp.bool_(False)
        count = sum(lattice.count for lattice in self._lattices(size))

        def of_block(draws: Array) -> Cloud:
            layout = Layout(Pair(frame, frame, no), draws, jnp.zeros((2, 6)), jnp.int32(0), no, no)
            return Cloud(jnp.zeros((size, count)), jnp.zeros(count), layout, Sum.of(0.0))

        return jax.vmap(of_block)(draws)

    def is_blank(self, cloud: Cloud) -> Array:
        return cloud.tuning.renew_at == 0

    def first_clouds(self, density: Density, key: PRNGKeyArray) -> Cloud:
        def of_block(blank: tuple[Array, Layout]) -> Cloud:
            block, layout = blank
            surface = Surface(lambda points: centred(over_points(density.log_prior, points, block)), None)
            return self._laid(surface, density, layout.pair, layout.draws, jnp.int32(0))[0]

        return lax.map(
            of_block, (jnp.arange(density.num_blocks, dtype=jnp.int32), self.blank_clouds(density, key).tuning)
        )

    def _reading(self, log_weights: Array, size: int) -> _Reading:
        """The log weights' largest must be 0."""
        lattices, weights = self._lattices(size), jnp.exp(log_weights)
        parts = zip(lattices, jnp.split(jnp.stack([weights, weights**2]), [lattices[0].count], axis=1), strict=True)
        both = jax.tree.map(lambda *sums: jnp.stack(sums, -1), *(Sums.of(*part) for part in parts))
        sums, squares = jax.tree.map(lambda part: part[..., 0, :], both), both.total[1]
        left_out = (sums.shell[0] < 1e-3 * sums.total[0]) & (sums.outer[0] > NEGLIGIBLE * sums.total.sum())
        masses, edge = sums.total / sums.total.sum(), sums.edge.sum() / sums.total.sum()
        return _Reading(sums.shape().T, masses, sums.total**2 / squares, edge, left_out)

    def is_stale(self, cloud: Cloud, num_rows: Array, num_new: Array) -> Array:
        layout, now = cloud.tuning, self._reading(cloud.log_weights, len(cloud.points))
        moved = ~(jnp.abs(now.shapes - layout.shapes).max(1) <= 1) & (now.masses > _FAINT)
        lost = jnp.isnan(now.masses[0])
        return ((moved.any() | now.left_out) & ~layout.unsettled) | (num_rows >= layout.renew_at) | lost

    def renew(self, cloud: Cloud, target: Target, num_rows: Array, key: PRNGKeyArray) -> Cloud:
        bounded = not all(target.density.program.structure.fixed_bounds)
        surface = Surface(target.log_density, target.distance_to_support if bounded else None)
        cloud, log_volume = self._laid(surface, target.density, cloud.tuning.pair, cloud.tuning.draws, num_rows)
        heaviest = target.whole_log_density(cloud.points[:, cloud.log_weights.argmax()]) + log_volume
        return cloud._replace(evidence=Sum.of(heaviest + jnp.log(jnp.exp(cloud.log_weights).sum())))

    def near(self, cloud: Cloud, place: Array, word: Array) -> Array:
        """On one axis, up to half way to a neighbour. On two, every node has coordinates of its own already."""
        if len(cloud.points) > 1:
            return cloud.points[:, place]
        step, count = uniform_from(word) - 0.5, self._lattices(1)[0].count
        other = jnp.clip(place + jnp.where(step > 0, 1, -1), 0, len(cloud.log_weights) - 1)
        beside = ((other < count) == (place < count)) & (cloud.log_weights[other] > -jnp.inf)
        return cloud.points[:, place] + beside * jnp.abs(step) * (cloud.points[:, other] - cloud.points[:, place])

    def outline(self, cloud: Cloud, density: Density) -> Outline:
        order, frame = _axis_order(density), cloud.tuning.pair.main
        return Outline(frame.centre[order], frame.scale[order][:, order], cloud.points, normalised(cloud.log_weights))

    def troubles(self, cloud: Cloud) -> dict[str, Array]:
        size, layout, now = len(cloud.points), cloud.tuning, self._reading(cloud.log_weights, len(cloud.points))
        fewest = np.array([min(6 if size == 1 else 20, 0.35 * each.usual_size) for each in self._lattices(size)])
        return {
            "grid_edge": now.edge > NEGLIGIBLE,
            "low_ess": ((now.masses > 4 * NEGLIGIBLE) & (now.sizes < fewest)).any(),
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
