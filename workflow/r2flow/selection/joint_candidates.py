"""The losses of the candidate terms under the joint divergence, for many targets.

Each candidate is solved exactly at the mean of the targets. From there, least squares estimates
which candidates could be the best for each target, and only those are solved for that target.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from r2flow.families.divergence import ProjectionTarget
from r2flow.selection.joint_objective import PROBLEM_BATCH_CELLS, JointObjective, select_problems
from r2flow.selection.projector import SearchTargets
from r2flow.selection.quadratic_search import QuadraticSearch
from r2flow.selection.ranking import TIE_TOLERANCE, find_ambiguous_candidates, normalize_losses
from r2flow.selection.submodels import TermIndices, TermLayout
from r2flow.utils.arrays import Array
from r2flow.utils.batches import iter_batches

MEAN_TARGET_TOLERANCE = 1e-6  # of the divergence, for every candidate at the mean target
AMBIGUOUS_TOLERANCE = 1e-8  # of the divergence, for the candidates that are nearly tied
# The error margin of a least-squares estimate is a sum with these weights, chosen empirically.
GAIN_CHANGE_WEIGHT = 0.5  # on the estimated changes of the gain
DISTANCE_WEIGHT = 0.25  # on the squared distance of the target from the mean target
CROSS_TERM_WEIGHT = 0.2  # on the geometric mean of that squared distance and the gain


class _CandidateSolution(NamedTuple):
    """The projection of the mean target after one candidate has joined the submodel.

    Attributes
    ----------
    point : (dimension,)
        The submodel's coefficients, then the candidate's, then the log parameters.
    inverse_hessian : (dimension, dimension)
        The inverse Hessian from which the minimization started.
    """

    point: Array
    inverse_hessian: Array


class JointCandidateScorer:
    """Implements `IterativeProjector.compute_losses` for a family with parameters of its own."""

    def __init__(self, objective: JointObjective) -> None:
        """Create a scorer for the reference that `objective` describes."""
        self.objective = objective
        self.design = objective.design
        self.term_layout = TermLayout(objective.design)

    @cached_property
    def _quadratic_search(self) -> QuadraticSearch:
        """The least-squares search that estimates how the losses change with the target."""
        return QuadraticSearch(self.objective.quadratic_projector)

    def compute_losses(
        self, terms: TermIndices, candidates: Array, targets: SearchTargets
    ) -> Array:
        """Return the loss for each of `targets` if one of `candidates` joins `terms`.

        The result has shape `(target_count, candidate_count)` and a minimum of -1 in each row. For
        a target with ambiguous candidates, the loss of every other candidate is infinite.
        """
        mean_point = targets.summaries.mean(axis=0, keepdims=True)
        mean_losses, solutions = self._solve_mean_target(terms, candidates, mean_point)
        losses = np.tile(mean_losses - mean_losses.min(), (len(targets), 1))
        if len(targets) == 1 and targets.held_out is None:
            return normalize_losses(losses)

        changes, margins = self._estimate_loss_changes(terms, candidates, targets, mean_point)
        losses += changes
        is_ambiguous = find_ambiguous_candidates(losses - margins, losses + margins)
        is_ambiguous &= margins > TIE_TOLERANCE
        ambiguous_targets = np.flatnonzero(is_ambiguous.any(axis=1))
        losses[ambiguous_targets] = np.inf
        row_count = self.design.row_count
        for block in iter_batches(len(ambiguous_targets), row_count, PROBLEM_BATCH_CELLS):
            target_indices = ambiguous_targets[block]
            block_target = self.objective.build_target(targets.summaries[target_indices])
            for position in np.flatnonzero(is_ambiguous[target_indices].any(axis=0)).tolist():
                is_selected = is_ambiguous[target_indices, position]
                selected_targets = target_indices[is_selected]
                losses[selected_targets, position] = self._compute_exact_losses(
                    terms,
                    candidates[position],
                    solutions[position],
                    targets[selected_targets],
                    select_problems(block_target, is_selected),
                )
        return normalize_losses(losses)

    def _solve_mean_target(
        self, terms: TermIndices, candidates: Array, mean_point: Array
    ) -> tuple[Array, dict[int, _CandidateSolution]]:
        """Project `mean_point`, of shape `(1, summary_size)`, onto `terms` plus each candidate.

        The best candidate's solution is recorded as the starting point of its submodel.

        Returns
        -------
        losses : (candidate_count,)
            The minimal divergences on all rows.
        solutions
            The minimizers, by position in `candidates`.
        """
        objective = self.objective
        parent = objective.get_center_projection(terms)
        target = objective.build_target(mean_point)
        losses = np.empty(len(candidates))
        solutions = {}
        for positions, columns in self.term_layout.iter_width_groups(candidates):
            insertion_indices = np.full(columns.shape[1], parent.matrix.shape[1])
            start = np.insert(parent.point, insertion_indices, 0)
            for block in iter_batches(len(positions), self.design.row_count, PROBLEM_BATCH_CELLS):
                added_values = self.design.predictor.matrix.T[columns[block]]
                inverse_hessians = objective.compute_inverse_hessians(
                    parent.matrix, parent.point, added_values
                )
                minima = objective.minimize_divergence(
                    parent.matrix,
                    target,
                    np.tile(start, (len(added_values), 1)),
                    inverse_hessians,
                    MEAN_TARGET_TOLERANCE,
                    added_values,
                )
                losses[positions[block]] = minima.losses
                for index, position in enumerate(positions[block].tolist()):
                    solutions[position] = _CandidateSolution(
                        minima.points[index], inverse_hessians[index]
                    )
        best = int(np.argmin(losses))
        self._record_starting_point((*terms, int(candidates[best])), solutions[best].point)
        return losses, solutions

    def _record_starting_point(self, unsorted_terms: TermIndices, point: Array) -> None:
        """Store `point`, whose coefficients follow `unsorted_terms`, for the sorted submodel."""
        column_order = np.argsort(self.design.predictor.get_term_columns(unsorted_terms))
        sorted_point = np.append(point[column_order], point[len(column_order) :])
        self.objective.starting_points[tuple(sorted(unsorted_terms))] = sorted_point

    def _estimate_loss_changes(
        self, terms: TermIndices, candidates: Array, targets: SearchTargets, mean_point: Array
    ) -> tuple[Array, Array]:
        """Estimate by least squares how the losses of `targets` differ from that of `mean_point`.

        The loss of `mean_point` is that on all rows, for each of `candidates` added to `terms`.

        Returns
        -------
        changes : (target_count, candidate_count)
            The estimated differences, up to a constant per target.
        margins : (target_count, candidate_count)
            The margins for their error.
        """
        search = self._quadratic_search
        projector = search.projector
        column_count = self.design.predictor.slope_count + 1
        coefficients = targets.summaries[:, :column_count]
        mean_coefficients = mean_point[:, :column_count]
        mean_gains = search.compute_gains(mean_coefficients, terms)[:, candidates]
        all_row_gains = search.compute_gains(coefficients, terms)[:, candidates]
        squared_distances = projector.compute_centered_squares(coefficients - mean_coefficients)
        if targets.held_out is None:
            gains = all_row_gains
        else:
            deleted_rows = projector.get_deleted_rows(targets.held_out.partition)
            deleted = deleted_rows.gather_rows(targets.held_out.set_indices)
            gains = search.compute_gains(coefficients, terms, deleted)[:, candidates]
            # To first order, leaving rows out moves the target to their fitted values. The effect
            # on the fit scales with their leverage, which is about coefficients / rows.
            residuals = deleted @ projector.compute_residual_coefficients(terms)[0]
            residual_squares = np.square(residuals).sum(axis=1)
            squared_distances += residual_squares * (len(terms) + 2) / self.design.row_count
        squared_distances = 2 * projector.divergence_scale * squared_distances[:, None]

        gain_changes = np.abs(all_row_gains - mean_gains) + np.abs(gains - all_row_gains)
        cross_terms = np.sqrt(squared_distances * mean_gains)
        margins = GAIN_CHANGE_WEIGHT * gain_changes
        margins += DISTANCE_WEIGHT * squared_distances + CROSS_TERM_WEIGHT * cross_terms
        return mean_gains - gains, margins

    def _compute_exact_losses(
        self,
        terms: TermIndices,
        candidate: int,
        solution: _CandidateSolution,
        targets: SearchTargets,
        projection_target: ProjectionTarget,
    ) -> Array:
        """Return the minimal loss, `(target_count,)`, of `terms` plus `candidate` for `targets`.

        `projection_target` is `build_target` of their summaries. Each minimization starts from
        `solution`, and leaves out the held-out rows of its target.
        """
        objective = self.objective
        predictor = self.design.predictor
        candidate_values = predictor.matrix.T[predictor.terms[candidate].column_indices]
        held_out_divergence = None
        if targets.held_out is not None:
            held_out_divergence = objective.build_held_out_divergence(
                predictor.get_term_columns([*terms, candidate]),
                targets.summaries,
                targets.held_out,
            )
        return objective.minimize_divergence(
            objective.get_center_projection(terms).matrix,
            projection_target,
            np.repeat(solution.point[None], len(targets), axis=0),
            solution.inverse_hessian,
            AMBIGUOUS_TOLERANCE,
            np.repeat(candidate_values[None], len(targets), axis=0),
            held_out_divergence,
        ).losses
