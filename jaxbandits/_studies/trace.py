"""One run, looked at from the inside."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray
from scipy import special

from .._core.checks import ArrayLike, as_key, real_array, require, whole_number
from .._loop.run import Batch, Game, Run, advance, conclude, fault_error, pull, start
from .._numerics.batching import jit_loop
from .._numerics.compiled import Compiled
from .._results.figures import Destination
from .._results.trace_plot import plot_traces
from ..envs.base import Env
from ..families import Family
from ..families.evidence import observed_arms
from ..inference.diagnostics import warn_of_trouble
from ..policies.base import Policy
from .setup import MAX_RUNS, check_result_size, checkpoint_steps, make_game

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_ROUNDS_A_BLOCK = 4096  # for Ctrl-C

_start, _conclude = Compiled(start), Compiled(conclude)


@dataclass(frozen=True, eq=False)
class Trace:
    """What a policy knew at the start of some rounds of one run. Each array is `[C, K]` unless noted.

    Attributes:
        name: The policy's.
        steps: `[C]`, the rounds.
        means: The true expected rewards.
        estimate: The posterior means, or for a policy with no posterior the empirical ones.
        low: With `high`, the interval around each. It is NaN where there is no posterior and no family.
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
        """Plot the intervals, indices and pulls of up to seven arms, the most pulled. `names` has one for each arm."""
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
        env: What is played.
        policy: Who plays it.
        horizon: The rounds in the run.
        seed: That of the study.
        run: Which of its runs.
        checkpoints: As for `simulate`. By default, every round up to a horizon of 500, and otherwise about 500.
        level: Of the posterior's central interval. A policy with no posterior gets the likelihood-ratio interval of its
            family or the environment's, which holds about as often at a fixed, large number of pulls.

    Examples:
        >>> import jaxbandits as jb
        >>> found = jb.trace(jb.envs.Bernoulli([0.2, 0.5]), jb.policies.UCB1(), horizon=50)
        >>> found.index.shape, int(found.pulls[-1].sum())
        ((50, 2), 50)
    """
    require(
        "level", coverage := real_array("level", level, (0,), "one number"), lambda v: (v > 0) & (v < 1), "in (0, 1)"
    )
    key, number = as_key(seed), whole_number("run", run, 0, MAX_RUNS - 1)
    game = make_game(env, policy, horizon).as_it_is_now()
    steps = checkpoint_steps(checkpoints, int(horizon), default=500)
    check_result_size(len(steps), 6 * game.task.num_arms, 0, 1)
    own = getattr(policy, "family", None)
    family, name = own if isinstance(own, Family) else env.family(), type(policy).__name__
    batch, t, rows = _start(game, jax.random.fold_in(key, number)[None]), 0, []
    for step in steps.tolist():
        for stop in (*range(t + _ROUNDS_A_BLOCK, step - 1, _ROUNDS_A_BLOCK), step - 1, step):
            if stop == step:
                rows.append(jax.device_get(_look(game, batch, family, special.ndtri((1 + coverage) / 2))))
            batch, regret = jit_loop(advance, jax.default_backend())(game, batch, np.array([stop], np.int32))
            if not np.isfinite(regret).all():
                raise fault_error(name, number, f"by round {stop}", int(batch.runs.fault[0]))
        t = step
    warn_of_trouble({f"The posterior of {name}": jax.device_get(_conclude(game, batch)).diagnostics})
    arrays = jax.tree.map(lambda *parts: np.concatenate(parts), *rows)
    kind = "posterior" if game.policy.posterior(batch.runs.state) is not None else family and "likelihood-ratio"
    interval = f"{100 * coverage:g}% {kind} interval" if kind else "no interval"
    return Trace(name, steps, interval=interval, **arrays)


@Compiled
def _look(game: Game, batch: Batch, family: Family | None, z: Array) -> dict[str, Array]:
    """The round that comes next."""

    def of_run(run: Run) -> dict[str, Array]:
        after, pulled = pull(game, run, batch.t + 1, show_indices=True)
        x, estimate = pulled.offer.x, jnp.where(run.tally.observed > 0, run.tally.means, jnp.nan)
        low = high = jnp.nan * estimate
        if (posterior := game.policy.posterior(run.state)) is not None:
            estimate, low, high = posterior.expected(x), posterior.quantile(-z, x), posterior.quantile(z, x)
        elif family is not None:
            low, high = (
                family._either_limit(*observed_arms(family, run.tally)[1:], z * z / 2, up) for up in (False, True)
            )
        seen = {"means": pulled.offer.means, "estimate": estimate, "low": low, "high": high}
        return seen | {"index": jnp.asarray(pulled.indices, float), "arm": pulled.arm, "pulls": after.tally.pulls}

    return jax.vmap(of_run, (batch.axes,))(batch.runs)
