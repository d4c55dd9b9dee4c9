import numpy as np
import pandas as pd
import pytest
from reference import assert_mean
from scipy import stats

import jaxbandits as jb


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


def test_a_history_is_replayed_up_to_its_first_unanswered_decision():
    log = uniform_log(0, 600).assign(age=1.0)
    history = log.assign(id=np.arange(600), probability=1 / 3, exact=True, decided=0, rewarded=1.0)
    history.loc[[500, 550], ["reward", "rewarded"]] = np.nan
    wanted = jb.replay(Last(), log[:500], num_runs=3, features=["age"])
    for table, features in ((history, "age"), (history.assign(x=[[1.0, 2.0]] * 600), "x")):
        with pytest.warns(jb.ExperimentWarning, match="100 rows are left out and 500 used"):
            assert jb.replay(Last(), table, num_runs=3, features=features) == wanted
    with pytest.raises(ValueError, match="reward names no column"):
        jb.replay(Last(), log, reward=[])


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
    """A run sees about one click, so it learns next to nothing, and its interval is about that of its own rounds.

    For binomial clicks, 32 resampled runs misjudge that sample size by a factor of 4 with probability 7e-5.
    """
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
    assert 0 < found.low < found.logged_value == 0.0046 < found.high
    # Each end of Wilson's interval is z standard errors from the value, which gives the sample size back.
    ends = np.array([found.low, found.high])
    size = stats.norm.ppf(0.975) ** 2 * ends * (1 - ends) / (ends - found.value) ** 2
    assert size[0] == pytest.approx(size[1]) and 1 / 4 < size[0] / found.rounds < 4
