"""The checks of a fit and its data. docs/methods.md lists them with their thresholds."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from r2flow.evaluation.family_checks import (
    check_event_count,
    compute_family_diagnostics,
    is_event_indicator,
    iter_family_failures,
    suggest_alternative_family,
)
from r2flow.evaluation.predictive_checks import compute_loo_pit, draw_randomized_pit
from r2flow.evaluation.separation import Separation, find_separation
from r2flow.evaluation.separation_records import record_complete_separation
from r2flow.fitting.result import FitResult
from r2flow.formula.syntax import parse_formula
from r2flow.model.design import Design
from r2flow.numerics.moments import compute_variance
from r2flow.records.checks import (
    Check,
    CheckFailure,
    DuplicateRows,
    ExtremePredictions,
    IgnoredCluster,
    ManyRowsDropped,
    Miscalibration,
    MostlyImputed,
    OutlierFound,
)
from r2flow.records.data_summary import DataSummary

# LOO-PIT fails if its Kolmogorov-Smirnov distance from the uniform distribution is both large and
# significant. The second condition keeps the sampling noise of a short table from failing.
MAX_PIT_KS_DISTANCE = 0.1
PIT_SIGNIFICANCE_LEVEL = 0.001
ROWS_PER_EXTREME_PREDICTION = 50  # the worst 2% of the predictions are the candidates
MAX_IMPUTED_SHARE = 0.5  # of a column's values
MAX_DROPPED_SHARE = 0.2  # of the table's rows


def find_fit_separation(fit: FitResult) -> Separation | None:
    """Find the separation in the design of `fit`, given whether its prior is a shrinkage prior."""
    return find_separation(fit.design, fit.draws, is_shrunk=fit.prior_spec.exempts_unshrunk_terms)


def list_applied_checks(
    design: Design, summary: DataSummary, diagnostics: Mapping[Any, Any]
) -> list[Check]:
    """List the checks that apply to the model of `design` and `summary`.

    `diagnostics` is the model's row of diagnostics.csv, where a statistic that does not apply is
    absent or NaN.
    """
    family = design.family
    has_predictive_checks = not is_event_indicator(design)
    right_hand_side = parse_formula(summary.formula)[2]
    has_dot = any(node.kind == "dot" for node in right_hand_side.iter_nodes())
    is_applied = {
        Check.NOT_CONVERGED: True,
        Check.TOO_FEW_EVENTS: family.is_discrete,
        Check.SEPARATION: pd.notna(diagnostics.get("separated")),
        Check.OVERDISPERSION: pd.notna(diagnostics.get("dispersion")),
        Check.SKEWED_RESIDUALS: pd.notna(diagnostics.get("skew")),
        Check.MISCALIBRATION: has_predictive_checks,
        Check.EXTREME_PREDICTIONS: has_predictive_checks,
        Check.OUTLIERS: True,
        Check.DUPLICATE_ROWS: True,
        Check.MANY_ROWS_DROPPED: True,
        Check.IGNORED_CLUSTERS: has_dot,
    }
    return [check for check in is_applied if is_applied[check]]


def find_failed_checks(
    fit: FitResult, summary: DataSummary, rng: np.random.Generator
) -> Iterator[CheckFailure]:
    """Yield a record for each failed check of `fit` and its data `summary`.

    These failures concern the whole model. A separation of only some rows concerns single
    estimates, so the evaluation stage reports it. `rng` randomizes the LOO-PIT.
    """
    design = fit.design
    event_count_failure = check_event_count(design)
    if event_count_failure:
        yield event_count_failure
    else:
        yield from _check_complete_separation(fit)
    yield from _check_columns(design, summary)
    yield from _check_distribution(fit, rng)
    if not event_count_failure:
        yield from _check_extreme_predictions(fit)
    yield from _check_duplicate_rows(design, summary)
    yield from _check_dropped_rows(design, summary)


def _check_complete_separation(fit: FitResult) -> Iterator[CheckFailure]:
    """Yield a failure if the predictors of `fit` separate the outcomes of all rows."""
    separation = find_fit_separation(fit)
    if separation and separation.is_complete:
        yield record_complete_separation(fit.design, separation)


def _check_columns(design: Design, summary: DataSummary) -> Iterator[CheckFailure]:
    """Yield a failure for each outlier, mostly imputed column and ignored cluster in `summary`."""
    for outlier in summary.outliers:
        yield OutlierFound(note=outlier)
    for column, imputed_count in summary.imputation.counts_by_column.items():
        imputed_share = imputed_count / design.row_count
        if imputed_share > MAX_IMPUTED_SHARE:
            yield MostlyImputed(column=column, share=imputed_share)
    for cluster in summary.ignored_clusters:
        yield IgnoredCluster(note=cluster)


def _check_distribution(fit: FitResult, rng: np.random.Generator) -> Iterator[CheckFailure]:
    """Yield the family's failed checks for `fit` or, if there are none, a nonuniform LOO-PIT."""
    design = fit.design
    family = design.family
    diagnostics = compute_family_diagnostics(design, fit.draws)
    failures = list(iter_family_failures(design, diagnostics))
    yield from failures
    if failures or design.splitter.duplicate_codes is not None or is_event_indicator(design):
        return

    pit = draw_randomized_pit(compute_loo_pit(fit), rng)
    ks_test = stats.kstest(pit, "uniform")
    if ks_test.statistic > MAX_PIT_KS_DISTANCE and ks_test.pvalue < PIT_SIGNIFICANCE_LEVEL:
        alternative = suggest_alternative_family(design, diagnostics)
        yield Miscalibration(
            family=family.name, alternative=alternative, response=design.response.name
        )


def _check_extreme_predictions(fit: FitResult) -> Iterator[CheckFailure]:
    """Yield a failure if the worst leave-one-out predictions of `fit` dominate its squared error.

    They must account for over half of that error, and for more than the outcome's total sum of
    squares, so that they alone make LOO-R² negative.
    """
    design = fit.design
    if is_event_indicator(design):
        return
    trials = np.ones(design.row_count) if design.response.trials is None else design.response.trials
    squared_errors = np.sort(trials * np.square(design.response.values - fit.loo["mean"]))
    total_sum_of_squares = trials.sum() * compute_variance(
        design.response.values, design.response.trials
    )
    extreme_count = 1 + design.row_count // ROWS_PER_EXTREME_PREDICTION
    extreme_error = squared_errors[-extreme_count:].sum()
    if extreme_error > max(squared_errors.sum() / 2, total_sum_of_squares):
        yield ExtremePredictions(row_count=extreme_count)


def _check_duplicate_rows(design: Design, summary: DataSummary) -> Iterator[CheckFailure]:
    """Yield a failure if `summary` records excluded duplicate rows, or `design` contains any."""
    if summary.rows.duplicate_count:
        yield DuplicateRows(
            duplicate_count=summary.rows.duplicate_count,
            distinct_count=design.row_count,
            is_excluded=True,
        )
    elif design.splitter.duplicate_codes is not None:
        distinct_count = len(np.unique(design.splitter.duplicate_codes))
        yield DuplicateRows(
            duplicate_count=design.row_count - distinct_count,
            distinct_count=distinct_count,
            is_excluded=False,
        )


def _check_dropped_rows(design: Design, summary: DataSummary) -> Iterator[CheckFailure]:
    """Yield a failure if `summary` records that over `MAX_DROPPED_SHARE` of rows were dropped."""
    dropped_count = summary.rows.dropped_count
    dropped_share = dropped_count / (dropped_count + design.row_count)
    if dropped_share > MAX_DROPPED_SHARE:
        first_column = next(iter(summary.rows.missing_counts))
        yield ManyRowsDropped(row_count=dropped_count, share=dropped_share, column=first_column)
