"""The caterpillar plot of group effects."""

import numpy as np
import pandas as pd

from r2flow.plotting.groups import plot_group_effects
from tests.plotting.helpers import get_texts, get_vertical_intervals


def build_group_effects(level_count):
    """Build rows of groups.csv for `level_count` levels whose medians decrease from 0."""
    medians = -np.arange(level_count)
    effects = pd.DataFrame({"group": "g", "term": "1|g", "level": range(level_count)})
    return effects.assign(median=medians, lower=medians - 1, upper=medians + 2)


def test_plot_group_effects_sorts_levels_by_median():
    (ax,) = plot_group_effects(build_group_effects(2), "red", str).axes
    assert get_texts(ax.get_xticklabels()) == ["1", "0"]
    assert get_vertical_intervals(ax).tolist() == [[-2, 1], [-1, 2]]


def test_plot_group_effects_states_number_of_plotted_levels():
    (ax,) = plot_group_effects(build_group_effects(1000), "red", str).axes
    assert "200 of 1,000" in ax.get_xlabel()
