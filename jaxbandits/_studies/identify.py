"""Identification studies: checking one, playing it, and collecting its results."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any, cast

import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from .._core.checks import check_top, depth_of_caller, flag, whole_number
from .._core.levels import MAX_PULLS, at_level, levels_in, num_levels
from .._execution.devices import Devices
from .._loop.bind import Bound
from .._loop.endings import Outcome
from .._loop.record import RecordFunction
from .._loop.run import Problem
from .._results.identification import Identification, Identifications
from .._results.settings import describe
from ..bounds.problem import bounded_means
from ..envs.base import Env, known_family
from ..inference.diagnostics import warn_of_trouble
from ..questions import Best
from ..stopping.base import StoppingRule, guarantee_of, level_of
from ..strategies.strategy import Strategy
from .batches import play_in_batches
from .identification_loop import IdentificationLoop
from .precision import check_fixed_gaps
from .setup import check_result_size, make_problem
from .study import Case, Folder, Study, make_study, study_settings
from .theory import theory_of
from .ties import fixed_means, refuse_boundary, refuse_ties

_DEFAULT_MAX_STEPS = 1_000_000


class UnfinishedWarning(UserWarning):
    """Some runs reached `max_steps` before their stopping rule was met."""


def identify(
    env: Env,
    strategy: Strategy,
    *,
    num_runs: int = 1024,
    max_steps: int | None = None,
    seed: int | PRNGKeyArray = 0,
    allow_ties: bool = False,
    chunk_size: int | None = None,
    devices: Devices = None,
    resume: Folder = None,
    progress: bool | None = None,
    record: RecordFunction | None = None,
) -> Any:
    """Play independent runs of a strategy until each stops, and record when, and with what answer.

    Args:
        env: Arms whose means stay the same through a run, or `Switching` ones, which void any guarantee. Under
            `Delayed`, a run's answer uses the rewards that have arrived, and its stopping time counts every pull.
        strategy: One from `jb.strategies`, or a `jb.Strategy`.
        num_runs: The number of runs. Run i gets the same draws however many there are.
        max_steps: The pulls after which a run is left unfinished. By default it is the budget, or else a million.
        seed: An int or a JAX key.
        allow_ties: Whether to play arms that tie for the last place in the answer, on which a sound rule may never
            stop. Any of them is then correct.
        chunk_size: The most runs that are played side by side. It changes speed and memory, but no draw.
        devices: "all", a number, or a list from `jax.devices()`, to shard the runs over. By default they are played on
            JAX's default device, which for a CPU is all its cores.
        resume: A folder to keep the work in. The same call then goes on from where it was stopped.
        progress: Whether to show a progress bar on standard error. By default, only in a terminal or notebook.
        record: A function of `(state, round)` that returns arrays, such as in a dict. It sees the policy's state once,
            when a run stops. The result's `recorded` has its arrays as `[runs, ...]`.

    Returns:
        An `Identification`; or for a list of delta or of budgets, `Identifications`, with one for each.

    Examples:
        >>> import jaxbandits as jb
        >>> strategy = jb.strategies.track_and_stop(jb.families.Bernoulli(), delta=0.1)
        >>> found = jb.identify(jb.envs.Bernoulli([0.2, 0.8]), strategy, num_runs=64)
        >>> found.guarantee, found.answer.shape
        ('proven', (64, 1))
    """
    study = make_study(num_runs, seed, chunk_size, devices, resume, progress, record)
    (found,) = identify_all([Case(as_strategy(strategy).name, env, strategy)], study, max_steps, allow_ties)
    return Identifications({each.level: each for each in found}) if has_list(strategy) else found[0]


def as_strategy(strategy: Any) -> Strategy:
    if not isinstance(strategy, Strategy):
        fix = "use jb.compare for several" if isinstance(strategy, Mapping) else "pass jb.Strategy(policy, stop)"
        raise TypeError(f"strategy must be a strategy, not a {type(strategy).__name__}; {fix}.")
    return strategy


def has_list(strategy: Strategy) -> bool:
    """Whether it was given a list of levels."""
    return bool(num_levels(strategy.stop))


def identify_all(
    cases: Sequence[Case], study: Study, max_steps: int | None, allow_ties: bool
) -> list[list[Identification]]:
    """Check every case, and then play each. A case has a result for each of its levels."""
    cases, allow_ties = [case.pinned() for case in cases], flag("allow_ties", allow_ties)
    parts = [(case, part) for case in cases for part in _sharing_runs(as_strategy(case.player))]
    problems = [_make_problem(case.env, part, max_steps, allow_ties, study.record) for case, part in parts]
    size = (
        4
        * study.num_runs
        * sum(
            max(num_levels(part.stop), 1)
            * (problem.bound.task.num_arms + (part.stop._question._size or problem.bound.task.num_arms) + 4)
            for (_, part), problem in zip(parts, problems, strict=True)
        )
    )
    check_result_size(size)
    names, results = [case.name for case, _ in parts], {}
    for index, rows, loop in play_in_batches(study, names, problems, IdentificationLoop, size):
        results[index] = _results(*parts[index], problems[index].bound, rows, loop.rounds_played, study)
    _warn([found for levels in results.values() for found in levels])
    by_case: dict[int, list[Identification]] = {id(case): [] for case in cases}
    for index, (case, _) in enumerate(parts):
        by_case[id(case)] += results[index]
    return list(by_case.values())


def _results(
    case: Case, strategy: Strategy, bound: Bound, outcome: Outcome, rounds_played: int, study: Study
) -> list[Identification]:
    results = []
    for index in range(outcome.stopped.shape[1]):
        single = at_level(strategy, index)
        settings = study_settings(case.env, single.policy, int(bound.horizon), study)
        settings |= {"max_steps": settings.pop("horizon"), "stop": describe(single.stop)}
        settings |= {} if single.stop._asks_best else {"question": str(single.stop._question)}
        arrays = jax.tree.map(lambda array, index=index: np.ascontiguousarray(array[:, index]), outcome._asdict())
        del arrays["fault"]
        theory = theory_of(case.env, at_level(bound, index), arrays["pulls"])
        results.append(Identification(case.name, **arrays, **theory, rounds_played=rounds_played, settings=settings))
    return results


def _sharing_runs(strategy: Strategy) -> list[Strategy]:
    """The strategy, or one for each level where the pulls depend on the level."""
    count, own = num_levels(strategy.stop), num_levels(strategy.policy)
    if own and not (count and np.array_equal(levels_in(strategy.policy)[0].values, levels_in(strategy.stop)[0].values)):
        raise ValueError("The policy has a list of delta; give the stopping rule the same list, or the policy one.")
    steers = strategy.stop._closes_arms
    return [at_level(strategy, index) for index in range(count)] if count and (own or steers) else [strategy]


def _make_problem(env: Env, strategy: Strategy, max_steps: int | None, allow_ties: bool, record: Any) -> Problem:
    stop = strategy.stop
    budget = max((int(levels.values.max()) for levels in levels_in(stop) if levels.name == "budget"), default=0)
    limit = whole_number(
        "max_steps", (budget or _DEFAULT_MAX_STEPS) if max_steps is None else max_steps, high=MAX_PULLS
    )
    if limit < budget:
        raise ValueError(f"max_steps is {limit:,}, so no run would reach its budget of {budget:,}; leave it out.")
    problem = make_problem(env, strategy.policy, budget or limit, stop, record=record)
    stop, doubt = cast(StoppingRule, problem.bound.stop), problem.bound.doubt
    if stop._asks_best:
        check_top(cast(Best, stop._question).top, problem.bound.task.num_arms)
    if (arrivals := env._arrivals) is not None:
        stop._check_arrivals(arrivals)
    guarantee_of(stop, known_family(env), problem.bound.policy.adaptive)  # to raise now, and not after the runs
    level_of(at_level(stop, 0))
    means = fixed_means(env)
    if means is not None and stop.needs_gap and not allow_ties:
        (refuse_ties if stop._asks_best else refuse_boundary)(means, stop._question)  # type: ignore[arg-type]
    for family in (stop._assumed_family, problem.bound.policy._assumed_family):
        if family is not None and means is not None:
            family._vet_means(means)
    bounded_means(env)  # to raise now, too
    check_fixed_gaps(env, budget or limit)
    if doubt is not None:
        warnings.warn(doubt.note, stacklevel=depth_of_caller())
    return problem


def _warn(results: Any) -> None:
    warn_of_trouble({f"The posterior of {found.label}": found.diagnostics for found in results})
    if late := [
        f"{(~found.stopped).sum():,} of {len(found.stopped):,} runs of {found.label}"
        for found in results
        if not found.stopped.all()
    ]:
        warnings.warn(
            f"{', and '.join(late)} had not stopped at the limit on steps, so their mean stopping time is unknown; "
            "raise the limit, or give the rule an epsilon.",
            UnfinishedWarning,
            depth_of_caller(),
        )
