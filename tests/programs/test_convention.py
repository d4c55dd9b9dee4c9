import functools

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro import sample

import jaxbandits as jb


def with_means(body):
    def model(arm, x, num_arms, reward=None):
        body(sample("m", dist.Normal(0, 1).expand([num_arms])), arm, x, reward)

    return model


def observing(likelihood):
    return with_means(lambda m, arm, x, reward: sample("reward", likelihood(m, arm, x, reward), obs=reward))


def located(loc):
    return observing(lambda m, arm, x, reward: dist.Normal(loc(m, arm, x), 1))


def two_observed(m, arm, x, reward):
    sample("extra", dist.Normal(m[0], 1), obs=1.0)
    sample("reward", dist.Normal(m[arm], 1), obs=reward)


def latent_for_each_row(m, arm, x, reward):
    sample("reward", dist.Normal(sample("e", dist.Normal(m[arm], 1)), 1), obs=reward)


def prior_from_data(m, arm, x, reward):
    sample("reward", dist.Normal(m[arm] + sample("b", dist.Normal(reward.mean(), 1)), 1), obs=reward)


def prior_from_row_count(m, arm, x, reward):
    sample("reward", dist.Normal(m[arm] + sample("b", dist.Normal(0, len(x) ** -0.5)), 1), obs=reward)


def counts_as_flags(arm, num_arms, reward=None):
    rate = sample("rate", dist.Gamma(1, 1).expand([num_arms]))
    sample("reward", dist.Poisson(rate[arm]), obs=reward.astype(bool).astype(int))


def no_latent(arm, reward=None):
    sample("reward", dist.Normal(arm, 1), obs=reward)


def three_arms(arm, reward=None):
    sample("reward", dist.Bernoulli(sample("p", dist.Beta(1, 1).expand([3]))[arm]), obs=reward)


def negative_shape(arm, num_arms, reward=None):
    sample("reward", dist.Bernoulli(sample("p", dist.Beta(-1, 3).expand([num_arms]))[arm]), obs=reward)


def transformed(m, arm, x, reward):
    return dist.TransformedDistribution(dist.Normal(m[arm], 1), dist.transforms.ExpTransform())


def plainly(name="reward", obs=lambda reward: reward):
    return with_means(lambda m, arm, x, reward: sample(name, dist.Normal(m[arm], 1), obs=obs(reward)))


BROKEN = [
    (lambda arm, num_arms: None, "no argument `reward`"),
    (lambda num_arms, reward: None, "neither `arm` nor `x`"),
    (lambda arm, n_arms, reward: None, "needs a value for `n_arms`"),
    (plainly(name="y"), 'no site named "reward" .it observes `y`'),
    (plainly(obs=lambda reward: None), "obs=reward"),
    (plainly(obs=jnp.log), "other than `reward` itself"),
    (plainly(obs=lambda reward: jnp.clip(reward, -50, 50)), "other than `reward` itself"),
    (plainly(obs=lambda reward: reward.astype(int)), "other than `reward` itself"),
    (with_means(two_observed), "also observes `extra`"),
    (with_means(latent_for_each_row), "`e` changes with the number of rows"),
    (with_means(prior_from_data), "prior of `b` depends on `reward`"),
    (observing(lambda m, arm, x, reward: dist.Normal(m[arm] + reward / 2, 1)), "on the reward itself"),
    (observing(transformed), "mean_reward"),
    (observing(lambda m, arm, x, reward: dist.Cauchy(m[arm], 1)), "mean_reward"),
    (observing(lambda m, arm, x, reward: dist.Normal(m[arm], 1).to_event(1)), "is a vector"),
    (observing(lambda m, arm, x, reward: dist.Multinomial(5, logits=m[arm][:, None] * m)), "mean_reward"),
    (located(lambda m, arm, x: m[arm][:, None]), r"shape \(5, 1\)"),
    (located(lambda m, arm, x: m), r"shape \(4,\)"),
    (located(lambda m, arm, x: m[0]), "every action would tie"),
    (located(lambda m, arm, x: m[arm] * (x - x.mean(0))[:, 0]), "may not use other rows"),
    (located(lambda m, arm, x: m[arm] + jnp.arange(len(arm))), "may not use other rows"),
    (located(lambda m, arm, x: m[arm] + np.random.default_rng().normal()), "random numbers of its own"),
    (located(lambda m, arm, x: m[arm] + jax.random.normal(numpyro.prng_key())), "asks for a random key"),
    (located(lambda m, arm, x: m[arm] if m[0] > 0 else -m[arm]), "jnp.where"),
    (located(lambda m, arm, x: m[arm] + np.ones(4)[arm]), "jnp.asarray"),
    (located(lambda m, arm, x: m[arm] + jnp.ones(2)[arm]), "length 2 by arm, but there are 4 arms"),
    (located(lambda m, arm, x: m[arm] + 1 / 0), "ZeroDivisionError"),
    (located(lambda m, arm, x: 5e4 + m[arm] * (x - x.mean(0))[:, 0]), "may not use other rows"),
    (with_means(prior_from_row_count), "prior changes with the number of rows"),
    (counts_as_flags, "other than `reward` itself"),
    (no_latent, "no latent site"),
    (three_arms, "length 3 by arm"),
    (negative_shape, "concentration1 of `p` is -1"),
]


@pytest.mark.parametrize("model, message", BROKEN)
def test_a_broken_model_gets_one_sentence(model, message):
    with pytest.raises(jb.ModelError, match=message) as caught:
        jb.explain(model, num_arms=4, num_features=2)
    assert "\n" not in str(caught.value)


def test_mean_reward_makes_up_for_a_missing_mean():
    def body(m, arm, x, reward):
        numpyro.deterministic("mean_reward", jnp.exp(m[arm] + 0.5))
        sample("reward", transformed(m, arm, x, reward), obs=reward)

    assert jb.explain(with_means(body), num_features=2).engine == "exact"


def test_a_prior_whose_mass_is_far_from_the_probe_is_valid():
    def model(arm, num_arms, reward=None):
        top = sample("top", dist.LogNormal(5, 0.1))
        mean = sample("mean", dist.Uniform(60, top).expand([num_arms]))
        sample("reward", dist.Normal(mean[arm], jnp.sqrt(top - 50)), obs=reward)

    assert jb.explain(model).engine == "smc"


def test_explain_needs_no_number_of_features():
    assert jb.explain(jb.models.linear_regression).engine == "exact"


def test_what_is_a_leaf():
    def fn(arm, reward=None, scale=1.0, table=None, width=3, kind="a", sizes=(1, 2)):
        pass

    model = jb.Model(fn, scale=2, table=[1, 2], width=4, kind="b", sizes=(3, 4))
    assert [leaf.tolist() for leaf in jax.tree.leaves(model)] == [2.0, [1, 2]]
    assert dict(model.constants) == {"kind": "b", "sizes": (3, 4), "width": 4}
    assert jb.Model(model, scale=3.0).hyperparameters["width"] == 4


@pytest.mark.parametrize(
    "arguments, message",
    [({"alfa": 1.0}, "it has alpha, beta"), ({"num_arms": 3}, "cannot be bound"), ({"alpha": "1"}, "must be a number")],
)
def test_bad_hyperparameters(arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        jb.Model(jb.models.beta_bernoulli, **arguments)


def test_a_partial_function_is_a_model():
    assert jb.fit(functools.partial(jb.models.beta_bernoulli, alpha=3.0), num_arms=1).mean()[0] == 0.75


@pytest.mark.slow
def test_a_built_in_runs_under_plain_numpyro():
    mcmc = numpyro.infer.MCMC(
        numpyro.infer.NUTS(jb.models.beta_bernoulli), num_warmup=300, num_samples=2000, progress_bar=False
    )
    mcmc.run(jax.random.key(0), arm=jnp.zeros(10, int), num_arms=2, reward=(jnp.arange(10) < 8) * 1.0)
    # Five standard errors of the prior's mean, at an effective sample size of 1,000.
    np.testing.assert_allclose(mcmc.get_samples()["p"].mean(0), [0.75, 0.5], atol=0.046)
