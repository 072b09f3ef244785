"""The observed outcome of a regression model, and the sets of values that an outcome can take."""

from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Self

import numpy as np

from r2flow.utils.arrays import Array, check_shape


class Support(Enum):
    """The values that a family gives positive probability."""

    REAL = auto()
    POSITIVE = auto()
    COUNT = auto()
    BINARY = auto()
    PROPORTION = auto()  # successes divided by their trials
    ORDINAL = auto()  # the scores of ordered levels


@dataclass(frozen=True)
class Response:
    """The outcome of each row, with the weight that the row has in the likelihood.

    Attributes
    ----------
    name
        The outcome as the formula spells it.
    values
        Shape `(row_count,)`. The outcome, coded as the family's `Support` says.
    trials
        Shape `(row_count,)`, or None. The trials of which `values` are the successful share.
    tempering_powers
        Shape `(row_count,)`, or None for ones. The exponent of each row's likelihood.
    """

    name: str
    values: Array
    trials: Array | None = None
    tempering_powers: Array | None = None

    def __post_init__(self) -> None:
        """Raise `ValueError` unless each array has one value for each row."""
        check_shape("values", self.values, (len(self.values),))
        check_shape("trials", self.trials, self.values.shape)
        check_shape("tempering_powers", self.tempering_powers, self.values.shape)

    @property
    def row_count(self) -> int:
        """The number of rows."""
        return len(self.values)

    @property
    def row_weights(self) -> Array | None:
        """The number of observations that each row counts as, or None if that is always one."""
        if self.tempering_powers is None:
            return self.trials
        if self.trials is None:
            return self.tempering_powers
        return self.tempering_powers * self.trials

    @property
    def weighted_row_count(self) -> float:
        """The number of observations in the likelihood: the sum of `row_weights`."""
        weights = self.row_weights
        return self.row_count if weights is None else float(weights.sum())

    def select_rows(self, rows: Array) -> Self:
        """Return the response of the rows with the indices `rows`."""
        powers = self.tempering_powers
        return replace(
            self,
            values=self.values[rows],
            trials=None if self.trials is None else self.trials[rows],
            tempering_powers=None if powers is None else powers[rows],
        )

    def temper_rows(self, rows: Array, inverse_temperature: float) -> Self:
        """Return a response in which the likelihood of `rows` has this exponent."""
        is_tempered = np.isin(np.arange(self.row_count), rows)
        return replace(self, tempering_powers=np.where(is_tempered, inverse_temperature, 1.0))
