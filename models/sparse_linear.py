"""A linear reward in which few features matter. The Laplace prior is peaked at 0 and has heavy tails.

Its scale is learnt too (the Bayesian lasso: Park and Casella 2008).

jaxbandits simulate --model models/sparse_linear.py --features 10 --horizon 500 --runs 16
"""

import numpyro
import numpyro.distributions as dist
from jax import Array


def sparse_linear(x: Array, reward: Array | None = None, noise_sd: float = 1.0) -> None:
    scale = numpyro.sample("scale", dist.LogNormal(-0.7, 0.5))
    with numpyro.plate("features", x.shape[1]):
        w = numpyro.sample("w", dist.Laplace(0, scale))
    numpyro.sample("reward", dist.Normal(x @ w, noise_sd), obs=reward)
