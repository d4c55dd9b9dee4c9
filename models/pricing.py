"""The arms are prices on one demand curve. The outcome is a sale, and the reward is what it brings in.

jaxbandits simulate --model models/pricing.py --arms 8 --horizon 1000 --runs 64
"""

import jax
import numpyro
import numpyro.distributions as dist
from jax import Array


def pricing(arm: Array, num_arms: int, sold: Array | None = None, highest_price: float = 40.0) -> None:
    price = highest_price * (arm + 1) / num_arms
    appeal = numpyro.sample("appeal", dist.Normal(1.5, 1))
    sensitivity = numpyro.sample("sensitivity", dist.Normal(5, 1.5))
    logit = appeal - sensitivity * price / highest_price
    sold = numpyro.sample("sold", dist.Bernoulli(logits=logit), obs=sold)
    numpyro.deterministic("mean_reward", price * jax.nn.sigmoid(logit))
    numpyro.deterministic("reward", price * sold)
