"""Click rates that share a prior, so that each arm's clicks say something about the others.

The arms' offsets are standard normal and scaled afterwards. Written that way, the posterior has no funnel.

jaxbandits simulate --model models/hierarchical_clicks.py --arms 20 --horizon 1000 --runs 64
"""

import numpyro
import numpyro.distributions as dist
from jax import Array


def hierarchical_clicks(arm: Array, num_arms: int, reward: Array | None = None, typical_logit: float = -3.0) -> None:
    centre = numpyro.sample("centre", dist.Normal(typical_logit, 1))
    spread = numpyro.sample("spread", dist.HalfNormal(0.5))
    with numpyro.plate("arms", num_arms):
        offset = numpyro.sample("offset", dist.Normal(0, 1))
    numpyro.sample("reward", dist.Bernoulli(logits=centre + spread * offset[arm]), obs=reward)
