"""The triangular and symmetric matrix routines that Numba lacks, from SciPy's BLAS and LAPACK.

These functions run only inside compiled code. Their arrays are C-contiguous, so Fortran sees each
matrix transposed: its upper triangle is the lower triangle here.
"""

from typing import Any

import numpy as np
from llvmlite.binding import add_symbol
from numba import types
from numba.extending import get_cython_function_address, register_jitable

from r2flow.utils.arrays import Array

INVERSION_BLOCK_SIZE = 32  # rows; chosen empirically
FLOAT32_ITEM_SIZE = 4  # bytes

# The character arguments of BLAS and LAPACK.
LEFT = ord("L")
RIGHT = ord("R")
UPPER = ord("U")
TRANSPOSE = ord("T")
NO_TRANSPOSE = ord("N")
NON_UNIT_DIAGONAL = ord("N")


def _link_routine(library: str, name: str, argument_count: int) -> Any:
    """Declare the routine `name` of `library` ("blas" or "lapack"), with pointer arguments.

    It is linked by a symbol name, because Numba cannot cache code that contains an address.
    """
    symbol = f"r2flow_{name}"
    add_symbol(symbol, get_cython_function_address(f"scipy.linalg.cython_{library}", name))
    return types.ExternalFunction(symbol, types.void(*[types.voidptr] * argument_count))


_dpotrf = _link_routine("lapack", "dpotrf", 5)
_dtrtri = _link_routine("lapack", "dtrtri", 6)
_ssyrk = _link_routine("blas", "ssyrk", 10)
_dsyrk = _link_routine("blas", "dsyrk", 10)
_strmm = _link_routine("blas", "strmm", 11)
_dtrmm = _link_routine("blas", "dtrmm", 11)


@register_jitable
def _to_pointer(value: int) -> Any:
    """Return a pointer to `value` as a 32-bit integer, for a Fortran integer or character."""
    return np.full(1, value, np.int32).ctypes


@register_jitable
def _multiply_by_triangle(
    block: Array, shape: tuple[int, int], triangle: Array, side: int, scale: float, row_stride: int
) -> None:
    """Multiply the submatrix `block`, of shape `shape`, in place by `scale` times `triangle`.

    Both arrays are flat float64 views that start at a submatrix's first entry, and have
    `row_stride` entries from one row to the next. `triangle` is lower triangular. `side` refers to
    the transposed matrices, so `LEFT` gives `block`·`triangle`, and `RIGHT` the reverse product.
    """
    stride = _to_pointer(row_stride)
    _dtrmm(
        _to_pointer(side),
        _to_pointer(UPPER),
        _to_pointer(NO_TRANSPOSE),
        _to_pointer(NON_UNIT_DIAGONAL),
        _to_pointer(shape[1]),
        _to_pointer(shape[0]),
        np.full(1, scale).ctypes,
        triangle.ctypes,
        stride,
        block.ctypes,
        stride,
    )


@register_jitable
def invert_cholesky_factor(matrix: Array) -> float:
    """Overwrite the lower triangle of `matrix` with the inverse of its Cholesky factor.

    `matrix` is square and float64. Its strict upper triangle is neither read nor written. Return
    its log determinant, or NaN if it is not positive definite.
    """
    size = _to_pointer(len(matrix))
    upper = _to_pointer(UPPER)
    status = np.zeros(1, np.int32)
    _dpotrf(upper, size, matrix.ctypes, size, status.ctypes)
    if status[0]:
        return np.nan
    log_determinant = 0.0
    for i in range(len(matrix)):
        log_determinant += 2 * np.log(matrix[i, i])

    # The inverse of [[A, 0], [B, D]] is [[A⁻¹, 0], [−D⁻¹BA⁻¹, D⁻¹]]. On a large matrix, LAPACK's
    # `dtrtri` alone takes three times as long as these products, one block of rows at a time.
    entries = matrix.reshape(-1)
    non_unit = _to_pointer(NON_UNIT_DIAGONAL)
    for start in range(0, len(matrix), INVERSION_BLOCK_SIZE):
        block_size = min(INVERSION_BLOCK_SIZE, len(matrix) - start)
        block_rows = entries[start * len(matrix) :]
        diagonal_block = block_rows[start:]
        _dtrtri(
            upper, non_unit, _to_pointer(block_size), diagonal_block.ctypes, size, status.ctypes
        )
        if start > 0:
            shape = (block_size, start)
            _multiply_by_triangle(block_rows, shape, entries, LEFT, 1.0, len(matrix))
            _multiply_by_triangle(block_rows, shape, diagonal_block, RIGHT, -1.0, len(matrix))
    return log_determinant


@register_jitable
def compute_scaled_gram(matrix: Array, row_scales: Array) -> Array:
    """Compute the lower triangle of AᵀA, where row i of A is `row_scales[i] * matrix[i]`.

    `matrix` has shape `(row_count, column_count)`, and its dtype, float32 or float64, is the
    precision of the product. The result is float64, of shape `(column_count, column_count)`, with
    zeros above the diagonal.
    """
    row_count, column_count = matrix.shape
    scaled = np.empty_like(matrix)
    for i in range(row_count):
        for j in range(column_count):
            scaled[i, j] = matrix[i, j] * row_scales[i]
    gram = np.zeros((column_count, column_count), matrix.dtype)
    upper = _to_pointer(UPPER)
    no_transpose = _to_pointer(NO_TRANSPOSE)
    size = _to_pointer(column_count)
    rank = _to_pointer(row_count)
    one = np.ones(1, matrix.dtype).ctypes
    if matrix.itemsize == FLOAT32_ITEM_SIZE:
        _ssyrk(upper, no_transpose, size, rank, one, scaled.ctypes, size, one, gram.ctypes, size)
    else:
        _dsyrk(upper, no_transpose, size, rank, one, scaled.ctypes, size, one, gram.ctypes, size)
    return gram.astype(np.float64)


@register_jitable
def compute_whitened_squared_norms(vectors: Array, inverse_factor: Array) -> Array:
    """Compute ‖`inverse_factor` · v‖² in single precision, for each row v of `vectors`.

    `vectors` is float32, of shape `(vector_count, size)`, and `inverse_factor` is lower
    triangular, of shape `(size, size)`. The result has shape `(vector_count,)`.
    """
    size = _to_pointer(len(inverse_factor))
    whitened = vectors.copy()
    _strmm(
        _to_pointer(LEFT),
        _to_pointer(UPPER),
        _to_pointer(TRANSPOSE),
        _to_pointer(NON_UNIT_DIAGONAL),
        size,
        _to_pointer(len(vectors)),
        np.ones(1, np.float32).ctypes,
        inverse_factor.astype(np.float32).ctypes,
        size,
        whitened.ctypes,
        size,
    )
    squared_norms = np.empty(len(vectors))
    for i in range(len(vectors)):
        squared_norms[i] = np.dot(whitened[i], whitened[i])
    return squared_norms
