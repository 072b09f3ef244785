"""Location of the header and the data rows among titles, label rows and footnotes.

The functions here work on rows of text, from a delimited file or from a worksheet.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, islice

from r2flow.config.schema import ReadOptions
from r2flow.readers.missing_tokens import ALL_MISSING_TOKENS
from r2flow.records.notes.reading import ReadingNote, SkippedRowRole, SkippedRows
from r2flow.utils.errors import InputError

# A row's number, as an editor or a spreadsheet displays it, and its cells. This is a plain tuple
# because one is created for every row of a file.
NumberedRow = tuple[int, list[str]]

SAMPLE_ROW_COUNT = 200  # leading rows from which the structure of a file is inferred
NUMERIC_SAMPLE_ROW_COUNT = 30  # rows from which a column is judged to be numeric
MAX_LABEL_ROW_COUNT = 3  # rows of questions or units below the header
MAX_QUOTED_LENGTH = 40  # characters of a cell that a message quotes

NUMBER_REGEX = re.compile(r"\s*[-+]?[\d.,]*\d([eE][-+]?\d+)?\s*")
# An empty cell, or part of a horizontal rule below the header.
HORIZONTAL_RULE_REGEX = re.compile(r"[-–—=:]*")
# A censored or approximate number, or one with a unit: <0.1, about 3, 5 kg.
QUALIFIED_NUMBER_REGEX = re.compile(
    r"(?i)([<>≤≥~]=?|about|ca\.?|approx\.?)? ?[-+]?[.,]?\d\S*( \S+)?|<.*"
)
QUALTRICS_METADATA_PREFIX = '{"ImportId"'  # starts the cells of the last label row


def locate_table(
    source_name: str,
    rows: Iterator[NumberedRow],
    read_options: ReadOptions,
    notes: list[ReadingNote],
) -> tuple[list[str], Iterator[NumberedRow]]:
    """Find the header and the data rows among `rows`.

    Parameters
    ----------
    source_name
        The name of the source in messages.
    rows
        All rows of the source.
    read_options
        The config's options. Their missing codes distinguish a data row from a row of labels.
    notes
        The list to which notes on skipped rows are appended. The note on footnotes is appended
        only when the returned iterator is exhausted.

    Returns
    -------
    header : list of str
        The column names.
    data_rows : iterator of NumberedRow
        The data rows, each with as many cells as `header`.
    """
    nonblank_rows = (row for row in rows if any(map(str.strip, row[1])))
    leading_rows = list(islice(nonblank_rows, SAMPLE_ROW_COUNT))
    if not leading_rows:
        raise InputError(f"{source_name} is empty.")
    header_index = _find_header_index([cells for _, cells in leading_rows])
    _, header = leading_rows[header_index]
    if all(map(NUMBER_REGEX.fullmatch, header)):
        raise InputError(f"{source_name} has no header: its first row holds only numbers.")

    leading_rows = leading_rows[header_index + 1 :]
    sample_rows = [cells for _, cells in leading_rows]
    header = _align_header(header, sample_rows)
    label_row_count = _count_label_rows(sample_rows, len(header), read_options)
    if label_row_count:
        label_rows = leading_rows[:label_row_count]
        notes.append(_build_skipped_rows_note(source_name, label_rows, SkippedRowRole.LABELS))
    remaining_rows = chain(leading_rows[label_row_count:], nonblank_rows)
    return header, _iter_data_rows(source_name, remaining_rows, header, notes)


def count_nonblank_cells(cells: list[str]) -> int:
    """Return how many of `cells` contain more than whitespace."""
    return sum(1 for cell in cells if cell.strip())


def is_mostly_numeric(cells: Iterable[str]) -> bool:
    """Return whether more than half of the non-missing `cells` are numbers."""
    present_cells = [cell for cell in cells if cell.strip().lower() not in ALL_MISSING_TOKENS]
    number_count = sum(1 for cell in present_cells if NUMBER_REGEX.fullmatch(cell))
    return 2 * number_count > len(present_cells)


def find_numeric_columns(rows: list[list[str]]) -> list[int]:
    """Return the indices of the mostly numeric columns of `rows`, which have equal lengths."""
    return [
        index
        for index, cells in enumerate(zip(*rows, strict=True))
        if is_mostly_numeric(cells[:NUMERIC_SAMPLE_ROW_COUNT])
    ]


def _find_mode(counts: list[int]) -> int:
    """Return the most frequent of `counts`. A tie goes to the last, since titles come first."""
    mode, _ = Counter(reversed(counts)).most_common(1)[0]
    return mode


def _find_header_index(rows: list[list[str]]) -> int:
    """Return the index of the header among the first `rows` of a source.

    Titles have fewer cells than the table, so the header is the row with the most nonblank cells
    above the first data row, which is the first full row that contains a number.
    """
    # R writes an empty header for its row names, so the first cell always counts as nonblank.
    nonblank_counts = [1 + count_nonblank_cells(cells[1:]) for cells in rows]
    modal_nonblank_count = _find_mode(nonblank_counts)
    column_count = _find_mode([len(cells) for cells in rows])
    # A row with too many cells is a title that was split at its spaces or commas.
    scores = [
        nonblank_count if len(cells) <= column_count + 1 else 0
        for cells, nonblank_count in zip(rows, nonblank_counts, strict=True)
    ]
    first_data_index = len(rows)
    for index, cells in enumerate(rows):
        if scores[index] >= modal_nonblank_count and any(map(NUMBER_REGEX.fullmatch, cells)):
            first_data_index = index
            break
    best_index = max(
        range(first_data_index),
        key=lambda index: (min(scores[index], column_count), len(rows[index]) == column_count),
        default=0,
    )
    if first_data_index == len(rows) or 2 * scores[best_index] >= modal_nonblank_count:
        return best_index
    return first_data_index  # only titles precede this row, so it is a header with numeric names


def _align_header(header: list[str], sample_rows: list[list[str]]) -> list[str]:
    """Return `header` with one name for each column of the `sample_rows` below it."""
    has_one_more_column = {len(cells) for cells in sample_rows} == {len(header) + 1}
    if has_one_more_column and any(cells[-1] for cells in sample_rows):
        header = ["", *header]  # R's `write.table` writes no header for its row names
    # Trailing separators produce columns with neither a name nor values.
    while not header[-1].strip() and not any(
        count_nonblank_cells(cells[len(header) - 1 :]) for cells in sample_rows
    ):
        header = header[:-1]
    return header


def _count_label_rows(
    sample_rows: list[list[str]], column_count: int, read_options: ReadOptions
) -> int:
    """Return how many of the first `sample_rows` hold questions or units, as survey tools write.

    `sample_rows` follow a header of `column_count` names. A row that contains a missing code from
    `read_options` is a data row.
    """
    for index, cells in enumerate(sample_rows[:MAX_LABEL_ROW_COUNT]):
        if any(cell.startswith(QUALTRICS_METADATA_PREFIX) for cell in cells):
            return index + 1
    if column_count < 2 or len(sample_rows) <= MAX_LABEL_ROW_COUNT:
        return 0
    first_row = sample_rows[0]
    if len(first_row) < column_count or any(map(NUMBER_REGEX.fullmatch, first_row)):
        return 0
    complete_rows = [
        [cell.strip() for cell in cells[:column_count]]
        for cells in sample_rows
        if len(cells) >= column_count
    ]
    data_rows = complete_rows[MAX_LABEL_ROW_COUNT:]
    if not data_rows:
        return 0
    numeric_indices = find_numeric_columns(data_rows)
    value_counts = [Counter(cells) for cells in zip(*data_rows, strict=True)]
    missing_tokens = ALL_MISSING_TOKENS | {
        code.lower() for codes in read_options.missing.values() for code in codes
    }
    for index, cells in enumerate(complete_rows[:MAX_LABEL_ROW_COUNT]):
        if not _is_label_row(cells, numeric_indices, value_counts, missing_tokens):
            return index
    return MAX_LABEL_ROW_COUNT


def _is_label_row(
    cells: list[str],
    numeric_indices: list[int],
    value_counts: list[Counter[str]],
    missing_tokens: set[str],
) -> bool:
    """Return whether a row holds labels or a horizontal rule, and not an observation.

    Parameters
    ----------
    cells
        The stripped cells of the row.
    numeric_indices
        The indices of the columns that are numeric in the data rows.
    value_counts
        The frequency of each value in the data rows, for each column.
    missing_tokens
        The lowercase spellings of a missing value.
    """
    labels = {
        index: cell for index, cell in enumerate(cells) if not HORIZONTAL_RULE_REGEX.fullmatch(cell)
    }
    if not labels:
        return True
    if any(
        NUMBER_REGEX.fullmatch(label)
        or label in value_counts[index]
        or label.lower() in missing_tokens
        for index, label in labels.items()
    ):
        return False
    numeric_column_labels = [labels[index] for index in numeric_indices if index in labels]
    if any(map(QUALIFIED_NUMBER_REGEX.fullmatch, numeric_column_labels)):
        return False
    # Text above a numeric column is evidence of labels, and so is a question mark.
    evidence_count = len(numeric_column_labels)
    if any(label.endswith("?") for label in labels.values()):
        evidence_count += 1
    # In a text column of mostly distinct values, an observation would have a new value too.
    has_high_cardinality_text = any(
        index not in numeric_indices and 2 * len(value_counts[index]) > value_counts[index].total()
        for index in labels
    )
    required_evidence_count = 2 if has_high_cardinality_text else 1
    return evidence_count >= required_evidence_count


def _iter_data_rows(
    source_name: str, rows: Iterable[NumberedRow], header: list[str], notes: list[ReadingNote]
) -> Iterator[NumberedRow]:
    """Yield `rows` at the length of `header`, skipping repetitions of the header and footnotes.

    A note on any footnotes is appended to `notes`. A row of another length raises an `InputError`
    about `source_name`.
    """
    column_count = len(header)
    # Rows whose only content is text in the first cell. They are footnotes if no data row follows.
    pending_rows: list[NumberedRow] = []
    for row_number, cells in rows:
        is_complete = len(cells) == column_count and column_count > 1 and cells[-1] != ""
        if is_complete and not pending_rows and cells != header:  # the fast path
            yield row_number, cells
        elif cells[:column_count] == header:
            continue
        elif _can_be_footnote(cells, column_count):
            pending_rows.append((row_number, cells))
        else:
            for row in (*pending_rows, (row_number, cells)):
                yield _trim_row(source_name, row, column_count)
            pending_rows.clear()
    if pending_rows:
        notes.append(_build_skipped_rows_note(source_name, pending_rows, SkippedRowRole.FOOTNOTES))


def _can_be_footnote(cells: list[str], column_count: int) -> bool:
    """Return whether `cells` have only text in the first of `column_count` columns.

    In a table of one or two columns, a row that has all its cells is an observation nonetheless.
    """
    if column_count <= 2 and len(cells) >= column_count:
        return False
    return not any(cells[1:]) and not NUMBER_REGEX.fullmatch(cells[0])


def _trim_row(source_name: str, row: NumberedRow, column_count: int) -> NumberedRow:
    """Return `row` without the blank cells after the first `column_count`.

    Too few cells, or further nonblank ones, raise an `InputError` about `source_name`.
    """
    row_number, cells = row
    if len(cells) < column_count or any(map(str.strip, cells[column_count:])):
        raise InputError(
            f"Row {row_number} of {source_name} has {len(cells)} cells but the header has "
            f"{column_count}, so its values cannot be matched to columns. It starts with "
            f"'{cells[0][:MAX_QUOTED_LENGTH]}'."
        )
    return row_number, cells[:column_count]


def _build_skipped_rows_note(
    source_name: str, rows: list[NumberedRow], role: SkippedRowRole
) -> SkippedRows:
    """Return the note that `rows` of `source_name` are skipped because of their `role`."""
    first_row_number, cells = rows[0]
    last_row_number, _ = rows[-1]
    first_cell = next(filter(str.strip, cells)).strip()[:MAX_QUOTED_LENGTH]
    return SkippedRows(
        source_name=source_name,
        role=role,
        first_row=first_row_number,
        last_row=last_row_number,
        first_cell=first_cell,
    )
