"""Sequential A/B tests, from Kaufmann, Cappé and Garivier (2014). The stopping rules describe the arguments."""

import numpy as np

from .._core.checks import ArrayLike
from ..families.base import Family, as_family
from ..families.standard import Gaussian
from ..policies import FixedProportions, RoundRobin
from ..stopping import DifferenceOfMeans, LikelihoodRatio
from .fixed_confidence import Rate
from .strategy import Strategy


def alpha_elimination(family: Gaussian, delta: ArrayLike = 0.1, threshold: Rate = "proven") -> Strategy:
    """Pull two Gaussian arms in proportion to their sds, and stop by the difference of their means.

    With equal sds, `threshold="asymptotic"` is the paper's smaller rate.

    Examples:
        >>> import jaxbandits as jb
        >>> strategy = jb.strategies.alpha_elimination(jb.families.Gaussian([1.0, 3.0]), delta=0.05)
    """
    if not isinstance(as_family(family), Gaussian) or family.sd.shape not in ((), (2,)):
        raise ValueError("Alpha-Elimination is for two Gaussian arms; for others, use Track-and-Stop.")
    stop = DifferenceOfMeans(family, delta, threshold)
    policy = RoundRobin() if stop.threshold.name == "asymptotic" else FixedProportions(family.sd * np.ones(2))
    return Strategy(policy, stop, "Alpha-Elimination")


def difference_of_means(family: Family, delta: ArrayLike = 0.1, threshold: Rate = "proven") -> Strategy:
    """Pull both arms in turn. Bernoulli ones stop at an even t when their means differ by sqrt(2 beta / t)."""
    return Strategy(RoundRobin(), DifferenceOfMeans(family, delta, threshold), "Difference of means")


def sequential_likelihood_ratio(family: Family, delta: ArrayLike = 0.1, threshold: Rate = "proven") -> Strategy:
    """Pull both arms in turn, and stop at an even t when t I_*(mean_1, mean_2) passes beta."""
    return Strategy(RoundRobin(), LikelihoodRatio(family, delta, threshold=threshold), "Sequential likelihood ratio")
