"""Each rule changes its mind just where its paper says, by a float64 formula that shares no code with it.

Random tallies have their means spread apart until the formula turns. The rule is then asked at 0.1% less spread and at
0.1% more, which moves its evidence by about 0.03, where one more arm in a union bound would move it by 0.2.
"""

import math

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import rates
from reference import divergence
from scipy import integrate, stats

import jaxbandits as jb
from jaxbandits import stopping
from jaxbandits.policies import Round, Tally

KEY, DELTA, SDS = jax.random.key(0), 0.03, np.array([0.5, 2.0, 1.0, 1.5, 0.7])
TALLIES = 20
RATES = rates.RATES | {"own": lambda n, pairs, delta: np.log(n[..., 1] / delta)}


def own_threshold(counts, delta):
    return jnp.log(counts[1] / delta)


def turning_point(has_turned, low, high):
    for _ in range(24):
        turned = has_turned(middle := (low + high) / 2)
        low, high = np.where(turned, low, middle), np.where(turned, middle, high)
    return (low + high) / 2


class Arms:
    """Tallies whose means are a centre plus a spread, from 0 to 1, times offsets in a random order."""

    def __init__(self, name, num_arms=5, top=1, sds=SDS):
        rng, self.name, self.top, self.pairs = np.random.default_rng(0), name, top, top * (num_arms - top)
        self.sds = sds[:num_arms] if name == "Gaussian" else np.ones(num_arms)
        self.family = jb.families.Gaussian(self.sds) if name == "Gaussian" else getattr(jb.families, name)()
        self.counts = rng.integers(2000, 8000, (TALLIES, num_arms))
        self.counts[::4, 0] *= 6  # more than all the pairs of LUCB could give one arm
        self.offsets = rng.permuted(np.tile(np.linspace(-0.95, 0.95, num_arms), (TALLIES, 1)), axis=1)
        self.inside = self.offsets >= np.sort(self.offsets)[:, [-top]]

    def means(self, spread):
        if self.name == "Exponential":  # whose evidence depends on the ratio of two means
            return np.exp(2 * spread[:, None] * self.offsets)
        centre, scale = {"Bernoulli": (0.45, 0.45), "Gaussian": (-1.0, 3.0)}.get(self.name, (2.0, 2.0))
        return centre + scale * spread[:, None] * self.offsets

    def ratios(self, means, epsilon):
        """`[tally, a, b]`: the least N_a d(mean_a, q) + N_b d(mean_b, q + epsilon), for an a that is ahead."""
        (x, n, s), (y, m, r) = (
            [np.expand_dims(part, axis) for part in (means, self.counts, self.sds[None])] for axis in (2, 1)
        )
        variance = {"Bernoulli": lambda q: q * (1 - q), "Poisson": lambda q: q, "Exponential": np.square}
        v = variance.get(self.name, np.ones_like)
        q = turning_point(
            lambda q: n * (q - x) / v(q) / s**2 + m * (q + epsilon - y) / v(q + epsilon) / r**2 > 0, y - epsilon, x
        )
        return n * divergence(self.name, x, q, s) + m * divergence(self.name, y, q + epsilon, r)

    def by_ratio(self, beta, epsilon):
        return lambda means: self.ratios(means, epsilon) > beta[:, None, None]

    def by_intervals(self, beta, epsilon, intervals="kl"):
        def limit(means, side):
            if intervals == "hoeffding" or self.name == "Gaussian":
                sds = 0.5 if self.name == "Bernoulli" else self.sds
                return means + side * sds * np.sqrt(2 * beta[:, None] / self.counts)
            end = 0 if side < 0 else 1 if self.name == "Bernoulli" else 10
            return turning_point(lambda q: self.counts * divergence(self.name, means, q) > beta[:, None], means, end)

        return lambda means: limit(means, -1)[:, :, None] > limit(means, 1)[:, None] - epsilon

    def settled(self, apart, means):
        """`[tally, arm]`: whether it is told apart from each arm on the other side."""
        doubtful = self.inside[:, :, None] & ~self.inside[:, None] & ~apart(means)
        return ~(doubtful.any(1) | doubtful.any(2))

    def either_side(self, has_turned):
        spread = turning_point(lambda spread: has_turned(self.means(spread)), np.zeros(TALLIES), np.ones(TALLIES))
        before, after = self.means(0.999 * spread), self.means(1.001 * spread)
        assert not has_turned(before).any() and has_turned(after).all()
        return np.array([before, after])


def round_after(counts, means, posterior=None):
    """Each arm has as many pulls again whose rewards are still to come, and must not count."""
    tally = Tally.empty(len(counts))
    for arm in range(len(counts)):
        tally = tally.update(arm, counts[arm] * means[arm])
    tally = eqx.tree_at(lambda tally: (tally.pulls, tally.observed), tally, (2 * counts, counts))
    return Round(2 * counts.sum(), jnp.int32(10**7), tally, posterior=posterior)


def ask(rule, counts, means):
    """Whether it stops, its scores and its candidates, for each of several sets of means for the same tallies."""

    def one(counts, means):
        round = round_after(counts, means)
        state = rule.review(rule.init(KEY, jb.Task(len(counts))), KEY, round)
        return rule.should_stop(state, round), rule.recommend(state, round), rule.candidates(state)

    found = jax.jit(jax.vmap(one))(np.tile(counts, (len(means), 1)), np.concatenate(means))
    return jax.tree.map(lambda part: np.asarray(part).reshape(len(means), TALLIES, *part.shape[1:]), found)


def assert_stops_at_the_boundary(rule, arms, apart):
    (before, after), scores, _ = ask(rule, arms.counts, arms.either_side(lambda m: arms.settled(apart, m).all(1)))
    assert not before.any() and after.all()
    np.testing.assert_array_equal(scores[1] >= np.sort(scores[1])[:, [-arms.top]], arms.inside)


@pytest.mark.parametrize(
    "family, threshold, rate, delta, top, epsilon",
    [
        ("Bernoulli", "proven", "bernoulli", DELTA, 2, 0.01),
        ("Gaussian", "proven", "gaussian", DELTA, 2, 0.03),
        ("Poisson", "proven", "any family", DELTA, 2, 0.03),
        ("Exponential", "proven", "any family", 1e-4, 1, 0.0),
        ("Bernoulli", "kaufmann-koolen", "any family", 0.9, 1, 0.0),
        ("Gaussian", "heuristic", "heuristic", DELTA, 1, 0.0),
        ("Poisson", own_threshold, "own", DELTA, 1, 0.0),
    ],
)
def test_the_likelihood_ratio(family, threshold, rate, delta, top, epsilon):
    arms = Arms(family, top=top)
    rule = stopping.LikelihoodRatio(arms.family, delta, top, epsilon, threshold)
    assert_stops_at_the_boundary(rule, arms, arms.by_ratio(RATES[rate](arms.counts, arms.pairs, delta), epsilon))


@pytest.mark.parametrize(
    "family, intervals, threshold, rate, top, epsilon",
    [
        ("Bernoulli", "kl", "published", "published", 2, 0.01),
        ("Bernoulli", "hoeffding", "proven", "rounds", 1, 0.0),
        ("Gaussian", "kl", "proven", "rounds", 2, 0.03),
        ("Poisson", "kl", "sweeps", "sweeps", 1, 0.0),
        ("Exponential", "kl", "heuristic", "heuristic", 1, 0.0),
    ],
)
def test_separated_intervals(family, intervals, threshold, rate, top, epsilon):
    arms = Arms(family, top=top)
    rule = stopping.SeparatedIntervals(arms.family, DELTA, top, epsilon, threshold, intervals=intervals)
    beta = RATES[rate](arms.counts, arms.pairs, DELTA)
    assert_stops_at_the_boundary(rule, arms, arms.by_intervals(beta, epsilon, intervals))


@pytest.mark.parametrize(
    "family, threshold, rate",
    [
        ("Gaussian", "proven", "fixed schedule"),
        ("Bernoulli", "asymptotic", "iterated logarithm"),
        ("Bernoulli", "heuristic", "heuristic"),
    ],
)
def test_the_difference_of_means(family, threshold, rate):
    arms = Arms(family, 2)
    variance = ((0.5 if family == "Bernoulli" else arms.sds) ** 2 / arms.counts).sum(1)
    needed = np.sqrt(2 * variance * RATES[rate](arms.counts, 1, DELTA))[:, None, None]
    rule = stopping.DifferenceOfMeans(arms.family, DELTA, threshold)
    assert_stops_at_the_boundary(rule, arms, lambda means: means[:, :, None] - means[:, None] > needed)


@pytest.mark.parametrize(
    "make, eager",
    [(jb.strategies.chernoff_racing, False), (jb.strategies.kl_racing, False), (jb.strategies.racing, True)],
)
def test_a_race_drops_each_arm_and_ends(make, eager):
    """Epsilon counts toward the end of the race, and lets single arms leave only if it is eager."""
    arms, epsilon, by_ratio = Arms("Gaussian", top=2), 0.03, make is jb.strategies.chernoff_racing
    beta = RATES["gaussian" if by_ratio else "sweeps"](arms.counts, arms.pairs, DELTA)
    ends, drops = ((arms.by_ratio if by_ratio else arms.by_intervals)(beta, e) for e in (epsilon, epsilon * eager))
    watched = np.arange(TALLIES), np.arange(TALLIES) % 5
    at_the_end = arms.either_side(lambda means: arms.settled(ends, means).all(1))
    at_a_drop = arms.either_side(lambda means: arms.settled(drops, means)[watched])
    rule = make(arms.family, DELTA, 2, epsilon, **({"eager": True} if eager else {})).stop
    over, scores, left = ask(rule, arms.counts, np.r_[at_the_end, at_a_drop])
    assert not over[0].any() and over[1].all() and (scores == arms.inside).all()
    np.testing.assert_array_equal(left[2:], [~arms.settled(drops, means) for means in at_a_drop])


@pytest.mark.integration
@pytest.mark.parametrize("kind, top, epsilon", [("chance", 2, 0.0), ("chance", 1, 0.2), ("loss", 2, None)])
def test_the_bayesian_rules(kind, top, epsilon):
    """The levels are 4% either side of the posterior's own value. That is over six standard errors of the estimate."""
    posterior = jb.fit(jb.models.gaussian, arm=[0, 1, 1, 1, 2], reward=[0.2, 1.0, 0.4, 0.2, 0.6], num_arms=3)
    means, sds, grid = np.array([0.1, 0.4, 0.3]), np.array([2, 4, 2]) ** -0.5, np.linspace(-6, 6, 1201)[:, None]
    density, above = stats.norm.pdf(grid, means, sds), stats.norm.sf(grid, means, sds)
    if kind == "loss":  # the best two add up to all less the worst
        worst = grid[0, 0] + integrate.simpson(above.prod(1), dx=0.01)
        value = (means[0] - worst) / 2
    elif top == 2:
        value = 1 - integrate.simpson(density[:, 0] * above[:, 1:].prod(1), dx=0.01)
    else:
        value = 1 - integrate.simpson(
            density[:, 1] * stats.norm.cdf(grid + epsilon, means, sds)[:, ::2].prod(1), dx=0.01
        )
    levels, size = value * np.array([1.04, 0.96]), 2**16
    rule = (
        stopping.ExpectedLoss(levels, top, num_samples=size)
        if kind == "loss"
        else stopping.PosteriorProbability(levels, top, epsilon, num_samples=size)
    )

    @jax.jit
    def answer(posterior):
        round = round_after(jnp.array([1, 3, 1]), jnp.zeros(3), posterior)
        state = rule.review(rule.init(KEY, jb.Task(3)), KEY, round)
        return rule.should_stop(state, round), rule.recommend(state, round)

    stops, scores = jax.device_get(answer(posterior))
    assert stops.tolist() == [True, False] and set(np.argsort(-scores)[:top]) == {1, top}


def test_a_budget_ends_at_its_last_pull():
    rule, tally = stopping.Budget([7, 8, 9]), Tally.empty(2)
    assert rule.should_stop(None, Round(jnp.int32(8), jnp.int32(99), tally)).tolist() == [True, True, False]


@pytest.mark.parametrize("name", ["rejects", "halving", "halving with reuse"])
def test_each_phase_ends_on_time_and_drops_the_worst(name):
    """Audibert, Bubeck and Munos (2010), and Karnin, Koren and Somekh (2013), on rewards that are all noise."""
    num_arms, budget, rng = 7, 200, np.random.default_rng(0)
    if name == "rejects":
        rule, sizes = stopping.SuccessiveRejects(budget), [7, 6, 5, 4, 3, 2, 1]
        harmonic = 0.5 + sum(1 / i for i in range(2, num_arms + 1))
        pulls = np.diff([0, *(math.ceil((budget - num_arms) / harmonic / size) for size in sizes[:-1])])
    else:
        rule, sizes = stopping.SequentialHalving(budget, reuse="reuse" in name), [7, 4, 2, 1]
        pulls = [budget // (size * 3) for size in sizes[:-1]]
    task, ends = jb.Task(num_arms), np.cumsum(np.multiply(sizes[:-1], pulls))
    rule = rule.prepare(task, budget)
    assert np.flatnonzero(jax.vmap(rule.due)(np.arange(budget + 1))).tolist() == ends.tolist()

    @jax.jit
    @jax.vmap
    def review(state, counts, sums):
        round = round_after(counts, sums / counts)._replace(t=counts.sum())
        state = rule.review(state, KEY, round)
        return state, rule.candidates(state), rule.should_stop(state, round), rule.recommend(state, round)

    state = jax.tree.map(lambda part: np.array([part] * TALLIES), rule.init(KEY, task))
    left, counts, sums = np.ones((TALLIES, num_arms), bool), 0, 0
    for more, kept in zip(pulls, sizes[1:], strict=True):
        fresh = rng.normal(0, more**0.5, left.shape) * left
        counts, sums = counts + more * left, sums + fresh
        merit = np.where(left, fresh if name == "halving" else sums, -np.inf)
        left = merit >= np.sort(merit)[:, [-kept]]
        state, candidates, stops, scores = jax.device_get(review(state, counts, sums))
        assert (candidates == left).all() and (stops == (kept == 1)).all()
    np.testing.assert_array_equal(scores.argmax(1), left.argmax(1))
