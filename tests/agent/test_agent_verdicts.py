"""An agent's verdict on very large rewards, and on rewards whose delays tell of their values."""

import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jaxbandits as jb
from jaxbandits import families, policies, stopping
from jaxbandits._agent import arrival

pytestmark = pytest.mark.filterwarnings("error::jaxbandits.ExperimentWarning")
ARMS, CLICKS = ["a", "b"], stopping.LikelihoodRatio(families.Bernoulli(), 0.05)


def verdict_on(stop, **rewards):
    agent = jb.Agent(policies.Uniform(), ARMS, stop=stop)
    agent.warm_start(pd.DataFrame(rewards).melt(var_name="arm", value_name="reward"))
    return agent.verdict()


@pytest.mark.parametrize("level, sd, count", [(1e7, 1.0, 400), (1e5, 0.01, 100), (-1e6, 1.0, 5000), (1e10, 0.1, 50)])
def test_a_gaussian_verdict_turns_at_the_same_gap_at_any_level(level, sd, count):
    """The rule stops once count * (gap / sd)**2 / 4 passes its threshold."""
    stop = stopping.LikelihoodRatio(families.Gaussian(sd), 0.05)
    gap = 2 * sd * np.sqrt(float(stop.threshold(np.full(2, count, np.float32), 1)) / count)
    noise = sd * np.random.default_rng(0).normal(size=(2, count))
    first, second = level + 0.37 + noise - noise.mean(1, keepdims=True)
    for share in (-1.001, -0.999, 0.999, 1.001):
        found = verdict_on(stop, a=first + share * gap, b=second)
        assert found[:3] == (abs(share) > 1, ["a" if share > 0 else "b"], "proven")


def test_rounding_that_cannot_be_undone_costs_the_guarantee():
    stop, rng = stopping.LikelihoodRatio(families.Poisson(), 0.05), np.random.default_rng(0)
    for first, second in [(3, 4), (1e6, 1e6), (1e12, 2e12)]:
        assert verdict_on(stop, a=rng.poisson(first, 99), b=rng.poisson(second, 99)).guarantee == "proven"
    with pytest.warns(jb.ExperimentWarning, match="rounding could change the answer"):
        assert verdict_on(stop, a=rng.poisson(1e12, 99), b=rng.poisson(1e12, 99)).guarantee == "heuristic"


def test_it_uses_the_decisions_in_order_while_zeros_are_late():
    agent = jb.Agent(policies.Uniform(), ARMS, stop=CLICKS)
    made = [agent.choose(available=[arm]) for arm in "ab" * 200]
    converts = {decision.id: decision.id % 8 in (1, 2) for decision in made}  # a quarter of each arm's
    for id in filter(converts.get, converts):
        agent.observe(id, 1)
    found = agent.verdict()
    assert not found.stopped and "first 2 decisions" in found.guarantee_note and "out 98 " in found.guarantee_note
    zeros = [id for id in converts if not converts[id]]
    for id in zeros[1::2]:  # those of b, which now seems far worse
        agent.observe(id, 0)
    with pytest.warns(jb.ExperimentWarning, match="sooner or later according to their values"):
        assert not (found := agent.verdict()).stopped and "left out 248 rewards" in found.guarantee_note
    for id in zeros[::2]:
        agent.observe(id, 0)
    assert agent.verdict()[::2] == (False, "proven") and "left out" not in agent.verdict().guarantee_note


def test_rewards_that_are_merely_shuffled_or_lost_all_count():
    """Fails by chance with probability under 0.002."""
    agent, rng = jb.Agent(policies.Uniform(), ARMS, stop=CLICKS), np.random.default_rng(0)
    made = agent.choose_many(600)
    for row in 1 + rng.permutation(599)[:400]:
        agent.observe(made[row].id, rng.random() < (0.2 if made[row].arm == "a" else 0.6))
    assert agent.verdict() == (True, ["b"], *CLICKS.guarantee(families.Bernoulli(), True))


def test_a_stored_reward_outside_the_rules_family_is_left_out_of_verdicts_only(tmp_path):
    other = jb.Agent(policies.Uniform(), ARMS, path := tmp_path / "a.db")
    other.warm_start(pd.DataFrame({"arm": ["a", *"ab" * 20], "reward": [99, *[0, 1] * 20]}))
    agent = jb.Agent(policies.Uniform(), ARMS, path, CLICKS)
    with pytest.warns(jb.ExperimentWarning, match="left out the reward of decision 1,"):
        assert agent.verdict()[:3] == (True, ["b"], "heuristic")


@pytest.mark.parametrize("rate, late", [(0.5, 0.5), (0.01, 0.01), (0.98, 0.3)])
def test_the_evidence_of_lateness_keeps_its_bound(rate, late):
    """At most 2 exp(-3) of unrelated samples may pass 3. Fails by chance with probability under 1e-4."""
    rng, arm = np.random.default_rng(0), np.arange(200) % 2
    found = [
        arrival.lateness_evidence(arm, rng.random(200) < rate / (1 + arm), (rng.random(200) < late) + 5 * arm)
        for _ in range(300)
    ]
    assert np.greater(found, 3).sum() <= stats.binom.isf(1e-4, 300, 2 * np.exp(-3)) and max(found) < arrival.CLEAR


def winner(rates, seed, expiry=400, size=1600):
    """Conversions are reported at once, and zeros all together, arm by arm, each time that they expire."""
    agent = jb.Agent(policies.Uniform(), ARMS, stop=CLICKS, seed=seed)
    rng, zeros = np.random.default_rng(seed), []
    for step in range(1, size + 1):
        if rng.random() < rates[(decision := agent.choose()).arm]:
            agent.observe(decision.id, 1)
        else:
            zeros.append((decision.arm, decision.id))
        while step % expiry == 0 and zeros:
            zeros.sort()
            agent.observe(zeros.pop()[1], 0)
            if len(zeros) % 20 == 0 and (verdict := agent.verdict()).stopped:
                return verdict.answer[0]
    return None


@pytest.mark.integration
def test_late_zeros_leave_the_error_rate_and_the_power():
    """At a true rate of 0.05, five false winners in 20 have probability 0.003. Counting all rewards gives 20."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", jb.ExperimentWarning)
        assert sum(winner({"a": 0.2, "b": 0.2}, seed) is not None for seed in range(20)) < 5
        assert [winner({"a": 0.2, "b": 0.5}, seed) for seed in range(5)] == ["b"] * 5
