"""Bayesian linear and logistic regression.

With `noise_sd=None` the noise variance is unknown, with an InverseGamma(noise_shape, noise_scale) prior, and
the weights' prior sds are in units of the noise sd.
"""

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jax import Array
from jax.typing import ArrayLike


def _noise(
    noise_sd: ArrayLike | None, noise_shape: ArrayLike, noise_scale: ArrayLike, shape: tuple[int, ...] = ()
) -> tuple[Array, Array]:
    """The noise sd, and the unit of the weights' prior sd."""
    if noise_sd is not None:
        return jnp.broadcast_to(noise_sd, shape), jnp.ones(shape)
    prior = dist.InverseGamma(noise_shape, noise_scale).expand(shape).to_event()
    sd = jnp.sqrt(numpyro.sample("variance", prior))
    return sd, sd


def _weights(name: str, mean: ArrayLike, sd: ArrayLike, shape: tuple[int, ...]) -> Array:
    return numpyro.sample(name, dist.Normal(mean, sd).expand(shape).to_event())


def linear_regression(
    x: Array,
    reward: Array | None = None,
    prior_mean: ArrayLike = 0.0,
    prior_sd: ArrayLike = 1.0,
    noise_sd: ArrayLike | None = 1.0,
    noise_shape: ArrayLike = 1.0,
    noise_scale: ArrayLike = 1.0,
) -> None:
    """Weights shared by all actions: w ~ Normal(prior_mean, prior_sd), reward ~ Normal(x @ w, noise_sd).

    `noise_sd=None` makes the variance unknown, with an InverseGamma(noise_shape, noise_scale) prior;
    `prior_sd` is then in units of the noise sd.
    """
    sd, unit = _noise(noise_sd, noise_shape, noise_scale)
    w = _weights("w", prior_mean, prior_sd * unit, x.shape[-1:])
    numpyro.sample("reward", dist.Normal(x @ w, sd), obs=reward)


def per_arm_regression(
    arm: Array,
    x: Array,
    num_arms: int,
    reward: Array | None = None,
    prior_mean: ArrayLike = 0.0,
    prior_sd: ArrayLike = 1.0,
    noise_sd: ArrayLike | None = 1.0,
    noise_shape: ArrayLike = 1.0,
    noise_scale: ArrayLike = 1.0,
) -> None:
    """A regression for each arm: reward ~ Normal(x @ w[arm], noise_sd[arm]).

    `noise_sd=None` gives each arm its own unknown variance. The prior's mean and sd broadcast to [K, d].
    """
    sd, unit = _noise(noise_sd, noise_shape, noise_scale, (num_arms,))
    w = _weights("w", prior_mean, prior_sd * unit[:, None], (num_arms, x.shape[-1]))
    numpyro.sample("reward", dist.Normal((w[arm] * x).sum(-1), sd[arm]), obs=reward)


def hybrid_regression(
    arm: Array,
    x: Array,
    num_arms: int,
    reward: Array | None = None,
    prior_mean: ArrayLike = 0.0,
    prior_sd: ArrayLike = 1.0,
    arm_sd: ArrayLike = 1.0,
    noise_sd: ArrayLike | None = 1.0,
    noise_shape: ArrayLike = 1.0,
    noise_scale: ArrayLike = 1.0,
) -> None:
    """Shared weights plus each arm's departure from them: reward ~ Normal(x @ (w + v[arm]), noise_sd).

    The departures are Normal(0, arm_sd). `noise_sd=None` gives all arms one unknown variance.
    """
    sd, unit = _noise(noise_sd, noise_shape, noise_scale)
    w = _weights("w", prior_mean, prior_sd * unit, x.shape[-1:])
    v = _weights("v", 0.0, arm_sd * unit, (num_arms, x.shape[-1]))
    numpyro.sample("reward", dist.Normal(x @ w + (v[arm] * x).sum(-1), sd), obs=reward)


def per_arm_logistic(
    arm: Array, x: Array, num_arms: int, reward: Array | None = None, prior_sd: ArrayLike = 1.0
) -> None:
    """A logistic regression for each arm, on rewards of 0 or 1. Not conjugate; use `Laplace` for many features."""
    w = _weights("w", 0.0, prior_sd, (num_arms, x.shape[-1]))
    numpyro.sample("reward", dist.Bernoulli(logits=(w[arm] * x).sum(-1)), obs=reward)
