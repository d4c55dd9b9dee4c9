"""Conjugate models as users write them, beside the built-in ones."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro import sample

import jaxbandits as jb

K, D = 4, 3
COVARIANCE = np.array([[2.0, 0.6, -0.3], [0.6, 1.0, 0.2], [-0.3, 0.2, 0.5]])
PER_ARM = np.array([0.5, 1.0, 2.0, 3.0])


def uniform_prior(arm, num_arms, reward=None):
    p = sample("p", dist.Uniform(0, 1).expand([num_arms]))
    with numpyro.plate("rows", len(arm)):
        sample("reward", dist.Bernoulli(p[arm]), obs=reward)


def vector_prior(arm, num_arms, reward=None):
    p = sample("p", dist.Beta(jnp.asarray(PER_ARM), jnp.ones(num_arms)).to_event(1))
    sample("reward", dist.Bernoulli(probs=jnp.take(p, arm)), obs=reward.astype(int))


def sample_shape(arm, num_arms, reward=None):
    p = sample("p", dist.Uniform(jnp.zeros(()), 1.0), sample_shape=(num_arms,))
    sample("reward", dist.Binomial(7, numpyro.deterministic("q", p[..., arm])), obs=reward)


def priced(arm, num_arms, reward=None):
    p = sample("p", dist.Beta(2, 3).expand([num_arms]))
    numpyro.deterministic("mean_reward", jnp.array([10.0, -4, 2, 0])[arm] * p[arm] + 1)
    sample("reward", dist.Bernoulli(p[arm]), obs=reward)


def exponential_prior(arm, num_arms, reward=None):
    rate = sample("rate", dist.Exponential(0.5).expand([num_arms]))
    sample("reward", dist.Poisson(rate[arm]), obs=reward)


def shortest_wait(arm, num_arms, reward=None):
    rate = sample("rate", dist.Gamma(3, 2).expand([num_arms]))
    numpyro.deterministic("mean_reward", -1 / rate[arm])
    sample("reward", dist.Exponential(rate[arm]), obs=reward)


def normal_gamma(arm, num_arms, reward=None):
    with numpyro.plate("arms", num_arms):
        precision = sample("precision", dist.Gamma(2, 3))
        mean = sample("mean", dist.Normal(1, 1 / jnp.sqrt(0.3 * precision)))
    sample("reward", dist.Normal(mean[arm], precision[arm] ** -0.5), obs=reward)


def pooled_variance(arm, num_arms, reward=None):
    variance = sample("variance", dist.InverseGamma(3, 2))
    mean = sample("mean", dist.Normal(0, jnp.sqrt(variance / 0.1)).expand([num_arms]))
    sample("reward", dist.Normal(mean[arm], jnp.sqrt(variance * jnp.asarray(PER_ARM)[arm])), obs=reward)


def intercepts(arm, x, num_arms, reward=None):
    b = sample("b", dist.Normal(0.5, 2).expand([num_arms]))
    w = sample("w", dist.Normal(0, 1).expand([x.shape[1]]))
    sample("reward", dist.Normal(b[arm] + x @ w - 3, 0.7), obs=reward)


def basis(x, reward=None):
    level, w = sample("level", dist.Normal(0, 3)), sample("w", dist.Normal(jnp.zeros(2 * D), 1))
    features = jnp.concatenate([jnp.sin(x), x**2], -1)
    sample("reward", dist.Normal(level + features @ w / 2, jnp.exp(0.2 * x[:, 0])), obs=reward)


def transposed(arm, x, num_arms, reward=None):
    w = sample("w", dist.Normal(0, jnp.asarray(PER_ARM)).expand([D, num_arms]))
    sample("reward", dist.Normal(jnp.einsum("nd,dn->n", x, w[:, arm]), 1), obs=reward)


def scored_then_picked(arm, x, num_arms, reward=None):
    w = sample("w", dist.Normal(0, 1).expand([num_arms, D]))
    sample("reward", dist.Normal(jnp.take_along_axis(x @ w.T, arm[:, None], 1)[:, 0], 1), obs=reward)


def columns(arm, x, num_arms, reward=None):
    w = sample("w", dist.Normal(0, 1).expand([num_arms, 2]))
    sample("reward", dist.Normal(w[arm, 0] + w[arm, 1] * x[:, 2], 1), obs=reward)


def correlated_weights(x, reward=None):
    w = sample("w", dist.MultivariateNormal(jnp.array([1.0, 0, -1]), jnp.asarray(COVARIANCE)))
    sample("reward", dist.Normal(x @ w, 0.5), obs=reward)


def correlated_weights_unknown_noise(x, reward=None):
    variance = sample("variance", dist.InverseGamma(3, 2))
    w = sample("w", dist.MultivariateNormal(jnp.ones(D), variance * COVARIANCE))
    sample("reward", dist.Normal(x @ w, jnp.sqrt(variance)), obs=reward)


def correlated_per_arm(arm, x, num_arms, reward=None):
    with numpyro.plate("arms", num_arms):
        sd = jnp.sqrt(sample("variance", dist.InverseGamma(3, 2)))
        w = sample("w", dist.MultivariateNormal(0.5, scale_tril=sd[:, None, None] * np.linalg.cholesky(COVARIANCE)))
    sample("reward", dist.Normal((w[arm] * x).sum(-1), sd[arm]), obs=reward)


def correlated_arms(arm, num_arms, reward=None):
    mean = sample("mean", dist.MultivariateNormal(jnp.zeros(num_arms), 0.8 + 0.2 * jnp.eye(num_arms)))
    sample("reward", dist.Normal(mean[arm], 1), obs=reward)


def paired_arms(arm, num_arms, reward=None):
    with numpyro.plate("arms", num_arms):
        mean = sample("mean", dist.Normal(0, 1))
    sample("reward", dist.Normal(mean[arm // 2], 1), obs=reward)


def centred_arms(arm, num_arms, reward=None):
    with numpyro.plate("arms", num_arms):
        mean = sample("mean", dist.Normal(0, 1))
    sample("reward", dist.Normal((mean - mean.mean())[arm], 1), obs=reward)


def one_hot(arm, num_arms, reward=None):
    mean = sample("mean", dist.Normal(0, 1).expand([num_arms]))
    sample("reward", dist.Normal(jax.nn.one_hot(arm, num_arms) @ mean, 1), obs=reward)


def precision_matrix(x, reward=None):
    precision = sample("precision", dist.Gamma(3, 2))
    w = sample("w", dist.MultivariateNormal(jnp.zeros(D), precision_matrix=precision * COVARIANCE))
    sample("reward", dist.Normal(x @ w, precision**-0.5), obs=reward)


def reference_coded(arm, num_arms, reward=None):
    base, lift = sample("base", dist.Normal(0, 1)), sample("lift", dist.Normal(0, 1).expand([num_arms - 1]))
    sample("reward", dist.Normal(base + jnp.zeros(num_arms).at[1:].set(lift)[arm], 1), obs=reward)


def guarded_log(x, reward=None):
    w = sample("w", dist.Normal(0, 1).expand([D]))
    sample("reward", dist.Normal(jnp.where(x > 0, w * jnp.log(x), 0).sum(-1), 1), obs=reward)


models = jb.models
UNKNOWN = {"noise_sd": None, "noise_shape": 3.0, "noise_scale": 2.0}
BUILT_IN = {
    "beta_bernoulli": jb.Model(models.beta_bernoulli, alpha=PER_ARM, beta=2.0),
    "beta_binomial": jb.Model(models.beta_binomial, total_count=[3, 5, 8, 20], alpha=2.0),
    "gaussian": jb.Model(models.gaussian, prior_mean=1.0, prior_sd=2.0, noise_sd=PER_ARM),
    "normal_inverse_gamma": jb.Model(models.normal_inverse_gamma, prior_mean=PER_ARM, prior_sd=2.0, noise_shape=3.0),
    "gamma_poisson": jb.Model(models.gamma_poisson, alpha=3.0, beta=0.5),
    "gamma_exponential": jb.Model(models.gamma_exponential, alpha=5.0, beta=PER_ARM),
    "shared": jb.Model(models.linear_regression, prior_mean=0.3, prior_sd=[1.0, 2, 3], noise_sd=0.5),
    "shared_unknown": jb.Model(models.linear_regression, prior_sd=2.0, **UNKNOWN),
    "per_arm": jb.Model(models.per_arm_regression, prior_mean=-0.2, noise_sd=PER_ARM),
    "per_arm_unknown": jb.Model(models.per_arm_regression, prior_sd=2.0, **UNKNOWN),
    "hybrid": jb.Model(models.hybrid_regression, arm_sd=0.5, noise_sd=0.7),
    "hybrid_unknown": jb.Model(models.hybrid_regression, prior_mean=0.4, **UNKNOWN),
}
OWN = [uniform_prior, vector_prior, sample_shape, priced, exponential_prior, shortest_wait, normal_gamma]
OWN += [pooled_variance, intercepts, basis, transposed, scored_then_picked, columns, correlated_weights]
OWN += [correlated_weights_unknown_noise, correlated_per_arm, correlated_arms, paired_arms, centred_arms, one_hot]
OWN += [precision_matrix, reference_coded, guarded_log]
EXACT = BUILT_IN | {fn.__name__: jb.Model(fn) for fn in OWN}
