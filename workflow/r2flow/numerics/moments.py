"""Moments over rows that may have frequency weights, such as a binomial outcome's trials."""

import numpy as np

from r2flow.utils.arrays import Array


def compute_variance(values: Array, weights: Array | None, ddof: int = 0) -> Array:
    """Compute the variance over the rows of `values`, as if each were repeated `weights` times.

    Parameters
    ----------
    values : Array of shape (row_count,) or (row_count, draw_count)
    weights : Array of shape (row_count,), or None
        The frequency weights. None counts every row once.
    ddof
        The divisor is the sum of the weights minus `ddof`.
    """
    if weights is None:
        return values.var(axis=0, ddof=ddof)
    deviations = values - np.average(values, axis=0, weights=weights)
    return weights @ np.square(deviations) / (weights.sum() - ddof)
