"""What an engine refuses, what it warns of, and what it does beyond its points."""

import contextlib
import functools
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import optax
import pytest
from gallery import MODELS, assert_close, quantiles
from numpyro.infer import autoguide
from scipy import stats

import jaxbandits as jb
from jaxbandits.inference import NUTS, SMC, SVI, ApproximationWarning, Auto, Grid, Laplace

slow = pytest.mark.slow


def switch(arm, num_arms, reward=None):
    works = numpyro.sample("works", dist.Poisson(0.5).expand([num_arms]))
    numpyro.sample("reward", dist.Normal(works[arm], 1), obs=reward)


def flat(arm, num_arms, reward=None):
    level = numpyro.sample("level", dist.ImproperUniform(dist.constraints.real, (num_arms,), ()))
    numpyro.sample("reward", dist.Normal(level[arm], 1), obs=reward)


def penalised(arm, num_arms, reward=None):
    level = numpyro.sample("level", dist.Normal().expand([num_arms]))
    numpyro.factor("penalty", -jnp.abs(level).sum())
    numpyro.sample("reward", dist.Normal(level[arm], 1), obs=reward)


def unbounded_rate(arm, num_arms, reward=None):
    rate = numpyro.sample("rate", dist.Normal(0.5, 1).expand([num_arms]))
    numpyro.sample("reward", dist.Poisson(rate[arm]), obs=reward)


def squared(arm, num_arms, reward=None):
    root = numpyro.sample("root", dist.Normal(0, 10).expand([num_arms]))
    numpyro.deterministic("mean_reward", root[arm])
    numpyro.sample("reward", dist.Normal(root[arm] ** 2, 1), obs=reward)


def wild(arm, num_arms, reward=None):
    level = numpyro.sample("level", dist.StudentT(0.2).expand([num_arms]))
    numpyro.sample("reward", dist.Normal(level[arm], 1), obs=reward)


def heavy_tailed(arm, num_arms, reward=None):
    """It has no sufficient statistics."""
    level = numpyro.sample("level", dist.Normal().expand([num_arms]))
    numpyro.sample("reward", dist.StudentT(5, level[arm]), obs=reward)


def funnel(arm, num_arms, reward=None):
    spread = numpyro.sample("spread", dist.LogNormal(0, 3))
    level = numpyro.sample("level", dist.Normal(0, spread).expand([num_arms]))
    numpyro.sample("reward", dist.Normal(level[arm], 5), obs=reward)


@pytest.mark.parametrize("engine", [Auto, Grid, SMC, Laplace, SVI, NUTS])
@pytest.mark.parametrize(
    "model, message", [(switch, "`works` is discrete"), (flat, "`level` is improper"), (penalised, "factor `penalty`")]
)
def test_what_has_no_density_is_refused_by_name(engine, model, message):
    with pytest.raises(jb.ModelError, match=message):
        jb.fit(model, num_arms=2, inference=engine())
    assert message in jb.explain(model).reason


@pytest.mark.parametrize(
    "make, message",
    [
        (lambda: jb.fit(MODELS["hierarchical_clicks"], num_arms=3, inference=Grid()), "independent arms.*`centre`"),
        (lambda: jb.fit(jb.models.per_arm_regression, num_arms=2, num_features=3, inference=Grid()), "has 3; use SMC"),
        (lambda: jb.fit(MODELS["logistic"], num_features=40, inference=SMC(64)), "too many for 64 particles"),
        (lambda: jb.fit(MODELS["student_t"], num_arms=100_000), "past the limit of 2 GiB"),
        (lambda: jb.fit(MODELS["student_t"], num_arms=2, inference=SMC), "must be an engine"),
        (lambda: SMC(0), "num_particles must be at least"),
        (lambda: NUTS(target_accept_prob=1), "between 0 and 1"),
        (lambda: SVI(autoguide.AutoDelta), "use AutoNormal"),
        (lambda: SVI("normal"), "class from numpyro.infer.autoguide"),
        (lambda: SVI(optimizer=0.1), "from optax"),
        (lambda: SVI(learning_rate=-1), "positive"),
    ],
)
def test_bad_engines_are_refused(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make()


@pytest.mark.integration
def test_one_warning_tells_of_every_troubled_run_and_the_file_keeps_it(tmp_path):
    policy = jb.policies.ThompsonSampling(unbounded_rate)
    with pytest.warns(
        ApproximationWarning, match=r"one may be .* NaN or infinite .* in 8 of 8 runs.* two may"
    ) as caught:
        found = jb.compare(jb.envs.Poisson([1, 2]), {"one": policy, "two": policy}, horizon=20, num_runs=8)
    assert len(caught) == 1 and caught[0].filename == __file__ and "non_finite" in repr(found)
    found.save(tmp_path / "found.npz")
    np.testing.assert_equal(jb.load(tmp_path / "found.npz")["two"].diagnostics, found["two"].diagnostics)


@pytest.mark.parametrize(
    "model, engine, reward, trouble",
    [
        pytest.param(wild, Grid(), [0.0], "grid_edge", marks=slow),
        pytest.param(squared, NUTS(100, num_chains=16), [100.0] * 50, "not_converged", marks=slow),
        pytest.param(funnel, NUTS(500, target_accept_prob=0.6), [0.0] * 5, "divergent", marks=slow),
        pytest.param(squared, SMC(), [100.0] * 50, "not_converged", marks=slow),
        pytest.param(funnel, Laplace(), [0.0] * 5, "no_peak", marks=slow),
        pytest.param(jb.models.gaussian, SVI(learning_rate=1e-5), [3.0] * 200, "not_converged", marks=slow),
    ],
)
def test_a_struggling_engine_says_so(model, engine, reward, trouble):
    with pytest.warns(ApproximationWarning) as caught:
        posterior = jb.fit(model, arm=[0] * len(reward), reward=reward, num_arms=8, inference=engine)
    assert len(caught) == 1 and posterior.diagnostics()[trouble] > 0


@slow
def test_the_grid_holds_both_roots_of_a_square():
    posterior = jb.fit(squared, arm=[0] * 50, reward=[100.0] * 50, num_arms=1)
    assert quantiles(posterior)[[0, 2], 0] == pytest.approx([-10, 10], abs=0.01)
    assert posterior.mean()[0] == pytest.approx(0, abs=0.1)


@pytest.mark.integration
def test_rows_beyond_the_reserved_room_are_never_dropped_in_silence():
    def play(reward, room):
        prior = jb.fit(heavy_tailed, arm=[0], reward=reward[:1], num_arms=1, inference=Laplace()).reserve(room)
        posterior, _ = jax.lax.scan(lambda p, r: (p.update(arm=0, reward=r), None), prior, reward[1:])
        return posterior.mean()[0], posterior.diagnostics()["history_full"]

    mean, lost = jax.jit(play, static_argnums=1)(np.ones(5000), 0)
    assert np.isnan(mean) and lost == 5000 - 4098


@slow
def test_the_history_grows_on_the_host():
    posterior, x = jb.fit(jb.models.linear_regression, num_features=1, inference=Laplace()), np.ones((100_000, 1))
    rewards = np.random.default_rng(0).normal([[0], [1]], size=(2, 100_000))
    for reward in rewards:
        posterior = posterior.update(x=x, reward=reward)
    assert_close(quantiles(posterior, x[:1]), rewards.sum() / 200_001 + np.array([[-1], [0], [1]]) / 200_001**0.5)


@slow
def test_the_rounding_that_a_long_run_of_equal_rows_shares_is_reported():
    """It adds up to an sd of about 0.1 in the log density, where unequal rows' errors cancel."""
    x, reward = np.ones((200_000, 1)), np.repeat([0, 1], 100_000)
    with pytest.warns(ApproximationWarning, match="rounding"):
        posterior = jb.fit(jb.models.linear_regression, x=x, reward=reward, inference=Laplace())
    assert_close(quantiles(posterior, x[:1]), 0.5 + np.array([[-1], [0], [1]]) / 200_001**0.5)


def test_beyond_the_98_percent_point_quantiles_follow_the_stated_line():
    posterior = jb.fit(jb.models.gaussian, num_arms=2, inference=SMC())
    for side in (posterior.upper_quantile, posterior.lower_quantile):
        near, far = side(np.log(0.1)), side(np.log(0.02))
        for z in (3.0, 8.0):
            line = far + (far - near) * (z - stats.norm.isf(0.02)) / (stats.norm.isf(0.02) - stats.norm.isf(0.1))
            np.testing.assert_allclose(side(stats.norm.logsf(z)), line, rtol=1e-3)


@slow
@pytest.mark.parametrize(
    "engine, width",
    [
        (SVI(autoguide.AutoNormal, optax.sgd(0.02)), "mean-field"),
        (SVI(functools.partial(autoguide.AutoLowRankMultivariateNormal, rank=2), optax.adabelief), "true"),
        (SVI(autoguide.AutoIAFNormal, learning_rate=0.01), "true"),
    ],
)
def test_other_guides_and_optimisers_find_their_own_optimum(engine, width):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(200, 2)) @ [[1, 1], [0, 0.7]]
    reward = x @ [1, -1] + rng.normal(size=200)
    precision = x.T @ x + np.eye(2)
    sd = np.diag(precision) ** -0.5 if width == "mean-field" else np.diag(np.linalg.inv(precision)) ** 0.5
    # The mean-field optimum has under 60% of the true sds, which must be said.
    with pytest.warns(ApproximationWarning, match="far from") if width == "mean-field" else contextlib.nullcontext():
        posterior = jb.fit(jb.models.linear_regression, x=x, reward=reward, inference=engine)
    assert_close(quantiles(posterior, np.eye(2)), np.linalg.solve(precision, x.T @ reward) + np.outer([-1, 0, 1], sd))


@pytest.mark.slow
def test_check_trusts_a_good_engine_and_not_a_poor_one():
    model = jb.Model(jb.models.gamma_poisson, alpha=0.5, beta=5.0)
    with warnings.catch_warnings(action="error"):
        good, poor = (jb.check(model, inference=engine, num_rows=[5, 50]) for engine in (Grid(), Laplace()))
    assert good.trusted and "can be trusted" in str(good) and list(good.to_pandas().rows) == [5, 50]
    assert not poor.trusted and poor.findings[0].verdict == "differs" and "Do not trust" in str(poor)


@slow
@pytest.mark.parametrize("engine", [Grid, SMC, Laplace, SVI, NUTS])
def test_64_bit_mode(engine):
    with jax.enable_x64():
        rows = {"arm": [0, 1] * 100, "reward": np.sin(np.arange(200)), "num_arms": 2}
        posterior = jb.fit(jb.models.gaussian, inference=engine(), **rows)
        assert_close(quantiles(posterior), quantiles(jb.fit(jb.models.gaussian, **rows)))
        policy = jb.policies.ThompsonSampling(jb.models.linear_regression if engine is SMC else posterior, engine())
        result = jb.simulate(jb.envs.Linear([1.0], [[0.0], [1.0]]), policy, horizon=5, num_runs=2)
    assert result.regret.dtype == np.float64 and (result.pulls.sum(1) == 5).all()
