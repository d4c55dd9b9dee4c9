"""Logistic and Poisson regression, against quadrature in float64 and NumPyro's NUTS.

The engine draws no random number unless it hands over to SMC, so only the data vary with a seed. The tolerances are
the documented ones, and a test that can fail by chance says how often.
"""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from gallery import MODELS, assert_close, mcmc_quantiles, quantiles, simulated_rows
from jax.nn import sigmoid
from scipy import linalg, optimize, special, stats

import jaxbandits as jb
from jaxbandits._programs.density import Density, over_points
from jaxbandits._programs.program import read_program
from jaxbandits.inference import Importance
from jaxbandits.inference.approximate.importance import MAX_PARAMETERS
from jaxbandits.inference.approximate.proposal import gaussian_prior, pattern
from jaxbandits.inference.approximate.saddlepoint import log_concave_quantile

FAR = stats.norm.isf(1e-4)
ACTIONS = np.array([[1, 0], [1, 1.5], [0.3, -1]])
integration, slow = pytest.mark.integration, pytest.mark.slow


def regression(reward_of, prior=lambda: dist.Normal(0, 1.5), value_of=None):
    def model(x, reward=None):
        predictor = x @ numpyro.sample("w", prior().expand([x.shape[1]]))
        if value_of:
            numpyro.deterministic("mean_reward", value_of(predictor))
        numpyro.sample("reward", reward_of(predictor, x), obs=reward)

    return model


def clicks(predictor, x):
    return dist.Bernoulli(logits=predictor)


def counts(predictor, x):
    return dist.Poisson(3 * jnp.exp(predictor))


def learnt_sd():
    return dist.Normal(0, jnp.exp(numpyro.sample("log_sd", dist.Normal())))


PROVED = {
    "logits": regression(clicks),
    "sigmoid": regression(lambda h, x: dist.Binomial(5, sigmoid(h - 2))),
    "exposure": regression(lambda h, x: dist.Poisson(x[:, 0] ** 2 * jnp.exp(h))),
    "per arm": jb.models.per_arm_logistic,
}
NEAR_MISSES = {
    "StudentT prior": regression(clicks, lambda: dist.StudentT(3)),
    "its scale depends on `log_sd`": regression(clicks, learnt_sd),
    "`logits` is not linear": regression(lambda h, x: dist.Bernoulli(logits=jnp.clip(h, -50, 50))),
    "`probs` is not the sigmoid": regression(lambda h, x: dist.Bernoulli(0.5 * sigmoid(h))),
    "`rate` is not the exponential": regression(lambda h, x: dist.Poisson(jnp.exp(h) + 1e-3)),
    "its reward is NegativeBinomial2": regression(lambda h, x: dist.NegativeBinomial2(jnp.exp(h), 2.0)),
    "is masked": regression(lambda h, x: dist.Bernoulli(logits=h).mask(x[:, 0] > 0)),
}


@pytest.mark.parametrize("name", PROVED)
def test_a_regression_gets_the_engine(name):
    assert jb.explain(PROVED[name], num_features=3).engine == "importance"


@pytest.mark.parametrize("obstacle", NEAR_MISSES)
def test_a_near_miss_is_declined_and_refused(obstacle):
    found = jb.explain(NEAR_MISSES[obstacle])
    assert found.engine == "smc" and obstacle in found.reason
    with pytest.raises(ValueError, match=obstacle):
        jb.fit(NEAR_MISSES[obstacle], num_features=2, inference=Importance())


def test_many_parameters_go_to_smc():
    found = jb.explain(PROVED["logits"], num_features=MAX_PARAMETERS + 1)
    assert found.engine == "smc" and f"limit of {MAX_PARAMETERS}" in found.reason
    with pytest.raises(ValueError, match="too many for 256 points"):
        jb.fit(PROVED["logits"], num_features=MAX_PARAMETERS + 1, inference=Importance(256))


def test_the_first_proposal_is_the_prior():
    covariance, locs, sds = np.array([[4, -1.5], [-1.5, 1]]), np.arange(6.0).reshape(3, 2), np.array([0.5, 1, 2])

    def first(law):
        def model(arm, x, num_arms, reward=None):
            w, base = numpyro.sample("w", law), numpyro.sample("base", dist.Normal(-1, sds))
            numpyro.sample("reward", dist.Bernoulli(logits=base[arm] + (w[arm] * x).sum(-1)), obs=reward)

        centres, roots = jax.jit(gaussian_prior)(Density(read_program(model, 3, 2)))
        return centres, np.asarray(roots) @ np.swapaxes(np.asarray(roots), 1, 2)

    centres, covariances = first(dist.Normal(locs, locs + 1))
    np.testing.assert_allclose(centres, np.c_[locs, -np.ones(3)])
    np.testing.assert_allclose(covariances, np.c_[locs + 1, sds][..., None] ** 2 * np.eye(3))
    centres, covariances = first(dist.MultivariateNormal(locs[0], covariance).expand([3]))
    np.testing.assert_allclose(centres, [[0, 1] * 3 + [-1] * 3])
    np.testing.assert_allclose(covariances[0], linalg.block_diag(*[covariance] * 3, np.diag(sds**2)), atol=1e-6)


@pytest.mark.parametrize("size", [3, 40])
def test_a_models_sum_is_right_on_many_rows_and_points(size):
    """Left as a reduction, half of these come out wrong under jax 0.10.2."""
    rng, density = np.random.default_rng(0), Density(read_program(jb.models.per_arm_logistic, 2, size))
    points, x, reward = rng.normal(size=(size, 4096)), rng.normal(size=(16, size)), np.arange(16.0) % 2
    terms = jax.vmap(lambda points, *row: over_points(density.log_likelihood, points, 0, *row), (None, 0, 0))
    np.testing.assert_allclose(
        jax.jit(terms)(points, x, reward), logistic_terms(x @ points, reward[:, None]), atol=1e-4
    )


@pytest.mark.parametrize("law", [stats.norm(), stats.loggamma(8), stats.skewnorm(2)], ids=lambda law: law.dist.name)
def test_quantiles_reach_far_into_both_tails(law):
    even, scores = pattern(1, 2048), np.array([-FAR, -2, -1, -0.05, 0, 0.3, 1, 2, FAR])
    values = law.mean() + law.std() * even.offsets[0]
    weights = special.softmax(law.logpdf(values) - even.log_density)
    found = jax.jit(jax.vmap(log_concave_quantile, (None, None, 0, None)))(values, weights, scores, 3.0)
    errors = np.abs(found - law.ppf(stats.norm.cdf(scores))) / law.std()
    np.testing.assert_array_less(errors, np.where(np.abs(scores) > 2, 0.1, 0.03))


def quadrature(log_likelihood, x, reward, prior_sd, actions=ACTIONS):
    """Each action's predictor on a plane of nodes around the mode, and the nodes' weights."""
    rows, repeats = np.unique(np.c_[x, reward], axis=0, return_counts=True)

    def log_density(w):
        total = -np.square(w).sum(0) / 2 / prior_sd**2
        for row, repeat in zip(rows, repeats, strict=True):
            total = total + repeat * log_likelihood(row[:2] @ w, row[2])
        return total

    def around(mode, root, sides):
        nodes = mode[:, None] + root @ np.reshape(np.meshgrid(sides, sides), (2, -1))
        return nodes, special.softmax(log_density(nodes))

    mode = optimize.minimize(lambda w: -log_density(w), np.zeros(2), method="Nelder-Mead").x
    root = prior_sd * np.eye(2)
    for _ in range(6):
        nodes, weights = around(mode, root, np.linspace(-8, 8, 81))
        mode, root = nodes @ weights, np.linalg.cholesky(np.cov(nodes, ddof=0, aweights=weights) + root @ root.T / 100)
    nodes, weights = around(mode, root, np.linspace(-10, 10, 501))
    return actions @ nodes, weights


def moments(values, weights):
    mean = values @ weights
    return mean, np.sqrt(np.square(values - mean[:, None]) @ weights)


def quantile(values, weights, z):
    orders = np.argsort(values)
    below = np.cumsum(weights[orders], 1) - weights[orders] / 2
    return np.array([np.interp(stats.norm.cdf(z), *pair) for pair in zip(below, np.sort(values), strict=True)])


def assert_agrees(posterior, values, weights, x=ACTIONS):
    """In the mean and the width, both of the posterior itself and of its draws, whose own error is 0.003 sd and 0.7%.

    The draws' width is that of their central 68% interval, since no sample pins down the sd of a log-normal rate.
    """
    mean, sd = moments(values, weights)
    draws = np.asarray(posterior.sample(jax.random.key(0), 100_000, x), float)
    np.testing.assert_array_less(np.abs([posterior.mean(x), draws.mean(0)] - mean) / sd, 0.05)
    np.testing.assert_allclose(np.sqrt(posterior.spread(0, jnp.asarray(x))[0]), sd, rtol=0.05)
    low, high = np.quantile(draws, stats.norm.cdf([-1, 1]), axis=0)
    np.testing.assert_allclose(high - low, quantile(values, weights, 1) - quantile(values, weights, -1), rtol=0.05)
    assert not any(count for name, count in posterior.diagnostics().items() if name != "min_ess")


@jax.jit
def stream(posterior, rows, start, end):
    def step(i, posterior):
        return posterior.update(**jax.tree.map(lambda column: column[i], rows))

    return jax.lax.fori_loop(start, end, step, posterior)


def logistic_terms(h, y):
    return y * h - np.logaddexp(0, h)


def features(rng, count):
    """Few distinct rows, so that the quadrature can merge them."""
    return np.c_[np.ones(count), rng.integers(-4, 5, count) / 3]


# The reward, its log likelihood and its sampler in NumPy, and a value with its inverse.
FORMS = {
    "clicks": (clicks, logistic_terms, lambda rng, h: rng.binomial(1, special.expit(h)), special.expit, special.logit),
    "counts": (
        counts,
        lambda h, y: y * h - 3 * np.exp(h),
        lambda rng, h: rng.poisson(3 * np.exp(h)),
        lambda h: 3 * np.exp(h),
        lambda rate: np.log(rate / 3),
    ),
    "trials": (
        lambda h, x: dist.Binomial(4, sigmoid(h)),
        lambda h, y: y * h - 4 * np.logaddexp(0, h),
        lambda rng, h: rng.binomial(4, special.expit(h)),
        lambda h: 4 * special.expit(h),
        lambda mean: special.logit(mean / 4),
    ),
}


@pytest.mark.parametrize(
    "form, sizes",
    [
        pytest.param("clicks", (0, 10, 1000), marks=integration),
        *(pytest.param(form, (0, 10, 1000, 100_000), marks=slow) for form in FORMS),
    ],
)
def test_fitted_and_streamed_posteriors_agree_with_quadrature(form, sizes):
    reward_of, terms, sampler, value, predictor = FORMS[form]
    rng, model = np.random.default_rng(0), regression(reward_of, lambda: dist.Normal(0, 1))
    x = features(rng, sizes[-1])
    reward = sampler(rng, x @ [-1.5, 1]).astype(float)
    streamed, seen = jb.fit(model, num_features=2).reserve(max(sizes[-1] - 80_000, 0)), 0
    for size in sizes:
        streamed, seen = stream(streamed, {"x": x, "reward": reward}, seen, size), size
        values, weights = quadrature(terms, x[:size], reward[:size], 1)
        for posterior in (streamed, jb.fit(model, x=x[:size], reward=reward[:size])):
            assert_agrees(posterior, value(values), weights)
            for z in (-1, 1, FAR):
                found = predictor(np.asarray(posterior.upper_quantile(stats.norm.logsf(z), ACTIONS), float))
                errors = np.abs(found - quantile(values, weights, z)) / moments(values, weights)[1]
                np.testing.assert_array_less(errors, 0.1 if z == FAR else 0.05)


@slow
def test_each_arm_has_its_own_fit():
    rng, arm = np.random.default_rng(1), np.repeat([2, 0], [500, 12])
    x = features(rng, len(arm))
    rows = {"arm": arm, "x": x, "reward": rng.binomial(1, special.expit(x @ [1, -1] * (arm - 1))).astype(float)}
    streamed = stream(jb.fit(jb.models.per_arm_logistic, num_arms=3, num_features=2), rows, 0, len(arm))
    for posterior in (streamed, jb.fit(jb.models.per_arm_logistic, num_arms=3, **rows)):
        draws = np.asarray(posterior.sample(jax.random.key(0), 100_000, ACTIONS), float)
        np.testing.assert_allclose(np.corrcoef(draws.T), np.eye(3), atol=0.02)  # six standard errors
        for k in range(3):
            values, weights = quadrature(logistic_terms, x[arm == k], rows["reward"][arm == k], 1, ACTIONS[k : k + 1])
            (mean,), (sd,) = moments(special.expit(values), weights)
            assert posterior.mean(ACTIONS)[k] == pytest.approx(mean, abs=0.05 * sd)
            assert draws[:, k].mean() == pytest.approx(mean, abs=0.05 * sd)
            assert draws[:, k].std() == pytest.approx(sd, rel=0.05)
            top = special.expit(quantile(values, weights, FAR)[0])
            assert posterior.upper_quantile(np.log(1e-4), ACTIONS)[k] == pytest.approx(top, abs=0.1 * sd)


@slow
@pytest.mark.parametrize("value_of", [lambda h: -(h**3), lambda h: (h - 1) ** 2], ids=["falling", "not monotone"])
def test_any_mean_reward_has_its_own_quantiles(value_of):
    rng = np.random.default_rng(2)
    x = features(rng, 30)
    reward = rng.binomial(1, special.expit(x @ [1, 1]))
    values, weights = quadrature(logistic_terms, x, reward, 1.5)
    wanted = np.array([quantile(value_of(values), weights, z) for z in (-1, 0, 1)])
    assert_close(quantiles(jb.fit(regression(clicks, value_of=value_of), x=x, reward=reward), ACTIONS), wanted)


@slow
def test_separated_rows_under_a_vague_prior_are_right_whoever_fits_them(monkeypatch):
    """SMC's 4,096 particles leave an error of 0.017 sd, so one of its means is off by chance about 1 time in 100."""
    x = features(np.random.default_rng(3), 20)
    reward = (x[:, 1] > 0.1).astype(float)
    values, weights = quadrature(logistic_terms, x, reward, 30)
    for poor, moved in ((0.01, False), (100.0, True)):
        monkeypatch.setattr("jaxbandits.inference.approximate.importance._POOR", poor)
        model = regression(clicks, lambda: dist.Normal(0, 30), lambda h, moved=moved: h + moved)  # compiled afresh
        posterior = jb.fit(model, x=x, reward=reward)
        assert posterior.fits.origin.moved.item() == moved
        assert_agrees(posterior, values + moved, weights)


@slow
def test_smc_takes_over_where_no_gaussian_fits_and_warns_if_it_cannot():
    """Each row all but fixes one weight's sign, so the posterior is nearly half-normal in each of many directions.

    With 32,768 particles the tolerances are over five standard errors, so chance failure is under 1e-5.
    """

    def model(x, reward=None, sd=50.0):
        regression(clicks, lambda: dist.Normal(0, sd), lambda h: h)(x, reward)

    x, nodes = np.eye(MAX_PARAMETERS), np.linspace(-50, 400, 10_001)
    posterior = jb.fit(model, x=x, reward=np.ones(len(x)))
    assert posterior.fits.origin.moved.item()
    assert_agrees(
        posterior, np.tile(nodes, (len(x), 1)), special.softmax(logistic_terms(nodes, 1) - nodes**2 / 5000), x
    )
    with pytest.warns(jb.inference.ApproximationWarning, match="did not converge"):
        jb.fit(jb.Model(model, sd=1e4), x=x, reward=np.ones(len(x)))


@slow
@pytest.mark.parametrize("count", [10, 1000])
def test_the_most_parameters_agree_with_a_long_run_of_numpyros_nuts(count):
    """NUTS's own error is about 0.012 sd and 0.8%, so a case fails by chance about 1 time in 200."""
    model, size = jb.Model(MODELS["logistic"]), MAX_PARAMETERS
    rows, actions = simulated_rows(model, 4, size, count, 0), np.random.default_rng(1).normal(size=(4, size)) / 4
    wanted = mcmc_quantiles(model, 4, rows, actions)
    streamed = stream(jb.fit(model, num_features=size), rows, 0, count)
    for posterior in (streamed, jb.fit(model, **rows)):
        assert_close(quantiles(posterior, actions), wanted, median=0.05, width=0.05)


@slow
@pytest.mark.parametrize("policy", [jb.policies.ThompsonSampling, jb.policies.BayesUCB])
def test_the_posterior_inside_the_loop_agrees_with_quadrature(policy):
    model, actions = regression(clicks), np.array([[1, 0], [1, 1], [0.3, -1], [-0.5, 0.5]])

    def record(state, round):
        rows = state.history.rows
        return {"x": rows.x, "reward": rows.reward, "mean": state.mean(actions), "top": state.quantile(FAR, actions)}

    result = jb.simulate(jb.envs.FromModel(model, 4, actions), policy(model), horizon=300, num_runs=6, record=record)
    for run in range(6):
        for place in range(0, len(result.steps), 7):
            found, t = jax.tree.map(lambda whole, at=(run, place): whole[at], result.recorded), result.steps[place]
            values, weights = quadrature(logistic_terms, found["x"][:t], found["reward"][:t], 1.5, actions)
            mean, sd = moments(special.expit(values), weights)
            np.testing.assert_array_less(np.abs(found["mean"] - mean) / sd, 0.05)
            if policy is jb.policies.BayesUCB:
                errors = np.abs(special.logit(found["top"].astype(float)) - quantile(values, weights, FAR))
                np.testing.assert_array_less(errors / moments(values, weights)[1], 0.1)


@slow
def test_a_full_history_and_impossible_rows_are_not_passed_over():
    posterior = jb.fit(PROVED["exposure"], num_features=2)
    with pytest.raises(ValueError, match="make the posterior NaN"):
        posterior.update(x=[[0, 1]], reward=[1e9])
    count = posterior.history.capacity + 1
    overfull = stream(posterior, {"x": np.full((count, 2), 1e-3), "reward": np.zeros(count)}, 0, count)
    assert overfull.diagnostics()["history_full"] == 1
    assert np.isnan(overfull.sample(jax.random.key(0), 1, ACTIONS)).all()


@slow
def test_an_agent_has_the_posterior_of_its_rows_when_it_is_reopened(tmp_path):
    rng, policy = np.random.default_rng(4), jb.policies.ThompsonSampling(PROVED["logits"])
    options = {"arms": [0, 1, 2], "num_features": 2, "path": tmp_path / "agent.db"}
    agent, x, reward = jb.Agent(policy, **options), [], []
    for _ in range(40):
        decision = agent.choose(ACTIONS)
        x.append(ACTIONS[decision.arm])
        reward.append(rng.binomial(1, special.expit(x[-1] @ [-1, 1])))
        agent.observe(decision.id, reward=reward[-1])
    agent.close()
    values, weights = quadrature(logistic_terms, np.array(x), np.array(reward), 1.5)
    agent = jb.Agent(policy, **options)
    assert_agrees(agent.posterior, special.expit(values), weights)
    agent.close()
