"""The comparison of observed and imputed values."""

import pandas as pd

from r2flow.plotting.imputed_values import plot_imputed_values
from tests.plotting.helpers import get_vertical_intervals


def test_plot_imputed_values_draws_quantile_boxes_and_level_shares():
    quantiles = pd.DataFrame(
        {"column": "x", "measure": "quantile", "observed": range(5), "imputed": range(10, 15)}
    )
    shares = pd.DataFrame(
        {
            "column": "g",
            "measure": "share",
            "label": ["a", "b"],
            "observed": [0.7, 0.3],
            "imputed": [0.4, 0.6],
        }
    )
    quantile_ax, share_ax = plot_imputed_values(pd.concat([quantiles, shares]), "red", str).axes
    assert get_vertical_intervals(quantile_ax).tolist() == [[0, 4], [1, 3]]
    assert [median.get_ydata()[0] for median in quantile_ax.lines] == [2, 12]
    assert [bar.get_height() for bar in share_ax.patches] == [0.7, 0.3, 0.4, 0.6]
