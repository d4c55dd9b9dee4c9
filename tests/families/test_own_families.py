"""Families that a user writes, naively, through the public methods."""

import equinox as eqx
import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize

import jaxbandits as jb
from jaxbandits._core.task import Task
from jaxbandits._sequential.divergences import Arm
from jaxbandits.families.evidence import _some_mean
from jaxbandits.families.transport import transport_cost

Family, POISSON = jb.families.Family, jb.families.Poisson()


class Counts(Family):
    def support(self):
        return jb.Support(0)

    def divergence(self, x, y, log=jnp.log):
        return x * log(x / y) + y - x


class Gamma(Family):
    shape: float

    def support(self):
        return jb.Support(0, open_low=True)

    def divergence(self, x, y, log=jnp.log):
        return self.shape * (x / y - 1 - log(x / y))


class Binomial(Family):
    trials: int

    def support(self):
        return jb.Support(0, self.trials, discrete=True)

    def divergence(self, x, y, log=jnp.log):
        return x * log(x / y) + (self.trials - x) * log((self.trials - x) / (self.trials - y))


class Geometric(Family):
    def support(self):
        return jb.Support(1)

    def divergence(self, x, y, log=jnp.log):
        return (x - 1) * log((x - 1) / (y - 1)) - x * log(x / y)

    def variance(self, mean):
        return mean * (mean - 1)


class NegativeBinomial(Counts):
    size: float = eqx.field(static=True)

    def divergence(self, x, y, log=jnp.log):
        return x * log(x / y) - (x + self.size) * log((x + self.size) / (y + self.size))


class InverseGaussian(Gamma):
    def divergence(self, x, y, log=None):
        return self.shape * (x - y) ** 2 / (2 * x * y**2)


class Normal(Family):
    sd: float

    def support(self):
        return jb.Support()

    def divergence(self, x, y, log=None):
        return (x - y) ** 2 / (2 * self.sd**2)


class Secant(Family):
    """The variance is 1 + mean**2."""

    def support(self):
        return jb.Support()

    def divergence(self, x, y):
        return x * (jnp.arctan(x) - jnp.arctan(y)) + jnp.log((1 + y**2) / (1 + x**2)) / 2


class Arms(jb.Env):
    """Whatever family it states, its rewards are Gamma ones with a shape of 2."""

    means: jax.Array
    stated: Family | None = Gamma(2.0)

    def offer(self, problem, key, t):
        return jb.envs.Offer(self.means)

    def reward(self, problem, key, offer, arm):
        return offer.means[arm] * jax.random.exponential(key, (2,)).mean()

    def family(self):
        return self.stated


class GammaArms(jb.envs.Exponential):
    def reward(self, problem, key, offer, arm):
        return Arms.reward(self, problem, key, offer, arm)

    def family(self):
        return Gamma(2.0)


def exact(family, x, y):
    """The user's formula with 80 digits, just inside the range."""
    with mpmath.workdps(80):
        x, y, inside = mpmath.mpf(float(x)), mpmath.mpf(float(y)), mpmath.mpf(10) ** -50
        x += inside * (int(x == family.support().low) - int(x == family.support().high))
        return float(family.divergence(x, y, mpmath.log))


def exact_limit(family, mean, radius, upper):
    ends = family.support()
    end = float(ends.high if upper else ends.low)
    far = np.clip(np.nextafter(end, mean), -1e30, 1e30) if end else 1e-40
    if mean == end or exact(family, mean, far) <= radius:
        return end
    near = mean + np.sign(far - mean) * max(abs(mean) * 1e-13, 1e-30)
    return optimize.brentq(lambda q: exact(family, mean, q) - radius, near, far, xtol=1e-300, rtol=1e-12, maxiter=999)


CASES = [
    (Binomial(10), [0, 1e-4, 3, 9.5, 10]),
    (Geometric(), [1, 1.001, 2, 1000]),
    *(
        pytest.param(*case, marks=pytest.mark.integration)
        for case in [
            (InverseGaussian(3.0), [1e-3, 1, 40]),
            (Counts(), [0, 1e-6, 1, 1e6]),
            (Gamma(2.5), [1e-12, 1, 1e12]),
            (NegativeBinomial(4.0), [0, 0.01, 50]),
            (Normal(1e-6), [-3e-6, 0, 1]),
        ]
    ),
]


@pytest.mark.parametrize("family, means", CASES)
def test_limits_agree_with_a_root_finder(family, means):
    """To 1e-4 of the interval's width, or to the last few places of a float32."""
    grid = np.meshgrid(np.float32(means).astype(float), [1, 30, 1e4, 1e7], [False, True])
    mean, count, upper = (each.ravel() for each in grid)
    found = np.asarray(family._either_limit(mean, count, 3.0, upper), float)
    want = np.array([exact_limit(family, *each) for each in zip(mean, 3 / count, upper, strict=True)])
    finite = np.isfinite(want)
    np.testing.assert_array_equal(found[~finite], want[~finite])
    found, want, mean = found[finite], want[finite], mean[finite]
    np.testing.assert_array_less(np.abs(found - want), 1e-4 * np.abs(want - mean) + 4e-7 * np.abs(want) + 1e-37)


@pytest.mark.parametrize("family", [Counts(), Geometric()])
def test_the_divergence_keeps_its_digits_at_small_gaps(family):
    x, y = np.full(40, 7.0), np.float32(7 + np.geomspace(1e-6, 100, 40)).astype(float)
    want = [exact(family, *pair) for pair in zip(x, y, strict=True)]
    np.testing.assert_allclose(family._between(x, y), want, rtol=1e-5)


class BareGeometric(Family):
    support, divergence = Geometric.support, Geometric.divergence


@pytest.mark.parametrize("family, reach", [(BareGeometric(), 300), (Geometric(), 1e6)])
def test_a_divergence_is_accurate_or_nan(family, reach):
    x = np.repeat(np.float32([2, 30, 300, 3e3, 1e4, 1e5, 1e6, 1e8, 1e12]), 9)
    y = np.float32(1 + (x - 1) * np.tile([1e-3, 0.1, 0.5, 0.99, 1.0001, 1.1, 2, 10, 1e3], 9))
    found, want = np.asarray(jax.jit(family._between)(x, y)), np.vectorize(lambda *pair: exact(family, *pair))(x, y)
    assert not np.isnan(found[np.maximum(x, y) <= reach]).any()
    np.testing.assert_allclose(np.where(np.isnan(found), want, found), want, rtol=1e-3)


@pytest.mark.integration
@pytest.mark.parametrize("family, reach", [(BareGeometric(), 100), (Geometric(), 1e6)])
def test_a_limit_is_accurate_or_nan(family, reach):
    grid = np.meshgrid([100, 1e3, 1e4, 1e5, 1e6, 1e8], [1, 30, 1e4], [False, True])
    mean, count, upper = (each.ravel() for each in grid)
    found = np.asarray(jax.jit(family._either_limit)(mean, count, 3.0, upper), float)
    want = np.array([exact_limit(family, *each) for each in zip(mean, 3 / count, upper, strict=True)])
    assert not np.isnan(found[mean <= reach]).any()
    np.testing.assert_allclose(np.where(np.isnan(found), want, found) - mean, want - mean, rtol=5e-3)


@pytest.mark.integration
@pytest.mark.parametrize("epsilon", [None, 10.0])
def test_lost_digits_are_no_evidence(epsilon):
    first, second = (Arm(BareGeometric(), jnp.array(mean), jnp.array(5.0)) for mean in (1.1e6, 1e6))
    assert np.isnan(jax.jit(transport_cost)(first, second, epsilon))


@pytest.mark.integration
def test_means_at_which_digits_are_lost_are_refused():
    family, means = BareGeometric(), np.array([1.1e6, 1e6])
    for call in [
        lambda: family.variance(1e5),
        lambda: family.upper_limit(1e6, 100, 3.0),
        lambda: jb.identify(Arms(means), jb.strategies.uniform(family)),
    ]:
        with pytest.raises(ValueError, match=r"lose too many digits.*write variance.*64-bit"):
            call()
    with pytest.raises(ValueError, match=r"lose too many digits.*float64"):
        jb.bounds.lai_robbins(Arms(1e9 * means, family))
    with pytest.raises(FloatingPointError, match="NaN"):
        jb.simulate(Arms(means), jb.policies.KLUCB(family), horizon=20, num_runs=2)
    with jax.enable_x64():
        assert family._between(*means) == pytest.approx(exact(family, *means), rel=1e-6)


@jax.jit
def both_ways(x, y, count, other_count):
    def answers(family):
        first, second = Arm(family, x, count), Arm(family, y, other_count)
        costs = [transport_cost(first, second, epsilon) for epsilon in (None, jnp.float32(0.25))]
        return jnp.stack([family.upper_limit(x, count, 4.0), family.lower_limit(x, count, 4.0), *costs])

    return answers(Counts()), answers(POISSON)


@given(*[st.integers(0, 10**4).map(lambda n: n / 64)] * 2, *[st.integers(1, 10**6).map(float)] * 2)
def test_a_naive_poisson_family_agrees_with_the_built_in_one(x, y, count, other_count):
    np.testing.assert_allclose(*both_ways(x, y, count, other_count), rtol=1e-4, atol=1e-30)


def test_a_meeting_point_does_not_round_to_an_end():
    first, second = Arm(Geometric(), jnp.array(2.0), jnp.array(1.0)), Arm(Geometric(), jnp.array(1.0), jnp.array(1e8))
    assert 10 < jax.jit(transport_cost)(first, second) < exact(Geometric(), 2, 1 + 1e-8) + 1


def test_an_arm_with_no_reward_gets_a_mean_inside_the_range():
    assert _some_mean(Geometric()) > 1
    assert _some_mean(Counts()) == _some_mean(Binomial(1)) == 0.5


def test_the_variance_comes_from_the_divergence():
    mean = np.array([0, 0.5, 3, 10])
    np.testing.assert_allclose(Binomial(10).variance(mean), mean * (1 - mean / 10), rtol=1e-5)


class Dispersed(jb.families.Poisson):
    def divergence(self, x, y):
        return super().divergence(x, y) / 4


class Wider(jb.families.Gaussian):
    def divergence(self, x, y):
        return super().divergence(x, y) / 4

    def variance(self, mean):
        return 4 * super().variance(mean)


@pytest.mark.parametrize(
    "family, parent",
    [pytest.param(Dispersed(), POISSON, marks=pytest.mark.integration), (Wider(2.0), jb.families.Gaussian(2.0))],
)
def test_a_subclass_of_a_built_in_family_is_judged_by_its_own_divergence(family, parent):
    @jax.jit
    def answers(family, count):
        x, y = jnp.array([3.0, 1.0]), jnp.array([2.0, 0.0])
        costs = [transport_cost(Arm(family, x, count), Arm(family, y, 2 * count), e) for e in (None, jnp.array(0.1))]
        return jnp.stack([family.upper_limit(y, count, 2.0), family.variance(x) / count, *costs])

    np.testing.assert_allclose(answers(family, 40.0), answers(parent, 10.0), rtol=1e-4)
    assert not family._includes(parent) and not parent._includes(family) and family._includes(family)


def test_a_family_with_the_private_formulas_keeps_them():
    class Released(Family):
        support, _jeffreys_draw = Counts.support, jb.families.Poisson._jeffreys_draw
        _divergence, _variance = jb.families.Poisson._divergence, jb.families.Poisson._variance
        _slope, _limit = jb.families.Poisson._slope, jb.families.Poisson._limit

    jb.policies.JeffreysThompson(family := Released())
    assert family.upper_limit(2.0, 5, 3.0) == POISSON.upper_limit(2.0, 5, 3.0)
    assert family.divergence(2.0, 3.0) == pytest.approx(exact(Counts(), 2, 3), rel=1e-6)
    assert family.variance(2.0) == 2


@pytest.mark.parametrize(
    "members, message",
    [
        ({"divergence": lambda self, y, x: x * jnp.log(x / y) + y - x}, "swapped"),
        ({"divergence": lambda self, x, y: x * jnp.log(x / y)}, "must be positive"),
        ({"divergence": lambda self, x, y: x / y - jnp.log(x / y)}, "0 for equal means"),
        ({"divergence": lambda self, x, y: jnp.log(x / y) ** 2}, "not the Kullback-Leibler.*other parameters"),
        ({"divergence": lambda self, x, y: x * np.log(x / y) + y - x}, "jax.numpy"),
        ({"divergence": lambda self, x, y: jnp.sum((x - y) ** 2)}, "one number a pair"),
        ({"variance": lambda self, mean: 1.01 * mean}, "variance does not agree"),
        ({"support": lambda self: jb.Support()}, "its support allows"),
        ({"support": lambda self: (0, 1)}, "jb.Support"),
    ],
)
def test_wrong_formulas_are_refused(members, message):
    with pytest.raises((TypeError, ValueError), match=message):
        type("Wrong", (Counts,), {"__module__": __name__, **members})().check(2, None)


ENV = Arms(np.array([3.0, 1.5, 1.0]))
TABLE = pd.DataFrame({"arm": ["a", "b"], "reward": [1.0, 2.0]})


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: type("Bare", (Family,), {"support": Counts.support})(), "write divergence"),
        (lambda: Gamma(np.ones(3)).upper_limit(1.0, 1, 1), "same for all arms"),
        (lambda: jb.simulate(ENV, jb.policies.KLUCB(Gamma(-1.0)), horizon=5), "must be positive"),
        (lambda: jb.bounds.lai_robbins(Arms(ENV.means, Gamma(-1.0))), "must be positive"),
        (lambda: jb.trace(Arms(ENV.means, Gamma(-1.0)), jb.policies.RoundRobin(), horizon=5), "must be positive"),
        (lambda: jb.policies.JeffreysThompson(Counts()), "use KLUCB"),
        (lambda: jb.policies.JeffreysThompson(Dispersed()), "use KLUCB"),
        (lambda: jb.strategies.lucb(Binomial(3)), "Hoeffding"),
        (lambda: jb.stopping.DifferenceOfMeans(Wider()), "Hoeffding"),
        (lambda: jb.strategies.gaussian_budget(Wider(), 10), "for Gaussian arms"),
        (lambda: jb.analyze(TABLE, family=Counts()), "leave the family out"),
        (lambda: jb.bounds.lai_robbins(Arms(ENV.means, None)), "states no family"),
        (lambda: jb.bounds.characteristic_time(Arms(np.array([2, 0.5]), Geometric())), r"means\[1\]"),
    ],
)
def test_what_cannot_work_is_refused(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


@pytest.mark.integration
def test_an_epsilon_needs_a_log_concave_variance():
    jb.stopping.LikelihoodRatio(Secant()).check(Task(2), None)
    with pytest.raises(ValueError, match="not concave"):
        jb.stopping.LikelihoodRatio(Secant(), epsilon=0.1).check(Task(2), None)


def test_bounds_refuse_means_that_change():
    class Growing(Arms):
        def offer(self, problem, key, t):
            return jb.envs.Offer(self.means * t)

    with pytest.raises(TypeError, match="same means"):
        jb.bounds.lai_robbins(Growing(ENV.means))


def test_a_rule_is_proven_only_for_the_same_class_with_equal_fields():
    def kind(own, stated):
        return jb.stopping.LikelihoodRatio(own).guarantee(stated, True).kind

    assert kind(Gamma(2.0), Gamma(np.float32(2))) == kind(NegativeBinomial(2), NegativeBinomial(2)) == "proven"
    assert {kind(Gamma(2.0), other) for other in (Gamma(3.0), InverseGaussian(2.0), None)} == {"heuristic"}
    assert kind(NegativeBinomial(2), NegativeBinomial(3)) == "heuristic"


def edited():
    scale = [1.0]

    class Scaled(Counts):
        def divergence(self, x, y):
            return super().divergence(x, y) * scale[0]

    return Scaled(), scale


def test_an_edit_is_seen_by_direct_calls():
    family, scale = edited()
    for scale[0] in (1.0, 4.0):
        assert family.upper_limit(0.0, 1, 2.0) == pytest.approx(2 / scale[0], rel=1e-5)
        assert jb.bounds.lai_robbins(Arms(np.array([0.0, 1.0]), family)) == pytest.approx(1 / scale[0])


@pytest.mark.slow
def test_an_edit_is_seen_by_studies():
    (family, scale), pulls = edited(), []
    for scale[0] in (1.0, 4.0):
        pulls.append(jb.identify(GammaArms(ENV.means), jb.strategies.uniform(family), num_runs=16).stopping_time.mean())
    assert pulls[1] < pulls[0] / 2


@pytest.mark.parametrize(
    "means", [pytest.param([2.0, 1.5], marks=pytest.mark.integration), pytest.param([0.0, 1.0], marks=pytest.mark.slow)]
)
def test_bounds_agree_with_the_built_in_family(means):
    for name in ["lai_robbins", "best_arms_complexity", "lucb_complexity", "ab_complexity", "uniform_exponents"]:
        found, want = (
            getattr(jb.bounds, name)(env) for env in (Arms(np.array(means), Counts()), jb.envs.Poisson(means))
        )
        np.testing.assert_allclose(*(np.hstack(jax.tree.leaves(each)) for each in (found, want)), rtol=1e-6)


@pytest.mark.parametrize(
    "make",
    [
        pytest.param(jb.policies.KLUCB, marks=pytest.mark.integration),
        pytest.param(jb.policies.IMED, marks=pytest.mark.slow),
        pytest.param(lambda family: jb.policies.KLUCB(family, 3, "plus"), marks=pytest.mark.slow),
        pytest.param(lambda family: jb.policies.KLUCB(family, form="h-plus"), marks=pytest.mark.slow),
    ],
)
def test_policies_play_as_with_the_built_in_family(make):
    env = jb.envs.Poisson([0.9, 0.5, 0.1])
    found, want = (jb.trace(env, make(family), horizon=200) for family in (Counts(), POISSON))
    for name in ("index", "low", "high"):
        np.testing.assert_allclose(getattr(found, name), getattr(want, name), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    "make",
    [
        pytest.param(jb.strategies.chernoff_racing, marks=pytest.mark.integration),
        *(
            pytest.param(make, marks=pytest.mark.slow)
            for make in [
                jb.strategies.track_and_stop,
                jb.strategies.kl_lucb,
                jb.strategies.kl_racing,
                lambda family: jb.strategies.track_and_stop(family, tracking="cumulative"),
                lambda family: jb.strategies.uniform(family, epsilon=0.2),
                lambda family: jb.strategies.eb_tci(None, jb.stopping.LikelihoodRatio(family)),
                lambda family: jb.strategies.oracle(ENV),
            ]
        ),
    ],
)
def test_strategies_keep_their_promise(make):
    """At a risk of 0.1, more than 17 errors in 64 runs have a chance below 1e-4."""
    found = jb.identify(GammaArms(ENV.means), make(Gamma(2.0)), num_runs=64)
    assert found.guarantee == "proven" and found.stopped.all()
    assert (~found.correct).sum() <= 17
    assert found.stopping_time.mean() > jb.bounds.pulls_needed(jb.envs.Exponential(ENV.means), 0.1) / 2


@pytest.mark.slow
def test_an_agent_stops_when_the_exact_ratio_passes_the_threshold():
    family, rewards, seen = Geometric(), {"a": 4.0, "b": 1.0}, []
    stop = jb.stopping.LikelihoodRatio(family)
    agent = jb.Agent(jb.policies.RoundRobin(), ["a", "b"], stop=stop, seed=0)
    for count in range(1, 41):
        for _ in range(2):
            decision = agent.choose()
            agent.observe(decision.id, rewards[decision.arm])
        ratio = count * (exact(family, 4, 2.5) + exact(family, 1, 2.5))
        seen.append(agent.verdict().stopped)
        assert seen[-1] == (ratio > stop.threshold([count, count], 1))
    assert seen[-1] and not seen[0]
