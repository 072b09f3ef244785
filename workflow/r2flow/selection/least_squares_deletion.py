"""Exact case deletion for a least-squares projection."""

from dataclasses import replace

import numpy as np

from r2flow.model.predictive_distribution import PredictiveDistribution
from r2flow.numerics.float32 import FLOAT32, match_precision
from r2flow.selection.deletion import (
    CaseDeletion,
    DeletionStep,
    RowPredictions,
    multiply_stacks,
    replace_parameters,
    solve_downdated,
)
from r2flow.selection.held_out import HeldOutBatch, HeldOutSets
from r2flow.selection.least_squares_projector import LeastSquaresProjector
from r2flow.selection.linalg import TINY
from r2flow.selection.submodels import TermIndices
from r2flow.utils.arrays import Array

# Held-out rows are not deleted from the residual variance if that changes the total elpd by less.
MIN_VARIANCE_ELPD_CHANGE = 1e-4


class LeastSquaresDeletion(CaseDeletion):
    """Downdates the coefficients and the residual variance of one submodel for held-out sets."""

    projector: LeastSquaresProjector

    def __init__(
        self, projector: LeastSquaresProjector, partition: HeldOutSets, terms: TermIndices
    ) -> None:
        """Fit the submodel `terms` with `projector`, to delete the sets of `partition` from it."""
        super().__init__(projector, terms)
        self.fit = projector.get_fit(terms)
        self.residual_coefficients: Array = projector.compute_residual_coefficients(terms).astype(
            projector.scoring_dtype, copy=False
        )
        self.deleted_rows = projector.get_deleted_rows(partition)
        self.updates_variance = self._estimate_elpd_change(partition) > MIN_VARIANCE_ELPD_CHANGE

    def _estimate_elpd_change(self, partition: HeldOutSets) -> float:
        """Estimate how much deleting the sets of `partition` from the variance changes the elpd."""
        residual_squares = self.fit.residual_squares.mean()
        variance_ratio = self.projector.mean_information * residual_squares / self.design.row_count
        systematic_change = variance_ratio**2 * partition.sizes.mean()
        random_change = variance_ratio / np.sqrt(partition.set_count)
        return systematic_change + random_change

    def iter_predictions(self, batch: HeldOutBatch, is_requested: Array) -> RowPredictions:
        return self._iter_step_predictions(batch, self._compute_step(batch), is_requested)

    def _compute_step(self, batch: HeldOutBatch) -> DeletionStep:
        """Return the exact step that deletes each set of `batch`."""
        deleted = self.deleted_rows.gather_rows(batch.set_indices)
        set_count, set_size, column_count = deleted.shape
        flat_rows = match_precision(deleted, self.residual_coefficients).reshape(-1, column_count)
        residuals = (flat_rows @ self.residual_coefficients.T).reshape(set_count, set_size, -1)
        whitened = deleted[..., self.columns] @ self.fit.whitening
        rank = whitened.shape[2]

        # The step has one component for each row of a set or each coordinate, whichever are fewer.
        has_row_components = set_size <= rank
        if has_row_components:
            gradients = whitened.mT
            amounts = residuals
        else:
            gradients = np.eye(rank)[None]
            amounts = multiply_stacks(whitened.mT, residuals)
        solution, _, null_basis = solve_downdated(whitened, gradients, self.fit.whitening)
        step = DeletionStep(-self.fit.whitening @ solution, amounts, null_basis)
        if not self.updates_variance:
            return step

        # The sum of squares loses the set's residuals, and what the step gains on the other rows.
        gain_matrices = gradients.mT @ solution
        if has_row_components:
            removed_squares = _compute_quadratic_forms(gain_matrices + np.eye(set_size), residuals)
        else:
            gains = _compute_quadratic_forms(gain_matrices, amounts)
            removed_squares = gains + np.square(residuals).sum(axis=1)
        mean_square = self._compute_training_mean_square(removed_squares, batch)
        return step._replace(residual_mean_square=mean_square)

    def _compute_training_mean_square(self, removed_squares: Array, batch: HeldOutBatch) -> Array:
        """Return the residual mean square without each set of `batch`, `(set_count, draw_count)`.

        `removed_squares` is the decrease of the residual sum of squares, and is overwritten.
        """
        total_squares = match_precision(self.fit.residual_squares, removed_squares)
        squares = np.subtract(total_squares, removed_squares, out=removed_squares)
        np.abs(squares, out=squares)  # a negative value is rounding error
        training_row_counts = self.design.row_count - batch.mask.sum(axis=1, keepdims=True)
        squares *= match_precision(1 / training_row_counts, squares)
        return squares

    @property
    def _step_origin(self) -> Array:
        """The least-squares coefficients, without the correction of a grouped projection."""
        return self.fit.coefficients

    def _predict_without_deletion(self, rows: Array) -> PredictiveDistribution:
        """Predict `rows` by the projection on all rows, in the projector's `scoring_dtype`."""
        predicted = super()._predict_without_deletion(rows)
        return predicted.to_float32() if self.projector.scoring_dtype is FLOAT32 else predicted

    def _gather_predictors(self, rows: Array) -> Array:
        """Return the predictors of `rows`, with the response of the known groups' effects."""
        predictors = super()._gather_predictors(rows)
        if self.deleted_rows.group_adjustment is None:
            return predictors
        return predictors + self.deleted_rows.group_adjustment[rows[..., None], self.columns]

    def _compute_eta_change(self, step: DeletionStep, rows: Array) -> Array:
        """Return the change of η at `rows` by `step`, and by their deletion from the effects."""
        eta_change = super()._compute_eta_change(step, rows)
        group_deletion = self.deleted_rows.group_deletion
        if group_deletion is not None:
            effect_contribution = group_deletion[rows.ravel()] @ self.residual_coefficients.T
            eta_change -= effect_contribution.reshape(eta_change.shape)
        return eta_change

    def _adjust_dispersion(
        self,
        predicted: PredictiveDistribution,
        step: DeletionStep,
        rows: Array,
        set_positions: Array,
    ) -> PredictiveDistribution:
        if step.residual_mean_square is None:
            return predicted
        mean_square = step.residual_mean_square
        # With one row for each set, in order, the indexing would only copy.
        if not np.array_equal(set_positions, np.arange(len(mean_square))):
            mean_square = mean_square[set_positions]
        eta_variance = self._rescale_new_level_variance(predicted, rows, mean_square)
        parameters = self.projector.project_parameters(self.terms, mean_square)
        return replace(replace_parameters(predicted, parameters), eta_variance=eta_variance)

    def _rescale_new_level_variance(
        self, predicted: PredictiveDistribution, rows: Array, mean_square: Array
    ) -> Array | None:
        """Return the variance of η in `predicted` after the deletion of each of `rows`.

        The variance that the projection adds to a new level's effects is scaled in proportion to
        the residual `mean_square` of the training rows, which is `(len(rows), draw_count)`.
        """
        groups = self.design.known_groups
        if not groups:
            return predicted.eta_variance
        submodel_variance = groups.compute_new_level_variance(rows, self.projected)
        if submodel_variance is None:
            return predicted.eta_variance
        reference_variance = groups.compute_new_level_variance(rows, self.projector.draws)
        added_variance = (submodel_variance - reference_variance).clip(0)
        ratio = self.design.row_count * mean_square / (self.fit.residual_squares + TINY)
        variance = predicted.eta_variance + (ratio - 1) * added_variance
        return match_precision(variance, predicted.eta).clip(0)


def _compute_quadratic_forms(matrices: Array, vectors: Array) -> Array:
    """Return vᵀMv, `(set_count, draw_count)`, for each set's matrix M and each of its vectors v.

    `matrices` has shape `(set_count, component_count, component_count)`, and `vectors` has shape
    `(set_count, component_count, draw_count)`.
    """
    products = multiply_stacks(matrices, vectors)
    products *= vectors
    return products[:, 0] if products.shape[1] == 1 else products.sum(axis=1)
