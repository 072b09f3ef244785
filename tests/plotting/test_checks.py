"""The figures of the outcome and its posterior predictive replicates."""

import numpy as np
import pandas as pd
from scipy import stats

from r2flow.plotting import checks
from tests.plotting.helpers import (
    NORMAL_DRAWS,
    UNIFORM_DRAWS,
    assert_line_matches_density,
    get_bar_heights,
)

DISCRETE_TABLE = pd.DataFrame({"y": [0, 0, 0, 0, 1, 2.0], "replicate_0": [0, 1, 1, 1, 1, 2.0]})
CONTINUOUS_TABLE = pd.DataFrame(
    {"y": NORMAL_DRAWS, "replicate_0": 1 + NORMAL_DRAWS, "pit": UNIFORM_DRAWS**2}
)


def test_plot_outcome_counts_each_discrete_value():
    y = DISCRETE_TABLE["y"].to_numpy()
    (ax,) = checks.plot_outcome(y, "y", event=None, ordinal_levels={}).axes
    assert get_bar_heights(ax) == [4, 1, 1]


def test_plot_predictive_levels_counts_observed_and_simulated_rows():
    ordinal_levels = {0: "a", 1: "b", 2: "c", 3: "d"}
    (ax,) = checks.plot_predictive_levels(DISCRETE_TABLE, "y", "red", ordinal_levels).axes
    assert get_bar_heights(ax) == [4, 1, 1, 0]
    assert list(ax.lines[0].get_ydata()) == [1, 4, 1, 0]


def test_plot_rootogram_hangs_bars_from_expected_counts():
    (ax,) = checks.plot_rootogram(DISCRETE_TABLE, "y", "red").axes
    bar_ends = [bar.get_y() + bar.get_height() for bar in ax.containers[0]]
    assert bar_ends == [-1, 1, 0]


def test_plot_predictive_proportions_counts_values_on_bin_edges():
    (ax,) = checks.plot_predictive_proportions(DISCRETE_TABLE / 2, "y", "red").axes
    row_counts = get_bar_heights(ax)
    assert [row_counts[0], row_counts[5], row_counts[-1]] == [4, 1, 1]
    assert sum(row_counts) == 6


def test_predictive_density_plot_draws_observed_and_simulated_densities():
    (ax,) = checks.plot_predictive_density(CONTINUOUS_TABLE, "y", "red").axes
    simulated_line, observed_line = ax.lines
    assert_line_matches_density(observed_line, stats.norm(), atol=0.015)
    assert_line_matches_density(simulated_line, stats.norm(1), atol=0.015)


def test_loo_pit_plot_draws_ecdf_minus_uniform_cdf():
    (ax,) = checks.plot_loo_pit(CONTINUOUS_TABLE, "red").axes
    x, actual = ax.lines[1].get_data()
    np.testing.assert_allclose(actual, np.sqrt(x) - x, atol=1e-3)
