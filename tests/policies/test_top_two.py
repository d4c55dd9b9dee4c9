"""Top-two rules: one round against the papers' formulas, and whole studies on models that share information."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gallery import MODELS
from scipy import stats

import jaxbandits as jb
from jaxbandits import stopping, strategies
from jaxbandits._numerics.sums import Sum
from jaxbandits._studies import identification_loop
from jaxbandits.policies import Round, Tally, TopTwo

COUNTS, MEANS, DRAWS = np.array([12, 5, 40, 3]), np.array([0.6, 0.4, 0.3, -0.2]), 20_000


def chances_of_each_arm(policy, scale=1):
    """How often it plays each arm, and the posterior's means and variances."""
    counts = COUNTS * scale
    arm = np.repeat(np.arange(4), counts)
    posterior = jb.fit(jb.models.gaussian, arm=arm, reward=MEANS[arm], num_arms=4)
    round = Round(jnp.int32(len(arm) + 1), jnp.int32(10**6), Tally(counts, counts, Sum.of(jnp.asarray(counts * MEANS))))
    keys = jax.random.split(jax.random.key(0), DRAWS)
    played = jax.jit(jax.vmap(lambda key: policy.scores(posterior, key, round).argmax()))(keys)
    return np.bincount(played, minlength=4), counts * MEANS / (counts + 1), 1 / (counts + 1)


@pytest.mark.parametrize("rule", ["t3c", "ttts", "eb_tci", "ttei"])
def test_one_round(rule):
    """Each case fails by chance with probability 4e-4."""
    stop = stopping.LikelihoodRatio(jb.families.Gaussian())
    played, mean, variance = chances_of_each_arm(getattr(strategies, rule)(jb.models.gaussian, stop, 0.3).policy)
    best = np.bincount(np.random.default_rng(0).normal(mean, variance**0.5, (10**6, 4)).argmax(1)) / 10**6
    cost = np.maximum(MEANS[:, None] - MEANS, 0) ** 2 / (2 * (1 / COUNTS[:, None] + 1 / COUNTS))

    def improvement(gap, variance):
        z = gap / variance**0.5
        return variance**0.5 * (z * stats.norm.cdf(z) + stats.norm.pdf(z))

    def highest(scores):
        top = np.where(np.eye(4), -np.inf, scores)
        return top == top.max(1, keepdims=True)

    leader, challenger = {
        "t3c": (best, highest(-cost)),
        "ttts": (best, best * (1 - np.eye(4))),
        "eb_tci": (np.eye(4)[0], highest(-cost - np.log(COUNTS))),
        "ttei": (
            np.eye(4)[improvement(mean - mean.max(), variance).argmax()],
            highest(improvement(mean - mean[:, None], variance + variance[:, None])),
        ),
    }[rule]
    want = 0.3 * leader + 0.7 * leader @ (challenger / challenger.sum(1, keepdims=True))
    assert all(stats.binomtest(int(k), DRAWS, p).pvalue > 1e-4 for k, p in zip(played, want, strict=True))


def test_a_sure_posterior_still_gives_the_likeliest_challenger():
    """Redrawing would take about 1e34 tries. Fails by chance with probability 1e-4."""
    played = chances_of_each_arm(TopTwo(jb.models.gaussian, challenger="resample"), scale=1000)[0]
    assert played[2:].sum() == 0 and stats.binomtest(int(played[1]), DRAWS).pvalue > 1e-4


ANGLES = np.linspace(0, 2 * np.pi, 12, endpoint=False)
CIRCLE = np.c_[np.cos(ANGLES), np.sin(ANGLES)]


def plain_t3c_on_the_circle(num_runs):
    """Stopping times, in NumPy. The best mean is wrong only if one of its two neighbours beats it."""
    rng, times = np.random.default_rng(0), []
    w, cov = np.zeros((num_runs, 2)), np.tile(np.eye(2), (num_runs, 1, 1))

    def leads(arm, others):
        gaps = CIRCLE[arm][:, None] - others
        return (gaps @ w[..., None])[..., 0] / np.sqrt(((gaps @ cov) * gaps).sum(-1) + 1e-300)

    for t in range(1, 100_000):
        runs = len(w)
        leader = ((w + (np.linalg.cholesky(cov) @ rng.normal(size=(runs, 2, 1)))[..., 0]) @ CIRCLE.T).argmax(1)
        cost = np.maximum(leads(leader, CIRCLE), 0) + 1e-9 * rng.random((runs, 12)) + 1e9 * np.eye(12)[leader]
        x = CIRCLE[np.where(rng.random(runs) < 0.5, leader, cost.argmin(1))]
        along = (cov @ x[..., None])[..., 0]
        gain = along / (1 + (along * x).sum(1, keepdims=True))
        w = w + gain * (x[:, 0] + rng.normal(size=runs) - (w * x).sum(1))[:, None]
        cov = cov - gain[:, :, None] * along[:, None]
        best = (w @ CIRCLE.T).argmax(1)
        going = stats.norm.sf(leads(best, CIRCLE[(best[:, None] + [-1, 1]) % 12])).sum(1) > 0.05
        times += [t] * (~going).sum()
        if not going.any():
            return times
        w, cov = w[going], cov[going]


@pytest.mark.slow
@pytest.mark.parametrize("rule", ["t3c", "ttts", "ttei", "eb_tci"])
def test_a_linear_model_shares_what_it_learns(rule):
    """So it hardly pulls the arms that point away, by over ten standard errors. The last check's level is 1e-4."""
    models = {"shared": jb.models.linear_regression, "apart": jb.models.gaussian}
    stop = stopping.PosteriorProbability(0.05)
    rules = {name: getattr(strategies, rule)(model, stop) for name, model in models.items()}
    found = jb.compare(jb.envs.Linear([1.0, 0.0], CIRCLE), rules, num_runs=256)
    shared, apart = (each.pulls[:, 3:10].sum(1).mean() for each in found.values())
    print(found, shared, apart)
    assert shared < 0.5 * apart and found["shared"].correct.mean() > 0.8
    if rule == "t3c":
        assert stats.ttest_ind(found["shared"].stopping_time, plain_t3c_on_the_circle(1024)).pvalue > 1e-4


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::jaxbandits.UnfinishedWarning")
@pytest.mark.parametrize(
    "model, rule, engine, top, epsilon",
    [
        ("hierarchical_clicks", "t3c", jb.inference.SMC(1024), 1, 0.02),
        ("overdispersed_counts", "ttts", None, 2, 0.3),
        ("logistic", "ttei", jb.inference.Laplace(), 1, 0.02),
        ("logistic", "ttts", None, 1, 0.02),
    ],
)
def test_approximate_engines_keep_the_bayesian_guarantee(model, rule, engine, top, epsilon):
    """On problems from the prior. A rule that erred exactly delta would fail with probability 1e-4."""
    features = np.random.default_rng(0).normal(size=(4, 2)) if model == "logistic" else None
    strategy = getattr(strategies, rule)(
        MODELS[model], stopping.PosteriorProbability(0.1, top, epsilon), inference=engine
    )
    found = jb.identify(jb.envs.FromModel(MODELS[model], 4, features), strategy, num_runs=128, max_steps=2000)
    print(found)
    assert found.stopped.mean() > 0.7 and found.summary().errors.item() <= stats.binom.isf(1e-4, 128, 0.1)


@pytest.mark.slow
def test_a_history_that_grows_gives_the_same_runs(monkeypatch):
    strategy = strategies.t3c(jb.models.beta_bernoulli, stopping.Budget(600), inference=jb.inference.Grid())
    env = jb.envs.Bernoulli([0.3, 0.5, 0.4])
    whole = jb.identify(env, strategy, num_runs=4)
    monkeypatch.setattr(identification_loop, "FIRST_ROOM", 64)
    grown = jb.identify(env, strategy, num_runs=4)
    np.testing.assert_array_equal(grown.pulls, whole.pulls)
    assert not grown.diagnostics["history_full"].any()
