"""Values that are any function of an exact posterior's latents, against SciPy and NumPy's own samplers."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
import zoo
from hypothesis import given
from hypothesis import strategies as st
from marks import slow_but
from numpyro import sample
from scipy import stats
from zoo import K

import jaxbandits as jb
from jaxbandits._numerics.saddlepoint import LEAST_CONCENTRATION, dirichlet_quantile

SCORES = np.array([-3.72, -1, 0, 1, 2.3, 3.72])
SIZE = 4_000_000
ARM = np.repeat([0, 1, 2], [300, 12, 1])


def valued(prior, likelihood, value):
    def model(arm, num_arms, reward=None):
        latent = sample("latent", prior.expand([num_arms]))
        numpyro.deterministic("mean_reward", value(jnp, latent, arm))
        sample("reward", likelihood(latent[arm]), obs=reward)

    return model


def counts(weights=None, cells=ARM):
    return np.bincount(cells, weights, K)


def of_beta(value):
    def case(rng):
        y = rng.binomial(1, 0.3, len(ARM))
        draws = rng.beta(2 + counts(y), 3 + counts(1 - y), (SIZE, K))
        return valued(dist.Beta(2, 3), dist.Bernoulli, value), y, None, None, value(np, draws.T, np.arange(K))

    return case


def of_normal(value):
    def case(rng):
        y, precision = rng.normal(0.5, 1, len(ARM)), 1 + counts()
        draws = rng.normal(counts(y) / precision, precision**-0.5, (SIZE, K))
        return valued(dist.Normal(), dist.Normal, value), y, None, None, value(np, draws.T, np.arange(K))

    return case


def of_dirichlet(concentration, value):
    def case(rng):
        y = rng.choice(4, len(ARM), p=[0.5, 0.3, 0.2, 0])
        draws = np.stack(
            [rng.dirichlet(concentration + np.bincount(y[arm == ARM], None, 4), SIZE) for arm in range(K)], 1
        )
        model = valued(dist.Dirichlet(np.full(4, concentration)), dist.Categorical, value)
        return model, y, None, None, value(np, draws.swapaxes(0, 1), np.arange(K))

    return case


def tries(rng):
    y = rng.geometric(0.4, len(ARM)) - 1
    return zoo.tries, y, None, None, 1 / rng.beta(4 + counts(), 3 + counts(y), (SIZE, K)).T - 1


def spend(rng):
    y, precision = rng.normal(1.5, 0.7, len(ARM)), 0.8**-2 + counts() / 0.49
    draws = rng.normal((0.8**-2 + counts(y) / 0.49) / precision, precision**-0.5, (SIZE, K))
    return zoo.spend, np.exp(y), None, None, np.exp(draws.T + 0.49 / 2)


def spend_unknown_noise(rng):
    y, weight = rng.normal(1.5, 0.7, len(ARM)), 1 + counts()
    mean = (1 + counts(y)) / weight
    variance = (10 + (counts(y**2) + 1 - weight * mean**2) / 2) / rng.gamma(30 + counts() / 2, size=(SIZE, K))
    draws = rng.normal(mean, np.sqrt(variance / weight)) + variance / 2
    return zoo.spend_unknown_noise, np.exp(y), None, None, np.exp(draws.T)


def logit_normal(rng):
    x, actions, y = rng.normal(size=(len(ARM), 3)) / 9, rng.normal(size=(K, 3)), rng.normal(size=len(ARM))
    covariance = np.linalg.inv(np.eye(3) + x.T @ x / 0.36)
    w = rng.multivariate_normal(covariance @ x.T @ y / 0.36, covariance, SIZE)
    return zoo.logit_normal, 1 / (1 + np.exp(-1 - y / 2)), x, actions, 5 - 2 / (1 + np.exp(-actions @ w.T - 1))


def gamma_waits(rng):
    x, y = rng.normal(size=(len(ARM), 3)), rng.gamma(2.5, 0.2, len(ARM))
    actions, mine = np.outer([1, -1, 1, -1], np.ones(3)), (x[:, 2] > 0) == (ARM != 1)
    rate = rng.gamma(3 + 2.5 * counts(mine), 1 / (2 + 3 * counts(y * mine)), (SIZE, K))
    return zoo.gamma_waits, y, x, actions, 2.5 / (3 * rate.T)


def paired_rates(rng):
    y = rng.binomial(1, 0.3, len(ARM))
    rate = rng.beta(2 + counts(y, ARM // 2), 2 + counts(1 - y, ARM // 2), (SIZE, K))
    return zoo.paired_rates, y, None, None, np.array([[1], [3], [2], [2]]) * rate.T[[0, 0, 1, 1]]


def centred(rng):
    y = rng.normal(size=len(ARM))
    prior = np.linalg.inv(4 + 0.09 * np.eye(K))
    covariance = np.linalg.inv(prior + np.diag(counts()))
    draws = rng.multivariate_normal(covariance @ (prior.sum(1) + counts(y)), covariance, SIZE)
    return zoo.centred, y, None, None, draws.T


def rating(xp, shares, arm):
    return shares[arm] @ xp.array([1.0, 2, 3, 5])


CASES = {
    "falling": of_beta(lambda xp, p, arm: -xp.sqrt(p[arm])),
    "odds": of_beta(lambda xp, p, arm: xp.log(p[arm]) - xp.log(1 - p[arm])),
    "near a target": of_beta(lambda xp, p, arm: -((p[arm] - 0.3) ** 2)),
    "lead over the rest": of_beta(lambda xp, p, arm: p[arm] - p.mean(0)),
    "square across zero": of_normal(lambda xp, m, arm: m[arm] ** 2),
    "capped": of_normal(lambda xp, m, arm: xp.tanh(xp.minimum(m[arm], 0.9))),
    "rating": of_dirichlet(1.0, rating),
    "rating under Jeffreys' prior": of_dirichlet(0.5, rating),
    "rating under a sparse prior": of_dirichlet(0.1, rating),
    "concentration of ratings": of_dirichlet(1.0, lambda xp, shares, arm: (shares[arm] ** 2).sum(-1)),
} | {
    case.__name__: case
    for case in (tries, spend, spend_unknown_noise, logit_normal, gamma_waits, paired_rates, centred)
}


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(
            name, marks=pytest.mark.integration if name in ("rating", "spend", "near a target") else pytest.mark.slow
        )
        for name in CASES
    ],
)
def test_means_quantiles_draws_and_spreads(name):
    """Each limit is four or more standard errors of the reference, so a case fails by chance with probability 1e-3."""
    model, reward, x, actions, wanted = CASES[name](np.random.default_rng(0))
    posterior = jb.fit(model, arm=ARM, x=x, reward=reward, num_arms=K)
    assert jb.explain(model, K, 3).engine == "exact"
    mean, sd = wanted.mean(1), wanted.std(1)
    np.testing.assert_array_less(np.abs(posterior.mean(actions) - mean) / sd, 0.01)

    for z in SCORES:
        level = stats.norm.cdf(z)
        found = (posterior.upper_quantile if z > 0 else posterior.lower_quantile)(stats.norm.logsf(abs(z)), actions)
        low, high = np.quantile(wanted, level + np.array([-4, 4]) * np.sqrt(level * (1 - level) / SIZE), axis=1)
        np.testing.assert_array_less(np.maximum(low - found, found - high) / sd, 0.1 if abs(z) > 1 else 0.05, f"at {z}")

    draws = np.asarray(posterior.sample(jax.random.key(0), 20_000, actions), float).T
    for ours, theirs in ((draws, wanted), (draws - draws[0], wanted - wanted[0])):
        tests = [stats.ks_2samp(a.astype("f"), b[:200_000].astype("f")) for a, b in zip(ours, theirs, strict=True)]
        assert min(test.pvalue for test in tests) > 1e-4


@pytest.mark.parametrize("name", slow_but([], ["paired_rates", "rating", "falling", "centred"]))
def test_the_variances_that_top_two_rules_use(name):
    model, reward, x, actions, wanted = CASES[name](np.random.default_rng(0))
    found = jb.fit(model, arm=ARM, x=x, reward=reward, num_arms=K).spread(jnp.int32(1), actions)
    np.testing.assert_allclose(found, [wanted.var(1), (wanted - wanted[1]).var(1)], rtol=0.01)


_QUANTILE = jax.jit(dirichlet_quantile)
_SHAPES = st.floats(np.log(LEAST_CONCENTRATION), np.log(1e6)).map(np.exp)


@given(st.lists(_SHAPES, min_size=4, max_size=4), st.integers(1, 3), st.floats(-3.72, 3.72))
def test_a_sum_of_shares_has_a_betas_quantiles(concentration, count, z):
    law = stats.beta(sum(concentration[:count]), sum(concentration[count:]))
    found = _QUANTILE(jnp.float32(z), jnp.array(concentration), (jnp.arange(4) < count) * 1.0)
    assert abs(float(found) - law.ppf(stats.norm.cdf(z))) < 0.1 * law.std() + 2e-7


@pytest.mark.integration
def test_a_mean_that_does_not_exist_is_not_given_in_silence():
    model = valued(dist.Beta(1, 1), dist.Geometric, lambda xp, p, arm: 1 / p[arm] - 1)
    with pytest.warns(jb.inference.ApproximationWarning, match="infinite or undefined"):
        jb.fit(model, num_arms=2).mean()
    np.testing.assert_allclose(
        jb.fit(model, arm=[0, 0, 1, 1], reward=[3, 0, 9, 4], num_arms=2).mean(), [2, 7], rtol=1e-4
    )


@pytest.mark.integration
def test_a_row_of_no_cell_and_a_reward_of_no_category_never_pass_for_data():
    def by_code(arm, x, num_arms, reward=None):
        rate = sample("rate", dist.Beta(1, 1).expand([2, num_arms]))
        sample("reward", dist.Bernoulli(rate[x[:, 0].astype(int), arm]), obs=reward)

    prior, observe = jb.fit(by_code, num_arms=2, num_features=1), jax.jit(lambda p, *row: p.observe(*row))
    with pytest.raises(ValueError, match="reads past the end"):
        prior.update(arm=0, x=[2.0], reward=1)
    assert np.isnan(observe(prior, 0, jnp.array([2.0]), 1.0).mean([1.0])[0])
    assert np.isnan(jax.jit(lambda x: prior.draw_score(jax.random.key(0), x))(jnp.full((2, 1), 2.0))).all()
    for reward in (5.0, 0.5, -1.0):
        assert np.isnan(observe(jb.fit(zoo.stars, num_arms=2), 0, None, reward).mean()).tolist() == [True, False]
