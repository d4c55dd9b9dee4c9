"""The base of policies that choose at random, with chances that they work out from many draws now and then."""

import abc
from typing import Any, ClassVar, NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, PRNGKeyArray, UInt32

from .._core.round import Round
from .._core.schedule import on_schedule
from .._core.task import Task
from .._numerics.bits import Stream, key_from, uniform_from, words
from .._numerics.choice import either
from .._numerics.serving import in_turn
from .bayesian import BayesianPolicy


class Surveyed(NamedTuple):
    posterior: Any
    seed: UInt32[Array, "2"]  # of its `Stream`. As two leaves, it would cost a GPU one more kernel in each round
    survey: Any
    num_rewards: Array  # when the survey was taken


class SurveyingPolicy(BayesianPolicy):
    """All that it draws, but for the choice itself, comes from its state. So its probabilities are exact."""

    _surveys_per_doubling: ClassVar[int] = 16  # of the rounds

    @abc.abstractmethod
    def _blank_survey(self, task: Task) -> Any:
        """Zeros in a survey's form, or None if it takes none."""

    @abc.abstractmethod
    def _survey(self, posterior: Any, key: PRNGKeyArray, round: Round) -> Any: ...

    @abc.abstractmethod
    def _weights(self, state: Surveyed, word: UInt32[Array, ""], round: Round) -> Float[Array, "K"]:
        """In proportion to the chances."""

    def init(self, key: PRNGKeyArray, task: Task) -> Surveyed:  # type: ignore[override]
        a, b, c, d = words(key)
        return Surveyed(
            self._first_posterior(key_from(a, b), task), jnp.stack([c, d]), self._blank_survey(task), jnp.int32(-1)
        )

    def _first_posterior(self, key: PRNGKeyArray, task: Task) -> Any:
        return super().init(key, task)

    def plan(self, state: Surveyed, key: PRNGKeyArray | None, round: Round) -> Surveyed:
        if state.survey is None:
            return state

        def renewed() -> tuple[Any, Array]:
            new = in_turn(type(self)._survey)(
                self, state.posterior, key_from(*Stream(*state.seed).at(round.t)[:2]), round
            )
            count = round.tally.observed.sum(dtype=jnp.int32)
            # While a batch is awaited, the old survey may have allowed for its pulls.
            return either(count > state.num_rewards, new, state.survey), count

        survey, count = lax.cond(on_schedule(round.t, self._surveys_per_doubling), renewed, lambda: state[2:])
        return state._replace(survey=survey, num_rewards=count)

    def _chances(self, state: Surveyed, round: Round) -> Float[Array, "K"]:
        open = round._open
        weights = jnp.where(open, self._weights(state, Stream(*state.seed).at(round.t)[2], round), 0)
        weights = jnp.where(weights.max() == 0, open, weights / weights.max())
        return weights / weights.sum()

    def scores(self, state: Surveyed, key: PRNGKeyArray, round: Round) -> Float[Array, "K"]:
        """Each arm's chance over an exponential variate."""
        return self._chances(state, round) / -jnp.log(uniform_from(words(key, (round.num_arms,))[0]))

    def indices(self, state: Surveyed, key: PRNGKeyArray, round: Round) -> Float[Array, "K"]:
        return self._chances(state, round)

    def probabilities(self, state: Surveyed, round: Round) -> tuple[Float[Array, "K"], bool]:
        return self._chances(self.plan(state, None, round), round), True

    def posterior(self, state: Surveyed) -> Any:  # type: ignore[override]
        return state.posterior

    def update(self, state: Surveyed, arm: Array, x: Array | None, reward: Array) -> Surveyed:  # type: ignore[override]
        return state if state.posterior is None else state._replace(posterior=state.posterior.observe(arm, x, reward))

    def refresh_due(self, state: Surveyed, t: Array) -> Array | bool:  # type: ignore[override]
        return state.posterior is not None and state.posterior.refresh_due(t)

    def refresh(self, state: Surveyed, key: PRNGKeyArray) -> Surveyed:  # type: ignore[override]
        return state._replace(posterior=state.posterior.refresh(key))

    def diagnostics(self, state: Surveyed) -> dict[str, Array]:  # type: ignore[override]
        return {} if state.posterior is None else state.posterior.diagnostics()
