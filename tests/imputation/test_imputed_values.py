"""The imputed values follow their conditional distribution under the formula and the family."""

import numpy as np
import pandas as pd
import pytest
from imputation import estimate_slopes, simulate_incomplete_table
from simulated import get_response_formula, get_simulation_family, simulate_grouped_table

from r2flow.families import FAMILIES
from r2flow.imputation.multiple_imputation import IMPUTATION_COUNT, impute_for_refit
from tests.imputation.helpers import INCOMPLETE_FRAME, mask_at_random
from tests.support import build_design, compute_raw_matrix, prepare_source, simulate_frame


def get_imputations(design, column_name):
    """Return `column_name` of `design` in the data's units, `(imputation_count, row_count)`."""
    column_index = design.predictor.column_names.index(column_name)
    return np.array(
        [
            compute_raw_matrix(design.get_imputed_data(index))[:, column_index]
            for index in range(design.predictor.missing_values.imputation_count)
        ]
    )


def test_interaction_slope_is_not_attenuated():
    rng = np.random.default_rng(1)
    frame = simulate_incomplete_table(rng, 6000, "gaussian", interaction_slope=0.8)
    estimate = estimate_slopes(frame, "y ~ . + a:c", "impute", seed=1).loc["a:c"]
    assert abs(estimate["mean"] - 0.8) < 3 * estimate["sd"] < 0.07


def test_interaction_and_derived_column_are_computed_from_imputed_values():
    design = build_design(INCOMPLETE_FRAME, "y ~ a*c + twice", derive={"twice": "exp(b) * 2"})
    expected = get_imputations(design, "a") * INCOMPLETE_FRAME["c"].to_numpy()
    np.testing.assert_allclose(get_imputations(design, "a:c"), expected, atol=1e-5)
    assert get_imputations(design, "twice").min() > 0


def test_gaussian_imputations_follow_exact_conditional():
    row_count = 4000
    frame = simulate_frame(row_count, 2, correlation=0.6)
    design = build_design(mask_at_random(frame, ["x1"]))
    is_incomplete = design.predictor.missing_values.is_missing.any(axis=1)
    regressors = np.column_stack([np.ones(row_count), frame[["x2", "y"]]])
    slopes, residual_sums_of_squares = np.linalg.lstsq(regressors, frame["x1"])[:2]
    residuals = (get_imputations(design, "x1") - regressors @ slopes)[:, is_incomplete]
    expected_sd = np.sqrt(residual_sums_of_squares[0] / row_count)
    assert residuals.std() == pytest.approx(expected_sd, rel=0.03)
    # The imputations of one value are nearly independent.
    assert residuals.mean(axis=0).std() < 1.2 * residuals.std() / np.sqrt(IMPUTATION_COUNT)


def test_imputations_use_group_structure():
    frame = simulate_grouped_table(group_count=80, group_size=10)
    frame["x2"] = 0.3 * frame["x2"] + frame["v"]
    is_in_unobserved_group = frame["g"] < 25
    masked_frame = mask_at_random(frame, ["x2", "w"])
    masked_frame["w"] = masked_frame["w"].mask(is_in_unobserved_group)
    design = build_design(masked_frame, "y ~ x1 + x2 + w + (1 | g)")

    x2_errors = get_imputations(design, "x2").mean(axis=0) - frame["x2"]
    assert np.std(x2_errors[masked_frame["x2"].isna()]) < 0.4

    imputed_w = pd.DataFrame(get_imputations(design, "w").T)
    assert imputed_w.groupby(frame["g"]).std().max(axis=None) < 1e-5
    np.testing.assert_allclose(
        imputed_w[0][~is_in_unobserved_group], frame["w"][~is_in_unobserved_group], atol=1e-5
    )
    mean_imputed_w = imputed_w.mean(axis=1)[is_in_unobserved_group]
    assert np.corrcoef(mean_imputed_w, frame["w"][is_in_unobserved_group])[0, 1] > 0.4


@pytest.mark.parametrize("family", dict.fromkeys(family.name for family in FAMILIES))
def test_outcome_informs_imputations_in_every_family(family):
    frame = simulate_frame(600, 3, family, correlation=0, effects={"x1": 1.2}, levels=3)
    masked_frame = mask_at_random(frame, ["x1", "group"])
    design = build_design(masked_frame, f"{get_response_formula(family)} ~ .", family=family)
    assert design.row_count == 600
    assert design.family.name == get_simulation_family(family).name

    is_missing = masked_frame["x1"].isna()
    mean_imputations = get_imputations(design, "x1")[:, is_missing].mean(axis=0)
    calibration_slope = np.polyfit(mean_imputations, frame["x1"][is_missing], 1)[0]
    assert calibration_slope == pytest.approx(1, abs=0.4)
    level_indicators = get_imputations(design, design.predictor.column_names[-1])
    assert set(level_indicators.round(4).ravel()) == {0, 1}


def mark_incomplete_rows(*column_names):
    """Return the mask of the rows of `INCOMPLETE_FRAME` that lack any of `column_names`."""
    return INCOMPLETE_FRAME[list(column_names)].isna().any(axis=1)


@pytest.mark.parametrize(
    ("formula", "options", "is_dropped"),
    [
        ("y ~ a + b", {}, mark_incomplete_rows()),
        ("a ~ b + y", {}, mark_incomplete_rows("a")),
        ("y ~ b + offset(a)", {}, mark_incomplete_rows("a")),
        ("y ~ a + (1 | kind)", {}, mark_incomplete_rows("kind")),
        ("y ~ a + b", {"where": "a > -9"}, mark_incomplete_rows("a")),
        ("y ~ a + b + present(a)", {}, mark_incomplete_rows("a")),
        (
            "y ~ kind + both",
            {"derive": {"both": "row_mean(a, b)"}},
            mark_incomplete_rows("a") & mark_incomplete_rows("b"),
        ),
        ("y ~ a + b", {"incomplete": "drop"}, mark_incomplete_rows("a", "b")),
    ],
)
def test_rows_missing_non_imputable_value_are_dropped(formula, options, is_dropped):
    prepared = prepare_source(INCOMPLETE_FRAME, formula, **options)
    assert prepared.summary.rows.dropped_count == is_dropped.sum()
    assert prepared.design.row_count == len(INCOMPLETE_FRAME) - is_dropped.sum()


def test_impute_for_refit_ignores_held_out_outcomes():
    prepared = prepare_source(INCOMPLETE_FRAME)
    held_out_rows = np.arange(100)

    def impute_with_outcome(y):
        design = prepared.design.replace_response(values=y)
        rng = np.random.default_rng(1)
        return impute_for_refit(
            design, prepared.encoder, prepared.incomplete_table, held_out_rows, 0, rng
        )

    altered_y = prepared.design.response.values.copy()
    altered_y[held_out_rows] = 50
    actual = impute_with_outcome(altered_y)
    expected = impute_with_outcome(prepared.design.response.values)
    np.testing.assert_array_equal(
        actual.predictor.missing_values.imputed_values,
        expected.predictor.missing_values.imputed_values,
    )
    assert actual.row_count == 200
