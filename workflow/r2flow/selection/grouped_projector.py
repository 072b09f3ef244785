"""Projections of a model with group effects.

If the effects were refitted freely, they would absorb every group-level predictor. So each draw
keeps its effects, and a submodel may change them by δ at the cost that their prior puts on δ. For a
Gaussian that is least squares with a different R factor. In other families the projection of the
draws' center is solved exactly, and the draws follow it by least squares. In both cases the
submodel with all terms equals the reference.

A new cluster has no effects that could substitute for a predictor. So while clusters are left out,
the coefficients are fitted with only the known factors free, and the other factors fit the
residuals. A factor is *new* if it is nested in the held-out clusters, and *known* otherwise.
"""

from dataclasses import replace
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from r2flow.approximation.random_effects_solver import RandomEffectsSolver
from r2flow.model.design import Design
from r2flow.model.draws import GROUP_COVARIANCE, GROUP_EFFECTS, Draws
from r2flow.numerics.float32 import match_precision
from r2flow.numerics.linalg import compute_blockwise_r_factor
from r2flow.selection.deleted_rows import DeletedRows
from r2flow.selection.group_deletion import compute_deleted_rows
from r2flow.selection.grouped_correction import Correction, CorrectionProblem
from r2flow.selection.held_out import HeldOutSets
from r2flow.selection.least_squares_projector import LeastSquaresProjector
from r2flow.selection.linalg import TINY
from r2flow.selection.submodels import TermIndices
from r2flow.utils.arrays import Array, Parameters

CORRECTION_CACHE_SIZE = 1000  # submodels
MIN_SD_FACTOR = 0.3  # the most that a projection shrinks a group term's sd; chosen empirically


class _MeanSquares(NamedTuple):
    """The mean square of the η that a submodel's coefficients do not fit, in two parts.

    Attributes
    ----------
    absorbed : (draw_count,)
        The part that the change δ of the group effects fits.
    residual : (draw_count,)
        The remainder.
    """

    absorbed: Array
    residual: Array


class GroupedProjector(LeastSquaresProjector):
    """Projects by penalized least squares, in which the group effects may change by δ.

    Attributes
    ----------
    groups
        The group terms of the design.
    new_factors
        The indices of the factors whose levels are new in a held-out cluster.
    effect_loadings : (effect_count, column_count)
        The δ that substitutes for each column of the design matrix.
    get_correction
        Caches `_solve_correction`.
    """

    def __init__(self, design: Design, draws: Draws) -> None:
        """Regress the columns of `design` on its group terms, at the point estimate of `draws`."""
        assert design.predictor.groups
        self.groups = design.predictor.groups
        self.new_factors: list[int] = []
        cluster_codes = design.splitter.held_out_cluster_codes
        if cluster_codes is not None:
            self.new_factors = self.groups.find_nested_factors(cluster_codes)
        super().__init__(design, draws)
        self.effect_loadings = self._compute_effect_loadings()
        self.get_correction = lru_cache(CORRECTION_CACHE_SIZE)(self._solve_correction)
        self._get_mean_squares = lru_cache(self.cache_size)(self._compute_mean_squares)

    @cached_property
    def _known_solver(self) -> RandomEffectsSolver:
        """The solver for the δ of the known factors, with the covariance in the weights' units."""
        assert self.design.known_groups
        covariance = self.groups.get_covariance(self.draws.point_estimate)[0]
        return RandomEffectsSolver(
            self.design.known_groups, self.row_weights, covariance * self.mean_information
        )

    @cached_property
    def _known_regression(self) -> tuple[Array, Array]:
        """The loadings on the known factors alone, and the R factor of the loss that remains."""
        return self._known_solver.project_design(self.design)

    def _compute_r_factor(self) -> Array:
        """Return the R factor of the penalized loss with the known factors' δ profiled out."""
        _, r_factor = self._known_regression
        return r_factor

    def _compute_effect_loadings(self) -> Array:
        """Return the loadings on the known factors, plus those of their residuals on the new."""
        known_loadings, _ = self._known_regression
        if not self.new_factors:
            return known_loadings
        known_solver = self._known_solver
        known_factors = np.setdiff1d(np.arange(len(self.groups.factors)), self.new_factors)
        new_solver = replace(known_solver, groups=self.groups.mark_levels_as_new(known_factors))
        fitted_moments = new_solver.weighted_transpose @ known_solver.groups.matrix @ known_loadings
        matrix = self.design.predictor.matrix
        residual_moments = new_solver.weighted_transpose @ matrix - fitted_moments
        return known_loadings + new_solver.solve(residual_moments)

    def _compute_deleted_rows(self, partition: HeldOutSets) -> DeletedRows:
        """Return the downdate for each set of `partition`, with its effect on the known factors."""
        if len(self.new_factors) == len(self.groups.factors):
            return super()._compute_deleted_rows(partition)
        known_loadings, _ = self._known_regression
        return compute_deleted_rows(
            self.design.predictor.matrix,
            self._known_solver,
            known_loadings,
            self.r_factor,
            partition,
        )

    @cached_property
    def _ungrouped_r_factor(self) -> Array:
        """The R factor of the weighted design matrix, without group effects."""
        return super()._compute_r_factor()

    @cached_property
    def _residual_r_factor(self) -> Array:
        """The R factor of the weighted residuals of the design matrix after δ, without penalty."""
        matrix = self.design.predictor.matrix

        def compute_residuals(rows: slice) -> Array:
            """Return the weighted residuals of `rows`."""
            residuals = matrix[rows] - self.groups.matrix[rows] @ self.effect_loadings
            return residuals * np.sqrt(self.row_weights[rows, None])

        return compute_blockwise_r_factor(compute_residuals, self.design.row_count)

    def _compute_mean_squares(self, terms: TermIndices) -> _MeanSquares:
        """Split the mean square of the η that the coefficients of `terms` do not fit."""
        coefficients = self.compute_residual_coefficients(terms)
        row_count = self.design.row_count
        total = np.square(coefficients @ self._ungrouped_r_factor.T).sum(axis=1) / row_count
        residual = np.square(coefficients @ self._residual_r_factor.T).sum(axis=1) / row_count
        return _MeanSquares(absorbed=(total - residual).clip(0), residual=residual)

    def _is_least_squares_exact(self, terms: TermIndices) -> bool:
        """Return whether the projection onto `terms` needs no correction."""
        has_all_terms = len(terms) == len(self.design.predictor.terms)
        return has_all_terms or self.design.has_least_squares_likelihood

    def project_parameters(self, terms: TermIndices, residual_mean_square: Array) -> Parameters:
        """Project as the base class does, with the share of the mean square that δ does not fit."""
        noise_squares = self.design.row_count * self._get_mean_squares(terms).residual
        penalized_squares = np.maximum(self.get_fit(terms).residual_squares, noise_squares + TINY)
        noise_share = match_precision(noise_squares / penalized_squares, residual_mean_square)
        parameters = super().project_parameters(terms, noise_share * residual_mean_square)
        if self._is_least_squares_exact(terms):
            return parameters
        factors = self._center_projector.get_correction(terms).parameter_factors
        return {name: parameters[name] * factor for name, factor in factors.items()}

    @cached_property
    def _center_projector(self) -> GroupedProjector:
        """The projector of the center with all factors known, whose correction all draws get."""
        return GroupedProjector(
            self.design.with_rows_held_out(),
            self.draws.point_estimate,
        )

    def _compute_projection(self, terms: TermIndices) -> Draws:
        projected = super()._compute_projection(terms)
        coefficients = projected.coefficients
        effect_changes = self.compute_residual_coefficients(terms) @ self.effect_loadings.T
        effects = self.draws.parameters[GROUP_EFFECTS] + effect_changes
        covariance = self.groups.get_covariance(self.draws)
        if not self._is_least_squares_exact(terms):
            correction = self._center_projector.get_correction(terms)
            coefficients = coefficients + correction.coefficient_change
            effects = effects + correction.effect_change
            sd_factors = self._compute_sd_factors(correction.effect_change)
            covariance = covariance * np.outer(sd_factors, sd_factors)
        covariance = covariance + self._compute_added_covariance(terms, effect_changes)
        group_parameters = {
            GROUP_EFFECTS: effects,
            GROUP_COVARIANCE: covariance.reshape(len(self.draws), -1),
        }
        return Draws(coefficients, {**projected.parameters, **group_parameters})

    def _compute_sd_factors(self, effect_change: Array) -> Array:
        """Return the factor by which `effect_change`, `(effect_count,)`, shrinks each group term.

        Under a nonlinear link, dropping a predictor attenuates the effects, and so their standard
        deviation. The factor is 1 plus the slope of the change on the term's mean effects.
        """
        mean_effects = self.draws.point_estimate.parameters[GROUP_EFFECTS][0]
        term_indices = self.groups.term_index_by_effect
        cross_products = np.bincount(term_indices, mean_effects * effect_change)
        squares = np.bincount(term_indices, mean_effects**2).clip(TINY)
        return (1 + cross_products / squares).clip(MIN_SD_FACTOR, 1)

    def _compute_added_covariance(self, terms: TermIndices, effect_changes: Array) -> Array:
        """Return what the submodel `terms` adds to the covariance of a new group's effects.

        That is the mean square of `effect_changes`, `(draw_count, effect_count)`, rescaled to
        account for all the variance of η that δ absorbs. The result has shape
        `(draw_count, group_term_count, group_term_count)`.
        """
        covariance = self.groups.compute_mean_square(effect_changes)
        eta_variance = np.sum(covariance * self._group_value_moments, axis=(1, 2))
        absorbed_variance = self._get_mean_squares(terms).absorbed
        covariance *= (absorbed_variance / eta_variance.clip(TINY))[:, None, None]
        return covariance

    @cached_property
    def _group_value_moments(self) -> Array:
        """The weighted mean over the rows of the outer product of the group terms' values."""
        return self.groups.values.T * self.row_weights @ self.groups.values / self.design.row_count

    def _solve_correction(self, terms: TermIndices) -> Correction:
        """Return the step from the least-squares projection onto `terms` to the exact one.

        The projector must have a single draw and no new factors, as `_center_projector` has.
        """
        problem = CorrectionProblem(
            self,
            terms,
            solver=self._known_solver,
            effect_loadings=self.effect_loadings,
            residual_mean_square=self._get_mean_squares(terms).residual,
        )
        return problem.solve_correction()
