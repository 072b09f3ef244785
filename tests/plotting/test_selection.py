"""The figures of a selection."""

import pandas as pd

from r2flow.plotting.selection import (
    plot_fitted_values,
    plot_forest,
    plot_performance,
    plot_term_probabilities,
)
from tests.plotting.helpers import get_horizontal_intervals, get_texts, get_vertical_intervals


def test_plot_performance_draws_elpd_and_r2_and_marks_selected_size():
    performance = pd.DataFrame(
        {
            "method": "validated",
            "size": [0, 1],
            "term": ["", "a"],
            "elpd_diff": [-9, -1],
            "diff_se": [3, 2],
            "r2": [0, 0.4],
            "r2_se": 0.1,
            "r2_diff": [-0.5, -0.1],
            "selected": [False, True],
        }
    )
    elpd_ax, r2_ax = plot_performance(performance).axes
    selected_marker = elpd_ax.lines[1]
    reference_line, r2_line = r2_ax.lines[:2]
    assert get_vertical_intervals(elpd_ax).tolist() == [[-12, -6], [-3, 1]]
    assert selected_marker.get_xydata().tolist() == [[1, -1]]
    assert reference_line.get_ydata()[0] == 0.5
    assert list(r2_line.get_ydata()) == [0, 0.4]


def test_plot_term_probabilities_keeps_path_order():
    frequencies = pd.DataFrame(
        {"term": ["b", "b", "a", "a"], "size": [1, 2, 1, 2], "probability": [0.75, 1, 0.25, 1]}
    )
    (image,) = plot_term_probabilities(frequencies).axes[0].images
    assert image.get_array().tolist() == [[75, 100], [25, 100]]


def test_plot_forest_scales_slopes_by_predictor_sd():
    coefficients = pd.DataFrame(
        {"term": ["a"], "kind": "slope", "mean": 2, "lower": 1, "upper": 4, "predictor_sd": 10}
    )
    (ax,) = plot_forest({"Projected": coefficients}).axes
    assert get_horizontal_intervals(ax).tolist() == [[10, 40]]
    assert ax.lines[1].get_xdata()[0] == 20


def test_plot_forest_keeps_largest_slopes_and_states_truncation():
    terms = [f"t{index}" for index in range(50)]
    coefficients = pd.DataFrame({"term": terms, "mean": range(50)})
    coefficients = coefficients.assign(lower=0, upper=60, predictor_sd=1, kind="slope")
    (ax,) = plot_forest({"Projected": coefficients}).axes
    assert ax.get_title().startswith("The 35 largest of 50")
    assert get_texts(ax.get_yticklabels()) == terms[15:]


def test_plot_fitted_values_draws_outcome_and_reference_against_selected():
    fitted_values = pd.DataFrame({"y": [5.0], "reference": 4.0, "selected": 3.0})
    outcome_ax, reference_ax = plot_fitted_values(fitted_values, "y").axes
    assert outcome_ax.lines[1].get_xydata().tolist() == [[3, 5]]
    assert reference_ax.lines[1].get_xydata().tolist() == [[3, 4]]
