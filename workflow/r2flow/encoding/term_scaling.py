"""The scaling of a term's columns that makes priors invariant to baselines and origins.

The prior of a term covers its residual on its lower-order terms. A numeric term is scaled to sd 1.
A term with categorical factors gives every cell an independent effect of variance 2, however few
rows the cell has. Any two levels then differ as the two values of a balanced binary column with
sd 1 do.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from r2flow.encoding.contrasts import compute_row_products
from r2flow.numerics.linalg import compute_blockwise_r_factor
from r2flow.utils.arrays import Array

CELL_EFFECT_VARIANCE = 2
# A residual below this fraction of its column's largest raw value is a rounding error.
RESIDUAL_TOLERANCE = 1e-12
SINGULAR_VALUE_TOLERANCE = 1e-14  # relative; close to the precision of float64
MIN_DIVISOR = 1e-300  # avoids dividing a column of zeros by zero
BINARY_PRETEST_ROW_COUNT = 20  # these first rows usually show that a column is not binary


@dataclass(frozen=True)
class TermFactors:
    """The values of a term's factors on the training rows, by type.

    Attributes
    ----------
    categorical
        The level indices of each categorical factor; shape `(row_count,)`.
    binary
        Each numeric factor with exactly two values; shape `(row_count, 1)`.
    continuous
        Each other numeric factor; shape `(row_count, column_count)`.
    discrete_indices
        The indices of the categorical and binary factors among the model's factors.
    """

    categorical: list[Array]
    binary: list[Array]
    continuous: list[Array]
    discrete_indices: set[int]

    @classmethod
    def from_encoded_values(cls, encoded_values: Mapping[int, Array]) -> TermFactors:
        """Classify `encoded_values`, the results of `Factor.encode_values` by factor index."""
        factors = cls(categorical=[], binary=[], continuous=[], discrete_indices=set())
        for index, values in encoded_values.items():
            if values.ndim == 1:
                factors.categorical.append(values)
                factors.discrete_indices.add(index)
            elif _is_binary(values):
                factors.binary.append(values)
                factors.discrete_indices.add(index)
            else:
                factors.continuous.append(values)
        return factors


@dataclass(frozen=True)
class TermScaling:
    """The linear map from a term's standardized columns to its columns of the design matrix.

    Attributes
    ----------
    kept_columns
        The indices of the columns that are no linear combination of earlier or lower-order ones.
    lower_order_coefficients
        The regression of the kept columns on the lower-order terms' design columns; shape
        `(lower_order_column_count, kept_count)`.
    transform
        The map from the residuals of that regression to the design columns; shape
        `(kept_count, kept_count)`.
    balanced_variance
        The total variance that the design columns would have if the cells were equally large.
    alias_coefficients
        The redundant columns as linear combinations of the lower-order and the kept columns; shape
        `(lower_order_column_count + kept_count, redundant_count)`.
    """

    kept_columns: list[int]
    lower_order_coefficients: Array
    transform: Array
    balanced_variance: float
    alias_coefficients: Array

    def transform_columns(self, columns: Array, lower_order_columns: Array) -> Array:
        """Residualize the standardized `columns` on `lower_order_columns`, and transform them."""
        if lower_order_columns.size:
            residuals = (
                columns[:, self.kept_columns] - lower_order_columns @ self.lower_order_coefficients
            )
        else:
            residuals = columns[:, self.kept_columns]
        if len(self.kept_columns) == 1:
            return residuals * self.transform
        return residuals @ self.transform


def fit_term_scaling(
    columns: Array,
    magnitudes: Array,
    factors: TermFactors,
    lower_order_columns: Array,
    lower_order_factors: Sequence[TermFactors],
) -> TermScaling:
    """Fit the scaling of one term to the training rows.

    Parameters
    ----------
    columns
        The term's columns with mean 0 and sd 1; shape `(row_count, column_count)`.
    magnitudes
        Each column's largest absolute raw value in units of its sd, which determines the size of
        its rounding errors; shape `(column_count,)`.
    factors
        The term's factors.
    lower_order_columns
        The design columns of the lower-order terms; shape `(row_count, lower_order_column_count)`.
    lower_order_factors
        The factors of each lower-order term.
    """
    row_count, column_count = columns.shape
    lower_count = lower_order_columns.shape[1]
    if column_count == 1 and lower_count == 0 and not factors.discrete_indices and columns.any():
        # A continuous main effect is already scaled.
        return TermScaling(
            kept_columns=[0],
            lower_order_coefficients=np.empty((0, 1)),
            transform=np.ones((1, 1)),
            balanced_variance=1,  # an int, which the design's checksum distinguishes from 1.0
            alias_coefficients=np.empty((0, 1)),
        )

    cell_count, build_cell_effects = _define_cell_effects(factors, lower_order_factors, row_count)
    row_indices, row_weights = _compress_rows([factors, *lower_order_factors], row_count)

    def build_weighted_batch(batch: slice) -> Array:
        """Return the rows `batch` of [1, lower-order columns, columns, cell effects], weighted."""
        rows = row_indices[batch]
        return row_weights[batch, None] * np.column_stack(
            [np.ones(len(rows)), lower_order_columns[rows], columns[rows], build_cell_effects(rows)]
        )

    # Without the intercept's row and column, the R factor is a square root of the covariance.
    r_factor = compute_blockwise_r_factor(build_weighted_batch, len(row_indices))
    r_factor = r_factor[1:, 1:] / np.sqrt(row_count - 1)
    coefficients = np.linalg.lstsq(r_factor[:, :lower_count], r_factor[:, lower_count:])[0]
    residuals = r_factor[:, lower_count:] - r_factor[:, :lower_count] @ coefficients

    kept_columns, transform = _orthonormalize_columns(residuals[:, :column_count], magnitudes)
    balanced_variance = float(len(kept_columns))
    if cell_count and kept_columns:
        loadings = (residuals[:, kept_columns] @ transform).T @ residuals[:, column_count:]
        transform = _apply_cell_covariance(transform, loadings)
        balanced_variance *= CELL_EFFECT_VARIANCE / cell_count

    spanning_indices = [*range(lower_count), *(lower_count + index for index in kept_columns)]
    term_r_factor = r_factor[:, lower_count : lower_count + column_count]
    redundant_r_factor = np.delete(term_r_factor, kept_columns, axis=1)
    return TermScaling(
        kept_columns=kept_columns,
        lower_order_coefficients=coefficients[:, kept_columns],
        transform=transform,
        balanced_variance=balanced_variance,
        alias_coefficients=np.linalg.lstsq(r_factor[:, spanning_indices], redundant_r_factor)[0],
    )


def _apply_cell_covariance(transform: Array, loadings: Array) -> Array:
    """Rescale the orthonormalizing `transform` to the covariance of independent cell effects.

    `loadings`, of shape `(kept_count, effect_count)`, holds the coordinates of each cell effect
    along the orthonormal columns. The symmetric square root of their covariance gives the same
    prior with only `kept_count` coefficients.
    """
    axes, sds, _ = np.linalg.svd(loadings, full_matrices=False)
    sds *= min(1, np.sqrt(len(transform) / np.sum(sds**2)))  # caps the mean variance at 1
    return transform @ (axes * sds) @ axes.T


def _is_binary(values: Array) -> bool:
    """Return whether the matrix `values` is a single column with exactly two distinct values."""
    if values.shape[1] > 1 or len(np.unique(values[:BINARY_PRETEST_ROW_COUNT])) > 2:
        return False
    minimum = values.min()
    maximum = values.max()
    return bool(minimum < maximum and np.all((values == minimum) | (values == maximum)))


def _compute_cell_codes(level_codes: Sequence[Array], row_count: int) -> Array:
    """Number the observed combinations of `level_codes`, each of shape `(row_count,)`."""
    cell_codes = np.zeros(row_count, int)
    for codes in level_codes:
        cell_codes = pd.factorize(cell_codes * (codes.max() + 1) + codes)[0]
    return cell_codes


def _compress_rows(terms: Sequence[TermFactors], row_count: int) -> tuple[Array, Array]:
    """Return row indices and weights that reproduce the cross-products of `terms`' columns.

    If all factors are discrete, one row per cell suffices. Otherwise all `row_count` rows do.
    """
    if any(term.continuous for term in terms):
        return np.arange(row_count), np.ones(row_count)
    level_codes = [codes for term in terms for codes in term.categorical]
    for term in terms:
        level_codes += [(values[:, 0] == values[0]).astype(int) for values in term.binary]
    cell_codes = _compute_cell_codes(level_codes, row_count)
    _, row_indices, cell_sizes = np.unique(cell_codes, return_index=True, return_counts=True)
    return row_indices, np.sqrt(cell_sizes)


def _define_cell_effects(
    factors: TermFactors, lower_order_factors: Sequence[TermFactors], row_count: int
) -> tuple[int, Callable[[Array], Array]]:
    """Define the columns whose coefficients are a priori independent, for a term of `factors`.

    `lower_order_factors` is as in `fit_term_scaling`, and `row_count` counts the training rows.

    Returns
    -------
    cell_count
        The number of combinations of the discrete factors' values; 0 if there are no such factors.
    build_cell_effects
        Returns the columns for given row indices, since the whole matrix can be large.
    """
    if not factors.discrete_indices:
        return 0, lambda rows: np.empty((len(rows), 0))

    cell_codes = _compute_cell_codes(factors.categorical, row_count)
    categorical_cell_count = cell_codes.max() + 1
    # The difference of two independent levels has √2 times the sd of one level's effect.
    binary_contrasts = (values * np.sqrt(2) / np.ptp(values) for values in factors.binary)
    multipliers = np.sqrt(CELL_EFFECT_VARIANCE) * compute_row_products(
        [np.ones((row_count, 1)), *binary_contrasts]
    )
    if factors.continuous:
        multipliers = multipliers * _scale_continuous_part(factors, lower_order_factors)

    def build_cell_effects(rows: Array) -> Array:
        """Return the products of the cell indicators and the multipliers in `rows`."""
        indicators = cell_codes[rows, None] == np.arange(categorical_cell_count)
        return compute_row_products([indicators, multipliers[rows]])

    return int(categorical_cell_count) * 2 ** len(factors.binary), build_cell_effects


def _scale_continuous_part(
    factors: TermFactors, lower_order_factors: Sequence[TermFactors]
) -> Array:
    """Return the product of the continuous `factors`, scaled as it would be as a separate term.

    Its lower-order terms are then the continuous parts of those `lower_order_factors` that have
    the same discrete factors. The shape is `(row_count, column_count)`.
    """
    columns = compute_row_products(factors.continuous)
    lower_order_parts = [
        lower.continuous
        for lower in lower_order_factors
        if lower.continuous and lower.discrete_indices == factors.discrete_indices
    ]
    residuals = columns - columns.mean(axis=0)
    if lower_order_parts:
        regressors = np.hstack([compute_row_products(part) for part in lower_order_parts])
        regressors -= regressors.mean(axis=0)
        regressors /= np.abs(regressors).max(axis=0).clip(MIN_DIVISOR)
        coefficients = np.linalg.lstsq(regressors, residuals, rcond=SINGULAR_VALUE_TOLERANCE)[0]
        residuals -= regressors @ coefficients
    kept_columns, transform = _orthonormalize_columns(
        residuals / np.sqrt(len(columns) - 1), np.abs(columns).max(axis=0)
    )
    # A column that is redundant over all rows may not be redundant in the interaction.
    redundant = np.delete(columns, kept_columns, axis=1)
    return np.hstack(
        [
            columns[:, kept_columns] @ transform,
            redundant / np.abs(redundant).max(axis=0).clip(MIN_DIVISOR),
        ]
    )


def _orthonormalize_columns(matrix: Array, magnitudes: Array) -> tuple[list[int], Array]:
    """Orthonormalize the columns of `matrix` by Gram-Schmidt, skipping dependent ones.

    A column is dependent if its residual is negligible relative to its entry of `magnitudes`.

    Returns
    -------
    kept_columns
        The indices of the columns that are no linear combination of earlier ones.
    transform
        The upper triangular matrix for which `matrix[:, kept_columns] @ transform` is orthonormal.
    """
    kept_columns: list[int] = []
    max_rank = min(matrix.shape)
    basis = np.empty((max_rank, len(matrix)))  # one vector per row
    for index, residual in enumerate(matrix.T):
        rank = len(kept_columns)
        current_basis = basis[:rank]
        for _ in range(2):  # the second pass removes the rounding errors of the first
            residual = residual - (current_basis @ residual) @ current_basis
        norm = np.linalg.norm(residual)
        if norm > RESIDUAL_TOLERANCE * magnitudes[index] and rank < max_rank:
            basis[rank] = residual / norm
            kept_columns.append(index)
    r_factor = np.triu(basis[: len(kept_columns)] @ matrix[:, kept_columns])
    return kept_columns, np.linalg.inv(r_factor)
