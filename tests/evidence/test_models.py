"""The statistics of a model: known values, their means under the null, and which one each model gets."""

import itertools

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from asking import AboveAverage, BeatsControl, evidence_after, prepared, priced, soare
from gallery import MODELS
from marks import slow_after
from scipy import optimize, special, stats

import jaxbandits as jb
from jaxbandits import envs, models
from jaxbandits._evidence import running
from jaxbandits._evidence.agreement import allows_all_means
from jaxbandits._evidence.likelihood import Likelihood
from jaxbandits._programs.program import read_program
from jaxbandits.questions import Above, Best, Closest
from jaxbandits.questions.asking import asked
from jaxbandits.stopping import LikelihoodRatio, MixtureRatio

LINEAR, LOGISTIC = models.linear_regression, MODELS["logistic"]


def evidence(rule, arms, rewards, x=None, fixed=True):
    rule, task = prepared(rule, 1 + int(max(arms)) if x is None else len(x), x, fixed)
    return float(jax.jit(lambda: evidence_after(rule.statistic, task, arms, rewards, x)[0])())


@pytest.mark.parametrize("fixed", [True, False])
def test_the_gaussian_mixture_on_soares_problem(fixed):
    """The pulls are 100, 900 and 50 with no noise; in a history, a tenth as many of a tenth the variance."""
    x, sd = soare(2).actions, 1 if fixed else 0.1**0.5
    arms, model = np.repeat([0, 1, 2], [100, 900, 50] if fixed else [10, 90, 5]), jb.Model(LINEAR, noise_sd=sd)
    assert evidence(LikelihoodRatio(model, threshold="heuristic"), arms, 2 * x[arms, 0], x, fixed) == pytest.approx(
        4.42767, abs=1e-3
    )
    if fixed:
        assert evidence(MixtureRatio(model), arms, 2 * x[arms, 0], x) == pytest.approx(-1.48663, abs=1e-3)


def test_a_claim_about_what_was_never_measured_has_no_evidence_and_spare_weights_do_no_harm():
    x, rule = np.array([[1.0, 1, 0, 2], [1, 0, 1, 1], [3, 1, 1, 4]]), LikelihoodRatio(LINEAR, threshold="heuristic")
    arms = np.arange(1000) % 2
    assert evidence(rule, arms, 50.0 - 40 * arms, x) < 0.05
    arms = np.arange(900) % 3
    assert evidence(rule, arms, 1.0 - arms, x) == pytest.approx(1 / (2 * 2 / 300), rel=1e-3)


def test_the_gaussian_mixture_has_a_mean_of_at_most_one():
    """Exactly, over the two arms' sums."""
    x, arms = np.array([[1.0, 0.2], [0.3, 1.0]]), np.repeat([0, 1], [3, 2])
    rule, task = prepared(MixtureRatio(LINEAR), 2, x)
    z = np.linspace(-16, 16, 161)
    means = np.stack(np.meshgrid(z / 3**0.5, z / 2**0.5), -1).reshape(-1, 2)
    found = jax.jit(jax.vmap(lambda own: evidence_after(rule.statistic, task, arms, own[arms], x)[0]))(means + 0.7)
    logs = np.add.outer(stats.norm.logpdf(z), stats.norm.logpdf(z)).ravel() + 2 * np.log(0.2)
    assert 0.2 < np.exp(special.logsumexp(np.asarray(found, float) + logs)) <= 1


@pytest.mark.integration
def test_the_running_ratio_of_a_logistic_regression():
    """Each row is predicted at the mode under N(0, I), for which the sum is -39.73682. The supremum is -47.80357."""
    x, arms, rewards = (
        np.c_[np.ones(3), [-1, 0, 1]],
        np.tile([0, 1, 2, 0, 1, 2, 0], 10),
        np.tile([0, 1, 1, 0, 0, 1, 1], 10),
    )
    rule, task = prepared(MixtureRatio(LOGISTIC), 3, x)
    statistic = eqx.tree_at(lambda own: (own.centre, own.scale), rule.statistic, (np.zeros(2), np.ones(2)))

    def refitted(state):
        return state._replace(fit=running._refitted(state.fit, statistic, state.entries, state.seen))

    found, state = jax.jit(lambda: evidence_after(statistic, task, arms, rewards, x, refitted))()
    saturated = sum(
        special.xlogy(k, k / n) + special.xlogy(n - k, 1 - k / n) for k, n in ((10, 30), (10, 20), (20, 20))
    )
    predicted = saturated - float(state.entries.spent.sum())
    assert predicted == pytest.approx(-39.73682, abs=0.05)  # its fits stop a tenth of an sd short
    assert -47.80357 <= predicted - found < -47.80357 + 0.02


@pytest.mark.integration
def test_two_prices_by_the_running_ratio_and_by_tilts():
    arms, rewards = np.repeat([0, 1], 200), np.r_[np.arange(200) % 5 < 3, np.arange(200) % 40 < 9]
    saturated = sum(200 * (p * np.log(p) + (1 - p) * np.log(1 - p)) for p in (0.6, 0.225))
    ratio = evidence(LikelihoodRatio(priced, threshold="heuristic"), arms, rewards)
    assert saturated - ratio == pytest.approx(-250.81459, abs=1e-3)
    assert evidence(MixtureRatio(priced), arms, rewards) > -246.28906 + 250.81459
    task = jb.Task(2)
    statistic = running.RunningStatistic(asked(Best(), 2), False, Likelihood(read_program(priced, 2, None)), task)
    assert evidence_after(statistic, task, arms, rewards)[0] == pytest.approx(ratio, abs=0.03)


def cauchy(arm, num_arms, reward=None):
    place = numpyro.sample("place", dist.Normal(0, 5))
    numpyro.sample("reward", dist.Cauchy(place * jnp.ones_like(arm), 1), obs=reward)
    numpyro.deterministic("mean_reward", place * jnp.ones_like(arm))


@pytest.mark.integration
def test_the_search_finds_a_second_mode_and_is_still_called_heuristic():
    rewards = np.array([5, 5, 5, -6, -6])

    def loss(place):
        return -stats.cauchy.logpdf(rewards, place).sum()

    wanted = loss(-5.860) - optimize.minimize_scalar(loss, (4, 5, 6)).fun
    assert loss(0) - loss(-5.860) == pytest.approx(4.5874 - 1.9660, abs=1e-3)
    found = evidence(LikelihoodRatio(cauchy, threshold="heuristic", question=Above(0)), [0] * 5, rewards)
    assert found == pytest.approx(wanted, abs=0.03)
    assert prepared(MixtureRatio(cauchy, question=Above(0)), 1)[0].guarantee(None, True).kind == "heuristic"


def test_the_running_ratio_has_a_mean_of_at_most_one():
    """Over every sequence of ten rewards, at a truth where the arms tie."""
    x, arms = np.array([[1.0, -1], [1, 1]]), np.arange(10) % 2
    rule, task = prepared(MixtureRatio(LOGISTIC), 2, x)
    rewards = np.array(list(itertools.product([0, 1], repeat=10)))
    found = jax.jit(jax.vmap(lambda own: evidence_after(rule.statistic, task, arms, own, x)[0]))(rewards)
    for chance in (0.1, 0.5):
        assert 0.05 < stats.bernoulli.pmf(rewards, chance).prod(1) @ np.exp(found) <= 1


def counts(x, reward=None):
    numpyro.sample("reward", dist.Poisson(jnp.exp(x @ numpyro.sample("w", dist.Normal(0, 30).expand([2])))), obs=reward)


def probit(x, reward=None):
    chance = jax.scipy.special.ndtr(x @ numpyro.sample("w", dist.Normal().expand([2])))
    numpyro.sample("reward", dist.Bernoulli(chance), obs=reward)


def shortest(arm, num_arms, reward=None):
    rate = numpyro.sample("rate", dist.Gamma(2, 1).expand([num_arms]))
    numpyro.sample("reward", dist.Exponential(rate[arm]), obs=reward)
    numpyro.deterministic("mean_reward", -1 / rate[arm])


@pytest.mark.parametrize(
    "model, question, statistic, kind",
    slow_after(
        6,
        [
            (priced, None, "tilts", "proven"),
            (LOGISTIC, Above(0.5), "running", "proven"),
            (LOGISTIC, Best(1, 0.1), "running", "heuristic"),
            (MODELS["pricing"], None, "running", "heuristic"),
            (LINEAR, AboveAverage(), "Gaussian", "proven"),
            (probit, None, "running", "heuristic"),
            (MODELS["hierarchical_clicks"], BeatsControl(), "tilts", "proven"),
            (models.beta_bernoulli, AboveAverage(), "the likelihood ratio", "proven"),
            (models.gaussian, AboveAverage(), "Gaussian", "proven"),
            (jb.Model(models.beta_binomial, total_count=[2, 3, 4]), None, "tilts", "proven"),
            (shortest, Best(1, 0.1), "tilts", "proven"),
            (models.gamma_exponential, Closest(1), "running", "heuristic"),
            (counts, BeatsControl(), "running", "proven"),
            (jb.Model(LINEAR, noise_sd=None), None, "running", "heuristic"),
            (MODELS["checkout"], None, "running", "heuristic"),
            (MODELS["censored_waits"], None, "running", "heuristic"),
        ],
    ),
)
def test_each_model_gets_its_statistic_and_its_kind_of_guarantee(model, question, statistic, kind):
    found = prepared(MixtureRatio(model, question=question), 3, np.eye(3, 2))[0].guarantee(None, True)
    assert found.kind == kind
    assert statistic in found.note


X = np.array([[1.0, 0], [0, 1], [1, 1]])


@pytest.mark.parametrize(
    "model, env, covered",
    slow_after(
        5,
        [
            (LINEAR, envs.Linear([1, 2], X), True),
            (LINEAR, envs.Linear([1, 2], X, 2.0), False),
            (LOGISTIC, envs.Delayed(envs.FromModel(jb.Model(LOGISTIC, prior_sd=9.0), features=X), 2), True),
            (LOGISTIC, envs.FromModel(probit, features=X), False),
            (priced, envs.Bernoulli([0.1, 0.2, 0.3]), False),
            (priced, envs.FromModel(priced, 3), True),
            (models.beta_bernoulli, envs.FromModel(priced, 3), False),
            (models.beta_bernoulli, envs.Bernoulli([0.1, 0.2, 0.3]), True),
            (models.gamma_poisson, envs.Bernoulli([0.1, 0.2, 0.3]), False),
            (models.gaussian, envs.Linear([1, 2], X), True),
            (LINEAR, envs.FromModel(jb.Model(LINEAR, noise_sd=2.0), features=X), False),
            (LINEAR, envs.FromModel(models.per_arm_regression, features=X), False),
        ],
    ),
)
def test_a_proof_needs_an_environment_within_the_likelihood(model, env, covered):
    assert (prepared(MixtureRatio(model), 3, X)[0]._misfit(env) is None) == covered


def test_rounding_in_the_features_is_not_taken_for_a_direction_nor_a_direction_for_rounding():
    x = np.float32([[1, 0.1], [0.1, 1], [0.55, 0.55]])
    x = np.c_[x, x @ np.float32([0.3, 0.7])]

    def tied(arm, num_arms, reward=None):
        numpyro.sample(
            "reward", dist.Normal(jnp.asarray(x)[arm] @ numpyro.sample("w", dist.Normal().expand([3]))), obs=reward
        )

    rule, inside = prepared(MixtureRatio(tied), 3)[0], envs.Gaussian(x @ [1, 2, 0])
    assert rule._misfit(inside) is None
    assert "not known to have it" in rule._misfit(envs.Gaussian([1, 0, 2]))
    assert not allows_all_means(rule.likelihood, inside)
    powers = np.arange(500.0, 505)[:, None] ** np.arange(3)
    assert "nearly collinear" in prepared(MixtureRatio(LINEAR), 5, powers)[0]._misfit(envs.Linear([0, 1, 0], powers))
    assert allows_all_means(prepared(MixtureRatio(LINEAR), 3, X)[0].likelihood, envs.Linear([1, 2], X))


@pytest.mark.integration
def test_a_chance_that_rounds_to_one_at_the_origin_gives_the_evidence_of_its_logits():
    def model(x, reward=None, by_chance=False):
        logits = x[:, 0] - numpyro.sample("edge", dist.Normal(19, 3))
        numpyro.deterministic("mean_reward", chance := jax.nn.sigmoid(logits))
        numpyro.sample("reward", dist.Bernoulli(chance) if by_chance else dist.Bernoulli(logits=logits), obs=reward)

    x, arms, rewards = np.array([[18.0], [20.0]]), np.arange(200) % 2, np.arange(200) % 8 % 2 * (np.arange(200) % 8 < 7)
    rewards = rewards + (np.arange(200) % 8 == 0)

    def loss(edge):
        return -stats.bernoulli.logpmf(rewards, special.expit(x[arms, 0] - edge)).sum()

    for by_chance in (False, True):
        rule = LikelihoodRatio(jb.Model(model, by_chance=by_chance), threshold="heuristic", question=Above(0.5))
        assert evidence(rule, arms, rewards, x) == pytest.approx(loss(18) - loss(19), abs=0.05)


def test_what_has_no_likelihood_ratio_is_refused():
    def either(arm, num_arms, reward=None):
        good = numpyro.sample("good", dist.Bernoulli(0.5))
        numpyro.sample("reward", dist.Normal(good * arm, 1), obs=reward)

    with pytest.raises(ValueError, match="`good` is discrete; stop by PosteriorProbability"):
        prepared(MixtureRatio(either), 3)
    with pytest.raises(ValueError, match=r"No threshold is proven .* use MixtureRatio"):
        prepared(LikelihoodRatio(LINEAR), 3, X)
    with pytest.raises(ValueError, match="300 parameters, past the limit"):
        prepared(MixtureRatio(models.per_arm_regression), 150, np.ones((150, 2)))
    with pytest.raises(ValueError, match="claims about 3 arms at once"):
        prepared(MixtureRatio(jb.families.Exponential(), question=AboveAverage()), 3)
