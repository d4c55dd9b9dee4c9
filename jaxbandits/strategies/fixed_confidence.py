"""Strategies that err with probability at most delta. The stopping rules describe the arguments."""

from .._core.checks import ArrayLike
from ..bounds import characteristic_time
from ..bounds.problem import arms_of
from ..envs.base import Env
from ..families.base import Family
from ..families.thresholds import ThresholdFunction
from ..policies import LUCB, FixedProportions, RoundRobin, Tracking
from ..stopping import Elimination, LikelihoodRatio, SeparatedIntervals
from .strategy import Strategy

Rate = str | ThresholdFunction


def track_and_stop(
    family: Family, delta: ArrayLike = 0.1, threshold: Rate = "proven", tracking: str = "direct"
) -> Strategy:
    """Track w* and stop by the likelihood ratio, which is optimal as delta goes to 0 (Garivier and Kaufmann 2016).

    `tracking` is "direct", "cumulative" or "best-challenger".

    Examples:
        >>> import jaxbandits as jb
        >>> strategy = jb.strategies.track_and_stop(jb.families.Bernoulli(), delta=0.05)
    """
    policy = Tracking(family, tracking)
    name = "Track-and-Stop" + ("" if policy.tracking == "direct" else f" ({policy.tracking})")
    return Strategy(policy, LikelihoodRatio(family, delta, threshold=threshold), name)


def kl_lucb(
    family: Family, delta: ArrayLike = 0.1, top: int = 1, epsilon: ArrayLike = 0.0, threshold: Rate = "proven"
) -> Strategy:
    """Pull the two arms whose KL intervals overlap most, until they part (Kaufmann and Kalyanakrishnan 2013)."""
    stop = SeparatedIntervals(family, delta, top, epsilon, threshold)
    return Strategy(LUCB(family, delta, top, threshold=threshold), stop, "KL-LUCB")


def lucb(
    family: Family, delta: ArrayLike = 0.1, top: int = 1, epsilon: ArrayLike = 0.0, threshold: Rate = "proven"
) -> Strategy:
    """`kl_lucb` with Hoeffding's intervals."""
    stop = SeparatedIntervals(family, delta, top, epsilon, threshold, intervals="hoeffding")
    return Strategy(LUCB(family, delta, top, threshold=threshold, intervals="hoeffding"), stop, "LUCB")


def kl_racing(
    family: Family,
    delta: ArrayLike = 0.1,
    top: int = 1,
    epsilon: ArrayLike = 0.0,
    threshold: Rate = "proven",
    *,
    eager: bool = False,
) -> Strategy:
    """Sweep the arms whose KL intervals leave them in question (Kaufmann and Kalyanakrishnan 2013)."""
    rule = SeparatedIntervals(family, delta, top, epsilon, _by_sweeps(threshold))
    return Strategy(RoundRobin(), Elimination(rule, eager=eager), "KL-Racing")


def racing(
    family: Family,
    delta: ArrayLike = 0.1,
    top: int = 1,
    epsilon: ArrayLike = 0.0,
    threshold: Rate = "proven",
    *,
    eager: bool = False,
) -> Strategy:
    """`kl_racing` with Hoeffding's intervals."""
    rule = SeparatedIntervals(family, delta, top, epsilon, _by_sweeps(threshold), intervals="hoeffding")
    return Strategy(RoundRobin(), Elimination(rule, eager=eager), "Racing")


def _by_sweeps(threshold: Rate) -> Rate:
    """A race's published rate is the proven one, with a sweep for a round."""
    return "sweeps" if isinstance(threshold, str) and threshold.lower() in ("proven", "published") else threshold


def chernoff_racing(
    family: Family, delta: ArrayLike = 0.1, top: int = 1, epsilon: ArrayLike = 0.0, threshold: Rate = "proven"
) -> Strategy:
    """A race that drops arms by the likelihood ratio (Garivier and Kaufmann 2016)."""
    rule = LikelihoodRatio(family, delta, top, epsilon, threshold)
    return Strategy(RoundRobin(), Elimination(rule), "Chernoff-Racing")


def uniform(
    family: Family, delta: ArrayLike = 0.1, top: int = 1, epsilon: ArrayLike = 0.0, threshold: Rate = "proven"
) -> Strategy:
    """A baseline: sweep all the arms, and stop by the likelihood ratio."""
    return Strategy(RoundRobin(), LikelihoodRatio(family, delta, top, epsilon, threshold), "Uniform")


def oracle(env: Env, delta: ArrayLike = 0.1, threshold: Rate = "proven") -> Strategy:
    """A baseline that knows the true means: pull in the proportions w*, and stop by the likelihood ratio."""
    stop = LikelihoodRatio(arms_of(env)[0], delta, threshold=threshold)
    return Strategy(FixedProportions(characteristic_time(env).weights), stop, "Oracle")
