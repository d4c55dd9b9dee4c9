"""A Flax network with a prior on every weight, from the action's features to its mean reward.

jaxbandits simulate --model models/flax_network.py --inference svi --features 3 --horizon 300 --runs 8
"""

import flax.linen as nn
import numpyro
import numpyro.distributions as dist
from jax import Array
from numpyro.contrib.module import random_flax_module


def flax_network(x: Array, reward: Array | None = None, width: int = 6, noise_sd: float = 0.5) -> None:
    layers = nn.Sequential([nn.Dense(width), nn.tanh, nn.Dense(1, use_bias=False)])
    priors = {
        "layers_0.kernel": dist.Normal(0, 1.5),
        "layers_0.bias": dist.Normal(0, 0.5),
        "layers_2.kernel": dist.Normal(0, width**-0.5),
    }
    network = random_flax_module("network", layers, priors, input_shape=x.shape[1:])
    numpyro.sample("reward", dist.Normal(network(x)[:, 0], noise_sd), obs=reward)
