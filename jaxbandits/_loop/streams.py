"""The random numbers of a run's policy and stopping rule. Those of round t depend only on the run's key and on t."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from .._numerics.bits import Stream, Words, key_from, words, words_at

ENV_BLOCK, _POLICY_BLOCK, _RULE_BLOCK = range(3)  # of the run's key
Pair = tuple[Array, Array]  # the two words of a key


class Draws(NamedTuple):
    """Those of one decision."""

    plan: Pair
    scores: Pair
    tie: Array

    @classmethod
    def of(cls, block: Words) -> "Draws":
        return cls((block[1], block[3]), block[:2], block[2])

    def others(self, count: int) -> "Draws":
        """Those of the same decision, made again that many times."""
        return Draws.of(words(key_from(self.tie, self.scores[0]), (count,)))


class Streams(NamedTuple):
    """The policy and the rule each have their own, so that neither shifts the other's draws."""

    policy: Stream
    rule: Stream | None

    @classmethod
    def start(cls, key: PRNGKeyArray, with_rule: bool) -> tuple[Self, Pair, Pair | None]:
        """With the keys of the policy's `init`, and of the rule's."""
        own = words_at(key, jnp.uint32(_POLICY_BLOCK))
        if not with_rule:
            return cls(Stream(*own[2:]), None), own[:2], None
        rule = words_at(key, jnp.uint32(_RULE_BLOCK))
        return cls(Stream(*own[2:]), Stream(*rule[:2])), own[:2], rule[2:]

    def decision(self, t: Array) -> Draws:
        return Draws.of(self.policy.at(t))

    def policy_refresh(self, t: Array) -> Pair:
        block = self.policy.at(t)
        return block[3], block[2]

    def _of_rule(self, t: Array) -> Words:
        assert self.rule is not None
        return self.rule.at(t)

    def rule_refresh(self, t: Array) -> Pair:
        return self._of_rule(t)[:2]

    def review(self, t: Array) -> Pair:
        return self._of_rule(t)[2:]

    def answer_tie(self) -> Array:
        return self._of_rule(jnp.int32(0))[0]


class FirstAgentStreams(NamedTuple):
    """Those of the first release's agent. Its files keep them, so that a replay of the rows reaches the same state."""

    seed: Stream

    @classmethod
    def start(cls, key: PRNGKeyArray, with_rule: bool) -> tuple[Self, Pair, Pair]:
        streams = cls(Stream(*jax.random.key_data(key)))
        return streams, streams._words(2, 0), streams._words(2, 1)

    def _words(self, purpose: int, count: Array | int) -> Pair:
        return words_at(key_from(*words_at(key_from(*self.seed), purpose)[:2]), count)[:2]

    def decision(self, t: Array) -> Draws:
        block = words_at(key := key_from(*self._words(0, t)), 0)
        return Draws(block[:2], block[2:], words_at(key, 1)[0])

    def policy_refresh(self, t: Array) -> Pair:
        return words(key_from(*self._words(1, t)))[:2]

    def rule_refresh(self, t: Array) -> Pair:
        return words(key_from(*self._words(1, t)))[2:]

    def review(self, t: Array) -> Pair:
        return self._words(2, 2)
