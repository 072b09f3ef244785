"""Derivatives of each row's log likelihood by central differences.

A family therefore needs to provide no derivatives of its log density.
"""

from itertools import combinations

import numpy as np

from r2flow.model.design import Design
from r2flow.model.draws import Draws
from r2flow.utils.arrays import Array

# The steps of the central differences. A step in η is multiplied by σ if the family has one.
DIFFERENCE_STEP = 1e-3  # for first and second derivatives together
GRADIENT_STEP = 1e-4  # for the gradient alone
# The share of the mean information that is added to each row's, so that none is zero.
RELATIVE_INFORMATION_FLOOR = 1e-12


def apply_tempering(design: Design, row_values: Array) -> Array:
    """Multiply `row_values`, `(row_count,)`, by the tempering powers of `design`, if it has any."""
    if design.response.tempering_powers is None:
        return row_values
    return row_values * design.response.tempering_powers


def compute_gradient_and_information(design: Design, draw: Draws) -> tuple[Array, Array]:
    """Compute each row's log-likelihood gradient and Fisher information in η, at a single `draw`.

    Both have the shape `(row_count,)`, and the working response is η + gradient / information.
    Both are reduced in a row of `design` whose η is uncertain because of a missing value.
    """
    predictive = design.build_predictive(slice(None), draw, keep_group_effects=True)
    family = design.family
    y = design.response.values[:, None]
    eta = predictive.eta
    parameters = predictive.parameters

    information = family.compute_information(eta, parameters)
    step = GRADIENT_STEP * np.median(parameters.get("sigma", 1))
    forward_log_density = family.compute_log_density(y, eta + step, parameters)
    difference = forward_log_density - family.compute_log_density(y, eta - step, parameters)
    if predictive.eta_variance is not None:
        variance_inflation = 1 + predictive.eta_variance * information
        difference = difference / variance_inflation
        information = information / variance_inflation

    gradient = apply_tempering(design, difference[:, 0]) / (2 * step)
    information_floor = RELATIVE_INFORMATION_FLOOR * information.mean()
    return gradient, apply_tempering(design, information[:, 0] + information_floor)


def compute_row_derivatives(design: Design, draws: Draws) -> tuple[Array, Array]:
    """Compute the first two derivatives of each row's log density, averaged over `draws`.

    The coordinates are η and then the logarithm of each auxiliary parameter of `design.family`.

    Returns
    -------
    gradients
        The gradient of the quadratic approximation at the mean of `draws`,
        `(coordinate_count, row_count)`.
    negative_hessians
        The negated second derivatives, `(coordinate_count, coordinate_count, row_count)`.
    """
    parameter_names = design.family.parameter_names
    eta, parameters = design.compute_likelihood_inputs(slice(None), draws)
    coordinate_count = 1 + len(parameter_names)
    steps = np.full(coordinate_count, DIFFERENCE_STEP)
    steps[0] *= np.median(parameters.get("sigma", 1))

    def compute_mean_log_density(shift: Array) -> Array:
        """Compute each row's mean log density after `shift` is added to every draw."""
        shifted_parameters = {
            name: parameters[name] * np.exp(log_shift)
            for name, log_shift in zip(parameter_names, shift[1:], strict=True)
        }
        log_density = design.family.compute_log_density(
            design.response.values[:, None], eta + shift[0], {**parameters, **shifted_parameters}
        )
        return apply_tempering(design, log_density.mean(axis=1))

    shifts = np.diag(steps)
    central = compute_mean_log_density(np.zeros(coordinate_count))
    forward = np.array([compute_mean_log_density(shift) for shift in shifts])
    backward = np.array([compute_mean_log_density(-shift) for shift in shifts])
    second_differences = 2 * central - forward - backward

    negative_hessians = np.empty((coordinate_count, coordinate_count, design.row_count))
    for index, step in enumerate(steps):
        negative_hessians[index, index] = second_differences[index] / (step * step)
    for first, second in combinations(range(coordinate_count), 2):
        joint_shift = shifts[first] + shifts[second]
        joint_sum = compute_mean_log_density(joint_shift) + compute_mean_log_density(-joint_shift)
        mixed_difference = (
            central - (joint_sum + second_differences[first] + second_differences[second]) / 2
        )
        negative_hessians[first, second] = mixed_difference / (steps[first] * steps[second])
        negative_hessians[second, first] = negative_hessians[first, second]
    return (forward - backward) / (2 * steps[:, None]), negative_hessians
