"""The statistics of a fit against those that ArviZ computes from its pointwise groups."""

import arviz as az
import numpy as np
import pytest
from scipy import stats

import r2flow
from r2flow.cross_validation.scores import sum_with_standard_error
from r2flow.evaluation.predictive_checks import tabulate_predictive_checks
from r2flow.evaluation.summaries import tabulate_coefficients
from r2flow.model.bayes_r2 import compute_bayes_r2
from tests.support import build_design, fit_design, save_fit, simulate_frame


def test_stored_fit_is_small_and_gives_arviz_the_same_statistics(tmp_path):
    row_count = 500
    fit = fit_design(build_design(simulate_frame(row_count)), "wide_normal")
    fit_path = save_fit(fit, tmp_path)
    pointwise_array_bytes = 4000 * row_count * 8
    assert fit_path.stat().st_size < pointwise_array_bytes / 20
    tree = r2flow.load_fit(fit_path)

    expected_loo = az.loo(tree, pointwise=True, reff=1.0)
    np.testing.assert_allclose(fit.loo["elpd"], expected_loo.elpd_i, atol=1e-4)
    _, standard_error = sum_with_standard_error(fit.loo["elpd"])
    assert standard_error == pytest.approx(expected_loo.se, rel=0.005)

    actual_r2 = compute_bayes_r2(fit.design, fit.draws)["bayes"]
    expected_r2 = az.bayesian_r2(tree, "mu", "sigma", summary=False)
    assert actual_r2.mean() == pytest.approx(expected_r2.mean(), abs=1e-3)

    slopes = tabulate_coefficients(fit.design, fit.draws).iloc[1:-1]
    slope_draws = tree["posterior"]["beta"]
    np.testing.assert_allclose(slopes["mean"], slope_draws.mean(("chain", "draw")))
    np.testing.assert_allclose(slopes[["hdi_lower", "hdi_upper"]], az.hdi(slope_draws, prob=0.95))

    pit = tabulate_predictive_checks(fit, np.random.default_rng(1))["pit"]
    assert stats.kstest(pit, "uniform").pvalue > 0.01
