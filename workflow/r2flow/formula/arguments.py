"""Validation and conversion of the arguments that formula functions receive."""

import numpy as np

from r2flow.formula.values import Value
from r2flow.utils.arrays import Array
from r2flow.utils.errors import InputError


def require_column(value: Value) -> Array:
    """Return `value` as a numeric array of shape `(row_count,)`; a scalar raises `InputError`."""
    numbers = value.to_numbers()
    if np.ndim(numbers) == 0:
        raise InputError(f"{value.text} must be a column.")
    return numbers


def require_finite_values(value: Value) -> Array:
    """Return the finite entries of the column `value`; raise `InputError` if it has none."""
    numbers = require_column(value)
    is_finite = np.isfinite(numbers)
    if not is_finite.any():
        raise InputError(f"{value.text} has no finite value.")
    return numbers[is_finite]


def require_scalar(value: Value) -> float:
    """Return `value` as a float; raise `InputError` unless it is a single finite number."""
    number = value.to_numbers()
    if np.ndim(number) > 0 or not np.isfinite(number):
        raise InputError(f"{value.text} must be a single finite number.")
    return float(number)


def require_integer(value: Value, parameter_name: str, minimum: int, maximum: int) -> int:
    """Return `value` as an integer from `minimum` to `maximum`, both inclusive.

    Any other value raises an `InputError` that names `parameter_name`.
    """
    number = require_scalar(value)
    if number % 1 != 0 or not minimum <= number <= maximum:
        raise InputError(
            f"`{parameter_name}` must be an integer from {minimum} to {maximum}, not {number:g}."
        )
    return int(number)


def parse_flag(value: Value | None) -> bool:
    """Return whether the optional argument `value` is given and nonzero."""
    return value is not None and require_scalar(value) != 0
