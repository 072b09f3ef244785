"""R² statistics in cases where their values are known."""

import numpy as np
import pandas as pd
import pytest

import r2flow
from r2flow.evaluation.r2 import draw_predictive_r2
from tests.evaluation.helpers import get_r2_means
from tests.support import build_design, fit_design, simulate_frame


def test_predictive_r2_is_one_third_for_pure_noise():
    fit = fit_design(build_design(simulate_frame(2000, effects={})), "wide_normal")
    r2_draws = draw_predictive_r2(fit.design, fit.draws.thin_to(200), np.random.default_rng(1))
    assert r2_draws.mean() == pytest.approx(1 / 3, abs=0.005)


def test_noise_predictor_explains_nothing_beyond_an_offset():
    rng = np.random.default_rng(1)
    frame = simulate_frame(300, 2).assign(t=rng.uniform(1, 200, 300))
    frame["y"] = rng.poisson(frame["t"])
    analysis = r2flow.analyse(
        frame, "y ~ x1", family="poisson", offset="log(t)", models=["wide_normal"], selection=False
    )
    r2_means = get_r2_means(analysis)
    expected = 1 - np.var(frame["y"] - frame["t"]) / np.var(frame["y"])
    assert r2_means["offset_alone"] == pytest.approx(expected, abs=0.02)
    assert r2_means["loo_beyond_offset"] == pytest.approx(0, abs=0.02)
    assert "The offset alone explains 97%" in repr(analysis)


@pytest.mark.exhaustive
def test_parkinsons_r2_is_high_for_known_subjects_and_negative_for_new_ones(shared, tmp_path):
    frame = pd.read_csv(shared / "tables/parkinsons.csv")
    analysis = r2flow.analyse(frame, "total_UPDRS ~ .", models=["wide_normal"])
    r2_means = get_r2_means(analysis)
    assert r2_means["loo"] > 0.9
    assert r2_means["loo_group"] < 0

    page = analysis.report(tmp_path / "report.html").read_text()
    assert "A new subject is not predicted" in page
    assert "groups.svg" in page
    subjects = frame.groupby("subject")["total_UPDRS"].agg(["mean", "size"])
    assert list(analysis.groups["rows"]) == list(subjects["size"])
    assert np.corrcoef(analysis.groups["mean"], subjects["mean"])[0, 1] > 0.9
