"""Ratings of one to five stars, given as the categories 0 to 4. An arm's value is its mean number of stars.

jaxbandits simulate --model models/star_ratings.py --arms 10 --horizon 1000 --runs 100
"""

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jax import Array


def star_ratings(arm: Array, num_arms: int, reward: Array | None = None, concentration: float = 1.0) -> None:
    with numpyro.plate("arms", num_arms):
        shares = numpyro.sample("shares", dist.Dirichlet(jnp.full(5, concentration)))
    numpyro.sample("reward", dist.Categorical(shares[arm]), obs=reward)
    numpyro.deterministic("mean_reward", shares[arm] @ jnp.arange(1.0, 6.0))
