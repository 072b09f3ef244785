"""The missing cells of a design matrix: their imputations, and predictions without them.

Imputations depend on the outcome, so a row's prediction must not use its own. It uses the best
linear predictor of each missing cell from the row's observed columns, and adds the variance of
that prediction to η.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse

from r2flow.utils.arrays import Array
from r2flow.utils.batches import iter_batches

MIN_RIDGE = 0.1  # in rows; it only keeps the covariance invertible
MAX_RIDGE_PER_ROW = 30  # so large that the columns are practically independent
RIDGE_GRID_SIZE = 30
MAX_ROWS_PER_COLUMN = 20  # from this ratio on, the sample covariance needs no shrinkage
MIN_SPREAD = 1e-6  # of a standardized column that is constant in the rows at hand
MIN_LEVERAGE_COMPLEMENT = 1e-9  # a row that alone determines a direction has a leverage of 1


def iter_rows_by_missing_count(
    is_missing: Array, cells_per_value: int = 1
) -> Iterator[tuple[Array, Array]]:
    """Yield batches of rows that have equally many missing cells, with the columns of those.

    The columns have the shape `(batch_size, missing_count)`. A batch is small enough for a square
    matrix, or for `cells_per_value` numbers, for each missing cell.
    """
    counts = is_missing.sum(axis=1)
    for count in np.unique(counts[counts > 0]):
        rows = np.flatnonzero(counts == count)
        for batch in iter_batches(len(rows), count * max(count, cells_per_value)):
            yield rows[batch], np.nonzero(is_missing[rows[batch]])[1].reshape(-1, count)


def choose_ridge_penalty(matrix: Array) -> float:
    """Choose the shrinkage of the covariance of the columns of `matrix` towards independence.

    The penalty is a number of added rows with uncorrelated columns. It minimizes the normal
    deviance of a left-out row, which follows from the leverages.
    """
    row_count, column_count = matrix.shape
    if row_count >= MAX_ROWS_PER_COLUMN * column_count:
        return MIN_RIDGE
    standardized = (matrix - matrix.mean(axis=0)) / matrix.std(axis=0).clip(MIN_SPREAD)
    left_vectors, singular_values, _ = np.linalg.svd(standardized, full_matrices=False)
    ridges = np.geomspace(MIN_RIDGE, MAX_RIDGE_PER_ROW * row_count, RIDGE_GRID_SIZE)[:, None]
    leverages = (singular_values**2 / (singular_values**2 + ridges)) @ left_vectors.T**2
    complements = (1 - 1 / row_count - leverages).clip(1e-12)
    deviance = np.log1p(singular_values**2 / ridges).sum(axis=1)
    deviance -= column_count * np.log1p(row_count / ridges[:, 0])
    by_row = np.log(complements) + (row_count + ridges) * leverages / complements
    deviance += np.mean(by_row, axis=1)
    return float(ridges[deviance.argmin(), 0])


@dataclass(frozen=True)
class MissingValues:
    """The missing cells of a design matrix, and what is needed to predict them.

    Attributes
    ----------
    is_missing
        Shape `(row_count, column_count)`.
    gram
        Shape `(column_count, column_count)`. XᵀX of the training rows, averaged over imputations.
    ridge
        The result of `choose_ridge_penalty` for the training rows.
    imputed_values
        Shape `(imputation_count, missing_count)`, in row-major order. None for new rows.
    r_factors
        `Design.r_factor` of each imputation, if it was computed.
    """

    is_missing: Array
    gram: Array
    ridge: float
    imputed_values: Array | None = None
    r_factors: Array | None = None

    @property
    def imputation_count(self) -> int:
        """The number of imputations; 0 for new rows."""
        return 0 if self.imputed_values is None else len(self.imputed_values)

    def select_columns(self, columns: Sequence[int]) -> Self | None:
        """Return the missing values of `columns`, or None if those are complete."""
        is_missing = self.is_missing[:, columns]
        if not is_missing.any():
            return None
        imputed_values = None
        if self.imputed_values is not None:
            flat_indices = np.cumsum(self.is_missing, dtype=np.int32) - 1
            cell_indices = flat_indices.reshape(self.is_missing.shape)
            imputed_values = self.imputed_values[:, cell_indices[:, columns][is_missing]]
        return replace(
            self,
            is_missing=is_missing,
            gram=self.gram[np.ix_(columns, columns)],
            imputed_values=imputed_values,
            r_factors=None,
        )

    def fill_with_conditional_means(
        self, matrix: Array, rows: Array | slice, columns: Any, coefficients: Array
    ) -> tuple[Array, Array | None]:
        """Replace the missing cells of `matrix` by their means given the row's other cells.

        Parameters
        ----------
        matrix
            The design matrix at the indices `rows` and `columns`. It is not changed.
        coefficients
            Shape `(draw_count, len(columns))`.

        Returns
        -------
        matrix
            The filled matrix.
        variance
            Shape `(row_count, draw_count)`. The variance that the missing cells leave in η, or
            None if no cell is missing.
        """
        columns = np.arange(len(self.gram))[columns]
        is_missing = self.is_missing[rows][:, columns]
        if not is_missing.any():
            return matrix, None
        matrix = np.where(is_missing, self._mean_imputations[rows].toarray()[:, columns], matrix)
        precision = self._get_precision(columns)
        precision_products = matrix @ precision
        leverages = np.vecdot(precision_products, matrix)
        coefficients_by_column = np.ascontiguousarray(coefficients.T)
        variance = np.zeros((len(matrix), len(coefficients)))
        for batch, missing_columns in iter_rows_by_missing_count(is_missing, len(coefficients)):
            block = precision[missing_columns[..., None], missing_columns[:, None]]
            gradient = precision_products[batch[:, None], missing_columns, None]
            leverage = leverages[batch]
            if self.imputed_values is not None:
                # Remove the training row itself from the Gram matrix (Sherman-Morrison).
                inflation = 1 / (1 - leverage).clip(MIN_LEVERAGE_COMPLEMENT)
                block = block + inflation[:, None, None] * gradient * gradient.mT
                gradient = gradient * inflation[:, None, None]
                leverage = leverage * inflation
            inverse_cholesky = np.linalg.inv(np.linalg.cholesky(block))
            whitened = inverse_cholesky @ gradient
            matrix[batch[:, None], missing_columns] -= (inverse_cholesky.mT @ whitened)[..., 0]

            # The leverage of the observed cells adds the uncertainty of the regression itself.
            variance_factor = 1 + (leverage - np.square(whitened).sum(axis=(1, 2))).clip(0)
            total_row_count = self.gram[0, 0] + self.ridge
            inverse_cholesky *= np.sqrt(variance_factor / total_row_count)[:, None, None]
            slopes = coefficients_by_column[missing_columns]
            if missing_columns.shape[1] > 1:
                loadings = inverse_cholesky @ slopes
            else:
                loadings = inverse_cholesky * slopes  # faster than `@` for one column
            variance[batch] = np.einsum("rks,rks->rs", loadings, loadings)
        return matrix, variance

    @cached_property
    def _mean_imputations(self) -> sparse.csr_array:
        """The mean imputation of each missing cell, as it enters `gram`; zero for new rows."""
        rows, columns = np.nonzero(self.is_missing)
        if self.imputed_values is None:
            means = np.zeros(len(rows))
        else:
            means = self.imputed_values.mean(axis=0, dtype=float)
        return sparse.csr_array((means, (rows, columns)), self.is_missing.shape)

    @cached_property
    def _precisions(self) -> dict[bytes, Array]:
        """The results of `_get_precision` so far, by the bytes of their columns."""
        return {}

    def _get_precision(self, columns: Array) -> Array:
        """Return the inverse of the Gram matrix of `columns`, with the ridge added."""
        key = columns.tobytes()
        if key not in self._precisions:
            gram = self.gram[np.ix_(columns, columns)]
            row_count = self.gram[0, 0]
            variances = gram.diagonal() / row_count - np.square(gram[0] / row_count)
            penalty = self.ridge * np.diag([0, *variances.clip(MIN_SPREAD)[1:]])
            self._precisions[key] = np.linalg.inv(gram + penalty)
        return self._precisions[key]
