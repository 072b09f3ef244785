"""The figures of coefficients, for known draws."""

from types import SimpleNamespace

import numpy as np
import pytest

from r2flow.model.draws import Draws
from r2flow.plotting import coefficients
from tests.plotting.helpers import NORMAL_DRAWS
from tests.support import build_design, simulate_frame


@pytest.fixture(scope="module")
def fit():
    """A fit with slopes around 2, 0 and −1, of which the first and the last sum to 1."""
    independent_draws = np.random.default_rng(1).permutation(NORMAL_DRAWS)
    coefficient_draws = np.column_stack(
        [0 * NORMAL_DRAWS, 2 + NORMAL_DRAWS / 10, independent_draws / 10, -1 - NORMAL_DRAWS / 10]
    )
    design = build_design(simulate_frame(60, 3))
    return SimpleNamespace(design=design, draws=Draws(coefficient_draws))


def test_ridgeline_peaks_at_posterior_modes(fit):
    (ax,) = coefficients.plot_ridgeline(fit, "model", "red", str).axes
    outlines = [path.vertices for path in ax.collections[0].get_paths()]
    # The y axis is inverted, so a peak has the smallest y.
    actual = [outline[outline[:, 1].argmin(), 0] for outline in outlines]
    np.testing.assert_allclose(actual, [2, 0, -1], atol=0.01)


def test_pair_plot_defaults_to_most_correlated_slopes(fit):
    (ax,) = coefficients.plot_coefficient_pair(fit, None, "red", str).axes
    x, y = ax.lines[-1].get_data()
    np.testing.assert_allclose(x + y, 1)


def test_plot_regression_lines_uses_data_units():
    frame = simulate_frame(60, 2)
    frame["x1"] = 50 + 7 * frame["x1"]
    fit = SimpleNamespace(
        design=build_design(frame, "y ~ x1"),
        draws=Draws(np.array([[3.0, 0]])),
        metadata=SimpleNamespace(prior_mean=[1, 0]),
    )
    means_ax, _ = coefficients.plot_regression_lines(fit, "red", str).axes
    least_squares_line, prior_line, posterior_line, data_points = means_ax.lines
    x, actual = least_squares_line.get_data()
    expected = np.polyval(np.polyfit(frame["x1"], frame["y"], 1), x)
    np.testing.assert_allclose(actual, expected)
    assert set(prior_line.get_ydata()) == {1}
    assert set(posterior_line.get_ydata()) == {3}
    np.testing.assert_allclose(data_points.get_xdata(), frame["x1"])
