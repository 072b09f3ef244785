"""Batches of rows or draws, which bound the memory of temporary arrays."""

from collections.abc import Iterator

BATCH_CELL_COUNT = 1_000_000  # array elements in a batch, which is 8 MB of float64


def iter_batches(
    length: int, width: int, max_cell_count: int = BATCH_CELL_COUNT
) -> Iterator[slice]:
    """Return consecutive slices that partition `range(length)`.

    Parameters
    ----------
    length
        The number of items, such as rows or draws.
    width
        The number of array elements that each item occupies.
    max_cell_count
        The upper bound on a slice's length times `width`. A slice has at least one item, even if
        that exceeds the bound.
    """
    batch_size = max(1, max_cell_count // max(width, 1))
    return (slice(start, min(start + batch_size, length)) for start in range(0, length, batch_size))
