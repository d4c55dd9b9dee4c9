"""A tally as a family sees it."""

from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from .._core.checks import one_of
from .._core.round import Tally
from .._numerics.batching import materialise
from .._sequential.divergences import Arm
from .base import Family
from .standard import Gaussian


def observed_arms(family: Family, tally: Tally) -> Arm:
    """The empirical means and the counts. An arm with no reward yet gets a mean that every family allows."""
    return Arm(family, *materialise((jnp.where(tally.observed > 0, tally.means, 0.5), tally.observed.astype(float))))


def facing_limits(arms: Arm, inside: Bool[Array, "K"], beta: Float[Array, ""]) -> Float[Array, "K"]:
    """The lower confidence limit of each arm inside a set, and the upper limit of each outside it."""
    return materialise(arms.family._either_limit(arms.mean, arms.count, beta, ~inside))


def interval_family(family: Family, intervals: Any) -> Family:
    """The family whose divergence gives the intervals: Hoeffding's are those of a Gaussian."""
    if one_of("intervals", intervals, ("kl", "hoeffding")) == "kl":
        return family
    if (sd := family._sub_gaussian_sd()) is None:
        name = type(family).__name__
        raise ValueError(f"Hoeffding's inequality does not hold for {name} arms; use the KL or likelihood-ratio form.")
    return Gaussian(sd)
