"""Noticing an environment whose means are too large, beside their gaps or their noise, for the floats in use."""

import warnings

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from .._core.cautions import ApproximationWarning
from .._core.checks import depth_of_caller, is_traced
from .._core.round import number_in
from .._core.task import Support
from .._numerics.compiled import Compiled
from .._programs.pinning import up_to_date
from ..envs.arms import FixedArms
from ..envs.base import Env, draw_reward

BLURRED = "Rounding blurred the empirical means; centre the means, or turn on 64-bit mode."

_NUM_PROBLEMS, _NUM_REWARDS = 32, 64
_OF_A_GAP, _OF_AN_ERROR = 0.01, 0.05  # the spacing of floats that matters, as a share of a gap or a standard error
_MANY = 0.1  # of the problems


def _spacing(means: np.ndarray) -> np.ndarray:
    return np.spacing(np.abs(means).astype(jnp.result_type(float))).astype(float)


def _is_fixed(env: Env) -> bool:
    return type(env._unwrapped).offer is FixedArms.offer


@Compiled
def _sample_problems(env: Env) -> tuple[Array, Array]:
    def of_problem(key: PRNGKeyArray) -> tuple[Array, Array]:
        problem_key, offer_key, key = jax.random.split(key, 3)
        offer = env.offer(problem := env.init(problem_key), offer_key, jnp.int32(1)).as_arrays()
        keys, arm = jax.random.split(key, _NUM_REWARDS), offer.means.argmax().astype(jnp.int32)
        return offer.means, jax.vmap(lambda key: number_in(draw_reward(env, problem, key, offer, arm)))(keys)

    return jax.vmap(of_problem)(jax.random.split(jax.random.key(0, impl="threefry2x32"), _NUM_PROBLEMS))


def _problems(env: Env) -> tuple[np.ndarray, np.ndarray]:
    """The means and the rewards' sds in some first rounds, `[problems, K]`. An sd that is not known is 0."""
    if isinstance(env := env._unwrapped, FixedArms) and _is_fixed(env):
        means, family = np.asarray(env.means, float), env.family()
        variance = 0 if family is None else np.asarray(family._variance(means))
        return means[None], (np.sqrt(variance) + 0 * means)[None]
    means, rewards = (np.asarray(part, float) for part in up_to_date(_sample_problems, env)(env))
    return means, rewards.std(1, keepdims=True) + 0 * means


def _warn_of_gaps(env: Env, horizon: int) -> None:
    means, sds = _problems(env)
    best, gaps = means.max(1), means.max(1, keepdims=True) - means
    spacing, sd, widest = _spacing(best), sds.max(1), gaps.max(1)
    narrowest = gaps.min(1, where=gaps > 0, initial=np.inf)
    # A narrow gap among wide ones matters only if the rewards could show it in time.
    blurred = (spacing > _OF_A_GAP * narrowest) & ((narrowest == widest) | (spacing * horizon**0.5 > _OF_AN_ERROR * sd))
    blurred |= (widest > 0) & (spacing > _OF_A_GAP * widest)
    if not _is_fixed(env):  # its gaps have been rounded already, perhaps to nothing
        scale = np.where(sd > 0, sd, 1)  # rewards that do not vary say nothing of the gaps that were meant
        blurred |= (widest == 0) & (spacing > _OF_A_GAP * scale) & (means.shape[1] > 1)
    if blurred.mean() > _MANY:
        warnings.warn(
            f"The study may be inaccurate: the means, near {best[blurred][0]:g}, are too large beside their gaps for "
            f"{jnp.result_type(float)}. To fix it, centre the means, or turn on JAX's 64-bit mode.",
            ApproximationWarning,
            depth_of_caller(),
        )


def check_fixed_gaps(env: Env, horizon: int) -> None:
    """Before any run, where the host knows the means."""
    if _is_fixed(env) and not is_traced(env):
        with jax.core.eval_context():
            _warn_of_gaps(env, horizon)


def check_drawn_gaps(env: Env, horizon: int, reward: np.ndarray, regret: np.ndarray) -> None:
    """After the runs of any other environment, whose problems are sampled only if the totals give cause."""
    if not _is_fixed(env) and np.median(_spacing(reward / horizon)) > _OF_A_GAP / 10 * np.median(regret) / horizon:
        _warn_of_gaps(env, horizon)


def is_blurred(env: Env, pulls: np.ndarray) -> bool:
    """Whether an empirical mean's last place came near its standard error, which every proof takes to be far larger."""
    rewards = env.support()
    if not _is_fixed(env) and rewards is not None and Support(0, 1, discrete=True).covers(rewards).all():
        return False
    means, sds = _problems(env)
    rounding = float(jnp.finfo(jnp.result_type(float)).eps) * np.abs(means)
    return bool(((sds > 0) & (rounding * np.sqrt(pulls.max(0)) > _OF_AN_ERROR * sds)).any(1).mean() > _MANY)
