"""The group terms of a linear predictor, also called random effects."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from r2flow.model.draws import GROUP_COVARIANCE, GROUP_EFFECTS, Draws
from r2flow.utils.arrays import Array, Parameters, check_shape

INTERCEPT = "1"  # the name of a group's intercept column
NEW_LEVEL = -1  # the code of a level whose effects are not known
MIN_VARIANCE = 1e-300  # keeps the correlations of a term without variance finite
CORRELATION_DECIMALS = 12  # so that independent effects show a correlation of exactly zero


class GroupingFactor(NamedTuple):
    """A grouping variable. Each of its levels has one effect for each of its columns.

    The last three fields have one entry for each column. Effects with the same entry in
    `correlation_blocks` are correlated. A column's mean is 0 unless its block has the intercept.
    """

    name: str
    levels: list[str]
    column_names: list[str]
    correlation_blocks: list[int]
    column_means: list[float]
    column_sds: list[float]

    @property
    def effect_count(self) -> int:
        """The number of its effects over all levels."""
        return len(self.levels) * len(self.column_names)


class LabeledDraws(NamedTuple):
    """Draws of shape `(draw_count, len(labels))`, with the label of each column."""

    labels: list[str]
    values: Array


@dataclass(frozen=True)
class GroupTerms:
    """The group terms of some rows. A group term is one column of one grouping factor.

    Effects are ordered by factor, then by level, then by column. They multiply the centered and
    scaled `values`, and their covariance has the shape `(term_count, term_count)`.

    Attributes
    ----------
    factors
        The grouping factors.
    level_codes
        Shape `(row_count, factor_count)`. Each row's level, or `NEW_LEVEL`.
    values
        Shape `(row_count, term_count)`. Each row's value in each term's column.
    """

    factors: Sequence[GroupingFactor]
    level_codes: Array
    values: Array

    def __post_init__(self) -> None:
        """Raise `ValueError` unless the arrays have the same rows, and match `factors`."""
        row_count = len(self.level_codes)
        check_shape("level_codes", self.level_codes, (row_count, len(self.factors)))
        check_shape("values", self.values, (row_count, len(self.term_names)))

    # The layout of terms and effects

    @cached_property
    def term_names(self) -> list[str]:
        """The name of each term, such as `1|school`."""
        return [
            f"{column}|{factor.name}" for factor in self.factors for column in factor.column_names
        ]

    @cached_property
    def factor_index_by_term(self) -> Array:
        """The index of each term's factor."""
        column_counts = [len(factor.column_names) for factor in self.factors]
        return np.repeat(np.arange(len(self.factors)), column_counts)

    @cached_property
    def factor_offsets(self) -> Array:
        """The index of each factor's first effect, and then the number of all effects."""
        return np.cumsum([0, *(factor.effect_count for factor in self.factors)])

    @property
    def effect_count(self) -> int:
        """The number of effects over all factors."""
        return int(self.factor_offsets[-1])

    def get_effect_slice(self, factor_index: int) -> slice:
        """Return the effects of the factor `factor_index`."""
        return slice(self.factor_offsets[factor_index], self.factor_offsets[factor_index + 1])

    def get_term_indices(self, factor_index: int) -> Array:
        """Return the indices of the terms of the factor `factor_index`."""
        return np.flatnonzero(self.factor_index_by_term == factor_index)

    def get_term_block(self, factor_index: int) -> tuple[Array, Array]:
        """Return the index of this factor's block in a `(term_count, term_count)` matrix."""
        term_indices = self.get_term_indices(factor_index)
        return term_indices[:, None], term_indices[None]

    @cached_property
    def term_index_by_effect(self) -> Array:
        """The index of each effect's term."""
        by_factor = [
            np.tile(self.get_term_indices(index), len(factor.levels))
            for index, factor in enumerate(self.factors)
        ]
        return np.concatenate(by_factor)

    @cached_property
    def is_same_block(self) -> Array:
        """Shape `(term_count, term_count)`. Whether the effects of two terms may be correlated."""
        blocks = np.concatenate([factor.correlation_blocks for factor in self.factors])
        factors = self.factor_index_by_term
        return (blocks == blocks[:, None]) & (factors == factors[:, None])

    @cached_property
    def correlated_pairs(self) -> list[tuple[int, int]]:
        """The pairs of terms that have a correlation parameter."""
        pairs = combinations(range(len(self.term_names)), 2)
        return [pair for pair in pairs if self.is_same_block[pair]]

    @cached_property
    def effect_indices(self) -> Array:
        """Shape `(row_count, term_count)`. The effect that each of `values` multiplies."""
        factors = self.factor_index_by_term
        column_indices = np.arange(len(factors)) - np.searchsorted(factors, factors)
        column_counts = np.bincount(factors)[factors]
        level_offsets = self.level_codes.clip(0)[:, factors] * column_counts
        return self.factor_offsets[factors] + level_offsets + column_indices

    @cached_property
    def matrix(self) -> sparse.csr_array:
        """Shape `(row_count, effect_count)`. The design matrix Z, with zeros for new levels."""
        values = self.values * (self.level_codes[:, self.factor_index_by_term] != NEW_LEVEL)
        row_offsets = np.arange(len(values) + 1) * len(self.term_names)
        matrix = sparse.csr_array(
            (values.ravel(), self.effect_indices.flatten(), row_offsets),
            shape=(len(values), self.effect_count),
        )
        matrix.eliminate_zeros()
        return matrix

    def expand_to_effects(self, term_matrix: Array) -> sparse.csr_array:
        """Repeat each factor's block of `term_matrix` for its levels, in a block diagonal."""
        blocks = [
            sparse.kron(
                sparse.eye_array(len(factor.levels)), term_matrix[self.get_term_block(index)]
            )
            for index, factor in enumerate(self.factors)
        ]
        return sparse.csr_array(sparse.block_diag(blocks))

    # Derived group terms

    def select_rows(self, rows: Array) -> Self:
        """Return the group terms of `rows`, with all the levels."""
        return replace(self, level_codes=self.level_codes[rows], values=self.values[rows])

    def mark_levels_as_new(self, factor_indices: Sequence[int] | Array) -> Self:
        """Return the group terms in which every row has a new level of these factors."""
        is_new = np.isin(np.arange(len(self.factors)), factor_indices)
        return replace(self, level_codes=np.where(is_new, NEW_LEVEL, self.level_codes))

    def find_nested_factors(self, outer_codes: Array) -> list[int]:
        """Return the factors that are nested in the rows' `outer_codes`, the finest first."""
        factor_indices = [
            index for index, codes in enumerate(self.level_codes.T) if is_nested(codes, outer_codes)
        ]
        return sorted(factor_indices, key=lambda index: -len(self.factors[index].levels))

    # Functions of draws

    def compute_eta(self, rows: Array | slice, draws: Draws) -> Array:
        """Compute what the known levels add to η of `rows`, as `(row_count, draw_count)`."""
        return self.matrix[rows] @ draws.transposed_group_effects

    def compute_new_level_variance(self, rows: Array | slice, draws: Draws) -> Array | None:
        """Compute the variance that new levels add to η of `rows`, or None if there are none.

        The shape is `(row_count, draw_count)`, or `(1, draw_count)` if all rows have the same.
        """
        is_new = self.level_codes[rows][:, self.factor_index_by_term] == NEW_LEVEL
        if not is_new.any():
            return None
        values = self.values[rows] * is_new
        if (values == values[0]).all():
            values = values[:1]
        outer_products = (values[:, :, None] * values[:, None]).reshape(len(values), -1)
        return np.maximum(outer_products @ draws.parameters[GROUP_COVARIANCE].T, 0)

    def get_covariance(self, draws: Draws) -> Array:
        """Return the covariance of a level's effects, as `(draw_count, term_count, term_count)`."""
        return draws.parameters[GROUP_COVARIANCE].reshape(len(draws), *self.is_same_block.shape)

    def compute_mean_square(self, effects: Array) -> Array:
        """Compute the second moments of `effects` over the levels, shaped as `get_covariance`."""
        moments = np.zeros((len(effects), *self.is_same_block.shape))
        for index, factor in enumerate(self.factors):
            level_count = len(factor.levels)
            by_level = effects[:, self.get_effect_slice(index)]
            by_level = by_level.reshape(len(effects), level_count, -1)
            moments[:, *self.get_term_block(index)] = by_level.mT @ by_level / level_count
        return moments * self.is_same_block

    def draw_effects(self, cholesky_factors: Array, rng: np.random.Generator) -> dict[str, Array]:
        """Draw effects for each of `cholesky_factors`, and return them with their covariance."""
        draw_count = len(cholesky_factors)
        effects = []
        for index, factor in enumerate(self.factors):
            block = cholesky_factors[:, *self.get_term_block(index)]
            noise = rng.standard_normal((draw_count, len(factor.levels), len(factor.column_names)))
            effects.append((noise @ block.mT).reshape(draw_count, -1))
        covariance = (cholesky_factors @ cholesky_factors.mT).reshape(draw_count, -1)
        return {GROUP_EFFECTS: np.hstack(effects), GROUP_COVARIANCE: covariance}

    # The data's units

    @cached_property
    def data_unit_transform(self) -> Array:
        """Shape `(term_count, term_count)`. It converts a level's effects to the data's units."""
        means = np.concatenate([factor.column_means for factor in self.factors])
        sds = np.concatenate([factor.column_sds for factor in self.factors])
        is_intercept = np.array(
            [name == INTERCEPT for factor in self.factors for name in factor.column_names]
        )
        return (np.eye(len(sds)) - np.outer(is_intercept, means) * self.is_same_block) / sds

    def compute_user_scales(self, draws: Draws) -> dict[str, LabeledDraws]:
        """Compute `group_sd` and, if terms are correlated, `group_cor`, in the data's units."""
        transform = self.data_unit_transform
        covariance = transform @ self.get_covariance(draws) @ transform.T
        sds = np.sqrt(np.diagonal(covariance, axis1=1, axis2=2).clip(MIN_VARIANCE))
        scales = {"group_sd": LabeledDraws(self.term_names, sds)}
        if self.correlated_pairs:
            names = self.term_names
            labels = [f"cor({names[i]}, {names[j]})" for i, j in self.correlated_pairs]
            first, second = np.transpose(self.correlated_pairs)
            correlations = covariance[:, first, second] / (sds[:, first] * sds[:, second])
            scales["group_cor"] = LabeledDraws(labels, correlations.round(CORRELATION_DECIMALS))
        return scales

    def compute_user_effects(self, draws: Draws) -> LabeledDraws:
        """Compute each level's effects in the data's units."""
        labels = [
            f"{column}|{factor.name}[{level}]"
            for factor in self.factors
            for level in factor.levels
            for column in factor.column_names
        ]
        effects = self._transform_effects(draws.parameters[GROUP_EFFECTS], self.data_unit_transform)
        return LabeledDraws(labels, effects)

    def from_user_scale(self, values: dict[str, Any]) -> Parameters:
        """Invert `compute_user_scales` and `compute_user_effects`, removing them from `values`."""
        sds = values.pop("group_sd")
        inverse = np.linalg.inv(self.data_unit_transform)
        correlation = np.tile(np.eye(len(inverse)), (len(sds), 1, 1))
        if self.correlated_pairs:
            first, second = np.transpose(self.correlated_pairs)
            correlation[:, first, second] = correlation[:, second, first] = values.pop("group_cor")
        covariance = inverse @ (correlation * sds[:, None] * sds[..., None]) @ inverse.T
        effects = self._transform_effects(values.pop(GROUP_EFFECTS), inverse)
        return {GROUP_EFFECTS: effects, GROUP_COVARIANCE: covariance.reshape(len(sds), -1)}

    def _transform_effects(self, effects: Array, transform: Array) -> Array:
        """Multiply each level's `effects` by `transform`. The identity makes no copy."""
        if np.array_equal(transform, np.eye(len(transform))):
            return effects
        return (self.expand_to_effects(transform) @ effects.T).T


def is_nested(inner_codes: Array, outer_values: Array) -> bool:
    """Return whether all rows with the same entry of `inner_codes` agree in `outer_values`."""
    value_by_code = np.empty(inner_codes.max() + 1, outer_values.dtype)
    value_by_code[inner_codes] = outer_values
    return bool(np.array_equal(value_by_code[inner_codes], outer_values))
