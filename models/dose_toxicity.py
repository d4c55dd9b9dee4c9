"""The arms are increasing doses. A response and a toxicity each follow a logistic curve, and a toxicity has a cost.

jaxbandits simulate --model models/dose_toxicity.py --arms 6 --horizon 300 --runs 64
"""

import jax
import numpyro
import numpyro.distributions as dist
from jax import Array


def dose_toxicity(
    arm: Array, num_arms: int, response: Array | None = None, toxicity: Array | None = None, cost: float = 1.0
) -> None:
    dose = 2 * (arm + 0.5) / num_arms - 1
    efficacy = numpyro.sample("efficacy", dist.Normal(0, 1))
    efficacy_slope = numpyro.sample("efficacy_slope", dist.Normal(1.5, 0.7))
    harm = numpyro.sample("harm", dist.Normal(-1.5, 1))
    harm_slope = numpyro.sample("harm_slope", dist.Normal(2.5, 0.8))
    responds, harms = efficacy + efficacy_slope * dose, harm + harm_slope * dose
    response = numpyro.sample("response", dist.Bernoulli(logits=responds), obs=response)
    toxicity = numpyro.sample("toxicity", dist.Bernoulli(logits=harms), obs=toxicity)
    numpyro.deterministic("mean_reward", jax.nn.sigmoid(responds) - cost * jax.nn.sigmoid(harms))
    numpyro.deterministic("reward", response - cost * toxicity)
