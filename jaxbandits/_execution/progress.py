"""The progress bar."""

import contextlib
from collections.abc import Callable, Iterator
from importlib.util import find_spec

from .._core.text import printable


@contextlib.contextmanager
def progress_bar(name: str, total: int, show: bool | None) -> Iterator[Callable[[int], None]]:
    """Yield a function that reports further rounds played. None shows the bar where someone is watching."""
    from rich import progress
    from rich.console import Console

    console = Console(stderr=True)
    watched = find_spec("ipywidgets") is not None if console.is_jupyter else console.is_terminal
    if not (watched if show is None else show):
        yield lambda rounds: None
        return
    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeRemainingColumn(elapsed_when_finished=True),
    )
    with progress.Progress(*columns, console=console, transient=show is None, redirect_stdout=False) as bar:
        task = bar.add_task(printable(name), total=total)
        yield lambda rounds: bar.advance(task, rounds)
