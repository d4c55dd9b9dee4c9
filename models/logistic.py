"""Clicks whose log-odds are linear in the action's features.

jaxbandits simulate --model models/logistic.py --features 5 --horizon 1000 --runs 100
jaxbandits simulate --model models/logistic.py --features 30 --horizon 1000 --runs 100 --inference laplace
"""

import numpyro
import numpyro.distributions as dist
from jax import Array


def logistic(x: Array, reward: Array | None = None, prior_sd: float = 1.5) -> None:
    with numpyro.plate("features", x.shape[1]):
        w = numpyro.sample("w", dist.Normal(0, prior_sd))
    numpyro.sample("reward", dist.Bernoulli(logits=x @ w), obs=reward)
