"""The state of one source column during imputation, and its mapping to the design matrix."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse

from r2flow.encoding.encoder import Encoder
from r2flow.formula.syntax import build_column_node
from r2flow.formula.values import Value
from r2flow.model.design import Design
from r2flow.model.groups import is_nested
from r2flow.utils.arrays import Array
from r2flow.utils.batches import iter_batches

# A transformed integer column with at most this many distinct values is imputed as a category.
MAX_DISCRETE_VALUES = 12
# A column that is constant within groups counts as group-level if at least this many observations
# repeat an earlier one of their group.
MIN_GROUP_REPEATS = 5


class ImputedColumn:
    """A predictor column of the source table, with the current imputations of its missing values.

    Attributes
    ----------
    name
        The column's name.
    values
        The current numbers, or the category codes as floats, `(row_count,)`.
    is_missing, missing_rows
        The mask and the indices of the rows whose values are imputed.
    is_category
        Whether the column has a categorical dtype.
    is_untransformed
        Whether the column enters the formula only as itself, and through no function.
    is_rounded
        Whether imputations are rounded, as they are for a transformed column of integers.
    uses_log_scale
        Whether the covariate model describes the logarithm, as it does for a positive column whose
        logarithm the formula takes.
    levels
        The sorted observed values if the column is imputed as a category, and otherwise None.
    """

    def __init__(
        self,
        design: Design,
        encoder: Encoder,
        frame: pd.DataFrame,
        is_missing: pd.Series,
        predictors: Mapping[str, ImputedColumn],
    ) -> None:
        """Initialise the column of `frame` that has the name of the mask `is_missing`.

        `frame` has the initial imputations, and `encoder` maps it to `design`. `predictors` maps
        the name of every predictor to its state. The caller may fill it after this call.
        """
        self.design = design
        self.encoder = encoder
        self.frame = frame
        self.predictors = predictors
        self.name = str(is_missing.name)
        self.is_missing = is_missing.to_numpy()
        self.missing_rows = np.flatnonzero(self.is_missing)

        column = frame[self.name]
        self.is_category = column.dtype == "category"
        self.values = np.array(column.cat.codes if self.is_category else column, float)
        observed_values = self.values[~self.is_missing & np.isfinite(self.values)]

        expressions = [factor.expression for factor in encoder.get_factors(self.name)]
        self.is_untransformed = expressions == [build_column_node(self.name)]
        self.is_rounded = not self.is_untransformed and not (observed_values % 1).any()
        is_positive = observed_values.min(initial=1) > 0
        self.uses_log_scale = is_positive and _is_log_argument(encoder, self.name)

        has_levels = bool(encoder.get_levels(self.name, column[~self.is_missing]))
        is_discrete = self.is_rounded and len(pd.unique(observed_values)) <= MAX_DISCRETE_VALUES
        self.levels = np.unique(observed_values) if has_levels or is_discrete else None

    @cached_property
    def constant_group_codes(self) -> Array | None:
        """The rows' codes in the coarsest grouping within which the column is constant, if any."""
        is_observed = ~self.is_missing
        for codes in sorted(list_grouping_codes(self.design), key=np.max):
            observed_codes = codes[is_observed]
            repeat_count = len(observed_codes) - len(np.unique(observed_codes))
            if repeat_count >= MIN_GROUP_REPEATS and is_nested(
                observed_codes, self.values[is_observed]
            ):
                return codes
        return None

    @cached_property
    def design_columns(self) -> list[int]:
        """The indices of the design's named columns that depend on this column."""
        return self.encoder.get_predictor_columns(self.name, self.design)

    @cached_property
    def matrix_jacobian(self) -> tuple[Array, Array]:
        """The indices of the columns of the design matrix that change, and their derivatives.

        The derivatives are with respect to `design_columns` in the data's units, and have the shape
        `(len(design_columns), len(indices))`.
        """
        design = self.design
        transform = design.predictor.scaling.transform
        if transform is None:
            transform = sparse.eye_array(design.predictor.slope_count + 1)
        transform_rows = sparse.csr_array(transform)[self.design_columns].toarray()
        jacobian = transform_rows / design.predictor.scaling.sds[self.design_columns, None]
        is_dependent = jacobian.any(axis=0)
        return np.flatnonzero(is_dependent), jacobian[:, is_dependent]

    def to_series(self, values: Array) -> pd.Series:
        """Convert `values`, which are numbers or category codes, to the source column's dtype."""
        if self.is_category:
            dtype = self.frame[self.name].dtype
            categories = pd.Categorical.from_codes(values.astype(int), dtype=dtype)
            return pd.Series(categories, name=self.name)
        return pd.Series(values, name=self.name)

    def encode_values(self, values: Array) -> Array:
        """Convert `values` to variables of the covariate model, `(len(values), variable_count)`.

        A category has an indicator for each level but the first. A number has one variable.
        """
        if self.levels is not None:
            return (values[:, None] == self.levels[1:]).astype(float)
        return (np.log(values) if self.uses_log_scale else values)[:, None]

    def decode_values(self, encoded_values: Array) -> Array:
        """Convert `encoded_values` of a numeric column from the covariate model's scale."""
        values = np.exp(encoded_values) if self.uses_log_scale else encoded_values
        return np.rint(values) if self.is_rounded else values

    def multiply_design_columns(self, rows: Array, values: Array, weights: Array) -> Array:
        """Compute `design_columns` as if `rows` had `values`, and multiply them by `weights`.

        `rows` are indices, which may repeat, with one of `values` each. The first axis of the
        vector or matrix `weights` runs over `design_columns`. The result has a row for each of
        `rows`, which is NaN if the formula is undefined at that value.
        """
        if self.levels is not None and self._design_columns_by_level is not None:
            return (self._design_columns_by_level @ weights)[np.searchsorted(self.levels, values)]
        if self.is_untransformed and self.levels is None:
            return values[:, None] @ weights
        products = [
            self._compute_design_columns(rows[batch], values[batch]) @ weights
            for batch in iter_batches(len(rows), len(self.design_columns))
        ]
        return np.concatenate(products)

    @cached_property
    def _design_columns_by_level(self) -> Array | None:
        """The values of `design_columns` at each level, or None if the level does not fix them."""
        if self.levels is None or not self.encoder.has_only_univariate_terms(self.name):
            return None
        return self._compute_design_columns(np.zeros(len(self.levels), int), self.levels)

    def _compute_design_columns(self, rows: Array, values: Array) -> Array:
        """Compute `design_columns` in the data's units, as if the indices `rows` had `values`."""

        def get_source_column(name: str) -> Value:
            """Return the current values of the source column `name` in `rows`."""
            predictor = self.predictors.get(name)
            if predictor is None:
                return Value.from_series(self.frame[name].iloc[rows])
            if predictor is self:
                return Value.from_series(self.to_series(values))
            return Value.from_series(predictor.to_series(predictor.values[rows]))

        column_indices, matrix, _ = self.encoder.encode_predictor(
            self.name, get_source_column, pd.RangeIndex(len(rows)), self.design
        )
        return matrix[:, np.searchsorted(column_indices, self.design_columns)]


def list_grouping_codes(design: Design) -> list[Array]:
    """Return the rows' codes for each grouping factor of `design`, and for any other clusters."""
    groupings = list(design.predictor.groups.level_codes.T) if design.predictor.groups else []
    clusters = design.splitter.clusters
    if clusters and not any(np.array_equal(clusters.codes, codes) for codes in groupings):
        groupings.append(clusters.codes)
    return groupings


def _is_log_argument(encoder: Encoder, name: str) -> bool:
    """Return whether a factor or a derived column of `encoder` takes a logarithm of `name`."""
    expressions = [factor.expression for factor in encoder.get_factors(name)]
    expressions += [column.expression for column in encoder.derived_columns.values()]
    return any(
        node.kind == "call" and node.value.startswith("log") and name in node.column_names
        for expression in expressions
        for node in expression.iter_nodes()
    )
