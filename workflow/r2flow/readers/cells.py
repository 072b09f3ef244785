"""The distinct values of a column, and the text form of its cells."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from decimal import Decimal
from numbers import Real
from typing import Any, Literal, NoReturn, Self

import numpy as np
import pandas as pd

from r2flow.utils.errors import InputError

# An integer-valued float below this bound may be an identifier, so it keeps all its digits.
MAX_FORMATTED_INTEGER = 2**64
# A float is formatted as a float32 only if its text is longer than this, as 0.100000001490116 is.
MAX_PLAIN_FLOAT_LENGTH = 12
# A float32 has about seven significant digits, so no larger value is formatted as one.
MAX_FLOAT32_MAGNITUDE = 1e7

# Text of up to this many letters is taken for a symbol, such as mM, except for `SHORT_WORDS`.
MAX_SYMBOL_LETTER_COUNT = 2
SHORT_WORDS = ("no", "ok", "ja", "si", "sí")
# Text of up to this many letters is taken for a symbol if its case is irregular, as in mRNA.
MAX_MIXED_CASE_SYMBOL_LETTER_COUNT = 4
GENOTYPE_PATTERN = r"((.)\2+)+"  # runs of repeated letters, such as aabb

EMPTY_CELL_ROW = -1  # the entry of `DistinctValues.first_row_numbers` for a null cell


class NestedColumnError(InputError):
    """A column contains lists or records, which cannot be parsed as scalars."""


@dataclass
class DistinctValues:
    """The distinct values of a column, which lets parsing run once per value and not per row.

    Attributes
    ----------
    text
        Each value as normalized text, of shape (value_count,). The index holds the number of the
        first row that has the value, so that an error message can name a row.
    numbers
        Each value as a float if the file stores it as a number, and otherwise NaN. It has the
        index of `text`.
    row_counts
        The number of rows that have each value. It has the index of `text`.
    first_row_numbers
        For each row, the index label of its value, or `EMPTY_CELL_ROW`. Its shape is (row_count,).
    """

    text: pd.Series
    numbers: pd.Series
    row_counts: pd.Series
    first_row_numbers: pd.Series

    @classmethod
    def from_cells(cls, cells: pd.Series) -> Self:
        """Factorize `cells`, or raise `NestedColumnError` if they are lists or records."""
        if cells.dtype == object:
            # `Series.map` would infer float64 for integers mixed with None, and round long ones.
            cells = pd.Series(list(map(_normalize_object, cells)), cells.index, object, cells.name)
        try:
            codes, values = cells.factorize()
        except (TypeError, NotImplementedError) as error:
            raise NestedColumnError(f"Column '{cells.name}' holds lists or records.") from error
        is_present = codes >= 0
        value_index = cells.index[is_present & ~pd.Series(codes).duplicated().to_numpy()]
        if isinstance(cells.dtype, pd.StringDtype):
            text = values
            numbers = np.full(len(values), np.nan)
        elif cells.dtype.kind == "M":  # timestamps, of which midnight is written as a date
            text = values.astype("str").str.replace(r" 00:00:00(\.0+)?$", "", regex=True)
            numbers = np.full(len(values), np.nan)
        else:
            text = [format_cell(value) for value in values]
            numbers = np.array([float(value) if _is_number(value) else np.nan for value in values])
        row_counts = np.bincount(codes[is_present], minlength=len(value_index))
        # A null cell has the code -1, which selects the appended element.
        first_row_numbers = np.append(value_index, EMPTY_CELL_ROW)[codes]
        return cls(
            text=_normalize_text(pd.Series(text, value_index, "str", cells.name)),
            numbers=pd.Series(numbers, value_index, float, cells.name),
            row_counts=pd.Series(row_counts, value_index),
            first_row_numbers=pd.Series(first_row_numbers, cells.index, name=cells.name),
        )

    def drop_values(self, mask: pd.Series) -> Self:
        """Return a copy without the values where `mask` is true. Their rows become missing."""
        is_kept = ~mask.to_numpy(bool)
        return replace(
            self,
            text=self.text[is_kept],
            numbers=self.numbers[is_kept],
            row_counts=self.row_counts[is_kept],
        )

    def apply_labels(self, labels: dict[str, str]) -> Self:
        """Return a copy in which each value that is a key of `labels` is replaced by its label."""
        labeled_text = self.text.map(labels).astype("str")
        return replace(
            self,
            text=labeled_text.fillna(self.text),
            numbers=self.numbers.mask(labeled_text.notna()),
        )

    def match_tokens(self, tokens: set[str]) -> pd.Series:
        """Return the mask of the values whose lowercase text is in `tokens`."""
        return self.text.str.lower().isin(tokens)

    def match_codes(self, codes: Sequence[str]) -> pd.Series:
        """Return the mask of the values that equal one of `codes`.

        Text is compared by spelling, so 077 differs from 77, and ignoring case unless that is
        significant. A stored number is compared by value.
        """
        if not codes:
            return pd.Series(False, self.text.index)
        tokens = {code.lower() for code in codes if not is_case_significant([code])}
        stripped_codes = [strip_zero_decimals(code) for code in codes]
        return (
            self.text.map(strip_zero_decimals).isin(stripped_codes)
            | self.match_tokens(tokens)
            | self.numbers.isin(parse_numeric_codes(codes))
        )

    def expand_to_rows(self, results: pd.Series) -> pd.Series:
        """Map `results`, which are indexed like `text`, to a series of shape (row_count,).

        A row is missing if its value has no entry in `results`.
        """
        result_indices = results.index.get_indexer(self.first_row_numbers)
        return pd.Series(
            results.array.take(result_indices, allow_fill=True),
            index=self.first_row_numbers.index,
            dtype=results.dtype,
            name=self.first_row_numbers.name,
        )


def format_cell(value: Any) -> str:
    """Return the typed `value` as a user would write it: 2 for 2.0, and a date without 00:00:00."""
    if isinstance(value, float | np.floating):
        return _format_float(float(value))
    if isinstance(value, datetime):
        return str(value).removesuffix(" 00:00:00")
    return str(value)


def normalize_unicode(text: pd.Series, form: Literal["NFC", "NFKC"]) -> pd.Series:
    """Return `text` in the Unicode normal `form`. ASCII text skips the slow conversion."""
    return text if text.str.isascii().all() else text.str.normalize(form)


def strip_zero_decimals(code: str) -> str:
    """Remove a fraction of .0 or .00 from an integer `code`.

    Programs write the code 2 as 2.0 if missing values made its column floating-point.
    """
    return re.sub(r"^([-+]?\d+)[.,]00?$", r"\1", code)


def parse_numeric_codes(codes: Sequence[str]) -> np.ndarray:
    """Return the entries of `codes` that are numbers, as a float array."""
    numbers = np.asarray(pd.to_numeric(list(codes), errors="coerce"), float)
    return numbers[~np.isnan(numbers)]


def is_case_significant(spellings: Sequence[str]) -> bool:
    """Return whether `spellings` that differ in case may be distinct symbols, not one word.

    Examples are the genotypes Aa and AA, and the units mM and mm.
    """
    words = ["".join(filter(str.isalpha, spelling)) for spelling in spellings]
    letters = words[0].lower()
    if len(letters) <= MAX_SYMBOL_LETTER_COUNT:
        return letters not in SHORT_WORDS
    if re.fullmatch(GENOTYPE_PATTERN, letters):
        return True
    has_regular_case = all(word[1:].islower() or word.isupper() for word in words)
    return len(letters) <= MAX_MIXED_CASE_SYMBOL_LETTER_COUNT and not has_regular_case


def raise_cell_error(cells: pd.Series, message: str) -> NoReturn:
    """Raise an `InputError` that names the column, the row and the value of the first of `cells`.

    `message` completes the sentence whose subject is that value, as in "is not a number."
    """
    value = cells.iloc[0]
    value_text = f"{value:g}" if isinstance(value, float) else f"'{value}'"
    raise InputError(f"Column '{cells.name}', row {cells.index[0]}: {value_text} {message}")


def _format_float(value: float) -> str:
    """Format `value` as an integer if it is one, and otherwise with up to 15 significant digits.

    A value that was widened from float32 is formatted as that type: 0.1, not 0.100000001490116.
    """
    if value.is_integer() and abs(value) < MAX_FORMATTED_INTEGER:
        return str(int(value))
    text = f"{value:.15g}"
    is_widened_float32 = (
        len(text) > MAX_PLAIN_FLOAT_LENGTH
        and abs(value) < MAX_FLOAT32_MAGNITUDE
        and float(np.float32(value)) == value
    )
    return str(np.float32(value)) if is_widened_float32 else text


def _is_number(value: Any) -> bool:
    """Return whether `value` has a real numeric type other than `bool`."""
    return isinstance(value, Real | Decimal) and not isinstance(value, bool)


def _normalize_object(value: Any) -> Any:
    """Return the `value` of an object column in a form that is safe to factorize."""
    if isinstance(value, str):
        # Arrow rejects surrogates, which represent undecodable bytes.
        return value if value.isascii() else value.encode(errors="backslashreplace").decode()
    if isinstance(value, bool | np.bool_):
        return str(value)  # otherwise True and 1 would be the same value
    return value


def _normalize_text(text: pd.Series) -> pd.Series:
    """Return `text` in Unicode form NFC, stripped, with one space for each run of whitespace."""
    return (
        normalize_unicode(text, "NFC")
        .str.replace("[\\s\u00a0\u202f\0]+", " ", regex=True)
        .str.strip()
    )
