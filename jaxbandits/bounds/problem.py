"""Reading the arms that a bound is about."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import jax
import numpy as np

from ..envs.arms import FixedArms
from ..envs.base import Env
from ..families import Family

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
        raise TypeError(
            f"Bounds are for fixed, unrelated arms, not a {type(env).__name__}; pass jb.envs.Bernoulli, Gaussian, "
            "Poisson or Exponential."
        )
    if (family := env.family()) is None:
        raise ValueError(
            "These arms belong to no family, so they have no bound; give Gaussian arms positive sds, or a log rewards "
            "of 0 and 1."
        )
    return family, np.asarray(env.means, float)
