"""From options to identification strategies."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jaxbandits as jb

from .options import parse_choice
from .problem import Problem

# Each strategy's own options. All but the last two are functions of `jb.strategies`.
STRATEGIES: dict[str, tuple[str, ...]] = {
    "track-and-stop": ("tracking", "threshold"),
    **dict.fromkeys(("kl-lucb", "lucb", "chernoff-racing", "uniform", "oracle"), ("threshold",)),
    **dict.fromkeys(("kl-racing", "racing"), ("threshold", "eager")),
    **dict.fromkeys(("t3c", "ttts", "ttei", "eb-tci"), ("beta", "threshold")),
    "top-two": ("beta", "leader", "challenger", "threshold"),
    **dict.fromkeys(("alpha-elimination", "difference-of-means", "sequential-likelihood-ratio"), ("threshold",)),
    **dict.fromkeys(("uniform-budget", "gaussian-budget", "oracle-budget", "successive-rejects"), ()),
    "sequential-halving": ("reuse",),
    **dict.fromkeys(("thompson", "bayes-ucb"), ("threshold",)),
}
STOPS = ("likelihood-ratio", "separated-intervals", "posterior-probability")
_REGRET_POLICIES = {"thompson": ("ThompsonSampling", "Thompson Sampling"), "bayes-ucb": ("BayesUCB", "Bayes-UCB")}
# These strategies are their stopping rule, and have no sampling rule to lend to another.
_OWN_STOP = ("kl-racing", "racing", "chernoff-racing", "difference-of-means", "sequential-likelihood-ratio")


@dataclass(frozen=True)
class Goal:
    """What is asked for, and when to stop. A level is a number or a list, or None where it was not given."""

    problem: Problem
    engine: Any
    top: int
    epsilon: float
    delta: Any
    budget: Any
    loss: Any
    stop: str | None
    threshold: str | None

    def __post_init__(self) -> None:
        given = [f"--{name}" for name in ("budget", "loss", "stop", "delta") if getattr(self, name) is not None]
        if len(given) > 1 and given != ["--stop", "--delta"]:
            raise ValueError(f"{given[0]} and {given[1]} both say when to stop; leave one of them out.")
        if self.stop not in (None, *STOPS):
            raise ValueError(f"There is no stopping rule {self.stop!r}; choose from {', '.join(STOPS)}.")
        if self.loss is not None and self.epsilon:
            raise ValueError("--loss is itself a tolerance; leave --epsilon out.")

    def strategies(self, specs: Sequence[str] | None) -> dict[str, jb.Strategy]:
        """By the names that the user gave. Each one's own name is for plots."""
        found: dict[str, jb.Strategy] = {}
        for spec in specs or [self._default()]:
            kind, options = parse_choice("--strategy", spec, STRATEGIES, "strategy")
            strategy, rest = self._strategy(kind, options), spec.partition(":")[2]
            name = strategy.name.partition(" (")[0] + (f" ({rest.replace('=', ' = ')})" if rest else "")
            if name in [other.name for other in found.values()]:
                raise ValueError(f"--strategy {spec} is given twice; name each strategy once.")
            found[spec] = jb.Strategy(strategy.policy, strategy.stop, name)
        return found

    def _default(self) -> str:
        if self.budget is not None:
            return "sequential-halving"
        plain = self.top == 1 and not self.epsilon and not self._bayesian and self.problem.family is not None
        return "track-and-stop" if plain else "t3c"

    @property
    def _bayesian(self) -> bool:
        return self.loss is not None or self.stop == "posterior-probability"

    @property
    def _risk(self) -> Any:
        return 0.1 if self.delta is None else self.delta

    def _family(self, needed_by: str) -> Any:
        if (family := self.problem.env.family()) is None:
            raise ValueError(
                f"{needed_by} is for Bernoulli, Gaussian, Poisson or Exponential arms, and these are not; use a "
                "top-two strategy with --stop posterior-probability, --loss or --budget."
            )
        return family

    def _strategy(self, kind: str, options: dict[str, Any]) -> jb.Strategy:
        threshold = options.pop("threshold", self.threshold)
        if threshold is not None and (self._bayesian or self.budget is not None):
            raise ValueError("A budget or a Bayesian rule has no threshold; leave it out.")
        rate = "proven" if threshold is None else threshold
        if kind in _REGRET_POLICIES:
            policy, name = _REGRET_POLICIES[kind]
            sampler = getattr(jb.policies, policy)(self.problem.model, inference=self.engine)
            return jb.Strategy(sampler, self._rule(rate, shares_posterior=True), name)
        preset = getattr(jb.strategies, kind.replace("-", "_"))
        takes = inspect.signature(preset).parameters
        if "stop" in takes:
            return preset(self.problem.model, self._rule(rate, shares_posterior=True), inference=self.engine, **options)
        if "budget" in takes and self.budget is None:
            raise ValueError(f"{kind} spends a fixed number of pulls; give --budget.")
        restopped = "budget" not in takes and (self.stop, self.budget, self.loss) != (None, None, None)
        if restopped and kind in _OWN_STOP:
            raise ValueError(f"{kind} has its own stopping rule; give it --delta alone, or use another strategy.")
        if "top" not in takes and (self.top != 1 or self.epsilon):
            raise ValueError(f"{kind} looks for the one best arm; for --top or --epsilon, use t3c or kl-lucb.")
        if kind == "uniform" and restopped:  # it needs no family
            return jb.Strategy(jb.policies.RoundRobin(), self._rule(rate, shares_posterior=False), "Uniform")
        known = {"env": self.problem.env, "delta": self._risk, "budget": self.budget, "top": self.top}
        # A rule that is replaced need not know the other's thresholds, but LUCB's pulls use one too.
        own_rate = not restopped or ("lucb" in kind and rate != "kaufmann-koolen")
        known |= {"epsilon": self.epsilon, "threshold": rate if own_rate else "proven"}
        known |= {"family": self._family(kind)} if "family" in takes else {}
        strategy = preset(**{name: value for name, value in known.items() if name in takes}, **options)
        if not restopped:
            return strategy
        return jb.Strategy(strategy.policy, self._rule(rate, shares_posterior=False), strategy.name)

    def _rule(self, threshold: str, shares_posterior: bool) -> jb.StoppingRule:
        own: dict[str, Any] = {} if shares_posterior else {"model": self.problem.model, "inference": self.engine}
        if self.budget is not None:
            unrelated = self.problem.family is not None or not shares_posterior
            recommend = "empirical" if unrelated else "posterior"
            return jb.stopping.Budget(self.budget, self.top, self.epsilon, recommend=recommend)
        if self.loss is not None:
            return jb.stopping.ExpectedLoss(self.loss, self.top, **own)
        if self.stop == "posterior-probability":
            return jb.stopping.PosteriorProbability(self._risk, self.top, self.epsilon, **own)
        rule = jb.stopping.SeparatedIntervals if self.stop == "separated-intervals" else jb.stopping.LikelihoodRatio
        return rule(self._family("A proven stopping rule"), self._risk, self.top, self.epsilon, threshold)
