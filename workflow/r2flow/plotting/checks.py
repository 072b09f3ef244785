"""Figures of the outcome's distribution, and posterior predictive checks.

A parameter named `check_table` is the table "checks" of `evaluate_models`. For each row it has the
outcome `y`, the LOO-PIT value `pit`, and simulated outcomes in the columns `replicate_<index>`.
"""

from collections.abc import Mapping, Sequence
from itertools import pairwise

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from r2flow.plotting.density import compute_axis_limits, estimate_density
from r2flow.plotting.style import (
    DARK_GRAY,
    GRAY,
    LIGHT_GRAY,
    NARROW_WIDTH,
    add_top_legend,
    create_figure,
    wrap_label,
)
from r2flow.utils.arrays import Array

# A numeric outcome gets one bar for each value if it has few values, and they are not too sparse.
MAX_DISCRETE_VALUES = 40
MAX_DISCRETE_STEPS = 80  # the range, in units of the smallest spacing
MIN_HISTOGRAM_BINS = 8
MAX_HISTOGRAM_BINS = 50
MAX_HORIZONTAL_TICK_CHARACTERS = 36  # of all bar labels together; longer ones are slanted
OBSERVED_WEIGHT = 10  # how many replicates the observed outcome counts as in the axis limits
MAX_ROOTOGRAM_BINS = 16
ROOTOGRAM_SHIFT = 2  # added to the counts, so that a geometric sequence can start at a count of 0
MAX_PROPORTION_BINS = 10
EDGE_TOLERANCE = 1e-12  # keeps a proportion that equals a bin's lower edge inside that bin
REPLICATE_QUANTILES = (0.05, 0.95)
PIT_GRID_SIZE = 201
# A band of about three pointwise standard errors contains the whole ECDF of a uniform sample with
# a probability of 95%.
PIT_BAND_STANDARD_ERRORS = 3


def plot_outcome(
    y: Array, outcome_label: str, event: str | None, ordinal_levels: Mapping[float, str]
) -> Figure:
    """Plot the distribution of the outcome as a bar chart or a histogram.

    Parameters
    ----------
    y
        The encoded outcome, of shape (row_count,).
    outcome_label
        The label of the x axis.
    event
        The level that is coded as 1, if the outcome is binary.
    ordinal_levels
        The name of each value of `y` if the outcome is ordinal, and otherwise empty.
    """
    figure, (ax,) = create_figure(2.6, width=NARROW_WIDTH)
    values, counts = np.unique(y, return_counts=True)
    if event:
        labels = [wrap_label(f"not {event}", 20), wrap_label(event, 20)]
        ax.bar(labels, counts, color=GRAY, width=0.6)
    elif ordinal_levels:
        level_counts = [np.sum(y == value) for value in ordinal_levels]
        ax.bar(range(len(ordinal_levels)), level_counts, color=GRAY)
        _label_bars(ax, list(ordinal_levels.values()))
    elif _is_discrete(values):
        ax.bar(values, counts, color=GRAY, width=0.85 * np.diff(values).min())
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    else:
        bin_count = int(np.clip(np.sqrt(len(y)), MIN_HISTOGRAM_BINS, MAX_HISTOGRAM_BINS))
        bin_counts, edges = np.histogram(y, bin_count)
        ax.stairs(bin_counts, edges, fill=True, color=GRAY)
    ax.yaxis.set_major_locator(MaxNLocator(5, integer=True))
    ax.set(xlabel=wrap_label(outcome_label, 50), ylabel="Rows")
    return figure


def plot_predictive_density(
    check_table: pd.DataFrame, outcome_label: str, color: str, uses_log_scale: bool = False
) -> Figure:
    """Plot the density of the outcome in `check_table` over those of its replicates, in `color`.

    If `uses_log_scale`, the densities are of the outcome's logarithm.
    """
    y = check_table["y"].to_numpy()
    replicates = _get_replicates(check_table)
    if uses_log_scale:
        y = np.log(y)
        replicates = np.log(replicates)
        outcome_label = f"log({outcome_label})"
    lower, upper = compute_axis_limits(np.append(replicates, np.repeat(y, OBSERVED_WEIGHT)))
    grid, observed_density = estimate_density(y, lower, upper)
    replicate_densities = np.array(
        [estimate_density(replicate, lower, upper)[1] for replicate in replicates.T]
    )

    figure, (ax,) = create_figure(3.2)
    # Every second grid point suffices for the thin lines, and halves their size in the SVG.
    ax.plot(grid[::2], replicate_densities.T[::2], color=color, lw=0.5, alpha=0.35)
    (observed_line,) = ax.plot(grid, observed_density, color=DARK_GRAY, lw=2, label="Observed")
    add_top_legend(figure, [observed_line, Line2D([], [], color=color, lw=1, label="Simulated")])
    ax.set(xlabel=wrap_label(outcome_label, 70), ylabel="Density", ylim=(0, None))
    return figure


def plot_rootogram(check_table: pd.DataFrame, outcome_label: str, color: str) -> Figure:
    """Plot a hanging rootogram (Kleiber and Zeileis 2016) of the counts in `check_table`.

    Larger counts share wider bins. The expected frequencies are drawn in `color`.
    """
    lower_edges = _choose_rootogram_edges(check_table["y"])
    observed_counts, replicate_counts = _count_rows_by_bin(check_table, lower_edges)
    sqrt_expected = np.sqrt(replicate_counts.mean(axis=0))
    # The band shows where the replicates' bars would end.
    band_top, band_bottom = sqrt_expected - np.sqrt(
        np.quantile(replicate_counts, REPLICATE_QUANTILES, axis=0)
    )
    positions = np.arange(len(lower_edges))

    figure, (ax,) = create_figure(3.3)
    ax.use_sticky_edges = False
    bars = ax.bar(
        positions,
        -np.sqrt(observed_counts),
        bottom=sqrt_expected,
        color=LIGHT_GRAY,
        label="Observed",
    )
    band = ax.bar(
        positions,
        band_top - band_bottom,
        width=1,
        bottom=band_bottom,
        color=color,
        alpha=0.25,
        label="90% of simulated ends",
    )
    ax.axhline(0, color=DARK_GRAY, lw=0.8)
    (expected_line,) = ax.plot(positions, sqrt_expected, "o-", color=color, ms=4, label="Expected")
    _label_bars(ax, _format_count_bins(lower_edges))
    ax.set(xlabel=wrap_label(outcome_label, 70), ylabel="√rows")
    ax.set_ylim(top=1.06 * sqrt_expected.max() + 0.1)
    add_top_legend(figure, [bars, expected_line, band])
    return figure


def plot_predictive_levels(
    check_table: pd.DataFrame, outcome_label: str, color: str, ordinal_levels: Mapping[float, str]
) -> Figure:
    """Plot the observed and simulated row counts in `check_table` of each of `ordinal_levels`.

    `ordinal_levels` maps each value of the encoded outcome, in increasing order, to its name.
    """
    lower_edges = np.array(list(ordinal_levels))
    bin_labels = list(ordinal_levels.values())
    return _plot_binned_check(check_table, lower_edges, bin_labels, outcome_label, color)


def plot_predictive_proportions(
    check_table: pd.DataFrame, outcome_label: str, color: str
) -> Figure:
    """Plot the observed and simulated row counts in `check_table` by bin of a proportion."""
    y = check_table["y"]
    ticks = np.array(MaxNLocator(MAX_PROPORTION_BINS).tick_values(y.min(), y.max())[:-1])
    bin_labels = [f"{tick:.3g}–" for tick in ticks]
    # The first bin starts at 0, so that it includes the replicates below every observed value.
    lower_edges = np.append(0, ticks[1:] - EDGE_TOLERANCE)
    return _plot_binned_check(check_table, lower_edges, bin_labels, outcome_label, color)


def plot_loo_pit(check_table: pd.DataFrame, color: str) -> Figure:
    """Plot, in `color`, the ECDF of the LOO-PIT values in `check_table` minus the uniform CDF."""
    pit_values = np.sort(check_table["pit"].to_numpy())
    grid = np.linspace(0, 1, PIT_GRID_SIZE)
    half_width = PIT_BAND_STANDARD_ERRORS * np.sqrt(grid * (1 - grid) / len(pit_values))
    ecdf = np.searchsorted(pit_values, grid, side="right") / len(pit_values)

    figure, (ax,) = create_figure(3.0)
    band = ax.fill_between(
        grid,
        -half_width,
        half_width,
        color=LIGHT_GRAY,
        alpha=0.6,
        lw=0,
        label="Expected if calibrated",
    )
    ax.axhline(0, color=GRAY, lw=0.8)
    (observed_line,) = ax.plot(grid, ecdf - grid, color=color, label="Observed")
    add_top_legend(figure, [observed_line, band])
    ax.set(xlabel="LOO probability integral transform", ylabel="ECDF − uniform", xlim=(0, 1))
    return figure


def _plot_binned_check(
    check_table: pd.DataFrame,
    lower_edges: Array,
    bin_labels: Sequence[str],
    outcome_label: str,
    color: str,
) -> Figure:
    """Plot the observed row count of each bin as a bar, and the replicates' as an interval.

    `lower_edges` and `bin_labels` have one entry for each bin of the outcome in `check_table`.
    """
    observed_counts, replicate_counts = _count_rows_by_bin(check_table, lower_edges)
    lower_counts, upper_counts = np.quantile(replicate_counts, REPLICATE_QUANTILES, axis=0)
    positions = np.arange(len(lower_edges))

    figure, (ax,) = create_figure(3.3)
    bars = ax.bar(positions, observed_counts, color=LIGHT_GRAY, label="Observed")
    ax.vlines(positions, lower_counts, upper_counts, color=color)
    (markers,) = ax.plot(
        positions, replicate_counts.mean(axis=0), "o", color=color, label="Simulated, 90% interval"
    )
    _label_bars(ax, bin_labels)
    ax.set(xlabel=wrap_label(outcome_label, 70), ylabel="Rows")
    add_top_legend(figure, [bars, markers])
    return figure


def _is_discrete(values: Array) -> bool:
    """Return whether the sorted, distinct `values` are few and dense enough for one bar each."""
    if len(values) > MAX_DISCRETE_VALUES:
        return False
    return bool(np.ptp(values) <= MAX_DISCRETE_STEPS * np.diff(values).min())


def _get_replicates(check_table: pd.DataFrame) -> Array:
    """Return the simulated outcomes in `check_table`, of shape (row_count, replicate_count)."""
    return check_table.filter(like="replicate_").to_numpy()


def _count_rows_by_bin(check_table: pd.DataFrame, lower_edges: Array) -> tuple[Array, Array]:
    """Count the rows of `check_table` from each of `lower_edges` to the next, or to infinity.

    Return the observed counts, of shape (bin_count,), and the simulated ones, of shape
    (replicate_count, bin_count).
    """
    edges = np.append(lower_edges, np.inf)
    observed_counts, _ = np.histogram(check_table["y"].to_numpy(), edges)
    replicates = _get_replicates(check_table)
    replicate_counts = np.array([np.histogram(replicate, edges)[0] for replicate in replicates.T])
    return observed_counts, replicate_counts


def _choose_rootogram_edges(y: pd.Series) -> Array:
    """Return integer lower edges, from 0, of bins that widen geometrically over the counts `y`."""
    shifted_edges = np.geomspace(
        y.min() + ROOTOGRAM_SHIFT, y.max() + ROOTOGRAM_SHIFT, MAX_ROOTOGRAM_BINS
    )
    edges = np.unique(np.round(shifted_edges) - ROOTOGRAM_SHIFT)
    edges[0] = 0
    # Rounding can make a bin narrower than the one before it, so sort the widths.
    return np.append(0, np.cumsum(np.sort(np.diff(edges))))


def _format_count_bins(lower_edges: Array) -> list[str]:
    """Label the bins with the integer `lower_edges`, such as "2", "3–5" and "6+"."""
    labels = [
        f"{start:.0f}" if stop == start + 1 else f"{start:.0f}–{stop - 1:.0f}"
        for start, stop in pairwise(lower_edges)
    ]
    return [*labels, f"{lower_edges[-1]:.0f}+"]


def _label_bars(ax: Axes, labels: Sequence[str]) -> None:
    """Put `labels` under the bars of `ax` at 0, 1, 2 and so on, slanted if they are long."""
    labels = [wrap_label(label, 16) for label in labels]
    positions = range(len(labels))
    if sum(map(len, labels)) > MAX_HORIZONTAL_TICK_CHARACTERS:
        ax.set_xticks(positions, labels, rotation=40, ha="right", rotation_mode="anchor")
    else:
        ax.set_xticks(positions, labels)
