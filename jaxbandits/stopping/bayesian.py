"""Rules that stop once the posterior expects to lose little by answering."""

import abc
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from .._core.checks import ArrayLike, levels, require, risks, whole_number
from .._core.guarantee import Guarantee
from .._core.levels import Levels
from .._core.round import Round
from .._core.task import Support, Task
from .._numerics.batching import materialise, once
from .._numerics.bits import key_from, words, words_at
from .._numerics.choice import pick_top
from ..families.base import Family
from ..inference.belief import Belief, as_belief, check_belief, keeps_history, starting_posterior
from ..inference.engine import Engine
from ..inference.fit import as_engine
from ..inference.posterior import Posterior
from ..questions import Question
from ..questions.asking import aim_of
from ..questions.base import claims_of
from .base import SparseRule

_DRAWS_AT_ONCE = 256
_MIN_DELTA = 1e-4
_MAX_SAMPLES = 2**24  # float32 counts them exactly


class _Estimate(NamedTuple):
    key: PRNGKeyArray  # the same at every check, so that checking often gives luck no more chances
    inside: Bool[Array, "K"]  # the answer at the last check
    means: Float[Array, "K"] | None  # that gave it, unless the question is `Best`
    waiting: Bool[Array, "*D"]  # the levels that its estimated loss has not reached yet
    posterior: Any  # the rule's own, or None


class _PosteriorRule(SparseRule):
    """The answer is the best posterior means. Its loss is estimated from draws."""

    level: Levels
    num_batches: Levels = eqx.field(repr=False)
    model: Any
    inference: Any
    question: Question | None = eqx.field(default=None, kw_only=True)
    costly = _only_observes = True
    _caution: ClassVar[float] = 0.0  # a loss that is added to those drawn

    @abc.abstractmethod
    def _loss(self, posterior: Posterior, key: PRNGKeyArray, x: Array | None, state: _Estimate) -> Array:
        """The answer's loss in one draw."""

    def __init__(self, level: Levels, model: Any, inference: Engine | None, num_samples: Any) -> None:
        if model is None and inference is not None:
            raise ValueError("inference is for the rule's own model; give one, or give inference to the policy.")
        self.level = level
        self.model, self.inference = (None, None) if model is None else (as_belief(model), as_engine(inference))
        self.num_batches = Levels("batches", np.ceil(num_samples / _DRAWS_AT_ONCE * np.ones_like(level.values)))

    def init(self, key: PRNGKeyArray, task: Task) -> _Estimate:
        a, b, c, d = words(key)
        own = None if self.model is None else starting_posterior(self.model, self.inference, task, key_from(c, d))
        means, waiting = (
            None if self.question is None else jnp.zeros(task.num_arms),
            jnp.ones(self.level.values.shape, bool),
        )
        return _Estimate(key_from(a, b), jnp.zeros(task.num_arms, bool), means, waiting, own)

    def _posterior(self, state: _Estimate, round: Round) -> Posterior:
        if (posterior := round.posterior if self.model is None else state.posterior) is None:
            raise ValueError(f"{type(self).__name__} needs a posterior, and the policy has none; give it model=.")
        return posterior

    def review(self, state: _Estimate, key: PRNGKeyArray, round: Round) -> _Estimate:
        posterior = self._posterior(state, round)
        means = posterior.expected(round.x) if self.question is None else once(posterior.expected(round.x))
        state = state._replace(
            inside=self._selected(means, words(state.key)[2]), means=None if self.question is None else means
        )
        size = self.num_batches.values * _DRAWS_AT_ONCE + self._caution
        allowance = jnp.where(state.waiting, self.level.values * size, -jnp.inf)

        def draw_more(loop: tuple[Array, Array]) -> tuple[Array, Array]:
            batch, total = loop
            keys = key_from(
                *materialise(words_at(state.key, 1 + batch * _DRAWS_AT_ONCE + jnp.arange(_DRAWS_AT_ONCE))[:2])
            )
            losses = jax.vmap(lambda key: self._loss(posterior, key, round.x, state))(keys)
            return batch + 1, total + jnp.where(batch < self.num_batches.values, losses.sum(), 0)

        def undecided(loop: tuple[Array, Array]) -> Array:
            return ((loop[0] < self.num_batches.values) & (loop[1] <= allowance)).any()

        total = lax.while_loop(undecided, draw_more, (jnp.int32(0), jnp.full_like(allowance, self._caution)))[1]
        return state._replace(waiting=state.waiting & ~(total <= allowance))

    def should_stop(self, state: _Estimate, round: Round) -> Bool[Array, "*D"]:
        return ~state.waiting

    def recommend(self, state: _Estimate, round: Round) -> Float[Array, "K"]:
        return state.inside.astype(float) if state.means is None else state.means

    @property
    def _ranks_rewards(self) -> bool:
        return False

    # The rest looks after the rule's own posterior, where it has one.

    def check(self, task: Task, rewards: Support | None) -> None:
        if self.model is not None:
            check_belief(self.model, self.inference, task, rewards)

    def _own_posterior(self, state: _Estimate) -> Posterior | None:
        return state.posterior

    def keeps_history(self, task: Task) -> bool:
        return self.model is not None and keeps_history(self.model, self.inference, task)

    def diagnostics(self, state: _Estimate) -> dict[str, Array]:
        return {} if self.model is None else state.posterior.diagnostics()

    def update(self, state: _Estimate, arm: Array, x: Array | None, reward: Array) -> _Estimate:
        return state if self.model is None else state._replace(posterior=state.posterior.observe(arm, x, reward))

    def refresh_due(self, state: _Estimate, t: Array) -> Array | bool:
        return self.model is not None and state.posterior.refresh_due(t)

    def refresh(self, state: _Estimate, key: PRNGKeyArray) -> _Estimate:
        return state._replace(posterior=state.posterior.refresh(key))


class PosteriorProbability(_PosteriorRule):
    """Stop once the posterior gives the best posterior means a chance of at least 1 - delta of being correct.

    The guarantee is Bayesian: it holds on average over problems drawn from the model's prior. On a fixed problem with a
    small gap, the rule errs far more than delta. Shang et al. (2020) show how much higher a threshold such a problem
    needs.

    The chance of being wrong is estimated as (k + 1) / (S + 1), where the answer loses k of S draws. It is checked
    after each of the first 128 pulls, and from then on at gaps of 0.8% to 1.6% of the pulls.

    Args:
        delta: The largest posterior probability of a wrong answer at which it stops, from 1e-4 up; or a list of them.
        top: How many of the best arms to identify.
        epsilon: How far below the `top`-th best an answer may be.
        model: By default the policy's posterior is used. With a model, the rule keeps its own.
        inference: The engine for that model.
        num_samples: The number of posterior draws S. By default it is 64 / delta, and at least 1,024.
        question: One from `jb.questions`, in place of `top` and `epsilon`.

    Examples:
        >>> import jaxbandits as jb
        >>> stop = jb.stopping.PosteriorProbability(delta=0.05)
        >>> strategy = jb.strategies.ttts(jb.models.beta_bernoulli, stop)
    """

    needs_gap = True
    _caution = 1.0

    def __init__(
        self,
        delta: ArrayLike = 0.1,
        top: int = 1,
        epsilon: ArrayLike = 0.0,
        *,
        model: Belief | Callable[..., Any] | None = None,
        inference: Engine | None = None,
        num_samples: int | None = None,
        question: Question | None = None,
    ) -> None:
        risk, (self.question, self.top, self.epsilon) = risks(delta), aim_of(question, top, epsilon)
        wanted = f"at least {_MIN_DELTA:g}, as it is estimated from draws; for less, use LikelihoodRatio"
        require("delta", risk, lambda v: v >= _MIN_DELTA, wanted)
        least = int(np.ceil(1 / risk.min()))
        size = (
            np.maximum(64 / risk, 1024)
            if num_samples is None
            else whole_number("num_samples", num_samples, least, _MAX_SAMPLES)
        )
        super().__init__(Levels("delta", risk), model, inference, size)

    def _loss(self, posterior: Posterior, key: PRNGKeyArray, x: Array | None, state: _Estimate) -> Array:
        if self.question is not None:
            values = once(posterior.draw(key, x))
            return ~self.question.correct(values, state.inside) | jnp.isnan(values).any()
        values = once(posterior.draw_score(key, x) if self.epsilon is None else posterior.draw(key, x))
        weakest = values.min(where=state.inside, initial=jnp.inf) + (0 if self.epsilon is None else self.epsilon)
        return ((values > weakest).sum() >= self.top) | jnp.isnan(values).any()

    def guarantee(self, family: Family | None, adaptive: bool) -> Guarantee:
        return Guarantee(
            "bayesian",
            "The error is at most delta on average over the model's prior, not on each fixed problem, and only as far "
            "as the engine's posterior is right.",
        )


class ExpectedLoss(_PosteriorRule):
    """Stop once the posterior expects the best posterior mean to be within `loss` of the best arm.

    For several arms, the loss is the mean of the best `top` less that of the answer. The guarantee is Bayesian, and is
    about `simple_regret`, not the error rate. It is checked as often as `PosteriorProbability`. Branke, Chick and
    Schmidt (2007) call this loss the expected opportunity cost.

    Args:
        loss: The largest posterior expected loss at which it stops, in units of reward; or a list of them.
        top: How many of the best arms to identify.
        model: By default the policy's posterior is used. With a model, the rule keeps its own.
        inference: The engine for that model. None means `Auto()`.
        num_samples: The draws from which the loss is estimated. A loss that is far below a hundredth of the
            posterior's sd needs more.
        question: One from `jb.questions`, in place of `top`. The loss is the simple regret for `Best` and `Closest`,
            and otherwise the amount by which the answer's worst claim fails.

    Examples:
        >>> import jaxbandits as jb
        >>> stop = jb.stopping.ExpectedLoss(loss=0.001)
        >>> strategy = jb.strategies.ttts(jb.models.beta_bernoulli, stop)
    """

    def __init__(
        self,
        loss: ArrayLike,
        top: int = 1,
        *,
        model: Belief | Callable[..., Any] | None = None,
        inference: Engine | None = None,
        num_samples: int = 4096,
        question: Question | None = None,
    ) -> None:
        level = Levels("loss", levels("loss", loss, lambda v: v > 0, "positive"))
        self.question, self.top, self.epsilon = aim_of(question, top, None)
        if self.epsilon is not None:
            raise ValueError("The loss is itself a tolerance; leave epsilon out of the question.")
        super().__init__(level, model, inference, whole_number("num_samples", num_samples, high=_MAX_SAMPLES))

    def _loss(self, posterior: Posterior, key: PRNGKeyArray, x: Array | None, state: _Estimate) -> Array:
        values, inside = materialise(posterior.draw(key, x)), state.inside
        if self.question is not None and state.means is not None:
            if (regret := self.question._regret(values, inside)) is not None:
                return regret
            return jnp.maximum(-claims_of(self.question, state.means, inside)._margins(values).min(), 0)
        best = pick_top(values, jnp.uint32(0), self.top)[1]
        return jnp.where(best == inside, 0, jnp.where(best, values, -values)).sum() / self.top

    def guarantee(self, family: Family | None, adaptive: bool) -> Guarantee:
        return Guarantee(
            "bayesian",
            "Simple regret is about the loss or less on average over the model's prior, not on each problem.",
        )
