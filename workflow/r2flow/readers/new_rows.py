"""Parsing of a column of new rows with the format of its training column.

Each cell is parsed independently, so that a row's prediction does not depend on the other rows.
"""

from typing import NamedTuple

import pandas as pd

from r2flow.readers.cells import DistinctValues, raise_cell_error
from r2flow.readers.column_parsing import PERCENT_FORMAT_UNIT, ColumnFormat
from r2flow.readers.levels import is_numeric_text, match_levels
from r2flow.readers.missing_tokens import ALL_MISSING_TOKENS, DASH_TOKENS, MISSING_TOKENS
from r2flow.readers.numbers import (
    AMBIGUOUS_MARK_MESSAGE,
    convert_to_floats,
    detect_decimal_marks,
    mask_missing_codes,
    parse_plain_numbers,
    split_number_parts,
)
from r2flow.readers.raw_table import RawColumn
from r2flow.readers.value_labels import build_level_names, expand_missing_codes


class UnitScale(NamedTuple):
    """A unit, expressed as 10 ** `exponent` times the base unit of its `quantity`."""

    quantity: str
    exponent: int


EXPONENTS_BY_PREFIX = {"k": 3, "": 0, "d": -1, "c": -2, "m": -3, "μ": -6, "n": -9}
QUANTITIES_BY_BASE_UNIT = {"g": "mass", "m": "length", "l": "volume", "L": "volume", "s": "time"}
SCALES_BY_UNIT = {
    prefix + base_unit: UnitScale(quantity, exponent)
    for base_unit, quantity in QUANTITIES_BY_BASE_UNIT.items()
    for prefix, exponent in EXPONENTS_BY_PREFIX.items()
} | {"%": UnitScale("proportion", -2), PERCENT_FORMAT_UNIT: UnitScale("proportion", 0)}

# The decimal mark that is unconventional in a file with each field separator.
UNCONVENTIONAL_MARKS_BY_SEPARATOR = {";": ".", ",": ","}


def parse_column_with_format(
    raw_column: RawColumn, column_format: ColumnFormat, separator: str, configured_mark: str | None
) -> pd.Series:
    """Parse a column of new rows, and return floats or a categorical of shape (row_count,).

    Parameters
    ----------
    raw_column
        The cells of the new rows.
    column_format
        The format of the training column. Unseen levels are appended to its levels, and numbers
        are converted to its unit.
    separator
        The field separator of the file of new rows.
    configured_mark
        The value of the config key `decimal`.
    """
    missing_codes = expand_missing_codes(
        [*column_format.missing_codes, *raw_column.missing_codes], raw_column.value_labels
    )
    if column_format.levels is not None:
        return _parse_categorical(raw_column, column_format, missing_codes, column_format.levels)
    decimal_mark = _resolve_decimal_mark(column_format, separator, configured_mark)
    cells = raw_column.cells
    plain_numbers = parse_plain_numbers(cells)
    if (
        plain_numbers is not None
        and not raw_column.has_percent_format
        and plain_numbers.decimal_mark in (None, decimal_mark)
    ):
        return mask_missing_codes(plain_numbers.values, missing_codes, cells).rename(cells.name)
    return _parse_numbers(raw_column, column_format, missing_codes, decimal_mark)


def _resolve_decimal_mark(
    column_format: ColumnFormat, separator: str, configured_mark: str | None
) -> str | None:
    """Return the decimal mark for cells such as 1,234 in a new file with this `separator`.

    The mark in `column_format` takes precedence over `configured_mark`, unless the new file has
    another separator with which that mark is unconventional. The result is "" if only a comma is
    ambiguous, and None if a point is too.
    """
    training_mark = column_format.decimal_mark
    if (
        separator != column_format.separator
        and training_mark is not None
        and training_mark == UNCONVENTIONAL_MARKS_BY_SEPARATOR.get(separator)
    ):
        return configured_mark
    if training_mark or configured_mark:
        return training_mark or configured_mark
    return None if separator == ";" else ""


def _parse_numbers(
    raw_column: RawColumn,
    column_format: ColumnFormat,
    missing_codes: list[str],
    decimal_mark: str | None,
) -> pd.Series:
    """Parse `raw_column` as numbers in the unit of `column_format`, masking `missing_codes`.

    A value label is read as its code. `decimal_mark` is the result of `_resolve_decimal_mark`.
    """
    values = DistinctValues.from_cells(raw_column.cells)
    present_values = values.drop_values(
        values.match_codes(missing_codes) | values.match_tokens(ALL_MISSING_TOKENS)
    )
    codes_by_label = {label: code for code, label in column_format.value_labels.items()}
    numbers = present_values.numbers.fillna(present_values.text.map(codes_by_label).astype(float))
    unparsed_text = present_values.text[numbers.isna()]
    parts = split_number_parts(unparsed_text)
    _check_digits(unparsed_text, parts.digits, decimal_mark)
    numbers = numbers.fillna(convert_to_floats(parts.digits, decimal_mark or "."))
    numbers = mask_missing_codes(numbers, missing_codes, raw_column.cells)

    stored_unit = ""  # the unit of the cells that are stored as numbers
    if raw_column.has_percent_format and column_format.unit:
        stored_unit = PERCENT_FORMAT_UNIT
    units = parts.units.reindex(numbers.index, fill_value=stored_unit)
    numbers = _convert_units(numbers, units, column_format.unit, present_values.text)
    return present_values.expand_to_rows(numbers)


def _check_digits(text: pd.Series, digits: pd.Series, decimal_mark: str | None) -> None:
    """Raise `InputError` if a cell of `text` has no `digits`, or ones that need a `decimal_mark`.

    `decimal_mark` is "" if only a comma is ambiguous, and None if a point is too.
    """
    is_invalid = digits.isna()
    if is_invalid.any():
        raise_cell_error(
            text[is_invalid], "is not a number, unlike the column that the model was fitted to."
        )
    if decimal_mark:
        return
    has_mark = digits.str.contains("[.,]" if decimal_mark is None else ",")
    is_ambiguous = has_mark & (detect_decimal_marks(digits) == "")
    if is_ambiguous.any():
        raise_cell_error(text[is_ambiguous], AMBIGUOUS_MARK_MESSAGE)


def _convert_units(
    numbers: pd.Series, units: pd.Series, training_unit: str, text: pd.Series
) -> pd.Series:
    """Convert `numbers` from their `units` to `training_unit`. An empty unit needs no conversion.

    An incompatible unit raises an `InputError` that quotes the cell's `text`.
    """
    training_scale = SCALES_BY_UNIT.get(training_unit)
    for unit in units[~units.isin(["", training_unit])].unique():
        has_unit = units == unit
        scale = SCALES_BY_UNIT.get(unit)
        if scale is None or training_scale is None or scale.quantity != training_scale.quantity:
            expected = f"values in {training_unit}" if training_unit else "numbers without a unit"
            raise_cell_error(
                text[has_unit],
                f"is in {unit}, but the model was fitted to {expected}. Write it likewise.",
            )
        exponent = scale.exponent - training_scale.exponent
        # Negative powers of ten are inexact in binary, so divide by the positive power instead.
        converted = numbers * 10**exponent if exponent > 0 else numbers / 10**-exponent
        numbers = numbers.mask(has_unit, converted)
    return numbers


def _parse_categorical(
    raw_column: RawColumn, column_format: ColumnFormat, missing_codes: list[str], levels: list[str]
) -> pd.Series:
    """Parse `raw_column` as a categorical that has the training `levels`, then any unseen ones.

    `column_format` supplies the alternative spellings. Cells in `missing_codes` become missing.
    """
    values = DistinctValues.from_cells(raw_column.cells)
    present_values = values.drop_values(values.match_codes(missing_codes))
    named_values = present_values.apply_labels(build_level_names(raw_column.value_labels))
    levels_by_spelling = (
        build_level_names(column_format.value_labels) | column_format.levels_by_spelling
    )
    has_numeric_levels = is_numeric_text(pd.Series(levels, dtype="str"))

    # The new file's labels are more reliable than its codes, unless the levels are codes.
    if has_numeric_levels and not column_format.value_labels:
        value_levels = _match_training_levels(present_values, levels, levels_by_spelling)
    else:
        value_levels = _match_training_levels(named_values, levels, levels_by_spelling)

    # A label that several codes shared in the training file is resolved by the code.
    new_labels = present_values.text.map(raw_column.value_labels).astype("str")
    has_training_label = new_labels.isin(column_format.value_labels.values())
    code_levels = present_values.text.map(levels_by_spelling).astype("str")
    value_levels = value_levels.fillna(code_levels.where(has_training_label))

    missing_tokens = ALL_MISSING_TOKENS if has_numeric_levels else MISSING_TOKENS | DASH_TOKENS
    is_training_spelling = present_values.text.isin([*levels, *levels_by_spelling])
    is_missing = present_values.match_tokens(missing_tokens) & ~is_training_spelling
    value_levels = value_levels.fillna(named_values.text)  # unseen levels
    value_levels = value_levels[~is_missing & (value_levels != "")]

    categories = pd.Index(list(dict.fromkeys([*levels, *value_levels])), dtype="str")
    dtype = pd.CategoricalDtype(categories, column_format.is_ordered)
    return present_values.expand_to_rows(value_levels.astype(dtype))


def _match_training_levels(
    values: DistinctValues, levels: list[str], levels_by_spelling: dict[str, str]
) -> pd.Series:
    """Return the entry of `levels` for each of `values`, or missing where there is none.

    A stored number is looked up in `levels_by_spelling` first, because its keys include the codes
    of value labels. Text is looked up in `levels` first.
    """
    matched_spellings = match_levels(values, list(levels_by_spelling))
    spelling_levels = matched_spellings.map(levels_by_spelling).astype("str")
    return (
        spelling_levels.where(values.numbers.notna())
        .fillna(match_levels(values, levels))
        .fillna(spelling_levels)
    )
