"""The reader of Excel and OpenDocument workbooks. Cells keep their types."""

from bisect import bisect_left, bisect_right
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import is_zipfile

import pandas as pd
from python_calamine import CalamineWorkbook, SheetTypeEnum

from r2flow.config.schema import ReadOptions
from r2flow.readers.cells import format_cell
from r2flow.readers.header import locate_table
from r2flow.readers.raw_table import RawColumn, RawTable
from r2flow.readers.worksheet_metadata import (
    CellAddress,
    CellRange,
    WorksheetMetadata,
    format_cell_address,
    read_ods_metadata,
    read_xlsx_metadata,
)
from r2flow.records.notes.reading import (
    HiddenRows,
    MergeAxis,
    MergedCells,
    ReadingNote,
    SelectedWorksheet,
)
from r2flow.utils.errors import InputError, suggest_name
from r2flow.utils.limits import check_size


class Worksheet(NamedTuple):
    """A loaded worksheet.

    Attributes
    ----------
    name
        The name of the worksheet.
    rows
        The non-empty rows by row number, starting at column A. An empty cell is "".
    metadata
        The hidden rows, the percent formats and the merged ranges.
    """

    name: str
    rows: dict[int, list[Any]]
    metadata: WorksheetMetadata

    @property
    def has_table(self) -> bool:
        """Whether the worksheet has more than one row and more than one column."""
        return len(self.rows) > 1 and len(next(iter(self.rows.values()))) > 1


def read_workbook(path: Path, read_options: ReadOptions) -> RawTable:
    """Read the worksheet `read_options.sheet` of `path`, or else the first that has a table."""
    requested_name = read_options.sheet
    with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as workbook:
        sheet_names = [
            sheet.name for sheet in workbook.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet
        ]
        if requested_name and requested_name not in sheet_names:
            hint = suggest_name(requested_name, sheet_names, cutoff=0)
            raise InputError(f"{path.name} has no sheet '{requested_name}'.{hint}")
        candidate_names = [requested_name] if requested_name else sheet_names
        worksheet = _select_worksheet(workbook, path, candidate_names)
    raw_table = _build_raw_table(path.name, worksheet, read_options)
    sheet_count = len(sheet_names)
    if sheet_count > 1:
        raw_table.name += f" (sheet '{worksheet.name}' of {sheet_count}; set `sheet` for another)"
        note = SelectedWorksheet(
            source_name=path.name, sheet_name=worksheet.name, sheet_count=sheet_count
        )
        raw_table.notes.insert(0, note)
    return raw_table


def _select_worksheet(workbook: CalamineWorkbook, path: Path, sheet_names: list[str]) -> Worksheet:
    """Return the first of `sheet_names` that has a table, or else the one with the most rows.

    `workbook` is the opened file `path`.
    """
    longest_worksheet = Worksheet(name="", rows={}, metadata=WorksheetMetadata())
    for sheet_name in sheet_names:
        worksheet = _load_worksheet(workbook, path, sheet_name)
        if worksheet.has_table:
            return worksheet
        if len(worksheet.rows) > len(longest_worksheet.rows):
            longest_worksheet = worksheet
    return longest_worksheet


def _load_worksheet(workbook: CalamineWorkbook, path: Path, sheet_name: str) -> Worksheet:
    """Load `sheet_name` from `workbook`, which is the opened file `path`."""
    is_ods = path.suffix.lower() == ".ods"
    if not is_zipfile(path):  # the binary .xls format, which has no XML
        metadata = WorksheetMetadata()
    elif is_ods:
        metadata = read_ods_metadata(path, sheet_name)
    else:
        metadata = read_xlsx_metadata(path, sheet_name)
    sheet = workbook.get_sheet_by_name(sheet_name, load_merged_cells=not is_ods)
    check_size(sheet.height, sheet.width, path.name, are_all_columns_used=False)
    if not is_ods:
        for (top, left), (bottom, right) in sheet.merged_cell_ranges:  # zero-based indices
            metadata.merged_ranges.append(
                CellRange(CellAddress(top + 1, left + 1), CellAddress(bottom + 1, right + 1))
            )
    rows = {
        row_number: cells
        for row_number, cells in enumerate(sheet.to_python(skip_empty_area=False), start=1)
        if cells.count("") < len(cells)
    }
    return Worksheet(sheet_name, rows, metadata)


def _build_raw_table(source_name: str, worksheet: Worksheet, read_options: ReadOptions) -> RawTable:
    """Locate the table in `worksheet` with `read_options`, and name it `source_name`."""
    _fill_merged_cells(worksheet)
    notes: list[ReadingNote] = []
    # The cells are formatted as text only to locate the table. The columns get the typed cells.
    text_rows = (
        (row_number, list(map(format_cell, cells))) for row_number, cells in worksheet.rows.items()
    )
    header, data_rows = locate_table(source_name, text_rows, read_options, notes)
    row_numbers = [row_number for row_number, _ in data_rows]
    row_index = pd.Index(row_numbers)
    typed_rows = [worksheet.rows[row_number] for row_number in row_numbers]
    columns = []
    for column_index, name in enumerate(header):
        values = [None if row[column_index] == "" else row[column_index] for row in typed_rows]
        cells = pd.Series(values, row_index, object, name)
        percent_cell_count = worksheet.metadata.percent_cell_counts[column_index + 1]
        columns.append(RawColumn(cells, has_percent_format=2 * percent_cell_count > cells.count()))
    notes += _build_hidden_row_notes(source_name, worksheet.metadata.hidden_rows, row_numbers)
    notes += _build_merged_cell_notes(source_name, worksheet.metadata.merged_ranges, row_numbers)
    return RawTable(source_name, columns, notes=notes)


def _fill_merged_cells(worksheet: Worksheet) -> None:
    """Copy the value of each merged range in `worksheet` down its first column, in place."""
    rows = worksheet.rows
    row_numbers = list(rows)
    for first, last in worksheet.metadata.merged_ranges:
        if first.row not in rows or first.column > len(rows[first.row]):
            continue
        start = bisect_right(row_numbers, first.row)
        stop = bisect_right(row_numbers, last.row)
        for row_number in row_numbers[start:stop]:
            rows[row_number][first.column - 1] = rows[first.row][first.column - 1]


def _build_hidden_row_notes(
    source_name: str, hidden_rows: set[int], row_numbers: list[int]
) -> list[ReadingNote]:
    """Return a note on `source_name` if any of its data `row_numbers` is in `hidden_rows`."""
    hidden_data_rows = hidden_rows.intersection(row_numbers)
    if not hidden_data_rows:
        return []
    note = HiddenRows(
        source_name=source_name,
        hidden_count=len(hidden_data_rows),
        row_count=len(row_numbers),
        first_row=min(hidden_data_rows),
    )
    return [note]


def _build_merged_cell_notes(
    source_name: str, merged_ranges: list[CellRange], row_numbers: list[int]
) -> list[ReadingNote]:
    """Return a note on `source_name` for each axis that one of `merged_ranges` spans.

    Only ranges that include one of the sorted data `row_numbers` count.
    """
    data_ranges = [
        merged
        for merged in sorted(merged_ranges)
        if bisect_left(row_numbers, merged.first.row) < bisect_right(row_numbers, merged.last.row)
    ]
    ranges_by_axis = {
        MergeAxis.ROWS: [merged for merged in data_ranges if merged.first.row < merged.last.row],
        MergeAxis.COLUMNS: [
            merged for merged in data_ranges if merged.first.column < merged.last.column
        ],
    }
    notes: list[ReadingNote] = []
    for axis, ranges in ranges_by_axis.items():
        if ranges:
            first, last = ranges[0]
            example = f"{format_cell_address(first)}:{format_cell_address(last)}"
            notes.append(MergedCells(source_name=source_name, axis=axis, example_range=example))
    return notes
