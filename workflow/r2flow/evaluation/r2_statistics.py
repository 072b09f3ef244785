"""The R² statistics that a fit reports, and their tables. docs/methods.md defines each one."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from r2flow.config.schema import LINEAR_GAUSSIAN_STATISTICS, TruncatedSigmaOptions
from r2flow.cross_validation.scores import compute_loo_r2, draw_loo_r2
from r2flow.evaluation.left_out_r2 import (
    compute_in_sample_r2,
    compute_offset_r2,
    compute_predictor_optimism,
)
from r2flow.evaluation.r2 import (
    compute_br2,
    compute_group_r2,
    compute_observed_r2,
    draw_predictive_r2,
    draw_truncated_sigma_prior_r2,
    fit_least_squares,
)
from r2flow.evaluation.summaries import summarize_draws
from r2flow.evaluation.tables import stack_tables
from r2flow.fitting.result import FitResult
from r2flow.model.bayes_r2 import compute_bayes_r2
from r2flow.records.methods import ValidationScheme
from r2flow.utils.arrays import Array


def draw_r2_statistics(
    fit: FitResult,
    optional_statistics: Sequence[str],
    truncated_sigma: TruncatedSigmaOptions | None,
    rng: np.random.Generator,
) -> dict[str, Array]:
    """Draw every R² statistic that applies to `fit`.

    Parameters
    ----------
    fit
        The fitted model.
    optional_statistics
        The config's `statistics`. Those that do not apply to the model are skipped.
    truncated_sigma
        The prior of σ for the statistic `prior_truncated_sigma`, if that is requested.
    rng
        The source of the bootstrap weights and the simulations.

    Returns
    -------
    dict of Array
        The draws of each statistic, by its name in r2.csv. A point estimate has a single draw.
    """
    design = fit.design
    predictor = design.predictor
    statistics = compute_bayes_r2(design, fit.draws)
    statistics |= _draw_loo_statistics(fit, ValidationScheme.ROWS, rng)
    statistics["in_sample"] = np.array([compute_in_sample_r2(design, fit.draws)])
    if predictor.groups:
        statistics |= compute_group_r2(design, fit.draws, statistics["bayes"])
    if predictor.missing_values:
        statistics["bayes_observed"] = compute_observed_r2(design, fit.draws, statistics["bayes"])
    if ValidationScheme.CLUSTERS in fit.validation_views:
        statistics |= _draw_loo_statistics(fit, ValidationScheme.CLUSTERS, rng)
    for scheme, view in fit.validation_views.items():
        if predictor.groups or scheme == ValidationScheme.CLUSTERS:
            optimism = compute_predictor_optimism(view)
            statistics[f"{scheme.value}_predictor_optimism"] = np.array([optimism])
    if np.ptp(predictor.offset):
        statistics |= compute_offset_r2(fit, rng)
    if fit.prior_draws:
        statistics["prior"] = fit.prior_draws["bayes_r2"]
    if truncated_sigma:
        statistics["prior_truncated_sigma"] = draw_truncated_sigma_prior_r2(
            fit, truncated_sigma, rng
        )
    return statistics | _draw_optional_statistics(fit, optional_statistics, rng)


def _draw_loo_statistics(
    fit: FitResult, scheme: ValidationScheme, rng: np.random.Generator
) -> dict[str, Array]:
    """Draw the LOO-R² of `fit` under `scheme`, and compute its value before the bootstrap."""
    view = fit.validation_views[scheme]
    design = view.design
    predicted = view.loo["mean"]
    r2_draws = draw_loo_r2(
        design.response.values,
        predicted,
        rng,
        design.splitter.held_out_cluster_codes,
        design.response.trials,
    )
    point_estimate, _ = compute_loo_r2(design.response.values, predicted, design.response.trials)
    return {scheme.value: r2_draws, f"{scheme.value}_point": np.array([point_estimate])}


def _draw_optional_statistics(
    fit: FitResult, requested_names: Sequence[str], rng: np.random.Generator
) -> dict[str, Array]:
    """Draw the statistics among `requested_names` that the family and design of `fit` allow."""
    design = fit.design
    names = set(requested_names)
    is_linear_gaussian = design.family.is_linear_gaussian and design.has_least_squares_likelihood
    if design.predictor.groups or not is_linear_gaussian:  # they would ignore the group effects
        names -= LINEAR_GAUSSIAN_STATISTICS

    statistics = {}
    if "least_squares" in names:
        least_squares = fit_least_squares(design)
        statistics["least_squares"] = np.array([least_squares.classical_r2])
        statistics["least_squares_ratio"] = np.array([least_squares.ratio_r2])
    if "br2" in names:
        statistics["br2"] = compute_br2(design, fit.draws, is_adjusted=False)
        statistics["br2_adjusted"] = compute_br2(design, fit.draws, is_adjusted=True)
    if "predictive" in names:
        statistics["predictive"] = draw_predictive_r2(design, fit.draws, rng)
    return statistics


def tabulate_r2(
    statistics_by_model: Mapping[str, Mapping[str, Array]],
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Tabulate `statistics_by_model`, which has each model's result of `draw_r2_statistics`.

    Returns
    -------
    summary : DataFrame
        One row for each `model` and `statistic`, with the columns of `summarize_draws`.
    draws : DataFrame
        One row for each `model`, `statistic` and draw, with its value in `r2`.
    """
    summary_tables = {}
    draw_tables = {}
    for model, statistics in statistics_by_model.items():
        for statistic, values in statistics.items():
            summary_tables[model, statistic] = summarize_draws(values[:, None])
            draw_tables[model, statistic] = pd.DataFrame({"r2": values})
    return stack_tables(summary_tables, "statistic"), stack_tables(draw_tables, "statistic")
