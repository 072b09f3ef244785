"""The encoder: everything fitted to the training rows that the encoding of new rows needs."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pydantic import BaseModel

from r2flow.encoding.contrasts import Factor
from r2flow.encoding.encoded_rows import EncodedRows, RowWarning
from r2flow.encoding.group_coding import GroupCoding
from r2flow.encoding.row_notes import (
    TrainingRange,
    find_changed_constants,
    find_unusable_values,
    mask_invalid_rows,
)
from r2flow.encoding.term_encoder import CodedTerm, TermEncoder, list_design_columns
from r2flow.formula.expressions import EvaluationScope
from r2flow.formula.functions import FunctionState
from r2flow.formula.syntax import Node, build_column_node
from r2flow.formula.values import Value
from r2flow.formula.variables import DerivedColumn, NewVariables
from r2flow.model.design import Design
from r2flow.model.groups import GroupTerms
from r2flow.model.linear_predictor import LinearPredictor
from r2flow.readers.column_parsing import ColumnFormat, to_categorical
from r2flow.readers.table import ColumnNotFoundError, Table
from r2flow.records.notes.predictions import NewGroup, UnknownTrials
from r2flow.utils.arrays import Array
from r2flow.utils.errors import InputError


class EncodedPredictor(NamedTuple):
    """The part of a design that depends on one predictor, for new rows.

    Attributes
    ----------
    column_indices
        The design's columns of the intercept, of the predictor's terms and of their lower-order
        terms.
    matrix
        Those columns in the data's units, with NaN in a row that cannot be predicted; shape
        `(row_count, len(column_indices))`.
    offset
        The offset; shape `(row_count,)`.
    """

    column_indices: list[int]
    matrix: Array
    offset: Array


class Encoder(BaseModel):
    """Converts a table to rows of a design, as the training table was converted.

    The means, the sds and the transform of the raw columns belong to the `LinearPredictor`. A
    source column is a column of the table, as opposed to a derived one. A predictor is a source
    column on which a term depends.

    Attributes
    ----------
    column_formats
        The format in which each source column is parsed.
    derived_columns
        The definition of each derived column.
    function_states
        The state of each call of a stateful transform, by the call's source text.
    factors
        The distinct factors of the population-level terms.
    terms
        The population-level terms, including those whose columns are all redundant.
    groups
        The coding of each grouping factor.
    offsets, response, trials
        The expressions for the offsets, the outcome and a binomial outcome's trials.
    outcome_codes
        The value of y for each level of an ordinal or binary outcome.
    imputable_columns
        The source columns in which a missing value is imputed instead of excluding its row.
    training_ranges
        The range of each numeric column, for the detection of extrapolation.
    constants
        The factors that were dropped as constant, each with its value as `name = value`.
    auxiliary_encoders
        The encoder of each of the design's `auxiliary_predictors`, by the parameter's name.
    """

    column_formats: dict[str, ColumnFormat]
    derived_columns: dict[str, DerivedColumn]
    function_states: dict[str, FunctionState]
    factors: list[Factor]
    terms: list[CodedTerm]
    groups: list[GroupCoding] = []
    offsets: list[Node]
    response: Node
    trials: Node | None = None
    outcome_codes: dict[str, float] = {}
    imputable_columns: list[str] = []
    training_ranges: dict[str, TrainingRange]
    constants: list[tuple[Node, str]] = []
    auxiliary_encoders: dict[str, Encoder] = {}

    @property
    def predictor_names(self) -> list[str]:
        """The source columns on which the design's terms depend."""
        return [
            name
            for name, terms in self._terms_by_predictor.items()
            if any(term.design_index is not None for term in terms)
        ]

    @property
    def smoothed_predictor_names(self) -> list[str]:
        """The predictors on which a smooth depends."""
        return [
            name
            for name in self.predictor_names
            if any(factor.expression.is_smooth for factor in self.get_factors(name))
        ]

    @cached_property
    def _terms_by_predictor(self) -> dict[str, list[CodedTerm]]:
        """The terms that depend on each source column."""
        terms_by_predictor = defaultdict(list)
        for term in self.terms:
            names = (
                name
                for index in term.factor_indices
                for name in self._list_source_columns(self.factors[index])
            )
            for name in dict.fromkeys(names):
                terms_by_predictor[name].append(term)
        return dict(terms_by_predictor)

    def get_factors(self, name: str) -> list[Factor]:
        """Return the factors of all terms that depend on the predictor `name`, with repeats."""
        terms = self._terms_by_predictor[name]
        return [self.factors[index] for term in terms for index in term.factor_indices]

    def has_only_univariate_terms(self, name: str) -> bool:
        """Return whether the terms of the predictor `name` depend on no other source column."""
        return all(self._list_source_columns(factor) == [name] for factor in self.get_factors(name))

    def get_predictor_columns(self, name: str, design: Design) -> list[int]:
        """Return the indices of the raw columns of `design` that depend on the predictor `name`."""
        return list_design_columns(self._terms_by_predictor[name], design.predictor)[1:]

    def get_levels(self, name: str, values: pd.Series) -> list[Any]:
        """Return the distinct values of the predictor `name` if it is categorical or binary.

        The baseline comes first. `values` is the predictor's column, and the result has its type:
        floats for a numeric column. The result is empty for a continuous predictor.
        """
        is_categorical = values.dtype == "category"
        column = build_column_node(name)
        for factor in self.get_factors(name):
            # The factor is the column itself, or a call such as C(column).
            is_this_column = column in (factor.expression, *factor.expression.args[:1])
            if factor.levels and is_this_column:
                levels = list(factor.levels)
                if not factor.sums_to_zero:
                    levels.insert(0, levels.pop(factor.omitted_level_index))
                return levels if is_categorical else [float(level) for level in levels]
        if is_categorical:
            return values.cat.categories.tolist()
        distinct_values = np.unique(values.dropna()).tolist()
        return distinct_values if len(distinct_values) == 2 else []

    def build_scope(self, table: Table) -> EvaluationScope:
        """Return a scope that evaluates expressions on `table` as on the training table."""

        def read_column(name: str) -> Value:
            """Read the source column `name`, or a derived column that `table` provides."""
            if name in self.column_formats:
                header = table.resolve_name(name)
                values = table.get_column_with_format(header, self.column_formats[name])
            else:
                values = table.get_column(name).values
                if self.derived_columns[name].is_categorical:
                    values = to_categorical(values)
            return Value.from_series(values)

        variables = NewVariables(
            read_column, table.row_numbers, self.derived_columns, table.column_names
        )
        return EvaluationScope(variables, self.function_states, is_strict=False)

    def transform(self, table: Table, design: Design) -> EncodedRows:
        """Encode `table` as rows of `design`. The result for a row depends on no other row."""
        rows = self._encode_rows(table, design.predictor)
        for name, encoder in self.auxiliary_encoders.items():
            auxiliary_rows = encoder._encode_rows(table, design.auxiliary_predictors[name])
            rows.add_auxiliary_rows(name, auxiliary_rows)
        return rows

    def _encode_rows(self, table: Table, predictor: LinearPredictor) -> EncodedRows:
        """Encode `table` as rows of `predictor`, the one that this encoder was fitted with."""
        scope = self.build_scope(table)
        column_indices, rows = self._encode_terms(
            self.terms, scope, len(table.row_numbers), predictor, allows_imputation=True
        )
        rows.matrix = predictor.scaling.transform_raw_columns(rows.matrix, column_indices)
        # Notes on the table as a whole are attached to its first row.
        rows.warnings += [RowWarning({0: note}) for note in table.notes]
        if self.groups:
            _add_groups(rows, self.groups, scope)
        if self.trials:
            _add_trials(rows, self.trials, scope)

        stateless_scope = replace(scope, function_states=None)
        for node, training_assignment in self.constants:
            with suppress(InputError):  # no model needs the column, so it may be absent or invalid
                value = stateless_scope.evaluate(node)
                rows.warnings.append(RowWarning(find_changed_constants(value, training_assignment)))
        return rows

    def encode_outcome(self, table: Table) -> Array:
        """Return the outcome of `table`, coded as the design's y; NaN if missing or invalid."""
        value = self.build_scope(table).evaluate(self.response)
        if not self.outcome_codes:
            numbers = value.to_numbers()
            return np.where(np.isfinite(numbers), numbers, np.nan)
        outcome = Value.from_series(to_categorical(pd.Series(value.data, name=value.text)))
        codes_by_level = [self.outcome_codes.get(level, np.nan) for level in outcome.levels]
        return outcome.map_levels(codes_by_level)

    def encode_predictor(
        self, name: str, read_column: Callable[[str], Value], row_index: pd.Index, design: Design
    ) -> EncodedPredictor:
        """Encode the terms of `design` that depend on the predictor `name`.

        `read_column` returns a source column of the new rows, whose labels are `row_index`.
        """
        terms = self._terms_by_predictor[name]
        # The estimability of an interaction is tested against its lower-order terms.
        required_indices = {index for term in terms for index in term.lower_order_terms}
        absent_indices = required_indices - {term.design_index for term in terms}
        if absent_indices:
            terms = terms + [term for term in self.terms if term.design_index in absent_indices]

        variables = NewVariables(read_column, row_index, self.derived_columns)
        scope = EvaluationScope(variables, self.function_states, is_strict=False)
        column_indices, rows = self._encode_terms(terms, scope, len(row_index), design.predictor)
        for warning in rows.warnings:
            if warning.prevents_prediction:
                rows.matrix[list(warning.notes_by_row)] = np.nan
        return EncodedPredictor(column_indices, rows.matrix, rows.offset)

    def find_missing_cells(self, frame: pd.DataFrame, design: Design) -> Array:
        """Mask the entries of the matrix of `design` that depend on a missing value in `frame`.

        `frame` holds the source columns. The shape is `(len(frame), column_count)`.
        """
        variables = NewVariables(
            lambda name: Value.from_series(frame[name]), frame.index, self.derived_columns
        )
        scope = EvaluationScope(variables, self.function_states, is_strict=False)
        column_indices, rows = self._encode_terms(self.terms, scope, len(frame), design.predictor)
        return np.isnan(design.predictor.scaling.transform_raw_columns(rows.matrix, column_indices))

    def _encode_terms(
        self,
        terms: Sequence[CodedTerm],
        scope: EvaluationScope,
        row_count: int,
        predictor: LinearPredictor,
        allows_imputation: bool = False,
    ) -> tuple[list[int], EncodedRows]:
        """Encode `terms` for the `row_count` rows of `scope`; see `TermEncoder.encode_terms`.

        If `allows_imputation`, a missing value in an imputable column prevents no prediction.
        """
        imputable_factors = self._find_imputable_factors() if allows_imputation else {}
        term_encoder = TermEncoder(
            scope, row_count, self.factors, self.training_ranges, imputable_factors
        )
        return term_encoder.encode_terms(terms, self.offsets, predictor)

    def _find_imputable_factors(self) -> dict[int, tuple[str, ...]]:
        """Return the source columns of each factor that has only imputable ones, by its index."""
        imputable_columns = set(self.imputable_columns)
        imputable_factors = {}
        for index, factor in enumerate(self.factors):
            source_columns = self._list_source_columns(factor)
            if imputable_columns.issuperset(source_columns):
                imputable_factors[index] = tuple(source_columns)
        return imputable_factors

    def _list_source_columns(self, factor: Factor) -> list[str]:
        """Return the source columns on which `factor` depends, directly or through derived ones."""
        names = factor.expression.column_names
        for name in names:  # a breadth-first search: the loop extends the list
            if name in self.derived_columns:
                dependencies = self.derived_columns[name].expression.column_names
                names += [dependency for dependency in dependencies if dependency not in names]
        return [name for name in names if name not in self.derived_columns]


def _add_groups(rows: EncodedRows, codings: Sequence[GroupCoding], scope: EvaluationScope) -> None:
    """Encode the grouping factors `codings` in `scope`, and add them with warnings to `rows`.

    A row belongs to a new group if its level is unseen or missing, or if a key column is absent.
    """
    row_count = len(rows.matrix)
    level_codes = []
    values = []
    for coding in codings:
        try:
            codes = coding.encode_levels(scope.evaluate)
        except ColumnNotFoundError:
            codes = np.full(row_count, -1)
        level_codes.append(codes)
        new_group_rows = np.flatnonzero(codes < 0).tolist()
        note = NewGroup(factor=coding.grouping.name)
        rows.warnings.append(RowWarning(dict.fromkeys(new_group_rows, note)))

        values.append(coding.encode_values(scope.evaluate, row_count))
        for factor in coding.factors:
            value = scope.evaluate(factor.expression)
            notes = find_unusable_values(value, mask_invalid_rows(factor.encode_values(value)))
            rows.warnings.append(RowWarning(notes, prevents_prediction=True))
    groupings = [coding.grouping for coding in codings]
    rows.groups = GroupTerms(groupings, np.column_stack(level_codes), np.hstack(values))


def _add_trials(rows: EncodedRows, expression: Node, scope: EvaluationScope) -> None:
    """Evaluate the trials' `expression` in `scope`, and add them with a warning to `rows`.

    The trials are unknown, or NaN, unless their columns are present and give a positive integer.
    """
    rows.trials = np.full(len(rows.matrix), np.nan)
    with suppress(ColumnNotFoundError):
        trials = scope.evaluate(expression).to_numbers()
        rows.trials[:] = np.where((trials >= 1) & (trials % 1 == 0), trials, np.nan)
    unknown_rows = np.flatnonzero(np.isnan(rows.trials)).tolist()
    note = UnknownTrials(expression=expression.label)
    rows.warnings.append(RowWarning(dict.fromkeys(unknown_rows, note)))
