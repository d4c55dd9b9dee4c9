"""Playing a study's problems, a batch of like ones at a time."""

from collections.abc import Callable, Iterator, Sequence
from operator import itemgetter
from typing import Any, Protocol, TypeVar

import jax

from .._execution.progress import progress_bar
from .._loop.run import Problem
from .setup import check_result_size
from .study import Study


class _Playable(Protocol):
    recorded_bytes: int

    def play(self, report: Callable[[int], None]) -> Any: ...


_Loop = TypeVar("_Loop", bound=_Playable)


def play_in_batches(
    study: Study,
    names: Sequence[str],
    problems: Sequence[Problem],
    make_loop: Callable[[list[str], list[Problem], Study], _Loop],
    result_bytes: int,
) -> Iterator[tuple[int, Any, _Loop]]:
    """Each problem's number, its rows of what its loop found, and that loop. Every loop is built before any plays."""
    batches, runs = study.batches(fitted := study.fitted(problems)), study.num_runs
    loops = [make_loop([names[i] for i in batch], [fitted[i] for i in batch], study) for batch in batches]
    check_result_size(result_bytes + sum(loop.recorded_bytes for loop in loops))
    for batch, loop in zip(batches, loops, strict=True):
        title = names[batch[0]] if len(batch) == 1 else f"{len(batch):,} points"
        with progress_bar(title, len(batch) * runs * int(problems[batch[0]].bound.horizon), study.progress) as report:
            found = loop.play(report)
        for place, index in enumerate(batch):
            yield index, jax.tree.map(itemgetter(slice(place * runs, (place + 1) * runs)), found), loop
