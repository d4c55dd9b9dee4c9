"""Revenue per visitor: most buy nothing, and what the rest spend is log-normal.

jaxbandits simulate --model models/revenue.py --arms 5 --horizon 2000 --runs 100
"""

import numpyro
import numpyro.distributions as dist
from jax import Array


def revenue(arm: Array, num_arms: int, reward: Array | None = None, log_sd: float = 1.2) -> None:
    with numpyro.plate("arms", num_arms):
        buys = numpyro.sample("buys", dist.Beta(3, 17))
        log_spend = numpyro.sample("log_spend", dist.Normal(3, 0.5))
    numpyro.sample("reward", dist.HurdleLogNormal(1 - buys[arm], log_spend[arm], log_sd), obs=reward)
