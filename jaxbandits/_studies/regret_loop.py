"""The host's side of `simulate`: a wave of chunks at a time, each played in blocks that it can watch and interrupt."""

import time
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, UInt32

from .._execution.chunks import choose_chunk_size, state_bytes
from .._execution.journal import Journal
from .._execution.lineup import Lineup, is_key
from .._loop.run import Batch, Ending, Game, advance, begin, conclude, fault_error, start, whole_run
from .study import Study

_STOPS_A_BLOCK, _RECORDS_A_BLOCK = 64, 2**21
_SECONDS_A_BLOCK = 0.25


def start_chunk(lineup: Lineup, seats: UInt32[Array, "runs"]) -> tuple[Batch]:
    game, axes = lineup.games(seats)
    return (start(game, lineup.keys(seats), axes),)


def advance_chunk(lineup: Lineup, stops: Int[Array, "C"], seats: Array, batch: Batch) -> tuple[Batch, Array, Array]:
    game, axes = lineup.games(seats)
    batch, regret = advance(game, batch, stops, axes)
    return batch, regret.T, batch.runs.fault


def conclude_chunk(lineup: Lineup, seats: Array, batch: Batch) -> tuple[Ending]:
    game, axes = lineup.games(seats)
    return (conclude(game, batch, axes),)


def _as_arrays(batch: Batch) -> tuple[list[Array]]:
    return ([jax.random.key_data(leaf) if is_key(leaf) else leaf for leaf in jax.tree.leaves(batch)],)


def _from_arrays(like: Batch, arrays: list[Array]) -> tuple[Batch]:
    leaves, structure = jax.tree.flatten(like)
    typed = [
        jax.random.wrap_key_data(array, impl=jax.random.key_impl(leaf)) if is_key(leaf) else array
        for leaf, array in zip(leaves, arrays, strict=True)
    ]
    return (jax.tree.unflatten(structure, typed),)


class Waves:
    """Plays all the runs of some games of one form."""

    def __init__(self, names: Sequence[str], games: Sequence[Game], steps: np.ndarray, study: Study) -> None:
        games = [games[0].as_it_is_now(), *games[1:]]  # a lineup has the form of its first
        self._names, self._game, self._steps, self._study = names, games[0], steps, study
        self._lineup = Lineup.of(games, study.key, study.num_runs)
        per_run, history = state_bytes(begin, games[0]) + self._lineup.own_bytes(), games[0].task.max_rounds is not None
        self._width = choose_chunk_size(per_run, history, len(games) * study.num_runs, study.chunk_size, study.team)
        self._span = 4  # rounds in the next block; it changes no result

    def play(self, report: Callable[[int], None]) -> dict[str, Any]:
        """Every seat's regret, pulls, total reward and diagnostics. `report` is told of rounds played."""
        team, count = self._study.team, len(self._names) * self._study.num_runs
        like = whole_run.eval_shape(self._game, self._study.key)[1]
        found: dict[str, Any] = {
            "regret": np.zeros((count, len(self._steps)), jnp.result_type(float)),
            "pulls": np.zeros((count, self._game.task.num_arms), np.int32),
            "reward": np.zeros(count),
            "diagnostics": jax.tree.map(lambda leaf: np.zeros((count, *leaf.shape), leaf.dtype), like.diagnostics),
        }
        journal = Journal(
            self._study.folder,
            team,
            self._study.chunk_size,
            self._names,
            self._lineup,
            found,
            lambda: whole_run.trace(self._game, self._study.key),
            self._steps,
        )
        left, lineup = journal.restore(), team.share(self._lineup)
        report((count - len(left)) * int(self._steps[-1]))
        for first in range(0, len(left), team.size * self._width):
            seats = left[first : first + team.size * self._width]
            chunks = np.resize(seats, (-(-len(seats) // self._width), self._width))  # the surplus repeats, unread
            ending = self._play_wave(lineup, seats, chunks, found["regret"], journal, report)
            found["pulls"][seats], found["reward"][seats] = ending.pulls, ending.earned.astype(float).sum(1)
            for name, values in ending.diagnostics.items():
                found["diagnostics"][name][seats] = values
            journal.keep(seats)
        return found

    def _play_wave(
        self,
        lineup: Lineup,
        seats: np.ndarray,
        chunks: np.ndarray,
        regret: np.ndarray,
        journal: Journal,
        report: Callable[[int], None],
    ) -> Ending:
        team, steps = self._study.team, self._steps

        def rows(scattered: Any) -> Any:
            return jax.tree.map(lambda *parts: np.concatenate(parts)[: len(seats)], *team.gather(scattered))

        own = team.scatter(list(chunks))
        (batch,) = team.call(start_chunk, (lineup,), own)
        t, states = journal.restore_unfinished(chunks)
        if t:
            (batch,) = team.call(_from_arrays, (), batch, team.scatter(states))
            report(len(seats) * t)
        size = int(np.clip(_RECORDS_A_BLOCK // self._width, 1, _STOPS_A_BLOCK))
        while (recorded := int(np.searchsorted(steps, t, "right"))) < len(steps):
            due = steps[recorded : recorded + size]
            stops = np.minimum(np.pad(due, (0, size - len(due)), "edge"), t + self._span).astype(np.int32)
            began = time.monotonic()
            batch, at_stops, faults = team.call(advance_chunk, (lineup, stops), own, batch)
            block, played, now = rows(at_stops), int(stops[-1]) - t, time.monotonic()
            if not np.isfinite(block[:, -1]).all():
                stop, row = np.argwhere(~np.isfinite(block.T))[0]
                game, run = divmod(int(seats[row]), self._study.num_runs)
                raise fault_error(self._names[game], run, f"by round {stops[stop]}", rows(faults)[row])
            reached = int((due <= stops[-1]).sum())
            regret[seats, recorded : recorded + reached] = block[:, :reached]
            report(len(seats) * played)
            t += played
            span = min(played * _SECONDS_A_BLOCK / max(now - began, 1e-6), 16 * self._span, steps[-1])
            self._span = int(team.least(max(int(span), 1)))
            if journal.due():
                journal.keep_unfinished(chunks, t, team.gather(team.call(_as_arrays, (), batch)[0])[: len(chunks)])
        return rows(team.call(conclude_chunk, (lineup,), own, batch)[0])
