"""Waiting times that are watched only up to a limit. The best arm is the one with the shortest true wait.

It shows a distribution of your own, and a value that is not the reward's mean.

jaxbandits simulate --model models/censored_waits.py --arms 5 --horizon 1000 --runs 100
"""

from typing import ClassVar

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jax import Array


class CensoredExponential(dist.Distribution):
    """An exponential wait, recorded as `limit` if it is any longer."""

    arg_constraints: ClassVar = {"rate": dist.constraints.positive, "limit": dist.constraints.positive}
    support = dist.constraints.nonnegative

    def __init__(self, rate: Array, limit: float) -> None:
        self.rate, self.limit = rate, limit
        super().__init__(batch_shape=jnp.shape(rate))

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        return jnp.minimum(jax.random.exponential(key, self.shape(sample_shape)) / self.rate, self.limit)

    def log_prob(self, value: Array) -> Array:
        return (value < self.limit) * jnp.log(self.rate) - self.rate * jnp.minimum(value, self.limit)


def censored_waits(arm: Array, num_arms: int, reward: Array | None = None, limit: float = 2.0) -> None:
    with numpyro.plate("arms", num_arms):
        wait = numpyro.sample("wait", dist.LogNormal(0.5, 0.6))
    numpyro.deterministic("mean_reward", -wait[arm])
    numpyro.sample("reward", CensoredExponential(1 / wait[arm], limit), obs=reward)
