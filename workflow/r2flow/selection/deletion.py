"""Case deletion: the Newton step from a projection on all rows to one without a held-out set.

This is the one-step approximation of Pregibon (1981), taken for each draw. For least squares it is
exact. `least_squares_deletion` and `iterative_deletion` compute the step for their projectors.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from r2flow.model.predictive_distribution import PredictiveDistribution
from r2flow.numerics.float32 import match_precision
from r2flow.selection.held_out import HeldOutBatch
from r2flow.selection.linalg import TINY, compute_truncated_svd
from r2flow.selection.projector import Projector
from r2flow.selection.submodels import TermIndices
from r2flow.selection.undetermined import reset_undetermined_step
from r2flow.utils.arrays import Array, Parameters
from r2flow.utils.batches import iter_batches

# Rows × draws at a time. With smaller batches, threads mostly wait for each other.
PREDICTION_BATCH_CELLS = 300_000
FULL_LEVERAGE = 1 - 1e-7  # above it, only the held-out rows determine a direction

# Row indices, each time with the predictive distribution of those rows.
RowPredictions = Iterator[tuple[Array, PredictiveDistribution]]


class DeletionStep(NamedTuple):
    """The change from the projection on all rows to the projection without each set of a batch.

    The coefficients change by `directions @ amounts`.

    Attributes
    ----------
    directions : (set_count, submodel_column_count, component_count)
    amounts : (set_count, component_count, draw_count)
    null_basis : (set_count, submodel_column_count, nullity)
        An orthonormal basis of the directions that the training rows do not determine, padded with
        zeros. None if they determine all directions.
    residual_mean_square : (set_count, draw_count)
        The mean square, over the training rows, of the η that the submodel does not fit. None if
        the family's parameters are not computed from it anew.
    parameter_factors : (set_count, parameter_count)
        The factor on each of the family's parameters, or None.
    is_inexact : (set_count,)
        Whether the step is too large to be accurate. None if all steps are exact.
    """

    directions: Array
    amounts: Array
    null_basis: Array | None
    residual_mean_square: Array | None = None
    parameter_factors: Array | None = None
    is_inexact: Array | None = None


class CaseDeletion(ABC):
    """Predicts held-out rows by one submodel, from a single projection on all rows.

    Attributes
    ----------
    columns : (submodel_column_count,)
        The indices of the submodel's columns.
    projected
        The projection on all rows.
    """

    def __init__(self, projector: Projector, terms: TermIndices) -> None:
        """Project the draws of `projector` onto the submodel `terms`."""
        self.projector = projector
        self.design = projector.design
        self.terms = terms
        self.columns = np.array(self.design.predictor.get_term_columns(terms))
        self.projected = projector.project(terms)

    @abstractmethod
    def iter_predictions(self, batch: HeldOutBatch, is_requested: Array) -> RowPredictions:
        """Yield the rows of `batch` where `is_requested`, each predicted without its set.

        `is_requested` has the shape of `batch.rows`, and is false on padding.
        """

    @abstractmethod
    def _adjust_dispersion(
        self,
        predicted: PredictiveDistribution,
        step: DeletionStep,
        rows: Array,
        set_positions: Array,
    ) -> PredictiveDistribution:
        """Return `predicted` with the variance of η and the family's parameters after `step`.

        `predicted` belongs to `rows`, and `set_positions` gives each row's set in the batch.
        """

    def _iter_step_predictions(
        self, batch: HeldOutBatch, step: DeletionStep, is_requested: Array
    ) -> RowPredictions:
        """Yield the rows of `batch` where `is_requested`, with their predictions after `step`."""
        if step.null_basis is not None:
            reference = self.projector.draws.coefficients[:, self.columns]
            directions, amounts = reset_undetermined_step(
                step.directions, step.amounts, step.null_basis, reference - self._step_origin
            )
            step = step._replace(directions=directions, amounts=amounts)
        set_count, set_size = batch.rows.shape
        cells_per_position = set_count * len(self.projected)
        for block in iter_batches(set_size, cells_per_position, PREDICTION_BATCH_CELLS):
            mask = is_requested[:, block]
            if not mask.any():
                continue
            padded_rows = batch.rows[:, block]
            rows = padded_rows[mask]
            predicted = self._predict_without_deletion(rows)
            eta_change = self._compute_eta_change(step, padded_rows).reshape(padded_rows.size, -1)
            predicted.eta[:] += eta_change if mask.all() else eta_change[mask.ravel()]
            set_positions, _ = np.nonzero(mask)
            yield rows, self._adjust_dispersion(predicted, step, rows, set_positions)

    @property
    def _step_origin(self) -> Array:
        """The coefficients from which a step starts, `(draw_count, submodel_column_count)`."""
        return self.projected.coefficients

    def _predict_without_deletion(self, rows: Array) -> PredictiveDistribution:
        """Predict `rows` by the projection on all rows."""
        return self.design.build_predictive(rows, self.projected, self.columns)

    def _compute_eta_change(self, step: DeletionStep, rows: Array) -> Array:
        """Return how `step` changes η at `rows`, with shape `(*rows.shape, draw_count)`.

        `rows` has shape `(set_count, set_size)`.
        """
        return multiply_stacks(self._gather_predictors(rows) @ step.directions, step.amounts)

    def _gather_predictors(self, rows: Array) -> Array:
        """Return the submodel's columns at `rows`, with shape `(*rows.shape, len(columns))`.

        Missing values are filled in as they are for a prediction.
        """
        flat_rows = rows.ravel()
        matrix = self.design.predictor.matrix[flat_rows[:, None], self.columns]
        if self.design.predictor.missing_values:
            # The coefficients affect only the variance, which is not needed, so one draw suffices.
            matrix, _ = self.design.predictor.missing_values.fill_with_conditional_means(
                matrix, flat_rows, self.columns, self.projected.coefficients[:1]
            )
        return matrix.reshape(*rows.shape, -1)


class DowndatedSolution(NamedTuple):
    """The result of `solve_downdated`.

    Attributes
    ----------
    solution : (set_count, rank, component_count)
        The solution x, which is 0 along the directions of leverage 1.
    max_leverages : (set_count,)
        The largest leverage of each set that is below `FULL_LEVERAGE`.
    null_basis : (set_count, submodel_column_count, nullity)
        An orthonormal basis of the coefficients' directions of leverage 1, or None without any.
    """

    solution: Array
    max_leverages: Array
    null_basis: Array | None


def solve_downdated(deleted: Array, gradients: Array, whitening: Array) -> DowndatedSolution:
    """Solve (I − DᵀD) x = g for each set, in coordinates where the Hessian of all rows is I.

    Parameters
    ----------
    deleted : (set_count, set_size, rank)
        D, the whitened and weighted rows of each set.
    gradients : (set_count or 1, rank, component_count)
        g, the right-hand sides.
    whitening : (submodel_column_count, rank)
        The map from these coordinates to the coefficients.
    """
    if deleted.shape[1] == 1:
        # The SVD of a single row is its norm and its direction.
        singular_values = np.linalg.norm(deleted, axis=2)
        vt = deleted / (singular_values[..., None] + TINY)
    else:
        _, singular_values, vt = np.linalg.svd(deleted, full_matrices=False)
    is_undetermined = singular_values**2 > FULL_LEVERAGE
    leverages = np.where(is_undetermined, 0, singular_values**2)
    inflation = np.where(is_undetermined, -1, leverages / (1 - leverages))
    solution = gradients + vt.mT @ (inflation[..., None] * (vt @ gradients))
    null_basis = None
    if is_undetermined.any():
        nullity = is_undetermined.sum(axis=1).max()
        directions = whitening @ (vt * is_undetermined[..., None])[:, :nullity].mT
        norms = np.linalg.norm(directions, axis=1, keepdims=True)
        null_basis = compute_truncated_svd(directions / (norms + TINY), 1).u
    return DowndatedSolution(solution, leverages.max(axis=1), null_basis)


def multiply_stacks(first: Array, second: Array) -> Array:
    """Return `first @ second` for stacks of matrices, in float32 if `second` has that type."""
    first = match_precision(first, second)
    # For an inner dimension of 1, broadcasting is faster than NumPy's matrix product.
    return first * second if first.shape[-1] == 1 else first @ second


def replace_parameters(
    predicted: PredictiveDistribution, parameters: Parameters
) -> PredictiveDistribution:
    """Return `predicted` with `parameters` in place of its own, in the precision of its η."""
    converted = {
        name: match_precision(values, predicted.eta) for name, values in parameters.items()
    }
    return replace(predicted, parameters={**predicted.parameters, **converted})
