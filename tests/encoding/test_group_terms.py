"""Group terms, from the formula to the design and to new rows."""

import numpy as np
import pandas as pd
import pytest

from r2flow.config.schema import ReadOptions
from r2flow.evaluation.predictions import tabulate_predictions
from r2flow.fitting.result import from_posterior_dataset, to_posterior_dataset
from r2flow.readers.table import open_table
from r2flow.records.notes.predictions import NewGroup
from r2flow.reporting.note_text import format_note
from r2flow.utils.errors import InputError
from tests.encoding.frames import GROUPED_FRAME
from tests.support import build_design, draw_approximate_posterior, prepare_source, summarize_data

NORMAL_INTERVAL_WIDTH = 3.92  # of the central 95% interval, in sds


@pytest.mark.parametrize(
    ("group_terms", "expected_names", "expected_correlation_count"),
    [
        ("(1 | g)", ["1|g"], 0),
        ("(x1 | g)", ["1|g", "x1|g"], 1),
        ("(1 + x1 + x2 | factor(g))", ["1|g", "x1|g", "x2|g"], 3),
        ("(x1 || g)", ["1|g", "x1|g"], 0),
        ("(1 | g) + (0 + x1 | g)", ["1|g", "x1|g"], 0),
        ("(x1 - 1 | g)", ["x1|g"], 0),
        ("(-1 + x1 | g)", ["x1|g"], 0),
        ("(kind | g)", ["1|g", "kind[b]|g", "kind[c]|g"], 3),
        ("(0 + kind | g)", ["kind[a]|g", "kind[b]|g", "kind[c]|g"], 3),
        ("(1 | top/g)", ["1|top", "1|top:g"], 0),
        ("(1 | g) + (1 | h)", ["1|g", "1|h"], 0),
    ],
)
def test_group_terms_expand_as_in_lme4(group_terms, expected_names, expected_correlation_count):
    groups = build_design(GROUPED_FRAME, f"y ~ x1 + {group_terms}").predictor.groups
    assert groups.term_names == expected_names
    assert len(groups.correlated_pairs) == expected_correlation_count


def test_posterior_dataset_has_group_effects_in_data_units_and_round_trips():
    design = build_design(GROUPED_FRAME, "y ~ x1 + (x1 | g) + (1 | h)")
    draws = draw_approximate_posterior(design, 4)
    dataset = to_posterior_dataset(design, draws, 2)

    effects = dataset["group_effects"][0, 0].to_series()
    expected_eta = [
        effects[f"1|g[{row.g}]"] + effects[f"x1|g[{row.g}]"] * row.x1 + effects[f"1|h[{row.h}]"]
        for row in GROUPED_FRAME.itertuples()
    ]
    np.testing.assert_allclose(
        design.predictor.groups.compute_eta(slice(None), draws)[:, 0], expected_eta
    )

    intercept_sd, slope_sd, _ = dataset["group_sd"][0, 0].to_numpy()
    correlation = dataset["group_cor"][0, 0, 0].item()
    x = GROUPED_FRAME["x1"]
    expected_variance = (
        intercept_sd**2 + 2 * correlation * intercept_sd * slope_sd * x + (slope_sd * x) ** 2
    )
    new_groups = design.predictor.groups.mark_levels_as_new([0])
    actual_variance = new_groups.compute_new_level_variance(slice(None), draws)[:, 0]
    np.testing.assert_allclose(actual_variance, expected_variance)

    for name, values in from_posterior_dataset(design, dataset).parameters.items():
        np.testing.assert_allclose(values, draws.parameters[name], atol=1e-9)


@pytest.mark.parametrize(
    ("formula", "expected_message"),
    [
        ("y ~ x1 | g", "added in parentheses"),
        ("y ~ x2:(1 | g)", "not allowed in this position"),
        ("y ~ (0 | g)", "as a group term"),
        ("y ~ (x1 > 0 | x2 > 0)", "write I"),
        ("y ~ (. | g)", "takes no dot"),
        ("y ~ (x1 | g) + (x2 | g)", r"\(1 \| g\) twice"),
        ("y ~ (1 | x2)", "its own level"),
        ("w ~ (1 | g)", "never varies within"),
        ("y ~ (1 | one)", "only one level"),
    ],
)
def test_invalid_group_term_raises_input_error(formula, expected_message):
    with pytest.raises(InputError, match=expected_message):
        build_design(GROUPED_FRAME.assign(one=1), formula)


def test_group_key_is_read_as_labels_and_missing_key_drops_row():
    frame = pd.DataFrame({"y": np.sin(np.arange(25)), "g": ["7", "7b", "8", "9", ""] * 5})
    prepared = prepare_source(frame, "y ~ (1 | g)")
    assert prepared.design.predictor.groups.factors[0].levels == ["7", "7b", "8", "9"]
    assert prepared.summary.rows.missing_counts == {"g": 5}


@pytest.mark.parametrize("name", ["id", "patient_id", "Subject", "participant", "patientID"])
def test_dot_converts_repeated_identifier_to_group_term(name):
    frame = GROUPED_FRAME[["y", "x1", "x2", "g"]].rename(columns={"g": name})
    prepared = prepare_source(frame, "y ~ . + s(x2)")
    assert [term.name for term in prepared.design.predictor.terms] == ["x1", "s(x2)"]
    assert prepared.design.predictor.groups.term_names == [f"1|{name}"]
    assert f"(1 | {name})" in format_note(prepared.summary.notes[0])
    assert build_design(frame, f"y ~ . - {name}").predictor.groups is None


def test_dot_keeps_numeric_column_and_flags_it_only_if_clustered(shared):
    exam_path = shared / "tables/exam.csv"
    exam = prepare_source(exam_path, "normexam ~ .")
    assert "school" in exam.design.predictor.column_names
    assert exam.summary.ignored_clusters[0].column == "school"
    assert not summarize_data(exam_path, "normexam ~ . + (1 | school)").ignored_clusters
    assert not summarize_data(shared / "tables/doctor_visits.csv", "visits ~ .").ignored_clusters

    rng = np.random.default_rng(1)
    age = rng.integers(20, 80, 3000)
    nonlinear_frame = pd.DataFrame({"age": age, "y": np.sin(age / 10) + rng.normal(size=3000)})
    assert not summarize_data(nonlinear_frame).ignored_clusters


def test_prediction_conditions_on_known_group_and_marginalizes_new_group():
    prepared = prepare_source(GROUPED_FRAME, "y ~ x1 + (1 | g)")
    design = prepared.design
    draws = draw_approximate_posterior(design, 2000)

    def predict_rows(frame):
        rows = prepared.encoder.transform(open_table([frame], ReadOptions()), design)
        return tabulate_predictions(design, {"reference": ([0], draws)}, rows, 1)

    actual = predict_rows(pd.DataFrame({"x1": 5.0, "g": ["3", "unseen", None]}))
    posterior = to_posterior_dataset(design, draws, 1).isel(chain=0)
    population_mean = posterior["Intercept"] + 5 * posterior["beta"][:, 0]
    group_mean = population_mean + posterior["group_effects"].sel(group_effects_dim="1|g[3]")
    expected_means = [group_mean.mean(), population_mean.mean(), population_mean.mean()]
    np.testing.assert_allclose(actual["mean"], expected_means)

    new_group_variance = (
        population_mean.var()
        + (posterior["group_sd"] ** 2).mean()
        + (posterior["sigma"] ** 2).mean()
    )
    expected_width = NORMAL_INTERVAL_WIDTH * float(np.sqrt(new_group_variance))
    assert actual["upper"][1] - actual["lower"][1] == pytest.approx(expected_width, rel=0.06)

    new_group_notes = (NewGroup(factor="g"),)
    assert list(actual["note"]) == [(), new_group_notes, new_group_notes]
    without_group_column = predict_rows(pd.DataFrame({"x1": [5.0]}))
    assert without_group_column["upper"][0] == actual["upper"][1]
