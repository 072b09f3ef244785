"""The summary's sentences and the statistics behind them, on data with a known distribution."""

import numpy as np
import pandas as pd
import pytest
from scipy import special

from tests.reporting.helpers import analyse_with_wide_prior
from tests.support import mark_exhaustive, simulate_frame

INVERSE_LINKS = {"gaussian": np.positive, "poisson": np.exp, "binomial": special.expit}
TRIAL_COUNT = 20
PATIENT_COUNT = 60
VISIT_COUNT = 3


def format_summary(analysis):
    """Return the text summary of `analysis` without its line breaks."""
    return " ".join(repr(analysis).split())


def get_r2_means(analysis):
    """Return the mean of each R² statistic of the only model in `analysis`."""
    return analysis.r2.set_index("statistic")["mean"]


def simulate_patients(noise_column_count=0, is_patient_level=False):
    """Simulate repeated visits with random intercepts, and `noise_column_count` useless columns.

    If `is_patient_level`, those columns are constant within a patient.
    """
    rng = np.random.default_rng(1)
    patient = np.repeat(np.arange(PATIENT_COUNT), VISIT_COUNT)
    month = np.tile(np.arange(VISIT_COUNT), PATIENT_COUNT)
    y = 0.3 * month + rng.normal(size=PATIENT_COUNT)[patient] + rng.normal(size=len(patient))
    noise = rng.normal(size=(len(patient), noise_column_count))
    frame = pd.DataFrame(noise[patient] if is_patient_level else noise).add_prefix("noise")
    return frame.assign(patient=patient, month=month, y=y)


def simulate_outcome(family, mean, rng):
    """Draw an outcome of `family` with the expected values `mean`; a proportion if binomial."""
    if family == "gaussian":
        return rng.normal(mean, 0.5)
    if family == "poisson":
        return rng.poisson(mean)
    return rng.binomial(TRIAL_COUNT, mean) / TRIAL_COUNT


@pytest.mark.parametrize(
    "family", ["gaussian", mark_exhaustive("poisson"), mark_exhaustive("binomial")]
)
@pytest.mark.parametrize("slope", [0, 0.5])
def test_r2_beyond_offset_excludes_group_effects(family, slope):
    rng = np.random.default_rng(1)
    clinic = np.arange(300) % 30
    x, exposure = rng.normal(0, [[1], [0.5]], (2, 300))
    clinic_effect = rng.normal(0, 0.7, 30)[clinic]
    inverse_link = INVERSE_LINKS[family]
    y = simulate_outcome(family, inverse_link(1 + exposure + slope * x + clinic_effect), rng)
    frame = pd.DataFrame({"x": x, "exposure": exposure, "clinic": clinic, "y": y})
    frame["trials"] = TRIAL_COUNT
    frame["successes"] = np.rint(TRIAL_COUNT * y)
    response = "p(successes, trials)" if family == "binomial" else "y"
    formula = f"{response} ~ x + offset(exposure) + (1 | clinic)"
    analysis = analyse_with_wide_prior(frame, formula, family=family)

    def compute_residual_variance(eta):
        marginal_mean = inverse_link(1 + eta[:, None] + clinic_effect).mean(axis=1)
        return np.var(y - marginal_mean)

    offset_only_variance = compute_residual_variance(exposure)
    expected = 1 - compute_residual_variance(exposure + slope * x) / offset_only_variance
    assert get_r2_means(analysis)["loo_beyond_offset"] == pytest.approx(expected, abs=0.05)
    assert "for a new clinic, without group effects" in format_summary(analysis)


def test_summary_reports_no_overfitting_or_overdispersion_for_event_times():
    rng = np.random.default_rng(1)
    x = rng.normal(size=400)
    censoring_time = rng.uniform(0, 4, 400)
    event_time = rng.exponential(np.exp(-0.5 * x))
    frame = pd.DataFrame(
        {
            "x": x,
            "time": np.minimum(event_time, censoring_time),
            "y": (event_time < censoring_time).astype(int),
        }
    )
    analysis = analyse_with_wide_prior(frame, "y ~ x + offset(log(time))", family="poisson")
    summary = format_summary(analysis)
    r2 = get_r2_means(analysis)
    residuals = frame["y"] - analysis.predict(frame)["mean"]
    assert r2["in_sample"] == pytest.approx(1 - residuals.var() / frame["y"].var())
    assert r2["bayes"] - r2["loo"] > 0.5
    assert "overfit? Little or not at all" in summary
    assert "dispers" not in summary
    assert analysis.diagnostics["warning"][0] == ""


def test_summary_reports_no_overfitting_for_random_intercepts():
    analysis = analyse_with_wide_prior(simulate_patients(), "y ~ month + (1 | patient)")
    summary = format_summary(analysis)
    r2 = get_r2_means(analysis)
    assert r2["in_sample"] - r2["loo_point"] > 0.2
    assert "overfit? Little or not at all" in summary
    assert "normal with few rows per group, and no reason to change the model" in summary
    assert "for a new row of a known patient" in summary


@pytest.mark.parametrize("is_patient_level", [False, mark_exhaustive(True)])
def test_summary_reports_overfitting_for_noise_columns_with_random_intercepts(is_patient_level):
    frame = simulate_patients(25, is_patient_level)
    summary = format_summary(analyse_with_wide_prior(frame, "y ~ . + (1 | patient)"))
    assert "overfit? Yes, under wide_normal" in summary
    assert "no reason to change" not in summary


def test_new_cluster_optimism_matches_least_squares_without_group_term():
    frame = simulate_patients(4, is_patient_level=True)
    analysis = analyse_with_wide_prior(frame, "y ~ .", leave_out="patient")
    matrix = np.column_stack([np.ones(len(frame)), frame.drop(columns=["y", "patient"])])
    centered_predictors = (matrix - matrix.mean(axis=0))[:, 1:]
    y = frame["y"].to_numpy()
    left_out_predictions = np.empty(len(frame))
    for rows in frame.groupby("patient").indices.values():
        slopes = np.linalg.lstsq(np.delete(matrix, rows, 0), np.delete(y, rows))[0][1:]
        left_out_predictions[rows] = centered_predictors[rows] @ slopes
    fitted_values = matrix @ np.linalg.lstsq(matrix, y)[0]
    expected = (np.var(y - left_out_predictions) - np.var(y - fitted_values)) / y.var()
    actual = get_r2_means(analysis)["loo_group_predictor_optimism"]
    assert actual == pytest.approx(expected, abs=0.01)
    assert "Quote the LOO-R² for new groups" in format_summary(analysis)


def test_optimism_of_noise_columns_matches_least_squares():
    frame = simulate_frame(150, 25)
    analysis = analyse_with_wide_prior(frame, "y ~ .")
    matrix = np.column_stack([np.ones(len(frame)), frame.drop(columns="y")])
    hat_matrix = matrix @ np.linalg.pinv(matrix)
    residuals = frame["y"] - hat_matrix @ frame["y"]
    loo_residuals = residuals / (1 - hat_matrix.diagonal())
    expected = (loo_residuals.var() - residuals.var()) / frame["y"].var()
    r2 = get_r2_means(analysis)
    assert r2["in_sample"] - r2["loo_point"] == pytest.approx(expected, abs=0.01)
    assert "overfit? Yes, under wide_normal" in format_summary(analysis)


def test_summary_quotes_level_verbatim_and_lists_only_applied_checks():
    level = "(39,59] from each row's value"
    frame = simulate_frame(100, 2).assign(age=["(0,19]", level] * 50)
    frame["y"] += 3 * (frame["age"] == level)
    summary = format_summary(analyse_with_wide_prior(frame, "y ~ x1 + age"))
    assert f"age, {level} against (0,19]: a change of" in summary
    assert "found no fault: the sampler's convergence, skewed or heavy-tailed residuals" in summary
    for inapplicable_check in ("separation", "overdispersion", "clusters"):
        assert inapplicable_check not in summary
