"""The stage that scores predictions of left-out rows, and of new rows that have an outcome."""

from collections.abc import Mapping
from typing import NamedTuple

import pandas as pd

from r2flow.evaluation.metrics import tabulate_metrics
from r2flow.evaluation.predictive_checks import compute_loo_pit, mark_covered_rows
from r2flow.records.methods import ValidationScheme
from r2flow.reporting.check_text import format_warning
from r2flow.study.results import StudyResults

MAX_PLOTTED_ROWS = 20_000  # of one evaluation set, for the ROC and calibration figures


class _EvaluationSet(NamedTuple):
    """A set of predictions, identified by its values in two columns of performance.csv."""

    data: str  # "loo", "loo_group" or "new"
    source: str  # "reference" or "selected"


def score_predictions(results: StudyResults) -> dict[str, pd.DataFrame]:
    """Score the reference and the selected model of `results` on each evaluation set.

    Return the tables "performance", with the metrics, and "scored", with the outcomes and
    predictions that the figures plot.
    """
    fit = results.fits[results.reference_model]
    design = fit.design
    rows_by_set = _collect_left_out_rows(results) | _collect_new_rows(results)
    metrics = {key: tabulate_metrics(design.family, rows) for key, rows in rows_by_set.items()}
    plotted_rows = {key: _thin_for_plotting(rows) for key, rows in rows_by_set.items()}
    return {
        "performance": _stack_sets(metrics).assign(warning=format_warning(fit.metadata.failures)),
        "scored": _stack_sets(plotted_rows),
    }


def _collect_left_out_rows(results: StudyResults) -> dict[_EvaluationSet, pd.DataFrame]:
    """Return the cross-validated predictions in `results`, as `tabulate_metrics` takes them."""
    fit = results.fits[results.reference_model]
    design = fit.design
    rows_by_set = {}
    for scheme, view in fit.validation_views.items():
        is_covered = mark_covered_rows(design.row_count, *compute_loo_pit(view))
        rows_by_set[_EvaluationSet(scheme.value, "reference")] = pd.DataFrame(
            {"y": design.response.values, "mean": view.loo["mean"], "covered": is_covered}
        )
    if "validated" in results.study.selection_methods:
        selected_set = _EvaluationSet(design.splitter.validation_scheme.value, "selected")
        rows_by_set[selected_set] = results.tables["selection/scored"]

    for key, rows in rows_by_set.items():
        if design.response.trials is not None:
            rows = rows.assign(trials=design.response.trials)
        if design.splitter.clusters and key.data == ValidationScheme.CLUSTERS:
            rows = rows.assign(unit=design.splitter.clusters.codes)
        rows_by_set[key] = rows
    return rows_by_set


def _collect_new_rows(results: StudyResults) -> dict[_EvaluationSet, pd.DataFrame]:
    """Return the predictions in `results` of new rows with an outcome; there may be none."""
    scored_rows = results.tables.get("new_scored")
    if scored_rows is None:
        return {}
    return {
        _EvaluationSet("new", str(source)): rows
        for source, rows in scored_rows.groupby("source", sort=False)
    }


def _thin_for_plotting(rows: pd.DataFrame) -> pd.DataFrame:
    """Return the outcome and prediction of at most `MAX_PLOTTED_ROWS` evenly spaced `rows`."""
    stride = 1 + len(rows) // MAX_PLOTTED_ROWS
    return rows[["y", "mean"]].dropna().iloc[::stride]


def _stack_sets(tables: Mapping[_EvaluationSet, pd.DataFrame]) -> pd.DataFrame:
    """Concatenate `tables`, with their keys in the leading columns `data` and `source`."""
    key_columns = ["data", "source"]
    return pd.concat(tables, names=key_columns).reset_index(key_columns).reset_index(drop=True)
