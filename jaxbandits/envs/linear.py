"""The linear bandit."""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, PRNGKeyArray

from .._core.checks import ArrayLike, arm_sds, real_array
from .._core.columns import in_order, names_of
from .._core.task import Support
from .._numerics import samplers
from .._numerics.batching import materialise
from ..families import Family
from .arms import gaussian_family
from .base import Env, Offer
from .features import FeatureSource, as_features, draw_features


class Linear(Env):
    """The linear bandit: reward = x @ theta + Normal(0, noise_sd), for the chosen action's features x.

    Args:
        theta: `[d]`, the true weights.
        actions: `[K, d]`, a row of features for each action; or a function of a key that gives fresh ones each round.
        noise_sd: The standard deviation of the noise: one number, or one for each action.

    Examples:
        >>> import jax
        >>> import jaxbandits as jb
        >>> fixed = jb.envs.Linear([1.0, 0.5], actions=[[1, 0], [0, 1], [0.7, 0.7]])
        >>> fresh = jb.envs.Linear([1.0, 0.5], actions=lambda key: jax.random.normal(key, (20, 2)))
    """

    theta: Float[Array, "d"]
    actions: Any
    noise_sd: Float[Array, "K"]
    _feature_names: tuple[Any, ...] | None = eqx.field(static=True, repr=False, default=None, kw_only=True)

    def __init__(self, theta: ArrayLike, actions: FeatureSource, noise_sd: ArrayLike = 1.0) -> None:
        self._feature_names = names_of(actions)
        self.theta = real_array(
            "theta", in_order(theta, self._feature_names, "theta"), (1,), "[d], one weight a feature"
        )
        self.actions, shape = as_features("actions", actions, (2,), "[K, d], a row an action")
        if shape[1] != len(self.theta):
            raise ValueError(f"theta has {len(self.theta)} weights and actions have {shape[1]} features; match them.")
        self.noise_sd = arm_sds("noise_sd", noise_sd, shape[0])

    @property
    def num_arms(self) -> int:
        return len(self.noise_sd)

    def offer(self, problem: None, key: PRNGKeyArray, t: Array) -> Offer:
        x = materialise(draw_features(self.actions, key))
        return Offer(jnp.matmul(x, self.theta, precision=lax.Precision.HIGHEST), x)

    def reward(self, problem: None, key: PRNGKeyArray, offer: Offer, arm: Array) -> Array:
        return offer.means[arm] + jnp.asarray(self.noise_sd)[arm] * samplers.normal(key)

    def support(self) -> Support:
        return Support()

    def family(self) -> Family | None:
        return gaussian_family(self.noise_sd)
