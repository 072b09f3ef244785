"""Notes on how a file and the cells of its columns were read."""

from enum import StrEnum
from typing import Literal

from r2flow.records.notes.base import NoteRecord


class NonUnicodeText(NoteRecord):
    """A source has text that is not valid Unicode; `example` is one decoded field."""

    kind: Literal["non_unicode_text"] = "non_unicode_text"
    source_name: str
    encoding: str
    example: str


class SelectedWorksheet(NoteRecord):
    """One of the several worksheets of a workbook was read."""

    kind: Literal["selected_worksheet"] = "selected_worksheet"
    source_name: str
    sheet_name: str
    sheet_count: int


class SkippedRowRole(StrEnum):
    """What rows that are not observations contain."""

    LABELS = "labels"  # labels or units below the header
    FOOTNOTES = "footnotes"


class SkippedRows(NoteRecord):
    """The rows from `first_row` to `last_row`, as an editor numbers them, were not read."""

    kind: Literal["skipped_rows"] = "skipped_rows"
    source_name: str
    role: SkippedRowRole
    first_row: int
    last_row: int
    first_cell: str


class SkippedSummaryRow(NoteRecord):
    """A row holds the sums or means of the rows above it, and was not read."""

    kind: Literal["skipped_summary_row"] = "skipped_summary_row"
    source_name: str
    row: int
    label: str


class HiddenRows(NoteRecord):
    """A worksheet has hidden or filtered rows, which were read like the others."""

    kind: Literal["hidden_rows"] = "hidden_rows"
    source_name: str
    hidden_count: int
    row_count: int
    first_row: int


class MergeAxis(StrEnum):
    """What a merged cell spans."""

    ROWS = "rows"
    COLUMNS = "columns"


class MergedCells(NoteRecord):
    """A worksheet has merged cells, such as `example_range` in A1 notation."""

    kind: Literal["merged_cells"] = "merged_cells"
    source_name: str
    axis: MergeAxis
    example_range: str


class NegativeNotation(NoteRecord):
    """A cell in accounting notation, such as (12), was read as a negative number."""

    kind: Literal["negative_notation"] = "negative_notation"
    column: str
    example: str


class PartiallyLabelledColumn(NoteRecord):
    """A column was read as numbers because only some of its values have labels."""

    kind: Literal["partially_labelled_column"] = "partially_labelled_column"
    column: str
    labels: tuple[tuple[str, str], ...]  # each code and its label, in increasing order


class BinnedColumn(NoteRecord):
    """A column has intervals among its numbers, and was read as a category."""

    kind: Literal["binned_column"] = "binned_column"
    column: str
    levels: tuple[str, ...]


class UnknownLevelOrder(NoteRecord):
    """A file marks a category as ordered without storing the order."""

    kind: Literal["unknown_level_order"] = "unknown_level_order"
    column: str
    levels: tuple[str, ...]


class MergedSpellings(NoteRecord):
    """Several spellings were read as one level."""

    kind: Literal["merged_spellings"] = "merged_spellings"
    column: str
    spellings: tuple[tuple[str, str], ...]  # each spelling and its level


class AmbiguousMissingValue(NoteRecord):
    """Words such as NA were read as missing in `row_count` rows, but may be levels."""

    kind: Literal["ambiguous_missing_value"] = "ambiguous_missing_value"
    column: str
    spellings: tuple[str, ...]
    row_count: int
    levels: tuple[str, ...]


ReadingNote = (
    NonUnicodeText
    | SelectedWorksheet
    | SkippedRows
    | SkippedSummaryRow
    | HiddenRows
    | MergedCells
    | NegativeNotation
    | PartiallyLabelledColumn
    | BinnedColumn
    | UnknownLevelOrder
    | MergedSpellings
    | AmbiguousMissingValue
)
