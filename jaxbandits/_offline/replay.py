"""Offline evaluation of a policy on a log whose arms were chosen uniformly at random."""

import dataclasses
import operator
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import lax
from jaxtyping import Array, PRNGKeyArray
from scipy import special

from .._core.cautions import ExperimentWarning
from .._core.checks import as_key, confidence_level, depth_of_caller, whole_number
from .._core.columns import reordered
from .._core.round import Feedback, Row, no_tally, number_in
from .._core.task import Support, Task
from .._execution.chunks import check_fits
from .._loop.bind import Bound, bind
from .._loop.events import as_it_is_now, decided, next_round, rewarded
from .._loop.health import health
from .._loop.outcomes import OutcomeModels
from .._loop.round import begin, decide
from .._loop.state import State
from .._numerics.batching import full_precision, num_bytes
from .._numerics.compiled import Compiled
from .._numerics.serving import only_if
from .._programs.pinning import feature_names_in, pinned
from .._sequential.order import clumps, disorder, strays_from
from .._tables.history import HISTORY_COLUMNS, read_history
from .._tables.log import Log, RewardColumns, columns_of, feature_columns, read_observations, read_outcomes
from .._tables.sources import open_table
from ..inference.diagnostics import warn_of_trouble
from ..policies.base import Policy, as_policy
from .logged import read_features, usable_rows

_ROWS_A_BLOCK, _RESAMPLES = 1024, 32


class Replay(NamedTuple):
    """A policy's mean reward in its first rounds, estimated from a log.

    Attributes:
        value: The mean reward of the rows that the runs kept.
        low: The lower end of an asymptotic confidence interval for the policy's expected reward in a round.
        high: Its upper end.
        rounds: The mean number of rows that a run kept. The value is for a horizon of about that many.
        logged_value: The mean reward of all the rows that could be used, which is the value of uniform play.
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
    reward: RewardColumns = "reward",
    features: str | Sequence[str] | None = None,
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
        table: A DataFrame or a file, with a row for each observation. Its arms must have been assigned uniformly at
            random. An agent's history is used up to its first decision without a reward.
        arm: The column that names the arms.
        reward: The column of the rewards. For a model with outcomes, a list of their columns, or a dict from each
            outcome to its column; the model must then compute a `reward` from them.
        features: The columns of each row's context. For an agent's history, "x" names its own contexts.
        time: A column by which to order the rows. By default they are in order already.
        level: The confidence level of the interval.
        num_runs: How many times the policy is played.
        seed: An int or a JAX key, for the policy's draws and the resampled logs.
        encoding: The encoding of a text file. The default is UTF-8, with or without a byte order mark.
        decimal: "." or ",", where a file's numbers could be read two ways.
        date_order: "dmy" or "mdy", where a file's dates could be read two ways.
        sheet: A workbook's sheet, where several have the columns.

    Examples:
        >>> import numpy as np
        >>> import pandas as pd
        >>> import jaxbandits as jb
        >>> shown = np.random.default_rng(0).choice(["a", "b"], 400)
        >>> log = pd.DataFrame({"arm": shown, "reward": (shown == "b").astype(int)})
        >>> found = jb.replay(jb.policies.UCB1(), log)
        >>> found.value > found.logged_value
        True
    """
    as_policy(policy, "pass it before the table")
    coverage = confidence_level(level)
    runs, key = whole_number("num_runs", num_runs, high=10_000), as_key(seed)
    features, column = feature_columns(features), reward if isinstance(reward, str) else None
    source = open_table(table, [arm, *columns_of(reward), time, *features], encoding, sheet, optional=HISTORY_COLUMNS)
    history = read_history(source, columns_of(reward)[0], decimal, keep_warm_start=True)
    log = read_observations(source, arm, column, time, decimal, date_order, usable_rows(source, history))
    x = read_features(source, features, decimal, log.rows, history) if features else None
    if x is not None and x.shape[1] == len(features):
        x = reordered(x, tuple(map(str, features)), feature_names_in(policy), "features")
    if history and (unused := history.left_out["unanswered"]):
        warnings.warn(
            f"In {source.source}, {unused:,} rows are left out and {len(log.rows):,} used, since rewards that arrive "
            "first can be a biased sample; report or expire the first unanswered decision to use more.",
            ExperimentWarning,
            depth_of_caller(),
        )
    counts = np.bincount(log.arm)
    task = Task(len(counts), None if x is None else x.shape[1], bool(features))
    horizon = max(len(log.arm) // len(counts), 1)
    rows = Row(log.arm, x, log.reward)  # type: ignore[arg-type]
    if not isinstance(reward, str):
        policy = pinned(policy, task.num_arms, task.num_features)
        given = {name: column[log.rows] for name, column in read_outcomes(source, reward, decimal).items()}
        task, rows = _with_outcomes(policy, task, rows, given, lambda row: source.place(log.rows[row]))
    _check_uniform(log := dataclasses.replace(log, reward=(rewards := number_in(rows.reward))), source.source)
    seen = Support(rewards.min(), rewards.max(), bool((rewards % 1 == 0).all()))
    bound = as_it_is_now(bind(policy, None, task, horizon, seen), live=False)
    keys = jax.vmap(jax.random.fold_in, (None, 0))(key, np.arange(runs + _RESAMPLES))
    check_fits(len(keys), num_bytes(_begin.eval_shape(bound, keys[:1])))
    weights, state = _play(bound, keys, rows, np.random.default_rng(np.asarray(jax.random.key_data(key))))
    warn_of_trouble(jax.device_get(_troubles(bound, state)))
    total, count = (np.asarray(part, float)[runs:].sum(1) for part in (state.tally.sums, state.tally.observed))
    resampled = total[count > 0] / count[count > 0]
    return _estimate(weights, rewards, resampled, special.ndtri((1 + coverage) / 2))


def _with_outcomes(
    policy: Policy, task: Task, rows: Row, given: dict[str, np.ndarray], place: Callable[[int], str]
) -> tuple[Task, Row]:
    models = OutcomeModels(policy)
    outcomes, rewards = models.checked(rows.arm, rows.x, given, lambda name, row: f"{name} at {place(row)}")
    if rewards is None:
        raise no_tally("A replay estimates the mean reward")
    return models.task(task), rows._replace(reward=Feedback(rewards.astype(float), outcomes))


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


def _play(bound: Bound, keys: PRNGKeyArray, log: Row, rng: np.random.Generator) -> tuple[np.ndarray, State]:
    """The share of the runs that kept each row, and the states at the end. The last few runs play resampled logs."""
    state, weights, size, num_runs = _begin(bound, keys), [], len(log.arm), len(keys) - _RESAMPLES
    for first in range(0, size, _ROWS_A_BLOCK):
        places = np.arange(first, first + _ROWS_A_BLOCK)[:, None]
        rows = np.c_[np.tile(places % size, num_runs), rng.integers(size, size=(_ROWS_A_BLOCK, _RESAMPLES))]
        block = jax.tree.map(operator.itemgetter(rows), log)
        state, (kept, sound) = _replay_block(bound, state, block._replace(arm=np.where(places < size, block.arm, -1)))
        if not sound.all():
            raise FloatingPointError("A score was NaN; check that the policy's model can produce the rewards.")
        weights.append(np.asarray(kept)[:, :num_runs].mean(1))
    return np.concatenate(weights)[:size], state


_begin = Compiled(jax.vmap(full_precision(begin), (None, 0)))
_troubles = Compiled(jax.vmap(lambda bound, state: health(bound, state).troubles, (None, 0)))


def _keep(state: State, bound: Bound, row: Row) -> State:
    return rewarded(bound, decided(bound, state, next_round(bound, state, row.x, None), row.arm), row)


@Compiled
@full_precision
def _replay_block(bound: Bound, state: State, block: Row) -> tuple[State, Any]:
    def one_run(state: State, row: Row) -> tuple[State, Array, Array]:
        choice = decide(bound, state, round := next_round(bound, state, row.x, None))[1]
        going = round.t <= bound.horizon
        kept = (choice.arm == row.arm) & going
        return only_if(kept, _keep, state, bound, row._replace(arm=choice.arm)), kept, choice.sound | ~going

    def step(state: State, row: Row) -> tuple[State, tuple[Array, Array]]:
        state, kept, sound = jax.vmap(one_run)(state, row)
        return state, (kept, sound.all())

    return lax.scan(step, state, block)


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
