"""Offline evaluation of a policy on a log whose arms were chosen uniformly at random."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, PRNGKeyArray
from scipy import special

from .._checks import as_key, real_array, require, whole_number
from .._numerics.batching import only_if
from .._task import Support, Task
from ..inference.diagnostics import warn_of_trouble
from ..policies.base import Policy
from ..simulation.setup import choose_chunk_size, state_bytes
from .looks import strays_from
from .observations import read_observations
from .player import Memory, Offered, Player, settled
from .sources import open_table

_ROWS_A_BLOCK = 4096


class Replay(NamedTuple):
    """A policy's mean reward in its first rounds, estimated from a log.

    Attributes:
        value: The mean reward of the rows that the runs kept.
        low: With `high`, an asymptotic interval for the expected reward of those decisions.
        rounds: The mean number of rows that a run kept. The value is for a horizon of about that many.
        logged_value: The mean reward of the whole log, which is the value of uniform play.
    """

    value: float
    low: float
    high: float
    rounds: float
    logged_value: float


def replay(
    policy: Policy,
    table: Any,
    *,
    arm: str = "arm",
    reward: str = "reward",
    features: Sequence[str] | None = None,
    time: str | None = None,
    level: float = 0.95,
    num_runs: int = 32,
    seed: int | PRNGKeyArray = 0,
    encoding: str = "utf-8-sig",
    decimal: str | None = None,
    date_order: str | None = None,
    sheet: str | None = None,
) -> Replay:
    """Step through a log. Where the policy chooses the logged arm, it gets the reward; other rows are passed over.

    That is the method of Li, Chu, Langford and Wang (2011). More runs average out the policy's own randomness, but they
    share the log, so the interval counts each row once, by the number of runs that kept it.

    Args:
        policy: Any policy. Its arms are the log's, in sorted order.
        table: A DataFrame or a file, with a row for each observation. The rest is as for `jb.analyze`.
        features: The columns of each row's context.
        level: Of the interval.
        num_runs: How many times the policy is played.
    """
    if not isinstance(policy, Policy):
        raise TypeError(f"policy must be a policy, not a {type(policy).__name__}; pass it before the table.")
    require(
        "level", coverage := real_array("level", level, (0,), "one number"), lambda v: (v > 0) & (v < 1), "in (0, 1)"
    )
    runs, key = whole_number("num_runs", num_runs, high=10_000), as_key(seed)
    source = open_table(table, [arm, reward, time, *(features or ())], encoding, sheet)
    log = read_observations(source, arm, reward, time, decimal, date_order)
    x = source.numbers(features, decimal)[log.rows] if features else None
    counts, rewards = np.bincount(log.arm), log.reward
    repeats = np.count_nonzero(np.diff(log.arm) == 0)
    in_order = len(counts) > 1 and strays_from(
        np.array([1, len(counts) - 1]) / len(counts), np.array([repeats, len(rewards) - 1 - repeats])
    )
    if in_order or strays_from(np.full(len(counts), 1 / len(counts)), counts):
        raise ValueError(
            f"The arms of {source.source} were not chosen uniformly at random, or its rows are sorted, so a replay "
            "would be biased; give a uniform log, in time order."
        )

    task, horizon = (
        Task(len(counts), len(features) if features else None, bool(features)),
        max(len(rewards) // len(counts), 1),
    )
    policy = policy.prepare(task, horizon)
    policy.check(task, Support(rewards.min(), rewards.max(), bool((rewards % 1 == 0).all())))
    if policy.keeps_history(task):
        task = dataclasses.replace(task, max_rounds=max(1 << (horizon - 1).bit_length(), 1024))
    player = Player(policy, None, np.int32(horizon), key, task)  # type: ignore[arg-type]
    choose_chunk_size(state_bytes(_begin_one, player), True, runs, runs)
    keys = jax.vmap(jax.random.fold_in, (None, 0))(key, np.arange(runs))
    memory, kept = _begin(player, keys), []
    for first in range(0, len(rewards), _ROWS_A_BLOCK):
        rows = np.arange(first, first + _ROWS_A_BLOCK)
        some = np.minimum(rows, len(rewards) - 1)
        block = np.where(rows == some, log.arm[some], -1), rewards[some], None if x is None else x[some]
        memory, (count, sound) = _replay_block(player, keys, memory, block)
        if not sound.all():
            raise FloatingPointError("A score was NaN; check that the policy's model can produce the rewards.")
        kept.append(np.asarray(count))
    warn_of_trouble({"The posterior": jax.device_get(jax.vmap(lambda own: policy.diagnostics(own.state))(memory))})
    return _estimate(np.concatenate(kept)[: len(rewards)] / runs, rewards, special.ndtri((1 + coverage) / 2))


@jax.jit
def _begin_one(player: Player, key: PRNGKeyArray) -> Memory:
    return settled(dataclasses.replace(player, key=key).begin())


_begin = jax.jit(jax.vmap(_begin_one, (None, 0)))


def _keep(memory: Memory, player: Player, offered: Offered, arm: Array, x: Array | None, reward: Array) -> Memory:
    return settled(player.rewarded(player.decided(memory, offered, arm), arm, x, reward))


@jax.jit
def _replay_block(player: Player, keys: PRNGKeyArray, memory: Memory, block: tuple[Any, ...]) -> tuple[Memory, Any]:
    def one_run(key: PRNGKeyArray, memory: Memory, row: tuple[Any, ...]) -> tuple[Memory, Array, Array]:
        (arm, reward, x), own = row, dataclasses.replace(player, key=key)
        offered = Offered(None if x is None else jnp.tile(x, (player.task.num_arms, 1)), None)
        choice, sound = own.choose(memory, offered)
        going = memory.tally.pulls.sum() < player.horizon
        kept = (choice == arm) & going
        return only_if(kept, _keep, memory, own, offered, choice, x, reward), kept, sound | ~going

    def step(memory: Memory, row: tuple[Any, ...]) -> tuple[Memory, tuple[Array, Array]]:
        memory, kept, sound = jax.vmap(one_run, (0, 0, None))(keys, memory, row)
        return memory, (kept.sum(), sound.all())

    return lax.scan(step, memory, block)


def _estimate(weights: np.ndarray, rewards: np.ndarray, z: float) -> Replay:
    if not weights.any():
        raise ValueError("The policy never chose a logged arm, so nothing was learnt; give a longer log.")
    value, worth = weights @ rewards / weights.sum(), weights.sum() ** 2 / (weights @ weights)
    if ((rewards == 0) | (rewards == 1)).all():  # Wilson's interval, which serves for rare clicks
        centre = (value + z * z / (2 * worth)) / (1 + z * z / worth)
        half = z * np.sqrt(value * (1 - value) / worth + z * z / (4 * worth * worth)) / (1 + z * z / worth)
    else:
        centre, half = value, z * np.linalg.norm(weights * (rewards - value)) / weights.sum() if worth >= 2 else np.inf
    return Replay(*map(float, (value, centre - half, centre + half, weights.sum(), rewards.mean())))
