"""Submodels as sets of term indices: their columns, their candidate terms, and their grouping."""

from collections.abc import Iterator

import numpy as np

from r2flow.model.design import Design
from r2flow.utils.arrays import Array

# A submodel, as indices into the design's terms. Its columns follow the order of the indices. The
# searches sort them, so that equal submodels share cache entries.
TermIndices = tuple[int, ...]

PATH_DTYPE = np.int16  # of the term indices in an array of paths


class TermLayout:
    """The position of each term's consecutive columns in the design matrix.

    Attributes
    ----------
    widths : (term_count,)
        The number of columns of each term.
    first_columns : (term_count,)
        The index of each term's first column.
    """

    def __init__(self, design: Design) -> None:
        """Read the column indices of the terms of `design`."""
        terms = design.predictor.terms
        self.widths = np.array([len(term.column_indices) for term in terms], dtype=int)
        self.first_columns = np.array([term.column_indices[0] for term in terms], dtype=int)

    def iter_width_groups(self, term_indices: Array) -> Iterator[tuple[Array, Array]]:
        """Group `term_indices` by width, so that each group can be solved as one stack.

        Yields
        ------
        positions : (group_size,)
            The positions in `term_indices` of the terms that have one width.
        columns : (group_size, width)
            The column indices of those terms.
        """
        widths = self.widths[term_indices]
        for width in np.unique(widths):
            positions = np.flatnonzero(widths == width)
            yield positions, self.first_columns[term_indices[positions], None] + np.arange(width)


def find_candidates(design: Design, terms: TermIndices) -> Array:
    """Return the indices of the terms outside `terms` whose lower-order terms are all inside."""
    included = set(terms)
    is_candidate = [
        index not in included and included.issuperset(term.lower_order_terms)
        for index, term in enumerate(design.predictor.terms)
    ]
    return np.flatnonzero(is_candidate)


def iter_submodels(paths: Array) -> Iterator[tuple[TermIndices, Array]]:
    """Yield each distinct set of terms in `paths`, with the indices of the paths that have it.

    `paths` has shape `(path_count, size)`. The order of the terms within a path is ignored.
    """
    term_sets = np.sort(paths, axis=1)
    path_count, size = term_sets.shape
    order = np.lexsort(term_sets.T) if size else np.arange(path_count)
    differs_from_previous = (term_sets[order[1:]] != term_sets[order[:-1]]).any(axis=1)
    for path_indices in np.split(order, np.flatnonzero(differs_from_previous) + 1):
        yield tuple(term_sets[path_indices[0]].tolist()), path_indices
