"""Sums of rows by code against `np.bincount`."""

import numpy as np
import pytest

from r2flow.numerics.summation import build_summation_matrix


@pytest.mark.parametrize("weights", [1.0, np.array([2.0, 0, -1, 0.5])])
def test_summation_matrix_matches_bincount(weights):
    codes = np.array([3, 0, 3, 1])
    values = np.array([1.0, 2, 4, 8])
    actual = build_summation_matrix(codes, weights) @ values
    np.testing.assert_array_equal(actual, np.bincount(codes, weights * values))
