"""The exact projection of one draw with group effects, as a correction to least squares."""

from typing import NamedTuple

import numpy as np
from scipy import optimize

from r2flow.approximation.random_effects_solver import RandomEffectsSolver
from r2flow.families.divergence import DivergenceFamily
from r2flow.selection.least_squares_projector import LeastSquaresProjector
from r2flow.selection.linalg import compute_truncated_svd
from r2flow.selection.submodels import TermIndices
from r2flow.utils.arrays import Array

MAX_LOG_FACTOR = 30  # in absolute value, so that a trial point cannot overflow a parameter
# L-BFGS-B stops on the gradient, whose units are about posterior standard deviations. The tolerance
# of the loss is relative to a value with an arbitrary constant, so it is set near rounding.
GRADIENT_TOLERANCE = 1e-3
LOSS_TOLERANCE = 1e-13


class Correction(NamedTuple):
    """The difference between a submodel's exact projection and its least-squares projection.

    Attributes
    ----------
    coefficient_change : (submodel_column_count,)
        What is added to the coefficients.
    effect_change : (effect_count,)
        What is added to the group effects.
    parameter_factors
        The factor on each of the family's parameters, by name.
    """

    coefficient_change: Array
    effect_change: Array
    parameter_factors: dict[str, float]


class CorrectionProblem:
    """The Kullback-Leibler divergence plus the prior's penalty on the change δ of the effects.

    A point holds the coordinates of a `Correction`: those of the coefficients, then those of the
    effects, then those of the log parameters. They are scaled so that the Hessian is nearly the
    identity, and the origin is the least-squares projection.
    """

    def __init__(
        self,
        projector: LeastSquaresProjector,
        terms: TermIndices,
        solver: RandomEffectsSolver,
        effect_loadings: Array,
        residual_mean_square: Array,
    ) -> None:
        """Set up the problem around the least-squares projection.

        Parameters
        ----------
        projector
            The grouped projector of a single draw.
        terms
            The submodel.
        solver
            The projector's solver for δ, with all factors known.
        effect_loadings : (effect_count, column_count)
            The δ that substitutes for each column of the design matrix.
        residual_mean_square : (1,)
            The mean square of the η that neither the submodel's coefficients nor δ fit.
        """
        design = projector.design
        draw = projector.draws
        family = design.family
        assert isinstance(family, DivergenceFamily)
        self.family = family
        columns = design.predictor.get_term_columns(terms)
        assert design.predictor.groups
        self.design = design
        self.matrix = design.predictor.matrix[:, columns]
        self.group_matrix = design.predictor.groups.matrix
        self.effect_loadings = effect_loadings[:, columns]
        self.penalty_factor = solver.penalty_factor
        self.information = projector.mean_information

        reference_eta = design.predictor.compute_eta(slice(None), draw).T
        reference_parameters = {
            name: draw.parameters[name][:, None] for name in family.parameter_names
        }
        self.target = family.build_projection_target(reference_eta, reference_parameters)

        # The least-squares projection. Its η is `base_eta` plus the contribution of its δ.
        residual_coefficients = projector.compute_residual_coefficients(terms)
        self.base_eta = reference_eta[0] - design.predictor.matrix @ residual_coefficients[0]
        self.initial_delta = (residual_coefficients @ effect_loadings.T)[0]
        self.initial_parameters = family.project_parameters(draw.parameters, residual_mean_square)

        svd = compute_truncated_svd(projector.r_factor[:, columns], 1)
        self.coefficient_whitening = svd.whitening / np.sqrt(self.information)
        self.effect_scales = (solver.hessian.diagonal() * self.information) ** -0.5
        self.log_parameter_scale = design.row_count**-0.5

    def solve_correction(self) -> Correction:
        """Minimize the loss by L-BFGS-B, and return the correction at the minimum."""
        dimension = (
            self.coefficient_whitening.shape[1]
            + len(self.effect_scales)
            + len(self.family.parameter_names)
        )
        with np.errstate(all="ignore"):
            result = optimize.minimize(
                self._compute_loss,
                np.zeros(dimension),
                jac=True,
                method="L-BFGS-B",
                options={"gtol": GRADIENT_TOLERANCE, "ftol": LOSS_TOLERANCE},
            )
        return self._to_correction(result.x)

    def _to_correction(self, point: Array) -> Correction:
        """Convert `point` from the scaled coordinates to a correction."""
        boundaries = np.cumsum([self.coefficient_whitening.shape[1], len(self.effect_scales)])
        coefficient_part, effect_part, parameter_part = np.split(point, boundaries)
        coefficient_change = self.coefficient_whitening @ coefficient_part
        effect_change = self.effect_scales * effect_part - self.effect_loadings @ coefficient_change
        log_factors = self.log_parameter_scale * parameter_part
        factors = np.exp(np.clip(log_factors, -MAX_LOG_FACTOR, MAX_LOG_FACTOR))
        parameter_factors = dict(zip(self.family.parameter_names, factors, strict=True))
        return Correction(coefficient_change, effect_change, parameter_factors)

    def _compute_loss(self, point: Array) -> tuple[float, Array]:
        """Return the penalized divergence at `point`, and its gradient."""
        correction = self._to_correction(point)
        delta = self.initial_delta + correction.effect_change
        parameters = {
            name: self.initial_parameters[name][:, None] * factor
            for name, factor in correction.parameter_factors.items()
        }
        eta = (
            self.base_eta + self.matrix @ correction.coefficient_change + self.group_matrix @ delta
        )
        divergences, eta_gradients, log_gradients = self.family.compute_kl_divergence(
            self.target, eta[None], self.design.add_trials(parameters)
        )
        whitened_delta = self.penalty_factor @ delta
        penalty = self.information * whitened_delta @ whitened_delta / 2
        penalty_gradient = self.information * (whitened_delta @ self.penalty_factor)

        eta_gradient = eta_gradients[0]
        delta_gradient = eta_gradient @ self.group_matrix + penalty_gradient
        coefficient_gradient = eta_gradient @ self.matrix - delta_gradient @ self.effect_loadings
        gradient = np.concatenate(
            [
                coefficient_gradient @ self.coefficient_whitening,
                self.effect_scales * delta_gradient,
                self.log_parameter_scale * log_gradients[0],
            ]
        )
        return divergences[0] + penalty, gradient
