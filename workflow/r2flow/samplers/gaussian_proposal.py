"""The proposal distribution of the importance-resampled sampler.

The quadratic expansion of a log target equals the log likelihood of a small Gaussian design, the
surrogate. The surrogate's posterior under the true prior proposes the coefficients, and σ if the
family has one. A multivariate t distribution proposes the family's other parameters given those.
`log_target` defines the points that these functions take.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import stats

from r2flow.families import get_family
from r2flow.families.response import Response
from r2flow.families.scale_prior import ScalePrior
from r2flow.model.design import Design
from r2flow.model.draws import Draws
from r2flow.numerics.errors import check_finite
from r2flow.priors import Prior
from r2flow.samplers.initial_values import INITIAL_LOG_SD_RATIO
from r2flow.samplers.log_target import Quadratic, compute_log_target, expand_log_target
from r2flow.utils.arrays import Array

# For a family without σ, so many rows fix the surrogate's σ to within a thousandth.
FIXED_SIGMA_ROW_COUNT = 1e6
BASE_T_DF = 5  # the t proposal's degrees of freedom are this plus its dimension
MIN_EIGENVALUE_RATIO = 1e-13  # to the largest eigenvalue, so that the surrogate has full rank
WIDE_SIGMA_PRIOR_RATIO = 1e3  # of the scale of the surrogate's half-normal prior to σ


@dataclass(frozen=True)
class SurrogateResponse(Response):
    """A Gaussian response whose few rows have the likelihood of `effective_row_count` rows."""

    effective_row_count: float = 0

    @property
    def weighted_row_count(self) -> float:
        """The number of rows that the likelihood counts."""
        return self.effective_row_count


class WeightedPoints(NamedTuple):
    """Points `(point_count, point_size)`, and their log importance ratios `(point_count,)`."""

    points: Array
    log_weights: Array


class GaussianProposal:
    """A proposal for the posterior of `design` under `prior`, from an expansion over `points`.

    A numerical error is raised if the expansion is not the log density of such a proposal.

    Attributes
    ----------
    surrogate_design, surrogate_prior
        The Gaussian model, whose posterior draws `weight_draws` takes.
    """

    def __init__(self, design: Design, prior: Prior, points: Array) -> None:
        """Expand the log target of `design` under `prior` over `points`; build the surrogate."""
        self._design = design
        self._prior = prior
        self._has_sigma = design.family.parameter_names[:1] == ("sigma",)
        # The number of leading entries of a point that the surrogate proposes.
        self._surrogate_size = design.predictor.slope_count + 1 + int(self._has_sigma)
        self._quadratic = expand_log_target(design, prior, points)

        # The covariance of the other parameters, given the surrogate's entries.
        others = slice(self._surrogate_size, None)
        self._conditional_covariance = np.linalg.inv(self._quadratic.precision[others, others])
        np.linalg.cholesky(self._conditional_covariance)  # raises if the quadratic has no maximum
        check_finite(self._conditional_covariance, "the proposal's covariance")

        self.surrogate_design, sigma = self._build_surrogate_design(points)
        self.surrogate_prior = replace(
            prior,
            # The quadratic already includes the true prior of σ.
            parameter_priors={"sigma": ScalePrior(scale=WIDE_SIGMA_PRIOR_RATIO * sigma)},
            outcome_sd=sigma * np.exp(INITIAL_LOG_SD_RATIO),  # so that the chains start at `sigma`
        )

    def weight_draws(self, surrogate_draws: Draws, rng: np.random.Generator) -> WeightedPoints:
        """Complete `surrogate_draws` to points with `rng`, and weight them by the log target.

        The coefficients' prior is the same in the target and the proposal, so it cancels.
        """
        log_sigmas = np.log(surrogate_draws.parameters["sigma"])
        points = np.column_stack([surrogate_draws.coefficients, log_sigmas])
        points = points[:, : self._surrogate_size]
        log_proposal = self._compute_surrogate_log_target(surrogate_draws)
        if len(self._conditional_covariance):
            other_parameters, log_density = self._draw_other_parameters(points, rng)
            points = np.hstack([points, other_parameters])
            log_proposal = log_proposal + log_density
        log_target = compute_log_target(self._design, self._prior, points)
        return WeightedPoints(points, log_target - log_proposal)

    def _marginalize_other_parameters(self) -> Quadratic:
        """Return the quadratic in the surrogate's entries, with the others integrated out."""
        shift, precision = self._quadratic
        leading = slice(0, self._surrogate_size)
        others = slice(self._surrogate_size, None)
        regression = precision[leading, others] @ self._conditional_covariance
        return Quadratic(
            shift[leading] - regression @ shift[others],
            precision[leading, leading] - regression @ precision[others, leading],
        )

    def _build_surrogate_design(self, points: Array) -> tuple[Design, float]:
        """Return the Gaussian design that matches the quadratic near `points`, and its typical σ.

        The log likelihood of n rows with residual sum of squares S is −n·log σ − S/(2σ²). With
        respect to log σ, its gradient is S/σ² − n and its curvature is about 2n. Those determine n
        and S. The design has one row for each column, and a last row of zeros that completes S.
        """
        design = self._design
        column_count = design.predictor.slope_count + 1
        shift, precision = self._marginalize_other_parameters()
        if self._has_sigma:
            center = points[:, : self._surrogate_size].mean(axis=0)
            sigma = np.exp(center[-1])
            row_count = precision[-1, -1] / 2
            log_sigma_gradient = shift[-1] - precision[-1] @ center
            shift = shift - precision[:, -1] * center[-1]  # conditional on that σ
        else:
            sigma = self._prior.pseudo_sigma
            row_count = FIXED_SIGMA_ROW_COUNT
            log_sigma_gradient = 0.0

        # A least-squares problem for σ = 1, with matrixᵀ·matrix = precision and matrixᵀ·y = shift.
        eigenvalues, eigenvectors = np.linalg.eigh(precision[:column_count, :column_count])
        singular_values = np.sqrt(eigenvalues.clip(MIN_EIGENVALUE_RATIO * eigenvalues.max()))
        matrix = singular_values[:, None] * eigenvectors.T
        y = shift[:column_count] @ eigenvectors / singular_values
        mean_squares = np.square(points[:, :column_count] @ matrix.T - y).sum(axis=1).mean()
        remaining_squares = row_count + log_sigma_gradient - mean_squares
        if not remaining_squares > 0:
            raise np.linalg.LinAlgError(
                f"the surrogate's residual sum of squares is {remaining_squares:.3g}, not positive"
            )
        response = SurrogateResponse(
            name="",
            values=sigma * np.append(y, np.sqrt(remaining_squares)),
            effective_row_count=row_count,
        )
        predictor = replace(
            design.predictor,
            matrix=sigma * np.vstack([matrix, np.zeros(column_count)]),
            offset=np.zeros(column_count + 1),
        )
        return Design.from_predictor(get_family("gaussian"), response, predictor), sigma

    def _compute_surrogate_log_target(self, draws: Draws) -> Array:
        """Return the surrogate's log target at each of `draws`, up to a constant.

        If the family has no σ, the surrogate's σ is no part of a point, and is conditioned on.
        """
        surrogate = self.surrogate_design
        sigma = draws.parameters["sigma"]
        matrix = surrogate.predictor.matrix[:-1]
        squares = np.square(draws.coefficients @ matrix.T - surrogate.response.values[:-1]).sum(
            axis=1
        )
        log_target = -squares / (2 * sigma**2)
        if self._has_sigma:
            sigma_exponent = (
                1 - surrogate.response.weighted_row_count
            )  # 1 is from the Jacobian of log σ
            log_target += (
                sigma_exponent * np.log(sigma) - (surrogate.response.values[-1] / sigma) ** 2 / 2
            )
            log_target -= (sigma / self.surrogate_prior.parameter_priors["sigma"].scale) ** 2 / 2
        return log_target

    def _draw_other_parameters(
        self, leading_entries: Array, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """Draw the other log parameters from `rng`, given the `leading_entries` of each point.

        Return them, of shape `(point_count, parameter_count)`, and their proposal log densities.
        """
        covariance = self._conditional_covariance
        parameter_count = len(covariance)
        point_count = len(leading_entries)
        try:
            distribution = stats.multivariate_t(
                np.zeros(parameter_count), covariance, BASE_T_DF + parameter_count
            )
        except ValueError as error:  # SciPy's error for a negative eigenvalue
            raise np.linalg.LinAlgError(str(error)) from error
        noise = distribution.rvs(point_count, rng).reshape(point_count, parameter_count)
        shift, precision = self._quadratic
        size = self._surrogate_size
        means = (shift[size:] - leading_entries @ precision[:size, size:]) @ covariance
        return means + noise, distribution.logpdf(noise)
