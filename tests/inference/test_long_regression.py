"""A million float32 rows against a float64 QR factorisation."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference
from marks import slow_but
from scipy import special, stats

import jaxbandits as jb

N, D = 1_000_000, 5


def features(kind, rng):
    x = rng.normal(size=(N, D))
    if kind == "badly scaled":
        x *= [1e-4, 1e-2, 1, 1e2, 1e4]
    elif kind == "nearly collinear":
        x = x[:, :1] + 1e-4 * x
    elif kind == "exactly collinear":
        x[:, 3], x[:, 4] = x[:, 0], x[:, 1] + x[:, 2]
    elif kind == "far from the origin":
        x = np.c_[np.ones(N), 100 + x[:, 1:]]
    elif kind == "dummies with an intercept":
        x = np.c_[np.ones(N), np.eye(D - 1)[rng.integers(D - 1, size=N)]]
    return x.astype("f")


@jax.jit
def stream(posterior, x, reward):
    return jax.lax.scan(lambda p, row: (p.update(x=row[0], reward=row[1]), None), posterior, (x, reward))[0]


@pytest.mark.parametrize(
    "kind",
    slow_but(
        ["nearly collinear"],
        ["badly scaled", "nearly collinear", "exactly collinear", "far from the origin", "dummies with an intercept"],
    ),
)
@pytest.mark.parametrize("noise_sd", [pytest.param(1.0, marks=pytest.mark.slow), None])
def test_a_million_rows(kind, noise_sd):
    rng = np.random.default_rng(0)
    x = features(kind, rng)
    size = np.sqrt((x.astype(float) ** 2).mean(0))
    reward = (x @ (rng.normal(size=D) / np.maximum(size, 1)) + rng.normal(size=N)).astype("f")
    weights, root, squares = reference.regression(x, reward, np.zeros(D), np.eye(D) / 100)
    # Typical actions, each weight alone, and the directions that the data pin down best and worst.
    actions = np.r_[x[:5], np.eye(D), np.linalg.svd(root)[2]].astype("f")
    mean = actions @ weights
    sd = reference.predictive_sd(root, actions) * (1 if noise_sd else np.sqrt((2 + squares) / (2 + N)))

    model = jb.Model(jb.models.linear_regression, prior_sd=10.0, noise_sd=noise_sd)
    for posterior in (jb.fit(model, x=x, reward=reward), stream(jb.fit(model, num_features=D), x, reward)):
        assert (np.abs(posterior.mean(actions) - mean) / sd).max() < 0.01
        assert (np.abs(posterior.upper_quantile(special.log_ndtr(-2), actions) - mean - 2 * sd) / sd).max() < 0.01


def test_a_vague_prior_and_a_tiny_first_feature():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(50, 3)).astype("f")
    x[0, 0] = 1e-5
    reward = (x @ [1, -2, 0.5] + 0.01 * rng.normal(size=50)).astype("f")
    weights, root, _ = reference.regression(x, reward, np.zeros(3), np.eye(3) / 1e12, 0.01)
    posterior = jb.fit(jb.Model(jb.models.linear_regression, prior_sd=1e6, noise_sd=0.01), x=x, reward=reward)
    assert (np.abs(posterior.mean(np.eye(3)) - weights) / reference.predictive_sd(root, np.eye(3))).max() < 0.01


@pytest.mark.integration
@pytest.mark.parametrize("noise_sd", [0.5, None])
def test_many_features_for_each_arm(noise_sd):
    """Against least squares in float64. The draws fail by chance with probability 3e-5."""
    rng, size, count = np.random.default_rng(0), 45, 20_000
    arm, x = rng.choice(3, count, p=[0.998, 0.002, 0]), rng.normal(size=(count, size)).astype("f").astype(float)
    reward, context = (x @ rng.normal(size=size) + 0.5 * rng.normal(size=count)).astype("f"), rng.normal(size=size)
    model = jb.Model(jb.models.per_arm_regression, noise_sd=noise_sd, noise_shape=3.0)
    posterior = jb.fit(model, arm=arm[:-1], x=x[:-1], reward=reward[:-1], num_arms=3)
    posterior = jax.jit(lambda before: before.observe(arm[-1], jnp.asarray(x[-1]), reward[-1]))(posterior)
    draws = np.asarray(posterior.sample(jax.random.key(0), 4000, context))
    for own in range(3):
        rows, y = x[arm == own], reward[arm == own].astype(float)
        weights, root, squares = reference.regression(rows, y, np.zeros(size), np.eye(size), noise_sd or 1)
        scale, df = np.linalg.norm(np.linalg.solve(root.T, context)), 6 + len(y)
        law = stats.norm(0, scale) if noise_sd else stats.t(df, 0, scale * np.sqrt((2 + squares) / df))
        assert (
            abs(posterior.upper_quantile(-5.0, context)[own] - context @ weights - law.isf(np.exp(-5))) < 0.01 * scale
        )
        assert stats.kstest(draws[:, own] - context @ weights, law.cdf).pvalue > 1e-5
