"""Newton's method with step halving, for a batch of independent minimization problems."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from r2flow.utils.arrays import Array

MAX_ITERATIONS = 100
MAX_STEP_HALVINGS = 40  # shortens a step by a factor of 10¹²

# Maps the indices of some problems and their points, `(len(indices), dimension)`, to their losses.
LossFunction = Callable[[Array, Array], Array]


class NewtonSteps(NamedTuple):
    """The Newton steps of some problems, from their gradients g and positive definite Hessians H.

    Attributes
    ----------
    steps : (problem_count, dimension)
        −H⁻¹g, or a shorter step in that direction.
    predicted_decreases : (problem_count,)
        gᵀH⁻¹g/2, by which the full step decreases the quadratic approximation of the loss.
    """

    steps: Array
    predicted_decreases: Array


class NewtonObjective(Protocol):
    """The losses of a batch of problems. `points` has one row for each entry of `indices`."""

    def compute_losses(self, indices: Array, points: Array) -> Array:
        """Compute the losses of the problems `indices` at `points`, `(len(indices),)`."""

    def compute_steps(self, indices: Array, points: Array) -> NewtonSteps:
        """Compute the Newton steps of the problems `indices` from `points`.

        Each point is the last at which `compute_losses` evaluated its problem, so intermediate
        results of that call can be reused.
        """


class NewtonResult(NamedTuple):
    """The points at which `minimize_losses` stopped.

    Attributes
    ----------
    points : (problem_count, dimension)
        The last iterates.
    losses : (problem_count,)
        The losses at `points`.
    remaining
        The steps from `points` that met the tolerance, and were neither evaluated nor taken. They
        are zero for a problem that stopped for another reason.
    """

    points: Array
    losses: Array
    remaining: NewtonSteps


def minimize_losses(objective: NewtonObjective, starts: Array, tolerance: float) -> NewtonResult:
    """Minimize each problem of `objective` from its row of `starts`, `(problem_count, dimension)`.

    A problem stops when its step predicts a decrease below `tolerance`, when no fraction of its
    step decreases the loss, or after `MAX_ITERATIONS`.
    """
    points = np.array(starts, dtype=float)
    active = np.arange(len(points))
    losses = objective.compute_losses(active, points)
    remaining = NewtonSteps(np.zeros_like(points), np.zeros(len(points)))
    for _ in range(MAX_ITERATIONS):
        steps, predicted_decreases = objective.compute_steps(active, points[active])
        is_converged = predicted_decreases < tolerance
        remaining.steps[active[is_converged]] = steps[is_converged]
        remaining.predicted_decreases[active[is_converged]] = predicted_decreases[is_converged]

        active = active[~is_converged]
        previous_losses = losses[active]
        take_damped_steps(objective.compute_losses, active, steps[~is_converged], points, losses)
        # A loss that no step decreases is at its minimum up to rounding error.
        active = active[losses[active] < previous_losses]
        if not len(active):
            break
    return NewtonResult(points, losses, remaining)


def take_damped_steps(
    compute_losses: LossFunction,
    indices: Array,
    steps: Array,
    points: Array,
    losses: Array,
    max_halvings: int = MAX_STEP_HALVINGS,
) -> None:
    """Move each of the problems `indices` by its step, halved until its loss does not increase.

    Parameters
    ----------
    compute_losses
        The loss function. A step to a NaN loss is rejected.
    indices, steps
        The problems to move, and their steps, `(len(indices), dimension)`.
    points, losses
        The state of all problems, `(problem_count, dimension)` and `(problem_count,)`. Both are
        updated in place.
    max_halvings
        The number of rejected steps after which a problem keeps its point.
    """
    for _ in range(max_halvings):
        if not len(indices):
            return
        candidates = points[indices] + steps
        candidate_losses = compute_losses(indices, candidates)
        is_accepted = candidate_losses <= losses[indices]
        points[indices[is_accepted]] = candidates[is_accepted]
        losses[indices[is_accepted]] = candidate_losses[is_accepted]
        indices = indices[~is_accepted]
        steps = steps[~is_accepted] / 2
