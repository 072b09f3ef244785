"""The table of each fit's diagnostics for sampling, leave-one-out and the family."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from r2flow.cross_validation.refit_sets import has_high_pareto_k
from r2flow.evaluation.family_checks import compute_family_diagnostics
from r2flow.evaluation.separation import Separation
from r2flow.fitting.result import FitResult
from r2flow.records.data_summary import DataSummary
from r2flow.records.methods import LooMethod, ValidationScheme
from r2flow.records.notes.family import FamilyReason

# Refits count as K-fold cross-validation only if they hold out more than one row in this many.
K_FOLD_ROW_DIVISOR = 5


def get_loo_method(fit: FitResult) -> LooMethod:
    """Return the method by which the leave-one-out scores of `fit` were computed.

    It is K-fold if the refits together hold out over a fifth of the rows, and one of them holds
    out several clusters or several distinct rows.
    """
    if not fit.refits:
        return LooMethod.PSIS
    design = fit.design
    if design.splitter.held_out_cluster_codes is not None:
        row_codes = design.splitter.held_out_cluster_codes
    elif design.splitter.duplicate_codes is not None:
        row_codes = design.splitter.duplicate_codes
    else:
        row_codes = np.arange(design.row_count)

    held_out_sets = [refit.held_out_rows for refit in fit.refits if not refit.inverse_temperature]
    has_mixed_set = any(np.ptp(row_codes[rows]) for rows in held_out_sets)
    held_out_count = sum(len(rows) for rows in held_out_sets)
    if has_mixed_set and held_out_count > design.row_count / K_FOLD_ROW_DIVISOR:
        return LooMethod.K_FOLD
    return LooMethod.PSIS_WITH_REFITS


def tabulate_diagnostics(
    fits: Mapping[str, FitResult],
    summaries: Mapping[str, DataSummary],
    separations: Mapping[str, Separation | None],
    render_family_reason: Callable[[FamilyReason], str],
) -> pd.DataFrame:
    """Tabulate one row of diagnostics.csv for each model.

    Parameters
    ----------
    fits, summaries, separations
        By model name: the fit, the summary of its data, and its separation if it has one.
    render_family_reason
        Returns the text of the `family_reason` column.
    """
    rows = []
    for model, fit in fits.items():
        design = fit.design
        metadata = fit.metadata
        summary = summaries[model]
        rows.append(
            {
                "model": model,
                "n": design.row_count,
                "rows_dropped": summary.rows.dropped_count,
                "rows_imputed": summary.imputation.row_count,
                "divergences": metadata.convergence.divergences,
                "max_r_hat": metadata.convergence.max_r_hat,
                "min_ess_bulk": metadata.convergence.min_ess_bulk,
                **_summarize_loo(fit),
                "refit_divergences": metadata.refit_divergences,
                "sampler": metadata.method.label,
                "draws": len(fit.draws),
                "attempts": metadata.attempt_count,
                **_summarize_separation(fit, separations[model]),
                **compute_family_diagnostics(design, fit.draws),
                "family": design.family.name,
                "family_reason": render_family_reason(summary.family_reason),
                "converged": metadata.is_converged,
            }
        )
    return pd.DataFrame(rows)


def _summarize_loo(fit: FitResult) -> dict[str, Any]:
    """Return the columns for the leave-one-out of the rows of `fit`, and of any clusters."""
    columns = {
        "max_pareto_k": fit.loo["pareto_k"].max(),
        "high_pareto_k": int(has_high_pareto_k(fit.loo).sum()),
        "loo_method": get_loo_method(fit).value,
    }
    cluster_view = fit.validation_views.get(ValidationScheme.CLUSTERS)
    if cluster_view:
        cluster_codes = cluster_view.design.splitter.held_out_cluster_codes
        assert cluster_codes is not None
        high_k_clusters = np.unique(cluster_codes[has_high_pareto_k(cluster_view.loo)])
        columns["group_high_pareto_k"] = len(high_k_clusters)
        columns["group_loo_method"] = get_loo_method(cluster_view).value
    return columns


def _summarize_separation(fit: FitResult, separation: Separation | None) -> dict[str, bool]:
    """Return the column `separated`, or no column if the family of `fit` has no separation."""
    design = fit.design
    if design.family.get_sign_constraints(design.response.values) is None:
        return {}
    return {"separated": separation is not None}
