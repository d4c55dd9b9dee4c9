"""Root finders that take a fixed number of steps, so that a batch never waits for one of its members.

They work on JAX or NumPy arrays.
"""

from collections.abc import Callable

from .arrays import AnyArray, namespace, quietly, repeat
from .series import deviance, exp_remainder, one_less_exp

HALVINGS = 56  # of an interval, which is to the last place in float64


@quietly
def bisect(is_past: Callable[[AnyArray], AnyArray], low: AnyArray, high: AnyArray, num_steps: int) -> AnyArray:
    """The point between `low` and `high` at which `is_past` turns true, for each element.

    If `is_past` computes with JAX, one of the ends must be a JAX array.
    """
    xp = namespace(low, high)

    def halve(state: tuple[AnyArray, AnyArray]) -> tuple[AnyArray, AnyArray]:
        middle, step = state
        return middle + xp.where(is_past(middle), -step, step), step / 2

    low, high = xp.broadcast_arrays(xp.asarray(low, float), xp.asarray(high, float))
    return repeat(xp, num_steps, halve, ((low + high) / 2, (high - low) / 4))[0]


@quietly
def descend(correction: Callable[[AnyArray], AnyArray], start: AnyArray) -> AnyArray:
    """Newton's method on an increasing convex function, from a start above the root and within a factor of 2.

    Every iterate stays above the root, so a confidence limit found in this way errs only on the safe side.
    """
    xp = namespace(start)

    def step(point: AnyArray) -> AnyArray:
        return point - xp.where((point > 0) & (point < xp.inf), correction(point), 0)

    return repeat(xp, 4 if start.dtype == xp.float32 else 6, step, start)


def invert_log_remainder(level: AnyArray) -> AnyArray:
    """The v >= 0 with v - log(1 + v) = level."""
    xp = namespace(level)
    one = xp.ones_like(level)
    return descend(lambda v: (deviance(one, 1 + v, v) - level) * (1 + 1 / v), level + xp.sqrt(2 * level))


def invert_exp_remainder(level: AnyArray) -> AnyArray:
    """The s >= 0 with exp(-s) - 1 + s = level."""
    xp = namespace(level)
    start = level + xp.minimum(xp.sqrt(2 * level), 1)
    return descend(lambda s: (exp_remainder(-s) - level) / one_less_exp(s), start)
