"""Near misses must not be taken for conjugate, nor coupled arms for independent."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
import zoo
from numpyro import handlers, sample

import jaxbandits as jb
from jaxbandits._programs.program import read_program


def arms(prior, likelihood, value=None):
    def model(arm, num_arms, reward=None):
        with numpyro.plate("arms", num_arms):
            latent = sample("latent", prior())
        if value is not None:
            numpyro.deterministic("mean_reward", value(latent[arm]))
        sample("reward", likelihood(latent, arm), obs=reward)

    return model


def beta(probs):
    return arms(lambda: dist.Beta(2, 2), lambda p, arm: dist.Bernoulli(probs(p, arm)))


def normal(loc, scale=lambda m, arm: 1.0):
    return arms(lambda: dist.Normal(0, 1), lambda m, arm: dist.Normal(loc(m, arm), scale(m, arm)))


def unknown_noise(prior_sd, noise_sd, prior=lambda: dist.InverseGamma(2, 2), mean=lambda v: 0.0):
    def model(arm, num_arms, reward=None):
        with numpyro.plate("arms", num_arms):
            v = sample("v", prior())
            m = sample("m", dist.Normal(mean(v), prior_sd(v)))
        sample("reward", dist.Normal(m[arm], noise_sd(v, arm)), obs=reward)

    return model


def pulled(latent, arm):
    return latent[arm]


def root(v, arm):
    return jnp.sqrt(v[arm])


def bernoulli(p, arm):
    return dist.Bernoulli(p[arm])


class MyBeta(dist.Beta):
    def log_prob(self, value):
        return 2 * super().log_prob(value)


class MyNormal(dist.Normal):
    pass


@jax.custom_jvp
def looks_linear(x):
    return 2 * x


looks_linear.defjvp(lambda primals, tangents: (2 * primals[0], tangents[0]))


def hierarchical_beta(arm, num_arms, reward=None):
    size = sample("size", dist.Gamma(2, 1))
    p = sample("p", dist.Beta(size, size).expand([num_arms]))
    sample("reward", dist.Bernoulli(p[arm]), obs=reward)


def hierarchy(prior, likelihood=lambda m, arm, x, top: dist.Normal(m[arm], 1), top=lambda: dist.Normal(0, 1)):
    def model(arm, x, num_arms, reward=None):
        shared = sample("top", top())
        m = sample("m", prior(shared).expand([num_arms]))
        sample("reward", likelihood(m, arm, x, shared), obs=reward)

    return model


def spread(likelihood, top=lambda: dist.HalfNormal(1)):
    return hierarchy(lambda top: dist.Normal(0, top.sum()), likelihood, top)


def categorical(probs, prior=lambda: dist.Dirichlet(jnp.ones(3))):
    return arms(prior, lambda p, arm: dist.Categorical(probs(p, arm)), lambda p: p[..., 0])


def poisson(rate):
    return arms(lambda: dist.Gamma(2, 1), lambda r, arm: dist.Poisson(rate(r, arm)))


def shifted(m, arm):
    return dist.TransformedDistribution(dist.Normal(m[arm], 1), dist.transforms.AffineTransform(0, jnp.exp(m[arm])))


def logits(fn):
    return lambda m, arm, x, top: dist.Bernoulli(logits=fn(m, arm, x))


def with_factor(arm, num_arms, reward=None):
    p = sample("p", dist.Beta(1, 1).expand([num_arms]))
    numpyro.factor("penalty", -p.sum())
    sample("reward", dist.Bernoulli(p[arm]), obs=reward)


def with_param(arm, num_arms, reward=None):
    p = sample("p", dist.Beta(numpyro.param("a", 2.0), 1).expand([num_arms]))
    sample("reward", dist.Bernoulli(p[arm]), obs=reward)


def within(handler):
    def model(arm, num_arms, reward=None):
        p = sample("p", dist.Beta(1, 1).expand([num_arms]))
        with handler(arm):
            sample("reward", dist.Bernoulli(p[arm]), obs=reward)

    return model


def product(arm, x, num_arms, reward=None):
    gain, w = sample("gain", dist.Normal(0, 1).expand([num_arms])), sample("w", dist.Normal(0, 1).expand([2]))
    sample("reward", dist.Normal(gain[arm] * (x @ w), 1), obs=reward)


def shared_weights_own_noise(arm, x, num_arms, reward=None):
    sd = jnp.sqrt(sample("v", dist.InverseGamma(2, 2).expand([num_arms])))
    w = sample("w", dist.Normal(0, sd[0]).expand([2]))
    sample("reward", dist.Normal(x @ w, sd[arm]), obs=reward)


def latent_named_arm(arm, num_arms, reward=None):
    effect = sample("arm", dist.Normal(0, 1).expand([num_arms]))
    sample("reward", dist.Normal(jnp.where(effect < 0, 0.0, effect)[arm], 1), obs=reward)


def calls_back(m, arm):
    return m[arm] + jax.pure_callback(lambda: np.float32(0), jax.ShapeDtypeStruct((), "float32"))


# Each with the engine that suits it: "grid" also says that the arms are independent.
NEAR_MISSES = {
    "0.999 p": (beta(lambda p, arm: 0.999 * p[arm]), "grid"),
    "1 - p": (beta(lambda p, arm: 1 - p[arm]), "grid"),
    "p squared": (beta(lambda p, arm: p[arm] ** 2), "grid"),
    "p clipped": (beta(lambda p, arm: jnp.clip(p, 1e-6, 1 - 1e-6)[arm]), "grid"),
    "p for all but one arm": (beta(lambda p, arm: jnp.where(arm == 3, 0.5, p[arm])), "grid"),
    "p in half precision": (beta(lambda p, arm: p[arm].astype("float16").astype(float)), "grid"),
    "p sorted": (beta(lambda p, arm: jnp.sort(p)[arm]), "smc"),
    "p normalised": (beta(lambda p, arm: (p / p.sum())[arm]), "smc"),
    "p as logits": (arms(lambda: dist.Beta(2, 2), lambda p, arm: dist.Bernoulli(logits=p[arm])), "grid"),
    "logit-normal": (arms(lambda: dist.Normal(0, 1), lambda m, arm: bernoulli(jax.nn.sigmoid(m), arm)), "grid"),
    "narrower uniform": (arms(lambda: dist.Uniform(0, 0.999), bernoulli), "grid"),
    "Kumaraswamy": (arms(lambda: dist.Kumaraswamy(2, 2), bernoulli), "grid"),
    "prior subclass": (arms(lambda: MyBeta(2, 2), bernoulli), "grid"),
    "likelihood subclass": (arms(lambda: dist.Normal(0, 1), lambda m, arm: MyNormal(m[arm], 1)), "grid"),
    "masked prior": (arms(lambda: dist.Beta(2, 2).mask(False), bernoulli), "none"),
    "masked reward": (within(lambda arm: handlers.mask(mask=arm > 0)), "smc"),
    "tempered reward": (within(lambda arm: handlers.scale(scale=0.5)), "smc"),
    "latent named arm": (latent_named_arm, "grid"),
    "factor": (with_factor, "none"),
    "param": (with_param, "none"),
    "hierarchical Beta": (hierarchical_beta, "quadrature"),
    "rate plus a floor": (arms(lambda: dist.Gamma(2, 1), lambda r, arm: dist.Poisson(r[arm] + 1e-6)), "grid"),
    "Gamma on the mean": (arms(lambda: dist.Gamma(2, 1), lambda r, arm: dist.Exponential(1 / r[arm])), "grid"),
    "inverse Gamma rate": (arms(lambda: dist.InverseGamma(2, 1), lambda r, arm: dist.Poisson(r[arm])), "grid"),
    "Beta rate": (arms(lambda: dist.Beta(2, 1), lambda r, arm: dist.Poisson(r[arm])), "grid"),
    "mean clipped far out": (normal(lambda m, arm: jnp.clip(m[arm], -50, 50)), "grid"),
    "mean nearly linear": (normal(lambda m, arm: m[arm] + 1e-9 * m[arm] ** 2), "grid"),
    "mean chosen by itself": (normal(lambda m, arm: jnp.where(m[arm] > -99, m[arm], 0)), "grid"),
    "mean rounded": (normal(lambda m, arm: m[arm].astype(int).astype(float)), "grid"),
    "mean through relu": (normal(lambda m, arm: jax.nn.relu(m + 99)[arm]), "grid"),
    "stopped gradient": (normal(lambda m, arm: jax.lax.stop_gradient(m[arm])), "grid"),
    "custom derivative": (normal(lambda m, arm: looks_linear(m[arm])), "grid"),
    "mean less the best": (normal(lambda m, arm: m[arm] - m.max()), "smc"),
    "callback": (normal(calls_back), "none"),
    "noise grows with the mean": (normal(pulled, lambda m, arm: 1 + 1e-6 * abs(m[arm])), "grid"),
    "Student reward": (arms(lambda: dist.Normal(0, 1), lambda m, arm: dist.StudentT(1e6, m[arm])), "grid"),
    "Laplace prior": (arms(lambda: dist.Laplace(0, 1), lambda m, arm: dist.Normal(m[arm])), "grid"),
    "truncated prior": (arms(lambda: dist.TruncatedNormal(low=-99), lambda m, arm: dist.Normal(m[arm])), "grid"),
    "semi-conjugate": (unknown_noise(lambda v: 1.0, root), "grid"),
    "variance as sd": (unknown_noise(lambda v: v, pulled), "grid"),
    "variance with jitter": (unknown_noise(jnp.sqrt, lambda v, arm: jnp.sqrt(v[arm] + 1e-9)), "grid"),
    "Gamma variance": (unknown_noise(jnp.sqrt, root, prior=lambda: dist.Gamma(2, 2)), "grid"),
    "prior mean from the variance": (unknown_noise(jnp.sqrt, root, mean=jnp.sqrt), "grid"),
    "another arm's variance": (unknown_noise(lambda v: jnp.sqrt(v[::-1]), root), "smc"),
    "pooled variances": (unknown_noise(jnp.sqrt, lambda v, arm: jnp.sqrt(v.mean())), "smc"),
    "product of weights": (product, "smc"),
    "shared weights, own noise": (shared_weights_own_noise, "smc"),
    "p of two cells": (beta(lambda p, arm: (p[arm] + p[0]) / 2), "smc"),
    "p of the larger cell": (beta(lambda p, arm: p[jnp.where(p[0] > p[1], arm, 1)]), "smc"),
    "p with a fill": (beta(lambda p, arm: p.at[arm + 1].get(mode="fill", fill_value=0.5)), "smc"),
    "rates of two cells": (poisson(lambda r, arm: r[arm] + r[0]), "smc"),
    "root of a rate": (poisson(lambda r, arm: 2 * jnp.sqrt(r[arm])), "grid"),
    "latent size": (arms(lambda: dist.Beta(2, 2), lambda p, a: dist.NegativeBinomialProbs(1 / p[a], p[a])), "grid"),
    "latent shape": (arms(lambda: dist.Gamma(2, 2), lambda r, a: dist.Gamma(r[a], r[a])), "grid"),
    "smoothed shares": (categorical(lambda p, arm: 0.97 * p[arm] + 0.01), "grid"),
    "softmax of normals": (
        categorical(lambda p, a: jax.nn.softmax(p[a]), lambda: dist.Normal(jnp.zeros(2)).to_event()),
        "grid",
    ),
    "latent transform": (arms(lambda: dist.Normal(0, 1), shifted, lambda m: m), "grid"),
    "log-normal about a log": (arms(lambda: dist.Gamma(2, 1), lambda r, a: dist.LogNormal(jnp.log(r[a]))), "grid"),
    "centred on a square": (hierarchy(lambda top: dist.Normal(top**2, 1)), "quadrature"),
    "centred on a Student": (hierarchy(lambda top: dist.Normal(top, 1), top=lambda: dist.StudentT(4)), "quadrature"),
    "unknown spread": (spread(logits(lambda m, arm, x: m[arm])), "quadrature"),
    "three spreads": (spread(logits(lambda m, arm, x: m[arm]), lambda: dist.HalfNormal(jnp.ones(3))), "quadrature"),
    "five spreads": (spread(logits(lambda m, arm, x: m[arm]), lambda: dist.HalfNormal(jnp.ones(5))), "smc"),
    "hierarchy with features": (spread(logits(lambda m, arm, x: m[arm] * x[:, 0])), "smc"),
    "hierarchy less its mean": (spread(logits(lambda m, arm, x: m[arm] - m.mean())), "smc"),
    "hierarchy cubed": (spread(logits(lambda m, arm, x: m[arm] ** 3)), "smc"),
    "hierarchy with a lapse": (spread(lambda m, arm, *_: dist.Bernoulli(0.9 * jax.nn.sigmoid(m[arm]))), "smc"),
    "hierarchy with an exposure": (spread(lambda m, a, x, _: dist.Poisson(x[:, 0] * jnp.exp(m[a]))), "quadrature"),
    "hierarchy with a slope": (
        spread(lambda m, a, x, top: dist.Poisson(jnp.exp(x[:, 0] * top) * jnp.exp(m[a]))),
        "smc",
    ),
    "hierarchy with a floor": (spread(lambda m, arm, *_: dist.Poisson(1 + jnp.exp(m[arm]))), "smc"),
    "hierarchy of noises": (spread(lambda m, arm, *_: dist.Normal(m[arm], jnp.exp(m[arm]))), "smc"),
    "hierarchy of Students": (hierarchy(lambda top: dist.StudentT(4, top)), "smc"),
}


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_near_misses(name):
    model, engine = NEAR_MISSES[name]
    found = jb.explain(model, num_arms=4, num_features=2)
    assert found.engine == engine, found.reason
    with pytest.raises(jb.ModelError, match="no exact posterior"):
        jb.fit(model, num_arms=4, num_features=2, inference=jb.inference.Exact())


@pytest.mark.parametrize(
    "model",
    [beta(pulled), normal(pulled), normal(lambda m, arm: 0.999 * m[arm] + 1), unknown_noise(jnp.sqrt, root)],
)
def test_the_models_that_they_miss_are_exact(model):
    found = jb.explain(model, num_arms=4)
    assert (found.engine, found.independent_arms) == ("exact", True)


@pytest.mark.parametrize(
    "name, words",
    [
        ("0.999 p", "probs is not a latent itself"),
        ("hierarchy with features", "Quadrature does not apply: the reward's logits depends on `x`"),
        ("five spreads", "5 numbers beside `m`"),
        ("prior subclass", "user-defined MyBeta"),
        ("masked reward", "`reward` is masked"),
        ("product of weights", "a product of latents"),
        ("semi-conjugate", "not proportional to the noise sd"),
    ],
)
def test_the_reason_names_what_blocked_the_proof(name, words):
    found = jb.explain(NEAR_MISSES[name][0], num_arms=4, num_features=2)
    assert words in found.reason and found.reason in str(found)


@pytest.mark.parametrize(
    "name, independent",
    [
        *[(name, True) for name in ("transposed", "scored_then_picked", "columns", "correlated_per_arm")],
        *[(name, False) for name in ("paired_arms", "centred_arms", "correlated_arms", "pooled_variance", "hybrid")],
    ],
)
def test_independence(name, independent):
    assert jb.explain(zoo.EXACT[name], num_arms=zoo.K, num_features=zoo.D).independent_arms is independent


@pytest.mark.parametrize(
    "prior, value, kind",
    [
        (dist.Beta(2, 2), lambda p: 1 / (1 / p - 1), "curve"),
        (dist.Beta(2, 2), lambda p: -((p + 1) ** 2), "curve"),
        (dist.Beta(2, 2), lambda p: (p - 0.5) ** 2, "any"),
        (dist.Beta(2, 2), lambda p: 1 / (p - 0.5), "any"),
        (dist.Beta(2, 2), lambda p: p * (1 - p), "any"),
        (dist.Beta(2, 2), lambda p: (p > 0.5) * 1.0, "any"),
        (dist.Normal(), lambda m: jnp.exp(m**3) ** -2, "curve"),
        (dist.Normal(), jnp.abs, "any"),
        (dist.Normal(), lambda m: 1 / m, "any"),
        (dist.Normal(), lambda m: jnp.sin(jnp.exp(m)), "any"),
    ],
)
def test_only_a_monotone_value_is_taken_for_one(prior, value, kind):
    law = dist.Bernoulli if isinstance(prior, dist.Beta) else dist.Normal
    assert read_program(arms(lambda: prior, lambda m, arm: law(m[arm]), value), 4, None).proof.form.value == kind


def test_as_many_features_as_arms():
    def model(arm, x, num_arms, reward=None):
        w = sample("w", dist.Normal(0, 1).expand([3, num_arms]))
        sample("reward", dist.Normal((w.T[arm] * x).sum(-1), 1), obs=reward)

    posterior = jb.fit(model, arm=[2], x=[[1.0, 0, 0]], reward=[2.0], num_arms=3)
    np.testing.assert_allclose(posterior.mean([1.0, 5, 7]), [0, 0, 1])
    assert not jb.explain(jb.models.linear_regression, num_arms=3, num_features=3).independent_arms


def test_three_parameters_an_arm_are_too_many_for_a_grid():
    def model(arm, num_arms, reward=None):
        v = sample("v", dist.Gamma(3, 1).expand([num_arms, 3]))
        sample("reward", dist.StudentT(1 + v[arm, 0], v[arm, 1], v[arm, 2]), obs=reward)

    found = jb.explain(model)
    assert (found.engine, found.independent_arms) == ("smc", True)
