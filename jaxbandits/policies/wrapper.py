"""The base of policies that change another."""

import contextlib
from typing import Any, Self

import equinox as eqx
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from .._core.fields import with_fields
from .._core.round import Round
from .._core.task import Support, Task
from ..families.base import Family
from .base import Estimate, Policy, as_policy


class PolicyWrapper(Policy):
    """A policy that hands every call to another. A subclass overrides only what it changes.

    Its state is the inner policy's. To keep more, override `init`, and `unwrap` and `rewrap`, which say where in your
    state the inner one is.

    Args:
        policy: The inner policy.

    Examples:
        >>> import jax.numpy as jnp
        >>> import jaxbandits as jb
        >>> class Clipped(jb.policies.PolicyWrapper):
        ...     def update(self, state, arm, x, reward):
        ...         return super().update(state, arm, x, jnp.clip(reward, -3, 3))
        >>> policy = Clipped(jb.policies.ThompsonSampling(jb.models.gaussian))
    """

    policy: Policy = eqx.field(converter=as_policy)

    def unwrap(self, state: Any) -> Any:
        """The inner policy's state.

        Args:
            state: The wrapper's state.
        """
        return state

    def rewrap(self, state: Any, inner: Any) -> Any:
        """The state, with a new one for the inner policy.

        Args:
            state: The wrapper's state.
            inner: The inner policy's new state.
        """
        return inner

    def prepare(self, task: Task, horizon: int) -> Self:
        return with_fields(self, policy=self.policy.prepare(task, horizon))

    def check(self, task: Task, rewards: Support | None) -> None:
        self.policy.check(task, rewards)

    def keeps_history(self, task: Task) -> bool:
        return self.policy.keeps_history(task)

    def init(self, key: PRNGKeyArray, task: Task) -> Any:
        return self.policy.init(key, task)

    def plan(self, state: Any, key: PRNGKeyArray, round: Round) -> Any:
        return self.rewrap(state, self.policy.plan(self.unwrap(state), key, round))

    def scores(self, state: Any, key: PRNGKeyArray, round: Round) -> Float[Array, "K"]:
        return self.policy.scores(self.unwrap(state), key, round)

    def indices(self, state: Any, key: PRNGKeyArray, round: Round) -> Float[Array, "K"]:
        return self.policy.indices(self.unwrap(state), key, round)

    def probabilities(self, state: Any, round: Round) -> tuple[Float[Array, "K"], bool] | None:
        return self.policy.probabilities(self.unwrap(state), round)

    def _propensities(self, state: Any, round: Round, estimate: Estimate) -> tuple[Float[Array, "K"], bool] | None:
        return self.policy._propensities(self.unwrap(state), round, estimate)

    def chosen(self, state: Any, arm: Array) -> Any:
        return self.rewrap(state, self.policy.chosen(self.unwrap(state), arm))

    def update(self, state: Any, arm: Array, x: Array | None, reward: Array) -> Any:
        return self.rewrap(state, self.policy.update(self.unwrap(state), arm, x, reward))

    def refresh_due(self, state: Any, t: Array) -> Bool[Array, ""] | bool:
        return self.policy.refresh_due(self.unwrap(state), t)

    def refresh(self, state: Any, key: PRNGKeyArray) -> Any:
        return self.rewrap(state, self.policy.refresh(self.unwrap(state), key))

    def pauses(self, state: Any, round: Round) -> Bool[Array, ""] | bool:
        return self.policy.pauses(self.unwrap(state), round)

    def posterior(self, state: Any) -> Any:
        return self.policy.posterior(self.unwrap(state))

    def diagnostics(self, state: Any) -> dict[str, Array]:
        return self.policy.diagnostics(self.unwrap(state))

    def _for_accelerator(self, task: Task) -> Self:
        """The inner policy keeps all its branches, since this one may give it any state."""
        return self

    @property
    def adaptive(self) -> bool:  # type: ignore[override]
        return self.policy.adaptive

    @property
    def takes_outcomes(self) -> bool:  # type: ignore[override]
        return self.policy.takes_outcomes

    @property
    def _only_observes(self) -> bool:  # type: ignore[override]
        return self.policy._only_observes

    @property
    def _has_posterior(self) -> bool:  # type: ignore[override]
        return self.policy._has_posterior

    @property
    def _follows_decisions(self) -> bool:
        return self.policy._follows_decisions

    @property
    def _reads_history(self) -> bool:  # type: ignore[override]
        return self.policy._reads_history

    @property
    def _forgets(self) -> bool:
        return self.policy._forgets

    @property
    def _assumed_family(self) -> Family | None:
        return self.policy._assumed_family

    def _supports(self, state: Any, task: Task) -> list[Support]:
        """The inner policy's, unless this one changes the rewards, and its own `check` accepts any."""
        if type(self).update is not PolicyWrapper.update and type(self).check is not PolicyWrapper.check:
            with contextlib.suppress(ValueError):
                self.check(task, Support())
                return []
        return self.policy._supports(self.unwrap(state), task)

    @property
    def _num_sought(self) -> int | None:
        return self.policy._num_sought
