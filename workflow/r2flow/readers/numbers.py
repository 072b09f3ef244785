"""Parsing of numeric columns, including decimal marks, thousands separators, signs and units."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from r2flow.readers.cells import (
    DistinctValues,
    format_cell,
    normalize_unicode,
    parse_numeric_codes,
    raise_cell_error,
)
from r2flow.readers.missing_tokens import NUMERIC_MISSING_TOKENS
from r2flow.records.notes.reading import NegativeNotation, ReadingNote


def _build_number_pattern(decimal_mark: str, thousands_separator: str) -> str:
    """Return the regex for a number written with `decimal_mark` and `thousands_separator`."""
    integer_part = rf"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{thousands_separator}][0-9]{{3}})+)"
    mantissa = rf"(?:{integer_part}(?:[{decimal_mark}][0-9]*)?|[{decimal_mark}][0-9]+)"
    return rf"[-+]?{mantissa}(?:[eE][-+]?[0-9]+)?"


DECIMAL_POINT_PATTERN = _build_number_pattern(decimal_mark=".", thousands_separator=",")
DECIMAL_COMMA_PATTERN = _build_number_pattern(decimal_mark=",", thousands_separator=".")
NUMBER_PATTERN = rf"{DECIMAL_POINT_PATTERN}|{DECIMAL_COMMA_PATTERN}|[-+]?(?i:inf(?:inity)?)"
# A number whose point cannot be a thousands separator: 1.5 and 0.234, but not 1.234.
UNAMBIGUOUS_POINT_REGEX = re.compile(r"(?![-+]?[1-9]\d{0,2}\.\d{3}(?!\d)).*\.")
UNIT_SYMBOL_PATTERN = "[%$€£¥]"
# A number and a unit suffix, as two groups: 70 kg, 25 kg/m2, 37 °C.
SUFFIXED_NUMBER_PATTERN = r"^([-+]?[\d.,]*\d) ?([^\W\d_][^\d\s]*|[a-zA-Z/]*m[23]|°[CF]?)$"
# A negative number in accounting notation: (5) or 5-.
ACCOUNTING_NEGATIVE_PATTERN = r"^(?:\( ?([\d.,]+) ?\)|([\d.,]+)-)$"

# The results of `pandas.api.types.infer_dtype` for cells that need no parsing.
NUMERIC_INFERRED_TYPES = ("floating", "integer", "mixed-integer-float", "decimal", "empty")
POINT_SAMPLE_ROW_COUNT = 200  # rows that the fast path searches for an unambiguous decimal point
MAX_SUFFIXED_LEVEL_COUNT = 10  # up to this many values such as 4th and 5th can be levels
# The largest spacing of floats at which distinct identifiers can be verified.
MAX_IDENTIFIER_SPACING = 2

INCONSISTENT_UNIT_MESSAGE = "has another unit than the rest of the column."
AMBIGUOUS_MARK_MESSAGE = 'could hold decimals or thousands. Set `decimal` to "." or ",".'

# A function that returns the decimal mark of the whole table, for a column that is ambiguous by
# itself. The result is "." or "," if the mark is known. It is "" if nothing suggests decimal
# commas, so that a point is a decimal mark and a comma is ambiguous. It is None if both are.
DecimalMarkGetter = Callable[[], str | None]


class ParsedNumbers(NamedTuple):
    """A column that was parsed as numbers.

    Attributes
    ----------
    values
        The floats, of shape (row_count,) and indexed by row number.
    decimal_mark
        The decimal mark of the cells, or None if they contain none.
    unit
        The unit symbol or suffix of the cells, or "" if they have none.
    notes
        The notes on how the cells were interpreted.
    """

    values: pd.Series
    decimal_mark: str | None = None
    unit: str = ""
    notes: Sequence[ReadingNote] = ()


class NumberParts(NamedTuple):
    """The components of numbers written as text. Each series has the index of that text.

    Attributes
    ----------
    digits
        The signed number without its unit, as text. It is missing if the cell is not a number.
    symbols
        The percent or currency sign, or "".
    suffixes
        The unit after the number, such as kg, or "".
    is_accounting_negative
        Whether the cell is a negative number in accounting notation.
    """

    digits: pd.Series
    symbols: pd.Series
    suffixes: pd.Series
    is_accounting_negative: pd.Series

    @property
    def units(self) -> pd.Series:
        """The symbol and the suffix of each cell, concatenated."""
        return self.symbols + self.suffixes


def parse_plain_numbers(cells: pd.Series) -> ParsedNumbers | None:
    """Convert `cells` by the fast path if they are stored numbers or plain numeric text.

    Return None if the column needs `parse_formatted_numbers`. That includes a column such as
    1.234, 2.345, whose points could all be thousands separators.
    """
    if not isinstance(cells.dtype, pd.StringDtype):
        if pd.api.types.infer_dtype(cells) not in NUMERIC_INFERRED_TYPES:
            return None
        values = cells.to_numpy(float, na_value=np.nan)
        return ParsedNumbers(pd.Series(values, cells.index, copy=False))
    try:
        numbers = pa.array(cells.mask(cells.isin(["", "NA"]))).cast(pa.float64())
    except pa.ArrowInvalid:
        return None
    has_decimal_point = any(
        UNAMBIGUOUS_POINT_REGEX.match(str(cell)) for cell in cells.array[:POINT_SAMPLE_ROW_COUNT]
    )
    if not has_decimal_point and cells.str.contains(".", regex=False).any():
        return None
    decimal_mark = "." if has_decimal_point else None
    return ParsedNumbers(pd.Series(np.asarray(numbers), cells.index), decimal_mark)


def parse_formatted_numbers(
    distinct_values: DistinctValues, get_table_decimal_mark: DecimalMarkGetter
) -> ParsedNumbers | None:
    """Parse `distinct_values` as numbers that may have units and either decimal mark.

    Return None for a text column. Raise `InputError` for a mostly numeric column that contains
    text, and for mixed units or decimal marks. `get_table_decimal_mark` is called only if the
    column's own cells do not determine the mark.
    """
    present_values = distinct_values.drop_values(
        distinct_values.match_tokens(NUMERIC_MISSING_TOKENS)
    )
    text = present_values.text
    if text.empty and not distinct_values.text.empty:
        return None
    parts = split_number_parts(text)
    is_number = _match_numbers(text, parts)
    if not is_number.all():
        _check_text_column(present_values, is_number)
        return None
    units = parts.units
    if units.nunique() > 1:
        raise_cell_error(text[units != units.mode()[0]], INCONSISTENT_UNIT_MESSAGE)
    digits = parts.digits[present_values.numbers.isna()].rename(text.name)
    decimal_mark = _infer_decimal_mark(digits, get_table_decimal_mark)
    numbers = present_values.numbers.fillna(convert_to_floats(digits, decimal_mark or "."))
    notes: list[ReadingNote] = []
    if parts.is_accounting_negative.any():
        example = text[parts.is_accounting_negative].iloc[0]
        notes.append(NegativeNotation(column=str(text.name), example=example))
    return ParsedNumbers(
        values=present_values.expand_to_rows(numbers),
        decimal_mark=decimal_mark,
        unit="" if units.empty else units.iloc[0],
        notes=notes,
    )


def mask_missing_codes(
    numbers: pd.Series, missing_codes: Sequence[str], cells: pd.Series
) -> pd.Series:
    """Return `numbers` with NaN for each value in `missing_codes`.

    The codes are rounded to the dtype of the original `cells`, so that 99.9 matches a float32.
    """
    if not missing_codes:
        return numbers
    code_values = parse_numeric_codes(missing_codes)
    if cells.dtype.kind == "f":
        code_values = code_values.astype(_get_numpy_dtype(cells)).astype(float)
    return numbers.mask(numbers.isin(code_values))


def check_float_identifiers(cells: pd.Series) -> None:
    """Raise `InputError` if rounding may have merged identifiers among the floats in `cells`.

    In the range where the dtype represents every second integer, only adjacent floats count as
    evidence of rounding. Beyond that range, every value does.
    """
    if cells.dtype == object:
        cells = cells[[isinstance(cell, float) for cell in cells]].astype(float)
    if cells.dtype.kind != "f":
        return
    identifiers = cells.dropna().drop_duplicates().sort_values()
    values = identifiers.to_numpy(_get_numpy_dtype(cells))
    spacing = np.spacing(np.abs(values))
    has_adjacent_float = (spacing == MAX_IDENTIFIER_SPACING) & (
        np.diff(values, append=np.inf) == MAX_IDENTIFIER_SPACING
    )
    is_rounded = (spacing > MAX_IDENTIFIER_SPACING) | has_adjacent_float
    if is_rounded.any():
        raise_cell_error(
            identifiers[is_rounded].map(format_cell),
            f"has more digits than {values.dtype} holds, so different identifiers may have become "
            "equal. Store the column as text or as integers, and use it only as a group. If its "
            "values are right, list it under `categorical`.",
        )


def split_number_parts(text: pd.Series) -> NumberParts:
    """Split each cell of `text` into its signed digits and its unit."""
    digits = normalize_digits(text)
    is_accounting_negative = digits.str.fullmatch(ACCOUNTING_NEGATIVE_PATTERN)
    negative_digits = "-" + digits[is_accounting_negative].str.strip("()- ")
    digits = digits.mask(is_accounting_negative, negative_digits)

    non_numbers = digits[~digits.str.fullmatch(NUMBER_PATTERN)]
    suffix_groups = non_numbers.str.extract(SUFFIXED_NUMBER_PATTERN).dropna()
    digits.loc[suffix_groups.index] = suffix_groups[0]

    text_with_symbol = text[text.str.contains(UNIT_SYMBOL_PATTERN)]
    symbols = text_with_symbol.str.extract(f"({UNIT_SYMBOL_PATTERN})", expand=False)
    return NumberParts(
        digits=digits.where(digits.str.fullmatch(NUMBER_PATTERN)).astype("str"),
        symbols=symbols.reindex(text.index, fill_value="").astype("str"),
        suffixes=suffix_groups[1].reindex(text.index, fill_value="").astype("str"),
        is_accounting_negative=is_accounting_negative,
    )


def normalize_digits(text: pd.Series) -> pd.Series:
    """Return `text` with ASCII digits and minus signs, and without unit symbols.

    Spaces and apostrophes that separate thousands are removed too.
    """
    text = normalize_unicode(text, "NFKC").str.replace("−", "-")
    text = text.str.replace(UNIT_SYMBOL_PATTERN, "", regex=True)
    return text.str.strip().str.replace(r"[ '’](\d{3})\b", r"\1", regex=True)


def detect_decimal_marks(digits: pd.Series) -> pd.Series:
    """Return the only valid decimal mark for each cell of `digits`, or "" if not exactly one is."""
    is_valid_with_point = digits.str.fullmatch(DECIMAL_POINT_PATTERN)
    is_valid_with_comma = digits.str.fullmatch(DECIMAL_COMMA_PATTERN)
    marks = np.select(
        [is_valid_with_point & ~is_valid_with_comma, is_valid_with_comma & ~is_valid_with_point],
        [".", ","],
        default="",
    )
    return pd.Series(marks, digits.index)


def convert_to_floats(digits: pd.Series, default_mark: str) -> pd.Series:
    """Convert the text `digits` to floats, with `default_mark` for cells such as 1,234."""
    has_decimal_comma = detect_decimal_marks(digits).replace("", default_mark) == ","
    converted_digits = digits[has_decimal_comma].str.replace(".", "").str.replace(",", ".")
    return digits.str.replace(",", "").mask(has_decimal_comma, converted_digits).astype(float)


def _get_numpy_dtype(cells: pd.Series) -> np.dtype:
    """Return the NumPy dtype of the floats in `cells`, which may have a pandas extension dtype."""
    return cells.dtype if isinstance(cells.dtype, np.dtype) else cells.dtype.numpy_dtype


def _match_numbers(text: pd.Series, parts: NumberParts) -> pd.Series:
    """Return the mask of the numbers among the distinct values `text`, given their `parts`."""
    is_number = parts.digits.notna() & ((parts.suffixes == "") | _has_unit_suffix(text, parts))
    # Accounting notation is implausible in every cell, or in a column that uses minus signs.
    if parts.is_accounting_negative.all() or text.str.startswith("-").any():
        is_number &= ~parts.is_accounting_negative
    return is_number


def _check_text_column(present_values: DistinctValues, is_number: pd.Series) -> None:
    """Raise `InputError` if `is_number` covers half of the rows or most of `present_values`."""
    row_counts = present_values.row_counts
    if row_counts[is_number].sum() >= row_counts.sum() / 2 or is_number.mean() > 0.5:
        raise_cell_error(
            present_values.text[~is_number],
            "is not a number, unlike the rest of the column. Correct it, or list the value "
            "under `missing`, or the column under `categorical`.",
        )


def _has_unit_suffix(text: pd.Series, parts: NumberParts) -> bool:
    """Return whether all distinct values `text` end in one unit, such as kg, given their `parts`.

    A few values with no space before the suffix, such as 4th and 5th, are levels instead. Raise
    `InputError` if many values share a suffix and a minority does not.
    """
    if text.empty or (parts.suffixes != "").mean() <= 0.5:
        return False
    suffixes = parts.suffixes.where(parts.digits.notna(), "?")  # "?" marks a non-number
    has_many_values = len(text) > MAX_SUFFIXED_LEVEL_COUNT
    if suffixes.nunique() == 1:
        return has_many_values or bool(text.str.contains(" ").all())
    if has_many_values:
        has_other_suffix = suffixes != suffixes.mode()[0]
        if has_other_suffix.mean() <= 0.5:
            raise_cell_error(text[has_other_suffix], INCONSISTENT_UNIT_MESSAGE)
    return False


def _infer_decimal_mark(digits: pd.Series, get_table_decimal_mark: DecimalMarkGetter) -> str | None:
    """Return the decimal mark of `digits`, or None if they contain no point and no comma.

    If every mark is ambiguous, `get_table_decimal_mark` decides. Raise `InputError` if it cannot,
    or if the cells use both marks.
    """
    marked_digits = digits[digits.str.contains("[.,]")]
    if marked_digits.empty:
        return None
    marks = set(detect_decimal_marks(marked_digits).unique()) - {""}
    if len(marks) == 1:
        return marks.pop()
    if marks:
        invalid_cells_by_mark = [
            marked_digits[~marked_digits.str.fullmatch(pattern)]
            for pattern in (DECIMAL_POINT_PATTERN, DECIMAL_COMMA_PATTERN)
        ]
        raise_cell_error(
            min(invalid_cells_by_mark, key=len),
            "has another decimal mark than the rest of the column.",
        )
    table_mark = get_table_decimal_mark()
    if table_mark is None or (table_mark == "" and marked_digits.str.contains(",").any()):
        raise_cell_error(marked_digits, AMBIGUOUS_MARK_MESSAGE)
    return table_mark or "."
