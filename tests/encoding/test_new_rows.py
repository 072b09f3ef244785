"""Predictions for new rows, through an encoder that has been stored and loaded."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from r2flow.config.schema import ReadOptions
from r2flow.evaluation.predictions import tabulate_predictions
from r2flow.readers.table import open_table
from r2flow.reporting.prediction_text import format_row_notes
from r2flow.selection.result import build_final_projector
from r2flow.storage.prepared_data import load_prepared_data, serialize_prepared_data
from r2flow.utils.errors import InputError
from tests.support import (
    TEMPORARY_DIRECTORY,
    fit_design,
    prepare_source,
    simulate_frame,
    write_files,
)

FRAME = simulate_frame(80, 3, levels=3).assign(
    x1=lambda frame: 100 + 10 * frame["x1"], code=[1, 2] * 40
)
FLAT_PRIOR = {
    "kind": "normal",
    "sd": 1e4,
    "intercept": {"sd": 1e4},
    "sigma": {"kind": "gamma_precision"},
}


class FittedModel:
    """A reference model with a flat prior, and its projection on the first term as "selected"."""

    def __init__(self, frame, formula, draw_count=250, **options):
        """Prepare `frame` with `formula` and `options`, store and reload it, and fit it."""
        self.directory = Path(tempfile.mkdtemp(dir=TEMPORARY_DIRECTORY.name))
        prepared = prepare_source(frame, formula, incomplete="drop", **options)
        write_files(serialize_prepared_data(prepared, self.directory))
        loaded = load_prepared_data(self.directory)
        self.design = loaded.design
        self.encoder = loaded.encoder
        self.draws = fit_design(self.design, FLAT_PRIOR, draws=draw_count).draws
        self.sources = {
            "reference": (list(range(len(self.design.predictor.terms))), self.draws),
            "selected": ([0], build_final_projector(self.design, self.draws).project((0,))),
        }

    def predict(self, frame):
        """Return both models' predictions for `frame`, read from a CSV file, with notes as text."""
        path = self.directory / "new.csv"
        frame.to_csv(path, index=False)
        rows = self.encoder.transform(open_table([path], ReadOptions()), self.design)
        predictions = tabulate_predictions(self.design, self.sources, rows, seed=1)
        return predictions.assign(note=list(map(format_row_notes, predictions["note"])))

    def predict_reference(self, frame):
        """Return the reference model's predictions for `frame`, indexed by row number."""
        return self.predict(frame).query("source == 'reference'").set_index("row")


@pytest.fixture(scope="module")
def additive_model():
    """A model of main effects, with enough draws for precise interval bounds."""
    return FittedModel(FRAME, "y ~ scale(x1) + x2 + group + C(code)", draw_count=5000)


@pytest.fixture(scope="module")
def stateful_model():
    """A model with stateful transforms in its terms, its derived columns and its offset."""
    derive = {"z": "scale(x1)", "high": "center(x2) > 0", "band": "(x1 > 100) + (x1 > 110)"}
    formula = "y ~ z * group + poly(x2, 3) + bs(x1, df=4):high + band + I(z^2)"
    return FittedModel(FRAME, formula, derive=derive, categorical=["band"], offset="scale(code)")


def test_flat_prior_intervals_match_least_squares(additive_model):
    columns = FRAME[["x1", "x2", "code"]].assign(
        intercept=1, b=FRAME["group"] == "b", c=FRAME["group"] == "c"
    )
    x = columns.to_numpy(float)
    rows = np.flatnonzero(FRAME["group"] == "c")[:2]
    coefficients, residual_sums, _, _ = np.linalg.lstsq(x, FRAME["y"])
    residual_df = x.shape[0] - x.shape[1]
    half_width = stats.t.ppf(0.975, residual_df) * np.sqrt(residual_sums[0] / residual_df)
    leverage = np.diag(x @ np.linalg.pinv(x))[rows]
    expected_mean = x[rows] @ coefficients

    actual = additive_model.predict_reference(FRAME.iloc[rows].drop(columns="y"))
    assert list(actual.index) == [1, 2]
    np.testing.assert_allclose(actual["mean"], expected_mean, atol=0.01)
    np.testing.assert_allclose(
        actual["mean_upper"], expected_mean + half_width * np.sqrt(leverage), atol=0.02
    )
    np.testing.assert_allclose(
        actual["lower"], expected_mean - half_width * np.sqrt(1 + leverage), atol=0.07
    )


def test_selected_model_requires_only_its_columns(additive_model):
    actual = additive_model.predict(FRAME[["x1"]][:3])
    assert list(actual["source"]) == ["selected"] * 3
    line = np.polyfit(FRAME["x1"], FRAME["y"], 1)
    np.testing.assert_allclose(actual["mean"], np.polyval(line, FRAME["x1"][:3]), atol=0.01)


def test_missing_value_gives_nan_only_in_model_that_uses_column(additive_model):
    actual = additive_model.predict(FRAME[:2].assign(x2=[np.nan, 1], group=["a", None]))
    assert list(actual["mean"].isna()) == [True, False, True, False]


@pytest.mark.parametrize(
    ("frame", "expected_message"),
    [
        (FRAME[:2].assign(x2="high"), "Column 'x2', row 2: 'high' is not a number"),
        (FRAME[["x2", "group"]], "has no column 'x1'"),
    ],
)
def test_incompatible_table_raises_input_error(additive_model, frame, expected_message):
    with pytest.raises(InputError) as error:
        additive_model.predict(frame)
    assert expected_message in str(error.value)


@pytest.mark.parametrize(
    ("replaced_columns", "expected_note"),
    [
        ({"group": ["a", "z"]}, "no training row has group = 'z'"),
        ({"code": [1, 7]}, "no training row has C(code) = '7'"),
        ({"x2": [1, np.inf]}, "x2 is infinite or undefined"),
    ],
)
def test_unusable_value_gives_nan_only_in_its_row(additive_model, replaced_columns, expected_note):
    actual = additive_model.predict(FRAME[:2].assign(**replaced_columns))
    assert list(actual["mean"].isna()) == [False, False, True, False]
    assert list(actual["note"]) == ["", "", expected_note, ""]


@pytest.mark.parametrize(("empty_group", "empty_code"), [("a", 1), ("a", 2), ("c", 1), ("c", 2)])
@pytest.mark.parametrize("groups", ["abc", "ac"])
@pytest.mark.parametrize("formula", ["y ~ group * code", "y ~ x2 + group:C(code)"])
def test_unseen_combination_gives_nan_only_in_its_row(formula, groups, empty_group, empty_code):
    def is_in_empty_cell(rows):
        return ((rows["group"] == empty_group) & (rows["code"] == empty_code)).to_numpy()

    frame = FRAME[FRAME["group"].isin(list(groups))]
    model = FittedModel(frame[~is_in_empty_cell(frame)], formula)
    one_row_per_cell = frame.drop_duplicates(["group", "code"])
    actual = model.predict_reference(one_row_per_cell)
    is_unseen = is_in_empty_cell(one_row_per_cell)
    np.testing.assert_array_equal(actual["mean"].isna(), is_unseen)
    assert f"group = '{empty_group}' with" in actual["note"][is_unseen].item()


def test_unseen_combination_of_a_binomial_model_affects_only_its_row():
    is_unseen = ((FRAME["group"] == "a") & (FRAME["code"] == FRAME["code"].min())).to_numpy()
    frame = FRAME.assign(trials=1 + np.arange(len(FRAME)) % 9)
    frame["successes"] = frame["trials"] // 2
    prepared = prepare_source(frame[~is_unseen], "p(successes, trials) ~ group * C(code)")
    rows = prepared.encoder.transform(open_table([frame], ReadOptions()), prepared.design)
    actual, _ = rows.collect_notes(list(range(len(prepared.design.predictor.terms))))
    assert is_unseen.any()
    np.testing.assert_array_equal(actual, is_unseen)


def test_singleton_level_with_slope_is_estimable_only_at_its_training_value():
    frame = FRAME.assign(group=["a"] + ["b"] * 40 + ["c"] * 39)
    model = FittedModel(frame, "y ~ group * x1")
    actual = model.predict_reference(frame[:3].assign(group=["a", "a", "b"]))
    assert list(actual["mean"].isna()) == [False, True, False]


def test_extrapolation_gets_note(additive_model):
    maximum = FRAME["x1"].max()
    training_range = np.ptp(FRAME["x1"])
    within_margin = maximum + training_range / 20
    actual = additive_model.predict_reference(
        FRAME[:3].assign(x1=[maximum, within_margin, maximum + training_range])
    )
    assert actual["mean"].notna().all()
    assert ["outside the training range" in note for note in actual["note"]] == [False, False, True]

    # A spline has no margin.
    spline_model = FittedModel(FRAME, "y ~ bs(x1, df=5)")
    spline_predictions = spline_model.predict(FRAME[:1].assign(x1=within_margin))
    assert spline_predictions["note"].str.contains("outside the training range").all()


def test_changed_constant_column_gets_note():
    model = FittedModel(FRAME, "y ~ x1 + group", where=["group == 'a'"])
    has_note = model.predict_reference(FRAME)["note"].str.contains("has group = 'a'")
    np.testing.assert_array_equal(has_note, FRAME["group"] != "a")


def test_predictions_for_training_rows_match_fitted_values(stateful_model):
    expected = stateful_model.design.predictor.compute_eta(slice(None), stateful_model.draws).mean(
        axis=1
    )
    actual = stateful_model.predict_reference(FRAME)
    np.testing.assert_allclose(actual["mean"], expected, atol=1e-6)
    assert (actual["note"] == "").all()


@given(st.lists(st.integers(0, 82), min_size=1, max_size=6))
def test_prediction_is_independent_of_other_rows(stateful_model, row_indices):
    irregular_rows = FRAME[:3].assign(x1=[np.nan, 1e4, 100], group=["a", "b", "unseen"])
    frame = pd.concat([FRAME, irregular_rows])
    expected = stateful_model.predict_reference(frame).iloc[row_indices]
    actual = stateful_model.predict_reference(frame.iloc[row_indices])
    pd.testing.assert_frame_equal(actual.reset_index(drop=True), expected.reset_index(drop=True))


def test_new_table_can_provide_derived_column():
    model = FittedModel(FRAME, "y ~ z", derive={"z": "x1 / 10"})
    expected = model.predict(FRAME[["x1"]])
    actual = model.predict(pd.DataFrame({"z": FRAME["x1"] / 10}))
    pd.testing.assert_frame_equal(actual, expected)


def test_skipped_label_row_gets_note(additive_model):
    label_row = pd.DataFrame(
        [["How tall?", "How old?", "Which group?", "Score?", "Code?"]], columns=FRAME.columns
    )
    actual = additive_model.predict_reference(pd.concat([label_row, FRAME]))
    assert len(actual) == len(FRAME)
    assert "Row 2 of new.csv is left out" in actual["note"][1]
