"""Thinning of posterior draws that preserves their mean and covariance."""

import numpy as np

from r2flow.model.draws import GROUP_EFFECTS, Draws
from r2flow.utils.arrays import Array

DRAW_BUDGET = 10_000_000  # draws × rows
MIN_THINNED_DRAW_COUNT = 400  # that thinning keeps, however long the table is
# The covariance is matched only with more than this many thinned draws for each coefficient.
MIN_DRAWS_PER_COEFFICIENT = 4
# Lower bounds that avoid a division by zero for constant or collinear parameters.
MIN_SD = 1e-300
MIN_EIGENVALUE = 1e-14


def thin_to_budget(draws: Draws, row_count: int) -> Draws:
    """Thin `draws` to `DRAW_BUDGET / row_count` draws with equal moments, but to no fewer
    than `MIN_THINNED_DRAW_COUNT`.

    In a long table no row moves the posterior much, so LOO depends only on the posterior's mean
    and covariance. Fewer draws with those moments are then as accurate as all of them.
    """
    return thin_with_moment_matching(draws, max(MIN_THINNED_DRAW_COUNT, DRAW_BUDGET // row_count))


def thin_with_moment_matching(draws: Draws, draw_count: int) -> Draws:
    """Thin `draws` to `draw_count` draws, and restore the mean and covariance of all draws.

    The moments are those of the coefficients and of the logarithms of the scalar parameters. Only
    the mean is restored if there are group effects, or too few draws for the coefficients. If
    `draws` has at most `draw_count` draws, the same object is returned.
    """
    thinned = draws.thin_to(draw_count)
    if thinned is draws:
        return draws

    parameters = dict(thinned.parameters)
    coefficient_count = draws.coefficients.shape[1]
    scalar_names = [name for name, values in parameters.items() if values.ndim == 1]
    all_values = _stack_unconstrained_values(draws, scalar_names)
    thinned_values = _stack_unconstrained_values(thinned, scalar_names)

    thinned_values -= thinned_values.mean(axis=0)
    if GROUP_EFFECTS in parameters:
        # A linear map of the other parameters would change their correlation with these effects.
        mean_shift = (
            draws.point_estimate.parameters[GROUP_EFFECTS]
            - thinned.point_estimate.parameters[GROUP_EFFECTS]
        )
        parameters[GROUP_EFFECTS] = parameters[GROUP_EFFECTS] + mean_shift
    elif draw_count > MIN_DRAWS_PER_COEFFICIENT * coefficient_count:
        thinned_values = _match_covariance(thinned_values, all_values)
    thinned_values += all_values.mean(axis=0)

    scalar_values = np.exp(thinned_values.T[coefficient_count:])
    parameters.update(zip(scalar_names, scalar_values, strict=True))
    return Draws(thinned_values[:, :coefficient_count].copy(), parameters)


def _stack_unconstrained_values(draws: Draws, scalar_names: list[str]) -> Array:
    """Stack as columns the coefficients of `draws` and the logs of its `scalar_names`."""
    log_scalars = [np.log(draws.parameters[name]) for name in scalar_names]
    return np.column_stack([draws.coefficients, *log_scalars])


def _match_covariance(centered_values: Array, target_values: Array) -> Array:
    """Transform `centered_values` linearly so that they have the covariance of `target_values`.

    Both have one row for each draw and one column for each parameter. The values are whitened by
    the target covariance, replaced by the nearest matrix with orthogonal columns of unit variance,
    and transformed back.
    """
    sds = target_values.std(axis=0) + MIN_SD
    standardized = (target_values - target_values.mean(axis=0)) / sds
    eigenvalues, eigenvectors = np.linalg.eigh(standardized.T @ standardized / len(target_values))
    principal_sds = np.sqrt(eigenvalues.clip(MIN_EIGENVALUE))
    covariance_factor = sds[:, None] * eigenvectors * principal_sds

    whitened = centered_values / sds @ eigenvectors / principal_sds
    left_vectors, _, right_vectors = np.linalg.svd(whitened, full_matrices=False)
    return np.sqrt(len(centered_values)) * left_vectors @ right_vectors @ covariance_factor.T
