"""One run, looked at from the inside."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray
from scipy import special

from .._core.checks import ArrayLike, confidence_level, whole_number
from .._loop.round import decide, round_at
from .._loop.run import Problem, Run, offer_at
from .._results.figures import Destination
from .._results.trace_plot import plot_traces
from ..envs.base import Env, known_family
from ..families.base import Family, as_family
from ..families.evidence import observed_arms
from ..inference.diagnostics import warn_of_trouble
from ..policies.base import Policy
from .regret_loop import RegretLoop
from .setup import MAX_RUNS, check_result_size, checkpoint_steps, make_problem
from .study import make_study

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False)
class Trace:
    """What a policy knew at the start of some rounds of one run. Each array is `[C, K]` unless noted.

    Attributes:
        name: The policy's name.
        steps: `[C]`, the rounds.
        means: The true expected rewards.
        estimate: The posterior means, or for a policy with no posterior the empirical ones.
        low: The lower end of the interval around each estimate. It is NaN where there is no posterior and no family.
        high: Its upper end.
        interval: What kind of interval that is.
        index: What the policy ranked the arms by.
        arm: `[C]`, the arm that it played.
        pulls: Each arm's pulls, that one included.
    """

    name: str
    steps: np.ndarray
    means: np.ndarray
    estimate: np.ndarray
    low: np.ndarray
    high: np.ndarray
    interval: str
    index: np.ndarray
    arm: np.ndarray
    pulls: np.ndarray

    def plot(self, path: Destination = None, *, names: Any = None, log_time: bool = False) -> Figure:
        """Plot the intervals, indices and pulls of up to seven arms, the most pulled.

        Args:
            path: A file to write; its ending picks the format (png, pdf, svg). By default none is written.
            names: A label for each arm. By default they are numbered.
            log_time: Whether to put the rounds on a log scale.
        """
        return plot_traces([self], path, names, log_time)

    def __repr__(self) -> str:
        return f"<Trace of {self.name!r}: {self.pulls.shape[1]:,} arms, {self.steps[-1]:,} rounds>"


def trace(
    env: Env,
    policy: Policy,
    *,
    horizon: int,
    seed: int | PRNGKeyArray = 0,
    run: int = 0,
    checkpoints: int | ArrayLike | None = None,
    level: float = 0.9,
) -> Trace:
    """Replay one run of `simulate`, and record each arm's interval, index and pulls.

    Args:
        env: The environment: one from `jb.envs`, or your own `Env`.
        policy: The policy: one from `jb.policies`, or your own `Policy`.
        horizon: The rounds in the run.
        seed: The seed that `simulate` was given.
        run: The index of the run to replay, from 0.
        checkpoints: As for `simulate`. By default, every round up to a horizon of 500, and otherwise about 500.
        level: Of the posterior's central interval. A policy with no posterior gets the likelihood-ratio interval of its
            family or the environment's, which holds about as often at a fixed, large number of pulls.

    Examples:
        >>> import jaxbandits as jb
        >>> found = jb.trace(jb.envs.Bernoulli([0.2, 0.5]), jb.policies.UCB1(), horizon=50)
        >>> found.index.shape, int(found.pulls[-1].sum())
        ((50, 2), 50)
    """
    coverage = confidence_level(level)
    study = make_study(1, seed, None, None, None, False)
    study = dataclasses.replace(study, first_run=whole_number("run", run, 0, MAX_RUNS - 1))
    problem, name = make_problem(env, policy, horizon), type(policy).__name__
    steps, family = checkpoint_steps(checkpoints, int(horizon), default=500), policy._assumed_family
    if family is None and (family := known_family(env)) is not None:
        as_family(family).check(problem.bound.task.num_arms, env.support())
    problem = dataclasses.replace(problem, record=_NextRound(family, special.ndtri((1 + coverage) / 2)))
    loop = RegretLoop(np.r_[steps - 1, steps[-1]], [name], [problem], study)
    check_result_size(loop.recorded_bytes)
    found = loop.play(lambda rounds: None)
    warn_of_trouble({f"The posterior of {name}": found["diagnostics"]})
    arrays = {name: values[0, :-1] for name, values in found["recorded"].items()}
    kind = "posterior" if arrays.pop("has_posterior")[0] else family and "likelihood-ratio"
    return Trace(name, steps, interval=f"{100 * coverage:g}% {kind} interval" if kind else "no interval", **arrays)


class _NextRound(eqx.Module):
    """Records, after round t, what the policy knows and does in round t + 1."""

    family: Family | None
    z: Array

    def __call__(self, problem: Problem, run: Run, t: Array) -> dict[str, Array]:
        bound, state, offer, z = problem.bound, run.state, offer_at(problem, run, t + 1)[0], self.z
        round = round_at(bound, state, t + 1, offer.x, offer.available)
        after, choice = decide(bound, state, round, with_indices=True)
        estimate = jnp.where(state.tally.observed > 0, state.tally.means, jnp.nan)
        low = high = jnp.nan * estimate
        if (posterior := bound.policy.posterior(state.policy)) is not None:
            estimate = posterior.expected(round.x)
            low, high = posterior.quantile(-z, round.x), posterior.quantile(z, round.x)
        elif self.family is not None:
            arms = observed_arms(self.family, state.tally)
            low, high = (self.family._either_limit(arms.mean, arms.count, z * z / 2, up) for up in (False, True))
        assert choice.indices is not None
        seen = {"means": offer.means, "estimate": estimate, "low": low, "high": high, "index": choice.indices}
        return seen | {"arm": choice.arm, "pulls": after.tally.pulls, "has_posterior": jnp.bool_(posterior is not None)}
