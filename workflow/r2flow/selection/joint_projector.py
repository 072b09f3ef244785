"""Projections of the coefficients together with the family's parameters.

A projection minimizes the Kullback-Leibler (KL) divergence from the predictions of one reference
draw. `joint_objective` defines the points over which it is minimized.
"""

from functools import cached_property

import numpy as np

from r2flow.families.divergence import ProjectionTarget
from r2flow.model.design import Design
from r2flow.model.draws import Draws
from r2flow.numerics.linalg import invert_absolute_hessian
from r2flow.selection.joint_candidates import JointCandidateScorer
from r2flow.selection.joint_objective import (
    FINITE_DIFFERENCE_STEP,
    PROBLEM_BATCH_CELLS,
    CenterProjection,
    JointObjective,
    RowDivergences,
    select_problems,
)
from r2flow.selection.linalg import TINY
from r2flow.selection.projector import IterativeProjector, Linearization, SearchTargets
from r2flow.selection.submodels import TermIndices
from r2flow.utils.arrays import Array
from r2flow.utils.batches import iter_batches

MAX_CACHED_TARGET_CELLS = 2_000_000  # draws × rows, up to which the draws' targets are cached
# The first-order approximation costs one gradient per coordinate of a reference point, so it is
# used only with more than this many draws per coordinate.
MIN_DRAWS_PER_COORDINATE = 4
CHECKED_DRAW_COUNT = 8  # draws on which the error of that approximation is measured
# The tolerance of the divergence grows with the rows, since more rows make the last step more
# exact. At its maximum, it is 0.04 posterior standard deviations in all directions together.
DIVERGENCE_TOLERANCE_PER_ROW = 1e-6
MAX_TOLERANCE_ROWS = 1000
# Held-out rows are not deleted from the family's parameters if that changes the total elpd by less.
MIN_AUXILIARY_ELPD_CHANGE = 0.02


class JointProjector(IterativeProjector):
    """Projects a family with parameters of its own, such as a dispersion or thresholds.

    The `summaries` are the draws as points, so a search target is a weighted mean of points.
    """

    def __init__(self, design: Design, draws: Draws) -> None:
        """Set up the divergence from the reference `draws` on `design`."""
        super().__init__(design, draws)
        self.objective = JointObjective(design, draws)
        self.summaries = self.objective.reference_points
        self.tolerance = DIVERGENCE_TOLERANCE_PER_ROW * min(design.row_count, MAX_TOLERANCE_ROWS)
        self._candidate_scorer = JointCandidateScorer(self.objective)
        self._draw_targets: dict[int, ProjectionTarget] = {}  # by the first draw of a batch

    def _compute_projection(self, terms: TermIndices) -> Draws:
        if len(terms) == len(self.design.predictor.terms):
            reference = self.draws.select_parameters(self.design.family.parameter_names)
            columns = self.design.predictor.get_term_columns(terms)
            return Draws(reference.coefficients[:, columns], reference.parameters)

        center = self.objective.get_center_projection(terms)
        if len(self.draws) > MIN_DRAWS_PER_COORDINATE * len(self.objective.center):
            points = self._project_to_first_order(center)
            if self._exceeds_tolerance(terms, center, points):
                self._refine_points(points, center)
        else:
            points = np.tile(center.point, (len(self.draws), 1))
            self._refine_points(points, center)
        parameters = {
            name: values[:, 0] for name, values in self.objective.extract_parameters(points).items()
        }
        return Draws(points[:, : center.matrix.shape[1]], parameters)

    @cached_property
    def _reference_steps(self) -> Array:
        """The finite-difference step for each coordinate of a reference point."""
        return FINITE_DIFFERENCE_STEP * (self.summaries.std(axis=0) + TINY)

    @cached_property
    def _perturbed_targets(self) -> ProjectionTarget:
        """The target of the center, followed by one for a step along each of its coordinates."""
        steps = self._reference_steps
        perturbations = np.vstack([np.zeros_like(steps), np.diag(steps)])
        return self.objective.build_target(self.objective.center + perturbations)

    def _project_to_first_order(self, center: CenterProjection) -> Array:
        """Return the draws' projections, `(draw_count, dimension)`, linearized at `center`."""
        steps = self._reference_steps
        gradients = np.empty((len(steps) + 1, len(center.point)))
        for block in iter_batches(len(gradients), self.design.row_count, PROBLEM_BATCH_CELLS):
            points = np.tile(center.point, (block.stop - block.start, 1))
            target = select_problems(self._perturbed_targets, block)
            _, gradients[block] = self.objective.compute_divergence(center.matrix, target, points)
        sensitivities = (gradients[1:] - gradients[0]) / steps[:, None] @ center.inverse_hessian
        return center.point - (self.summaries - self.objective.center) @ sensitivities

    def _exceeds_tolerance(
        self, terms: TermIndices, center: CenterProjection, points: Array
    ) -> bool:
        """Return whether Newton steps would still improve the `points` of the submodel `terms`.

        This checks a few evenly spaced draws, with the Hessian of `center`. With many rows, the
        first-order projections usually pass. The tolerance grows with the submodel's divergence.
        """
        draw_indices = np.arange(CHECKED_DRAW_COUNT) * len(points) // CHECKED_DRAW_COUNT
        target = self.objective.build_target(self.summaries[draw_indices])
        _, gradients = self.objective.compute_divergence(
            center.matrix, target, points[draw_indices]
        )
        expected_gain = np.vecdot(gradients @ center.inverse_hessian, gradients).mean() / 2
        quadratic = self.objective.quadratic_projector
        divergence = quadratic.divergence_scale * quadratic.get_fit(terms).residual_squares[0]
        return bool(expected_gain > self.tolerance * (1 + divergence))

    def _refine_points(self, points: Array, center: CenterProjection) -> None:
        """Move each draw's row of `points` in place to its projection onto `center.matrix`."""
        for block in iter_batches(len(points), self.design.row_count, PROBLEM_BATCH_CELLS):
            target = self._get_draw_targets(block)
            points[block] = self.objective.minimize_divergence(
                center.matrix, target, points[block], center.inverse_hessian, self.tolerance
            ).points

    def _get_draw_targets(self, block: slice) -> ProjectionTarget:
        """Return the targets of the draws in `block`, cached if those of all draws are small."""
        target = self._draw_targets.get(block.start)
        if target is None:
            target = self.objective.build_target(self.summaries[block])
            if len(self.draws) * self.design.row_count <= MAX_CACHED_TARGET_CELLS:
                self._draw_targets[block.start] = target
        return target

    def compute_losses(
        self, terms: TermIndices, candidates: Array, targets: SearchTargets
    ) -> Array:
        return self._candidate_scorer.compute_losses(terms, candidates, targets)

    @cached_property
    def _center_row_targets(self) -> ProjectionTarget:
        """The target of the center, as one problem for each row."""
        all_rows = np.arange(self.design.row_count)[None]
        return self.objective.build_row_targets(self.objective.center[None], all_rows)

    def linearize_divergence(self, terms: TermIndices, set_count: int) -> Linearization:
        """Return gradients that are exact at the center, and linear in the η of each draw."""
        design = self.design
        objective = self.objective
        center = objective.get_center_projection(terms)
        all_rows = np.arange(design.row_count)[None]
        divergences = objective.compute_row_divergences(
            self._center_row_targets, center.matrix[None], all_rows, center.point[None]
        )
        center_coefficients = center.point[: center.matrix.shape[1]]
        eta = center.matrix @ center_coefficients + design.predictor.offset
        parameters = objective.extract_parameters(center.point[None])
        information = design.family.compute_information(eta[None], parameters)[0]

        # How much further each draw is from its projection than the center is from its own.
        deviations = self.draws.coefficients - objective.center[: design.predictor.slope_count + 1]
        projected_deviations = self.project(terms).coefficients - center_coefficients
        deviations[:, design.predictor.get_term_columns(terms)] -= projected_deviations

        def compute_negative_gradients(rows: Array) -> Array:
            """Return minus the derivative with respect to η, `(len(rows), draw_count)`."""
            weighted_rows = design.predictor.matrix[rows] * information[rows, None]
            return weighted_rows @ deviations.T - divergences.eta_gradients[0, rows, None]

        auxiliary_steps = _compute_auxiliary_steps(center, divergences, set_count)
        return Linearization(information, compute_negative_gradients, auxiliary_steps)


def _compute_auxiliary_steps(
    center: CenterProjection, divergences: RowDivergences, set_count: int
) -> Array | None:
    """Return each row's Newton step in the log parameters, with the coefficients' response to it.

    `divergences` are those of all rows at `center`. The result is `(row_count, dimension)`, or None
    if deleting each of `set_count` held-out sets would hardly change the elpd through these steps.
    """
    row_count, column_count = center.matrix.shape
    row_gradients = np.hstack(
        [divergences.eta_gradients.T * center.matrix, divergences.log_parameter_gradients[0]]
    )
    log_parameter_columns = center.inverse_hessian[:, column_count:]
    log_steps = -row_gradients @ log_parameter_columns
    # Minus the gradient in the log parameters when the coefficients are profiled out.
    profile_gradients = log_steps @ invert_absolute_hessian(log_parameter_columns[column_count:])
    elpd_change = np.sum(profile_gradients * log_steps) * row_count / set_count
    if elpd_change < MIN_AUXILIARY_ELPD_CHANGE:
        return None
    return profile_gradients @ log_parameter_columns.T
