"""Differences that would cancel, computed from their series where they are small. For JAX or NumPy arrays."""

import math
from collections.abc import Callable

from .arrays import AnyArray, namespace, quietly


def horner(coefficients: AnyArray, x: AnyArray) -> AnyArray:
    """The polynomial with these coefficients, lowest power first, unrolled so that XLA fuses it."""
    xp = namespace(x, highest := coefficients[-1])
    total = xp.asarray(highest, x.dtype)
    for power in range(len(coefficients) - 2, -1, -1):
        total = total * x + xp.asarray(coefficients[power], x.dtype)
    return total


@quietly
def log_ratio(
    a: AnyArray, b: AnyArray, log: Callable[[AnyArray], AnyArray] | None = None, gap: AnyArray | None = None
) -> AnyArray:
    """log(a / b), accurate in relative terms when a is close to b. jax 0.10 does not vectorise `log1p`.

    The gap is b - a, where that is known more precisely than they are.
    """
    xp, u = namespace(a, b), (a - b if gap is None else -gap) / (a + b)
    return xp.where(xp.abs(u) < 0.1, u * horner([2, 2 / 3, 2 / 5, 2 / 7, 2 / 9], u * u), (log or xp.log)(a / b))


@quietly
def exp_remainder(x: AnyArray) -> AnyArray:
    """exp(x) - 1 - x."""
    xp, series = namespace(x), x * x * horner([1 / math.factorial(k) for k in range(2, 10)], x)
    return xp.where(xp.abs(x) < 0.5, series, xp.exp(x) - 1 - x)


@quietly
def one_less_exp(s: AnyArray) -> AnyArray:
    """1 - exp(-s), for s >= 0."""
    xp = namespace(s)
    return xp.where(s < 0.5, s - exp_remainder(-s), 1 - xp.exp(-s))


@quietly
def deviance(x: AnyArray, y: AnyArray, gap: AnyArray) -> AnyArray:
    """x log(x / y) + y - x, given gap = y - x to its own precision. Near y = x it is an odd series in gap / (x + y)."""
    xp, u = namespace(x, y, gap), gap / (x + y)
    series = gap * u - x * u * u * u * horner([2 / 3, 2 / 5, 2 / 7, 2 / 9, 2 / 11], u * u)
    return xp.where(x > 0, xp.where(xp.abs(u) < 0.15, series, x * xp.log(x / y) + gap), gap)
