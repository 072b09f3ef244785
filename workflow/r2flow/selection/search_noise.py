"""The variability of the elpd that is due to the search choosing other terms on other data."""

from collections.abc import Sequence

import numpy as np

from r2flow.approximation.likelihood_derivatives import compute_gradient_and_information
from r2flow.model.draws import Draws
from r2flow.selection.path_projection import project_paths
from r2flow.selection.scored_rows import ScoredRows
from r2flow.selection.shifted_searches import ShiftedSearches
from r2flow.selection.submodels import iter_submodels
from r2flow.utils.arrays import Array

# The most shifts that are compared when groups are new, where each submodel needs its own fit.
MAX_NEW_GROUP_SHIFTS = 200


def estimate_search_sd(
    shifted: ShiftedSearches, scored: ScoredRows, point_estimate: Draws, path: Sequence[int]
) -> Array:
    """Estimate the standard deviation that the search adds to the elpd, `(size + 1,)`.

    It is the standard deviation of the log likelihood over the paths of `shifted`, scaled up from
    their shifts to a whole posterior deviation.

    Parameters
    ----------
    shifted
        The paths to compare.
    scored
        The rows on which they are compared if whole groups are left out.
    point_estimate
        The posterior mean, as one draw with all parameters of the reference.
    path
        The full-data path.
    """
    design = shifted.design
    has_new_groups = (
        design.predictor.groups
        and design.splitter.held_out_cluster_codes is not None
        and scored.eta_variance is not None
    )
    if has_new_groups:
        log_likelihoods = _compute_new_group_log_likelihoods(shifted, scored, point_estimate)
    else:
        log_likelihoods = _compute_log_likelihoods(shifted, point_estimate)
    return log_likelihoods.std(axis=0) / shifted.scale * _compute_sd_inflation(shifted, path)


def _compute_sd_inflation(shifted: ShiftedSearches, path: Sequence[int]) -> Array:
    """Return √(1 + v / σ²) for each submodel along `path`, with v its residual variance of η.

    New data would also resample the part of the reference that a submodel does not fit, which the
    shifts of `shifted` do not do.
    """
    design = shifted.design
    search = shifted.search
    unused_predictors = design.predictor.matrix[:1]
    projections = project_paths(search.gram, shifted.center, np.array([path]), unused_predictors)
    residual_squares = projections.residual_squares[0]
    return np.sqrt(1 + search.projector.mean_information * residual_squares / design.row_count)


def _compute_log_likelihoods(shifted: ShiftedSearches, point_estimate: Draws) -> Array:
    """Return the log likelihood of `point_estimate` projected along each path of `shifted`.

    The result has shape `(shift_count, size + 1)`. It is a second-order expansion around
    `point_estimate`, up to a constant for each size.
    """
    design = shifted.design
    search = shifted.search
    gradients, _ = compute_gradient_and_information(design, point_estimate)
    working_residuals = gradients / search.projector.mean_information
    # With Xᵀr as the predicted row, the difference in η is the first-order term of the expansion.
    repetitions = (len(shifted.paths), 1)
    projections = project_paths(
        search.gram,
        np.tile(point_estimate.coefficients, repetitions),
        shifted.paths,
        np.tile(working_residuals @ design.predictor.matrix, repetitions),
    )
    parameters = shifted.project_parameters(
        point_estimate, projections.residual_squares.mean(axis=0), design.row_count
    )
    information = design.family.compute_information(
        design.predictor.compute_eta(slice(None), point_estimate),
        design.add_trials(parameters, (slice(None), None)),
    )
    squares_gain = projections.eta_differences - projections.residual_squares / 2
    return squares_gain * information.mean(axis=0)


def _compute_new_group_log_likelihoods(
    shifted: ShiftedSearches, scored: ScoredRows, point_estimate: Draws
) -> Array:
    """Return the log likelihood along paths of `shifted`, with each `scored` row in a new group.

    The result has shape `(shift_count, size + 1)`, for at most `MAX_NEW_GROUP_SHIFTS` shifts. It is
    a normal approximation around `point_estimate`, up to a constant for each size, and is scaled to
    all rows of the design.
    """
    assert scored.eta_variance is not None
    design = shifted.design
    projector = shifted.search.projector
    rows = scored.rows
    gradients, information = compute_gradient_and_information(design, point_estimate)
    fitted_eta = design.build_predictive(rows, point_estimate, keep_group_effects=True).eta[:, 0]
    new_group_eta = design.build_predictive(rows, point_estimate).eta[:, 0]
    working_residuals = fitted_eta - new_group_eta + gradients[rows] / information[rows]
    residual_variances = 1 / information[rows, None] + scored.eta_variance
    precisions = design.row_count / len(rows) / residual_variances

    paths = shifted.paths[:MAX_NEW_GROUP_SHIFTS]
    log_likelihoods = np.zeros((len(paths), shifted.size + 1))
    for size in range(shifted.size + 1):
        for terms, path_indices in iter_submodels(paths[:, :size]):
            unfitted_eta = scored.predictors @ projector.compute_residual_coefficients(terms)[0]
            squares = np.square(working_residuals + unfitted_eta)
            log_likelihoods[path_indices, size] = -precisions[:, size] @ squares / 2
    return log_likelihoods
