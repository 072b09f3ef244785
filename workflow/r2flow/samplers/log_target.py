"""The log target in NumPy, and its quadratic expansion.

The log target is the log likelihood plus the log prior of the family's parameters; it omits the
coefficients' prior. Its argument, a point, holds the coefficients and then the logarithms of the
family's parameters. An array of points has shape `(point_count, point_size)`.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pytensor.graph import vectorize_graph

from r2flow.approximation.likelihood_derivatives import DIFFERENCE_STEP, compute_row_derivatives
from r2flow.compilation.pytensor_flags import UNCOMPILED_MODE, configure_pytensor
from r2flow.families.scale_prior import ScalePrior
from r2flow.model.design import Design
from r2flow.model.draws import Draws
from r2flow.priors import Prior
from r2flow.samplers.likelihood import get_tempering_powers
from r2flow.utils.arrays import Array
from r2flow.utils.batches import iter_batches

MAX_ABS_LOG_PARAMETER = 300  # so that a parameter and its square are finite and not zero
# The size of one batch of log densities, in points and in rows × points; chosen empirically.
BATCH_POINT_COUNT = 500
BATCH_CELL_COUNT = 60_000


class Quadratic(NamedTuple):
    """The function x ↦ `shift`·x − xᵀ·`precision`·x / 2 of a point x."""

    shift: Array
    precision: Array


def compute_parameter_log_prior(prior: Prior, name: str, log_values: Array) -> Array:
    """Return the log density under `prior` of log(parameter `name`) at the vector `log_values`."""
    return _build_log_prior(prior.parameter_priors[name].model_dump_json())(log_values)


@cache
@configure_pytensor()
def _build_log_prior(scale_prior_json: str) -> Callable[[Array], Array]:
    """Return the vectorized log density of a parameter's logarithm, up to a constant.

    The parameter's prior is given as `scale_prior_json`, so that it can be a cache key.
    """
    scale_prior = ScalePrior.model_validate_json(scale_prior_json)
    log_values = pt.dvector()
    with pm.Model(check_bounds=False) as model:
        scale_prior.add_to_model("value")
    unconstrained = -2 * log_values if scale_prior.is_on_precision else log_values
    log_density = vectorize_graph(model.logp(), {model.value_vars[0]: unconstrained})
    return pytensor.function(
        [log_values], log_density, mode=UNCOMPILED_MODE, on_unused_input="ignore"
    )


def convert_points_to_draws(design: Design, points: Array) -> Draws:
    """Split `points` into the coefficients and the family's parameters of `design`."""
    column_count = design.predictor.matrix.shape[1]
    log_values = np.clip(points[:, column_count:].T, -MAX_ABS_LOG_PARAMETER, MAX_ABS_LOG_PARAMETER)
    parameters = dict(zip(design.family.parameter_names, np.exp(log_values), strict=True))
    return Draws(points[:, :column_count], parameters)


def compute_log_target(design: Design, prior: Prior, points: Array) -> Array:
    """Return the log target of `design` under `prior` at each of `points`; NaN becomes −∞."""
    draws = convert_points_to_draws(design, points)
    powers = get_tempering_powers(design)
    log_likelihood = np.zeros(len(points))
    for batch in iter_batches(len(points), 1, BATCH_POINT_COUNT):
        batch_draws = draws[batch]
        for rows in iter_batches(design.row_count, len(batch_draws), BATCH_CELL_COUNT):
            predictive = design.build_predictive(rows, batch_draws)
            log_densities = predictive.compute_log_density(design.response.values[rows, None])
            log_likelihood[batch] += powers[rows] @ log_densities
    log_prior = sum(
        compute_parameter_log_prior(prior, name, np.log(values))
        for name, values in draws.parameters.items()
    )
    return np.nan_to_num(log_likelihood + log_prior, nan=-np.inf)


def expand_log_target(design: Design, prior: Prior, points: Array) -> Quadratic:
    """Approximate the log target of `design` under `prior` by a quadratic.

    At the mean of `points`, the quadratic has the log target's mean gradient and mean curvature
    over `points`. For a single point, this is the second-order Taylor expansion.
    """
    # By row, with respect to η and then to each log parameter.
    row_gradients, row_curvatures = compute_row_derivatives(
        design, convert_points_to_draws(design, points)
    )
    matrix = design.predictor.matrix
    gradient = np.append(row_gradients[0] @ matrix, row_gradients[1:].sum(axis=1))
    cross_curvature = row_curvatures[0, 1:] @ matrix
    precision = np.block(
        [
            [(matrix.T * row_curvatures[0, 0]) @ matrix, cross_curvature.T],
            [cross_curvature, row_curvatures[1:, 1:].sum(axis=2)],
        ]
    )
    # The parameters' priors, by central differences.
    for index, name in enumerate(design.family.parameter_names, start=matrix.shape[1]):
        log_values = np.add.outer([-DIFFERENCE_STEP, 0, DIFFERENCE_STEP], points[:, index])
        log_priors = compute_parameter_log_prior(prior, name, log_values.ravel())
        below, center, above = log_priors.reshape(log_values.shape).mean(axis=1)
        gradient[index] += (above - below) / (2 * DIFFERENCE_STEP)
        precision[index, index] += (2 * center - below - above) / DIFFERENCE_STEP**2
    return Quadratic(gradient + precision @ points.mean(axis=0), precision)
