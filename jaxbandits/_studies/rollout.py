"""One run as a pure function."""

from typing import Any, NamedTuple, overload

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from .._core.checks import ArrayLike, as_key
from .._loop.endings import as_it_is_now
from .._loop.record import RecordFunction, as_record
from .._loop.run import Problem
from .._numerics.batching import with_batch_rule
from .._numerics.compiled import Compiled
from ..envs.base import Env
from ..policies.base import Policy
from .blocks import advance, start
from .setup import checkpoint_steps, for_accelerator, make_problem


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


@overload
def rollout(
    key: PRNGKeyArray,
    env: Env,
    policy: Policy,
    *,
    horizon: int,
    discount: ArrayLike | None = None,
    checkpoints: int | ArrayLike | None = None,
    record: None = None,
) -> Rollout: ...
@overload
def rollout(
    key: PRNGKeyArray,
    env: Env,
    policy: Policy,
    *,
    horizon: int,
    discount: ArrayLike | None = None,
    checkpoints: int | ArrayLike | None = None,
    record: RecordFunction,
) -> tuple[Rollout, Any]: ...
def rollout(
    key: PRNGKeyArray,
    env: Env,
    policy: Policy,
    *,
    horizon: int,
    discount: ArrayLike | None = None,
    checkpoints: int | ArrayLike | None = None,
    record: RecordFunction | None = None,
) -> Rollout | tuple[Rollout, Any]:
    """Play one run, for use inside your own `jax.jit` and `jax.vmap`.

    The key, the environment's numbers and the policy's may all be traced or batched; traced values go unchecked. Run i
    of `simulate(seed=key)` is `rollout(jax.random.fold_in(key, i), ...)`.

    Args:
        key: The JAX random key of this run.
        env: The environment: one from `jb.envs`, or your own `Env`.
        policy: The policy: one from `jb.policies`, or your own `Policy`.
        horizon: The rounds in the run. It cannot be traced.
        discount: If given, the regret of round t counts discount**(t - 1).
        checkpoints: The rounds at which to record regret, or how many evenly spaced ones. The default is up to 100,
            half of them log-spaced.
        record: A function of `(state, round)` that returns arrays to keep at each checkpoint, as for `simulate`.

    Returns:
        A `Rollout`; or with `record`, `(Rollout, recorded)`, whose arrays are `[checkpoints, ...]`.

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
    problem = as_it_is_now(for_accelerator(make_problem(env, policy, horizon, None, discount, as_record(record))))
    found = _rollout(as_key(key, "key"), problem, checkpoint_steps(checkpoints, int(horizon)).astype("int32"))
    return found[0] if record is None else found


def _many(keys: PRNGKeyArray, problem: Problem, steps: Array, problem_axes: Any) -> tuple[Any, Any]:
    """A run and its record for each key, with the runs first; and which leaves have that axis."""
    batch = start(problem, problem_axes, keys)
    batch, regret, recorded, ending = advance(problem, problem_axes, batch, jnp.int32(0), steps, len(steps))
    state, axes = batch.runs().state.policy, batch.in_axes().state.policy
    varies: Any = False, True, True, True, jax.tree.map(lambda _, axis: axis is not None, state, axes)
    state = jax.tree.map(lambda leaf, axis: leaf if axis is None else jnp.moveaxis(leaf, axis, 0), state, axes)
    found = Rollout(steps, regret, ending.pulls, ending.earned.sum(1), state), recorded
    return found, (Rollout(*varies), jax.tree.map(lambda _: True, recorded))


def _one(key: PRNGKeyArray, problem: Problem, steps: Array) -> tuple[Rollout, Any]:
    return jax.tree.map(lambda leaf, varies: leaf[0] if varies else leaf, *_many(key[None], problem, steps, None))


def _under_vmap(size: int, batched: list[Any], key: PRNGKeyArray, problem: Problem, steps: Array) -> tuple[Any, Any]:
    """Hand the user's batch to the loop, which lays it out as `simulate` does."""
    problem_axes = jax.tree.map(lambda varies: 0 if varies else None, batched[1])
    return _many(key if batched[0] else jnp.broadcast_to(key, (size,)), problem, steps, problem_axes)


_rollout = Compiled(with_batch_rule(_one, _under_vmap))
