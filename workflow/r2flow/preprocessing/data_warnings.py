"""Diagnostics of a design's dropped rows and duplicate columns, for the report."""

import numpy as np
import pandas as pd

from r2flow.model.design import Design
from r2flow.records.data_summary import DroppedRowComparison
from r2flow.records.notes.columns import DuplicateColumn
from r2flow.utils.arrays import Array

MAX_COMPARED_LEVELS = 10  # of each categorical column
DUPLICATE_TOLERANCE = 1e-9  # of two columns' random projections, and of their correlation


def compare_dropped_rows(
    frame: pd.DataFrame, is_eligible: Array, is_used: Array
) -> list[DroppedRowComparison]:
    """Compare each column of `frame` between the used rows and those dropped as incomplete.

    `is_eligible` and `is_used` are masks over `frame`. A number is compared by its mean, and a
    category by the shares of its levels. The largest standardised difference comes first.
    """
    is_dropped = ~is_used[is_eligible]
    if not is_dropped.any():
        return []
    comparisons = []
    for name, column in frame[is_eligible].items():
        for level, values in _encode_for_comparison(column).items():
            dropped_mean = values[is_dropped].mean()
            kept_mean = values[~is_dropped].mean()
            sd = values.std()
            if values[is_dropped].count() and sd > 0:
                comparison = DroppedRowComparison(
                    column=str(name),
                    level=level,
                    kept_mean=float(kept_mean),
                    dropped_mean=float(dropped_mean),
                    standardized_difference=float((dropped_mean - kept_mean) / sd),
                )
                comparisons.append(comparison)
    return sorted(comparisons, key=lambda comparison: -abs(comparison.standardized_difference))


def find_duplicate_columns(design: Design) -> list[DuplicateColumn]:
    """Return a note for each column of `design` that equals another up to scale and location.

    Equal standardised columns have equal absolute projections on a random vector, so only
    neighbours in the order of those projections need to be compared.
    """
    predictor = design.predictor
    # The R factor has the same cross-products as all rows.
    matrix = predictor.scaling.invert_column_transform(design.r_factor[:, :-1])
    projections = np.abs(np.random.default_rng(0).standard_normal(len(matrix)) @ matrix)
    sorted_columns = 1 + np.argsort(projections[1:])  # without the intercept
    min_cross_product = (design.row_count - 1) * (1 - DUPLICATE_TOLERANCE)

    notes = []
    for index in np.flatnonzero(np.diff(projections[sorted_columns]) < DUPLICATE_TOLERANCE):
        original, duplicate = sorted(sorted_columns[index : index + 2])
        if abs(matrix[:, original] @ matrix[:, duplicate]) > min_cross_product:
            note = DuplicateColumn(
                column=predictor.column_names[duplicate],
                original_column=predictor.column_names[original],
            )
            notes.append(note)
    return notes


def _encode_for_comparison(column: pd.Series) -> dict[str | None, pd.Series]:
    """Map the most frequent levels of `column` to indicators, or None to its finite values."""
    if not isinstance(column.dtype, pd.CategoricalDtype):
        return {None: column.where(np.isfinite(column))}
    return {
        str(level): (column == level).astype(float).mask(column.isna())
        for level in column.value_counts().index[:MAX_COMPARED_LEVELS]
    }
