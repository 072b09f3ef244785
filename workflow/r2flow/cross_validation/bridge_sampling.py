"""Leave-one-out weights for the pooled draws of tempered refits, by bridge sampling.

An outlier's predictive density comes from the far tail of the posterior without it, which no draw
of that refit reaches. Tempered refits, in which the row's likelihood is raised to a power between
0 and 1 (the inverse temperature), cover the region between that posterior and the full one.

References
----------
Meng and Wong (1996). Simulating ratios of normalizing constants via a simple identity.
"""

from collections.abc import Sequence

import numpy as np

from r2flow.numerics.psis import compute_log_sum_exp
from r2flow.utils.arrays import Array

BRACKET_MARGIN = 50  # beyond the range of the log ratios, so that the bracket contains the solution
BISECTION_STEP_COUNT = 80  # enough to shrink the bracket to the resolution of float64


def compute_bridge_log_weights(
    log_likelihoods: Sequence[Array], inverse_temperatures: Array
) -> Array:
    """Compute the log weights under which pooled tempered draws leave out one row.

    The pooled draws are a sample from a mixture of the tempered posteriors. Each is weighted by
    the ratio of the posterior without the row to that mixture.

    Parameters
    ----------
    log_likelihoods : sequence of Array of shape (draw_count,)
        For each refit, the row's untempered log likelihood at its draws.
    inverse_temperatures : Array of shape (refit_count,)
        The power of the row's likelihood in each refit, ascending from 0.

    Returns
    -------
    Array of shape (1, total_draw_count)
        The normalized log weights of the concatenated draws.
    """
    log_constant_ratios = [
        _estimate_log_constant_ratio(
            step * log_likelihoods[index], step * log_likelihoods[index + 1]
        )
        for index, step in enumerate(np.diff(inverse_temperatures))
    ]
    log_constants = np.cumsum([0, *log_constant_ratios])
    log_components = np.outer(np.concatenate(log_likelihoods), inverse_temperatures) - log_constants
    log_weights = -compute_log_sum_exp(log_components)[None]
    return log_weights - compute_log_sum_exp(log_weights)


def _estimate_log_constant_ratio(lower_log_ratios: Array, upper_log_ratios: Array) -> float:
    """Estimate by how much log(normalizing constant / draw count) rises between two refits.

    Both arguments hold the log ratio of the unnormalized density at the higher inverse temperature
    to that at the lower: `lower_log_ratios` at the draws of the lower, and `upper_log_ratios` at
    those of the higher. Bisection solves the equation of the optimal bridge (Meng and Wong 1996),
    under which each sample assigns the same total probability to the other's distribution.
    """
    lower_bound = min(lower_log_ratios.min(), upper_log_ratios.min()) - BRACKET_MARGIN
    upper_bound = max(lower_log_ratios.max(), upper_log_ratios.max()) + BRACKET_MARGIN
    for _ in range(BISECTION_STEP_COUNT):
        estimate = (lower_bound + upper_bound) / 2
        log_upward_mass = compute_log_sum_exp(-np.logaddexp(0, estimate - lower_log_ratios)[None])
        log_downward_mass = compute_log_sum_exp(-np.logaddexp(0, upper_log_ratios - estimate)[None])
        if log_upward_mass > log_downward_mass:
            lower_bound = estimate
        else:
            upper_bound = estimate
    return float(estimate)
