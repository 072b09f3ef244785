"""The batched projections along paths, against one least-squares fit for each submodel."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from r2flow.selection.least_squares_projector import LeastSquaresProjector
from r2flow.selection.path_projection import project_paths
from r2flow.selection.quadratic_search import QuadraticSearch
from tests.support import build_design, build_draws, simulate_frame

TARGET_COUNT = 10


@settings(max_examples=15)
@given(seed=st.integers(0, 10**6), deleted_count=st.integers(0, 3))
def test_project_paths_matches_least_squares(seed, deleted_count):
    frame = simulate_frame(40, 5, seed=seed, levels=4)
    frame["collinear"] = 2 * frame["x3"]
    design = build_design(frame, "y ~ x1 * x2 + x3 + collinear + group * x4")
    draws = build_draws(design, seed, TARGET_COUNT)
    search = QuadraticSearch(LeastSquaresProjector(design, draws))
    deleted = np.tile(design.predictor.matrix[:deleted_count], (TARGET_COUNT, 1, 1))
    paths = search.find_paths(draws.coefficients, (), 6, deleted)
    # Each target predicts one of the last rows.
    predictors = design.predictor.matrix[-TARGET_COUNT:]
    actual = project_paths(search.gram, draws.coefficients, paths, predictors, deleted)

    training_matrix = design.predictor.matrix[deleted_count:]
    for target, size in enumerate([0, 1, 2, 3, 4, 5, 6, 2, 4, 6]):
        submodel_matrix = training_matrix[
            :, design.predictor.get_term_columns(paths[target, :size])
        ]
        eta = training_matrix @ draws.coefficients[target]
        differences = submodel_matrix @ np.linalg.lstsq(submodel_matrix, eta)[0] - eta
        expected_difference = differences[target - TARGET_COUNT]
        expected_squares = differences @ differences
        assert actual.eta_differences[target, size] == pytest.approx(expected_difference, abs=1e-6)
        assert actual.residual_squares[target, size] == pytest.approx(expected_squares, abs=1e-6)
