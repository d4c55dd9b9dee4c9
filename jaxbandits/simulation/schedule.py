"""The host's side of `identify`: between blocks of rounds, finished runs leave and the rest close ranks."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from .loop import FAULTS
from .search import Outcome, Pool, Quest, advance_pool, begin_search, start_pool, whole_search
from .setup import choose_chunk_size, state_bytes

FIRST_ROOM, _GROWTH = 4096, 16  # of a history; most runs end long before `max_steps`
_POOL_BYTES, _POOL_RUNS = 2**28, 2**14
_CPU_WIDTH = 128  # a wider batch gains little, and idles more while its last runs finish
_NARROW_WIDTHS = (64, 16, 4, 1)
# A narrower batch must be compiled, so that waits until batches under half full have wasted about as much time:
# this many bytes of state, each played for one round.
_IDLE_BYTES = 2**29


def with_room(quest: Quest, max_rounds: int) -> Quest:
    task = dataclasses.replace(quest.game.task, max_rounds=max_rounds)
    return dataclasses.replace(quest, game=dataclasses.replace(quest.game, task=task))


class Schedule:
    """Plays all the runs of one quest. No decision here depends on the clock, so a study repeats exactly.

    Attributes:
        rounds_played: Over all places in all batches, the idle ones included.
    """

    def __init__(self, name: str, quest: Quest, num_runs: int, chunk_size: int | None) -> None:
        self._name, self._num_runs, self._most_room = name, num_runs, quest.game.task.max_rounds
        self._history = self._most_room is not None
        if self._most_room is not None:
            choose_chunk_size(state_bytes(begin_search, quest), True, 1, 1)  # one run must fit at its longest
            quest = with_room(quest, min(self._most_room, FIRST_ROOM))
        self._quest = quest
        self._width = choose_chunk_size(
            state_bytes(begin_search, quest), self._history, num_runs, chunk_size, _CPU_WIDTH
        )
        self._shapes = jax.eval_shape(whole_search, quest, jax.random.key(0), np.ones(quest.num_levels, bool))[1]
        self._widths = {quest.game.task.max_rounds: [self._width]}  # those compiled so far, for each size of history
        self.rounds_played = self._idle = 0

    def play(self, key: PRNGKeyArray, report: Callable[[int], None]) -> Outcome:
        """Every run's outcome. `report` is told of progress, out of `max_steps` for each run."""
        self._report, quest, width = report, self._quest, self._width
        self._found = jax.tree.map(lambda like: np.zeros((self._num_runs, *like.shape), like.dtype), self._shapes)
        size = max(min(_POOL_BYTES // state_bytes(begin_search, quest), _POOL_RUNS) // width, 1) * width
        for first in range(0, self._num_runs, size):
            runs = np.arange(first, min(first + size, self._num_runs))
            starts = [start_pool(quest, key, np.arange(i, i + width, dtype=np.uint32)) for i in runs[::width]]
            self._finish(quest, _rows(_joined(jax.device_get(starts)), runs - first), runs, 0)
        return self._found

    def _finish(self, quest: Quest, pool: Pool, runs: np.ndarray, t: int) -> None:
        horizon, room = int(quest.game.horizon), quest.game.task.max_rounds
        per_run = state_bytes(begin_search, quest)
        longest = int(np.clip(_POOL_BYTES // (per_run * self._widths[room][0]), 256, 8192))  # for Ctrl-C
        while len(runs):
            if t == room:
                return self._grow(quest, pool, runs, t)
            until = min(t + int(np.clip(t // 8, 16 if self._history else 128, longest)), horizon, room or horizon)
            survivors, first = [], 0
            while first < len(runs):
                width = self._choose_width(self._widths[room], len(runs) - first, per_run)
                rows = np.arange(first, min(first + width, len(runs)))
                survivors += self._block(quest, _rows(pool, np.resize(rows, width)), runs[rows], t, until)
                first += width
            if not survivors:
                return None
            pool, runs, t = _joined([part for part, _ in survivors]), np.concatenate([r for _, r in survivors]), until

    def _choose_width(self, widths: list[int], count: int, per_run: int) -> int:
        """The widest batch that these runs at least half fill, if there is one."""
        if 2 * count < widths[-1] and self._idle * per_run > _IDLE_BYTES * (8 if self._history else 1):
            self._idle = 0
            widths.append(next(width for width in _NARROW_WIDTHS if width <= 2 * count))
        return next((width for width in widths if width <= 2 * count), widths[-1])

    def _block(self, quest: Quest, pool: Pool, runs: np.ndarray, t: int, until: int) -> list[tuple[Pool, np.ndarray]]:
        """Play one batch, store its outcomes, and return its runs that go on, if any do."""
        going = np.zeros((len(pool.own[0]), quest.num_levels), bool)
        going[: len(runs)] = self._found.stopping_time[runs] == 0
        pool, outcome, reached = jax.device_get(advance_pool(quest, pool, going, np.int32(t), np.int32(until)))
        for place, level in np.argwhere(outcome.fault)[:1]:
            when, cause = outcome.stopping_time[place, level], FAULTS[outcome.fault[place, level] - 1]
            raise FloatingPointError(f"In run {runs[place]} of {self._name}, in round {when}, {cause}.")
        places, levels = np.nonzero(outcome.stopping_time)
        for whole, part in zip(*map(jax.tree.leaves, (self._found, outcome)), strict=True):
            whole[runs[places], levels] = part[places, levels]
        left = (self._found.stopping_time[runs] == 0).any(1)
        self.rounds_played += len(going) * (int(reached) - t)
        if 2 * len(runs) < len(going):
            self._idle += (len(going) - len(runs)) * (int(reached) - t)
        self._report(int(left.sum()) * (until - t) + int((~left).sum()) * (int(quest.game.horizon) - t))
        return [(_rows(pool, np.flatnonzero(left)), runs[left])] if left.any() else []

    def _grow(self, quest: Quest, pool: Pool, runs: np.ndarray, t: int) -> None:
        """Finish these runs with longer histories, as many at a time as fit."""
        assert self._most_room is not None
        quest = with_room(quest, room := min(t * _GROWTH, self._most_room))
        size = max(_POOL_BYTES // state_bytes(begin_search, quest), 1)
        widest = min(size, 2 * len(runs), self._width)
        self._widths.setdefault(room, [next(width for width in _NARROW_WIDTHS if width <= widest)])
        like = start_pool.eval_shape(quest, jax.random.key(0), np.zeros(1, np.uint32))

        def padded(leaf: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
            return np.pad(leaf, [(0, new - old) for old, new in zip(leaf.shape, shape, strict=True)]) if shape else leaf

        for first in range(0, len(runs), size):
            part = _rows(pool, rows := np.arange(first, min(first + size, len(runs))))
            own = [padded(old, (len(rows), *new.shape[1:])) for old, new in zip(part.own, like.own, strict=True)]
            shared = [padded(old, new.shape) for old, new in zip(part.shared, like.shared, strict=True)]
            self._finish(quest, dataclasses.replace(like, own=own, shared=shared), runs[rows], t)


def _rows(pool: Pool, rows: Any) -> Pool:
    return dataclasses.replace(pool, own=[leaf[rows] for leaf in pool.own])


def _joined(pools: list[Pool]) -> Pool:
    own = [np.concatenate(parts) for parts in zip(*(pool.own for pool in pools), strict=True)]
    return dataclasses.replace(pools[0], own=own)
