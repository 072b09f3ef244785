"""Forward search by least squares, for thousands of targets at once."""

from collections.abc import Sequence

import numpy as np

from r2flow.selection.gain_corrections import GainCorrections
from r2flow.selection.gram_matrix import FACTOR_BATCH_CELLS, GramMatrix
from r2flow.selection.held_out import HeldOutSets
from r2flow.selection.incremental_cholesky import IncrementalCholesky
from r2flow.selection.least_squares_projector import LeastSquaresProjector
from r2flow.selection.ranking import find_best_candidates
from r2flow.selection.submodels import PATH_DTYPE, TermIndices, TermLayout
from r2flow.utils.arrays import Array
from r2flow.utils.batches import BATCH_CELL_COUNT, iter_batches

MIN_BATCH_SIZE = 32  # targets; with fewer, NumPy's overhead per call dominates


class QuadraticSearch:
    """Searches under the quadratic divergence of a `LeastSquaresProjector`.

    A target is a vector of coefficients for all columns of the design.

    Attributes
    ----------
    projector
        The projector that defines the divergence.
    corrections
        What `find_paths` adds to the quadratic gains, or None.
    gram
        The Gram matrix of the projector's R factor.
    """

    def __init__(
        self, projector: LeastSquaresProjector, corrections: GainCorrections | None = None
    ) -> None:
        """Prepare searches on the design of `projector`, with optional gain `corrections`."""
        self.projector = projector
        self.corrections = corrections
        self.gram = GramMatrix(projector.r_factor, TermLayout(projector.design))
        self._lower_order_terms = {
            index: list(term.lower_order_terms)
            for index, term in enumerate(projector.design.predictor.terms)
            if term.lower_order_terms
        }

    def count_factor_cells(self, size: int, deleted_count: int = 0) -> int:
        """Return the largest size of one factor with `size` terms and `deleted_count` rows."""
        return (deleted_count + self.gram.count_path_columns(size)) * self.gram.column_count

    def find_paths(
        self,
        coefficients: Array,
        forced_terms: Sequence[int],
        size: int,
        deleted: Array | None = None,
    ) -> Array:
        """Run a forward search for each target.

        Parameters
        ----------
        coefficients : (target_count, column_count)
            The targets.
        forced_terms
            The indices of the terms that enter first.
        size
            The number of terms in each path, including `forced_terms`.
        deleted : (target_count, set_size, column_count), optional
            The rows that each target leaves out, as from `DeletedRows.gather_rows`.

        Returns
        -------
        (target_count, size)
            The term indices in their order of entry.
        """
        paths = np.empty((len(coefficients), size), PATH_DTYPE)
        paths[:, : len(forced_terms)] = forced_terms
        cell_count = self.count_factor_cells(size, 0 if deleted is None else deleted.shape[1])
        cell_count = min(cell_count, FACTOR_BATCH_CELLS // MIN_BATCH_SIZE)
        for block in iter_batches(len(paths), cell_count, FACTOR_BATCH_CELLS):
            block_deleted = None if deleted is None else deleted[block]
            cholesky = IncrementalCholesky(self.gram, coefficients[block], block_deleted, size)
            for step in range(size):
                if step > 0:
                    cholesky.add_terms(paths[block, step - 1])
                if step >= len(forced_terms):
                    paths[block, step] = self._choose_next_terms(cholesky, paths[block, :step])
        return paths

    def find_held_out_paths(
        self,
        coefficients: Array,
        forced_terms: Sequence[int],
        size: int,
        partition: HeldOutSets,
        set_indices: Array,
    ) -> Array:
        """Run `find_paths` for each row of `coefficients` without one set of `partition`.

        `set_indices`, of shape `(target_count,)`, gives the set that each target leaves out.
        """
        deleted_rows = self.projector.get_deleted_rows(partition)
        paths = np.empty((len(set_indices), size), PATH_DTYPE)
        max_row_count = BATCH_CELL_COUNT // self.gram.column_count
        for positions, batch in deleted_rows.partition.iter_batches(set_indices, max_row_count):
            deleted = deleted_rows.gather_rows(batch.set_indices)
            paths[positions] = self.find_paths(coefficients[positions], forced_terms, size, deleted)
        return paths

    def _choose_next_terms(self, cholesky: IncrementalCholesky, paths: Array) -> Array:
        """Return the best candidate for each target of `cholesky`, whose terms are `paths`."""
        gains = cholesky.compute_gains()
        corrections = self.corrections.get_corrections(paths) if self.corrections else None
        if corrections is not None:
            gains += corrections / self.projector.divergence_scale
        for term, lower_order_terms in self._lower_order_terms.items():
            is_candidate = np.isin(paths, lower_order_terms).sum(axis=1) == len(lower_order_terms)
            gains[~is_candidate, term] = -np.inf
        np.put_along_axis(gains, paths, -np.inf, axis=1)
        return find_best_candidates(gains)

    def compute_gains(
        self, coefficients: Array, terms: TermIndices, deleted: Array | None = None
    ) -> Array:
        """Return the uncorrected decrease of the divergence if each term is added to `terms`.

        `coefficients` and `deleted` are as in `find_paths`. The result has shape
        `(target_count, term_count)`, and includes the terms that are not candidates.
        """
        size = len(terms)
        cell_count = self.count_factor_cells(size, 0 if deleted is None else deleted.shape[1])
        batch_gains = []
        for block in iter_batches(len(coefficients), cell_count, FACTOR_BATCH_CELLS):
            block_deleted = None if deleted is None else deleted[block]
            cholesky = IncrementalCholesky(self.gram, coefficients[block], block_deleted, size)
            for term in terms:
                cholesky.add_terms(np.full(block.stop - block.start, term))
            batch_gains.append(cholesky.compute_gains())
        return self.projector.divergence_scale * np.vstack(batch_gains)
