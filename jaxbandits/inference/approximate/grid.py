"""A grid that follows each arm's posterior."""

import math
from collections.abc import Callable
from typing import ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, PRNGKeyArray

from ..._checks import whole_number
from ..._programs.density import Density, over_points
from ..._programs.model import ModelError
from ..._programs.program import Program
from .points import Cloud, PointEngine
from .target import Target
from .weights import centred, effective_size, normalised, usable

MAX_DIMENSIONS = 2

# Along each axis the nodes are at _WIDTH * sinh(t), for evenly spaced t, in units of the posterior's scale:
# close together over its bulk, and reaching far enough for heavy tails.
_WIDTH = 2.0
_REACH = {1: 3.7, 2: 3.3}
_DEFAULT_POINTS = {1: 128, 2: 1597}
_INNER = 8.0
_MAX_PASSES = 40


class Frame(NamedTuple):
    """Where the nodes are: centre + scale @ standard node."""

    centre: Float[Array, "p"]
    scale: Float[Array, "p p"]  # lower triangular
    retry_at: Array  # after a refresh that did not settle, the number of rows at which to try again; else 0


class Grid(PointEngine):
    """Deterministic quadrature, for independent arms with one or two continuous parameters each.

    A reward reweights only its own arm's nodes. When that arm's posterior has narrowed or moved on its grid, the
    grid is laid afresh and weighted from all the arm's rows, so no error builds up.

    Args:
        num_points: Nodes for each arm. The default is 128 for one parameter and 1,597 for two.
    """

    num_points: int | None = eqx.field(static=True)
    tail_scores: ClassVar[tuple[float, float]] = (5.0, 6.0)

    def __init__(self, num_points: int | None = None) -> None:
        self.num_points = None if num_points is None else whole_number("num_points", num_points, 16, 2**20)

    def _count(self, size: int) -> int:
        return self.num_points or _DEFAULT_POINTS[min(size, MAX_DIMENSIONS)]

    def numbers_held(self, size: int) -> int:
        return (size + 4) * self._count(size)

    def check(self, program: Program) -> None:
        super().check(program)
        name, size = program.model.name, Density(program).size
        if coupling := program.structure.coupling:
            raise ModelError(f"Grid needs independent arms, but in the model {name} {coupling}; use SMC.")
        if size > MAX_DIMENSIONS:
            raise ModelError(f"Grid takes up to two parameters an arm, and the model {name} has {size}; use SMC.")

    def _lay(self, frame: Frame, log_density: Callable[[Array], Array]) -> Cloud:
        nodes = jnp.asarray(_standard_nodes(len(frame.centre), self._count(len(frame.centre))), float)
        points = frame.centre[:, None] + (frame.scale[:, :, None] * nodes).sum(1)
        log_volumes = 0.5 * jnp.log(_WIDTH**2 + nodes**2).sum(0)
        return Cloud(points, centred(centred(usable(log_density(points))) + log_volumes), frame)

    def _follow(self, frame: Frame, log_density: Callable[[Array], Array], num_rows: Array | int) -> Cloud:
        """Lay grids, each fitted to the weights on the last, until one fits its own."""

        def again(state: tuple[Array, Array, Frame, Cloud]) -> tuple[Array, Array, Frame, Cloud]:
            cloud = self._lay(state[2], log_density)
            # A peak among the inner nodes is followed first: far out, a model's arithmetic may be meaningless.
            radius = jnp.abs(_standardise(cloud)).max(0)
            inner = cloud._replace(log_weights=jnp.where(radius < _INNER, cloud.log_weights, -jnp.inf))
            near, whole = _better_frame(inner), _better_frame(cloud)
            zoom = (near[0] > 1) & (jnp.where(radius > 0.6 * _INNER, normalised(inner.log_weights), 0).sum() < 1e-3)
            misfit, better = jax.tree.map(lambda a, b: jnp.where(zoom, a, b), near, whole)
            return state[0] + 1, misfit, better, cloud

        blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(lambda: self._lay(frame, lambda points: points[0])))
        start = jnp.int32(0), jnp.full((), jnp.inf, float), frame, blank
        _, misfit, _, cloud = lax.while_loop(lambda s: (s[0] < _MAX_PASSES) & (s[1] > 0.5), again, start)
        retry_at = jnp.where(misfit > 1, num_rows + num_rows // 4 + 1, 0).astype(jnp.int32)
        return cloud._replace(tuning=cloud.tuning._replace(retry_at=retry_at))

    def first_clouds(self, density: Density, key: PRNGKeyArray) -> Cloud:
        frame = Frame(jnp.zeros(density.size), jnp.eye(density.size), jnp.int32(0))
        blocks = jnp.arange(density.num_blocks, dtype=jnp.int32)
        return jax.vmap(lambda block: self._follow(frame, lambda at: over_points(density.log_prior, at, block), 0))(
            blocks
        )

    def is_stale(self, cloud: Cloud, num_rows: Array, num_new: Array) -> Array:
        return (_better_frame(cloud)[0] > 1) & (num_rows >= cloud.tuning.retry_at)

    def renew(self, cloud: Cloud, target: Target, num_rows: Array, key: PRNGKeyArray) -> Cloud:
        return self._follow(
            cloud.tuning, lambda at: centred(target.log_prior(at)) + target.log_likelihood(at), num_rows
        )

    def troubles(self, cloud: Cloud) -> dict[str, Array]:
        nodes = _standardise(cloud)
        outermost = (jnp.abs(nodes) > 0.8 * _WIDTH * math.sinh(_REACH[len(nodes)])).any(0)
        return {
            "grid_edge": jnp.where(outermost, normalised(cloud.log_weights), 0).sum() > 0.005,
            "low_ess": effective_size(cloud.log_weights) < (6 if len(nodes) == 1 else 20),
            "not_converged": cloud.tuning.retry_at > 0,
        }


def _standard_nodes(size: int, count: int) -> np.ndarray:
    """In two dimensions, a golden-ratio lattice: unlike a square one, no two nodes share a coordinate."""
    index = np.arange(count) + 0.5
    unit = np.stack([index / count, index * (math.sqrt(5) - 1) / 2 % 1])[:size]
    return _WIDTH * np.sinh(_REACH[size] * (2 * unit - 1))


def _standardise(cloud: Cloud) -> Array:
    """The standard node of each point, in the points' present order."""
    scale, offsets = cloud.tuning.scale, cloud.points - cloud.tuning.centre[:, None]
    first = offsets[0] / scale[0, 0]
    return first[None] if len(scale) == 1 else jnp.stack([first, (offsets[1] - scale[1, 0] * first) / scale[1, 1]])


def _better_frame(cloud: Cloud) -> tuple[Array, Frame]:
    """How badly the grid fits its weights, where 1 calls for a new one; and that one's frame."""
    frame, nodes = cloud.tuning, _standardise(cloud)
    size, count = nodes.shape
    # Weights that fall off as Student's t does keep the moments of a heavy-tailed posterior finite.
    weights = normalised(cloud.log_weights - jnp.log(1 + (nodes**2).sum(0) / 16))
    mean = (weights * nodes).sum(1)
    offsets = nodes - mean[:, None]
    # All that is known of a peak between nodes is that it is within a cell of the heaviest.
    cell = 2 * _REACH[size] / count ** (1 / size) * jnp.sqrt(_WIDTH**2 + mean**2)
    spread = (weights * offsets[:, None] * offsets).sum(-1) + jnp.diag(cell**2 / 4)
    first = jnp.sqrt(spread[0, 0])
    root = first.reshape(1, 1)
    if size == 2:
        lean = spread[1, 0] / first
        root = jnp.array([[first, 0], [lean, jnp.sqrt(jnp.maximum(spread[1, 1] - lean**2, cell[1] ** 2 / 4))]])
    at_edge = jnp.abs(mean) > 0.6 * _WIDTH * math.sinh(_REACH[size])  # the peak may be any distance beyond
    root = jnp.where(at_edge[:, None], 4 * root, root)
    lost = ~jnp.isfinite(mean).all()  # no node has any weight: look further out
    mean, root = jnp.where(lost, 0, mean), jnp.where(lost, 8 * jnp.eye(size), root)
    stretch = jnp.abs(jnp.log(jnp.diag(root))).max() / math.log(1.6)
    misfit = jnp.maximum(stretch, jnp.maximum(jnp.abs(mean).max(), jnp.abs(jnp.tril(root, -1)).max()))
    centre, scale = frame.centre + (frame.scale * mean).sum(1), (frame.scale[:, :, None] * root).sum(1)
    return misfit, frame._replace(centre=centre, scale=scale)
