"""Performance metrics against scikit-learn, and their intervals against a bootstrap."""

import numpy as np
import pandas as pd
import pytest
from scipy import special
from simulated import get_simulation_family
from sklearn import linear_model, metrics

import r2flow
from r2flow.evaluation.metrics import (
    BINARY_METRICS,
    METRIC_BOUNDS,
    NUMERIC_METRICS,
    POINT_METRICS,
    tabulate_metrics,
)
from tests.evaluation.helpers import get_r2_means
from tests.support import simulate_frame


def fit_calibration_slope(y, predicted):
    """Fit the unpenalized logistic regression of `y` on the log odds of `predicted`."""
    model = linear_model.LogisticRegression(alpha=0, tol=1e-10)
    return model.fit(special.logit(predicted)[:, None], y).coef_.item()


def compute_rmse_interval_width(predictions):
    """Compute the width of the interval of the RMSE, for Gaussian `predictions`."""
    table = tabulate_metrics(get_simulation_family("gaussian"), predictions)
    rmse = table.set_index("metric").loc["rmse"]
    return rmse["upper"] - rmse["lower"]


def test_every_family_metric_has_a_function_and_bounds():
    family_metrics = {*BINARY_METRICS, *NUMERIC_METRICS}
    assert family_metrics == {*POINT_METRICS, "coverage"} == set(METRIC_BOUNDS)


@pytest.mark.parametrize(
    ("metric", "compute_expected"),
    [
        ("auc", metrics.roc_auc_score),
        ("brier", metrics.brier_score_loss),
        ("rmse", metrics.root_mean_squared_error),
        ("r2", metrics.r2_score),
        ("calibration_slope", fit_calibration_slope),
    ],
)
def test_metric_matches_scikit_learn_and_its_interval_a_bootstrap(metric, compute_expected):
    rng = np.random.default_rng(1)
    log_odds = rng.normal(-0.5, 1.5, 1000).round(1)
    y = (rng.random(1000) < special.expit(0.7 * log_odds)).astype(float)
    predicted = special.expit(log_odds)

    actual = POINT_METRICS[metric](y, predicted)
    assert actual.value == pytest.approx(compute_expected(y, predicted), abs=1e-5)
    resamples = rng.integers(1000, size=(400, 1000))
    replicates = [compute_expected(y[rows], predicted[rows]) for rows in resamples]
    np.testing.assert_allclose(
        [actual.lower, actual.upper],
        np.quantile(replicates, [0.025, 0.975]),
        atol=0.5 * np.std(replicates),
    )


def test_interval_over_clusters_is_not_narrowed_by_repeated_rows():
    predicted, errors = np.random.default_rng(1).normal(size=(2, 40))
    predictions = pd.DataFrame({"y": predicted + errors, "mean": predicted, "covered": 1.0})
    cluster_codes = np.arange(40).repeat(9)
    actual = compute_rmse_interval_width(predictions.iloc[cluster_codes].assign(unit=cluster_codes))
    assert actual == pytest.approx(compute_rmse_interval_width(predictions), rel=0.1)


def test_new_rows_with_an_outcome_are_scored_and_keep_their_identifier():
    frame = simulate_frame(1300, 4)
    frame["y"] = np.exp(frame["y"])
    new_rows = frame[300:].assign(patient_id=[f"{index:04}" for index in range(1000)])
    new_rows.loc[300:302, "x1"] = np.nan
    new_rows.loc[303:304, "y"] = np.nan
    incomplete_count = 5
    analysis = r2flow.analyse(
        frame[:300], "log(y) ~ .", models=["wide_normal"], predict=new_rows, incomplete="drop"
    )

    performance = analysis.performance.set_index(["data", "source", "metric"])
    y = np.log(new_rows["y"].to_numpy())[incomplete_count:]
    for source, predictions in analysis.predictions.groupby("source"):
        assert list(predictions["patient_id"]) == list(new_rows["patient_id"])
        scored = predictions[incomplete_count:]
        new_metrics = performance.loc["new", source]
        assert (new_metrics["left_out"] == incomplete_count).all()
        expected_rmse = metrics.root_mean_squared_error(y, scored["mean"])
        assert new_metrics["value"]["rmse"] == pytest.approx(expected_rmse)
        is_covered = (scored["lower"] <= y) & (y <= scored["upper"])
        assert new_metrics["value"]["coverage"] == np.mean(is_covered)
        loo_metrics = performance.loc["loo", source]
        assert loo_metrics["lower"]["coverage"] < 0.95 < loo_metrics["upper"]["coverage"]

    loo_r2 = get_r2_means(analysis)["loo_point"]
    assert performance["value"]["loo", "reference", "r2"] == pytest.approx(loo_r2, abs=1e-4)


def test_pima_test_metrics_match_classical_logistic_regression(shared):
    analysis = r2flow.analyse(
        pd.read_csv(shared / "tables/pima_train.csv"),
        "type ~ .",
        predict=pd.read_csv(shared / "tables/pima_test.csv"),
        incomplete="drop",
        models=["wide_normal"],
        selection=False,
    )
    actual = analysis.performance.query("data == 'new'").set_index("metric")["value"]
    assert actual["auc"] == pytest.approx(0.866, abs=0.003)
    assert actual["brier"] == pytest.approx(0.140, abs=0.003)
