"""Model comparison by the leave-one-out expected log predictive density (elpd).

References
----------
Vehtari, Gelman and Gabry (2017). Practical Bayesian model evaluation using leave-one-out
cross-validation and WAIC.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from r2flow.cross_validation.scores import sum_with_standard_error
from r2flow.evaluation.diagnostics import get_loo_method
from r2flow.fitting.result import FitResult
from r2flow.model.design import Design
from r2flow.records.data_summary import DataSummary


class _ComparisonRow(NamedTuple):
    """One model's row of comparison.csv, whose columns are these fields."""

    model: str
    elpd_loo: float
    se: float
    elpd_diff: float
    diff_se: float
    compared_with: str
    loo_method: str
    leave_out: str


def tabulate_comparison(
    fits: Mapping[str, FitResult], summaries: Mapping[str, DataSummary]
) -> pd.DataFrame:
    """Compare each model's elpd with the highest among the models that are comparable to it.

    `fits` and their data `summaries` are keyed by model name. Models are comparable if they have
    the same outcome on the same rows. A density is never compared with a probability, nor the
    prediction of a new row with that of a new cluster.
    """
    views = {model: fit.validation_view for model, fit in fits.items()}
    rows = []
    for model, view in views.items():
        comparable_models = [
            other
            for other, other_view in views.items()
            if summaries[other].rows.mask_checksum == summaries[model].rows.mask_checksum
            and _has_same_prediction_task(other_view.design, view.design)
        ]
        best_model = max(comparable_models, key=lambda other: views[other].loo["elpd"].sum())

        cluster_codes = view.design.splitter.held_out_cluster_codes
        differences = view.loo["elpd"] - views[best_model].loo["elpd"]
        elpd, elpd_error = sum_with_standard_error(view.loo["elpd"], cluster_codes)
        difference, difference_error = sum_with_standard_error(differences, cluster_codes)
        rows.append(
            _ComparisonRow(
                model=model,
                elpd_loo=elpd,
                se=elpd_error,
                elpd_diff=difference,
                diff_se=difference_error,
                compared_with=best_model,
                loo_method=get_loo_method(view).value,
                leave_out=_get_validation_unit(view.design),
            )
        )
    return pd.DataFrame(rows, columns=list(_ComparisonRow._fields))


def _has_same_prediction_task(design: Design, other_design: Design) -> bool:
    """Return whether `design` and `other_design` score the same outcome in the same way."""
    return (
        design.family.is_discrete == other_design.family.is_discrete
        and np.array_equal(design.response.values, other_design.response.values)
        and _get_validation_unit(design) == _get_validation_unit(other_design)
    )


def _get_validation_unit(design: Design) -> str:
    """Return the name of the clusters that the validation of `design` leaves out, or `rows`."""
    clusters = design.splitter.clusters
    return clusters.name if clusters and clusters.is_validation_unit else "rows"
