"""Figures of the predicted probabilities of a binary outcome."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from r2flow.plotting.style import (
    DARK_GRAY,
    GRAY,
    NARROW_WIDTH,
    add_top_legend,
    create_figure,
    wrap_label,
)
from r2flow.study.presentation import EVALUATION_SET_LABELS
from r2flow.utils.arrays import Array

EVALUATION_SET_LINE_STYLES = {"loo": "-", "loo_group": ":", "new": "--"}
MIN_ROWS_PER_BIN = 20
MIN_CALIBRATION_BINS = 2
MAX_CALIBRATION_BINS = 10


def plot_roc_curves(scored_rows: pd.DataFrame, color: str) -> Figure:
    """Plot one ROC curve for each `data` and `source` in `scored_rows`, the table "scored".

    The reference model's curves are drawn in `color`.
    """
    figure, (ax,) = create_figure(4.6, width=NARROW_WIDTH)
    ax.plot([0, 1], [0, 1], color=GRAY, lw=0.8)
    handles = []
    for (evaluation_set, source), rows in scored_rows.groupby(["data", "source"], sort=False):
        false_positive_rates, true_positive_rates = _compute_roc_curve(rows)
        handles += ax.plot(
            false_positive_rates,
            true_positive_rates,
            lw=1.2,
            label=f"{source.capitalize()}, {EVALUATION_SET_LABELS[evaluation_set]}",
            color=color if source == "reference" else DARK_GRAY,
            ls=EVALUATION_SET_LINE_STYLES[evaluation_set],
        )
    ax.set(xlabel="Share of non-events flagged", ylabel="Share of events flagged")
    add_top_legend(figure, handles, max_columns=2)
    return figure


def plot_calibration(scored_rows: pd.DataFrame, event_label: str, color: str) -> Figure:
    """Plot the observed against the predicted probability of `event_label`, in `color`.

    `scored_rows` has each row's outcome `y` and predicted probability `mean`. The rows are sorted
    by that probability into bins of equal size.
    """
    sorted_rows = scored_rows.sort_values("mean")
    row_count = len(sorted_rows)
    bin_count = int(
        np.clip(row_count // MIN_ROWS_PER_BIN, MIN_CALIBRATION_BINS, MAX_CALIBRATION_BINS)
    )
    bins = sorted_rows.groupby(np.arange(row_count) * bin_count // row_count)
    predicted = bins["mean"].mean()
    observed = bins["y"].mean()
    lower, upper = _compute_wilson_interval(observed, bins.size())

    figure, (ax,) = create_figure(4.2, width=NARROW_WIDTH)
    ax.plot([0, 1], [0, 1], color=GRAY, lw=0.8)
    ax.vlines(predicted, lower, upper, color=color)
    ax.plot(predicted, observed, "o", color=color)
    ax.set(
        xlabel=wrap_label(f"Predicted probability of {event_label}", 46),
        ylabel="Observed share, 95% interval",
    )
    return figure


def _compute_roc_curve(rows: pd.DataFrame) -> tuple[Array, Array]:
    """Return the false and the true positive rates of `rows`, as the threshold on `mean` falls."""
    cumulative = rows.groupby("mean")["y"].agg(["sum", "size"]).iloc[::-1].cumsum()
    true_positives = np.append(0, cumulative["sum"])
    false_positives = np.append(0, cumulative["size"] - cumulative["sum"])
    # New rows may have no events, or only events.
    return (
        false_positives / max(false_positives[-1], 1),
        true_positives / max(true_positives[-1], 1),
    )


def _compute_wilson_interval(
    proportions: pd.Series, row_counts: pd.Series
) -> tuple[pd.Series, pd.Series]:
    """Return Wilson's score interval, with z = 2, for `proportions` of `row_counts`."""
    denominator = 1 + 4 / row_counts
    center = (proportions + 2 / row_counts) / denominator
    variance = proportions * (1 - proportions) / row_counts + 1 / row_counts**2
    half_width = 2 * np.sqrt(variance) / denominator
    return center - half_width, center + half_width
