"""The Kullback-Leibler (KL) divergence in the coefficients and the family's parameters jointly.

A *point* is a vector of coefficients followed by the logarithms of the family's parameters. A
reference point has the coefficients of all columns, and a submodel's point those of its columns. A
*problem* is the minimization of the divergence from one reference point over one submodel.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from r2flow.families.divergence import DivergenceFamily, ProjectionTarget
from r2flow.model.design import Design
from r2flow.model.draws import Draws
from r2flow.numerics.linalg import invert_absolute_hessian
from r2flow.selection.bfgs import BatchObjective, Minima, minimize_batch
from r2flow.selection.held_out import HeldOutBatch
from r2flow.selection.least_squares_projector import LeastSquaresProjector
from r2flow.selection.projector import CENTER_CACHE_SIZE
from r2flow.selection.submodels import TermIndices
from r2flow.utils.arrays import Array, Parameters

FINITE_DIFFERENCE_STEP = 1e-4
PROBLEM_BATCH_CELLS = 20_000  # problems × rows at a time; chosen empirically
MAX_LOG_PARAMETER = 100  # in absolute value, so that a trial point cannot overflow
CENTER_TOLERANCE = 1e-10  # of the divergence; tight, because all expansions start from the center


class CenterProjection(NamedTuple):
    """The projection of the reference's mean point onto one submodel.

    Attributes
    ----------
    matrix : (row_count, submodel_column_count)
        The submodel's columns.
    point : (dimension,)
        The projected point.
    inverse_hessian : (dimension, dimension)
        The inverse Hessian of the divergence at `point`.
    """

    matrix: Array
    point: Array
    inverse_hessian: Array


class RowDivergences(NamedTuple):
    """The divergence of single rows, with its derivatives.

    Attributes
    ----------
    losses : (point_count, row_count)
        The divergence, up to a constant.
    eta_gradients : (point_count, row_count)
        The derivative with respect to the row's linear predictor η.
    log_parameter_gradients : (point_count, row_count, parameter_count)
        The derivatives with respect to the logarithms of the family's parameters.
    """

    losses: Array
    eta_gradients: Array
    log_parameter_gradients: Array


def select_problems(target: ProjectionTarget, index: Array | slice) -> ProjectionTarget:
    """Return the problems `index` of `target`, or all of a `target` that every problem shares."""
    if len(target[0]) == 1:
        return target
    return tuple(component[index] for component in target)


class JointObjective:
    """Evaluates and minimizes the divergence of submodels from points of one reference.

    Attributes
    ----------
    design, family
        The design of the reference, and its family.
    reference_points : (draw_count, column_count + parameter_count)
        The reference's draws.
    center : (column_count + parameter_count,)
        The mean of `reference_points`.
    center_target
        The projection target of `center`.
    quadratic_projector
        The least-squares approximation at the draws' point estimate.
    starting_points
        Points from which to solve the center's projection, by submodel. The search records them;
        a submodel without one starts from `quadratic_projector`.
    get_center_projection
        Caches `_project_center`.
    """

    def __init__(self, design: Design, draws: Draws) -> None:
        """Convert the reference `draws` on `design` to points, and compute their center."""
        self.design = design
        assert isinstance(design.family, DivergenceFamily)
        self.family = design.family
        self.parameter_count = len(self.family.parameter_names)
        self.reference_points = self._to_points(draws)
        self.center = self.reference_points.mean(axis=0)
        self.center_target = self.build_target(self.center[None])
        self.quadratic_projector = LeastSquaresProjector(design, draws.point_estimate)
        self.starting_points: dict[TermIndices, Array] = {}
        self.get_center_projection = lru_cache(CENTER_CACHE_SIZE)(self._project_center)

    def _to_points(self, draws: Draws) -> Array:
        """Return `draws` as points, of shape `(draw_count, dimension)`."""
        log_parameters = [np.log(draws.parameters[name]) for name in self.family.parameter_names]
        return np.column_stack([draws.coefficients, *log_parameters])

    def extract_parameters(self, points: Array) -> Parameters:
        """Return the family's parameters, each `(point_count, 1)`, from the end of `points`."""
        log_parameters = points[:, points.shape[1] - self.parameter_count :]
        log_parameters = np.clip(log_parameters, -MAX_LOG_PARAMETER, MAX_LOG_PARAMETER)
        values = np.exp(log_parameters.T[..., None])
        return dict(zip(self.family.parameter_names, values, strict=True))

    def build_target(self, reference_points: Array) -> ProjectionTarget:
        """Return a target on all rows, with one problem for each of `reference_points`."""
        coefficients = reference_points[:, : self.design.predictor.slope_count + 1]
        eta = coefficients @ self.design.predictor.matrix.T + self.design.predictor.offset
        return self.family.build_projection_target(eta, self.extract_parameters(reference_points))

    def _build_empty_columns(self, problem_count: int) -> Array:
        """Return the `added_values` of `problem_count` problems that add no columns."""
        return np.empty((problem_count, 0, self.design.row_count))

    def compute_divergence(
        self,
        matrix: Array,
        target: ProjectionTarget,
        points: Array,
        added_values: Array | None = None,
    ) -> tuple[Array, Array]:
        """Compute the divergence of each problem on all rows, and its gradient.

        Parameters
        ----------
        matrix : (row_count, shared_column_count)
            The columns that all problems share.
        target
            One target for each problem, or a single one for all.
        points : (problem_count, dimension)
            The coefficients of the shared and of the added columns, then the log parameters.
        added_values : (problem_count, added_column_count, row_count), optional
            The further columns of each problem.

        Returns
        -------
        losses : (problem_count,)
        gradients : (problem_count, dimension)
        """
        if added_values is None:
            added_values = self._build_empty_columns(len(points))
        shared_count = matrix.shape[1]
        column_count = shared_count + added_values.shape[1]
        eta = points[:, :shared_count] @ matrix.T + self.design.predictor.offset
        if added_values.size:
            eta += (points[:, None, shared_count:column_count] @ added_values)[:, 0]
        with np.errstate(all="ignore"):
            losses, eta_gradients, log_gradients = self.family.compute_kl_divergence(
                target, eta, self.extract_parameters(points)
            )
        added_gradients = (added_values @ eta_gradients[..., None])[..., 0]
        return losses, np.hstack([eta_gradients @ matrix, added_gradients, log_gradients])

    def compute_inverse_hessians(
        self, matrix: Array, point: Array, added_values: Array | None = None
    ) -> Array:
        """Invert the Hessian of the divergence from the center, by forward differences.

        Parameters
        ----------
        matrix : (row_count, shared_column_count)
            The columns that all problems share.
        point : (shared_column_count + parameter_count,)
            The point of evaluation. The coefficients of the added columns are 0.
        added_values : (problem_count, added_column_count, row_count), optional
            The further columns of each problem. By default there is one problem, which adds none.

        Returns
        -------
        (problem_count, dimension, dimension)
            The inverses, with every eigenvalue taken as positive.
        """
        if added_values is None:
            added_values = self._build_empty_columns(1)
        step = FINITE_DIFFERENCE_STEP
        shared_count = matrix.shape[1]
        eta = matrix @ point[:shared_count] + self.design.predictor.offset
        # In a family with σ, η is in the units of the response, so its step is relative to σ.
        eta_step = step * np.ravel(self.extract_parameters(point[None]).get("sigma", 1))[0]
        # Row 0 is unperturbed, row 1 perturbs η, and each further row perturbs one log parameter.
        perturbations = step * np.eye(2 + self.parameter_count)[:, 1:]
        _, eta_gradients, log_gradients = self.family.compute_kl_divergence(
            self.center_target,
            eta + perturbations[:, :1] * eta_step / step,
            self.extract_parameters(point[shared_count:] + perturbations[:, 1:]),
        )
        eta_curvatures = (eta_gradients[1] - eta_gradients[0]) / eta_step
        mixed_curvatures = (eta_gradients[2:] - eta_gradients[0]).T / step
        log_curvatures = (log_gradients[2:] - log_gradients[0]) / step

        weighted_transpose = matrix.T * eta_curvatures
        added_by_shared = added_values @ weighted_transpose.T
        added_by_added = added_values * eta_curvatures @ added_values.mT
        added_by_log = added_values @ mixed_curvatures
        blocks = [
            [weighted_transpose @ matrix, added_by_shared.mT, matrix.T @ mixed_curvatures],
            [added_by_shared, added_by_added, added_by_log],
            [mixed_curvatures.T @ matrix, added_by_log.mT, (log_curvatures + log_curvatures.T) / 2],
        ]
        stacked_blocks = [
            [np.broadcast_to(block, (len(added_values), *block.shape[-2:])) for block in block_row]
            for block_row in blocks
        ]
        return invert_absolute_hessian(np.block(stacked_blocks))

    def minimize_divergence(
        self,
        matrix: Array,
        target: ProjectionTarget,
        starts: Array,
        inverse_hessian: Array,
        tolerance: float,
        added_values: Array | None = None,
        held_out_divergence: BatchObjective | None = None,
    ) -> Minima:
        """Minimize the divergence of each problem by BFGS.

        `matrix`, `target` and `added_values` are as in `compute_divergence`, and `starts`,
        `inverse_hessian` and `tolerance` as in `minimize_batch`. `held_out_divergence` is
        subtracted from the divergence on all rows, to leave rows out.
        """

        def compute_training_divergence(problems: Array, points: Array) -> tuple[Array, Array]:
            """Return the losses and the gradients of the `problems` at their `points`."""
            losses, gradients = self.compute_divergence(
                matrix,
                select_problems(target, problems),
                points,
                None if added_values is None else added_values[problems],
            )
            if held_out_divergence is None:
                return losses, gradients
            held_out_losses, held_out_gradients = held_out_divergence(problems, points)
            return losses - held_out_losses, gradients - held_out_gradients

        return minimize_batch(
            compute_training_divergence, starts, inverse_hessian, tolerance, self.parameter_count
        )

    def _project_center(self, terms: TermIndices) -> CenterProjection:
        """Project `center` onto the submodel `terms`."""
        matrix = self.design.predictor.matrix[:, self.design.predictor.get_term_columns(terms)]
        start = self.starting_points.get(terms)
        if start is None:
            start = self._to_points(self.quadratic_projector.project(terms))[0]
        initial_inverse_hessian = self.compute_inverse_hessians(matrix, start)
        point = self.minimize_divergence(
            matrix, self.center_target, start[None], initial_inverse_hessian, CENTER_TOLERANCE
        ).points[0]
        return CenterProjection(matrix, point, self.compute_inverse_hessians(matrix, point)[0])

    def build_row_targets(self, reference_points: Array, rows: Array) -> ProjectionTarget:
        """Return a target with one single-row problem for each element of `rows`.

        `rows`, of shape `(point_count, set_size)`, holds row indices for each of
        `reference_points`. The problems follow the order of `rows.ravel()`.
        """
        coefficients = reference_points[:, : self.design.predictor.slope_count + 1]
        eta = np.matvec(self.design.predictor.matrix[rows], coefficients)
        eta += self.design.predictor.offset[rows]
        parameters = self.extract_parameters(reference_points.repeat(rows.shape[1], axis=0))
        return self.family.build_projection_target(eta.reshape(-1, 1), parameters)

    def compute_row_divergences(
        self, row_targets: ProjectionTarget, predictors: Array, rows: Array, points: Array
    ) -> RowDivergences:
        """Evaluate the divergence of each element of `rows` separately.

        Parameters
        ----------
        row_targets
            The result of `build_row_targets` for `rows`.
        predictors : (point_count, set_size, submodel_column_count)
            The submodel's columns at `rows`.
        rows : (point_count, set_size)
            The row indices for each point.
        points : (point_count, dimension)
            The submodel's points.
        """
        column_count = predictors.shape[2]
        eta = np.matvec(predictors, points[:, :column_count]) + self.design.predictor.offset[rows]
        parameters = self.extract_parameters(points[:, column_count:].repeat(rows.shape[1], axis=0))
        with np.errstate(all="ignore"):
            losses, eta_gradients, log_gradients = self.family.compute_kl_divergence(
                row_targets, eta.reshape(-1, 1), parameters
            )
        return RowDivergences(
            losses=losses.reshape(rows.shape),
            eta_gradients=eta_gradients.reshape(rows.shape),
            log_parameter_gradients=log_gradients.reshape(*rows.shape, -1),
        )

    def build_held_out_divergence(
        self, columns: list[int], reference_points: Array, held_out: HeldOutBatch
    ) -> BatchObjective:
        """Return the divergence on the rows of `held_out` alone, for the submodel with `columns`.

        Each problem has one of `reference_points` and one set of `held_out`.
        """
        rows = held_out.rows
        row_targets = self.build_row_targets(reference_points, rows)
        target_indices = np.arange(rows.size).reshape(rows.shape)
        predictors = self.design.predictor.matrix[rows[..., None], columns]

        def compute_held_out_divergence(problems: Array, points: Array) -> tuple[Array, Array]:
            """Return the losses and the gradients of the `problems` at their `points`."""
            problem_targets = select_problems(row_targets, target_indices[problems].ravel())
            divergences = self.compute_row_divergences(
                problem_targets, predictors[problems], rows[problems], points
            )
            coefficient_gradients = divergences.eta_gradients[..., None] * predictors[problems]
            row_gradients = np.concatenate(
                [coefficient_gradients, divergences.log_parameter_gradients], axis=2
            )
            mask = held_out.mask[problems]
            return np.vecdot(mask, divergences.losses), np.vecmat(mask, row_gradients)

        return compute_held_out_divergence
