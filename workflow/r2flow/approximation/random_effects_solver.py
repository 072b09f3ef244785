"""Penalised weighted least squares for the group effects, given their prior covariance."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg

from r2flow.model.design import Design
from r2flow.model.groups import GroupTerms
from r2flow.numerics.linalg import compute_blockwise_r_factor
from r2flow.utils.arrays import Array

CG_RELATIVE_TOLERANCE = 1e-9
MAX_CG_ITERATIONS = 2000
MIN_NORM = 1e-300  # prevents a division by zero


@dataclass(frozen=True)
class RandomEffectsSolver:
    """A solver for the group effects δ that minimise Σ weights·(v − Zδ)² + δᵀ·P·δ.

    Z is `groups.matrix`, P is the prior precision of δ, and v is any vector over the rows.

    Attributes
    ----------
    groups
        The group terms that define Z.
    weights
        The weight of each row, `(row_count,)`.
    covariance
        The prior covariance of one level's effects, `(group_term_count, group_term_count)`.
    """

    groups: GroupTerms
    weights: Array
    covariance: Array

    @cached_property
    def penalty_factor(self) -> sparse.csr_array:
        """The matrix L with LᵀL = P, `(effect_count, effect_count)`."""
        return self.groups.expand_to_effects(np.linalg.inv(np.linalg.cholesky(self.covariance)))

    @cached_property
    def weighted_transpose(self) -> sparse.csr_array:
        """The product Zᵀ·diag(weights), `(effect_count, row_count)`."""
        return sparse.csr_array(self.groups.matrix.T * self.weights)

    @cached_property
    def hessian(self) -> sparse.csr_array:
        """The matrix Zᵀ·diag(weights)·Z + P, `(effect_count, effect_count)`."""
        return (
            self.weighted_transpose @ self.groups.matrix
            + self.penalty_factor.T @ self.penalty_factor
        )

    def solve(self, right_hand_sides: Array) -> Array:
        """Solve `hessian @ x = right_hand_sides` for x, both `(effect_count, column_count)`.

        The method is conjugate gradients with a diagonal preconditioner, because a sparse Cholesky
        factor would fill in for crossed grouping factors. The columns are scaled to unit norm and
        solved as one block-diagonal system.
        """
        shape = right_hand_sides.shape
        diagonal_scale = self.hessian.diagonal()[:, None] ** -0.5
        column_norms = np.linalg.norm(right_hand_sides * diagonal_scale, axis=0) + MIN_NORM

        def multiply_by_scaled_hessian(flat_columns: Array) -> Array:
            """Multiply each column in the vector `flat_columns` by the preconditioned Hessian."""
            product = self.hessian @ (diagonal_scale * flat_columns.reshape(shape))
            return (diagonal_scale * product).ravel()

        size = right_hand_sides.size
        operator = LinearOperator((size, size), multiply_by_scaled_hessian, dtype=float)
        scaled_solution, _ = cg(
            operator,
            (right_hand_sides * diagonal_scale / column_norms).ravel(),
            rtol=CG_RELATIVE_TOLERANCE,
            maxiter=MAX_CG_ITERATIONS,
        )
        return scaled_solution.reshape(shape) * diagonal_scale * column_norms

    def project_design(self, design: Design) -> tuple[Array, Array]:
        """Regress each column of the design matrix X on the group effects.

        Returns
        -------
        column_effects
            The minimising δ for each column as v, `(effect_count, column_count)`.
        r_factor
            The upper triangular R for which ‖Rβ‖² is the minimum loss at v = Xβ.
        """
        column_effects = self.solve(self.weighted_transpose @ design.predictor.matrix)

        def compute_weighted_residuals(rows: slice) -> Array:
            """Compute the regression's residuals in `rows`, times the weights' square roots."""
            residuals = design.predictor.matrix[rows] - self.groups.matrix[rows] @ column_effects
            return residuals * np.sqrt(self.weights[rows, None])

        residual_r_factor = compute_blockwise_r_factor(compute_weighted_residuals, design.row_count)
        stacked_factors = np.vstack([residual_r_factor, self.penalty_factor @ column_effects])
        return column_effects, np.linalg.qr(stacked_factors, mode="r")
