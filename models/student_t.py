"""Rewards with outliers: Student's t, with an unknown centre and scale for each arm.

jaxbandits simulate --model models/student_t.py --arms 5 --horizon 1000 --runs 100
"""

import numpyro
import numpyro.distributions as dist
from jax import Array


def student_t(arm: Array, num_arms: int, reward: Array | None = None, df: float = 3.0) -> None:
    with numpyro.plate("arms", num_arms):
        centre = numpyro.sample("centre", dist.Normal(0, 1))
        scale = numpyro.sample("scale", dist.LogNormal(0, 0.5))
    numpyro.sample("reward", dist.StudentT(df, centre[arm], scale[arm]), obs=reward)
