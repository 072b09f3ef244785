"""Conversion of a pandas data frame to a `RawTable`. Its cells keep their types."""

from itertools import chain
from typing import Any

import pandas as pd
import pyarrow as pa

from r2flow.readers.cells import format_cell
from r2flow.readers.raw_table import RawColumn, RawTable
from r2flow.readers.text_encoding import Decoder, decode_cells, find_bytes_values, is_binary_data
from r2flow.utils.limits import check_size

# By default, Arrow converts integers with a null to float64, which rounds long identifiers.
NULLABLE_DTYPES_BY_ARROW_TYPE = {pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype()}


def convert_data_frame(
    source_name: str, frame: pd.DataFrame, encoding: str | None = None
) -> RawTable:
    """Return `frame` as a table named `source_name`, with rows numbered from 1.

    Each named index level becomes a column, unless a column has its name. Cells of type `bytes`
    are decoded with `encoding`, which is detected if it is None. `frame` is not modified.
    """
    check_size(len(frame), len(frame.columns), source_name, are_all_columns_used=False)
    named_levels = [
        level for level, name in enumerate(frame.index.names) if name not in (None, *frame.columns)
    ]
    if named_levels:
        frame = frame.reset_index(named_levels)
    row_numbers = pd.RangeIndex(1, len(frame) + 1)
    columns = [
        _convert_to_standard_dtype(cells).set_axis(row_numbers).rename(_format_header(label))
        for label, cells in frame.items()
    ]
    encoded_text_by_column = (
        values for values in map(find_bytes_values, columns) if not is_binary_data(values)
    )
    decoder = Decoder.from_lines(chain.from_iterable(encoded_text_by_column), encoding)
    raw_columns = [RawColumn(decode_cells(cells, decoder)) for cells in columns]
    return RawTable(source_name, raw_columns, notes=decoder.build_notes(source_name))


def _format_header(label: Any) -> str:
    """Return the column `label` as text. The parts of a `MultiIndex` label are joined by spaces."""
    return " ".join(map(format_cell, label)) if isinstance(label, tuple) else format_cell(label)


def _convert_to_standard_dtype(cells: pd.Series) -> pd.Series:
    """Convert sparse or Arrow-backed `cells` to pandas' default dtype for their values."""
    if isinstance(cells.dtype, pd.SparseDtype):
        return cells.sparse.to_dense()
    if isinstance(cells.dtype, pd.ArrowDtype):
        values = pa.array(cells)
        if pa.types.is_time(values.type):  # `datetime.time` cannot represent nanoseconds
            values = values.cast(pa.string())
        return values.to_pandas(
            date_as_object=False, types_mapper=NULLABLE_DTYPES_BY_ARROW_TYPE.get
        )
    return cells
