"""How often `analyze` would name a winner of equal arms, to someone who asks after every row.

A test that erred exactly delta would fail with probability 1e-4. The risk is large, so that few experiments show it.
"""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jaxbandits as jb

RUNS, ROWS, DELTA = 600, 1000, 0.2


@pytest.mark.integration
@pytest.mark.filterwarnings("ignore::jaxbandits.ExperimentWarning")
@pytest.mark.parametrize(
    "test, options",
    [
        ("likelihood ratio", {}),
        ("normal mixture for each arm", {}),
        ("normal mixture over the lift", {"expected_lift": 0.15}),
        ("mixture of bets on the lift", {"expected_lift": 0.15, "split": "equal"}),
    ],
)
def test_a_winner_of_equal_arms_is_named_at_most_delta(test, options):
    rng, size = np.random.default_rng(0), RUNS * ROWS
    reward = rng.normal(size=size) if "each arm" in test else rng.binomial(1, 0.4, size)
    log = pd.DataFrame({"run": np.arange(size) // ROWS, "arm": rng.integers(2, size=size), "reward": reward})
    reports = jb.analyze(log, by="run", delta=DELTA, **options).values()
    assert len(reports) == RUNS and {report.test for report in reports} == {test}
    print(errors := sum((report.path[:, 1] > report.path[:, 2]).any() for report in reports))
    assert errors <= stats.binom.isf(1e-4, RUNS, DELTA)
