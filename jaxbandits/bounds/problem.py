"""Reading the arms that a bound is about."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from .._core.mistakes import is_ours
from .._numerics.dependence import varying_leaves
from ..envs.arms import FixedArms
from ..envs.base import Env, Offer, task_of
from ..families.base import Family, as_family

F = TypeVar("F", bound=Callable[..., Any])


def in_float64(fn: F) -> F:
    @functools.wraps(fn)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        with jax.enable_x64():
            return fn(*args, **kwargs)

    return cast(F, wrapped)


def arms_of(env: Env) -> tuple[Family, np.ndarray]:
    env = env._unwrapped if isinstance(env, Env) else env
    if not isinstance(env, FixedArms):
        return _own_arms(env)
    if (family := env.family()) is None:
        raise ValueError(
            "These arms belong to no family, so they have no bound; give Gaussian arms positive sds, or a log rewards "
            "of 0 and 1."
        )
    family._vet()
    return family, family._means("means", env.means)


def _own_arms(env: Env) -> tuple[Family, np.ndarray]:
    if not isinstance(env, Env) or is_ours(type(env)) or (means := _constant_means(env)) is None:
        raise TypeError(
            f"Bounds are for fixed, unrelated arms, not a {type(env).__name__}; pass jb.envs.Bernoulli, Gaussian, "
            "Poisson or Exponential, or your own environment that always offers the same means and nothing else."
        )
    if (family := env._known_family) is None:
        raise ValueError(f"{type(env).__name__} states no family, so it has no bound; write its family(self).")
    as_family(family).check(len(means), env.support())
    return family, family._means("means", means)


def _constant_means(env: Env) -> Array | None:
    """Those of every round of every run, if the arms have no features and are always available."""

    def offer(key: PRNGKeyArray, t: Any) -> Offer:
        return env.offer(env.init(key), key, t).as_arrays()._replace(hidden=None)

    task_of(env)  # to name any mistake in it
    keys, rounds = jax.random.split(jax.random.key(0)), np.array([1, 2], np.int32)
    means, x, available, _ = offer(keys[0], jnp.int32(1))
    return means if x is None and available is None and not any(varying_leaves(offer, (0, 0), keys, rounds)) else None
