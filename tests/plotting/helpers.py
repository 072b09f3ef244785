"""Deterministic samples, and accessors for the data that a figure's artists hold."""

import numpy as np
from scipy import stats

DRAW_COUNT = 4000
# Evenly spaced quantiles stand in for random draws, so that an estimate has no sampling error.
UNIFORM_DRAWS = (np.arange(DRAW_COUNT) + 0.5) / DRAW_COUNT
NORMAL_DRAWS = stats.norm.ppf(UNIFORM_DRAWS)


def get_bar_heights(ax):
    """Return the heights in the first bar chart on `ax`."""
    return [bar.get_height() for bar in ax.containers[0]]


def get_vertical_intervals(ax):
    """Return the y limits of the first line collection on `ax`, of shape (line_count, 2)."""
    return np.array(ax.collections[0].get_segments())[..., 1]


def get_horizontal_intervals(ax):
    """Return the x limits of the first line collection on `ax`, of shape (line_count, 2)."""
    return np.array(ax.collections[0].get_segments())[..., 0]


def get_texts(labels):
    """Return the strings of the tick `labels`."""
    return [label.get_text() for label in labels]


def assert_line_matches_density(line, distribution, atol):
    """Assert that `line` is within `atol` of the density of the SciPy `distribution`."""
    x, actual = line.get_data()
    np.testing.assert_allclose(actual, distribution.pdf(x), atol=atol)
