"""Fixed points and weights for integrating against independent standard normal scores."""

import functools

import numpy as np
from scipy import special

MAX_SCORES = 16
_REACH = 8.0


@functools.cache
def line_nodes(count: int) -> tuple[np.ndarray, np.ndarray]:
    """The trapezoid rule, whose error falls exponentially with the count for a smooth function."""
    scores = np.linspace(-_REACH, _REACH, count)
    return scores, special.softmax(-(scores**2) / 2)


@functools.cache
def normal_nodes(size: int) -> tuple[np.ndarray, np.ndarray]:
    """`[N, size]` and `[N]`, for a function that need not be smooth. Sobol points are spread to reach the tails."""
    from scipy.stats import qmc  # slow to import

    uniform = qmc.Sobol(size, seed=0).random_base2(12 if size <= 2 else 14)
    widening = 1 + 0.8 / size**0.5
    scores = widening * special.ndtri(uniform)
    return scores, special.softmax((widening**-2 - 1) * (scores**2).sum(1) / 2)
