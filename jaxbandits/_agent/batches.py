"""Learning many rewards at once, where a posterior that keeps its history would otherwise be refitted many times."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Int

from .._loop.bind import Bound
from .._loop.events import rewarded
from .._loop.health import is_posterior, posteriors_in
from .._loop.round import shown_to
from .._loop.state import State, typed_like
from ..inference.rows import Rows
from ..policies import Uniform


def takes_batches(bound: Bound, state: State) -> bool:
    """Whether `rewarded_in_batch` saves time, and the state needs no more of the decisions than their counts."""
    return not bound.policy._follows_decisions and any(_fitted_at_once(bound, state))


def _fitted_at_once(bound: Bound, state: State) -> list[bool]:
    return [
        learner is not None
        and learner._only_observes
        and any(posterior.keeps_history for posterior in posteriors_in(own))
        and learner.refresh_due(own, jnp.int32(1)) is False
        for learner, own in ((bound.policy, state.policy), (bound.stop, state.rule))
    ]


def rewarded_in_batch(bound: Bound, state: State, rows: Rows, count: Int[Array, ""]) -> State:
    """Such a posterior is fitted once, as by `jb.fit`. All else takes the rows in turn."""
    policy_at_once, rule_at_once = _fitted_at_once(bound, state)
    rest, start = bound, state
    if policy_at_once:
        rest, start = dataclasses.replace(rest, policy=Uniform()), start._replace(policy=None)
    if rule_at_once:
        rest, start = dataclasses.replace(rest, stop=None), start._replace(rule=None)
    end = lax.fori_loop(0, count, lambda row, now: rewarded(rest, now, rows.at(row)), start)

    def fitted(learner: Any, own: Any) -> Any:
        shown = rows._replace(reward=shown_to(learner, own, bound, rows.reward))
        return jax.tree.map(
            lambda part: part._observe_rows(shown, count) if is_posterior(part) else part, own, is_leaf=is_posterior
        )

    end = end._replace(
        policy=fitted(bound.policy, state.policy) if policy_at_once else end.policy,
        rule=fitted(bound.stop, state.rule) if rule_at_once else end.rule,
    )
    return typed_like(end, state)
