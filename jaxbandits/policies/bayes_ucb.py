"""Bayes-UCB, and its tail schedules."""

import functools
import math
import warnings
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.scipy.special import ndtri
from jaxtyping import Array, Float, PRNGKeyArray

from .._core.cautions import ApproximationWarning
from .._core.checks import ArrayLike, depth_of_caller, fraction, is_traced, non_negative, require
from .._core.fields import as_tree
from .._core.round import Round
from .._core.task import Support, Task
from .._numerics.batching import materialise
from .._numerics.compiled import Compiled
from .._numerics.quantiles import LEAST_TABULATED_LOG_TAIL, LEAST_TABULATED_SHAPE
from .._numerics.special import normal_score
from .._programs.drifting import Drifting, steady
from .._programs.pinning import up_to_date
from .._programs.program import read_program
from .._programs.validate import least_prior_shape
from ..inference.belief import Belief, starting_posterior
from ..inference.engine import Engine
from ..inference.posterior import Posterior
from .base import Policy
from .bayesian import BayesianPolicy

Schedule = Callable[[Float[Array, ""], int], ArrayLike]


class BayesUCB(BayesianPolicy):
    """Play the action with the highest posterior quantile of order 1 - 1 / (t (log t)**c).

    From Kaufmann, Cappé and Garivier (2012), who prove it optimal on Bernoulli arms for c >= 5 and use c = 0.
    The tail is capped at 1/2, and log t is taken as at least 1.

    Args:
        model: A NumPyro function or a `Model`; or a `Posterior` that every run starts from.
        c: The exponent of log t in the quantile's order. A larger one explores more.
        inference: An engine from `jb.inference`. None means `Auto()`.
        log_tail: Another schedule in place of `c`: a function of the round t (a float, from 1) and the number
            of arms that gives the log of the upper tail's probability, such as `LinearTail(delta)`.

    Examples:
        >>> import jax.numpy as jnp
        >>> import jaxbandits as jb
        >>> policy = jb.policies.BayesUCB(jb.models.beta_bernoulli, c=5.0)
        >>> policy = jb.policies.BayesUCB(jb.models.gaussian, log_tail=lambda t, num_arms: -2 * jnp.log(t))
    """

    c: Float[Array, ""] = eqx.field(kw_only=True)
    log_tail: Schedule | None = eqx.field(kw_only=True)

    def __init__(
        self,
        model: Belief | Callable[..., Any],
        c: ArrayLike = 0.0,
        inference: Engine | None = None,
        *,
        log_tail: Schedule | None = None,
    ) -> None:
        self.model, self.inference = model, inference
        self.c = non_negative("c", c)
        if log_tail is not None:
            require("c", self.c, lambda v: v == 0, "left out when log_tail is given")
            if not callable(log_tail):
                raise TypeError(f"log_tail must be a function of (t, num_arms), not {log_tail!r}.")
            log_tail = as_tree(log_tail)
        self.log_tail = log_tail

    def init(self, key: PRNGKeyArray, task: Task) -> Posterior:
        return starting_posterior(self.model, self.inference, task, key, tails=True)

    def scores(self, state: Posterior, key: PRNGKeyArray, round: Round) -> Float[Array, "K"]:
        return state.quantile_score(self._normal_score(round), round.x)

    def indices(self, state: Posterior, key: PRNGKeyArray, round: Round) -> Float[Array, "K"]:
        return state.quantile(self._normal_score(round), round.x)

    def _normal_score(self, round: Round) -> Float[Array, ""]:
        return materialise(normal_score(self._log_tail_at(round)))

    def _log_tail_at(self, round: Round) -> Float[Array, ""]:
        t = round.t.astype(float)
        if self.log_tail is None:
            log_tail = -jnp.log(t) - self.c * jnp.log(jnp.maximum(jnp.log(t), 1))
        else:
            log_tail = jnp.asarray(self.log_tail(t, round.num_arms))
        return jnp.minimum(log_tail, -math.log(2))

    def _for_accelerator(self, task: Task) -> Policy:
        if type(self) is not BayesUCB or self.log_tail is not None or is_traced(self):
            return self
        reach = math.log(2**31) + float(self.c) * math.log(math.log(2**31))  # at any horizon
        if -reach < LEAST_TABULATED_LOG_TAIL or isinstance(self.model, Posterior):
            return self
        shape = least_prior_shape(read_program(steady(self.model), task.num_arms, task.num_features))
        kind: type = _TabulatedBayesUCB
        return kind(self.model, self.c, self.inference) if shape >= LEAST_TABULATED_SHAPE else self

    def check(self, task: Task, rewards: Support | None) -> None:
        super().check(task, rewards)
        hazard = getattr(self.model, "hazard", None) if isinstance(self.model, Drifting | Posterior) else None
        if hazard is not None and (is_traced(hazard) or float(hazard) > 0):
            warnings.warn(
                "A hazard keeps only the likeliest run lengths, which thins the far tail that Bayes-UCB reads, so some "
                "runs miss a change; use Thompson Sampling, or a discount.",
                ApproximationWarning,
                depth_of_caller(),
            )
        if self.log_tail is None or is_traced(self.log_tail):
            return
        with jax.core.eval_context():
            late = jax.device_get(up_to_date(_late_value, self.log_tail)(self.log_tail, task.num_arms))
        if late.shape or not -math.inf < late < 0:
            raise ValueError(
                f"log_tail gives {late} at t = 1000, but it must give one negative number: the log of a tail "
                "probability, such as -jnp.log(t)."
            )


class _TabulatedBayesUCB(BayesUCB):
    """One that never needs the slow solver of quantiles, so that its round has no branch."""

    def scores(self, state: Posterior, key: PRNGKeyArray, round: Round) -> Float[Array, "K"]:
        return state._tabulated_score(materialise(-ndtri(jnp.exp(self._log_tail_at(round)))), round.x)


@functools.partial(Compiled, static_argnums=1)
def _late_value(schedule: Schedule, num_arms: int) -> Array:
    return jnp.asarray(schedule(jnp.full((), 1000.0), num_arms))


class LinearTail(eqx.Module):
    """The tail 3 delta / (pi**2 K t**2), for Bayes-UCB on linear bandits.

    When the weights are drawn from the model's prior, every index of every round is then an upper bound with
    probability at least 1 - delta. On a fixed problem that guarantee does not apply.

    Args:
        delta: The probability, between 0 and 1, that any index ever falls below its action's expected reward.

    Examples:
        >>> import jaxbandits as jb
        >>> policy = jb.policies.BayesUCB(jb.models.linear_regression, log_tail=jb.policies.LinearTail(0.1))
    """

    delta: Float[Array, ""]

    def __init__(self, delta: ArrayLike = 0.05) -> None:
        self.delta = fraction("delta", delta)

    def __call__(self, t: Float[Array, ""], num_arms: int) -> Float[Array, ""]:
        return jnp.log(3 * self.delta / (math.pi**2 * num_arms)) - 2 * jnp.log(t)
