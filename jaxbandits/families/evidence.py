"""A tally as a family sees it."""

from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from .._core.checks import one_of
from .._core.mistakes import is_ours
from .._core.round import Tally
from .._numerics.arrays import namespace
from .._numerics.batching import materialise
from .._sequential.divergences import Arm
from .base import Family
from .standard import Gaussian


def observed_arms(family: Family, tally: Tally) -> Arm:
    """The empirical means and the counts. An arm with no reward yet gets a mean that the family allows."""
    means = jnp.where(tally.observed > 0, tally.means, _some_mean(family))
    return Arm(family, *materialise((means, tally.observed.astype(float))))


def _some_mean(family: Family) -> Any:
    """1/2, or else a mean inside the range."""
    if is_ours(type(family)):
        return 0.5
    ends: Any = family.support()
    xp = namespace(ends.low, ends.high)
    step = xp.minimum(ends.high - ends.low, 1) / 2
    return xp.clip(0.5, ends.low + step, ends.high - step)


def facing_limits(arms: Arm, inside: Bool[Array, "K"], beta: Float[Array, ""]) -> Float[Array, "K"]:
    """The lower confidence limit of each arm inside a set, and the upper limit of each outside it."""
    return materialise(arms.family._either_limit(arms.mean, arms.count, beta, ~inside))


def interval_family(family: Family, intervals: Any) -> Family:
    """The family whose divergence gives the intervals: Hoeffding's are those of a Gaussian."""
    if one_of("intervals", intervals, ("kl", "hoeffding")) == "kl":
        return family
    if (sd := family._sub_gaussian_sd()) is None:
        name = type(family).__name__
        holds = "does not hold" if is_ours(type(family)) else "is not known to hold"
        raise ValueError(f"Hoeffding's inequality {holds} for {name} arms; use the KL or likelihood-ratio form.")
    return Gaussian(sd)
