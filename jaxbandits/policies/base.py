"""What every policy does, and what it is shown."""

import abc
from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from .._numerics.sums import Sum
from .._task import Support, Task


class Tally(eqx.Module):
    """Each arm's counts and rewards so far. The driver keeps it, so that no policy has to.

    Attributes:
        pulls: How often each arm was chosen.
        observed: How many of its rewards have arrived.
    """

    pulls: Int[Array, "K"]
    observed: Int[Array, "K"]
    _sums: Sum

    @classmethod
    def empty(cls, num_arms: int) -> "Tally":
        return cls(jnp.zeros(num_arms, jnp.int32), jnp.zeros(num_arms, jnp.int32), Sum.of(jnp.zeros(num_arms)))

    @property
    def sums(self) -> Float[Array, "K"]:
        """The sum of each arm's rewards."""
        return self._sums.value

    @property
    def means(self) -> Float[Array, "K"]:
        """The mean of each arm's rewards, or 0 where it has none."""
        return self.sums / jnp.maximum(self.observed, 1)

    def chosen(self, arm: Int[Array, ""]) -> "Tally":
        return Tally(self.pulls + (jnp.arange(len(self.pulls)) == arm), self.observed, self._sums)

    def update(self, arm: Int[Array, ""], reward: Float[Array, ""]) -> "Tally":
        pulled = jnp.arange(len(self.pulls)) == arm
        return Tally(self.pulls, self.observed + pulled, self._sums.add(jnp.where(pulled, reward, 0)))


class Round(NamedTuple):
    """What a policy knows when it scores the actions.

    Attributes:
        t: The round, counted from 1. It is an int32: convert it before multiplying.
        horizon: The last round.
        tally: Counts and sums of all earlier rounds.
        x: A row of features for each action, or None. A shared context is repeated.
        available: Which actions may be played, or None for all.
    """

    t: Int[Array, ""]
    horizon: Int[Array, ""]
    tally: Tally
    x: Float[Array, "K d"] | None = None
    available: Bool[Array, "K"] | None = None

    @property
    def num_arms(self) -> int:
        return len(self.tally.pulls)


class Policy(eqx.Module):
    """An immutable sampling rule, written for one run.

    A policy gives scores, and the driver plays the best available action, breaking ties uniformly. Only
    `scores` must be written; a policy that needs more than the tally keeps a state, which is any pytree of
    arrays with fixed shapes.

    Example:
        >>> import jax.numpy as jnp
        >>> import jaxbandits as jb
        >>> class Greedy(jb.Policy):
        ...     def scores(self, state, key, round):
        ...         return jnp.where(round.tally.observed == 0, jnp.inf, round.tally.means)
    """

    def check(self, task: Task, rewards: Support | None) -> None:
        """Raise a `ValueError` for a problem that the policy cannot play. It runs on the host, first."""

    def keeps_history(self, task: Task) -> bool:
        """Whether the state stores every round. If so, `init` is given `task.max_rounds` to size it by."""
        return False

    def diagnostics(self, state: Any) -> dict[str, Array]:
        """Named numbers about a finished run, which reach its result."""
        return {}

    def init(self, key: PRNGKeyArray, task: Task) -> Any:
        """The state at the start of a run."""
        return None

    @abc.abstractmethod
    def scores(self, state: Any, key: PRNGKeyArray, round: Round) -> Float[Array, "K"]:
        """A score for each action. Infinities are allowed; a NaN stops the simulation with an error."""

    def chosen(self, state: Any, arm: Int[Array, ""]) -> Any:
        """The state once an arm is chosen, before its reward is known."""
        return state

    def update(self, state: Any, arm: Int[Array, ""], x: Float[Array, "d"] | None, reward: Float[Array, ""]) -> Any:
        """The state after a reward. `x` is the chosen action's row of features."""
        return state

    def refresh_due(self, state: Any, t: Int[Array, ""]) -> Bool[Array, ""] | bool:
        """Whether `refresh` runs after round t. Use only the clock: then the other rounds skip its cost."""
        return False

    def refresh(self, state: Any, key: PRNGKeyArray) -> Any:
        """Costly upkeep of the state, done for all runs at once."""
        return state
