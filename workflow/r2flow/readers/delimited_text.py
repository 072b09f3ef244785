"""The reader of delimited text. It detects the separator, and returns the cells as strings."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import batched, chain, islice
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa

from r2flow.config.schema import ReadOptions
from r2flow.readers.header import (
    SAMPLE_ROW_COUNT,
    NumberedRow,
    count_nonblank_cells,
    find_numeric_columns,
    is_mostly_numeric,
    locate_table,
)
from r2flow.readers.missing_tokens import ALL_MISSING_TOKENS
from r2flow.readers.raw_table import RawColumn, RawTable
from r2flow.readers.text_encoding import Decoder
from r2flow.utils.batches import BATCH_CELL_COUNT
from r2flow.utils.errors import InputError
from r2flow.utils.limits import check_size

if TYPE_CHECKING:
    from _csv import Reader

SEPARATORS = ("\t", ";", "|", ",", " ")  # in order of preference
# The score of a separator that splits no row. The file has a single column unless another
# separator splits most rows consistently.
SINGLE_COLUMN_SCORE = 0.5
PARSE_ERROR_SCORE = -1  # lower than any other score
# Cells that are held as Python strings at one time. Larger batches exceed the CPU cache.
STRING_BATCH_CELL_COUNT = 10_000
# A number with an optional currency sign and unit, such as 1,5 or 70 kg.
QUANTITY_REGEX = re.compile(r"[-+−$€£]? ?\d[\d.,]*( ?[^\d\s,;|]+\d?)?")


def read_delimited_text(path: Path, read_options: ReadOptions) -> RawTable:
    """Read the text file at `path`, detecting its encoding unless `read_options` sets one."""
    with path.open("rb") as binary_file:
        decoder = Decoder.from_lines(binary_file, read_options.encoding)
    try:
        with path.open(encoding=decoder.encoding) as file:
            sample_lines = list(islice(file, SAMPLE_ROW_COUNT))
            line_count = len(sample_lines) + sum(1 for _ in file)
            separator = _detect_separator(sample_lines)
            notes = decoder.build_notes(path.name)
            sample_rows = _split_each_line(sample_lines, separator)
            column_count = max(map(len, sample_rows), default=0)
            check_size(line_count - 1, column_count, path.name, are_all_columns_used=False)
            file.seek(0)
            rows = _iter_rows(path.name, file, line_count, separator, sample_rows)
            header, data_rows = locate_table(path.name, rows, read_options, notes)
            columns = _build_columns(header, data_rows)
    except UnicodeError as error:
        raise InputError(
            f"{path.name} could not be read as text ({error}). Save it as UTF-8, or set `encoding`."
        ) from error
    return RawTable(path.name, columns, separator, notes)


def _create_reader(lines: Iterable[str], separator: str) -> Reader:
    """Return a CSV reader of `lines`. The `separator` " " matches any run of spaces and tabs."""
    if separator == " ":
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def _split_each_line(lines: list[str], separator: str) -> list[list[str]]:
    """Split each of `lines` at `separator` by itself, so that an open quote affects no other."""
    return [cells for line in lines for cells in _create_reader([line], separator)]


def _detect_separator(sample_lines: list[str]) -> str:
    """Return the entry of `SEPARATORS` that splits `sample_lines` most consistently."""
    nonblank_lines = [line.strip() for line in sample_lines if line.strip()]
    header_line = nonblank_lines[0] if nonblank_lines else ""
    candidates = list(SEPARATORS)
    if all(
        QUANTITY_REGEX.fullmatch(line) or line.lower() in ALL_MISSING_TOKENS
        for line in nonblank_lines[1:]
    ):
        # In a single column of 1,5 or 70 kg, a character that the header lacks is no separator.
        candidates = [
            separator for separator in SEPARATORS if separator == "\t" or separator in header_line
        ]
    return max(candidates, key=lambda separator: _score_separator(sample_lines, separator))


def _score_separator(sample_lines: list[str], separator: str) -> float:
    """Return the fraction of `sample_lines` that `separator` splits into the modal cell count.

    The mode is taken over rows with more than one cell. If the rows of that length are a majority
    and start with a header, the titles and footnotes around them are not counted.
    """
    try:
        rows = [
            cells
            for cells in _create_reader(sample_lines, separator)
            if count_nonblank_cells(cells)
        ]
    except csv.Error:
        return PARSE_ERROR_SCORE
    row_counts_by_length = Counter(len(cells) for cells in rows if len(cells) > 1)
    if not row_counts_by_length:
        return SINGLE_COLUMN_SCORE
    column_count, row_count = row_counts_by_length.most_common(1)[0]
    row_indices = [index for index, cells in enumerate(rows) if len(cells) == column_count]
    if 2 * row_count > len(rows) and _has_header([rows[index] for index in row_indices]):
        return row_count / (row_indices[-1] - row_indices[0] + 1)
    return row_count / len(rows)


def _has_header(rows: list[list[str]]) -> bool:
    """Return whether the first of `rows` has a name above a numeric column."""
    names = (rows[0][index].strip().lower() for index in find_numeric_columns(rows[1:]))
    return any(name not in ALL_MISSING_TOKENS and name[0].isalpha() for name in names)


def _iter_rows(
    source_name: str,
    lines: Iterable[str],
    line_count: int,
    separator: str,
    sample_rows: list[list[str]],
) -> Iterator[NumberedRow]:
    """Yield the rows of a file, and raise `InputError` for a quote that is unclosed or misplaced.

    A quoted cell may span several lines, unless those lines look like rows of the table.

    Parameters
    ----------
    source_name
        The name of the file in messages.
    lines, line_count
        The lines of the file, and their number.
    separator
        The field separator.
    sample_rows
        The cells of the first lines, which show what a row of the table looks like.
    """
    nonblank_rows = [cells for cells in sample_rows if count_nonblank_cells(cells)]
    row_counts_by_length = Counter(map(len, nonblank_rows))
    column_count = row_counts_by_length.most_common(1)[0][0] if nonblank_rows else 0
    table_rows = [cells for cells in nonblank_rows if len(cells) == column_count]
    numeric_indices = find_numeric_columns(table_rows[1:])

    # The appended line is a sentinel, which joins an earlier row only if a quote is still open.
    reader = _create_reader(chain(lines, ["\n"]), separator)
    row_number = 0
    previous_line_number = 0
    try:
        for row_number, cells in enumerate(reader, start=1):
            if reader.line_num > previous_line_number + 1:  # the row spans several lines
                if reader.line_num > line_count:
                    raise _build_unclosed_quote_error(source_name, row_number)
                if _contains_table_rows(cells, separator, column_count, numeric_indices):
                    raise InputError(
                        f'Row {row_number} of {source_name} opens a quote (") that is not closed '
                        f"until line {reader.line_num}, so the rows in between would be read as "
                        "one cell. Delete the stray quotes."
                    )
            previous_line_number = reader.line_num
            yield row_number, cells
    except csv.Error as error:  # a cell exceeds `csv.field_size_limit()`
        raise _build_unclosed_quote_error(source_name, row_number + 1) from error


def _build_unclosed_quote_error(source_name: str, row_number: int) -> InputError:
    """Return the error for a quote in row `row_number` of `source_name` that is never closed."""
    return InputError(f"Row {row_number} of {source_name} opens a quote that is never closed.")


def _contains_table_rows(
    cells: list[str], separator: str, column_count: int, numeric_indices: list[int]
) -> bool:
    """Return whether the lines in `cells` would be rows of the table if quotes were literal.

    Such a line has `column_count` fields between each `separator`, with mostly numbers at
    `numeric_indices`. Two such lines suffice, unless the table has no numeric column.
    """

    def is_table_row(line: str) -> bool:
        """Return whether `line` has the structure of a row of the table."""
        fields = line.split(None if separator == " " else separator)
        if len(fields) != column_count:
            return False
        return not numeric_indices or is_mostly_numeric(fields[index] for index in numeric_indices)

    lines = separator.join(cells).split("\n")
    table_row_count = sum(1 for line in lines if is_table_row(line))
    return table_row_count > 1 if numeric_indices else table_row_count == len(lines)


def _build_columns(header: list[str], data_rows: Iterator[NumberedRow]) -> list[RawColumn]:
    """Transpose `data_rows` into one column of Arrow strings for each name in `header`.

    The cells are converted to Arrow in small batches, which bounds the number of Python strings,
    and are transposed in larger chunks. The result is empty if there are no rows.
    """
    column_count = len(header)
    batch_row_count = max(1, STRING_BATCH_CELL_COUNT // column_count)
    batches_per_chunk = BATCH_CELL_COUNT // STRING_BATCH_CELL_COUNT
    row_numbers: list[int] = []

    def iter_cell_batches() -> Iterator[pa.Array]:
        """Yield the cells of each batch in row-major order, and extend `row_numbers`."""
        for batch in batched(data_rows, batch_row_count, strict=False):
            batch_row_numbers, batch_rows = zip(*batch, strict=True)
            row_numbers.extend(batch_row_numbers)
            yield pa.array(list(chain.from_iterable(batch_rows)), pa.large_string())

    chunks = []
    batch_groups = batched(iter_cell_batches(), batches_per_chunk, strict=False)
    for chunk_cells in map(pa.concat_arrays, batch_groups):
        # The columns are named by index here, because `header` may contain duplicates.
        chunks.append(
            pa.table(
                {str(index): chunk_cells[index::column_count] for index in range(column_count)}
            )
        )
    if not chunks:
        return []
    frame = pa.concat_tables(chunks).to_pandas().set_axis(row_numbers).set_axis(header, axis=1)
    return [RawColumn(cells) for _, cells in frame.items()]
