"""The basis of a penalized smooth: a natural cubic regression spline, as mgcv's "cr".

The first column is linear. The other, penalized columns are uncorrelated with it and with each
other, and are scaled so that independent coefficients of equal variance penalize the integral of
f″² (Demmler and Reinsch 1975). Their variances sum to 1.
"""

import numpy as np
from scipy.interpolate import CubicSpline

from r2flow.utils.arrays import Array


def evaluate_cardinal_splines(x: Array, knots: Array) -> Array:
    """Evaluate at `x` the natural cubic splines that are 1 at one of `knots` and 0 at the others.

    The splines are linear beyond the outer knots. The result has shape `(row_count, knot_count)`.
    """
    splines = _build_cardinal_splines(knots)
    clipped = np.clip(x, knots[0], knots[-1])
    return splines(clipped) + (x - clipped)[:, None] * splines(clipped, nu=1)


def fit_smooth_basis(x: Array, max_knot_count: int) -> tuple[Array, Array]:
    """Fit the Demmler-Reinsch basis with at most `max_knot_count` knots to the finite values `x`.

    Returns
    -------
    knots
        Equally spaced quantiles of the distinct values of `x`; shape `(knot_count,)`.
    knot_values
        The value of each basis function at each knot; shape `(knot_count, knot_count - 1)`. The
        basis is `evaluate_cardinal_splines(x, knots) @ knot_values`.
    """
    distinct_values = np.unique(x)
    knot_count = min(max_knot_count, len(distinct_values))
    knots = np.quantile(distinct_values, np.linspace(0, 1, knot_count))
    # The knot values of functions whose penalty matrix is the identity.
    penalized = np.linalg.pinv(_compute_penalty_factor(knots))

    # Residualize them on the constant and the linear function, which have no penalty.
    splines = evaluate_cardinal_splines(x, knots)
    null_space = np.column_stack([np.ones(knot_count), knots])
    penalized -= null_space @ np.linalg.lstsq(splines @ null_space, splines @ penalized)[0]

    # A rotation to the principal axes decorrelates the columns and preserves the penalty.
    _, singular_values, axes = np.linalg.svd(np.linalg.qr(splines @ penalized, mode="r"))
    penalized = penalized @ axes.T * np.sqrt((len(x) - 1) / np.sum(singular_values**2))
    # The signs of singular vectors are arbitrary: make each function non-negative at the last knot.
    signs = np.where(penalized[-1] < 0, -1, 1)
    return knots, np.column_stack([knots, penalized * signs])


def _build_cardinal_splines(knots: Array) -> CubicSpline:
    """Return the vector-valued natural spline that interpolates the identity matrix at `knots`."""
    return CubicSpline(knots, np.eye(len(knots)), bc_type="natural")


def _compute_penalty_factor(knots: Array) -> Array:
    """Return B such that ∫f″² = |Bv|² for the natural spline f with the values v at `knots`.

    The shape is `(knot_count - 2, knot_count)`.
    """
    # f″ is piecewise linear and zero at the outer knots, so the integral is a quadratic form in
    # its values at the interior knots.
    spacings = np.diff(knots)
    diagonal = np.diag(spacings[:-1] + spacings[1:]) / 3
    off_diagonal = (np.diag(spacings[1:-1], 1) + np.diag(spacings[1:-1], -1)) / 6
    second_derivatives = _build_cardinal_splines(knots)(knots[1:-1], nu=2)
    return np.linalg.cholesky(diagonal + off_diagonal).T @ second_derivatives
