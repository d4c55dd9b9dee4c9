"""What the driver shows to policies and stopping rules."""

from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from .._numerics.choice import put, take
from .._numerics.sums import Sum
from .task import Task

_MAX_MASKED_ARMS = 64  # among more, it is cheaper to touch only the pulled arm than to vectorise over all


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
        """A tally with no pulls and no rewards.

        Args:
            num_arms: K, the number of arms.
        """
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
        """The tally with one more pull of an arm, whose reward has not arrived yet.

        Args:
            arm: The index of the arm that was chosen.
        """
        if len(self.pulls) > _MAX_MASKED_ARMS:
            return Tally(put(self.pulls, arm, take(self.pulls, arm) + 1), self.observed, self._sums)
        return Tally(self.pulls + (jnp.arange(len(self.pulls)) == arm), self.observed, self._sums)

    def update(self, arm: Int[Array, ""], reward: Float[Array, ""]) -> "Tally":
        """The tally with one more reward. It does not count a pull; `chosen` does that.

        Args:
            arm: The index of the arm that was chosen.
            reward: The reward, as one number.
        """
        if isinstance(reward, dict):
            raise no_tally("A policy or a stopping rule keeps a tally of rewards")
        if len(self.pulls) > _MAX_MASKED_ARMS:
            own = Sum(*(take(part, arm) for part in self._sums)).add(reward)
            sums = Sum(*(put(whole, arm, part) for whole, part in zip(self._sums, own, strict=True)))
            return Tally(self.pulls, put(self.observed, arm, take(self.observed, arm) + 1), sums)
        pulled = jnp.arange(len(self.pulls)) == arm
        return Tally(self.pulls, self.observed + pulled, self._sums.add(jnp.where(pulled, reward, 0)))


def no_tally(who: str) -> ValueError:
    return ValueError(
        f"{who}, but a row has only outcomes, and no one number for its reward; give the model "
        'numpyro.deterministic("reward", ...), or use policies and stopping rules that read only its posterior.'
    )


class Counts(Tally):
    """What policies and stopping rules see of the tally where rows have no reward."""

    @property
    def sums(self) -> Float[Array, "K"]:
        raise no_tally("A policy or a stopping rule reads the tally's rewards")


class Feedback(NamedTuple):
    """A row's outcomes, with the number for the tally: its reward, or else in a simulation its expected reward."""

    number: Any
    outcomes: dict[str, Any]


def number_in(reward: Any) -> Any:
    return reward.number if isinstance(reward, Feedback) else reward


def blank_reward(task: Task, *rows: int) -> Any:
    """Zeros, in the form that `learn` takes."""
    outcomes = {name: jnp.zeros((*rows, *shape)) for name, shape in task.outcomes}
    return Feedback(jnp.zeros(rows), outcomes) if outcomes else jnp.zeros(rows)


class Row(NamedTuple):
    """One observation. Where it has outcomes, its reward is `Feedback` for a driver, and a dict for a posterior."""

    arm: Int[Array, ""]
    x: Float[Array, "d"] | None
    reward: Any


class Round(NamedTuple):
    """What a policy knows when it scores the actions, and a stopping rule once the reward is in.

    Attributes:
        t: The round, counted from 1. It is an int32: convert it before multiplying.
        horizon: The last round.
        tally: Counts and sums of all earlier rounds; for a stopping rule or `record=`, of this one too.
        x: A row of features for each action, or None. A shared context is repeated.
        available: Which actions may be played, or None for all.
        posterior: For a stopping rule or `record=`, the policy's posterior, if it has one.
    """

    t: Int[Array, ""]
    horizon: Int[Array, ""]
    tally: Tally
    x: Float[Array, "K d"] | None = None
    available: Bool[Array, "K"] | None = None
    posterior: Any = None

    @property
    def num_arms(self) -> int:
        return len(self.tally.pulls)

    @property
    def _open(self) -> Bool[Array, "K"]:
        """`available`, as a mask even where every action is."""
        return jnp.ones(self.num_arms, bool) if self.available is None else self.available
