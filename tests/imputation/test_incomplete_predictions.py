"""Predictions for rows with missing predictors do not depend on those rows' outcomes."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import r2flow
from r2flow.model.missing_values import MissingValues
from tests.imputation.helpers import MODELS, mask_at_random
from tests.support import mark_exhaustive, simulate_frame


@given(st.integers(0, 1000))
def test_conditional_mean_equals_regression_on_other_rows(seed):
    rng = np.random.default_rng(seed)
    matrix = np.column_stack([np.ones(30), rng.normal(size=(30, 4)) @ rng.normal(size=(4, 4))])
    coefficients = rng.normal(size=(1, 4))
    is_missing = np.zeros(matrix.shape, bool)
    is_missing[0, [1, 3, 4]] = True
    missing_values = MissingValues(
        is_missing=is_missing,
        gram=matrix.T @ matrix,
        ridge=0.0,
        imputed_values=matrix[is_missing][None],
    )
    # The submodel has the first four columns, of which row 0 lacks two.
    filled_matrix, eta_variance = missing_values.fill_with_conditional_means(
        matrix[:1, :4], [0], slice(4), coefficients
    )

    regressors = matrix[:, [0, 2]]
    targets = matrix[:, [1, 3]]
    slopes = np.linalg.lstsq(regressors[1:], targets[1:])[0]
    np.testing.assert_allclose(filled_matrix[0, [1, 3]], regressors[0] @ slopes, atol=1e-6)
    leverage = regressors[0] @ np.linalg.solve(regressors[1:].T @ regressors[1:], regressors[0])
    eta_residuals = (targets[1:] - regressors[1:] @ slopes) @ coefficients[0, [1, 3]]
    expected_variance = (1 + leverage) * (eta_residuals @ eta_residuals) / 30
    assert eta_variance[0, 0] == pytest.approx(expected_variance)


@pytest.mark.parametrize("family", ["gaussian", mark_exhaustive("bernoulli")])
def test_loo_r2_matches_new_rows_with_same_missingness(family):
    complete_frame = simulate_frame(
        26_000, 4, family, correlation=0.4, effects={"x1": 1.5, "x2": -1}
    )
    frame = mask_at_random(complete_frame, ["x1", "x2", "x3"], missing_share=0.4)
    analysis = r2flow.analyse(
        frame[:6000], "y ~ .", predict=frame[6000:], sampler={"draws": 250}, models=MODELS
    )
    r2 = analysis.performance.query("metric == 'r2'").set_index(["data", "source"])
    for source in ("reference", "selected"):
        lower_bound = r2["lower"]["loo", source] - 0.01
        upper_bound = r2["upper"]["loo", source] + 0.01
        assert lower_bound < r2["value"]["new", source] < upper_bound
    # The Bayesian R² uses the imputations, which depend on the outcome.
    bayes_r2 = analysis.r2.set_index("statistic")["mean"]["bayes"]
    assert bayes_r2 > r2["upper"]["loo", "reference"] + 0.08
    assert analysis.selection.table["elpd_diff"].iloc[-1] == pytest.approx(0, abs=1e-3)
    if family == "gaussian":
        coverage = analysis.performance.query("metric == 'coverage'")["value"]
        np.testing.assert_allclose(coverage, 0.95, atol=0.015)


def test_predict_marginalizes_missing_values_over_columns_of_each_model():
    row_count = 400
    frame = simulate_frame(row_count, 3, correlation=0.7, effects={"x1": 2})
    analysis = r2flow.analyse(frame, "y ~ .", selection={"size": 1}, models=MODELS)
    new_rows = pd.DataFrame({"x1": [1, np.nan, np.nan], "x2": [1, 1, -2.0], "x3": [1, 1, -2.0]})
    predictions_by_source = analysis.predict(new_rows).groupby("source")
    reference = predictions_by_source.get_group("reference").reset_index()
    selected = predictions_by_source.get_group("selected").reset_index()
    assert predictions_by_source.ngroups == 2

    expected_note = "x1 is missing, which widens the intervals"
    assert list(reference["note"]) == ["", expected_note, expected_note]
    regressors = np.column_stack([np.ones(row_count), frame[["x2", "x3"]]])
    slopes, residual_sums_of_squares = np.linalg.lstsq(regressors, frame["y"])[:2]
    assert reference["mean"][1] == pytest.approx(slopes.sum(), abs=0.03)
    expected_width = 3.92 * np.sqrt(residual_sums_of_squares[0] / row_count)
    assert reference["upper"][1] - reference["lower"][1] == pytest.approx(expected_width, rel=0.06)
    # The selected model has only x1, so it does not use x2 and x3 to predict it.
    assert selected["mean"][1] == selected["mean"][2] == pytest.approx(frame["y"].mean(), abs=0.02)

    complete_case = r2flow.analyse(
        frame, "y ~ .", incomplete="drop", selection=False, models=MODELS
    )
    assert list(complete_case.predict(new_rows)["mean"].isna()) == [False, True, True]


@pytest.mark.exhaustive
def test_pima_scores_are_no_worse_than_complete_case_scores(shared):
    train = pd.read_csv(shared / "tables/pima_train.csv")
    test = pd.read_csv(shared / "tables/pima_test.csv")
    # The imputations of one seed move the AUC by 0.0005, which is half of its last digit.
    analyses = [
        r2flow.analyse(train, "type ~ .", seed=seed, predict=test, models=["r2d2"], selection=False)
        for seed in range(1, 7)
    ]
    performance = pd.concat(analysis.performance for analysis in analyses)
    scores = performance.query("data == 'new'").groupby("metric")["value"].mean()
    assert analyses[0].diagnostics["n"][0] == 300
    assert round(scores["auc"], 3) >= 0.866
    assert round(scores["brier"], 3) <= 0.140
