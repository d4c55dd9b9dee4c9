"""The one loop: a round is written for one run, and `vmap` puts the runs on the last axis."""

import dataclasses
import functools
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from .._core.learner import Learner
from .._core.mistakes import plain_tracing_errors
from .._core.round import Round, Tally
from .._core.task import Task
from .._numerics.batching import full_precision, materialise, pin_layout, varying_leaves
from .._numerics.bits import key_from, words, words_at
from .._numerics.choice import pick
from .._numerics.compiled import Compiled
from .._numerics.sums import Sum
from .._programs.pinning import edition_of, has_own_code
from ..envs.base import Env, Offer
from ..envs.delayed import Delayed
from ..policies.base import Policy
from .pending import Pending


class Game(eqx.Module):
    """What is played, by whom, and for how long."""

    env: Env
    policy: Policy
    horizon: Int[Array, ""]
    task: Task = eqx.field(static=True)
    log_discount: Float[Array, ""] | None = None
    edition: bytes | None = eqx.field(static=True, default=None)  # what any code of the user's in it computes

    def as_it_is_now(self) -> "Game":
        """With its edition, so that no program is recalled that was compiled before that code changed."""

        def one_round(game: Game, key: PRNGKeyArray, t: Array) -> Any:
            run, pulled = pull.fn(game, begin.fn(game, key), t)
            return run, pulled, _ending(game, run)

        if not has_own_code(self):
            return self
        return dataclasses.replace(self, edition=edition_of(one_round, self, jax.random.key(0), self.horizon))


class Run(NamedTuple):
    """One run between two rounds."""

    env_stream: PRNGKeyArray
    policy_stream: PRNGKeyArray
    problem: Any
    state: Any
    tally: Tally
    regret: Sum  # NaN from the first fault
    fault: Int[Array, ""]  # the first one's code, or 0
    pending: Pending | None

    def earned(self) -> Float[Array, "rows ..."]:
        """Terms that add up to the rewards drawn, whether they have arrived or not."""
        return self.tally.sums if self.pending is None else jnp.concatenate([self.tally.sums, self.pending.reward])


# What can go wrong in a round, by its code less 1.
FAULTS = (
    "no arm was available; offer at least one",
    "a reward or a mean was not finite; correct the environment, or a model that it is drawn from, "
    "whose prior must keep the reward's parameters valid, and which must index nothing past its end",
    "a score was NaN; guard against 0 / 0 in the policy, and check that its model can produce the rewards, "
    "and indexes nothing past its end",
)
_NO_ARM, _NOT_FINITE, NAN_SCORE = 1, 2, 3


def fault_error(name: str, run: int, when: str, code: int) -> FloatingPointError:
    cause = FAULTS[code - 1] if code else "the regret overflowed; rescale the means"
    return FloatingPointError(f"In run {run} of {name}, {when}, {cause}.")


def _env_key(first: Array, second: Array) -> PRNGKeyArray:
    """Philox keys are faster, but `jax.random.poisson` takes only Threefry ones, and environments need it."""
    return key_from(first, second, "threefry2x32")


@Compiled
@plain_tracing_errors()
@full_precision
def begin(game: Game, key: PRNGKeyArray) -> Run:
    """Start a run. The environment and the policy get separate streams, so neither shifts the other's draws."""
    a, b, c, d = words(key, (2,))
    problem_key, state_key, (env_stream, policy_stream) = _env_key(a[0], b[0]), key_from(a[1], b[1]), key_from(c, d)
    problem, state = game.env.init(problem_key), game.policy.init(state_key, game.task)
    pending = Pending.empty(game.env, game.task) if isinstance(game.env, Delayed) else None
    tally = Tally.empty(game.task.num_arms)
    return Run(env_stream, policy_stream, problem, state, tally, Sum.of(0.0), jnp.int32(0), pending)


class Pull(NamedTuple):
    """What happened in a round."""

    offer: Offer  # with a row of features for each action
    arm: Int[Array, ""]
    x: Float[Array, "d"] | None  # the chosen one's
    reward: Float[Array, ""]
    indices: Float[Array, "K"] | None  # where they were asked for


def play_round(game: Game, run: Run, t: Int[Array, ""]) -> Run:
    return pull(game, run, t)[0]


@functools.partial(Compiled, static_argnames="show_indices")
@plain_tracing_errors()
@full_precision
def pull(
    game: Game, run: Run, t: Int[Array, ""], candidates: Bool[Array, "K"] | None = None, show_indices: bool = False
) -> tuple[Run, Pull]:
    """Play round t, among the candidates if a stopping rule has any. Its draws depend only on the streams and t."""
    env, policy, task = game.env, game.policy, game.task
    env_words, policy_words = words_at(run.env_stream, t), words_at(run.policy_stream, t)
    offer_key, reward_key = _env_key(*materialise(env_words[:2])), _env_key(*env_words[2:])
    score_key, refresh_key = (
        key_from(*materialise(policy_words[:2])),
        key_from(policy_words[3], policy_words[2]),
    )

    offer = env.offer(run.problem, offer_key, t).as_arrays()
    x = None if offer.x is None else jnp.broadcast_to(offer.x, (task.num_arms, offer.x.shape[-1]))
    round = Round(t, game.horizon, run.tally, x, offer.available if candidates is None else candidates)
    state = policy.plan(run.state, key_from(policy_words[1], policy_words[3]), round)
    scores = jnp.asarray(policy.scores(state, score_key, round), float)
    if scores.shape != (task.num_arms,):
        raise ValueError(
            f"{type(policy).__name__}.scores returns shape {scores.shape}; give one score for each of the "
            f"{task.num_arms} arms."
        )
    arm, sound = pick(scores, policy_words[2], round.available)
    reward = materialise(jnp.asarray(env.reward(run.problem, reward_key, offer, arm), float))

    indices = policy.indices(state, score_key, round) if show_indices else None
    pulled = Pull(offer._replace(x=x), arm, None if x is None else x[arm], reward, indices)
    state, tally, pending = _deliver(game, policy.chosen(state, arm), run.tally.chosen(arm), run.pending, pulled, t)
    best = jnp.max(offer.means, where=offer.available, initial=-jnp.inf)
    gap, closed = best - offer.means[arm], offer.available is not None and ~offer.available.any()
    finite = jnp.isfinite(gap) & jnp.isfinite(reward)
    fault = jnp.where(closed, _NO_ARM, jnp.where(finite, jnp.where(sound, 0, NAN_SCORE), _NOT_FINITE))
    if game.log_discount is not None:
        gap *= jnp.exp((t - 1) * game.log_discount)
    run = run._replace(
        state=upkeep(policy, run.state, state, t, refresh_key),
        tally=tally,
        pending=pending,
        regret=run.regret.add(jnp.where(fault == 0, gap, jnp.nan)),
        fault=jnp.where(run.fault == 0, fault, run.fault).astype(jnp.int32),
    )
    return run, pulled


def _deliver(
    game: Game, state: Any, tally: Tally, pending: Pending | None, pulled: Pull, t: Int[Array, ""]
) -> tuple[Any, Tally, Pending | None]:
    """Give the policy and the tally the rewards that arrive at the end of round t."""

    def learn(state: Any, tally: Tally, row: Pull | Pending) -> tuple[Any, Tally]:
        return game.policy.update(state, row.arm, row.x, row.reward), tally.update(row.arm, row.reward)

    if pending is None:
        return *learn(state, tally, pulled), None

    def arrive(before: Array, carry: tuple[Any, Tally, Pending]) -> tuple[Any, Tally, Pending]:
        row, rest = carry[2].take(before + 1)
        state, tally = learn(*carry[:2], row)
        check_state(game.policy, carry[0], state)
        return *(materialise((state, tally)) if game.task.max_rounds is None else (state, tally)), rest

    assert isinstance(game.env, Delayed)
    start = state, tally, pending.put(t, pulled.arm, pulled.x, pulled.reward)
    return lax.fori_loop(jnp.maximum(game.env.arrived(t - 1), 0), game.env.arrived(t), arrive, start)


def upkeep(learner: Learner, before: Any, state: Any, t: Int[Array, ""], key: PRNGKeyArray) -> Any:
    """The state at the end of a round, after any refresh. `before` is the state with which the round began."""
    check_state(learner, before, state)
    if (due := learner.refresh_due(state, t)) is False:
        return state
    return lax.cond(due, learner.refresh, lambda state, _: state, state, key)


def check_state(learner: Learner, before: Any, after: Any) -> None:
    """Say what JAX would, of a loop's carry, in the user's own terms."""
    name = type(learner).__name__
    if after is None and before is not None:
        raise TypeError(f"A method of {name} returns None; return the new state, which cannot be changed in place.")
    if len({jax.tree.structure(before), jax.tree.structure(after)}) > 1:
        raise TypeError(f"The methods of {name} must return a state with the structure that init gave it.")
    for old, new in zip(*(map(jax.typeof, jax.tree.leaves(state)) for state in (before, after)), strict=True):
        if old.shape != new.shape or (old.dtype != new.dtype and not old.weak_type):
            raise TypeError(
                f"{name}.init gives an array of {old.str_short()} that becomes {new.str_short()} in a round; "
                "start it with the type and shape that update gives it."
            )


class Ending(NamedTuple):
    """What a finished run leaves, beside its regret."""

    pulls: Int[Array, "K"]
    earned: Float[Array, "terms"]
    diagnostics: dict[str, Array]


def _ending(game: Game, run: Run) -> Ending:
    return Ending(run.tally.pulls, run.earned(), game.policy.diagnostics(run.state))


@Compiled
def whole_run(game: Game, key: PRNGKeyArray) -> tuple[Run, Ending]:
    """It is only traced, to learn shapes and to tell one program from another."""
    run = lax.fori_loop(jnp.int32(0), game.horizon, lambda t, run: play_round(game, run, t + 1), begin(game, key))
    return run, _ending(game, run)


class Batch(eqx.Module):
    """Runs side by side. A leaf that differs between runs has an axis for them; the rest are held once."""

    runs: Run
    run_axes: tuple[int | None, ...] = eqx.field(static=True)
    t: Int[Array, ""]  # the rounds played

    @property
    def axes(self) -> Run:
        """Where each leaf has the runs, as `vmap` takes it."""
        return jax.tree.unflatten(jax.tree.structure(self.runs), self.run_axes)


def start(game: Game, keys: PRNGKeyArray, game_axes: Any = None) -> Batch:
    """Start a run for each key. `game_axes` is for a game that itself differs between runs."""
    varies = varying_leaves(lambda *args: whole_run(*args)[0], (game_axes, 0), game, keys)
    batched = functools.partial(jax.vmap, begin, (game_axes, 0))
    shapes = jax.eval_shape(batched(), game, keys)
    # A state with a history is large, and a round touches little of it, so each run's stays in one piece.
    state_axis = -1 if game.task.max_rounds is None else 0
    places = jax.tree.map(lambda _: -1, shapes)._replace(state=jax.tree.map(lambda _: state_axis, shapes.state))
    axes = tuple(axis if flag else None for axis, flag in zip(jax.tree.leaves(places), varies, strict=True))
    return Batch(batched(jax.tree.unflatten(jax.tree.structure(shapes), axes))(game, keys), axes, jnp.int32(0))


def advance(
    game: Game, batch: Batch, stops: Int[Array, "C"], game_axes: Any = None
) -> tuple[Batch, Float[Array, "C runs"]]:
    """Play on to each of the rounds in `stops`, and record the regret there."""
    play = jax.vmap(play_round, (game_axes, batch.axes, None), batch.axes)

    def pin(runs: Run) -> Run:
        return pin_layout(runs) if game.task.max_rounds is None else runs

    def step(t: Array, runs: Run) -> Run:
        return pin(play(game, pin(runs), t))

    def play_until(state: tuple[Run, Array], stop: Array) -> tuple[tuple[Run, Array], Array]:
        runs = lax.fori_loop(state[1] + 1, stop + 1, step, state[0])
        return (runs, stop), runs.regret.value

    (runs, t), regret = lax.scan(play_until, (batch.runs, batch.t), stops)
    return Batch(runs, batch.run_axes, t), regret


def conclude(game: Game, batch: Batch, game_axes: Any = None) -> Ending:
    """With the runs first."""
    return jax.vmap(_ending, (game_axes, batch.axes))(game, batch.runs)
