"""`log_evidence`, `latents` and `predictive`, against SciPy's closed forms and float64 quadrature."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
import zoo
from gallery import MODELS
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

import jaxbandits as jb
from jaxbandits.inference import NUTS, SMC, SVI, Grid, Laplace

KEY = jax.random.key(0)
integration, slow = pytest.mark.integration, pytest.mark.slow


@jax.jit
def streamed(prior, arm, x, reward):
    return jax.lax.scan(lambda posterior, row: (posterior.observe(*row), None), prior, (arm, x, reward))[0]


def of_clicks(y, a=2.0, b=30.0):
    return special.betaln(a + y.sum(), b + len(y) - y.sum()) - special.betaln(a, b)


def of_trials(y, n=10**6, a=2.0, b=30.0):
    ways = -np.log(n + 1) - special.betaln(y + 1, n - y + 1)
    return ways.sum() + special.betaln(a + y.sum(), b + n * len(y) - y.sum()) - special.betaln(a, b)


def of_rate(shape, rate, a, b):
    return special.gammaln(a + shape) - special.gammaln(a) + a * np.log(b) - (a + shape) * np.log(b + rate)


def of_counts(y, a=2.0, b=1e-3):
    return of_rate(y.sum(), len(y), a, b) - special.gammaln(y + 1).sum()


def squares(y, mean, sd):
    return len(y) * y.var() + (y.mean() - mean) ** 2 / (sd**2 + 1 / len(y))


def of_normals(y):
    return -(squares(y / 2, 50, 15) + np.log1p(len(y) * 15**2) + len(y) * np.log(8 * np.pi)) / 2


def of_unknown_noise(y):
    rest = np.log1p(len(y) * 30**2) + len(y) * np.log(2 * np.pi)
    return of_rate(len(y) / 2, squares(y, 100, 30) / 2, 1, 1) - rest / 2


def bound(name, **numbers):
    return jb.Model(getattr(jb.models, name), **numbers)


CLOSED = {
    "rare clicks": (bound("beta_bernoulli", alpha=2, beta=30), lambda rng, n: rng.binomial(1, 1e-3, n), of_clicks),
    "huge counts": (bound("gamma_poisson", alpha=2, beta=1e-3), lambda rng, n: rng.poisson(1e5, n), of_counts),
    "unknown noise": (
        bound("normal_inverse_gamma", prior_mean=100, prior_sd=30),
        lambda rng, n: rng.normal(120, 3, n),
        of_unknown_noise,
    ),
    "rare counts": (bound("gamma_poisson", alpha=2, beta=1e-3), lambda rng, n: rng.poisson(0.003, n), of_counts),
    "sure clicks": (bound("beta_bernoulli", alpha=2, beta=30), lambda rng, n: np.ones(n), of_clicks),
    "trials": (
        bound("beta_binomial", total_count=10**6, alpha=2, beta=30),
        lambda rng, n: rng.binomial(10**6, 0.02, n),
        of_trials,
    ),
    "waits": (
        bound("gamma_exponential"),
        lambda rng, n: rng.exponential(40, n),
        lambda y: of_rate(len(y), y.sum(), 2, 1),
    ),
    "known noise": (
        bound("gaussian", prior_mean=100, prior_sd=30, noise_sd=2),
        lambda rng, n: rng.normal(120, 2, n),
        of_normals,
    ),
    "stars": (
        zoo.stars,
        lambda rng, n: rng.choice(3, n, p=[0.998, 0.001, 0.001]),
        None,
    ),
}


def of_stars(y, prior):
    counts = np.bincount(y.astype(int), minlength=len(prior))
    gains = special.gammaln(prior + counts) - special.gammaln(prior)
    return gains.sum() - special.gammaln(prior.sum() + len(y)) + special.gammaln(prior.sum())


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=() if i < 3 else integration) for i, name in enumerate(CLOSED)]
)
def test_closed_forms(name):
    (model, draw, closed), rng = CLOSED[name], np.random.default_rng(0)
    prior = jb.fit(model, num_arms=3)
    assert prior.exact and abs(prior.log_evidence()) < 1e-5
    for count in (5, 100_000):
        arm, y = np.arange(count) % 2, draw(rng, count).astype("f").astype(float)
        if closed is None:
            wanted = sum(of_stars(y[arm == k], np.asarray(prior.concentration[k], float)) for k in (0, 1))
        else:
            wanted = closed(y[arm == 0]) + closed(y[arm == 1])
        assert prior.update(arm=arm, reward=y).log_evidence() == pytest.approx(wanted, rel=1e-5, abs=1e-3)
    assert streamed(prior, arm, None, y).log_evidence() == pytest.approx(wanted, rel=1e-5, abs=1e-3)


@given(st.floats(0.01, 1e4), st.floats(0.01, 1e4), st.lists(st.integers(0, 500), min_size=1, max_size=12))
def test_the_evidence_of_any_counts(a, b, counts):
    a, b, y = float(np.float32(a)), float(np.float32(b)), np.array(counts, float)
    posterior = jb.fit(bound("gamma_poisson", alpha=a, beta=b), arm=0 * y, reward=y, num_arms=3)
    assert posterior.log_evidence() == pytest.approx(of_counts(y, a, b), rel=1e-5, abs=1e-3)


@pytest.mark.parametrize("width", [3, pytest.param(45, marks=integration)])
def test_a_regression_is_a_multivariate_normal(width):
    rng = np.random.default_rng(0)
    arm, x, y = rng.integers(2, size=200), rng.normal(size=(200, width)), rng.normal(size=200)
    posterior = jb.fit(bound("per_arm_regression", prior_sd=0.5, noise_sd=2), arm=arm, x=x, reward=y, num_arms=2)
    covariance = 0.25 * (arm[:, None] == arm) * (x @ x.T) + 4 * np.eye(200)
    assert posterior.log_evidence() == pytest.approx(stats.multivariate_normal.logpdf(y, cov=covariance), 1e-5, 1e-3)
    draws = np.asarray(posterior.latents(KEY, 20_000)["w"][:, 1])  # each check fails by chance with under 1e-5
    spread = np.linalg.inv(4 * np.eye(width) + x[arm == 1].T @ x[arm == 1] / 4)
    scores = (draws - spread @ x[arm == 1].T @ y[arm == 1] / 4) @ np.linalg.cholesky(np.linalg.inv(spread))
    assert np.abs(scores.mean(0)).max() < 0.04 and np.abs(np.cov(scores.T) - np.eye(width)).max() < 0.055


def student(arm, num_arms, reward=None):
    with numpyro.plate("arms", num_arms):
        centre, scale = numpyro.sample("centre", dist.Normal(0, 2)), numpyro.sample("scale", dist.LogNormal(0, 0.5))
    numpyro.sample("reward", dist.StudentT(4, centre[arm], scale[arm]), obs=reward)


def log_rates(arm, num_arms, reward=None):
    with numpyro.plate("arms", num_arms):
        centre = numpyro.sample("centre", dist.Normal(0, 2))
    numpyro.sample("reward", dist.Poisson(jnp.exp(centre[arm])), obs=reward)


def logistic(x, reward=None):
    centre, slope = numpyro.sample("centre", dist.Normal(0, 2)), numpyro.sample("slope", dist.Normal(0, 0.5))
    numpyro.sample("reward", dist.Bernoulli(logits=centre + slope * x[:, 0]), obs=reward)


def by_quadrature(law, y, x):
    """The log evidence and the centre's mean and sd, where the latents are a centre and a second normal score."""
    axes = [np.linspace(-6, 6, 121)] * 2
    for _ in range(3):
        centre, score = np.meshgrid(*axes, indexing="ij")
        density = law(2 * centre[..., None], score[..., None] / 2, x)
        heights = (density.logpmf if hasattr(density, "pmf") else density.logpdf)(y).sum(-1)
        heights += stats.norm.logpdf(centre) + stats.norm.logpdf(score)
        cell, weights = np.prod([axis[1] - axis[0] for axis in axes]), special.softmax(heights)
        moments = [
            ((weights * at).sum(), np.cov(at.ravel(), aweights=weights.ravel(), ddof=0) ** 0.5)
            for at in (centre, score)
        ]
        axes = [
            mean + max(sd, (axis[1] - axis[0]) / 2) * np.linspace(-7, 7, 61)
            for (mean, sd), axis in zip(moments, axes, strict=True)
        ]
    return special.logsumexp(heights) + np.log(cell), 2 * moments[0][0], 2 * moments[0][1]


LAWS = {
    student: lambda centre, second, x: stats.t(4, centre, np.exp(second)),
    log_rates: lambda centre, second, x: stats.poisson(np.exp(centre + 0 * second)),
    logistic: lambda centre, second, x: stats.bernoulli(special.expit(centre + second * x)),
}


@pytest.mark.parametrize(
    "model, engine, tolerance",
    [
        pytest.param(log_rates, Grid(), 0.05, marks=integration),
        pytest.param(student, SMC(), 0.3, marks=slow),
        pytest.param(logistic, None, 0.05, marks=integration),
        pytest.param(student, Grid(), 0.05, marks=slow),
        pytest.param(log_rates, SMC(), 0.3, marks=slow),
        pytest.param(logistic, SMC(), 0.3, marks=slow),
    ],
)
def test_approximate_engines_in_batches_and_streamed(model, engine, tolerance):
    """Every tolerance is over five Monte Carlo standard errors."""
    rng, law, total = np.random.default_rng(0), LAWS[model], 1500
    arm, feature = (np.zeros(total, int) if model is logistic else rng.integers(2, size=total)), rng.normal(size=total)
    y, x = (
        law(1.5 - arm, 0.3, feature).rvs(random_state=rng).astype(float),
        feature[:, None] if model is logistic else None,
    )
    prior = jb.fit(model, num_arms=2, num_features=None if x is None else 1, inference=engine)
    assert not prior.exact and abs(prior.log_evidence()) < 0.01

    def update(posterior, part):
        return posterior.update(arm=arm[part], x=None if x is None else x[part], reward=y[part])

    for count in (12, total):
        own = [np.flatnonzero(arm[:count] == k) for k in np.unique(arm)]
        wanted, means, sds = np.array([by_quadrature(law, y[rows], feature[rows]) for rows in own]).T
        ways = [update(prior, slice(count)), update(update(prior, slice(count - 7)), slice(count - 7, count))]
        for posterior in ways + ([streamed(prior, arm, x, y)] if count == total else []):
            assert posterior.log_evidence() == pytest.approx(wanted.sum(), abs=tolerance)
            draws = np.asarray(posterior.latents(KEY, 20_000)["centre"])
            np.testing.assert_array_less(np.abs(draws.mean(0) - means), 0.12 * sds)
            np.testing.assert_allclose(draws.std(0), sds, rtol=0.1)


@pytest.mark.parametrize("engine", [Laplace(), pytest.param(SVI(), marks=slow), pytest.param(NUTS(), marks=slow)])
def test_an_engine_with_no_evidence_refuses_it_and_still_gives_latents(engine):
    posterior = jb.fit(bound("gaussian", prior_mean=[1.0, -2.0], prior_sd=3), num_arms=2, inference=engine)
    with pytest.raises(ValueError, match="gives no estimate of the evidence"):
        posterior.log_evidence()
    draws = posterior.latents(KEY, 4000)["mean"]  # 0.5 is over four standard errors
    np.testing.assert_allclose([draws.mean(0), draws.std(0)], [[1, -2], [3, 3]], atol=0.5)


def test_the_latents_of_a_wait_are_rates_and_its_predictions_are_lomax():
    """Each check fails by chance with probability 1e-4."""
    posterior = jb.fit(jb.models.gamma_exponential, arm=[0, 0, 1], reward=[4, 6, 1], num_arms=2)
    assert stats.kstest(posterior.latents(KEY, 5000)["rate"][:, 0], stats.gamma(4, scale=1 / 11).cdf).pvalue > 1e-4
    drawn = posterior.predictive(KEY, 5000)
    assert drawn.shape == (5000, 2) and stats.kstest(drawn[:, 1], stats.lomax(3, scale=2).cdf).pvalue > 1e-4


@integration
def test_draws_convert_to_arviz():
    arviz = pytest.importorskip("arviz")
    posterior = jb.fit(MODELS["star_ratings"], arm=[0, 0, 1], reward=[4, 4, 0], num_arms=2)
    data = posterior.to_arviz(KEY, 500)
    assert (
        data.posterior["shares"].dims[:3] == ("chain", "draw", "arm") and len(arviz.summary(data, kind="stats")) == 12
    )
    np.testing.assert_allclose(data.posterior["mean_reward"], data.posterior["shares"].values @ np.arange(1, 6), 1e-5)


class Own(jb.Posterior):
    latents: jax.Array
    exact: bool = eqx.field(static=True)
    count: jax.Array
    num_arms, num_features = 1, None
    expected = draw = quantile = observe = None


def test_a_posterior_of_ones_own_keeps_its_fields_and_refuses_what_it_lacks():
    own = Own(jnp.ones(2), True, jnp.zeros(()))
    assert own.latents.tolist() == [1, 1] and own.exact
    with pytest.raises(ValueError, match="Own has no NumPyro model"):
        own.log_evidence()
