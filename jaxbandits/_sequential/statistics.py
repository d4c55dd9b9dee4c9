"""The statistics that compare two arms of a known family, for JAX or NumPy arrays."""

from .._numerics.arrays import AnyArray, namespace, quietly
from .divergences import Arm, Meeting


def meet(first: Arm, second: Arm) -> Meeting:
    return first.family._meet(first, second)


@quietly
def log_likelihood_ratios(first: Arm, second: Arm, epsilon: AnyArray | None) -> tuple[AnyArray, AnyArray]:
    """Each arm's term of the least N d(mean, q) + N' d(mean', q') over q' >= q + epsilon. None is an epsilon of 0.

    With empirical means and counts, their sum is the generalised likelihood ratio (GLR) statistic against the second
    arm being better by epsilon.
    """
    xp = namespace(first.mean, first.count, second.mean, second.count, epsilon)
    parts = meet(first, second)[:2] if epsilon is None else first.family._meet_apart(first, second, epsilon)
    ahead = first.mean - second.mean > (0 if epsilon is None else -epsilon)
    known = ahead & (first.count > 0) & (second.count > 0)
    return xp.where(known, first.count * parts[0], 0), xp.where(known, second.count * parts[1], 0)


@quietly
def squared_z_score(means: AnyArray, counts: AnyArray, sds: AnyArray) -> AnyArray:
    """The square of two means' difference over its standard error. The two arms are the last axis."""
    xp = namespace(means, counts, sds)
    first, second = xp.moveaxis(means, -1, 0)
    error = xp.hypot(*xp.moveaxis(sds / xp.sqrt(counts), -1, 0))
    return ((first - second) / error) ** 2
