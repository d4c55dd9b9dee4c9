"""Top-two strategies, on any model and engine."""

from collections.abc import Callable
from typing import Any

from .._core.checks import ArrayLike
from ..families.base import Family
from ..inference.belief import Belief
from ..inference.engine import Engine
from ..policies import TopTwo
from ..stopping import StoppingRule
from .strategy import Strategy, as_rule

ModelLike = Belief | Callable[..., Any]

_NAMES = {
    ("thompson", "cost"): "T3C",
    ("thompson", "resample"): "TTTS",
    ("empirical", "penalised-cost"): "EB-TCI",
    ("improvement", "improvement"): "TTEI",
}


def top_two(
    model: ModelLike | None,
    stop: StoppingRule,
    beta: ArrayLike | str = 0.5,
    *,
    leader: str = "thompson",
    challenger: str = "cost",
    family: Family | None = None,
    inference: Engine | None = None,
) -> Strategy:
    """Pull a leader with probability beta, and otherwise a challenger (Russo 2020). See `jb.policies.TopTwo`.

    Args:
        model: A NumPyro function, a `Model` or a `Posterior`. It may be None where the leader is "empirical", the
            challenger goes by a cost, and there is a family.
        stop: The stopping rule. The sampling rule takes its `top`, its `epsilon` and any family from it.
        beta: The probability of pulling the leader, or "adaptive" for the leader's share of the transport cost.
        leader: "thompson" is the best in a posterior draw, "empirical" the best empirical mean, "mean" the best
            posterior mean, and "improvement" the largest expected improvement over that.
        challenger: "cost" is the cheapest to swap with the leader, "penalised-cost" adds log N to that, "resample" is
            the best in a redraw that the leader loses, and "improvement" has the largest expected improvement over it.
        family: The family whose likelihood ratio is the transport cost. By default it is the stopping rule's. With
            none, the cost is the squared gap between two posterior means over twice its variance.
        inference: An engine from `jb.inference`. None means `Auto()`.

    Examples:
        >>> import jaxbandits as jb
        >>> stop = jb.stopping.LikelihoodRatio(jb.families.Bernoulli(), delta=0.1)
        >>> jb.strategies.top_two(jb.models.beta_bernoulli, stop).name
        'T3C'
    """
    stop = as_rule(stop)
    family = stop._assumed_family if family is None else family
    aim: dict[str, Any] = {"family": family, "top": stop.top, "epsilon": stop.epsilon}
    policy = TopTwo(model, beta, leader=leader, challenger=challenger, inference=inference, **aim)
    kinds = policy.leader, policy.challenger
    return Strategy(policy, stop, _NAMES.get(kinds, f"Top-two ({', '.join(kinds)})"))


def t3c(
    model: ModelLike, stop: StoppingRule, beta: ArrayLike | str = 0.5, *, inference: Engine | None = None
) -> Strategy:
    """A Thompson leader, and the challenger with the least transport cost (Shang et al. 2020).

    The cost of arm b against the leader a is the least N_a d(mean_a, q) + N_b d(mean_b, q) over q, or 0 if b is ahead.
    If the stopping rule has no family, it is the squared gap between their posterior means over twice its variance.

    Args:
        model: A NumPyro function or a `Model`; or a `Posterior` that every run starts from.
        stop: The stopping rule. The sampling rule takes its `top`, its `epsilon` and any family from it.
        beta: The probability of pulling the leader, or "adaptive" for the leader's share of the transport cost.
        inference: An engine from `jb.inference`. None means `Auto()`.

    Examples:
        >>> import jaxbandits as jb
        >>> stop = jb.stopping.LikelihoodRatio(jb.families.Bernoulli(), delta=0.05)
        >>> strategy = jb.strategies.t3c(jb.models.beta_bernoulli, stop)
    """
    return top_two(model, stop, beta, inference=inference)


def ttts(
    model: ModelLike, stop: StoppingRule, beta: ArrayLike | str = 0.5, *, inference: Engine | None = None
) -> Strategy:
    """Top-two Thompson Sampling (Russo 2020), with a bounded number of redraws.

    The leader is the best arm of a posterior draw, and the challenger is the best in the first redraw that the leader
    loses. If it wins all 16, the challenger is drawn by a Gaussian approximation of each arm's chance of beating it.

    Args:
        model: A NumPyro function or a `Model`; or a `Posterior` that every run starts from.
        stop: The stopping rule. The sampling rule takes its `top`, its `epsilon` and any family from it.
        beta: The probability of pulling the leader, or "adaptive" for the leader's share of the transport cost.
        inference: An engine from `jb.inference`. None means `Auto()`.

    Examples:
        >>> import jaxbandits as jb
        >>> strategy = jb.strategies.ttts(jb.models.beta_bernoulli, jb.stopping.PosteriorProbability(0.05))
    """
    return top_two(model, stop, beta, challenger="resample", inference=inference)


def ttei(
    model: ModelLike, stop: StoppingRule, beta: ArrayLike | str = 0.5, *, inference: Engine | None = None
) -> Strategy:
    """Top-two expected improvement (Qin, Klabjan and Russo 2017).

    The leader a has the largest E max(mu_a - m, 0), where m is the best posterior mean. The challenger b has the
    largest E max(mu_b - mu_a, 0). Both expectations treat the posterior as Gaussian.

    Args:
        model: A NumPyro function or a `Model`; or a `Posterior` that every run starts from.
        stop: The stopping rule. The sampling rule takes its `top`, its `epsilon` and any family from it.
        beta: The probability of pulling the leader, or "adaptive" for the leader's share of the transport cost.
        inference: An engine from `jb.inference`. None means `Auto()`.

    Examples:
        >>> import jaxbandits as jb
        >>> stop = jb.stopping.LikelihoodRatio(jb.families.Gaussian(), delta=0.05)
        >>> strategy = jb.strategies.ttei(jb.models.gaussian, stop)
    """
    return top_two(model, stop, beta, leader="improvement", challenger="improvement", inference=inference)


def eb_tci(
    model: ModelLike | None, stop: StoppingRule, beta: ArrayLike | str = 0.5, *, inference: Engine | None = None
) -> Strategy:
    """The empirical best, and a challenger whose cost is raised by log N (Jourdan et al. 2022).

    The challenger has the least sum of its transport cost, as in `t3c`, and the log of its number of pulls.

    Args:
        model: A NumPyro function, a `Model` or a `Posterior`. It may be None where the stopping rule has a family.
        stop: The stopping rule. The sampling rule takes its `top`, its `epsilon` and any family from it.
        beta: The probability of pulling the leader, or "adaptive" for the leader's share of the transport cost.
        inference: An engine from `jb.inference`. None means `Auto()`.

    Examples:
        >>> import jaxbandits as jb
        >>> stop = jb.stopping.LikelihoodRatio(jb.families.Bernoulli(), delta=0.05)
        >>> strategy = jb.strategies.eb_tci(None, stop, beta="adaptive")
    """
    return top_two(model, stop, beta, leader="empirical", challenger="penalised-cost", inference=inference)
