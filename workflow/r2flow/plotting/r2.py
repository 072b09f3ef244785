"""Figures of prior, posterior and cross-validated R²."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from r2flow.config.schema import TruncatedSigmaOptions
from r2flow.plotting.density import compute_axis_limits, estimate_density
from r2flow.plotting.style import (
    DARK_GRAY,
    add_top_legend,
    assign_line_styles,
    create_figure,
    wrap_label,
)
from r2flow.priors import PriorSpec
from r2flow.utils.arrays import Array

type R2Draws = Mapping[tuple[str, str], Array]  # of shape (draw_count,), by model and statistic

STATISTIC_LABELS = {
    "bayes": "Bayesian R²",
    "loo": "LOO-R²",
    "br2": "br2",
    "br2_adjusted": "Adjusted br2",
    "predictive": "Predictive R²",
}
MODEL_MARKERS = "osD^v"
HISTOGRAM_BIN_COUNT = 60
HISTOGRAM_TAIL_PROBABILITY = 0.0002
DENSITY_TAIL_PROBABILITY = 0.002
ZOOM_TOLERANCE = 0.005  # over one grid step, so that even a narrow zoom contains a grid point


def plot_r2_histograms(
    draws: R2Draws, priors: Mapping[str, PriorSpec], has_shared_axis: bool
) -> Figure:
    """Plot a histogram of the Bayesian R² in `draws` for each model in `priors`.

    If `has_shared_axis`, all panels have the same bins and limits.
    """
    figure, axes = create_figure(0.7 + 1.15 * len(priors), len(priors), sharex=has_shared_axis)
    pooled_draws = _pool_draws(draws, list(priors), ["bayes"])
    for ax, (model, prior) in zip(axes, priors.items(), strict=True):
        model_draws = draws[model, "bayes"]
        lower, upper = compute_axis_limits(
            pooled_draws if has_shared_axis else model_draws, HISTOGRAM_TAIL_PROBABILITY
        )
        bin_range = (max(lower, 0), min(upper, 1))
        counts, edges = np.histogram(model_draws, HISTOGRAM_BIN_COUNT, bin_range)
        median = np.median(model_draws)
        ax.stairs(counts, edges, fill=True, color=prior.color, alpha=0.6)
        ax.axvline(median, color=DARK_GRAY)
        ax.set(title=f"{wrap_label(model, 60)}: median {median:.3f}", ylabel="Draws")
        ax.locator_params(axis="y", nbins=3)
    axes[-1].set_xlabel("Bayesian R²")
    return figure


def plot_posterior_r2(draws: R2Draws, priors: Mapping[str, PriorSpec]) -> Figure:
    """Plot the densities of Bayesian R² and LOO-R² in `draws` for the models in `priors`.

    If every model has a LOO-R² for new groups, a third panel shows it on an axis of its own.
    """
    titles = {"bayes": "In sample", "loo": "Out of sample"}
    has_clusters = all((model, "loo_group") in draws for model in priors)
    if has_clusters:
        titles |= {"loo": "New rows of these groups", "loo_group": "New groups"}
    figure, axes = create_figure(
        3.1, 1, len(titles), sharex=not has_clusters, sharey=not has_clusters
    )
    for ax, (statistic, title) in zip(axes, titles.items(), strict=True):
        if statistic == "loo_group":
            x_label = STATISTIC_LABELS["loo"]
            pooled_draws = _pool_draws(draws, list(priors), ["loo_group"])
        else:
            x_label = STATISTIC_LABELS[statistic]
            pooled_draws = _pool_draws(draws, list(priors), ["bayes", "loo"])
        lower, upper = compute_axis_limits(pooled_draws, DENSITY_TAIL_PROBABILITY)
        # LOO-R² has no lower bound. Cut its tail at −1, unless that leaves a range below 1.
        lower = max(lower, min(-1, upper - 1))
        upper = min(upper, 1)
        for model, style in assign_line_styles(priors).items():
            grid, density = estimate_density(draws[model, statistic], lower, upper)
            ax.plot(grid, density, label=wrap_label(model), **style)
        ax.set(xlabel=x_label, xlim=(lower, upper), title=title)
    for ax in axes:
        ax.set_ylim(bottom=0)
    axes[0].set_ylabel("Density")
    add_top_legend(figure, axes[0].lines)
    return figure


def plot_prior_r2(
    draws: R2Draws,
    priors: Mapping[str, PriorSpec],
    zoom_limits: Sequence[float] | None,
    truncated_sigma: TruncatedSigmaOptions | None,
) -> Figure:
    """Plot the density of prior R², from 0 to 1 and in a zoomed panel.

    Parameters
    ----------
    draws
        The draws of R², with the statistics "prior" and "bayes" for each model.
    priors
        The priors of the models to plot, all of which are proper.
    zoom_limits
        The limits of the zoomed panel; by default the range of the models' Bayesian R².
    truncated_sigma
        A model whose curve in the zoomed panel uses a truncated prior on σ, if there is one.
    """
    figure, (full_ax, zoom_ax) = create_figure(3.4, 1, 2)
    if zoom_limits:
        lower, upper = zoom_limits
    else:
        posterior_limits = compute_axis_limits(_pool_draws(draws, list(priors), ["bayes"]))
        lower, upper = np.clip(posterior_limits, 0, 1)

    truncated_lines = []
    for model, style in assign_line_styles(priors).items():
        grid, density = estimate_density(draws[model, "prior"], 0, 1, is_bounded=True)
        full_ax.plot(grid, density / density.max(), label=wrap_label(model), **style)
        if truncated_sigma and truncated_sigma.model == model:
            truncated_grid, truncated_density = estimate_density(
                draws[model, "prior_truncated_sigma"], 0, 1, is_bounded=True
            )
            truncated_lines = zoom_ax.plot(
                truncated_grid,
                truncated_density,
                label=_format_truncated_sigma(truncated_sigma),
                color=style["color"],
                linestyle="--",
            )
        else:
            zoom_ax.plot(grid, density, **style)

    full_ax.set(title="Whole range", xlabel="Prior R²", ylabel="Density, relative to its peak")
    full_ax.set(xlim=(0, 1), ylim=(0, 1.04))
    is_in_zoom = (grid >= lower - ZOOM_TOLERANCE) & (grid <= upper + ZOOM_TOLERANCE)
    peak_density = max(np.max(np.asarray(line.get_ydata())[is_in_zoom]) for line in zoom_ax.lines)
    y_limit = 1.05 * peak_density if peak_density else 1
    zoom_ax.set(title="Zoom", xlabel="Prior R²", ylabel="Density")
    zoom_ax.set(xlim=(lower, upper), ylim=(0, y_limit))
    add_top_legend(figure, full_ax.lines)
    if truncated_lines:
        figure.legend(handles=truncated_lines, loc="outside lower center")
    return figure


def plot_r2_definitions(r2_table: pd.DataFrame, priors: Mapping[str, PriorSpec]) -> Figure:
    """Plot each definition of R² in `r2_table` (r2.csv) for each model in `priors`."""
    available_statistics = set(r2_table["statistic"])
    statistics = [statistic for statistic in STATISTIC_LABELS if statistic in available_statistics]
    figure, (ax,) = create_figure(1.2 + 0.2 * len(statistics) * (len(priors) + 0.5))
    handles = []
    for index, (model, prior) in enumerate(priors.items()):
        rows = r2_table[r2_table["model"] == model].set_index("statistic").reindex(statistics)
        # The models are spread evenly over half of the distance between two definitions.
        y = np.arange(len(statistics)) + 0.5 * ((index + 0.5) / len(priors) - 0.5)
        marker = MODEL_MARKERS[index % len(MODEL_MARKERS)]
        ax.hlines(y, rows["lower"], rows["upper"], color=prior.color)
        handles += ax.plot(rows["mean"], y, marker, color=prior.color, label=model)
    ax.set_yticks(range(len(statistics)), [STATISTIC_LABELS[name] for name in statistics])
    ax.set(xlabel="R² (mean and 95% interval)", ylabel="Definition")
    ax.set_ylim(len(statistics) - 0.5, -0.5)
    add_top_legend(figure, handles)
    return figure


def _pool_draws(draws: R2Draws, models: Sequence[str], statistics: Sequence[str]) -> Array:
    """Concatenate the `draws` of each of `statistics` for each of `models`."""
    return np.concatenate([draws[model, statistic] for model in models for statistic in statistics])


def _format_truncated_sigma(options: TruncatedSigmaOptions) -> str:
    """Return the legend's label for the curve under the prior on σ in `options`."""
    return (
        f"{options.model} in the zoom: σ ~ Student-t({options.df:g}, 0, {options.scale:g}) "
        f"truncated below at {options.lower:g}"
    )
