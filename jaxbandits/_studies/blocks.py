"""The compiled side of a study: `vmap` puts runs side by side, and a loop plays a block of rounds."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, UInt32

from .._execution.batch import Batch
from .._execution.stack import Stack
from .._loop.endings import Ending, Outcome, ending, outcome, recorded, whole_run
from .._loop.run import Problem, Run, begin_run, play_round
from .._numerics.batching import pin_layout
from .._numerics.dependence import varying_leaves


def start(problem: Problem, problem_axes: Any, keys: PRNGKeyArray) -> Batch:
    """Start a run for each key. `problem_axes` is for a problem that itself differs between runs."""
    varies = varying_leaves(lambda *args: whole_run(*args)[0], (problem_axes, 0), problem, keys)
    shapes = jax.eval_shape(jax.vmap(begin_run, (problem_axes, 0)), problem, keys)
    places = jax.tree.map(lambda _: -1, shapes)
    if problem.bound.keeps_history:  # it is large, and a round touches little of it, so each run's stays in one piece
        policy, rule = jax.tree.map(lambda _: 0, (shapes.state.policy, shapes.state.rule))
        places = places._replace(state=places.state._replace(policy=policy, rule=rule))
    axes = [axis if flag else None for axis, flag in zip(jax.tree.leaves(places), varies, strict=True)]
    runs = jax.vmap(begin_run, (problem_axes, 0), jax.tree.unflatten(jax.tree.structure(shapes), axes))(problem, keys)
    return Batch.of(runs, axes)


def _batched_round(problem: Problem, problem_axes: Any, batch: Batch) -> Callable[..., tuple[Run, Any]]:
    play = jax.vmap(play_round, (problem_axes, batch.in_axes(), None, -1), (batch.in_axes(), -1))
    pin = (lambda runs: runs) if problem.bound.keeps_history else pin_layout

    def pinned_round(runs: Run, t: Array, going: Array | None) -> tuple[Run, Any]:
        runs, verdict = play(problem, pin(runs), t, going)
        return pin(runs), verdict

    return pinned_round


def advance(
    problem: Problem, problem_axes: Any, batch: Batch, t: Array, stops: Int[Array, "C"], num_recorded: Array | int
) -> tuple[Batch, Float[Array, "runs C"], Any, Ending]:
    """Play on from round t to each of the `stops`. Return the regret at each, and the record at the first few."""
    play, axes = _batched_round(problem, problem_axes, batch), (problem_axes, batch.in_axes())

    def record(runs: Run, t: Array) -> Any:
        return jax.vmap(recorded, (*axes, None))(problem, runs, t)

    def skip(runs: Run, t: Array) -> Any:
        return jax.tree.map(jnp.zeros_like, jax.eval_shape(record, runs, t))

    def play_until(carry: tuple[Run, Array], row: tuple[Array, Array]) -> tuple[tuple[Run, Array], Any]:
        (runs, t), (stop, wanted) = carry, row
        runs = lax.fori_loop(t + 1, stop + 1, lambda t, runs: play(runs, t, None)[0], runs)
        kept = {} if problem.record is None else lax.cond(wanted, record, skip, runs, stop)
        return (runs, stop), (runs.regret.value, kept)

    (runs, _), found = lax.scan(play_until, (batch.runs(), t), (stops, jnp.arange(len(stops)) < num_recorded))
    regret, kept = jax.tree.map(lambda array: array.swapaxes(0, 1), found)
    return Batch.of(runs, batch.axes), regret, kept, jax.vmap(ending, axes)(problem, runs)


# A `Team` calls the rest, with the arguments that all chunks share and then those of one chunk.


def start_chunk(stack: Stack, ids: UInt32[Array, "runs"]) -> tuple[Batch]:
    return (start(*stack.problems(ids), stack.keys(ids)),)


def advance_chunk(
    stack: Stack, t: Array, stops: Int[Array, "C"], num_recorded: Array, ids: Array, batch: Batch
) -> tuple[Batch, tuple[Array, Any, Array], Ending]:
    batch, regret, kept, totals = advance(*stack.problems(ids), batch, t, stops, num_recorded)
    return batch, (regret, kept, batch.runs().fault), totals


def identify_chunk(
    stack: Stack, t: Array, until: Array, ids: Array, batch: Batch, going: Bool[Array, "runs D"]
) -> tuple[Batch, Outcome, Int[Array, ""]]:
    """Play on until that round, or until no run is going. Return the outcomes of those that ended, and the round.

    A run that has stopped plays on until the host drops it, since that is cheaper than masking its state in every
    round. Its outcome is taken when it stops, and nothing later is read.
    """
    problem, problem_axes = stack.problems(ids)
    play = _batched_round(problem, problem_axes, batch)
    end = jax.vmap(outcome, (problem_axes, batch.in_axes(), -1, None))

    def to_next_end(carry: tuple[Run, Array, Array, Outcome]) -> tuple[Run, Array, Array, Outcome]:
        runs, going, t, outcomes = carry

        def ends(runs: Run, verdict: Array, t: Array) -> Array:
            return going & (verdict | (runs.fault != 0) | (t == problem.bound.horizon))

        runs, verdict, t = lax.while_loop(
            lambda carry: (carry[2] < until) & ~ends(*carry).any(),
            lambda carry: (*play(carry[0], carry[2] + 1, going), carry[2] + 1),
            (runs, jnp.zeros_like(going), t),
        )
        ended = ends(runs, verdict, t)

        def keep(new: Array, old: Array) -> Array:
            return jnp.where(jnp.expand_dims(ended.T, range(2, new.ndim)), new, old)

        return runs, going & ~ended, t, jax.tree.map(keep, end(problem, runs, verdict, t), outcomes)

    blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(end, problem, runs := batch.runs(), going.T, t))
    runs, _, t, outcomes = lax.while_loop(
        lambda carry: (carry[2] < until) & carry[1].any(), to_next_end, (runs, going.T, t, blank)
    )
    return Batch.of(runs, batch.axes), outcomes, t
