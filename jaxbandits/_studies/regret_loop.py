"""The host's side of `simulate`: a few chunks at a time, played in blocks of rounds that it can watch and interrupt."""

import time
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .._execution.chunks import choose_chunk_size
from .._execution.stack import Stack
from .._loop.endings import Ending, as_it_is_now, whole_run
from .._loop.run import Problem, fault_error
from .._numerics.batching import num_bytes
from .._numerics.loops import STRETCH
from .blocks import advance_chunk, is_maskable, start_chunk
from .study import Study

_STOPS_A_BLOCK, _CPU_BYTES_A_BLOCK, _DEVICE_BYTES_A_BLOCK = 64, 2**23, 2**25
_SECONDS_A_BLOCK = 0.25


class RegretLoop:
    """Plays all the runs of some problems of one form, and records them at the rounds in `steps`.

    Attributes:
        recorded_bytes: The size of all that `record=` will keep.
    """

    def __init__(self, steps: np.ndarray, names: Sequence[str], problems: Sequence[Problem], study: Study) -> None:
        self._names, self._problem, self._steps, self._study = names, as_it_is_now(problems[0]), steps, study
        self._stack = Stack.of([self._problem, *problems[1:]], study.key, study.num_runs, study.first_run)
        run_bytes, (self._ending, self._record) = study.sizes(self._problem)
        self._count, record_bytes = len(problems) * study.num_runs, num_bytes(self._record)
        self.recorded_bytes = self._count * len(steps) * record_bytes
        per_run, history = run_bytes + self._stack.own_bytes() + record_bytes, self._problem.bound.keeps_history
        self._width = choose_chunk_size(per_run, history, self._count, study.chunk_size, study.team)
        most = _CPU_BYTES_A_BLOCK if study.team.on_cpu else _DEVICE_BYTES_A_BLOCK
        self._num_stops = int(np.clip(most // (self._width * (4 + record_bytes)), 1, _STOPS_A_BLOCK))
        self._unit = STRETCH if is_maskable(self._problem) and not study.team.on_cpu else 1
        self._span = max(4, self._unit)  # rounds in the next block; it changes no result

    def play(self, report: Callable[[int], None]) -> dict[str, Any]:
        """Every run's regret, pulls, total reward, diagnostics and record. `report` is told of rounds played."""
        study, count, num_steps = self._study, self._count, len(self._steps)

        def blank(shapes: Any, *axes: int) -> Any:
            return jax.tree.map(lambda like: np.zeros((count, *axes, *like.shape), like.dtype), shapes)

        self._found = found = {
            "regret": np.zeros((count, num_steps), jnp.result_type(float)),
            "pulls": blank(self._ending.pulls),
            "reward": np.zeros(count),
            "diagnostics": blank(self._ending.diagnostics),
            "recorded": blank(self._record, num_steps),
        }
        self._journal = study.journal(
            self._names, self._stack, found, lambda: whole_run.trace(self._problem, study.key), self._steps
        )
        left, stack, size = self._journal.restore(), study.team.share(self._stack), study.team.size * self._width
        report((count - len(left)) * int(self._steps[-1]))
        for first in range(0, len(left), size):
            ending = self._play_chunks(stack, ids := left[first : first + size], report)
            found["pulls"][ids], found["reward"][ids] = ending.pulls, ending.earned.astype(float).sum(1)
            for name, values in ending.diagnostics.items():
                found["diagnostics"][name][ids] = values
            self._journal.keep(ids)
        return found

    def _play_chunks(self, stack: Stack, ids: np.ndarray, report: Callable[[int], None]) -> Ending:
        team, steps, journal = self._study.team, self._steps, self._journal

        def rows(scattered: Any) -> Any:
            return jax.tree.map(lambda *parts: np.concatenate(parts)[: len(ids)], *team.gather(scattered))

        chunks = np.resize(ids, (-(-len(ids) // self._width), self._width))  # the surplus repeats, unread
        (batch,) = team.call(start_chunk, (stack,), own := team.scatter(list(chunks)))
        t, states = journal.restore_unfinished(chunks)
        if t:
            batch = team.scatter([team.gather(batch)[0].with_arrays(arrays) for arrays in states])
            report(len(ids) * t)
        done = int(np.searchsorted(steps, t, "right")) if t else 0
        while done < len(steps):
            due = steps[done : done + self._num_stops]
            stops = np.minimum(np.pad(due, (0, self._num_stops - len(due)), "edge"), t + self._span).astype(np.int32)
            reached, began = int((due <= stops[-1]).sum()), time.monotonic()
            shared = stack, np.int32(t), stops, np.int32(reached)
            batch, block, ending = team.call(advance_chunk, shared, own, batch, spent=1)
            (regret, recorded, faults), played, now = rows(block), int(stops[-1]) - t, time.monotonic()
            if not np.isfinite(regret[:, -1]).all():
                stop, row = np.argwhere(~np.isfinite(regret.T))[0]
                problem, run = self._stack.locate(ids[row])
                raise fault_error(self._names[problem], run, f"by round {stops[stop]}", faults[row])
            kept = self._found["regret"], self._found["recorded"]
            for whole, part in zip(jax.tree.leaves(kept), jax.tree.leaves((regret, recorded)), strict=True):
                whole[ids, done : done + reached] = part[:, :reached]
            report(len(ids) * played)
            t, done = t + played, done + reached
            span = min(played * _SECONDS_A_BLOCK / max(now - began, 1e-6), 16 * self._span, steps[-1] + self._unit - 1)
            self._span = int(team.least(max(int(span) // self._unit, 1) * self._unit))
            if done < len(steps) and journal.due():
                journal.keep_unfinished(chunks, t, [part.arrays for part in team.gather(batch)[: len(chunks)]])
        return rows(ending)
