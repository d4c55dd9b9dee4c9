"""Information-directed selection: pull what bears most on the answer's weakest claim."""

from collections.abc import Callable
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray, UInt32

from .._core.checks import flag
from .._core.fields import with_fields
from .._core.round import Round
from .._core.task import Support, Task
from .._evidence.arms import FamilyArms, family_arms
from .._evidence.costs import check_claims, claim_costs, is_convex
from .._evidence.likelihood import Likelihood
from .._evidence.linear import LinearModel
from .._numerics.batching import materialise
from .._numerics.choice import entry, pick, pick_top
from .._numerics.least_squares import whitened
from .._programs.program import read_program
from .._sequential.divergences import Arm
from ..families.base import Family
from ..families.transport import one_arm, transport_shares
from ..inference.belief import Belief, as_belief
from ..inference.engine import Engine
from ..inference.modelled import ModelledPosterior
from ..inference.posterior import Posterior
from ..questions import Best, Question
from ..questions.asking import asked
from ..questions.base import as_question
from .allocations import starved_arms
from .ensembles import NUM_DRAWS, Ensemble, by_arm, drawn_ensemble, ensemble_shares
from .surveying import Surveyed, SurveyingPolicy

_FEW = 32  # weights, for which a least-squares fit in every round costs less than draws


class DualDirected(SurveyingPolicy):
    """Information-directed selection (You, Qin, Wang and Yang 2023; Qin and You 2023), for any model and question.

    It takes the claim of the present answer that has the least evidence C, and pulls arm k with the chance
    N_k (dC / dN_k) / C. For independent arms of a family, and for fixed actions with a linear mean and known Gaussian
    noise, C is the likelihood ratio. Otherwise it is the squared mean of the claim's margin over twice its variance,
    from 256 posterior draws; between fresh draws, each pull shrinks them as it would a Gaussian. Pulls whose rewards
    are awaited count as made. An arm with no pull, or with at most sqrt(t) - K / 2, is pulled first.

    Args:
        model: A family, a NumPyro function, a `Model` or a `Posterior`.
        question: One from `jb.questions`. None means `Best()`.
        inference: An engine from `jb.inference`. None means `Auto()`.
        keep_posterior: Whether to keep a posterior for the stopping rule, even where the pulls need none.

    Examples:
        >>> import jaxbandits as jb
        >>> policy = jb.policies.DualDirected(jb.models.linear_regression, jb.questions.Best(top=2))
    """

    model: Any = eqx.field(converter=lambda model: model if isinstance(model, Family) else as_belief(model))
    question: Question = eqx.field(kw_only=True)
    keep_posterior: bool = eqx.field(static=True, kw_only=True, repr=False)
    asked: Any = eqx.field(repr=False, kw_only=True)
    arms: Any = eqx.field(repr=False, kw_only=True)
    linear: Any = eqx.field(repr=False, kw_only=True)
    likelihood: Any = eqx.field(repr=False, kw_only=True)

    _surveys_per_doubling = 8

    def __init__(
        self,
        model: Family | Belief | Callable[..., Any],
        question: Question | None = None,
        *,
        inference: Engine | None = None,
        keep_posterior: bool = True,
    ) -> None:
        self.model, self.inference, self.keep_posterior = model, inference, flag("keep_posterior", keep_posterior)
        self.question = Best() if question is None else as_question(question)
        self.asked = self.arms = self.linear = self.likelihood = None

    def prepare(self, task: Task, horizon: int) -> Self:
        model, question = self.model, asked(self.question, task.num_arms)
        likelihood = arms = linear = None
        if isinstance(model, Family):
            check_claims(model, question)
            arms = FamilyArms(model)
        elif isinstance(model, ModelledPosterior):
            likelihood = Likelihood(model.program)
        elif not isinstance(model, Posterior):
            super().check(task, None)
            likelihood = Likelihood(program := read_program(model, task.num_arms, task.num_features))
            arms = None if program.structure.coupling or program.layout else family_arms(likelihood)
            arms = arms if arms and (question.width <= 2 or is_convex(arms.family)) else None
            shared = task.fixed_actions and not (program.layout or program.structure.arm_axes)
            linear = LinearModel(likelihood) if shared and likelihood.is_gaussian and likelihood.size <= _FEW else None
        return with_fields(self, asked=question, arms=arms, linear=linear, likelihood=likelihood)

    def check(self, task: Task, rewards: Support | None) -> None:
        if isinstance(self.model, Family):
            self.model.check(task.num_arms, rewards)
        else:
            super().check(task, rewards)

    @property
    def _has_posterior(self) -> bool:  # type: ignore[override]
        return not isinstance(self.model, Family) and (self.keep_posterior or self._follows_decisions)

    @property
    def _follows_decisions(self) -> bool:
        return self.arms is None and self.linear is None

    @property
    def _assumed_family(self) -> Family | None:
        return self.arms.family if self.arms is not None and self.arms.trials is None else None

    @property
    def _num_sought(self) -> None:
        return None

    def keeps_history(self, task: Task) -> bool:
        return self._has_posterior and super().keeps_history(task)

    def _first_posterior(self, key: PRNGKeyArray, task: Task) -> Any:
        return super()._first_posterior(key, task) if self._has_posterior else None

    def _blank_survey(self, task: Task) -> Ensemble | None:
        responses = () if self.likelihood is None else self.likelihood.responses
        values = jnp.zeros((task.num_arms, NUM_DRAWS))
        whole = Ensemble(values[:, 0], values, jnp.stack([values] * max(len(responses), 1)))
        return (
            jax.tree.map(jnp.zeros_like, jax.eval_shape(Ensemble.narrowed, whole)) if self._follows_decisions else None
        )

    def _survey(self, posterior: Any, key: PRNGKeyArray, round: Round) -> Ensemble:
        return drawn_ensemble(posterior, self.likelihood, key, round).narrowed()

    def chosen(self, state: Surveyed, arm: Array) -> Surveyed:
        return state if state.survey is None else state._replace(survey=state.survey.after_pull(arm))

    def _weights(self, state: Surveyed, word: UInt32[Array, ""], round: Round) -> Float[Array, "K"]:
        pulls, starved = round.tally.pulls.astype(float), starved_arms(round)
        if self.arms is not None:
            return jnp.where(starved.any(), starved, self._family_shares(round, word))
        if self.linear is None:
            ensemble, independent = state.survey, state.posterior.independent
        else:
            system, triangle = self.linear.of_tally(round)
            fit, independent = self.linear.fitted(triangle, round.x), False
            ensemble = Ensemble(fit.means, whitened(triangle, fit.slopes), whitened(triangle, system[:, :-1])[None])
        weights = ensemble_shares(ensemble, self.asked.at(ensemble.means, word)[1], pulls, word, independent)
        return jnp.where(starved.any(), starved, weights)

    def _family_shares(self, round: Round, word: UInt32[Array, ""]) -> Float[Array, "K"]:
        seen, question, each = self.arms.observed(round.tally), self.question, jnp.arange(round.num_arms)
        trials = 1 if self.arms.trials is None else self.arms.trials
        arms = Arm(seen.family, seen.mean, materialise(round.tally.pulls.astype(float) * trials))
        if type(question) is Best and self.arms.scale is None:  # as below, with no gather
            leaders, inside = pick_top(arms.mean, word, question.top)
            parts = jax.vmap(lambda leader: transport_shares(one_arm(arms, leader), arms, question.epsilon))(leaders)
            pair = pick(-jnp.add(*parts).ravel(), word, jnp.tile(~inside, question.top))[0]
            first, second = each == entry(leaders, pair // len(each)), each == pair % len(each)
            shares = first * entry(parts[0].ravel(), pair) + second * entry(parts[1].ravel(), pair)
            named = (first | second).astype(float)
        else:
            claims = self.arms.about_means(self.asked.at(self.arms.values(arms.mean), word)[1])
            costs = claim_costs(arms, claims)
            weakest = pick(-costs.total, word)[0]
            shares, named = (by_arm(claims, weakest, part, len(each)) for part in (costs.parts, claims.weights**2))
        usable = (shares.sum() > 0) & (shares.sum() < jnp.inf)
        return jnp.where(usable, shares, named / jnp.maximum(arms.count, 1))
