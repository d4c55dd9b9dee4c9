"""Reading the arms that a bound is about."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar, cast

import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from .._core.mistakes import is_ours
from .._numerics.compiled import Compiled
from .._numerics.dependence import varying_leaves
from .._programs.pinning import up_to_date
from ..envs.arms import FixedArms
from ..envs.base import Env, Offer, known_family, task_of
from ..envs.from_model import FromModel
from ..families.base import Family, as_family

F = TypeVar("F", bound=Callable[..., Any])


def in_float64(fn: F) -> F:
    @functools.wraps(fn)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        with jax.enable_x64():
            return fn(*args, **kwargs)

    return cast(F, wrapped)


class Offers(NamedTuple):
    """What an environment offers over all its rounds and runs."""

    steady: bool  # whether each run has the same actions, all available, in every round
    means: np.ndarray | None  # those of every round of every run, if there are such
    has_features: bool


@Compiled
def _offer(env: Env, problem_key: PRNGKeyArray, key: PRNGKeyArray, t: Any) -> Offer:
    return env.offer(env.init(problem_key), key, t).as_arrays()._replace(hidden=None)


def offers_of(env: Env) -> Offers:
    if type(env).offer is FixedArms.offer:
        return Offers(True, np.asarray(env.means), False)  # type: ignore[attr-defined]
    task_of(env)  # to name any mistake in it
    key, keys, rounds = jax.random.key(0), jax.random.split(jax.random.key(0)), np.array([1, 2], np.int32)
    offer = up_to_date(_offer, env)
    _, x, available, _ = offer.eval_shape(env, key, key, rounds[0])
    # `offer` is for use outside a trace, and JAX would recall an earlier trace of `_offer.fn` itself.
    changing = any(varying_leaves(lambda *args: _offer.fn(*args), (None, None, 0, 0), env, key, keys, rounds))
    if changing or available is not None:
        return Offers(False, None, x is not None)
    drawn = any(varying_leaves(lambda *args: _offer.fn(*args).means, (None, 0, None, None), env, keys, key, rounds[0]))
    return Offers(True, None if drawn else np.asarray(offer(env, key, key, rounds[0]).means, float), x is not None)


@in_float64
def bounded_means(env: Env) -> np.ndarray | None:
    """The means, if these are the kind of arms that the bounds take, and state a family."""
    if known_family(env := env._unwrapped) is None or not (_is_built_in(env) or _constant_means(env) is not None):
        return None
    return arms_of(env)[1]


def arms_of(env: Env) -> tuple[Family, np.ndarray]:
    family, means = _stated_arms(env._unwrapped if isinstance(env, Env) else env)
    family._vet_means(means)
    return family, means


def _is_built_in(env: Env) -> bool:
    """Whether its `means` field is what it offers."""
    return isinstance(env, FixedArms) and is_ours(next(base for base in type(env).__mro__ if "offer" in vars(base)))


def _stated_arms(env: Any) -> tuple[Family, np.ndarray]:
    if not _is_built_in(env):
        return _own_arms(env)
    if (family := env.family()) is None:
        raise ValueError(
            "These arms belong to no family, so they have no bound; give Gaussian arms positive sds, or a log rewards "
            "of 0 and 1."
        )
    family._vet()
    return family, family._means("means", env.means)


def _own_arms(env: Env) -> tuple[Family, np.ndarray]:
    if not isinstance(env, Env) or (means := _constant_means(env)) is None:
        raise TypeError(
            f"Bounds are for fixed, unrelated arms, not a {type(env).__name__}; pass jb.envs.Bernoulli, Gaussian, "
            "Poisson or Exponential, or your own environment that always offers the same means and nothing else."
        )
    if (family := known_family(env)) is None:
        raise TypeError(
            f"Bounds are for arms of a known family, not a {type(env).__name__}, which states no family; write its "
            "family(self)."
        )
    as_family(family).check(len(means), env.support())
    return family, family._means("means", means)


def _constant_means(env: Env) -> np.ndarray | None:
    """Those of every round of every run of a user's environment, or of a model's unrelated arms at fixed latents."""
    chosen = type(env) is FromModel and bool(env.latents) and env._program().structure.coupling is None
    return None if (is_ours(type(env)) and not chosen) or (offers := offers_of(env)).has_features else offers.means
