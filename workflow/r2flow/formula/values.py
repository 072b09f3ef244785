"""The values of expressions, with their arithmetic, logical and comparison operations."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import Any, Self

import numpy as np
import pandas as pd

from r2flow.utils.arrays import Array
from r2flow.utils.errors import InputError, suggest_name

COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
BOOLEAN_LEVELS = {"false": 0.0, "true": 1.0, "no": 0.0, "yes": 1.0}
ISO_DATE_PATTERN = r"\d{4}-\d{2}(-\d{2})?([T ][\d:.]+)?"
MAX_LISTED_LEVELS = 12  # in the message about an unknown level


@dataclass(frozen=True)
class Value:
    """The result of evaluating an expression.

    A number is NaN both where an input is missing and where the result is undefined, as log(−1)
    is. `is_missing` separates the cases: a missing value makes its row incomplete, whereas an
    undefined value is an error.

    Attributes
    ----------
    data
        A scalar, an array of shape `(row_count,)` or `(row_count, column_count)`, a
        `pd.Categorical`, a string, or a `Contrast`.
    is_missing
        A Boolean scalar, or a mask of shape `(row_count,)`.
    text
        The source text of the expression, for messages.
    contrast
        The contrast coding of a categorical value: "Treatment" or "Sum".
    omitted_level
        The level that has no column under that coding, if the formula specifies one.
    """

    data: Any
    is_missing: Any = np.False_
    text: str = ""
    contrast: str = "Treatment"
    omitted_level: str | None = None

    @classmethod
    def from_series(cls, values: pd.Series) -> Self:
        """Convert the numeric or categorical column `values`."""
        data = values.array if values.dtype == "category" else values.to_numpy(float)
        return cls(data, values.isna().to_numpy(), str(values.name))

    @property
    def is_category(self) -> bool:
        """Whether the value is categorical."""
        return isinstance(self.data, pd.Categorical)

    @property
    def levels(self) -> list[str]:
        """The levels of a categorical value."""
        return self.data.categories.tolist()

    def map_levels(self, values: Any) -> Array:
        """Map each row to its level's entry in `values`, and a missing level to NaN."""
        return np.append(np.asarray(values, dtype=float), np.nan)[self.data.codes]

    def to_numbers(self) -> Any:
        """Return a scalar or a `(row_count,)` array; Boolean levels convert to 1 and 0."""
        if self.is_category:
            if all(level.lower() in BOOLEAN_LEVELS for level in self.levels):
                return self.map_levels(_parse_levels(self))
            raise InputError(f"{self.text} is a category, not a number.")
        if not isinstance(self.data, np.ndarray | float):
            raise InputError(f"{self.text} is text, not a number.")
        if np.ndim(self.data) > 1:
            raise InputError(f"{self.text} has several columns, so it can only be a term.")
        return self.data

    def to_truth_values(self) -> Any:
        """Return 1 for true, 0 for false and NaN for unknown; other values raise `InputError`."""
        if self.is_category:
            numbers = self.map_levels(_parse_levels(self))
            is_known = ~self.is_missing
        else:
            numbers = self.to_numbers()
            is_known = ~np.isnan(numbers)
        if np.any(is_known & (numbers != 0) & (numbers != 1)):
            raise InputError(f"{self.text} is not a condition that is true or false.")
        return numbers


def apply_elementwise(function: Callable[..., Any], *operands: Value) -> Value:
    """Apply `function` to the numeric `operands`, propagating NaN and missingness from each."""
    is_missing = reduce(np.logical_or, (operand.is_missing for operand in operands))
    numbers = [operand.to_numbers() for operand in operands]
    is_nan = reduce(np.logical_or, map(np.isnan, numbers))
    # Indexing with () converts a zero-dimensional array to a scalar.
    return Value(np.where(is_nan, np.nan, function(*numbers))[()], is_missing)


def apply_logical_and(left: Value, right: Value) -> Value:
    """Return `left and right` in three-valued logic: false if either operand is false."""
    return _apply_logical_operator(left, right, absorbing_value=0.0)


def apply_logical_or(left: Value, right: Value) -> Value:
    """Return `left or right` in three-valued logic: true if either operand is true."""
    return _apply_logical_operator(left, right, absorbing_value=1.0)


def _apply_logical_operator(left: Value, right: Value, absorbing_value: float) -> Value:
    """Combine `left` and `right`; either one that equals `absorbing_value` fixes the result."""
    left_truth = left.to_truth_values()
    right_truth = right.to_truth_values()
    is_absorbed = (left_truth == absorbing_value) | (right_truth == absorbing_value)
    # Elsewhere the operands are equal or one is NaN, so their mean is the result.
    data = np.where(is_absorbed, absorbing_value, (left_truth + right_truth) / 2)[()]
    return Value(data, (left.is_missing | right.is_missing) & ~is_absorbed)


def compare_values(symbol: str, left: Value, right: Value, is_strict: bool) -> Value:
    """Compare `left` with `right` by the operator `symbol`, giving 1, 0 or NaN.

    If `is_strict`, testing a categorical value for equality with an unknown level is an error.
    """
    comparison = COMPARISONS[symbol]
    if not (left.is_category or right.is_category):
        return apply_elementwise(comparison, _parse_string(left), _parse_string(right))
    if not left.is_category:
        mirrored_symbol = symbol.translate(str.maketrans("<>", "><"))
        return compare_values(mirrored_symbol, right, left, is_strict)

    is_missing = left.is_missing | right.is_missing
    if symbol in ("==", "!="):
        operands = _encode_for_equality(left, right, is_strict) or _encode_for_ordering(left, right)
    else:
        operands = _encode_for_ordering(left, right)
    if operands:
        left_numbers, right_numbers = operands
        return apply_elementwise(
            comparison,
            Value(left_numbers, is_missing),
            Value(np.float64(right_numbers), is_missing),
        )
    # The lexicographic order of ISO dates is their chronological order.
    if isinstance(right.data, str) and left.data.categories.str.fullmatch(ISO_DATE_PATTERN).all():
        results_by_level = [comparison(level, right.data) for level in left.levels]
        return Value(left.map_levels(results_by_level), is_missing)
    raise InputError(
        f"{left.text} is a category that cannot be compared with {right.text} by {symbol}. "
        "To give its levels an order, list them under `levels`."
    )


def _encode_for_equality(
    category: Value, other: Value, is_strict: bool
) -> tuple[Array, Any] | None:
    """Return `category` and `other` as indices into one list of levels.

    The result is None if `other` is a numeric column. `is_strict` is as in `find_level_index`.
    """
    if other.is_category:
        all_levels = category.data.categories.union(other.data.categories)
        return (
            category.map_levels(all_levels.get_indexer(category.levels)),
            other.map_levels(all_levels.get_indexer(other.levels)),
        )
    if np.ndim(other.data) == 0:
        return _get_level_indices(category), find_level_index(category, other, is_strict)
    return None


def _encode_for_ordering(category: Value, other: Value) -> tuple[Array, Any] | None:
    """Return `category` and `other` as numbers on one scale, or None if they have no order.

    Levels that are all numeric are ordered by value, and others by their declared order.
    """
    level_numbers = _parse_levels(category)
    if not np.isnan(level_numbers).any():
        if other.is_category:
            return category.map_levels(level_numbers), other.map_levels(_parse_levels(other))
        return category.map_levels(level_numbers), _parse_string(other).to_numbers()
    if not category.data.ordered:
        return None
    if other.is_category and category.data.dtype == other.data.dtype:
        return _get_level_indices(category), _get_level_indices(other)
    if np.ndim(other.data) == 0:
        return _get_level_indices(category), find_level_index(category, other, is_strict=True)
    return None


def find_level_index(category: Value, level: Value, is_strict: bool) -> int:
    """Return the index of the level of `category` that the string or number `level` denotes.

    An exact match takes precedence over a case-insensitive or numeric one. Without a unique match,
    raise `InputError` if `is_strict`, and return −1 otherwise.
    """
    levels = category.levels
    is_string = isinstance(level.data, str)
    label = " ".join(level.data.split()) if is_string else level.text
    if label in levels:
        return levels.index(label)

    if is_string:
        matches = [
            index
            for index, candidate in enumerate(levels)
            if candidate.casefold() == label.casefold()
        ]
    elif np.ndim(level.data) == 0:
        matches = np.flatnonzero(_parse_levels(category) == level.to_numbers()).tolist()
    else:
        raise InputError(f"{level.text} must be one level of {category.text}.")

    if len(matches) == 1:
        return matches[0]
    if is_strict:
        hint = suggest_name(label, levels) or f" It has: {', '.join(levels[:MAX_LISTED_LEVELS])}"
        raise InputError(f"{category.text} has no level '{label}'.{hint}")
    return -1


def _get_level_indices(category: Value) -> Array:
    """Return the index of each row's level in `category` as a float, and NaN if it is missing."""
    return category.map_levels(range(len(category.levels)))


def _parse_levels(category: Value) -> Array:
    """Return each level of `category` as a number; NaN unless it is numeric or Boolean."""
    levels = [BOOLEAN_LEVELS.get(level.lower(), level) for level in category.levels]
    return np.asarray(pd.to_numeric(levels, errors="coerce"), dtype=float)


def _parse_string(value: Value) -> Value:
    """Convert `value` to a number if it is a string, and return it unchanged otherwise."""
    if not isinstance(value.data, str):
        return value
    number = float(pd.to_numeric(value.data, errors="coerce"))
    if np.isnan(number):
        raise InputError(f"{value.text} is text, but it is compared with numbers.")
    return Value(number)
