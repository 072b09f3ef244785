"""Time r2flow's figures against ArviZ's standard plots of the same fit.

Each figure is drawn, and saved as SVG and PNG.

Usage: python benchmarks/figures.py
"""

import tempfile
from collections.abc import Callable
from pathlib import Path

import arviz as az
import matplotlib
import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure
from measure import time_call

from r2flow.config.schema import ModelDataOptions, ReadOptions, SamplerOptions
from r2flow.evaluation.pointwise import add_pointwise_groups
from r2flow.evaluation.predictive_checks import tabulate_predictive_checks
from r2flow.fitting.fit_model import fit_model
from r2flow.plotting import checks, coefficients
from r2flow.plotting.style import render_figure, use_figure_style
from r2flow.preprocessing.prepare import prepare_data
from r2flow.priors.wide_normal import WideNormal


def draw_and_save(plot_function: Callable[[], object]) -> None:
    """Call `plot_function`, and render its Matplotlib figure or ArviZ plot as SVG and PNG."""
    figure = plot_function()
    if isinstance(figure, Figure):
        render_figure(figure, include_png=True)
        return
    with tempfile.TemporaryDirectory() as directory:
        for suffix in ("png", "svg"):
            figure.savefig(Path(directory, f"figure.{suffix}"), dpi=150)


def time_figure(plot_function: Callable[[], object]) -> float:
    """Return the seconds to draw and save the figure of `plot_function`, after one warm-up run."""
    draw_and_save(plot_function)
    return time_call(lambda: draw_and_save(plot_function))


def main() -> None:
    """Fit a simulated table, and print the times of four kinds of figure."""
    matplotlib.use("agg")
    data_options = ModelDataOptions(
        data={"simulate": {"rows": 500, "predictors": 20}}, formula="y ~ ."
    )
    design = prepare_data([data_options], ReadOptions())[0].design
    fit = fit_model(design, WideNormal(), SamplerOptions(), seed=1)
    tree = add_pointwise_groups(fit, xr.DataTree.from_dict(fit.to_datatree_groups()))

    def tabulate_checks() -> pd.DataFrame:
        """Compute the predictive checks, whose time counts as part of a figure's."""
        return tabulate_predictive_checks(fit, np.random.default_rng(1))

    plot_functions = {
        "coefficient ridgelines": (
            lambda: coefficients.plot_ridgeline(fit, "model", "black", str),
            lambda: az.plot_ridge(tree, var_names=["beta"], backend="matplotlib"),
        ),
        "predictive density": (
            lambda: checks.plot_predictive_density(tabulate_checks(), "y", "black"),
            lambda: az.plot_ppc_dist(tree, backend="matplotlib"),
        ),
        "LOO-PIT": (
            lambda: checks.plot_loo_pit(tabulate_checks(), "black"),
            lambda: az.plot_loo_pit(tree, backend="matplotlib"),
        ),
        "pair": (
            lambda: coefficients.plot_coefficient_pair(fit, ["x1", "x2"], "black", str),
            lambda: az.plot_pair(
                tree,
                var_names=["beta"],
                coords={"term": ["x1", "x2"]},
                marginal=False,
                backend="matplotlib",
            ),
        ),
    }
    for name, (plot_with_r2flow, plot_with_arviz) in plot_functions.items():
        with use_figure_style():
            r2flow_seconds = time_figure(plot_with_r2flow)
        ratio = time_figure(plot_with_arviz) / r2flow_seconds
        print(f"{name}: r2flow {r2flow_seconds:.2f} s; ArviZ takes {ratio:.1f} times as long")


if __name__ == "__main__":
    main()
