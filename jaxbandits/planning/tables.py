"""Tables of Gittins indices, from which the loop interpolates.

A table holds the index's lead over the posterior mean, in posterior sds, which varies slowly. Its axes are the rounds
left and an arm's counts. Each has a node at every small number, and then at numbers that grow by a fixed factor.
"""

import functools
import math

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from .calibration import bernoulli_bonus, gaussian_bonus
from .gittins import look_ahead

_MAX_DEPTH = 5000  # of one table, whose cost grows as the square
_DENSE, _LOG_FACTOR = 7, math.log(4 / 3)
_TRUNCATION, _FINENESS = 1e-2, 3
_COLD_TOLERANCE, _WARM_TOLERANCE = 1e-4, 0.01  # Newton's first steps from 0 are short, though the root is far


def count_nodes(largest: int) -> np.ndarray:
    sparse = max(math.ceil(math.log(max(largest, 1) / _DENSE) / _LOG_FACTOR), 0)
    return np.r_[np.arange(_DENSE), _DENSE * np.exp(_LOG_FACTOR * np.arange(sparse + 1))]


def place_of(count: Array) -> Array:
    """Where a count lies among the nodes."""
    return jnp.where(count < _DENSE, count, _DENSE + jnp.log(count / _DENSE) / _LOG_FACTOR)


def round_nodes(horizon: int, discount: float | None) -> np.ndarray:
    """The rounds left. A discounted index does not depend on them."""
    return np.unique(np.clip(count_nodes(horizon).round(), 1, 1 if discount else horizon)).astype(int)


def _solver_settings(horizon: int, discount: float | None) -> list[tuple[int, float, float]]:
    if discount is not None:
        return [look_ahead(discount, _TRUNCATION)]
    return [(int(rounds), 1.0, 0.0) for rounds in round_nodes(horizon, None)]


def check_size(num_priors: int, horizon: int, discount: float | None) -> None:
    """Refuse tables that would take more than some minutes."""
    depth = horizon if discount is None else look_ahead(discount, _TRUNCATION)[0]
    if num_priors * depth**2 > _MAX_DEPTH**2:
        priors = f" for {num_priors:,} distinct priors" * (num_priors > 1)
        raise ValueError(
            f"The Gittins tables look {depth:,} rounds ahead, past the limit of {_MAX_DEPTH / num_priors**0.5:,.0f}"
            f"{priors}; lower the {'discount' if discount else 'horizon'}, or use KL-UCB-H+, which plays much alike."
        )


@functools.lru_cache(maxsize=64)
def bernoulli_table(alpha: float, beta: float, horizon: int, discount: float | None) -> np.ndarray:
    """`[rounds left, successes, failures]`, from a Beta(alpha, beta) prior."""
    nodes = count_nodes(horizon)
    a, b = (axis.ravel() for axis in np.meshgrid(alpha + nodes, beta + nodes, indexing="ij"))
    layers = [np.zeros(len(a))] * 2
    for settings in _solver_settings(horizon, discount):
        tolerance = _WARM_TOLERANCE if settings[0] > _DENSE and discount is None else _COLD_TOLERANCE
        layers.append(bernoulli_bonus(a, b, *settings, 2 * layers[-1] - layers[-2], tolerance))
    return np.reshape(layers[2:], (-1, len(nodes), len(nodes)))


@functools.lru_cache(maxsize=64)
def gaussian_table(prior_worth: float, horizon: int, discount: float | None) -> np.ndarray:
    """`[rounds left, pulls]`, from a prior that is worth this many rewards."""
    worths, settings = prior_worth + count_nodes(horizon), _solver_settings(horizon, discount)
    return np.array([[gaussian_bonus(n, *each, _FINENESS) for n in worths] for each in settings])
