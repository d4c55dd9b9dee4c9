"""The host's side of `identify`: between blocks of rounds, finished runs leave and the rest are regrouped."""

import dataclasses
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from .._execution.batch import Batch
from .._execution.chunks import check_fits, choose_chunk_size, num_bytes
from .._execution.journal import Journal
from .._execution.stack import Stack
from .._loop.endings import Outcome, as_it_is_now, whole_run
from .._loop.run import Problem, begin_run, fault_error
from .blocks import identify_chunk, start_chunk
from .study import Study

FIRST_ROOM, _GROWTH = 4096, 16  # of a history; most runs end long before `max_steps`
_BATCH_BYTES, _BATCH_RUNS = 2**28, 2**14  # of the runs that are regrouped together
_CPU_WIDTH = 128  # a wider chunk gains little, and idles more while its last runs finish
_DEVICE_WIDTH = 4096  # on an accelerator, a narrower chunk is no faster
# A narrower chunk must be compiled, so that waits until chunks under half full have wasted about as much time:
# this many bytes of state, each played for one round.
_IDLE_BYTES = 2**29


def _with_room(problem: Problem, max_rounds: int | None) -> Problem:
    return dataclasses.replace(problem, bound=problem.bound.with_room(max_rounds))


class IdentificationLoop:
    """Plays all the runs of some problems of one form. No decision here depends on the clock, so a study repeats.

    Attributes:
        recorded_bytes: The size of all that `record=` will keep.
    """

    def __init__(self, names: Sequence[str], problems: Sequence[Problem], study: Study) -> None:
        self._names, self._study, self._horizon = names, study, int(problems[0].bound.horizon)
        self._most_room, self._history = problems[0].bound.task.max_rounds, problems[0].bound.keeps_history
        self._first_room = self._most_room and min(self._most_room, FIRST_ROOM)
        self._problem = as_it_is_now(_with_room(problems[0], self._first_room))
        self._stack = Stack.of([self._problem, *problems[1:]], study.key, study.num_runs)
        self._first_bytes, self._shapes = study.sizes(self._problem)
        check_fits(1, self._per_run(self._most_room))  # at its longest
        self._count = len(problems) * study.num_runs
        self.recorded_bytes = self._count * num_bytes(self._shapes.recorded)
        self._width = choose_chunk_size(
            self._per_run(self._first_room), self._history, self._count, study.chunk_size, study.team, _CPU_WIDTH
        )

    def _per_run(self, room: int | None) -> int:
        if room == self._first_room:
            return self._first_bytes + self._stack.own_bytes()
        run = begin_run.eval_shape(_with_room(self._problem, room), self._study.key)
        return num_bytes(run) + self._stack.own_bytes()

    def _stack_with(self, room: int | None) -> Stack:
        return dataclasses.replace(self._shared, stacked=_with_room(self._shared.stacked, room))

    def play(self, report: Callable[[int], None]) -> tuple[Outcome, int]:
        """Every run's outcome, and the rounds played in all places of all chunks, the idle ones included.

        `report` is told of progress, out of `max_steps` for each run.
        """
        study, room = self._study, self._first_room
        self._report, self._shared = report, study.team.share(self._stack)
        self._found = jax.tree.map(lambda like: np.zeros((self._count, *like.shape), like.dtype), self._shapes)
        self._cost = np.zeros(self._count, np.int64)  # of each chunk, at its first run
        journal = study.journal(
            self._names, self._stack, (self._found, self._cost), lambda: whole_run.trace(self._problem, study.key)
        )
        left, at_once = journal.restore(), study.team.size * self._width
        report((self._count - len(left)) * self._horizon)
        size = at_once * max(min(_BATCH_BYTES // self._per_run(room), _BATCH_RUNS) // at_once, 1)
        for first in range(0, len(left), size):
            self._play_batch(ids := left[first : first + size], journal)
            journal.keep(ids)
        return self._found, int(self._cost.sum())

    def _play_batch(self, members: np.ndarray, journal: Journal) -> None:
        room, width = self._first_room, self._width
        jobs = [(chunk,) for chunk in np.resize(members, (-(-len(members) // width), width))]
        first, *others = (chunk for (chunk,) in self._study.team.map(start_chunk, (self._stack_with(room),), jobs))
        batch, ids = first.joined(others).take(np.arange(len(members))), members
        self._found.stopping_time[ids] = self._cost[ids] = 0  # another host may not have kept them
        self._widths, self._idle = {room: [width]}, 0  # those in use, for each size of history
        t, kept = journal.restore_unfinished(members)
        if t:
            ids, widths, idle, *arrays = kept[0]
            self._widths, self._idle, batch = {room: widths.tolist()}, int(idle), batch.with_arrays(arrays)
            self._report(len(ids) * t + (len(members) - len(ids)) * self._horizon)

        def keep(batch: Batch, ids: np.ndarray, t: int) -> None:
            if journal.due():
                state = [ids, np.array(self._widths[room]), np.array(self._idle), *batch.arrays]
                journal.keep_unfinished(members, t, [state])

        self._finish(room, batch, ids, t, keep)

    def _finish(
        self, room: int | None, batch: Batch, ids: np.ndarray, t: int, keep: Callable[..., None] | None = None
    ) -> None:
        horizon, per_run, stack = self._horizon, self._per_run(room), self._stack_with(room)
        longest = int(np.clip(_BATCH_BYTES // (per_run * self._widths[room][0]), 256, 8192))  # for the progress bar
        while True:
            if t == room:
                return self._grow(batch, ids, t)
            until = min(t + int(np.clip(t // 8, 16 if self._history else 256, longest)), horizon, room or horizon)
            chunks, first = [], 0
            while first < len(ids):
                width = self._choose_width(self._widths[room], len(ids) - first, per_run)
                chunks.append((width, np.arange(first, min(first + width, len(ids)))))
                first += width
            survivors, their_ids = [], []
            for width, alike in itertools.groupby(chunks, lambda chunk: chunk[0]):
                places = [rows for _, rows in alike]
                jobs = [self._job(batch, ids, rows, width) for rows in places]
                played = self._study.team.map(identify_chunk, (stack, np.int32(t), np.int32(until)), jobs)
                for rows, (after, outcome, reached) in zip(places, played, strict=True):
                    if len(left := self._store(outcome, ids[rows], t, int(reached))):
                        survivors.append(after.take(left))
                        their_ids.append(ids[rows][left])
            if not survivors:
                return None
            batch, ids, t = survivors[0].joined(survivors[1:]), np.concatenate(their_ids), until
            if keep is not None:
                keep(batch, ids, t)

    def _choose_width(self, widths: list[int], count: int, per_run: int) -> int:
        """The widest chunk that these runs at least half fill, if there is one."""
        worthwhile = self._study.team.device.platform == "cpu" or widths[-1] > _DEVICE_WIDTH
        if worthwhile and 2 * count < widths[-1] and self._idle * per_run > _IDLE_BYTES * (8 if self._history else 1):
            self._idle = 0
            widths.append(_power_of_four(2 * count))
        return next((width for width in widths if width <= 2 * count), widths[-1])

    def _job(self, batch: Batch, ids: np.ndarray, rows: np.ndarray, width: int) -> tuple[Any, ...]:
        going, padded = np.zeros((width, self._found.stopping_time.shape[1]), bool), np.resize(rows, width)
        going[: len(rows)] = self._found.stopping_time[ids[rows]] == 0
        return ids[padded], batch.take(padded), going

    def _store(self, outcome: Outcome, ids: np.ndarray, t: int, reached: int) -> np.ndarray:
        """Store a chunk's outcomes, and return the places of its runs that go on."""
        for place, level in np.argwhere(outcome.fault)[:1]:
            (problem, run), when = self._stack.locate(ids[place]), f"in round {outcome.stopping_time[place, level]}"
            raise fault_error(self._names[problem], run, when, int(outcome.fault[place, level]))
        places, levels = np.nonzero(outcome.stopping_time)
        for whole, part in zip(*map(jax.tree.leaves, (self._found, outcome)), strict=True):
            whole[ids[places], levels] = part[places, levels]
        left, width = np.flatnonzero((self._found.stopping_time[ids] == 0).any(1)), len(outcome.fault)
        self._cost[ids[0]] += width * (reached - t)
        if 2 * len(ids) < width:
            self._idle += (width - len(ids)) * (reached - t)
        self._report(len(left) * (reached - t) + (len(ids) - len(left)) * (self._horizon - t))
        return left

    def _grow(self, batch: Batch, ids: np.ndarray, t: int) -> None:
        """Finish these runs with longer histories, as many at a time as fit."""
        assert self._most_room is not None
        room = min(t * _GROWTH, self._most_room)
        size = max(_BATCH_BYTES // self._per_run(room), 1)
        widest = max(min(size, 2 * len(ids)) // self._study.team.size, 1)
        self._widths.setdefault(room, [_power_of_four(min(widest, self._width))])
        (like,) = jax.eval_shape(start_chunk, self._stack_with(room), ids[:1])
        for first in range(0, len(ids), size):
            rows = np.arange(first, min(first + size, len(ids)))
            self._finish(room, batch.take(rows).padded_like(like), ids[rows], t)


def _power_of_four(limit: int) -> int:
    """The largest within the limit."""
    return 4 ** ((limit.bit_length() - 1) // 2)
