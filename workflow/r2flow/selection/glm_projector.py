"""Projections of a generalized linear model (GLM) by Newton's method.

All draws lie near their mean. So a submodel is solved once at the mean, and the draws reuse the
Hessian of that solution. Full Newton iterations solve the draws for which this does not converge.
"""

import numpy as np

from r2flow.approximation.glm_newton import compute_hessians, fit_glms
from r2flow.model.design import Design
from r2flow.model.draws import Draws
from r2flow.selection.glm_candidates import GlmCandidateScorer
from r2flow.selection.glm_objective import RIDGE, GlmObjective
from r2flow.selection.held_out import HeldOutBatch
from r2flow.selection.projector import IterativeProjector, Linearization, SearchTargets
from r2flow.selection.submodels import TermIndices
from r2flow.utils.arrays import Array
from r2flow.utils.batches import iter_batches

# A draw has converged after a step whose squared Newton decrement is below this tolerance times the
# number of rows, since more rows make each step more exact. The draw is then about 0.003 posterior
# standard deviations from its projection.
DECREMENT_TOLERANCE_PER_ROW = 1e-6
MAX_TOLERANCE_ROWS = 10_000  # more rows do not raise the tolerance further
MAX_DECREMENT_RATIO = 0.25  # between two steps; a draw that converges slower needs its own Hessian
GRADIENT_BATCH_CELLS = 100_000  # draws × rows at a time; chosen empirically


class GlmProjector(IterativeProjector):
    """Projects a family that has no parameters besides the coefficients.

    The `summaries` are the draws' expected responses μ in the basis of `objective`.
    """

    def __init__(self, design: Design, draws: Draws) -> None:
        """Compute the summaries of the reference `draws` on `design`."""
        super().__init__(design, draws)
        self.objective = GlmObjective(design, draws)
        self.family = self.objective.family
        self.summaries = np.vstack(
            [
                self.objective.compute_means(draws.coefficients[block]) @ self.objective.basis
                for block in iter_batches(len(draws), design.row_count)
            ]
        )
        self._candidate_scorer = GlmCandidateScorer(self.objective)

    def _compute_projection(self, terms: TermIndices) -> Draws:
        objective = self.objective
        predictor = self.design.predictor
        matrix = predictor.matrix[:, predictor.get_term_columns(terms)]
        mean_projection = objective.get_mean_projection(terms)
        eta = matrix @ mean_projection + predictor.offset
        hessian = compute_hessians(self.family, matrix, eta, RIDGE, objective.trials)
        inverse_hessian = np.linalg.inv(hessian)

        # Start from the first-order change of the projection with the draw, which is exact for the
        # submodel with all terms.
        _, natural_derivative = objective.compute_natural_parameter(eta)
        sensitivity = natural_derivative * self.family.link.compute_derivative(objective.mean_eta)
        jacobian = inverse_hessian @ ((matrix.T * sensitivity) @ predictor.matrix)
        coefficients = (
            mean_projection + (self.draws.coefficients - objective.mean_coefficients) @ jacobian.T
        )

        unconverged_draws = self._refine_with_shared_hessian(coefficients, matrix, inverse_hessian)
        for block in iter_batches(len(unconverged_draws), matrix.size):
            draw_indices = unconverged_draws[block]
            coefficients[draw_indices] = self._solve_draws(draw_indices, matrix, mean_projection)
        return Draws(coefficients)

    def _refine_with_shared_hessian(
        self, coefficients: Array, matrix: Array, inverse_hessian: Array
    ) -> Array:
        """Move `coefficients` in place to the draws' projections, by steps with a fixed Hessian.

        Parameters
        ----------
        coefficients : (draw_count, submodel_column_count)
            The starting values.
        matrix : (row_count, submodel_column_count)
            The submodel's columns.
        inverse_hessian : (submodel_column_count, submodel_column_count)
            The inverse Hessian at the projection of the mean.

        Returns
        -------
        Array
            The indices of the draws that did not converge.
        """
        family = self.family
        row_count = self.design.row_count
        tolerance = DECREMENT_TOLERANCE_PER_ROW * min(row_count, MAX_TOLERANCE_ROWS)
        weighted_matrix = matrix * self.objective.trials[:, None]
        target_moments = self.summaries @ (self.objective.basis.T @ weighted_matrix)

        def compute_negative_gradients(draw_indices: Array) -> Array:
            """Return minus the gradient of the penalized loss for each of `draw_indices`."""
            gradients = -RIDGE * coefficients[draw_indices]
            for block in iter_batches(len(draw_indices), row_count, GRADIENT_BATCH_CELLS):
                indices = draw_indices[block]
                eta = coefficients[indices] @ matrix.T + self.design.predictor.offset
                if family.has_canonical_link:
                    fitted_moments = family.compute_mean(eta) @ weighted_matrix
                    gradients[block] += target_moments[indices] - fitted_moments
                else:
                    means = self.objective.compute_means(self.draws.coefficients[indices])
                    gradients[block] += family.compute_gradient(means, eta) @ weighted_matrix
            return gradients

        active = np.arange(len(coefficients))
        previous_decrements = np.full(len(coefficients), np.inf)
        unconverged_draws = [np.empty(0, dtype=int)]
        while len(active):
            negative_gradients = compute_negative_gradients(active)
            steps = negative_gradients @ inverse_hessian
            decrements = np.vecdot(steps, negative_gradients)
            is_contracting = decrements < MAX_DECREMENT_RATIO * previous_decrements
            coefficients[active[is_contracting]] += steps[is_contracting]
            unconverged_draws.append(active[~is_contracting])
            needs_another_step = is_contracting & (decrements > tolerance)
            active = active[needs_another_step]
            previous_decrements = decrements[needs_another_step]
        return np.concatenate(unconverged_draws)

    def _solve_draws(self, draw_indices: Array, matrix: Array, start: Array) -> Array:
        """Project the draws `draw_indices` onto `matrix` by full Newton iterations from `start`.

        `matrix` is `(row_count, submodel_column_count)`, and the result has a row for each draw.
        """
        starts = np.tile(start, (len(draw_indices), 1))
        means = self.objective.compute_means(self.draws.coefficients[draw_indices])
        trials = self.objective.trials
        offset = self.design.predictor.offset
        coefficients, _ = fit_glms(self.family, matrix[None], offset, means, starts, RIDGE, trials)
        return coefficients

    def compute_losses(
        self, terms: TermIndices, candidates: Array, targets: SearchTargets
    ) -> Array:
        return self._candidate_scorer.compute_losses(terms, candidates, targets)

    def linearize_divergence(self, terms: TermIndices, set_count: int) -> Linearization:
        """Return exact gradients for each draw, and the information at the mean's projection."""
        design = self.design
        family = self.family
        trials = self.objective.trials
        matrix = design.predictor.matrix[:, design.predictor.get_term_columns(terms)]
        projected_coefficients = self.project(terms).coefficients

        def compute_negative_gradients(rows: Array) -> Array:
            """Return minus the derivative with respect to η, `(len(rows), draw_count)`."""
            means = family.compute_mean(design.predictor.compute_eta(rows, self.draws))
            eta = matrix[rows] @ projected_coefficients.T + design.predictor.offset[rows, None]
            return trials[rows, None] * family.compute_gradient(means, eta)

        mean_eta = matrix @ self.objective.get_mean_projection(terms) + design.predictor.offset
        information = trials * family.compute_information(mean_eta)
        return Linearization(information, compute_negative_gradients)

    def build_targets(self, importance_weights: Array, held_out: HeldOutBatch) -> SearchTargets:
        """Average the draws as the base class does, and also the μ of the rows of `held_out`."""
        predictor = self.design.predictor
        set_count, set_size = held_out.rows.shape
        rows = held_out.rows.ravel()
        set_positions = np.arange(set_count).repeat(set_size)
        means = np.empty(len(rows))
        for block in iter_batches(len(rows), len(self.draws)):
            draw_means = self.family.compute_mean(predictor.compute_eta(rows[block], self.draws))
            means[block] = np.vecdot(importance_weights[set_positions[block]], draw_means)
        return SearchTargets(
            importance_weights @ self.summaries, held_out, means.reshape(set_count, set_size)
        )
