"""The figure that compares each column's observed and imputed values."""

import math
from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from r2flow.plotting.style import (
    FONT_SIZE,
    FULL_WIDTH,
    GRAY,
    LabelLookup,
    add_top_legend,
    choose_tick_rotation,
    create_figure,
    wrap_label,
)

MAX_PANELS = 12
MAX_PANELS_PER_ROW = 4
BAR_WIDTH = 0.4


def plot_imputed_values(comparisons: pd.DataFrame, color: str, get_label: LabelLookup) -> Figure:
    """Plot one panel for each of the first `MAX_PANELS` columns in `comparisons`.

    `comparisons` has the fields of `ImputedValueComparison`, and the columns with the most missing
    values first. The imputed values are drawn in `color`.
    """
    all_columns = list(comparisons.groupby("column", sort=False))
    plotted_columns = all_columns[:MAX_PANELS]
    panel_count = len(plotted_columns)
    panels_per_row = min(panel_count, MAX_PANELS_PER_ROW)
    row_count = math.ceil(panel_count / panels_per_row)
    colors = {"observed": GRAY, "imputed": color}

    figure, axes = create_figure(
        0.5 + 2 * row_count,
        row_count,
        panels_per_row,
        width=min(FULL_WIDTH, 1.6 + 1.6 * panels_per_row),
    )
    for ax, (column, rows) in zip(axes, plotted_columns, strict=False):
        if rows["measure"].iloc[0] == "share":
            _draw_level_shares(ax, rows, colors)
        else:
            _draw_quantile_boxes(ax, rows, colors)
        ax.set_title(wrap_label(get_label(str(column)), 16))
    for ax in axes[panel_count:]:
        ax.set_visible(False)
    if panel_count < len(all_columns):
        figure.supxlabel(
            f"The {panel_count} of {len(all_columns)} columns with the most missing values",
            size=FONT_SIZE,
        )
    handles = [Patch(color=colors[origin], label=origin.capitalize()) for origin in colors]
    add_top_legend(figure, handles)
    return figure


def _draw_level_shares(ax: Axes, rows: pd.DataFrame, colors: Mapping[str, str]) -> None:
    """Draw a bar on `ax` for each level in `rows` and each of the two columns named in `colors`."""
    for index, (origin, color) in enumerate(colors.items()):
        positions = np.arange(len(rows)) + BAR_WIDTH * index - BAR_WIDTH / 2
        ax.bar(positions, rows[origin].to_numpy(), BAR_WIDTH, color=color)
    labels = [wrap_label(level, 10) for level in rows["label"]]
    rotation = choose_tick_rotation(labels, max_characters=12)
    ax.set_xticks(range(len(rows)), labels, rotation=rotation, size=8)


def _draw_quantile_boxes(ax: Axes, rows: pd.DataFrame, colors: Mapping[str, str]) -> None:
    """Draw a box plot on `ax` for each of the two columns of `rows` that are named in `colors`.

    `rows` has the 5%, 25%, 50%, 75% and 95% quantiles, in that order.
    """
    for position, (origin, color) in enumerate(colors.items()):
        whisker_bottom, box_bottom, median, box_top, whisker_top = rows[origin].to_numpy()
        ax.vlines(
            [position, position],
            [whisker_bottom, box_bottom],
            [whisker_top, box_top],
            color,
            lw=[1.2, 9],
        )
        ax.plot(position, median, "_", color="white", ms=9, mew=1.5)
    ax.set(xticks=[], xlim=(-0.7, 1.7))
