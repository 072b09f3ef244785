"""Performance metrics of point predictions, with 95% confidence intervals.

An interval describes the variation between samples of scored rows, with the fit held fixed. In
every function, `y` holds the outcomes, `predicted` their expected values and `weights` any
frequency weights, each with the shape `(row_count,)`.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special, stats

from r2flow.approximation.glm_newton import compute_hessians, fit_glms
from r2flow.evaluation.summaries import UPPER_QUANTILE
from r2flow.families import get_family
from r2flow.families.base import Family
from r2flow.families.divergence import GlmFamily
from r2flow.families.response import Support
from r2flow.utils.arrays import Array

CRITICAL_Z = 1.959964  # the 97.5% quantile of the standard normal distribution
# Multiplied by a standard error, these are the offsets of the value and the interval's two ends.
INTERVAL_OFFSETS = np.array([0, -CRITICAL_Z, CRITICAL_Z])
BINARY_METRICS = ("auc", "brier", "calibration_slope", "r2", "rmse")
NUMERIC_METRICS = ("r2", "rmse", "coverage")
MIN_PROBABILITY = 1e-12  # it keeps the predicted log odds finite
CALIBRATION_RIDGE = 1e-9  # it keeps the Hessian of the calibration regression invertible
MAX_JACKKNIFE_BLOCK_COUNT = 50  # it bounds the cost; more clusters are left out several at a time


class Estimate(NamedTuple):
    """A metric's value and the ends of its confidence interval. What is undefined is NaN."""

    value: float
    lower: float
    upper: float


UNDEFINED_ESTIMATE = Estimate(np.nan, np.nan, np.nan)


def compute_mse(y: Array, predicted: Array, weights: Array | None = None) -> Estimate:
    """Compute the mean squared error of `predicted`, which for a binary `y` is the Brier score.

    The interval is from the delta method on the log scale.
    """
    squared_errors = np.square(y - predicted)
    log_standard_error = _compute_standard_error(_linearize_log_mean(squared_errors, weights))
    mse = np.average(squared_errors, weights=weights)
    return Estimate._make(mse * np.exp(INTERVAL_OFFSETS * log_standard_error))


def compute_rmse(y: Array, predicted: Array, weights: Array | None = None) -> Estimate:
    """Compute the root mean squared error of `predicted` for `y`, from `compute_mse`."""
    return Estimate._make(np.sqrt(compute_mse(y, predicted, weights)))


def compute_r2(y: Array, predicted: Array, weights: Array | None = None) -> Estimate:
    """Compute 1 − MSE/Var(y), which unlike LOO-R² penalizes a constant bias of `predicted`.

    The interval is from the delta method for log(1 − R²). The estimate is undefined if `y` is
    constant or predicted exactly.
    """
    squared_errors = np.square(y - predicted)
    squared_deviations = np.square(y - np.average(y, weights=weights))
    if not (squared_deviations.any() and squared_errors.any()):
        return UNDEFINED_ESTIMATE
    log_mse_terms = _linearize_log_mean(squared_errors, weights)
    log_variance_terms = _linearize_log_mean(squared_deviations, weights)
    log_standard_error = _compute_standard_error(log_mse_terms - log_variance_terms)
    mse = np.average(squared_errors, weights=weights)
    variance = np.average(squared_deviations, weights=weights)
    # The upper end for the unexplained share is the lower end for R².
    return Estimate._make(1 - mse / variance * np.exp(-INTERVAL_OFFSETS * log_standard_error))


def compute_auc(y: Array, predicted: Array) -> Estimate:
    """Compute the area under the ROC curve of `predicted` for the binary `y`.

    The interval uses the variance of DeLong, DeLong and Clarke-Pearson (1988) on the logit scale.
    It is undefined for an area of 0 or 1, and so is the area with fewer than two rows of a class.
    """
    is_event = y == 1
    if min(is_event.sum(), (~is_event).sum()) < 2:
        return UNDEFINED_ESTIMATE
    ranks = stats.rankdata(predicted)
    event_placements = _compute_placements(predicted, ranks, is_event)
    nonevent_placements = _compute_placements(predicted, ranks, ~is_event)
    auc = event_placements.mean()
    if auc in (0, 1):
        return Estimate(auc, np.nan, np.nan)
    standard_error = np.hypot(
        _compute_standard_error(event_placements), _compute_standard_error(nonevent_placements)
    )
    logit_standard_error = standard_error / (auc * (1 - auc))
    logits = special.logit(auc) + INTERVAL_OFFSETS * logit_standard_error
    return Estimate._make(special.expit(logits))


def compute_calibration_slope(y: Array, predicted: Array) -> Estimate:
    """Compute the slope of the logistic regression of `y` on the log odds of `predicted`.

    A slope below 1 means that the predictions are too extreme. The interval is Wald's. The
    estimate is undefined if a class is absent, or if the predictions separate the classes.
    """
    log_odds = special.logit(np.clip(predicted, MIN_PROBABILITY, 1 - MIN_PROBABILITY))
    event_log_odds = log_odds[y == 1]
    nonevent_log_odds = log_odds[y == 0]
    if not (len(event_log_odds) and len(nonevent_log_odds)):
        return UNDEFINED_ESTIMATE
    if (
        event_log_odds.min() >= nonevent_log_odds.max()
        or event_log_odds.max() <= nonevent_log_odds.min()
    ):
        return UNDEFINED_ESTIMATE

    family = get_family("bernoulli")
    assert isinstance(family, GlmFamily)
    matrix = np.column_stack([np.ones(len(y)), log_odds])
    offset = np.zeros(len(y))
    start = np.zeros((1, 2))
    coefficients = fit_glms(family, matrix[None], offset, y[None], start, CALIBRATION_RIDGE)[0][0]
    hessian = compute_hessians(family, matrix, matrix @ coefficients, CALIBRATION_RIDGE)
    standard_error = np.sqrt(np.linalg.inv(hessian)[1, 1])
    return Estimate._make(coefficients[1] + INTERVAL_OFFSETS * standard_error)


def compute_coverage(is_covered: pd.Series) -> Estimate:
    """Compute the share of ones in the nonempty `is_covered`, with Wilson's interval."""
    test = stats.binomtest(int(is_covered.sum()), len(is_covered))
    lower, upper = test.proportion_ci(method="wilson")
    return Estimate(is_covered.mean(), lower, upper)


# The keys of both mappings are the names in `Family.metrics` and in performance.csv. The metric
# `coverage` has no entry in the first, because it scores intervals instead of point predictions.
POINT_METRICS: dict[str, Callable[..., Estimate]] = {
    "r2": compute_r2,
    "rmse": compute_rmse,
    "auc": compute_auc,
    "brier": compute_mse,
    "calibration_slope": compute_calibration_slope,
}
METRIC_BOUNDS = {
    "r2": (-np.inf, 1),
    "rmse": (0, np.inf),
    "auc": (0, 1),
    "brier": (0, 1),
    "calibration_slope": (-np.inf, np.inf),
    "coverage": (0, 1),
}


def tabulate_metrics(family: Family, predictions: pd.DataFrame) -> pd.DataFrame:
    """Tabulate the metrics of `family` for one set of predictions.

    Parameters
    ----------
    family
        The model's family, which names the metrics.
    predictions
        One row for each prediction, with these columns:

        - `y` and `mean`: the outcome and its expected value. A row that lacks either is omitted.
        - `covered`: 1 if the 95% predictive interval contains y, 0 if not, and NaN if unchecked.
        - `trials`, for a binomial outcome: the row's weight. The coverage is not weighted, because
          a row has only one interval.
        - `unit`, optionally: the row's cluster. The intervals then allow for dependence within
          clusters.

    Returns
    -------
    DataFrame
        One row for each `metric`, with its `value`, `lower` and `upper`, the number of `rows` that
        it scores, and the number of rows omitted as `left_out`.
    """
    required_columns = ["y", "mean", "trials"] if family.takes_trials else ["y", "mean"]
    complete_rows = predictions.dropna(subset=required_columns)
    table = _tabulate_independent_metrics(family, complete_rows)
    if "unit" in complete_rows and complete_rows["unit"].nunique() > 1:
        table[["lower", "upper"]] = _compute_jackknife_intervals(family, complete_rows, table)
    return table.assign(left_out=len(predictions) - len(complete_rows))


def _tabulate_independent_metrics(family: Family, predictions: pd.DataFrame) -> pd.DataFrame:
    """Tabulate the metrics of `family` for complete `predictions`, as if rows were independent."""
    y = predictions["y"].to_numpy()
    predicted = predictions["mean"].to_numpy()
    is_covered = predictions["covered"].dropna()
    rows = []
    for metric in BINARY_METRICS if family.support is Support.BINARY else NUMERIC_METRICS:
        row_count = len(y)
        if metric == "coverage" and len(is_covered):
            estimate = compute_coverage(is_covered)
            row_count = len(is_covered)
        elif metric == "coverage" or row_count < 2:
            estimate = UNDEFINED_ESTIMATE
        elif family.takes_trials:
            estimate = POINT_METRICS[metric](y, predicted, predictions["trials"].to_numpy(float))
        else:
            estimate = POINT_METRICS[metric](y, predicted)
        rows.append((metric, estimate.value, estimate.lower, estimate.upper, row_count))
    return pd.DataFrame(rows, columns=["metric", "value", "lower", "upper", "rows"])


def _compute_jackknife_intervals(
    family: Family, predictions: pd.DataFrame, table: pd.DataFrame
) -> Array:
    """Compute intervals around the values in `table` by a jackknife over clusters.

    `table` holds the metrics of `family` for all `predictions`. The result has the shape
    `(metric_count, 2)`, and is clipped to `METRIC_BOUNDS`.
    """
    cluster_codes, _ = pd.factorize(predictions["unit"], sort=True)
    block_codes = cluster_codes % MAX_JACKKNIFE_BLOCK_COUNT
    block_count = block_codes.max() + 1
    replicates = np.array(
        [
            _tabulate_independent_metrics(family, predictions[block_codes != block])["value"]
            for block in range(block_count)
        ]
    )
    critical_t = stats.t.ppf(UPPER_QUANTILE, block_count - 1)
    half_widths = critical_t * np.sqrt(block_count - 1) * replicates.std(axis=0)
    intervals = table[["value"]].to_numpy() + np.outer(half_widths, [-1, 1])
    bounds = np.array([METRIC_BOUNDS[metric] for metric in table["metric"]])
    return np.clip(intervals, bounds[:, :1], bounds[:, 1:])


def _compute_standard_error(values: Array) -> float:
    """Compute the standard error of the mean of the independent `values`."""
    return float(values.std(ddof=1) / np.sqrt(len(values)))


def _linearize_log_mean(values: Array, weights: Array | None) -> Array:
    """Compute each row's term in the first-order expansion of the log of the mean of `values`."""
    mean = np.average(values, weights=weights)
    relative_deviations = (values - mean) / (mean or 1)
    if weights is None:
        return relative_deviations
    return relative_deviations * weights / weights.mean()


def _compute_placements(predicted: Array, ranks: Array, is_in_class: Array) -> Array:
    """Compute for each row of a class the share of the other class with a lower prediction.

    `ranks` are those of all `predicted`, and `is_in_class` marks the class. A tie counts as half.
    """
    ranks_within_class = stats.rankdata(predicted[is_in_class])
    return (ranks[is_in_class] - ranks_within_class) / (~is_in_class).sum()
