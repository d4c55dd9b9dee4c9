"""Sufficient statistics in place of the history, against SciPy's densities of the single rows in float64.

The noisiest engine's medians have a standard error of about 0.03 sd, and its widths of 2.5%. The tolerances are five of
those, so the file fails by chance with probability under 1e-3.
"""

import pickle
import warnings
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from gallery import MODELS, SCORES, assert_close, quantiles
from grammar import OwnPoisson
from numpyro.distributions import transforms
from scipy import special, stats

import jaxbandits as jb
from jaxbandits._agent.fingerprint import agrees, fingerprint
from jaxbandits._numerics.batching import num_bytes
from jaxbandits._programs.density import Density
from jaxbandits._programs.program import read_program
from jaxbandits._programs.sufficiency import obstacle_to_statistics
from jaxbandits.inference import NUTS, SMC, SVI, Grid, Laplace
from jaxbandits.inference.approximate.evidence import Evidence
from jaxbandits.inference.approximate.statistics import Statistics, empty_memory
from jaxbandits.inference.approximate.target import Target
from jaxbandits.inference.rows import Rows

integration, slow = pytest.mark.integration, pytest.mark.slow
exp, expit = jnp.exp, special.expit


class Die(dist.Distribution):
    """A user's own distribution, on 1 to 6."""

    support = dist.constraints.integer_interval(1, 6)

    def __init__(self, tilt):
        self.tilt = tilt
        super().__init__(jnp.shape(tilt))

    def log_prob(self, value):
        return value * self.tilt - jax.nn.logsumexp(self.tilt[..., None] * jnp.arange(1, 7), -1)


class Wider(dist.Normal):
    def log_prob(self, value):
        return dist.Cauchy(self.loc, self.scale).log_prob(value)


def finite(first, logits):
    return stats.rv_discrete(values=(first + np.arange(len(logits)), special.softmax(logits)))


def model_of(law):
    """Each arm has two standard normal latents, from which `law` makes the reward's distribution."""

    def model(arm, num_arms, reward=None):
        with numpyro.plate("arms", num_arms):
            a, b = numpyro.sample("a", dist.Normal()), numpyro.sample("b", dist.Normal())
        numpyro.deterministic("mean_reward", a[arm])
        numpyro.sample("reward", law(a[arm], b[arm]), obs=reward)

    return model


class Law(NamedTuple):
    ours: Any
    scipy: Any
    impossible: float


LAWS = {
    "normal": Law(
        lambda a, b: dist.Normal(1e7 * a, 1e7 * exp(b)), lambda a, b: stats.norm(1e7 * a, 1e7 * np.exp(b)), np.inf
    ),
    "poisson": Law(lambda a, b: dist.Poisson(1e3 * exp(a / 30)), lambda a, b: stats.poisson(1e3 * np.exp(a / 30)), 2.5),
    "own die": Law(lambda a, b: Die(a), lambda a, b: finite(1, a * np.arange(6)), 0),
    "gamma": Law(
        lambda a, b: dist.Gamma(30 * exp(b), 3e-6 * exp(b - a / 5)),
        lambda a, b: stats.gamma(30 * np.exp(b), scale=np.exp(a / 5 - b) / 3e-6),
        -1,
    ),
    "known noise": Law(lambda a, b: dist.Normal(a, 3), lambda a, b: stats.norm(a, 3), 1e25),
    "log-normal": Law(
        lambda a, b: dist.LogNormal(a, exp(b)), lambda a, b: stats.lognorm(np.exp(b), scale=np.exp(a)), 0
    ),
    "shifted log-normal": Law(
        lambda a, b: dist.TransformedDistribution(
            dist.Normal(a, exp(b)), [transforms.ExpTransform(), transforms.AffineTransform(-1.0, 2.0)]
        ),
        lambda a, b: stats.lognorm(np.exp(b), -1, 2 * np.exp(a)),
        -2,
    ),
    "known shape": Law(lambda a, b: dist.Gamma(0.3, exp(a)), lambda a, b: stats.gamma(0.3, scale=np.exp(-a)), 0),
    "inverse gamma": Law(
        lambda a, b: dist.InverseGamma(3 * exp(b), exp(a)),
        lambda a, b: stats.invgamma(3 * np.exp(b), scale=np.exp(a)),
        -1,
    ),
    "chi-squared": Law(lambda a, b: dist.Chi2(4 * exp(a)), lambda a, b: stats.chi2(4 * np.exp(a)), -1),
    "exponential": Law(
        lambda a, b: dist.Exponential(1e-7 * exp(a)), lambda a, b: stats.expon(scale=1e7 * np.exp(-a)), -1
    ),
    "rare counts": Law(lambda a, b: dist.Poisson(exp(a) / 50), lambda a, b: stats.poisson(np.exp(a) / 50), -1),
    "binomial": Law(lambda a, b: dist.Binomial(20, jax.nn.sigmoid(a)), lambda a, b: stats.binom(20, expit(a)), 21),
    "nearly all wins": Law(
        lambda a, b: dist.Binomial(10**7, logits=16 + a), lambda a, b: stats.binom(10**7, expit(16 + a)), -1
    ),
    "geometric": Law(lambda a, b: dist.Geometric(jax.nn.sigmoid(a)), lambda a, b: stats.geom(expit(a), -1), -1),
    "long waits": Law(lambda a, b: dist.Geometric(logits=a - 6), lambda a, b: stats.geom(expit(a - 6), -1), 0.5),
    "negative binomial": Law(
        lambda a, b: dist.NegativeBinomial2(1e7 * exp(a), 3.0),
        lambda a, b: stats.nbinom(3, 3 / (3 + 1e7 * np.exp(a))),
        3e9,
    ),
    "failures by logit": Law(
        lambda a, b: dist.NegativeBinomialLogits(5.0, a), lambda a, b: stats.nbinom(5, expit(-a)), -1
    ),
    "failures by chance": Law(
        lambda a, b: dist.NegativeBinomialProbs(5.0, jax.nn.sigmoid(a)), lambda a, b: stats.nbinom(5, expit(-a)), -1
    ),
    "gamma-poisson": Law(lambda a, b: dist.GammaPoisson(2.0, exp(a)), lambda a, b: stats.nbinom(2, expit(a)), -1),
    "bernoulli": Law(lambda a, b: dist.Bernoulli(logits=a), lambda a, b: stats.bernoulli(expit(a)), 0.5),
    "categorical": Law(
        lambda a, b: dist.Categorical(logits=jnp.stack([a, b, 0 * a], -1)), lambda a, b: finite(0, [a, b, 0]), 3
    ),
    "beta-binomial": Law(
        lambda a, b: dist.BetaBinomial(exp(a), exp(b), 20), lambda a, b: stats.betabinom(20, np.exp(a), np.exp(b)), 21
    ),
}
TRUTH = np.array([0.3, -0.2])


def log_likelihood(law, rewards):
    values, counts = np.unique(rewards, return_counts=True)
    return (law.logpmf if hasattr(law, "pmf") else law.logpdf)(values) @ counts


@jax.jit
def read(density, rows, num_old, count, points):
    """Arm 1's log likelihoods: of all its rows in one pool and in two, of the new ones, and of all counted as new."""
    memory = empty_memory(density).append_rows(density.program, rows, num_old)
    later = jax.tree.map(lambda column: jnp.roll(column, -num_old), rows)
    before, block = memory.sizes[1], jnp.int32(1)
    memory = memory.before_update().append_rows(density.program, later, count - num_old)

    def target(num_new, **options):
        return Target(density, Evidence.gather(density, memory, block, num_new, **options), block)

    num_new = memory.sizes[1] - before
    whole = (
        target(num_new, apart=False).whole_log_likelihood(points[:, 0]),
        target(num_new).whole_log_likelihood(points[:, 0], only_new=True),
    )
    return (memory, whole), (
        target(num_new, apart=False).log_likelihood(points),
        target(num_new).log_likelihood(points),
        target(num_new).log_likelihood(points, only_new=True),
        target(memory.sizes[1]).log_likelihood(points, only_new=True),
    )


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=() if i < 3 else integration if i < 7 else slow) for i, name in enumerate(LAWS)]
)
def test_the_statistics_give_the_likelihood_of_the_rows(name):
    """A log likelihood is off by under 0.02 over a few sds, which moves a posterior by about 0.01 sd."""
    law, rng, total = LAWS[name], np.random.default_rng(0), 125_000
    density = Density(read_program(model_of(law.ours), 2, None))
    arm = (np.arange(total) % 5 > 0).astype("i")
    reward = np.where(arm, *(law.scipy(*at).rvs(size=total, random_state=rng) for at in (TRUTH, -TRUTH))).astype("f")
    for num_old, count in [(0, 2), (2, 3), (4, 12), (1249, 1250), (100_000, total)]:
        points = (TRUTH[:, None] + rng.normal(size=(2, 6)) / count**0.5).astype("f")
        (memory, whole), found = read(density, Rows(arm, None, reward), num_old, count, points)
        if memory.form.values is not None:
            assert memory.total[1].tolist() == [*((reward == v)[:count] @ arm[:count] for v in memory.form.values), 0]
            if count == total:
                continue  # counts multiply the rounding of the distribution's own density, as in a history
        for ours, start in zip(found, (0, 0, num_old, 0), strict=True):
            own = reward[start:count][arm[start:count] == 1].astype(float)
            wanted = np.array([log_likelihood(law.scipy(*point), own) for point in points.T.astype(float)])
            np.testing.assert_allclose(ours, wanted - wanted.max(), atol=0.02)
        for ours, start in zip(whole, (0, num_old), strict=True):
            own = reward[start:count][arm[start:count] == 1].astype(float)
            assert ours == pytest.approx(log_likelihood(law.scipy(*points[:, 0].astype(float)), own), 1e-5, 0.02)
    for place in (1, 8):  # among the old rows, and among the new
        for bad in (law.impossible, np.nan):
            spoilt = Rows(arm, None, np.where(np.arange(total) == place, bad, reward).astype("f"))
            assert (np.array(read(density, spoilt, 4, 12, points)[1][:2]) == -np.inf).all()


NEAR_MISSES = [
    (lambda a, b: dist.NegativeBinomial2(exp(a), exp(b)), "concentration depends on `b`"),
    (lambda a, b: Wider(a, exp(b)), "user-defined Wider"),
    (
        lambda a, b: dist.TransformedDistribution(dist.Normal(a), transforms.AffineTransform(b, 2.0)),
        "transform depends",
    ),
    (lambda a, b: dist.Uniform(a, a + exp(b)), "possible depend on a latent"),
    (lambda a, b: dist.StudentT(3, a, exp(b)), "known for the StudentT"),
    (lambda a, b: OwnPoisson(exp(a)), "user-defined OwnPoisson"),
    (lambda a, b: dist.Normal(a).mask(b > 0), "masked"),
    (lambda a, b: dist.NegativeBinomialLogits(exp(b), a), "total_count depends on `b`"),
    (lambda a, b: dist.Binomial(jnp.ceil(exp(b)), logits=a), "depend on a latent"),
    (lambda a, b: dist.ZeroInflatedPoisson(jax.nn.sigmoid(b), exp(a)), "ZeroInflatedPoisson"),
    (lambda a, b: dist.BetaBinomial(exp(a), exp(b), 500), "more than 128 values"),
    (lambda a, b: dist.TruncatedNormal(a, exp(b), low=0), "no sufficient statistics"),
]


@pytest.mark.parametrize(
    "law, reason", [pytest.param(*case, marks=() if i < 4 else integration) for i, case in enumerate(NEAR_MISSES)]
)
def test_a_near_miss_keeps_its_rows(law, reason):
    program = read_program(model_of(law), 2, None)
    assert reason in obstacle_to_statistics(program)
    assert not isinstance(empty_memory(Density(program)), Statistics)


def test_features_keep_the_rows_and_coupled_arms_do_not():
    assert "features" in obstacle_to_statistics(read_program(jb.models.linear_regression, 2, 3))
    assert obstacle_to_statistics(read_program(MODELS["hierarchical_clicks"], 4, None)) is None


@jax.jit
def stream(posterior, arm, reward, start, end):
    return jax.lax.fori_loop(start, end, lambda i, now: now.update(arm=arm[i], reward=reward[i]), posterior)


def revenue(arm, num_arms, reward=None):
    with numpyro.plate("arms", num_arms):
        level, noise = numpyro.sample("level", dist.Normal(1e7, 1e5)), numpyro.sample("noise", dist.LogNormal(11, 0.3))
    numpyro.sample("reward", dist.Normal(level[arm], noise[arm]), obs=reward)


def revenue_quantiles(arm, reward):
    """Given the noise, the level is normal."""

    def of_arm(own):
        count, mean = len(own), own.mean() if len(own) else 1e7
        squares = np.square(own - mean).sum()
        noise = np.exp(np.linspace(9, 13, 8001))
        precision = 1e-10 + count / noise**2
        centre = 1e7 + count / noise**2 * (mean - 1e7) / precision
        log_mass = stats.norm.logpdf(np.log(noise), 11, 0.3) - count * np.log(noise) - np.log(precision) / 2
        log_mass -= (squares + count * (mean - centre) ** 2) / noise**2 / 2 + (centre - 1e7) ** 2 / 2e10
        weights = special.softmax(log_mass)
        nodes = weights @ centre + np.linspace(-3, 3, 301) * (weights @ precision**-0.5)
        return np.interp(
            stats.norm.cdf(SCORES), stats.norm.cdf((nodes[:, None] - centre) * precision**0.5) @ weights, nodes
        )

    return np.transpose([of_arm(reward[arm == each]) for each in range(3)])


def views(arm, num_arms, reward=None):
    rate = numpyro.sample("rate", dist.Gamma(100, 0.1).expand([num_arms]))
    numpyro.sample("reward", dist.Poisson(rate[arm]), obs=reward)


def views_quantiles(arm, reward):
    shape, rate = 100 + np.bincount(arm, reward, 3), 0.1 + np.bincount(arm, minlength=3)
    return stats.gamma.ppf(stats.norm.cdf(SCORES)[:, None], shape, scale=1 / rate)


def pooled(arm, num_arms, reward=None):
    centre = numpyro.sample("centre", dist.Normal())
    level = numpyro.sample("level", dist.Normal(centre, 0.5).expand([num_arms]))
    numpyro.deterministic("mean_reward", level[arm])
    numpyro.sample("reward", dist.LogNormal(level[arm], 2), obs=reward)


def pooled_quantiles(arm, reward, num_arms=3):
    prior = np.linalg.inv(1 + np.eye(num_arms) / 4)
    covariance = np.linalg.inv(prior + np.diag(np.bincount(arm, minlength=num_arms)) / 4)
    return covariance @ np.bincount(arm, np.log(reward), num_arms) / 4 + np.outer(SCORES, np.diag(covariance) ** 0.5)


RNG = np.random.default_rng(0)
ARM = RNG.choice(3, 100_000, p=[0.9, 0.09, 0.01])
CASES = {
    "revenue": (revenue, RNG.normal(1e7 + 5e4 * ARM, 6e4).astype("f").astype(float), revenue_quantiles),
    "views": (views, RNG.poisson(950 + 50 * ARM).astype(float), views_quantiles),
    "pooled": (pooled, RNG.lognormal(0.4 * ARM, 2), pooled_quantiles),
}
INTEGRATION = {(Grid, "views"), (SMC, "pooled")}


@pytest.mark.parametrize(
    "engine, case",
    [
        pytest.param(engine, case, marks=integration if (engine, case) in INTEGRATION else slow)
        for engine in (Grid, SMC, Laplace, SVI, NUTS)
        for case in CASES
        if (engine, case) != (Grid, "pooled")
    ],
)
def test_an_engine_is_right_at_every_size_in_a_state_that_does_not_grow(engine, case):
    model, reward, reference = CASES[case]
    prior = streamed = batched = jb.fit(model, num_arms=3, inference=engine())
    for seen, size in [(0, 0), (0, 10), (10, 1000), (1000, 100_000)]:
        streamed = stream(streamed, ARM, reward, seen, size)
        batched = batched.update(arm=ARM[seen:size], reward=reward[seen:size])
        for posterior in (streamed, batched, prior.update(arm=ARM[:size], reward=reward[:size])):
            assert_close(quantiles(posterior), reference(ARM[:size], reward[:size]))
            assert not any(count for name, count in posterior.diagnostics().items() if name != "min_ess")
    arrays = [jax.tree.leaves(each.history) for each in (prior, streamed.reserve(10**6), batched)]
    assert len(set(map(num_bytes, arrays))) == 1 and num_bytes(arrays[0]) < 1000


@slow
def test_ten_million_rows_neither_fill_the_state_nor_blur_the_grid():
    reward = np.random.default_rng(1).normal(1e7, 6e4, 10**7).astype("f")
    posterior = jb.fit(revenue, num_arms=3, inference=Grid())
    update = jax.jit(lambda now, part: now.update(arm=jnp.zeros(len(part), int), reward=part))
    for part in np.split(reward, 10):
        posterior = update(posterior, part)
    assert_close(quantiles(posterior), revenue_quantiles(np.zeros(len(reward)), reward.astype(float)))
    assert not any(count for name, count in posterior.diagnostics().items() if name != "min_ess")


@slow
def test_svi_samples_more_pools_than_a_minibatch_holds():
    rng = np.random.default_rng(2)
    arm = rng.choice(12, 3000, p=special.softmax(np.linspace(0, 3, 12)))
    reward = rng.lognormal(0.1 * arm, 2)
    posterior = jb.fit(pooled, arm=arm, reward=reward, num_arms=12, inference=SVI(batch_size=8, num_steps=2000))
    assert_close(quantiles(posterior), pooled_quantiles(arm, reward, 12))


@integration
def test_an_impossible_reward_under_jit_spoils_the_posterior_for_good():
    reward = np.r_[1000, 1000, -1, np.full(len(ARM) - 3, 1000.0)]
    posterior = stream(jb.fit(views, num_arms=3, inference=Grid()), 0 * ARM, reward, 0, 50)
    with warnings.catch_warnings(action="ignore"):
        assert np.isnan(posterior.mean()).tolist() == [True, False, False]


@integration
def test_a_simulation_holds_the_same_state_at_any_horizon():
    policy, env = jb.policies.ThompsonSampling(views, Grid()), jb.envs.Poisson([990.0, 1000.0, 1010.0])
    short, long = (
        jax.eval_shape(
            lambda key, horizon=horizon: jb.rollout(key, env, policy, horizon=horizon).state, jax.random.key(0)
        )
        for horizon in (1000, 100_000)
    )
    assert num_bytes(short.history) == num_bytes(long.history)


@integration
def test_an_agents_file_knows_the_rows_of_a_fitted_posterior():
    def described(reward):
        posterior = jb.fit(views, arm=[0, 1, 1][: len(reward)], reward=reward, num_arms=3, inference=Grid())
        return fingerprint(jb.policies.ThompsonSampling(pickle.loads(pickle.dumps(posterior))))

    present = described([990, 1000, 1010])
    assert agrees(described([990, 1000, 1010]), present) and not agrees(described([990, 1000, 1011]), present)
    # An older file describes the rows, the chains through them, and their counts.
    older = described([990, 1000, 1010])
    older["settings"]["model"]["history"] = [[{}, None, {}], {}, [0, 2, 0], [1, 2, 0], 3]
    assert agrees(older, present) and not agrees(older, described([990, 1000]))
