"""Case deletion in a projection that may change the effects of known groups.

A held-out row no longer contributes to the change δ of its groups' effects. The downdate is exact
for one known factor. For several, their leverages are added, and the small products between them
are ignored.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from r2flow.approximation.random_effects_solver import RandomEffectsSolver
from r2flow.model.groups import is_nested
from r2flow.selection.deleted_rows import DeletedRows
from r2flow.selection.held_out import HeldOutSets
from r2flow.selection.linalg import compute_truncated_svd
from r2flow.utils.arrays import Array
from r2flow.utils.batches import BATCH_CELL_COUNT


class _KnownFactor(NamedTuple):
    """One known grouping factor, with the factors that are nested in it profiled out.

    Attributes
    ----------
    level_codes : (row_count,)
        The level of each row.
    values : (row_count, group_term_count)
        The values that multiply a level's effects.
    level_hessians : (level_count, group_term_count, group_term_count)
        The Hessian of the penalized loss in each level's effects.
    """

    level_codes: Array
    values: Array
    level_hessians: Array


def compute_deleted_rows(
    matrix: Array,
    solver: RandomEffectsSolver,
    effect_loadings: Array,
    r_factor: Array,
    partition: HeldOutSets,
) -> DeletedRows:
    """Compute the downdate of the Gram matrix of `r_factor` for each set of `partition`.

    Parameters
    ----------
    matrix : (row_count, column_count)
        The design matrix.
    solver
        The solver for the δ of the known factors.
    effect_loadings : (effect_count, column_count)
        The δ that substitutes for each column of `matrix`, from `solver.project_design`.
    r_factor : (coordinate_count, column_count)
        The R factor of the loss with δ profiled out, from the same call.
    partition
        The held-out sets.
    """
    row_weights = solver.weights
    absorbed = solver.groups.matrix @ effect_loadings
    residuals = matrix - absorbed
    row_blocks = [residuals * np.sqrt(row_weights[:, None])]
    code_blocks = [partition.codes]
    group_deletion = np.zeros_like(residuals)
    for factor in _iter_known_factors(solver):
        # A cell consists of the rows that share a held-out set and a level.
        cell_keys = partition.codes * len(factor.level_hessians) + factor.level_codes
        _, first_rows, cell_codes = np.unique(cell_keys, return_index=True, return_inverse=True)
        weighted_values = factor.values * row_weights[:, None]
        cell_hessians = _sum_outer_products(cell_codes, weighted_values, factor.values)
        training_hessians = factor.level_hessians[factor.level_codes[first_rows]] - cell_hessians
        whitening = np.linalg.inv(np.linalg.cholesky(training_hessians))
        cell_rows = whitening @ _sum_outer_products(cell_codes, weighted_values, residuals)
        group_deletion += np.vecmat(factor.values, (whitening.mT @ cell_rows)[cell_codes])
        row_blocks.append(cell_rows.reshape(-1, matrix.shape[1]))
        code_blocks.append(partition.codes[first_rows].repeat(factor.values.shape[1]))
    codes = np.concatenate(code_blocks)
    deleted_rows = DeletedRows(
        matrix=np.vstack(row_blocks),
        row_scales=np.ones(len(codes)),
        partition=HeldOutSets(codes),
        group_adjustment=group_deletion - absorbed,
        group_deletion=group_deletion,
    )
    return _limit_leverages(deleted_rows, r_factor, partition)


def _iter_known_factors(solver: RandomEffectsSolver) -> Iterator[_KnownFactor]:
    """Yield the factors of `solver` whose levels are known, those with the most levels first."""
    groups = solver.groups
    prior_precision = np.linalg.inv(solver.covariance)
    known_factors = [
        index for index in range(len(groups.factors)) if groups.level_codes[0, index] >= 0
    ]
    known_factors.sort(key=lambda index: -len(groups.factors[index].levels))
    for position, factor_index in enumerate(known_factors):
        term_indices = groups.get_term_indices(factor_index)
        level_codes = groups.level_codes[:, factor_index]
        values = groups.values[:, term_indices]
        nested_factors = [
            index
            for index in known_factors[:position]
            if is_nested(groups.level_codes[:, index], level_codes)
        ]
        residual_values = values
        if nested_factors:
            other_factors = [index for index in known_factors if index not in nested_factors]
            nested_solver = replace(solver, groups=groups.mark_levels_as_new(other_factors))
            nested_effects = nested_solver.solve(nested_solver.weighted_transpose @ values)
            residual_values = values - nested_solver.groups.matrix @ nested_effects
        weighted_values = values * solver.weights[:, None]
        data_hessians = _sum_outer_products(level_codes, weighted_values, residual_values)
        level_hessians = data_hessians + prior_precision[np.ix_(term_indices, term_indices)]
        yield _KnownFactor(level_codes, residual_values, level_hessians)


def _sum_outer_products(codes: Array, first: Array, second: Array) -> Array:
    """Sum the outer products of the rows of `first` and `second` that share one of `codes`.

    The result has shape `(code_count, first.shape[1], second.shape[1])`.
    """
    column_pointers = np.arange(len(codes) + 1)
    sums = [sparse.csc_array((column, codes, column_pointers)) @ second for column in first.T]
    return np.stack(sums, axis=1)


def _limit_leverages(
    deleted_rows: DeletedRows, r_factor: Array, partition: HeldOutSets
) -> DeletedRows:
    """Reduce each set of `deleted_rows` to its size in `partition`, with leverages of at most 1.

    The leverages are relative to the Gram matrix of `r_factor`. Adding them over several factors
    can exceed 1, which would make the downdated Gram matrix indefinite.
    """
    svd = compute_truncated_svd(r_factor, 1)
    whitening = svd.whitening
    is_kept = svd.inverse_singular_values > 0
    unwhitening = svd.vt / np.where(is_kept, svd.inverse_singular_values, np.inf)[:, None]
    all_sets = np.arange(partition.set_count)
    max_row_count = BATCH_CELL_COUNT // r_factor.shape[1]
    reduced_batches = []
    for set_indices, batch in partition.iter_batches(all_sets, max_row_count):
        whitened = deleted_rows.gather_rows(set_indices) @ whitening
        _, singular_values, vt = np.linalg.svd(whitened, full_matrices=False)
        set_size = batch.rows.shape[1]
        reduced = (np.minimum(singular_values, 1)[..., None] * vt)[:, :set_size]
        reduced_batches.append((set_indices, reduced @ unwhitening))
    return deleted_rows.replace_rows(reduced_batches)
