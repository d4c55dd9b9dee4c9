import datetime

import numpy as np
import openpyxl
import pandas as pd
import pytest
from gallery import MODELS
from reference import swap_cost
from scipy import integrate, stats

import jaxbandits as jb
from jaxbandits._tables.dates import read_times
from jaxbandits._tables.sources import open_table

pytestmark = pytest.mark.filterwarnings("error::jaxbandits.ExperimentWarning")
RNG = np.random.default_rng(0)
ARM = RNG.integers(2, size=1000)
LOG = pd.DataFrame({"arm": np.array(["01", "NA"])[ARM], "reward": RNG.binomial(1, 0.2 + 0.25 * ARM)})
LOG["when"] = pd.date_range("2024-03-01", periods=1000, freq="h")
GATES = pd.DataFrame({"arm": ["gate 30", "gate 40"], "n": [44_700, 45_489], "kept": [8502, 8279]})


def counts(table=GATES, **options):
    return jb.analyze(table, trials="n", successes="kept", **options)


def test_the_first_crossing_and_the_intervals_by_scipy():
    report, pulled = jb.analyze(LOG), np.eye(2)[ARM]
    n, s = pulled.cumsum(0), (pulled * LOG[["reward"]].to_numpy()).cumsum(0)

    def excess(row, shift=0.0, sign=1):
        mean, order = s[row] / np.maximum(n[row], 1), [1, 0][::sign]
        cost = swap_cost("Bernoulli", *np.c_[mean, n[row]][order].ravel(), -sign * shift) if n[row].all() else 0
        return cost - np.log(2 * (row + 1) / 0.05)

    first = next(row for row in range(1000) if excess(row) > 0)
    assert (report.winner, report.stopped_at, report.stopped_row) == ("NA", first + 1, f"index {first}")
    assert report.guarantee == "proven" and report.ruled_out == ["01"] and report.more_needed == 0
    assert excess(999, report.lead_low[0]) == pytest.approx(0, abs=1e-5)
    assert excess(999, report.lead_high[0], -1) == pytest.approx(0, abs=1e-5)
    before, at = jb.analyze(LOG[:first]), jb.analyze(LOG[: first + 1])
    assert before.winner is None and before.lead_low[0] < 0 < at.lead_low[0] and at.winner == "NA"


def test_not_decided_yet_says_what_more_would_decide():
    report = counts()
    assert report.winner is None and report.lead_low[1] < 0 < report.lead_high[1] and "Not decided yet" in repr(report)
    for factor, winner in ((0.9, None), (1.1, "gate 30")):
        grown = (GATES[["n", "kept"]] * (1 + factor * report.more_needed / 90_189)).round()
        assert counts(GATES.assign(**grown)).winner == winner
    tuned, p = counts(expected_lift=0.01), GATES.kept / GATES.n
    error = np.sqrt((p * (1 - p) / GATES.n).sum())
    wanted = stats.norm.logpdf(p[0] - p[1], 0, np.hypot(error, 0.01)) - stats.norm.logpdf(p[0] - p[1], 0, error)
    assert (tuned.winner, tuned.guarantee) == ("gate 30", "asymptotic") and tuned.evidence == pytest.approx(
        wanted, 1e-3
    )


def test_the_bayesian_summary_by_quadrature():
    """The tolerances are over four standard errors."""
    arms = counts(pd.DataFrame({"arm": ["a", "b"], "n": [10, 20], "kept": [6, 9]})).arms
    a, b = stats.beta(7, 5), stats.beta(10, 12)
    assert arms.prob_best["a"] == pytest.approx(integrate.quad(lambda x: a.pdf(x) * b.cdf(x), 0, 1)[0], abs=0.008)
    assert arms.expected_loss["a"] == pytest.approx(integrate.quad(lambda x: a.cdf(x) * b.sf(x), 0, 1)[0], abs=0.002)
    assert arms.loc["b", ["posterior_low", "posterior_high"]].tolist() == pytest.approx(b.interval(0.95), abs=0.006)


def test_rows_and_summaries_of_continuous_rewards_agree():
    log = LOG.assign(reward=np.random.default_rng(1).normal(1e6 + 0.2 * ARM, 1 + ARM))
    report, rewards = jb.analyze(log), log.assign(reward=log.reward - 1e6).groupby("arm").reward
    table = rewards.agg(n="size", m="mean", s="std", t="sum", q=lambda y: y @ y).reset_index()
    for columns in ({"mean": "m", "sd": "s"}, {"total": "t", "squares": "q"}):
        other = jb.analyze(table, trials="n", **columns)
        np.testing.assert_allclose([other.lead_low, other.lead_high], [report.lead_low, report.lead_high], atol=1e-4)
    assert report.guarantee == "asymptotic" and report.lead_low[0] < 0.2 < report.lead_high[0]


def test_rows_that_are_sorted_by_reward_name_no_early_winner():
    log = pd.DataFrame({"arm": ["a"] * 500 + ["b"] * 500, "reward": [1] * 110 + [0] * 390 + [1] * 100 + [0] * 400})
    with pytest.warns(jb.ExperimentWarning, match="sorted"):
        report = jb.analyze(log)
    assert (report.winner, report.leader, report.stopped_at) == (None, "a", None)


def test_the_order_within_one_time_or_of_whole_arms_cannot_mislead():
    rng = np.random.default_rng(1)
    log = pd.DataFrame({"arm": ARM, "reward": rng.binomial(1, 0.3, 1000), "day": np.arange(1000) // 250})
    tidy = log.sort_values(["day", "arm", "reward"], ascending=[True, True, False])
    assert jb.analyze(tidy, time="day").to_dict() == jb.analyze(log, time="day").to_dict()
    assert jb.analyze(tidy, time="day").path[:, 0].tolist() == [250, 500, 750, 1000]
    with pytest.warns(jb.ExperimentWarning, match="change along the log"):
        assert jb.analyze(tidy).winner is None
    assert jb.analyze(log.sort_values("arm", kind="stable"), expected_lift=0.1, split="equal").guarantee == "asymptotic"


def test_offsets_from_gmt(tmp_path):
    (tmp_path / "t.csv").write_text(
        "t\nTue Mar 05 2024 10:00:00 GMT+0100 (CET)\n5 March 2024 11:00 GMT+2\n2024-03-05T09:00Z"
    )
    assert len(set(read_times(open_table(tmp_path / "t.csv", ["t"]), "t", None, None))) == 1


@pytest.mark.slow
def test_a_gaussian_threshold_serves_both_precisions():
    family = jb.families.Gaussian(1.0)
    assert jb.identify(jb.envs.Gaussian([0, 1]), jb.strategies.uniform(family), num_runs=4).stopped.all()
    assert jb.analyze(LOG.assign(reward=3 * ARM + LOG.reward), family=family).winner == "NA"
    assert jb.identify(jb.envs.Gaussian([0, 1, 2]), jb.strategies.uniform(family), num_runs=4).stopped.all()


def test_assumptions_that_the_data_contradict():
    assert counts(split="equal").guarantee == "proven"
    with pytest.warns(jb.ExperimentWarning, match="too far from the stated"):
        assert counts(split={"gate 30": 45, "gate 40": 55}).guarantee == "heuristic"
    with pytest.warns(jb.ExperimentWarning, match="vary more than Poisson"):
        table = pd.DataFrame({"arm": ["a", "b"], "n": 1000, "m": [2, 3], "s": 3})
        assert jb.analyze(table, trials="n", mean="m", sd="s", family=jb.families.Poisson()).guarantee == "heuristic"


@pytest.mark.slow
def test_a_stated_split_makes_the_mixture_proven_and_blocks_change_nothing(monkeypatch, tmp_path):
    report = jb.analyze(LOG, expected_lift=0.2, split="equal")
    assert (report.winner, report.guarantee) == ("NA", "proven") and 0 < report.lead_low[0] < 0.25 < report.lead_high[0]
    monkeypatch.setattr("jaxbandits._analysis.looks._NUMBERS_A_BLOCK", 1)
    np.testing.assert_allclose(jb.analyze(LOG, expected_lift=0.2, split="equal").path, report.path, atol=1e-9)
    assert report.plot(tmp_path / "a.png", title="$^").lines[2].get_xdata()[0] == report.stopped_at


def saved(frame, path, style):
    frame = frame.sample(frac=1, random_state=0)
    if style == "german":
        table = frame.assign(
            reward=frame.reward.map({0: "0,0", 1: "1,0"}), when=frame.when.dt.strftime("%d.%m.%Y %H:%M")
        )
        path.write_text("Größe\n\n" + table.to_csv(sep=";", index=False, lineterminator="\r\n") + ";;\n", "cp1252")
        return {"encoding": "cp1252"}
    if style == "words":
        table = frame.assign(
            reward=frame.reward.map({0: " no", 1: "YES "}), when=frame.when.dt.strftime("%b %d, %Y %I:%M %p")
        )
        path.write_text(table.rename(columns=str.upper).to_csv(sep="\t", index=False), "utf-8-sig")
    elif style == "xlsx":
        book = openpyxl.Workbook()
        sheet = book.create_sheet("data")
        for row in (
            ["Our test"],
            [],
            ["Arm", "Reward", "When"],
            *frame.assign(reward=frame.reward == 1).itertuples(index=False),
        ):
            sheet.append([cell.to_pydatetime() if isinstance(cell, datetime.datetime) else cell for cell in row])
        book.save(path)
    else:
        frame.assign(when=frame.when.dt.tz_localize("UTC").dt.tz_convert("Europe/Paris")).to_csv(path)
    return {}


@pytest.mark.parametrize("style", ["german", "words", "xlsx", "zoned"])
def test_files_as_people_save_them(style, tmp_path):
    path = tmp_path / ("log.xlsx" if style == "xlsx" else "log.csv")
    found = jb.analyze(path, time="when", **saved(LOG, path, style)).to_dict()
    assert found.pop("stopped_row").startswith("line ") and found.items() <= jb.analyze(LOG).to_dict().items()


@pytest.mark.parametrize(
    "text, options, message",
    [
        ("arm,reward\na,1\nb,\n", {}, "line 3: reward is empty"),
        ("arm,reward\na,1\nb,n/a\n", {}, "line 3: reward is 'n/a'"),
        ("arm,reward\na,1\n,0\n", {}, "line 3: arm is empty"),
        ("arm,reward\na,1\nb,0\narm,reward,country\na,0,fr\nb,1,fr\n", {}, "line 4: the row has 3 cells"),
        ("arm,reward\na,1\nb,0\nAverage,0.5\n", {}, "line 4: 'Average' looks like"),
        ("arm,reward\na,1\na,0\n", {}, "only the arm 'a'"),
        ('arm,reward\na,"1,500"\nb,2\n', {}, "could be 1500 or 1.5"),
        ("arm,reward\na,1\nb,0.5\n", {"family": jb.families.Bernoulli()}, "line 3: 0.5 is no Bernoulli"),
        ("arm,reward,t\na,1,01/01/2024\nb,0,03/04/2024\n", {"time": "t"}, "line 3.*--date-order"),
        ("arm,reward,t\na,1,13/01/2024\nb,0,03/14/2024\n", {"time": "t"}, "not a date"),
        ("arm,reward,t\na,1,2024-01-01\nb,0,2024-13-02\n", {"time": "t"}, "line 3.*not a date"),
        ("arm,reward,t\na,1,2024-01-01\nb,0,March 5\n", {"time": "t"}, "line 3.*not a date"),
        ("arm,reward,t\na,1,2024-01-01 10:00Z\nb,0,2024-01-01 10:00\n", {"time": "t"}, "line 3.*no time zone"),
        ("arm,n,k\na,10,11\nb,5,1\n", {"trials": "n", "successes": "k"}, "line 2: there are more successes"),
        ("arm,n,k\na,10,1\nb,5,1\nTotal,15,2\n", {"trials": "n", "successes": "k"}, "line 4: the row is the total"),
        ("arm,n,t,q\na,2,10,20\nb,2,1,1\n", {"trials": "n", "total": "t", "squares": "q"}, "line 2: no rewards have"),
        ("arm,n,k\na,1,1\n", {"trials": "n"}, "one of those sets"),
        ("arm,reward\na,1\nb,0\n", {"delta": 5}, "between 0 and 1"),
        ("arm,reward\na,1\nb,0\n", {"split": {"a": 1, "c": 1}}, "make them agree"),
    ],
)
def test_bad_tables(text, options, message, tmp_path):
    (tmp_path / "log.csv").write_text(text)
    with pytest.raises(ValueError, match=message):
        jb.analyze(tmp_path / "log.csv", **options)


def test_a_missing_reward_in_a_frame():
    with pytest.raises(ValueError, match="index 7: reward is empty"):
        jb.analyze(LOG.assign(reward=LOG.reward.where(LOG.index != 7)))


@pytest.mark.slow
def test_the_open_bandit_log(data_file):
    report = jb.analyze(data_file("obd_random_men.csv"), arm="item_id", reward="click", time="timestamp", split="equal")
    assert report.winner is None and len(report.names) == 34 and report.counts @ report.means == pytest.approx(46)
    assert np.isfinite(report.arms).all(axis=None) and "nan" not in repr(report).lower()


@pytest.mark.slow
def test_all_the_upworthy_tests_at_once(data_file):
    wide = {name: pd.read_csv(data_file(f"upworthy_{name}.csv"), index_col=0) for name in ("clicks", "impressions")}
    table = pd.DataFrame({name: part.stack() for name, part in wide.items()}).query("impressions > 0")
    table, columns = table.rename_axis(["test", "arm"]).reset_index(), {"trials": "impressions", "successes": "clicks"}
    reports = jb.analyze(table, by="test", **columns)
    print(reports)
    assert len(reports) == 4873 and np.isfinite(reports.summary().evidence).all()
    for name in [*list(reports)[:2], reports.summary().evidence.idxmax()]:
        alone = jb.analyze(table[table.test == name], **columns)
        assert alone.winner == reports[name].winner and alone.more_needed == reports[name].more_needed
        np.testing.assert_allclose(alone.lead_low, reports[name].lead_low)


@pytest.mark.slow
def test_revenue_that_is_nearly_all_zeros():
    """The margins are over five standard errors."""
    rng = np.random.default_rng(0)
    arm = rng.integers(2, size=200_000)
    log = pd.DataFrame({"arm": arm, "reward": rng.binomial(1, 0.007 + 0.006 * arm) * rng.lognormal(3, 1.2, len(arm))})
    print(report := jb.analyze(log, model=MODELS["revenue"]))
    assert (report.winner, report.guarantee) == ("1", "asymptotic") and report.arms.prob_best["1"] > 0.999
    assert report.arms.posterior_mean.tolist() == pytest.approx(np.array([0.007, 0.013]) * np.exp(3.72), rel=0.3)


def test_a_verdict_on_rows_of_one_time_points_at_the_last_of_them():
    rng = np.random.default_rng(0)
    arm = rng.integers(2, size=600)
    log = pd.DataFrame({"arm": arm, "reward": rng.binomial(1, 0.2 + 0.5 * arm), "day": np.arange(600) // 50})
    report = jb.analyze(log, time="day")
    assert report.stopped_at % 50 == 0 and report.stopped_row == f"index {report.stopped_at - 1}"


@pytest.mark.parametrize("money", ["${:,.2f}", "{:.2f} €", "£ {:.2f}"])
def test_amounts_of_money(money, tmp_path):
    log = pd.DataFrame({"arm": list("ab") * 20, "reward": np.random.default_rng(0).integers(-9999, 300000, 40) / 100})
    cells = ["-" * (value < 0) + money.format(abs(value)) for value in log.reward]
    log.assign(reward=cells).to_csv(tmp_path / "log.csv", index=False)
    assert jb.analyze(tmp_path / "log.csv").means.tolist() == jb.analyze(log).means.tolist()
    with pytest.raises(ValueError, match=r"index 39: reward has both . and ¥"):
        jb.analyze(log.assign(reward=[*cells[:-1], "¥5"]))


def test_many_unreadable_rewards_are_not_to_be_removed():
    log = pd.DataFrame({"arm": list("ab") * 3, "reward": [None, 5, None, None, 3, None]})
    with pytest.raises(ValueError, match=r"index 0: reward is empty, not a number; correct it and 3 more in that"):
        jb.analyze(log)
    with pytest.raises(ValueError, match="no column 'arm'; choose, with --arm or arm=, from variant, reward"):
        jb.analyze(log.rename(columns={"arm": "variant"}))
