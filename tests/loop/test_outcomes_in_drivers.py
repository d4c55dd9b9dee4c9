"""Rows with several outcomes, and fixed latents, through every driver."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from gallery import MODELS

import jaxbandits as jb
from jaxbandits.envs import FromModel
from jaxbandits.policies import ThompsonSampling

CHECKOUT, TRUTH = MODELS["checkout"], {"rate": [0.1, 0.4, 0.2], "size": 3.0}
integration = pytest.mark.integration


def trial(arm, num_arms, response=None, toxicity=None):
    """It has no reward."""
    with numpyro.plate("arms", num_arms):
        helps, harms = numpyro.sample("helps", dist.Beta(1, 1)), numpyro.sample("harms", dist.Beta(1, 3))
    numpyro.sample("response", dist.Bernoulli(helps[arm]), obs=response)
    numpyro.sample("toxicity", dist.Bernoulli(harms[arm]), obs=toxicity)
    numpyro.deterministic("mean_reward", helps[arm] - harms[arm])


DOSES = FromModel(trial, 3, latents={"helps": [0.2, 0.7, 0.9], "harms": [0.0, 0.1, 0.8]})


@pytest.mark.integration
@pytest.mark.parametrize("delay", [0, pytest.param(7, marks=integration)])
def test_a_simulation_feeds_each_block_and_tallies_the_reward(delay):
    """The mean reward is within five standard errors."""

    def record(posterior, round):
        rate = posterior.blocks[0]
        return {"rows": rate.alpha + rate.beta - 20, "observed": round.tally.observed, "sales": rate.alpha - 2}

    env = FromModel(CHECKOUT, 3, latents=TRUTH)
    env = jb.envs.Delayed(env, delay) if delay else env
    found = jb.simulate(env, ThompsonSampling(CHECKOUT), horizon=300, num_runs=64, record=record)
    means, last = np.multiply(TRUTH["rate"], np.exp(3.5)), jax.tree.map(lambda a: a[:, -1], found.recorded)
    assert (last["rows"] == last["observed"]).all() and (last["rows"].sum(1) == 300 - delay).all()
    np.testing.assert_allclose(found.regret[:, -1], found.pulls @ (means.max() - means), rtol=1e-4)
    noise = found.reward - found.pulls @ means
    assert abs(noise.mean()) < 5 * noise.std() / 8 and found.pulls[:, 1].mean() > 200


@integration
def test_a_policy_with_one_reward_plays_beside_one_with_outcomes():
    policies = {"own": ThompsonSampling(CHECKOUT), "ucb": jb.policies.UCB1(30.0), "uniform": jb.policies.Uniform()}
    policies["gaussian"] = ThompsonSampling(jb.Model(jb.models.gaussian, prior_sd=20.0, noise_sd=25.0))
    found = jb.compare(FromModel(CHECKOUT, 3, latents=TRUTH), policies, horizon=500, num_runs=32)
    assert all(
        found[name].regret[:, -1].mean() < 0.6 * found["uniform"].regret[:, -1].mean()
        for name in ("own", "ucb", "gaussian")
    )


@pytest.mark.slow
def test_with_no_reward_the_result_sums_the_expected_one_and_the_posterior_answers():
    found = jb.simulate(DOSES, ThompsonSampling(trial), horizon=100, num_runs=8)
    np.testing.assert_allclose(found.reward, found.pulls @ [0.2, 0.6, 0.1], rtol=1e-5)
    assert jb.trace(DOSES, ThompsonSampling(trial), horizon=100, checkpoints=2).estimate[-1].argmax() == 1
    for stop in (jb.stopping.Budget(200), jb.stopping.PosteriorProbability(0.001)):
        found = jb.identify(DOSES, jb.Strategy(jb.policies.TopTwo(trial), stop), num_runs=16)
        assert (found.answer == 1).mean() > 0.9


class Summing(jb.Policy):
    def init(self, key, task):
        return jnp.zeros(task.num_arms)

    def update(self, state, arm, x, reward):
        return state.at[arm].add(2 * reward)

    def scores(self, state, key, round):
        return state


@pytest.mark.parametrize("policy", [jb.policies.UCB1(), Summing(), ThompsonSampling(jb.models.gaussian)])
def test_with_no_reward_a_policy_that_reads_one_is_refused(policy, loops):
    with pytest.raises(ValueError, match="a row has only outcomes"):
        jb.simulate(DOSES, policy, horizon=10)
    assert not loops


@pytest.mark.filterwarnings("ignore:LikelihoodRatio ranks")
def test_a_rule_that_reads_the_tally_and_a_model_that_lacks_its_outcomes_are_refused():
    stop = jb.stopping.LikelihoodRatio(jb.families.Gaussian())
    with pytest.raises(ValueError, match="reads the tally's rewards"):
        jb.identify(DOSES, jb.Strategy(ThompsonSampling(trial), stop))
    with pytest.raises(ValueError, match="observes the outcome `response`, but a row has only one reward"):
        jb.simulate(jb.envs.Bernoulli([0.1, 0.2]), ThompsonSampling(trial), horizon=10)


class Clinic(jb.Env):
    def offer(self, problem, key, t):
        return jb.envs.Offer(jnp.array([0.0, 1.0]))

    def reward(self, problem, key, offer, arm):
        return {"response": arm, "toxicity": 0, "weight": 70 + arm}


class Weighing(Summing):
    takes_outcomes = True

    def update(self, state, arm, x, reward):
        return state + reward["weight"]


@integration
def test_an_environment_and_a_policy_of_ones_own():
    run = jb.rollout(jax.random.key(0), Clinic(), ThompsonSampling(trial), horizon=50)
    assert run.state.blocks[0].alpha.tolist() == [1, 1 + run.pulls[1]] and run.pulls[1] > 40
    run = jb.rollout(jax.random.key(0), Clinic(), Weighing(), horizon=50)
    assert run.state[0] == 3500 + run.pulls[1]


@integration
def test_replay_reads_a_column_for_each_outcome(tmp_path):
    rng = np.random.default_rng(0)
    arm = rng.integers(2, size=3000)
    bought = rng.binomial(1, 0.05 + 0.45 * arm)
    table = pd.DataFrame({"arm": arm, "Sale": bought, "Basket": np.where(bought, 20.5, np.nan)})
    table.to_csv(tmp_path / "log.csv", sep=";", decimal=",", index=False)
    found = jb.replay(ThompsonSampling(CHECKOUT), tmp_path / "log.csv", reward={"bought": "Sale", "spend": "Basket"})
    assert found.logged_value == pytest.approx(20.5 * bought.mean())
    assert found.value == pytest.approx(20.5 * bought[arm == 1].mean(), rel=0.03)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["checkout", "dose_toxicity"])
def test_check_sets_the_blocks_beside_nuts_on_the_whole(name):
    assert jb.check(MODELS[name], num_rows=(10, 300)).trusted


def test_fixed_latents_stay_and_the_rest_are_drawn_below_them():
    env = FromModel(MODELS["hierarchical_clicks"], 4, latents={"centre": 0.0, "spread": 0.5})
    problems = jax.vmap(env.init)(jax.random.split(jax.random.key(0), 1000))
    logits = np.log(problems.means / (1 - problems.means))
    assert (problems.latents["spread"] == 0.5).all() and abs(logits.std() - 0.5) < 0.03  # five standard errors


@pytest.mark.parametrize(
    "latents, message",
    [
        ({"q": 0.5}, "no latent `q`; it has p"),
        ({"p": [0.1, 0.2]}, r"shape \[2\], but with num_arms=3"),
        ({"p": [0.1, 0.2, 1.2]}, "its Beta prior cannot take"),
        ([0.1, 0.2, 0.3], "must be a dict"),
    ],
)
def test_bad_latents(latents, message):
    with pytest.raises((TypeError, ValueError), match=message):
        FromModel(jb.models.beta_bernoulli, 3, latents=latents)


@integration
def test_identification_at_a_chosen_truth_has_the_lower_bound_of_those_arms():
    means, strategy = [0.2, 0.3, 0.6], jb.strategies.track_and_stop(jb.families.Bernoulli(), 0.01)
    env = FromModel(jb.models.beta_bernoulli, 3, latents={"p": means})
    found, same = (jb.identify(each, strategy, num_runs=16) for each in (env, jb.envs.Bernoulli(means)))
    assert found.guarantee == "proven" and found.lower_bound == pytest.approx(same.lower_bound, rel=1e-5)
    with pytest.raises(ValueError, match="tie"):
        jb.identify(FromModel(jb.models.beta_bernoulli, 3, latents={"p": 0.5}), strategy)
