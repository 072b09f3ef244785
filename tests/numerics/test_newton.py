"""Newton's method with step halving, against minima that have a closed form."""

import numpy as np
import pytest

from r2flow.numerics.newton import (
    MAX_ITERATIONS,
    MAX_STEP_HALVINGS,
    NewtonSteps,
    minimize_losses,
    take_damped_steps,
)

TOLERANCE = 1e-10


class SeparableObjective:
    """The sum of `function` over the differences between a point and its row of `centers`."""

    def __init__(self, function, derivative, curvature, centers):
        self.function = function
        self.derivative = derivative
        self.curvature = curvature
        self.centers = np.array(centers, float)
        self.evaluated_points = np.full_like(self.centers, np.nan)
        self.loss_counts = np.zeros(len(centers), int)
        self.step_counts = np.zeros(len(centers), int)

    def compute_losses(self, indices, points):
        self.evaluated_points[indices] = points
        self.loss_counts[indices] += 1
        return self.function(points - self.centers[indices]).sum(axis=1)

    def compute_steps(self, indices, points):
        np.testing.assert_array_equal(points, self.evaluated_points[indices])
        self.step_counts[indices] += 1
        gradients = self.derivative(points - self.centers[indices])
        steps = -gradients / self.curvature(points - self.centers[indices])
        return NewtonSteps(steps, -np.vecdot(steps, gradients) / 2)


def build_quadratic(centers, curvature=2):
    """Return the squared distance to `centers`, whose steps assume this `curvature`."""
    return SeparableObjective(np.square, lambda x: 2 * x, lambda x: curvature, centers)


def build_hyperbola(centers):
    """Return √(1 + x²), on which undamped Newton steps diverge from any |x| > 1."""
    return SeparableObjective(
        lambda x: np.hypot(1, x),
        lambda x: x / np.hypot(1, x),
        lambda x: np.hypot(1, x) ** -3,
        centers,
    )


def test_minimize_losses_solves_quadratic_in_one_step():
    objective = build_quadratic([[1, -2], [30, 4]])
    starts = np.zeros((2, 2))
    result = minimize_losses(objective, starts, TOLERANCE)
    np.testing.assert_array_equal(result.points, objective.centers)
    np.testing.assert_array_equal(result.losses, 0)
    np.testing.assert_array_equal(objective.loss_counts, 2)
    assert not starts.any()


def test_minimize_losses_converges_where_full_steps_diverge():
    objective = build_hyperbola([[0], [0.5], [-7], [300]])
    result = minimize_losses(objective, np.zeros((4, 1)), TOLERANCE)
    np.testing.assert_allclose(result.points, objective.centers, atol=np.sqrt(2 * TOLERANCE))
    assert objective.step_counts[0] == 1 < objective.step_counts[1:].min()


def test_remaining_step_refines_point_and_loss():
    objective = build_hyperbola([[0.01]])
    points, losses, remaining = minimize_losses(objective, np.zeros((1, 1)), tolerance=1e-3)
    assert points.item() == 0
    assert (points + remaining.steps).item() == pytest.approx(0.01, abs=2e-6)
    assert (losses - remaining.predicted_decreases).item() == pytest.approx(1, abs=1e-8)


def test_minimize_losses_rejects_steps_to_nan_losses():
    # x − log x has its minimum at 1, and the full step from 5 ends at −15.
    objective = SeparableObjective(
        lambda x: x - np.log(x), lambda x: 1 - 1 / x, lambda x: x**-2, [[0]]
    )
    with np.errstate(invalid="ignore", divide="ignore"):
        result = minimize_losses(objective, np.array([[5.0]]), TOLERANCE)
    assert result.points.item() == pytest.approx(1, abs=np.sqrt(2 * TOLERANCE))


def test_minimize_losses_stops_if_no_step_decreases_loss():
    objective = SeparableObjective(np.square, lambda x: -2 * x, lambda x: 2, [[1]])
    result = minimize_losses(objective, np.zeros((1, 1)), TOLERANCE)
    assert result.points.item() == result.remaining.steps.item() == 0
    assert objective.loss_counts.item() == 1 + MAX_STEP_HALVINGS


def test_minimize_losses_stops_after_max_iterations():
    objective = build_quadratic([[1]], curvature=200)
    result = minimize_losses(objective, np.zeros((1, 1)), TOLERANCE)
    assert result.points.item() == pytest.approx(1 - 0.99**MAX_ITERATIONS)


def test_take_damped_steps_halves_each_step_separately():
    objective = build_quadratic(np.ones((4, 1)))
    points = np.zeros((4, 1))
    losses = np.ones(4)
    steps = np.array([[1.0], [6.0], [24.0]])
    take_damped_steps(objective.compute_losses, np.arange(1, 4), steps, points, losses, 3)
    np.testing.assert_array_equal(points[:, 0], [0, 1, 1.5, 0])
    np.testing.assert_array_equal(losses, [1, 0, 0.25, 1])
