"""Racing: arms leave as soon as their side is known."""

from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray, UInt32

from .._core.checks import flag
from .._core.guarantee import Guarantee
from .._core.round import Round
from .._core.task import Support, Task
from .._numerics.choice import pick_top
from ..families.base import Family
from .base import StoppingRule, empirical_means
from .pairwise import PairwiseRule, Sides


class _Race(NamedTuple):
    word: UInt32[Array, ""]
    open: Bool[Array, "K"]
    accepted: Bool[Array, "K"]
    over: Bool[Array, ""]


class Elimination(StoppingRule):
    """Turn a pairwise stopping rule into a race, in which an arm leaves as soon as its side is known.

    It accepts each leader that is told apart from all the other open arms, and rejects each arm that is told apart from
    all the open leaders. Neither is pulled again. With `RoundRobin`, this is the racing algorithm of Kaufmann and
    Kalyanakrishnan (2013).

    Args:
        rule: A `SeparatedIntervals` or a `LikelihoodRatio`, which says when two arms are told apart.
        eager: Whether the rule's epsilon also lets single arms leave, as in Kaufmann and Kalyanakrishnan (2013).
            Successive decisions can then each give away epsilon, so it is labelled heuristic. By default, epsilon
            counts only toward the final stop.

    Examples:
        >>> import jaxbandits as jb
        >>> rule = jb.stopping.SeparatedIntervals(jb.families.Bernoulli(), delta=0.05, threshold="sweeps")
        >>> race = jb.Strategy(jb.policies.RoundRobin(), jb.stopping.Elimination(rule))
    """

    rule: PairwiseRule
    eager: bool = eqx.field(static=True)
    needs_gap = True

    def __init__(self, rule: PairwiseRule, *, eager: bool = False) -> None:
        if not isinstance(rule, PairwiseRule):
            raise TypeError(f"rule must be a SeparatedIntervals or a LikelihoodRatio, not a {type(rule).__name__}.")
        if not rule._is_pairwise:
            raise ValueError("A race tells pairs of arms apart; give its rule a family, and ask for the best arms.")
        self.rule, self.eager, self.top, self.epsilon = rule, flag("eager", eager), rule.top, rule.epsilon

    def check(self, task: Task, rewards: Support | None) -> None:
        self.rule.check(task, rewards)

    def init(self, key: PRNGKeyArray, task: Task) -> _Race:
        everyone = jnp.ones(task.num_arms, bool)
        return _Race(self.rule.init(key, task), everyone, ~everyone, jnp.array(False))

    def _sides(self, state: _Race, round: Round) -> Sides:
        scores = jnp.where(state.open, empirical_means(round), jnp.where(state.accepted, jnp.inf, -jnp.inf))
        return Sides(*pick_top(scores, state.word, self.top), state.open)

    def review(self, state: _Race, key: PRNGKeyArray, round: Round) -> _Race:
        sides, started = self._sides(state, round), round.tally.observed.min() > 0
        close = exact = self.rule.settled(round, sides, self.epsilon)
        if self.epsilon is not None and not self.eager:
            exact = self.rule.settled(round, sides, None)
        over, leaving = started & (close | ~state.open).all(), started & state.open & exact
        return _Race(state.word, state.open & ~leaving, state.accepted | (leaving & sides.inside), over)

    def should_stop(self, state: _Race, round: Round) -> Bool[Array, ""]:
        return state.over

    def recommend(self, state: _Race, round: Round) -> Float[Array, "K"]:
        return self._sides(state, round).inside.astype(float)

    def candidates(self, state: _Race) -> Bool[Array, "K"]:
        return state.open

    def guarantee(self, family: Family | None, adaptive: bool) -> Guarantee:
        if self.eager and self.epsilon is not None:
            return Guarantee("heuristic", "Each eager decision can give away epsilon, and those can add up.")
        return self.rule.guarantee(family, adaptive)

    @property
    def _assumed_family(self) -> Family:
        return self.rule.family
