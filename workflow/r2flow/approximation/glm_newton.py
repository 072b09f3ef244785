"""Newton's method for a batch of ridge-penalised generalised linear models."""

from dataclasses import dataclass

import numpy as np

from r2flow.families.divergence import GlmFamily
from r2flow.numerics.newton import NewtonSteps, minimize_losses
from r2flow.utils.arrays import Array

# A problem has converged when the Newton step predicts a smaller decrease of its loss.
LOSS_TOLERANCE = 1e-7
# The relative increase of the Hessian's diagonal. Unlike the ridge, it keeps the system of
# duplicated columns solvable however large the counts are.
RELATIVE_JITTER = 1e-12
SINGLE_TRIAL = np.ones(1)  # broadcasts to one trial in every row


def compute_hessians(
    family: GlmFamily, matrices: Array, eta: Array, ridge: float, trials: Array = SINGLE_TRIAL
) -> Array:
    """Compute the expected Hessian of each problem's penalised loss at the linear predictor `eta`.

    `matrices` has the shape `(..., row_count, column_count)`, and `eta` and `trials` broadcast to
    `(..., row_count)`. `ridge` is added to the diagonal. The result has the shape
    `(..., column_count, column_count)`.
    """
    weighted_matrices = matrices * (trials * family.compute_information(eta))[..., None]
    identity = np.eye(matrices.shape[-1])
    jitter_factors = 1 + RELATIVE_JITTER * identity
    return weighted_matrices.swapaxes(-1, -2) @ matrices * jitter_factors + ridge * identity


def fit_glms(
    family: GlmFamily,
    matrices: Array,
    offset: Array,
    targets: Array,
    start: Array,
    ridge: float,
    trials: Array = SINGLE_TRIAL,
) -> tuple[Array, Array]:
    """Minimise cross-entropy + `ridge`·‖β‖²/2 for each problem, by Newton steps with step halving.

    Parameters
    ----------
    family
        The family that defines the cross-entropy.
    matrices
        The design matrices, `(problem_count, row_count, column_count)`. The first axis has length
        1 if all problems share one matrix.
    offset
        The offset of the linear predictor, `(row_count,)` or `(problem_count, row_count)`.
    targets
        The expected values to fit, `(problem_count, row_count)`.
    start
        The initial coefficients, `(problem_count, column_count)`.
    ridge
        The weight of the quadratic penalty.
    trials
        The weight of each row's cross-entropy, with a shape as for `offset`.

    Returns
    -------
    beta
        The fitted coefficients, `(problem_count, column_count)`.
    loss
        The penalised loss at `beta`, `(problem_count,)`.
    """
    batch = _GlmBatch(
        family=family,
        matrices=matrices,
        offset=offset,
        targets=targets,
        ridge=ridge,
        trials=trials,
        eta=np.empty((len(start), matrices.shape[1])),
    )
    beta, loss, remaining = minimize_losses(batch, start, LOSS_TOLERANCE)
    return beta + remaining.steps, loss - remaining.predicted_decreases


@dataclass(frozen=True, kw_only=True)
class _GlmBatch:
    """The `NewtonObjective` of `fit_glms`, whose arguments it holds.

    `eta`, `(problem_count, row_count)`, has the linear predictor of each problem's latest loss.
    """

    family: GlmFamily
    matrices: Array
    offset: Array
    targets: Array
    ridge: float
    trials: Array
    eta: Array

    def select_matrices(self, indices: Array) -> Array:
        """Return the matrices of the problems `indices`, without a copy if that is all of them."""
        if len(self.matrices) in (1, len(indices)):
            return self.matrices
        return self.matrices[indices]

    def compute_losses(self, indices: Array, beta: Array) -> Array:
        """Compute the penalised losses of the problems `indices` at `beta`, and update `eta`."""
        offset = _select_problems(self.offset, indices)
        trials = _select_problems(self.trials, indices)
        eta = (self.select_matrices(indices) @ beta[..., None])[..., 0] + offset
        self.eta[indices] = eta
        row_losses = trials * self.family.compute_cross_entropy(self.targets[indices], eta)
        return row_losses.sum(axis=1) + 0.5 * self.ridge * np.square(beta).sum(axis=1)

    def compute_steps(self, indices: Array, beta: Array) -> NewtonSteps:
        """Compute the Newton steps of the problems `indices` from `beta`, by Fisher scoring."""
        matrices = self.select_matrices(indices)
        trials = _select_problems(self.trials, indices)
        eta = self.eta[indices]
        eta_gradient = trials * self.family.compute_gradient(self.targets[indices], eta)
        gradient = (eta_gradient[:, None] @ matrices)[:, 0] - self.ridge * beta
        hessians = compute_hessians(self.family, matrices, eta, self.ridge, trials)
        steps = np.linalg.solve(hessians, gradient[..., None])[..., 0]
        return NewtonSteps(steps, 0.5 * np.sum(steps * gradient, axis=1))


def _select_problems(values: Array, indices: Array) -> Array:
    """Return the rows `indices` of 2-D `values`, or 1-D `values`, which all problems share."""
    return values[indices] if values.ndim == 2 else values
