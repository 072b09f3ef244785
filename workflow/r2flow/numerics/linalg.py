"""Dense linear algebra that several packages share."""

from collections.abc import Callable

import numpy as np

from r2flow.utils.arrays import Array
from r2flow.utils.batches import iter_batches

# A wider matrix is batched as if it had this many columns. Every block is decomposed together with
# the R factor so far, so short blocks of a wide matrix would repeat most of the work.
MAX_BATCHING_WIDTH = 100
# Lower bounds that keep the inverse of a singular Hessian finite.
MIN_HESSIAN_SCALE = 1e-150
MIN_SCALED_EIGENVALUE = 1e-9


def compute_blockwise_r_factor(build_block: Callable[[slice], Array], row_count: int) -> Array:
    """Compute the R factor of the QR decomposition of a matrix, one block of rows at a time.

    Parameters
    ----------
    build_block
        Returns the matrix's rows in a slice, so that the whole matrix is never in memory.
    row_count
        The number of rows of the matrix.

    Returns
    -------
    Array of shape (min(row_count, column_count), column_count)
        The upper triangular R, for which RᵀR is the matrix's Gram matrix.
    """
    column_count = build_block(slice(0, 1)).shape[1]
    r_factor = np.empty((0, column_count))
    for batch in iter_batches(row_count, min(column_count, MAX_BATCHING_WIDTH)):
        r_factor = np.linalg.qr(np.vstack([r_factor, build_block(batch)]), mode="r")
    return r_factor


def standardize_columns(matrix: Array) -> tuple[Array, Array]:
    """Center and scale in place every column of `matrix` except the first, the intercept.

    Returns
    -------
    means, sds : Array of shape (column_count,)
        The subtracted means and the divisors. The intercept has 0 and 1, and a constant column has
        the divisor 1.
    """
    means = matrix.mean(axis=0)
    means[0] = 0
    matrix -= means
    sds = np.sqrt(np.einsum("ij,ij->j", matrix, matrix) / (len(matrix) - 1))
    sds[0] = 1
    sds[sds == 0] = 1
    matrix /= sds
    return means, sds


def invert_absolute_hessian(hessian: Array) -> Array:
    """Invert `hessian` with its eigenvalues replaced by their absolute values.

    The result is positive definite, so a Newton step with it is always a descent direction. The
    eigenvalues are those of the matrix scaled to a unit diagonal, which makes their lower bound
    independent of the parameters' units. `hessian` and the result have the shape
    `(..., parameter_count, parameter_count)`.
    """
    scale = np.sqrt(np.abs(np.diagonal(hessian, axis1=-2, axis2=-1))).clip(MIN_HESSIAN_SCALE)
    eigenvalues, eigenvectors = np.linalg.eigh(hessian / scale[..., None] / scale[..., None, :])
    eigenvectors /= scale[..., None]
    absolute_eigenvalues = np.abs(eigenvalues).clip(MIN_SCALED_EIGENVALUE)
    return (eigenvectors / absolute_eigenvalues[..., None, :]) @ eigenvectors.mT
