"""The functions that a formula or an expression can call; `FUNCTIONS` lists all of them.

Arguments and results are `Value`s. Parameter names are part of the formula language, since users
write them as keywords and read them in messages. The exceptions are two keyword-only parameters
that `EvaluationScope` injects:

- `is_strict` is whether a reference to an unknown level is an error.
- `state` is the `FunctionState` of a stateful transform. The first call fills it from the training
  rows, and later calls reuse it. encoder.json stores its keys.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd
from formulaic import transforms

from r2flow.formula.arguments import (
    parse_flag,
    require_column,
    require_finite_values,
    require_integer,
    require_scalar,
)
from r2flow.formula.smooth_basis import evaluate_cardinal_splines, fit_smooth_basis
from r2flow.formula.values import (
    Value,
    apply_elementwise,
    apply_logical_or,
    compare_values,
    find_level_index,
)
from r2flow.readers.column_parsing import to_categorical
from r2flow.utils.arrays import Array
from r2flow.utils.errors import InputError
from r2flow.utils.limits import MAX_DEGREE, MAX_KNOTS, MAX_LEVELS, check_size

FunctionState = dict[str, Any]

DEFAULT_SPLINE_DEGREE = 3  # of `bs`, as in R
DEFAULT_KNOT_COUNT = 10  # of `s`, as in mgcv
MIN_KNOT_COUNT = 3  # a natural spline with two knots is linear


@dataclass(frozen=True)
class Contrast:
    """A contrast coding, "Treatment" or "Sum", and the level that it omits, if one is given."""

    name: str
    omitted_level: Value | None = None


def _wrap_ufunc(ufunc: np.ufunc) -> Callable[[Value], Value]:
    """Return a formula function that applies the unary `ufunc` to its argument `x`."""
    return lambda x: apply_elementwise(ufunc, x)


def _build_row_aggregator(statistic: str) -> Callable[..., Value]:
    """Return a formula function that computes the pandas aggregation `statistic` in each row."""

    def aggregate_rows(first: Value, *others: Value) -> Value:
        """Aggregate `first` and `others`, skipping missing values but not undefined ones."""
        values = (first, *others)
        columns = np.broadcast_arrays(*(np.atleast_1d(value.to_numbers()) for value in values))
        result = pd.DataFrame(np.column_stack(columns)).agg(statistic, axis=1).to_numpy()
        undefined_masks = (np.isnan(value.to_numbers()) & ~value.is_missing for value in values)
        is_undefined = reduce(np.logical_or, undefined_masks)
        is_missing = reduce(np.logical_and, (value.is_missing for value in values))
        return Value(np.where(is_undefined, np.nan, result).squeeze()[()], is_missing)

    return aggregate_rows


def _mark_present_values(x: Value) -> Value:
    """Return 0 where `x` is missing or undefined, and 1 elsewhere."""
    is_absent = x.is_missing if x.is_category else np.isnan(x.to_numbers())
    return Value(1.0 - is_absent)


def _match_any_level(x: Value, level: Value, *other_levels: Value, is_strict: bool) -> Value:
    """Return whether `x` equals `level` or any of `other_levels`."""
    candidates = (level, *other_levels)
    matches = (compare_values("==", x, candidate, is_strict) for candidate in candidates)
    return reduce(apply_logical_or, matches)


def _convert_to_categorical(x: Value, contrast: Value | None = None, *, is_strict: bool) -> Value:
    """Return `x` as a categorical value, with the coding `contrast` if that is given."""
    if not x.is_category:
        x = replace(x, data=to_categorical(pd.Series(require_column(x), name=x.text)).array)
    if contrast is None:
        return x
    coding = contrast.data
    if not isinstance(coding, Contrast):
        raise InputError(f"{contrast.text} is not a contrast: use Treatment or Sum.")
    omitted_level = None
    if coding.omitted_level is not None and is_strict:
        omitted_level = x.levels[find_level_index(x, coding.omitted_level, is_strict)]
    return replace(x, contrast=coding.name, omitted_level=omitted_level)


def _apply_treatment_coding(x: Value, ref: Value | None = None, *, is_strict: bool) -> Value:
    """Return `x` as a categorical value with treatment coding and the reference level `ref`."""
    return _convert_to_categorical(x, Value(Contrast("Treatment", ref)), is_strict=is_strict)


def _apply_sum_coding(x: Value, omit: Value | None = None, *, is_strict: bool) -> Value:
    """Return `x` as a categorical value with sum-to-zero coding and no column for `omit`."""
    return _convert_to_categorical(x, Value(Contrast("Sum", omit)), is_strict=is_strict)


def _center_column(x: Value, *, state: FunctionState) -> Value:
    """Subtract the training mean from `x`."""
    if "mean" not in state:
        state["mean"] = float(require_finite_values(x).mean())
    return Value(require_column(x) - state["mean"], x.is_missing)


def _standardize_column(x: Value, *, state: FunctionState) -> Value:
    """Center `x` and divide it by its training sd (`ddof=0`), or by 1 if it is constant."""
    if "sd" not in state:
        state["sd"] = float(require_finite_values(x).std()) or 1.0
    return Value(_center_column(x, state=state).data / state["sd"], x.is_missing)


def _build_polynomial_basis(
    x: Value, degree: Value | None = None, raw: Value | None = None, *, state: FunctionState
) -> Value:
    """Return orthogonal polynomials of `x`, or its powers if `raw`; shape `(row_count, degree)`."""
    column_count = 1 if degree is None else require_integer(degree, "degree", 1, MAX_DEGREE)
    _check_basis_size(x, column_count, state)
    if parse_flag(raw):
        state["raw"] = True
        return Value(require_column(x)[:, None] ** np.arange(1, column_count + 1), x.is_missing)

    recurrence = {key: state[key] for key in ("alpha", "norms2") if key in state}
    # High powers of the unstandardized values would overflow.
    standardized = _replace_infinities(_standardize_column(x, state=state).data)
    basis = np.asarray(transforms.poly(standardized, column_count, _state=recurrence))
    # formulaic keeps the recurrence's coefficients in dicts by degree; the state holds lists.
    for key, coefficients in recurrence.items():
        state[key] = [float(coefficients[index]) for index in range(len(coefficients))]
    return Value(basis, x.is_missing)


def _build_bspline_basis(
    x: Value,
    df: Value,
    *,
    degree: Value | None = None,
    intercept: Value | None = None,
    lower_bound: Value | None = None,
    upper_bound: Value | None = None,
    state: FunctionState,
) -> Value:
    """Return the B-spline basis of `x`, of shape `(row_count, df)`.

    The pieces are polynomials of `degree`, and the outer ones extend beyond the boundary knots
    `lower_bound` and `upper_bound`. With `intercept`, the basis also spans the constant.
    """
    spline_degree = DEFAULT_SPLINE_DEGREE
    if degree is not None:
        spline_degree = require_integer(degree, "degree", 1, MAX_DEGREE)
    has_intercept = parse_flag(intercept)
    intercept_count = int(has_intercept)
    column_count = require_integer(df, "df", spline_degree + intercept_count, MAX_LEVELS)
    _check_basis_size(x, column_count - intercept_count, state)

    numbers = _replace_infinities(require_column(x))
    columns = transforms.basis_spline(
        numbers,
        df=column_count,
        degree=spline_degree,
        include_intercept=has_intercept,
        lower_bound=None if lower_bound is None else require_scalar(lower_bound),
        upper_bound=None if upper_bound is None else require_scalar(upper_bound),
        extrapolation="extend",
        _state=state,
    )
    if np.any(np.diff(state["knots"]) < 0):
        raise InputError("`lower_bound` and `upper_bound` must enclose the knots.")
    basis = np.column_stack(list(columns.values()))
    return Value(np.where(np.isnan(numbers[:, None]), np.nan, basis), x.is_missing)


def _build_smooth_basis(x: Value, k: Value | None = None, *, state: FunctionState) -> Value:
    """Return the penalized spline basis of `x` with at most `k` knots.

    The shape is `(row_count, knot_count - 1)`; `smooth_basis` describes the columns.
    """
    max_knot_count = DEFAULT_KNOT_COUNT
    if k is not None:
        max_knot_count = require_integer(k, "k", MIN_KNOT_COUNT, MAX_KNOTS)
    check_size(len(require_column(x)), max_knot_count, "The basis")
    _check_basis_size(x, MIN_KNOT_COUNT - 1, state)

    standardized = _standardize_column(x, state=state)
    if "knots" not in state:
        knots, knot_values = fit_smooth_basis(require_finite_values(standardized), max_knot_count)
        state["knots"] = knots.tolist()
        state["values"] = knot_values.tolist()
    splines = evaluate_cardinal_splines(
        _replace_infinities(standardized.data), np.array(state["knots"])
    )
    return Value(splines @ state["values"], x.is_missing)


def _check_basis_size(x: Value, column_count: int, state: FunctionState) -> None:
    """Raise `InputError` if a basis of `column_count` columns in `x` exceeds the size limits.

    On the training rows, where `state` is empty, `x` also needs more distinct values than that.
    """
    check_size(len(require_column(x)), column_count, "The basis")
    if state:
        return
    distinct_count = len(np.unique(require_finite_values(x)))
    if distinct_count <= column_count:
        raise InputError(
            f"{x.text} has {distinct_count} distinct values, too few for {column_count} columns."
        )


def _replace_infinities(numbers: Array) -> Array:
    """Return a copy of `numbers` with NaN in place of infinite values."""
    return np.where(np.isfinite(numbers), numbers, np.nan)


FUNCTIONS: dict[str, Callable[..., Value]] = {
    "log": _wrap_ufunc(np.log),
    "log2": _wrap_ufunc(np.log2),
    "log10": _wrap_ufunc(np.log10),
    "log1p": _wrap_ufunc(np.log1p),
    "exp": _wrap_ufunc(np.exp),
    "exp2": _wrap_ufunc(np.exp2),
    "sqrt": _wrap_ufunc(np.sqrt),
    "abs": _wrap_ufunc(np.abs),
    "square": _wrap_ufunc(np.square),
    "sin": _wrap_ufunc(np.sin),
    "cos": _wrap_ufunc(np.cos),
    "minimum": lambda a, b: apply_elementwise(np.minimum, a, b),
    "maximum": lambda a, b: apply_elementwise(np.maximum, a, b),
    "I": lambda x: x,
    "row_mean": _build_row_aggregator("mean"),
    "row_median": _build_row_aggregator("median"),
    "present": _mark_present_values,
    "one_of": _match_any_level,
    "C": _convert_to_categorical,
    "factor": _convert_to_categorical,
    "T": _apply_treatment_coding,
    "S": _apply_sum_coding,
    "Treatment": lambda reference=None: Value(Contrast("Treatment", reference)),
    "Sum": lambda omit=None: Value(Contrast("Sum", omit)),
    "center": _center_column,
    "scale": _standardize_column,
    "standardize": _standardize_column,
    "poly": _build_polynomial_basis,
    "bs": _build_bspline_basis,
    "s": _build_smooth_basis,
    "offset": _wrap_ufunc(np.positive),
}
