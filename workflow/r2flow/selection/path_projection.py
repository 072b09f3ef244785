"""Least-squares projections of many targets onto all the submodels along their paths."""

from typing import NamedTuple

import numpy as np

from r2flow.selection.gram_matrix import FACTOR_BATCH_CELLS, GramMatrix
from r2flow.selection.submodels import TermLayout
from r2flow.utils.arrays import Array
from r2flow.utils.batches import iter_batches

BORDER_PIVOT = 1e100  # on the diagonal of the border, to keep the bordered matrix positive definite


class PathProjections(NamedTuple):
    """The projections of each target onto its path's submodels, from 0 terms to all `size`.

    Attributes
    ----------
    eta_differences : (target_count, size + 1)
        The submodel's prediction for the target's row of predictors, minus the target's own.
    residual_squares : (target_count, size + 1)
        The weighted sum of squares of the part of the target's η that the submodel does not fit.
    """

    eta_differences: Array
    residual_squares: Array


def project_paths(
    gram: GramMatrix,
    coefficients: Array,
    paths: Array,
    predictors: Array,
    deleted: Array | None = None,
) -> PathProjections:
    """Project each target along its path, and predict one row with each projection.

    A coefficient that the training rows do not determine keeps the target's value, because the
    ridge shrinks towards the target.

    Parameters
    ----------
    gram
        The Gram matrix of all rows.
    coefficients : (target_count, column_count)
        The targets.
    paths : (target_count, size)
        The term indices of each target, in their order of entry.
    predictors : (target_count, column_count)
        The row to predict for each target.
    deleted : (target_count, set_size, column_count), optional
        The rows that each target leaves out, as from `DeletedRows.gather_rows`.
    """
    max_column_count = 1 + gram.term_layout.widths[paths].sum(axis=1).max()
    batches = [
        _project_batch(
            gram,
            coefficients[block],
            paths[block],
            predictors[block],
            None if deleted is None else deleted[block],
        )
        for block in iter_batches(len(paths), max_column_count**2, FACTOR_BATCH_CELLS)
    ]
    return PathProjections(
        eta_differences=np.vstack([batch.eta_differences for batch in batches]),
        residual_squares=np.vstack([batch.residual_squares for batch in batches]),
    )


def _project_batch(
    gram: GramMatrix, coefficients: Array, paths: Array, predictors: Array, deleted: Array | None
) -> PathProjections:
    """Compute `project_paths`, with the same parameters, for one batch of targets."""
    slopes, moments = gram.compute_moments(coefficients, deleted)
    columns, last_positions = _list_path_columns(gram.term_layout, paths)
    target_count, count = columns.shape

    # If a matrix L Lᵀ is bordered by a row v, the border of its Cholesky factor is L⁻¹v. So one
    # batched factorization also solves both triangular systems.
    bordered = np.zeros((target_count, count + 2, count + 2))
    bordered[:, :count, :count] = _gather_gram_matrices(gram, columns, deleted)
    bordered[:, count, :count] = np.take_along_axis(moments + gram.ridge * slopes, columns, axis=1)
    bordered[:, count + 1, :count] = np.take_along_axis(predictors, columns, axis=1)
    diagonal = np.arange(count + 2)
    bordered[:, diagonal, diagonal] += np.where(diagonal < count, gram.ridge, BORDER_PIVOT)
    cholesky_factors = np.linalg.cholesky(bordered)
    whitened_moments = cholesky_factors[:, count, :count]
    whitened_predictors = cholesky_factors[:, count + 1, :count]

    cumulative_eta = np.cumsum(whitened_moments * whitened_predictors, axis=1)
    cumulative_squares = np.cumsum(whitened_moments**2, axis=1)
    submodel_eta = np.take_along_axis(cumulative_eta, last_positions, axis=1)
    explained_squares = np.take_along_axis(cumulative_squares, last_positions, axis=1)
    return PathProjections(
        eta_differences=submodel_eta - np.vecdot(predictors, slopes)[:, None],
        residual_squares=np.maximum(np.vecdot(moments, slopes)[:, None] - explained_squares, 0),
    )


def _list_path_columns(term_layout: TermLayout, paths: Array) -> tuple[Array, Array]:
    """List the columns of each of `paths`, `(path_count, size)`, in their order of entry.

    Returns
    -------
    columns : (path_count, max_column_count)
        The column indices, starting with the intercept's, which also serves as padding.
    last_positions : (path_count, size + 1)
        The position in `columns` of the last column of each submodel along the path.
    """
    widths = term_layout.widths[paths]
    last_positions = np.cumsum(np.insert(widths, 0, 0, axis=1), axis=1)
    columns = np.zeros((len(paths), last_positions.max() + 1), int)
    for offset in range(term_layout.widths.max()):
        path_indices, steps = np.nonzero(widths > offset)
        positions = last_positions[path_indices, steps] + 1 + offset
        first_columns = term_layout.first_columns[paths[path_indices, steps]]
        columns[path_indices, positions] = first_columns + offset
    return columns, last_positions


def _gather_gram_matrices(gram: GramMatrix, columns: Array, deleted: Array | None) -> Array:
    """Return the submatrix of `gram` for each row of `columns`, without that target's `deleted`.

    `columns` has shape `(target_count, count)`, and the result `(target_count, count, count)`.
    """
    distinct_columns, positions = gram.gather_distinct_columns(columns)
    flat_positions = positions[:, :, None] * distinct_columns.shape[1] + positions[:, None]
    matrices = (distinct_columns.T @ distinct_columns).take(flat_positions)
    if deleted is not None:
        deleted_values = np.take_along_axis(deleted, columns[:, None], axis=2)
        matrices -= np.einsum("tri,trj->tij", deleted_values, deleted_values)
    return matrices
