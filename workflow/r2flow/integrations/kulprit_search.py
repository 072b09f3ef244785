"""kulprit's forward search on an r2flow fit, through its public API and with its defaults."""

from dataclasses import replace
from typing import Any

import kulprit
import numpy as np
import pandas as pd
import pytensor
import xarray as xr

from r2flow.compilation.cache import lock_compile_cache
from r2flow.compilation.pytensor_flags import UNCOMPILED_MODE, configure_pytensor
from r2flow.evaluation.pointwise import MAX_POINTWISE_CELL_COUNT, build_pointwise_groups
from r2flow.evaluation.summaries import tabulate_coefficients
from r2flow.fitting.result import FitResult, to_posterior_dataset
from r2flow.integrations.kulprit_limits import check_kulprit_limits
from r2flow.integrations.kulprit_model import assign_term_aliases, build_bambi_model
from r2flow.model.design import Design
from r2flow.model.draws import Draws
from r2flow.selection.curve import compute_retained_gain
from r2flow.selection.result import get_search_size

MAX_DRAWS_PER_CHAIN = 1000  # of the reference that kulprit gets
WARM_UP_DRAW_COUNT = 30  # of the projection that only triggers compilation


@configure_pytensor()
def run_kulprit_search(
    fit: FitResult, max_terms: int | None, rng: np.random.Generator
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Run kulprit's search on the reference `fit`, up to `max_terms` terms.

    `rng` draws the posterior predictive sample and seeds kulprit. Raises `InputError` if kulprit
    cannot search the fit's design.

    Returns
    -------
    table
        The performance by size, as rows of selection.csv. If no size meets kulprit's rule, the
        largest is selected.
    coefficients
        A summary of kulprit's projected posterior for the selected submodel.
    """
    check_kulprit_limits(fit.design)
    design, aliases = assign_term_aliases(fit.design)
    model = build_bambi_model(design, aliases)
    reference = _build_reference_datatree(fit, rng)
    with lock_compile_cache():
        search = kulprit.ProjectionPredictive(model, reference, rng=rng)
    # Only the likelihood that kulprit optimizes is worth compiling. That happens in the first
    # projection, so only a short one holds the lock.
    with pytensor.config.change_flags(mode=UNCOMPILED_MODE):
        with lock_compile_cache():
            search.project(user_terms=[[]], num_samples=WARM_UP_DRAW_COUNT, num_clusters=None)
        search.project(early_stop=get_search_size(design, max_terms))
    sufficient_submodel = search.select()
    largest_submodel = search[len(search) - 1]
    selected_submodel = sufficient_submodel or largest_submodel

    path = [aliases.index(alias) for alias in largest_submodel.term_names]
    table = _tabulate_comparison(
        search.compare(), [design.predictor.terms[term].name for term in path]
    )
    min_sufficient_size = selected_submodel.size if sufficient_submodel else np.inf
    table["sufficient"] = table["size"] >= min_sufficient_size
    table["selected"] = table["size"] == selected_submodel.size
    coefficients = tabulate_coefficients(
        design.select_terms(path[: selected_submodel.size]),
        _read_projected_draws(selected_submodel, design),
    )
    return table, coefficients


def _build_reference_datatree(fit: FitResult, rng: np.random.Generator) -> xr.DataTree:
    """Return thinned draws of `fit` with the groups and dimension names that kulprit reads.

    `rng` draws the posterior predictive sample.
    """
    design = fit.design
    draws_per_chain = min(
        MAX_DRAWS_PER_CHAIN, MAX_POINTWISE_CELL_COUNT // (fit.chain_count * design.row_count)
    )
    family_draws = fit.draws.select_parameters(design.family.parameter_names)
    draws = family_draws.thin_to(fit.chain_count * draws_per_chain)
    pointwise_groups = build_pointwise_groups(replace(fit, draws=draws), rng)
    return xr.DataTree.from_dict(
        {
            "log_likelihood": pointwise_groups["log_likelihood"].rename(row="__obs__"),
            "posterior_predictive": pointwise_groups["posterior_predictive"].rename(row="__obs__"),
            "posterior": to_posterior_dataset(design, draws, fit.chain_count),
            "observed_data": xr.Dataset({"y": ("__obs__", design.response.values)}),
        }
    )


def _tabulate_comparison(comparison: pd.DataFrame, path_names: list[str]) -> pd.DataFrame:
    """Convert kulprit's `comparison` of the submodels on `path_names` to rows of selection.csv."""
    # kulprit lists the reference first, and then the submodels from the largest to the smallest.
    by_size = comparison.iloc[:0:-1]
    elpd_diff = by_size["elpd_diff"].to_numpy()
    return pd.DataFrame(
        {
            "method": "kulprit",
            "size": range(len(path_names) + 1),
            "term": ["", *path_names],
            "elpd": by_size["elpd"].to_numpy(),
            "se": by_size["se"].to_numpy(),
            "elpd_diff": elpd_diff,
            "diff_se": by_size["dse"].to_numpy(),
            "retained": compute_retained_gain(elpd_diff),
        }
    )


def _read_projected_draws(submodel: Any, design: Design) -> Draws:
    """Return the projected draws of kulprit's `submodel`, for its columns of `design`."""
    posterior = submodel.idata["posterior"]
    draw_count = posterior.sizes["draw"]
    coefficient_blocks = [
        posterior[name].to_numpy().reshape(draw_count, -1)
        for name in ("Intercept", *submodel.term_names)
    ]
    parameters = {
        name: posterior[name].to_numpy().ravel() for name in design.family.parameter_names
    }
    return Draws(np.hstack(coefficient_blocks), parameters)
