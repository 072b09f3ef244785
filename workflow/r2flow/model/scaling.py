"""The map between a model's columns in the data's units and the columns that priors are put on."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from r2flow.utils.arrays import Array, check_shape


@dataclass(frozen=True)
class ColumnScaling:
    """A row of the design matrix is `((raw_row - means) / sds) @ transform`.

    Coefficients therefore exist on three scales: in the data's units, standardized (per standard
    deviation of each raw column), and for the design matrix. Their last axis runs over the columns.

    Attributes
    ----------
    means, sds
        Shape `(column_count,)`. They are 0 and 1 for the intercept, which is the first column.
    transform
        Shape `(column_count, column_count)`, or None for the identity. It combines a term's columns
        only with each other and with those of its lower-order terms.
    """

    means: Array
    sds: Array
    transform: sparse.csc_array | None = None

    def __post_init__(self) -> None:
        """Raise `ValueError` unless the arrays have the same columns."""
        column_count = len(self.means)
        check_shape("sds", self.sds, (column_count,))
        check_shape("transform", self.transform, (column_count, column_count))

    @classmethod
    def from_column_count(cls, column_count: int) -> Self:
        """Build the scaling that leaves `column_count` columns unchanged."""
        return cls(np.zeros(column_count), np.ones(column_count))

    def select_columns(self, columns: Sequence[int]) -> Self:
        """Return the scaling of `columns`, which must include those of their lower-order terms."""
        transform = None if self.transform is None else self.transform[columns][:, columns]
        return type(self)(self.means[columns], self.sds[columns], transform)

    def to_standardized_scale(self, coefficients: Array) -> Array:
        """Convert `coefficients` of the design matrix to changes per sd of each raw column."""
        return coefficients if self.transform is None else (self.transform @ coefficients.T).T

    def to_data_units(self, coefficients: Array) -> Array:
        """Convert `coefficients` of the design matrix to the data's units."""
        converted = self.to_standardized_scale(coefficients) / self.sds
        converted[..., 0] -= converted @ self.means
        return converted

    def from_data_units(self, coefficients: Array) -> Array:
        """Convert `coefficients` in the data's units to those of the design matrix."""
        converted = coefficients * self.sds
        converted[..., 0] += coefficients @ self.means
        return converted if self.transform is None else splu(self.transform).solve(converted.T).T

    def convert_unit_slopes(self, slopes: Array) -> Array:
        """Apply `from_data_units` to `slopes`, which lack the intercept."""
        return self.from_data_units(np.insert(slopes, 0, 0, axis=-1))[..., 1:]

    def transform_raw_columns(self, raw_rows: Array, columns: Sequence[int]) -> Array:
        """Convert `raw_rows`, which have only `columns`, to rows of the design matrix.

        `columns` must include those of their lower-order terms.
        """
        standardized = (raw_rows - self.means[columns]) / self.sds[columns]
        if self.transform is None:
            return standardized
        return standardized @ self.transform[columns][:, columns]

    def invert_column_transform(self, rows: Array) -> Array:
        """Convert `rows` of the design matrix to standardized raw columns."""
        return rows if self.transform is None else splu(self.transform).solve(rows.T, "T").T
