"""The low-rank downdate of the Gram matrix that leaves out each held-out set."""

from dataclasses import dataclass, replace

import numpy as np

from r2flow.selection.held_out import HeldOutSets
from r2flow.utils.arrays import Array
from r2flow.utils.batches import BATCH_CELL_COUNT


@dataclass(frozen=True)
class DeletedRows:
    """For each held-out set, rows D such that the Gram matrix without the set is G − DᵀD.

    They are the set's weighted rows of the design matrix, or any rows with the same DᵀD.

    Attributes
    ----------
    matrix : (deleted_row_count, column_count)
        The rows of all sets, before scaling.
    row_scales : (deleted_row_count,)
        The factor on each row of `matrix`.
    partition
        The set of each row of `matrix`. The sets are numbered as those of the design's rows are.
    group_adjustment : (row_count, column_count)
        With known group effects, a change in the coefficients moves the η of a held-out row by its
        row of the design matrix plus its row of this matrix. None without such effects.
    group_deletion : (row_count, column_count)
        The part of `group_adjustment` that is due to fitting the effects without the row's set.
    """

    matrix: Array
    row_scales: Array
    partition: HeldOutSets
    group_adjustment: Array | None = None
    group_deletion: Array | None = None

    def gather_rows(self, set_indices: Array) -> Array:
        """Return D for each of `set_indices`, padded with rows of zeros.

        The result has shape `(set_count, set_size, column_count)`.
        """
        batch = self.partition.get_batch(set_indices)
        return self.matrix[batch.rows] * (self.row_scales[batch.rows] * batch.mask)[..., None]

    def compress_rows(self) -> DeletedRows:
        """Replace each set's rows by their R factor, if any set has more rows than columns."""
        column_count = self.matrix.shape[1]
        if self.partition.sizes.max() <= column_count:
            return self
        all_sets = np.arange(self.partition.set_count)
        batches = self.partition.iter_batches(all_sets, BATCH_CELL_COUNT // column_count)
        r_factors = [
            (set_indices, np.linalg.qr(self.gather_rows(set_indices), mode="r"))
            for set_indices, _ in batches
        ]
        return self.replace_rows(r_factors)

    def replace_rows(self, batches: list[tuple[Array, Array]]) -> DeletedRows:
        """Return a copy whose rows are those of `batches`, which must cover every set.

        Each batch is a pair of set indices and their rows, `(set_count, set_size, column_count)`.
        """
        matrix = np.vstack([rows.reshape(-1, rows.shape[2]) for _, rows in batches])
        codes = np.concatenate([set_indices.repeat(rows.shape[1]) for set_indices, rows in batches])
        return replace(
            self, matrix=matrix, row_scales=np.ones(len(codes)), partition=HeldOutSets(codes)
        )
