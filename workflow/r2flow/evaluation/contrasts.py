"""Counterfactual values of a predictor, and the pairs of them that effects compare.

A predictor is a column of the user's table. When it is set to other values, every derived column,
term and offset that depends on it is encoded again, and the other predictors keep their values.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from r2flow.evaluation.row_sampling import get_trials
from r2flow.evaluation.support import Support
from r2flow.formula.values import Value
from r2flow.preprocessing.prepared_data import PreparedData
from r2flow.utils.arrays import Array

MAX_STEP_REDUCTION_COUNT = 6  # each by a factor of ten
MIN_SUPPORTED_SHARE = 0.5  # of the rows; a step that keeps fewer in the observed range is reduced


@dataclass(frozen=True)
class Counterfactual:
    """The change of the model matrix and the offset when a predictor is set to other values.

    Attributes
    ----------
    columns
        The indices of the design's columns that depend on the predictor.
    matrix_change : Array of shape (row_count, len(columns))
        The counterfactual minus the observed values of those columns, in the data's units. It is
        NaN in a row that the model cannot predict after the change.
    offset_change : Array of shape (row_count,)
        The counterfactual minus the observed offset.
    is_supported : Array of shape (row_count,)
        Whether every term stays in its observed range.
    """

    columns: list[int]
    matrix_change: Array
    offset_change: Array
    is_supported: Array

    @property
    def is_predictable(self) -> Array:
        """Whether the model can predict each row after the change."""
        return np.isfinite(self.matrix_change.sum(axis=1) + self.offset_change)

    def compute_eta_change(self, coefficients: Array, rows: Array) -> Array:
        """Compute the change of η in `rows`, with the shape `(len(rows), draw_count)`.

        `coefficients` has the shape `(draw_count, design_column_count)`, in the data's units.
        """
        slopes = coefficients[:, self.columns]
        return self.matrix_change[rows] @ slopes.T + self.offset_change[rows, None]


@dataclass(frozen=True)
class Contrast:
    """Two counterfactuals of one predictor, whose predictions an effect compares.

    Attributes
    ----------
    label
        The value of the `contrast` column in effects.csv.
    comparison
        The higher value of a numeric predictor, or a level other than the baseline.
    reference
        The lower value, or the baseline level.
    step
        The difference between the two values, or NaN for two levels.
    """

    label: str
    comparison: Counterfactual
    reference: Counterfactual
    step: float = np.nan

    @property
    def columns(self) -> list[int]:
        """The indices of the design's columns that depend on the predictor."""
        return self.comparison.columns

    @property
    def is_predictable(self) -> Array:
        """Whether the model can predict each row under both counterfactuals."""
        return self.comparison.is_predictable & self.reference.is_predictable

    @property
    def is_supported(self) -> Array:
        """Whether each row is predictable and in every term's observed range under both."""
        return self.is_predictable & self.comparison.is_supported & self.reference.is_supported

    def compute_matrix_difference(self, rows: Array) -> Array:
        """Compute the comparison minus the reference in `rows` and `columns` of the matrix."""
        return (self.comparison.matrix_change - self.reference.matrix_change)[rows]

    def compute_offset_difference(self, rows: Array) -> Array:
        """Compute the comparison minus the reference in the offset of `rows`."""
        return (self.comparison.offset_change - self.reference.offset_change)[rows]


class _Encoding(NamedTuple):
    """The design's `columns` that depend on a predictor, their values, and the rows' offset."""

    columns: list[int]
    matrix: Array
    offset: Array


class Predictor:
    """A column of the user's table, which builds its counterfactuals and contrasts.

    Attributes
    ----------
    values
        The predictor's values in the rows that are changed.
    levels
        Its levels with the baseline first, or an empty list if it is treated as numeric.
    """

    def __init__(self, prepared: PreparedData, name: str, sample: pd.DataFrame) -> None:
        """Represent the column `name` in `sample`, a subset of the rows of `prepared.sample`."""
        self.prepared = prepared
        self.name = name
        self.sample = sample
        self.values = sample[name]
        self.levels = prepared.encoder.get_levels(name, self.values)
        self._observed_encoding = self._encode_values(self.values)
        self._support = Support(prepared, name)

    def build_counterfactual(self, values: Any) -> Counterfactual:
        """Set the predictor to `values`, which is one value for all rows or a series of them."""
        new_values = pd.Series(values, self.sample.index, self.values.dtype, self.name)
        encoding = self._encode_values(new_values)
        return Counterfactual(
            columns=encoding.columns,
            matrix_change=encoding.matrix - self._observed_encoding.matrix,
            offset_change=encoding.offset - self._observed_encoding.offset,
            is_supported=self._support.contains_rows(self.sample, new_values),
        )

    def iter_contrasts(self) -> Iterator[Contrast]:
        """Yield each level against the baseline, or one step of a numeric predictor."""
        if not self.levels:
            yield self._build_numeric_contrast()
            return
        baseline, *other_levels = self.levels
        reference = self.build_counterfactual(baseline)
        for level in other_levels:
            label = f"{format_level(level)} against {format_level(baseline)}"
            yield Contrast(label, self.build_counterfactual(level), reference)

    def _encode_values(self, values: pd.Series) -> _Encoding:
        """Encode the rows of the sample with `values` in place of the predictor's."""

        def get_column(name: str) -> Value:
            """Return the table's column `name` after the replacement."""
            return Value.from_series(values if name == self.name else self.sample[name])

        columns, matrix, offset = self.prepared.encoder.encode_predictor(
            self.name, get_column, self.sample.index, self.prepared.design
        )
        return _Encoding(columns, matrix, offset)

    def _build_numeric_contrast(self) -> Contrast:
        """Build the contrast with the largest step that `MIN_SUPPORTED_SHARE` of the rows support.

        The step of an integer predictor is never reduced. If no step qualifies, the smallest is
        used.
        """
        observed_values = self.prepared.get_observed_values(self.name)
        is_integer = not (observed_values % 1).any()
        initial_step = self._choose_initial_step(np.ptp(observed_values))
        trials = get_trials(self.prepared.design, self.sample)
        max_reduction_count = 0 if is_integer else MAX_STEP_REDUCTION_COUNT
        for reduction_count in range(max_reduction_count + 1):
            step = initial_step / 10**reduction_count
            contrast = self._build_step_contrast(step, observed_values, is_integer)
            if np.average(contrast.is_supported, weights=trials) >= MIN_SUPPORTED_SHARE:
                break
        return contrast

    def _choose_initial_step(self, range_width: float) -> float:
        """Choose 1 or, if `range_width` is too small for it, a power of ten of at most half."""
        if not self._support.is_linear:
            # The step measures a curve's local slope, so it spans at most half of the range.
            allows_unit_step = range_width >= 2
        elif self.prepared.design.family.has_identity_mean:
            # The effect is the coefficient even if the step extends beyond the range.
            allows_unit_step = range_width > 0.5
        else:
            allows_unit_step = range_width >= 1
        if allows_unit_step or not range_width:
            return 1.0
        return 10 ** np.floor(np.log10(range_width / 2))

    def _build_step_contrast(
        self, step: float, observed_values: pd.Series, is_integer: bool
    ) -> Contrast:
        """Build an increase by `step` that starts at each row's value if `is_integer`.

        Otherwise it is centered on that value. Where it would leave the range of
        `observed_values`, it is shifted into that range.
        """
        start = self.values if is_integer else self.values - step / 2
        lower = np.maximum(np.minimum(start, observed_values.max() - step), observed_values.min())
        upper = lower + step
        if step <= np.ptp(observed_values):
            upper = np.minimum(upper, observed_values.max())  # it can exceed that by rounding
        position = " from each row's value" if is_integer else ", centred on each row's value"
        return Contrast(
            label=f"an increase of {step:g}{position}",
            comparison=self.build_counterfactual(upper),
            reference=self.build_counterfactual(lower),
            step=step,
        )


def format_level(level: str | float) -> str:
    """Format `level` as a label, a number without trailing zeros or rounding noise."""
    return level if isinstance(level, str) else f"{level:.15g}"
