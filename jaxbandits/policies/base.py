"""What every policy does."""

import abc
from collections.abc import Callable
from typing import Any, ClassVar

from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from .._core.learner import Learner
from .._core.mistakes import wrong_kind
from .._core.round import Round
from .._core.task import Support, Task
from ..families.base import Family
from ..inference.belief import forgets

# A policy's probabilities in a state and a round, from making its decision many times; and whether they are exact.
Estimate = Callable[["Policy", Any, Round], tuple[Array, bool]]


class Policy(Learner):
    """An immutable sampling rule, written for one run.

    A policy gives scores, and the driver plays the best available action, breaking ties uniformly. Only
    `scores` must be written; a policy that needs more than the tally keeps a state, which is any pytree of
    arrays with fixed shapes, and writes `init` and `update` too. A subclass that overrides `scores` or `plan` does
    not inherit `probabilities`, `indices` or `adaptive`, which describe them.

    Examples:
        >>> import jax.numpy as jnp
        >>> import jaxbandits as jb
        >>> class Greedy(jb.Policy):
        ...     def scores(self, state, key, round):
        ...         return jnp.where(round.tally.observed == 0, jnp.inf, round.tally.means)
    """

    # Whether its choices can depend on rewards. Some stopping rules are proven only where they cannot.
    adaptive: ClassVar[bool] = True
    # Whether its state has a posterior, if it has a model.
    _has_posterior: ClassVar[bool] = False
    # Whether its scores take its posterior to hold every reward in the tally.
    _reads_history: ClassVar[bool] = False
    _derived = Learner._derived | {
        "probabilities": ("scores", "plan"),
        "_propensities": ("scores", "plan", "probabilities"),
        "indices": ("scores",),
        "adaptive": ("scores", "plan"),
        "_follows_decisions": ("plan", "chosen"),
    }

    def plan(self, state: Any, key: PRNGKeyArray, round: Round) -> Any:
        """The state with which the round is scored. A rule that queues arms or adds up targets does it here.

        Args:
            state: This run's current state, in the form that `init` returns.
            key: A JAX random key for this call.
            round: The round number, the tally of pulls and rewards, and any features and available actions.
        """
        return state

    @abc.abstractmethod
    def scores(self, state: Any, key: PRNGKeyArray, round: Round) -> Float[Array, "K"]:
        """A score for each action. Infinities are allowed; a NaN stops the simulation with an error.

        Args:
            state: This run's current state, in the form that `init` returns.
            key: A JAX random key for this call.
            round: The round number, the tally of pulls and rewards, and any features and available actions.
        """

    def indices(self, state: Any, key: PRNGKeyArray, round: Round) -> Float[Array, "K"]:
        """The scores as `jb.trace` shows them, where another scale is easier to read.

        Args:
            state: This run's current state, in the form that `init` returns.
            key: A JAX random key for this call.
            round: The round number, the tally of pulls and rewards, and any features and available actions.
        """
        return self.scores(state, key, round)

    def probabilities(self, state: Any, round: Round) -> tuple[Float[Array, "K"], bool] | None:
        """Each action's propensity, and whether it is exact. If this returns None, an `Agent` works them out.

        Args:
            state: This run's current state, in the form that `init` returns.
            round: The round number, the tally of pulls and rewards, and any features and available actions.
        """
        return None

    def _propensities(self, state: Any, round: Round, estimate: Estimate) -> tuple[Float[Array, "K"], bool] | None:
        """For a wrapper that can work its probabilities out from the inner policy's, even where those are estimated."""
        return None

    def chosen(self, state: Any, arm: Int[Array, ""]) -> Any:
        """The state once an arm is chosen, before its reward is known.

        Args:
            state: This run's current state, in the form that `init` returns.
            arm: The index of the arm that was chosen.
        """
        return state

    def pauses(self, state: Any, round: Round) -> Bool[Array, ""] | bool:
        """Whether a pair or a sweep of pulls has just ended. Stopping rules that can wait are checked only then.

        Args:
            state: This run's current state, in the form that `init` returns.
            round: The round number, the tally of pulls and rewards, and any features and available actions.
        """
        return True

    def posterior(self, state: Any) -> Any:
        """The `Posterior` in the state, if there is one, for a stopping rule to share.

        Args:
            state: This run's current state, in the form that `init` returns.
        """
        return None

    def _for_accelerator(self, task: Task) -> "Policy":
        """One that makes the same choices, and may use what its numbers rule out. Other numbers may compile again."""
        return self

    @property
    def _follows_decisions(self) -> bool:
        """Whether a decision changes its state."""
        return type(self).plan is not Policy.plan or type(self).chosen is not Policy.chosen

    @property
    def _forgets(self) -> bool:
        """Whether it discards old rewards, which says that the arms may change."""
        return forgets(self)

    @property
    def _assumed_family(self) -> Family | None:
        """That of the rewards. By default it is a member named `family`."""
        return family if isinstance(family := self._optional("family"), Family) else None

    def _supports(self, state: Any, task: Task) -> list[Support]:
        """The sets that a reward must lie in, for it to learn that reward."""
        return [part.support() for part in (self._assumed_family, self.posterior(state)) if part is not None]

    @property
    def _num_sought(self) -> int | None:
        """How many best arms it samples for. By default it is a member named `top`."""
        return self._optional("top")


def propensities_of(policy: Policy, state: Any, round: Round, estimate: Estimate) -> tuple[Float[Array, "K"], bool]:
    """By a formula, if it has one. This is no method, since its own methods see formulas that it has outdated."""
    known = policy._propensities(state, round, estimate) or policy.probabilities(state, round)
    return estimate(policy, state, round) if known is None else known


def as_policy(policy: Any, fix: str = "pass one such as jb.policies.ThompsonSampling(model)") -> Policy:
    if not isinstance(policy, Policy):
        raise wrong_kind("policy", "a policy", policy, fix)
    return policy
