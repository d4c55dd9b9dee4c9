"""Keeping a long study's work in a folder, so that it can resume."""

import hashlib
import time
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from .._core.archive import read_archive, write_archive
from .._core.checks import depth_of_caller, is_key
from .._version import __version__
from .devices import Team
from .stack import Stack

_UNFINISHED = "unfinished"
_SECONDS_BETWEEN = 10.0  # copies of unfinished work; or 20 times as long as one takes


class Journal:
    """The files of one batch. Without a folder, it keeps nothing.

    Their names hold a hash of the traced program and of all its inputs, so that runs of edited code are
    never taken for these.

    Args:
        found: Arrays with a row for each run, which the caller fills.
        program: Traces one whole run.
    """

    def __init__(
        self,
        folder: Path | None,
        team: Team,
        chunk_size: int | None,
        names: Sequence[str],
        stack: Stack,
        found: Any,
        program: Callable[[], Any],
        *inputs: Any,
    ) -> None:
        self._folder, self._team, self._found = folder, team, jax.tree.leaves(found)
        self._due_at = time.monotonic() + _SECONDS_BETWEEN
        digest = hashlib.sha256(f"{jax.__version__} {__version__} {stack.differs} {self._folder is None}".encode())
        for leaf in jax.tree.leaves((stack, inputs, len(self._found[0]))):
            digest.update(np.asarray(jax.random.key_data(leaf) if is_key(leaf) else leaf).tobytes())
        self._team.check_same(hashlib.sha256(digest.digest() + str(chunk_size).encode()).digest())
        if self._folder is None:
            return
        digest.update(program().lower().as_text().encode())
        label = hashlib.sha256(repr(list(names)).encode()).hexdigest()[:8]
        self._stem = f"{label}-{digest.hexdigest()[:24]}"
        self._folder.mkdir(parents=True, exist_ok=True)
        if any(self._folder.glob(f"{label}-*.npz")) and not any(self._folder.glob(f"{self._stem}-*.npz")):
            warnings.warn(
                f"{self._folder} holds runs of {names[0]} with other settings, code or versions. They are left alone, "
                "and these start afresh.",
                stacklevel=depth_of_caller(),
            )

    def _path(self, name: object) -> Path:
        assert self._folder is not None
        return self._folder / f"{self._stem}-{name}.npz"

    def _write(self, name: object, ids: np.ndarray, arrays: Sequence[Any]) -> None:
        named = {f"array_{index}": array for index, array in enumerate(arrays)}
        write_archive(self._path(name), {"kind": "chunk"}, {"ids": ids, **named})

    def _read(self, path: Path) -> tuple[np.ndarray, list[np.ndarray]]:
        try:
            arrays = read_archive(path)[1]
        except ValueError as error:
            raise ValueError(f"{path} cannot be read; delete it, and its runs will be played again.") from error
        return arrays.pop("ids"), [arrays[f"array_{index}"] for index in range(len(arrays))]

    def restore(self) -> np.ndarray:
        """Fill in the finished runs, and return the others."""
        done = np.zeros(len(self._found[0]), bool)
        if self._folder is not None:
            for path in self._folder.glob(f"{self._stem}-[0-9]*.npz"):
                ids, arrays = self._read(path)
                for whole, part in zip(self._found, arrays, strict=True):
                    whole[ids] = part
                done[ids] = True
            done = self._team.least(done)
        return np.flatnonzero(~done).astype(np.uint32)

    def keep(self, ids: np.ndarray) -> None:
        """These runs are finished."""
        if self._folder is not None:
            self._write(ids[0], ids, [whole[ids] for whole in self._found])
            self._path(_UNFINISHED).unlink(missing_ok=True)

    def due(self) -> bool:
        """Whether it is time to keep the unfinished work."""
        self._asked_at = time.monotonic()
        return self._folder is not None and bool(self._team.least(self._asked_at > self._due_at))

    def keep_unfinished(self, chunks: np.ndarray, t: int, states: list[list[np.ndarray]]) -> None:
        """The state of each chunk after round t, and what it has found so far."""
        stacked = [np.stack(leaves) for leaves in zip(*states, strict=True)]
        self._write(_UNFINISHED, chunks, [np.array(t), *(whole[chunks] for whole in self._found), *stacked])
        self._due_at = (now := time.monotonic()) + max(_SECONDS_BETWEEN, 20 * (now - self._asked_at))

    def restore_unfinished(self, chunks: np.ndarray) -> tuple[int, list[list[np.ndarray]]]:
        """The round and the states that were kept for just these chunks; or else round 0."""
        if self._folder is None:
            return 0, []
        ids, arrays = self._read(path) if (path := self._path(_UNFINISHED)).exists() else (np.zeros(0), [])
        t = int(arrays[0]) if np.array_equal(ids, chunks) else 0
        if not t and np.isin(ids, chunks).any():
            warnings.warn(
                f"The unfinished runs in {self._folder} were in other chunks, so they start afresh.",
                stacklevel=depth_of_caller(),
            )
        earliest, minus_latest = self._team.least([t, -t])
        if not earliest or earliest != -minus_latest:  # every host must have kept the same round
            return 0, []
        for whole, part in zip(self._found, arrays[1:], strict=False):
            whole[chunks] = part
        return t, [list(leaves) for leaves in zip(*arrays[1 + len(self._found) :], strict=True)]
