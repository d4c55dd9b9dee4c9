"""The round, where decisions and rewards come from outside, in any order: for the agent and for replay.

The clock of decisions is their number so far, and that of upkeep is the number of rewards.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int

from .._core.round import Round, Row
from .bind import Bound, with_edition
from .health import health
from .round import any_round, begin, decide, learn, round_at
from .state import State, carried


def next_round(bound: Bound, state: State, x: Array | None, available: Array | None) -> Round:
    return round_at(bound, state, state.tally.pulls.sum(dtype=jnp.int32) + 1, x, available)


def num_rewards(state: State) -> Int[Array, ""]:
    return state.tally.observed.sum(dtype=jnp.int32)


def decided(bound: Bound, state: State, round: Round, arm: Int[Array, ""]) -> State:
    return carried(bound, state, decide(bound, state, round, arm)[0])


def rewarded(bound: Bound, state: State, row: Row) -> State:
    return carried(bound, state, learn(bound, state, row, num_rewards(state) + 1))


def as_it_is_now(bound: Bound, live: bool) -> Bound:
    """With the edition of any code of the user's in it. A live round has a mask of arms, and a probability."""

    def play(bound: Bound) -> object:
        available = jnp.ones(bound.task.num_arms, bool) if live else None
        state, found = any_round(bound, begin(bound, jax.random.key(0)), available, with_probability=live)
        return state, found, health(bound, state)

    return with_edition(bound, play)
