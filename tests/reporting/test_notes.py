"""Every kind of note has a text, and keeps the stored spelling of its kind and fields."""

import json
from enum import StrEnum
from typing import get_args

import pytest
from pydantic import TypeAdapter

from r2flow.records.notes import columns, family, predictions, reading
from r2flow.records.notes.base import NoteRecord
from r2flow.records.notes.unions import DataNote
from r2flow.reporting.family_text import format_family_reason
from r2flow.reporting.note_text import format_note
from r2flow.reporting.prediction_text import format_row_notes
from tests.support import REFERENCE

# Each example has a note as about.json stores it, and its text. The file is a fixed reference.
EXAMPLES = json.loads((REFERENCE / "notes.json").read_text("utf-8"))
NOTE_ADAPTER = TypeAdapter(DataNote | predictions.PredictionNote | family.FamilyReason)
NOTES = [NOTE_ADAPTER.validate_python(example["stored"]) for example in EXAMPLES]


def format_any_note(note):
    """Return the text of `note` from the formatter for its topic."""
    if isinstance(note, DataNote):
        return format_note(note)
    if isinstance(note, family.FamilyReason):
        return format_family_reason(note)
    return format_row_notes([note])


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: example["text"][:40])
def test_note_has_expected_text_and_round_trips(example):
    note = NOTE_ADAPTER.validate_python(example["stored"])
    assert format_any_note(note) == example["text"]
    assert NOTE_ADAPTER.dump_python(note, mode="json") == example["stored"]


def test_examples_cover_every_note_kind():
    assert {type(note) for note in NOTES} == {*NoteRecord.__subclasses__(), family.FamilyRule}


def test_examples_cover_every_enum_member():
    field_values = [value for note in NOTES if isinstance(note, NoteRecord) for _, value in note]
    actual = {value for value in [*field_values, *NOTES] if isinstance(value, StrEnum)}
    enums = (columns.ExclusionReason, family.FamilyRule, reading.MergeAxis, reading.SkippedRowRole)
    expected = {member for enum in enums for member in enum}
    assert actual == expected


def test_note_kinds_are_unique():
    note_classes = NoteRecord.__subclasses__()
    kinds = {get_args(note_class.model_fields["kind"].annotation) for note_class in note_classes}
    assert len(kinds) == len(note_classes)


def test_row_notes_with_equal_text_are_listed_once():
    notes = [predictions.MissingRequiredValue(), predictions.NewGroup(factor="g")] * 2
    assert format_row_notes(notes) == "a needed value is missing; predicted for a new g"
    assert format_row_notes([]) == ""
