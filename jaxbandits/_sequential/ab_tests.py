"""Tests between arms that stay valid however often one looks.

Each gives evidence that one arm's mean exceeds another's by more than a shift, and a threshold that such evidence
passes wrongly, at any time and in either direction, with at most a given risk. Shared among all pairs, that risk gives
both the verdict and intervals that agree with it.
"""

import abc
import math
from typing import ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from .._core.guarantee import Guarantee
from .._numerics.roots import bisect
from ..families import Bernoulli, Family
from ..families.base import Arm
from ..families.transport import transport_cost
from .thresholds import proven_rate

# An arm's totals are a row of sums over its rewards y: of 1, y, y**2 and whether y is unusual. A test may add more.
COUNT, SUM, SQUARES, UNUSUAL = range(4)
Totals = Float[Array, "K F"]

ENOUGH = 20  # unusual rewards, before an estimated variance is believed
_PRIOR_WORTH = 100.0  # rewards
_STAKES = np.array([0.125, 0.35, 1.0, 2.8])  # multiples of the best stake for the expected lift


class Test(eqx.Module):
    name: ClassVar[str]
    # Whether it needs no origin for the rewards, so that they can be centred and their squares cannot cancel.
    centred: ClassVar[bool] = False

    @abc.abstractmethod
    def evidence(self, totals: Totals, a: Array, b: Array, shift: Array | None) -> Array:
        """That mean a - mean b > shift, on the log scale. It falls as the shift rises. None is a shift of 0."""

    @abc.abstractmethod
    def guarantee(self) -> Guarantee: ...

    def threshold(self, count: Array, log_risk: Array) -> Array:
        return -log_risk

    def widest_gap(self) -> float:
        return math.inf

    def terms(self, arm: np.ndarray, reward: np.ndarray, before: np.ndarray) -> np.ndarray:
        """`[n, F]`: what each row adds to its arm's totals. `before` is the sum over all arms of the earlier ones."""
        return np.stack([np.ones_like(reward), reward, reward * reward, reward != 0], 1)

    @property
    def width(self) -> int:
        return self.terms(np.zeros(1, int), np.zeros(1), np.zeros(4)).shape[1]


def means_of(totals: Totals) -> Float[Array, "K"]:
    return totals[..., SUM] / jnp.maximum(totals[..., COUNT], 1)


class LikelihoodRatio(Test):
    """The rule of `jb.stopping.LikelihoodRatio`. Its proof bounds both arms' deviations, so it covers any shift."""

    family: Family
    name = "likelihood ratio"

    def evidence(self, totals: Totals, a: Array, b: Array, shift: Array | None) -> Array:
        first, second = (Arm(self.family.of_arm(i), means_of(totals[i]), totals[i, COUNT]) for i in (a, b))
        return transport_cost(first, second, None if shift is None else -shift)

    def threshold(self, count: Array, log_risk: Array) -> Array:
        return proven_rate(self.family)(jnp.stack([jnp.maximum(count, 1), 0]), log_risk, 1)

    def widest_gap(self) -> float:
        return 1.0 if isinstance(self.family, Bernoulli) else math.inf

    def guarantee(self) -> Guarantee:
        family = type(self.family).__name__
        own_sd = " with the stated sd" * (family == "Gaussian")
        return Guarantee("proven", f"It errs at most delta on any {family} arms{own_sd}, however they were allocated.")


def _variances(totals: Totals, a: Array, b: Array) -> tuple[Array, Array, Array]:
    """Two arms' counts and variances, and whether there is enough to go on.

    An arm whose rewards have hardly varied yet, as when nobody has bought, borrows the larger variance.
    """
    count, total, squares, unusual = jnp.stack([totals[a], totals[b]]).T[:4]
    own = jnp.maximum(squares - total * total / jnp.maximum(count, 1), 0) / jnp.maximum(count - 1, 1)
    variance = (unusual * own + ENOUGH * own.max()) / (unusual + ENOUGH)
    return count, variance, (count.min() >= ENOUGH) & (unusual.max() >= ENOUGH)


def _excess(totals: Totals, a: Array, b: Array, shift: Array | None) -> Array:
    return jnp.maximum(means_of(totals[a]) - means_of(totals[b]) - (0 if shift is None else shift), 0)


def _squared_score(excess: Array, variance: Array) -> Array:
    return jnp.where(excess > 0, excess * excess / variance, 0)


class ArmMixtures(Test):
    """The product of each arm's normal mixture martingale (Robbins 1970), with estimated variances."""

    name = "normal mixture for each arm"
    centred = True

    def evidence(self, totals: Totals, a: Array, b: Array, shift: Array | None) -> Array:
        count, variance, ready = _variances(totals, a, b)
        score = _squared_score(_excess(totals, a, b, shift), (variance * (count + _PRIOR_WORTH) / count**2).sum())
        return jnp.where(ready, (score - jnp.log1p(count / _PRIOR_WORTH).sum()) / 2, 0)

    def guarantee(self) -> Guarantee:
        return Guarantee(
            "asymptotic",
            "The variances are estimated, so it errs at most delta only in large samples, under any allocation.",
        )


class LiftMixture(Test):
    """The likelihood ratio of the difference of two means, mixed over Normal(0, lift) (Johari et al. 2022)."""

    lift: Float[Array, ""]
    name = "normal mixture over the lift"
    centred = True

    def evidence(self, totals: Totals, a: Array, b: Array, shift: Array | None) -> Array:
        count, variance, ready = _variances(totals, a, b)
        error = jnp.maximum((variance / count).sum(), 1e-30 * self.lift**2)
        gain = self.lift**2 / error
        score = _squared_score(_excess(totals, a, b, shift), error)
        return jnp.where(ready, (score * gain / (1 + gain) - jnp.log1p(gain)) / 2, 0)

    def guarantee(self) -> Guarantee:
        return Guarantee(
            "asymptotic",
            "It errs at most delta only in large samples, if the allocation ignored the rewards and the lift was "
            "stated beforehand.",
        )


class Betting(Test):
    """A mixture of bets on the difference, for rewards from 0 to 1 that were assigned at random with known chances.

    With m the mean of all earlier rewards, X = (y - m) / chance for the assigned arm and 0 for the others. Then
    X_a - X_b has mean mu_a - mu_b. If a stake s is fixed beforehand and |s X| <= u < 1, then by Fan, Grama and Liu
    (2015), exp(s (X_a - X_b - mu_a + mu_b) - (s X)**2 (-log(1 - u) - u) / u**2) has mean at most 1. Ville's inequality
    bounds its running product, averaged over four stakes and both signs.
    """

    lift: Float[Array, ""]
    split: Float[Array, "K"]
    name = "mixture of bets on the lift"

    def terms(self, arm: np.ndarray, reward: np.ndarray, before: np.ndarray) -> np.ndarray:
        split = np.asarray(self.split)
        mean = (0.5 + before[SUM] + reward.cumsum() - reward) / (1 + before[COUNT] + np.arange(len(reward)))
        best = np.asarray(self.lift) / (2 * mean * (1 - mean) * (1 / split).mean())
        u = np.minimum(best[:, None] * _STAKES / split.min(), 0.5)
        won = (stake := u * split.min()) * ((reward - mean) / split[arm])[:, None]
        rate = np.where(u > 1e-4, (-np.log1p(-u) - u) / u**2, 0.5 + u)
        return np.concatenate([super().terms(arm, reward, before), won, won * won * rate, stake], 1)

    def evidence(self, totals: Totals, a: Array, b: Array, shift: Array | None) -> Array:
        won, cost, stake = jnp.split(totals[:, 4:], 3, 1)
        wealth = won[a] - won[b] - cost[a] - cost[b] - (0 if shift is None else shift * stake.sum(0))
        return jax.nn.logsumexp(wealth) - math.log(2 * len(_STAKES))

    def widest_gap(self) -> float:
        return 1.0

    def guarantee(self) -> Guarantee:
        return Guarantee(
            "proven",
            "It errs at most delta, if no reward can be outside 0 to 1, each row was assigned at random by the split, "
            "and the lift was stated beforehand.",
        )


class Standing(NamedTuple):
    leader: Array  # the best mean so far
    evidence: Array  # against its closest rival
    threshold: Array


def _pair_risk(delta: Array, present: Bool[Array, "K"]) -> Array:
    return jnp.log(delta) - jnp.log(jnp.maximum(present.sum() * (present.sum() - 1) / 2, 1))


def standing(test: Test, delta: Array, totals: Totals, present: Bool[Array, "K"]) -> Standing:
    """The leader has won once its evidence passes the threshold. Arms that are not present are padding."""
    arms, means = jnp.arange(len(totals)), jnp.where(totals[:, COUNT] > 0, means_of(totals), -jnp.inf)
    leader = means.argmax()
    against = jax.vmap(lambda rival: test.evidence(totals, leader, rival, None))(arms)
    against = jnp.where((means < means[leader]) & (totals[:, COUNT] > 0), against, jnp.minimum(against, 0))
    weakest = against.min(where=present & (arms != leader), initial=jnp.inf)
    return Standing(leader, weakest, test.threshold(totals[:, COUNT].sum(), _pair_risk(delta, present)))


standings = jax.jit(jax.vmap(standing, (None, None, 0, 0)))


@jax.jit
def leads(test: Test, delta: Array, totals: Float[Array, "n K F"], present: Array, leaders: Array) -> Array:
    """`[n, 2, K]`: the ends of the interval for each leader's mean less each arm's."""

    def of_experiment(totals: Totals, present: Array, leader: Array) -> Array:
        threshold, means = test.threshold(totals[:, COUNT].sum(), _pair_risk(delta, present)), means_of(totals)

        def lower_end(a: Array, b: Array) -> Array:
            def shift(log_distance: Array) -> Array:
                return jnp.maximum(means[a] - means[b] - jnp.exp(log_distance), -test.widest_gap())

            found = bisect(lambda u: test.evidence(totals, a, b, shift(u)) > threshold, -100.0, 100.0, 48)
            return jnp.where((found < 99) & (totals[a, COUNT] * totals[b, COUNT] > 0), shift(found), -test.widest_gap())

        arms, same = jnp.arange(len(totals)), jnp.full(len(totals), leader)
        ends = jax.vmap(lower_end)(jnp.concatenate([same, arms]), jnp.concatenate([arms, same]))
        return jnp.where(arms == leader, 0, ends.reshape(2, -1) * jnp.array([[1], [-1]]))

    return jax.vmap(of_experiment)(totals, present, leaders)


@jax.jit
def growth_needed(test: Test, delta: Array, totals: Float[Array, "n K F"], present: Array) -> Array:
    """`[n]`: the factor by which the same data must grow for a verdict, or infinity."""

    def decided(log_factor: Array) -> Array:
        _, evidence, threshold = standings(test, delta, totals * jnp.exp(log_factor)[:, None, None], present)
        return evidence > threshold

    found = bisect(decided, jnp.zeros(len(totals)), 25.0, 20)
    return jnp.where(found < 24.9, jnp.exp(found), jnp.inf)
