"""Offline evaluation of a policy on a log whose arms were chosen uniformly at random."""

import dataclasses
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, PRNGKeyArray
from scipy import special

from .._core.cautions import ExperimentWarning
from .._core.checks import as_key, depth_of_caller, real_array, require, whole_number
from .._core.columns import reordered
from .._core.task import Support, Task
from .._execution.chunks import check_fits, state_bytes
from .._loop.player import Memory, Offered, Player, settled
from .._numerics.batching import only_if
from .._numerics.compiled import Compiled
from .._programs.pinning import feature_names_in, pinned
from .._sequential.order import clumps, disorder, strays_from
from .._tables.log import Log, read_observations
from .._tables.sources import open_table
from ..inference.diagnostics import warn_of_trouble
from ..policies.base import Policy, as_policy

_ROWS_A_BLOCK, _RESAMPLES = 1024, 32


class Replay(NamedTuple):
    """A policy's mean reward in its first rounds, estimated from a log.

    Attributes:
        value: The mean reward of the rows that the runs kept.
        low: With `high`, an asymptotic interval for the policy's expected reward in a round.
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
    share the log, so the interval counts each row once, by the number of runs that kept it. It is widened to the spread
    of 32 further runs on resampled logs, where that is larger, since what a policy learns also varies with the log.

    Args:
        policy: Any policy. Its arms are the log's, in sorted order.
        table: A DataFrame or a file, with a row for each observation. The rest is as for `jb.analyze`.
        features: The columns of each row's context.
        level: Of the interval.
        num_runs: How many times the policy is played.
    """
    as_policy(policy, "pass it before the table")
    require(
        "level", coverage := real_array("level", level, (0,), "one number"), lambda v: (v > 0) & (v < 1), "in (0, 1)"
    )
    runs, key = whole_number("num_runs", num_runs, high=10_000), as_key(seed)
    source = open_table(table, [arm, reward, time, *(features or ())], encoding, sheet)
    log = read_observations(source, arm, reward, time, decimal, date_order)
    x = None
    if features:
        x = reordered(
            source.numbers(features, decimal)[log.rows], tuple(map(str, features)), feature_names_in(policy), "features"
        )
    counts, rewards = np.bincount(log.arm), log.reward
    _check_uniform(log, source.source)
    task, horizon = (
        Task(len(counts), len(features) if features else None, bool(features)),
        max(len(rewards) // len(counts), 1),
    )
    policy = pinned(policy, task.num_arms, task.num_features).prepare(task, horizon)
    policy.check(task, Support(rewards.min(), rewards.max(), bool((rewards % 1 == 0).all())))
    if policy.keeps_history(task):
        task = dataclasses.replace(task, max_rounds=max(1 << (horizon - 1).bit_length(), 1024))
    player = Player(policy, None, np.int32(horizon), key, task).as_it_is_now()  # type: ignore[arg-type]
    check_fits(runs + _RESAMPLES, state_bytes(_begin_one, player))
    weights, resampled = _play(player, log, x, runs)
    return _estimate(weights, rewards, resampled, special.ndtri((1 + coverage) / 2))


def _check_uniform(log: Log, source: str) -> None:
    counts, repeats, pairs = np.bincount(arm := log.arm), np.count_nonzero(np.diff(log.arm) == 0), len(log.arm) - 1
    even = np.full(len(counts), chance := 1 / len(counts))
    clumped, pattern = clumps(arm, even), disorder(arm, log.reward)
    if (clumped and repeats > (1 + chance) / 2 * pairs) or pattern == "sorted" or strays_from(even, counts):
        raise ValueError(
            f"The arms of {source} were not chosen uniformly at random, or its rows are sorted, so a replay would be "
            "biased; give a uniform log, in time order."
        )
    if pattern:
        problem = (
            f"In {source}, the rewards change along the log, so the value is that of no one period; check its order."
        )
        warnings.warn(problem, ExperimentWarning, depth_of_caller())
    if clumped:
        warnings.warn(
            f"In {source}, an arm follows itself in {repeats / pairs:.1%} of rows, where chance gives {chance:.1%}; "
            "if those rows are not independent, the interval is too narrow.",
            ExperimentWarning,
            depth_of_caller(),
        )


def _play(player: Player, log: Log, x: np.ndarray | None, num_runs: int) -> tuple[np.ndarray, np.ndarray]:
    """The share of the runs that kept each row; and the values of further runs, each on a resampled log."""
    keys = jax.vmap(jax.random.fold_in, (None, 0))(player.key, np.arange(num_runs + _RESAMPLES))
    rng, size = np.random.default_rng(np.asarray(jax.random.key_data(player.key))), len(log.arm)
    memory, weights = _begin(player, keys), []
    for first in range(0, size, _ROWS_A_BLOCK):
        places = np.arange(first, first + _ROWS_A_BLOCK)[:, None]
        rows = np.c_[np.tile(places % size, num_runs), rng.integers(size, size=(_ROWS_A_BLOCK, _RESAMPLES))]
        block = np.where(places < size, log.arm[rows], -1), log.reward[rows], None if x is None else x[rows]
        memory, (kept, sound) = _replay_block(player, keys, memory, block)
        if not sound.all():
            raise FloatingPointError("A score was NaN; check that the policy's model can produce the rewards.")
        weights.append(np.asarray(kept)[:, :num_runs].mean(1))
    warn_of_trouble(jax.device_get(jax.vmap(lambda own: player.health(own).troubles)(memory)))
    total, count = (np.asarray(part, float)[num_runs:].sum(1) for part in (memory.tally.sums, memory.tally.observed))
    return np.concatenate(weights)[:size], total[count > 0] / count[count > 0]


@Compiled
def _begin_one(player: Player, key: PRNGKeyArray) -> Memory:
    return settled(dataclasses.replace(player, key=key).begin())


_begin = Compiled(jax.vmap(_begin_one, (None, 0)))


def _keep(memory: Memory, player: Player, offered: Offered, arm: Array, x: Array | None, reward: Array) -> Memory:
    return settled(player.rewarded(player.decided(memory, offered, arm), arm, x, reward))


@Compiled
def _replay_block(player: Player, keys: PRNGKeyArray, memory: Memory, block: tuple[Any, ...]) -> tuple[Memory, Any]:
    def one_run(key: PRNGKeyArray, memory: Memory, row: tuple[Any, ...]) -> tuple[Memory, Array, Array]:
        (arm, reward, x), own = row, dataclasses.replace(player, key=key)
        offered = Offered(None if x is None else jnp.tile(x, (player.task.num_arms, 1)), None)
        choice, sound = own.choose(memory, offered)
        going = memory.tally.pulls.sum() < player.horizon
        kept = (choice == arm) & going
        return only_if(kept, _keep, memory, own, offered, choice, x, reward), kept, sound | ~going

    def step(memory: Memory, row: tuple[Any, ...]) -> tuple[Memory, tuple[Array, Array]]:
        memory, kept, sound = jax.vmap(one_run)(keys, memory, row)
        return memory, (kept, sound.all())

    return lax.scan(step, memory, block)


def _estimate(weights: np.ndarray, rewards: np.ndarray, resampled: np.ndarray, z: float) -> Replay:
    if not weights.any():
        raise ValueError("The policy never chose a logged arm, so nothing was learnt; give a longer log.")
    value, worth = weights @ rewards / weights.sum(), weights.sum() ** 2 / (weights @ weights)
    spread = resampled.var(ddof=1) if len(resampled) > 1 else np.inf
    if ((rewards == 0) | (rewards == 1)).all():  # Wilson's interval, which serves for rare clicks
        if spread > 0 < value < 1:
            worth = np.clip(value * (1 - value) / spread, min(worth, 1), worth)
        centre = (value + z * z / (2 * worth)) / (1 + z * z / worth)
        half = z * np.sqrt(value * (1 - value) / worth + z * z / (4 * worth * worth)) / (1 + z * z / worth)
    else:
        noise = np.linalg.norm(weights * (rewards - value)) / weights.sum() if worth >= 2 else np.inf
        centre, half = value, z * max(noise, spread**0.5)
    return Replay(*map(float, (value, centre - half, centre + half, weights.sum(), rewards.mean())))
