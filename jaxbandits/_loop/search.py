"""The loop of `identify`: the same round as in a regret study, followed by the stopping rule's check.

A run that has stopped plays on until the host drops it, since that is cheaper than masking its state in every round.
Its outcome is recorded when it stops, and nothing later is read.
"""

import dataclasses
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Int, PRNGKeyArray, UInt32

from .._core.guarantee import Guarantee
from .._core.mistakes import plain_tracing_errors
from .._core.round import Round
from .._execution.lineup import Lineup, is_key
from .._numerics.batching import full_precision, materialise, only_if, pin_layout, varying_leaves
from .._numerics.bits import key_from, words_at
from .._numerics.choice import pick_top
from .._numerics.compiled import Compiled
from .._programs.pinning import edition_of, has_own_code
from ..stopping.base import StoppingRule
from .run import NAN_SCORE, Game, Run, begin, check_state, pull, upkeep


class Quest(eqx.Module):
    """A game, whose horizon is `max_steps`, and the rule that ends it at each of D levels."""

    game: Game
    stop: StoppingRule
    num_levels: int = eqx.field(static=True)
    doubt: Guarantee | None = eqx.field(static=True, default=None)  # in place of the rule's own
    edition: bytes | None = eqx.field(static=True, default=None)

    @property
    def horizon(self) -> Int[Array, ""]:
        return self.game.horizon

    def as_it_is_now(self) -> "Quest":
        """As for a `Game`."""

        def one_round(quest: Quest, key: PRNGKeyArray, t: Array) -> Any:
            search, verdict = step.fn(quest, begin_search.fn(quest, key), jnp.ones(self.num_levels, bool), t)
            return search, conclude.fn(quest, search, verdict, t)

        if not has_own_code(self):
            return self
        quest = dataclasses.replace(self, game=self.game.as_it_is_now())
        return dataclasses.replace(quest, edition=edition_of(one_round, quest, jax.random.key(0), self.horizon))


class Search(NamedTuple):
    """One run between two rounds."""

    run: Run
    stream: PRNGKeyArray
    state: Any  # the stopping rule's


class Outcome(NamedTuple):
    """How a run ended. Each array also has axes for the runs and the levels, in front."""

    stopping_time: Array  # 0 where it has not ended
    stopped: Array
    correct: Array
    answer: Array
    pulls: Array
    simple_regret: Array
    fault: Array
    diagnostics: dict[str, Array]


@Compiled
@plain_tracing_errors()
@full_precision
def begin_search(quest: Quest, key: PRNGKeyArray) -> Search:
    a, b, c, d = words_at(key, 2)  # `begin` takes the first two blocks
    return Search(begin(quest.game, key), key_from(a, b), quest.stop.init(key_from(c, d), quest.game.task))


def _round(quest: Quest, search: Search, t: Array, x: Array | None) -> Round:
    game, run = quest.game, search.run
    return Round(t, game.horizon, run.tally, x, quest.stop.candidates(search.state), game.policy.posterior(run.state))


def _review(state: Any, stop: StoppingRule, key: PRNGKeyArray, round: Round) -> Any:
    check_state(stop, state, reviewed := stop.review(state, key, round))
    return reviewed


@Compiled
@plain_tracing_errors()
@full_precision
def step(quest: Quest, search: Search, going: Bool[Array, "D"], t: Int[Array, ""]) -> tuple[Search, Bool[Array, "D"]]:
    """Play round t, and say at which levels the rule would stop."""
    stop, (a, b, c, d) = quest.stop, words_at(search.stream, t)
    run, pulled = pull(quest.game, search.run, t, stop.candidates(search.state))
    taught = stop.update(search.state, pulled.arm, pulled.x, pulled.reward)
    search = Search(run, search.stream, upkeep(stop, search.state, taught, t, key_from(a, b)))
    round = _round(quest, search, t, pulled.offer.x)

    keep = materialise if quest.game.task.max_rounds is None else lambda state: state

    def check(state: Any) -> tuple[Any, Array]:
        if stop.costly:
            state = only_if(going.any(), _review, state, stop, key_from(c, d), round)
        else:  # in the loop's own layout; otherwise the rounds between checks would transpose them too
            seen = round._replace(tally=materialise(round.tally))
            state = keep(_review(keep(state), stop, key_from(c, d), seen))
        verdict = jnp.asarray(stop.should_stop(state, round))
        if verdict.dtype != bool or verdict.shape not in ((), going.shape):
            raise TypeError(
                f"{type(stop).__name__}.should_stop returns {jax.typeof(verdict).str_short()}; return one boolean."
            )
        return state, jnp.broadcast_to(verdict, going.shape)

    due = stop.due(t) & (quest.game.policy.pauses(run.state, round) if stop.waits else True)
    if due is True:
        state, verdict = check(search.state)
    else:
        state, verdict = lax.cond(due, check, lambda state: (state, jnp.zeros_like(going)), search.state)
    return search._replace(state=state), verdict


@Compiled
@plain_tracing_errors()
@full_precision
def conclude(quest: Quest, search: Search, verdict: Bool[Array, "D"], t: Int[Array, ""]) -> Outcome:
    """The outcome of a run that ends now."""
    (game, stop), run = (quest.game, quest.stop), search.run
    means, x, *_ = game.env.offer(run.problem, jax.random.key(0), t).as_arrays()
    x = None if x is None else jnp.broadcast_to(x, (len(means), x.shape[-1]))
    scores = jnp.asarray(stop.recommend(search.state, _round(quest, search, t, x)), float)
    if scores.shape != means.shape:
        raise ValueError(f"{type(stop).__name__}.recommend returns shape {scores.shape}; give a score for each arm.")
    answer = jnp.sort(pick_top(scores, words_at(search.stream, 0)[0], stop.top)[0])
    best, found = lax.top_k(means, stop.top)[0], -jnp.sort(-means[answer])
    rounding = 2 * jnp.finfo(means.dtype).eps * jnp.maximum(jnp.abs(best[-1]), jnp.abs(found[-1]))
    correct = (found == best).all() if stop.epsilon is None else best[-1] - found[-1] <= stop.epsilon + rounding
    fault = jnp.where((run.fault == 0) & jnp.isnan(scores).any(), NAN_SCORE, run.fault)
    health = game.policy.diagnostics(run.state)
    health = health | {  # where both have a posterior, either one's trouble counts
        name: value
        if name not in health
        else (jnp.minimum if name.startswith("min_") else jnp.add)(value, health[name])
        for name, value in stop.diagnostics(search.state).items()
    }
    shared = Outcome(t, jnp.array(False), correct, answer, run.tally.pulls, (best - found).mean(), fault, health)
    each = jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, (len(verdict), *jnp.shape(leaf))), shared)
    return each._replace(stopped=verdict, correct=verdict & correct)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)  # not a Module, which is slow to build, and the host builds many
class Pool:
    """Searches that are all at one round, as plain arrays, so that the host can regroup them.

    A leaf that differs between runs is in `own`, with the runs first; the rest are held once, in `shared`.
    """

    own: list[Any]
    shared: list[Any]
    structure: Any = dataclasses.field(metadata={"static": True})
    axes: tuple[int | None, ...] = dataclasses.field(metadata={"static": True})  # where the loop keeps each leaf's runs
    key_kinds: tuple[str | None, ...] = dataclasses.field(metadata={"static": True})

    @classmethod
    def of(cls, searches: Search, axes: tuple[int | None, ...]) -> "Pool":
        leaves, structure = jax.tree.flatten(searches)
        kinds = [str(jax.random.key_impl(x)) if is_key(x) else None for x in leaves]
        own: list[Array] = []
        shared: list[Array] = []
        for leaf, axis, kind in zip(leaves, axes, kinds, strict=True):
            leaf = leaf if axis is None else jnp.moveaxis(leaf, axis, 0)
            (shared if axis is None else own).append(leaf if kind is None else jax.random.key_data(leaf))
        return cls(own, shared, structure, axes, tuple(kinds))

    def searches(self) -> Search:
        own, shared, leaves = iter(self.own), iter(self.shared), []
        for axis, kind in zip(self.axes, self.key_kinds, strict=True):
            leaf = next(shared if axis is None else own)
            leaf = leaf if kind is None else jax.random.wrap_key_data(leaf, impl=kind)
            leaves.append(leaf if axis is None else jnp.moveaxis(leaf, 0, axis))
        return jax.tree.unflatten(self.structure, leaves)


@Compiled
def whole_search(quest: Quest, key: PRNGKeyArray, going: Bool[Array, "D"]) -> tuple[Search, Outcome]:
    """A run to its horizon. It is only traced, to learn shapes, raise errors early and tell programs apart."""
    start, t = begin_search(quest, key), quest.game.horizon
    search, verdict = lax.fori_loop(jnp.int32(1), t, lambda t, last: step(quest, last[0], going, t), (start, going))
    return search, conclude(quest, search, verdict, t)


def start_pool(lineup: Lineup, seats: UInt32[Array, "runs"]) -> tuple[Pool]:
    (quest, quest_axes), keys = lineup.games(seats), lineup.keys(seats)
    going = jnp.ones((len(keys), quest.num_levels), bool)
    varies = varying_leaves(lambda *args: whole_search(*args)[0], (quest_axes, 0, 0), quest, keys, going)
    shapes = jax.eval_shape(jax.vmap(whole_search, (quest_axes, 0, 0)), quest, keys, going)[0]
    # As in a regret study, each run's state stays in one piece where it has a history.
    state_axis = -1 if quest.game.task.max_rounds is None else 0
    last, states = jax.tree.map(lambda _: -1, shapes), jax.tree.map(lambda _: state_axis, shapes)
    places = Search(last.run._replace(state=states.run.state), last.stream, states.state)
    axes = tuple(axis if flag else None for axis, flag in zip(jax.tree.leaves(places), varies, strict=True))
    searches = jax.vmap(begin_search, (quest_axes, 0), jax.tree.unflatten(jax.tree.structure(shapes), axes))(
        quest, keys
    )
    typed = jax.tree.map(lambda x, like: x if x.dtype == like.dtype else x.astype(like.dtype), searches, shapes)
    return (Pool.of(typed, axes),)


def advance_pool(
    lineup: Lineup, t: Int[Array, ""], until: Int[Array, ""], seats: Array, pool: Pool, going: Bool[Array, "runs D"]
) -> tuple[Pool, Outcome, Int[Array, ""]]:
    """Play on until that round, or until no run is going. Return the outcomes of those that ended, and the round."""
    (quest, quest_axes), axes = lineup.games(seats), jax.tree.unflatten(pool.structure, pool.axes)
    play, end = (
        jax.vmap(step, (quest_axes, axes, -1, None), (axes, -1)),
        jax.vmap(conclude, (quest_axes, axes, -1, None)),
    )

    def pin(searches: Search) -> Search:
        return pin_layout(searches) if quest.game.task.max_rounds is None else searches

    def to_next_end(state: tuple[Search, Array, Array, Outcome]) -> tuple[Search, Array, Array, Outcome]:
        searches, going, t, outcome = state

        def ending(searches: Search, verdict: Array, t: Array) -> Array:
            return going & (verdict | (searches.run.fault != 0) | (t == quest.game.horizon))

        def one_round(state: tuple[Search, Array, Array]) -> tuple[Search, Array, Array]:
            searches, verdict = play(quest, pin(state[0]), going, state[2] + 1)
            return pin(searches), verdict, state[2] + 1

        searches, verdict, t = lax.while_loop(
            lambda state: (state[2] < until) & ~ending(*state).any(), one_round, (searches, jnp.zeros_like(going), t)
        )
        ended = ending(searches, verdict, t)

        def record(new: Array, old: Array) -> Array:
            return jnp.where(jnp.expand_dims(ended.T, range(2, new.ndim)), new, old)

        return searches, going & ~ended, t, jax.tree.map(record, end(quest, searches, verdict, t), outcome)

    searches = pool.searches()
    blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(end, quest, searches, going.T, t))
    searches, _, t, outcome = lax.while_loop(
        lambda state: (state[2] < until) & state[1].any(), to_next_end, (searches, going.T, t, blank)
    )
    return Pool.of(searches, pool.axes), outcome, t
