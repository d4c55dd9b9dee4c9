"""Top-two strategies, on any model and engine. `jb.policies.TopTwo` describes the arguments."""

from collections.abc import Callable
from typing import Any

from .._core.checks import ArrayLike
from ..families.base import Family
from ..inference.engine import Engine
from ..inference.fit import Belief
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
    """Top-two sampling toward what the stopping rule asks for: it gives `top`, `epsilon` and any `family`.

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
    """A Thompson leader, and the challenger with the least transport cost (Shang et al. 2020)."""
    return top_two(model, stop, beta, inference=inference)


def ttts(
    model: ModelLike, stop: StoppingRule, beta: ArrayLike | str = 0.5, *, inference: Engine | None = None
) -> Strategy:
    """Top-two Thompson Sampling (Russo 2020), with a bounded number of redraws."""
    return top_two(model, stop, beta, challenger="resample", inference=inference)


def ttei(
    model: ModelLike, stop: StoppingRule, beta: ArrayLike | str = 0.5, *, inference: Engine | None = None
) -> Strategy:
    """Top-two expected improvement (Qin, Klabjan and Russo 2017)."""
    return top_two(model, stop, beta, leader="improvement", challenger="improvement", inference=inference)


def eb_tci(
    model: ModelLike | None, stop: StoppingRule, beta: ArrayLike | str = 0.5, *, inference: Engine | None = None
) -> Strategy:
    """The empirical best, and a challenger whose cost is raised by log N (Jourdan et al. 2022).

    The model may be None where the stopping rule has a family.
    """
    return top_two(model, stop, beta, leader="empirical", challenger="penalised-cost", inference=inference)
