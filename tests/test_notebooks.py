import json
from pathlib import Path

import pytest
from matplotlib import pyplot

NOTEBOOKS = sorted((Path(__file__).parents[1] / "notebooks").glob("*.ipynb"))
each = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


def code_cells(path):
    return [cell for cell in json.loads(path.read_text(encoding="utf-8"))["cells"] if cell["cell_type"] == "code"]


def num_figures(cells):
    return sum("image/png" in output.get("data", {}) for cell in cells for output in cell["outputs"])


@each
def test_it_is_stored_as_one_clean_run_with_its_figures(path):
    cells = code_cells(path)
    assert [cell["execution_count"] for cell in cells] == list(range(1, len(cells) + 1)) and num_figures(cells) >= 2
    assert not any(out["output_type"] == "error" or out.get("name") == "stderr" for c in cells for out in c["outputs"])


@pytest.mark.parametrize(
    "path",
    [
        pytest.param(
            path, id=path.stem, marks=pytest.mark.slow if path.stem[0] in "234678" else pytest.mark.integration
        )
        for path in NOTEBOOKS
    ],
)
def test_a_reduced_run_draws_every_figure(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("NUM_RUNS", "16")
    pyplot.close("all")
    cells = code_cells(path)
    exec(compile("\n".join("".join(cell["source"]) for cell in cells), path.name, "exec"), {"__name__": __name__})
    assert len(pyplot.get_fignums()) == num_figures(cells)
    pyplot.close("all")
