"""The right side of one formula: a matrix with its terms, an offset and group terms."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from r2flow.model.draws import Draws
from r2flow.model.groups import GroupTerms
from r2flow.model.missing_values import MissingValues
from r2flow.model.scaling import ColumnScaling
from r2flow.model.terms import Term
from r2flow.utils.arrays import Array, check_shape

ALL = slice(None)
UNSHRUNK = -1  # the local scale index of a slope that is exempt from shrinkage
type Indices = Array | Sequence[int] | slice


class LocalScales(NamedTuple):
    """The local scales of a shrinkage prior: the index of each slope's scale, and their names."""

    indices: Array
    names: list[str]


class EtaDistribution(NamedTuple):
    """The normal distribution of η, of shape `(row_count, draw_count)`.

    `variance` comes from missing values and from new groups. It is None if η is known.
    """

    mean: Array
    variance: Array | None


@dataclass(frozen=True)
class LinearPredictor:
    """η = matrix · coefficients + offset + the group effects, for some rows.

    It has no outcome, so it describes new rows as well as training rows.

    Attributes
    ----------
    matrix
        Shape `(row_count, column_count)`. A column of ones, and then the columns that priors are
        put on. With `missing_values`, it holds the first imputation, or NaN in new rows.
    offset
        Shape `(row_count,)`.
    column_names
        The name of each raw column, from "Intercept" on.
    terms
        The population-level terms.
    scaling
        The map between the raw columns and those of `matrix`.
    groups
        The group terms, if there are any.
    missing_values
        The cells of `matrix` that were not observed, if there are any.
    """

    matrix: Array
    offset: Array
    column_names: list[str]
    terms: list[Term]
    scaling: ColumnScaling
    groups: GroupTerms | None = None
    missing_values: MissingValues | None = None

    def __post_init__(self) -> None:
        """Raise `ValueError` unless all parts have the same rows and the same columns."""
        row_count = len(self.matrix)
        column_count = len(self.column_names)
        check_shape("matrix", self.matrix, (row_count, column_count))
        check_shape("offset", self.offset, (row_count,))
        check_shape("scaling.means", self.scaling.means, (column_count,))
        if self.groups:
            shape = (row_count, len(self.groups.factors))
            check_shape("groups.level_codes", self.groups.level_codes, shape)
        if self.missing_values:
            is_missing = self.missing_values.is_missing
            check_shape("missing_values.is_missing", is_missing, self.matrix.shape)
        for term in self.terms:
            if not 0 < min(term.column_indices) <= max(term.column_indices) < column_count:
                raise ValueError(
                    f"The term '{term.name}' has the columns {list(term.column_indices)}, but the "
                    f"slopes are the columns 1 to {column_count - 1}."
                )

    @classmethod
    def from_matrix(cls, matrix: Array, offset: Array) -> Self:
        """Build a predictor whose columns have no names, terms or scaling, for internal use."""
        column_count = matrix.shape[1]
        scaling = ColumnScaling.from_column_count(column_count)
        return cls(matrix, offset, column_names=[""] * column_count, terms=[], scaling=scaling)

    @property
    def row_count(self) -> int:
        """The number of rows."""
        return len(self.matrix)

    @property
    def slope_count(self) -> int:
        """The number of columns without the intercept."""
        return len(self.column_names) - 1

    @cached_property
    def local_scales(self) -> LocalScales:
        """The local scale of each slope under a shrinkage prior, or `UNSHRUNK`.

        A categorical term's columns share one scale, so that no level is special. So do the
        penalized columns of a smooth.
        """
        scale_indices: dict[str, int] = {}
        indices = []
        for term in self.terms:
            for column in term.unpenalized_columns:
                name = term.name if term.has_shared_scale else self.column_names[column]
                if term.is_unshrunk:
                    indices.append(UNSHRUNK)
                else:
                    indices.append(scale_indices.setdefault(name, len(scale_indices)))
            for _ in term.penalized_columns:
                indices.append(scale_indices.setdefault(term.name, len(scale_indices)))
        return LocalScales(np.array(indices, int), list(scale_indices))

    @property
    def scale_names(self) -> list[str]:
        """The local scales and then the group terms, which some priors count among the scales."""
        return [*self.local_scales.names, *(self.groups.term_names if self.groups else ())]

    @property
    def unshrunk_columns(self) -> list[int]:
        """The columns that are exempt from shrinkage."""
        return (1 + np.flatnonzero(self.local_scales.indices == UNSHRUNK)).tolist()

    @property
    def smooth_columns(self) -> dict[str, Sequence[int]]:
        """The penalized columns of each smooth, by its name."""
        smooths = (term for term in self.terms if term.penalized_column_count)
        return {term.name: term.penalized_columns for term in smooths}

    def get_term_columns(self, term_indices: Sequence[int]) -> list[int]:
        """Return the intercept's column and then the columns of these terms."""
        terms = (self.terms[index] for index in term_indices)
        return [0, *(column for term in terms for column in term.column_indices)]

    def compute_eta(self, rows: Array | slice, draws: Draws) -> Array:
        """Compute η of `rows` from `matrix` as it stands, as `(row_count, draw_count)`."""
        return self._compute_eta(self.matrix[rows], rows, draws, self.groups)

    def predict_eta(
        self, rows: Array | slice, draws: Draws, columns: Indices, groups: GroupTerms | None
    ) -> EtaDistribution:
        """Predict η of `rows` without their imputed values or the effects of their new levels.

        `draws` has the coefficients of `columns` only. `groups` is this predictor's group terms,
        possibly with further levels marked as new.
        """
        matrix = self.matrix[rows][:, columns]
        variance = None
        if self.missing_values:
            matrix, variance = self.missing_values.fill_with_conditional_means(
                matrix, rows, columns, draws.coefficients
            )
        group_variance = groups.compute_new_level_variance(rows, draws) if groups else None
        if group_variance is not None:
            variance = group_variance if variance is None else variance + group_variance
        return EtaDistribution(self._compute_eta(matrix, rows, draws, groups), variance)

    def _compute_eta(
        self, matrix: Array, rows: Array | slice, draws: Draws, groups: GroupTerms | None
    ) -> Array:
        """Compute η from `matrix`, which has only `rows`, and from the known levels of `groups`."""
        eta = matrix @ draws.coefficients.T
        offset = self.offset[rows, None]
        if offset.any():
            eta += offset
        if groups and groups.matrix.nnz:
            return eta + groups.compute_eta(rows, draws)
        return eta

    def select_rows(self, rows: Array) -> Self:
        """Return the predictor of `rows`, on the same scale. Imputed values count as observed."""
        return replace(
            self,
            matrix=self.matrix[rows],
            offset=self.offset[rows],
            groups=self.groups.select_rows(rows) if self.groups else None,
            missing_values=None,
        )

    def select_terms(self, term_indices: Sequence[int]) -> Self:
        """Return the submodel of these terms, which must include their lower-order terms."""
        return self._restrict_to([self.terms[index] for index in term_indices])

    def drop_penalized_columns(self) -> Self:
        """Return the predictor with only the linear part of each smooth."""
        if not self.smooth_columns:
            return self
        terms = [
            term._replace(column_indices=term.unpenalized_columns, penalized_column_count=0)
            for term in self.terms
            if term.unpenalized_columns
        ]
        return self._restrict_to(terms)

    def _restrict_to(self, terms: Sequence[Term]) -> Self:
        """Return the predictor that has only the columns of `terms`, renumbered."""
        columns = [0, *(column for term in terms for column in term.column_indices)]
        new_indices = {column: index for index, column in enumerate(columns)}
        renumbered_terms = [
            term._replace(
                column_indices=[new_indices[column] for column in term.column_indices],
                lower_order_terms=(),
            )
            for term in terms
        ]
        return replace(
            self,
            matrix=self.matrix[:, columns],
            column_names=[self.column_names[column] for column in columns],
            terms=renumbered_terms,
            scaling=self.scaling.select_columns(columns),
            missing_values=self.missing_values and self.missing_values.select_columns(columns),
        )

    def with_columns(self, matrix: Array) -> Self:
        """Return the predictor with the unnamed columns of `matrix` in place of its own."""
        return replace(self.from_matrix(matrix, self.offset), groups=self.groups)

    def with_imputation(self, imputation_index: int) -> Self:
        """Return the complete predictor that has the imputation `imputation_index`."""
        missing_values = self.missing_values
        assert missing_values and missing_values.imputed_values is not None
        matrix = np.array(self.matrix, order="C")
        matrix[missing_values.is_missing] = missing_values.imputed_values[imputation_index]
        return replace(self, matrix=matrix, missing_values=None)

    def standardize_over_trials(self, trials: Array) -> Self:
        """Center and scale the columns as if each row were repeated `trials` times.

        Priors are then those of the table with one row for each trial.
        """
        means = trials @ self.matrix / trials.sum()
        means[0] = 0
        matrix = self.matrix - means
        row_variances = np.square(self.matrix).sum(axis=0) / (self.row_count - 1)
        factors = np.sqrt(row_variances * (trials.sum() - 1) / (trials @ np.square(matrix)))
        # The scale of a categorical term does not depend on the sizes of its cells.
        categorical = [index for index, term in enumerate(self.terms) if term.has_shared_scale]
        factors[self.get_term_columns(categorical)] = 1
        transform = sparse.diags_array(factors)
        if self.scaling.transform is not None:
            transform = self.scaling.transform @ transform
        standardized_means = self.scaling.invert_column_transform(means[None])[0]
        scaling = ColumnScaling(
            means=self.scaling.means + self.scaling.sds * standardized_means,
            sds=self.scaling.sds,
            transform=sparse.csc_array(transform),
        )
        return replace(self, matrix=matrix * factors, scaling=scaling)
