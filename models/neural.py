"""A network with one hidden layer, from the action's features to its mean reward.

jaxbandits simulate --model models/neural.py --inference svi --features 3 --horizon 300 --runs 8
"""

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jax import Array


def neural(x: Array, reward: Array | None = None, width: int = 6, noise_sd: float = 0.5) -> None:
    inner = numpyro.sample("inner", dist.Normal(0, 1.5).expand([x.shape[1], width]).to_event())
    bias = numpyro.sample("bias", dist.Normal(0, 0.5).expand([width]).to_event())
    outer = numpyro.sample("outer", dist.Normal(0, width**-0.5).expand([width]).to_event())
    numpyro.sample("reward", dist.Normal(jnp.tanh(x @ inner + bias) @ outer, noise_sd), obs=reward)
