"""The figure of the expected outcome as a function of each predictor."""

import math

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from r2flow.plotting.style import (
    DARK_GRAY,
    FONT_SIZE,
    FULL_WIDTH,
    LabelLookup,
    choose_tick_rotation,
    create_figure,
    wrap_label,
)

MAX_PANELS_PER_ROW = 3
PANEL_SIZE = 2.4  # inches
MAX_LEVEL_TICKS = 12
RUG_HEIGHT = 0.02  # as a fraction of the panel's height


def plot_effect_curves(
    curves: pd.DataFrame, y_label: str, color: str, get_label: LabelLookup
) -> Figure:
    """Plot one panel, in `color`, for each predictor in `curves`; all share the `y_label`.

    `curves` is the table "curves" of `evaluate_models`. A row has the `median`, `lower` and `upper`
    expected outcome at a `level` or a value `x`. A row without a median is a tick of the rug.
    """
    predictors = list(curves.groupby("predictor", sort=False))
    column_count = min(len(predictors), MAX_PANELS_PER_ROW)
    row_count = math.ceil(len(predictors) / column_count)
    figure, axes = create_figure(
        0.3 + PANEL_SIZE * row_count,
        row_count,
        column_count,
        width=min(FULL_WIDTH, 1.5 + PANEL_SIZE * column_count),
        sharey=True,
    )
    for ax, (predictor, rows) in zip(axes, predictors, strict=False):
        has_estimate = rows["median"].notna()
        if rows["level"].notna().any():
            _draw_level_intervals(ax, rows[has_estimate], color)
        else:
            _draw_curve(ax, rows[has_estimate], rows.loc[~has_estimate, "x"], color)
        ax.set_xlabel(wrap_label(get_label(str(predictor)), 22))
    for ax in axes[len(predictors) :]:
        ax.set_visible(False)
    figure.supylabel(wrap_label(y_label, 30 * row_count), size=FONT_SIZE)
    return figure


def _draw_level_intervals(ax: Axes, estimates: pd.DataFrame, color: str) -> None:
    """Draw the median and the interval of each level in `estimates` on `ax`."""
    positions = np.arange(len(estimates))
    labels = [wrap_label(level, 12) for level in estimates["level"]]
    ax.vlines(positions, estimates["lower"], estimates["upper"], color)
    ax.plot(positions, estimates["median"], "o", color=color, ms=4)
    stride = math.ceil(len(positions) / MAX_LEVEL_TICKS)
    rotation = choose_tick_rotation(labels, max_characters=20)
    ax.set_xticks(positions[::stride], labels[::stride], rotation=rotation, size=8)
    ax.set_xlim(-0.5, len(positions) - 0.5)


def _draw_curve(ax: Axes, estimates: pd.DataFrame, rug_x: pd.Series, color: str) -> None:
    """Draw the median and the band of `estimates` on `ax`, above a rug with ticks at `rug_x`."""
    x = estimates["x"]
    ax.fill_between(x, estimates["lower"], estimates["upper"], color=color, alpha=0.25, lw=0)
    ax.plot(x, estimates["median"], color=color)
    rug_y = np.full(len(rug_x), RUG_HEIGHT)
    ax.plot(rug_x, rug_y, "|", color=DARK_GRAY, alpha=0.4, transform=ax.get_xaxis_transform())
    ax.locator_params(axis="x", nbins=4)
