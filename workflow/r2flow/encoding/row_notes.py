"""The detection of new rows that need a note. Notes are returned by row index."""

from collections.abc import Sequence

import numpy as np

from r2flow.formula.values import Value
from r2flow.records.notes.predictions import (
    ChangedConstant,
    Extrapolation,
    MissingRequiredValue,
    NonFiniteValue,
    UnseenCombination,
    UnseenLevel,
)
from r2flow.records.notes.unions import RowNote
from r2flow.utils.arrays import Array

# A column's minimum and maximum in the training rows, and the margin beyond them within which a
# value does not count as an extrapolation.
TrainingRange = tuple[float, float, float]


def mask_invalid_rows(encoded_values: Array) -> Array:
    """Mask the rows of `encoded_values` that have no training level or a non-finite number.

    `encoded_values` is a result of `Factor.encode_values`.
    """
    if encoded_values.ndim == 1:
        return encoded_values < 0
    return ~np.isfinite(encoded_values).all(axis=1)


def find_unusable_values(value: Value, is_invalid: Array) -> dict[int, RowNote]:
    """Return a note for each row where `value` is missing or the mask `is_invalid` is true."""
    is_missing = np.broadcast_to(value.is_missing, len(is_invalid))
    missing_rows = np.flatnonzero(is_missing).tolist()
    notes: dict[int, RowNote] = dict.fromkeys(missing_rows, MissingRequiredValue())
    for row in np.flatnonzero(is_invalid & ~is_missing).tolist():
        if value.is_category:
            notes[row] = UnseenLevel(expression=value.text, level=str(value.data[row]))
        else:
            notes[row] = NonFiniteValue(expression=value.text)
    return notes


def find_extrapolations(
    name: str, values: Array, training_range: TrainingRange
) -> dict[int, Extrapolation]:
    """Return a note for each finite value of the column `name` that is beyond `training_range`."""
    minimum, maximum, margin = training_range
    is_outside = (values < minimum - margin) | (values > maximum + margin)
    return {
        row: Extrapolation(column=name, value=float(values[row]), minimum=minimum, maximum=maximum)
        for row in np.flatnonzero(np.isfinite(values) & is_outside).tolist()
    }


def find_changed_constants(value: Value, training_assignment: str) -> dict[int, ChangedConstant]:
    """Return a note for each row where `value` differs from its constant value in training.

    `training_assignment` is that constant, formatted as `name = value`.
    """
    observed_rows = np.flatnonzero(~value.is_missing).tolist()
    changed_rows = [
        row for row in observed_rows if format_assignment(value, row) != training_assignment
    ]
    return dict.fromkeys(changed_rows, ChangedConstant(assignment=training_assignment))


def describe_unseen_combination(factor_values: Sequence[Value], row: int) -> UnseenCombination:
    """Return the note on the combination that `factor_values` have in `row`; it omits bases."""
    assignments = tuple(
        format_assignment(value, row) for value in factor_values if np.ndim(value.data) == 1
    )
    return UnseenCombination(assignments=assignments)


def format_assignment(value: Value, row: int | np.integer) -> str:
    """Format the entry of `value` in `row` as `name = 'level'` or `name = number`."""
    entry = value.data[row]
    if value.is_category:
        return f"{value.text} = '{entry}'"
    return f"{value.text} = {entry:g}"
