"""The sets of rows that cross-validation leaves out together, in batches of similar size."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from r2flow.cross_validation.folds import Refit
from r2flow.model.design import Design
from r2flow.utils.arrays import Array
from r2flow.utils.batches import iter_batches


class HeldOutSets:
    """A partition of the rows into sets, each of which is left out as a whole.

    Attributes
    ----------
    codes : (row_count,)
        The index of each row's set.
    sizes : (set_count,)
        The number of rows in each set.
    """

    def __init__(self, codes: Array) -> None:
        """Index the rows by `codes`, which must number the sets consecutively from 0."""
        self.codes = codes
        self.sizes = np.bincount(codes)
        self._sorted_rows = np.argsort(codes, kind="stable")
        self._set_starts = np.cumsum(self.sizes) - self.sizes

    @classmethod
    def from_design(cls, design: Design, refits: Sequence[Refit] = ()) -> Self:
        """Partition the rows of `design` as `iter_folds` leaves them out.

        The rows that one of `refits` holds out form a set. The other rows are grouped by cluster if
        clusters are left out, and otherwise with their duplicates.
        """
        if design.splitter.held_out_cluster_codes is not None:
            codes = design.splitter.held_out_cluster_codes.astype(int)
        elif design.splitter.duplicate_codes is not None:
            codes = design.splitter.duplicate_codes.astype(int)
        else:
            codes = np.arange(design.row_count)
        for refit in refits:
            codes[refit.held_out_rows] = codes[refit.held_out_rows[0]]
        _, consecutive_codes = np.unique(codes, return_inverse=True)
        return cls(consecutive_codes)

    @property
    def set_count(self) -> int:
        """The number of sets."""
        return len(self.sizes)

    def get_batch(self, set_indices: Array) -> HeldOutBatch:
        """Return the sets `set_indices`, padded to the size of the largest."""
        sizes = self.sizes[set_indices, None]
        offsets = np.arange(sizes.max())
        mask = offsets < sizes
        rows = self._sorted_rows[self._set_starts[set_indices, None] + offsets * mask]
        return HeldOutBatch(self, set_indices, rows, mask)

    def iter_batches(
        self, set_indices: Array, max_row_count: int
    ) -> Iterator[tuple[Array, HeldOutBatch]]:
        """Yield positions in `set_indices`, each time with the batch of those sets.

        The sizes within a batch differ by less than a factor of two, which limits the padding. A
        batch has at most `max_row_count` padded rows, unless it is a single set.
        """
        sizes = self.sizes[set_indices]
        size_classes = np.ceil(np.log2(sizes))
        for size_class in np.unique(size_classes):
            positions = np.flatnonzero(size_classes == size_class)
            for block in iter_batches(len(positions), sizes[positions].max(), max_row_count):
                yield positions[block], self.get_batch(set_indices[positions[block]])


@dataclass(frozen=True)
class HeldOutBatch:
    """Several held-out sets as one rectangular array.

    Attributes
    ----------
    partition
        The partition that the sets belong to.
    set_indices : (set_count,)
        The indices of the sets in `partition`.
    rows : (set_count, set_size)
        The row indices of each set, padded by repeating its first row.
    mask : (set_count, set_size)
        False where `rows` is padding.
    """

    partition: HeldOutSets
    set_indices: Array
    rows: Array
    mask: Array

    def __getitem__(self, index: Array | slice) -> HeldOutBatch:
        """Return the sets of this batch that `index` selects, with the same padding."""
        return HeldOutBatch(
            self.partition, self.set_indices[index], self.rows[index], self.mask[index]
        )
