"""Pareto-smoothed importance sampling (PSIS), vectorized over rows.

References
----------
Vehtari, Simpson, Gelman, Yao and Gabry (2024). Pareto smoothed importance sampling.
Zhang and Stephens (2009). A new and efficient estimation method for the generalized Pareto
distribution.
"""

import numpy as np

from r2flow.numerics.float32 import compute_shifted_exp
from r2flow.utils.arrays import Array
from r2flow.utils.batches import iter_batches

# The constants of Vehtari et al. (2024), as in ArviZ.
MAX_RELIABLE_PARETO_K = 0.7
MAX_TAIL_SHARE = 0.2  # of the draws
TAIL_LENGTH_FACTOR = 3  # times the square root of the draw count
MIN_TAIL_LENGTH = 5
PRIOR_PARETO_K = 0.5
PRIOR_SAMPLE_SIZE = 10  # the weight of `PRIOR_PARETO_K`, in tail draws
MIN_GRID_SIZE = 30  # of the quadrature over θ in the Pareto fit

# Log ratios with a smaller range need no correction, whatever the shape of their tail.
CONSTANT_LOG_RATIO_RANGE = 1e-3
# Logarithms dominate the cost of the Pareto fit, so this many factors share one.
FACTORS_PER_LOGARITHM = 4
BATCH_CELL_COUNT = 100_000  # rows × draws; it bounds the temporary arrays


def get_max_pareto_k(draw_count: Array | int) -> Array:
    """Return the largest Pareto k at which PSIS with `draw_count` draws is reliable."""
    return np.minimum(1 - 1 / np.log10(draw_count), MAX_RELIABLE_PARETO_K)


def compute_log_sum_exp(values: Array, uses_float32: bool = False) -> Array:
    """Compute `log(sum(exp(values)))` for each row of the two-dimensional array `values`.

    With `uses_float32` the exponentials are in single precision; the result is always float64.
    `scipy.special.logsumexp` takes several times as long.
    """
    maxima = values.max(axis=1)
    sums = compute_shifted_exp(values, uses_float32, maxima[:, None]).sum(axis=1)
    return np.log(sums, dtype=float) + maxima


def compute_psis_weights(
    log_likelihood: Array,
    pareto_parameters: Array | None = None,
    min_log_ratio_range: float = 0,
    uses_float32: bool = False,
) -> tuple[Array, Array]:
    """Compute the Pareto-smoothed importance weights that leave out each row.

    A row's importance ratios are the reciprocals of its likelihood. The largest are replaced by
    quantiles of a generalized Pareto distribution fitted to them (Vehtari et al. 2024).

    Parameters
    ----------
    log_likelihood : Array of shape (row_count, draw_count)
    pareto_parameters : Array of shape (row_count, 2), optional
        The second result of an earlier call with the same `log_likelihood`. Passing it skips the
        Pareto fits, which are most of the work.
    min_log_ratio_range
        A row whose log ratios have a smaller range has no tail to fit. It is not smoothed, and its
        k is 0.
    uses_float32
        Whether the normalizing constants are summed in single precision.

    Returns
    -------
    log_weights : Array of shape (row_count, draw_count)
        The logarithms of weights that sum to 1 in each row.
    pareto_parameters : Array of shape (row_count, 2)
        The shape k and the scale of each row's tail. The scale is NaN for a row that was not
        smoothed, and k is infinite if its tail is too short or could not be fitted.
    """
    row_count, draw_count = log_likelihood.shape
    tail_length = int(
        np.ceil(min(MAX_TAIL_SHARE * draw_count, TAIL_LENGTH_FACTOR * np.sqrt(draw_count)))
    )
    # These start as the log ratios, shifted so that each row's maximum is 0.
    log_weights = np.subtract(
        log_likelihood.min(axis=1, keepdims=True), log_likelihood, dtype=float
    )
    fitted_parameters = np.full((row_count, 2), [np.inf, np.nan])

    smoothed_rows = np.arange(row_count)
    if min_log_ratio_range:
        is_narrow = log_weights.min(axis=1) > -min_log_ratio_range
        fitted_parameters[is_narrow, 0] = 0
        smoothed_rows = np.flatnonzero(~is_narrow)

    if tail_length >= MIN_TAIL_LENGTH:
        for batch in iter_batches(len(smoothed_rows), draw_count, BATCH_CELL_COUNT):
            rows = smoothed_rows[batch]
            log_ratios = log_weights[rows]
            known_parameters = None if pareto_parameters is None else pareto_parameters[rows]
            fitted_parameters[rows] = _smooth_tails(log_ratios, tail_length, known_parameters)
            log_weights[rows] = log_ratios

    for batch in iter_batches(row_count, draw_count, BATCH_CELL_COUNT):
        log_weights[batch] -= compute_log_sum_exp(log_weights[batch], uses_float32)[:, None]
    return log_weights, fitted_parameters


def _smooth_tails(log_ratios: Array, tail_length: int, pareto_parameters: Array | None) -> Array:
    """Replace in place each row's `tail_length` largest `log_ratios` by Pareto quantiles.

    `log_ratios` has the shape `(row_count, draw_count)` and a maximum of 0 in each row. The
    distributions are fitted unless `pareto_parameters` gives them. Return each row's k and scale,
    with the shape `(row_count, 2)`.
    """
    # In ascending order: the cutoff, and then the tail.
    tail_indices = np.argpartition(log_ratios, -tail_length - 1, axis=1)[:, -tail_length - 1 :]
    order = np.argsort(np.take_along_axis(log_ratios, tail_indices, axis=1), axis=1)
    tail_indices = np.take_along_axis(tail_indices, order, axis=1)
    log_tail = np.take_along_axis(log_ratios, tail_indices, axis=1)
    cutoff = np.exp(log_tail[:, :1])
    is_constant = log_ratios.min(axis=1) > -CONSTANT_LOG_RATIO_RANGE

    with np.errstate(all="ignore"):
        if pareto_parameters is None:
            k, scale = _fit_generalized_pareto(np.exp(log_tail[:, 1:]) - cutoff)
        else:
            k, scale = pareto_parameters.T
        log_survival = np.log1p(-(np.arange(tail_length) + 0.5) / tail_length)
        quantiles = cutoff + scale[:, None] * np.expm1(-k[:, None] * log_survival) / k[:, None]
        smoothed_tail = np.minimum(np.log(quantiles), 0)  # truncated at the largest raw ratio

    is_smoothed = np.isfinite(smoothed_tail).all(axis=1) & ~is_constant
    smoothed_tail[~is_smoothed] = log_tail[~is_smoothed, 1:]
    np.put_along_axis(log_ratios, tail_indices[:, 1:], smoothed_tail, axis=1)

    reported_k = np.where(is_smoothed, k, np.inf)
    reported_k[is_constant] = np.fmin(k[is_constant], 0)
    return np.column_stack([reported_k, np.where(is_smoothed, scale, np.nan)])


def _fit_generalized_pareto(exceedances: Array) -> tuple[Array, Array]:
    """Estimate the shape k and the scale of a generalized Pareto distribution for each row.

    `exceedances` has the shape `(row_count, tail_length)`, in ascending order in each row. The
    estimate of θ = −k/scale is its mean over a grid, weighted by the profile likelihood (Zhang and
    Stephens 2009). k is then shrunk towards `PRIOR_PARETO_K`.
    """
    row_count, tail_length = exceedances.shape
    grid_size = MIN_GRID_SIZE + int(np.sqrt(tail_length))
    grid_offsets = 1 - np.sqrt(grid_size / (np.arange(grid_size) + 0.5))
    first_quartile = exceedances[:, [int(tail_length / 4 + 0.5) - 1]]
    theta_grid = 1 / exceedances[:, -1:] + grid_offsets / (3 * first_quartile)

    # k(θ) is the mean of log(1 − θx). The zeros of the padding contribute factors of 1.
    padded = np.pad(exceedances, ((0, 0), (0, -tail_length % FACTORS_PER_LOGARITHM)))
    padded = padded.reshape(row_count, FACTORS_PER_LOGARITHM, 1, -1)
    product = 1 - theta_grid[..., None] * padded[:, 0]
    for factor_index in range(1, FACTORS_PER_LOGARITHM):
        product *= 1 - theta_grid[..., None] * padded[:, factor_index]
    k_grid = np.log(product).sum(axis=2) / tail_length

    log_profile = tail_length * (np.log(-theta_grid / k_grid) - k_grid - 1)
    log_profile = np.nan_to_num(log_profile, nan=-np.inf)
    grid_weights = np.exp(log_profile - compute_log_sum_exp(log_profile)[:, None])
    theta = np.sum(theta_grid * grid_weights, axis=1)

    k = np.log1p(-theta[:, None] * exceedances).mean(axis=1)
    shrunk_k = (tail_length * k + PRIOR_SAMPLE_SIZE * PRIOR_PARETO_K) / (
        tail_length + PRIOR_SAMPLE_SIZE
    )
    return shrunk_k, -k / theta
