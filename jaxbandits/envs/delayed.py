"""Feedback that arrives late, or in batches."""

import equinox as eqx
from jaxtyping import Array

from .._core.checks import whole_number
from .base import Arrivals, Env
from .wrapper import EnvWrapper

MAX_WAIT = 1_000_000  # rounds; each run stores what is pending


class Delayed(EnvWrapper):
    """Another environment, whose rewards reach the policy later. Regret is counted as before.

    The reward of round t arrives at the end of round t + `delay`, or of the next round after that whose number is a
    multiple of `batch_size`. Rewards arrive in order.

    Examples:
        >>> import jaxbandits as jb
        >>> daily = jb.envs.Delayed(jb.envs.Bernoulli([0.1, 0.2]), batch_size=100)
    """

    delay: int = eqx.field(static=True)
    batch_size: int = eqx.field(static=True)

    def __init__(self, env: Env, delay: int = 0, batch_size: int = 1) -> None:
        if not isinstance(env, Env) or env._arrivals is not None:
            raise TypeError(f"env must be an environment with no delay of its own, not a {type(env).__name__}.")
        self.env, self.delay = env, whole_number("delay", delay, 0, MAX_WAIT)
        self.batch_size = whole_number("batch_size", batch_size, 1, MAX_WAIT)

    def arrived(self, t: Array) -> Array:
        """How many rewards have arrived by the end of round t; negative before the first."""
        return t // self.batch_size * self.batch_size - self.delay

    @property
    def _arrivals(self) -> Arrivals:
        return Arrivals(self.delay, self.batch_size, self.arrived)
