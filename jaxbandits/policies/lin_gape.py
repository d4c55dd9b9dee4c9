"""Gap-based exploration among linear arms."""

from collections.abc import Callable
from typing import Any, Self

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from .._core.checks import ArrayLike
from .._core.fields import with_fields
from .._core.round import Round
from .._core.task import Support, Task
from .._evidence.linear import linear_model
from .._numerics.bits import words
from .._numerics.choice import pick
from .._numerics.least_squares import whitened
from .._programs.model import Model, as_model
from .._sequential import rates
from ..families.thresholds import Threshold, ThresholdFunction
from ..inference.belief import check_belief
from ..inference.fit import as_engine
from .base import Policy


class LinGapE(Policy):
    """LinGapE with greedy selection (Xu, Honda and Sugiyama 2018), for actions that stay the same.

    After a pull of each arm, it takes the rival whose lead over the best estimate has the highest upper confidence
    limit, and pulls the action that would shrink the variance of that lead most.

    Args:
        model: A linear model with Gaussian noise of known sd. Its prior is not used.
        delta: The risk at which the confidence limits are set, or a list of them.
        threshold: "proven" gives the limits of `MixtureRatio`. They stand in for the paper's, which need a bound on the
            weights. With "heuristic" or a function of `(counts, delta)`, a limit is sqrt(2 beta) standard errors.

    Examples:
        >>> import jaxbandits as jb
        >>> policy = jb.policies.LinGapE(jb.Model(jb.models.linear_regression, noise_sd=0.5), delta=0.05)
    """

    model: Any
    threshold: Threshold
    linear: Any = eqx.field(repr=False)

    def __init__(
        self, model: Model | Callable[..., Any], delta: ArrayLike = 0.1, threshold: str | ThresholdFunction = "proven"
    ) -> None:
        self.model, self.linear = as_model(model), None
        self.threshold = Threshold(threshold, delta, {"proven": rates.ville, "heuristic": rates.heuristic})

    def prepare(self, task: Task, horizon: int) -> Self:
        return with_fields(self, linear=linear_model(self.model, task, "LinGapE"))

    def check(self, task: Task, rewards: Support | None) -> None:
        check_belief(self.model, as_engine(None), task, rewards)
        self.threshold.check(task.num_arms, 1)

    @property
    def _num_sought(self) -> int:
        return 1

    def scores(self, state: None, key: PRNGKeyArray, round: Round) -> Float[Array, "K"]:
        tally, word, mixed = round.tally, words(key)[0], self.threshold.name == "proven"
        counts, (system, triangle) = jnp.maximum(tally.pulls, 1), self.linear.of_tally(round)
        fit = self.linear.fitted(triangle, round.x)
        leader = pick(fit.means, word)[0]
        leads, beta = fit.slopes - fit.slopes[leader], self.threshold(counts, 1)
        beta += self.linear.penalty(triangle) if mixed else 0
        limits = fit.means + jnp.sqrt(2 * beta * self.linear.variances(triangle, leads, mixed))
        rival = pick(limits, word, jnp.arange(round.num_arms) != leader)[0]
        white = whitened(triangle, jnp.concatenate([leads[rival][None], system[:, :-1]]))
        gains = (white[1:] * white[0]).sum(1) ** 2 / (1 + (white[1:] ** 2).sum(1))
        return jnp.where(tally.observed.min() == 0, -tally.pulls.astype(float), gains)
