"""Figures of a fit's coefficients."""

from collections.abc import Sequence

import numpy as np
from matplotlib.collections import PolyCollection
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure

from r2flow.evaluation.r2 import fit_least_squares
from r2flow.families.response import Support
from r2flow.fitting.result import FitResult
from r2flow.model.design import Design
from r2flow.model.term_lookup import find_name
from r2flow.plotting.density import compute_axis_limits, estimate_density
from r2flow.plotting.style import (
    DARK_GRAY,
    GRAY,
    NARROW_WIDTH,
    TWO_LINE_ROW_HEIGHT,
    LabelLookup,
    add_top_legend,
    create_figure,
    has_wrapped_label,
    wrap_label,
)
from r2flow.utils.arrays import Array
from r2flow.utils.errors import InputError, suggest_name

MAX_PLOTTED_SLOPES = 40
RIDGE_ROW_HEIGHT = 0.2  # inches
RIDGE_PEAK_HEIGHT = 0.9  # in rows, so that neighboring ridges do not touch
RIDGE_TAIL_PROBABILITY = 0.002
SCATTER_DRAW_COUNT = 2000
LINE_DRAW_COUNT = 20  # the title of the panel states it
LINE_MARGIN = 0.1  # beyond the data, in the units of the design matrix


def list_slope_columns(design: Design) -> Array:
    """List the indices of the columns of `design` whose coefficients are interpretable alone.

    That excludes the intercept and the penalized basis columns of smooths.
    """
    penalized_columns = [
        index for indices in design.predictor.smooth_columns.values() for index in indices
    ]
    return np.setdiff1d(np.arange(1, design.predictor.slope_count + 1), penalized_columns)


def plot_ridgeline(fit: FitResult, model: str, color: str, get_label: LabelLookup) -> Figure:
    """Plot the posterior density of each standardized slope of `fit` as a ridge in `color`.

    `model` is the title. Of more than `MAX_PLOTTED_SLOPES` slopes, the largest are shown.
    """
    design = fit.design
    columns = _list_largest_slopes(fit)
    labels = [wrap_label(get_label(design.predictor.column_names[column])) for column in columns]
    row_height = TWO_LINE_ROW_HEIGHT if has_wrapped_label(labels) else RIDGE_ROW_HEIGHT
    polygons = [
        _build_ridge_polygon(draws, baseline)
        for baseline, draws in enumerate(_standardize_coefficients(fit)[:, columns].T)
    ]

    figure, (ax,) = create_figure(1.3 + row_height * len(columns))
    ax.add_collection(
        PolyCollection(polygons, facecolors=[to_rgba(color, 0.45)], edgecolors=color, lw=0.7)
    )
    ax.axvline(0, color=GRAY, lw=0.8)
    ax.autoscale_view()
    ax.set_yticks(range(len(columns)), labels)
    outcome = get_label(design.response.name) + _format_scale_suffix(design)
    ax.set_xlabel(wrap_label(f"Effect on {outcome} per sd of the predictor", 60))
    title = wrap_label(model)
    slope_count = len(list_slope_columns(design))
    if len(columns) < slope_count:
        title += f": the {len(columns)} largest of {slope_count}"
    ax.set(title=title, ylabel="Predictor", ylim=(len(columns) - 0.6, -1.1))
    return figure


def plot_coefficient_pair(
    fit: FitResult, names: Sequence[str] | None, color: str, get_label: LabelLookup
) -> Figure:
    """Plot the joint draws of two standardized coefficients of `fit`, in `color`.

    They are those with the two `names`, or by default the most correlated of the largest slopes.
    A name that is not a coefficient raises `InputError`.
    """
    design = fit.design
    if names:
        columns = [_find_pair_column(design, name) for name in names]
    else:
        columns = _find_most_correlated_slopes(fit)
    draws = fit.draws.thin_to(SCATTER_DRAW_COUNT)
    x, y = design.predictor.scaling.to_standardized_scale(draws.coefficients)[:, columns].T
    x_label, y_label = [get_label(design.predictor.column_names[column]) for column in columns]

    figure, (ax,) = create_figure(4.2, width=NARROW_WIDTH)
    ax.axhline(0, color=GRAY, lw=0.8)
    ax.axvline(0, color=GRAY, lw=0.8)
    ax.plot(x, y, ".", color=color, alpha=0.35, ms=4, mew=0)
    ax.set_xlabel(wrap_label(f"Effect of {x_label} per sd", 46))
    ax.set_ylabel(wrap_label(f"Effect of {y_label} per sd", 46))
    return figure


def plot_regression_lines(fit: FitResult, color: str, get_label: LabelLookup) -> Figure:
    """Plot the data of `fit` with its regression lines; the posterior's are drawn in `color`.

    One panel has the least-squares, prior mean and posterior mean lines, and the other posterior
    draws. Unless `fit` is Gaussian with one predictor and no group term, raise `InputError`.
    """
    design = fit.design
    is_gaussian = design.family.is_linear_gaussian
    if design.predictor.slope_count != 1 or design.predictor.groups or not is_gaussian:
        raise InputError("`lines` needs a Gaussian model with one predictor.")
    scaling = design.predictor.scaling
    column = design.predictor.matrix[:, 1]
    # The rows of the design matrix at the two ends of each line.
    end_rows = np.array([[1, column.min() - LINE_MARGIN], [1, column.max() + LINE_MARGIN]])
    data_units_per_step = scaling.sds[1] / scaling.to_standardized_scale(np.ones(2))[1]
    end_x = end_rows[:, 1] * data_units_per_step + scaling.means[1]
    data_x = column * data_units_per_step + scaling.means[1]
    least_squares_y = end_rows @ fit_least_squares(design)[0]
    prior_y = end_rows @ fit.metadata.prior_mean
    posterior_y = end_rows @ fit.draws.coefficients.mean(axis=0)
    draws_y = end_rows @ fit.draws.thin_to(LINE_DRAW_COUNT).coefficients.T

    figure, (means_ax, draws_ax) = create_figure(3.3, 1, 2, sharex=True, sharey=True)
    means_ax.plot(end_x, least_squares_y, color=DARK_GRAY, lw=1, label="Least squares")
    means_ax.plot(end_x, prior_y, "--", color=GRAY, label="Prior mean")
    means_ax.plot(end_x, posterior_y, color=color, lw=2.2, label="Posterior mean")
    add_top_legend(figure, means_ax.lines)
    draws_ax.plot(end_x, draws_y, color=color, lw=0.6, alpha=0.7)
    for ax, title in ((means_ax, "(a) Three lines"), (draws_ax, "(b) Twenty posterior draws")):
        ax.plot(data_x, design.response.values, "o", color=DARK_GRAY, ms=5)
        ax.set(title=title, xlabel=wrap_label(get_label(design.predictor.column_names[1])))
    means_ax.set_ylabel(wrap_label(get_label(design.response.name)))
    return figure


def _standardize_coefficients(fit: FitResult) -> Array:
    """Return the coefficients of `fit` per sd of a column, of shape (draw_count, column_count)."""
    return fit.design.predictor.scaling.to_standardized_scale(fit.draws.coefficients)


def _list_largest_slopes(fit: FitResult) -> list[int]:
    """List the sorted column indices of the `MAX_PLOTTED_SLOPES` largest slopes of `fit`."""
    magnitudes = np.abs(_standardize_coefficients(fit)[:, 1:].mean(axis=0))
    columns = 1 + np.argsort(-magnitudes, kind="stable")  # column 0 is the intercept
    slope_columns = columns[np.isin(columns, list_slope_columns(fit.design))]
    return sorted(slope_columns[:MAX_PLOTTED_SLOPES])


def _build_ridge_polygon(draws: Array, baseline: int) -> Array:
    """Return the outline of the density of `draws` above y = `baseline`, as (vertex_count, 2).

    The y axis is inverted, so the ridge extends to smaller y. Every second grid point is used.
    """
    lower, upper = compute_axis_limits(draws, RIDGE_TAIL_PROBABILITY)
    grid, density = estimate_density(draws, lower, upper)
    x = grid[::2]
    y = baseline - RIDGE_PEAK_HEIGHT * density[::2] / density.max()
    return np.column_stack([np.r_[x[0], x, x[-1]], np.r_[baseline, y, baseline]])


def _format_scale_suffix(design: Design) -> str:
    """Name the scale of the coefficients of `design`; return nothing if it is the outcome's."""
    if design.family.has_identity_mean:
        return ""
    # A positive outcome has either the log link, or the identity link for its logarithm.
    scale = "log" if design.family.support is Support.POSITIVE else design.family.link.name
    return f" ({scale} scale)"


def _find_pair_column(design: Design, name: str) -> int:
    """Return the index in `design` of `name`, a value of the key `pair`; it must be a column."""
    column = find_name(name, design.predictor.column_names)
    if column is None:
        suggestion = suggest_name(name, design.predictor.column_names)
        raise InputError(f"`pair` names '{name}', not a coefficient.{suggestion}")
    return column


def _find_most_correlated_slopes(fit: FitResult) -> list[int]:
    """Return the two columns, among the largest slopes of `fit`, whose draws correlate most."""
    columns = _list_largest_slopes(fit)
    correlations = np.corrcoef(_standardize_coefficients(fit)[:, columns].T)
    upper_triangle = np.triu(np.abs(correlations), 1)
    first, second = divmod(int(upper_triangle.argmax()), len(columns))
    return [columns[first], columns[second]]
