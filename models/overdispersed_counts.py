"""Counts that vary more than Poisson ones: negative binomial, with variance mean + mean**2 / concentration.

jaxbandits simulate --model models/overdispersed_counts.py --arms 5 --horizon 1000 --runs 100
"""

import numpyro
import numpyro.distributions as dist
from jax import Array


def overdispersed_counts(arm: Array, num_arms: int, reward: Array | None = None) -> None:
    with numpyro.plate("arms", num_arms):
        mean = numpyro.sample("mean", dist.LogNormal(1, 0.5))
        concentration = numpyro.sample("concentration", dist.Gamma(3, 1.5))
    numpyro.sample("reward", dist.NegativeBinomial2(mean[arm], concentration[arm]), obs=reward)
