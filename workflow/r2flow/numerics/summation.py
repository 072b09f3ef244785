"""Sums of rows by an integer code, as a sparse matrix product."""

import numpy as np
from scipy import sparse

from r2flow.utils.arrays import Array


def build_summation_matrix(codes: Array, weights: Array | float = 1.0) -> sparse.csc_array:
    """Build the matrix S for which `S @ values` sums the rows of `values` that share a code.

    Parameters
    ----------
    codes : Array of shape (row_count,)
        The nonnegative integer code of each row.
    weights : Array of shape (row_count,), or float
        The factor of each row in its sum.

    Returns
    -------
    Sparse array of shape (codes.max() + 1, row_count)
        Column i has `weights[i]` in row `codes[i]`, and zeros elsewhere.
    """
    row_count = len(codes)
    return sparse.csc_array((weights * np.ones(row_count), codes, np.arange(row_count + 1)))
