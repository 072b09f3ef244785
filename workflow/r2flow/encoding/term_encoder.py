"""The encoding of new rows as the raw columns of population-level terms."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel

from r2flow.encoding import contrasts
from r2flow.encoding.contrasts import ColumnBlock, Factor
from r2flow.encoding.encoded_rows import EncodedRows, RowWarning
from r2flow.encoding.row_notes import (
    TrainingRange,
    describe_unseen_combination,
    find_extrapolations,
    find_unusable_values,
    mask_invalid_rows,
)
from r2flow.formula.expressions import EvaluationScope
from r2flow.formula.syntax import Node
from r2flow.formula.values import Value
from r2flow.model.linear_predictor import LinearPredictor
from r2flow.model.scaling import ColumnScaling
from r2flow.readers.table import ColumnNotFoundError
from r2flow.records.notes.predictions import ImputedPredictor
from r2flow.utils.arrays import Array

# The tolerances of the estimability test, which absorb rounding errors.
ALIAS_ABSOLUTE_TOLERANCE = 1e-7
ALIAS_RELATIVE_TOLERANCE = 1e-10


class CodedTerm(BaseModel):
    """The definition of one term's raw columns, and their position in the design.

    If some columns of an interaction are aliased in the training rows, as they are when a cell is
    empty, a new row is estimable only if it satisfies the same linear relation. The last three
    fields define one such relation that tests all aliased columns; they are empty otherwise.
    """

    factor_indices: list[int]  # indices into the encoder's factors
    blocks: list[ColumnBlock]
    kept_columns: list[int]  # the raw columns that are not aliased
    design_index: int | None  # among the design's terms; None if all its columns are aliased
    lower_order_terms: list[int]  # indices into the design's terms
    alias_weights: list[float] = []  # the relation's left side: a weight for each raw column
    spanning_columns: list[int] = []  # the columns of the design matrix on its right side
    spanning_weights: list[float] = []  # the weight of each of those

    @property
    def required_terms(self) -> list[int]:
        """The design's terms that a model must contain for this term's warnings to apply."""
        return self.lower_order_terms if self.design_index is None else [self.design_index]

    def rescale_spanning_weights(self, old: ColumnScaling, new: ColumnScaling) -> None:
        """Convert `spanning_weights` from the design columns under `old` to those under `new`."""
        if not self.spanning_columns:
            return
        weights = np.zeros(len(old.means))
        weights[self.spanning_columns] = self.spanning_weights
        weights = new.from_data_units(old.to_data_units(weights))
        self.spanning_weights = weights[self.spanning_columns].tolist()


class _AliasTest(NamedTuple):
    """The left side of the alias relation of `term` in each row, and the size of its summands."""

    term: CodedTerm
    values: Array
    magnitudes: Array


def list_design_columns(terms: Sequence[CodedTerm], predictor: LinearPredictor) -> list[int]:
    """Return the indices of the intercept's column and of the columns of `terms` in `predictor`."""
    design_indices = [term.design_index for term in terms if term.design_index is not None]
    return predictor.get_term_columns(design_indices)


class TermEncoder:
    """Encodes one set of new rows, and evaluates each factor at most once."""

    def __init__(
        self,
        scope: EvaluationScope,
        row_count: int,
        factors: Sequence[Factor],
        training_ranges: Mapping[str, TrainingRange],
        imputable_factors: Mapping[int, tuple[str, ...]],
    ) -> None:
        """Set up the encoding.

        Parameters
        ----------
        scope
            Evaluates expressions on the new rows.
        row_count
            The number of new rows.
        factors
            The factors that the terms index.
        training_ranges
            The range of each numeric column in the training rows.
        imputable_factors
            The source columns of each factor whose missing values do not prevent a prediction, by
            index into `factors`.
        """
        self._scope = scope
        self._row_count = row_count
        self._factors = factors
        self._training_ranges = training_ranges
        self._imputable_factors = imputable_factors
        self._factor_values: dict[int, Value] = {}

    def encode_terms(
        self, terms: Sequence[CodedTerm], offsets: Sequence[Node], predictor: LinearPredictor
    ) -> tuple[list[int], EncodedRows]:
        """Encode `terms` and the sum of `offsets` in the data's units.

        Returns
        -------
        column_indices
            The sorted indices in `predictor` of the intercept and of the columns of `terms`.
        rows
            The encoded rows, whose matrix has those raw columns.
        """
        column_indices = sorted(list_design_columns(terms, predictor))
        positions = {column: position for position, column in enumerate(column_indices)}
        rows = EncodedRows(
            matrix=np.full((self._row_count, len(column_indices)), np.nan, order="F"),
            offset=np.zeros(self._row_count),
        )
        rows.matrix[:, 0] = 1
        self._add_offsets(offsets, rows)

        alias_tests = []
        for term in terms:
            try:
                self._evaluate_factors(term)
            except ColumnNotFoundError as error:
                if term.design_index is not None:
                    rows.errors_by_term[term.design_index] = str(error)
                continue
            columns = self._build_term_columns(term, rows)
            if term.design_index is not None:
                design_columns = predictor.terms[term.design_index].column_indices
                term_positions = [positions[column] for column in design_columns]
                rows.matrix[:, term_positions] = columns[:, term.kept_columns]
            if term.alias_weights:
                magnitudes = np.abs(columns) @ term.alias_weights
                alias_tests.append(_AliasTest(term, columns @ term.alias_weights, magnitudes))
        rows.matrix[~np.isfinite(rows.matrix)] = np.nan

        # These tests come last, since a lower-order term can follow its interaction in `terms`.
        for test in alias_tests:
            spanning_positions = [positions[column] for column in test.term.spanning_columns]
            raw_columns = rows.matrix[:, spanning_positions]
            rows.warnings.append(self._find_inestimable_rows(test, raw_columns, predictor))
        return column_indices, rows

    def _add_offsets(self, offsets: Sequence[Node], rows: EncodedRows) -> None:
        """Add the values of `offsets`, and the warnings about them, to `rows`."""
        for node in offsets:
            value = self._scope.evaluate(node)
            rows.offset += value.to_numbers()
            notes = find_unusable_values(value, is_invalid=~np.isfinite(rows.offset))
            rows.warnings.append(RowWarning(notes, prevents_prediction=True))

    def _evaluate_factors(self, term: CodedTerm) -> None:
        """Evaluate and cache those factors of `term` that are not yet cached."""
        for index in set(term.factor_indices) - set(self._factor_values):
            self._factor_values[index] = self._scope.evaluate(self._factors[index].expression)

    def _build_term_columns(self, term: CodedTerm, rows: EncodedRows) -> Array:
        """Return all raw columns of `term`, and add the warnings about its factors to `rows`."""
        encoded_values = {
            index: self._factors[index].encode_values(self._factor_values[index])
            for index in term.factor_indices
        }
        for index, values in encoded_values.items():
            rows.warnings += self._find_factor_warnings(index, values, term.required_terms)
        return contrasts.build_columns(term.blocks, self._factors, encoded_values)

    def _find_factor_warnings(
        self, factor_index: int, encoded_values: Array, term_indices: Sequence[int]
    ) -> list[RowWarning]:
        """Return the warnings about imputed, unusable and extrapolated values of one factor.

        `encoded_values` belongs to the factor `factor_index`. The warnings apply to the models
        that contain the design's terms `term_indices`.
        """
        value = self._factor_values[factor_index]
        warnings = []
        unusable_notes = find_unusable_values(value, mask_invalid_rows(encoded_values))
        if factor_index in self._imputable_factors:
            is_missing = np.broadcast_to(value.is_missing, self._row_count)
            imputed_rows = np.flatnonzero(is_missing).tolist()
            note = ImputedPredictor(columns=self._imputable_factors[factor_index])
            warnings.append(RowWarning(dict.fromkeys(imputed_rows, note), term_indices))
            for row in imputed_rows:
                del unusable_notes[row]
        warnings.append(RowWarning(unusable_notes, term_indices, prevents_prediction=True))

        for name in self._factors[factor_index].expression.column_names:
            if name in self._training_ranges:
                values = self._scope.get_column(name).to_numbers()
                extrapolations = find_extrapolations(name, values, self._training_ranges[name])
                warnings.append(RowWarning(extrapolations, term_indices))
        return warnings

    def _find_inestimable_rows(
        self, test: _AliasTest, raw_columns: Array, predictor: LinearPredictor
    ) -> RowWarning:
        """Return the warning about the rows that violate the alias relation of `test`.

        `raw_columns` holds the columns of `predictor` on the relation's right side, in the data's
        units; its shape is `(row_count, spanning_column_count)`.
        """
        term = test.term
        expected_values = (
            predictor.scaling.transform_raw_columns(raw_columns, term.spanning_columns)
            @ term.spanning_weights
        )
        tolerances = ALIAS_ABSOLUTE_TOLERANCE + ALIAS_RELATIVE_TOLERANCE * test.magnitudes
        inestimable_rows = np.flatnonzero(np.abs(test.values - expected_values) > tolerances)
        factor_values = [self._factor_values[index] for index in term.factor_indices]
        notes = {
            row: describe_unseen_combination(factor_values, row)
            for row in inestimable_rows.tolist()
        }
        return RowWarning(notes, term.required_terms, prevents_prediction=True)
