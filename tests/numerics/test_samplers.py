import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

from jaxbandits._numerics import samplers
from jaxbandits._numerics.bits import fine_uniform_from, words, words_at
from jaxbandits._numerics.series import log_ratio

KEY = jax.random.key(0)
N = 400_000
ALARM = 1e-5  # each random test fails by chance with this probability

# Words with the top bit clear are the lower half of the law, by increasing tail; the rest mirror them.
RANKS = np.unique(np.r_[np.linspace(0, 2**31 - 1, 20_000), np.geomspace(1, 2**31 - 1, 2_000)].astype(np.uint32))
WORDS, TAILS = np.r_[RANKS, RANKS + 2**31], np.tile((RANKS + 0.5) / 2**32, 2)
LEVELS = np.where(WORDS < 2**31, TAILS, 1 - TAILS)


def test_philox_matches_the_published_vector_and_jax():
    zero = jax.random.wrap_key_data(np.zeros(2, np.uint32))
    assert [int(word) for word in words_at(zero, 0)] == [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]
    key = jax.random.key(7, impl="philox4x32")
    a, b, c, d = words(key)
    assert a ^ b ^ c ^ d == jax.random.bits(key, dtype=jnp.uint32)


@pytest.mark.parametrize("shape", np.r_[np.linspace(1, 2, 9), np.geomspace(2.5, 1e8, 20)].astype("f"))
def test_the_fitted_gamma_transform(shape):
    """Deterministic. A Beta draw is a difference of two of these on the log scale, so its Kolmogorov distance
    is at most twice theirs, and adding the exact term for shapes below 1 cannot increase it."""
    centre, shift = jax.jit(samplers.gamma_transform)(WORDS, WORDS, np.full(len(WORDS), shape))
    draws = np.asarray(centre, float) * np.exp(np.asarray(shift, float))
    assert np.abs(special.gammainc(float(shape), draws) - LEVELS).max() < 5e-5
    if shape < 1e5:  # rare large draws are what makes Thompson Sampling revisit an arm
        upper = WORDS >= 2**31
        assert np.abs(special.gammaincc(float(shape), draws[upper]) / TAILS[upper] - 1).max() < 0.15


@pytest.mark.parametrize("shape", np.float32([0.01, 0.03, 0.1, 0.5, 0.99]))
def test_shapes_below_one(shape):
    """Deterministic: the law of the two words' result, by summing over a grid of the first."""
    ranks = ((np.arange(2**15) + 0.5) * 2**16).astype(np.uint32)
    grid, top = np.r_[ranks, ranks + 2**31], np.uint32(2**32 - 1)
    centre, shift = samplers.gamma_transform(grid, top, np.full(len(grid), shape))
    unboosted = np.log(np.asarray(centre, float)) + np.asarray(shift, float)
    levels = np.linspace(0.002, 0.998, 200)
    points = np.log(special.gammaincinv(float(shape), levels))
    law = np.exp(np.minimum(float(shape) * (points[:, None] - unboosted), 0)).mean(1)
    assert np.abs(law - levels).max() < 5e-5
    # The second word contributes log(U) / shape, as that sum assumed.
    boosted = samplers.gamma_transform(grid[0], grid, np.full(len(grid), shape))[1]
    assert np.abs(np.exp(float(shape) * (np.asarray(boosted, float) - float(shift[0]))) - grid / 2**32).max() < 2e-6


def test_log_ratio_is_accurate_to_two_ulp_where_large_shapes_are_close():
    b = np.float32(1e8)
    a = (b * np.exp(np.r_[-np.geomspace(1e-7, 0.15, 500), np.geomspace(1e-7, 0.15, 500)])).astype("f")
    want = np.log(a.astype(float) / b)
    assert (np.abs(log_ratio(jnp.asarray(a), jnp.asarray(b)) - want) <= 2 * np.spacing(np.abs(want).astype("f"))).all()


def assert_uniform(levels):
    assert stats.kstest(np.asarray(levels, float), "uniform").pvalue > ALARM


@pytest.mark.parametrize("a, b", [(0.05, 0.05), (0.05, 3), (0.5, 0.5), (1, 1), (1, 1e8), (30, 2), (1e8, 1e8)])
def test_beta(a, b):
    size = N if min(a, b) < 1e6 else N // 20  # SciPy is slow there
    logit = np.asarray(samplers.beta_odds(KEY, jnp.full(size, float(a)), jnp.full(size, float(b))).log(), float)
    assert_uniform(
        np.where(logit < 0, special.betainc(a, b, special.expit(logit)), special.betaincc(b, a, special.expit(-logit)))
    )


@pytest.mark.parametrize("shape", [0.05, 0.7, 1, 12, 1e6])
def test_gamma(shape):
    logs = np.asarray(samplers.gamma(KEY, jnp.full(N, float(shape)), jnp.full(N, 3.0 * shape)).log(), float)
    assert_uniform(special.gammainc(shape, 3 * shape * np.exp(logs)))


def test_normal():
    assert_uniform(special.ndtr(samplers.normal(KEY, (10 * N,))))


def test_exponential():
    draws = np.asarray(samplers.exponential(KEY, jnp.full(N, 2.5)), float)
    assert draws.min() > 0
    assert_uniform(-np.expm1(-draws / 2.5))


@pytest.mark.parametrize("mean", [1e-3, 0.5, 9.99, 10.0, 37.5, 1e4, 1e7])
def test_poisson(mean):
    counts = np.asarray(jax.jit(jax.vmap(samplers.poisson, (0, None)))(jax.random.split(KEY, N), mean), float)
    jitter = np.random.default_rng(0).random(N)
    assert_uniform(stats.poisson.cdf(counts - 1, mean) + jitter * stats.poisson.pmf(counts, mean))


def test_poisson_ends_at_impossible_means():
    counts = jax.vmap(samplers.poisson, (None, 0))(KEY, jnp.array([0, -1, jnp.nan, jnp.inf]))
    np.testing.assert_array_equal(counts, [0, np.nan, np.nan, np.nan])


def test_bernoulli():
    draws = samplers.bernoulli(KEY, jnp.tile(jnp.array([0, 0.03, 0.5, 0.8, 1]), (N, 1))).sum(0)
    assert draws[0] == 0 and draws[-1] == N
    for count, p in zip(draws[1:-1], (0.03, 0.5, 0.8), strict=True):
        assert stats.binomtest(int(count), N, p).pvalue > ALARM


@pytest.mark.parametrize("p", [1e-7, 1e-12])
def test_rare_rewards_have_their_true_chance(p):
    """Deterministic: the 64-bit word at which the outcome changes."""
    for factor, happens in ((0.9999, True), (1.0001, False)):
        high, low = np.uint32(divmod(int(p * factor * 2**64), 2**32))
        assert bool(fine_uniform_from(jnp.asarray(high), jnp.asarray(low)) < p) is happens


@pytest.mark.parametrize("least", [0.3, 1.0])
def test_skipping_the_work_for_small_shapes_changes_no_draw(least):
    keys, a = jax.random.split(KEY, 5), jnp.array([[1, 40.0, 2]] * 4 + [[3, least, 1e6]])
    wanted = jax.jit(jax.vmap(lambda key, a: samplers.beta_odds(key, a, a[::-1]).log()))(keys, a)
    found = jax.jit(jax.vmap(lambda key, a: samplers.beta_as(samplers.log_odds, key, a, a[::-1])))(keys, a)
    np.testing.assert_allclose(found, wanted, rtol=1e-5, atol=1e-5)
