"""A policy, driven by decisions and rewards that come from outside the loop."""

import dataclasses
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from .._core.mistakes import plain_tracing_errors
from .._core.round import Round, Tally
from .._core.task import Task
from .._numerics.batching import varying_leaves
from .._numerics.bits import key_from, words, words_at
from .._numerics.choice import best_shares, pick
from .._programs.pinning import edition_of, has_own_code
from ..inference.diagnostics import TROUBLES
from ..inference.posterior import Posterior
from ..inference.rows import Rows
from ..policies import BayesianPolicy, TopTwo
from ..policies.base import Policy
from ..stopping import PosteriorProbability
from ..stopping.base import StoppingRule
from .run import upkeep

NUM_REDRAWS = 2048  # for the probability of a random choice
_DECIDE, _REFRESH, _START = range(3)
# These do nothing but show the row to the state's posterior. A subclass's own `update` is none of them.
_PLAIN_UPDATES = (BayesianPolicy.update, TopTwo.update, PosteriorProbability.update)


class Memory(NamedTuple):
    state: Any
    tally: Tally
    stop_state: Any


class Health(NamedTuple):
    policy_broken: Any
    rule_broken: Any
    troubles: dict[str, dict[str, Any]]  # by subject, for `warn_of_trouble`


class Offered(NamedTuple):
    x: Float[Array, "K d"] | None
    available: Bool[Array, "K"] | None


class Player(eqx.Module):
    """Its draws depend only on the key and on how many decisions and rewards there have been."""

    policy: Policy
    stop: StoppingRule | None
    horizon: Int[Array, ""]
    key: PRNGKeyArray
    task: Task = eqx.field(static=True)
    edition: bytes | None = eqx.field(static=True, default=None)

    def as_it_is_now(self) -> "Player":
        """As for a `Game`."""

        def one_round(player: Player, offered: Offered, reward: Array) -> Any:
            arm = player.choose(memory := player.begin(), offered)[0]
            row = None if offered.x is None else offered.x[arm]
            later = player.rewarded(player.decided(memory, offered, arm), arm, row, reward)
            known = player.policy.probabilities(memory.state, player._round(memory, offered))
            return later, known, player.stop and player.verdict(later, offered.x)

        if not has_own_code(self):
            return self
        x = None if self.task.num_features is None else jnp.zeros((self.task.num_arms, self.task.num_features))
        offered = Offered(x, jnp.ones(self.task.num_arms, bool))
        return dataclasses.replace(self, edition=edition_of(one_round, self, offered, jnp.zeros(())))

    def _key(self, purpose: int, count: Array | int) -> PRNGKeyArray:
        return key_from(*words_at(key_from(*words_at(self.key, purpose)[:2]), count)[:2])

    @plain_tracing_errors()
    def begin(self) -> Memory:
        stop_state = None if self.stop is None else self.stop.init(self._key(_START, 1), self.task)
        return Memory(self.policy.init(self._key(_START, 0), self.task), Tally.empty(self.task.num_arms), stop_state)

    def _round(self, memory: Memory, offered: Offered) -> Round:
        return Round(memory.tally.pulls.sum(dtype=jnp.int32) + 1, self.horizon, memory.tally, *offered)

    def _plan(self, memory: Memory, round: Round, key: PRNGKeyArray) -> Any:
        return self.policy.plan(memory.state, key_from(*words_at(key, 0)[:2]), round)

    @plain_tracing_errors()
    def _scores(self, memory: Memory, round: Round, key: PRNGKeyArray) -> Float[Array, "K"]:
        scores = self.policy.scores(self._plan(memory, round, key), key_from(*words_at(key, 0)[2:]), round)
        if jnp.shape(scores) != (self.task.num_arms,):
            raise ValueError(
                f"{type(self.policy).__name__}.scores returns shape {jnp.shape(scores)}; give one for each arm."
            )
        return jnp.asarray(scores, float)

    def choose(self, memory: Memory, offered: Offered) -> tuple[Int[Array, ""], Bool[Array, ""]]:
        """The next decision, and whether it is sound."""
        key = self._key(_DECIDE, (round := self._round(memory, offered)).t)
        return pick(self._scores(memory, round, key), words_at(key, 1)[0], offered.available)

    def probability(self, memory: Memory, offered: Offered, arm: Int[Array, ""]) -> tuple[Float[Array, ""], bool]:
        """That of the decision just drawn, and whether it is exact."""
        round = self._round(memory, offered)
        if (known := self.policy.probabilities(memory.state, round)) is not None:
            return jnp.maximum(known[0][arm], 1e-30), known[1]

        def share(key: PRNGKeyArray) -> Array:
            return best_shares(self._scores(memory, round, key), offered.available)[arm]

        own = self._key(_DECIDE, round.t)
        keys = key_from(*words(key_from(*words_at(own, 2)[:2]), (NUM_REDRAWS,))[:2])
        if not any(varying_leaves(share, 0, keys)):
            return share(own), True
        # The decision's own draw counts too, so that the estimate is never 0.
        return (share(own) + lax.map(share, keys, batch_size=128).sum()) / (NUM_REDRAWS + 1), False

    @plain_tracing_errors()
    def decided(self, memory: Memory, offered: Offered, arm: Int[Array, ""]) -> Memory:
        round = self._round(memory, offered)
        state = self.policy.chosen(self._plan(memory, round, self._key(_DECIDE, round.t)), arm)
        return memory._replace(state=state, tally=memory.tally.chosen(arm))

    @plain_tracing_errors()
    def rewarded(self, memory: Memory, arm: Int[Array, ""], x: Float[Array, "d"] | None, reward: Array) -> Memory:
        tally = memory.tally.update(arm, reward)
        count = tally.observed.sum(dtype=jnp.int32)
        a, b, c, d = words(self._key(_REFRESH, count))

        def learn(learner: Any, state: Any, key: PRNGKeyArray) -> Any:
            return learner and upkeep(learner, state, learner.update(state, arm, x, reward), count, key)

        return Memory(
            learn(self.policy, memory.state, key_from(a, b)), tally, learn(self.stop, memory.stop_state, key_from(c, d))
        )

    def takes_batches(self, memory: Memory) -> bool:
        """Whether `rewarded_in_batch` saves time, and the state needs no more of the decisions than their counts."""
        kind = type(self.policy)
        return kind.plan is Policy.plan and kind.chosen is Policy.chosen and any(self._fitted_at_once(memory))

    def _fitted_at_once(self, memory: Memory) -> list[bool]:
        return [
            learner is not None
            and type(learner).update in _PLAIN_UPDATES
            and any(posterior.keeps_history for posterior in _posteriors(state))
            and learner.refresh_due(state, jnp.int32(1)) is False
            for learner, state in ((self.policy, memory.state), (self.stop, memory.stop_state))
        ]

    def rewarded_in_batch(self, memory: Memory, rows: Rows, count: Int[Array, ""]) -> Memory:
        """A posterior that keeps its history is fitted once, as by `jb.fit`. All else takes the rows in turn."""
        policy_at_once, rule_at_once = self._fitted_at_once(memory)
        policy: Any = None if policy_at_once else self.policy
        rest = dataclasses.replace(self, policy=policy, stop=None if rule_at_once else self.stop)
        start = Memory(rest.policy and memory.state, memory.tally, rest.stop and memory.stop_state)
        end = lax.fori_loop(0, count, lambda row, now: settled(rest.rewarded(now, *rows.at(row))), start)

        def fitted(state: Any) -> Any:
            return jax.tree.map(
                lambda part: part._observe_rows(rows, count) if _is_posterior(part) else part,
                state,
                is_leaf=_is_posterior,
            )

        return Memory(
            fitted(memory.state) if policy_at_once else end.state,
            end.tally,
            fitted(memory.stop_state) if rule_at_once else end.stop_state,
        )

    @plain_tracing_errors()
    def health(self, memory: Memory) -> Health:
        broken, troubles = [], {}
        for subject, learner, state in (
            ("The posterior", self.policy, memory.state),
            ("The stopping rule's posterior", self.stop, memory.stop_state),
        ):
            found: dict[str, Array] = {}
            lost = jnp.bool_(False)
            for posterior in _posteriors(state):
                lost |= posterior._is_broken()
                found |= {name: count + found.get(name, 0) for name, count in posterior.diagnostics().items()}
            found |= {} if learner is None else learner.diagnostics(state)
            troubles[subject] = {name: jnp.asarray(found[name]).sum() for name in TROUBLES if name in found}
            broken.append(lost)
        return Health(broken[0], broken[1], troubles)

    @plain_tracing_errors()
    def verdict(self, memory: Memory, x: Float[Array, "K d"] | None) -> tuple[Array, Array]:
        """Whether the stopping rule would stop now, and its score for each arm."""
        assert self.stop is not None
        count = memory.tally.observed.sum(dtype=jnp.int32)
        round = Round(count, self.horizon, memory.tally, x, None, self.policy.posterior(memory.state))
        state = self.stop.review(memory.stop_state, self._key(_START, 2), round)
        return jnp.asarray(self.stop.should_stop(state, round)) & (count > 0), self.stop.recommend(state, round)


def _is_posterior(part: Any) -> bool:
    return isinstance(part, Posterior)


def _posteriors(state: Any) -> list[Posterior]:
    return list(filter(_is_posterior, jax.tree.leaves(state, _is_posterior)))


def settled(tree: Any) -> Any:
    """With no weak types, so that a state that is fed back compiles nothing new."""
    return jax.tree.map(
        lambda leaf: lax.convert_element_type(leaf, kind.dtype) if (kind := jax.typeof(leaf)).weak_type else leaf, tree
    )
