"""Figures of a projection predictive selection."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from r2flow.plotting.fonts import add_fallback_fonts
from r2flow.plotting.style import (
    DARK_GRAY,
    GRAY,
    LIGHT_GRAY,
    TWO_LINE_ROW_HEIGHT,
    LabelLookup,
    add_top_legend,
    create_figure,
    has_wrapped_label,
    use_figure_style,
    wrap_label,
)
from r2flow.utils.arrays import Array


class _MethodStyle(NamedTuple):
    """The legend label, color and Matplotlib format string of one search method's curve."""

    label: str
    color: str
    line_format: str


METHOD_STYLES = {
    "validated": _MethodStyle("Validated search", DARK_GRAY, "o-"),
    "kulprit": _MethodStyle("kulprit, not validated", GRAY, "s--"),
}
METHOD_SPACING = 0.16  # between the methods' points at one size
MAX_PLOTTED_TERMS = 35

HEAT_MAP_ROW_HEIGHT = 0.21  # inches
MIN_PLOTTED_PROBABILITY = 0.05  # for a term that is not on the search path
MAX_LABELED_SIZES = 20  # with more, the cells are too narrow for a number each
MIN_ANNOTATED_PROBABILITY = 0.005  # a cell that rounds to 0% or to 100% gets no number
MAX_ANNOTATED_PROBABILITY = 0.995
DARK_CELL_PROBABILITY = 0.55  # above it, a cell needs white text

FOREST_COLORS = (DARK_GRAY, GRAY)
FOREST_MARKERS = ("o", "s")
FOREST_SPACING = 0.28  # between two estimates of one term, in rows
COMPACT_FOREST_TERMS = 20  # from this many terms on, the rows are closer together


def plot_selection(
    performance: pd.DataFrame, frequencies: pd.DataFrame | None, coefficients: pd.DataFrame
) -> dict[str, Figure]:
    """Plot the figures of `Selection.figures`, with the style and the fonts already applied.

    `performance`, `frequencies` and `coefficients` have the columns of selection.csv,
    selection/frequencies.csv and selection/projected.csv.
    """
    with use_figure_style():
        figures = {"performance": plot_performance(performance)}
        if frequencies is not None and len(frequencies):
            figures["frequencies"] = plot_term_probabilities(frequencies)
        if has_slopes(coefficients):
            figures["forest"] = plot_forest({"Projected": coefficients})
    for figure in figures.values():
        add_fallback_fonts(figure)
    return figures


def has_slopes(coefficients: pd.DataFrame) -> bool:
    """Return whether the table `coefficients` has a slope, which `plot_forest` requires."""
    return bool((coefficients["kind"] == "slope").any())


def plot_performance(performance: pd.DataFrame, get_label: LabelLookup = str) -> Figure:
    """Plot the elpd of each size and method in `performance` (selection.csv).

    The ticks name the terms of the first method. If the search is validated, a second panel shows
    its LOO-R².
    """
    rows_by_method = {
        str(method): rows for method, rows in performance.groupby("method", sort=False)
    }
    first_method_rows = next(iter(rows_by_method.values()))
    sizes = first_method_rows["size"]
    term_labels = [
        wrap_label(get_label(term), 22) if size else "(none)"
        for size, term in zip(sizes, first_method_rows["term"], strict=True)
    ]
    tick_height = 0.06 * max(len(line) for label in term_labels for line in label.splitlines())

    if "validated" in rows_by_method:
        figure, axes = create_figure(4.4 + tick_height, 2, sharex=True, height_ratios=[3, 2])
        _draw_r2_curve(axes[1], first_method_rows)
        search_name = "validated search"
    else:
        figure, axes = create_figure(2.9 + tick_height)
        search_name = "search"
    handles = _draw_elpd_curves(axes[0], rows_by_method)
    _label_sizes(axes[-1], sizes, term_labels)
    axes[-1].set_xlabel(f"Size, and the term that the {search_name} adds")
    add_top_legend(figure, handles)
    return figure


def _draw_elpd_curves(ax: Axes, rows_by_method: Mapping[str, pd.DataFrame]) -> list[Line2D]:
    """Draw the elpd differences in `rows_by_method` on `ax`, and return the legend's handles."""
    handles = []
    for index, (method, rows) in enumerate(rows_by_method.items()):
        style = METHOD_STYLES[method]
        x = rows["size"] + METHOD_SPACING * (index - (len(rows_by_method) - 1) / 2)
        elpd_diff = rows["elpd_diff"]
        is_selected = rows["selected"]
        ax.vlines(x, elpd_diff - rows["diff_se"], elpd_diff + rows["diff_se"], style.color)
        handles += ax.plot(
            x, elpd_diff, style.line_format, color=style.color, ms=4, lw=1, label=style.label
        )
        (selected_marker,) = ax.plot(
            x[is_selected],
            elpd_diff[is_selected],
            "o",
            ms=12,
            mfc="none",
            mec=style.color,
            label="Selected",
        )
        if index == 0 and is_selected.any():
            handles.append(selected_marker)
    ax.axhline(0, color=LIGHT_GRAY, zorder=0)
    ax.set_ylabel("elpd − reference (± se)")
    return handles


def _draw_r2_curve(ax: Axes, rows: pd.DataFrame) -> None:
    """Draw the LOO-R² of each size in `rows` on `ax`, with a line at the reference model's."""
    reference_r2 = (rows["r2"] - rows["r2_diff"]).iloc[0]
    ax.axhline(reference_r2, color=LIGHT_GRAY, zorder=0)
    ax.errorbar(rows["size"], rows["r2"], rows["r2_se"], fmt="o-", color=DARK_GRAY, ms=4, lw=1)
    ax.set_ylabel("LOO-R² (± se)")


def _label_sizes(ax: Axes, sizes: pd.Series, term_labels: Sequence[str]) -> None:
    """Label up to `MAX_PLOTTED_TERMS` of the `sizes` on `ax` with their `term_labels`."""
    stride = math.ceil(len(sizes) / MAX_PLOTTED_TERMS)
    labels = [f"{size}  {label}" for size, label in zip(sizes, term_labels, strict=True)]
    ax.set_xticks(
        sizes[::stride],
        labels[::stride],
        rotation=90 if has_wrapped_label(term_labels) else 55,
        ha="right",
        va="center",
        rotation_mode="anchor",
    )


def plot_term_probabilities(frequencies: pd.DataFrame, get_label: LabelLookup = str) -> Figure:
    """Plot a heat map of the probability that the search has added each term by each size.

    `frequencies` (selection/frequencies.csv) lists the terms of the search path first. Those are
    always shown; any other term needs a probability of `MIN_PLOTTED_PROBABILITY`.
    """
    peak_probabilities = frequencies.groupby("term", sort=False)["probability"].max()
    term_count = len(peak_probabilities)
    max_size = frequencies["size"].max()
    is_on_path = np.arange(term_count) < max_size
    terms = peak_probabilities.index[is_on_path | (peak_probabilities >= MIN_PLOTTED_PROBABILITY)]
    terms = terms[: max(MAX_PLOTTED_TERMS, max_size)]
    probabilities = frequencies.pivot(index="term", columns="size", values="probability").loc[terms]
    sizes = probabilities.columns
    labels = [wrap_label(get_label(term), 26) for term in terms]
    row_height = TWO_LINE_ROW_HEIGHT if has_wrapped_label(labels) else HEAT_MAP_ROW_HEIGHT

    figure, (ax,) = create_figure(max(1.9, 1.0 + row_height * len(terms)))
    image = ax.imshow(
        100 * probabilities, cmap="Blues", vmin=0, vmax=100, aspect="auto", interpolation="none"
    )
    if len(sizes) <= MAX_LABELED_SIZES:
        _annotate_cells(ax, probabilities.to_numpy())
    stride = math.ceil(len(sizes) / MAX_LABELED_SIZES)
    ax.set_xticks(range(0, len(sizes), stride), sizes[::stride])
    ax.set_yticks(range(len(terms)), labels)
    ax.set(xlabel="Size", ylabel="Term")
    if len(terms) < term_count:
        ax.set_title(f"The {len(terms)} likeliest of {term_count} terms")
    figure.colorbar(image, label="Probability (%)", aspect=30)
    return figure


def _annotate_cells(ax: Axes, probabilities: Array) -> None:
    """Write `probabilities`, of shape (term_count, size_count), as percentages on `ax`."""
    for (row, column), probability in np.ndenumerate(probabilities):
        if MIN_ANNOTATED_PROBABILITY <= probability < MAX_ANNOTATED_PROBABILITY:
            ax.text(
                column,
                row,
                f"{100 * probability:.0f}",
                ha="center",
                va="center",
                size=7,
                color="white" if probability > DARK_CELL_PROBABILITY else DARK_GRAY,
                in_layout=False,
            )


def plot_forest(
    coefficient_tables: Mapping[str, pd.DataFrame], get_label: LabelLookup = str
) -> Figure:
    """Plot the standardized slopes of one submodel as intervals.

    `coefficient_tables` has one or two tables of the same terms, by their labels in the legend. Of
    more than `MAX_PLOTTED_TERMS` slopes, the largest in the first table are shown.
    """
    slope_tables = {
        name: table[table["kind"] == "slope"] for name, table in coefficient_tables.items()
    }
    first_table = next(iter(slope_tables.values()))
    magnitudes = np.abs(first_table["mean"] * first_table["predictor_sd"]).to_numpy()
    row_indices = np.sort(np.argsort(-magnitudes)[:MAX_PLOTTED_TERMS])
    terms = first_table["term"].iloc[row_indices]
    row_height = 0.36 if len(terms) < COMPACT_FOREST_TERMS else 0.27

    figure, (ax,) = create_figure(1.5 + row_height * len(terms))
    if len(terms) < len(first_table):
        ax.set_title(f"The {len(terms)} largest of {len(first_table)}; the table has all")
    ax.axvline(0, color=LIGHT_GRAY)
    handles = []
    for index, (name, table) in enumerate(slope_tables.items()):
        rows = table.iloc[row_indices]
        sds = rows["predictor_sd"]
        y = np.arange(len(rows)) + FOREST_SPACING * (index - (len(slope_tables) - 1) / 2)
        color = FOREST_COLORS[index]
        marker = FOREST_MARKERS[index]
        ax.hlines(y, rows["lower"] * sds, rows["upper"] * sds, color)
        handles += ax.plot(rows["mean"] * sds, y, marker, color=color, ms=5, label=name)
    ax.set_yticks(range(len(terms)), [wrap_label(get_label(term)) for term in terms])
    ax.set(xlabel="Effect per sd of the predictor (mean, 95% interval)", ylabel="Predictor")
    ax.set_ylim(len(terms) - 0.5, -0.5)
    add_top_legend(figure, handles)
    return figure


def plot_fitted_values(fitted_values: pd.DataFrame, outcome_label: str) -> Figure:
    """Plot the outcome, and the reference model's expected values, against the selected model's.

    `fitted_values` has them in the columns `y`, `reference` and `selected`.
    """
    selected = fitted_values["selected"]
    diagonal = [selected.min(), selected.max()]
    y_labels = {"y": "Observed", "reference": "Reference model"}
    figure, axes = create_figure(3.2, 1, 2, sharex=True)
    for ax, (column, y_label) in zip(axes, y_labels.items(), strict=True):
        ax.plot(diagonal, diagonal, color=GRAY, lw=0.8)
        ax.plot(selected, fitted_values[column], ".", color=DARK_GRAY, alpha=0.4, ms=5, mew=0)
        ax.set(xlabel="Selected model", ylabel=y_label)
    axes[0].set_title(wrap_label(f"Expected {outcome_label}", 36))
    return figure
