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


def stars(arm, num_arms, reward=None, concentration=1.0):
    with numpyro.plate("arms", num_arms):
        shares = sample("shares", dist.Dirichlet(concentration * jnp.ones(5)))
    numpyro.deterministic("mean_reward", shares[arm] @ jnp.array([1.0, 2, 3, 4, 5]))
    sample("reward", dist.Categorical(shares[arm]), obs=reward)


def stars_by_segment(arm, x, num_arms, reward=None):
    shares = sample("shares", dist.Dirichlet(jnp.array([1.0, 2, 0.5])).expand([num_arms, 2]))[arm, (x[:, 0] > 0) * 1]
    numpyro.deterministic("mean_reward", shares[:, 2] - shares[:, 0])
    sample("reward", dist.Categorical(shares[:, ::-1]), obs=reward)


def segments(arm, x, num_arms, reward=None):
    rate = sample("rate", dist.Beta(jnp.array([[1.0], [2]]), 3).expand([2, num_arms]))
    sample("reward", dist.Bernoulli(rate[(x[:, 0] > 0).astype(int), arm]), obs=reward)


def paired_rates(arm, num_arms, reward=None):
    rate = sample("rate", dist.Beta(2, 2).expand([2]))
    numpyro.deterministic("mean_reward", jnp.array([1.0, 3, 2, 2])[arm] * rate[arm // 2])
    sample("reward", dist.Bernoulli(rate[arm // 2]), obs=reward)


def tries(arm, num_arms, reward=None):
    sample("reward", dist.Geometric(sample("p", dist.Beta(4, 3).expand([num_arms]))[arm]), obs=reward)


def streaks(arm, x, num_arms, reward=None):
    p = sample("p", dist.Beta(3, 5).expand([num_arms]))
    sample("reward", dist.NegativeBinomialProbs(1 + x[:, 0] ** 2, p[arm]), obs=reward)


def varying_trials(arm, x, num_arms, reward=None):
    p = sample("p", dist.Beta(3, 5).expand([num_arms]))
    sample("reward", dist.Binomial((1 + 9 * x[:, 0] ** 2).astype(int), p[arm]), obs=reward)


def exposure(arm, x, num_arms, reward=None):
    rate = sample("rate", dist.Gamma(3, 2).expand([num_arms]))
    sample("reward", dist.Poisson(jnp.exp(x[:, 1]) * rate[arm] / 2), obs=reward)


def gamma_waits(arm, x, num_arms, reward=None):
    rate = sample("rate", dist.Gamma(3, 2).expand([num_arms, 2]))
    sample("reward", dist.Gamma(2.5, 3 * rate[arm, (x[:, 2] > 0) * 1]), obs=reward)


def spend(arm, num_arms, reward=None):
    sample("reward", dist.LogNormal(sample("size", dist.Normal(1, 0.8).expand([num_arms]))[arm], 0.7), obs=reward)


def spend_unknown_noise(arm, num_arms, reward=None):
    with numpyro.plate("arms", num_arms):
        sd = jnp.sqrt(sample("variance", dist.InverseGamma(30, 10)))
        size = sample("size", dist.Normal(1, sd))
    sample("reward", dist.LogNormal(size[arm], sd[arm]), obs=reward)


def logit_normal(x, reward=None):
    w = sample("w", dist.Normal(0, 1).expand([D]))
    numpyro.deterministic("mean_reward", 5 - 2 * jax.nn.sigmoid(x @ w + 1))
    transforms = [dist.transforms.AffineTransform(1.0, 0.5), dist.transforms.SigmoidTransform()]
    sample("reward", dist.TransformedDistribution(dist.Normal(x @ w, 0.6), transforms), obs=reward)


def centred(arm, num_arms, reward=None):
    centre = sample("centre", dist.Normal(1, 2))
    with numpyro.plate("arms", num_arms):
        effect = sample("effect", dist.Normal(centre, 0.3))
    sample("reward", dist.Normal(effect[arm], 1), obs=reward)


def three_levels(arm, num_arms, reward=None):
    sd = jnp.sqrt(sample("variance", dist.InverseGamma(3, 2)))
    group = sample("group", dist.Normal(sample("top", dist.Normal(1, sd)), 2 * sd).expand([2]))
    effect = sample("effect", dist.Normal(0.5 * group[jnp.arange(num_arms) // 2] - 1, sd / 2))
    sample("reward", dist.Normal(effect[arm], sd), obs=reward)


def from_a_neighbour(arm, num_arms, reward=None):
    """Each site has a number for each arm, and a row names only its own arm's, but the prior crosses them."""
    base = sample("base", dist.Normal(jnp.asarray(PER_ARM), 1))
    effect = sample("effect", dist.Normal(base[::-1], 0.5))
    sample("reward", dist.Normal(effect[arm] + base[arm], 1), obs=reward)


def centred_vectors(arm, x, num_arms, reward=None):
    common = sample("common", dist.MultivariateNormal(jnp.ones(D), jnp.asarray(COVARIANCE)))
    w = sample("w", dist.MultivariateNormal(common, jnp.asarray(COVARIANCE) / 3).expand([num_arms]))
    sample("reward", dist.Normal((w[arm] * x).sum(-1), 1), obs=reward)


def random_walk(arm, num_arms, reward=None):
    start, walk = sample("start", dist.Normal(1, 2)), sample("walk", dist.GaussianRandomWalk(0.4, num_arms))
    sample("reward", dist.Normal(start + walk[arm], 1), obs=reward)


def chain(arm, num_arms, reward=None):
    means = [0.0]
    for number in range(num_arms):
        means.append(sample(f"mean {number}", dist.Normal(0.8 * means[-1] + 1, 0.5)))
    sample("reward", dist.Normal(jnp.stack(means[1:])[arm], 1), obs=reward)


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
OWN += [stars, stars_by_segment, segments, paired_rates, tries, streaks, varying_trials, exposure, gamma_waits, spend]
OWN += [spend_unknown_noise, logit_normal, centred, three_levels, from_a_neighbour, centred_vectors, random_walk, chain]
EXACT = BUILT_IN | {fn.__name__: jb.Model(fn) for fn in OWN}
