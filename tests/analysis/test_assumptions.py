"""The checks of `analyze`, on seeded experiments whose truth is known: silent on sound ones, and not on faulty ones."""

import re

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jaxbandits as jb

pytestmark = pytest.mark.filterwarnings("ignore::jaxbandits.ExperimentWarning")
ROWS, DAYS = 8400, 14
DAY = np.arange(ROWS) * DAYS // ROWS
WEEKEND, LATE = DAY % 7 > 4, DAY >= 7
COUNTS, MOMENTS = {"trials": "n", "successes": "k"}, {"trials": "n", "mean": "m", "sd": "s"}
LIFT, BETS = {"expected_lift": 0.03}, {"expected_lift": 0.03, "split": "equal"}
LAPSED = "no longer support"


def log(rng, shares=(0.5, 0.5), rate=0.1, lift=0.0, spend=None):
    """The last arm gains `lift`. Each argument may have an entry for each row."""
    arm = (rng.random((ROWS, 1)) > np.cumsum(shares, -1)).sum(1)
    reward = rng.random(ROWS) < rate + lift * (arm == np.shape(shares)[-1] - 1)
    reward = reward * (1 if spend is None else rng.lognormal(3, spend, ROWS))
    return pd.DataFrame({"day": DAY, "arm": np.array(list("ABCDE"))[arm], "reward": reward})


def ramp(when=LATE, before=(0.9, 0.1), after=(0.5, 0.5)):
    return np.where(when[:, None], after, before)


def daily(table):
    return table.groupby(["day", "arm"]).reward.agg(n="size", k="sum").reset_index()


def moments(table):
    return table.groupby("arm").reward.agg(n="size", m="mean", s="std").reset_index()


def thompson(rng, rates=(0.1, 0.15, 0.2), batch=20):
    arm, reward = np.zeros(ROWS, int), np.zeros(ROWS, int)
    shapes = np.ones((2, len(rates)))
    for rows in np.arange(ROWS).reshape(-1, batch):
        arm[rows] = rng.beta(shapes[1], shapes[0], (batch, len(rates))).argmax(1)
        reward[rows] = rng.random(batch) < np.take(rates, arm[rows])
        np.add.at(shapes, (reward[rows], arm[rows]), 1)
    return pd.DataFrame({"day": DAY, "arm": arm, "reward": reward})


def with_other_columns(rng):
    """None is a unit of assignment, though most repeat, and some follow the arm or the reward."""
    table = log(rng, lift=0.03)
    return table.assign(
        user_id=rng.permutation(ROWS),
        store_id=rng.integers(300, size=ROWS),
        user_country=rng.integers(40, size=ROWS),
        customer=rng.choice(["new", "returning"], ROWS),
        creative_id=table.arm + rng.integers(30, size=ROWS).astype(str),
        paid=table.reward * (table.arm.map({"A": 100, "B": 200}) + rng.integers(20, size=ROWS)),
        account_id=np.where(rng.random(ROWS) < 0.7, "anonymous", np.arange(ROWS).astype(str)),
    )


def returning(rng, column):
    """400 people of equal arms, each with a rate of their own."""
    person = rng.choice(400, ROWS, p=rng.dirichlet(np.ones(400)))
    arm, rate = rng.choice(["A", "B"], 400), rng.beta(0.5, 4, 400)
    table = pd.DataFrame({column: 1000 + person, "arm": arm[person], "reward": rng.random(ROWS) < rate[person]})
    return table if column else table.sort_values(column).drop(columns=column)


def losing_early_zeros(rng):
    table = log(rng)
    return table[~((table.index < 700) & (table.arm == "B") & (table.reward == 0) & (rng.random(ROWS) < 0.6))]


SOUND = {
    "equal arms": (log, {}),
    "a lift": (lambda rng: log(rng, lift=0.05), LIFT),
    "bets": (lambda rng: log(rng, lift=0.05), BETS),
    "five arms": (lambda rng: log(rng, [0.2] * 5, lift=0.1), LIFT),
    "rare clicks, 95 to 5": (lambda rng: log(rng, (0.95, 0.05), 0.005), {"expected_lift": 0.003}),
    "weekends": (lambda rng: log(rng, rate=0.1 + 0.2 * WEEKEND, lift=0.08), {}),
    "weekends, with bets": (lambda rng: log(rng, rate=0.1 + 0.2 * WEEKEND, lift=0.06), BETS | {"time": "day"}),
    "a trend": (lambda rng: log(rng, (0.8, 0.2), 0.1 + 0.02 * DAY), LIFT),
    "a ramp, with constant rates": (lambda rng: log(rng, ramp(), lift=0.12), {}),
    "Thompson Sampling": (thompson, {}),
    "grouped by arm": (lambda rng: log(rng, lift=0.06).sort_values("arm", kind="stable"), BETS),
    "grouped by day and arm": (lambda rng: log(rng, lift=0.06).sort_values(["day", "arm"], kind="stable"), BETS),
    "Thompson Sampling on rare clicks": (lambda rng: thompson(rng, np.linspace(0.003, 0.012, 12), 200), {}),
    "other columns": (with_other_columns, LIFT),
    "daily counts": (lambda rng: daily(log(rng, rate=0.1 + 0.2 * WEEKEND, lift=0.06)), COUNTS | BETS | {"time": "day"}),
    "shuffled counts": (lambda rng: daily(log(rng)).sample(frac=1, random_state=rng), COUNTS | LIFT),
    "revenue": (lambda rng: log(rng, lift=0.05, spend=1.0), {"expected_lift": 1.0}),
    "heavy tails": (lambda rng: log(rng, rate=1, spend=1.5), {}),
    "summaries of revenue": (lambda rng: moments(log(rng, (0.7, 0.3), spend=0.6)), MOMENTS),
}
UNEVEN = 0.1 + 0.05 * LATE
FAULTY = {
    "a ramp": (lambda rng: log(rng, ramp(), UNEVEN), LIFT, "split"),
    "a slight ramp": (lambda rng: log(rng, ramp(before=(0.62, 0.38)), 0.1 + 0.3 * LATE), LIFT, "split"),
    "a ramp, by likelihood": (lambda rng: log(rng, ramp(), 0.1 + 0.12 * LATE), {}, "Simpson"),
    "a ramp of three": (lambda rng: log(rng, ramp(LATE, (0.45, 0.45, 0.1), (0.2, 0.2, 0.6)), UNEVEN), LIFT, "split"),
    "more at weekends": (lambda rng: log(rng, ramp(WEEKEND), 0.1 + 0.15 * WEEKEND), {"time": "day"}, "Simpson"),
    "before and after": (lambda rng: log(rng, ramp(LATE, (1, 0), (0, 1)), UNEVEN), {"time": "day"}, "Simpson"),
    "a ramp, grouped by day": (
        lambda rng: log(rng, ramp(), UNEVEN).sort_values(["day", "arm"], kind="stable"),
        LIFT,
        "split",
    ),
    "a ramp, grouped by arm": (
        lambda rng: log(rng, ramp(), 0.1 + 0.07 * LATE).sort_values("arm", kind="stable"),
        LIFT,
        "split",
    ),
    "a ramp in daily counts": (lambda rng: daily(log(rng, ramp(), UNEVEN)), COUNTS | LIFT | {"time": "day"}, "split"),
    "a ramp in shuffled counts": (
        lambda rng: daily(log(rng, ramp(), 0.1 + 0.12 * LATE)).sample(frac=1, random_state=rng),
        COUNTS,
        "Simpson",
    ),
    "a ramp that averages out": (lambda rng: log(rng, ramp(LATE, (0.8, 0.2), (0.2, 0.8)), UNEVEN), BETS, "mismatch"),
    "a mismatch that heals": (losing_early_zeros, BETS, "mismatch: '[AB]' has .* of the first"),
    "novelty": (lambda rng: log(rng, lift=0.2 * (DAY < 5)), LIFT, "in the later ones"),
    "returning users": (lambda rng: returning(rng, "Visitor ID"), LIFT, "values of 'Visitor ID'"),
    "users by another name": (lambda rng: returning(rng, "kunde"), LIFT, "values of 'kunde'"),
    "users with no name": (lambda rng: returning(rng, ""), LIFT, "repeated rows"),
    "few sales": (lambda rng: moments(log(rng, (0.95, 0.05), 0.005, spend=0.6)), MOMENTS | {"expected_lift": 0.1}, ""),
    "a small, skewed arm": (lambda rng: log(rng, (0.98, 0.02), 1, spend=2.0), {"expected_lift": 50}, ""),
}


def reports(name, make, options, number):
    rng = np.random.default_rng(list(name.encode()))
    tables = pd.concat([make(rng).assign(run=run) for run in range(number)], ignore_index=True)
    return list(jb.analyze(tables, by="run", **options).values())


def sizes(cases, quick):
    """Every case in bulk, and a few of each in CI or in the quick suite."""
    few = [pytest.param(name, 10, marks=() if name in quick else pytest.mark.integration) for name in cases]
    return few + [pytest.param(name, 400, marks=pytest.mark.slow) for name in cases]


@pytest.mark.parametrize("name, number", sizes(SOUND, ["weekends"]))
def test_sound_experiments_keep_their_guarantee(name, number):
    """At a false-alarm rate of 0.5%, this fails with probability 1e-4. A verdict that has lapsed is no false alarm."""
    found = reports(name, *SOUND[name], number)
    alarms = [warning for report in found for warning in report.warnings if LAPSED not in warning]
    lapsed = sum(LAPSED in " ".join(report.warnings) for report in found)
    print(f"{name}: {len(alarms)} alarms and {lapsed} lapsed verdicts in {number}", *alarms[:2])
    assert len(alarms) <= stats.binom.isf(1e-4, number, 0.005)
    assert sum(report.guarantee == "heuristic" for report in found) <= len(alarms)


@pytest.mark.parametrize("name, number", sizes(FAULTY, ["a ramp, by likelihood", "a ramp in shuffled counts"]))
def test_faulty_experiments_are_warned_of(name, number):
    """Where 97% are caught, and 5% have a winner in silence, each check fails with probability 1e-4."""
    make, options, cause = FAULTY[name]
    found = reports(name, make, options, number)
    winners = [report for report in found if report.winner]
    silent = sum(not report.warnings for report in winners)
    named = sum(any(re.search(cause, warning) for warning in report.warnings) for report in found)
    print(f"{name}: {named} warned of, {len(winners)} winners and {silent} of them silent in {number}")
    assert silent <= stats.binom.isf(1e-4, number, 0.05)
    assert not cause or named >= stats.binom.ppf(1e-4, number, 0.97)
