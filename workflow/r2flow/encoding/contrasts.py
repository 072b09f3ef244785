"""The contrast coding of terms as raw columns, which are those of R's `model.matrix`.

Raw columns are in the data's units: they are neither centered nor scaled.
"""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import reduce
from itertools import product
from typing import Self

import formulaic
import numpy as np
import pandas as pd
from pydantic import BaseModel

from r2flow.formula.syntax import Node
from r2flow.formula.values import Value
from r2flow.utils.arrays import Array
from r2flow.utils.errors import InputError
from r2flow.utils.limits import MAX_INTERACTION_CATEGORICALS, MAX_INTERACTION_CELLS, MAX_LEVELS

# A block of columns is the row-wise Kronecker product of the columns of several factors. Each
# entry is a factor's index and whether its coding is reduced, which means that it omits one level.
ColumnBlock = list[tuple[int, bool]]
PLACEHOLDER_PREFIX = "f"  # followed by a factor's index, it names the factor for formulaic


class Factor(BaseModel):
    """A numeric or categorical factor of a term, as fitted to the training rows.

    Attributes
    ----------
    expression
        The expression that gives the factor's values.
    column_count
        The number of columns of a numeric factor, which exceeds 1 for a basis.
    levels
        The levels of a categorical factor; empty for a numeric one.
    omitted_level_index
        The level that has no column in the reduced coding.
    sums_to_zero
        Whether the reduced coding is sum-to-zero coding instead of treatment coding.
    """

    expression: Node
    column_count: int = 1
    levels: list[str] = []
    omitted_level_index: int = 0
    sums_to_zero: bool = False

    @classmethod
    def from_values(cls, expression: Node, value: Value) -> Self:
        """Fit a factor to `value`, the result of `expression` on the training rows."""
        if not value.is_category:
            return cls(expression=expression, column_count=value.data.size // len(value.data))
        levels = value.data.remove_unused_categories().categories.tolist()
        if len(levels) > MAX_LEVELS:
            raise InputError(
                f"Column '{expression.label}' has {len(levels):,} levels; the limit is "
                f"{MAX_LEVELS}."
            )
        if value.omitted_level is not None and value.omitted_level not in levels:
            raise InputError(
                f"In {expression.label}, no training row has the level '{value.omitted_level}'."
            )
        sums_to_zero = value.contrast == "Sum"
        default_omitted_level = levels[-1] if sums_to_zero else levels[0]
        return cls(
            expression=expression,
            levels=levels,
            omitted_level_index=levels.index(value.omitted_level or default_omitted_level),
            sums_to_zero=sums_to_zero,
        )

    def encode_values(self, value: Value) -> Array:
        """Convert `value`, the result of the factor's expression, for `build_columns`.

        A numeric factor gives a matrix of shape `(row_count, column_count)`. A categorical one
        gives level indices of shape `(row_count,)`, with −1 for a missing or unseen level.
        """
        if not self.levels:
            data = value.data if np.ndim(value.data) == 2 else value.to_numbers()
            return data.reshape(len(data), self.column_count)
        if not value.is_category:
            raise InputError(
                f"{value.text} is categorical in the training rows, but not in the new rows."
            )
        return encode_categorical(value.data, self.levels)

    def get_column_labels(self, is_reduced: bool) -> list[str]:
        """Return the labels of the factor's columns; a reduced coding omits one level."""
        label = self.expression.label
        if self.levels:
            return [
                f"{label}[{level}]"
                for index, level in enumerate(self.levels)
                if not is_reduced or index != self.omitted_level_index
            ]
        if self.column_count > 1 or self.expression.is_call_to("poly", "bs"):
            return [f"{label}[{index}]" for index in range(self.column_count)]
        return [label]

    def build_columns(self, encoded_values: Array, is_reduced: bool) -> Array:
        """Return the raw columns for `encoded_values`, a result of `encode_values`.

        If `is_reduced`, one level has no column. A row with the level index −1 is NaN.
        """
        if not self.levels:
            return encoded_values
        contrast_matrix = np.eye(len(self.levels))
        if is_reduced:
            # Under treatment coding this is −0.0, whose sign the design's checksum can depend on.
            contrast_matrix[self.omitted_level_index] = -float(self.sums_to_zero)
            contrast_matrix = np.delete(contrast_matrix, self.omitted_level_index, axis=1)
        nan_row = np.full(contrast_matrix.shape[1], np.nan)
        return np.vstack([contrast_matrix, nan_row])[encoded_values]


def encode_categorical(values: pd.Categorical, levels: Sequence[str]) -> Array:
    """Return the index in `levels` of each of `values`, and −1 for a missing or unseen value."""
    indices_by_code = pd.Index(levels).get_indexer(values.categories)
    return np.append(indices_by_code, -1)[values.codes]


def choose_column_blocks(
    terms: Sequence[Sequence[int]], factors: Sequence[Factor]
) -> list[list[ColumnBlock]]:
    """Return the column blocks of each of `terms`, which are lists of indices into `factors`.

    The blocks of a term span only what the intercept and its lower-order terms do not.
    """
    blocks = [[[(index, bool(factors[index].levels)) for index in term]] for term in terms]
    categorical_interactions = [
        term for term in terms if len(term) > 1 and any(factors[index].levels for index in term)
    ]
    for term in categorical_interactions:
        _check_cell_count(term, factors)

    # Only the terms within these factors can need another coding than one reduced block.
    interacting_factors = {index for term in categorical_interactions for index in term}
    term_indices = {
        frozenset(term): term_index
        for term_index, term in enumerate(terms)
        if interacting_factors.issuperset(term)
    }
    if not term_indices:
        return blocks
    for factor_set, codings in _query_formulaic_codings(term_indices, factors).items():
        term_index = term_indices[factor_set]
        blocks[term_index] = [
            [(index, coding[index]) for index in terms[term_index] if index in coding]
            for coding in codings
        ]
    return blocks


def _check_cell_count(term: Sequence[int], factors: Sequence[Factor]) -> None:
    """Raise `InputError` if the interaction `term` of `factors` exceeds the size limits."""
    level_counts = [len(factors[index].levels) for index in term if factors[index].levels]
    cell_count = math.prod(level_counts)
    if len(level_counts) > MAX_INTERACTION_CATEGORICALS or cell_count > MAX_INTERACTION_CELLS:
        raise InputError(
            f"'{format_term_name(term, factors)}' crosses {len(level_counts)} categories into "
            f"{cell_count:,} cells; the limits are {MAX_INTERACTION_CATEGORICALS} and "
            f"{MAX_INTERACTION_CELLS:,}."
        )


def _query_formulaic_codings(
    terms: Collection[frozenset[int]], factors: Sequence[Factor]
) -> dict[frozenset[int], list[dict[int, bool]]]:
    """Return formulaic's full-rank coding of `terms`, which are sets of indices into `factors`.

    Each term has one dict per block, which maps a factor's index to whether it is reduced.
    """
    # The coding depends only on which factors are categorical, so two placeholder rows suffice.
    placeholder_frame = pd.DataFrame(
        {
            _format_placeholder(index): (
                pd.Categorical(["a", "b"]) if factors[index].levels else [0.0, 1.0]
            )
            for index in frozenset().union(*terms)
        }
    )
    term_names = [":".join(map(_format_placeholder, term)) for term in terms]
    formula = formulaic.Formula(["1", *term_names])
    model_spec = formula.get_model_matrix(placeholder_frame, output="numpy").model_spec

    codings = {}
    for structure in model_spec.structure[1:]:  # the first is the intercept
        term = frozenset(_parse_placeholder(factor.expr) for factor in structure.term.factors)
        codings[term] = [
            {_parse_placeholder(scoped.factor.expr): scoped.reduced for scoped in block.factors}
            for block in structure.scoped_terms
        ]
    return codings


def _format_placeholder(factor_index: int) -> str:
    """Return the name under which formulaic sees the factor `factor_index`."""
    return f"{PLACEHOLDER_PREFIX}{factor_index}"


def _parse_placeholder(name: str) -> int:
    """Return the index of the factor whose placeholder is `name`."""
    return int(name.removeprefix(PLACEHOLDER_PREFIX))


def format_term_name(term: Iterable[int], factors: Sequence[Factor]) -> str:
    """Return the name, such as `x:g`, of `term`, a sequence of indices into `factors`."""
    return ":".join(factors[index].expression.label for index in term)


def count_columns(blocks: Sequence[ColumnBlock], factors: Sequence[Factor]) -> int:
    """Return the number of columns of `blocks`, which index `factors`, without building them."""
    return sum(math.prod(map(len, _list_factor_labels(block, factors))) for block in blocks)


def get_column_labels(blocks: Sequence[ColumnBlock], factors: Sequence[Factor]) -> list[str]:
    """Return the label, such as `x:g[b]`, of each column of `blocks`, which index `factors`."""
    return [
        ":".join(labels)
        for block in blocks
        for labels in product(*_list_factor_labels(block, factors))
    ]


def _list_factor_labels(block: ColumnBlock, factors: Sequence[Factor]) -> list[list[str]]:
    """Return the column labels of each factor of `block`, which indexes `factors`."""
    return [factors[index].get_column_labels(is_reduced) for index, is_reduced in block]


def build_columns(
    blocks: Sequence[ColumnBlock], factors: Sequence[Factor], encoded_values: Mapping[int, Array]
) -> Array:
    """Return the raw columns of `blocks`, of shape `(row_count, column_count)`.

    `encoded_values` holds the result of `Factor.encode_values`, by index into `factors`.
    """
    matrices = [
        compute_row_products(
            factors[index].build_columns(encoded_values[index], is_reduced)
            for index, is_reduced in block
        )
        for block in blocks
    ]
    return np.hstack(matrices) if len(matrices) > 1 else matrices[0]


def compute_row_products(matrices: Iterable[Array]) -> Array:
    """Return the row-wise Kronecker product of `matrices`; the last one's column varies fastest."""

    def multiply_pair(left: Array, right: Array) -> Array:
        """Return the product of each column of `left` with each column of `right`."""
        return (left[:, :, None] * right[:, None]).reshape(len(left), -1)

    with np.errstate(all="ignore"):
        return reduce(multiply_pair, matrices)
