import contextlib
import shutil
import signal
import sqlite3
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats

import jaxbandits as jb
from jaxbandits import models, policies
from jaxbandits._agent.schema import FORMAT_VERSION

THOMPSON, ARMS = policies.ThompsonSampling(models.beta_bernoulli), ["grid", "'); DROP TABLE rewards; --", 7]
WORKER = """
import sys, jaxbandits as jb
agent = jb.Agent(jb.policies.ThompsonSampling(jb.models.beta_bernoulli), ["a", "b", "c"], sys.argv[1])
for _ in range(int(sys.argv[2])):
    decision = agent.choose()
    print("chose", decision.id, flush=True)
    agent.observe(decision.id, decision.id % 2)
    print("saw", decision.id, flush=True)
"""


def play(agent, rounds, x=None):
    """Rewards come in reverse order, four decisions at a time."""
    for _ in range(rounds):
        if (decision := agent.choose(x)).id % 4 == 0:
            for id in range(decision.id, decision.id - 4, -1):
                agent.observe(id, id % 3 == 0)
    return agent.history()[["id", "arm", "probability", "reward"]]


def test_a_reopened_agent_continues_as_if_never_stopped(tmp_path):
    wanted = play(jb.Agent(THOMPSON, ARMS, seed=5), 102)
    for rounds in (1, 70, 31):
        with jb.Agent(THOMPSON, ARMS, tmp_path / "a.db", seed=5 if rounds == 1 else None) as agent:
            found, mean = play(agent, rounds), agent.posterior.mean()
    pd.testing.assert_frame_equal(found, wanted, check_exact=True)
    assert found.reward.isna().sum() == 2 and not found.arm.equals(play(jb.Agent(THOMPSON, ARMS), 102).arm)
    rewards = found.groupby("arm", sort=False).reward.agg(["sum", "count"]).loc[ARMS]
    np.testing.assert_allclose(mean, (rewards["sum"] + 1) / (rewards["count"] + 2), rtol=1e-6)


def test_choices_follow_their_probabilities():
    """Fails by chance with probability 1e-4."""
    agent = jb.Agent(THOMPSON, ["a", "b", "c"])
    agent.warm_start(pd.DataFrame({"arm": list("aaabbcccc"), "reward": [1, 1, 0, 0, 1, 1, 1, 1, 1]}))
    made = pd.DataFrame(agent.choose_many(3000, available=["b", "a"]))
    wanted = integrate.quad(lambda x: stats.beta.pdf(x, 3, 2) * stats.beta.cdf(x, 2, 2), 0, 1)[0]
    np.testing.assert_allclose(made.probability, np.where(made.arm == "a", wanted, 1 - wanted), atol=2e-3)
    assert stats.binomtest(int((made.arm == "a").sum()), 3000, wanted).pvalue > 1e-4 and set(made.arm) == {"a", "b"}
    assert not made.exact.any() and agent.history().probability[:9].isna().all()


@pytest.mark.slow
def test_exact_and_estimated_probabilities():
    """The estimate's tolerance is over four standard errors."""
    log = pd.DataFrame({"arm": list("abc"), "reward": [1, 1, 0]})
    lead = stats.norm(0.5, 0.5**0.5)
    drawn = integrate.quad(lambda x: lead.pdf(x) * lead.cdf(x) * stats.norm.cdf(x, 0, 0.5**0.5), -9, 9)[0]
    for policy, best, exact in [
        (policies.EpsilonGreedy(0.3), 0.45, True),
        (policies.Greedy(models.gaussian), 0.5, True),
        (policies.Uniform(), 1 / 3, True),
        (policies.UCB1(), 0.5, True),
        (policies.ThompsonSampling(models.gaussian), drawn, False),
    ]:
        (agent := jb.Agent(policy, list("abc"))).warm_start(log)
        for decision in agent.choose_many(20):
            wanted = 1 - 2 * best if decision.arm == "c" else best
            assert decision.exact == exact and decision.probability == pytest.approx(
                wanted, abs=1e-6 if exact else 0.05
            )


def test_what_is_refused_changes_nothing(tmp_path):
    agent = jb.Agent(THOMPSON, ARMS, path := tmp_path / "a.db")
    play(agent, 5)
    before = path.read_bytes()
    for call, message in [
        (lambda: agent.observe(1, 1), "already has the reward 0"),
        (lambda: agent.observe(99, 1), "no decision 99"),
        (lambda: agent.observe(5, np.nan), "reward is nan"),
        (lambda: agent.observe(5, 0.5), "0 or 1"),
        (lambda: agent.observe(5, "1"), "must be a number"),
        (lambda: agent.choose(available=["list"]), "some of"),
        (lambda: agent.choose(available=[]), "some of"),
        (lambda: agent.choose([1.0]), "no features"),
        (lambda: agent.verdict(), "no stopping rule"),
        (lambda: agent.warm_start(pd.DataFrame({"arm": ["grid"], "reward": [1]})), "history already"),
        (lambda: jb.Agent(THOMPSON, ARMS[::-1], path, rebuild=True), "has the arms"),
        (
            lambda: jb.Agent(policies.ThompsonSampling(jb.Model(models.beta_bernoulli, alpha=2.0)), ARMS, path),
            "rebuild=True",
        ),
        (lambda: jb.Agent(THOMPSON, ARMS, path, seed=1), "another seed"),
        (lambda: jb.Agent(THOMPSON, ["a", "a"]), "twice"),
        (lambda: jb.Agent(THOMPSON, "ab"), "list of names"),
        (lambda: jb.Agent(THOMPSON, ARMS, Path(__file__)), "not an agent's file"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            call()
    assert path.read_bytes() == before
    pd.testing.assert_frame_equal(play(agent, 7), play(jb.Agent(THOMPSON, ARMS), 12))


def test_a_full_disk_loses_nothing(tmp_path):
    agent, made = jb.Agent(THOMPSON, ARMS, tmp_path / "a.db"), []
    agent._replica.store._db.execute("PRAGMA max_page_count = 11")
    with pytest.raises(OSError, match="disk is full"):
        while True:
            made += agent.choose_many(50)
    assert made and agent.history().id.tolist() == [decision.id for decision in made]
    agent._replica.store._db.execute("PRAGMA max_page_count = 9999")
    assert made + agent.choose_many(60) == jb.Agent(THOMPSON, ARMS).choose_many(len(made) + 60)


@pytest.mark.parametrize("on_disk", [False, True])
def test_a_batch_that_fails_half_way_is_undone(on_disk, tmp_path):
    agent = jb.Agent(THOMPSON, ARMS, tmp_path / "a.db" if on_disk else None, horizon=20)
    play(agent, 9)
    with pytest.raises(ValueError, match="horizon is 20"):
        agent.choose_many(12)
    pd.testing.assert_frame_equal(play(agent, 11), play(jb.Agent(THOMPSON, ARMS), 20), check_exact=True)


def test_the_first_format_opens_and_a_later_one_is_refused(tmp_path):
    path = shutil.copy(Path(__file__).parents[1] / "fixtures" / "agent_v1.db", tmp_path)
    with jb.Agent(THOMPSON, ["grid", "list"], path) as agent:
        assert agent.history().reward.fillna(-1).tolist() == [1, 0, 1, -1] and agent.history().available[3] == ["list"]
        np.testing.assert_allclose(agent.posterior.mean(), [3 / 5, 1 / 2])
    with contextlib.closing(sqlite3.connect(path)) as file:
        file.execute(f"PRAGMA user_version = {FORMAT_VERSION + 1}")
    with pytest.raises(ValueError, match="upgrade jaxbandits"):
        jb.Agent(THOMPSON, ["grid", "list"], path)


def test_a_look_before_the_first_decision_does_not_fix_the_features():
    agent = jb.Agent(THOMPSON, ARMS)
    assert agent.posterior.mean().tolist() == [0.5] * 3 and agent.choose([1.0, 2.0]).id == 1


def test_the_fingerprint_sees_what_a_model_encloses(tmp_path):
    def policy(alpha):
        def model(arm, num_arms, reward=None):
            models.beta_bernoulli(arm, num_arms, reward, alpha)

        return policies.ThompsonSampling(model)

    for _ in range(2):
        jb.Agent(policy(1.0), ARMS, tmp_path / "a.db").close()
    with pytest.raises(ValueError, match="another policy or model"):
        jb.Agent(policy(50.0), ARMS, tmp_path / "a.db")


@pytest.mark.slow
def test_contexts_a_rebuild_and_a_verdict(tmp_path):
    rng, path = np.random.default_rng(0), tmp_path / "a.db"
    agent, x = jb.Agent(policies.LinUCB(), ["a", "b"], path), rng.normal(size=(30, 3))
    made, reward = agent.choose_many(30, x), rng.normal(size=30)
    for row in rng.permutation(30):
        agent.observe(made[row].id, reward[row])
    rebuilt = jb.Agent(policies.ThompsonSampling(models.hybrid_regression), ["a", "b"], path, rebuild=True)
    wanted = jb.fit(models.hybrid_regression, arm=[int(d.arm == "b") for d in made], x=x, reward=reward, num_arms=2)
    np.testing.assert_allclose(rebuilt.posterior.mean(x[0]), wanted.mean(x[0]), rtol=1e-4)
    with pytest.raises(ValueError, match="A stored reward"):
        jb.Agent(policies.KLUCB(jb.families.Bernoulli()), ["a", "b"], path, rebuild=True)

    agent = jb.Agent(policies.RoundRobin(), ["a", "b"], stop=jb.stopping.LikelihoodRatio(jb.families.Bernoulli(), 0.05))
    while not (verdict := agent.verdict()).stopped:
        decision = agent.choose()
        agent.observe(decision.id, rng.binomial(1, 0.2 if decision.arm == "a" else 0.7))
    report = jb.analyze(agent.history())
    assert (verdict.answer, verdict.guarantee, report.stopped_at) == (["b"], "proven", decision.id)


@pytest.mark.slow
def test_an_approximate_engine_outgrows_its_history_and_reopens(tmp_path, monkeypatch):
    monkeypatch.setattr("jaxbandits._agent.replica._FIRST_ROOM", 32)
    policy = policies.ThompsonSampling(models.beta_bernoulli, jb.inference.Grid())
    wanted = play(jb.Agent(policy, ARMS), 60)
    for rounds in (20, 40):
        found = play(agent := jb.Agent(policy, ARMS, tmp_path / "a.db"), rounds)
    pd.testing.assert_frame_equal(found, wanted)
    exact = jb.Agent(THOMPSON, ARMS, shutil.copy(tmp_path / "a.db", tmp_path / "b.db"), rebuild=True)
    np.testing.assert_allclose(agent.posterior.mean(), exact.posterior.mean(), atol=0.01)


def worker(path, rounds):
    return subprocess.Popen([sys.executable, "-c", WORKER, path, str(rounds)], stdout=subprocess.PIPE, text=True)


@pytest.mark.parametrize(
    "waits",
    [
        pytest.param((0.0, 0.2), marks=pytest.mark.integration, id="twice"),
        pytest.param((0.0, 0.013, 0.11, 0.37), marks=pytest.mark.slow, id="four times"),
    ],
)
def test_killed_at_any_moment_it_keeps_all_that_it_acknowledged(waits, tmp_path):
    for wait in waits:
        with worker(tmp_path / "a.db", 10**6) as process:
            first = process.stdout.readline() + process.stdout.readline()  # the first of each call compiles
            time.sleep(wait)
            process.send_signal(signal.SIGKILL)
            said = [line.split() for line in (first + process.stdout.read()).split("\n")[:-1]]
        with jb.Agent(THOMPSON, list("abc"), tmp_path / "a.db") as agent:
            rows, mean = agent.history().set_index("id"), agent.posterior.mean()
        assert process.returncode == -signal.SIGKILL and len(said) >= 2
        assert rows.index.tolist() == list(range(1, len(rows) + 1)) and len(rows) - int(said[-1][1]) in (0, 1)
        assert all(rows.reward[int(id)] == int(id) % 2 for what, id in said if what == "saw")
        own = [rows.reward[rows.arm == arm] for arm in "abc"]
        np.testing.assert_allclose(mean, [(each.sum() + 1) / (each.count() + 2) for each in own], rtol=1e-6)


@pytest.mark.slow
def test_two_processes_share_a_file(tmp_path):
    said = [process.communicate()[0] for process in [worker(tmp_path / "a.db", 300) for _ in range(2)]]
    assert sorted(int(line[4:]) for line in "".join(said).splitlines() if "saw" in line) == list(range(1, 601))
    first, second = (jb.Agent(THOMPSON, ARMS, tmp_path / "b.db") for _ in range(2))
    for agent in (first, second, second, first):
        found = play(agent, 7)
    pd.testing.assert_frame_equal(found, play(jb.Agent(THOMPSON, ARMS), 28))
