"""Rules that spend a fixed number of pulls."""

import abc
import math
from typing import Any, NamedTuple, Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from .._core.checks import ArrayLike, check_top, flag, levels, one_of, tolerance, whole_number
from .._core.fields import with_fields
from .._core.guarantee import Guarantee
from .._core.levels import MAX_PULLS, Levels
from .._core.round import Round
from .._core.task import Support, Task
from .._numerics.bits import words
from ..envs.base import Arrivals
from ..families.base import Family
from ..questions import Question
from ..questions.asking import aim_of
from .base import StoppingRule, empirical_means


class BudgetRule(StoppingRule):
    budget: Levels
    waits = False

    def __init__(self, budget: ArrayLike, top: int = 1, epsilon: ArrayLike = 0.0) -> None:
        wanted = f"a whole number of pulls, from 1 to {MAX_PULLS:,}"
        pulls = levels("budget", budget, lambda v: (v >= 1) & (v <= MAX_PULLS) & (v % 1 == 0), wanted)
        self.budget = Levels("budget", pulls.astype(np.int32))
        self.top, self.epsilon = whole_number("top", top), tolerance(epsilon)

    def guarantee(self, family: Family | None, adaptive: bool) -> Guarantee:
        return Guarantee("heuristic", "A fixed budget promises no error rate; that depends on the gaps.")

    def _check_arrivals(self, arrivals: Arrivals) -> None:
        if arrivals.by(budget := self.budget.values.min()) <= 0:
            raise ValueError(f"No reward would have arrived after {budget:,} pulls; give a larger budget.")


class Budget(BudgetRule):
    """Stop any sampling rule after a number of pulls.

    Args:
        budget: The number of pulls after which it stops, of all arms together. A list gives a result for each value.
        top: How many of the best arms to identify.
        epsilon: How far below the `top`-th best an answer may be, and still count as correct.
        recommend: "empirical" answers with the best empirical means, and "posterior" with the best means of the
            policy's posterior. The posterior is used anyway if the model's `mean_reward` ranks the arms otherwise
            than their rewards do.
        question: One from `jb.questions`, in place of `top` and `epsilon`. It is answered at those means.

    Examples:
        >>> import jaxbandits as jb
        >>> strategy = jb.Strategy(jb.policies.UCB1(), jb.stopping.Budget([100, 1000]))
    """

    by_posterior: bool = eqx.field(static=True)
    question: Question | None = eqx.field(default=None, kw_only=True)

    def __init__(
        self,
        budget: ArrayLike,
        top: int = 1,
        epsilon: ArrayLike = 0.0,
        *,
        recommend: str = "empirical",
        question: Question | None = None,
    ) -> None:
        self.question, top, epsilon = aim_of(question, top, epsilon)
        super().__init__(budget, top, epsilon)
        self.by_posterior = one_of("recommend", recommend, ("empirical", "posterior")) == "posterior"

    def should_stop(self, state: None, round: Round) -> Bool[Array, "*D"]:
        return round.t >= self.budget.values

    def recommend(self, state: None, round: Round) -> Float[Array, "K"]:
        if not self.by_posterior:
            return empirical_means(round)
        if round.posterior is None:
            raise ValueError('recommend="posterior" needs a policy with a model; use one, or leave recommend out.')
        return round.posterior.expected(round.x)

    @property
    def _ranks_rewards(self) -> bool:
        return super()._ranks_rewards and not self.by_posterior

    def _ranking_posterior(self) -> Self:
        return with_fields(self, by_posterior=True)


class _Phase(NamedTuple):
    open: Bool[Array, "K"]
    sums: Float[Array, "K"]  # of the rewards that are set aside
    counts: Int[Array, "K"]


class _Phased(BudgetRule):
    """Phases of known lengths, after each of which the worst arms leave."""

    reuse: bool = eqx.field(static=True)
    ends: Any = eqx.field(repr=False, default=None)  # the pulls in all, at the end of each phase
    kept: Any = eqx.field(repr=False, default=None)

    def __init__(self, budget: ArrayLike, top: int, epsilon: ArrayLike, reuse: bool) -> None:
        super().__init__(budget, top, epsilon)
        self.reuse, self.ends, self.kept = flag("reuse", reuse), None, None

    @abc.abstractmethod
    def _least_budget(self, num_arms: int) -> int: ...

    @abc.abstractmethod
    def _phases(self, num_arms: int, budget: int) -> tuple[np.ndarray, np.ndarray]:
        """The number of arms in each phase, and how often it pulls each of them."""

    def check(self, task: Task, rewards: Support | None) -> None:
        if (budget := int(self.budget.values.min())) < (least := self._least_budget(task.num_arms)):
            raise ValueError(
                f"A budget of {budget:,} leaves {type(self).__name__} no first pull of each of {task.num_arms:,} "
                f"arms; give at least {least:,}."
            )

    def prepare(self, task: Task, horizon: int) -> Self:
        check_top(self.top, task.num_arms)
        self.check(task, None)
        sizes, pulls = self._phases(task.num_arms, int(self.budget.values.max()))
        schedule = np.cumsum(sizes * pulls).astype(np.int32), np.r_[sizes[1:], self.top].astype(np.int32)
        return eqx.tree_at(lambda rule: (rule.ends, rule.kept), self, schedule, is_leaf=lambda node: node is None)

    def _check_arrivals(self, arrivals: Arrivals) -> None:
        ends = np.r_[0, self.ends]
        arrived = np.maximum(arrivals.by(ends), 0)
        if ((np.diff(ends) > 0) & (arrived[1:] - ends[:-1] < np.diff(ends) / 2)).any():
            raise ValueError(
                f"A phase of {type(self).__name__} would end before half of its rewards had arrived; give a larger "
                "budget, or use Budget with another policy."
            )

    def init(self, key: PRNGKeyArray, task: Task) -> _Phase:
        return _Phase(jnp.ones(task.num_arms, bool), jnp.zeros(task.num_arms), jnp.zeros(task.num_arms, jnp.int32))

    def due(self, t: Array) -> Bool[Array, ""]:
        return (self.ends == t).any()

    def review(self, state: _Phase, key: PRNGKeyArray, round: Round) -> _Phase:
        tally, kept = round.tally, jnp.min(self.kept, where=self.ends == round.t, initial=round.num_arms)
        counts = tally.observed - state.counts
        means = jnp.where(counts > 0, (tally.sums - state.sums) / counts, -jnp.inf)
        order = lax.sort((~state.open, -means, words(key, means.shape)[0], jnp.arange(round.num_arms)), num_keys=3)[3]
        state = state._replace(open=state.open.at[order].set(jnp.arange(round.num_arms) < kept))
        return state if self.reuse else state._replace(sums=tally.sums, counts=tally.observed)

    def should_stop(self, state: _Phase, round: Round) -> Bool[Array, ""]:
        return round.t >= self.ends[-1]

    def recommend(self, state: _Phase, round: Round) -> Float[Array, "K"]:
        return state.open.astype(float)

    def candidates(self, state: _Phase) -> Bool[Array, "K"]:
        return state.open


class SuccessiveRejects(_Phased):
    """Drop the worst arm after each of K - 1 phases (Audibert, Bubeck and Munos 2010). It goes with `RoundRobin`.

    By phase k, each survivor has ceil((T - K) / (L (K + 1 - k))) pulls, where L = 1/2 + 1/2 + 1/3 + ... + 1/K. Rounding
    leaves up to K pulls unspent. For m arms it ends when m are left, and L = m / (m + 1) + 1 / (m + 1) + ... + 1 / K.

    Args:
        budget: T, the pulls of all arms together, which must be more than K. A list gives a result for each value.
        top: How many of the best arms to identify.
        epsilon: The tolerance, in units of reward. An answer is correct if none of its arms is more than this below the
            `top`-th best.

    Examples:
        >>> import jaxbandits as jb
        >>> strategy = jb.Strategy(jb.policies.RoundRobin(), jb.stopping.SuccessiveRejects(1000))
    """

    def __init__(self, budget: ArrayLike, top: int = 1, epsilon: ArrayLike = 0.0) -> None:
        super().__init__(budget, top, epsilon, reuse=True)

    def _least_budget(self, num_arms: int) -> int:
        return num_arms + 1

    def _phases(self, num_arms: int, budget: int) -> tuple[np.ndarray, np.ndarray]:
        sizes = np.arange(num_arms, self.top, -1)
        so_far = (budget - num_arms) / (sizes * (self.top / (self.top + 1) + (1 / sizes).sum()))
        return sizes, np.diff(np.ceil(so_far * (1 - 1e-13)), prepend=0)  # a whole number must not round up


class SequentialHalving(_Phased):
    """Keep the better half after each of ceil(log2 K) phases with equal budgets (Karnin, Koren and Somekh 2013).

    It goes with `RoundRobin`, and for m arms ends when m are left. Rounding leaves some pulls unspent.

    Args:
        budget: The pulls of all arms together, at least K times the number of phases. A list gives a result for each
            value.
        top: How many of the best arms to identify.
        epsilon: The tolerance, in units of reward. An answer is correct if none of its arms is more than this below the
            `top`-th best.
        reuse: Whether a phase ranks the arms by all their rewards so far. By default it uses only its own, as in the
            paper.

    Examples:
        >>> import jaxbandits as jb
        >>> strategy = jb.Strategy(jb.policies.RoundRobin(), jb.stopping.SequentialHalving(1000, reuse=True))
    """

    def __init__(self, budget: ArrayLike, top: int = 1, epsilon: ArrayLike = 0.0, *, reuse: bool = False) -> None:
        super().__init__(budget, top, epsilon, reuse)

    def _sizes(self, num_arms: int) -> np.ndarray:
        return np.array([math.ceil(num_arms / 2**phase) for phase in range(math.ceil(math.log2(num_arms / self.top)))])

    def _least_budget(self, num_arms: int) -> int:
        return num_arms * len(self._sizes(num_arms))

    def _phases(self, num_arms: int, budget: int) -> tuple[np.ndarray, np.ndarray]:
        sizes = self._sizes(num_arms)
        return sizes, budget // (sizes * len(sizes))
