"""The stage that tabulates R², coefficients, effects and checks for all models of a study."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from r2flow.evaluation import effects, tables
from r2flow.evaluation.bases import list_bases, tabulate_bases
from r2flow.evaluation.checks import find_fit_separation
from r2flow.evaluation.comparison import tabulate_comparison
from r2flow.evaluation.diagnostics import tabulate_diagnostics
from r2flow.evaluation.effect_curves import compute_effect_curves
from r2flow.evaluation.predictive_checks import tabulate_predictive_checks
from r2flow.evaluation.r2_statistics import draw_r2_statistics, tabulate_r2
from r2flow.evaluation.separation import Separation
from r2flow.evaluation.separation_records import record_partial_separation
from r2flow.evaluation.summaries import tabulate_group_effects
from r2flow.fitting.result import FitResult
from r2flow.records.checks import Check
from r2flow.reporting.check_text import WARNING_SEPARATOR, format_warning, tabulate_failures
from r2flow.reporting.family_text import format_family_reason
from r2flow.study.results import StudyResults
from r2flow.utils.arrays import Array

OUTSIDE_RANGE_WARNING = "outside the observed range"  # a value of `warning` in effects.csv


class _EffectTables(NamedTuple):
    """All models' average marginal effects, and the reference model's effect curves."""

    contrasts: pd.DataFrame
    curves: pd.DataFrame


def evaluate_models(results: StudyResults) -> dict[str, pd.DataFrame]:
    """Compute the tables that describe the fits in `results`, keyed as `StudyResults.tables`.

    The tables "groups" and "bases" are omitted if no model has group terms or basis columns.
    """
    fits = {model: results.fits[model] for model in results.priors}
    summaries = {model: results.get_prepared_data(model).summary for model in fits}
    rngs = {model: results.create_rng("evaluate", model) for model in fits}
    r2, r2_draws = _tabulate_r2(results, rngs)
    separations = {model: find_fit_separation(fit) for model, fit in fits.items()}
    partial_separations = {
        model: separation
        for model, separation in separations.items()
        if separation and not separation.is_complete
    }
    effect_tables = _tabulate_effects(results, separations)

    # Each row of these tables carries its model's failed checks in the column `warning`.
    estimates = {
        "r2": r2,
        "coefficients": tables.tabulate_model_coefficients(fits),
        "effects": effect_tables.contrasts,
        "hyperparameters": tables.tabulate_hyperparameters(fits),
        "diagnostics": tabulate_diagnostics(fits, summaries, separations, format_family_reason),
        "comparison": tabulate_comparison(fits, summaries),
    }
    group_effects = {
        model: tabulate_group_effects(fit.design, fit.draws)
        for model, fit in fits.items()
        if fit.design.predictor.groups
    }
    if group_effects:
        estimates["groups"] = tables.stack_tables(group_effects)
    output_tables = _add_model_warnings(estimates, fits)
    output_tables |= _add_row_warnings(results, output_tables, partial_separations)

    output_tables["curves"] = effect_tables.curves
    bases = _tabulate_bases_by_model(results)
    if bases:
        output_tables["bases"] = tables.stack_tables(bases)
    output_tables["failed_checks"] = _tabulate_failed_checks(results, partial_separations)
    output_tables["priors"] = tables.tabulate_prior_formulas(fits)
    output_tables["r2_draws"] = r2_draws
    output_tables["checks"] = tabulate_predictive_checks(
        fits[results.reference_model], rngs[results.reference_model]
    )
    return output_tables


def _tabulate_r2(
    results: StudyResults, rngs: Mapping[str, np.random.Generator]
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Draw each model's R² statistics with its generator in `rngs`; return summaries and draws."""
    study = results.study
    truncated_sigma = study.figures.truncated_sigma
    draws_by_model = {}
    for model, rng in rngs.items():
        is_truncated = truncated_sigma is not None and truncated_sigma.model == model
        draws_by_model[model] = draw_r2_statistics(
            results.fits[model], study.statistics, truncated_sigma if is_truncated else None, rng
        )
    return tabulate_r2(draws_by_model)


def _tabulate_effects(
    results: StudyResults, separations: Mapping[str, Separation | None]
) -> _EffectTables:
    """Compute the effects of the models in `results`, given their `separations` by model.

    Models that share a design are evaluated together, so that each contrast is encoded once.
    """
    reference_model = results.reference_model
    contrasts_by_model: dict[str, pd.DataFrame] = {}
    for models in results.group_models_by_design():
        prepared = results.get_prepared_data(models[0])
        draws_by_model = {model: results.fits[model].draws for model in models}
        contrasts, eta_changes = effects.compute_effects(prepared, draws_by_model, separations)
        contrasts_by_model |= contrasts
        if reference_model in models:
            curves = compute_effect_curves(
                prepared, draws_by_model[reference_model], eta_changes[reference_model]
            )
    in_config_order = {model: contrasts_by_model[model] for model in results.priors}
    return _EffectTables(contrasts=tables.stack_tables(in_config_order), curves=curves)


def _tabulate_bases_by_model(results: StudyResults) -> dict[str, pd.DataFrame]:
    """Return the rows of bases.csv for each model in `results` that has basis columns."""
    bases_by_model = {}
    for model in results.priors:
        bases = tabulate_bases(list_bases(results.get_prepared_data(model)))
        if len(bases):
            bases_by_model[model] = bases
    return bases_by_model


def _tabulate_failed_checks(
    results: StudyResults, partial_separations: Mapping[str, Separation]
) -> pd.DataFrame:
    """Build failed_checks.csv from the fits in `results` and their `partial_separations`."""
    failures = {model: list(results.fits[model].metadata.failures) for model in results.priors}
    for model, separation in partial_separations.items():
        prepared = results.get_prepared_data(model)
        failures[model].append(record_partial_separation(prepared, separation))
    return tabulate_failures(failures)


def _add_model_warnings(
    estimates: Mapping[str, pd.DataFrame], fits: Mapping[str, FitResult]
) -> dict[str, pd.DataFrame]:
    """Give each table in `estimates` a column `warning` with the failures of its row's fit."""
    warnings = {model: format_warning(fit.metadata.failures) for model, fit in fits.items()}
    return {
        name: table.assign(warning=table["model"].map(warnings))
        for name, table in estimates.items()
    }


def _add_row_warnings(
    results: StudyResults,
    estimates: Mapping[str, pd.DataFrame],
    partial_separations: Mapping[str, Separation],
) -> dict[str, pd.DataFrame]:
    """Return the tables in `estimates` that have warnings on single rows, with those added.

    Such a warning marks an estimate that one of the `partial_separations` leaves unbounded, or an
    effect outside the observed range.
    """
    coefficients = estimates["coefficients"]
    is_unbounded = np.zeros(len(coefficients), bool)
    for model, separation in partial_separations.items():
        is_model = (coefficients["model"] == model).to_numpy()
        is_unbounded[is_model] = tables.find_unbounded_rows(
            coefficients[is_model], results.get_design(model), separation
        )

    contrasts = estimates["effects"]
    is_separated = contrasts["is_separated"] & contrasts["model"].isin(partial_separations)
    contrasts = _append_warning(contrasts, is_separated, Check.SEPARATION)
    contrasts = _append_warning(contrasts, contrasts["is_unsupported"], OUTSIDE_RANGE_WARNING)

    diagnostics = estimates["diagnostics"]
    has_separation = diagnostics["model"].isin(partial_separations)
    return {
        "coefficients": _append_warning(coefficients, is_unbounded, Check.SEPARATION),
        "effects": contrasts[["model", *effects.EFFECT_COLUMNS, "warning", "step"]],
        "diagnostics": _append_warning(diagnostics, has_separation, Check.SEPARATION),
    }


def _append_warning(
    table: pd.DataFrame, is_flagged: Array | pd.Series, warning: str
) -> pd.DataFrame:
    """Append `warning` to the column `warning` of `table`, in the rows where `is_flagged`."""
    if not is_flagged.any():
        return table
    extended_warnings = [
        WARNING_SEPARATOR.join(filter(None, [existing, warning])) for existing in table["warning"]
    ]
    return table.assign(warning=np.where(is_flagged, extended_warnings, table["warning"]))
