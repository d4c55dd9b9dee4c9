"""A lattice of one or two dimensions, laid over one mode, and how to fit it to its own weights."""

import functools
import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .weights import effective_size, normalised

# Along each axis the nodes are at _WIDTH * sinh(t), for evenly spaced t, in units of the posterior's scale:
# close together over its bulk, and reaching far enough for heavy tails.
_WIDTH = 2.0
_REACH = {1: 3.7, 2: 3.3}
INNER = 8.0  # the radius within which a frame looks for its own mode
_MAX_FLARE, _MAX_LOG_FLARE = 3.0, 8.0


class Lattice(NamedTuple):
    """The standard nodes, which are the same for every frame."""

    nodes: np.ndarray
    radius: np.ndarray
    cell: float  # a step in t

    @classmethod
    @functools.cache
    def of(cls, size: int, count: int) -> "Lattice":
        """In two dimensions, a golden-ratio one: unlike a square one, no two nodes share a coordinate.

        An odd count has a node at the centre.
        """
        index = np.arange(count) - (count - 1) / 2
        unit = np.stack([index / count + 0.5, (index * (math.sqrt(5) - 1) / 2 + 0.5) % 1])[:size]
        nodes = _WIDTH * np.sinh(_REACH[size] * (2 * unit - 1))
        return cls(nodes, np.abs(nodes).max(0), 2 * _REACH[size] / count ** (1 / size))

    @property
    def count(self) -> int:  # type: ignore[override]
        return len(self.radius)

    @property
    def usual_size(self) -> float:
        """The effective number of nodes on a normal law."""
        return (2 * math.sqrt(math.pi) / (_WIDTH * self.cell)) ** len(self.nodes)

    def standard(self) -> Array:
        return jnp.asarray(self.nodes.astype(jnp.result_type(float)))


def reach(size: int) -> float:
    return _WIDTH * math.sinh(_REACH[size])


class Frame(NamedTuple):
    """Where the nodes are: centre + scale @ standard node, with the second axis widened by exp(flare * the first).

    The flare follows a funnel, such as that of a mean whose sd is unknown, after a few rows.
    """

    centre: Float[Array, "p"]
    scale: Float[Array, "p p"]  # lower triangular
    flare: Float[Array, ""]

    def _log_widening(self, first: Array) -> Array:
        return jnp.clip(self.flare * first, -_MAX_LOG_FLARE, _MAX_LOG_FLARE)

    def place(self, nodes: Float[Array, "p N"]) -> Float[Array, "p N"]:
        if len(nodes) == 2:
            nodes = jnp.stack([nodes[0], nodes[1] * jnp.exp(self._log_widening(nodes[0]))])
        return self.centre[:, None] + (self.scale[:, :, None] * nodes).sum(1)

    def standardise(self, points: Float[Array, "p N"]) -> Float[Array, "p N"]:
        """The inverse of `place`."""
        offsets = points - self.centre[:, None]
        first = offsets[0] / self.scale[0, 0]
        if len(points) == 1:
            return first[None]
        second = (offsets[1] - self.scale[1, 0] * first) / self.scale[1, 1]
        return jnp.stack([first, second * jnp.exp(-self._log_widening(first))])

    @property
    def log_size(self) -> Array:
        return jnp.log(jnp.diag(self.scale)).sum()

    def log_volumes(self, nodes: Float[Array, "p N"]) -> Float[Array, "N"]:
        """Of a unit cube of t, at standard nodes."""
        widening = self._log_widening(nodes[0]) if len(nodes) == 2 else 0
        return self.log_size + widening + 0.5 * jnp.log(_WIDTH**2 + nodes**2).sum(0)


class Fit(NamedTuple):
    misfit: Array  # over 1 calls for a new frame
    frame: Frame  # that one
    left_out: Array  # the share of the weight that is in another mode, which the frame does not follow


def refit(frame: Frame, lattice: Lattice, log_weights: Array, *, roams: bool) -> Fit:
    """Fit a frame to the peak among its inner nodes. If there is none, one that `roams` looks at all its nodes."""
    nodes, inner, size = lattice.standard(), lattice.radius < INNER, len(lattice.nodes)
    near = jnp.where(inner, log_weights, -jnp.inf)
    local = jnp.where(lattice.radius > 0.6 * INNER, normalised(near), 0).sum() < 1e-3 if roams else jnp.bool_(True)
    left_out = jnp.where(local & roams, jnp.where(inner, 0, normalised(log_weights)).sum(), 0)
    # Weights that fall off as Student's t does keep the moments of a heavy-tailed posterior finite.
    log_weights = jnp.where(local, near, log_weights) - np.log(1 + (lattice.nodes**2).sum(0) / 16).astype("f")
    # All that is known of a peak between nodes is that it is within a cell of the heaviest.
    coarse = effective_size(log_weights) < min(4.5, 0.35 * lattice.usual_size)
    weights = jnp.where(coarse, jnp.arange(lattice.count) == log_weights.argmax(), normalised(log_weights))
    mean = (weights * nodes).sum(1)
    blur = lattice.cell**2 * (_WIDTH**2 + mean**2) / 4
    at_edge = jnp.abs(mean) > 0.6 * jnp.where(local, INNER, reach(size))  # the peak may be any distance beyond
    sd = jnp.sqrt((weights * (nodes[0] - mean[0]) ** 2).sum() + blur[0])
    shift, root, flare, widening = mean, sd.reshape(1, 1), jnp.zeros(()), jnp.ones(1)
    if size == 2:
        shift, root, flare, widening = _fit_second_axis(frame, nodes, weights, mean[0], sd, blur)
    grown = jnp.maximum(4 * jnp.diag(root), 2 * widening)
    root = jnp.where(at_edge[:, None], jnp.diag(grown), root)
    lost = ~jnp.isfinite(mean).all()  # no node has any weight: look further out
    shift, root = jnp.where(lost, 0, shift), jnp.where(lost, 8 * jnp.eye(size), root)
    flare, widening = jnp.where(lost | at_edge.any(), 0, flare), jnp.where(lost, 1, widening)
    stretch = jnp.abs(jnp.log(jnp.diag(root) / widening)).max() / math.log(1.6)
    moves = jnp.abs(jnp.concatenate([shift, jnp.tril(root, -1).sum(1)]) / jnp.tile(widening, 2)).max()
    misfit = jnp.maximum(jnp.maximum(stretch, moves), jnp.abs(flare - frame.flare * root[0, 0]) / 0.3)
    centre, scale = frame.centre + (frame.scale * shift).sum(1), (frame.scale[:, :, None] * root).sum(1)
    return Fit(misfit, Frame(centre, scale, flare), left_out)


def _fit_second_axis(
    frame: Frame, nodes: Array, weights: Array, mean: Array, sd: Array, blur: Array
) -> tuple[Array, Array, Array, Array]:
    """Regress it on the first, by weighted least squares; then take a scoring step for the log of its spread."""
    first, widths = (nodes[0] - mean) / sd, jnp.exp(frame._log_widening(nodes[0]))
    second, precisions = nodes[1] * widths, weights / widths**2
    precisions /= precisions.sum()
    middle, height = (precisions * first).sum(), (precisions * second).sum()
    lean = (precisions * (first - middle) * (second - height)).sum()
    lean /= (precisions * (first - middle) ** 2).sum() + blur[0] / sd**2
    squares = weights * ((second - height - lean * (first - middle)) / widths) ** 2
    variance, widening = squares.sum() + blur[1], jnp.exp(frame._log_widening(mean))
    step = jnp.clip(0.5 * (squares * first).sum() / variance, -0.7, 0.7)
    root = jnp.array([[sd, 0], [lean, widening * jnp.sqrt(variance)]])
    flare = jnp.clip(frame.flare * sd + step, -_MAX_FLARE, _MAX_FLARE)
    return jnp.stack([mean, height - lean * middle]), root, flare, jnp.stack([jnp.ones(()), widening])
