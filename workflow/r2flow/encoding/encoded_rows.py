"""New rows in the form of a design's matrix, with the warnings about individual rows."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from r2flow.model.groups import GroupTerms
from r2flow.model.linear_predictor import LinearPredictor
from r2flow.records.notes.unions import RowNote
from r2flow.utils.arrays import Array
from r2flow.utils.errors import InputError


@dataclass
class RowWarning:
    """Notes on some new rows, which apply to each model that contains certain terms.

    Attributes
    ----------
    notes_by_row
        The note on each affected row, by the row's index.
    term_indices
        The design's terms that a model must contain to be affected; if empty, every model is.
    prevents_prediction
        Whether an affected model has no prediction for these rows.
    """

    notes_by_row: Mapping[int, RowNote]
    term_indices: Sequence[int] = ()
    prevents_prediction: bool = False


@dataclass
class EncodedRows:
    """New rows, encoded as the training rows of a design."""

    matrix: Array  # (row_count, column_count); NaN where a value is missing or undefined
    offset: Array  # (row_count,)
    trials: Array | None = None  # (row_count,), for a binomial outcome; NaN where unknown
    groups: GroupTerms | None = None
    # The error message for each term that needs an absent column, by the term's index.
    errors_by_term: dict[int, str] = field(default_factory=dict)
    warnings: list[RowWarning] = field(default_factory=list)
    # The same rows for the design's `auxiliary_predictors`, by the parameter's name.
    auxiliary_predictors: dict[str, LinearPredictor] = field(default_factory=dict)

    def add_auxiliary_rows(self, name: str, rows: EncodedRows) -> None:
        """Add `rows`, which encode the formula of the parameter `name`.

        Every model needs them, so an absent column raises `InputError`.
        """
        if rows.errors_by_term:
            message = next(iter(rows.errors_by_term.values()))
            raise InputError(f"{message} The formula of `{name}` needs it.")
        self.auxiliary_predictors[name] = LinearPredictor.from_matrix(rows.matrix, rows.offset)
        self.warnings += [replace(warning, term_indices=()) for warning in rows.warnings]

    def collect_notes(self, term_indices: list[int]) -> tuple[Array, list[tuple[RowNote, ...]]]:
        """Collect the warnings that apply to the model of the design's terms `term_indices`.

        Returns
        -------
        is_unpredictable
            The mask of the rows that the model cannot predict; shape `(row_count,)`.
        notes
            The distinct notes on each row.
        """
        row_count = len(self.matrix)
        model_terms = set(term_indices)
        is_unpredictable = np.zeros(row_count, bool)
        notes_by_row = defaultdict(list)
        for warning in self.warnings:
            if not warning.notes_by_row or not model_terms.issuperset(warning.term_indices):
                continue
            if warning.prevents_prediction:
                is_unpredictable[list(warning.notes_by_row)] = True
            for row, note in warning.notes_by_row.items():
                notes_by_row[row].append(note)
        notes = [tuple(dict.fromkeys(notes_by_row.get(row, ()))) for row in range(row_count)]
        return is_unpredictable, notes
