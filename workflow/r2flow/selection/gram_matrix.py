"""The Gram matrix of a design, in the forms that a batched least-squares search needs."""

from typing import NamedTuple

import numpy as np

from r2flow.selection.submodels import TermLayout
from r2flow.utils.arrays import Array

RELATIVE_RIDGE = 1e-10  # of a column's mean sum of squares; a redundant column then gains nothing
FACTOR_BATCH_CELLS = 1_000_000  # of a batch's Cholesky factors, so that they stay in the CPU cache


class WideTerms(NamedTuple):
    """The terms that have one width above 1.

    Attributes
    ----------
    term_indices : (term_count,)
    columns : (term_count, width)
        The column indices of each term.
    gram_blocks : (term_count, width, width)
        The diagonal block of the Gram matrix for each term, with the ridge.
    """

    term_indices: Array
    columns: Array
    gram_blocks: Array


class GramMatrix:
    """The matrix RᵀR, of which only the diagonal blocks are stored, since it can be very large.

    Attributes
    ----------
    r_factor : (coordinate_count, column_count)
        R.
    term_layout
        The columns of each term.
    diagonal : (column_count,)
        The sum of squares of each column.
    ridge
        The amount that is added to the diagonal before a factorization.
    wide_terms
        The terms with several columns, grouped by width.
    """

    def __init__(self, r_factor: Array, term_layout: TermLayout) -> None:
        """Compute the diagonal blocks of the Gram matrix of `r_factor` for `term_layout`."""
        self.r_factor = r_factor
        self.term_layout = term_layout
        self.column_count = r_factor.shape[1]
        self.diagonal = np.square(r_factor).sum(axis=0)
        self.ridge = RELATIVE_RIDGE * self.diagonal.mean()
        self.wide_terms: list[WideTerms] = []
        wide_indices = np.flatnonzero(term_layout.widths > 1)
        for positions, columns in term_layout.iter_width_groups(wide_indices):
            values = r_factor.T[columns]
            gram_blocks = values @ values.mT + self.ridge * np.eye(columns.shape[1])
            self.wide_terms.append(WideTerms(wide_indices[positions], columns, gram_blocks))

    def count_path_columns(self, size: int) -> int:
        """Return the most columns that a submodel of `size` terms can have, with the intercept."""
        descending_widths = np.sort(self.term_layout.widths)[::-1]
        return 1 + int(descending_widths[:size].sum())

    def gather_distinct_columns(self, columns: Array) -> tuple[Array, Array]:
        """Gather each column of `r_factor` that occurs in `columns` once.

        Returns
        -------
        values : (coordinate_count, distinct_count)
            The distinct columns, in ascending order of their indices.
        positions
            For each element of `columns`, its position among the distinct ones.
        """
        is_used = np.bincount(columns.ravel()) > 0
        return self.r_factor[:, np.flatnonzero(is_used)], (np.cumsum(is_used) - 1)[columns]

    def compute_moments(self, coefficients: Array, deleted: Array | None) -> tuple[Array, Array]:
        """Multiply each target by its Gram matrix.

        Parameters
        ----------
        coefficients : (target_count, column_count)
            The targets.
        deleted : (target_count, set_size, column_count) or None
            The rows whose cross-products are subtracted from each target's Gram matrix.

        Returns
        -------
        slopes : (target_count, column_count)
            The targets with their intercept set to 0, since every submodel fits it exactly.
        moments : (target_count, column_count)
            The product of the Gram matrix and `slopes`.
        """
        slopes = coefficients.copy()
        slopes[:, 0] = 0
        moments = slopes @ self.r_factor.T @ self.r_factor
        if deleted is not None:
            moments -= np.vecmat(np.matvec(deleted, slopes), deleted)
        return slopes, moments
