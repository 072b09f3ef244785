"""A rank-revealing decomposition, for submodels whose columns may be collinear."""

from typing import NamedTuple

import numpy as np

from r2flow.utils.arrays import Array

RANK_TOLERANCE = 1e-7  # a singular value below this fraction of a column's norm counts as zero
TINY = 1e-300  # keeps a denominator positive without changing any value of ordinary size


class TruncatedSvd(NamedTuple):
    """A thin singular value decomposition U diag(s) Vᵀ without its rank-deficient directions.

    The shapes do not depend on the rank. They have leading axes for a stack of matrices.

    Attributes
    ----------
    u : (row_count, component_count)
        The left singular vectors, with a column of zeros for each deficient direction.
    inverse_singular_values : (component_count,)
        1 / s, and 0 for each deficient direction.
    vt : (component_count, column_count)
        The right singular vectors, as rows.
    """

    u: Array
    inverse_singular_values: Array
    vt: Array

    @property
    def whitening(self) -> Array:
        """W = V diag(1 / s) of a single matrix X, so that W Wᵀ is the pseudoinverse of XᵀX."""
        return self.vt.T * self.inverse_singular_values


def compute_truncated_svd(matrices: Array, squared_column_norm: float) -> TruncatedSvd:
    """Decompose `matrices`, of shape `(..., row_count, column_count)`.

    `squared_column_norm` is the typical sum of squares of a column, which is the number of rows for
    standardized columns. It sets the scale of `RANK_TOLERANCE`.
    """
    u, singular_values, vt = np.linalg.svd(matrices, full_matrices=False)
    is_kept = singular_values > RANK_TOLERANCE * np.sqrt(squared_column_norm)
    inverse_singular_values = is_kept / np.where(is_kept, singular_values, 1)
    return TruncatedSvd(u * is_kept[..., None, :], inverse_singular_values, vt)
