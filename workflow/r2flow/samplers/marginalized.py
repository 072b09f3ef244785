"""The marginalized sampler, for a Gaussian likelihood under a shrinkage prior.

The coefficients are integrated out, NUTS samples the scales, and the coefficients are drawn exactly
given the scales. For prior variances v, let δ = σ²/v and A = XᵀX + diag(δ), and let y be the
response minus its prior mean. The coefficients' deviations from their prior mean are then
Normal(m, σ²A⁻¹) with m = A⁻¹Xᵀy, and the marginal deviance of n rows is, up to a constant,

    log|A| + (yᵀy − mᵀAm)/σ² + 2n·log σ − Σ log δ.

The derivative of its first two terms with respect to δⱼ is (A⁻¹)ⱼⱼ + (mⱼ/σ)². One Cholesky
factorization gives all of these, so automatic differentiation does not pass through it.

With more columns than rows, the smaller matrix is K = X·diag(δ)⁻¹·Xᵀ + I. By the Woodbury identity,

    log|A| = log|K| + Σ log δ,    yᵀy − mᵀAm = yᵀK⁻¹y,
    mⱼ = xⱼᵀK⁻¹y/δⱼ,              (A⁻¹)ⱼⱼ = 1/δⱼ − xⱼᵀK⁻¹xⱼ/δⱼ²,

where xⱼ is column j of X.
"""

from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pytensor.gradient import disconnected_grad

from r2flow.compilation.numba_linalg import (
    compute_scaled_gram,
    compute_whitened_squared_norms,
    invert_cholesky_factor,
)
from r2flow.compilation.numba_ops import NumbaOp, build_gradient_term
from r2flow.compilation.nuts_settings import NutsSettings
from r2flow.compilation.parameterization import NOISE_DATA_NAME, Parameterization
from r2flow.families.scale_prior import add_scalar_data
from r2flow.model.design import Design
from r2flow.priors import Prior
from r2flow.records.methods import SamplerName
from r2flow.samplers.base import DEFAULT_SETTINGS, count_factorization_operations
from r2flow.samplers.likelihood import compute_centered_r_factor
from r2flow.samplers.matheron import ConditionalDrawOp
from r2flow.samplers.nuts import NutsSampler
from r2flow.samplers.shrinkage_model import ShrinkageScales, build_shrinkage_parameterization
from r2flow.utils.arrays import Array

MAX_SMALL_SLOPE_COUNT = 100  # up to which A is factorized even if there are fewer rows
COSTLY_GRADIENT_OPERATIONS = 1e7
# Up to this ratio of variances, float32 rounding changes the log density by less than 0.01.
MAX_FLOAT32_SIGNAL_TO_NOISE = 1000
# Added to each slope's prior variance, whose square must not underflow in the gradient of δ.
MIN_SLOPE_VARIANCE = 1e-150


class Factorization(Enum):
    """The matrix that each gradient factorizes."""

    COEFFICIENT_SPACE = auto()  # A
    OBSERVATION_SPACE = auto()  # K


class _RidgeSolution(NamedTuple):
    """The symbolic solution of the ridge regression with the penalties δ.

    Attributes
    ----------
    log_determinant, residual_squares
        log|A| and yᵀy − mᵀAm.
    mean, unit_variances
        m and the diagonal of A⁻¹, each of shape `(column_count,)`.
    draw
        A draw from Normal(m, σ²A⁻¹), of shape `(column_count,)`.
    """

    log_determinant: Any
    residual_squares: Any
    mean: Any
    unit_variances: Any
    draw: Any


@dataclass(frozen=True)
class MarginalizedSampler(NutsSampler):
    """Samples only the scales of a shrinkage prior, for a Gaussian likelihood.

    Attributes
    ----------
    factorization
        The matrix to factorize. The default is the cheaper one for each design.
    """

    factorization: Factorization | None = None

    def supports(self, design: Design, prior: Prior) -> bool:
        return (
            super().supports(design, prior)
            and design.has_least_squares_likelihood
            and prior.shrinkage is not None
            and not prior.is_multilevel
        )

    def estimate_cost(self, design: Design, prior: Prior) -> float:
        return count_factorization_operations(design, prior)

    def get_default_settings(self, design: Design, prior: Prior) -> NutsSettings:
        if self.estimate_cost(design, prior) <= COSTLY_GRADIENT_OPERATIONS:
            return DEFAULT_SETTINGS
        # The scales are nearly standard normal: they need little tuning and no long trajectory.
        return replace(DEFAULT_SETTINGS, draw_count=750, tune_count=100, max_depth=4)

    def get_refit_settings(
        self, design: Design, prior: Prior, settings: NutsSettings
    ) -> NutsSettings:
        refit_settings = super().get_refit_settings(design, prior, settings)
        if self.estimate_cost(design, prior) <= COSTLY_GRADIENT_OPERATIONS:
            return refit_settings
        return replace(refit_settings, thin=1)

    def build_parameterization(self, design: Design, prior: Prior) -> Parameterization:
        factorization = self.factorization or _choose_factorization(design)
        if factorization is Factorization.COEFFICIENT_SPACE:
            name = SamplerName.MARGINALIZED
        else:
            name = SamplerName.MARGINALIZED_OBSERVATION_SPACE
        add_likelihood = partial(_add_marginal_likelihood, factorization)
        return build_shrinkage_parameterization(name, design, prior, add_likelihood)


def _choose_factorization(design: Design) -> Factorization:
    """Return the factorization that is cheaper for the shape of `design`."""
    if design.predictor.slope_count <= max(design.row_count, MAX_SMALL_SLOPE_COUNT):
        return Factorization.COEFFICIENT_SPACE
    return Factorization.OBSERVATION_SPACE


def _add_marginal_likelihood(
    factorization: Factorization, design: Design, prior: Prior, scales: ShrinkageScales
) -> Any:
    """Add the marginal likelihood of `design` given `scales` to the current PyMC model.

    It is computed by `factorization`. Return a conditional draw of the coefficients minus
    `prior.mean`, of shape `(column_count,)`.
    """
    sigma = scales.sigma
    r_factor = compute_centered_r_factor(design, prior)
    intercept_penalty = sigma**2 / scales.intercept_variance
    slope_penalties = sigma**2 / (scales.slope_variances + MIN_SLOPE_VARIANCE)
    penalties = pt.concatenate([intercept_penalty[None], slope_penalties])
    if factorization is Factorization.COEFFICIENT_SPACE:
        solution = _solve_in_coefficient_space(r_factor, penalties, sigma)
    else:
        solution = _solve_in_observation_space(r_factor, penalties, sigma)
    penalty_gradient = solution.unit_variances + (solution.mean / disconnected_grad(sigma)) ** 2
    deviance = (
        solution.log_determinant
        + solution.residual_squares / sigma**2
        + 2 * add_scalar_data("n", design.response.weighted_row_count) * pt.log(sigma)
        + (build_gradient_term(penalty_gradient[0], intercept_penalty) - pt.log(intercept_penalty))
        + (
            build_gradient_term(penalty_gradient[1:], slope_penalties)
            - pt.log(slope_penalties).sum()
        )
    )
    pm.Potential("marginal", -0.5 * deviance)
    return solution.draw


def _solve_in_coefficient_space(r_factor: Array, penalties: Any, sigma: Any) -> _RidgeSolution:
    """Solve by factorizing A, for the `r_factor` of [X, y] and symbolic `penalties` and `sigma`."""
    column_count = r_factor.shape[1] - 1
    outputs: Any = _PrecisionFactorizationOp()(
        pm.Data("gram", r_factor.T @ r_factor),
        penalties,
        pm.Data(NOISE_DATA_NAME, np.zeros(column_count)),
    )
    scalars, mean, unit_variances, unit_noise = map(disconnected_grad, outputs)
    return _RidgeSolution(scalars[0], scalars[1], mean, unit_variances, mean + sigma * unit_noise)


def _solve_in_observation_space(r_factor: Array, penalties: Any, sigma: Any) -> _RidgeSolution:
    """Solve by factorizing K, for the `r_factor` of [X, y] and symbolic `penalties` and `sigma`."""
    transposed_matrix = np.ascontiguousarray(r_factor[:, :-1].T)
    columns = pm.Data("columns", transposed_matrix)
    float32_columns = pytensor.shared(transposed_matrix.astype("float32"), "float32_columns")
    y = pm.Data("y", r_factor[:, -1])
    relative_variances = 1 / penalties
    outputs: Any = _CovarianceFactorizationOp()(columns, float32_columns, y, relative_variances)
    scalars, mean, unit_variances, inverse_factor = map(disconnected_grad, outputs)

    # One standard normal value for each column, followed by one for each row.
    noise = pm.Data(NOISE_DATA_NAME, np.zeros(sum(transposed_matrix.shape)))
    column_count = columns.shape[0]  # symbolic, so that the graph does not depend on its value
    draw_over_sigma = ConditionalDrawOp()(
        columns,
        relative_variances,
        inverse_factor,
        y / sigma - noise[column_count:],
        noise[:column_count],
    )
    return _RidgeSolution(scalars[0], scalars[1], mean, unit_variances, sigma * draw_over_sigma)


def _factorize_precision(gram: Array, penalties: Array, noise: Array) -> tuple[Array, ...]:
    """Solve the ridge regression with A = XᵀX + diag(δ) = LLᵀ, by one Cholesky factorization.

    The inverse Cholesky factor of [[A, Xᵀy], [yᵀX, yᵀy]] is [[L⁻¹, 0], [−mᵀ/r, 1/r]], where
    m = A⁻¹Xᵀy and r² = yᵀy − mᵀAm is the penalized residual sum of squares.

    Parameters
    ----------
    gram
        The Gram matrix of [X, y], of shape `(column_count + 1, column_count + 1)`.
    penalties
        δ, of shape `(column_count,)`.
    noise
        Standard normal values, of shape `(column_count,)`.

    Returns
    -------
    scalars
        log|A| and r².
    mean
        m, of shape `(column_count,)`.
    unit_variances
        The diagonal of A⁻¹: the coefficients' conditional variances for σ = 1.
    unit_noise
        L⁻ᵀ·`noise`, which is Normal(0, A⁻¹), of shape `(column_count,)`.
    """
    column_count = len(penalties)
    inverse_factor = gram.copy()
    for i in range(column_count):
        inverse_factor[i, i] += penalties[i]
    augmented_log_determinant = invert_cholesky_factor(inverse_factor)
    inverse_residual_norm = inverse_factor[column_count, column_count]
    scalars = np.empty(2)
    scalars[0] = augmented_log_determinant + 2 * np.log(inverse_residual_norm)
    scalars[1] = 1 / inverse_residual_norm**2

    mean = np.empty(column_count)
    unit_variances = np.zeros(column_count)
    unit_noise = np.zeros(column_count)
    for i in range(column_count):
        mean[i] = -inverse_factor[column_count, i] / inverse_residual_norm
        row_noise = noise[i]
        for j in range(i + 1):
            unit_variances[j] += inverse_factor[i, j] ** 2
            unit_noise[j] += row_noise * inverse_factor[i, j]
    return scalars, mean, unit_variances, unit_noise


class _PrecisionFactorizationOp(NumbaOp):
    """`_factorize_precision` as an operation without a gradient."""

    kernel = staticmethod(_factorize_precision)
    output_ndims = (1, 1, 1, 1)


def _factorize_covariance(
    columns: Array, float32_columns: Array, y: Array, relative_variances: Array
) -> tuple[Array, ...]:
    """Solve the ridge regression with K = X·diag(δ)⁻¹·Xᵀ + I = LLᵀ, by one Cholesky factorization.

    Parameters
    ----------
    columns, float32_columns
        Xᵀ in double and in single precision, of shape `(column_count, row_count)`.
    y
        The response, of shape `(row_count,)`.
    relative_variances
        1/δ, of shape `(column_count,)`.

    Returns
    -------
    scalars, mean, unit_variances
        As for `_factorize_precision`. The last two have single precision, because they serve only
        the gradient, and an error in the gradient alone cannot bias NUTS.
    inverse_factor
        L⁻¹, of shape `(row_count, row_count)`.
    """
    relative_sds = np.sqrt(relative_variances)
    if relative_variances[1:].sum() < MAX_FLOAT32_SIGNAL_TO_NOISE:  # this halves the cost
        covariance = compute_scaled_gram(float32_columns, relative_sds)
    else:
        covariance = compute_scaled_gram(columns, relative_sds)
    for i in range(len(y)):
        covariance[i, i] += 1
    log_determinant = invert_cholesky_factor(covariance)
    inverse_factor = covariance  # overwritten by the call above

    solved_y = np.dot(np.dot(inverse_factor, y), inverse_factor)  # K⁻¹y
    scalars = np.empty(2)
    scalars[0] = log_determinant - np.log(relative_variances).sum()
    scalars[1] = np.dot(solved_y, y)
    mean = relative_variances * np.dot(float32_columns, solved_y.astype(np.float32))
    squared_norms = compute_whitened_squared_norms(float32_columns, inverse_factor)
    unit_variances = relative_variances * (1 - relative_variances * squared_norms)
    return scalars, mean, unit_variances, inverse_factor


class _CovarianceFactorizationOp(NumbaOp):
    """`_factorize_covariance` as an operation without a gradient."""

    kernel = staticmethod(_factorize_covariance)
    output_ndims = (1, 1, 1, 2)
