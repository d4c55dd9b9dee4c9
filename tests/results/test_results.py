import json
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import jaxbandits as jb

ODD_NAME = r"_$\frac{$ 100%"


@pytest.fixture(scope="module")
def found():
    policies = {"thompson": jb.policies.ThompsonSampling(jb.Model(jb.models.beta_bernoulli, alpha=2.0))}
    policies[ODD_NAME] = jb.policies.Uniform()
    return jb.compare(jb.envs.Bernoulli([0.2, 0.5, 0.45]), policies, horizon=300, num_runs=32, seed=9)


def test_intervals_match_scipy(found):
    first, second = (result.regret[:, -1].astype(float) for result in found.values())
    row = found.summary(level=0.9).loc["thompson"]
    np.testing.assert_allclose([row.regret, row.stderr], [first.mean(), stats.sem(first)])
    np.testing.assert_allclose([row.low, row.high], stats.ttest_1samp(first, 0).confidence_interval(0.9))
    (row,) = found.differences().itertuples()
    assert (row.policy, row.baseline) == (ODD_NAME, "thompson")
    np.testing.assert_allclose([row.low, row.high], stats.ttest_rel(second, first).confidence_interval())
    assert found.differences(baseline=ODD_NAME).difference[0] == -row.difference
    assert "thompson" in repr(found) and "difference" in repr(found)


def test_the_data_frame(found):
    frame = found.to_pandas().set_index(["policy", "run", "step"])
    assert len(frame) == 2 * found["thompson"].regret.size
    assert frame.regret["thompson", 7, 300] == found["thompson"].regret[7, -1]


@pytest.mark.parametrize("log_time, band", [(False, "interval"), (True, "quantiles")])
def test_the_plot_shows_the_numbers_and_keeps_text_as_text(found, tmp_path, log_time, band):
    ax = found.plot(tmp_path / "regret.png", log_time=log_time, band=band, title=ODD_NAME)
    final = found["thompson"].regret[:, -1]
    assert (tmp_path / "regret.png").read_bytes().startswith(b"\x89PNG")
    assert ax.get_xscale() == ("log" if log_time else "linear")
    assert [text.get_text() for text in ax.get_legend().get_texts()] == list(found)
    assert ax.lines[0].get_xydata()[-1] == pytest.approx([300, final.mean()])
    top = np.quantile(final, 0.95) if band == "quantiles" else found.summary().high["thompson"]
    assert ax.collections[0].get_paths()[0].vertices[:, 1].max() == pytest.approx(top)


def test_many_long_names_leave_the_curves_clear(found, tmp_path):
    names = [f"Thompson Sampling under a prior with a very long description, number {i}" for i in range(5)]
    ax = jb.Comparison(dict.fromkeys(names, found["thompson"])).plot(tmp_path / "many.png")
    ax.figure.draw_without_rendering()
    legend = ax.figure.legends[0].get_window_extent()
    assert legend.y0 >= ax.bbox.y1 - 1 and legend.x1 <= ax.figure.bbox.x1 and legend.y1 <= ax.figure.bbox.y1


def test_saving_keeps_everything_without_pickle(found, tmp_path):
    found.save(tmp_path / "study")
    assert [path.name for path in tmp_path.iterdir()] == ["study"]
    again = jb.load(tmp_path / "study")
    assert list(again) == list(found)
    for name, result in found.items():
        assert again[name].settings == result.settings
        for array in ("steps", "regret", "pulls", "reward"):
            np.testing.assert_array_equal(getattr(again[name], array), getattr(result, array), strict=True)
    settings = again["thompson"].settings
    assert (settings["seed"], settings["env"]) == (9, {"class": "Bernoulli", "means": [0.2, 0.5, 0.45]})
    assert settings["policy"]["model"] == {"function": "beta_bernoulli", "hyperparameters": {"alpha": 2, "beta": 1}}

    found["thompson"].save(tmp_path / "one.npz")
    assert isinstance(jb.load(tmp_path / "one.npz"), jb.Result)


def test_a_failed_save_leaves_the_old_file(found, tmp_path, monkeypatch):
    def full_disk(file, **arrays):
        file.write(b"half")
        raise OSError("No space left on device")

    (tmp_path / "study.npz").write_bytes(b"old")
    monkeypatch.setattr(np, "savez_compressed", full_disk)
    with pytest.raises(OSError, match="No space"):
        found.save(tmp_path / "study.npz")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


def test_format_version_1_opens():
    found = jb.load(Path(__file__).parents[1] / "fixtures" / "comparison_v1.npz")
    result = found["uniform"]
    assert list(found) == ["thompson", "uniform"]
    assert result.steps.tolist() == [5, 10] and result.settings["env"]["means"] == [0.25, 0.75]
    assert result.pulls.sum(1).tolist() == [10, 10, 10]
    np.testing.assert_array_equal(result.regret[:, -1], result.pulls[:, 0] / 2)


def test_format_version_1_opens_with_diagnostics():
    result = jb.load(Path(__file__).parents[1] / "fixtures" / "diagnostics_v1.npz")
    assert result.settings["policy"]["inference"]["class"] == "Grid" and result.pulls.sum(1).tolist() == [10, 10]
    assert result.diagnostics["low_ess"].tolist() == [0, 0] and (result.diagnostics["min_ess"] > 6).all()


def test_format_version_3_opens_with_its_record():
    result = jb.load(Path(__file__).parents[1] / "fixtures" / "recorded_v3.npz")
    t, [pulls] = result.recorded["seen"]
    assert list(result.recorded) == ["seen"] and isinstance(result.recorded["seen"], tuple)
    assert t.tolist() == [[2, 4]] * 3 and pulls.tolist() == [[[1, 1], [2, 2]]] * 3


def test_other_files_are_refused(found, tmp_path):
    header = json.dumps({"format": "jaxbandits-result", "format_version": 99}).encode()
    np.savez(tmp_path / "newer.npz", header=np.frombuffer(header, np.uint8))
    with pytest.raises(ValueError, match=r"format version 99.*upgrade"):
        jb.load(tmp_path / "newer.npz")

    found.save(tmp_path / "whole.npz")
    (tmp_path / "cut.npz").write_bytes((tmp_path / "whole.npz").read_bytes()[:900])
    (tmp_path / "text.npz").write_text("policy,regret\n")
    np.savez(tmp_path / "pickled.npz", header=np.array([{}], object))
    np.save(tmp_path / "array.npy", np.ones(3))
    for name in ("cut.npz", "text.npz", "pickled.npz", "array.npy"):
        with pytest.raises(ValueError, match="not a jaxbandits result"):
            jb.load(tmp_path / name)
