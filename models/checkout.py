"""A visitor may buy, and then spends a log-normal amount. Each outcome has its own latents, so both are exact.

jaxbandits simulate --model models/checkout.py --arms 5 --horizon 2000 --runs 100
"""

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jax import Array


def checkout(arm: Array, num_arms: int, bought: Array | None = None, spend: Array | None = None) -> None:
    with numpyro.plate("arms", num_arms):
        rate = numpyro.sample("rate", dist.Beta(2, 18))
        size = numpyro.sample("size", dist.Normal(3, 0.5))
    bought = numpyro.sample("bought", dist.Bernoulli(rate[arm]), obs=bought)
    spend = numpyro.sample("spend", dist.LogNormal(size[arm], 1).mask(bought > 0), obs=spend)
    numpyro.deterministic("mean_reward", rate[arm] * jnp.exp(size[arm] + 0.5))
    numpyro.deterministic("reward", jnp.where(bought > 0, spend, 0.0))
