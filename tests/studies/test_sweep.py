from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import jaxbandits as jb
from jaxbandits import envs, policies

GRID, SIZE = {"gap": np.array([0.1, 0.3]), "alpha": [1, 2.5, 9]}, {"horizon": 60, "num_runs": 20, "checkpoints": 3}


def build(gap, alpha):
    return envs.Bernoulli([0.4, 0.4 + gap]), policies.ThompsonSampling(jb.Model(jb.models.beta_bernoulli, alpha=alpha))


@pytest.fixture(scope="module")
def found():
    return jb.sweep(build, GRID, **SIZE)


def test_each_point_gets_the_runs_that_it_would_alone(found):
    assert list(found) == [(gap, alpha) for gap in (0.1, 0.3) for alpha in (1, 2.5, 9)]
    for point, result in found.items():
        alone = jb.simulate(*build(*point), **SIZE)
        np.testing.assert_array_equal(result.pulls, alone.pulls)
        np.testing.assert_allclose(result.regret, alone.regret, rtol=1e-6)
        assert result.settings == alone.settings


def test_one_loop_is_compiled_for_the_whole_grid(compilations):
    jb.sweep(
        lambda scale, gap: (envs.Gaussian([0, gap]), policies.UCB1(scale)), {"scale": [1, 2, 3], "gap": [1, 2]}, **SIZE
    )
    assert sum("advance" in name for name in compilations) == 1


def test_tables_and_arrays_are_labelled(found, tmp_path):
    final, data, rows = found[0.3, 2.5].regret[:, -1], found.to_xarray(), found.to_pandas()
    assert found.summary().loc[(0.3, 2.5), "regret"] == pytest.approx(final.mean())
    np.testing.assert_array_equal(data.regret.sel(gap=0.3, alpha=2.5, step=60), final)
    np.testing.assert_array_equal(rows.query("gap == 0.3 and alpha == 2.5 and step == 60").regret, final)
    assert data.pulls.dims == ("gap", "alpha", "run", "arm")
    lines = found.plot(tmp_path / "a.png", x="alpha", log_x=True).containers
    assert [line.get_label() for line in lines] == ["gap = 0.1", "gap = 0.3"]
    assert lines[1][0].get_ydata()[1] == pytest.approx(final.mean())
    found.save(tmp_path / "a.npz")
    pd.testing.assert_frame_equal(jb.load(tmp_path / "a.npz").to_pandas(), rows)


def test_format_version_2_opens():
    found = jb.load(Path(__file__).parents[1] / "fixtures" / "sweep_v2.npz")
    assert found.parameters == ("gap", "policy") and list(found) == [(0.25, "uniform"), (0.5, "uniform")]
    np.testing.assert_array_equal(found[0.25, "uniform"].regret[:, -1], found[0.25, "uniform"].pulls[:, 0] / 4)


@pytest.mark.slow
def test_points_of_other_shapes_are_played_apart():
    grid = {"means": {"two": [0.1, 0.5], "three": [0.1, 0.2, 0.5], "other": [0.7, 0.2]}}
    found = jb.sweep(lambda means: (envs.Bernoulli(means), policies.UCB1()), grid, **SIZE)
    for label, means in grid["means"].items():
        np.testing.assert_array_equal(
            found[label].pulls, jb.simulate(envs.Bernoulli(means), policies.UCB1(), **SIZE).pulls
        )
    assert found.to_xarray().pulls.isnull().sum(["run", "arm"]).values.tolist() == [20, 0, 20]
    assert [label.get_text() for label in found.plot().get_xticklabels()] == list(found) == list(found.summary().index)


@pytest.mark.slow
@pytest.mark.parametrize("level", ["delta", "budget"])
def test_a_sweep_of_strategies(level):
    def build(gap, **own):
        preset = jb.strategies.successive_rejects if "budget" in own else jb.strategies.track_and_stop
        return envs.Bernoulli([0.2, 0.3, 0.3 + gap]), preset(*[jb.families.Bernoulli()] * ("delta" in own), **own)

    found = jb.sweep(build, {"gap": [0.3, 0.5], level: {"delta": [0.1, 0.001], "budget": [20, 50]}[level]}, num_runs=32)
    for (gap, value), result in found.items():
        alone = jb.identify(*build(gap, **{level: value}), num_runs=32)
        assert (result.stopping_time == alone.stopping_time).all() and (result.answer == alone.answer).all()
        assert (result.guarantee, result.level) == (alone.guarantee, value)
    assert found.to_xarray().answer.shape == (2, 2, 32, 1) and len(found.to_pandas()) == 128
    assert "guarantee" in repr(found) and len(found.plot().containers) == 2


@pytest.mark.parametrize(
    "grid, message",
    [
        ({"gap": [0.1, 0.9], "alpha": [1]}, r"(?s)means\[1\] is 1.3.*at gap=0.9, alpha=1"),
        ({"gap": [0.1, 0.1], "alpha": [1]}, "each only once"),
        ({"gap": 0.1, "alpha": [1]}, "must be a list"),
        ({"gap": [[0.1]], "alpha": [1]}, "label others"),
        ({"gap": range(10**12), "alpha": [1]}, "past the limit"),
        ({"run": [1]}, "cannot be called 'run'"),
        ({}, "then its values"),
    ],
)
def test_bad_grids_are_refused(grid, message):
    with pytest.raises((ValueError, TypeError), match=message):
        jb.sweep(build, grid, **SIZE)
