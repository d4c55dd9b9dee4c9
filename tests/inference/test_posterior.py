"""Faults that users of other libraries have met, and bad input."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference
import zoo
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

import jaxbandits as jb
from jaxbandits.inference.rows import Rows

KEY = jax.random.key(0)
ONE_SD = special.log_ndtr(-1)
models = jb.models


def test_one_row_of_regression():
    posterior = jb.fit(models.linear_regression, x=[[1.0]], reward=[1.0])
    assert posterior.mean([[1.0]])[0] == pytest.approx(0.5)
    assert (posterior.upper_quantile(ONE_SD, [[1.0]])[0] - 0.5) ** 2 == pytest.approx(0.5, rel=1e-5)


@pytest.mark.parametrize("sd", [0.0, -1.0, np.nan, np.inf])
@pytest.mark.parametrize("fn", [models.gaussian, models.normal_inverse_gamma, models.hybrid_regression])
def test_a_degenerate_prior_is_named(fn, sd):
    with pytest.raises(ValueError, match="prior_sd"):
        jb.fit(jb.Model(fn, prior_sd=sd), num_arms=2, num_features=2)


@pytest.mark.parametrize(
    "fn, bad",
    [
        (models.beta_bernoulli, {"alpha": -1.0}),
        (models.beta_bernoulli, {"beta": [1.0, 0.0]}),
        (models.beta_binomial, {"total_count": 2.5}),
        (models.gaussian, {"noise_sd": [1.0, 0.0]}),
        (models.linear_regression, {"noise_sd": -1.0}),
        (models.gamma_poisson, {"beta": 0}),
        (models.normal_inverse_gamma, {"noise_shape": 0}),
    ],
)
def test_other_impossible_hyperparameters_are_named(fn, bad):
    with pytest.raises(jb.ModelError, match=f"change {next(iter(bad))}"):
        jb.fit(jb.Model(fn, **bad), num_arms=2, num_features=2)


def test_prior_draws_have_the_prior_sd():
    """Fails by chance with probability 6e-5."""
    draws = jb.fit(jb.Model(models.gaussian, prior_sd=0.5), num_arms=1).sample(KEY, 100_000)
    reference.assert_mean(draws[:, 0] ** 2, 0.25)


def test_trials_are_not_counted_as_failures():
    for posterior in (
        jb.fit(jb.Model(models.beta_binomial, total_count=10), arm=0, reward=8, num_arms=1),
        jb.fit(zoo.uniform_prior, arm=[0] * 10, reward=[True] * 8 + [False] * 2, num_arms=1),
    ):
        assert (posterior.alpha[0], posterior.beta[0]) == (9, 3)


def test_a_level_does_not_round_to_one():
    posterior = jb.fit(models.gaussian, num_arms=1)
    assert posterior.upper_quantile(np.log(0.5e-9))[0] == pytest.approx(6.109410, abs=2e-6)
    assert posterior.lower_quantile(np.log(0.5e-9))[0] == pytest.approx(-6.109410, abs=2e-6)


@pytest.mark.parametrize("padding", [-50.0, 50.0, np.nan])
def test_padding_does_not_leak(padding):
    prior = jb.fit(models.gaussian, num_arms=2)
    padded = prior._observe_rows(Rows(jnp.zeros(4, int), None, jnp.full(4, padding)), 0)
    for posterior in (padded, prior.update(arm=[], reward=[])):
        np.testing.assert_array_equal(posterior.upper_quantile(-2.0), prior.upper_quantile(-2.0))


def test_an_all_zero_row_leaves_the_gradient_alone():
    posterior = jb.fit(models.linear_regression, x=[[1.0], [2.0], [0.0]], reward=[1.0, 2.0, 0.0])
    assert jax.grad(posterior.log_density)({"w": jnp.array([0.5])})["w"][0] == pytest.approx(2.0, rel=1e-5)


def test_a_refused_batch_counts_once_when_it_is_corrected():
    posterior, reward = jb.fit(models.gaussian, arm=[0], reward=[1.0], num_arms=2), np.array([1.0, 2.0, np.nan])
    with pytest.raises(ValueError, match=r"reward\[2\] is nan"):
        posterior.update(arm=[0, 1, 1], reward=reward)
    masked = posterior.update(arm=[0, 1, 1], reward=np.ma.masked_invalid(reward))
    corrected = posterior.update(arm=[0, 1, 1], reward=np.nan_to_num(reward, nan=4.0))
    for found, sums, counts in [(posterior, [1, 0], [1, 0]), (masked, [2, 2], [2, 1]), (corrected, [2, 6], [2, 2])]:
        precision = 1 + np.array(counts)
        np.testing.assert_allclose(found.mean(), sums / precision, rtol=1e-6)
        np.testing.assert_allclose(found.upper_quantile(ONE_SD) - found.mean(), precision**-0.5, rtol=1e-5)


@pytest.mark.parametrize(
    "model, data, message",
    [
        (models.beta_bernoulli, {"arm": [0, 7], "reward": [1, 1]}, r"arm\[1\] is 7.*from 0 to 2"),
        (models.beta_bernoulli, {"arm": [-1], "reward": [1]}, r"arm\[0\] is -1"),
        (models.beta_bernoulli, {"arm": [0.5], "reward": [1]}, r"arm\[0\] is 0.5"),
        (models.beta_bernoulli, {"arm": ["a"], "reward": [1]}, "pandas.factorize"),
        (models.beta_bernoulli, {"arm": [0, 1], "reward": [1, 0.5]}, r"reward\[1\] is 0.5.*0 or 1"),
        (models.beta_bernoulli, {"arm": [0, 1], "reward": [1]}, "2 rows and reward has 1"),
        (models.beta_bernoulli, {"reward": [1]}, "pass arm"),
        (models.beta_bernoulli, {"arm": [1]}, "pass reward"),
        (models.beta_bernoulli, {"arm": [1], "x": [[1.0]], "reward": [1]}, "no features"),
        (jb.Model(models.beta_binomial, total_count=[20, 10, 5]), {"arm": [0, 1], "reward": [11, 11]}, r"\[1\].*to 10"),
        (models.gamma_poisson, {"arm": [0], "reward": [-1]}, "whole number from 0"),
        (models.gamma_exponential, {"arm": [0], "reward": [-1]}, "above 0"),
        (models.gaussian, {"arm": [0], "reward": [1e39]}, "finite"),
        (models.normal_inverse_gamma, {"arm": [0, 0], "reward": [1e30, -1e30]}, "rescale"),
        (models.linear_regression, {"reward": [1]}, "takes features"),
        (models.linear_regression, {"x": [[1.0, np.inf]], "reward": [1]}, r"x\[0, 1\] is inf"),
        (models.linear_regression, {"x": [1.0, 2.0], "reward": [1, 2]}, r"must be \[2, 1\]"),
    ],
)
def test_bad_rows_are_named(model, data, message):
    with pytest.raises((ValueError, TypeError), match=message):
        jb.fit(model, num_arms=3, **data)


def test_an_impossible_reward_under_jit_gives_nan_and_not_a_wrong_posterior():
    prior = jb.fit(models.beta_bernoulli, num_arms=2)
    mean = jax.jit(lambda reward: prior.update(arm=0, reward=reward).mean())(0.5)
    np.testing.assert_array_equal(mean, [np.nan, 0.5])


def test_a_shared_context_is_broadcast_or_refused():
    posterior = jb.fit(models.per_arm_regression, arm=[1], x=[[1.0, 0.0]], reward=[2.0], num_arms=2)
    np.testing.assert_allclose(posterior.mean([3.0, 1.0]), [0, 3])
    with pytest.raises(ValueError, match="would tie"):
        jb.fit(models.linear_regression, num_features=2).mean([1.0, 2.0])
    with pytest.raises(ValueError, match=r"must be \[2, 2\]"):
        posterior.mean(np.ones((3, 2)))


def test_a_level_in_place_of_a_log_tail_is_refused():
    with pytest.raises(ValueError, match="log of a tail"):
        jb.fit(models.gaussian, num_arms=2).upper_quantile(0.95)


def test_a_mean_that_does_not_exist_is_infinite():
    assert jb.fit(jb.Model(models.gamma_exponential, alpha=1.0), num_arms=1).mean()[0] == np.inf


def test_a_very_vague_noise_prior_gives_finite_draws():
    model = jb.Model(models.linear_regression, noise_sd=None, noise_shape=1e-3, noise_scale=1e-3)
    assert np.isfinite(jb.fit(model, num_features=3).sample(KEY, 1000, np.ones((2, 3)))).all()


def test_new_data_and_priors_compile_nothing(compilations):
    def work(alpha, count):
        model = jb.Model(models.beta_bernoulli, alpha=alpha)
        posterior = jb.fit(model, arm=[0] * count, reward=[1] * count, num_arms=5)
        return posterior.mean(), posterior.upper_quantile(-alpha), posterior.sample(KEY, 3)

    work(1.0, 20)
    compilations.clear()
    work(2, 9000)
    assert compilations == []


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 40)), max_size=40), st.floats(-30, -0.01))
def test_gamma_poisson_on_any_rows(rows, log_tail):
    arm, reward = np.array(rows, int).reshape(-1, 2).T
    posterior = jb.fit(models.gamma_poisson, arm=arm, reward=reward, num_arms=3)
    law = stats.gamma(1 + np.bincount(arm, reward, 3), scale=1 / (1 + np.bincount(arm, minlength=3)))
    want = law.isf(np.exp(log_tail))
    assert reference.quantile_error(posterior.upper_quantile(log_tail), want, law.mean(), law.std()).max() < 1
