"""Elimination among linear arms, in phases that each follow an optimal design."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import equinox as eqx
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from .._core.checks import ArrayLike, risks
from .._core.fields import with_fields
from .._core.guarantee import Guarantee
from .._core.levels import MAX_PULLS, Levels
from .._core.round import Round, Tally
from .._core.task import Support, Task
from .._evidence.agreement import misfit
from .._evidence.linear import linear_model
from .._numerics.least_squares import triangle_of, whitened
from .._numerics.serving import only_if
from .._programs.model import Model, as_model
from ..envs.base import Env
from ..families.base import Family
from ..inference.belief import check_belief
from ..inference.fit import as_engine
from .base import StoppingRule

MAX_ARMS = 256

_NUM_STEPS = 200


class _Phase(NamedTuple):
    number: Int[Array, ""]
    alive: Bool[Array, "K"]
    wanted: Int[Array, "K"]
    tally: Tally  # of this phase alone
    means: Float[Array, "K"]  # from the last


class DesignedElimination(StoppingRule):
    """RAGE (Fiez, Jain, Jamieson and Ratliff 2019). It goes with `RoundRobin`.

    Phase r makes ceil(2 4^r rho beta w) pulls of each action, where w is the XY-optimal design for the differences of
    the survivors, rho is its largest variance, and beta is log(2 K^2 r^2 / delta). On that phase's rewards alone, an
    arm then leaves if another beats it by sqrt(2 beta) standard errors.

    Args:
        model: A linear model with Gaussian noise of known sd. Its prior is not used.
        delta: The risk, which is the allowed probability of a wrong answer. A list gives a result for each value.

    Examples:
        >>> import jaxbandits as jb
        >>> stop = jb.stopping.DesignedElimination(jb.models.linear_regression, delta=0.05)
    """

    model: Any
    delta: Levels
    linear: Any = eqx.field(repr=False)
    waits, needs_gap = False, True

    def __init__(self, model: Model | Callable[..., Any], delta: ArrayLike = 0.1) -> None:
        self.model, self.delta, self.linear = as_model(model), Levels("delta", risks(delta)), None
        self.top, self.epsilon = 1, None

    def prepare(self, task: Task, horizon: int) -> Self:
        if task.num_arms > MAX_ARMS:
            raise ValueError(f"RAGE compares all pairs, so it takes at most {MAX_ARMS} arms; use lin_gape.")
        return with_fields(self, linear=linear_model(self.model, task, "RAGE"))

    def check(self, task: Task, rewards: Support | None) -> None:
        check_belief(self.model, as_engine(None), task, rewards)

    def init(self, key: PRNGKeyArray, task: Task) -> _Phase:
        none = jnp.zeros(task.num_arms, jnp.int32)
        return _Phase(jnp.int32(0), none == 0, none, Tally.empty(task.num_arms), jnp.zeros(task.num_arms))

    def update(self, state: _Phase, arm: Array, x: Array | None, reward: Array) -> _Phase:
        return state._replace(tally=state.tally.update(arm, reward))

    def candidates(self, state: _Phase) -> Bool[Array, "K"]:
        owed = state.tally.observed < state.wanted
        return owed | ~owed.any()

    def review(self, state: _Phase, key: PRNGKeyArray, round: Round) -> _Phase:
        over = (state.tally.observed >= state.wanted).all() & (state.alive.sum() > 1)
        return only_if(over, _next_phase, state, self, round.x)

    def should_stop(self, state: _Phase, round: Round) -> Bool[Array, ""]:
        return state.alive.sum() == 1

    def recommend(self, state: _Phase, round: Round) -> Float[Array, "K"]:
        return jnp.where(state.alive, state.means, -jnp.inf)

    @property
    def _ranks_rewards(self) -> bool:
        return False

    def guarantee(self, family: Family | None, adaptive: bool) -> Guarantee:
        if adaptive:
            return Guarantee("heuristic", "The proof needs pulls that do not depend on the rewards of their phase.")
        name = self.model.name
        return Guarantee(
            "proven", f"The chance of a wrong answer is at most delta if the likelihood of {name} is right."
        )

    @property
    def _tying_likelihood(self) -> Any:
        return self.linear.likelihood

    def _misfit(self, env: Env) -> str | None:
        return misfit(self.linear.likelihood, env)


def _next_phase(state: _Phase, rule: DesignedElimination, x: Array | None) -> _Phase:
    system, size = rule.linear.system(state.tally.means, x), len(state.alive)

    def beta(number: Array) -> Array:
        return jnp.log(2.0 * size**2 * number.astype(float) ** 2) - rule.delta.logs

    def triangle_at(counts: Array) -> Array:
        return triangle_of(jnp.sqrt(counts)[:, None] * system)

    fit = rule.linear.fitted(triangle_at(state.tally.observed.astype(float)), x)

    def gaps(triangle: Array) -> Float[Array, "K K p"]:
        return whitened(triangle, (fit.slopes[:, None] - fit.slopes).reshape(size**2, -1)).reshape(size, size, -1)

    beats = fit.means[:, None] - fit.means > jnp.sqrt(2 * beta(state.number) * (gaps(fit.triangle) ** 2).sum(-1))
    alive = state.alive & ~((beats & state.alive[:, None]).any(0) & (state.number > 0))

    def worst(weights: Array) -> tuple[Array, Array]:
        """The largest variance of a difference, and how much each action would lower it."""
        each = jnp.where((alive[:, None] & alive)[..., None], gaps(triangle := triangle_at(weights)), 0)
        gap = each.reshape(size**2, -1)[(each**2).sum(-1).argmax()]
        return (gap**2).sum(), (whitened(triangle, system[:, :-1]) * gap).sum(1) ** 2

    def frank_wolfe(step: Array, weights: Array) -> Array:
        return weights + 2 / (step + 3) * ((jnp.arange(size) == worst(weights)[1].argmax()) - weights)

    weights, number = lax.fori_loop(0, _NUM_STEPS, frank_wolfe, jnp.full(size, 1 / size, float)), state.number + 1
    wanted = jnp.ceil(2 * 4.0**number * worst(weights)[0] * beta(number) * weights)
    return _Phase(number, alive, jnp.clip(wanted, 1, MAX_PULLS).astype(jnp.int32), Tally.empty(size), fit.means)
