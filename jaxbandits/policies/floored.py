"""A policy that never stops exploring."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from .._core.checks import ArrayLike, non_negative, require
from .._core.round import Round
from .._core.task import Support, Task
from .._numerics.bits import uniform_from, words
from .base import Estimate, Policy, propensities_of
from .wrapper import PolicyWrapper

_COIN = 0x666C6F72


def _depth(policy: Policy) -> int:
    """So that a floor within a floor has a coin of its own."""
    return 1 + _depth(policy.policy) if isinstance(policy, PolicyWrapper) else 0


class Floored(PolicyWrapper):
    """A policy under which every available arm has at least a given probability in each round.

    With n arms available, it plays one of them uniformly with the chance n * min_probability, and otherwise follows the
    inner policy. That bounds the importance weights of its log, which `jb.evaluate` needs, and it notices an idle arm
    that has improved. Its regret grows linearly. Hadad et al. (2021) use a floor that falls with time.

    Args:
        policy: The inner policy, which learns from every reward.
        min_probability: The least propensity of each available arm. It is at most one over the number of arms.

    Examples:
        >>> import jaxbandits as jb
        >>> policy = jb.policies.Floored(jb.policies.ThompsonSampling(jb.models.beta_bernoulli), min_probability=0.02)
    """

    min_probability: Float[Array, ""]

    def __init__(self, policy: Policy, min_probability: ArrayLike) -> None:
        self.policy, self.min_probability = policy, non_negative("min_probability", min_probability)
        require("min_probability", self.min_probability, lambda v: v <= 1, "a probability, such as 0.02")

    def check(self, task: Task, rewards: Support | None) -> None:
        super().check(task, rewards)
        wanted = f"at most 1 / {task.num_arms}, since there are {task.num_arms} arms"
        require("min_probability", self.min_probability, lambda v: v * task.num_arms <= 1 + 1e-6, wanted)

    def _floor(self, round: Round) -> Float[Array, "K"]:
        return self.min_probability * round._open

    def scores(self, state: object, key: PRNGKeyArray, round: Round) -> Float[Array, "K"]:
        # The inner policy keeps the key, since an estimate of its propensities counts the draw that it made.
        scores, coin = super().scores(state, key, round), words(jax.random.fold_in(key, _COIN + _depth(self)))[0]
        return jnp.where((uniform_from(coin) < self._floor(round).sum()) & ~jnp.isnan(scores), 0, scores)

    def indices(self, state: object, key: PRNGKeyArray, round: Round) -> Float[Array, "K"]:
        # Without this override, the new `scores` would replace the inner policy's indices.
        return super().indices(state, key, round)

    def _mixed(self, chances: Array, exact: bool, round: Round) -> tuple[Float[Array, "K"], bool]:
        return jnp.maximum(1 - (floor := self._floor(round)).sum(), 0) * chances + floor, exact

    def probabilities(self, state: object, round: Round) -> tuple[Float[Array, "K"], bool] | None:
        return None if (inner := super().probabilities(state, round)) is None else self._mixed(*inner, round)

    def _propensities(self, state: object, round: Round, estimate: Estimate) -> tuple[Float[Array, "K"], bool]:
        return self._mixed(*propensities_of(self.policy, state, round, estimate), round)
