"""The effect curves."""

import numpy as np
import pandas as pd

from r2flow.plotting.effects import plot_effect_curves
from tests.plotting.helpers import get_vertical_intervals


def test_plot_effect_curves_draws_band_rug_and_level_intervals():
    numeric_rows = pd.DataFrame(
        {
            "predictor": "x",
            "x": [0, 1, 0.5],
            "median": [1, 3, np.nan],
            "lower": [0, 2, np.nan],
            "upper": [2, 5, np.nan],
        }
    )
    categorical_rows = pd.DataFrame(
        {"predictor": "g", "level": ["a", "b"], "median": [4, 6], "lower": [3, 5], "upper": [5, 8]}
    )
    curves = pd.concat([numeric_rows, categorical_rows])
    numeric_ax, categorical_ax = plot_effect_curves(curves, "y", "red", str).axes
    median_line, rug = numeric_ax.lines
    band_outline = numeric_ax.collections[0].get_paths()[0].vertices
    assert median_line.get_xydata().tolist() == [[0, 1], [1, 3]]
    assert list(rug.get_xdata()) == [0.5]
    assert set(band_outline[:, 1]) == {0, 2, 5}
    assert get_vertical_intervals(categorical_ax).tolist() == [[3, 5], [5, 8]]
