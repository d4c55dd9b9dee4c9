"""Regret studies."""

from collections.abc import Sequence
from functools import partial

from jaxtyping import PRNGKeyArray

from .._core.checks import ArrayLike, whole_number
from .._core.levels import MAX_PULLS
from .._execution.devices import Devices
from .._loop.record import RecordFunction
from .._results.regret import Result
from ..envs.base import Env, task_of
from ..inference.diagnostics import warn_of_trouble
from ..policies.base import Policy
from .batches import play_in_batches
from .precision import check_drawn_gaps
from .regret_loop import RegretLoop
from .setup import check_result_size, checkpoint_steps, make_problem
from .study import Case, Folder, Study, make_study, study_settings


def simulate(
    env: Env,
    policy: Policy,
    *,
    horizon: int,
    num_runs: int = 1024,
    seed: int | PRNGKeyArray = 0,
    discount: float | None = None,
    checkpoints: int | ArrayLike | None = None,
    chunk_size: int | None = None,
    devices: Devices = None,
    resume: Folder = None,
    progress: bool | None = None,
    record: RecordFunction | None = None,
) -> Result:
    """Play independent runs of a policy, and record their regret.

    Regret adds up the gap between the best expected reward and the chosen action's, not noisy rewards.

    Args:
        env: The environment: one from `jb.envs`, or your own `Env`.
        policy: The policy: one from `jb.policies`, or your own `Policy`.
        horizon: The rounds in a run, at most 2e9.
        num_runs: The number of runs. Run i gets the same draws however many there are.
        seed: An int or a JAX key.
        discount: If given, the regret of round t counts discount**(t - 1).
        checkpoints: The rounds at which to record regret, or how many evenly spaced ones. The horizon is
            always one. The default is up to 100, half of them log-spaced.
        chunk_size: How many runs are played side by side. It changes speed and memory, but no draw.
        devices: "all", a number, or a list from `jax.devices()`, to shard the runs over. By default they are played on
            JAX's default device, which for a CPU is all its cores.
        resume: A folder to keep the work in. The same call then goes on from where it was stopped.
        progress: Whether to show a progress bar on standard error. By default, only in a terminal or notebook.
        record: A function of `(state, round)` that returns arrays, such as in a dict. It sees the policy's state after
            the reward of each checkpoint. The result's `recorded` has its arrays as `[runs, checkpoints, ...]`.

    Raises:
        FloatingPointError: If a score, a mean or a reward turns out NaN during a run.

    Examples:
        >>> import jaxbandits as jb
        >>> policy = jb.policies.ThompsonSampling(jb.models.beta_bernoulli)
        >>> result = jb.simulate(jb.envs.Bernoulli([0.2, 0.5]), policy, horizon=100, num_runs=64)
        >>> result.regret.shape, result.pulls.shape
        ((64, 100), (64, 2))
    """
    study = make_study(num_runs, seed, chunk_size, devices, resume, progress, record)
    return simulate_all([Case(type(policy).__name__, env, policy)], study, horizon, discount, checkpoints)[0]


def simulate_all(
    cases: Sequence[Case], study: Study, horizon: int, discount: float | None, checkpoints: int | ArrayLike | None
) -> list[Result]:
    """Check every case, and then play each."""
    horizon, num_runs = whole_number("horizon", horizon, high=MAX_PULLS), study.num_runs
    steps, cases = checkpoint_steps(checkpoints, horizon), [case.pinned() for case in cases]
    size = 4 * num_runs * sum(task_of(case.env).num_arms + len(steps) + 1 for case in cases)
    check_result_size(size)
    problems = [make_problem(case.env, case.player, horizon, None, discount, study.record) for case in cases]
    names, results = [case.name for case in cases], {}
    for index, arrays, _ in play_in_batches(study, names, problems, partial(RegretLoop, steps), size):
        settings = study_settings(problems[index].env, problems[index].bound.policy, horizon, study)
        settings["discount"] = 1.0 if discount is None else float(discount)
        results[index] = Result(names[index], steps, settings=settings, **arrays)
        check_drawn_gaps(cases[index].env, horizon, arrays["reward"], arrays["regret"][:, -1])
    warn_of_trouble({f"The posterior of {found.name}": found.diagnostics for found in results.values()})
    return [results[index] for index in range(len(cases))]
