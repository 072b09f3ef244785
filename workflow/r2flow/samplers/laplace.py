"""Laplace approximations of a posterior, from which samplers take coordinates and proposals."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from r2flow.model.design import Design
from r2flow.model.linear_predictor import LinearPredictor
from r2flow.numerics.linalg import invert_absolute_hessian
from r2flow.numerics.newton import NewtonSteps, minimize_losses
from r2flow.priors import Prior
from r2flow.samplers.likelihood import compute_centered_r_factor
from r2flow.samplers.log_target import compute_log_target, expand_log_target
from r2flow.utils.arrays import Array

NEWTON_TOLERANCE = 5e-5  # of the gain in log density that a Newton step predicts
MAX_LOG_PARAMETER_STEP = 1  # a Newton step changes a family parameter by at most a factor of e
INITIAL_POINT_RIDGE = 1e-6  # keeps the least-squares problem of the initial point nonsingular
MIN_RESIDUAL_DF = 10  # the pilot estimates σ by least squares only with more degrees of freedom


class LaplaceApproximation(NamedTuple):
    """A normal distribution, by its mode `(size,)` and its precision matrix `(size, size)`."""

    mode: Array
    precision: Array


class RidgePosterior(NamedTuple):
    """A normal approximation of the coefficients' posterior under independent normal priors.

    Attributes
    ----------
    mode
        The mode minus the prior mean, of shape `(column_count,)`.
    precision
        The posterior precision matrix, of shape `(column_count, column_count)`.
    prior_precisions
        The priors' part of its diagonal, of shape `(column_count,)`.
    """

    mode: Array
    precision: Array
    prior_precisions: Array


def compute_typical_prior_factor(prior: Prior) -> Array:
    """Return a square matrix F such that FFᵀ is a typical covariance of the coefficients' `prior`.

    An unknown σ is set to `prior.pseudo_sigma`. A shrinkage prior is replaced by a ridge prior
    whose slopes' variances add up to the outcome's variance.
    """
    if prior.shrinkage is None:
        return prior.covariance_factor * np.where(prior.scales_with_sigma, prior.pseudo_sigma, 1)
    slope_count = len(prior.mean) - 1
    slope_sds = np.full(slope_count, prior.outcome_sd / np.sqrt(slope_count))
    return np.diag(np.append(prior.covariance_factor[0, 0], slope_sds))


def approximate_posterior(
    design: Design, prior: Prior, prior_factor: Array
) -> LaplaceApproximation:
    """Find the Laplace approximation for `design` by Newton's method with step halving.

    The coefficients are `prior.mean` + `prior_factor`·ε with a standard normal prior on ε, where
    `prior_factor` has shape `(column_count, epsilon_size)`. The approximation is for ε followed by
    the logarithms of the family's parameters.
    """
    predictor = design.predictor
    epsilon_predictor = LinearPredictor.from_matrix(
        predictor.matrix @ prior_factor, predictor.offset + predictor.matrix @ prior.mean
    )
    epsilon_design = replace(design, predictor=epsilon_predictor)
    start = _compute_initial_point(design, epsilon_design)
    objective = _NegativeLogPosterior(epsilon_design, prior, len(start))
    (mode,) = minimize_losses(objective, start[None], NEWTON_TOLERANCE).points
    return LaplaceApproximation(mode, np.linalg.inv(objective.covariance))


class _NegativeLogPosterior:
    """The `NewtonObjective` of `approximate_posterior`, which is a batch of one problem.

    Attributes
    ----------
    is_epsilon : (size,)
        Whether each coordinate belongs to ε, and not to the family's parameters.
    covariance : (size, size)
        The inverse Hessian of the latest Newton step.
    """

    covariance: Array

    def __init__(self, epsilon_design: Design, prior: Prior, size: int) -> None:
        """Use the coefficients ε of `epsilon_design`, and `prior` for the family's parameters."""
        self.design = epsilon_design
        self.prior = prior
        self.is_epsilon = np.arange(size) < epsilon_design.predictor.matrix.shape[1]

    def compute_losses(self, indices: Array, points: Array) -> Array:
        """Compute minus the unnormalized log posterior density at the only row of `points`."""
        (point,) = points
        log_target = compute_log_target(self.design, self.prior, points)
        return point @ (self.is_epsilon * point) / 2 - log_target

    def compute_steps(self, indices: Array, points: Array) -> NewtonSteps:
        """Compute the Newton step from the only row of `points`, and update `covariance`."""
        (point,) = points
        shift, precision = expand_log_target(self.design, self.prior, points)
        precision += np.diag(self.is_epsilon)
        gradient = shift - precision @ point
        self.covariance = invert_absolute_hessian(precision)
        step = self.covariance @ gradient
        predicted_decrease = step @ gradient / 2
        largest_parameter_step = np.abs(step[~self.is_epsilon]).max(initial=0)
        step /= max(largest_parameter_step / MAX_LOG_PARAMETER_STEP, 1)
        return NewtonSteps(step[None], np.array([predicted_decrease]))


def _compute_initial_point(design: Design, epsilon_design: Design) -> Array:
    """Return the family's initial values for `design`, as a point of `epsilon_design`.

    ε is the least-squares solution that moves every row's η to the initial intercept plus offset.
    """
    intercept, parameters = design.compute_initial_values()
    matrix = epsilon_design.predictor.matrix
    eta_change = intercept + design.predictor.offset - epsilon_design.predictor.offset
    epsilon = np.linalg.solve(
        matrix.T @ matrix + INITIAL_POINT_RIDGE * np.eye(matrix.shape[1]), eta_change @ matrix
    )
    return np.append(epsilon, np.log([parameters[name] for name in design.family.parameter_names]))


def approximate_coefficient_posterior(
    design: Design, prior: Prior, prior_factor: Array
) -> LaplaceApproximation:
    """Return the Laplace approximation of ε, with the family's parameters fixed at their mode.

    `design`, `prior` and `prior_factor` define ε as in `approximate_posterior`.
    """
    mode, precision = approximate_posterior(design, prior, prior_factor)
    epsilon_size = prior_factor.shape[1]
    return LaplaceApproximation(mode[:epsilon_size], precision[:epsilon_size, :epsilon_size])


def approximate_ridge_posterior(design: Design, prior: Prior) -> RidgePosterior:
    """Approximate the posterior of `design` with a ridge prior instead of the shrinkage `prior`."""
    prior_sds = compute_typical_prior_factor(prior).diagonal()
    if design.has_least_squares_likelihood:
        mode, precision = _solve_gaussian_ridge(design, prior, prior_sds)
    else:
        mode, precision = approximate_coefficient_posterior(design, prior, np.diag(prior_sds))
    return RidgePosterior(
        mode=mode * prior_sds,
        precision=precision / np.outer(prior_sds, prior_sds),
        prior_precisions=1 / prior_sds**2,
    )


def _solve_gaussian_ridge(design: Design, prior: Prior, prior_sds: Array) -> LaplaceApproximation:
    """Return the posterior of ε for the Gaussian `design`, at a point estimate of σ.

    The coefficients are `prior.mean` + `prior_sds`·ε, elementwise, with ε standard normal a priori.
    """
    r_factor = compute_centered_r_factor(design, prior)
    residual_df = design.response.weighted_row_count - design.predictor.slope_count - 1
    if residual_df > MIN_RESIDUAL_DF:
        sigma = abs(r_factor[-1, -1]) / np.sqrt(residual_df)
    else:
        sigma = prior.outcome_sd / np.sqrt(2)  # an R² of one half
    matrix = r_factor[:, :-1] * prior_sds / sigma
    precision = matrix.T @ matrix + np.eye(design.predictor.slope_count + 1)
    mode = np.linalg.solve(precision, matrix.T @ r_factor[:, -1] / sigma)
    return LaplaceApproximation(mode, precision)
