"""Rewards that a model cannot take, warnings of trouble, and long histories."""

import contextlib
import json
import sqlite3
import warnings

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest

import jaxbandits as jb
from jaxbandits import models, policies
from jaxbandits._agent.follower import batch_ends
from jaxbandits._agent.ledger import Ledger
from jaxbandits._agent.store import Store
from jaxbandits.inference import ApproximationWarning

pytestmark = pytest.mark.filterwarnings("error::jaxbandits.ExperimentWarning")
ARMS = ["a", "b"]


def store(path, rows):
    """Add rows of arm, reward and x to a file unchecked, as a release that tried no reward did."""
    with contextlib.closing(sqlite3.connect(path)) as file, file:
        for arm, reward, x in rows:
            id = file.execute(
                "INSERT INTO decisions VALUES (NULL, ?, .5, 1, ?, NULL, 0, NULL)", (arm, x and json.dumps(x))
            )
            file.execute("INSERT INTO rewards VALUES (NULL, ?1, ?2, ?1, 0, NULL)", (id.lastrowid, reward))


def batches(arm, num_arms, x, reward=None):
    chance = numpyro.sample("chance", dist.Beta(1, 1).expand([num_arms]))
    numpyro.sample("reward", dist.Binomial(x[:, 0], chance[arm]), obs=reward)


def ceiling(arm, num_arms, reward=None):
    top = numpyro.sample("top", dist.Uniform(1, 10).expand([num_arms]))
    numpyro.sample("reward", dist.Uniform(0, top[arm]), obs=reward)


def ceiling_mean(rewards):
    """Of a reward, given that the top has a density in proportion to top**-n above the greatest."""
    tops = np.linspace(max(rewards), 10, 100_001)
    return np.average(tops, weights=(tops / tops[0]) ** -len(rewards)) / 2


class Watched(jb.Policy):
    """It counts each reward of 7 as a trouble, and scores NaN for ever after one of 13."""

    def init(self, key, task):
        return jnp.int32(0), jnp.zeros(())

    def update(self, state, arm, x, reward):
        return state[0] + (reward == 7), state[1] + jnp.where(reward == 13, jnp.nan, reward)

    def diagnostics(self, state):
        return {"low_ess": state[0], "rounds": jnp.int32(5)}

    def scores(self, state, key, round):
        return state[1] * 0 - round.tally.pulls


def test_an_overflow_in_a_file_is_left_out(tmp_path):
    policy = policies.ThompsonSampling(models.normal_inverse_gamma)
    agent = jb.Agent(policy, ARMS, path := tmp_path / "a.db")
    agent.observe(agent.choose(available=["a"]).id, 3)
    store(path, [("a", 1e25, None), ("b", 2.0, None), ("b", -1e30, None), ("a", 5.0, None)])
    wanted = jb.Agent(policy, ARMS)
    wanted.warm_start(pd.DataFrame({"arm": list("aba"), "reward": [3, 2, 5]}))
    for own in (agent, jb.Agent(policy, ARMS, path)):
        with pytest.warns(jb.ExperimentWarning, match="left out the rewards of decisions 2, 4,"):
            own.choose()
        own.choose()
        with pytest.warns(jb.ExperimentWarning, match="left out"):
            np.testing.assert_array_equal(own.posterior.mean(), wanted.posterior.mean())
        assert own.history().reward[:5].tolist() == [3, 1e25, 2, -1e30, 5]


@pytest.mark.integration
@pytest.mark.parametrize("on_disk", [False, True])
def test_a_reward_that_only_its_features_forbid(on_disk, tmp_path):
    agent = jb.Agent(policies.ThompsonSampling(batches), ARMS, tmp_path / "a.db" if on_disk else None)
    with pytest.raises(ValueError, match="index 2: the reward is 4, which would make the policy's posterior NaN"):
        agent.warm_start(pd.DataFrame({"arm": list("aaab"), "reward": [1, 0, 4, 9], "size": 3}), features="size")
    assert agent.history().empty
    first, second, third = agent.choose_many(3, [[9.0], [2.0], [4.0]], ["a"])
    with pytest.raises(ValueError, match="reward is 10, which would"):
        agent.observe(first.id, 10)
    agent.observe(first.id, 8), agent.observe(third.id, 1)
    agent.observe(second.id, 3)  # like those before it, so it is not tried at once
    with pytest.warns(jb.ExperimentWarning, match="left out the reward of decision 2,"):
        agent.choose([5.0])
    with pytest.warns(jb.ExperimentWarning):
        np.testing.assert_allclose(agent.posterior.mean([1.0]), [10 / 15, 1 / 2], rtol=1e-6)


@pytest.mark.integration
def test_huge_features_cannot_overflow_a_regression(tmp_path):
    policy = policies.ThompsonSampling(jb.Model(models.linear_regression, noise_sd=1e-6))
    agent = jb.Agent(policy, ARMS, path := tmp_path / "a.db")
    agent.observe(agent.choose([[1.0], [1.0]]).id, 2)
    huge, before = agent.choose([[1e15], [1e15]]), path.read_bytes()
    with pytest.raises(ValueError, match="overflow"):
        agent.observe(huge.id, 2)
    assert path.read_bytes() == before and agent.choose([[1.0], [2.0]]).arm == "b"


@pytest.mark.integration
@pytest.mark.filterwarnings("ignore::jaxbandits.inference.ApproximationWarning")
def test_an_impossible_reward_under_an_approximate_engine(tmp_path, monkeypatch):
    agent = jb.Agent(policy := policies.ThompsonSampling(ceiling), ARMS, path := tmp_path / "a.db")
    decision, before = agent.choose(available=["a"]), path.read_bytes()
    with pytest.raises(ValueError, match="reward is 11, which would make the policy's posterior NaN"):
        agent.observe(decision.id, 11)
    assert path.read_bytes() == before
    agent.observe(decision.id, 3)
    store(path, [("a", reward, None) for reward in (1, *range(50, 10, -1), 4, 10.5)])
    with pytest.warns(jb.ExperimentWarning, match="decisions 3, 4, 5, 6, 7 and 36 more"):
        (agent := jb.Agent(policy, ARMS, path)).choose()
        assert agent.posterior.mean()[0] == pytest.approx(ceiling_mean([3, 1, 4]), abs=0.1)
    assert agent.history().reward.count() == 44

    monkeypatch.setattr("jaxbandits._agent.follower._BATCHES_FROM", 32)
    with pytest.warns(jb.ExperimentWarning, match="decisions 3, 4, 5, 6, 7 and 36 more"):
        assert jb.Agent(policy, ARMS, path).posterior.mean()[0] == pytest.approx(ceiling_mean([3, 1, 4]), abs=0.1)
    agent, log = jb.Agent(policy, ARMS), pd.DataFrame({"arm": "a", "reward": [*[2] * 70, 12, *[2] * 29]})
    with pytest.raises(ValueError, match="index 70: the reward is 12"):
        agent.warm_start(log)
    assert agent.choose() == jb.Agent(policy, ARMS).choose()


@pytest.mark.integration
@pytest.mark.filterwarnings("ignore::jaxbandits.inference.ApproximationWarning")
def test_a_reward_that_only_the_rules_posterior_cannot_take(tmp_path):
    stop = jb.stopping.PosteriorProbability(0.05, model=ceiling)
    agent = jb.Agent(policy := policies.Greedy(models.gaussian), ARMS, path := tmp_path / "a.db", stop)
    with pytest.raises(ValueError, match="stopping rule's posterior NaN"):
        agent.observe(agent.choose().id, 11)
    other = jb.Agent(policy, ARMS, path)
    for arm, reward in [("a", 99), *[("a", 1), ("b", 8)] * 5]:
        other.observe(other.choose(available=[arm]).id, reward)
    with pytest.warns(jb.ExperimentWarning, match="stopping rule cannot take the reward of decision 2"):
        assert agent.choose().arm == "a"
    np.testing.assert_allclose(agent.posterior.mean(), [104 / 7, 40 / 6], rtol=1e-6)
    with pytest.warns(jb.ExperimentWarning, match="left out the reward of decision 2"):
        assert agent.verdict()[:3] == (True, ["b"], "heuristic")


def test_a_reward_that_makes_every_score_nan_is_left_out():
    agent = jb.Agent(Watched(), ARMS)
    for decision, reward in zip(agent.choose_many(3), (1, 13, 2), strict=True):
        agent.observe(decision.id, reward)
    with pytest.warns(jb.ExperimentWarning, match="left out the reward of decision 2,"):
        assert agent.choose().id == 4


def test_a_trouble_is_told_at_first_and_then_ever_more_rarely(tmp_path):
    agent, told = jb.Agent(Watched(), ARMS, tmp_path / "a.db"), []
    for reward in [0, 0, *[7] * 12]:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            agent.observe(id := agent.choose().id, reward)
        told += [(id, each.category, each.filename) for each in caught]
    assert told == [(3, ApproximationWarning, __file__), (12, ApproximationWarning, __file__)]
    with pytest.warns(ApproximationWarning, match="very few of its points"):
        jb.Agent(Watched(), ARMS, tmp_path / "a.db").choose_many(2)


def test_a_warning_that_is_an_error_undoes_its_call_once():
    agent, log = jb.Agent(Watched(), ARMS), pd.DataFrame({"arm": "a", "reward": [7] * 9})
    for call, count in [(lambda: agent.warm_start(log), 9), (lambda: agent.observe(10, 7), 10)]:
        before = agent.history()
        with pytest.raises(ApproximationWarning):
            call()
        pd.testing.assert_frame_equal(agent.history(), before)
        call()
        assert agent.history().reward.count() == count and agent.choose().arm == "b"


@pytest.mark.integration
def test_a_rules_trouble_reaches_the_agent_and_a_policys_reaches_replay():
    def unlinked(arm, num_arms, reward=None):
        rate = numpyro.sample("rate", dist.Normal(1, 1).expand([num_arms]))
        numpyro.sample("reward", dist.Poisson(rate[arm]), obs=reward)

    agent = jb.Agent(policies.Uniform(), ARMS, stop=jb.stopping.ExpectedLoss(0.01, model=unlinked))
    for call in (lambda: agent.observe(agent.choose().id, 2), agent.verdict):
        with pytest.warns(ApproximationWarning, match="stopping rule's posterior may be inaccurate"):
            call()
    rng = np.random.default_rng(0)
    with pytest.warns(ApproximationWarning, match="very few of its points"):
        jb.replay(Watched(), pd.DataFrame({"arm": rng.choice(ARMS, 200), "reward": rng.choice([0, 7], 200)}))


def test_the_ledger_reads_the_chosen_arms_features(tmp_path):
    file = Store(tmp_path / "a.db")
    file.add_log(["b"], [0.1], [[1e-7, -3.0]])
    for arm in ARMS:
        file.add_decision(arm, 0.5, True, [[0.1, 2.0], [-1e15, 1 / 3]], None)
    file.add_reward(3, 1e7 + 0.1)
    (ledger := Ledger({"a": 0, "b": 1}, jb.Task(2, 2))).read(file)
    file.add_reward(2, -2.0)
    ledger.read(file)
    wanted = [[1, 1, 0], [[1e-7, -3], [-1e15, 1 / 3], [0.1, 2]], [0.1, 1e7 + 0.1, -2]]
    assert [column.tolist() for column in ledger.rows()] == wanted


def test_the_batches_cost_about_one_fit_and_seldom_change():
    assert batch_ends(4095) == [] and batch_ends(100_000) == [98_304, 99_328, 99_840, 99_968, 100_000]
    redone = 0
    for count in range(8192, 16384):
        before, ends = [0, *batch_ends(count - 1)], batch_ends(count)
        assert ends[0] > count * 8 / 9 and 0 <= count - ends[-1] < 16
        redone += ends[-1] - max({0, *ends} & set(before))
    assert redone < 20 * 8192


@pytest.mark.integration
def test_a_file_opens_when_its_starting_posterior_has_another_engine_now(tmp_path):
    def opened(model, engine):
        start = jb.fit(model, num_arms=2, inference=engine)
        return jb.Agent(policies.ThompsonSampling(start), ["a", "b"], path=tmp_path / "agent")

    with opened(jb.models.gaussian, jb.inference.Laplace()) as agent:
        agent.observe(agent.choose().id, 1.5)
    with opened(jb.models.gaussian, None) as agent:
        assert list(agent.history().reward) == [1.5]
    with pytest.raises(ValueError, match="rebuild"):
        opened(jb.Model(jb.models.gaussian, prior_sd=3.0), None)


class Doubling(policies.ThompsonSampling):
    def update(self, state, arm, x, reward):
        return state.observe(arm, x, reward).observe(arm, x, reward)


@pytest.mark.slow
def test_a_long_history_reopens_in_batches_to_the_same_state(tmp_path, monkeypatch):
    """The grid's means are within 0.002 of Beta's, a tenth of their sd."""
    monkeypatch.setattr("jaxbandits._agent.replica._FIRST_ROOM", 1024)
    monkeypatch.setattr("jaxbandits._agent.follower._BATCHES_FROM", 256)
    rng, grid = np.random.default_rng(0), jb.inference.Grid()
    log = pd.DataFrame({"arm": rng.choice(ARMS, 500), "reward": rng.integers(2, size=500)})
    policy = policies.ThompsonSampling(models.beta_bernoulli, grid)
    live, stored = jb.Agent(policy, ARMS), jb.Agent(policy, ARMS, path := tmp_path / "a.db")
    live.warm_start(log), stored.warm_start(log)
    for rounds in (5, 9, 30, 61):
        with jb.Agent(policy, ARMS, path) as stored:
            for _ in range(rounds):
                made = live.choose_many(2)
                assert made == stored.choose_many(2)
                live.observe(made[0].id, reward := rng.integers(2)), stored.observe(made[0].id, reward)
            np.testing.assert_array_equal(live.posterior.mean(), stored.posterior.mean())
    wins, counts = live.history().groupby("arm").reward.agg(["sum", "count"]).to_numpy().T
    np.testing.assert_allclose(live.posterior.mean(), (wins + 1) / (counts + 2), atol=0.002)
    assert live._replica.follower._in_batches

    # The rule's posterior is fitted at once, and beside it a subclass's own update still sees each row.
    stop = jb.stopping.ExpectedLoss(0.5, model=models.beta_bernoulli, inference=grid)
    agent = jb.Agent(Doubling(models.beta_bernoulli), ARMS, path, stop, rebuild=True)
    np.testing.assert_allclose(agent.posterior.mean(), (2 * wins + 1) / (2 * counts + 2), rtol=1e-6)
    rule, tally = agent._replica.follower.tracker.state[1:3]
    np.testing.assert_allclose(rule.posterior.mean(), (wins + 1) / (counts + 2), atol=0.002)
    assert (
        tally.observed.tolist() == counts.tolist() and tally.pulls.sum() == 710 and agent._replica.follower._in_batches
    )
    agent = jb.Agent(Doubling(models.beta_bernoulli, grid), ARMS, path, rebuild=True)
    assert not agent._replica.follower._in_batches
