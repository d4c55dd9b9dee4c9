"""Top-two sampling: a leader, a challenger, and a coin that decides between them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from .._core.checks import ArrayLike, check_top, fraction, one_of, tolerance, whole_number
from .._core.round import Round
from .._core.task import Support, Task
from .._numerics.batching import materialise
from .._numerics.bits import key_from, uniform_from, words
from .._numerics.choice import entry, pick, pick_top
from .._numerics.special import log_expected_excess, log_normal_tail
from ..families.base import Family, as_family
from ..families.evidence import observed_arms
from ..families.transport import one_arm, transport_shares
from ..inference.belief import Belief, as_belief
from ..inference.engine import Engine
from ..inference.posterior import Posterior
from .allocations import unpulled_first, with_forced_exploration
from .bayesian import BayesianPolicy

_LEADERS = ("thompson", "empirical", "mean", "improvement")
_CHALLENGERS = ("cost", "penalised-cost", "resample", "improvement")
_REDRAWS = 16


class _Duel(NamedTuple):
    """One leader against each arm."""

    cost: Float[Array, "K"]  # of reversing their order
    share: Float[Array, "K"]  # the leader's part in that cost


class TopTwo(BayesianPolicy):
    """Pull a leader with probability beta, and otherwise a challenger (Russo 2020).

    | Rule | leader | challenger |
    |---|---|---|
    | T3C (Shang et al. 2020) | "thompson": best in a posterior draw | "cost": cheapest to swap with the leader |
    | TTTS (Russo 2020) | "thompson" | "resample": best in the first redraw that the leader loses |
    | EB-TCI (Jourdan et al. 2022) | "empirical": best empirical mean | "penalised-cost": that cost plus log N |
    | TTEI (Qin et al. 2017) | "improvement" over the best posterior mean | "improvement" over the leader |

    The leader may also be "mean", the best posterior mean. Expected improvements treat the posterior as Gaussian.
    "resample" redraws 16 times. If the leader wins them all, arm j is drawn in proportion to Phi(-sqrt(2 cost_j)),
    which is about its chance of beating the leader; so a round takes as long when the posterior is sure.

    Args:
        model: A NumPyro function, a `Model` or a `Posterior`. None will do for EB-TCI.
        beta: The leader's probability, or "adaptive" for its share of the cost (You et al. 2023).
        leader: How the leader is chosen: "thompson", "empirical", "mean" or "improvement", as described above.
        challenger: How the challenger is chosen: "cost", "penalised-cost", "resample" or "improvement".
        family: With one, the cost is the likelihood ratio of the two arms' own rewards, which is what a frequentist
            stopping rule waits for, and each arm is first pulled once. Without, it is the squared gap between their
            posterior means over twice its variance, which lets arms share what the model lets them share.
        top: The number of leaders. The challenger is then set against whichever of them suits it best.
        epsilon: The tolerance, in units of reward, by which a challenger must overtake a leader.
        inference: An engine from `jb.inference`. None means `Auto()`.

    Examples:
        >>> import jaxbandits as jb
        >>> ttts = jb.policies.TopTwo(jb.models.beta_bernoulli, beta=0.5, challenger="resample")
    """

    beta: Float[Array, ""] | None = eqx.field(kw_only=True)  # None where it adapts
    leader: str = eqx.field(static=True, kw_only=True)
    challenger: str = eqx.field(static=True, kw_only=True)
    family: Family | None = eqx.field(kw_only=True)
    top: int = eqx.field(static=True, kw_only=True)
    epsilon: Float[Array, ""] | None = eqx.field(kw_only=True)
    model: Any = eqx.field(converter=lambda model: None if model is None else as_belief(model))

    def __init__(
        self,
        model: Belief | Callable[..., Any] | None,
        beta: ArrayLike | str = 0.5,
        *,
        leader: str = "thompson",
        challenger: str = "cost",
        family: Family | None = None,
        top: int = 1,
        epsilon: ArrayLike | None = 0.0,
        inference: Engine | None = None,
    ) -> None:
        self.model, self.inference, self.family = model, inference, None if family is None else as_family(family)
        self.leader, self.challenger = (
            one_of("leader", leader, _LEADERS),
            one_of("challenger", challenger, _CHALLENGERS),
        )
        self.top, self.epsilon = whole_number("top", top), tolerance(epsilon)
        if isinstance(beta, str):
            one_of("beta, if not a number,", beta, ["adaptive"])
            self.beta = None
        else:
            self.beta = fraction("beta", beta, 'between 0 and 1, or "adaptive"')
        if model is None and (family is None or self.leader != "empirical" or "cost" not in self.challenger):
            raise ValueError('Only an "empirical" leader with a cost and a family needs no model; pass a model.')

    def check(self, task: Task, rewards: Support | None) -> None:
        check_top(self.top, task.num_arms)
        if self.model is not None:
            super().check(task, rewards)
        if self.family is not None:
            self.family.check(task.num_arms, rewards)

    def scores(self, state: Posterior, key: PRNGKeyArray, round: Round) -> Float[Array, "K"]:
        (a, b, c, d), each = (materialise(word) for word in words(key, (2,))), jnp.arange(round.num_arms)
        eligible = round.available if self.top == 1 else None  # a race may have accepted some of several leaders
        leaders, inside = pick_top(self._lead(state, key_from(a[0], b[0]), round), c[0], self.top, eligible)
        duels = jax.vmap(lambda leader: self._duel(state, leader, round))(leaders)
        threats = self._threats(state, key_from(a[1], b[1]), leaders, inside, duels.cost, round)
        outside = ~inside if round.available is None else ~inside & round.available
        pair = pick(threats.ravel(), c[1], jnp.tile(outside, self.top))[0]
        leader, challenger = (leaders[0], pair) if self.top == 1 else (leaders[pair // len(each)], pair % len(each))
        beta = entry(duels.share.ravel(), pair) if self.beta is None else self.beta
        scores = (each == jnp.where(uniform_from(d[0]) < beta, leader, challenger)).astype(float)
        if self.family is not None and self.challenger == "improvement" and not state.independent:
            return with_forced_exploration(scores, round)  # the model may be sure of an arm that has had no pulls
        first_pulls = self.family is not None or self.leader == "empirical"
        return jnp.where(jnp.isnan(threats).any(), jnp.nan, unpulled_first(scores, round) if first_pulls else scores)

    def _lead(self, posterior: Posterior, key: PRNGKeyArray, round: Round) -> Float[Array, "K"]:
        if self.leader == "thompson":
            return posterior.draw_score(key, round.x)
        if self.leader == "empirical":
            return round.tally.means
        means = posterior.expected(round.x)
        if self.leader == "mean":
            return means
        incumbent = entry(means, pick_top(means, jnp.uint32(0), self.top)[0][-1])
        return _log_improvement(means - incumbent, posterior.spread(jnp.int32(0), round.x)[0])

    def _gaps(self, posterior: Posterior, leader: Int[Array, ""], round: Round) -> tuple[Array, Array, Array]:
        """How far each arm is from overtaking the leader, the variance of that, and the leader's share in it."""
        means, (variance, gap_variance) = posterior.expected(round.x), posterior.spread(leader, round.x)
        gaps = entry(means, leader) - means + (0 if self.epsilon is None else self.epsilon)
        mine = entry(variance, leader) - variance
        ours, theirs = jnp.abs(gap_variance + mine), jnp.abs(gap_variance - mine)  # each one's covariance with the gap
        return gaps, gap_variance, jnp.nan_to_num(ours / (ours + theirs), nan=0.5)

    def _duel(self, posterior: Posterior, leader: Int[Array, ""], round: Round) -> _Duel:
        if self.family is None:
            gaps, variance, share = self._gaps(posterior, leader, round)
            return _Duel(jnp.where((gaps > 0) & (variance < jnp.inf), gaps**2 / (2 * variance), 0), share)
        arms = observed_arms(self.family, round.tally)
        first = one_arm(arms, leader)
        ours, theirs = transport_shares(first, arms, self.epsilon)
        return _Duel(
            ours + theirs, jnp.where(ours + theirs > 0, ours / (ours + theirs), arms.count / (first.count + arms.count))
        )

    def _threats(
        self,
        posterior: Posterior,
        key: PRNGKeyArray,
        leaders: Array,
        inside: Bool[Array, "K"],
        cost: Array,
        round: Round,
    ) -> Float[Array, "m K"]:
        """A score for each pair of a leader and an arm. The highest, with the arm outside the leaders, is played."""
        if self.challenger == "cost":
            return -cost
        if self.challenger == "penalised-cost":
            return -cost - jnp.log(jnp.maximum(round.tally.pulls, 1))
        if self.challenger == "improvement":
            gaps, variance, _ = jax.vmap(lambda leader: self._gaps(posterior, leader, round))(leaders)
            return _log_improvement(-gaps, variance)
        first, second, third, _ = words(key, (_REDRAWS,))
        draw = posterior.draw_score if self.epsilon is None else posterior.draw
        draws = materialise(jax.vmap(lambda key: draw(key, round.x))(key_from(first, second)))
        weakest = jnp.where(inside, draws, jnp.inf).min(1) + (0 if self.epsilon is None else self.epsilon)
        lost = jnp.where(inside, -jnp.inf, draws).max(1) > weakest
        upset = jnp.where((jnp.arange(_REDRAWS) == lost.argmax())[:, None], draws, 0).sum(0)
        gumbel = -jnp.log(-jnp.log(uniform_from(words(key_from(third[0], third[1]), cost.shape)[0])))
        upset = jnp.clip(upset, -1e30, 1e30)
        return jnp.where(lost.any(), upset - upset[leaders][:, None], log_normal_tail(jnp.sqrt(2 * cost)) + gumbel)

    # Without a model, the state is None.

    def keeps_history(self, task: Task) -> bool:
        return self.model is not None and super().keeps_history(task)

    def init(self, key: PRNGKeyArray, task: Task) -> Any:
        return None if self.model is None else super().init(key, task)

    def update(self, state: Any, arm: Array, x: Array | None, reward: Array) -> Any:
        return None if state is None else super().update(state, arm, x, reward)

    def refresh_due(self, state: Any, t: Array) -> Array | bool:
        return state is not None and super().refresh_due(state, t)

    def diagnostics(self, state: Any) -> dict[str, Array]:
        return {} if state is None else super().diagnostics(state)


def _log_improvement(mean: Array, variance: Array) -> Array:
    """log E[max(X, 0)] for a Gaussian X. It is infinite where a vague prior leaves the variance so."""
    sd = jnp.sqrt(variance)
    uncertain = jnp.where(sd < jnp.inf, jnp.log(sd) + log_expected_excess(-mean / sd), jnp.inf)
    return jnp.where(sd > 0, uncertain, jnp.where(mean > 0, jnp.log(mean), -jnp.inf))
