"""One run as a pure function."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.custom_batching import custom_vmap
from jaxtyping import Array, Float, Int, PRNGKeyArray

from .._core.checks import ArrayLike, as_key
from .._loop.run import Game, Run, advance, start
from .._numerics.compiled import Compiled
from ..envs.base import Env
from ..policies.base import Policy
from .setup import checkpoint_steps, make_game


class Rollout(NamedTuple):
    """One run.

    Attributes:
        steps: The checkpoints, ending at the horizon.
        regret: Cumulative regret at each. It is NaN from the first NaN score, mean or reward.
        pulls: How often each arm was played.
        reward: The sum of the rewards.
        state: The policy's final state, which for a Bayesian policy is its posterior.
    """

    steps: Int[Array, "C"]
    regret: Float[Array, "C"]
    pulls: Int[Array, "K"]
    reward: Float[Array, ""]
    state: Any


def rollout(
    key: PRNGKeyArray,
    env: Env,
    policy: Policy,
    *,
    horizon: int,
    discount: ArrayLike | None = None,
    checkpoints: int | ArrayLike | None = None,
) -> Rollout:
    """Play one run, for use inside your own `jax.jit` and `jax.vmap`.

    The key, the environment's numbers and the policy's may all be traced or batched; traced values go
    unchecked. Run i of `simulate(seed=key)` is `rollout(jax.random.fold_in(key, i), ...)`.

    Examples:
        >>> import jax
        >>> import jaxbandits as jb
        >>> def final_regret(key, gap):
        ...     env = jb.envs.Gaussian([0.0, gap])
        ...     return jb.rollout(key, env, jb.policies.BayesUCB(jb.models.gaussian), horizon=100).regret[-1]
        >>> keys, gaps = jax.random.split(jax.random.key(0), 3), jax.numpy.array([0.1, 0.5, 1.0])
        >>> jax.vmap(final_regret)(keys, gaps).shape
        (3,)
    """
    game = make_game(env, policy, horizon, discount=discount).as_it_is_now()
    return _rollout(as_key(key, "key"), game, checkpoint_steps(checkpoints, int(horizon)).astype("int32"))


def _many(keys: PRNGKeyArray, game: Game, steps: Array, game_axes: Any) -> tuple[Rollout, Rollout]:
    """A run for each key, with the runs first; and which leaves have that axis."""
    batch, regret = advance(game, start(game, keys, game_axes), steps, game_axes)
    tally, state, axes = batch.runs.tally, batch.runs.state, batch.axes.state
    earned = jax.vmap(Run.earned, (batch.axes,))(batch.runs)
    varies: Any = False, True, True, True, jax.tree.map(lambda _, axis: axis is not None, state, axes)
    state = jax.tree.map(lambda leaf, axis: leaf if axis is None else jnp.moveaxis(leaf, axis, 0), state, axes)
    return Rollout(steps, regret.T, tally.pulls.T, earned.sum(1), state), Rollout(*varies)


@custom_vmap
def _one(key: PRNGKeyArray, game: Game, steps: Array) -> Rollout:
    return jax.tree.map(lambda leaf, varies: leaf[0] if varies else leaf, *_many(key[None], game, steps, None))


@_one.def_vmap
def _under_vmap(size: int, batched: list[Any], key: PRNGKeyArray, game: Game, steps: Array) -> tuple[Any, Any]:
    """Hand the user's batch to the loop, which lays it out as `simulate` does."""
    game_axes = jax.tree.map(lambda varies: 0 if varies else None, batched[1])
    return _many(key if batched[0] else jnp.broadcast_to(key, (size,)), game, steps, game_axes)


_rollout = Compiled(_one)
