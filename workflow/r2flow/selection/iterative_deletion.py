"""Case deletion for an iterative projection: one Newton step, or else a new projection."""

from dataclasses import replace

import numpy as np

from r2flow.model.predictive_distribution import PredictiveDistribution
from r2flow.selection.deletion import (
    PREDICTION_BATCH_CELLS,
    CaseDeletion,
    DeletionStep,
    RowPredictions,
    replace_parameters,
    solve_downdated,
)
from r2flow.selection.held_out import HeldOutBatch, HeldOutSets
from r2flow.selection.linalg import compute_truncated_svd
from r2flow.selection.projector import IterativeProjector
from r2flow.selection.submodels import TermIndices
from r2flow.selection.undetermined import reset_undetermined_coefficients
from r2flow.utils.arrays import Array
from r2flow.utils.batches import iter_batches

# One Newton step is accepted up to this leverage of a set, and up to this root mean square change
# of its rows' η, in units of σ if the family has one. Both limits were chosen empirically.
MAX_LEVERAGE = 0.8
MAX_ETA_CHANGE = 1.0
MAX_LOG_PARAMETER_CHANGE = 1.0  # a step in the logarithm of a family's parameter is clipped to it


def iter_exact_predictions(
    projector: IterativeProjector, partition: HeldOutSets, terms: TermIndices, rows: Array
) -> RowPredictions:
    """Yield blocks of `rows` with their predictions by a new projection onto `terms`.

    All `rows` must belong to one set of `partition`, which the projection leaves out.
    """
    training_projector = projector.get_training_projector(partition, int(partition.codes[rows[0]]))
    columns = projector.design.predictor.get_term_columns(terms)
    projected = training_projector.project(terms)
    coefficients = reset_undetermined_coefficients(
        projected.coefficients,
        projector.draws.coefficients[:, columns],
        training_projector.design.predictor.matrix[:, columns],
    )
    draws = replace(projected, coefficients=coefficients)
    for block in iter_batches(len(rows), len(draws), PREDICTION_BATCH_CELLS):
        yield rows[block], projector.design.build_predictive(rows[block], draws, columns)


class IterativeDeletion(CaseDeletion):
    """Deletes held-out sets from one submodel by a Newton step, where that step is small."""

    projector: IterativeProjector

    def __init__(
        self, projector: IterativeProjector, partition: HeldOutSets, terms: TermIndices
    ) -> None:
        """Linearize the submodel `terms` of `projector`, to delete the sets of `partition`."""
        super().__init__(projector, terms)
        self.linearization = projector.linearize_divergence(terms, partition.set_count)
        information = self.linearization.information
        self.matrix = self.design.predictor.matrix[:, self.columns]
        self.row_scales = np.sqrt(information)
        r_factor = np.linalg.qr(self.matrix * self.row_scales[:, None], mode="r")
        self.whitening = compute_truncated_svd(r_factor, information.sum()).whitening

    def iter_predictions(self, batch: HeldOutBatch, is_requested: Array) -> RowPredictions:
        """Yield the requested rows of `batch`; a set with an inexact step is projected anew."""
        step = self._compute_step(batch)
        assert step.is_inexact is not None
        for position in np.flatnonzero(step.is_inexact):
            rows = batch.rows[position, is_requested[position]]
            yield from iter_exact_predictions(self.projector, batch.partition, self.terms, rows)
        uses_step = is_requested & ~step.is_inexact[:, None]
        yield from self._iter_step_predictions(batch, step, uses_step)

    def _compute_step(self, batch: HeldOutBatch) -> DeletionStep:
        """Return the Newton step that deletes each set of `batch`."""
        predictors = self.matrix[batch.rows] * batch.mask[..., None]
        whitened = predictors @ self.whitening
        gradients, amounts = self._factorize_gradients(batch.rows, whitened)
        weighted = whitened * self.row_scales[batch.rows, None]
        solution, max_leverages, null_basis = solve_downdated(weighted, gradients, self.whitening)
        directions = -self.whitening @ solution

        mean_eta_change = predictors @ (directions @ amounts.mean(axis=2, keepdims=True))
        mean_square_change = np.square(mean_eta_change).sum(axis=(1, 2)) / batch.mask.sum(axis=1)
        max_change = MAX_ETA_CHANGE * np.median(self.projected.parameters.get("sigma", 1))
        is_inexact = (max_leverages > MAX_LEVERAGE) | (mean_square_change > max_change**2)
        step = DeletionStep(directions, amounts, null_basis, is_inexact=is_inexact)
        return self._add_auxiliary_step(step, batch)

    def _factorize_gradients(self, rows: Array, whitened: Array) -> tuple[Array, Array]:
        """Return minus the whitened gradient of each set and draw, as a product of two factors.

        There is one component for each row of a set or each coordinate, whichever are fewer.

        Parameters
        ----------
        rows : (set_count, set_size)
            The row indices of each set.
        whitened : (set_count, set_size, rank)
            Their whitened predictors, which are 0 on padding.

        Returns
        -------
        gradients : (set_count or 1, rank, component_count)
        amounts : (set_count, component_count, draw_count)
        """
        set_count, set_size, rank = whitened.shape

        def compute_row_gradients(block: slice) -> Array:
            """Return minus the derivative in η at `rows[:, block]`, with a last axis of draws."""
            gradients = self.linearization.compute_negative_gradients(rows[:, block].ravel())
            return gradients.reshape(set_count, -1, gradients.shape[1])

        if set_size <= rank:
            return whitened.mT, compute_row_gradients(slice(None))
        blocks = iter_batches(set_size, set_count * len(self.projected), PREDICTION_BATCH_CELLS)
        block_sums = [whitened[:, block].mT @ compute_row_gradients(block) for block in blocks]
        return np.eye(rank)[None], np.sum(block_sums, axis=0)

    def _add_auxiliary_step(self, step: DeletionStep, batch: HeldOutBatch) -> DeletionStep:
        """Extend `step` by the deletion of each set of `batch` from the family's parameters.

        All draws share that change, so it is one more component, with an amount of 1.
        """
        row_steps = self.linearization.auxiliary_steps
        if row_steps is None:
            return step
        set_steps = -np.vecmat(batch.mask, row_steps[batch.rows])
        coefficient_steps, log_steps = np.split(set_steps, [len(self.columns)], axis=1)
        log_steps = log_steps.clip(-MAX_LOG_PARAMETER_CHANGE, MAX_LOG_PARAMETER_CHANGE)
        return step._replace(
            directions=np.concatenate([step.directions, coefficient_steps[..., None]], axis=2),
            amounts=np.concatenate([step.amounts, np.ones_like(step.amounts[:, :1])], axis=1),
            parameter_factors=np.exp(log_steps),
        )

    def _adjust_dispersion(
        self,
        predicted: PredictiveDistribution,
        step: DeletionStep,
        rows: Array,
        set_positions: Array,
    ) -> PredictiveDistribution:
        factors = step.parameter_factors
        if factors is None:
            return predicted
        parameters = {
            name: self.projected.parameters[name] * factors[set_positions, index, None]
            for index, name in enumerate(self.design.family.parameter_names)
        }
        return replace_parameters(predicted, parameters)
