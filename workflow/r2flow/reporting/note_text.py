"""The sentences for the notes on a table and its model.

The stages import this module, so it imports no other part of the report.
"""

from collections.abc import Iterable
from typing import assert_never

from r2flow.records.notes import columns, model, reading
from r2flow.records.notes.base import StoredText
from r2flow.records.notes.unions import DataNote

MAX_LISTED_ITEMS = 5  # labels, spellings or columns that one sentence names
MAX_LISTED_LEVELS = 10  # in a suggested value of the key `levels`
MAX_LISTED_ORDERED_LEVELS = 30  # more, because the user must reorder the complete list


def format_note(note: DataNote) -> str:
    """Return the full sentences that state `note`."""
    if isinstance(note, reading.ReadingNote):
        return _format_reading_note(note)
    if isinstance(note, columns.ColumnNote):
        return _format_column_note(note)
    if isinstance(note, model.ModelNote):
        return _format_model_note(note)
    if isinstance(note, StoredText):
        return note.text
    assert_never(note)


def _format_reading_note(note: reading.ReadingNote) -> str:
    """Return the sentences for a `note` on how a file or a column was read."""
    match note:
        case reading.NonUnicodeText():
            return (
                f"{note.source_name} is read in the encoding {note.encoding}, which gives text "
                f"such as '{note.example}'. If that is garbled, set `encoding`."
            )
        case reading.SelectedWorksheet():
            return (
                f"Read {note.source_name} (sheet '{note.sheet_name}' of {note.sheet_count}; set "
                "`sheet` for another)."
            )
        case reading.SkippedRows():
            return _format_skipped_rows(note)
        case reading.SkippedSummaryRow():
            return (
                f"Row {note.row} of {note.source_name} ('{note.label}') sums up the rows above "
                "it, so it is left out."
            )
        case reading.HiddenRows():
            return (
                f"{note.hidden_count:,} of the {note.row_count:,} rows of {note.source_name} are "
                f"hidden or filtered out (the first is row {note.first_row}). They are used like "
                "the others; to leave them out, delete them or use `where`."
            )
        case reading.MergedCells():
            return _format_merged_cells(note)
        case reading.NegativeNotation():
            return f"In '{note.column}', '{note.example}' is read as a negative number."
        case reading.PartiallyLabelledColumn():
            labels = (f"{code} ('{label}')" for code, label in note.labels[:MAX_LISTED_ITEMS])
            return (
                f"'{note.column}' is read as numbers, since only some of its values have labels: "
                f"{', '.join(labels)}."
            )
        case reading.BinnedColumn():
            return (
                f"'{note.column}' has intervals among its numbers, so it is read as a category: "
                f"{', '.join(note.levels)}."
            )
        case reading.UnknownLevelOrder():
            levels = ", ".join(note.levels[:MAX_LISTED_ORDERED_LEVELS])
            return (
                f"'{note.column}' is an ordered category, but Parquet stores the order only for "
                "levels that are text. List them in their order, as in "
                f"`levels: {{{note.column}: [{levels}]}}`. Until then, they are in increasing "
                "order."
            )
        case reading.MergedSpellings():
            return _format_merged_spellings(note)
        case reading.AmbiguousMissingValue():
            return _format_ambiguous_missing_value(note)
        case _:
            assert_never(note)


def _format_skipped_rows(note: reading.SkippedRows) -> str:
    """Return the sentence that names the skipped rows of `note` and quotes their first cell."""
    match note.role:
        case reading.SkippedRowRole.LABELS:
            role = "labels or units below the header"
        case reading.SkippedRowRole.FOOTNOTES:
            role = "footnotes"
        case _:
            assert_never(note.role)
    if note.first_row == note.last_row:
        subject = f"Row {note.first_row} of {note.source_name} is"
    else:
        subject = f"Rows {note.first_row} to {note.last_row} of {note.source_name} are"
    return f"{subject} left out as {role}: '{note.first_cell}'."


def _format_merged_cells(note: reading.MergedCells) -> str:
    """Return the sentences that say how the merged cells of `note` are read."""
    match note.axis:
        case reading.MergeAxis.ROWS:
            extent = "rows: its value holds for each of them"
        case reading.MergeAxis.COLUMNS:
            extent = "columns: its value is read in the first only"
        case _:
            assert_never(note.axis)
    return f"{note.source_name} has merged cells. One such as {note.example_range} spans {extent}."


def _format_merged_spellings(note: reading.MergedSpellings) -> str:
    """Return the sentence that lists the first merged spellings of `note`."""
    items = [f"'{spelling}' as '{level}'" for spelling, level in note.spellings[:MAX_LISTED_ITEMS]]
    if len(note.spellings) > MAX_LISTED_ITEMS:
        items.append(f"and {len(note.spellings) - MAX_LISTED_ITEMS} more")
    return f"In '{note.column}', spellings of one level are merged: {', '.join(items)}."


def _format_ambiguous_missing_value(note: reading.AmbiguousMissingValue) -> str:
    """Return the sentences that show how to keep the spellings of `note`, such as NA, as levels."""
    levels = list(note.levels[:MAX_LISTED_LEVELS])
    if len(note.levels) > MAX_LISTED_LEVELS:
        levels.append("…")
    levels.extend(note.spellings)
    return (
        f"In '{note.column}', {_join_quoted(note.spellings)} is read as missing, in "
        f"{note.row_count:,} of the rows. If it is a level, keep it with "
        f"`levels: {{{note.column}: [{', '.join(levels)}]}}`."
    )


def _format_column_note(note: columns.ColumnNote) -> str:
    """Return the sentences for a `note` on a column's role in the model."""
    match note:
        case columns.ExcludedColumn():
            return f"'{note.column}' {_format_exclusion_reason(note.reason)}."
        case columns.MostlyMissingColumn():
            return _format_mostly_missing_column(note)
        case columns.ExcludedIdentifier():
            scope = f" within {_join_quoted(note.outer_columns)}" if note.outer_columns else ""
            return f"'{note.column}' identifies rows{scope}, so it is left out."
        case columns.GroupedIdentifier():
            return _format_grouped_identifier(note)
        case columns.GroupedOuterColumn():
            return (
                f"'{note.column}' has many levels, so it is taken as a group, (1 | {note.column})."
            )
        case columns.RedundantColumns():
            names = _join_truncated(note.columns[:MAX_LISTED_ITEMS], len(note.columns))
            return (
                "Left out, as the rows used cannot tell them from other columns (a combination of "
                f"levels without rows does that): {names}."
            )
        case columns.DuplicateColumn():
            return (
                f"'{note.column}' duplicates '{note.original_column}': the data cannot tell their "
                "coefficients apart, and the selection needs only one."
            )
        case _:
            assert_never(note)


def _format_exclusion_reason(reason: columns.ExclusionReason) -> str:
    """State `reason` as the predicate of a sentence whose subject is the excluded column."""
    match reason:
        case columns.ExclusionReason.DATES:
            return "holds dates or times, so it is left out"
        case columns.ExclusionReason.IDENTIFIER:
            return "identifies rows, so it is left out"
        case columns.ExclusionReason.FREE_TEXT:
            return "holds names or free text, so it is left out"
        case columns.ExclusionReason.NESTED_VALUES:
            return "holds lists or records, so it is left out"
        case columns.ExclusionReason.CONSTANT:
            return "is constant in the rows used, so it is left out"
        case columns.ExclusionReason.DERIVED_FROM_OUTCOME:
            return "is derived from the outcome, so it is not a predictor"
        case columns.ExclusionReason.DERIVED_MOSTLY_MISSING:
            return "is more than half empty, so it is not a predictor"
        case columns.ExclusionReason.VALIDATION_CLUSTER:
            return "says which rows are left out together, so it is not a predictor"
        case _:
            assert_never(reason)


def _format_mostly_missing_column(note: columns.MostlyMissingColumn) -> str:
    """Return the sentence on the missing values in `note`, followed by its reading notes."""
    if note.missing_count == note.row_count:
        extent = "empty"
    else:
        extent = f"more than half empty ({note.missing_count:,} of {note.row_count:,} rows)"
    sentence = f"'{note.column}' is {extent}, so it is left out."
    return " ".join([sentence, *map(_format_reading_note, note.reading_notes)])


def _format_grouped_identifier(note: columns.GroupedIdentifier) -> str:
    """Return the sentences that give the group term of `note` and its alternative."""
    factor = ":".join([*note.outer_columns, note.column])
    group = f"a group, (1 | {factor}), with {note.level_count:,} levels"
    if note.outer_columns:
        return (
            f"'{note.column}' restarts within {_join_quoted(note.outer_columns)}, so it is taken "
            f"as {group}. If equal values are one unit throughout, add (1 | {note.column}) to the "
            "formula."
        )
    return (
        f"'{note.column}' has repeated values, so it is taken as {group}. To leave it out, add "
        f"- {note.column} to the formula."
    )


def _format_model_note(note: model.ModelNote) -> str:
    """Return the sentences for a `note` on a formula or a value that may be unintended."""
    match note:
        case model.IneffectiveRemoval():
            return (
                f"'- {note.term}' removes no term from the formula. For a difference or a "
                "negative, write it inside I(…)."
            )
        case model.NumericNesting():
            return (
                f"In a formula, {note.label} nests one term in another. For a ratio, write "
                f"I({note.expression})."
            )
        case model.IgnoredNesting():
            outer = ":".join(note.outer_columns)
            return (
                f"'{note.column}' restarts within '{outer}'. As written, rows with the same "
                f"'{note.column}' are one group across '{outer}'. If they are different units, "
                f"write {outer}:{note.column} instead of {note.column} in the group term or in "
                "`leave_out`."
            )
        case model.LogOffsetOnIdentityLink():
            return (
                f"{note.offset} is added to '{note.response}' itself, which is right only if that "
                "is a logarithm too. If it is not, set `family: lognormal`."
            )
        case model.CategoricalCluster():
            return (
                f"'{note.column}' is fitted as a category. {_format_group_advice(note)} to "
                "predict new ones."
            )
        case model.NumericCluster():
            return (
                f"'{note.column}' is fitted as a number, but behaves like a cluster: rows that "
                f"share a value are alike. {_format_group_advice(note)}; until then the intervals "
                "are too narrow, and LOO-R² does not hold for new groups."
            )
        case model.Outlier():
            noun = "row" if note.row_count == 1 else "rows"
            rows = _join_truncated(map(str, note.first_rows), note.row_count)
            return (
                f"'{note.column}' holds {note.value:.15g} in {noun} {rows}, far from its other "
                "values. If that is a code for a missing value, list it under `missing`; if it is "
                "a typo, correct it."
            )
        case _:
            assert_never(note)


def _format_group_advice(note: model.CategoricalCluster | model.NumericCluster) -> str:
    """Return the clause that recommends a group term for the column of `note`."""
    return f"If its {note.level_count:,} values name groups, add (1 | {note.column}) to the formula"


def _join_quoted(words: Iterable[str]) -> str:
    """Quote each of `words`, and join them with "and"."""
    return " and ".join(f"'{word}'" for word in words)


def _join_truncated(first_items: Iterable[str], total_count: int) -> str:
    """Join `first_items` with commas, and say how many more of `total_count` there are."""
    items = list(first_items)
    text = ", ".join(items)
    if total_count > len(items):
        text += f" and {total_count - len(items):,} more"
    return text
