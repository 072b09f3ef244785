"""Default fits are invariant to units, handle degenerate data, and are calibrated."""

import calibration
import numpy as np
import pytest

from r2flow.cross_validation.scores import compute_loo_r2
from r2flow.model.bayes_r2 import compute_bayes_r2
from r2flow.selection.result import select_terms
from tests.support import build_design, fit_design, simulate_frame

UNIT_FREE_PRIOR_KINDS = [kind for kind in calibration.PRIOR_KINDS if kind != "normal"]
FRAME = simulate_frame(150, 6, effects={"x1": 1.0, "x2": -0.7, "x3": 0.45})
# The data frame and the formula of each case.
DEGENERATE_CASES = {
    "no predictor": (FRAME, "y ~ 1"),
    "one predictor": (FRAME, "y ~ x1"),
    "collinear and constant columns": (
        FRAME.assign(x1_copy=FRAME["x1"], total=FRAME["x1"] + FRAME["x6"], one=1, word="same"),
        "y ~ .",
    ),
    "more columns than rows": (simulate_frame(20, 30), "y ~ ."),
    "separation": (FRAME.assign(y=FRAME["x1"] > 0)[:40], "y ~ x1 + x2"),
    "no predictor, binary": (FRAME.assign(y=FRAME["y"] > 0), "y ~ 1"),
}


def compute_r2_and_path(frame, prior_kind):
    """Fit `frame`, and return its Bayesian R² and LOO-R², and the first three selected terms."""
    fit = fit_design(build_design(frame), prior_kind)
    r2_values = [
        compute_bayes_r2(fit.design, fit.draws)["bayes"].mean(),
        compute_loo_r2(fit.design.response.values, fit.loo["mean"])[0],
    ]
    return r2_values, select_terms(fit.design, fit.draws, 3).path


@pytest.mark.parametrize("prior_kind", UNIT_FREE_PRIOR_KINDS)
def test_results_are_invariant_to_units_and_row_order(prior_kind):
    expected_r2, expected_path = compute_r2_and_path(FRAME, prior_kind)
    assert expected_path == ["x1", "x2", "x3"]
    for frame in (
        FRAME.assign(x2=1e6 * FRAME["x2"]),
        FRAME.assign(y=1e3 * FRAME["y"]),
        FRAME.assign(y=1e5 + FRAME["y"]),
        FRAME.sample(frac=1, random_state=1),
    ):
        actual_r2, actual_path = compute_r2_and_path(frame, prior_kind)
        # R² has a posterior sd of 0.05 and at least 2,000 effective draws.
        assert actual_r2 == pytest.approx(expected_r2, abs=0.005)
        assert actual_path == expected_path


@pytest.mark.parametrize("prior_kind", ["default", "wide_normal", "horseshoe"])
@pytest.mark.parametrize("case", DEGENERATE_CASES)
def test_degenerate_data_gives_converged_fit_and_finite_scores(case, prior_kind):
    frame, formula = DEGENERATE_CASES[case]
    fit = fit_design(build_design(frame, formula), prior_kind)
    assert fit.metadata.failures == []
    selection = select_terms(fit.design, fit.draws, 4, refits=fit.refits)
    assert np.isfinite(selection.table[["elpd", "diff_se", "r2"]]).all(axis=None)
    assert np.isfinite(fit.loo["elpd"]).all()
    assert "x1_copy" not in selection.path


@pytest.mark.parametrize("prior_kind", calibration.PRIOR_KINDS)
def test_sampler_passes_simulation_based_calibration(prior_kind):
    assert calibration.run_rank_test(prior_kind, "gaussian", simulation_count=60, seed=1) > 0.001


def test_simulation_based_calibration_detects_wrong_prior():
    p_value = calibration.run_rank_test(
        "scaled_normal", "gaussian", simulation_count=60, seed=1, true_kind="wide_normal"
    )
    assert p_value < 0.001
