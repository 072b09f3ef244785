"""The BFGS quasi-Newton method, for many small problems at once."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from r2flow.utils.arrays import Array

MAX_ITERATIONS = 200
BACKTRACKING_DIVISOR = 4  # of the step length, after a step that does not lower the loss

# Maps the indices of some problems and their points, `(len(indices), dimension)`, to their losses,
# `(len(indices),)`, and their gradients, which have the shape of the points.
BatchObjective = Callable[[Array, Array], tuple[Array, Array]]


class Minima(NamedTuple):
    """The minimizers `points`, `(problem_count, dimension)`, and the `losses` there."""

    points: Array
    losses: Array


def minimize_batch(
    objective: BatchObjective,
    starts: Array,
    inverse_hessian: Array,
    tolerance: float,
    log_parameter_count: int,
) -> Minima:
    """Minimize every problem of `objective`.

    A problem that has not converged after `MAX_ITERATIONS` keeps its best point.

    Parameters
    ----------
    objective
        The losses and their gradients.
    starts : (problem_count, dimension)
        The starting points.
    inverse_hessian : (dimension, dimension) or (problem_count, dimension, dimension)
        The initial approximation of the inverse Hessians.
    tolerance
        A problem has converged when its next step is expected to lower the loss by less than this.
        That last step is taken without evaluating `objective` again.
    log_parameter_count
        The number of trailing coordinates that are logarithms. A step is shortened until it changes
        none of them by more than 1.
    """
    problem_count, dimension = starts.shape
    points = starts.copy()
    inverse_hessians = np.broadcast_to(inverse_hessian, (*starts.shape, dimension)).copy()
    step_lengths = np.ones(problem_count)
    active = np.arange(problem_count)
    losses, gradients = objective(active, points)
    for _ in range(MAX_ITERATIONS):
        directions = -(inverse_hessians[active] @ gradients[active, :, None])[..., 0]
        steps = directions * step_lengths[active, None]
        expected_gains = -np.vecdot(steps, gradients[active]) / 2
        has_converged = expected_gains < tolerance
        points[active[has_converged]] += steps[has_converged]
        losses[active[has_converged]] -= expected_gains[has_converged]
        active = active[~has_converged]
        steps = steps[~has_converged]
        if not len(active):
            break

        log_steps = steps[:, dimension - log_parameter_count :]
        steps /= np.abs(log_steps).max(axis=1, keepdims=True, initial=1)
        trial_losses, trial_gradients = objective(active, points[active] + steps)
        is_accepted = trial_losses < losses[active]
        step_lengths[active] = np.where(is_accepted, 1, step_lengths[active] / BACKTRACKING_DIVISOR)

        accepted = active[is_accepted]
        steps = steps[is_accepted]
        gradient_changes = (trial_gradients - gradients[active])[is_accepted]
        points[accepted] += steps
        losses[accepted] = trial_losses[is_accepted]
        gradients[accepted] = trial_gradients[is_accepted]
        inverse_hessians[accepted] = _update_inverse_hessians(
            inverse_hessians[accepted], steps, gradient_changes
        )
    return Minima(points, losses)


def _update_inverse_hessians(
    inverse_hessians: Array, steps: Array, gradient_changes: Array
) -> Array:
    """Return the BFGS update of `inverse_hessians`, `(problem_count, dimension, dimension)`.

    `steps` and `gradient_changes` have shape `(problem_count, dimension)`. A problem whose
    curvature along its step is not positive keeps its matrix.
    """
    curvatures = np.vecdot(steps, gradient_changes)
    scaled_steps = steps / np.where(curvatures > 0, curvatures, np.inf)[:, None]
    transforms = np.eye(steps.shape[1]) - scaled_steps[..., None] * gradient_changes[:, None]
    return transforms @ inverse_hessians @ transforms.mT + scaled_steps[..., None] * steps[:, None]
