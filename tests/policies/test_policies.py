import batches
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference
from marks import slow_after
from scipy import special, stats

import jaxbandits as jb
from jaxbandits._numerics.special import normal_score

envs, models, policies = jb.envs, jb.models, jb.policies
KEY = jax.random.key(0)


class Logged(jb.Policy):
    """Another policy, with a log of its rounds."""

    inner: jb.Policy
    length: int = eqx.field(static=True)

    def init(self, key, task):
        return self.inner.init(key, task), 0, jnp.zeros((self.length, 2 + (task.num_features or 0)))

    def scores(self, state, key, round):
        return self.inner.scores(state[0], key, round)

    def update(self, state, arm, x, reward):
        inner, t, log = state
        row = jnp.concatenate([jnp.array([arm, reward]), jnp.zeros(0) if x is None else x])
        return self.inner.update(inner, arm, x, reward), t + 1, log.at[t].set(row)


def history(env, policy, horizon):
    log = np.asarray(jb.rollout(KEY, env, Logged(policy, horizon), horizon=horizon).state[2], float)
    return log[:, 0].astype(int), log[:, 1], log[:, 2:]


@pytest.mark.parametrize("c, prior", [(0.0, 1.0), (5.0, 0.5), (1.0, 0.1)])
def test_bayes_ucb_plays_scipys_highest_quantile_every_round(c, prior):
    policy = policies.BayesUCB(jb.Model(models.beta_bernoulli, alpha=prior, beta=prior), c=c)
    arm, reward, _ = history(envs.Bernoulli([0.05, 0.3, 0.35, 0.4]), policy, 3000)
    pulled, t = np.eye(4)[arm], np.arange(1, 3001)
    a, b = (prior + np.cumsum(part, 0) - part for part in (pulled * reward[:, None], pulled * (1 - reward[:, None])))
    tail = np.minimum(1 / (t * np.maximum(np.log(t), 1) ** c), 0.5)
    index = stats.beta.isf(tail[:, None], a, b)
    assert ((index.max(1) - index[t - 1, arm]) / stats.beta.std(a, b).min(1)).max() < 0.01


def test_the_linear_schedule_plays_the_highest_bound_every_round():
    rng = np.random.default_rng(0)
    actions = rng.normal(size=(6, 3))
    policy = policies.BayesUCB(models.linear_regression, log_tail=policies.LinearTail(0.1))
    arm, reward, x = history(envs.Linear(0.2 * rng.normal(size=3), actions), policy, 300)
    assert len(set(arm[100:])) > 1
    for t in range(1, 301):
        weights, root, _ = reference.regression(x[: t - 1], reward[: t - 1], np.zeros(3), np.eye(3))
        z = stats.norm.isf(3 * 0.1 / (np.pi**2 * 6 * t**2))
        index = actions @ weights + z * reference.predictive_sd(root, actions)
        assert index.max() - index[arm[t - 1]] < 1e-4


class Quantiles(policies.BayesianPolicy):
    """Keeps both quantiles, at a tail that falls each round, as the simulation loop computes them."""

    log_tails: np.ndarray = None

    def init(self, key, task):
        return super().init(key, task), 0, jnp.zeros((2, task.num_arms))

    def scores(self, state, key, round):
        return jnp.zeros(round.num_arms)

    def update(self, state, arm, x, reward):
        posterior = state[0].observe(arm, x, reward)
        z = normal_score(self.log_tails[state[1]])
        return posterior, state[1] + 1, jnp.stack([posterior.quantile(z, None), posterior.quantile(-z, None)])

    def refresh_due(self, state, t):
        return False

    def diagnostics(self, state):
        return state[0].diagnostics()


SHAPES = np.array([0.5, 1, 2.5, 17, 400, 3e5, 1e8])
FIRST, SECOND = (axis.ravel() for axis in np.meshgrid(SHAPES, SHAPES))


@pytest.mark.slow
@pytest.mark.parametrize("family", ["beta", "gamma", "student"])
def test_quantiles_inside_the_loop(family):
    tails, ones = np.array([0.5, 0.1, 1e-3, 1e-7, 1e-11, 1e-15]), np.ones(len(FIRST))
    env, model = {
        "beta": (envs.Bernoulli(ones), jb.Model(models.beta_bernoulli, alpha=FIRST, beta=SECOND)),
        "gamma": (envs.Poisson(0 * ones), jb.Model(models.gamma_poisson, alpha=FIRST)),
        "student": (envs.Gaussian(0 * ones, 0), jb.Model(models.normal_inverse_gamma, noise_shape=FIRST)),
    }[family]
    found = jb.simulate(
        env,
        Quantiles(model, None, np.log(tails)),
        horizon=len(tails),
        num_runs=16,
        record=lambda state, round: (round.tally.pulls, jnp.asarray(state[2])),
    )
    for t, tail in enumerate(tails):
        pulls, (upper, lower) = found.recorded[0][:, t], np.swapaxes(found.recorded[1][:, t], 0, 1)
        if family == "beta":
            a, b = FIRST + pulls, SECOND + 0 * pulls
            want = [special.expit(s * reference.beta_upper_logit(tail, *ab)) for s, ab in ((1, (a, b)), (-1, (b, a)))]
            moments = reference.beta_moments(a, b)
        elif family == "gamma":
            want = [np.exp(reference.gamma_log_quantile(tail, FIRST, side)) / (1 + pulls) for side in (True, False)]
            moments = FIRST / (1 + pulls), np.sqrt(FIRST) / (1 + pulls)
        else:
            shape = FIRST + pulls / 2
            scale = np.sqrt(1 / shape / (1 + pulls))
            want, moments = [side * scale * stats.t.isf(tail, 2 * shape) for side in (1, -1)], (0, scale)
        assert reference.quantile_error(np.array([upper, lower]), np.array(want), *moments).max() < 1


@pytest.mark.integration
@pytest.mark.parametrize(
    "env, policy",
    slow_after(
        2,
        [
            (envs.Bernoulli([0.5] * 3), policies.Uniform()),
            (envs.Bernoulli([0.5] * 3), policies.BayesUCB(models.beta_bernoulli)),
            (envs.Bernoulli([1.0] * 3), policies.BayesUCB(models.beta_bernoulli, c=5)),
            (
                envs.Bernoulli([0.5] * 3),
                policies.ThompsonSampling(jb.Model(models.beta_bernoulli, alpha=0.01, beta=0.01)),
            ),
            (envs.Gaussian([0.0] * 3), policies.BayesUCB(models.gaussian)),
            (envs.Linear([1.0], [[1.0]] * 3), policies.ThompsonSampling(models.linear_regression)),
        ],
    ),
)
@pytest.mark.parametrize("horizon", [1, 50])
def test_identical_arms_are_played_equally(env, policy, horizon):
    """Fails by chance with probability 2e-4."""
    result = jb.simulate(env, policy, horizon=horizon, num_runs=16_384)
    assert (result.regret == 0).all()
    for pulls in result.pulls.T:
        reference.assert_mean(pulls, horizon / 3)


def test_thompson_plays_each_arm_with_its_chance_of_being_best():
    """With shapes of 0.01, draws round to 0 and 1. Fails by chance with probability 6e-5."""
    model = jb.Model(models.beta_bernoulli, alpha=[0.01, 0.01], beta=[0.01, 0.03])
    result = jb.simulate(envs.Bernoulli([0.5, 0.5]), policies.ThompsonSampling(model), horizon=1, num_runs=65_536)
    edges = np.linspace(-700, 700, 20_001)

    def law(a, b):
        return np.where(
            edges < 0, special.betainc(a, b, special.expit(edges)), special.betaincc(b, a, special.expit(-edges))
        )

    first, second = np.r_[0, law(0.01, 0.01), 1], np.r_[0, law(0.01, 0.03), 1]
    reference.assert_mean(result.pulls[:, 0], np.diff(first) @ (second[1:] + second[:-1]) / 2)


def fresh_actions(key):
    return jax.random.normal(key, (4, 2))


@pytest.mark.slow
@pytest.mark.parametrize(
    "model, features",
    [
        (jb.Model(models.normal_inverse_gamma, noise_shape=3.0), None),
        (jb.Model(models.gamma_exponential, alpha=4.0), None),
        (jb.Model(models.beta_binomial, total_count=3), None),
        (jb.Model(models.hybrid_regression, noise_sd=None, noise_shape=3.0), fresh_actions),
    ],
)
def test_posteriors_from_thompsons_own_data_are_calibrated(model, features):
    """On problems from the prior, the truth is a draw from the posterior. Fails by chance with probability 4e-4."""
    env, x = envs.FromModel(model, 4, features), None if features is None else fresh_actions(KEY)
    scores = (-1.0, 0.0, 1.5)

    def above(drawn, state):
        return [(env._means(drawn.latents, x) > state.policy.quantile(z, x))[:2] for z in scores]

    found = batches.at_the_end(above, env, policies.ThompsonSampling(model), 60, np.arange(4096))
    for z, arms in zip(scores, found, strict=True):
        for arm in arms.T:
            reference.assert_mean(arm, stats.norm.sf(z))


def test_a_run_can_start_from_a_posterior():
    posterior = jb.fit(models.beta_bernoulli, arm=[0] * 99 + [1] * 99, reward=[0] * 99 + [1] * 99, num_arms=2)
    result = jb.simulate(envs.Bernoulli([0.0, 1.0]), policies.ThompsonSampling(posterior), horizon=20, num_runs=32)
    assert (result.pulls == [0, 20]).all()
    with pytest.raises(ValueError, match="num_arms=2 and the environment has 3"):
        jb.simulate(envs.Bernoulli([0.0] * 3), policies.ThompsonSampling(posterior), horizon=20)


class KnownGaussian(jb.Posterior):
    """A user's own posterior: unit noise and a standard normal prior."""

    count: jax.Array
    total: jax.Array
    num_arms: int = eqx.field(static=True, default=3)
    num_features: None = eqx.field(static=True, default=None)

    def expected(self, x):
        return self.total / self.count

    def draw(self, key, x):
        return self.expected(x) + jax.random.normal(key, (3,)) / jnp.sqrt(self.count)

    def quantile(self, z, x):
        return self.expected(x) + z / jnp.sqrt(self.count)

    def observe(self, arm, x, reward):
        pulled = jnp.arange(3) == arm
        return KnownGaussian(self.count + pulled, self.total + pulled * reward)


@pytest.mark.slow
def test_policies_need_only_the_posterior_interface():
    own = KnownGaussian(jnp.ones(3), jnp.zeros(3))
    np.testing.assert_allclose(own.update(arm=[0, 0], reward=[1, 2]).mean(), [1, 0, 0])
    pair = {"own": policies.BayesUCB(own), "exact": policies.BayesUCB(models.gaussian)}
    found = jb.compare(envs.Gaussian([0, 0.3, 0.5]), pair, horizon=100, num_runs=64)
    np.testing.assert_array_equal(found["own"].pulls, found["exact"].pulls)


@pytest.mark.parametrize(
    "build, message",
    [
        (lambda: policies.BayesUCB(models.gaussian, c=-1), "c is -1"),
        (lambda: policies.BayesUCB(models.gaussian, c=np.nan), "c is nan"),
        (lambda: policies.BayesUCB(models.gaussian, c=1, log_tail=policies.LinearTail()), "left out"),
        (lambda: policies.BayesUCB(models.gaussian, log_tail=lambda t, k: 1 / t), "log of a tail"),
        (lambda: policies.LinearTail(1.5), "between 0 and 1"),
        (lambda: policies.ThompsonSampling("gaussian"), "must be a NumPyro function"),
        (lambda: policies.ThompsonSampling(models.gaussian, inference="exact"), "must be an engine"),
    ],
)
def test_bad_policies(build, message):
    with pytest.raises((ValueError, TypeError), match=message):
        jb.simulate(envs.Gaussian([0, 1]), build(), horizon=5)
