"""The part that all policies with a posterior have in common."""

from typing import Any

import equinox as eqx
from jaxtyping import Array, PRNGKeyArray

from .._core.task import Support, Task
from ..inference.belief import as_belief, check_belief, keeps_history, starting_posterior
from ..inference.fit import as_engine
from ..inference.posterior import Posterior
from .base import Policy


class BayesianPolicy(Policy):
    """A policy whose state is a `Posterior`. A subclass writes only `scores`.

    Args:
        model: A NumPyro function or a `Model`; or a `Posterior` that every run starts from.
        inference: An engine from `jb.inference`. None means `Auto()`.
    """

    model: Any = eqx.field(converter=as_belief)
    inference: Any = eqx.field(converter=as_engine, default=None)
    _only_observes = _has_posterior = True

    def check(self, task: Task, rewards: Support | None) -> None:
        check_belief(self.model, self.inference, task, rewards)

    def keeps_history(self, task: Task) -> bool:
        return keeps_history(self.model, self.inference, task)

    def diagnostics(self, state: Posterior) -> dict[str, Array]:
        return state.diagnostics()

    def init(self, key: PRNGKeyArray, task: Task) -> Posterior:
        return starting_posterior(self.model, self.inference, task, key)

    def update(self, state: Posterior, arm: Array, x: Array | None, reward: Array) -> Posterior:
        return state.observe(arm, x, reward)

    def posterior(self, state: Posterior) -> Posterior:
        return state

    def refresh_due(self, state: Posterior, t: Array) -> Array | bool:
        return state.refresh_due(t)

    def refresh(self, state: Posterior, key: PRNGKeyArray) -> Posterior:
        return state.refresh(key)
