"""Rules that stop once a statistic has established every claim of the answer."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, UInt32

from .._core.checks import ArrayLike
from .._core.fields import with_fields
from .._core.guarantee import Guarantee
from .._core.round import Round
from .._core.task import Support, Task
from .._evidence.agreement import misfit
from .._evidence.arms import ArmStatistic
from .._evidence.choosing import as_family_or_model, likelihood_of, log_extra_pairs, statistic_for
from .._evidence.statistic import Review, Statistic
from .._numerics.bits import words
from .._numerics.choice import pick_top
from .._programs.model import Model
from .._programs.validate import validate
from .._sequential import rates
from ..envs.base import Env
from ..families.base import Family
from ..families.thresholds import Threshold
from ..inference.belief import check_belief
from ..inference.fit import as_engine
from ..questions import Question
from ..questions.asking import aim_of, asked
from .base import SparseRule, threshold_guarantee

_THOROUGH = 16  # one check in so many


class _State(NamedTuple):
    word: UInt32[Array, ""]
    own: Any  # the statistic's
    means: Float[Array, "K"]  # at the last check
    passed: Bool[Array, "*D"]
    num_checks: Int[Array, ""]


class EvidenceRule(SparseRule):
    """A likelihood ratio with its threshold, or a mixture. The last three fields are worked out by `prepare`."""

    model: Any
    threshold: Threshold
    question: Question | None
    statistic: Any = eqx.field(repr=False, default=None)
    likelihood: Any = eqx.field(repr=False, default=None)
    log_union: float = eqx.field(static=True, repr=False, default=0.0)
    needs_gap = True

    def prepare(self, task: Task, horizon: int) -> Self:
        question, threshold, log_union = asked(self._question, task.num_arms), self.threshold, 0.0
        statistic = statistic_for(self.model, question, task, threshold.rate is rates.ville)
        if not statistic.mixed and threshold.name not in ("heuristic", "custom"):
            if not isinstance(statistic, ArmStatistic):
                raise ValueError(
                    f"No threshold is proven for the likelihood ratio of the model {self.model.name}; use "
                    'MixtureRatio, or give threshold="heuristic" or a function.'
                )
            if threshold.name == "proven":
                threshold = with_fields(threshold, rate=rates.proven_rate(statistic.arms.family))
            statistic, log_union = (
                dataclasses.replace(statistic, divided=True),
                log_extra_pairs(question, task.num_arms),
            )
            log_union -= math.log(max(self.top * (task.num_arms - self.top), 1) / max(task.num_arms - 1, 1))
        found = {"statistic": statistic, "threshold": threshold, "log_union": log_union}
        return with_fields(self, **found, likelihood=likelihood_of(self.model, task))

    def check(self, task: Task, rewards: Support | None) -> None:
        if isinstance(self.model, Family):
            self.model.check(task.num_arms, rewards)
        else:
            check_belief(self.model, as_engine(None), task, rewards)
        self.threshold.check(task.num_arms, self.top)

    @property
    def _prepared(self) -> Statistic:
        if self.statistic is None:
            raise ValueError(f"{type(self).__name__} has not met its problem; call prepare(task, horizon) first.")
        return self.statistic

    @property
    def costly(self) -> bool:  # type: ignore[override]
        return self.statistic is not None and self.statistic.costly

    @property
    def takes_outcomes(self) -> bool:  # type: ignore[override]
        return self.likelihood is not None and bool(self.likelihood.program.layout)

    @property
    def _checks_per_doubling(self) -> int:
        return self._prepared.checks_per_doubling

    def keeps_history(self, task: Task) -> bool:
        return self._prepared.keeps_history(task)

    def init(self, key: PRNGKeyArray, task: Task) -> _State:
        passed = jnp.zeros(self.threshold.delta.values.shape, bool)
        return _State(words(key)[0], self._prepared.init(task), jnp.zeros(task.num_arms), passed, jnp.int32(0))

    def update(self, state: _State, arm: Array, x: Array | None, reward: Any) -> _State:
        return state._replace(own=self._prepared.update(state.own, arm, x, reward))

    def review(self, state: _State, key: PRNGKeyArray, round: Round) -> _State:
        levels = self.threshold(jnp.maximum(self._prepared.counts(state.own, round), 1), self.top, self.log_union)
        ahead = jnp.where(state.passed, levels.max(), levels)
        review = Review(round, state.word, ahead, ~state.passed.all(), state.num_checks % _THOROUGH == 0)
        found = self._prepared.weigh(state.own, review)
        return _State(
            state.word, state.own, found.means, state.passed | (found.evidence > levels), state.num_checks + 1
        )

    def should_stop(self, state: _State, round: Round) -> Bool[Array, "*D"]:
        return state.passed

    def recommend(self, state: _State, round: Round) -> Float[Array, "K"]:
        if self.question is not None:
            return state.means
        return jnp.where(jnp.isnan(state.means), jnp.nan, pick_top(state.means, state.word, self.top)[1])

    def diagnostics(self, state: _State) -> dict[str, Array]:
        return {"unpredicted": self.statistic.is_lost(state.own).astype(jnp.int32)} if self.costly else {}

    @property
    def _ranks_rewards(self) -> bool:
        return isinstance(self.model, Family) and super()._ranks_rewards

    @property
    def _needs_actions(self) -> bool:
        return self.likelihood is not None and bool(self.likelihood.program.num_features)

    @property
    def _assumed_family(self) -> Family | None:
        """A model has one only where its rewards and its values are those of the family."""
        if isinstance(self.model, Family):
            return self.model
        arms = self.statistic.arms if isinstance(self.statistic, ArmStatistic) else None
        return arms.family if arms is not None and arms.scale is None and arms.outcome is None else None

    def _supports(self, state: Any) -> list[Support]:
        return super()._supports(state) if self.likelihood is None else [validate(self.likelihood.program)]

    def guarantee(self, family: Family | None, adaptive: bool) -> Guarantee:
        if self.threshold.name in ("heuristic", "custom"):
            return threshold_guarantee(self.threshold, self.model, None)
        if self.statistic is not None and (doubt := self.statistic.doubt) is not None:
            return Guarantee("heuristic", f"There is no proof for {self.statistic.name}, since {doubt}.")
        if isinstance(self.model, Family):
            return threshold_guarantee(self.threshold, self.model, family)
        if self.statistic is None:
            return Guarantee("heuristic", "What is proven for a model is known only once the rule has met its problem.")
        return Guarantee(
            "proven",
            f"By {self.statistic.name}, the chance of a wrong answer is at most delta if the likelihood of the model "
            f"{self.model.name} is right. Its prior need not be.",
        )

    @property
    def _tying_likelihood(self) -> Any:
        return None if isinstance(self.statistic, ArmStatistic) else self.likelihood

    def _misfit(self, env: Env) -> str | None:
        arms = self.statistic.arms if isinstance(self.statistic, ArmStatistic) else None
        return None if self.likelihood is None else misfit(self.likelihood, env, arms)


class MixtureRatio(EvidenceRule):
    """Stop once an anytime-valid e-value against every way of being wrong passes 1 / delta, under any sampling rule.

    It takes the tightest statistic that the model allows: a mixture of tilts where each arm follows its own member of
    a built-in family, the Gaussian mixture for a linear model with known noise, and otherwise the running likelihood
    ratio. It answers about `mean_reward`. Its guarantee is proven where the statistic's conditions are proved from the
    model, and is otherwise heuristic, with the reason. It is checked at gaps of at most 3% of the pulls.

    The threshold 1 / delta is valid by Ville's inequality. The Gaussian mixture is from de la Peña, Lai and Shao
    (2009), and the running likelihood ratio is from Wasserman, Ramdas and Balakrishnan (2020).

    Args:
        model: A family, a NumPyro function or a `Model`. The guarantee does not depend on a model's prior.
        delta: The risk, which is the allowed probability of a wrong answer. A list gives a result for each value.
        question: One from `jb.questions`. None means `Best()`.

    Examples:
        >>> import jaxbandits as jb
        >>> stop = jb.stopping.MixtureRatio(jb.models.beta_bernoulli, 0.05, question=jb.questions.Above(0.4))
        >>> strategy = jb.strategies.dual_directed(jb.models.beta_bernoulli, stop)
    """

    def __init__(
        self, model: Family | Model | Callable[..., Any], delta: ArrayLike = 0.1, *, question: Question | None = None
    ) -> None:
        self.model, self.threshold = as_family_or_model(model), Threshold("proven", delta, {"proven": rates.ville})
        self.question, self.top, self.epsilon = aim_of(question, 1, None)
        self.statistic, self.likelihood, self.log_union = None, None, 0.0
