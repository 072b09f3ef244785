"""The Demmler-Reinsch basis of a penalized smooth."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate
from scipy.interpolate import CubicSpline

from r2flow.formula.smooth_basis import evaluate_cardinal_splines, fit_smooth_basis


@given(st.integers(0, 1000), st.integers(3, 12))
def test_fit_smooth_basis_diagonalizes_covariance_and_penalty(seed, knot_count):
    x = np.random.default_rng(seed).gamma(2, size=60)
    knots, knot_values = fit_smooth_basis(x, knot_count)

    covariance = np.cov(evaluate_cardinal_splines(x, knots) @ knot_values, rowvar=False)
    np.testing.assert_allclose(covariance, np.diag(covariance.diagonal()), atol=1e-8)
    assert covariance.diagonal()[1:].sum() == pytest.approx(1)

    # 40 steps between adjacent knots, on which Simpson's rule is exact.
    knot_positions = np.linspace(0, knot_count - 1, 40 * (knot_count - 1) + 1)
    grid = np.interp(knot_positions, range(knot_count), knots)
    second_derivatives = CubicSpline(knots, knot_values, bc_type="natural")(grid, nu=2)
    products = second_derivatives[:, :, None] * second_derivatives[:, None]
    penalty = integrate.simpson(products, x=grid, axis=0)
    expected_penalty = np.diag(np.arange(knot_count - 1) > 0)
    np.testing.assert_allclose(penalty / penalty[1, 1], expected_penalty, atol=1e-6)
