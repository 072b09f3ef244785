"""The stage that selects terms, and compares the selected model with a refit of those terms."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from r2flow.config.schema import SamplerOptions
from r2flow.cross_validation.folds import Fold
from r2flow.evaluation.predictive_checks import compute_loo_pit, mark_covered_rows
from r2flow.evaluation.summaries import tabulate_coefficients
from r2flow.fitting.result import FitResult, from_posterior_dataset
from r2flow.fitting.retry import sample_until_converged
from r2flow.model.design import Design
from r2flow.model.draws import Draws
from r2flow.model.predictive_distribution import PredictiveDistribution
from r2flow.model.term_lookup import find_term_indices
from r2flow.priors.wide_normal import WideNormal
from r2flow.reporting.check_text import format_warning
from r2flow.selection.held_out import HeldOutSets
from r2flow.selection.projectors import build_projector
from r2flow.selection.result import (
    SelectionResult,
    build_final_projector,
    build_selection,
    select_terms,
)
from r2flow.selection.search import iter_fold_predictions
from r2flow.study.results import StudyResults
from r2flow.utils.arrays import Array

# The table "selection/fitted" only feeds a scatter plot, so a subsample of rows and draws suffices.
MAX_FITTED_ROWS = 2000
FITTED_DRAW_COUNT = 1000


class StudySelection(NamedTuple):
    """The outputs of the selection stage.

    Attributes
    ----------
    result
        The search's result, whose table has the rows of every method.
    tables, projections
        The entries to add to the mappings of the same names in `StudyResults`.
    """

    result: SelectionResult
    tables: dict[str, pd.DataFrame]
    projections: dict[str, tuple[list[str], xr.DataTree]]


def select_study_terms(results: StudyResults, workers: int = 1) -> StudySelection:
    """Select terms of the reference model in `results`, on `workers` cores."""
    fit = results.fits[results.reference_model].validation_view
    design = fit.design
    rng = results.create_rng("select")
    selection = _run_search(results, fit, workers)
    selection = replace(
        selection, table=selection.table.assign(warning=format_warning(fit.metadata.failures))
    )
    term_indices = find_term_indices(design.predictor.terms, selection.terms)
    submodel = design.select_terms(term_indices)
    projected_draws = from_posterior_dataset(
        submodel, selection.projected["posterior"].to_dataset()
    )
    sampler_options = results.study.get_sampler_options(results.reference_model)

    tables = {"selection": selection.table}
    if selection.frequencies is not None:
        tables["selection/frequencies"] = selection.frequencies
    tables["selection/projected"] = selection.coefficients
    tables["selection/refitted"] = _refit_submodel(submodel, sampler_options, rng, workers)
    tables["selection/fitted"] = _tabulate_fitted_values(fit, submodel, projected_draws, rng)
    if selection.validation:
        # The smallest size is the number of forced terms.
        size_index = selection.size - selection.table["size"].iloc[0]
        tables["selection/scored"] = pd.DataFrame(
            {
                "y": design.response.values,
                "mean": selection.validation.mean[size_index],
                "covered": _mark_covered_submodel_rows(fit, term_indices),
            }
        )
    return StudySelection(
        result=selection,
        tables=tables,
        projections={"selected": (selection.terms, selection.projected)},
    )


def _run_search(results: StudyResults, fit: FitResult, workers: int) -> SelectionResult:
    """Run the validated search on `fit`, or else project onto the path that kulprit has found.

    If the study in `results` uses both methods, the validated search decides, and kulprit's rows
    are appended to its table.
    """
    options = results.study.selection
    assert options
    design = fit.design
    if "validated" not in options.methods:
        kulprit_table = results.tables["kulprit/selection"]
        path = find_term_indices(
            design.predictor.terms, list(kulprit_table["term"][1:])
        )  # size 0 has no term
        return build_selection(build_final_projector(design, fit.draws), path, kulprit_table)

    selection = select_terms(
        design,
        fit.draws,
        options.max_terms,
        options.force,
        fit.refits,
        fit.loo,
        smoothing=options.smoothing,
        retain=options.retain,
        size=options.size,
        worker_count=workers,
    )
    method_tables = [selection.table]
    if "kulprit" in options.methods:
        method_tables.append(results.tables["kulprit/selection"])
    return replace(selection, table=pd.concat(method_tables, ignore_index=True))


def _mark_covered_submodel_rows(fit: FitResult, term_indices: list[int]) -> Array:
    """Mark the rows of `fit` inside the 95% interval of the submodel with `term_indices`.

    The submodel is projected without each held-out row. The result has shape (row_count,).
    """
    design = fit.design
    held_out_sets = HeldOutSets.from_design(design, fit.refits)
    projector = None

    def predict_fold(fold: Fold) -> Iterator[tuple[Array | slice, PredictiveDistribution]]:
        """Predict the rows of `fold`, reusing the projector while the folds share their draws."""
        nonlocal projector
        if projector is None or projector.draws is not fold.draws:
            projector = build_projector(design, fold.draws)
        return iter_fold_predictions(projector, held_out_sets, fold, tuple(sorted(term_indices)))

    return mark_covered_rows(design.row_count, *compute_loo_pit(fit, predict_fold))


def _refit_submodel(
    submodel: Design, sampler_options: SamplerOptions, rng: np.random.Generator, workers: int
) -> pd.DataFrame:
    """Fit `submodel` to the outcome under a wide prior, and tabulate its coefficients.

    These are the estimates that would result had its terms been chosen in advance.
    """
    submodel = submodel.with_rows_held_out()
    prior = WideNormal().build_prior(submodel)
    attempts = sample_until_converged(submodel, prior, sampler_options, rng, workers)
    failures = attempts.list_failures(sampler_options.min_ess)
    coefficients = tabulate_coefficients(submodel, attempts.posterior.draws)
    return coefficients.assign(converged=not failures, warning=format_warning(failures))


def _tabulate_fitted_values(
    fit: FitResult, submodel: Design, projected_draws: Draws, rng: np.random.Generator
) -> pd.DataFrame:
    """Tabulate the outcome with its expected value under `fit` and under the projected `submodel`.

    The rows are a random sample of at most `MAX_FITTED_ROWS` training rows.
    """
    sample_size = min(submodel.row_count, MAX_FITTED_ROWS)
    row_indices = np.sort(rng.choice(submodel.row_count, sample_size, replace=False))
    return pd.DataFrame(
        {
            "y": submodel.response.values[row_indices],
            "reference": _compute_expected_values(fit.design, fit.draws, row_indices),
            "selected": _compute_expected_values(submodel, projected_draws, row_indices),
        }
    )


def _compute_expected_values(design: Design, draws: Draws, row_indices: Array) -> Array:
    """Average the outcome's mean over `draws`, for each of the `row_indices` of `design`."""
    eta, parameters = design.compute_likelihood_inputs(
        row_indices, draws.thin_to(FITTED_DRAW_COUNT)
    )
    return design.family.compute_mean(eta, parameters).mean(axis=1)
