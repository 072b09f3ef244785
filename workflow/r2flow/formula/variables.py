"""The columns that expressions can reference: a table's source columns and its derived columns."""

from collections.abc import Callable, Collection, Mapping

import numpy as np
import pandas as pd
from pydantic import BaseModel

from r2flow.config.schema import ReadOptions
from r2flow.formula.expressions import EvaluationScope, resolve_names
from r2flow.formula.functions import FunctionState
from r2flow.formula.syntax import MAX_DEPTH, Node, parse_expression
from r2flow.formula.values import Value
from r2flow.readers.column_parsing import to_categorical
from r2flow.readers.table import Table
from r2flow.utils.errors import InputError


class DerivedColumn(BaseModel):
    """The definition of a column under `derive`, with the states fitted to the training table."""

    expression: Node
    function_states: dict[str, FunctionState] = {}
    missing_codes: list[str] = []  # the values that the config declares as missing-value codes
    is_categorical: bool = False  # whether the config declares the column categorical
    level_order: list[str] | None = None  # the declared order of the levels

    def compute_values(
        self, name: str, get_column: Callable[[str], Value], row_index: pd.Index, is_strict: bool
    ) -> Value:
        """Evaluate the column, and apply its declared missing-value codes and levels.

        Parameters
        ----------
        name
            The name of this column, for messages.
        get_column
            Returns the value of a column that the expression references.
        row_index
            The labels of the rows.
        is_strict
            Whether these are the training rows, whose levels must match the declared ones.
        """
        scope = EvaluationScope(get_column, self.function_states, is_strict)
        value = scope.evaluate(self.expression)
        if value.is_category:
            series = pd.Series(value.data, index=row_index, name=name)
            series = series.mask(series.isin(self.missing_codes))
        else:
            series = pd.Series(value.to_numbers(), index=row_index, dtype=float, name=name)

        numeric_codes = pd.to_numeric(self.missing_codes, errors="coerce")
        is_missing_code = series.isin(numeric_codes) & series.notna()
        series = series.mask(is_missing_code)
        if self.is_categorical:
            return Value.from_series(
                to_categorical(series, self.level_order if is_strict else None)
            )
        # The mask is not `series.isna()`, which would also mark undefined values as missing.
        is_missing = value.is_missing | is_missing_code.to_numpy()
        return Value(Value.from_series(series).data, is_missing, name)


class Variables:
    """The source and derived columns of the training table; call it with a name to get one.

    Columns are computed on demand, so an error in an unused column has no effect.

    Attributes
    ----------
    table
        The training table.
    read_options
        The options that define the derived columns.
    derived_expressions
        The source text of each derived column, by its name.
    column_names
        The names of the source columns, followed by those of the derived columns.
    """

    def __init__(self, table: Table, read_options: ReadOptions) -> None:
        """Combine the columns of `table` with those under `derive` in `read_options`."""
        self.table = table
        self.read_options = read_options
        self.derived_expressions = {
            _normalize_whitespace(name): text for name, text in read_options.derive.items()
        }
        self.column_names = [*table.column_names, *self.derived_expressions]
        self._derived_names = tuple(self.derived_expressions)
        self._derived_columns: dict[str, DerivedColumn] = {}
        self._cached_values: dict[str, Value] = {}

        conflicting_names = set(self._derived_names) & set(table.column_names)
        if conflicting_names:
            raise InputError(
                f"{table.name} already has a column '{min(conflicting_names)}'. Use another name "
                "under `derive`."
            )

    def __call__(self, name: str) -> Value:
        """Return all rows of the source or derived column `name`."""
        if name in self._cached_values:
            return self._cached_values[name]
        if name not in self.derived_expressions:
            return Value.from_series(self.table.get_column(name).values)
        derived_column = self.get_derived_column(name)
        value = derived_column.compute_values(name, self, self.table.row_numbers, is_strict=True)
        self._cached_values[name] = value
        return value

    def with_columns(self, columns: Mapping[str, pd.Series]) -> Variables:
        """Return variables in which `columns` replace the source columns of the same names."""
        if not columns:
            return self
        variables = Variables(self.table, self.read_options)
        variables._cached_values = {
            name: Value.from_series(series) for name, series in columns.items()
        }
        return variables

    def resolve_name(self, name: str) -> str:
        """Return the source or derived column that `name` denotes, or raise `InputError`."""
        return self.table.resolve_name(name, self._derived_names)

    def parse_expression(self, text: str) -> Node:
        """Parse the expression `text`, and resolve its names to columns."""
        return resolve_names(parse_expression(text), self.resolve_name)

    def get_derived_column(self, name: str, dependents: tuple[str, ...] = ()) -> DerivedColumn:
        """Return the definition of the derived column `name`, parsing it on first use.

        `dependents` is the chain of derived columns whose parsing led to this call; it detects
        circular definitions.
        """
        if name in dependents:
            raise InputError(f"The derived column '{name}' has a circular definition.")
        if len(dependents) > MAX_DEPTH:
            raise InputError(f"'{dependents[0]}' is derived in more than {MAX_DEPTH} steps.")
        if name not in self._derived_columns:
            self._derived_columns[name] = self._parse_derived_column(name, dependents)
        return self._derived_columns[name]

    def _parse_derived_column(self, name: str, dependents: tuple[str, ...]) -> DerivedColumn:
        """Parse the derived column `name` and its dependencies; `dependents` detects cycles."""
        expression = self.parse_expression(self.derived_expressions[name])
        for dependency in expression.column_names:
            if dependency in self.derived_expressions:
                self.get_derived_column(dependency, (*dependents, name))

        options = self.read_options
        level_order = _get_column_option(options.levels, name)
        is_listed = _get_column_option(dict.fromkeys(options.categorical, True), name)
        return DerivedColumn(
            expression=expression,
            missing_codes=_get_column_option(options.missing, name) or [],
            is_categorical=bool(level_order or is_listed),
            level_order=level_order,
        )

    def list_source_columns(self, names: list[str]) -> list[str]:
        """Return `names`, followed by all columns that they are derived from, transitively."""
        columns = list(names)
        for name in columns:  # a breadth-first search: the loop extends the list
            if name in self.derived_expressions:
                dependencies = self.get_derived_column(name).expression.column_names
                columns += [dependency for dependency in dependencies if dependency not in columns]
        return columns

    def evaluate(self, node: Node) -> Value:
        """Evaluate `node` on all rows, and discard the states of its stateful transforms."""
        scope = EvaluationScope(self, function_states={})
        return self._broadcast_to_rows(scope.evaluate(node))

    def evaluate_without_fitting(self, node: Node) -> Value:
        """Evaluate `node` on all rows, with the identity in place of its stateful transforms.

        That suffices to locate missing values and to detect a constant.
        """
        scope = EvaluationScope(self, function_states=None)
        return self._broadcast_to_rows(scope.evaluate(node))

    def _broadcast_to_rows(self, value: Value) -> Value:
        """Return `value` with data and a missingness mask of shape `(row_count,)`."""
        row_count = len(self.table.row_numbers)
        data = value.data if value.is_category else np.broadcast_to(value.to_numbers(), row_count)
        return Value(data, np.broadcast_to(value.is_missing, row_count), value.text)


class NewVariables:
    """The columns of new rows, derived as in training; call it with a name to get one."""

    def __init__(
        self,
        read_column: Callable[[str], Value],
        row_index: pd.Index,
        derived_columns: Mapping[str, DerivedColumn],
        provided_names: Collection[str] = (),
    ) -> None:
        """Set up the lazy evaluation of the columns.

        Parameters
        ----------
        read_column
            Returns a column that the new rows contain, given its name.
        row_index
            The labels of the new rows.
        derived_columns
            The definitions from the training table, by name.
        provided_names
            Columns that the new rows contain. A derived column among them is read, not computed.
        """
        self._read_column = read_column
        self._row_index = row_index
        self._derived_columns = derived_columns
        self._provided_names = provided_names
        self._cached_values: dict[str, Value] = {}

    def __call__(self, name: str) -> Value:
        """Return the source or derived column `name`."""
        if name in self._cached_values:
            return self._cached_values[name]
        if name in self._derived_columns and name not in self._provided_names:
            derived_column = self._derived_columns[name]
            value = derived_column.compute_values(name, self, self._row_index, is_strict=False)
        else:
            value = self._read_column(name)
        self._cached_values[name] = value
        return value


def _normalize_whitespace(name: str) -> str:
    """Strip `name`, and collapse each run of whitespace in it to one space."""
    return " ".join(name.split())


def _get_column_option[T](options_by_column: Mapping[str, T], name: str) -> T | None:
    """Return the entry of `options_by_column` for `name`, ignoring case and extra whitespace."""
    normalized_options = {
        _normalize_whitespace(key).casefold(): option for key, option in options_by_column.items()
    }
    return normalized_options.get(name.casefold())
