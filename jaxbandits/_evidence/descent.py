"""Newton's method with backtracking, on a loss whose quadratic approximation comes as a triangular factor."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from .._numerics.choice import either
from .._numerics.least_squares import solution

CONVERGED, _STALLED, _MOST_STEPS = 1e-2, 1e-6, 50


class Search(NamedTuple):
    point: Float[Array, "p"]
    value: Array
    tested: Array  # the part of the loss that is of the tested rows
    triangle: Float[Array, "p p+1"]
    size: Array  # of the next step
    tries: Array

    @property
    def decrement(self) -> Array:
        """Twice what a Newton step expects to gain."""
        return (self.triangle[:, -1] ** 2).sum()


def descend(evaluate: Callable[[Array], tuple[Array, Array, Array]], start: Array, newton: bool) -> Search:
    """Unless the curvature is known, steps may grow past their full length."""

    def step(now: Search) -> Search:
        point = now.point + jnp.where(now.tries > 0, now.size * solution(now.triangle), 0)
        size = jnp.where(now.tries > 0, jnp.minimum(2 * now.size, 1 if newton else jnp.inf), 1)
        new = Search(point, *evaluate(point), size, now.tries + 1)
        better = (new.value < now.value) & jnp.isfinite(new.decrement)
        return either(better, new, now._replace(size=now.size / 4, tries=new.tries))

    def going(now: Search) -> Array:
        return (now.decrement > CONVERGED) & (now.size > _STALLED) & (now.tries < _MOST_STEPS)

    unknown, one = jnp.eye(len(start), len(start) + 1).at[:, -1].set(jnp.inf), jnp.ones(())
    return lax.while_loop(going, step, Search(start, one * jnp.inf, one * jnp.inf, unknown, one, jnp.int32(0)))
