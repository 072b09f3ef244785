"""The caterpillar plot of group effects."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from r2flow.plotting.style import GRAY, LabelLookup, choose_tick_rotation, create_figure, wrap_label

MAX_PLOTTED_LEVELS = 200
MAX_LABELED_LEVELS = 45
SMALL_MARKER_LEVELS = 80  # from this many levels on, large markers would overlap


def plot_group_effects(effects: pd.DataFrame, color: str, get_label: LabelLookup) -> Figure:
    """Plot one panel, in `color`, for each group term in one model's `effects` (groups.csv)."""
    terms = effects.groupby("term", sort=False)
    figure, axes = create_figure(0.2 + 2.3 * terms.ngroups, terms.ngroups)
    for ax, (term, levels) in zip(axes, terms, strict=True):
        _draw_caterpillar(ax, levels, get_label(str(levels["group"].iloc[0])), color)
        ax.set(title=wrap_label(str(term), 70), ylabel="Effect")
    return figure


def _draw_caterpillar(ax: Axes, levels: pd.DataFrame, factor_label: str, color: str) -> None:
    """Draw the intervals of one group term's `levels` on `ax`, in the order of their medians.

    Of more than `MAX_PLOTTED_LEVELS` levels, a subset that is evenly spaced in rank is drawn, and
    the axis label says so after `factor_label`.
    """
    level_count = len(levels)
    indices = np.unique(np.linspace(0, level_count - 1, MAX_PLOTTED_LEVELS).round().astype(int))
    plotted = levels.sort_values("median").iloc[indices]
    ranks = indices + 1
    marker_size = 3 if len(plotted) < SMALL_MARKER_LEVELS else 1.5
    ax.axhline(0, color=GRAY, lw=0.8)
    ax.vlines(ranks, plotted["lower"], plotted["upper"], color, lw=0.9, alpha=0.6)
    ax.plot(ranks, plotted["median"], "o", color=color, ms=marker_size)

    x_label = wrap_label(factor_label, 50)
    if level_count <= MAX_LABELED_LEVELS:
        labels = [wrap_label(str(level), 14) for level in plotted["level"]]
        rotation = choose_tick_rotation(labels, max_characters=60)
        ax.set_xticks(ranks, labels, rotation=rotation, size=7.5)
    else:
        x_label += ", by rank"
    if len(plotted) < level_count:
        x_label += f": {len(plotted)} of {level_count:,}"
    ax.set_xlabel(x_label)
