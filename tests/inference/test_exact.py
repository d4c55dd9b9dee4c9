"""Every exact model against NumPyro's own log joint, and against float64 formulas."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference
import zoo
from marks import slow_but
from numpyro import handlers
from numpyro.infer.util import log_density
from scipy import special, stats
from zoo import D, K

import jaxbandits as jb

KEY = jax.random.key(0)


def draw_data(model, count, seed=0):
    rng = np.random.default_rng(seed)
    data = {"arm": rng.integers(K, size=count)}
    if model.takes("x"):
        data["x"] = rng.normal(size=(count, D)).astype("f").astype(float)

    @jax.jit
    def rewards(data):
        sites = handlers.trace(handlers.seed(model, seed)).get_trace(num_arms=K, reward=jnp.ones(count), **data)
        return sites["reward"]["fn"].sample(jax.random.key(seed), ()) * jnp.ones(count)

    return data | {"reward": np.asarray(rewards(data), float)}


@pytest.mark.parametrize(
    "name",
    slow_but(
        ["beta_binomial", "gamma_poisson", "normal_inverse_gamma", "hybrid_unknown", "from_a_neighbour", "stars"],
        zoo.EXACT,
    ),
)
def test_the_closed_form_is_the_log_joint_less_the_log_evidence(name):
    model, rng = zoo.EXACT[name], np.random.default_rng(1)
    with jax.enable_x64():
        data = draw_data(model, 30)
        posterior = jb.fit(model, num_arms=K, **data)
        sites = posterior.program.structure.latents
        # Every support here holds (0, 1).
        points = {name: rng.uniform(0.05, 0.95, (12, *site.shape)) for name, site in sites.items()}
        if "shares" in points:
            points["shares"] /= points["shares"].sum(-1, keepdims=True)

        @jax.jit
        @jax.vmap
        def both(latents):
            arguments = jax.tree.map(jnp.asarray, data) | {"num_arms": K}
            if "shares" in latents:
                arguments["reward"] = arguments["reward"].astype(int)
            return log_density(model, (), arguments, latents)[0], posterior.log_density(latents)

        joint, closed = map(np.asarray, both(points))
        evidence = float(posterior.log_evidence())
    assert np.ptp(joint) > 1
    assert np.ptp(joint - closed) < 1e-7
    assert evidence == pytest.approx(joint[0] - closed[0], abs=1e-5)


def scalar_laws(name, arm, reward):
    count, total = np.bincount(arm, minlength=K), np.bincount(arm, reward, K)
    if name == "beta_bernoulli":
        return stats.beta(zoo.PER_ARM + total, 2 + count - total)
    if name == "beta_binomial":
        trials = np.array([3, 5, 8, 20])
        return stats.beta(2 + total, 1 + trials * count - total, scale=trials)
    if name == "gamma_poisson":
        return stats.gamma(3 + total, scale=1 / (0.5 + count))
    if name == "gamma_exponential":
        return stats.invgamma(5 + count, scale=zoo.PER_ARM + total)
    if name == "gaussian":
        precision = 1 / 4 + count / zoo.PER_ARM**2
        return stats.norm((1 / 4 + total / zoo.PER_ARM**2) / precision, precision**-0.5)
    weight = 1 / 4 + count
    mean = (zoo.PER_ARM / 4 + total) / weight
    shape, scale = 3 + count / 2, 1 + (np.bincount(arm, reward**2, K) + zoo.PER_ARM**2 / 4 - weight * mean**2) / 2
    return stats.t(2 * shape, mean, np.sqrt(scale / shape / weight))


def regression_laws(name, data, actions):
    """Each action's law, and the matrix that the actions' correlations come from."""

    def design(arm, x):
        own = (np.eye(K)[arm][:, :, None] * x[:, None, :]).reshape(len(x), -1)
        return x if name.startswith("shared") else own if name.startswith("per_arm") else np.c_[x, own]

    mean, sd, noise = {
        "shared": ([0.3] * D, [1, 2, 3], 0.5),
        "shared_unknown": ([0] * D, [2] * D, 1),
        "per_arm": ([-0.2] * K * D, [1] * K * D, zoo.PER_ARM[data["arm"]]),
        "per_arm_unknown": ([0] * K * D, [2] * K * D, 1),
        "hybrid": ([0] * (K + 1) * D, [1] * D + [0.5] * K * D, 0.7),
        "hybrid_unknown": ([0.4] * D + [0] * K * D, [1] * (K + 1) * D, 1),
    }[name]
    rows, prior = design(data["arm"], data["x"]), (np.array(mean, float), np.diag(np.array(sd, float) ** -2))
    weights, root, squares = reference.regression(rows, data["reward"], *prior, noise)
    features, count = design(np.arange(K), actions), len(rows)
    spread = np.linalg.solve(root.T, features.T)
    if name == "per_arm_unknown":
        mine = [data["arm"] == arm for arm in range(K)]
        count = np.sum(mine, 1)
        squares = np.array([reference.regression(rows[own], data["reward"][own], *prior)[2] for own in mine])
    loc, scale = features @ weights, np.linalg.norm(spread, axis=0)
    if name.endswith("unknown"):
        return stats.t(6 + count, loc, scale * np.sqrt((4 + squares) / (6 + count))), spread
    return stats.norm(loc, scale), spread


@pytest.mark.parametrize("name", slow_but(["beta_bernoulli", "hybrid"], zoo.BUILT_IN))
def test_every_method(name):
    """The sampled parts fail by chance with probability below 1e-4 for each model."""
    model, data, x = zoo.BUILT_IN[name], draw_data(zoo.BUILT_IN[name], 40), None
    if model.takes("x"):
        x = np.random.default_rng(5).normal(size=(K, D))
        law, spread = regression_laws(name, data, x)
    else:
        law, spread = scalar_laws(name, **data), np.eye(K)
    posterior = jb.fit(model, num_arms=K, **data)

    assert (np.abs(posterior.mean(x) - law.mean()) / law.std()).max() < 1e-4
    for tail in (0.9, 0.5, 0.05, 1e-9):
        for method, want in ((posterior.upper_quantile, law.isf(tail)), (posterior.lower_quantile, law.ppf(tail))):
            assert reference.quantile_error(method(np.log(tail), x), want, law.mean(), law.std()).max() < 1

    draws = np.asarray(posterior.sample(KEY, 50_000, x), float)
    assert draws.shape == (50_000, K)
    assert min(stats.kstest(levels, "uniform").pvalue for levels in law.cdf(draws).T) > 1e-5
    unit = spread / np.linalg.norm(spread, axis=0)
    np.testing.assert_allclose(np.corrcoef(draws.T), unit.T @ unit, atol=0.025)

    frequency = np.bincount(draws.argmax(1), minlength=K) / len(draws)
    np.testing.assert_allclose(posterior.prob_best(jax.random.key(1), x), frequency, atol=0.015)


@pytest.mark.parametrize(
    "name",
    slow_but(["beta_binomial"], ["beta_binomial", "normal_inverse_gamma", "gamma_exponential", "hybrid_unknown"]),
)
def test_the_batch_size_and_the_loop_change_nothing(name):
    model, data = zoo.EXACT[name], draw_data(zoo.EXACT[name], 64)
    prior, whole = jb.fit(model, num_arms=K, num_features=D), jb.fit(model, num_arms=K, **data)
    x = np.random.default_rng(5).normal(size=(K, D)) if model.takes("x") else None
    others = [jax.jit(lambda rows: jax.lax.scan(lambda p, row: (p.update(**row), None), prior, rows)[0])(data)]
    for size in (1, 2):
        posterior = prior
        for start in range(0, 64, size):
            posterior = posterior.update(**{column: values[start : start + size] for column, values in data.items()})
        others.append(posterior)
    for other in others:
        np.testing.assert_allclose(other.upper_quantile(-3.0, x), whole.upper_quantile(-3.0, x), rtol=2e-6, atol=2e-6)


@pytest.mark.slow
def test_mean_reward_sets_the_value_and_a_negative_slope_flips_the_quantile():
    posterior = jb.fit(zoo.priced, arm=[0, 1, 1], reward=[1, 0, 0], num_arms=K)
    law, slope = stats.beta([3, 2, 2, 2], [3, 5, 3, 3]), np.array([10, -4, 2, 0])
    np.testing.assert_allclose(posterior.mean(), 1 + slope * law.mean(), atol=1e-6)
    want = 1 + slope * np.where(slope > 0, law.isf(0.01), law.ppf(0.01))
    np.testing.assert_allclose(posterior.upper_quantile(np.log(0.01)), want, atol=1e-3)
    assert posterior.prob_best(KEY)[0] > 0.9

    waits = jb.fit(zoo.shortest_wait, arm=[0] * 9, reward=[0.1] * 9, num_arms=2)
    law = stats.invgamma([12, 3], scale=[2.9, 2])
    np.testing.assert_allclose(waits.upper_quantile(np.log(0.01)), -law.ppf(0.01), rtol=1e-3)
    assert waits.prob_best(KEY)[0] > 0.9


def test_prob_best_matches_the_closed_form():
    """Fails by chance with probability 6e-5."""
    posterior = jb.fit(jb.Model(jb.models.beta_bernoulli, alpha=[12, 16], beta=[30, 25]), num_arms=2)
    i = np.arange(16)
    exact = np.exp(special.betaln(12 + i, 55) - np.log(25 + i) - special.betaln(1 + i, 25) - special.betaln(12, 30))
    assert posterior.prob_best(KEY)[1] == pytest.approx(exact.sum(), abs=4 * 0.5 / 256)


def test_coupled_arms_share_their_data():
    posterior = jb.fit(zoo.paired_arms, arm=[0], reward=[2.0], num_arms=K)
    np.testing.assert_allclose(posterior.mean(), [1, 1, 0, 0], atol=1e-6)
    np.testing.assert_allclose(posterior.prob_best(KEY)[0], posterior.prob_best(KEY)[1])


def test_a_variance_far_from_zero_does_not_cancel():
    reward = (1000 + 0.1 * np.random.default_rng(0).normal(size=200_000)).astype("f").astype(float)
    model = jb.Model(jb.models.normal_inverse_gamma, prior_mean=1000.0, noise_scale=0.01)
    posterior = jb.fit(model, arm=np.zeros(len(reward)), reward=reward, num_arms=1)
    width = posterior.upper_quantile(-5000.0) - posterior.mean()
    assert width[0] == pytest.approx(special.ndtri_exp(-5000) * -reward.std() / len(reward) ** 0.5, rel=0.02)
