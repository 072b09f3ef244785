"""The detection of duplicate rows that make the posterior of σ improper.

If a model can interpolate its distinct rows, each duplicate has a residual of exactly 0, and the
marginal likelihood grows without bound as σ → 0.
"""

import numpy as np
import pandas as pd

from r2flow.model.design import Design
from r2flow.preprocessing.exact_fit import RANK_TOLERANCE, encode_distinct_rows, is_interpolation
from r2flow.preprocessing.row_filters import MIN_ROW_COUNT
from r2flow.utils.arrays import Array

MAX_GROUP_CELLS = 10_000_000  # of the dense matrix of group effects, whose rank takes seconds


def find_interpolated_duplicates(design: Design, observed_frame: pd.DataFrame | None) -> Array:
    """Return the indices of the rows of `design` that repeat an earlier row and must be excluded.

    The result is empty unless the family has a σ and the model can interpolate the distinct rows.
    `observed_frame` has the source columns before imputation, or is None if nothing was imputed.
    """
    predictor = design.predictor
    if not design.family.has_noise_scale:
        return np.empty(0, int)
    predictor_codes = encode_distinct_rows(predictor.matrix)
    if observed_frame is not None:
        # Duplicates with a missing value differ in `design.matrix`, as each is imputed separately.
        equal_rows = observed_frame.groupby(list(observed_frame), dropna=False, observed=True)
        pattern_codes = equal_rows.ngroup().to_numpy()
        predictor_codes = pd.Series(predictor_codes).groupby(pattern_codes).transform("first")

    row_keys = np.column_stack([predictor_codes, design.response.values, predictor.offset])
    is_duplicate = pd.DataFrame(row_keys).duplicated().to_numpy()
    if _can_interpolate(design, ~is_duplicate, uses_groups=False):
        return np.flatnonzero(is_duplicate)
    if predictor.groups and is_duplicate.any():
        row_keys = np.column_stack(
            [row_keys, predictor.groups.level_codes, predictor.groups.values]
        )
        is_duplicate = pd.DataFrame(row_keys).duplicated().to_numpy()
        if _can_interpolate(design, ~is_duplicate, uses_groups=True):
            return np.flatnonzero(is_duplicate)
    return np.empty(0, int)


def _can_interpolate(design: Design, is_distinct: Array, uses_groups: bool) -> bool:
    """Return whether `design` has duplicates, and its rows `is_distinct` have full row rank.

    If `uses_groups` is true, the group effects count as columns.
    """
    predictor = design.predictor
    distinct_rows = np.flatnonzero(is_distinct)
    distinct_count = len(distinct_rows)
    if distinct_count == design.row_count:
        return False
    groups = predictor.groups if uses_groups else None
    effect_count = groups.effect_count if groups else 0
    column_count = predictor.slope_count + 1 + effect_count
    if not MIN_ROW_COUNT <= distinct_count <= column_count:
        return False
    if distinct_count * effect_count > MAX_GROUP_CELLS:
        return False

    matrix = predictor.matrix[distinct_rows]
    if groups:
        matrix = np.hstack([matrix, groups.matrix[distinct_rows].toarray()])
    rank = int(np.linalg.matrix_rank(matrix, rtol=RANK_TOLERANCE))
    return is_interpolation(design, distinct_count, rank)
