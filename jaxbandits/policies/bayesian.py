"""The part that all policies with a posterior have in common."""

from collections.abc import Callable
from typing import Any

from jaxtyping import Array, PRNGKeyArray

from .._task import Support, Task
from ..inference.engine import Engine
from ..inference.fit import Belief, as_belief, as_engine, check_belief, starting_posterior
from ..inference.posterior import Posterior
from .base import Policy


class BayesianPolicy(Policy):
    """A policy whose state is a `Posterior`. A subclass writes only `scores`.

    Args:
        model: A NumPyro function or a `Model`; or a `Posterior` that every run starts from.
        inference: An engine from `jb.inference`. None means `Auto()`.
    """

    model: Belief
    inference: Engine

    def __init__(self, model: Belief | Callable[..., Any], inference: Engine | None = None) -> None:
        if isinstance(model, Posterior) and inference is not None:
            raise ValueError("A posterior already has its engine; leave inference out.")
        self.model = as_belief(model)
        self.inference = as_engine(inference)

    def check(self, task: Task, rewards: Support | None) -> None:
        check_belief(self.model, self.inference, task, rewards)

    def init(self, key: PRNGKeyArray, task: Task) -> Posterior:
        return starting_posterior(self.model, self.inference, task, key)

    def update(self, state: Posterior, arm: Array, x: Array | None, reward: Array) -> Posterior:
        return state.observe(arm, x, reward)

    def refresh_due(self, state: Posterior, t: Array) -> Array | bool:
        return state.refresh_due(t)

    def refresh(self, state: Posterior, key: PRNGKeyArray) -> Posterior:
        return state.refresh(key)
