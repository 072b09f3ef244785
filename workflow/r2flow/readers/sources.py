"""Dispatch of a source to the reader for its format."""

from collections.abc import Callable
from pathlib import Path

import pandas as pd

from r2flow.config.schema import ReadOptions, SimulatedSource
from r2flow.readers.binary_formats import read_parquet, read_sas, read_spss, read_stata
from r2flow.readers.data_frames import convert_data_frame
from r2flow.readers.delimited_text import read_delimited_text
from r2flow.readers.raw_table import RawTable, normalize_name
from r2flow.readers.simulation import simulate_table
from r2flow.readers.summary_rows import drop_summary_rows
from r2flow.readers.workbook import read_workbook
from r2flow.utils.errors import InputError

type TableSource = str | Path | SimulatedSource | pd.DataFrame

# A file with any other suffix is read as delimited text.
READERS_BY_SUFFIX: dict[str, Callable[[Path, ReadOptions], RawTable]] = {
    ".xlsx": read_workbook,
    ".xlsm": read_workbook,
    ".xls": read_workbook,
    ".ods": read_workbook,
    ".parquet": read_parquet,
    ".pq": read_parquet,
    ".sav": read_spss,
    ".zsav": read_spss,
    ".sas7bdat": read_sas,
    ".xpt": read_sas,
    ".dta": read_stata,
}


def read_raw_table(source: TableSource, read_options: ReadOptions) -> RawTable:
    """Read `source` according to `read_options`, normalize its headers and drop summary rows."""
    if isinstance(source, pd.DataFrame):
        raw_table = convert_data_frame("The table", source, read_options.encoding)
    elif isinstance(source, SimulatedSource):
        raw_table = convert_data_frame("The simulated table", simulate_table(source.simulate))
    else:
        raw_table = _read_file(Path(source), read_options)
    if raw_table.row_numbers.empty:
        raise InputError(f"{raw_table.name} has a header but no rows.")
    _normalize_headers(raw_table)
    drop_summary_rows(raw_table)
    return raw_table


def _read_file(path: Path, read_options: ReadOptions) -> RawTable:
    """Read `path` with `read_options`, and report any failure as an `InputError`."""
    read_format = READERS_BY_SUFFIX.get(path.suffix.lower(), read_delimited_text)
    try:
        return read_format(path, read_options)
    except InputError:
        raise
    except Exception as error:  # each library raises different exceptions for a corrupt file
        raise InputError(f"{path.name} could not be read: {error}") from error


def _normalize_headers(raw_table: RawTable) -> None:
    """Normalize the headers of `raw_table` in place, and name unnamed columns by their position.

    A column with neither a header nor values is the margin of a worksheet, and is dropped.
    """
    kept_columns = []
    for column_number, raw_column in enumerate(raw_table.columns, start=1):
        name = normalize_name(str(raw_column.cells.name))
        if name or raw_column.cells.count():
            raw_column.cells.name = name or f"(column {column_number})"
            kept_columns.append(raw_column)
    raw_table.columns = kept_columns
