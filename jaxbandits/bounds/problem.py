"""Reading the arms that a bound is about."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import jax
import numpy as np

from .._core.checks import check_top, whole_number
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


def boundary(means: np.ndarray, top: int, allow_tie: bool = False) -> tuple[int, int]:
    """The last of the best `top` arms, and the first of the others."""
    check_top(top := whole_number("top", top), len(means))
    inside, outside = np.argsort(-means, kind="stable")[top - 1 : top + 1].tolist()
    if means[inside] == means[outside] and not allow_tie:
        raise ValueError(
            f"Arms {inside} and {outside} tie at {means[inside]:g}, so no number of pulls finds the best "
            f"{'arm' if top == 1 else top}; give them different means."
        )
    return inside, outside
