"""The detection of outliers that may be data-entry errors or missing-value codes.

The thresholds are heuristics that were chosen empirically.
"""

import re
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import stats

from r2flow.families.links import LogLink
from r2flow.formula.syntax import Node
from r2flow.formula.variables import Variables
from r2flow.model.design import Design
from r2flow.preprocessing.log_offsets import LOG_FUNCTIONS
from r2flow.preprocessing.model_terms import ModelTerms
from r2flow.records.notes.model import Outlier
from r2flow.utils.arrays import Array

SENTINELS = (-9999, -999, -99, 999, 9999, 99999)
# Other codes for a missing value: any negative number, 9, 98, 99.9, 888 and the like.
MISSING_CODE_PATTERN = re.compile(r"-.*|9+(\.9+)?|9+[5-8]|8{2,}|7{2,}|6{3,}")
COMPRESSING_FUNCTIONS = (*LOG_FUNCTIONS, "sqrt")
MAX_RECORDED_ROWS = 5  # of each outlier
MAX_OUTLIERS = 5  # distinct values in each tail

# No data-entry error is repeated in this many rows and in this share of the rows.
MIN_FREQUENT_COUNT = 3
MIN_FREQUENT_SHARE = 0.1
MAX_DOSE_LEVELS = 20  # a column with no more distinct values may hold an experiment's doses

# The inliers are the values with which a candidate is compared.
MIN_INLIER_COUNT = 8
MIN_INLIER_SHARE = 0.9
MAX_TRIMMED_PERCENT = 10  # of the distinct values, which are ignored in the opposite tail
# A sentinel must lie this many sds above the inliers' mean.
SENTINEL_SD_THRESHOLD = 6
# Above this skewness, a candidate must exceed the largest inlier by a factor: at least
# `MIN_TAIL_RATIO`, and at least `TAIL_LOG_SD_THRESHOLD` sds on the log scale.
LONG_TAIL_SKEWNESS = 1
MIN_TAIL_RATIO = 5
TAIL_LOG_SD_THRESHOLD = 2
# Otherwise it must exceed it by `SD_THRESHOLD + SMALL_SAMPLE_CORRECTION / inlier_count` sds.
SD_THRESHOLD = 5
SMALL_SAMPLE_CORRECTION = 60


def describe_table_outliers(model: ModelTerms, is_used: Array, design: Design) -> list[Outlier]:
    """Return a note for each outlier in the stored numeric columns of `model`.

    `is_used` is the mask of the table's rows from which `design` was built.
    """
    variables = model.variables
    expressions_by_column = defaultdict(list)
    for node in model.required_expressions:
        for name in variables.list_source_columns(node.column_names):
            expressions_by_column[name].append(node)

    notes = []
    for name in model.stored_columns:
        column = variables.table.get_column(name).values
        if column.dtype == "category":
            continue
        outliers = _find_outliers(column.to_numpy()[is_used])
        if not outliers:
            continue
        is_outlier = np.zeros(design.row_count, bool)  # on the scale of any use of the column
        for node in expressions_by_column[name]:
            is_outlier |= _mark_outliers_on_model_scale(model, is_used, design, node)
        notes += _describe_outliers(column[is_used], outliers, is_outlier)
    return notes


def _mark_outliers_on_model_scale(
    model: ModelTerms, is_used: Array, design: Design, node: Node
) -> Array:
    """Return the mask of the rows of `design` that are outliers of `node` as `model` uses it.

    `is_used` selects those rows from the table. If the model does not use the expression on a
    compressed scale, such as the logarithm, all rows are marked.
    """
    predictor = design.predictor
    variables = model.variables
    family = design.family
    is_outcome = node == model.formula.response
    if is_outcome and isinstance(family.link, LogLink) and model.formula.offsets:
        values = design.response.values * np.exp(
            predictor.offset.min() - predictor.offset
        )  # the rates
    elif is_outcome and not np.array_equal(
        family.transform_response(design.response.values), design.response.values
    ):
        values = family.transform_response(design.response.values) - predictor.offset
    elif (
        _has_compressing_call(variables, node)
        and not variables.evaluate_without_fitting(node).is_category
    ):
        values = variables.evaluate_without_fitting(node).data[is_used]
    else:
        return np.ones(design.row_count, bool)
    return np.isin(values, _find_outliers(values))


def _has_compressing_call(variables: Variables, node: Node) -> bool:
    """Return whether `node`, or a derived column of `variables` in it, takes a log or a root."""
    derived_expressions = [
        variables.get_derived_column(name).expression
        for name in variables.list_source_columns(node.column_names)
        if name in variables.derived_expressions
    ]
    return any(
        subexpression.kind == "call" and subexpression.value in COMPRESSING_FUNCTIONS
        for expression in (node, *derived_expressions)
        for subexpression in expression.iter_nodes()
    )


def _describe_outliers(
    column: pd.Series, outliers: Sequence[float], is_outlier: Array
) -> list[Outlier]:
    """Return a note for each of the `outliers` of `column` that is probably an error.

    Such a value resembles a missing-value code, or is rare and has a row in the mask `is_outlier`.
    """
    notes = []
    for value in outliers:
        has_value = (column == value).to_numpy()
        is_rare_outlier = is_outlier[has_value].any() and not _is_frequent(column, value)
        if not (is_rare_outlier or MISSING_CODE_PATTERN.fullmatch(f"{value:.7g}")):
            continue
        row_numbers = column.index[has_value]
        note = Outlier(
            column=str(column.name),
            value=value,
            row_count=len(row_numbers),
            first_rows=tuple(row_numbers[:MAX_RECORDED_ROWS].tolist()),
        )
        notes.append(note)
    return notes


def _is_frequent(column: pd.Series, value: float) -> bool:
    """Return whether `value` occurs in `column` too often to be a data-entry error."""
    counts = column.value_counts()
    if counts[value] < MIN_FREQUENT_COUNT:
        return False
    is_dose_level = len(counts) <= MAX_DOSE_LEVELS and 2 * counts[value] >= counts.mean()
    return bool(is_dose_level or counts[value] >= MIN_FREQUENT_SHARE * counts.sum())


def _find_outliers(values: Array) -> list[float]:
    """Return the distinct outliers in both tails of the finite `values`."""
    sorted_values = np.sort(values[np.isfinite(values)])
    upper_outliers = _find_upper_outliers(sorted_values, sign=1)
    lower_outliers = _find_upper_outliers(-sorted_values[::-1], sign=-1)
    return [*upper_outliers, *lower_outliers]


def _find_upper_outliers(sorted_values: Array, sign: int) -> list[float]:
    """Return the largest distinct `sorted_values`, if they are far above all others.

    Unless the smallest of them is a sentinel, its distance from the others must exceed their range.
    Multiplying by `sign` converts `sorted_values` to the column's values, which are returned.
    """
    distinct_values = sorted_values[np.diff(sorted_values, append=np.inf) > 0]
    for outlier_count in range(min(MAX_OUTLIERS, len(distinct_values) - 2), 0, -1):
        candidate = distinct_values[-outlier_count]
        is_sentinel = sign * candidate in SENTINELS
        inliers = sorted_values[: np.searchsorted(sorted_values, candidate)]
        # The range is trimmed, so that outliers in the opposite tail do not mask these.
        distinct_inlier_count = len(distinct_values) - outlier_count
        trimmed_count = min(MAX_OUTLIERS, distinct_inlier_count * MAX_TRIMMED_PERCENT // 100)
        inlier_range = inliers[-1] - distinct_values[trimmed_count]
        if candidate - inliers[-1] <= inlier_range and not is_sentinel:
            continue

        inliers = inliers[inliers >= inliers[-1] - inlier_range]
        # One value, such as a missing-value code, may fill up to half of the rows.
        is_single_minority_value = outlier_count == 1 and len(inliers) > len(sorted_values) / 2
        has_enough_share = len(inliers) >= MIN_INLIER_SHARE * len(sorted_values)
        if len(inliers) < MIN_INLIER_COUNT or not (is_single_minority_value or has_enough_share):
            continue
        if _is_far_above(candidate, inliers, is_sentinel):
            return (sign * distinct_values[-outlier_count:]).tolist()
    return []


def _is_far_above(candidate: float, inliers: Array, is_sentinel: bool) -> bool:
    """Return whether `candidate` is implausibly far above the sorted `inliers`.

    A smaller distance suffices if `is_sentinel` is true.
    """
    if is_sentinel:
        return candidate - inliers.mean() > SENTINEL_SD_THRESHOLD * inliers.std()
    if inliers[0] >= 0 and stats.skew(inliers) > LONG_TAIL_SKEWNESS and len(np.unique(inliers)) > 2:
        # In a long tail, the spacings grow with the values.
        log_sd = np.log(inliers[inliers > 0]).std()
        return candidate > inliers[-1] * max(MIN_TAIL_RATIO, np.exp(TAIL_LOG_SD_THRESHOLD * log_sd))
    sd_threshold = SD_THRESHOLD + SMALL_SAMPLE_CORRECTION / len(inliers)
    return candidate - inliers[-1] > sd_threshold * inliers.std()
