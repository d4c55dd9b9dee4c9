"""Each index, at every round of a run, against its formula in float64."""

import jax
import numpy as np
import pytest
import reference
from hypothesis import given
from hypothesis import strategies as st
from marks import slow_but
from scipy import special, stats

import jaxbandits as jb
from jaxbandits import envs, families, policies

HORIZON, BERNOULLI = 300, families.Bernoulli()
ARMS = {
    "Bernoulli": envs.Bernoulli([0.05, 0.5, 0.6, 1.0]),
    "Gaussian": envs.Gaussian([0, -1, 0.5, 0.4]),
    "Poisson": envs.Poisson([0.1, 2, 2.5, 3]),
    "Exponential": envs.Exponential([0.1, 2, 2.5, 3]),
}


def kl_ucb(family, form, c):
    def index(mean, count, t):
        t = HORIZON if form == "h-plus" else t
        level = np.log(t / (1 if form == "plain" else count)) + c * np.log(np.maximum(np.log(t), 1))
        return reference.confidence_limit(family, mean, np.maximum(level, 0) / count, True)

    return family, policies.KLUCB(ARMS[family].family(), c, form), index


def imed(family):
    def index(mean, count, t):
        return -count * reference.divergence(family, mean, mean.max(1, keepdims=True)) - np.log(count)

    return family, policies.IMED(ARMS[family].family()), index


def moss(known):
    def index(mean, count, t):
        return mean + np.sqrt(np.maximum(np.log((HORIZON if known else t) / (4 * count)), 0) / count)

    return "Bernoulli", policies.MOSS(known_horizon=known), index


CASES = {
    "ucb1": ("Gaussian", policies.UCB1(0.5), lambda mean, count, t: mean + 0.5 * np.sqrt(2 * np.log(t) / count)),
    "moss": moss(False),
    "moss-horizon": moss(True),
    **{f"kl-ucb-{family}": kl_ucb(family, "plain", 3.0) for family in ARMS},
    "kl-ucb-plus": kl_ucb("Poisson", "plus", 0.0),
    "kl-ucb-h-plus": kl_ucb("Bernoulli", "h-plus", 1.0),
    **{f"imed-{family}": imed(family) for family in ARMS},
}


@pytest.mark.parametrize("case", slow_but(["kl-ucb-plus", "imed-Exponential"], list(CASES)))
def test_an_index_follows_its_formula(case):
    family, policy, formula = CASES[case]
    found = jb.trace(ARMS[family], policy, horizon=HORIZON)
    assert sorted(found.arm[:4]) == [0, 1, 2, 3]
    wanted = formula(found.estimate[4:].astype(float), found.pulls[3:-1], found.steps[4:, None])
    np.testing.assert_allclose(found.index[4:], wanted, rtol=1e-4, atol=1e-5)
    assert (found.index[np.arange(HORIZON), found.arm] == found.index.max(1)).all()


def test_an_idle_arms_index_keeps_rising():
    tally = policies.Tally.empty(1).update(0, 1.0).update(0, 0.0)
    found = [policies.UCB1().scores(None, None, policies.Round(t, 100, tally)).item() for t in (4, 100)]
    assert found == pytest.approx([1.677410, 2.645966], abs=1e-6)


@pytest.mark.parametrize("per_arm", slow_but([True], [True, False]))
def test_linucb_is_a_ridge_regression_with_a_bonus(per_arm):
    rng = np.random.default_rng(0)
    context, actions = rng.normal(size=3), rng.normal(size=(2, 3))
    env = envs.Classification([context], [0], {0: {"a": 1, "b": 0.8}}) if per_arm else envs.Linear(context, actions, 0)
    found = jb.trace(env, policies.LinUCB(alpha=2.0, ridge=0.5), horizon=40)
    x = np.kron(np.eye(2), context) if per_arm else actions
    for t in range(40):
        seen, rewards = x[found.arm[:t]], found.means[0, found.arm[:t]]
        inverse = np.linalg.inv(0.5 * np.eye(x.shape[1]) + seen.T @ seen)
        wanted = x @ inverse @ seen.T @ rewards + 2 * np.sqrt(np.diag(x @ inverse @ x.T))
        np.testing.assert_allclose(found.index[t], wanted, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("family", ARMS)
def test_jeffreys_posteriors(family):
    """Each fails by chance with probability 1e-4."""
    tally = policies.Tally.empty(2).update(0, 1.0).update(0, 0.0).update(0, 1.0)
    policy = policies.JeffreysThompson(families.Gaussian(2.0) if family == "Gaussian" else ARMS[family].family())
    draw = jax.jit(jax.vmap(lambda key: policy.indices(None, key, policies.Round(4, 9, tally))))
    draws = np.asarray(draw(jax.random.split(jax.random.key(0), 20_000)))
    law = {
        "Bernoulli": stats.beta(2.5, 1.5),
        "Gaussian": stats.norm(2 / 3, 2 / 3**0.5),
        "Poisson": stats.gamma(2.5, scale=1 / 3),
        "Exponential": stats.invgamma(3, scale=2),
    }[family]
    assert stats.kstest(draws[:, 0], law.cdf).pvalue > 1e-4
    assert np.isinf(draws[:, 1]).all() == (family != "Bernoulli")


@pytest.mark.slow
def test_epsilon_greedy_explores_as_often_as_it_is_told():
    """Fails by chance with probability 1e-4."""
    rules = {"fixed": policies.EpsilonGreedy(0.3), "falling": policies.EpsilonGreedy(lambda t: 3 / t)}
    found = jb.compare(envs.Bernoulli([0, 0, 1]), rules, horizon=50, num_runs=4096)
    reference.assert_mean(found["fixed"].regret[:, -1], 2 + 47 * 0.3 * 2 / 3)
    reference.assert_mean(found["falling"].regret[:, -1], 2 + (2 / np.arange(4, 51)).sum())


def test_explore_then_commit_commits_for_good():
    """Fails by chance with probability 6e-5."""
    pulls = jb.simulate(envs.Bernoulli([0.4, 0.6]), policies.ExploreThenCommit(3), horizon=50, num_runs=16_384).pulls
    assert set(pulls[:, 0]) == {3, 47}
    joint = np.outer(*stats.binom.pmf(np.arange(4), 3, [[0.4], [0.6]]))
    reference.assert_mean(pulls[:, 0] == 47, np.tril(joint, -1).sum() + np.trace(joint) / 2)


@given(st.integers(1, 5000), st.floats(0, 1), st.integers(3, 10**6), st.sampled_from([0.0, 5.0]))
def test_bayes_ucb_lies_between_two_kl_ucb_indices(count, share, more, c):
    """Kaufmann, Cappé and Garivier (2012), Lemma 1. The slack is the quantile's stated accuracy."""
    wins, t = round(share * count), count + more
    extra = c * np.log(np.log(t))
    rewards = np.arange(count) < wins
    posterior = jb.fit(jb.models.beta_bernoulli, arm=np.zeros(count, int), reward=rewards, num_arms=1)
    index = posterior.upper_quantile(-np.log(t) - extra).item()
    slack = 0.01 * stats.beta.std(wins + 1, count - wins + 1) + 2e-7
    assert index <= BERNOULLI.upper_limit(wins / count, count, np.log(t) + extra) + slack
    assert index >= BERNOULLI.upper_limit(wins / (count + 1), count + 1, np.log(t / (count + 2)) + extra) - slack


@given(st.integers(1, 3000), st.integers(1, 3000), st.floats(-30, -1))
def test_a_beta_tail_is_a_binomial_one_and_obeys_its_bounds(a, b, log_tail):
    """P(Beta(a, b) <= x) = P(Bin(n, x) >= a), for n = a + b - 1, at the library's own quantile."""
    prior = jb.fit(jb.Model(jb.models.beta_bernoulli, alpha=float(a), beta=float(b)), num_arms=1)
    x, n = prior.lower_quantile(log_tail).item(), a + b - 1
    binomial = special.logsumexp(stats.binom.logpmf(np.arange(a, n + 1), n, x))
    assert binomial == pytest.approx(log_tail, rel=0.01)
    if a > n * x:
        exponent = n * BERNOULLI.divergence(a / n, x).item()
        assert -exponent * 1.001 - np.log(n + 1) <= binomial <= -exponent * 0.999


@pytest.mark.parametrize(
    "build, message",
    [
        (lambda: policies.KLUCB(BERNOULLI), "Bernoulli family needs"),
        (lambda: policies.KLUCB(BERNOULLI, form="minus"), "'h-plus'"),
        (lambda: policies.IMED(families.Gaussian), "call it"),
        (lambda: policies.UCB1(-1), "scale is -1"),
        (lambda: policies.EpsilonGreedy(2), "a probability"),
        (lambda: policies.EpsilonGreedy(lambda t: min(1, 5 / t)), "jax.numpy"),
        (lambda: policies.ExploreThenCommit(0), "at least 1"),
        (lambda: policies.LinUCB(), "needs features"),
        (lambda: policies.LinUCB(ridge=0), "positive"),
        (lambda: policies.BayesOptimal(4), "plans for 4 rounds"),
        (lambda: policies.BayesOptimal(), "cannot produce"),
        (lambda: policies.BayesOptimal(model=jb.models.gaussian), "Beta priors"),
        (lambda: policies.Gittins(jb.models.normal_inverse_gamma), "known noise"),
        (lambda: policies.InformationDirected(jb.models.gaussian, information="mutual"), "0 or 1"),
    ],
)
def test_bad_policies(build, message):
    with pytest.raises((ValueError, TypeError), match=message):
        jb.simulate(ARMS["Gaussian"], build(), horizon=5)
