import numpy as np
import pandas as pd
import pytest
from reference import assert_mean, divergence
from scipy import stats

import jaxbandits as jb


def test_a_plan_for_two_rates():
    """The sequential check fails by chance with probability under 1e-3."""
    design = jb.plan([0.6, 0.7], split="equal")
    z = stats.norm.isf(0.025) + stats.norm.ppf(0.8)
    assert design.fixed_horizon == 2 * np.ceil(z**2 * (0.24 + 0.21) / 0.01)
    fastest = divergence("Bernoulli", design.means, design.best_split @ design.means) @ design.best_split
    assert design.lower_bound == pytest.approx(divergence("Bernoulli", 0.05, 0.95) / fastest)
    proven, mixture = design.lengths.values()
    assert design.lower_bound < mixture.mean() < proven.mean() and list(design.guarantees.values()) == [
        "proven",
        "asymptotic",
    ]
    found = jb.identify(
        jb.envs.Bernoulli([0.6, 0.7]), jb.strategies.uniform(jb.families.Bernoulli(), 0.05), num_runs=512
    )
    assert_mean(proven, found.stopping_time.mean(), found.stopping_time.std() / 512**0.5)


@pytest.mark.slow
def test_a_planned_length_is_that_of_analyze():
    """Fails by chance with probability 1e-4."""
    design, rng = jb.plan([5.0, 5.5], sd=[1, 2], split="equal"), np.random.default_rng(0)
    arm = np.arange(4000) % 2
    logs = [pd.DataFrame({"test": i, "arm": arm, "reward": rng.normal(5 + arm / 2, 1 + arm)}) for i in range(200)]
    lengths = jb.analyze(pd.concat(logs), by="test").summary().stopped_at
    assert design.best_split == pytest.approx([1 / 3, 2 / 3])
    assert stats.ttest_ind(lengths, design.lengths["normal mixture for each arm"]).pvalue > 1e-4


@pytest.mark.parametrize(
    "options, message",
    [
        ({"means": [0.1, 0.1]}, "tie"),
        ({"means": [10, 12]}, "from 0 to 1"),
        ({"means": [0.1]}, "at least 2"),
        ({"means": [0.1, 0.2], "power": 80}, "power is 80"),
        ({"means": [0.1, 0.2], "split": [1, 1, 1]}, "3 entries"),
    ],
)
def test_bad_plans(options, message):
    with pytest.raises(ValueError, match=message):
        jb.plan(**options)


def uniform_log(seed, rows, means=(0.2, 0.5, 0.4)):
    rng = np.random.default_rng(seed)
    arm = rng.integers(len(means), size=rows)
    return pd.DataFrame({"arm": arm, "reward": rng.binomial(1, np.array(means)[arm])})


class Last(jb.Policy):
    def scores(self, state, key, round):
        return np.arange(round.num_arms)


def test_replaying_a_fixed_choice_gives_that_arms_rows():
    log = uniform_log(0, 5000)
    own, found = log.reward[log.arm == 2][: 5000 // 3], jb.replay(Last(), log, num_runs=3)
    wilson = stats.binomtest(own.sum(), len(own)).proportion_ci(method="wilson")
    assert (found.value, found.rounds, found.logged_value) == pytest.approx((own.mean(), len(own), log.reward.mean()))
    # The resamples can only widen it: by half, with probability 1e-4.
    assert 1 - 1e-9 < (found.high - found.low) / (wilson.high - wilson.low) < 1.5
    for biased in (log.sort_values("arm"), log.sort_values("reward"), log[(log.arm > 0) | (log.index < 2000)]):
        with pytest.raises(ValueError, match="would be biased"):
            jb.replay(Last(), biased)


@pytest.mark.slow
def test_replay_estimates_what_a_live_run_earns():
    """Each check fails by chance with probability 1e-4."""
    policy = jb.policies.ThompsonSampling(jb.models.beta_bernoulli)
    live = jb.simulate(jb.envs.Bernoulli([0.2, 0.5, 0.4]), policy, horizon=1000, num_runs=4096).reward.mean() / 1000
    value, low, high = np.array([jb.replay(policy, uniform_log(seed, 3000))[:3] for seed in range(200)]).T
    print(live, value.mean(), covered := ((low < live) & (live < high)).mean())
    assert_mean(value, live, 0.0004)
    assert covered * 200 >= stats.binom.ppf(1e-4, 200, 0.95)


@pytest.mark.slow
def test_replay_with_features_and_on_the_open_bandit_log(data_file):
    log = uniform_log(0, 4000, (0.5, 0.5)).assign(side=np.random.default_rng(1).choice([-1, 1], 4000))
    found = jb.replay(
        jb.policies.LinUCB(), log.assign(reward=(log.side > 0) == log.arm, one=1), features=["side", "one"]
    )
    assert found.low > 0.98 and found.logged_value < 0.6
    policy = jb.policies.ThompsonSampling(jb.models.beta_bernoulli)
    with pytest.warns(jb.ExperimentWarning, match="follows itself in 7.4%"):
        print(
            found := jb.replay(policy, data_file("obd_random_men.csv"), arm="item_id", reward="click", time="timestamp")
        )
    assert 0 < found.low < found.value < found.high < 0.02 and found.logged_value == 0.0046
