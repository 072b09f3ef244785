"""Tests of workbooks: merged cells, hidden rows, percent formats and distant cells."""

import subprocess
import sys
from zipfile import ZipFile

import pytest
from openpyxl import Workbook

from r2flow.reporting.note_text import format_note
from tests.readers.helpers import get_values, open_source

# Prints the notes or the error for the file in its first argument, within 2 GiB of memory.
MEMORY_LIMITED_SCRIPT = """
import resource, sys
resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))
from r2flow.config.schema import ReadOptions
from r2flow.readers.table import open_table
from r2flow.utils.errors import InputError
from r2flow.reporting.note_text import format_note
try:
    print(*map(format_note, open_table([sys.argv[1]], ReadOptions()).notes))
except InputError as error:
    print(error)
"""


@pytest.fixture
def worksheet():
    """An unsaved worksheet with a header and six data rows in A1:C7."""
    worksheet = Workbook().active
    worksheet.append(["soil", "x", "y"])
    for index, soil in enumerate(["clay"] * 3 + ["sand"] * 3):
        worksheet.append([soil, index + 0.125, index**2])
    return worksheet


def save_workbook(worksheet, directory):
    """Save the workbook of `worksheet` as t.xlsx in `directory`, and return the path."""
    path = directory / "t.xlsx"
    worksheet.parent.save(path)
    return path


def format_ods_cell(value, extra_attributes=""):
    """Return the XML of a cell with `extra_attributes`. A numeric `value` is a percentage."""
    if isinstance(value, str):
        value_attributes = 'office:value-type="string"'
    else:
        value_attributes = f'office:value-type="percentage" office:value="{value}"'
    return (
        f"<table:table-cell {value_attributes} {extra_attributes}>"
        f"<text:p>{value}</text:p></table:table-cell>"
    )


def format_ods_row(cells, attributes=""):
    """Return the XML of a row with `attributes` that contains the XML strings `cells`."""
    return f"<table:table-row {attributes}>{''.join(cells)}</table:table-row>"


def write_ods_file(path, rows):
    """Write a minimal OpenDocument spreadsheet to `path`, with the XML strings `rows`."""
    namespaces = " ".join(
        f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"'
        for name in ("office", "table", "text")
    )
    with ZipFile(path, "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr(
            "content.xml",
            f"<office:document-content {namespaces}><office:body><office:spreadsheet>"
            f'<table:table table:name="s">{"".join(rows)}</table:table>'
            "</office:spreadsheet></office:body></office:document-content>",
        )


def test_cell_merged_over_rows_fills_each_row(worksheet, tmp_path):
    worksheet.insert_rows(1)
    worksheet["A1"] = "A title"
    worksheet["A10"] = "A footnote"
    for cell_range in ("A1:C1", "A3:A5", "A6:A8", "C4:C5", "A10:C10"):
        worksheet.merge_cells(cell_range)
    table = open_source(save_workbook(worksheet, tmp_path))
    assert get_values(table, "soil") == ["clay"] * 3 + ["sand"] * 3
    assert get_values(table, "y") == [0, 1, 1, 9, 16, 25]
    assert [note.example_range for note in table.notes[1:]] == ["A3:A5"]


def test_cell_merged_over_columns_produces_note(worksheet, tmp_path):
    worksheet.merge_cells("B3:C3")
    table = open_source(save_workbook(worksheet, tmp_path))
    assert get_values(table, "y")[:3] == [0, None, 4]
    assert "B3:C3 spans columns" in format_note(table.notes[0])


def test_hidden_rows_are_read_and_produce_note(worksheet, tmp_path):
    worksheet.parent.create_sheet("empty", 0)
    for row_number in (3, 5, 40):
        worksheet.row_dimensions[row_number].hidden = True
    table = open_source(save_workbook(worksheet, tmp_path))
    assert len(table.row_numbers) == 6
    expected_text = "2 of the 6 rows of t.xlsx are hidden or filtered out (the first is row 3)"
    assert expected_text in format_note(table.notes[1])


def test_stored_numbers_keep_precision_among_text_cells(worksheet, tmp_path):
    worksheet["B3"] = "1,5"
    worksheet["B4"] = "n/a"
    worksheet["B5"] = "#DIV/0!"
    worksheet["B6"] = 1 / 3
    table = open_source(save_workbook(worksheet, tmp_path))
    assert get_values(table, "x") == [0.125, 1.5, None, None, 1 / 3, 5.125]


def test_ods_file_reports_merges_percent_formats_and_hidden_rows(tmp_path):
    merged_cell = format_ods_cell("clay", 'table:number-rows-spanned="2"')
    covered_cell = "<table:covered-table-cell/>"
    rows = [
        format_ods_row([format_ods_cell("soil"), format_ods_cell("x")]),
        format_ods_row([merged_cell, format_ods_cell(0.1)]),
        format_ods_row([covered_cell, format_ods_cell(0.2)], 'table:visibility="filter"'),
    ]
    write_ods_file(tmp_path / "t.ods", rows)
    table = open_source(tmp_path / "t.ods")
    assert get_values(table, "soil") == ["clay", "clay"]
    assert table.get_column("x").format.unit == "percent cells"
    assert "1 of the 2 rows of t.ods are hidden" in format_note(table.notes[0])


@pytest.mark.skipif(sys.platform != "linux", reason="needs an enforced RLIMIT_DATA")
@pytest.mark.parametrize(
    ("address", "expected_message"),
    [("XFD1000000", "Cell XFD1000000 of t.xlsx"), ("A1000000", "Row 1000000 of t.xlsx")],
)
def test_distant_cell_is_reported_within_memory_limit(
    worksheet, tmp_path, address, expected_message
):
    worksheet[address] = "x"
    command = [sys.executable, "-c", MEMORY_LIMITED_SCRIPT, save_workbook(worksheet, tmp_path)]
    process = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert expected_message in process.stdout


def test_empty_columns_without_header_are_dropped(worksheet, tmp_path):
    worksheet["XFD4"] = "check this"
    path = save_workbook(worksheet, tmp_path).rename(tmp_path / "misnamed.xls")
    assert open_source(path).column_names == ["soil", "x", "y", "(column 16384)"]


def test_distant_cell_without_value_is_ignored(worksheet, tmp_path):
    worksheet["XFD1000000"].number_format = "0%"
    table = open_source(save_workbook(worksheet, tmp_path))
    assert list(table.row_numbers) == [2, 3, 4, 5, 6, 7]
