"""The host's side of `identify`: between blocks of rounds, finished runs leave and the rest close ranks."""

import dataclasses
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from .._execution.chunks import check_fits, choose_chunk_size, state_bytes
from .._execution.journal import Journal
from .._execution.lineup import Lineup
from .._loop.run import fault_error
from .._loop.search import Outcome, Pool, Quest, advance_pool, begin_search, start_pool, whole_search
from .study import Study

FIRST_ROOM, _GROWTH = 4096, 16  # of a history; most runs end long before `max_steps`
_POOL_BYTES, _POOL_RUNS = 2**28, 2**14
_CPU_WIDTH = 128  # a wider batch gains little, and idles more while its last runs finish
_DEVICE_WIDTH = 4096  # on an accelerator, a narrower batch is no faster
# A narrower batch must be compiled, so that waits until batches under half full have wasted about as much time:
# this many bytes of state, each played for one round.
_IDLE_BYTES = 2**29


def with_room(quest: Quest, max_rounds: int | None) -> Quest:
    task = dataclasses.replace(quest.game.task, max_rounds=max_rounds)
    return dataclasses.replace(quest, game=dataclasses.replace(quest.game, task=task))


class Schedule:
    """Plays all the runs of some quests of one form. No decision here depends on the clock, so a study repeats."""

    def __init__(self, names: Sequence[str], quests: Sequence[Quest], study: Study) -> None:
        quests = [quests[0].as_it_is_now(), *quests[1:]]  # a lineup has the form of its first
        self._names, self._quest, self._study = names, quests[0], study
        self._lineup, self._most_room = Lineup.of(quests, study.key, study.num_runs), quests[0].game.task.max_rounds
        self._first_room = self._most_room and min(self._most_room, FIRST_ROOM)
        check_fits(1, self._per_run(self._most_room))  # at its longest
        self._count, self._history = len(quests) * study.num_runs, self._most_room is not None
        self._width = choose_chunk_size(
            self._per_run(self._first_room), self._history, self._count, study.chunk_size, study.team, _CPU_WIDTH
        )
        self._one_run = with_room(quests[0], self._first_room), study.key, np.ones(quests[0].num_levels, bool)
        self._shapes = whole_search.eval_shape(*self._one_run)[1]

    def _per_run(self, room: int | None) -> int:
        return state_bytes(begin_search, with_room(self._quest, room)) + self._lineup.own_bytes()

    def _lineup_with(self, room: int | None) -> Lineup:
        return dataclasses.replace(self._shared, stacked=with_room(self._shared.stacked, room))

    def play(self, report: Callable[[int], None]) -> tuple[Outcome, int]:
        """Every seat's outcome, and the rounds played in all places of all batches, the idle ones included.

        `report` is told of progress, out of `max_steps` for each run.
        """
        study, room = self._study, self._first_room
        self._report, self._shared = report, study.team.share(self._lineup)
        self._found = jax.tree.map(lambda like: np.zeros((self._count, *like.shape), like.dtype), self._shapes)
        self._cost = np.zeros(self._count, np.int64)  # of each batch, at its first seat
        kept = self._found, self._cost
        journal = Journal(
            study.folder,
            study.team,
            study.chunk_size,
            self._names,
            self._lineup,
            kept,
            lambda: whole_search.trace(*self._one_run),
        )
        left, wave = journal.restore(), study.team.size * self._width
        report((self._count - len(left)) * int(self._quest.horizon))
        size = wave * max(min(_POOL_BYTES // self._per_run(room), _POOL_RUNS) // wave, 1)
        for first in range(0, len(left), size):
            self._play_pool(seats := left[first : first + size], journal)
            journal.keep(seats)
        return self._found, int(self._cost.sum())

    def _play_pool(self, members: np.ndarray, journal: Journal) -> None:
        room, width = self._first_room, self._width
        jobs = [(chunk,) for chunk in np.resize(members, (-(-len(members) // width), width))]
        starts = [pool for (pool,) in self._study.team.map(start_pool, (self._lineup_with(room),), jobs)]
        pool, seats = _rows(_joined(starts), slice(len(members))), members
        self._found.stopping_time[seats] = self._cost[seats] = 0  # another host may not have kept them
        self._widths, self._idle = {room: [width]}, 0  # those in use, for each size of history
        t, kept = journal.restore_unfinished(members)
        if t:
            seats, widths, idle, *leaves = kept[0]
            self._widths, self._idle = {room: widths.tolist()}, int(idle)
            pool = jax.tree.unflatten(jax.tree.structure(pool), leaves)
            self._report(len(seats) * t + (len(members) - len(seats)) * int(self._quest.horizon))

        def keep(pool: Pool, seats: np.ndarray, t: int) -> None:
            if journal.due():
                state = [seats, np.array(self._widths[room]), np.array(self._idle), *jax.tree.leaves(pool)]
                journal.keep_unfinished(members, t, [state])

        self._finish(room, pool, seats, t, keep)

    def _finish(
        self, room: int | None, pool: Pool, seats: np.ndarray, t: int, keep: Callable[..., None] | None = None
    ) -> None:
        horizon, per_run, lineup = int(self._quest.horizon), self._per_run(room), self._lineup_with(room)
        longest = int(np.clip(_POOL_BYTES // (per_run * self._widths[room][0]), 256, 8192))  # for the progress bar
        while True:
            if t == room:
                return self._grow(pool, seats, t)
            until = min(t + int(np.clip(t // 8, 16 if self._history else 256, longest)), horizon, room or horizon)
            batches, first = [], 0
            while first < len(seats):
                width = self._choose_width(self._widths[room], len(seats) - first, per_run)
                batches.append((width, np.arange(first, min(first + width, len(seats)))))
                first += width
            survivors = []
            for width, alike in itertools.groupby(batches, lambda batch: batch[0]):
                places = [rows for _, rows in alike]
                jobs = [self._job(pool, seats, rows, width) for rows in places]
                played = self._study.team.map(advance_pool, (lineup, np.int32(t), np.int32(until)), jobs)
                for rows, (after, outcome, reached) in zip(places, played, strict=True):
                    if len(left := self._record(outcome, seats[rows], t, int(reached))):
                        survivors.append((_rows(after, left), seats[rows][left]))
            if not survivors:
                return None
            pool, seats, t = _joined([part for part, _ in survivors]), np.concatenate([s for _, s in survivors]), until
            if keep is not None:
                keep(pool, seats, t)

    def _choose_width(self, widths: list[int], count: int, per_run: int) -> int:
        """The widest batch that these runs at least half fill, if there is one."""
        worthwhile = self._study.team.device.platform == "cpu" or widths[-1] > _DEVICE_WIDTH
        if worthwhile and 2 * count < widths[-1] and self._idle * per_run > _IDLE_BYTES * (8 if self._history else 1):
            self._idle = 0
            widths.append(_power_of_four(2 * count))
        return next((width for width in widths if width <= 2 * count), widths[-1])

    def _job(self, pool: Pool, seats: np.ndarray, rows: np.ndarray, width: int) -> tuple[np.ndarray, Pool, np.ndarray]:
        going, padded = np.zeros((width, self._quest.num_levels), bool), np.resize(rows, width)
        going[: len(rows)] = self._found.stopping_time[seats[rows]] == 0
        return seats[padded], _rows(pool, padded), going

    def _record(self, outcome: Outcome, seats: np.ndarray, t: int, reached: int) -> np.ndarray:
        """Store a batch's outcomes, and return the places of its runs that go on."""
        for place, level in np.argwhere(outcome.fault)[:1]:
            quest, run = divmod(int(seats[place]), self._study.num_runs)
            when = f"in round {outcome.stopping_time[place, level]}"
            raise fault_error(self._names[quest], run, when, int(outcome.fault[place, level]))
        places, levels = np.nonzero(outcome.stopping_time)
        for whole, part in zip(*map(jax.tree.leaves, (self._found, outcome)), strict=True):
            whole[seats[places], levels] = part[places, levels]
        left, width = np.flatnonzero((self._found.stopping_time[seats] == 0).any(1)), len(outcome.fault)
        self._cost[seats[0]] += width * (reached - t)
        if 2 * len(seats) < width:
            self._idle += (width - len(seats)) * (reached - t)
        self._report(len(left) * (reached - t) + (len(seats) - len(left)) * (int(self._quest.horizon) - t))
        return left

    def _grow(self, pool: Pool, seats: np.ndarray, t: int) -> None:
        """Finish these runs with longer histories, as many at a time as fit."""
        assert self._most_room is not None
        room = min(t * _GROWTH, self._most_room)
        size = max(_POOL_BYTES // self._per_run(room), 1)
        widest = max(min(size, 2 * len(seats)) // self._study.team.size, 1)
        self._widths.setdefault(room, [_power_of_four(min(widest, self._width))])
        (like,) = jax.eval_shape(start_pool, self._lineup_with(room), seats[:1])

        def padded(leaf: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
            return np.pad(leaf, [(0, new - old) for old, new in zip(leaf.shape, shape, strict=True)]) if shape else leaf

        for first in range(0, len(seats), size):
            part = _rows(pool, rows := np.arange(first, min(first + size, len(seats))))
            own = [padded(old, (len(rows), *new.shape[1:])) for old, new in zip(part.own, like.own, strict=True)]
            shared = [padded(old, new.shape) for old, new in zip(part.shared, like.shared, strict=True)]
            self._finish(room, dataclasses.replace(like, own=own, shared=shared), seats[rows], t)


def _power_of_four(limit: int) -> int:
    """The largest within the limit."""
    return 4 ** ((limit.bit_length() - 1) // 2)


def _rows(pool: Pool, rows: Any) -> Pool:
    return dataclasses.replace(pool, own=[leaf[rows] for leaf in pool.own])


def _joined(pools: list[Pool]) -> Pool:
    own = [np.concatenate(parts) for parts in zip(*(pool.own for pool in pools), strict=True)]
    return dataclasses.replace(pools[0], own=own)
