"""Exploration sampling."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray, UInt32

from .._core.round import Round
from .._core.task import Task
from .._numerics.batching import once
from .._numerics.bits import keys_for
from .._numerics.special import log_normal_tail
from ..inference.posterior import Posterior
from .surveying import Surveyed, SurveyingPolicy

_NUM_DRAWS = 1024


class ExplorationSampling(SurveyingPolicy):
    """Pull in proportion to p (1 - p), where p is an arm's posterior chance of being best (Kasy and Sautmann 2021).

    The chances come from 1,024 draws, which are renewed at gaps of at most 6% of the rounds. One more draw is shared
    among the leader's rivals by a Gaussian approximation, so that chances below a thousandth keep their order.

    Args:
        model: A NumPyro function, a `Model` or a `Posterior`.
        inference: An engine from `jb.inference`. None means `Auto()`.

    Examples:
        >>> import jaxbandits as jb
        >>> policy = jb.policies.ExplorationSampling(jb.models.beta_bernoulli)
        >>> strategy = jb.Strategy(policy, jb.stopping.Budget(500, recommend="posterior"))
    """

    def _blank_survey(self, task: Task) -> Float[Array, "K"]:
        return jnp.zeros(task.num_arms)

    def _survey(self, posterior: Posterior, key: PRNGKeyArray, round: Round) -> Float[Array, "K"]:
        draws = once(jax.vmap(lambda key: posterior.draw_score(key, round.x), out_axes=-1)(keys_for(key, _NUM_DRAWS)))
        best = draws == draws.max(0)
        wins, draws = (best / best.sum(0)).sum(1), jnp.clip(draws, -1e15, 1e15)
        gaps, rival = draws[wins.argmax()] - draws, jnp.arange(len(wins)) != wins.argmax()
        scores = jnp.clip(jnp.nan_to_num(gaps.mean(1) / gaps.std(1)), 0, 1e6)
        return (wins + jax.nn.softmax(log_normal_tail(scores), where=rival)) / (_NUM_DRAWS + 1)

    def _weights(self, state: Surveyed, word: UInt32[Array, ""], round: Round) -> Float[Array, "K"]:
        return jnp.maximum(state.survey * (1 - state.survey), 0)
