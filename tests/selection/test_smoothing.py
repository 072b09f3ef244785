"""The smoothed performance curve, against the unsmoothed curve and the elpd on new data."""

import numpy as np
import pytest
import selection_curve

from r2flow.model.term_lookup import find_term_indices
from r2flow.selection import smoothing
from r2flow.selection.result import select_terms
from tests.support import build_design, fit_design, mark_exhaustive, simulate_frame


def test_gaussian_curve_approaches_unsmoothed_curve_as_smoothing_vanishes():
    effects = {f"x{index}": 0.5 for index in range(1, 5)}
    frame = simulate_frame(300, 8, effects=effects, correlation=0)
    fit = fit_design(build_design(frame), "wide_normal")
    expected = select_terms(fit.design, fit.draws, smoothing=0).table
    actual = select_terms(fit.design, fit.draws, smoothing=1e-6).table
    # Where folds differ, smoothing scores a row by its mean prediction instead of by all draws.
    np.testing.assert_allclose(actual["elpd_diff"], expected["elpd_diff"], atol=0.5, rtol=0.1)


@pytest.mark.parametrize(
    ("row_count", "limits"),
    [(400, {"MAX_SCORED_ROWS": 100}), (2000, {"MAX_SEARCH_COUNT": smoothing.MIN_SEARCH_COUNT})],
    ids=["rows are subsampled", "rows outnumber searches"],
)
def test_r2_is_corrected_for_as_much_optimism_as_elpd(monkeypatch, row_count, limits):
    for name, limit in limits.items():
        monkeypatch.setattr(smoothing, name, limit)
    design = build_design(simulate_frame(row_count, 20, effects={"x1": 0.0}, correlation=0))
    draws = fit_design(design, "scaled_normal", draws=250).draws
    selection = select_terms(design, draws, 4, size=4)
    table = selection.table
    # A Gaussian elpd is about −n/2 times the log of the residual variance, plus a constant.
    r2_gain = -row_count / 2 * np.log((1 - table["r2"].iloc[-1]) / (1 - table["r2"].iloc[0]))
    elpd_gain = table["elpd"].iloc[-1] - table["elpd"].iloc[0]
    assert abs(r2_gain - elpd_gain) < 0.2 * selection.validation.optimism[-1]


@pytest.mark.parametrize("scenario", ["eight equal", mark_exhaustive("binary, decaying")])
def test_smoothing_reduces_error_and_removes_spurious_decreases(scenario):
    summary = selection_curve.summarize_scenario(
        selection_curve.SCENARIOS[scenario], range(200, 208)
    )
    unsmoothed = summary.iloc[0]
    smoothed = summary.iloc[1]
    assert smoothed["rmse"] < 0.8 * unsmoothed["rmse"]
    assert smoothed["worst dip"] < 1.5 < unsmoothed["worst dip"]
    assert smoothed["within 2 se"] > unsmoothed["within 2 se"]


def test_default_curve_is_unbiased_for_columns_of_one_latent_factor():
    """The reference is an exact ridge posterior, so only the selection can be biased."""
    scenario = selection_curve.Scenario(60, 20, [0.07] * 20, 0.5)
    errors = []
    for seed in range(12):
        training_design, test_design = selection_curve.simulate_designs(scenario, seed)
        draws = fit_design(training_design, "scaled_normal", seed, draws=250).draws
        selection = select_terms(training_design, draws, 4, size=4)
        path = find_term_indices(training_design.predictor.terms, selection.path)
        expected = selection_curve.compute_true_differences(
            training_design, test_design, draws, path
        )
        errors.append(selection.table["elpd_diff"] - expected)
    bias = np.mean(errors, axis=0)
    assert np.abs(bias[1:]).max() < 2, bias


@pytest.mark.exhaustive
@pytest.mark.parametrize("scenario", ["dense", "latent factor"])
def test_default_curve_is_unbiased_on_dense_designs(scenario):
    smoothed = selection_curve.summarize_scenario(
        selection_curve.SCENARIOS[scenario], range(200, 230)
    ).iloc[-1]
    assert abs(smoothed["worst bias"]) < max(2, 2 * smoothed["its se"])
