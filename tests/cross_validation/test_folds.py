"""Leave-one-out folds and refit sets, with thinned draws and with duplicate rows."""

import numpy as np
import pandas as pd
import pytest

from r2flow.cross_validation import draw_thinning
from r2flow.cross_validation.refit_sets import choose_refit_sets
from r2flow.cross_validation.scores import compute_pointwise_loo
from tests.support import build_design, fit_design, simulate_frame

FRAME = simulate_frame(200, 3)


def build_duplicated_design():
    """Build a design of 60 distinct rows, of which the first 20 occur three times."""
    return build_design(pd.concat([FRAME[:60], FRAME[:20], FRAME[:20]]))


def test_thinned_draws_give_the_same_elpd_on_a_long_table(monkeypatch):
    fit = fit_design(build_design(simulate_frame(3000, 20)), "wide_normal")
    monkeypatch.setattr(draw_thinning, "DRAW_BUDGET", 1)
    actual = compute_pointwise_loo(fit.design, fit.draws)
    monkeypatch.setattr(draw_thinning, "DRAW_BUDGET", 10**9)
    expected = compute_pointwise_loo(fit.design, fit.draws)
    assert np.median(actual["draws"]) == 400
    assert np.median(expected["draws"]) == 4000
    assert actual["elpd"].sum() == pytest.approx(expected["elpd"].sum(), abs=0.1)
    np.testing.assert_allclose(actual["mean"], expected["mean"], atol=0.01)
    assert actual["pareto_k"].max() < 0.7


def test_elpd_matches_a_refit_without_the_row_and_its_duplicates():
    design = build_duplicated_design()
    np.testing.assert_array_equal(
        design.splitter.duplicate_codes, [*range(60), *range(20), *range(20)]
    )
    fit = fit_design(design, "wide_normal", draws=4000)
    for row in (0, 7, 30):
        held_out_rows = np.flatnonzero(design.splitter.duplicate_codes == row)
        refit_draws = fit_design(design.drop_rows(held_out_rows), "wide_normal").draws
        eta = design.predictor.compute_eta([row], refit_draws)
        log_density = design.family.compute_log_density(
            design.response.values[row], eta, refit_draws.parameters
        )
        assert fit.loo["elpd"][row] == pytest.approx(np.log(np.exp(log_density).mean()), abs=0.03)


def test_refit_sets_keep_duplicate_rows_together():
    design = build_duplicated_design()
    loo = {"pareto_k": np.ones(100), "draws": np.full(100, 4000)}
    code_sets = [
        set(design.splitter.duplicate_codes[rows]) for rows in choose_refit_sets(design, loo)
    ]
    assert sum(map(len, code_sets)) == len(set.union(*code_sets)) == 60


def test_pareto_k_threshold_for_a_refit_depends_on_the_draw_count():
    design = build_design(FRAME[:3], "y ~ 1")
    loo = {"pareto_k": np.full(3, 0.65), "draws": np.array([400, 1000, 4000])}
    assert [list(rows) for rows in choose_refit_sets(design, loo)] == [[0]]
