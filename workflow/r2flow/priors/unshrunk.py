"""The directions that must be exempt from shrinkage together with an unshrunk term.

An unshrunk term would absorb the effects that shrinkage removes from its confounders, a bias known
as regularization-induced confounding. So the linear combination of the other columns that best
predicts the term is also unshrunk (after Hahn, Carvalho, Puelz and He 2018).
"""

from typing import TYPE_CHECKING

import numpy as np

from r2flow.utils.arrays import Array

if TYPE_CHECKING:
    from r2flow.model.design import Design

RIDGE_PENALTY_GRID = np.geomspace(1e-3, 1e4, 50)  # per row
MIN_RIDGE_PENALTY = 1e-10  # per row; it only stabilizes least squares on collinear columns
MIN_PREDICTION_SD = 1e-8  # a smaller prediction of a scaled column is a rounding error


def compute_confounding_directions(design: Design) -> Array:
    """Regress each unshrunk column of `design` on the shrunk columns, and return the coefficients.

    The shape is `(column_count, direction_count)`. Each direction is scaled so that its prediction
    has sd 1. An unshrunk column that is orthogonal to all shrunk columns has no direction.
    """
    row_count = design.response.weighted_row_count
    column_count = design.predictor.slope_count + 1
    centered_r_factor = design.r_factor[1:, :-1]
    unshrunk_columns = design.predictor.unshrunk_columns
    shrunk_columns = np.setdiff1d(np.arange(1, column_count), unshrunk_columns)
    u, singular_values, vt = np.linalg.svd(
        centered_r_factor[:, shrunk_columns], full_matrices=False
    )
    # With this many columns, least squares would overfit the unshrunk column.
    needs_ridge = len(shrunk_columns) > row_count / 2

    directions = []
    for target in centered_r_factor[:, unshrunk_columns].T:
        projections = u.T @ target
        if needs_ridge:
            penalty = _select_ridge_penalty(
                singular_values, projections, target @ target, row_count
            )
        else:
            penalty = MIN_RIDGE_PENALTY * row_count
        coefficients = np.zeros(column_count)
        coefficients[shrunk_columns] = vt.T @ (
            projections * singular_values / (singular_values**2 + penalty)
        )
        prediction_sd = np.linalg.norm(centered_r_factor @ coefficients) / np.sqrt(row_count - 1)
        if prediction_sd > MIN_PREDICTION_SD:
            directions.append(coefficients / prediction_sd)
    return np.reshape(directions, (-1, column_count)).T


def _select_ridge_penalty(
    singular_values: Array, projections: Array, total_sum_of_squares: float, row_count: float
) -> float:
    """Return the ridge penalty on the grid that maximizes the marginal likelihood.

    Parameters
    ----------
    singular_values
        Those of the centered regressors; shape `(rank,)`.
    projections
        The target's coordinates along the left singular vectors; shape `(rank,)`.
    total_sum_of_squares
        The squared norm of the centered target.
    row_count
        The weighted number of rows.
    """
    # The target's marginal variance along each singular vector, over the noise's; by penalty.
    variance_ratios = 1 + singular_values**2 / (row_count * RIDGE_PENALTY_GRID[:, None])
    orthogonal_sum_of_squares = max(total_sum_of_squares - projections @ projections, 0)
    quadratic_forms = orthogonal_sum_of_squares + (projections**2 / variance_ratios).sum(axis=1)
    # −2 log likelihood up to a constant, with the noise variance profiled out.
    deviances = (row_count - 1) * np.log(quadratic_forms) + np.log(variance_ratios).sum(axis=1)
    return row_count * RIDGE_PENALTY_GRID[np.argmin(deviances)]
