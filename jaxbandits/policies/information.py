"""Information-directed sampling."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from .._core.checks import one_of, whole_number
from .._core.round import Round
from .._core.task import Support, Task
from .._numerics import samplers
from .._numerics.best_beta import given_largest
from .._numerics.bits import words
from .._numerics.choice import pick
from ..families import Bernoulli
from ..inference.belief import Belief, ranks_chances
from ..inference.conjugate_arms import BetaArms
from ..inference.engine import Engine
from ..inference.posterior import Posterior
from .bayesian import BayesianPolicy

MAX_ARMS = 256  # a round takes time and memory in proportion to the square
_DEFAULT_SAMPLES = 256


class InformationDirected(BayesianPolicy):
    """Play the mix of two actions with the least (expected regret)**2 / (information about the best action).

    From Russo and Van Roy (2014, 2018).

    Args:
        model: A NumPyro function or a `Model`; or a `Posterior` that every run starts from.
        inference: An engine from `jb.inference`. None means `Auto()`.
        information: "variance": how much an action's expected reward varies with which action is best. Or, for
            rewards of 0 or 1, "mutual": the mutual information between its reward and the best action.
        num_samples: How many posterior draws a round estimates those from. By default they are integrated for
            independent Beta-Bernoulli arms, and otherwise take 256 draws.

    Examples:
        >>> import jaxbandits as jb
        >>> policy = jb.policies.InformationDirected(jb.models.beta_bernoulli, information="mutual")
    """

    information: str = eqx.field(static=True, kw_only=True)
    num_samples: int | None = eqx.field(static=True, kw_only=True)

    def __init__(
        self,
        model: Belief | Callable[..., Any],
        inference: Engine | None = None,
        *,
        information: str = "variance",
        num_samples: int | None = None,
    ) -> None:
        self.model, self.inference = model, inference
        self.information = one_of("information", information, ("variance", "mutual"))
        self.num_samples = None if num_samples is None else whole_number("num_samples", num_samples, 2, 16_384)

    def check(self, task: Task, rewards: Support | None) -> None:
        super().check(task, rewards)
        if task.num_arms > MAX_ARMS:
            raise ValueError(
                f"{task.num_arms:,} arms is past InformationDirected's limit of {MAX_ARMS}; use ThompsonSampling."
            )
        if self.information == "mutual" and not ranks_chances(self.model, task):
            raise ValueError(
                'information="mutual" needs a model whose rewards are 0 or 1, and whose values are their chances; '
                'use "variance".'
            )

    def regret_and_information(self, state: Posterior, key: PRNGKeyArray, round: Round) -> tuple[Array, Array]:
        """Each action's expected regret in this round, and its information.

        Args:
            state: The current posterior.
            key: A JAX random key for this call.
            round: The round number, the tally of pulls and rewards, and any features and available actions.
        """
        available = round._open
        if self.num_samples is None and isinstance(arms := state.conjugate_arms(), BetaArms):
            mean, (chance, shift) = arms.mean, given_largest(*arms, available)
        else:
            keys = jax.random.split(key, self.num_samples or _DEFAULT_SAMPLES)
            mean, chance, shift = _from_draws(
                jax.vmap(lambda key: state.draw(key, round.x), out_axes=1)(keys), available
            )
        regret = (chance[:, None] * (mean[:, None] - mean)).sum(0) + jnp.trace(shift)
        change = jnp.where(chance[:, None] > 0, shift / chance[:, None], 0)  # in each mean, if that row's is the best
        if self.information == "variance":
            gain = change * change
        else:
            gain = Bernoulli()._divergence(jnp.clip(mean + change, 0, 1), mean, -change)
        return jnp.maximum(regret, 0), (chance[:, None] * gain).sum(0)

    def scores(self, state: Posterior, key: PRNGKeyArray, round: Round) -> Float[Array, "K"]:
        draw_key, tie_key, mix_key = jax.random.split(key, 3)
        regret, gain = self.regret_and_information(state, draw_key, round)
        ratio, share = best_mixes(regret, gain)
        pairs = None if round.available is None else (round.available[:, None] & round.available).ravel()
        pair, sound = pick(-ratio.ravel(), words(tie_key)[0], pairs)
        arm = jnp.where(samplers.bernoulli(mix_key, share.ravel()[pair]), pair % round.num_arms, pair // round.num_arms)
        return jnp.where(sound, jnp.arange(round.num_arms) == arm, jnp.nan)


def _from_draws(draws: Float[Array, "K S"], available: Bool[Array, "K"]) -> tuple[Array, Array, Array]:
    """The means, and what `given_largest` gives."""
    draws = lax.optimization_barrier(draws)  # computed twice, they could round two ways
    best = available[:, None] & (draws == draws.max(0, where=available[:, None], initial=-jnp.inf))
    weight, mean = best / (best.sum(0) * draws.shape[1]), draws.mean(1)
    return mean, weight.sum(1), jnp.matmul(weight, (draws - mean[:, None]).T, precision=lax.Precision.HIGHEST)


def best_mixes(regret: Float[Array, "K"], gain: Float[Array, "K"]) -> tuple[Float[Array, "K K"], Float[Array, "K K"]]:
    """At [i, j], the root of the least information ratio of a mix of the two, and j's share of that mix."""
    cost, more = regret - regret[:, None], gain - gain[:, None]
    trade = (cost > 0) & (more > 0)
    share = jnp.where(trade, jnp.clip(regret[:, None] / cost - 2 * gain[:, None] / more, 0, 1), 0)
    # The floor ranks by regret alone when nothing more can be learnt.
    learnt = jnp.maximum(gain[:, None] + share * more, 1e-36)
    return (regret[:, None] + share * cost) / jnp.sqrt(learnt), share
