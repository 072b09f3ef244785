"""The stage that predicts new rows."""

from pathlib import Path

import numpy as np
import pandas as pd

from r2flow.encoding.encoder import Encoder
from r2flow.evaluation.predictions import tabulate_predictions
from r2flow.fitting.result import from_posterior_dataset
from r2flow.model.draws import Draws
from r2flow.model.term_lookup import find_term_indices
from r2flow.readers.column_roles import is_row_identifier
from r2flow.readers.table import ColumnNotFoundError, Table, open_table
from r2flow.records.notes.predictions import UnreadableOutcome
from r2flow.reporting.check_text import format_warning
from r2flow.reporting.prediction_text import format_row_notes
from r2flow.study.results import StudyResults
from r2flow.utils.arrays import Array
from r2flow.utils.errors import InputError

UNNAMED_COLUMN_PREFIX = "(column"  # of the names that readers/sources.py generates
FALLBACK_IDENTIFIER_NAME = "id"


def predict_new_rows(
    results: StudyResults, rows: str | Path | pd.DataFrame
) -> dict[str, pd.DataFrame]:
    """Predict `rows`, a table or its path, from the reference and the selected model of `results`.

    Return the table "predictions". If any of `rows` has an outcome, also return "new_scored", which
    pairs each prediction with its outcome for `score_predictions`.
    """
    fit = results.fits[results.reference_model]
    encoder = results.get_prepared_data(results.reference_model).encoder
    design = fit.design
    sources = _collect_prediction_sources(results)
    # The key `sheet` refers to the training data's workbook.
    read_options = results.study.read_options.model_copy(update={"sheet": None})
    new_table = open_table([rows], read_options)
    encoded_rows = encoder.transform(new_table, design)

    predictions = tabulate_predictions(
        design, sources, encoded_rows, results.derive_seed("predict")
    )
    row_notes = predictions["note"].tolist()
    predictions["note"] = [format_row_notes(notes) for notes in row_notes]
    predictions["warning"] = format_warning(fit.metadata.failures)
    predictions = predictions.reset_index(drop=True)
    row_indices = predictions["row"].to_numpy() - 1  # the column `row` counts from 1
    _insert_identifier(predictions, new_table, encoder, row_indices)

    output_tables = {"predictions": predictions}
    try:
        y = encoder.encode_outcome(new_table)[row_indices]
    except ColumnNotFoundError:
        return output_tables
    except InputError as error:
        # The predictions do not depend on the outcome, so the error becomes a note on the first.
        first_row_notes = [*row_notes[0], UnreadableOutcome(error_message=str(error))]
        predictions.loc[0, "note"] = format_row_notes(first_row_notes)
        return output_tables
    if np.isfinite(y).any():
        trials = None if encoded_rows.trials is None else encoded_rows.trials[row_indices]
        output_tables["new_scored"] = _tabulate_scored_rows(predictions, y, trials)
    return output_tables


def _collect_prediction_sources(results: StudyResults) -> dict[str, tuple[list[int], Draws]]:
    """Return the term indices and draws of each model in `results` that predicts new rows.

    The keys are the values of the column `source`: "reference" and, if there is one, "selected".
    """
    fit = results.fits[results.reference_model]
    design = fit.design
    sources = {"reference": (list(range(len(design.predictor.terms))), fit.draws)}
    projection = results.projections.get("selected") if results.study.selection_methods else None
    if projection:
        term_names, projected = projection
        term_indices = find_term_indices(design.predictor.terms, term_names)
        posterior = projected["posterior"].to_dataset()
        draws = from_posterior_dataset(design.select_terms(term_indices), posterior)
        sources["selected"] = (term_indices, draws)
    return sources


def _insert_identifier(
    predictions: pd.DataFrame, new_table: Table, encoder: Encoder, row_indices: Array
) -> None:
    """Insert the first row identifier of `new_table`, if any, into `predictions` after `row`.

    A column that `encoder` reads is no identifier. `row_indices` has each prediction's row in
    `new_table`.
    """
    identifiers = [
        name
        for name in new_table.column_names
        if name not in encoder.column_formats and is_row_identifier(new_table, name)
    ]
    if not identifiers:
        return
    name = identifiers[0]
    cells = new_table.get_raw_columns(name)[0].cells
    if name in predictions or name.startswith(UNNAMED_COLUMN_PREFIX):
        name = FALLBACK_IDENTIFIER_NAME
    predictions.insert(1, name, cells.array[row_indices])


def _tabulate_scored_rows(
    predictions: pd.DataFrame, y: Array, trials: Array | None
) -> pd.DataFrame:
    """Pair each row of `predictions` with its outcome in `y`, and with its `trials` if binomial."""
    is_covered = (predictions["lower"] <= y) & (y <= predictions["upper"])
    scored_rows = predictions[["source", "mean"]].assign(y=y, covered=is_covered.astype(float))
    if trials is not None:
        scored_rows["trials"] = trials
    return scored_rows
