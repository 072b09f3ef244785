"""The encoding of a grouping factor's levels and columns, for training rows and new rows alike."""

from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np
import pandas as pd
from pydantic import BaseModel

from r2flow.encoding import contrasts
from r2flow.encoding.contrasts import ColumnBlock, Factor
from r2flow.formula.syntax import Node
from r2flow.formula.values import Value
from r2flow.model.groups import GroupingFactor
from r2flow.readers.column_parsing import to_categorical
from r2flow.utils.arrays import Array

Evaluator = Callable[[Node], Value]  # evaluates an expression on one set of rows


class GroupCoding(BaseModel):
    """The definition of one grouping factor and of the columns whose effects vary by its levels.

    Attributes
    ----------
    grouping
        The levels, and the columns' names, means and scales, from the training rows.
    keys
        The columns whose combinations of values are the levels.
    factors
        The factors of the varying slopes.
    blocks
        The column blocks, which index `factors`. An empty block is the intercept.
    """

    grouping: GroupingFactor
    keys: Sequence[Node]
    factors: list[Factor]
    blocks: list[ColumnBlock]

    @property
    def nodes(self) -> list[Node]:
        """The keys, followed by the expressions of the factors."""
        return [*self.keys, *(factor.expression for factor in self.factors)]

    def encode_levels(self, evaluate: Evaluator) -> Array:
        """Return the level index of each row of `evaluate`; −1 for a new or missing level."""
        labels = compute_group_labels(self.keys, evaluate)
        return contrasts.encode_categorical(labels, self.grouping.levels)

    def encode_values(self, evaluate: Evaluator, row_count: int) -> Array:
        """Return the scaled columns for the rows of `evaluate`; `(row_count, column_count)`."""
        raw_columns = build_raw_columns(self.blocks, self.factors, evaluate, row_count)
        return (raw_columns - self.grouping.column_means) / self.grouping.column_sds


def compute_group_labels(keys: Sequence[Node], evaluate: Evaluator) -> pd.Categorical:
    """Return the level of each row of `evaluate`: the values of `keys`, joined by colons."""
    key_values = (
        to_categorical(pd.Series(evaluate(key).data, name=key.label)).array for key in keys
    )
    return reduce(_cross_categoricals, key_values).remove_unused_categories()


def _cross_categoricals(outer: pd.Categorical, inner: pd.Categorical) -> pd.Categorical:
    """Return the observed combinations `outer:inner`; a row is missing if either value is."""
    inner_level_count = len(inner.categories)
    is_observed = (outer.codes >= 0) & (inner.codes >= 0)
    cell_codes = outer.codes.astype(int) * inner_level_count + inner.codes
    observed_cells = np.unique(cell_codes[is_observed])
    outer_codes, inner_codes = np.divmod(observed_cells, inner_level_count)
    # Escaping the colons of the inner labels makes the combined labels unique.
    inner_labels = inner.categories.str.replace("\\", "\\\\").str.replace(":", "\\:")
    labels = outer.categories[outer_codes] + ":" + inner_labels[inner_codes]
    codes = np.where(is_observed, np.searchsorted(observed_cells, cell_codes), -1)
    return pd.Categorical.from_codes(codes, labels)


def build_raw_columns(
    blocks: Sequence[ColumnBlock], factors: Sequence[Factor], evaluate: Evaluator, row_count: int
) -> Array:
    """Return the columns of `blocks`, which index `factors`, for the rows of `evaluate`.

    The result is in the data's units, and has shape `(row_count, column_count)`. An empty block
    gives the intercept's column of ones.
    """
    encoded_values = {
        index: factor.encode_values(evaluate(factor.expression))
        for index, factor in enumerate(factors)
    }
    intercept = np.ones((row_count, 1))
    return np.hstack(
        [
            contrasts.build_columns([block], factors, encoded_values) if block else intercept
            for block in blocks
        ]
    )
