"""Kernel density estimates and axis limits for plotting draws."""

import numpy as np
from arviz_stats.base import array_stats

from r2flow.utils.arrays import Array

GRID_SIZE = 256
NORMAL_IQR = 1.34  # the interquartile range of a standard normal distribution
BANDWIDTH_FACTOR = 1.1  # of Silverman's rule of thumb
MIN_BANDWIDTHS_PER_RANGE = 8
RELATIVE_MARGIN = 0.06  # of the range, on each side
CONSTANT_MARGIN = 0.01  # for values whose range is zero


def estimate_density(
    values: Array, lower: float, upper: float, is_bounded: bool = False
) -> tuple[Array, Array]:
    """Estimate the density of `values` from `lower` to `upper` with ArviZ's Gaussian kernel.

    Parameters
    ----------
    values
        Draws of shape (draw_count,). The density integrates to their share within the limits.
    lower, upper
        The limits of the grid.
    is_bounded
        Whether the limits bound the support, so that no mass may be smoothed past them.

    Returns
    -------
    grid, density
        Arrays of shape (`GRID_SIZE`,).
    """
    included = values[(values >= lower) & (values <= upper)]
    grid_range = upper - lower
    if len(included) == 0 or np.ptp(included) == 0:
        # ArviZ has no estimate for a point mass, so use a histogram.
        counts, _ = np.histogram(included, GRID_SIZE, (lower, upper))
        return np.linspace(lower, upper, GRID_SIZE), counts * GRID_SIZE / grid_range / len(values)

    # Silverman's rule, but at least one grid step, so that a cluster of equal draws stays visible.
    upper_quartile, lower_quartile = np.quantile(included, [0.75, 0.25])
    robust_sd = (upper_quartile - lower_quartile) / NORMAL_IQR
    bandwidth = np.clip(
        BANDWIDTH_FACTOR * robust_sd * len(included) ** -0.2,
        grid_range / GRID_SIZE,
        grid_range / MIN_BANDWIDTHS_PER_RANGE,
    )
    grid, density, _ = array_stats.kde(
        included,
        bw=float(bandwidth),
        custom_lims=(lower, upper),
        grid_len=GRID_SIZE,
        bound_correction=is_bounded,
    )
    return grid, density * len(included) / len(values)


def compute_axis_limits(values: Array, tail_probability: float = 0.001) -> tuple[float, float]:
    """Return limits, with a margin, that exclude `tail_probability` of `values` on each side."""
    lower, upper = np.quantile(values, [tail_probability, 1 - tail_probability])
    margin = RELATIVE_MARGIN * (upper - lower) or CONSTANT_MARGIN
    return float(lower - margin), float(upper + margin)
