"""A lookup table of the differences between exact gains and their least-squares approximation."""

from typing import NamedTuple

import numpy as np

from r2flow.selection.submodels import TermIndices
from r2flow.utils.arrays import Array

TERM_HASH_RANGE = 2**48  # makes collisions negligible, while a sum of hashes fits into int64


class _CorrectionTable(NamedTuple):
    """The corrections at the submodels of one size.

    Attributes
    ----------
    hashes : (submodel_count,)
        The hashes of the submodels, in ascending order.
    corrections : (submodel_count + 1, term_count)
        A row for each of `hashes`, and a last row for all other submodels.
    """

    hashes: Array
    corrections: Array


class GainCorrections:
    """Exact minus quadratic gains of each term, in units of divergence, at chosen submodels.

    A submodel without an entry gets the mean of the entries of its size.
    """

    def __init__(self, term_count: int) -> None:
        """Create an empty table for a design with `term_count` terms."""
        self._term_hashes = np.random.default_rng(0).integers(TERM_HASH_RANGE, size=term_count)
        self._tables_by_size: dict[int, _CorrectionTable] = {}

    def _hash_submodels(self, paths: Array) -> Array:
        """Return a hash of each row of `paths` that does not depend on the order of its terms."""
        return self._term_hashes[paths].sum(axis=1)

    def set_entries(self, entries: dict[TermIndices, Array]) -> None:
        """Store the `entries` of one size.

        Each maps a submodel to corrections of shape `(term_count,)`, with NaN for the terms that
        are not candidates there.
        """
        term_sets = np.array(list(entries), dtype=int)
        corrections = np.array(list(entries.values()))
        hashes = self._hash_submodels(term_sets)
        order = np.argsort(hashes)
        entry_counts = np.isfinite(corrections).sum(axis=0)
        mean_corrections = np.nansum(corrections, axis=0) / entry_counts.clip(1)
        rows = np.vstack([np.nan_to_num(corrections[order]), mean_corrections])
        self._tables_by_size[term_sets.shape[1]] = _CorrectionTable(hashes[order], rows)

    def get_corrections(self, paths: Array) -> Array | None:
        """Return the corrections, `(path_count, term_count)`, at the submodels in `paths`.

        `paths` has shape `(path_count, size)`. The result is None if that size has no entries.
        """
        table = self._tables_by_size.get(paths.shape[1])
        if table is None:
            return None
        hashes = self._hash_submodels(paths)
        indices = np.searchsorted(table.hashes, hashes).clip(max=len(table.hashes) - 1)
        return table.corrections[np.where(table.hashes[indices] == hashes, indices, -1)]
