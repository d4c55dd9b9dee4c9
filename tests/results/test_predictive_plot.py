import numpy as np
import pytest
from gallery import MODELS
from scipy import stats

import jaxbandits as jb


@pytest.mark.integration
def test_the_band_is_the_predictive_law_and_the_line_is_the_data(tmp_path):
    """The band's ends are within three standard errors and one step."""
    rng, arm = np.random.default_rng(0), np.arange(400) % 2
    seen = {
        "bought": arm * 0 + (np.arange(400) < 100),
        "spend": np.where(np.arange(400) < 100, rng.lognormal(3, 1, 400), np.nan),
    }
    names = ["$a_1$", "b"]
    figure = jb.plot_predictive(
        MODELS["checkout"], tmp_path / "prior.png", arm=arm, reward=seen, num_arms=2, names=names, num_samples=4000
    )
    bought, _, spend, _ = figure.axes
    bar = bought.patches[1]
    np.testing.assert_allclose(
        [bar.get_y(), bar.get_y() + bar.get_height()], stats.betabinom.ppf([0.05, 0.95], 200, 2, 18) / 200, atol=0.016
    )
    assert bought.lines[0].get_ydata().tolist() == [0.75, 0.25] and not bought.title.get_parse_math()
    places, shares = spend.lines[1].get_data()
    np.testing.assert_allclose(shares, (seen["spend"][:100:2, None] <= places).mean(0))
    assert (tmp_path / "prior.png").stat().st_size and len(
        jb.plot_predictive(jb.fit(MODELS["star_ratings"], num_arms=9), tmp_path / "a.png").axes
    ) == 6
