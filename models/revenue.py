"""Revenue per visitor: most buy nothing, and what the rest spend is log-normal.

NumPyro has this distribution from 0.22, as `HurdleLogNormal`. It is written out here so that 0.21 runs it too.

jaxbandits simulate --model models/revenue.py --arms 5 --horizon 2000 --runs 100
"""

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jax import Array


class ZeroOrLogNormal(dist.Distribution):
    support = dist.constraints.nonnegative

    def __init__(self, buys: Array, log_spend: Array, log_sd: float) -> None:
        self.buys, self.spend = buys, dist.LogNormal(log_spend, log_sd)
        super().__init__(batch_shape=jnp.shape(buys))

    @property
    def mean(self) -> Array:
        return self.buys * self.spend.mean

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        first, second = jax.random.split(key)
        bought = jax.random.bernoulli(first, self.buys, self.shape(sample_shape))
        return bought * self.spend.sample(second, sample_shape)

    def log_prob(self, value: Array) -> Array:
        spent = self.spend.log_prob(jnp.where(value > 0, value, 1))
        return jnp.where(value > 0, jnp.log(self.buys) + spent, jnp.log1p(-self.buys))


def revenue(arm: Array, num_arms: int, reward: Array | None = None, log_sd: float = 1.2) -> None:
    with numpyro.plate("arms", num_arms):
        buys = numpyro.sample("buys", dist.Beta(3, 17))
        log_spend = numpyro.sample("log_spend", dist.Normal(3, 0.5))
    numpyro.sample("reward", ZeroOrLogNormal(buys[arm], log_spend[arm], log_sd), obs=reward)
