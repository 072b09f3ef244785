"""Designs that fit their outcome exactly, so that σ has no proper posterior."""

import numpy as np

from r2flow.model.design import Design
from r2flow.preprocessing.row_filters import MIN_ROW_COUNT
from r2flow.utils.arrays import Array
from r2flow.utils.errors import InputError

RANK_TOLERANCE = 1e-10  # relative to the largest singular value
ROW_TOLERANCE = 1e-11  # relative; equal rows can differ by rounding after matrix products
MIN_WIDE_RANK = 10  # fewer distinct rows are the cells of an experiment, not a wide table
FLOAT32_TOLERANCE = 2e-7  # the rounding of an outcome that a file stored in single precision
FLOAT64_TOLERANCE = 1e-14  # the rounding of the least-squares solution
MIN_RELATIVE_SLOPE = 1e-6  # per sd of the outcome; a smaller slope is rounding error
MAX_NAMED_COLUMNS = 5


def check_residual_noise(design: Design) -> None:
    """Raise `InputError` if the family has a σ, and the outcome is a function of the predictors."""
    predictor = design.predictor
    if not design.family.has_noise_scale or design.row_count < MIN_ROW_COUNT:
        return
    predictors = design.r_factor[:, :-1]
    projected_y = design.r_factor[:, -1]
    coefficients, _, rank, _ = np.linalg.lstsq(predictors, projected_y, rcond=RANK_TOLERANCE)
    residual_sd = np.linalg.norm(projected_y - predictors @ coefficients) / design.row_count**0.5
    y = design.family.transform_response(design.response.values)
    robust_sd = np.median(np.abs(y - np.median(y))) or y.std()
    if residual_sd > FLOAT32_TOLERANCE * robust_sd + FLOAT64_TOLERANCE * np.abs(y).max():
        return
    distinct_count = int(encode_distinct_rows(predictor.matrix).max()) + 1
    if is_interpolation(design, distinct_count, int(rank)):
        return
    sizes = np.abs(predictor.scaling.to_standardized_scale(coefficients))
    names = [
        f"'{predictor.column_names[column]}'"
        for column in 1 + np.argsort(-sizes[1:])[:MAX_NAMED_COLUMNS]
        if sizes[column] > MIN_RELATIVE_SLOPE * y.std()
    ]
    raise InputError(
        f"The outcome '{design.response.name}' is an exact function of "
        f"{', '.join(names) or 'the offset'}, so there is no noise to model. "
        "Leave out the columns that it was computed from."
    )


def encode_distinct_rows(matrix: Array) -> Array:
    """Return a code from 0 for each row of `matrix`, shared by rows that are equal."""
    projections = matrix @ np.random.default_rng(0).standard_normal(matrix.shape[1])
    order = np.argsort(projections)
    codes = np.zeros(len(matrix), int)
    codes[order[1:]] = np.cumsum(np.diff(projections[order]) > ROW_TOLERANCE * np.ptp(projections))
    return codes


def is_interpolation(design: Design, distinct_count: int, rank: int) -> bool:
    """Return whether any outcome would fit exactly, as `distinct_count` is at most `rank`.

    An outcome that is constant in each replicated cell of a few terms does not count: that is
    evidence of an exact function.
    """
    terms = design.predictor.terms
    has_cells = distinct_count < MIN_WIDE_RANK or all(term.is_categorical for term in terms)
    is_replicated = len(terms) < distinct_count <= design.row_count / 2
    return distinct_count <= rank and not (has_cells and is_replicated)
