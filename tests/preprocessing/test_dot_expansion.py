"""`y ~ .` excludes the columns that are no valid predictors, with a note for each."""

import numpy as np
import pandas as pd
import pytest

from r2flow.reporting.note_text import format_note
from tests.support import prepare_source, simulate_frame

FRAME = simulate_frame(60, 2).assign(y=lambda frame: np.exp(frame["y"]))
IS_IN_FIRST_TEN = FRAME.index < 10


@pytest.mark.parametrize(
    ("extra_column", "expected_reason"),
    [
        (pd.date_range("2024", periods=60), "date"),
        (FRAME["x1"].where(IS_IN_FIRST_TEN) * 2, "more than half empty"),
        (pd.Series("checked", FRAME.index).mask(IS_IN_FIRST_TEN), "constant"),
        (np.log(FRAME["y"]).round(3).mask(IS_IN_FIRST_TEN), "derived from the outcome"),
    ],
)
def test_excluded_column_gets_note_and_drops_no_rows(extra_column, expected_reason):
    prepared = prepare_source(FRAME.assign(extra=extra_column))
    assert prepared.design.row_count == 60
    assert prepared.design.predictor.column_names[1:] == ["x1", "x2"]
    (note,) = prepared.summary.notes
    text = format_note(note)
    assert "'extra'" in text
    assert expected_reason in text


def test_dot_excludes_columns_derived_from_outcome_or_its_sources():
    derive = {"out": "log(y)", "share": "y / x1", "twice": "2 * share", "product": "x1 * x2"}
    prepared = prepare_source(FRAME, "out ~ .", derive=derive)
    assert prepared.design.predictor.column_names[1:] == ["x1", "x2", "product"]
    assert len(prepared.summary.notes) == 2


def test_dot_excludes_relabeled_binary_outcome():
    has_event = FRAME["y"] > 1
    frame = FRAME.assign(y=has_event, status=np.where(has_event, "dead", "alive"))
    assert prepare_source(frame).design.predictor.column_names[1:] == ["x1", "x2"]


def test_column_constant_in_complete_rows_drops_no_rows():
    wave = [2.0] * 10 + [np.nan] * 10 + [1.0] * 40
    frame = FRAME.assign(x1=FRAME["x1"].mask(IS_IN_FIRST_TEN), wave=wave)
    prepared = prepare_source(frame, incomplete="drop")
    assert prepared.design.row_count == 50
    assert prepared.summary.rows.missing_counts == {"x1": 10}


def test_dot_keeps_column_that_formula_names():
    frame = FRAME.assign(extra=FRAME["x1"].where(IS_IN_FIRST_TEN) ** 2)
    assert prepare_source(frame, "y ~ . + extra").design.predictor.column_names[1:] == [
        "x1",
        "x2",
        "extra",
    ]
