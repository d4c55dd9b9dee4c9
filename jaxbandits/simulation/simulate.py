"""Regret studies: many runs, played in chunks and blocks that the host can watch and interrupt."""

import time
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, PRNGKeyArray

from .._checks import as_key, whole_number
from .._levels import MAX_PULLS
from .._numerics.batching import COMPILER_OPTIONS
from ..envs.base import Env, task_of
from ..inference.diagnostics import warn_of_trouble
from ..policies.base import Policy
from .loop import FAULTS, Batch, Game, Run, advance, begin, start
from .progress import progress_bar
from .results import Comparison, Result
from .settings import study_settings
from .setup import MAX_RUNS, check_result_size, checkpoint_steps, choose_chunk_size, make_game, state_bytes

_STOPS_A_BLOCK = 64
_SECONDS_A_BLOCK = 0.25


def simulate(
    env: Env,
    policy: Policy,
    *,
    horizon: int,
    num_runs: int = 1024,
    seed: int | PRNGKeyArray = 0,
    discount: float | None = None,
    checkpoints: int | ArrayLike | None = None,
    chunk_size: int | None = None,
    progress: bool | None = None,
) -> Result:
    """Play independent runs of a policy, and record their regret.

    Regret adds up the gap between the best expected reward and the chosen action's, not noisy rewards.

    Args:
        env: What is played.
        policy: Who plays it.
        horizon: The rounds in a run, at most 2e9.
        num_runs: The number of runs. Run i gets the same draws however many there are.
        seed: An int or a JAX key.
        discount: If given, the regret of round t counts discount**(t - 1).
        checkpoints: The rounds at which to record regret, or how many evenly spaced ones. The horizon is
            always one. The default is up to 100, half of them log-spaced.
        chunk_size: How many runs are played side by side. It changes speed and memory, but no draw.
        progress: Whether to show a progress bar on standard error. By default, only in a terminal or notebook.

    Raises:
        FloatingPointError: If a score, a mean or a reward turns out NaN during a run.

    Example:
        >>> import jaxbandits as jb
        >>> policy = jb.policies.ThompsonSampling(jb.models.beta_bernoulli)
        >>> result = jb.simulate(jb.envs.Bernoulli([0.2, 0.5]), policy, horizon=100, num_runs=64)
        >>> result.regret.shape, result.pulls.shape
        ((64, 100), (64, 2))
    """
    name = type(policy).__name__
    return simulate_all(env, {name: policy}, horizon, num_runs, seed, discount, checkpoints, chunk_size, progress)[name]


def simulate_all(
    env: Env,
    policies: Mapping[str, Policy],
    horizon: int,
    num_runs: int,
    seed: int | PRNGKeyArray,
    discount: float | None,
    checkpoints: int | ArrayLike | None,
    chunk_size: int | None,
    progress: bool | None,
) -> Comparison:
    """Check every policy, and then play each."""
    num_runs, key = whole_number("num_runs", num_runs, high=MAX_RUNS), as_key(seed)
    steps = checkpoint_steps(checkpoints, whole_number("horizon", horizon, high=MAX_PULLS))
    check_result_size(num_runs, task_of(env).num_arms, len(steps), len(policies))
    games = {name: make_game(env, policy, horizon, discount=discount) for name, policy in policies.items()}
    sizes = {
        name: choose_chunk_size(state_bytes(begin, game), game.task.max_rounds is not None, num_runs, chunk_size)
        for name, game in games.items()
    }
    results = {}
    for name, game in games.items():
        with progress_bar(name, num_runs * int(horizon), progress) as report:
            arrays = _play(name, game, key, num_runs, steps, sizes[name], report)
        settings = study_settings(game, num_runs, key) | {"discount": 1.0 if discount is None else float(discount)}
        results[name] = Result(name, steps, settings=settings, **arrays)
    warn_of_trouble({f"The posterior of {name}": found.diagnostics for name, found in results.items()})
    return Comparison(results)


@jax.jit
def start_batch(game: Game, key: PRNGKeyArray, run_numbers: Array) -> Batch:
    return start(game, jax.vmap(jax.random.fold_in, (None, 0))(key, run_numbers))


advance_batch = jax.jit(advance, compiler_options=COMPILER_OPTIONS)


@jax.jit
def conclude_batch(game: Game, batch: Batch) -> tuple[Array, Array, dict[str, Array]]:
    def of_run(run: Run) -> tuple[Array, Array, dict[str, Array]]:
        return run.tally.pulls, run.earned(), game.policy.diagnostics(run.state)

    return jax.vmap(of_run, (batch.axes,))(batch.runs)


def _play(
    name: str,
    game: Game,
    key: PRNGKeyArray,
    num_runs: int,
    steps: np.ndarray,
    chunk_size: int,
    report: Callable[[int], None],
) -> dict[str, Any]:
    """Every run's regret, pulls, total reward and diagnostics."""
    regret = np.empty((num_runs, len(steps)), jnp.result_type(float))
    pulls, reward = np.empty((num_runs, game.task.num_arms), np.int32), np.empty(num_runs)
    diagnostics = []
    span = 4  # rounds in the next block; it changes no result
    for first in range(0, num_runs, chunk_size):
        count = min(chunk_size, num_runs - first)  # the last chunk's surplus runs are dropped
        runs = slice(first, first + count)
        batch = start_batch(game, key, np.arange(first, first + chunk_size, dtype=np.uint32))
        t = recorded = 0
        while recorded < len(steps):
            due = steps[recorded : recorded + _STOPS_A_BLOCK]
            stops = np.minimum(np.pad(due, (0, _STOPS_A_BLOCK - len(due)), "edge"), t + span)
            began = time.perf_counter()
            batch, at_stops = advance_batch(game, batch, stops.astype(np.int32))
            block = np.asarray(at_stops)[:, :count]
            rate = (stops[-1] - t) / max(time.perf_counter() - began, 1e-6)
            check_finite(name, batch, block, stops, first)
            reached = int((due <= stops[-1]).sum())
            regret[runs, recorded : recorded + reached] = block[:reached].T
            report(count * int(stops[-1] - t))
            t, recorded, span = int(stops[-1]), recorded + reached, max(int(rate * _SECONDS_A_BLOCK), 1)
        counts, earned, health = jax.device_get(conclude_batch(game, batch))
        pulls[runs], reward[runs] = counts[:count], earned[:count].astype(float).sum(1)
        diagnostics.append(health)
    joined = jax.tree.map(lambda *chunks: np.concatenate(chunks)[:num_runs], *diagnostics)
    return {"regret": regret, "pulls": pulls, "reward": reward, "diagnostics": joined}


def check_finite(name: str, batch: Batch, regret: np.ndarray, stops: np.ndarray, first_run: int) -> None:
    if not np.isfinite(regret[-1]).all():
        stop, run = np.argwhere(~np.isfinite(regret))[0]
        code = int(batch.runs.fault[run])
        cause = FAULTS[code - 1] if code else "the regret overflowed; rescale the means"
        raise FloatingPointError(f"In run {first_run + run} of {name}, by round {stops[stop]}, {cause}.")
