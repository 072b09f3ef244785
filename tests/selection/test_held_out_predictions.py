"""Predictions by case deletion, against projections that are computed without the held-out rows."""

import numpy as np
import pytest
from scipy import linalg

from r2flow.model.design import Design
from r2flow.model.draws import GROUP_EFFECTS, Draws
from r2flow.selection.held_out import HeldOutSets
from r2flow.selection.held_out_predictions import iter_held_out_predictions
from r2flow.selection.projectors import build_projector
from tests.selection.brute_force import project_by_brute_force
from tests.support import (
    build_design,
    build_draws,
    build_family_design,
    build_grouped_design,
    draw_approximate_posterior,
    simulate_frame,
)


def predict_held_out_eta(design: Design, draws, set_codes, terms):
    """Return the η of the submodel `terms` without each row's set, `(row_count, draw_count)`."""
    projector = build_projector(design, draws)
    partition = HeldOutSets(set_codes)
    all_rows = np.arange(design.row_count)
    eta = np.full((design.row_count, len(draws)), np.nan)
    for rows, predicted in iter_held_out_predictions(projector, partition, terms, all_rows):
        eta[rows] = predicted.eta
    return eta


@pytest.mark.parametrize("family", ["gaussian", "poisson", "negativebinomial"])
def test_prediction_for_singleton_level_does_not_depend_on_dropped_terms(family):
    frame = simulate_frame(40, 2, family).assign(site=["rare", *["a", "b", "c"] * 13])
    design = build_design(frame, "y ~ x1 + site", family=family)
    draws = build_draws(design, 1, 20)
    perturbed_design = design.replace_predictor(matrix=design.predictor.matrix.copy())
    perturbed_design.predictor.matrix[0, 1] += 3
    expected = predict_held_out_eta(design, draws, np.arange(40), (1,))
    actual = predict_held_out_eta(perturbed_design, draws, np.arange(40), (1,))
    np.testing.assert_allclose(actual[0], expected[0], atol=0.03)
    reference_change = perturbed_design.predictor.compute_eta(
        [0], draws
    ) - design.predictor.compute_eta([0], draws)
    assert np.abs(reference_change).mean() > 0.5


def test_prediction_for_influential_row_uses_exact_projection():
    design = build_family_design("poisson", rows=30, predictors=2)
    design.predictor.matrix[0, 1:] = [5, 4]
    draws = build_draws(design, 1, 10)
    draws.coefficients[:, 1:] = draws.coefficients[:, 1:] / 4 + 0.5
    actual = predict_held_out_eta(design, draws, np.arange(30), (0,))
    is_training = np.arange(30) > 0
    expected = [
        project_by_brute_force(design, [0], is_training, draw_indicator, draws).eta[0]
        for draw_indicator in np.eye(10)
    ]
    np.testing.assert_allclose(actual[0], expected, atol=2e-3)


@pytest.mark.parametrize(
    ("group_formula", "leave_out", "tolerance"),
    [
        ("(x1 | g)", "rows", 1e-6),
        ("(1 | g)", "g", 1e-6),
        ("(1 | g) + (1 | h)", "g", 1e-6),
        ("(1 | top/g)", "g", 1e-6),
        ("(1 | top)", "h", 1e-6),
        # With two known factors, the products of their leverages are ignored.
        ("(1 | top/g)", "rows", 0.1),
        ("(1 | g) + (1 | h)", "rows", 0.1),
    ],
)
def test_grouped_prediction_matches_penalized_least_squares(group_formula, leave_out, tolerance):
    design = build_grouped_design(group_formula, leave_out=leave_out, group_count=16, group_size=6)
    set_codes = np.arange(design.row_count)
    if leave_out != "rows":
        design = design.with_clusters_held_out()
        set_codes = design.splitter.held_out_cluster_codes
    draw = draw_approximate_posterior(design, 30).point_estimate
    terms = (1, 2)
    columns = design.predictor.get_term_columns(terms)
    group_matrix = design.known_groups.matrix.toarray()
    covariance = design.predictor.groups.expand_to_effects(
        design.predictor.groups.get_covariance(draw)[0]
    ).toarray()
    effect_penalty = np.linalg.inv(covariance) * draw.parameters["sigma"] ** 2
    penalty = linalg.block_diag(np.zeros((len(columns), len(columns))), effect_penalty)
    matrix = np.hstack([design.predictor.matrix[:, columns], group_matrix])
    target = design.predictor.matrix @ draw.coefficients[0]

    def fit_eta(is_training):
        """Return the η of all rows from penalized least squares on the training rows."""
        hessian = matrix[is_training].T @ matrix[is_training] + penalty
        solution = np.linalg.solve(hessian, target[is_training] @ matrix[is_training])
        return matrix @ solution + group_matrix @ draw.parameters[GROUP_EFFECTS][0]

    expected = np.array([fit_eta(set_codes != code)[row] for row, code in enumerate(set_codes)])
    actual = predict_held_out_eta(design, draw, set_codes, terms)[:, 0]
    deletion_effect = np.linalg.norm(expected - fit_eta(np.full(design.row_count, True)))
    assert np.linalg.norm(actual - expected) < tolerance * deletion_effect


def test_projection_excludes_imputed_values_of_held_out_row():
    frame = simulate_frame(50, 3)
    frame.loc[::4, "x2"] = np.nan
    design = build_design(frame)
    draws = build_draws(design, 1, 5)
    terms = (0, 1)
    columns = design.predictor.get_term_columns(terms)
    actual = predict_held_out_eta(design, draws, np.arange(50), terms)
    for row in range(5):
        training_design = design.drop_rows([row])
        training_eta = training_design.predictor.compute_eta(slice(None), draws)
        coefficients = np.linalg.lstsq(training_design.predictor.matrix[:, columns], training_eta)[
            0
        ]
        expected = design.build_predictive([row], Draws(coefficients.T, draws.parameters), columns)
        np.testing.assert_allclose(actual[row], expected.eta[0], atol=1e-9)
