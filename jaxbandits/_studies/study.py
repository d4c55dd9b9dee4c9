"""What `simulate`, `identify`, `compare` and `sweep` have in common: what is played, how often, and where."""

import os
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import numpyro
from jaxtyping import PRNGKeyArray

from .._core.checks import as_key, whole_number
from .._execution.devices import Devices, Team, choose_team
from .._execution.journal import Journal
from .._execution.program_cache import cached
from .._execution.stack import Stack, form_of
from .._loop.endings import whole_run
from .._loop.record import Record, RecordFunction, as_record
from .._loop.run import Problem
from .._numerics.batching import num_bytes
from .._programs.pinning import pinned
from .._results.settings import describe
from .._version import __version__
from ..envs.base import Env, task_of
from .setup import MAX_RUNS, for_accelerator

Folder = str | os.PathLike[str] | None


class Case(NamedTuple):
    """A policy or a strategy, and what it plays."""

    name: str
    env: Env
    player: Any

    def pinned(self) -> "Case":
        """With its models as they are now."""
        task = task_of(env := pinned(self.env))
        return Case(self.name, env, pinned(self.player, task.num_arms, task.num_features))


@dataclass(frozen=True)
class Study:
    """Checked options. With `batched`, cases that differ only in their numbers are played as one batch."""

    num_runs: int
    key: PRNGKeyArray
    chunk_size: int | None
    team: Team
    folder: Path | None
    progress: bool | None
    record: Record | None = None
    batched: bool = False
    first_run: int = 0

    def fitted(self, problems: Sequence[Problem]) -> list[Problem]:
        """The problems, in the form in which the team plays them."""
        return list(problems if self.team.on_cpu else map(for_accelerator, problems))

    def batches(self, problems: Sequence[Problem]) -> list[list[int]]:
        """The numbers of the problems in each batch."""
        groups: dict[Hashable, list[int]] = {}
        for index, problem in enumerate(problems):
            form = (form_of(problem), int(problem.bound.horizon)) if self.batched else index
            groups.setdefault(form, []).append(index)
        return list(groups.values())

    def sizes(self, problem: Problem) -> tuple[int, Any]:
        """The bytes of one run's state, and the shapes of what is read from it."""
        return cached(_sizes, (problem, self.key), self.team.device, lambda: _sizes(problem, self.key))

    def journal(
        self, names: Sequence[str], stack: Stack, found: Any, program: Callable[[], Any], *inputs: Any
    ) -> Journal:
        return Journal(self.folder, self.team, self.chunk_size, names, stack, found, program, *inputs)


def _sizes(problem: Problem, key: PRNGKeyArray) -> tuple[int, Any]:
    run, found = whole_run.eval_shape(problem, key)
    return num_bytes(run), found


def make_study(
    num_runs: int,
    seed: int | PRNGKeyArray,
    chunk_size: int | None,
    devices: Devices,
    resume: Folder,
    progress: bool | None,
    record: RecordFunction | None = None,
    batched: bool = False,
) -> Study:
    if resume is not None and not isinstance(resume, str | os.PathLike):
        raise TypeError(f"resume must be the path of a folder to keep finished runs in, not {resume!r}.")
    folder = None if resume is None else Path(resume)
    if folder is not None and folder.exists() and not folder.is_dir():
        raise ValueError(f"resume is {folder}, which is a file; name a folder to keep finished runs in.")
    size = None if chunk_size is None else whole_number("chunk_size", chunk_size)
    count = whole_number("num_runs", num_runs, high=MAX_RUNS)
    return Study(count, as_key(seed), size, choose_team(devices), folder, progress, as_record(record), batched)


def study_settings(env: Env, policy: Any, horizon: int, study: Study) -> dict[str, Any]:
    key = study.key
    kind, data = str(jax.random.key_impl(key)), np.asarray(jax.random.key_data(key)).tolist()
    return {
        "env": describe(env),
        "policy": describe(policy),
        "horizon": horizon,
        "num_runs": study.num_runs,
        "seed": data[0] * 2**32 + data[1] if kind == "threefry2x32" else {"impl": kind, "key_data": data},
        "precision": str(jax.numpy.result_type(float)),
        "backend": study.team.device.platform,
        "versions": {"jaxbandits": __version__, "jax": jax.__version__, "numpyro": numpyro.__version__},
    }
