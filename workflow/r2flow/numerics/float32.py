"""Single-precision arithmetic for averages over draws.

NumPy's `exp` and `log` are five times as fast in float32, and the rounding error is far below the
Monte Carlo error of the draws.
"""

import numpy as np

from r2flow.utils.arrays import Array

FLOAT32 = np.float32
# Up to this many rows × draws, float64 is fast enough.
MIN_FLOAT32_CELLS = 100_000


def compute_shifted_exp(values: Array, uses_float32: bool, shift: Array | float = 0) -> Array:
    """Compute `exp(values - shift)`, in float32 if `uses_float32` and else in the input's dtype.

    The difference must not be much above zero, or the exponential overflows. `shift` must
    broadcast to the shape of `values`.
    """
    result = np.empty_like(values, FLOAT32 if uses_float32 else None)
    with np.errstate(over="ignore"):  # a difference below the range of float32 becomes -inf
        np.subtract(values, shift, out=result)
    return np.exp(result, out=result)


def compute_log1p(values: Array) -> Array:
    """Compute `log(1 + values)` in the precision of `values`.

    `np.log1p` is as slow in float32 as in float64. So float32 input uses `np.log`, with a
    first-order correction for the rounding error of `1 + values`.
    """
    if values.dtype != FLOAT32:
        return np.log1p(values)
    rounded_sum = 1 + values
    return np.log(rounded_sum) + (values - (rounded_sum - 1)) / rounded_sum


def match_precision(values: Array, reference: Array | float) -> Array:
    """Convert `values` to float32 if `reference` is float32, and else return them unchanged."""
    if isinstance(reference, np.ndarray | np.generic) and reference.dtype == FLOAT32:
        return np.asarray(values, FLOAT32)
    return values
