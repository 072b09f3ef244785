"""`analyse` and `Analysis`. The pipeline's tests check that both give the same numbers."""

import logging
from dataclasses import fields

import numpy as np
import pandas as pd
import pytest

import r2flow
from r2flow.api.analysis import _FitPayload
from r2flow.fitting.result import FitResult
from r2flow.reporting.pages import render_study_page
from tests.support import simulate_frame

pytestmark = pytest.mark.default_workers

FRAME = simulate_frame(100, 4, levels=3).rename(columns={"x1": "<b>dose</b>"})
PROGRESS_DELAY_TARGET = "r2flow.api.call_context.PROGRESS_DELAY_SECONDS"


@pytest.fixture(scope="module")
def analysis():
    return r2flow.analyse(FRAME, "y ~ .", models=["wide_normal", "g"], predict=FRAME[:3])


def test_summary_states_findings_and_escapes_column_names(analysis):
    loo_r2 = analysis.r2.query("statistic == 'loo'")["mean"].iloc[0]
    text = repr(analysis)
    markup = analysis._repr_html_()
    for summary in (" ".join(text.split()), markup):
        assert f"LOO-R² {loo_r2:.2f}" in summary
        assert "2 terms predict about as well" in summary
    assert max(map(len, text.splitlines())) <= 88
    assert "<b>dose</b>" in text
    assert "<b>" not in markup


def test_predict_method_matches_predict_key(analysis):
    pd.testing.assert_frame_equal(analysis.predictions, analysis.predict(FRAME[:3]))


def test_analyse_accepts_python_values_and_does_not_modify_frame():
    frame = FRAME.assign(x2=FRAME["x2"].mask(FRAME.index < 4, -99), flag=FRAME["x3"] > 0)
    frame.index = np.arange(100)[::-1] // 2
    original_frame = frame.copy()
    analysis = r2flow.analyse(
        frame,
        "y ~ x2 + flag",
        models=["g"],
        missing={"x2": -99},
        levels={"flag": (True, False)},
        selection=False,
    )
    pd.testing.assert_frame_equal(frame, original_frame)
    assert analysis.diagnostics["rows_imputed"].item() == 4
    assert analysis.selection is None
    assert "flag[False]" in set(analysis.coefficients["term"])


def test_analyse_selects_predicts_and_renders_with_kulprit_as_only_method():
    selection_options = {"methods": "kulprit", "max_terms": 2}
    analysis = r2flow.analyse(FRAME, "y ~ .", models=["g"], selection=selection_options)
    assert analysis.selection.terms == ["<b>dose</b>", "x2"]
    predictions = analysis.predict(FRAME[["<b>dose</b>", "x2"]][:1])
    assert list(predictions["source"]) == ["selected"]
    assert "x2 (selected)" in render_study_page(analysis._results, figures=[])


def test_analyse_reports_progress_only_after_delay(monkeypatch, capsys):
    monkeypatch.setattr(PROGRESS_DELAY_TARGET, 1e9)
    r2flow.analyse(FRAME, "y ~ x2", models=["g"])
    assert capsys.readouterr() == ("", "")

    monkeypatch.setattr(PROGRESS_DELAY_TARGET, 0)
    r2flow.analyse(FRAME, "y ~ x2", models=["g"])
    assert "fitting g, model 1 of 1" in capsys.readouterr().err
    assert not logging.getLogger("r2flow").handlers


@pytest.mark.parametrize(
    ("frame", "keys", "expected_message"),
    [
        ("table.csv", {}, "as a pandas DataFrame"),
        (FRAME, {"model": ["g"]}, "unknown key 'model'. Did you mean 'models'?"),
        (FRAME.drop(columns="y"), {}, "has no column 'y'"),
    ],
)
def test_analyse_raises_input_error_that_names_cause(frame, keys, expected_message):
    with pytest.raises(r2flow.InputError) as error:
        r2flow.analyse(frame, "y ~ .", **keys)
    assert expected_message in str(error.value)


def test_fit_payload_has_every_field_of_fit_except_design():
    """A field with a default would otherwise be lost silently between processes."""
    assert len(fields(_FitPayload)) == len(fields(FitResult)) - 1
