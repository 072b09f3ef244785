"""Matheron's rule, which turns a draw from a normal prior into one given linear observations."""

from collections.abc import Callable

import numpy as np
from numba.extending import register_jitable

from r2flow.compilation.numba_ops import NumbaOp
from r2flow.utils.arrays import Array


@register_jitable
def apply_matheron_rule(
    draws: Array,
    prior_variances: Array,
    matrix: Array,
    response: Array,
    noise: Array | float,
    solve: Callable[[Array, Array], Array],
    factorization: Array,
) -> None:
    """Update the prior `draws` of θ in place, to draws given `response` = `matrix`·θ + noise.

    Each draw moves by the regression of θ on the residuals of the data that it simulates.

    Parameters
    ----------
    draws, prior_variances
        Draws of θ, whose entries are independent and normal with mean 0, and their variances. Both
        have shape `(..., column_count)`.
    matrix, response
        Of the shapes `(row_count, column_count)` and `(row_count,)`.
    noise
        One draw of the noise for each of `draws`, of shape `(..., row_count)`, or 0 without noise.
    solve, factorization
        `solve(residuals, factorization)` is K⁻¹·`residuals`, for the covariance K of `response`.
    """
    residuals = response - draws @ matrix.T - noise
    draws += prior_variances * (solve(residuals, factorization) @ matrix)


@register_jitable
def _solve_with_inverse_factor(vector: Array, inverse_factor: Array) -> Array:
    """Return K⁻¹·`vector`, where `inverse_factor` is the inverse of K's Cholesky factor."""
    return np.dot(np.dot(inverse_factor, vector), inverse_factor)


def _draw_conditional_coefficients(
    columns: Array, variances: Array, inverse_factor: Array, response: Array, noise: Array
) -> Array:
    """Draw θ ~ Normal(0, diag(`variances`)), given the `response` of the matrix X.

    Parameters
    ----------
    columns
        Xᵀ, of shape `(column_count, row_count)`.
    variances
        Of shape `(column_count,)`.
    inverse_factor
        The inverse Cholesky factor of the response's covariance, of shape `(row_count, row_count)`.
    response
        The observed Xθ + noise, minus a new draw of any noise, of shape `(row_count,)`.
    noise
        Standard normal values, of shape `(column_count,)`. If the first is zero, the draw is
        skipped.

    Returns
    -------
    coefficients
        A draw of θ, or zeros, of shape `(column_count,)`.
    """
    if not noise[0]:
        return np.zeros(len(variances))
    draw = noise * np.sqrt(variances)
    apply_matheron_rule(
        draw, variances, columns.T, response, 0.0, _solve_with_inverse_factor, inverse_factor
    )
    return draw


class ConditionalDrawOp(NumbaOp):
    """`_draw_conditional_coefficients` as an operation without a gradient."""

    kernel = staticmethod(_draw_conditional_coefficients)
    output_ndims = (1,)
