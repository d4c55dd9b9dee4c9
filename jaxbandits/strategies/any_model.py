"""Strategies for a model of your own, and for linear arms."""

from collections.abc import Callable
from typing import Any

from .._core.checks import ArrayLike
from .._programs.model import Model
from ..families.base import Family
from ..families.thresholds import ThresholdFunction
from ..inference.belief import Belief
from ..inference.engine import Engine
from ..policies import DualDirected, LinGapE, RoundRobin
from ..questions import Best
from ..stopping import DesignedElimination, LikelihoodRatio, MixtureRatio, StoppingRule
from .strategy import Strategy, as_rule


def dual_directed(
    model: Family | Belief | Callable[..., Any], stop: StoppingRule, *, inference: Engine | None = None
) -> Strategy:
    """Pull what bears most on the weakest claim of the stopping rule's question. See `jb.policies.DualDirected`.

    Args:
        model: A family, a NumPyro function, a `Model` or a `Posterior`.
        stop: Any stopping rule. `MixtureRatio` gives a proven error where one is to be had.
        inference: An engine from `jb.inference`. None means `Auto()`.

    Examples:
        >>> import jaxbandits as jb
        >>> model = jb.models.beta_bernoulli
        >>> strategy = jb.strategies.dual_directed(model, jb.stopping.MixtureRatio(model, delta=0.05))
    """
    shared = type(as_rule(stop)) not in (MixtureRatio, LikelihoodRatio)
    policy = DualDirected(model, stop._question, inference=inference, keep_posterior=shared)
    return Strategy(policy, stop, "Dual-directed")


def lin_gape(
    model: Model | Callable[..., Any],
    delta: ArrayLike = 0.1,
    epsilon: ArrayLike = 0.0,
    *,
    threshold: str | ThresholdFunction = "proven",
) -> Strategy:
    """Narrow the most doubtful gap until no rival can lead by epsilon (Xu, Honda and Sugiyama 2018).

    Args:
        model: A linear model with Gaussian noise of known sd.
        delta: The risk, which is the allowed probability of a wrong answer. A list gives a result for each value.
        epsilon: The tolerance: how far below the best an answer may be, in units of reward.
        threshold: "proven" stops by `jb.stopping.MixtureRatio`. "heuristic", which is log((log t + 1) / delta), or a
            function of `(counts, delta)` stops by the GLRT. `jb.policies.LinGapE` uses it for its confidence limits
            too.

    Examples:
        >>> import jaxbandits as jb
        >>> strategy = jb.strategies.lin_gape(jb.models.linear_regression, delta=0.05, epsilon=0.01)
    """
    policy, question = LinGapE(model, delta, threshold), Best(1, epsilon)
    if policy.threshold.name == "proven":
        return Strategy(policy, MixtureRatio(model, delta, question=question), "LinGapE")
    return Strategy(policy, LikelihoodRatio(model, delta, threshold=threshold, question=question), "LinGapE")


def rage(model: Model | Callable[..., Any], delta: ArrayLike = 0.1) -> Strategy:
    """Eliminate linear arms in phases that follow optimal designs (Fiez, Jain, Jamieson and Ratliff 2019).

    Phase r makes ceil(2 4^r rho beta w) pulls of each action, where w is the XY-optimal design for the survivors, rho
    is its largest variance, and beta is log(2 K^2 r^2 / delta). See `jb.stopping.DesignedElimination`.

    Args:
        model: A linear model with Gaussian noise of known sd.
        delta: The risk, which is the allowed probability of a wrong answer. A list gives a result for each value.

    Examples:
        >>> import jaxbandits as jb
        >>> strategy = jb.strategies.rage(jb.models.linear_regression, delta=0.05)
    """
    return Strategy(RoundRobin(), DesignedElimination(model, delta), "RAGE")
