"""Checks that a design's group effects are identifiable beside the residual noise."""

import numpy as np

from r2flow.model.design import Design
from r2flow.model.groups import GroupingFactor, is_nested
from r2flow.utils.arrays import Array
from r2flow.utils.errors import InputError

# Both tolerances are relative, and absorb rounding errors only.
RANK_TOLERANCE = 1e-10
EXACT_FIT_TOLERANCE = 1e-8


def check_groups(design: Design) -> None:
    """Raise `InputError` if a grouping factor of `design` is confounded with the residual noise."""
    groups = design.predictor.groups
    family = design.family
    has_free_noise = family.has_noise_scale or family.latent_sd
    has_replicates = (
        design.response.weighted_row_count > design.row_count
    )  # several trials in a row
    if groups is None or not has_free_noise or has_replicates:
        return

    for index, factor in enumerate(groups.factors):
        level_codes = groups.level_codes[:, index]
        if len(factor.levels) == design.row_count:
            raise InputError(
                f"Every row has its own level of '{factor.name}', so a group's effect cannot be "
                "told from the noise. Leave that group term out."
            )
        if is_nested(level_codes, design.response.values):
            raise InputError(
                f"The outcome '{design.response.name}' never varies within a level of "
                f"'{factor.name}', so there is no noise to model. Keep one row a level, without "
                "the group term."
            )
        values = groups.values[:, groups.get_term_indices(index)]
        if _is_confounded_with_noise(factor, level_codes, values):
            raise InputError(
                f"'{factor.name}' has {factor.effect_count:,} group effects "
                f"({', '.join(factor.column_names)} in each of {len(factor.levels):,} levels) for "
                f"{design.row_count:,} rows, so they cannot be told from the noise. Slopes need "
                "more rows in a level than it has effects: leave a slope out, as in "
                f"(1 | {factor.name})."
            )


def _is_confounded_with_noise(factor: GroupingFactor, level_codes: Array, values: Array) -> bool:
    """Return whether the effects of `factor` leave the residual variance unidentified.

    That is so if one block of correlated effects can fit every row, which is lme4's rule in terms
    of rank, or if the covariances of independent blocks can sum to that of the noise.

    Parameters
    ----------
    factor
        The grouping factor.
    level_codes
        Each row's level; shape `(row_count,)`.
    values
        The factor's columns; shape `(row_count, column_count)`.
    """
    row_count, column_count = values.shape
    if factor.effect_count < row_count:
        return False

    level_grams = np.zeros((len(factor.levels), column_count, column_count))
    np.add.at(level_grams, level_codes, values[:, :, None] * values[:, None])
    blocks = np.array(factor.correlation_blocks)
    for block in np.unique(blocks):
        in_block = blocks == block
        block_grams = level_grams[:, in_block][:, :, in_block]
        ranks = np.linalg.matrix_rank(block_grams, hermitian=True, rtol=RANK_TOLERANCE)
        if ranks.sum() == row_count:
            return True

    # Regress the identity matrix on the covariance's components Z_a Z_bᵀ, by their inner products.
    a, b = np.nonzero(blocks[:, None] == blocks)
    all_inner_products = np.einsum("lac,lbd->abcd", level_grams, level_grams, optimize=True)
    inner_products = all_inner_products[a, b][:, a, b]
    traces = level_grams.sum(axis=0)[a, b]
    coefficients = np.linalg.lstsq(inner_products, traces, rcond=RANK_TOLERANCE)[0]
    explained_sum_of_squares = traces @ coefficients
    return bool(explained_sum_of_squares > row_count * (1 - EXACT_FIT_TOLERANCE))
