"""The evaluation of expressions on the rows that a model is fitted to."""

from dataclasses import replace

import numpy as np
import pandas as pd

from r2flow.formula.expressions import EvaluationScope
from r2flow.formula.syntax import Node
from r2flow.formula.values import Value
from r2flow.formula.variables import Variables
from r2flow.utils.arrays import Array
from r2flow.utils.errors import InputError
from r2flow.utils.limits import MAX_ABSOLUTE_VALUE


class TrainingRows:
    """The rows on which stateful transforms estimate their means, scales and knots.

    Attributes
    ----------
    variables
        The columns of the whole table.
    row_numbers
        The number of each training row in its file, for messages.
    scope
        The scope that accumulates the function states.
    """

    def __init__(self, variables: Variables, is_used: Array) -> None:
        """Select the rows of `variables` where the mask `is_used` is true."""
        self.variables = variables
        # A slice gives views of the columns instead of copies.
        self._row_selector = slice(None) if is_used.all() else is_used
        self.row_numbers: pd.Index = variables.table.row_numbers[self._row_selector]
        self.scope = EvaluationScope(self.get_column, function_states={})

    def get_column(self, name: str) -> Value:
        """Return the training rows of the source or derived column `name`."""
        value = self.variables(name)
        is_missing = np.broadcast_to(value.is_missing, len(value.data))
        return replace(
            value, data=value.data[self._row_selector], is_missing=is_missing[self._row_selector]
        )

    def evaluate(self, node: Node) -> Value:
        """Evaluate `node` for every training row; a non-finite result raises `InputError`."""
        value = self.scope.evaluate(node)
        if value.is_category:
            self.check_finite(~value.data.isna(), node.label)
            return value
        numbers = value.data if np.ndim(value.data) == 2 else value.to_numbers()
        if np.ndim(numbers) == 0:
            numbers = np.full(len(self.row_numbers), numbers)
        self.check_finite(np.abs(numbers) < MAX_ABSOLUTE_VALUE, node.label)
        return replace(value, data=numbers)

    def check_finite(self, is_finite: Array, label: str) -> None:
        """Raise an `InputError` that names `label` and the first row where `is_finite` is false.

        `is_finite` has shape `(row_count,)` or `(row_count, column_count)`.
        """
        if is_finite.all():
            return
        row_indices = np.nonzero(~is_finite)[0]
        raise InputError(
            f"'{label}' in row {self.row_numbers[row_indices[0]]} is infinite or undefined (the "
            "log of zero or of a negative number, or a division by zero?). Correct it, or leave "
            "such rows out with `where`."
        )
