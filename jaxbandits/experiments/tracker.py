"""An agent's state in memory, which is only ever a replay of its stored decisions and rewards."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from .player import Memory, Offered, Player, settled
from .store import Event

_NUMBERS_A_CALL, _MOST_EVENTS = 4096, 64
_DECISION, _REWARD = 1, 2


class _Form(NamedTuple):
    structure: Any
    leaves: tuple[tuple[tuple[int, ...], Any], ...]  # shapes and types


@jax.jit
def _pack(leaves: list[Array], answer: Array) -> list[Array]:
    """One array for each type, with the answer first, since each output of a call costs about as much as its work."""
    groups = {answer.dtype: [answer]}
    for leaf in leaves:
        groups.setdefault(leaf.dtype, []).append(leaf.ravel())
    return [jnp.concatenate(group) for group in groups.values()]


@functools.partial(jax.jit, static_argnums=1)
def _unpack(packed: list[Array], form: _Form) -> Memory:
    rest, leaves = {group.dtype: group for group in (packed[0][4:], *packed[1:])}, []
    for shape, dtype in form.leaves:
        leaves.append(rest[dtype][: math.prod(shape)].reshape(shape))
        rest[dtype] = rest[dtype][math.prod(shape) :]
    return jax.tree.unflatten(form.structure, leaves)


class Tracker:
    """One compiled function both takes in events and chooses, so that a replay rounds just as the live run did.

    Attributes:
        decisions: How many it has taken in.
        rewards: Likewise.
    """

    def __init__(self, player: Player) -> None:
        self.player, self.decisions, self.rewards = player, 0, 0
        width = 3 + player.task.num_arms * (1 + (player.task.num_features or 0))
        # A row is the kind, the arm, the reward, which arms were closed, and the features. The last row is a request.
        self._shape = int(np.clip(_NUMBERS_A_CALL // width, 2, _MOST_EVENTS)) + 1, width
        self._dtype = jnp.result_type(float)
        self._constants, player_form = jax.tree.flatten(jax.device_put(player))
        leaves, structure = jax.tree.flatten(_begin(player))
        self._form = _Form(structure, tuple((leaf.shape, leaf.dtype) for leaf in leaves))
        self._packed, self._turn = _pack(leaves, np.zeros(4, self._dtype)), _compiled_turn(player_form, self._form)

    @property
    def memory(self) -> Memory:
        return _unpack(self._packed, self._form)

    def advance(self, events: Iterable[Event], request: Offered | None = None) -> np.ndarray:
        """Take in the events. For a request, return the arm, its probability, and whether it is exact and sound."""
        rows, count = np.zeros(self._shape, self._dtype), 0
        for event in events:
            if count == len(rows) - 1:
                self._packed = self._turn(self._constants, self._packed, rows)
                rows, count = np.zeros(self._shape, self._dtype), 0
            if event.reward is None:
                self.decisions += 1
            else:
                self.rewards += 1
            rows[count, :3] = _DECISION if event.reward is None else _REWARD, event.arm, event.reward or 0
            self._write_offer(rows[count], event.x, event.available)
            count += 1
        if request is not None:
            rows[-1, 0] = _DECISION
            self._write_offer(rows[-1], *request)
        self._packed = self._turn(self._constants, self._packed, rows)
        return np.asarray(self._packed[0])[:4]

    def _write_offer(self, row: np.ndarray, x: Any, available: Any) -> None:
        num_arms = self.player.task.num_arms
        if available is not None:
            row[3 : 3 + num_arms] = np.logical_not(available)
        if x is not None:
            row[3 + num_arms :].reshape(num_arms, -1)[:] = x

    def with_room(self, num_decisions: int) -> "Tracker":
        """Itself; or if its history is too short, an empty one with a longer history."""
        if (room := self.player.task.max_rounds) is None or num_decisions <= room:
            return self
        task = dataclasses.replace(self.player.task, max_rounds=2 << num_decisions.bit_length())
        return Tracker(dataclasses.replace(self.player, task=task))


@jax.jit
def _begin(player: Player) -> Memory:
    start, task = player.begin(), player.task
    x = None if task.num_features is None else jnp.zeros(task.num_features)
    later = jax.eval_shape(player.rewarded, start, jnp.int32(0), x, jnp.zeros(()))
    return jax.tree.map(
        lambda leaf, like: leaf if leaf.dtype == like.dtype else leaf.astype(like.dtype), settled(start), later
    )


@functools.lru_cache(maxsize=32)
def _compiled_turn(player_form: Any, memory_form: _Form) -> Callable[..., Any]:
    """It takes flat lists, which JAX passes far faster than modules."""

    def turn(constants: list[Array], packed: list[Array], rows: Array) -> list[Array]:
        player: Player = jax.tree.unflatten(player_form, constants)
        num_arms = player.task.num_arms

        def offered(row: Array) -> Offered:
            x = row[3 + num_arms :].reshape(num_arms, -1) if player.task.num_features else None
            return Offered(x, row[3 : 3 + num_arms] == 0)

        def take_in(i: Array, memory: Memory) -> Memory:
            arm, offer = rows[i, 1].astype(jnp.int32), offered(rows[i])
            return lax.cond(
                rows[i, 0] == _DECISION,
                lambda: settled(player.decided(memory, offer, arm)),
                lambda: settled(player.rewarded(memory, arm, None if offer.x is None else offer.x[arm], rows[i, 2])),
            )

        def answer() -> Array:
            arm, sound = player.choose(memory, offered(rows[-1]))
            return jnp.array([arm, *player.probability(memory, offered(rows[-1]), arm), sound], rows.dtype)

        memory = lax.fori_loop(0, jnp.count_nonzero(rows[:-1, 0]), take_in, _unpack(packed, memory_form))
        return _pack(jax.tree.leaves(memory), lax.cond(rows[-1, 0] != 0, answer, lambda: jnp.zeros(4, rows.dtype)))

    return jax.jit(turn)
