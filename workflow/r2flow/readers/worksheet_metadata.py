"""Worksheet properties that are read from the XML, because python-calamine does not report them.

python-calamine allocates the bounding rectangle of all filled cells, so the functions here also
check the size of that rectangle, and must run before it loads a worksheet. Row and column numbers
start at 1.
"""

import re
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from string import ascii_uppercase
from typing import NamedTuple
from xml.etree.ElementTree import Element, fromstring, iterparse
from zipfile import ZipFile

from r2flow.utils.errors import InputError

# A bounding rectangle is rejected if its area, in cells, exceeds both this bound and this multiple
# of the number of filled cells.
MAX_SPARSE_AREA = 5_000_000
MAX_AREA_PER_FILLED_CELL = 20

XLSX_BUILT_IN_PERCENT_FORMAT_IDS = {"9", "10"}  # 0% and 0.00%
XLSX_COLUMN_LETTERS_REGEX = re.compile(rb' r="([A-Z]+)')
XLSX_ROW_NUMBER_REGEX = re.compile(rb'row [^>]*?\br="(\d+)"')
XLSX_HIDDEN_ROW_NUMBER_REGEX = re.compile(rb'row(?= [^>]*hidden="(?:1|true)")[^>]*?\br="(\d+)"')
# The column letters and the row number of a cell that has a value, an inline string or a formula.
XLSX_FILLED_CELL_REGEX = re.compile(rb' r="([A-Z]+)(\d+)"[^>]*(?<!/)>\s*<(?:\w+:)?(?:v>|is>|f\b)')
# The column letters of a non-empty cell. %b is an alternation of style indices.
XLSX_STYLED_CELL_TEMPLATE = rb'c(?= [^>]*\bs="(?:%b)"[^>]*(?<!/)>)[^>]*?\br="([A-Z]+)'

ODS_TABLE_NAMESPACE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
ODS_VALUE_TYPE_ATTRIBUTE = "{urn:oasis:names:tc:opendocument:xmlns:office:1.0}value-type"


class CellAddress(NamedTuple):
    """The row number and the column number of a cell."""

    row: int
    column: int


class CellRange(NamedTuple):
    """A rectangle of cells, from its top left to its bottom right cell inclusive."""

    first: CellAddress
    last: CellAddress


@dataclass
class WorksheetMetadata:
    """The display properties of a worksheet that affect how its values are read.

    Attributes
    ----------
    hidden_rows
        The numbers of the rows that are hidden or filtered out.
    percent_cell_counts
        The number of cells that have a percent format, by column number.
    merged_ranges
        The ranges of merged cells.
    """

    hidden_rows: set[int] = field(default_factory=set)
    percent_cell_counts: Counter[int] = field(default_factory=Counter)
    merged_ranges: list[CellRange] = field(default_factory=list)


def format_cell_address(address: CellAddress) -> str:
    """Return `address` in A1 notation."""
    letters = ""
    column_number = address.column
    while column_number:
        column_number, letter_index = divmod(column_number - 1, len(ascii_uppercase))
        letters = ascii_uppercase[letter_index] + letters
    return f"{letters}{address.row}"


def read_xlsx_metadata(path: Path, sheet_name: str) -> WorksheetMetadata:
    """Return the hidden rows and the percent formats of `sheet_name` in the workbook `path`.

    Merged ranges are omitted, because python-calamine reports them for this format. The XML is
    searched with regexes, because parsing it takes several times as long as reading the values.
    """
    with ZipFile(path) as archive:
        xml = archive.read(_find_xlsx_sheet_path(archive, sheet_name))
        percent_style_indices = _find_xlsx_percent_styles(archive)
    _check_xlsx_extent(path, xml)
    metadata = WorksheetMetadata(set(map(int, XLSX_HIDDEN_ROW_NUMBER_REGEX.findall(xml))))
    if percent_style_indices:
        pattern = XLSX_STYLED_CELL_TEMPLATE % "|".join(map(str, percent_style_indices)).encode()
        for letters, cell_count in Counter(re.findall(pattern, xml)).items():
            metadata.percent_cell_counts[_parse_column_letters(letters)] = cell_count
    return metadata


def read_ods_metadata(path: Path, sheet_name: str) -> WorksheetMetadata:
    """Return the metadata of `sheet_name` in the OpenDocument spreadsheet `path`."""
    metadata = WorksheetMetadata()
    filled_cells: list[CellAddress] = []
    row_number = 1
    is_requested_sheet = False
    with ZipFile(path) as archive, archive.open("content.xml") as content:
        for event, element in iterparse(content, ("start", "end")):
            if event == "start" and element.tag == f"{ODS_TABLE_NAMESPACE}table":
                is_requested_sheet = element.get(f"{ODS_TABLE_NAMESPACE}name") == sheet_name
            elif event == "end" and element.tag == f"{ODS_TABLE_NAMESPACE}table-row":
                if is_requested_sheet:
                    row_count = _get_ods_count(element, "number-rows-repeated")
                    row_numbers = range(row_number, row_number + row_count)
                    filled_cells += _scan_ods_row(element, row_numbers, metadata)
                    row_number += row_count
                element.clear()
    _check_extent(path, filled_cells)
    return metadata


def _get_ods_count(element: Element, attribute_name: str) -> int:
    """Return the repetition or span count `attribute_name` of `element`, which defaults to 1."""
    return int(element.get(ODS_TABLE_NAMESPACE + attribute_name, 1))


def _scan_ods_row(
    row_element: Element, row_numbers: range, metadata: WorksheetMetadata
) -> list[CellAddress]:
    """Add the properties of `row_element`, which is repeated over `row_numbers`, to `metadata`.

    Return the address of the last repetition of each filled cell.
    """
    if row_element.get(f"{ODS_TABLE_NAMESPACE}visibility", "visible") != "visible":
        metadata.hidden_rows.update(row_numbers)
    filled_cells = []
    column_number = 1
    for cell in row_element:
        column_count = _get_ods_count(cell, "number-columns-repeated")
        if value_type := cell.get(ODS_VALUE_TYPE_ATTRIBUTE):
            filled_cells.append(CellAddress(row_numbers.stop - 1, column_number + column_count - 1))
            if value_type == "percentage":
                for repeated_column in range(column_number, column_number + column_count):
                    metadata.percent_cell_counts[repeated_column] += len(row_numbers)
            row_span = _get_ods_count(cell, "number-rows-spanned")
            column_span = _get_ods_count(cell, "number-columns-spanned")
            if row_span != 1 or column_span != 1:
                first = CellAddress(row_numbers.start, column_number)
                last = CellAddress(first.row + row_span - 1, first.column + column_span - 1)
                metadata.merged_ranges.append(CellRange(first, last))
        column_number += column_count
    return filled_cells


def _is_too_sparse(area: int, filled_cell_count: int) -> bool:
    """Return whether a rectangle of `area` cells is too large for its `filled_cell_count`."""
    return area > max(MAX_SPARSE_AREA, MAX_AREA_PER_FILLED_CELL * filled_cell_count)


def _check_extent(path: Path, filled_cells: list[CellAddress]) -> None:
    """Raise an `InputError` about `path` if the rectangle around `filled_cells` is too sparse.

    The message names the cell that is farthest out, relative to the median row and column.
    """
    if not filled_cells:
        return
    row_numbers = [cell.row for cell in filled_cells]
    column_numbers = [cell.column for cell in filled_cells]
    if not _is_too_sparse(max(row_numbers) * max(column_numbers), len(filled_cells)):
        return
    median_row = median(row_numbers)
    median_column = median(column_numbers)
    outlier = max(
        filled_cells, key=lambda cell: cell.row / median_row + cell.column / median_column
    )
    raise InputError(
        f"Cell {format_cell_address(outlier)} of {path.name} is filled, far from the rest of the "
        "table. Clear it, or copy the table to a new sheet."
    )


def _check_xlsx_extent(path: Path, xml: bytes) -> None:
    """Apply `_check_extent` to the worksheet `xml` of `path`.

    The filled cells are listed only if the rectangle around all cells, which includes those that
    have only a format, is too sparse.
    """
    column_letters = set(XLSX_COLUMN_LETTERS_REGEX.findall(xml))
    column_count = max(map(_parse_column_letters, column_letters), default=0)
    row_count = max(map(int, XLSX_ROW_NUMBER_REGEX.findall(xml)), default=0)
    if _is_too_sparse(row_count * column_count, xml.count(b"</c>")):
        filled_cells = [
            CellAddress(int(row_digits), _parse_column_letters(letters))
            for letters, row_digits in XLSX_FILLED_CELL_REGEX.findall(xml)
        ]
        _check_extent(path, filled_cells)


def _parse_column_letters(letters: bytes) -> int:
    """Return the number of the column `letters`, which is 1 for A and 27 for AA."""
    column_number = 0
    for letter in letters:
        column_number = column_number * len(ascii_uppercase) + letter - ord("A") + 1
    return column_number


def _find_xlsx_sheet_path(archive: ZipFile, sheet_name: str) -> str:
    """Return the path inside `archive` of the XML file of the worksheet `sheet_name`."""
    sheets = fromstring(archive.read("xl/workbook.xml")).iterfind(".//{*}sheet")
    attributes = next(sheet.attrib for sheet in sheets if sheet.get("name") == sheet_name)
    relationship_id = next(value for key, value in attributes.items() if key.endswith("}id"))
    relationships = fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    target = next(
        relationship.attrib["Target"]
        for relationship in relationships
        if relationship.get("Id") == relationship_id
    )
    return "xl/" + target.lstrip("/").removeprefix("xl/")


def _find_xlsx_percent_styles(archive: ZipFile) -> list[int]:
    """Return the indices of the cell styles in `archive` that have a percent format."""
    if "xl/styles.xml" not in archive.namelist():
        return []
    stylesheet = fromstring(archive.read("xl/styles.xml"))
    percent_format_ids = XLSX_BUILT_IN_PERCENT_FORMAT_IDS | {
        number_format.attrib["numFmtId"]
        for number_format in stylesheet.iterfind("{*}numFmts/{*}numFmt")
        if _is_percent_format(number_format.attrib["formatCode"])
    }
    return [
        index
        for index, style in enumerate(stylesheet.iterfind("{*}cellXfs/{*}xf"))
        if style.get("numFmtId") in percent_format_ids
    ]


def _is_percent_format(format_code: str) -> bool:
    """Return whether `format_code` multiplies by 100, which a quoted or escaped % does not."""
    return "%" in re.sub(r'"[^"]*"|\\.', "", format_code)
