"""The model of `revenue.py`, written with two outcomes. It needs no distribution of its own, and it is exact.

jaxbandits simulate --model models/revenue_outcomes.py --arms 5 --horizon 2000 --runs 100
"""

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jax import Array


def revenue_outcomes(
    arm: Array, num_arms: int, bought: Array | None = None, spend: Array | None = None, log_sd: float = 1.2
) -> None:
    with numpyro.plate("arms", num_arms):
        buys = numpyro.sample("buys", dist.Beta(3, 17))
        log_spend = numpyro.sample("log_spend", dist.Normal(3, 0.5))
    bought = numpyro.sample("bought", dist.Bernoulli(buys[arm]), obs=bought)
    spend = numpyro.sample("spend", dist.LogNormal(log_spend[arm], log_sd).mask(bought > 0), obs=spend)
    numpyro.deterministic("mean_reward", buys[arm] * jnp.exp(log_spend[arm] + log_sd**2 / 2))
    numpyro.deterministic("reward", jnp.where(bought > 0, spend, 0.0))
