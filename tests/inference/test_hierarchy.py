"""Quadrature over a hierarchy's shared latents, against brute force in float64."""

import warnings

import hierarchies
import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from hierarchies import CASES, brute_force, rows_of
from hypothesis import given
from hypothesis import strategies as st
from numpyro import deterministic, sample
from scipy import special, stats

import jaxbandits as jb
from jaxbandits._numerics import peaks

SCORES = np.array([-3.72, -1, 0, 1, 3.72])
_STREAMED = jax.jit(lambda prior, arm, y, n: jax.lax.fori_loop(0, n, lambda i, p: p.observe(arm[i], None, y[i]), prior))


def streamed(prior, rows):
    return _STREAMED(prior, *(np.resize(rows[name], 100_000) for name in ("arm", "reward")), len(rows["arm"]))


def assert_right(posterior, wanted, arms):
    """The draws fail by chance with probability below 1e-5."""
    sides = [posterior.upper_quantile if z > 0 else posterior.lower_quantile for z in SCORES]
    found = np.array([side(stats.norm.logsf(abs(z))) for side, z in zip(sides, SCORES, strict=True)], float).T[arms]
    np.testing.assert_array_less(np.abs(posterior.mean()[np.array(arms)] - wanted.mean) / wanted.sd, 0.05)
    np.testing.assert_allclose(found[:, 3] - found[:, 1], wanted.quantiles[:, 3] - wanted.quantiles[:, 1], rtol=0.05)
    # A heavy tail's far quantile is dozens of sds out, and is right to 3% of that distance.
    limit = np.maximum(0.1 * wanted.sd[:, None], 0.03 * np.abs(wanted.quantiles - wanted.mean[:, None]))
    np.testing.assert_array_less(np.abs(found - wanted.quantiles), limit)
    draws = np.asarray(posterior.sample(jax.random.key(0), 20_000))[:, arms]
    shares = (draws[..., None] < wanted.quantiles[:, 1:4]).mean(0)
    np.testing.assert_array_less(np.abs(shares - stats.norm.cdf(SCORES[1:4])), 0.025)
    assert not any(posterior.diagnostics().values())


@pytest.mark.parametrize(
    "name, num_arms, sizes",
    [
        pytest.param("rates", 5, [1000], marks=pytest.mark.integration),
        pytest.param("centred clicks", 3, [1000], marks=pytest.mark.integration),
        *[pytest.param(name, 5, [0, 10, 1000, 100_000], marks=pytest.mark.slow) for name in CASES],
        *[pytest.param(name, 40, [1000, 100_000], marks=pytest.mark.slow) for name in ("rare rates", "schools")],
        pytest.param("equal arms", 3, [100_000], marks=pytest.mark.slow),
    ],
)
def test_against_brute_force(name, num_arms, sizes):
    case, arms = CASES[name], [0, 1, num_arms - 1]
    prior = jb.fit(jb.Model(case.model, **dict(case.numbers)), num_arms=num_arms)
    assert repr(prior).startswith("<Quadrature")
    for count in sizes:
        rows = rows_of(case, num_arms, count, 1)
        wanted = brute_force(case, num_arms, rows, arms, SCORES)
        for posterior in (prior.update(**rows), streamed(prior, rows)) if count else [prior]:
            assert_right(posterior, wanted, arms)


@pytest.mark.slow
def test_ten_thousand_arms():
    """With two rows each, so that every arm rests on the shared latents, and any bias in an arm's evidence adds up."""
    rng, arm = np.random.default_rng(0), np.repeat(np.arange(9_999), 2)
    reward = rng.binomial(1, special.expit(-1 + 1.5 * rng.normal(size=9_999))[arm]).astype(float)
    counts = np.bincount(np.bincount(arm, reward).astype(int))
    centre, spread = (axis.ravel() for axis in np.meshgrid(np.linspace(-1.3, -0.7, 61), np.linspace(1, 2, 61)))
    scores = np.linspace(-8, 8, 201)
    p, weights = special.expit(centre[:, None] + spread[:, None] * scores), special.softmax(-(scores**2) / 2)
    heights = sum(count * np.log((p**k * (1 - p) ** (2 - k)) @ weights) for k, count in enumerate(counts))
    mass, means = special.softmax(heights - (centre + 1.5) ** 2 / 2 - spread**2 / 2), p @ weights
    found = jb.fit(hierarchies.clicks, arm=arm, reward=reward, num_arms=10_000)
    assert abs(found.mean()[-1] - mass @ means) < 0.1 * np.sqrt(mass @ (means - mass @ means) ** 2)
    spreads, chances = np.exp(found.nodes.points[1]), special.softmax(found.nodes.log_weights)
    assert abs(chances @ spreads - mass @ spread) < 0.1 * np.sqrt(mass @ (spread - mass @ spread) ** 2)


@pytest.mark.slow
def test_an_exposure_counts_as_that_many_rows():
    def exposed(arm, x, num_arms, reward=None):
        centre, spread = sample("centre", dist.Normal(1, 1)), sample("spread", dist.HalfNormal(0.4))
        rate = sample("rate", dist.LogNormal(centre, spread).expand([num_arms]))
        sample("reward", dist.Poisson(2 * x[:, 0] * rate[arm]), obs=reward)

    rows = rows_of(CASES["log counts"], 5, 60, 1)
    totals = {"arm": np.arange(4), "x": np.bincount(rows["arm"])[:, None] / 2, "reward": np.bincount(*rows.values())}
    wanted = brute_force(CASES["log counts"], 5, rows, range(5), [])
    np.testing.assert_array_less(
        np.abs(jb.fit(exposed, num_arms=5, **totals).mean([0.5]) - wanted.mean) / wanted.sd, 0.05
    )


@pytest.mark.slow
def test_the_variances_of_gaps_allow_for_the_shared_latents():
    """Fails by chance with probability below 1e-5."""
    posterior = jb.fit(hierarchies.schools, arm=[0, 1], reward=[40.0, 60.0], num_arms=4)
    draws = np.asarray(posterior.sample(jax.random.key(0), 400_000), float)
    wanted = [draws.var(0), (draws - draws[:, 1:2]).var(0)]
    np.testing.assert_allclose(posterior.spread(jnp.int32(1), None), wanted, rtol=0.025)


@pytest.mark.slow
@pytest.mark.parametrize("model", [hierarchies.rates, hierarchies.clicks, hierarchies.noisy_schools])
def test_it_is_calibrated_under_its_own_thompson_sampling(model):
    """Each model fails by chance with probability 3e-4."""

    class Known(jb.envs.EnvWrapper):
        def offer(self, problem, key, t):
            offer = super().offer(problem, key, t)
            return offer._replace(x=offer.means[:, None])

    def record(state, round):
        return jnp.stack([round.x[:, 0] < state.quantile(jnp.float32(z), None) for z in (-1.28, 0.0, 1.28)])[:, 0]

    env, policy = Known(jb.envs.FromModel(model, 6)), jb.policies.ThompsonSampling(model)
    with warnings.catch_warnings(action="ignore", category=jb.inference.ApproximationWarning):
        result = jb.simulate(env, policy, horizon=200, num_runs=1024, checkpoints=[200], record=record)
    assert np.any(list(result.diagnostics.values()), 0).mean() < 0.01  # a few runs may say that they are in doubt
    below = result.recorded[:, -1].sum(0)
    assert min(stats.binomtest(int(k), 1024, p).pvalue for k, p in zip(below, (0.1, 0.5, 0.9), strict=True)) > 1e-4


@pytest.mark.integration
def test_the_agent_and_the_policies_use_it_and_its_state_does_not_grow(tmp_path):
    policy = jb.policies.BayesUCB(hierarchies.rates)
    with jb.Agent(policy, ["a", "b", "c"], path=tmp_path / "agent") as agent:
        for _ in range(60):
            decision = agent.choose()
            agent.observe(decision.id, decision.arm == "b")
        history = agent.history()
    with jb.Agent(policy, ["a", "b", "c"], path=tmp_path / "agent") as agent:
        assert agent.choose().arm == "b" and (history.arm == "b").sum() > 45
    prior = jb.fit(hierarchies.rates, num_arms=5)
    assert jax.tree.map(jnp.shape, jax.tree.leaves(prior.reserve(10**7))) == [
        leaf.shape for leaf in jax.tree.leaves(prior)
    ]
    assert np.isnan(streamed(prior, {"arm": np.array([0]), "reward": np.array([2.0])}).expected(None)).all()


@pytest.mark.slow
def test_it_warns_where_a_grid_or_float32_cannot_hold_the_posterior():
    def model(arm, num_arms, reward=None, df=1.0, centre=0.0):
        top, spread = sample("top", dist.StudentT(df, centre, 1)), sample("spread", dist.HalfNormal(1))
        sample("reward", dist.Normal(sample("m", dist.Normal(top, spread).expand([num_arms]))[arm], 1), obs=reward)

    with pytest.warns(jb.inference.ApproximationWarning, match="edge of its grid"):
        jb.fit(jb.Model(model, df=0.5), num_arms=3)
    with pytest.warns(jb.inference.ApproximationWarning, match="rounding"):
        jb.fit(
            jb.Model(model, df=30.0, centre=1e6), arm=[0, 1, 2] * 900, reward=[1e6, 1e6 + 2, 1e6 - 1] * 900, num_arms=3
        )


@pytest.mark.slow
def test_it_warns_of_a_value_that_rounds_where_the_latents_do_not():
    def model(arm, num_arms, reward=None):
        top, spread = sample("top", dist.Normal()), sample("spread", dist.HalfNormal(1))
        m = sample("m", dist.Normal(top, spread).expand([num_arms]))[arm]
        deterministic("mean_reward", 1e6 + m)
        sample("reward", dist.Normal(m, 1), obs=reward)

    with pytest.warns(jb.inference.ApproximationWarning, match="rounding"):
        jb.fit(model, arm=[0, 1, 2] * 900, reward=[0, 2, -1] * 900, num_arms=3)


@pytest.mark.slow
def test_it_warns_of_a_spread_so_wide_that_an_arms_law_is_lopsided():
    with pytest.warns(jb.inference.ApproximationWarning, match="far from the Gaussian"):
        jb.fit(
            jb.Model(hierarchies.clicks, most=8.0), arm=np.repeat(range(6), 9), reward=np.repeat([0, 1], 27), num_arms=6
        )


@jax.jit
def _chance_quantile(z, *numbers):
    peak = peaks.chance_peak(*numbers)[0]
    return peak.mode + peak.solve(z, corrected=True)


_COUNTS = st.one_of(st.integers(0, 3), st.floats(0, 15).map(lambda log: round(np.exp(log))))


@given(_COUNTS, _COUNTS, st.floats(-8, 8), st.floats(0.01, 2), st.floats(-3, 3))
def test_a_logits_quantile_at_any_count(wins, losses, mean, sd, z):
    """The limit does not hold under a wider prior, as the manual says."""
    t = np.linspace(-40, 40, 4001)
    for _ in range(3):
        heights = wins * special.log_expit(t) + losses * special.log_expit(-t) - ((t - mean) / sd) ** 2 / 2
        kept = np.flatnonzero(heights > heights.max() - 30)
        places, t = t, np.linspace(t[max(kept[0] - 1, 0)], t[min(kept[-1] + 1, 4000)], 4001)
    weights = special.softmax(heights)
    spread = np.sqrt(weights @ (places - weights @ places) ** 2)
    wanted = np.interp(stats.norm.cdf(z), np.cumsum(weights) - weights / 2, places)
    assert abs(_chance_quantile(*map(jnp.float32, (z, wins, losses, mean, sd**-2))) - wanted) < 0.05 * spread
