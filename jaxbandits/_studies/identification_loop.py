"""The host's side of `identify`: each core or device keeps a pool of runs, and regroups them in every block."""

import dataclasses
from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any

import jax
import numpy as np

from .._execution.batch import Batch
from .._execution.chunks import check_fits, choose_chunk_size, device_bytes
from .._execution.journal import Journal
from .._execution.stack import Stack
from .._loop.endings import Outcome, as_it_is_now, whole_run
from .._loop.run import Problem, begin_run, fault_error
from .._numerics.batching import num_bytes
from .blocks import identify_pool, start_chunk, start_pool
from .study import Study

FIRST_ROOM, _GROWTH = 4096, 16  # of a history; most runs end long before `max_steps`
_HOST_BYTES, _HOST_RUNS, _DEVICE_RUNS = 2**28, 2**14, 2**19  # of all a CPU's pools together, and of a device's pool
_SMALL_POOL = 2**20  # bytes; a smaller one is no cheaper, and another number of runs would compile again
_WIDEST = 128, 2**15  # on a CPU, and elsewhere; a wider chunk gains little, and idles more while its last runs finish
# A narrower chunk must be compiled, so that waits until a chunk under half full has wasted about as much time:
# this many bytes of state, each played for one round, on a CPU and elsewhere.
_IDLE_BYTES = 2**29, 2**39


@dataclasses.dataclass
class _Pools:
    """Runs that are all at one round. They are dealt out in turn, so that each pool gets like ones."""

    ids: np.ndarray  # [pools, places]; the surplus repeats, unread
    real: np.ndarray  # likewise
    room: int | None
    width: int  # of a chunk
    idle: int = 0  # rounds, in its spare places

    @classmethod
    def dealt(cls, ids: np.ndarray, count: int, size: int, room: int | None, width: int) -> "_Pools":
        places = np.arange(size * count).reshape(size, count).T
        return cls(ids[places % len(ids)], places < len(ids), room, width)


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
        first_bytes, self._shapes = study.sizes(self._problem)
        self._bytes = {self._first_room: first_bytes}  # of a run, by the room in its history
        check_fits(1, self._per_run(self._most_room))  # at its longest
        self._count = len(problems) * study.num_runs
        self.recorded_bytes = self._count * num_bytes(self._shapes.recorded)
        self._width = choose_chunk_size(
            self._per_run(self._first_room), self._history, self._count, study.chunk_size, study.team, _WIDEST
        )

    def _per_run(self, room: int | None) -> int:
        if room not in self._bytes:
            self._bytes[room] = num_bytes(begin_run.eval_shape(_with_room(self._problem, room), self._study.key))
        return self._bytes[room] + self._stack.own_bytes()

    def _stack_with(self, room: int | None) -> Stack:
        return dataclasses.replace(self._shared, stacked=_with_room(self._shared.stacked, room))

    def play(self, report: Callable[[int], None]) -> Outcome:
        """Every run's outcome. `report` is told of progress, out of `max_steps` for each run."""
        study = self._study
        self._report, self._shared = report, study.team.share(self._stack)
        self._found = jax.tree.map(lambda like: np.zeros((self._count, *like.shape), like.dtype), self._shapes)
        self._cost = np.zeros(self._count, np.int64)  # of each group of pools, at its first run
        journal = study.journal(
            self._names, self._stack, (self._found, self._cost), lambda: whole_run.trace(self._problem, study.key)
        )
        left, size = journal.restore(), self._pool_size(self._first_room, self._width, self._count)
        report((self._count - len(left)) * self._horizon)
        for first in range(0, len(left), size * study.team.size):
            self._start(ids := left[first : first + size * study.team.size], size, journal)
            journal.keep(ids)
        return self._found

    @property
    def rounds_played(self) -> int:
        """The rounds that `play` took in all places of all chunks, the idle ones included."""
        return int(self._cost.sum())

    def _budget(self) -> tuple[int, int]:
        """The most bytes and runs of one pool."""
        team = self._study.team
        if team.on_cpu:
            return _HOST_BYTES // team.size, _HOST_RUNS // team.size
        return device_bytes(team, self._history), _DEVICE_RUNS

    def _pool_size(self, room: int | None, width: int, count: int) -> int:
        """A whole number of chunks."""
        per_run, needed = self._per_run(room) + num_bytes(self._shapes), -(-count // (width * self._study.team.size))
        if needed > 1 and not self._history:
            needed = max(1 << (needed - 1).bit_length(), _SMALL_POOL // (per_run * width))
        most_bytes, most_runs = self._budget()
        return width * max(min(needed, most_bytes // (per_run * width), most_runs // width), 1)

    def _dealt(self, ids: np.ndarray, size: int, room: int | None, width: int) -> _Pools:
        return _Pools.dealt(ids, min(self._study.team.size, -(-len(ids) // width)), size, room, width)

    def _start(self, members: np.ndarray, size: int, journal: Journal) -> None:
        team, pools = self._study.team, self._dealt(members, size, self._first_room, self._width)
        chunks = np.int32(-(-pools.real[0].sum() // pools.width)), np.arange(pools.width, dtype=np.int32)
        (batch,) = team.call(start_pool, (self._stack_with(pools.room), *chunks), team.scatter(list(pools.ids)))
        self._cost[members] = 0  # another host may not have kept them
        for whole in jax.tree.leaves(self._found):
            whole[members] = 0
        t, kept = journal.restore_unfinished(pools.ids)
        if t:
            pools.width, pools.idle = kept[0][0].tolist()
            batch = team.scatter([team.gather(batch)[0].with_arrays(arrays[1:]) for arrays in kept])
            num_going = int((self._found.stopping_time[members] == 0).any(1).sum())
            self._report(num_going * t + (len(members) - num_going) * self._horizon)
        self._finish(pools, batch, t, journal)

    def _finish(self, pools: _Pools, batch: Any, t: int, journal: Journal | None = None) -> None:
        team, horizon, room, per_run = self._study.team, self._horizon, pools.room, self._per_run(pools.room)
        stack, ids, members = self._stack_with(room), team.scatter(list(pools.ids)), pools.ids[pools.real]
        outcomes, num_going = self._outcomes_of(pools), int((self._found.stopping_time[members] == 0).any(1).sum())
        longest = int(np.clip(_HOST_BYTES // (per_run * pools.width), 256, 8192))  # for the progress bar
        while num_going and t != room:
            until = min(t + int(np.clip(t // 8, 16 if self._history else 256, longest)), horizon, room or horizon)
            self._narrow(pools, num_going, until - t)
            shared = stack, np.int32(t), np.int32(until), np.arange(pools.width, dtype=np.int32)
            batch, outcomes, tidings = team.call(identify_pool, shared, ids, batch, outcomes, spent=2)
            left, rounds, faulty = np.sum(team.gather(tidings)[: len(pools.ids)], 0).tolist()
            self._cost[members[0]] += pools.width * rounds
            self._report(left * (until - t) + (num_going - left) * (horizon - t))
            t, num_going = until, left
            if faulty:
                break
            if journal is not None and num_going and journal.due():
                self._store(pools, outcomes)
                states = [[np.array([pools.width, pools.idle]), *part.arrays] for part in team.gather(batch)]
                journal.keep_unfinished(pools.ids, t, states[: len(pools.ids)])
        self._store(pools, outcomes)
        if num_going:
            first, *others = team.gather(batch)[: len(pools.ids)]
            going = pools.real & (self._found.stopping_time[pools.ids] == 0).any(-1)
            ahead = [first, *others][going.any(1).argmax()]  # a pool that has finished is at an earlier round
            whole = first.joined(others).with_shared(ahead)
            self._grow(whole.take(np.flatnonzero(going)), pools.ids[going], t)

    def _narrow(self, pools: _Pools, num_going: int, rounds: int) -> None:
        """It does not depend on the number of pools, so neither does any run's rounding."""
        limit = _IDLE_BYTES[not self._study.team.on_cpu] * (8 if self._history else 1)
        if 2 * num_going < pools.width and pools.idle * self._per_run(pools.room) > limit:
            pools.width, pools.idle = _power_of_four(2 * num_going), 0
        if 2 * num_going < pools.width:
            pools.idle += (pools.width - num_going) * rounds

    def _outcomes_of(self, pools: _Pools) -> Any:
        """As they stand. A surplus place counts as ended."""
        found = jax.tree.map(lambda whole: whole[pools.ids], self._found)
        found.stopping_time[~pools.real] = -1
        return self._study.team.scatter([jax.tree.map(itemgetter(place), found) for place in range(len(pools.ids))])

    def _store(self, pools: _Pools, outcomes: Any) -> None:
        for ids, real, found in zip(pools.ids, pools.real, self._study.team.gather(outcomes), strict=False):
            for whole, part in zip(*map(jax.tree.leaves, (self._found, found)), strict=True):
                whole[ids[real]] = part[real]
        for id, level in np.argwhere(self._found.fault)[:1]:
            (problem, run), when = self._stack.locate(id), f"in round {self._found.stopping_time[id, level]}"
            raise fault_error(self._names[problem], run, when, int(self._found.fault[id, level]))

    def _grow(self, batch: Batch, ids: np.ndarray, t: int) -> None:
        """Finish these runs with longer histories, as many at a time as fit."""
        assert self._most_room is not None
        team, room = self._study.team, min(t * _GROWTH, self._most_room)
        widest = min(self._budget()[0] // self._per_run(room), 2 * len(ids) // team.size, self._width)
        width = _power_of_four(max(widest, 1))
        size, (like,) = self._pool_size(room, width, len(ids)), jax.eval_shape(start_chunk, self._stack_with(room), ids)
        for first in range(0, len(ids), size * team.size):
            pools = self._dealt(np.arange(len(ids))[first : first + size * team.size], size, room, width)
            parts = team.scatter([batch.take(rows).padded_like(like) for rows in pools.ids])
            self._finish(dataclasses.replace(pools, ids=ids[pools.ids]), parts, t)


def _power_of_four(limit: int) -> int:
    """The largest within the limit."""
    return 4 ** ((limit.bit_length() - 1) // 2)
