"""Independent arms with no features."""

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jax import Array
from jax.typing import ArrayLike


def beta_bernoulli(
    arm: Array, num_arms: int, reward: Array | None = None, alpha: ArrayLike = 1.0, beta: ArrayLike = 1.0
) -> None:
    """Rewards of 0 or 1: p ~ Beta(alpha, beta), reward ~ Bernoulli(p[arm])."""
    with numpyro.plate("arms", num_arms):
        p = numpyro.sample("p", dist.Beta(alpha, beta))
    numpyro.sample("reward", dist.Bernoulli(p[arm]), obs=reward)


def beta_binomial(
    arm: Array,
    num_arms: int,
    reward: Array | None = None,
    total_count: ArrayLike = 1,
    alpha: ArrayLike = 1.0,
    beta: ArrayLike = 1.0,
) -> None:
    """Successes out of `total_count` trials a pull. An arm's value is total_count * p."""
    with numpyro.plate("arms", num_arms):
        p = numpyro.sample("p", dist.Beta(alpha, beta))
    trials = jnp.broadcast_to(total_count, (num_arms,))
    numpyro.sample("reward", dist.Binomial(trials[arm], p[arm]), obs=reward)


def gaussian(
    arm: Array,
    num_arms: int,
    reward: Array | None = None,
    prior_mean: ArrayLike = 0.0,
    prior_sd: ArrayLike = 1.0,
    noise_sd: ArrayLike = 1.0,
) -> None:
    """Known noise: mean ~ Normal(prior_mean, prior_sd), reward ~ Normal(mean[arm], noise_sd[arm])."""
    if noise_sd is None:
        raise TypeError("noise_sd must be known here; for unknown noise use normal_inverse_gamma")
    with numpyro.plate("arms", num_arms):
        mean = numpyro.sample("mean", dist.Normal(prior_mean, prior_sd))
    sd = jnp.broadcast_to(noise_sd, (num_arms,))
    numpyro.sample("reward", dist.Normal(mean[arm], sd[arm]), obs=reward)


def normal_inverse_gamma(
    arm: Array,
    num_arms: int,
    reward: Array | None = None,
    prior_mean: ArrayLike = 0.0,
    prior_sd: ArrayLike = 1.0,
    noise_shape: ArrayLike = 1.0,
    noise_scale: ArrayLike = 1.0,
) -> None:
    """Gaussian rewards, each arm with its own unknown variance ~ InverseGamma(noise_shape, noise_scale).

    `prior_sd` is in units of the noise sd, so the prior is worth 1 / prior_sd**2 observations.
    """
    with numpyro.plate("arms", num_arms):
        sd = jnp.sqrt(numpyro.sample("variance", dist.InverseGamma(noise_shape, noise_scale)))
        mean = numpyro.sample("mean", dist.Normal(prior_mean, prior_sd * sd))
    numpyro.sample("reward", dist.Normal(mean[arm], sd[arm]), obs=reward)


def gamma_poisson(
    arm: Array, num_arms: int, reward: Array | None = None, alpha: ArrayLike = 1.0, beta: ArrayLike = 1.0
) -> None:
    """Counts: rate ~ Gamma(shape alpha, rate beta), reward ~ Poisson(rate[arm])."""
    with numpyro.plate("arms", num_arms):
        rate = numpyro.sample("rate", dist.Gamma(alpha, beta))
    numpyro.sample("reward", dist.Poisson(rate[arm]), obs=reward)


def gamma_exponential(
    arm: Array, num_arms: int, reward: Array | None = None, alpha: ArrayLike = 2.0, beta: ArrayLike = 1.0
) -> None:
    """Durations: rate ~ Gamma(shape alpha, rate beta), reward ~ Exponential(rate[arm]).

    An arm's value is 1 / rate, whose prior mean, beta / (alpha - 1), is finite only for alpha above 1.
    """
    with numpyro.plate("arms", num_arms):
        rate = numpyro.sample("rate", dist.Gamma(alpha, beta))
    numpyro.sample("reward", dist.Exponential(rate[arm]), obs=reward)
