"""The readers of Parquet, Stata, SPSS and SAS files, whose cells have types.

Except in `read_parquet`, `metadata` is the object that pyreadstat returns with a file's data.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow.parquet as pq
import pyreadstat
from pandas.api.types import is_string_dtype

from r2flow.config.schema import ReadOptions
from r2flow.readers.cells import format_cell
from r2flow.readers.data_frames import convert_data_frame
from r2flow.readers.dates import (
    SAS_DATE_FORMATS,
    SPSS_DATE_FORMATS,
    STATA_DATE_FORMATS,
    DateFormat,
    convert_dates,
)
from r2flow.readers.raw_table import RawColumn, RawTable, normalize_name
from r2flow.readers.text_encoding import Decoder, is_known_encoding
from r2flow.utils.limits import check_size

# A function such as `pyreadstat.read_sav`, which returns a data frame and the file's metadata.
ReadstatFunction = Callable[..., Any]
# A function that decodes a string that was read in `RAW_ENCODING`, and returns other values as is.
ValueDecoder = Callable[[Any], Any]

# It maps each byte to one character, so text that is read with it can be decoded afterwards.
RAW_ENCODING = "ISO-8859-1"
# The start of a Stata file of format 118 (Stata 14) or later.
UNICODE_STATA_HEADER_REGEX = re.compile(rb"<stata_dta><header><release>(11[89]|1[2-9]\d)")
STATA_HEADER_BYTE_COUNT = 40  # enough to include the format number


def read_parquet(path: Path, read_options: ReadOptions) -> RawTable:
    """Read the Parquet file at `path`, decoding binary columns with `read_options.encoding`."""
    metadata = pq.read_metadata(path)
    check_size(metadata.num_rows, metadata.num_columns, path.name, are_all_columns_used=False)
    frame = pd.read_parquet(path, dtype_backend="pyarrow")  # this backend accepts every type
    raw_table = convert_data_frame(path.name, frame, read_options.encoding)
    # Arrow restores only categoricals of strings. The pandas metadata identifies the others.
    pandas_metadata = pq.read_schema(path).pandas_metadata or {}
    is_ordered_by_name = {
        column["name"]: column["metadata"]["ordered"]
        for column in pandas_metadata.get("columns", [])
        if column["pandas_type"] == "categorical"
    }
    for raw_column in raw_table.columns:
        name = raw_column.cells.name
        if name in is_ordered_by_name and raw_column.cells.dtype != "category":
            is_ordered = is_ordered_by_name[name]
            raw_column.cells = raw_column.cells.astype(pd.CategoricalDtype(ordered=is_ordered))
            raw_column.is_order_unknown = is_ordered
    return raw_table


def read_stata(path: Path, read_options: ReadOptions) -> RawTable:
    """Read the Stata file at `path`.

    Files from Stata 14 or later are UTF-8. Earlier ones declare no encoding, so theirs is
    `read_options.encoding`, or else is detected.
    """
    with path.open("rb") as file:
        is_unicode = bool(UNICODE_STATA_HEADER_REGEX.match(file.read(STATA_HEADER_BYTE_COUNT)))
    metadata = _read_metadata(pyreadstat.read_dta, path)
    # pandas reads the values faster than pyreadstat, and preserves their precision. It decodes
    # Unicode files itself, and reads the others in `RAW_ENCODING`.
    frame = pd.read_stata(path, convert_categoricals=False, convert_dates=False)
    raw_table = convert_data_frame(path.name, frame)
    if is_unicode:
        decode_value = _decode_text(raw_table, [], metadata, encoding=None)
    else:
        decode_value = _decode_text(raw_table, raw_table.columns, metadata, read_options.encoding)
    _apply_metadata(raw_table, metadata, STATA_DATE_FORMATS, decode_value)
    return raw_table


def read_spss(path: Path, read_options: ReadOptions) -> RawTable:
    """Read the SPSS file at `path`, in `read_options.encoding` if that is set."""
    metadata = _read_metadata(pyreadstat.read_sav, path, user_missing=True)
    return _read_values(pyreadstat.read_sav, path, metadata, read_options, SPSS_DATE_FORMATS)


def read_sas(path: Path, read_options: ReadOptions) -> RawTable:
    """Read the SAS data or transport file at `path`, in `read_options.encoding` if that is set."""
    is_transport_file = path.suffix.lower() == ".xpt"
    read_file = pyreadstat.read_xport if is_transport_file else pyreadstat.read_sas7bdat
    metadata = _read_metadata(read_file, path)
    return _read_values(read_file, path, metadata, read_options, SAS_DATE_FORMATS)


def _read_metadata(read_file: ReadstatFunction, path: Path, **readstat_options: bool) -> Any:
    """Return the metadata that `read_file` reads from `path`, after checking the table's size.

    Its text is in `RAW_ENCODING`. `readstat_options` are passed to `read_file`.
    """
    _, metadata = read_file(path, metadataonly=True, encoding=RAW_ENCODING, **readstat_options)
    row_count = metadata.number_rows or 0  # None if the header does not store it
    check_size(row_count, metadata.number_columns, path.name, are_all_columns_used=False)
    return metadata


def _read_values(
    read_file: ReadstatFunction,
    path: Path,
    metadata: Any,
    read_options: ReadOptions,
    date_formats: Sequence[DateFormat],
) -> RawTable:
    """Read the values at `path` with `read_file`, and apply `metadata` and `date_formats`.

    The encoding is that of `read_options`, or else the declared one, or else is detected.
    """
    # In pyreadstat's own date conversion, one out-of-range date fails the whole file.
    frame, _ = read_file(path, encoding=RAW_ENCODING, disable_datetime_conversion=True)
    raw_table = convert_data_frame(path.name, frame)
    encoding = read_options.encoding or _read_declared_encoding(read_file, path)
    decode_value = _decode_text(raw_table, raw_table.columns, metadata, encoding)
    _apply_metadata(raw_table, metadata, date_formats, decode_value)
    return raw_table


def _read_declared_encoding(read_file: ReadstatFunction, path: Path) -> str | None:
    """Return the encoding that the header of `path` declares, as `read_file` reports it.

    Return None if Python has no such codec, or if the metadata is invalid in that encoding.
    """
    try:
        _, metadata = read_file(path, metadataonly=True)
    except pyreadstat.ReadstatError, UnicodeDecodeError:
        return None
    encoding = metadata.file_encoding
    return encoding if encoding and is_known_encoding(encoding) else None


def _decode_text(
    raw_table: RawTable, encoded_columns: list[RawColumn], metadata: Any, encoding: str | None
) -> ValueDecoder:
    """Decode headers and text cells in place, and return the decoder for the text in `metadata`.

    pyreadstat's own decoding is not used, because it drops an invalid last byte, which can merge
    levels, and because it does not accept Python's names for encodings.

    Parameters
    ----------
    raw_table
        The table, which receives a note on the encoding.
    encoded_columns
        The columns of `raw_table` that were read in `RAW_ENCODING`.
    metadata
        The file's metadata, whose names and value labels contribute to the detection.
    encoding
        The true encoding, or None to detect it.
    """
    text_columns = [column for column in encoded_columns if is_string_dtype(column.cells)]

    def iter_strings() -> Iterator[str]:
        """Yield the headers, the value labels and the distinct text cells."""
        yield from metadata.column_names
        for value_labels in metadata.variable_value_labels.values():
            yield from value_labels.values()
        for column in text_columns:
            yield from column.cells.dropna().unique()

    decoder = Decoder.from_lines((text.encode(RAW_ENCODING) for text in iter_strings()), encoding)

    def decode_value(value: Any) -> Any:
        """Return `value` decoded if it is a string, and otherwise unchanged."""
        if not isinstance(value, str):
            return value
        return decoder.decode_bytes(value.encode(RAW_ENCODING))

    for column in encoded_columns:
        column.cells.name = decode_value(column.cells.name)
    if decoder.non_ascii_fields:
        for column in text_columns:
            column.cells = column.cells.map(decode_value).astype("str")
    raw_table.notes += decoder.build_notes(raw_table.name)
    return decode_value


def _apply_metadata(
    raw_table: RawTable,
    metadata: Any,
    date_formats: Sequence[DateFormat],
    decode_value: ValueDecoder,
) -> None:
    """Copy the measurement levels, missing codes and value labels in `metadata` to `raw_table`.

    Numeric columns that have one of `date_formats` are converted to timestamps. `decode_value`
    decodes the strings in `metadata`.
    """
    for raw_column, name in zip(raw_table.columns, metadata.column_names, strict=True):
        is_numeric = metadata.readstat_variable_types[name] != "string"
        if is_numeric:
            display_format = metadata.original_variable_types[name] or ""
            raw_column.cells = convert_dates(raw_column.cells, display_format, date_formats)
        raw_column.is_ordinal = metadata.variable_measure.get(name) == "ordinal"

        missing_ranges = [
            (decode_value(bounds["lo"]), decode_value(bounds["hi"]))
            for bounds in metadata.missing_ranges.get(name, [])
        ]
        raw_column.missing_codes = [
            format_cell(bound) for bounds in missing_ranges for bound in bounds
        ]
        for raw_code, raw_label in metadata.variable_value_labels.get(name, {}).items():
            code = decode_value(raw_code)
            if is_numeric and isinstance(code, str):  # Stata's extended missing values, .a to .z
                code_text = f".{code}"
                is_missing = True
            else:
                code_text = format_cell(code)
                is_missing = any(lower <= code <= upper for lower, upper in missing_ranges)
            label = normalize_name(decode_value(raw_label)) or format_cell(code)
            raw_column.value_labels[code_text] = label
            if is_missing:
                raw_column.missing_codes.append(code_text)
