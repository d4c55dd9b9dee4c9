"""Each rule's decision on random tallies, against its formula in NumPy."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from reference import confidence_limit, swap_cost
from scipy import integrate, stats

import jaxbandits as jb
from jaxbandits import stopping
from jaxbandits._numerics.sums import Sum
from jaxbandits.policies import Round, Tally

BERNOULLI, KEY = jb.families.Bernoulli(), jax.random.key(0)
COUNTS = np.random.default_rng(0).integers(5, 2000, (150, 4))
MEANS = np.random.default_rng(1).uniform(0.1, 0.9, COUNTS.shape)


def after(counts, means, posterior=None):
    tally = Tally(counts, counts, Sum.of(counts * means))
    return Round(counts.sum(), jnp.int32(10**6), tally, posterior=posterior)


def decisions(rule, counts=COUNTS, means=MEANS):
    def decide(counts, means):
        round = after(counts, means)
        state = rule.review(rule.init(KEY, jb.Task(len(counts), None)), KEY, round)
        return rule.should_stop(state, round), rule.candidates(state)

    return jax.device_get(jax.jit(jax.vmap(decide))(counts, means))


def assert_same_mixed_decisions(found, want):
    assert 0.1 < np.mean(want) < 0.9
    np.testing.assert_array_equal(found, want)


@pytest.mark.parametrize("top, epsilon", [(1, 0.0), (2, 0.03)])
def test_the_likelihood_ratio(top, epsilon):
    def passes(n, mean):
        order = np.argsort(-mean)
        pairs = itertools.product(order[:top], order[top:])
        least = min(swap_cost("Bernoulli", mean[a], n[a], mean[b], n[b], epsilon) for a, b in pairs)
        return least > np.log(2 * n.sum() * top * (4 - top) / np.array([0.1, 1e-6]))

    found = decisions(stopping.LikelihoodRatio(BERNOULLI, [0.1, 1e-6], top, epsilon))[0]
    assert_same_mixed_decisions(found, list(map(passes, COUNTS, MEANS)))


def test_the_likelihood_ratio_weighs_gaussian_arms_by_their_precision():
    sd, means = np.array([1.0, 10.0]), 4 * MEANS[:, :2]
    rule = stopping.LikelihoodRatio(jb.families.Gaussian(sd), threshold=lambda counts, delta: -jnp.log(delta))
    want = np.diff(means)[:, 0] ** 2 / (2 * (sd**2 / COUNTS[:, :2]).sum(1)) > np.log(10)
    assert_same_mixed_decisions(decisions(rule, COUNTS[:, :2], means)[0], want)


@pytest.mark.parametrize("intervals", ["kl", "hoeffding"])
def test_separated_intervals(intervals):
    rounds = np.maximum((COUNTS.sum(1) - 4) / 2 + 1, COUNTS.max(1))
    radius = np.log(11.1 * 4 * rounds**1.1 / 0.1)[:, None] / COUNTS
    low, high = MEANS - np.sqrt(radius / 2), MEANS + np.sqrt(radius / 2)
    if intervals == "kl":
        low, high = (confidence_limit("Bernoulli", MEANS, radius, upper) for upper in (False, True))
    inside = np.median(MEANS, axis=1, keepdims=True) < MEANS
    want = high.max(1, where=~inside, initial=-1) - low.min(1, where=inside, initial=2) < 0.05
    assert_same_mixed_decisions(
        decisions(stopping.SeparatedIntervals(BERNOULLI, 0.1, 2, 0.05, intervals=intervals))[0], want
    )


def test_a_race_drops_the_arms_that_the_leader_has_beaten():
    def beaten(n, mean):
        costs = [swap_cost("Bernoulli", mean.max(), n[mean.argmax()], *arm) for arm in zip(mean, n, strict=True)]
        return np.array(costs) > np.log(2 * n.sum() * 3 / 0.1)

    want = np.array(list(map(beaten, COUNTS, MEANS)))
    over, left = decisions(stopping.Elimination(stopping.LikelihoodRatio(BERNOULLI)))
    assert_same_mixed_decisions(over, want.sum(1) == 3)
    assert_same_mixed_decisions(left[~over], ~want[~over])


def test_the_difference_of_means():
    counts, means = COUNTS[:, [0, 0]], MEANS[:, :2]
    t = counts.sum(1)
    want = np.abs(np.diff(means)[:, 0]) > np.sqrt(2 * (np.log(t / 0.1) + 2 * np.log(np.log(6 * t))) / t)
    assert_same_mixed_decisions(decisions(stopping.DifferenceOfMeans(BERNOULLI), counts, means)[0], want)


@pytest.mark.parametrize("kind", ["probability", "loss"])
def test_the_bayesian_rules_stop_at_the_posteriors_own_value(kind):
    """The levels are 20% either side of it, which is over five standard errors of the estimate."""
    posterior = jb.fit(jb.models.beta_bernoulli, arm=np.arange(20) // 10, reward=np.arange(20) < 6, num_arms=3)
    laws = [stats.beta(7, 5), stats.beta(1, 11), stats.beta(1, 1)]
    if kind == "probability":
        value = 1 - integrate.quad(lambda x: laws[0].pdf(x) * laws[1].cdf(x) * laws[2].cdf(x), 0, 1)[0]
        rule = stopping.PosteriorProbability(value * np.array([1.2, 0.8]), num_samples=8192)
    else:
        value = integrate.quad(lambda x: 1 - np.prod([law.cdf(x) for law in laws]), 0, 1)[0] - laws[0].mean()
        rule = stopping.ExpectedLoss(value * np.array([1.2, 0.8]))
    round = after(jnp.array([10, 10, 0]), jnp.array([0.6, 0, 0]), posterior)
    state = jax.jit(type(rule).review)(rule, rule.init(KEY, jb.Task(3, None)), KEY, round)
    assert rule.should_stop(state, round).tolist() == [True, False] and rule.recommend(state, round).argmax() == 0


@pytest.mark.parametrize(
    "rule, family, adaptive, kind",
    [
        (stopping.LikelihoodRatio(BERNOULLI), BERNOULLI, True, "proven"),
        (stopping.LikelihoodRatio(BERNOULLI), None, True, "heuristic"),
        (stopping.LikelihoodRatio(jb.families.Gaussian()), BERNOULLI, True, "heuristic"),
        (stopping.LikelihoodRatio(jb.families.Gaussian()), jb.families.Gaussian([1, 10]), True, "heuristic"),
        (stopping.LikelihoodRatio(BERNOULLI, threshold="heuristic"), BERNOULLI, True, "heuristic"),
        (stopping.SeparatedIntervals(BERNOULLI, threshold=lambda counts, delta: 9.0), BERNOULLI, True, "heuristic"),
        (stopping.DifferenceOfMeans(BERNOULLI), BERNOULLI, False, "proven"),
        (stopping.DifferenceOfMeans(BERNOULLI), BERNOULLI, True, "heuristic"),
        (stopping.DifferenceOfMeans(BERNOULLI, threshold="asymptotic"), BERNOULLI, False, "asymptotic"),
        (stopping.PosteriorProbability(), BERNOULLI, True, "bayesian"),
        (stopping.Budget(10), BERNOULLI, False, "heuristic"),
    ],
)
def test_a_guarantee_is_claimed_only_where_its_proof_applies(rule, family, adaptive, kind):
    assert rule.guarantee(family, adaptive).kind == kind
