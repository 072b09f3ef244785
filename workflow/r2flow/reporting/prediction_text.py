"""The text of the `note` column of predictions.csv."""

from collections.abc import Iterable
from typing import assert_never

from r2flow.records.notes import predictions
from r2flow.records.notes.unions import RowNote
from r2flow.reporting.note_text import format_note


def format_row_notes(notes: Iterable[RowNote]) -> str:
    """Join the distinct texts of one row's `notes`. A row without notes has an empty string."""
    return "; ".join(dict.fromkeys(map(_format_row_note, notes)))


def _format_row_note(note: RowNote) -> str:
    """Return the clause that states one `note` on a new row."""
    if not isinstance(note, predictions.PredictionNote):
        return format_note(note)
    match note:
        case predictions.MissingRequiredValue():
            return "a needed value is missing"
        case predictions.ImputedPredictor():
            return f"{' or '.join(note.columns)} is missing, which widens the intervals"
        case predictions.NonFiniteValue():
            return f"{note.expression} is infinite or undefined"
        case predictions.UnseenLevel():
            return f"no training row has {note.expression} = '{note.level}'"
        case predictions.UnseenCombination():
            combination = " with ".join(note.assignments)
            return f"the training rows do not determine the combination {combination}"
        case predictions.ChangedConstant():
            return f"every training row has {note.assignment}"
        case predictions.Extrapolation():
            return (
                f"{note.column} = {note.value:g} is outside the training range, "
                f"{note.minimum:g} to {note.maximum:g}"
            )
        case predictions.NewGroup():
            return f"predicted for a new {note.factor}"
        case predictions.UnknownTrials():
            return f"an interval for a new outcome needs its trials, {note.expression}"
        case predictions.UnreadableOutcome():
            return f"Not scored. {note.error_message}"
        case _:
            assert_never(note)
