"""The mixture tests on single tables: published values, plain formulas written out again, and bad input."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, special

import jaxbandits as jb
from jaxbandits._sequential.tilts import Line, least_on

pytestmark = pytest.mark.filterwarnings("error::jaxbandits.ExperimentWarning", "error::RuntimeWarning")
COUNTS, ENDS = {"trials": "n", "successes": "k", "control": "b"}, ["low", "high"]
LEVELS = np.tile(np.arange(16), 2)
TILTS, WEIGHTS = np.repeat([1, -1], 16) * 2.0 ** (1 - LEVELS), 1 / (9 + (LEVELS - 4) ** 2)
WEIGHTS /= WEIGHTS.sum()


def counts(n, k, names="ab", **options):
    return jb.analyze(pd.DataFrame({"arm": list(names), "n": n, "k": k}), **COUNTS | options)


def log_of(rates, size=3000, seed=0, chances=None):
    rng = np.random.default_rng(seed)
    chances = np.broadcast_to(np.full(len(rates), 1 / len(rates)) if chances is None else chances, (size, len(rates)))
    arm = (rng.random((size, 1)) > chances.cumsum(1)).sum(1)
    table = {"arm": np.array(list("abc"))[arm], "reward": rng.binomial(1, np.take(rates, arm))}
    table |= {f"p_{name}": own for name, own in zip("abc", chances.T, strict=False)}
    return pd.DataFrame(table | {"p": chances[np.arange(size), arm], "day": np.arange(size) * 10 // size})


def log_mixture(n, k, a, b, share=0.5):
    """log M at the means a and b, which may be arrays."""

    def of_arm(arm, mean, tilts):
        return tilts * k[arm] - n[arm] * np.log1p(np.asarray(mean)[..., None] * np.expm1(tilts))

    def mixed(logs):
        return special.logsumexp(logs, -1, WEIGHTS)

    paired = mixed(of_arm(0, a, 2 * (1 - share) * TILTS) + of_arm(1, b, -2 * share * TILTS))
    return np.logaddexp(np.log(0.8) + paired, np.log(0.2) + mixed(of_arm(0, a, TILTS)) + mixed(of_arm(1, b, TILTS)))


def log_wealth(log, a, b, lift=0.0):
    """log E after each row."""
    y, least = log.reward.to_numpy(), np.minimum(log[f"p_{a}"], log[f"p_{b}"]).to_numpy()
    before = (0.5 + y.cumsum() - y) / (1 + np.arange(len(y)))
    z = least * (y - before) / log.p.to_numpy() * ((log.arm == a).to_numpy() * 1.0 - (log.arm == b).to_numpy())
    logs = np.log1p(z[:, None] * np.tanh(TILTS)) - np.tanh(TILTS) * lift * least[:, None]
    return special.logsumexp(logs.cumsum(0), 1, WEIGHTS)


def test_known_values():
    tilts, normal = counts(1000, [130, 100]), counts(1000, [130, 100], test="normal")
    assert tilts.evidence == pytest.approx(0.293271, abs=1e-6) and tilts.guarantee == "proven"
    wanted = [0.03, -0.018787, 0.078926, 0.3, -0.142129, 1.069960]
    assert tilts.lifts.iloc[0, :6].tolist() == pytest.approx(wanted, abs=1e-6)
    wanted = [0.03, -0.014960, 0.074960, 0.3, -0.215166, 0.815166]
    assert normal.lifts.iloc[0, :6].tolist() == pytest.approx(wanted, abs=1e-6) and normal.guarantee == "asymptotic"
    assert counts([1000, 9000], [150, 900]).evidence == pytest.approx(4.528395, abs=1e-6)
    for control in "ab":
        uneven = counts([1000, 9000], [150, 900], split={"a": 1, "b": 9}, control=control)
        assert uneven.evidence == pytest.approx(7.569168, abs=1e-6)
    log = pd.DataFrame({"arm": list("abbbabbb") * 125, "reward": [1, 0, 0, 1, 0, 0, 0, 0] * 125})
    for known in ({"propensity": "p"}, {"split": {"a": 1, "b": 3}}):
        bets = jb.analyze(log.assign(p=np.where(log.arm == "a", 0.25, 0.75)), control="b", **known)
        assert [bets.evidence, *bets.lifts.loc["a", ENDS]] == pytest.approx([43.342899, 0.214145, 0.469645], abs=1e-6)
        assert bets.guarantee == "proven" and bets.lifts.filter(like="relative").isna().all(axis=None)


LEAST_Z = {  # at 1e3, 1e4, 1e5 and 1e6 rows an arm
    ("tilts", 0.02): [3.66, 3.44, 3.42, 3.60],
    ("tilts", 0.2): [3.45, 3.39, 3.62, 3.69],
    ("bets", 0.02): [3.26, 3.31, 3.35, 3.54],
    ("bets", 0.2): [3.40, 3.32, 3.55, 3.64],
}


@pytest.mark.parametrize(
    "test, rate", [pytest.param(*case, marks=[pytest.mark.integration] * ("bets" in case)) for case in LEAST_Z]
)
def test_the_least_z_that_wins(test, rate):
    """The bets depend on the order of the rows, so theirs is known to 0.1, and is taken over several orders."""
    for size, wanted in zip((10**3, 10**4, 10**5, 10**6), LEAST_Z[test, rate], strict=True):
        base = round(rate * size)
        wins = base + np.arange(int(8 * (2 * base) ** 0.5))
        z = (wins - base) / np.sqrt(wins * (1 - wins / size) + base * (1 - rate))
        if test == "tilts":
            line = Line(size, wins / size, size, rate, 0.5, 1, 0)
            least = int((least_on(line) > np.log(20)).argmax())
            assert [counts(size, [wins[least - less], base]).winner for less in (0, 1)] == ["a", None]
            assert z[least] == pytest.approx(wanted, abs=0.006)
            continue
        for place, sign in ((np.searchsorted(z, wanted + 0.1), 1), (np.searchsorted(z, wanted - 0.1) - 1, -1)):
            reward = np.concatenate([np.arange(size) < own for own in (wins[place], base)]).astype(int)
            log = pd.DataFrame({"arm": np.repeat([0, 1], size), "reward": reward})
            orders = [log.sample(frac=1, random_state=seed) for seed in range(9 if size < 10**5 else 1)]
            found = np.median([jb.analyze(own, control=1, split="equal", delta=1e-9).evidence for own in orders])
            assert sign * (found - np.log(20)) > 0


@settings(max_examples=40)
@given(
    st.tuples(*[st.sampled_from([1, 3, 50, 2000, 10**6])] * 2),
    st.tuples(*[st.sampled_from([0, 0.001, 0.2, 0.9, 1])] * 2),
    st.sampled_from([0.5, 0.1]),
    st.sampled_from([(1, 0), (1, 0.3), (1, -0.01), (0.2, 0), (40, 0)]),
)
def test_the_least_of_the_mixture_is_scipys(n, rates, share, line):
    k, (slope, shift) = np.round(np.multiply(n, rates)), line
    low, high = np.clip([-shift / slope, (1 - shift) / slope], 0, 1)

    def along(at):
        return log_mixture(n, k, slope * at + shift, at, share)

    found = optimize.minimize_scalar(along, bounds=(low, high), options={"xatol": 1e-13}).fun
    line, wanted = Line(n[0], k[0] / n[0], n[1], k[1] / n[1], share, slope, shift), min(found, along(low), along(high))
    assert least_on(line) == pytest.approx(wanted, abs=1e-5, rel=1e-7)
    assert least_on(line, wanted - 0.01) > wanted - 0.01 and least_on(line, wanted + 0.01) <= wanted + 0.01


@pytest.mark.parametrize("seed", range(3))
def test_the_first_crossing_is_that_of_a_look_after_every_row(seed):
    log = log_of([0.06, 0.03], 6000, seed)
    pulled = np.eye(2)[(log.arm == "b").to_numpy(int)]
    n, k = pulled.cumsum(0), (pulled * log[["reward"]].to_numpy()).cumsum(0)
    means = k / np.maximum(n, 1)
    tilts = least_on(Line(n[:, 0], means[:, 0], n[:, 1], means[:, 1], 0.5, 1, 0))
    for options, evidence in (({}, tilts), ({"propensity": "p"}, log_wealth(log, "a", "b"))):
        report, first = jb.analyze(log, control="b", **options), (evidence > np.log(20)).argmax()
        assert (report.winner, report.stopped_at, report.stopped_row) == ("a", first + 1, f"index {first}")
        assert report.crossings == {"a": ("better", first + 1)}
        np.testing.assert_allclose(report.path[:, 1], evidence[report.path[:, 0].astype(int) - 1], atol=1e-8)


def test_bets_on_three_arms_under_a_ramp():
    chances = np.repeat([[0.05, 0.9, 0.05], [0.3, 0.2, 0.5]], 3000, 0)
    log, columns = log_of([0.3, 0.2, 0.1], 6000, chances=chances), {name: f"p_{name}" for name in "abc"}
    report = jb.analyze(log, control="b", propensity=columns)
    assert report.lifts.verdict.to_dict() == {"a": "better", "c": "worse"} and report.winner == "a"
    for name, ends in report.lifts[ENDS].iterrows():
        assert [log_wealth(log, name, "b", end)[-1] for end in ends] == pytest.approx([np.log(2 / 0.05)] * 2)
    assert report.lead_low[2] == report.lifts.low["a"] - report.lifts.high["c"] and report.ruled_out == ["b", "c"]
    free = jb.analyze(log, propensity=columns)
    both = np.minimum(log_wealth(log, "a", "b"), log_wealth(log, "a", "c"))
    assert (free.winner, free.stopped_at) == ("a", 1 + (both > np.log(3 / 0.05)).argmax())
    by_day = jb.analyze(log, control="b", propensity="p", period="day")
    np.testing.assert_allclose(by_day.lifts[ENDS], report.lifts[ENDS], atol=0.003)
    with pytest.raises(ValueError, match="not enough for 3 arms"):
        jb.analyze(log, control="b", propensity="p")


@pytest.mark.parametrize(
    "wins, options, verdicts, winner",
    [
        ([1300, 1000, 1400], {}, "better better", "c"),
        ([700, 1000, 650], {}, "worse worse", "b"),
        ([700, 1000, 1000], {}, "worse undecided", None),
        ([700, 1000, 1000], {"margin": 0.02}, "worse non-inferior", None),
        ([700, 1000, 650], {"margin": 0.048}, "non-inferior worse", None),
        ([700, 1000, 650], {"lower_is_better": True}, "better better", "c"),
        ([1300, 1000, 1020], {"lower_is_better": True, "margin": 0.02}, "worse non-inferior", None),
        ([1300, 1000, 1310], {"control": None}, "undecided worse", None),
        ([1300, 1000, 1310], {"control": None, "lower_is_better": True}, "worse worse", "b"),
    ],
)
def test_verdicts(wins, options, verdicts, winner):
    report = counts(10_000, wins, "abc", test="mixture", **options)
    assert (report.lifts.verdict.tolist(), report.winner) == (verdicts.split(), winner)
    assert (report.evidence > report.threshold) == (winner is not None) or report.margin
    assert report.threshold == pytest.approx(np.log((2 if report.control else 3) / 0.05))
    assert repr(report).startswith(f"Winner: {winner} is" if winner else "Non-inferior" if report.margin else "Not dec")
    assert report.arms.prob_best.idxmax() == report.leader or winner is None
    json.dumps(report.to_dict())


def shop(users=3000, lift=0.0, seed=0):
    rng = np.random.default_rng(seed)
    user = rng.permutation(np.repeat(np.arange(users), rng.geometric(0.4, users)))
    orders = rng.poisson(rng.gamma(1, 0.3, users)[user])
    spend = orders * rng.lognormal(3, 0.5, users)[user] * (1 + lift * (user % 2))
    return pd.DataFrame({"user": user, "arm": np.where(user % 2, "a", "b"), "reward": spend, "orders": orders})


def test_units_are_summed():
    log = shop(lift=0.6)
    summed = log.groupby(["user", "arm"], sort=False).reward.sum().reset_index()
    report, wanted = jb.analyze(log, control="b", unit="user"), jb.analyze(summed[["arm", "reward"]], control="b")
    pd.testing.assert_frame_equal(report.lifts, wanted.lifts)
    assert (report.winner, report.stopped_at, report.counts.sum()) == ("a", wanted.stopped_at, 3000)
    assert "mean per unit" in repr(report) and "mean per unit" not in repr(wanted)
    single = log_of([0.3, 0.2]).rename_axis("user")
    assert jb.analyze(single, control="b", unit="user").guarantee == "proven"


def test_a_ratio_by_the_delta_method():
    log = shop(lift=0.2)
    report = jb.analyze(log, control="b", unit="user", denominator="orders")
    sums = [own.groupby("user")[["reward", "orders"]].sum() for _, own in log.groupby("arm")]
    ratios = np.array([own.reward.sum() / own.orders.sum() for own in sums])
    errors = [
        ((own.reward - r * own.orders) / own.orders.mean()).var() / 1500 for own, r in zip(sums, ratios, strict=True)
    ]
    gain = 3000 * (-2 * np.log(0.05) + np.log(1 - 2 * np.log(0.05))) / 5000
    half = np.sqrt((1 + 1 / gain) * np.log((1 + gain) / 0.05**2) * sum(errors))
    assert report.means == pytest.approx(ratios) and report.lifts.lift["a"] == pytest.approx(ratios[0] - ratios[1])
    # The arm with the smaller variance borrows a little of the other's.
    assert half <= report.lifts.high["a"] - report.lifts.lift["a"] < 1.01 * half


@pytest.mark.parametrize("money", [False, True])
def test_daily_counts_give_what_their_rows_do(money):
    log = log_of([0.05, 0.03], 40_000, chances=np.repeat([[0.1, 0.9], [0.5, 0.5]], 20_000, 0))
    log["reward"] *= np.random.default_rng(1).lognormal(3, 0.5, len(log)) if money else 1
    days = log.groupby(["day", "arm", "p"]).reward.agg(n="size", k="sum", m="mean", s="std").reset_index()
    columns = {"mean": "m", "sd": "s"} if money else {"successes": "k"}
    for options, kind in (({"period": "day"}, "asymptotic"), ({"propensity": "p", "time": "day"}, "proven")):
        rows = jb.analyze(log, control="b", **options)
        summary = jb.analyze(days[::-1], control="b", trials="n", **columns, **options)
        assert rows.winner == summary.winner == "a" and rows.stopped_at % 4000 == 0
        assert rows.guarantee == summary.guarantee == ("asymptotic" if money else kind)
        close = 1e-9 if "period" in options and not money else 0.03 * np.ptp(rows.lifts[ENDS].to_numpy())
        np.testing.assert_allclose(summary.lifts[ENDS], rows.lifts[ENDS], atol=close)
    by_day = log.groupby(["day", "arm"]).reward.agg(["mean", "size"]).unstack()
    stratified = np.average(by_day["mean"].a - by_day["mean"].b, weights=by_day["size"].min(axis=1))
    for table in (log, log.sort_values(["day", "arm"]), log.assign(day="day " + log.day.astype(str))):
        assert jb.analyze(table, control="b", period="day").lifts.lift["a"] == pytest.approx(stratified)


def history(rates=(0.5, 0.2), size=600):
    """As an agent gives it."""
    log = log_of(rates, size, chances=np.repeat([[0.5, 0.5], [0.7, 0.3]], size // 2, 0))
    now = pd.Timestamp("2026-03-01", tz="UTC")
    chances = [{"a": p, "b": 1 - p} for p in log.p_a.tolist()]
    columns = {"id": log.index + 1, "probability": log.p, "exact": True, "decided": now, "rewarded": now}
    return log, log[["arm", "reward"]].assign(**columns, probabilities=chances).astype({"exact": "boolean"})


def test_a_history_is_used_from_its_warm_start_to_its_first_unanswered_decision(tmp_path):
    log, table = history()
    table.loc[:49, ["probability", "exact", "probabilities"]] = None
    table.loc[[500, 550], ["reward", "rewarded"]] = None
    table[::-1].to_csv(tmp_path / "history.csv")
    for given_as in (table, table.drop(columns="probabilities"), tmp_path / "history.csv"):
        report = jb.analyze(given_as, control="b")
        pd.testing.assert_frame_equal(report.lifts, jb.analyze(log[50:500], control="b", propensity="p").lifts)
        assert report.left_out == {"warm_start": 50, "unanswered": 100} and report.guarantee == "proven"
    assert "50 rows of a warm start, and 100 decisions" in repr(report)
    assert jb.analyze(table.assign(exact=False), control="b").guarantee == "asymptotic"
    with pytest.warns(jb.ExperimentWarning, match="lacks 2 of its decisions"):
        assert jb.analyze(table.dropna(subset="reward"), control="b").guarantee == "heuristic"
    assert jb.analyze(table.dropna(subset="reward")).counts.sum() == 598
    table.loc[50, ["reward", "rewarded"]] = None
    report = jb.analyze(table, control="b")
    assert report.winner is None and not report.counts.any() and "not known yet" in repr(report)


@pytest.mark.parametrize(
    "change, options, cause",
    [
        (lambda log: log, {}, "period="),
        (lambda log: log.assign(p=log.p_a), {"propensity": "p"}, "Sample ratio mismatch"),
        (lambda log: log.assign(p=log.p * 2 / 3), {"propensity": "p"}, "Sample ratio mismatch"),
        (lambda log: log.sort_values("arm", kind="stable"), {"propensity": "p"}, "seem to be sorted"),
        (lambda log: log.assign(day=log.index // 7000), {"period": "day"}, "changes within a period"),
    ],
)
def test_a_ramp_that_is_not_described(change, options, cause):
    log = log_of([0.1, 0.1], 8000, chances=np.repeat([[0.1, 0.9], [0.5, 0.5]], 4000, 0))
    log.loc[4000:, "reward"] |= np.random.default_rng(1).binomial(1, 0.1, 4000)
    with pytest.warns(jb.ExperimentWarning, match=cause):
        assert jb.analyze(change(log), control="b", **options).guarantee == "heuristic"


def test_a_lapsed_verdict_and_a_drifting_lift():
    days = pd.DataFrame(
        {"day": [1, 1, 2, 2], "arm": list("abab"), "n": [500, 500, 9000, 9000], "k": [150, 50, 900, 950]}
    )
    for options, kind in (({"time": "day"}, "heuristic"), ({"period": "day"}, "asymptotic")):
        with pytest.warns(jb.ExperimentWarning, match="lift drifts.*'a' was better than 'b'.*has lapsed"):
            report = jb.analyze(days, **COUNTS, **options)
        assert (report.winner, report.stopped_at, report.guarantee) == (None, None, kind)
        assert report.crossings == {"a": ("better", 1000)}


@pytest.mark.parametrize("test", ["tilts", "normal"])
def test_a_relative_lift_over_a_mean_of_zero(test):
    with pytest.warns(jb.ExperimentWarning, match="control 'b' has a mean of 0"):
        report = counts(1000, [100, 0], test=test)
    assert report.winner == "a" and report.lifts.filter(like="relative").isna().all(axis=None)
    assert counts(1000, [100, 1], test=test).lifts.relative_high["a"] == np.inf
    assert counts(1000, [0, 100]).lifts.relative_low["a"] == -1


def test_large_means_change_nothing():
    log = shop(lift=0.6)[["arm", "reward"]]
    near, far = (jb.analyze(log.assign(reward=log.reward + shift), control="b") for shift in (0, 1e9))
    np.testing.assert_allclose(far.lifts[ENDS], near.lifts[ENDS], rtol=1e-6)


def test_many_experiments_are_each_as_alone():
    logs = {
        name: log_of(rates, 800, seed) for seed, (name, rates) in enumerate({"x": [0.5, 0.2], "y": [0.1] * 3}.items())
    }
    reports = jb.analyze(pd.concat(logs, names=["test", "row"]).reset_index("row", drop=True), by="test", control="b")
    for name, log in logs.items():
        pd.testing.assert_frame_equal(reports[name].lifts, jb.analyze(log, control="b").lifts)
    assert "1 of 2 experiments" in repr(reports)


def test_the_printed_report_and_the_plot(tmp_path):
    log = log_of([0.3, 0.2]).replace({"arm": {"b": "$\\bad\x1b"}})
    report = jb.analyze(log, control="$\\bad\x1b", margin=0.01)
    decision, lift, *_ = repr(report).splitlines()
    assert decision == "Winner: a is better (higher) than $\\bad\\x1b, after 3,000 observations."
    assert "({:+.3f} to {:+.3f})".format(*report.lifts.loc["a", ENDS]) in lift and "%" in lift
    ax = report.plot(tmp_path / "lift.png")
    band = ax.collections[0].get_paths()[0].vertices
    assert np.unique(band[band[:, 0] == 3000, 1]) == pytest.approx(report.lifts.loc["a", ENDS].tolist())
    assert "--control" in repr(jb.analyze(log))


@pytest.mark.parametrize(
    "cells, options, message",
    [
        ({}, {"control": "B"}, r"control is 'B', but the arms are \['a', 'b'\]"),
        ({}, {"margin": -0.1}, "margin is -0.1"),
        ({}, {"margin": 2}, "margin is 2, but no rate"),
        ({}, {"control": None, "margin": 0.1}, "name the control"),
        ({}, {"test": "t"}, "test"),
        ({}, {"test": "bets"}, "give split, propensity or period"),
        ({}, {"expected_lift": 0.1}, "take no expected_lift"),
        ({}, {"split": "equal", "period": "day"}, "give only one"),
        ({}, {"propensity": {"a": "p_a"}}, "no column for the arm 'b'"),
        ({}, {"period": "row"}, "No period has more than one arm"),
        ({"p": 0}, {"propensity": "p"}, "index 7: p is 0"),
        ({"p": 50}, {"propensity": "p"}, "index 7: p is 50"),
        ({"p": None}, {"propensity": "p"}, "index 7: p is missing"),
        ({"p_a": 0.9}, {"propensity": {"a": "p_a", "b": "p_b"}}, "index 7: the propensities are 0.9, 0.5"),
        ({"p": -1}, {"denominator": "p"}, "index 7: p is negative"),
        ({"row": None}, {"unit": "row"}, "index 7: row is missing"),
        ({}, {"unit": "day"}, r"index \d: the day '0' is in the arm '.', and at index 0 in"),
    ],
)
def test_bad_input(cells, options, message):
    log = log_of([0.3, 0.2], 100).assign(row=np.arange(100.0))
    for column, value in cells.items():
        log.loc[7, column] = value
    with pytest.raises(ValueError, match=message):
        jb.analyze(log, **{"control": "b"} | options)


def test_a_unit_belongs_to_its_earliest_period_in_any_order_of_the_rows():
    rng = np.random.default_rng(0)
    day = rng.integers(10, size=3000)
    arm, user = rng.random(3000) < np.where(day < 5, 0.1, 0.5), np.repeat(np.arange(3000), 3)
    log = pd.DataFrame(
        {"user": user, "day": day[user] + np.tile([0, 3, 6], 3000), "arm": np.where(arm[user], "a", "b")}
    )
    log["reward"], options = rng.binomial(1, np.where(day[user] < 5, 0.1, 0.2)), {"unit": "user", "period": "day"}
    oldest, newest = (jb.analyze(log[::step], control="b", **options) for step in (1, -1))
    pd.testing.assert_frame_equal(oldest.lifts, newest.lifts)
    with pytest.raises(ValueError, match="do not say which came first"):
        jb.analyze(log.assign(day="phase " + log.day.astype(str)), control="b", **options)


def test_rows_that_could_have_gone_nowhere_else():
    log, table = history()
    certain = jb.analyze(table.assign(probability=1.0).drop(columns="probabilities"), control="b")
    assert (certain.test, certain.winner) == ("mixture of tilts", "a")
    with pytest.warns(jb.ExperimentWarning, match="Only 0% of the observations could have gone"):
        assert np.isnan(jb.analyze(log.assign(p=1), control="b", propensity="p").lifts.lift["a"])
    days = pd.DataFrame({"day": [1, 1, 2, 2], "arm": list("baac"), "n": 5000, "k": [500, 500, 500, 1000]})
    with pytest.warns(jb.ExperimentWarning, match="'c' never ran beside 'b'"):
        assert "Lift of c over b: not known" in repr(jb.analyze(days, **COUNTS, period="day"))


@pytest.mark.parametrize("changed, kind", [(slice(-10, None), "proven"), (slice(10), "asymptotic")])
def test_a_propensity_that_changes_within_a_day_costs_no_width(changed, kind):
    log = log_of([0.013, 0.01], 20_000).assign(day=np.arange(20_000) // 10_000)
    before = jb.analyze(log, control="b", propensity="p", time="day")
    log.loc[log.index[changed], "p"] = 0.51
    after = jb.analyze(log, control="b", propensity="p", time="day")
    assert after.guarantee == kind and np.allclose(after.lifts[ENDS], before.lifts[ENDS], atol=1e-4)


def test_what_the_report_says_of_raw_means_margins_and_many_experiments():
    days = pd.DataFrame({"day": [1, 1, 2, 2], "arm": list("baba"), "n": [180_000, 20_000, 100_000, 100_000]})
    days["k"] = [18_000, 1800, 20_000, 19_000]
    report = jb.analyze(days, **COUNTS, period="day")
    assert report.winner == "b" and report.means[0] < report.means[1] and "plain averages" in repr(report)
    reports = jb.analyze(days, **COUNTS, by="day", margin=0.03)
    assert repr(reports).count("non-inferior") == 2 and reports.summary().more_needed.isna().all()


def test_the_denominator_rows_keeps_the_mean_per_row():
    rng = np.random.default_rng(0)
    user = rng.integers(500, size=3000)
    log = pd.DataFrame({"user": user, "arm": user % 2, "reward": rng.binomial(1, 0.3, 3000)})

    def means(table):
        return jb.analyze(table, unit="user", denominator="rows", control=0).arms["mean"].sort_index().to_numpy()

    np.testing.assert_allclose(means(log), log.groupby("arm").reward.mean())
    np.testing.assert_allclose(means(log.assign(rows=2)), log.groupby("arm").reward.mean() / 2)
