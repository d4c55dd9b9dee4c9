"""Feedback that arrives late, or in batches."""

from typing import Any

import equinox as eqx
from jaxtyping import Array, PRNGKeyArray

from .._core.checks import whole_number
from .._core.task import Support
from ..families import Family
from .base import Env, Offer

MAX_WAIT = 1_000_000  # rounds; each run stores what is pending


class Delayed(Env):
    """Another environment, whose rewards reach the policy later. Regret is counted as before.

    The reward of round t arrives at the end of round t + `delay`, or of the next round after that whose number is a
    multiple of `batch_size`. Rewards arrive in order.

    Examples:
        >>> import jaxbandits as jb
        >>> daily = jb.envs.Delayed(jb.envs.Bernoulli([0.1, 0.2]), batch_size=100)
    """

    env: Env
    delay: int = eqx.field(static=True)
    batch_size: int = eqx.field(static=True)

    def __init__(self, env: Env, delay: int = 0, batch_size: int = 1) -> None:
        if not isinstance(env, Env) or isinstance(env, Delayed):
            raise TypeError(f"env must be an environment with no delay of its own, not a {type(env).__name__}.")
        self.env, self.delay = env, whole_number("delay", delay, 0, MAX_WAIT)
        self.batch_size = whole_number("batch_size", batch_size, 1, MAX_WAIT)

    def arrived(self, t: Array) -> Array:
        """How many rewards have arrived by the end of round t; negative before the first."""
        return t // self.batch_size * self.batch_size - self.delay

    def init(self, key: PRNGKeyArray) -> Any:
        return self.env.init(key)

    def offer(self, problem: Any, key: PRNGKeyArray, t: Array) -> Offer:
        return self.env.offer(problem, key, t)

    def reward(self, problem: Any, key: PRNGKeyArray, offer: Offer, arm: Array) -> Array:
        return self.env.reward(problem, key, offer, arm)

    def support(self) -> Support | None:
        return self.env.support()

    @property
    def _feature_names(self) -> tuple[Any, ...] | None:
        return self.env._feature_names

    def family(self) -> Family | None:
        return self.env.family()
