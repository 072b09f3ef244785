"""Block elimination, compared with dense linear algebra."""

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest

from r2flow.compilation.pytensor_flags import UNCOMPILED_MODE
from r2flow.samplers.block_elimination import BlockSystem, solve_block_system

ROW_COUNT = 60
# The first prior entry is always zero. The others are the off-diagonal entries of a level's block,
# its diagonal entries, and the diagonal entries of the dense block.
PRIOR_ENTRIES = [0, 2, 0.5, 1]
PRIOR_ENTRY_MASK = [0, 1, 1, 1]
DIFFERENCE_STEP = 1e-6


def simulate_gram(level_count, block_size, dense_size, rng):
    """Return the Gram matrix of random columns, in which each row belongs to one level."""
    grouped_size = level_count * block_size
    matrix = rng.normal(size=(ROW_COUNT, grouped_size + dense_size))
    row_levels = np.arange(ROW_COUNT) % max(level_count, 1)
    column_levels = np.arange(grouped_size) // block_size
    matrix[:, :grouped_size] *= row_levels[:, None] == column_levels
    return matrix.T @ matrix


@pytest.mark.parametrize(
    ("level_count", "block_size", "dense_size"), [(0, 1, 2), (4, 1, 3), (3, 3, 2)]
)
def test_solve_block_system_matches_dense_value_and_gradient(level_count, block_size, dense_size):
    rng = np.random.default_rng(1)
    grouped_size = level_count * block_size
    size = grouped_size + dense_size
    grouped = slice(0, grouped_size)
    dense = slice(grouped_size, size)
    gram = simulate_gram(level_count, block_size, dense_size, rng)
    level_prior_indices = 2 - np.eye(block_size, dtype=int)
    dense_prior_indices = 3 * np.eye(dense_size, dtype=int)
    point_weights = rng.normal(size=size)

    def split_inputs(inputs):
        """Return the prior entries, the shift and z, from the array or tensor `inputs`."""
        entry_count = len(PRIOR_ENTRIES)
        vectors = inputs[entry_count:]
        return inputs[:entry_count] * PRIOR_ENTRY_MASK, vectors[:size], vectors[size:]

    def compute_dense_cost(inputs):
        prior_entries, shift, z = split_inputs(inputs)
        precision = gram.copy()
        level_precision = prior_entries[level_prior_indices]
        precision[grouped, grouped] += np.kron(np.eye(level_count), level_precision)
        precision[dense, dense] += prior_entries[dense_prior_indices]
        cholesky_factor = np.linalg.cholesky(precision)
        whitened_shift = np.linalg.solve(cholesky_factor, shift)
        return (
            point_weights @ np.linalg.solve(cholesky_factor.T, whitened_shift + z)
            + 2 * whitened_shift @ whitened_shift
            + 3 * np.linalg.slogdet(precision).logabsdet
        )

    symbolic_inputs = pt.dvector()
    prior_entries, shift, z = split_inputs(symbolic_inputs)
    level_columns = np.arange(grouped_size).reshape(level_count, block_size)
    system = BlockSystem(
        level_grams=gram[level_columns[:, :, None], level_columns[:, None, :]],
        cross_gram=gram[grouped, dense],
        dense_gram=gram[dense, dense],
        level_prior_indices=level_prior_indices,
        dense_prior_indices=dense_prior_indices,
        prior_entries=prior_entries,
        shift=shift,
    )
    solution = solve_block_system(system, z)
    cost = (
        pt.dot(point_weights, solution.point)
        + 2 * solution.explained_squares
        + 3 * solution.log_determinant
    )
    evaluate_cost = pytensor.function(
        [symbolic_inputs], [cost, pytensor.grad(cost, symbolic_inputs)], mode=UNCOMPILED_MODE
    )

    inputs = np.append(PRIOR_ENTRIES, rng.normal(size=2 * size))
    actual_cost, actual_gradient = evaluate_cost(inputs)
    assert actual_cost == pytest.approx(compute_dense_cost(inputs))
    expected_gradient = [
        (compute_dense_cost(inputs + step) - compute_dense_cost(inputs - step))
        / (2 * DIFFERENCE_STEP)
        for step in DIFFERENCE_STEP * np.eye(len(inputs))
    ]
    np.testing.assert_allclose(actual_gradient, expected_gradient, atol=1e-6)
