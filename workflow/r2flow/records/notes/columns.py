"""Notes on the columns that a model excludes or uses as grouping factors."""

from enum import StrEnum
from typing import Annotated, Literal

from pydantic import Field

from r2flow.records.notes.base import NoteRecord
from r2flow.records.notes.reading import ReadingNote


class ExclusionReason(StrEnum):
    """Why a column is not a predictor."""

    DATES = "dates"
    IDENTIFIER = "identifier"
    FREE_TEXT = "free_text"
    NESTED_VALUES = "nested_values"  # lists or records
    CONSTANT = "constant"
    DERIVED_FROM_OUTCOME = "derived_from_outcome"
    DERIVED_MOSTLY_MISSING = "derived_mostly_missing"
    VALIDATION_CLUSTER = "validation_cluster"  # the column is named in `leave_out`


class ExcludedColumn(NoteRecord):
    """A column, or an expression in the formula, is not a predictor."""

    kind: Literal["excluded_column"] = "excluded_column"
    column: str
    reason: ExclusionReason


class MostlyMissingColumn(NoteRecord):
    """A column is not a predictor because more than half of its values are missing."""

    kind: Literal["mostly_missing_column"] = "mostly_missing_column"
    column: str
    missing_count: int
    row_count: int
    # These may explain the count: the most frequent level may be spelt NA.
    reading_notes: tuple[Annotated[ReadingNote, Field(discriminator="kind")], ...]


class ExcludedIdentifier(NoteRecord):
    """An identifier has too few repeated values within `outer_columns` to form groups."""

    kind: Literal["excluded_identifier"] = "excluded_identifier"
    column: str
    outer_columns: tuple[str, ...]


class GroupedIdentifier(NoteRecord):
    """An identifier with repeated values is a grouping factor, nested in `outer_columns`."""

    kind: Literal["grouped_identifier"] = "grouped_identifier"
    column: str
    outer_columns: tuple[str, ...]
    level_count: int


class GroupedOuterColumn(NoteRecord):
    """A column in which an identifier is nested has so many levels that it forms groups."""

    kind: Literal["grouped_outer_column"] = "grouped_outer_column"
    column: str


class RedundantColumns(NoteRecord):
    """Design columns were removed because they are linear combinations of others."""

    kind: Literal["redundant_columns"] = "redundant_columns"
    columns: tuple[str, ...]


class DuplicateColumn(NoteRecord):
    """A design column equals `original_column` up to location and scale."""

    kind: Literal["duplicate_column"] = "duplicate_column"
    column: str
    original_column: str


ColumnNote = (
    ExcludedColumn
    | MostlyMissingColumn
    | ExcludedIdentifier
    | GroupedIdentifier
    | GroupedOuterColumn
    | RedundantColumns
    | DuplicateColumn
)
