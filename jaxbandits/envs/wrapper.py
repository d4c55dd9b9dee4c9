"""The base of environments that change another."""

from typing import Any

from jaxtyping import Array, PRNGKeyArray

from .._core.derived import reset_outdated
from .._core.task import Support
from ..families import Family
from .base import Arrivals, Env, Offer, as_env, known_family

_DERIVED = {
    "support": ("reward",),
    "family": ("reward",),
    "_feature_names": ("offer",),
    "_unwrapped": ("init", "offer", "reward"),
}


class EnvWrapper(Env):
    """An environment that hands every call to another, and keeps its delay. A subclass overrides only what it changes.

    One that overrides `reward` has no `support` or `family` until it gives its own.

    Args:
        env: The inner environment.

    Examples:
        >>> import jax.numpy as jnp
        >>> import jaxbandits as jb
        >>> class LateArrival(jb.envs.EnvWrapper):
        ...     def offer(self, problem, key, t):
        ...         offer = super().offer(problem, key, t)
        ...         return offer._replace(available=(jnp.arange(len(offer.means)) > 0) | (t > 100))
        >>> env = LateArrival(jb.envs.Bernoulli([0.9, 0.1, 0.2]))
    """

    env: Env

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        reset_outdated(cls, _DERIVED)

    def __check_init__(self) -> None:
        as_env(self.env)

    def init(self, key: PRNGKeyArray) -> Any:
        return self.env.init(key)

    def offer(self, problem: Any, key: PRNGKeyArray, t: Array) -> Offer:
        return self.env.offer(problem, key, t)

    def reward(self, problem: Any, key: PRNGKeyArray, offer: Offer, arm: Array) -> Array:
        return self.env.reward(problem, key, offer, arm)

    def support(self) -> Support | None:
        return self.env.support()

    def family(self) -> Family | None:
        return known_family(self.env)

    @property
    def _feature_names(self) -> tuple[Any, ...] | None:
        return self.env._feature_names

    @property
    def _arrivals(self) -> Arrivals | None:
        return self.env._arrivals

    @property
    def _unwrapped(self) -> Env:
        return self.env._unwrapped
