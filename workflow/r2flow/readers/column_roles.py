"""Detection of the columns that `.` in a formula excludes, such as identifiers, dates and text.

The thresholds are heuristic. docs/tables.md describes them for users.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from r2flow.readers.cells import NestedColumnError
from r2flow.readers.column_parsing import ColumnOptions, split_missing_values
from r2flow.readers.dates import find_dates
from r2flow.readers.identifier_names import is_identifier_name
from r2flow.readers.raw_table import RawColumn
from r2flow.readers.table import Table
from r2flow.records.notes.columns import ExcludedColumn, ExclusionReason, MostlyMissingColumn
from r2flow.records.notes.reading import ReadingNote
from r2flow.utils.errors import InputError

FREE_TEXT_HEADER_REGEX = re.compile(
    r"(?i)(.*[\W_])?((first|last|sur|full|user)?name|comment|note|remark|description|text|feedback"
    r"|e-?mail|address|phone)s?([\W_]*\d+)?"
)
PERSON_HEADER_REGEX = re.compile(r"(?i)(.*[\W_])?(name|subject|patient|participant)")
DATE_HEADER_REGEX = re.compile(
    r"(?i:day|date[\W_].*|(.*[\W_])?(?<!to.)(date|datum|dob|timestamp))|.*[a-z]Date"
)
NUMERIC_DATE_RANGES = (
    (10_000, 60_000),  # a spreadsheet's serial days
    (19000101, 21001231),  # yyyymmdd
    (5e8, 3e9),  # Unix time in seconds
    (5e11, 3e12),  # Unix time in milliseconds
)
# A number with an optional comparison, sign or currency before it, and a short text after it.
MEASUREMENT_PATTERN = r"[<>≤≥~(]? ?[-+−$€£¥]? ?[.,]?\d.{0,20}"
SERIAL_NUMBER_PATTERN = r"[A-Za-z]{0,4}[-_]?\d+[A-Z]?"

# With fewer values than this, a predictor can differ in every row by chance.
MIN_IDENTIFIER_COUNT = 5
# Text that has repeats is free text only if it has at least this many distinct values.
MIN_FREE_TEXT_VALUE_COUNT = 10
# A few rows of a categorical can all differ, so a smaller subset of rows is not tested by itself.
MIN_SUBSET_ROW_COUNT = 2 * MIN_FREE_TEXT_VALUE_COUNT
# Distinct values per row above which text is free text. The lower bound applies to values of
# several words, and under a header that matches `FREE_TEXT_HEADER_REGEX`.
MAX_DISTINCT_RATIO = 0.75
MAX_PHRASE_DISTINCT_RATIO = 0.5
# Text is also free text if more than this fraction of its values occur once, and its header
# suggests it or its median word count exceeds `MAX_LEVEL_WORD_COUNT`.
MAX_SINGLETON_FRACTION = 0.75
MAX_LEVEL_WORD_COUNT = 2
# With fewer non-numeric values, by count or by fraction, an unparsable column is taken for a
# numeric predictor with invalid cells. It is not excluded, so that its error is reported.
MIN_TEXT_VALUE_COUNT = 5
MIN_TEXT_VALUE_FRACTION = 1 / 3

WORD_COUNT_SAMPLE_SIZE = 1000  # distinct values from which the median word count is computed
FRACTION_SAMPLE_ROW_COUNT = 100  # rows that are searched for a fraction before the full column

ExclusionNote = ExcludedColumn | MostlyMissingColumn


class RowSelection(NamedTuple):
    """The rows on which a column is classified.

    Attributes
    ----------
    unique_rows
        The positional indexer that drops duplicate rows: a mask of shape (row_count,), or a full
        slice, which avoids copying a column.
    is_used
        The mask of the rows that the model uses, of shape (unique_row_count,).
    """

    unique_rows: np.ndarray | slice
    is_used: np.ndarray


def find_exclusion_note(
    table: Table, name: str, row_mask: pd.Series, duplicate_indices: Sequence[int] = ()
) -> ExclusionNote | None:
    """Return a note on why `.` excludes a column, or None if the column is a predictor.

    Parameters
    ----------
    table
        The table that contains the column.
    name
        The column's header. If several columns have it, all must be excluded.
    row_mask
        The mask of the rows that the model uses, of shape (row_count,).
    duplicate_indices
        The positions of duplicate rows. They are ignored, because they would repeat identifiers.
    """
    selection = _select_rows(row_mask, duplicate_indices)
    try:
        column = table.get_column(name)
    except InputError:
        notes = [
            _classify_unparsable_column(name, raw_column, table.get_column_options(name), selection)
            for raw_column in table.get_raw_columns(name)
        ]
        return notes[0] if all(notes) else None
    unique_rows, is_used = selection
    if note := _build_missing_note(name, column.values.iloc[unique_rows], is_used, column.notes):
        return note
    # Identifiers that are too long for a float are compared as text.
    values = table.get_comparable_values(name) if is_identifier_name(name) else column.values
    reason = _classify_parsed_values(values.iloc[unique_rows], is_used)
    return ExcludedColumn(column=name, reason=reason) if reason else None


def is_row_identifier(table: Table, name: str) -> bool:
    """Return whether the column `name` of `table` identifies rows.

    It does if its header says so, or if it holds row numbers, serial numbers or names.
    """
    note = find_exclusion_note(table, name, pd.Series(True, table.row_numbers))
    if is_identifier_name(name) or PERSON_HEADER_REGEX.fullmatch(name):
        return True
    if not isinstance(note, ExcludedColumn):
        return False
    if note.reason is ExclusionReason.FREE_TEXT:
        return not FREE_TEXT_HEADER_REGEX.fullmatch(name)
    return note.reason is ExclusionReason.IDENTIFIER


def _select_rows(row_mask: pd.Series, duplicate_indices: Sequence[int]) -> RowSelection:
    """Return the selection that drops the positions `duplicate_indices` from `row_mask`."""
    is_used = row_mask.to_numpy(bool)
    if not duplicate_indices:
        return RowSelection(slice(None), is_used)
    is_unique = np.ones(len(row_mask), bool)
    is_unique[list(duplicate_indices)] = False
    return RowSelection(is_unique, is_used[is_unique])


def _build_missing_note(
    name: str, values: pd.Series, is_used: np.ndarray, reading_notes: Sequence[ReadingNote] = ()
) -> MostlyMissingColumn | None:
    """Return a note if more than half of the `values` in the mask `is_used` are missing.

    The note carries the column's `name` and its `reading_notes`, which may explain the cause.
    """
    missing_count = int(np.count_nonzero(values.isna().to_numpy() & is_used))
    row_count = int(np.count_nonzero(is_used))
    if 2 * missing_count <= row_count:
        return None
    return MostlyMissingColumn(
        column=name,
        missing_count=missing_count,
        row_count=row_count,
        reading_notes=tuple(reading_notes),
    )


def _classify_parsed_values(values: pd.Series, is_used: np.ndarray) -> ExclusionReason | None:
    """Return the reason to exclude the parsed `values`, or None. `is_used` masks the used rows."""
    if values.dtype == float:
        if _is_numeric_date(values):
            return ExclusionReason.DATES
        return ExclusionReason.IDENTIFIER if _is_numeric_identifier(values) else None
    if values.dtype == "category" and values.cat.ordered:
        return None
    return _classify_text(values, is_used)


def _classify_unparsable_column(
    name: str, raw_column: RawColumn, options: ColumnOptions, selection: RowSelection
) -> ExclusionNote | None:
    """Return a note if the column `name`, which cannot be parsed, is evidently not a predictor.

    The decision uses the rows of `raw_column` in `selection`, and the config's `options`.
    """
    try:
        present_values = split_missing_values(raw_column, options).present
    except NestedColumnError:
        return ExcludedColumn(column=name, reason=ExclusionReason.NESTED_VALUES)
    row_text = present_values.expand_to_rows(present_values.text).iloc[selection.unique_rows]
    if note := _build_missing_note(name, row_text, selection.is_used):
        return note
    if options.levels is not None or raw_column.value_labels:
        return None
    header = str(raw_column.cells.name)
    reason = _classify_unparsable_text(header, present_values.text, row_text, selection.is_used)
    return ExcludedColumn(column=name, reason=reason) if reason else None


def _classify_unparsable_text(
    header: str, distinct_text: pd.Series, row_text: pd.Series, is_used: np.ndarray
) -> ExclusionReason | None:
    """Return the reason to exclude an unparsable column, or None.

    Parameters
    ----------
    header
        The column's header.
    distinct_text
        Its distinct values, of shape (value_count,).
    row_text, is_used
        Its value in each row and the mask of the used rows, both of shape (unique_row_count,).
    """
    if not find_dates(distinct_text).empty:
        return ExclusionReason.DATES
    is_text = ~distinct_text.str.fullmatch(MEASUREMENT_PATTERN)
    text_count = is_text.sum()
    are_serial_numbers = distinct_text.str.fullmatch(SERIAL_NUMBER_PATTERN).all() and text_count > 1
    if (are_serial_numbers or is_identifier_name(header)) and _classify_text(row_text, is_used):
        return ExclusionReason.IDENTIFIER
    if FREE_TEXT_HEADER_REGEX.fullmatch(header) and text_count > 1:
        return ExclusionReason.FREE_TEXT
    if text_count < MIN_TEXT_VALUE_COUNT or is_text.mean() < MIN_TEXT_VALUE_FRACTION:
        return None
    return _classify_text(row_text, is_used)


def _classify_text(values: pd.Series, is_used: np.ndarray) -> ExclusionReason | None:
    """Return the reason to exclude the text `values`, judged on all rows and then on `is_used`."""
    reason = _classify_by_cardinality(values)
    if reason is None and not is_used.all() and is_used.sum() >= MIN_SUBSET_ROW_COUNT:
        return _classify_by_cardinality(values[is_used])
    return reason


def _classify_by_cardinality(values: pd.Series) -> ExclusionReason | None:
    """Return the reason to exclude the text `values` if too many are distinct, or else None."""
    row_counts = values.value_counts()
    row_counts = row_counts.loc[row_counts > 0]  # a categorical also counts its unused levels
    value_count = len(row_counts)
    row_count = row_counts.sum()
    if value_count == row_count and value_count >= MIN_IDENTIFIER_COUNT:
        are_phrases = _compute_median_word_count(row_counts.index) > 1
        return ExclusionReason.FREE_TEXT if are_phrases else ExclusionReason.IDENTIFIER
    if value_count < MIN_FREE_TEXT_VALUE_COUNT:
        return None
    word_count = _compute_median_word_count(row_counts.index)
    has_text_header = bool(FREE_TEXT_HEADER_REGEX.fullmatch(str(values.name)))
    are_phrases = has_text_header or word_count > 1
    if value_count / row_count > (MAX_PHRASE_DISTINCT_RATIO if are_phrases else MAX_DISTINCT_RATIO):
        return ExclusionReason.FREE_TEXT
    # Comments often consist of one frequent response and many that occur once.
    are_mostly_singletons = (row_counts == 1).mean() > MAX_SINGLETON_FRACTION
    if are_mostly_singletons and (has_text_header or word_count > MAX_LEVEL_WORD_COUNT):
        return ExclusionReason.FREE_TEXT
    return None


def _compute_median_word_count(distinct_text: pd.Index) -> float:
    """Return the median number of words in the first values of `distinct_text`."""
    return float(np.median([len(text.split()) for text in distinct_text[:WORD_COUNT_SAMPLE_SIZE]]))


def _is_numeric_date(values: pd.Series) -> bool:
    """Return whether the numeric `values` have a date's header and lie in a range of dates."""
    if not DATE_HEADER_REGEX.fullmatch(str(values.name)):
        return False
    return any(
        lower <= values.min() and values.max() <= upper for lower, upper in NUMERIC_DATE_RANGES
    )


def _is_numeric_identifier(values: pd.Series) -> bool:
    """Return whether the numeric `values` are distinct integers that identify the rows.

    They must be consecutive from 0 or 1, in any order, or have the header of an identifier.
    """
    first_values = values.to_numpy()[:FRACTION_SAMPLE_ROW_COUNT]
    if (first_values > np.floor(first_values)).any():
        return False
    numbers = values.dropna()
    if len(numbers) < MIN_IDENTIFIER_COUNT or not (numbers % 1 == 0).all() or not numbers.is_unique:
        return False
    are_row_numbers = numbers.min() in (0, 1) and numbers.max() - numbers.min() == len(numbers) - 1
    return are_row_numbers or is_identifier_name(str(values.name))
