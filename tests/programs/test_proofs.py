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


def hierarchical_normal(arm, num_arms, reward=None):
    m = sample("m", dist.Normal(sample("centre", dist.Normal(0, 1)), 1).expand([num_arms]))
    sample("reward", dist.Normal(m[arm], 1), obs=reward)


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
    "p of paired arms": (beta(lambda p, arm: p[arm // 2]), "smc"),
    "p of the next arm": (beta(lambda p, arm: p[(arm + 1) % 4]), "smc"),
    "p reversed": (beta(lambda p, arm: p[::-1][arm]), "smc"),
    "p sorted": (beta(lambda p, arm: jnp.sort(p)[arm]), "smc"),
    "p normalised": (beta(lambda p, arm: (p / p.sum())[arm]), "smc"),
    "p as logits": (arms(lambda: dist.Beta(2, 2), lambda p, arm: dist.Bernoulli(logits=p[arm])), "grid"),
    "logit-normal": (arms(lambda: dist.Normal(0, 1), lambda m, arm: bernoulli(jax.nn.sigmoid(m), arm)), "grid"),
    "narrower uniform": (arms(lambda: dist.Uniform(0, 0.999), bernoulli), "grid"),
    "Kumaraswamy": (arms(lambda: dist.Kumaraswamy(2, 2), bernoulli), "grid"),
    "prior subclass": (arms(lambda: MyBeta(2, 2), bernoulli), "grid"),
    "likelihood subclass": (arms(lambda: dist.Normal(0, 1), lambda m, arm: MyNormal(m[arm], 1)), "grid"),
    "nonlinear value": (arms(lambda: dist.Beta(2, 2), bernoulli, jnp.sqrt), "grid"),
    "masked prior": (arms(lambda: dist.Beta(2, 2).mask(False), bernoulli), "none"),
    "masked reward": (within(lambda arm: handlers.mask(mask=arm > 0)), "smc"),
    "tempered reward": (within(lambda arm: handlers.scale(scale=0.5)), "smc"),
    "latent named arm": (latent_named_arm, "grid"),
    "factor": (with_factor, "none"),
    "param": (with_param, "none"),
    "hierarchical Beta": (hierarchical_beta, "smc"),
    "hierarchical Normal": (hierarchical_normal, "smc"),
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
        ("hierarchical Normal", "hierarchical: its loc depends on `centre`"),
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
