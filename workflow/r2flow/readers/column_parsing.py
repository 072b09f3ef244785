"""Parsing of a training column into numbers or a categorical. Ambiguous cells are errors."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import pandas as pd
from pydantic import BaseModel

from r2flow.readers.cells import DistinctValues
from r2flow.readers.intervals import is_binned, sort_intervals
from r2flow.readers.levels import (
    build_ambiguous_missing_notes,
    build_merge_notes,
    check_declared_levels,
    find_respellings,
    is_numeric_text,
    match_levels,
    merge_spellings,
    sort_levels,
)
from r2flow.readers.missing_tokens import DASH_TOKENS, MISSING_TOKENS, NUMERIC_MISSING_TOKENS
from r2flow.readers.numbers import (
    DecimalMarkGetter,
    ParsedNumbers,
    mask_missing_codes,
    parse_formatted_numbers,
    parse_plain_numbers,
)
from r2flow.readers.raw_table import RawColumn, normalize_name
from r2flow.readers.value_labels import (
    build_level_names,
    build_partial_label_notes,
    check_labeled_codes,
    expand_missing_codes,
    is_labeled_category,
)
from r2flow.records.notes.reading import BinnedColumn, ReadingNote, UnknownLevelOrder

# The unit of worksheet cells that display 0.1 as 10%. It is stored in encoder.json.
PERCENT_FORMAT_UNIT = "percent cells"
MAX_LEVELS_IN_MESSAGE = 30


class ColumnFormat(BaseModel):
    """The parsing decisions for a training column, which are reapplied to new rows."""

    # The missing-value codes that the config or the file declares.
    missing_codes: list[str] = []
    # The value label of each code that is not missing.
    value_labels: dict[str, str] = {}
    # The levels in order, or None for a numeric column.
    levels: list[str] | None = None
    # Whether the column is ordinal.
    is_ordered: bool = False
    # The level that each alternative spelling denotes.
    levels_by_spelling: dict[str, str] = {}
    # The decimal mark of a numeric column, or None if it is unknown.
    decimal_mark: str | None = None
    # The field separator of the file that a numeric column came from.
    separator: str = ""
    # The unit of a numeric column: a symbol, a suffix or `PERCENT_FORMAT_UNIT`.
    unit: str = ""


@dataclass
class ParsedColumn:
    """The result of parsing a training column.

    Attributes
    ----------
    values
        Floats or a categorical of strings, of shape (row_count,) and indexed by row number.
    format
        The decisions that are needed to parse new rows in the same way.
    notes
        The notes on how the cells were interpreted.
    """

    values: pd.Series
    format: ColumnFormat
    notes: list[ReadingNote]


@dataclass
class ColumnOptions:
    """The entries for one column under the config keys `missing`, `categorical` and `levels`."""

    missing_codes: list[str] = field(default_factory=list)
    is_categorical: bool = False
    levels: list[str] | None = None


class ValuePartition(NamedTuple):
    """The distinct values of a column, without its empty cells and its declared missing codes.

    Attributes
    ----------
    present
        The values that are not missing.
    inferred_missing
        The values that are missing only because they are tokens such as NA.
    """

    present: DistinctValues
    inferred_missing: DistinctValues


class LevelAssignment(NamedTuple):
    """The levels of a categorical column.

    Attributes
    ----------
    value_levels
        The level of each distinct value, of shape (value_count,).
    level_order
        The levels in order. It may contain duplicates, and levels that no row has.
    is_ordered
        Whether the source of the levels implies that the column is ordinal.
    notes
        The notes on how the levels were determined.
    """

    value_levels: pd.Series
    level_order: list[str]
    is_ordered: bool = False
    notes: Sequence[ReadingNote] = ()


def parse_column(
    raw_column: RawColumn, options: ColumnOptions, get_table_decimal_mark: DecimalMarkGetter
) -> ParsedColumn:
    """Parse `raw_column` as numbers or as a categorical, or raise `InputError` if it is ambiguous.

    Parameters
    ----------
    raw_column
        The cells, with the file's metadata.
    options
        The config's entries for the column.
    get_table_decimal_mark
        The source of the decimal mark, if the column's own cells do not determine it.
    """
    cells = raw_column.cells
    missing_codes = _collect_missing_codes(raw_column, options)
    value_labels = {
        code: label for code, label in raw_column.value_labels.items() if code not in missing_codes
    }
    column_format = ColumnFormat(missing_codes=missing_codes, value_labels=value_labels)
    is_categorical = (
        options.is_categorical or options.levels is not None or _has_categorical_dtype(cells)
    )
    if not is_categorical and not value_labels:
        numbers = parse_plain_numbers(cells)
        if numbers is not None:
            return _build_numeric_column(numbers, raw_column, column_format)

    partition = split_missing_values(raw_column, options)
    present_values = partition.present
    if is_categorical or (value_labels and is_labeled_category(present_values, value_labels)):
        return _build_categorical_column(partition, raw_column, options, column_format)
    if value_labels:
        check_labeled_codes(present_values, value_labels)
        numbers = ParsedNumbers(
            present_values.expand_to_rows(present_values.numbers),
            notes=build_partial_label_notes(present_values, value_labels),
        )
        return _build_numeric_column(numbers, raw_column, column_format)
    if is_binned(present_values):
        column = _build_categorical_column(partition, raw_column, options, column_format)
        levels = tuple(column.values.cat.categories)
        column.notes.append(BinnedColumn(column=str(cells.name), levels=levels))
        return column
    numbers = parse_formatted_numbers(present_values, get_table_decimal_mark)
    if numbers is not None:
        return _build_numeric_column(numbers, raw_column, column_format)
    return _build_categorical_column(partition, raw_column, options, column_format)


def split_missing_values(raw_column: RawColumn, options: ColumnOptions) -> ValuePartition:
    """Partition the distinct values of `raw_column` into present values and missing tokens.

    A token is not missing if it is a level in `options`, a labelled code, or a stored category.
    """
    values = DistinctValues.from_cells(raw_column.cells)
    missing_codes = _collect_missing_codes(raw_column, options)
    values = values.drop_values(values.match_codes(missing_codes) | (values.text == ""))
    tokens = set() if _has_categorical_dtype(raw_column.cells) else _select_missing_tokens(values)
    is_declared_level = values.text.isin([*(options.levels or []), *raw_column.value_labels])
    is_missing = values.match_tokens(tokens) & ~is_declared_level
    return ValuePartition(
        present=values.drop_values(is_missing), inferred_missing=values.drop_values(~is_missing)
    )


def to_categorical(values: pd.Series, level_order: Sequence[str] | None = None) -> pd.Series:
    """Convert `values` to a categorical of strings, which is ordered if `level_order` is given.

    Without `level_order`, numeric codes are sorted by value, and a categorical is returned as is.
    With it, a value that is not listed raises `InputError`.
    """
    if level_order is None and _has_categorical_dtype(values):
        return values
    levels = None if level_order is None else [normalize_name(level) for level in level_order]
    options = ColumnOptions(is_categorical=True, levels=levels)
    return parse_column(RawColumn(values), options, get_table_decimal_mark=lambda: ".").values


def describe_unknown_order(column_name: str, levels: Sequence[str]) -> str:
    """Return the error message that asks for the order of the `levels` of `column_name`."""
    level_list = ", ".join(levels[:MAX_LEVELS_IN_MESSAGE])
    return (
        f"'{column_name}' is an ordered category, but Parquet stores the order only for levels "
        f"that are text. List them in their order, as in `levels: {{{column_name}: "
        f"[{level_list}]}}`."
    )


def _has_categorical_dtype(cells: pd.Series) -> bool:
    """Return whether `cells` is a pandas categorical."""
    return isinstance(cells.dtype, pd.CategoricalDtype)


def _collect_missing_codes(raw_column: RawColumn, options: ColumnOptions) -> list[str]:
    """Return the missing codes that `options` and `raw_column` declare, with their labels."""
    declared_codes = [*options.missing_codes, *raw_column.missing_codes]
    return expand_missing_codes(declared_codes, raw_column.value_labels)


def _select_missing_tokens(values: DistinctValues) -> set[str]:
    """Return the tokens that denote a missing value in a column with the distinct `values`."""
    tokens = set(MISSING_TOKENS)
    if not (values.text == "+").any():  # with "+", a dash is the negative level
        tokens |= DASH_TOKENS
    if is_numeric_text(values.text[~values.match_tokens(tokens | NUMERIC_MISSING_TOKENS)]):
        tokens |= NUMERIC_MISSING_TOKENS
    return tokens


def _build_numeric_column(
    numbers: ParsedNumbers, raw_column: RawColumn, column_format: ColumnFormat
) -> ParsedColumn:
    """Build the result from the `numbers` of `raw_column`, completing `column_format` in place."""
    column_format.decimal_mark = numbers.decimal_mark
    column_format.is_ordered = raw_column.is_ordinal
    if numbers.unit:
        column_format.unit = numbers.unit
    elif raw_column.has_percent_format:
        column_format.unit = PERCENT_FORMAT_UNIT
    values = mask_missing_codes(numbers.values, column_format.missing_codes, raw_column.cells)
    return ParsedColumn(values.rename(raw_column.cells.name), column_format, list(numbers.notes))


def _build_categorical_column(
    partition: ValuePartition,
    raw_column: RawColumn,
    options: ColumnOptions,
    column_format: ColumnFormat,
) -> ParsedColumn:
    """Build the result from the `partition` of `raw_column`, completing `column_format` in place.

    The levels come from the first of these that exists: `options.levels`, the value labels, the
    stored categories, and the cells. Only an ordinal column keeps levels that no row has.
    """
    present_values = partition.present
    if options.levels is not None:
        assignment = _assign_declared_levels(
            present_values, column_format.value_labels, options.levels
        )
    elif column_format.value_labels:
        assignment = _assign_labeled_levels(present_values, column_format.value_labels)
    elif _has_categorical_dtype(raw_column.cells):
        assignment = _assign_stored_levels(present_values, raw_column, column_format.missing_codes)
    else:
        assignment = _assign_inferred_levels(present_values, options.is_categorical)

    has_ordered_dtype = _has_categorical_dtype(raw_column.cells) and raw_column.cells.cat.ordered
    is_ordered = assignment.is_ordered or raw_column.is_ordinal or has_ordered_dtype
    used_levels = set(assignment.value_levels)
    levels = [
        level
        for level in dict.fromkeys(assignment.level_order)
        if is_ordered or level in used_levels
    ]
    column_format.is_ordered = is_ordered
    column_format.levels = levels
    column_format.levels_by_spelling = find_respellings(
        present_values.text, assignment.value_levels
    )

    dtype = pd.CategoricalDtype(pd.Index(levels, dtype="str"), is_ordered)
    values = present_values.expand_to_rows(assignment.value_levels.astype(dtype))
    notes = [*assignment.notes, *build_ambiguous_missing_notes(partition.inferred_missing, levels)]
    return ParsedColumn(values, column_format, notes)


def _assign_declared_levels(
    present_values: DistinctValues, value_labels: dict[str, str], declared_levels: list[str]
) -> LevelAssignment:
    """Match `present_values` to `declared_levels`, which may list codes or `value_labels`."""
    named_values = present_values.apply_labels(build_level_names(value_labels))
    value_levels = match_levels(named_values, declared_levels)
    for fallback_values in (present_values.apply_labels(value_labels), present_values):
        value_levels = value_levels.fillna(match_levels(fallback_values, declared_levels))
    check_declared_levels(named_values.text, value_levels, declared_levels)
    text = present_values.text
    is_unlabeled_text = present_values.numbers.isna() & ~text.isin(value_labels)
    notes = build_merge_notes(text[is_unlabeled_text], value_levels[is_unlabeled_text])
    return LevelAssignment(value_levels, declared_levels, is_ordered=True, notes=notes)


def _assign_labeled_levels(
    present_values: DistinctValues, value_labels: dict[str, str]
) -> LevelAssignment:
    """Name `present_values` by their `value_labels`, and order the levels by code."""
    level_names = build_level_names(value_labels)
    codes = sort_levels(pd.Series([*level_names, *present_values.text], dtype="str"))
    return LevelAssignment(
        value_levels=present_values.apply_labels(level_names).text,
        level_order=[level_names.get(code, code) for code in codes],
    )


def _assign_stored_levels(
    present_values: DistinctValues, raw_column: RawColumn, missing_codes: list[str]
) -> LevelAssignment:
    """Order `present_values` like the categories of `raw_column`, without `missing_codes`."""
    categories = DistinctValues.from_cells(pd.Series(raw_column.cells.cat.categories))
    is_missing = categories.match_codes(missing_codes) | (categories.text == "")
    level_order = categories.drop_values(is_missing).text.tolist()
    notes: list[ReadingNote] = []
    if raw_column.is_order_unknown:
        column_name = str(present_values.text.name)
        notes.append(UnknownLevelOrder(column=column_name, levels=tuple(level_order)))
    return LevelAssignment(present_values.text, level_order, notes=notes)


def _assign_inferred_levels(
    present_values: DistinctValues, is_declared_categorical: bool
) -> LevelAssignment:
    """Merge and sort `present_values`. See `merge_spellings` for `is_declared_categorical`."""
    value_levels = merge_spellings(present_values, is_declared_categorical)
    level_order = sort_levels(value_levels)
    return LevelAssignment(
        value_levels,
        level_order,
        is_ordered=sort_intervals(level_order) is not None,
        notes=build_merge_notes(present_values.text, value_levels),
    )
