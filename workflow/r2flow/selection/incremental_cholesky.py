"""Cholesky factors of a Gram matrix that grow by one row for each column that enters a submodel.

Each target has its own factor. The rows that the target leaves out are stored as the first rows of
the factor, since both kinds of row are subtracted from the Gram matrix in the same way.
"""

import numpy as np

from r2flow.selection.gram_matrix import GramMatrix
from r2flow.utils.arrays import Array

# A column whose remaining sum of squares is below this many ridges lies in the submodel's span.
COLLINEARITY_THRESHOLD = 10


class IncrementalCholesky:
    """The state of a forward search by least squares, for a batch of targets.

    Here *residual* means orthogonalized against the target's submodel, on its training rows.

    Attributes
    ----------
    factor : (target_count, capacity, column_count)
        The deleted rows, then the rows of the Cholesky factor, then zeros.
    moments : (target_count, column_count)
        The cross-products of the residual target with the columns.
    diagonal : (target_count, column_count)
        The sum of squares of each residual column.
    gram_blocks
        For each entry of `gram.wide_terms`, the Gram matrices of the terms' residual columns.
    row_counts : (target_count,)
        The number of filled rows in each target's `factor`.
    max_row_count
        The largest of `row_counts`.
    """

    def __init__(
        self, gram: GramMatrix, coefficients: Array, deleted: Array | None, max_size: int
    ) -> None:
        """Start each target at the submodel that has only the intercept.

        Parameters
        ----------
        gram
            The Gram matrix of all rows.
        coefficients : (target_count, column_count)
            The targets.
        deleted : (target_count, set_size, column_count) or None
            The rows that each target leaves out.
        max_size
            The number of terms for which to allocate the factor.
        """
        target_count = len(coefficients)
        deleted_count = 0 if deleted is None else deleted.shape[1]
        capacity = deleted_count + gram.count_path_columns(max_size)
        self.gram = gram
        self.target_indices = np.arange(target_count)
        _, self.moments = gram.compute_moments(coefficients, deleted)
        self.diagonal = np.tile(gram.diagonal, (target_count, 1))
        self.gram_blocks = [wide_terms.gram_blocks for wide_terms in gram.wide_terms]
        self.factor = np.zeros((target_count, capacity, gram.column_count))
        self.row_counts = np.full(target_count, deleted_count)
        self.max_row_count = deleted_count
        if deleted is not None:
            self.factor[:, :deleted_count] = deleted
            self._downdate_blocks(deleted)
        intercept_rows = self._add_columns(slice(None), np.zeros(target_count, dtype=int))
        self._downdate_blocks(intercept_rows[:, None])

    def add_terms(self, terms: Array) -> None:
        """Add to each target's submodel its entry of `terms`, which is `(target_count,)`."""
        widths = self.gram.term_layout.widths[terms]
        first_columns = self.gram.term_layout.first_columns[terms]
        new_rows = [self._add_columns(slice(None), first_columns)]
        for offset in range(1, widths.max()):
            active = np.flatnonzero(widths > offset)
            padded_rows = np.zeros_like(new_rows[0])
            padded_rows[active] = self._add_columns(active, first_columns[active] + offset)
            new_rows.append(padded_rows)
        self._downdate_blocks(np.stack(new_rows, axis=1))

    def _add_columns(self, active: Array | slice, columns: Array) -> Array:
        """Extend the factor of each `active` target by its entry of `columns`.

        This also updates `moments`. It returns the new rows, `(len(columns), column_count)`.
        """
        targets = self.target_indices[active]
        distinct_columns, positions = self.gram.gather_distinct_columns(columns)
        rows = (distinct_columns.T @ self.gram.r_factor).take(positions, axis=0)
        column_entries = self.factor[targets, : self.max_row_count, columns]
        rows -= (column_entries[:, None] @ self.factor[active, : self.max_row_count])[:, 0]
        pivots = rows[np.arange(len(rows)), columns]
        scales = 1 / np.sqrt(np.maximum(pivots, 0) + self.gram.ridge)
        rows *= scales[:, None]
        self.moments[active] -= (self.moments[targets, columns] * scales)[:, None] * rows
        self.factor[targets, self.row_counts[active]] = rows
        self.row_counts[active] += 1
        self.max_row_count = int(self.row_counts.max())
        return rows

    def _downdate_blocks(self, rows: Array) -> None:
        """Subtract the cross-products of `rows` from `diagonal` and `gram_blocks`.

        `rows` has shape `(target_count, row_count, column_count)`.
        """
        self.diagonal -= np.einsum("trc,trc->tc", rows, rows)
        for index, wide_terms in enumerate(self.gram.wide_terms):
            values = rows.take(wide_terms.columns, axis=2).transpose(0, 2, 3, 1)
            self.gram_blocks[index] = self.gram_blocks[index] - values @ values.mT

    def compute_gains(self) -> Array:
        """Return the decrease of the residual sum of squares if each term is added.

        The result has shape `(target_count, term_count)`.
        """
        gram = self.gram
        is_independent = self.diagonal > COLLINEARITY_THRESHOLD * gram.ridge
        column_gains = np.square(self.moments)
        column_gains /= np.where(is_independent, self.diagonal, np.inf)
        gains = column_gains.take(gram.term_layout.first_columns, axis=1)
        for wide_terms, gram_blocks in zip(gram.wide_terms, self.gram_blocks, strict=True):
            moments = self.moments.take(wide_terms.columns, axis=1)
            coefficients = np.linalg.solve(gram_blocks, moments[..., None])[..., 0]
            gains[:, wide_terms.term_indices] = np.abs(np.vecdot(moments, coefficients))
        return gains
