"""Discrete latents, against sums over their values in float64."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from scipy import optimize, special, stats

import jaxbandits as jb

KEY, RNG = jax.random.key(0), np.random.default_rng(0)
ARM, NOISE = np.arange(60) % 3, RNG.normal(size=60)
Y = NOISE + np.array([0, 0.5, -1.2])[ARM]
integration, slow = pytest.mark.integration, pytest.mark.slow


@jax.jit
def streamed(prior, arm, reward):
    return jax.lax.scan(lambda posterior, row: (posterior.observe(*row), None), prior, (arm, None, reward))[0]


def inert(arm, num_arms, reward=None, share=0.3):
    with numpyro.plate("arms", num_arms):
        active, effect = numpyro.sample("active", dist.Bernoulli(share)), numpyro.sample("effect", dist.Normal(0, 1))
    numpyro.sample("reward", dist.Normal((active * effect)[arm], 1), obs=reward)


def gaussian_evidence(covariance, y=Y):
    return stats.multivariate_normal.logpdf(y, cov=covariance + np.eye(len(y)))


def inert_arm(y):
    """Its log evidence, its chance of being active, and its effect's law if it is."""
    joints = np.log([0.7, 0.3]) + [gaussian_evidence(variance, y) for variance in (0, 1)]
    return special.logsumexp(joints), special.softmax(joints)[1], stats.norm(y.sum() / 21, 21**-0.5)


def test_arms_that_may_be_inert_are_an_exact_mixture():
    evidence, chances, slabs = zip(*(inert_arm(Y[arm == ARM]) for arm in range(3)), strict=True)
    posterior = jb.fit(inert, arm=ARM, reward=Y, num_arms=3)
    assert posterior.exact and jb.explain(inert, num_arms=1000).engine == "exact"
    np.testing.assert_allclose(posterior.mean(), np.multiply(chances, [slab.mean() for slab in slabs]), atol=1e-4)
    assert posterior.log_evidence() == pytest.approx(sum(evidence), abs=1e-3)


@integration
def test_a_mixtures_quantiles_keep_its_atom_and_its_draws_are_joint():
    """Each check on draws fails by chance with probability under 1e-4."""
    posterior = streamed(jb.fit(inert, num_arms=3), ARM, Y)
    latents, values = jax.device_get((posterior.latents(KEY, 20_000), posterior.sample(KEY, 20_000)))
    for arm in range(3):
        _, chance, slab = inert_arm(Y[arm == ARM])
        for tail in (0.9, 0.5, 0.05, 1e-5):
            wanted = optimize.bisect(lambda v: chance * slab.sf(v) + (1 - chance) * (v < 0) - tail, -5, 5)  # noqa: B023
            assert posterior.upper_quantile(np.log(tail))[arm] == pytest.approx(wanted, abs=2e-3)
        on = latents["active"][:, arm] == 1
        assert abs(on.mean() - chance) < 0.015 and abs((values[:, arm] != 0).mean() - chance) < 0.015
        assert stats.kstest(latents["effect"][on, arm], slab.cdf).pvalue > 1e-4
    np.testing.assert_allclose(posterior.spread(jnp.int32(0), None)[0], values.var(0), rtol=0.2)


def around_a_baseline(arm, num_arms, reward=None):
    baseline = numpyro.sample("baseline", dist.Normal(0, 2))
    with numpyro.plate("arms", num_arms):
        active, effect = numpyro.sample("active", dist.Bernoulli(0.3)), numpyro.sample("effect", dist.Normal(0, 1))
    numpyro.sample("reward", dist.Normal(baseline + active[arm] * effect[arm], 1), obs=reward)


def with_a_switch(arm, num_arms, reward=None):
    wide = numpyro.sample("wide", dist.Categorical(jnp.array([0.2, 0.8])))
    with numpyro.plate("arms", num_arms):
        active = numpyro.sample("active", dist.Bernoulli(jnp.array([0.3, 0.6])[wide]))
        effect = numpyro.sample("effect", dist.Normal(0, jnp.array([0.3, 2.0])[wide]))
    numpyro.sample("reward", dist.Normal(active[arm] * effect[arm], 1), obs=reward)


def with_a_learnt_share(arm, num_arms, reward=None):
    inert(arm, num_arms, reward, numpyro.sample("share", dist.Beta(1, 2)))


def terms_of(model):
    """For each combination: its log prior, and the covariance of the arms' means."""
    for on in map(np.array, itertools.product((0, 1), repeat=3)):
        if model is around_a_baseline:
            yield stats.bernoulli.logpmf(on, 0.3).sum(), 4 + np.diag(on)
        elif model is with_a_learnt_share:
            yield special.betaln(1 + on.sum(), 5 - on.sum()) - special.betaln(1, 2), np.diag(on)
        else:
            for weight, share, sd in ((0.2, 0.3, 0.3), (0.8, 0.6, 2)):
                yield np.log(weight) + stats.bernoulli.logpmf(on, share).sum(), sd**2 * np.diag(on)


@pytest.mark.parametrize(
    "model, tolerance",
    [
        pytest.param(around_a_baseline, 1e-3, marks=integration),
        pytest.param(with_a_switch, 1e-3, marks=integration),
        pytest.param(with_a_learnt_share, 0.3, marks=slow),
    ],
)
def test_discrete_latents_that_tie_the_arms_together(model, tolerance):
    joints, means = [], []
    for log_prior, covariance in terms_of(model):
        joints.append(log_prior + gaussian_evidence(rows := covariance[ARM][:, ARM]))
        means.append(covariance[:, ARM] @ np.linalg.solve(rows + np.eye(60), Y))
    prior = jb.fit(model, num_arms=3)
    for posterior in (prior.update(arm=ARM, reward=Y), streamed(prior, ARM, Y)):
        assert posterior.log_evidence() == pytest.approx(special.logsumexp(joints), abs=tolerance)
        np.testing.assert_allclose(posterior.mean(), special.softmax(joints) @ means, atol=tolerance / 8)
    draws = posterior.sample(KEY, 20_000)  # 0.015 is over five standard errors
    np.testing.assert_allclose(draws.mean(0), posterior.mean(), atol=0.015)


class Either(dist.Distribution):
    support = dist.constraints.real

    def __init__(self, heavy, centre):
        self.heavy, self.centre = heavy, centre
        super().__init__(jnp.shape(centre))

    def log_prob(self, value):
        return jnp.where(self.heavy, *(law(self.centre, 1).log_prob(value) for law in (dist.Laplace, dist.Normal)))

    @property
    def mean(self):
        return self.centre


def either_likelihood(arm, num_arms, reward=None):
    heavy = numpyro.sample("heavy", dist.Bernoulli(0.5))
    centre = numpyro.sample("centre", dist.Normal(0, 1).expand([num_arms]))
    numpyro.sample("reward", Either(heavy, centre[arm]), obs=reward)


@integration
def test_a_choice_between_two_likelihoods():
    """The share of the draws fails by chance with probability under 1e-4."""
    y, nodes = 1.3 * Y, np.linspace(-6, 6, 4001)[:, None]
    heights = [law.logpdf(y, nodes) @ np.eye(3)[ARM] + stats.norm.logpdf(nodes) for law in (stats.norm, stats.laplace)]
    joints = np.log(0.5) + (special.logsumexp(heights, 1) + np.log(0.003)).sum(1)
    posterior, weights = jb.fit(either_likelihood, arm=ARM, reward=y, num_arms=3), special.softmax(joints)
    assert 0.05 < weights[1] < 0.95 and posterior.log_evidence() == pytest.approx(special.logsumexp(joints), abs=0.05)
    np.testing.assert_allclose(posterior.mean(), weights @ (special.softmax(heights, 1) * nodes).sum(1), atol=0.01)
    assert posterior.latents(KEY, 20_000)["heavy"].mean() == pytest.approx(weights[1], abs=0.02)
    with pytest.raises(ValueError, match="`reward` has no `sample`"):
        posterior.predictive(KEY, 5)


def hypotheses(arm, num_arms, reward=None):
    level = numpyro.sample("level", dist.Categorical(jnp.array([0.5, 0.3, 0.2])).expand([num_arms]))
    numpyro.sample("reward", dist.Poisson(jnp.array([0.0, 1.0, 3.0])[level][arm]), obs=reward)


@integration
def test_a_model_with_only_discrete_latents_and_a_value_that_the_rows_rule_out():
    posterior = jb.fit(hypotheses, arm=[0, 1, 1], reward=[0, 2, 1], num_arms=20)
    joints = [0.5, 0.3, 0.2] * np.array([stats.poisson.pmf(np.c_[y], [0, 1, 3]).prod(0) for y in ([0], [2, 1])])
    np.testing.assert_allclose(posterior.mean()[:2], joints @ [0, 1, 3] / joints.sum(1), rtol=1e-5)
    assert posterior.log_evidence() == pytest.approx(np.log(joints.sum(1)).sum(), abs=1e-4)
    assert posterior.upper_quantile(np.log(0.5))[:2].tolist() == [0, 1]


def test_too_many_combinations_are_refused_before_any_fit_is_compiled(compilations):
    def endless(arm, num_arms, reward=None):
        count = numpyro.sample("count", dist.Poisson(3).expand([num_arms]))
        numpyro.sample("reward", dist.Normal(count[arm], 1), obs=reward)

    with pytest.raises(jb.ModelError, match="about 1e30 combinations, past the limit of 4,096"):
        jb.fit(around_a_baseline, num_arms=100)
    with pytest.raises(jb.ModelError, match="128 combinations, past the limit of 64"):
        jb.fit(with_a_learnt_share, num_arms=7)
    with pytest.raises(jb.ModelError, match="`count` is discrete, and its values are not a finite range"):
        jb.fit(endless, num_arms=2)
    with pytest.raises(jb.ModelError, match="`active` is discrete"):
        jb.fit(inert, num_arms=2, inference=jb.inference.NUTS())
    assert not [name for name in compilations if "prior" in name]


@slow
def test_a_value_that_is_known_given_the_discrete_latents_has_a_mean():
    def model(arm, num_arms, reward=None):
        good = numpyro.sample("good", dist.Bernoulli(numpyro.sample("share", dist.Beta(1, 1))).expand([num_arms]))
        numpyro.sample("reward", dist.Normal(good[arm], 1), obs=reward)

    np.testing.assert_allclose(jb.fit(model, num_arms=2).mean(), 0.5, atol=0.03)


def inert_clicks(arm, num_arms, reward=None):
    with numpyro.plate("arms", num_arms):
        active, rate = numpyro.sample("active", dist.Bernoulli(0.4)), numpyro.sample("rate", dist.Beta(3, 3))
    numpyro.sample("reward", dist.Bernoulli(jnp.where(active, rate, 0.1)[arm]), obs=reward)


@pytest.mark.parametrize("model", [pytest.param(inert, marks=integration), pytest.param(inert_clicks, marks=slow)])
def test_in_the_loop_each_run_has_the_posterior_of_its_own_tally(model):
    def record(posterior, round):
        return {"mean": posterior.expected(None), "count": round.tally.observed, "sum": round.tally.sums}

    env, policy = jb.envs.FromModel(model, 4), jb.policies.ThompsonSampling(model)
    found = jb.simulate(env, policy, horizon=150, num_runs=24, checkpoints=3, record=record).recorded
    count, total = found["count"].astype(float), found["sum"].astype(float)
    if model is inert:
        chance = special.expit(np.log(3 / 7) + (total**2 / (1 + count) - np.log1p(count)) / 2)
        wanted = chance * total / (1 + count)
    else:
        gain = special.betaln(3 + total, 3 + count - total) - special.betaln(3, 3)
        chance = special.expit(np.log(4 / 6) + gain - total * np.log(0.1) - (count - total) * np.log(0.9))
        wanted = chance * (3 + total) / (6 + count) + (1 - chance) * 0.1
    np.testing.assert_allclose(found["mean"], wanted, atol=2e-3)
