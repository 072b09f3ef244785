"""The rule for coefficients that a fold's training rows do not determine.

Along such a direction, as for a level that only held-out rows have, a projected draw keeps the
value of its reference draw. So the submodel with all terms always equals the reference.

The rule has two implementations, because a new projection has its training matrix at hand, whereas
a deletion step only has the directions in which the held-out rows have a leverage of 1.
"""

import numpy as np

from r2flow.selection.linalg import compute_truncated_svd
from r2flow.utils.arrays import Array


def reset_undetermined_coefficients(
    projected: Array, reference: Array, training_matrix: Array
) -> Array:
    """Return `projected` with the values of `reference` in the null space of `training_matrix`.

    Parameters
    ----------
    projected, reference : (draw_count, submodel_column_count)
        The coefficients of the projection and of the reference.
    training_matrix : (training_row_count, submodel_column_count)
        The submodel's standardized columns without the held-out rows.
    """
    svd = compute_truncated_svd(training_matrix, len(training_matrix))
    row_space = svd.vt[svd.inverse_singular_values > 0]
    return reference + (projected - reference) @ row_space.T @ row_space


def reset_undetermined_step(
    directions: Array, amounts: Array, null_basis: Array, reference_offsets: Array
) -> tuple[Array, Array]:
    """Change the step `directions @ amounts` so that it ends at the reference along `null_basis`.

    Parameters
    ----------
    directions : (set_count, submodel_column_count, component_count)
    amounts : (set_count, component_count, draw_count)
    null_basis : (set_count, submodel_column_count, nullity)
        An orthonormal basis of the undetermined directions of each set, padded with zeros.
    reference_offsets : (draw_count, submodel_column_count)
        The reference's coefficients minus those from which the step starts.

    Returns
    -------
    directions, amounts
        The factors of the new step, with `nullity` more components.
    """
    determined_directions = directions - null_basis @ (null_basis.mT @ directions)
    return (
        np.concatenate([determined_directions, null_basis], axis=2),
        np.concatenate([amounts, null_basis.mT @ reference_offsets.T], axis=1),
    )
