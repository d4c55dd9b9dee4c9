"""Each statistical check fails by chance with probability 1e-4."""

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jaxbandits as jb
from jaxbandits.envs import Classification, Resampled

KEYS = jax.random.split(jax.random.key(0), (30_000, 2))
PAYOFFS = {"e": {"eat": 5, "pass": 0}, "p": {"pass": 0, "eat": [5, -35]}}


def play(env, arm):
    def once(keys):
        offer = env.offer(None, keys[0], 1)
        return offer, env.reward(None, keys[1], offer, arm)

    return jax.device_get(jax.jit(jax.vmap(once))(KEYS))


def test_a_log_is_resampled_arm_by_arm():
    env = Resampled(pd.Series(["b", "a", "b", "c", "b"], index=[9, 8, 7, 6, 5]), [1, 7, 2.5, -3, 4])
    assert env.names == ("a", "b", "c") and env.means.tolist() == [7, 2.5, -3] and env.family() is None
    values, counts = np.unique(play(env, 1)[1], return_counts=True)
    assert values.tolist() == [1, 2.5, 4] and stats.chisquare(counts).pvalue > 1e-4
    assert Resampled(["10", "2", "01"], [1, 2, 3]).means.tolist() == [3, 2, 1]
    clicks = Resampled([10, 2, 10, 2], [1, 0, 0, 0])
    assert clicks.names == (2, 10) and jb.bounds.lai_robbins(clicks) == pytest.approx(0.5 / np.log(2))


def test_a_row_pays_by_its_label():
    frame = pd.DataFrame({"colour": ["red", "?", "red"], "size": [1.5, 2, 3]})
    env = Classification(frame, ["e", "p", "p"], PAYOFFS)
    np.testing.assert_array_equal(env.features, [[1.5, 0, 1], [2, 1, 0], [3, 0, 1]])
    offer, reward = play(env, 0)
    edible = offer.x[:, 0] == 1.5
    assert stats.chisquare(np.unique(offer.x[:, 0], return_counts=True)[1]).pvalue > 1e-4
    np.testing.assert_array_equal(offer.means, np.where(edible[:, None], [5, 0], [-15, 0]))
    assert (reward[edible] == 5).all() and set(reward[~edible]) == {5, -35}
    assert stats.binomtest(int((reward == -35).sum()), int((~edible).sum())).pvalue > 1e-4
    np.testing.assert_array_equal(Classification(frame, [3, 1, 2]).means, np.eye(3))


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: Resampled([], []), "empty"),
        (lambda: Resampled(["a"], [1, 2]), "each of the 2 rewards"),
        (lambda: Resampled(["a", None], [1, 2]), r"arm\[1\] is missing"),
        (lambda: Resampled(["a", "b"], [1, np.nan]), r"reward\[1\] is nan"),
        (lambda: Classification([[1], [np.nan]], [0, 1]), r"features\[1, 0\] is nan"),
        (lambda: Classification([[1], [2]], ["e", "x"], PAYOFFS), "no pay-offs for the label 'x'"),
        (lambda: Classification([[1]], ["e"], {"e": {"eat": 1}, "p": {"pass": 1}}), "action 'pass' on the label 'e'"),
        (lambda: Classification([[1]], ["e"], [[1, 2]]), "payoffs must be"),
        (lambda: Classification(np.ones((1001, 1)), np.arange(1001)), "1,001 distinct labels"),
        (lambda: Classification(pd.DataFrame({"id": map(str, range(10_001))}), [0] * 10_001), "drop the column 'id'"),
    ],
)
def test_bad_data(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
