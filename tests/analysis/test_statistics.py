"""The evidence, the thresholds and the intervals of `analyze`, by formulas that share no code with it."""

import numpy as np
import pandas as pd
import pytest
from rates import RATES
from reference import swap_cost
from scipy import special, stats

import jaxbandits as jb

pytestmark = pytest.mark.filterwarnings("error::jaxbandits.ExperimentWarning")
DELTA, PAIRS = 0.03, 3  # of three arms, which share the risk
COUNTS, MEANS, LEADER, RIVALS = np.array([40_000, 25_000, 60_000]), np.array([0.3, 0.34, 0.32]), 1, (0, 2)


def summaries(sds):
    table = pd.DataFrame({"arm": list("abc"), "n": COUNTS, "mean": MEANS, "sd": sds})
    return {"table": table, "trials": "n", "mean": "mean", "sd": "sd", "delta": DELTA}


def assert_agrees(report, evidence, threshold, rel=1e-5):
    """`evidence(a, b, shift)` is that mean a - mean b > shift. At each end of an interval it is the threshold."""
    assert report.leader == report.names[LEADER] and report.threshold == pytest.approx(threshold, rel=rel)
    assert report.evidence == pytest.approx(least := min(evidence(LEADER, rival, 0) for rival in RIVALS), rel=rel)
    assert report.winner == (report.leader if least > threshold else None)
    for rival in RIVALS:
        ends = [evidence(LEADER, rival, report.lead_low[rival]), evidence(rival, LEADER, -report.lead_high[rival])]
        assert report.lead_low[rival] < report.lead_high[rival] and ends == pytest.approx([threshold] * 2, rel=rel)


@pytest.mark.parametrize(
    "name, rate, sds",
    [
        ("Bernoulli", "bernoulli", None),
        ("Gaussian", "gaussian", 0.4),
        pytest.param("Poisson", "any family", MEANS**0.5, marks=pytest.mark.integration),
        pytest.param("Exponential", "any family", MEANS, marks=pytest.mark.integration),
    ],
)
def test_the_likelihood_ratio(name, rate, sds):
    """The Gaussian rate is the least on a grid, which is within 0.02% of the least of all."""
    if name == "Bernoulli":
        table = pd.DataFrame({"arm": list("abc"), "n": COUNTS, "k": (COUNTS * MEANS).round()})
        report = jb.analyze(table, trials="n", successes="k", delta=DELTA)
    else:
        family = jb.families.Gaussian(sds) if name == "Gaussian" else getattr(jb.families, name)()
        report = jb.analyze(**summaries(sds), family=family)

    def evidence(a, b, shift):
        return swap_cost(name, MEANS[a], COUNTS[a], MEANS[b], COUNTS[b], -shift, (sds, sds))

    assert_agrees(report, evidence, RATES[rate](COUNTS, PAIRS, DELTA), 2e-4 if name == "Gaussian" else 1e-5)
    assert report.guarantee == "proven"


def normal_mixture(excess, error, prior_sd):
    return stats.norm.logpdf(excess, 0, np.hypot(error, prior_sd)) - stats.norm.logpdf(excess, 0, error)


@pytest.mark.parametrize("lift", [None, 0.01])
def test_the_normal_mixtures(lift):
    """The smaller variance borrows from the larger the weight of 20 rewards, and an arm's prior is worth 100."""
    sds = np.array([0.3, 0.5, 0.7])

    def evidence(a, b, shift):
        counts, excess = COUNTS[[a, b]], MEANS[a] - MEANS[b] - shift
        own = np.sqrt((counts * sds[[a, b]] ** 2 + 20 * sds[[a, b]].max() ** 2) / (counts + 20))
        errors = own / np.sqrt(counts)
        if lift:
            return normal_mixture(excess, np.hypot(*errors), lift)
        share = np.linspace(0, 1, 10_001)[:, None]  # of the excess, that each arm's own noise is to explain
        return normal_mixture(excess * np.c_[share, 1 - share], errors, own / 100**0.5).sum(1).min()

    report = jb.analyze(**summaries(sds), expected_lift=lift)
    assert_agrees(report, evidence, np.log(PAIRS / DELTA))
    assert report.guarantee == "asymptotic"


@pytest.mark.integration
def test_the_bets():
    """Fan, Grama and Liu's supermartingale, a row at a time, with four stakes and two signs."""
    rng, split, lift = np.random.default_rng(0), np.array([0.5, 0.2, 0.3]), 0.1
    arm = rng.choice(3, 1000, p=split)
    reward = rng.beta(np.array([1, 4, 2])[arm], 2)
    gains, costs, stakes = np.zeros((3, 4)), np.zeros((3, 4)), np.zeros(4)
    for row, own in enumerate(arm):
        mean = (0.5 + reward[:row].sum()) / (1 + row)
        best = lift / (2 * mean * (1 - mean) * np.mean(1 / split))
        stake = np.minimum(best * np.array([0.125, 0.35, 1, 2.8]), split.min() / 2)
        won, most = stake * (reward[row] - mean) / split[own], stake / split.min()
        gains[own] += won
        costs[own] += won**2 * (-np.log(1 - most) - most) / most**2
        stakes += stake

    def evidence(a, b, shift):
        return special.logsumexp(gains[a] - gains[b] - shift * stakes - costs[a] - costs[b], b=1 / 8)

    log = pd.DataFrame({"arm": arm, "reward": reward})
    report = jb.analyze(log, delta=DELTA, expected_lift=lift, split=dict(enumerate(split)))
    assert report.names == ["0", "1", "2"] and report.guarantee == "proven"
    assert_agrees(report, evidence, np.log(PAIRS / DELTA))


def test_a_split_is_doubted_from_the_first_count_whose_bayes_factor_passes_1000():
    """Lindon and Malek (2022), with a Dirichlet prior that is worth 100 rows."""
    size, split = 20_000, np.array([0.5, 0.2, 0.3])
    counts = (size * split).astype(int) + np.arange(1000)[:, None] * [1, -1, 0]
    factors = stats.dirichlet_multinomial.logpmf(counts, 100 * split, size) - stats.multinomial.logpmf(
        counts, size, split
    )
    first = (factors > np.log(1000)).argmax()

    def guarantee(counts):
        table = pd.DataFrame({"arm": list("abc"), "n": counts, "k": counts // 10})
        return jb.analyze(table, trials="n", successes="k", split=dict(zip("abc", split, strict=True))).guarantee

    assert guarantee(counts[first - 1]) == "proven"
    with pytest.warns(jb.ExperimentWarning, match="too far from the stated"):
        assert guarantee(counts[first]) == "heuristic"
