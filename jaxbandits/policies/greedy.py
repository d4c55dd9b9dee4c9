"""Policies that play the best estimate, with or without some exploration beside it."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from .._core.checks import ArrayLike, is_traced, non_negative, require, whole_number
from .._core.levels import MAX_PULLS
from .._core.round import Round, Tally
from .._core.task import Task
from .._numerics import samplers
from .._numerics.choice import best_shares, either
from ..inference.posterior import Posterior
from .allocations import unobserved_first
from .base import Policy
from .bayesian import BayesianPolicy


class Greedy(BayesianPolicy):
    """Play the action with the highest posterior mean. It is a baseline that never explores on purpose.

    Args:
        model: A NumPyro function or a `Model`; or a `Posterior` that every run starts from.
        inference: An engine from `jb.inference`. None means `Auto()`.

    Examples:
        >>> import jaxbandits as jb
        >>> policy = jb.policies.Greedy(jb.models.beta_bernoulli)
    """

    def scores(self, state: Posterior, key: PRNGKeyArray, round: Round) -> Float[Array, "K"]:
        return state.expected(round.x)


class EpsilonGreedy(Policy):
    """Play each arm once. Then play any arm at random with chance epsilon, and otherwise the best empirical mean.

    Auer, Cesa-Bianchi and Fischer (2002) analyse it with an epsilon that falls as 1 / t.

    Args:
        epsilon: The probability of exploring: a number from 0 to 1, or a function of the round t (a float, from 1),
            such as `lambda t: 100 / t`. A function's value above 1 counts as 1.

    Examples:
        >>> import jaxbandits as jb
        >>> constant = jb.policies.EpsilonGreedy(0.05)
        >>> decaying = jb.policies.EpsilonGreedy(lambda t: 100 / t)
    """

    epsilon: Any

    def __init__(self, epsilon: ArrayLike | Callable[[Float[Array, ""]], ArrayLike] = 0.1) -> None:
        if callable(epsilon):
            self.epsilon = jax.tree_util.Partial(epsilon)
            try:
                shape = jax.eval_shape(lambda t: jnp.asarray(epsilon(t)), 1.0).shape
            except jax.errors.JAXTypeError:
                raise TypeError("epsilon is traced, so write it with jax.numpy, not Python's min or math.") from None
            if shape:
                raise ValueError(f"epsilon returns shape {shape}; return one number.")
        else:
            self.epsilon = non_negative("epsilon", epsilon)
            require("epsilon", self.epsilon, lambda v: v <= 1, "a probability, from 0 to 1")

    def _chance(self, round: Round) -> Float[Array, ""]:
        return jnp.minimum(self.epsilon(round.t.astype(float)) if callable(self.epsilon) else self.epsilon, 1.0)

    def probabilities(self, state: None, round: Round) -> tuple[Float[Array, "K"], bool]:
        explores, exploits = (
            best_shares(unobserved_first(own * round.tally.means, round), round.available) for own in (0, 1)
        )
        return exploits + self._chance(round) * (explores - exploits), True

    def scores(self, state: None, key: PRNGKeyArray, round: Round) -> Float[Array, "K"]:
        chance = self._chance(round)
        explores = jnp.where(chance >= 0, samplers.bernoulli(key, chance), jnp.nan)
        return unobserved_first((1 - explores) * round.tally.means, round)


class ExploreThenCommit(Policy):
    """Play each arm `pulls_per_arm` times, and from then on the one whose first rewards had the best mean.

    Garivier, Lattimore and Kaufmann (2016) show that no rule of this kind is asymptotically optimal.

    Args:
        pulls_per_arm: How often each arm is pulled before it commits. Later rewards do not change its choice.

    Examples:
        >>> import jaxbandits as jb
        >>> policy = jb.policies.ExploreThenCommit(pulls_per_arm=50)
    """

    pulls_per_arm: Int[Array, ""]

    def __init__(self, pulls_per_arm: int | Int[Array, ""]) -> None:
        traced = is_traced(pulls_per_arm)
        self.pulls_per_arm = pulls_per_arm if traced else whole_number("pulls_per_arm", pulls_per_arm, high=MAX_PULLS)  # type: ignore[assignment]

    def init(self, key: PRNGKeyArray, task: Task) -> tuple[Tally, Int[Array, ""]]:
        return Tally.empty(task.num_arms), jnp.int32(-1)

    def update(self, state: tuple[Tally, Array], arm: Array, x: Array | None, reward: Array) -> tuple[Tally, Array]:
        first, favourite = state
        counts = first.observed[arm] < self.pulls_per_arm
        return either(counts, first.update(arm, reward), first), favourite

    def chosen(self, state: tuple[Tally, Array], arm: Array) -> tuple[Tally, Array]:
        first, favourite = state
        return first, jnp.where(first.observed.min() >= self.pulls_per_arm, arm, favourite)

    def scores(self, state: tuple[Tally, Array], key: PRNGKeyArray, round: Round) -> Float[Array, "K"]:
        (first, favourite), pulls = state, round.tally.pulls
        exploring = pulls.min(where=round.available, initial=MAX_PULLS) < self.pulls_per_arm
        means = jnp.where(first.observed > 0, first.means, -jnp.inf)
        # A tie is broken once, not afresh in each round.
        kept = (jnp.arange(round.num_arms) == favourite) & (means == means.max())
        return jnp.where(exploring, -pulls, jnp.where(kept, jnp.inf, means))
