"""Published stopping times."""

import numpy as np
import pytest
from marks import slow_but
from rates import RATES
from reference import assert_mean, divergence
from scipy import stats

import jaxbandits as jb
from jaxbandits import strategies

BERNOULLI = jb.families.Bernoulli()
TABLE_ONE = {
    "track-and-stop": (strategies.track_and_stop(BERNOULLI, 0.1, "heuristic"), 4052),
    "best-challenger": (strategies.track_and_stop(BERNOULLI, 0.1, "heuristic", "best-challenger"), 3968),
    "chernoff-racing": (strategies.chernoff_racing(BERNOULLI, 0.1, threshold="heuristic"), 4516),
    "kl-lucb": (strategies.kl_lucb(BERNOULLI, 0.1, threshold="heuristic"), 8437),
    "kl-racing": (strategies.kl_racing(BERNOULLI, 0.1, threshold="heuristic"), 9590),
}
B1_MEANS = np.r_[0.5, 0.5 - np.arange(2, 16) / 40]


@pytest.mark.integration
@pytest.mark.parametrize("name", slow_but(["track-and-stop"], list(TABLE_ONE)))
def test_garivier_and_kaufmann_2016(name):
    """The paper's own runs have an error of about 1.3%. Ours is under 1%, so chance failure is under 1e-3."""
    strategy, pulls = TABLE_ONE[name]
    found = jb.identify(jb.envs.Bernoulli([0.5, 0.45, 0.43, 0.4]), strategy, num_runs=8192)
    print(found)
    assert found.stopped.all() and found.guarantee == "heuristic"
    assert found.stopping_time.mean() == pytest.approx(pulls, rel=0.06)


def limits(means, radius, side, kl):
    """Hoeffding's, or the KL ones, which by Pinsker's inequality lie within them."""
    near, far = means, np.clip(means + side * np.sqrt(radius / 2), *((0, 1) if kl else (-np.inf, np.inf)))
    for _ in range(12 * kl):
        beyond = divergence("Bernoulli", means, middle := (near + far) / 2) > radius
        near, far = np.where(beyond, near, middle), np.where(beyond, middle, far)
    return far


def plain_stopping_times(kl, race, runs, top=3, epsilon=0.04, delta=0.1):
    """LUCB or a race on B1, in NumPy, with a row for each run that is still going."""
    rng, size, times = np.random.default_rng(0), len(B1_MEANS), []
    counts, sums = np.zeros((2, runs, size))
    pulled, left, accepted = np.ones((runs, size), bool), np.ones((runs, size), bool), np.zeros((runs, size), bool)
    while len(counts):
        counts, sums = counts + pulled, sums + pulled * (rng.random(pulled.shape) < B1_MEANS)
        means = sums / counts
        merit = np.where(left, means + 1e-12 * rng.random(means.shape), np.where(accepted, 2, -1))
        inside = merit >= np.sort(merit)[:, [-top]]
        beta = RATES["sweeps" if race else "published"](counts, None, delta)
        limit = limits(means, beta[:, None] / counts, np.where(inside, -1, 1), kl)
        lower, upper = np.where(left & inside, limit, np.inf), np.where(left & ~inside, limit, -np.inf)
        lowest, highest = lower.min(1, keepdims=True), upper.max(1, keepdims=True)
        if race:
            accepted = accepted | (left & inside & (lower > highest))
            pulled = left = left & np.where(inside, lower <= highest, upper >= lowest)
        else:
            pulled = np.eye(size, dtype=bool)[[lower.argmin(1), upper.argmax(1)]].any(0)
        if (over := (lowest > highest - epsilon)[:, 0]).any():
            times.extend(counts[over].sum(1))
            counts, sums, pulled, left, accepted = (part[~over] for part in (counts, sums, pulled, left, accepted))
    return np.array(times)


@pytest.mark.parametrize(
    "name",
    [
        pytest.param("racing", marks=pytest.mark.integration),
        *(pytest.param(name, marks=pytest.mark.slow) for name in ("lucb", "kl_lucb", "kl_racing")),
    ],
)
def test_kaufmann_and_kalyanakrishnan_2013(name):
    """Their problem B1 is given only as plots, in which every algorithm takes over 20,000 pulls.

    So each is also held to a plain simulation, within about 7%. That fails by chance with probability 6e-5.
    """
    strategy = getattr(strategies, name)(BERNOULLI, 0.1, top=3, epsilon=0.04, threshold="published")
    found = jb.identify(jb.envs.Bernoulli(B1_MEANS), strategy, num_runs=256)
    plain = plain_stopping_times("kl" in name, "racing" in name, 128)
    print(found, plain.mean(), stats.sem(plain))
    assert found.stopped.all() and found.correct.all() and found.summary().low.item() > 20_000
    assert_mean(found.stopping_time, plain.mean(), stats.sem(plain))


@pytest.mark.integration
def test_alpha_eliminations_slope_approaches_kappa_c():
    """kappa_C = 2 (1 + 3)**2 / 2**2 = 8. The rate's log t adds under 1% to the last slope, whose error is 0.2%."""
    family, logs = jb.families.Gaussian([1.0, 3.0]), np.array([2, 4, 300, 600])
    strategy = strategies.alpha_elimination(family, delta=np.exp(-logs))
    found = jb.identify(jb.envs.Gaussian([2.0, 0.0], [1.0, 3.0]), strategy, num_runs=4096)
    first, _, last = np.diff(found.summary().pulls) / np.diff(logs)
    print(first, last)
    assert last == pytest.approx(8, rel=0.02) and first > last
    np.testing.assert_array_equal(found[np.exp(-4)].pulls[:, 0], np.ceil(found[np.exp(-4)].stopping_time / 4))


@pytest.mark.slow
@pytest.mark.parametrize(
    "rule", ["direct", "cumulative", "best-challenger", "t3c", "ttts", "eb_tci", "ttei", "adaptive"]
)
def test_allocations_and_slopes_approach_the_bound(rule):
    """At tiny risks each rule nears its own w* and T*. The margins are over ten standard errors."""
    env, family, delta = jb.envs.Gaussian([0.5, 1.0, 0.0, 0.5]), jb.families.Gaussian(), np.exp([-300, -600])
    stop = jb.stopping.LikelihoodRatio(family, delta)
    if rule in ("direct", "cumulative", "best-challenger"):
        strategy, beta = strategies.track_and_stop(family, delta, tracking=rule), None
    elif rule == "adaptive":
        strategy, beta = strategies.t3c(jb.models.gaussian, stop, beta="adaptive"), None
    else:
        strategy, beta = getattr(strategies, rule)(jb.models.gaussian, stop, beta=0.7), 0.7
    found, (time, weights) = jb.identify(env, strategy, num_runs=256), jb.bounds.characteristic_time(env, beta)
    np.testing.assert_allclose(found[delta[1]].allocation, weights, atol=0.01)
    assert np.diff(found.summary().pulls).item() / 300 == pytest.approx(time, rel=0.05)


@pytest.mark.slow
def test_two_bernoulli_arms_reach_their_tests_constants():
    """The likelihood ratio reaches 1 / I_*, and the difference of means only 2 / gap**2. Errors are under 0.3%."""
    delta = np.exp([-300, -600])
    tests = {"ratio": strategies.sequential_likelihood_ratio, "difference": strategies.difference_of_means}
    found = jb.compare(jb.envs.Bernoulli([0.3, 0.05]), {name: make(BERNOULLI, delta) for name, make in tests.items()})
    slopes = np.diff(found.summary().pulls)[::2] / 300
    assert slopes == pytest.approx([2 / divergence("Bernoulli", [0.3, 0.05], 0.175).sum(), 2 / 0.25**2], rel=0.02)
    assert all((each.stopping_time % 2 == 0).all() for each in found.values())
