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


@pytest.mark.integration
@pytest.mark.parametrize(
    "sd, options, name",
    [(None, {}, "tilts"), (None, {"split": "equal"}, "bets"), pytest.param(0.5, {}, "normal", marks=pytest.mark.slow)],
)
def test_a_planned_mixture_takes_as_long_as_analyze(sd, options, name):
    """Each fails by chance with probability 1e-4."""
    design, rng = jb.plan(0.2, sd, relative_lift=1, daily_traffic=50, num_runs=300, **options), np.random.default_rng(0)
    arm = rng.integers(2, size=(100, 2000))
    reward = rng.binomial(1, 0.2 + 0.2 * arm) if sd is None else rng.normal(0.2 + 0.2 * arm, sd)
    log = pd.DataFrame({"test": np.repeat(range(100), 2000), "arm": arm.ravel(), "reward": reward.ravel()})
    reports = jb.analyze(log, by="test", control=0, **options)
    assert name in (test := reports["0"].test) and design.means.tolist() == [0.2, 0.4]
    assert stats.ttest_ind(reports.summary().stopped_at, design.lengths[test]).pvalue > 1e-4
    assert design.summary().days[test] == np.ceil(np.quantile(design.lengths[test], 0.8) / 50)


def test_a_plan_with_a_control_is_for_the_first_arm_that_beats_it():
    design = jb.plan([0.2, 0.5, 0.5, 0.2, 0.2], control=0, num_runs=50)
    z = stats.norm.isf(0.05 / 8) + stats.norm.ppf(0.8)
    assert design.split == pytest.approx(np.array([2, 1, 1, 1, 1]) / 6)
    assert design.fixed_horizon == pytest.approx(z**2 * (0.16 * 3 + 0.25 * 6) / 0.09, abs=5)
    assert design.lower_bound < design.lengths["mixture of tilts"].mean() < 2 * design.fixed_horizon


@pytest.mark.parametrize(
    "options, message",
    [
        ({"means": 0, "relative_lift": 0.1}, "relative_lift needs a mean above zero"),
        ({"means": 0.3, "relative_lift": 5}, "0.05 for 5%"),
        ({"means": [0.1, 0.2], "relative_lift": 0.1}, "the control's alone"),
        ({"means": [0.1, 0.2], "daily_traffic": 0}, "daily_traffic is 0"),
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
