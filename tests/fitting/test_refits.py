"""Refits converge, and correct the left-out scores where PSIS is unreliable."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import special, stats

from r2flow.compilation.nuts_settings import NutsSettings
from r2flow.cross_validation.scores import compute_pointwise_loo
from r2flow.evaluation.diagnostics import get_loo_method
from r2flow.fitting import refits
from r2flow.samplers import marginalized
from r2flow.samplers.posterior import sample_posterior
from r2flow.selection.result import select_terms
from tests.fitting.helpers import NORMAL_PRIOR, compute_exact_elpd, compute_normal_prior_elpd
from tests.support import ROOT, build_design, build_prior, fit_design, simulate_frame

OUTLIER_INDEX = 7


def test_refit_without_only_event_predicts_low_probability():
    frame = simulate_frame(150, 6, effects={"x1": 1.0, "x2": -0.7, "x3": 0.45})[:40]
    design = build_design(frame.assign(y=np.arange(40) == OUTLIER_INDEX), "y ~ x1 + x2")
    prior = build_prior(design, "horseshoe")
    settings = NutsSettings(chain_count=1, draw_count=300, tune_count=200, target_accept=0.9)
    training_design = design.drop_rows(np.array([OUTLIER_INDEX]))
    draws = sample_posterior(training_design, prior, settings, np.random.default_rng(1)).draws
    eta, parameters = design.compute_likelihood_inputs(slice(None), draws)
    assert design.family.compute_mean(eta, parameters).mean() < 1 / 40


def test_refit_corrects_elpd_of_15_sd_outlier():
    frame = simulate_frame(60, 3)
    frame.loc[OUTLIER_INDEX, "y"] += 15
    fit = fit_design(build_design(frame), NORMAL_PRIOR)
    assert get_loo_method(fit) == "psis+refits"
    assert fit.loo["pareto_k"][OUTLIER_INDEX] > 1

    actual = fit.loo["elpd"]
    expected = compute_normal_prior_elpd(fit.design, np.arange(60)[:, None])
    psis_elpd = compute_pointwise_loo(fit.design, fit.draws)["elpd"]
    assert psis_elpd[OUTLIER_INDEX] > expected[OUTLIER_INDEX] + 3
    assert actual[OUTLIER_INDEX] == pytest.approx(expected[OUTLIER_INDEX], abs=0.5)
    np.testing.assert_allclose(
        np.delete(actual, OUTLIER_INDEX), np.delete(expected, OUTLIER_INDEX), atol=0.03
    )
    selection = select_terms(fit.design, fit.draws, refits=fit.refits)
    np.testing.assert_allclose(selection.validation.elpd[-2], actual, atol=1e-6)


def test_refit_corrects_elpd_of_outlying_count():
    frame = simulate_frame(40, 2, "poisson")
    frame.loc[OUTLIER_INDEX, "y"] = 60
    design = build_design(frame, "y ~ 1", family="poisson")
    fit = fit_design(design, {"kind": "wide_normal", "intercept": {"mean": 0}})

    intercepts = np.linspace(-3, 4, 5000)
    log_likelihood = stats.poisson.logpmf(frame["y"].to_numpy()[:, None], np.exp(intercepts))
    log_joint = log_likelihood.sum(axis=0) + stats.norm.logpdf(intercepts, 0, 2.5)
    log_training_joint = log_joint - log_likelihood[OUTLIER_INDEX]
    expected = special.logsumexp(log_joint) - special.logsumexp(log_training_joint)
    assert get_loo_method(fit) == "psis+refits"
    assert fit.loo["elpd"][OUTLIER_INDEX] == pytest.approx(expected, abs=1)


def test_refits_correct_elpd_of_toy_data():
    prior_options = {
        "kind": "normal",
        "mean": 1,
        "sd": 0.2,
        "intercept": {"mean": 0, "sd": 0.2},
        "sigma": "flat",
    }
    fit = fit_design(build_design(ROOT / "data/toy_linear.csv", "y ~ x"), prior_options, draws=2000)
    expected = compute_exact_elpd(
        fit.design,
        prior_mean=np.array([0, 1]),
        prior_covariance=0.04 * np.eye(2),
        sigma_log_prior=np.zeros_like,
        held_out_sets=np.arange(5)[:, None],
    )
    assert get_loo_method(fit) == "psis+refits"
    np.testing.assert_allclose(fit.loo["elpd"], expected, atol=0.05)


def test_many_influential_rows_switch_to_k_fold():
    fit = fit_design(build_design(simulate_frame(30, 40)), NORMAL_PRIOR)
    assert get_loo_method(fit) == "k-fold"
    held_out_sets = [refit.held_out_rows for refit in fit.refits]
    assert sorted(np.concatenate(held_out_sets)) == list(range(30))
    expected = compute_normal_prior_elpd(fit.design, held_out_sets)
    assert fit.loo["elpd"].sum() == pytest.approx(expected.sum(), abs=1.5)


def test_refits_converge_under_settings_for_costly_gradients(monkeypatch):
    monkeypatch.setattr(marginalized, "COSTLY_GRADIENT_OPERATIONS", 0)
    frame = simulate_frame(30, 4)
    frame.loc[3, "y"] += 20
    fit = fit_design(build_design(frame), "r2d2")
    assert fit.refits
    assert not fit.metadata.failures


def test_high_dimensional_refit_pools_chains_until_converged(monkeypatch):
    requested_settings = []

    def sample_autocorrelated_chain(design, prior, settings, rng, sampler):
        """Repeat each draw eight times, which leaves 125 effective draws in a chain."""
        requested_settings.append(settings)
        posterior = sample_posterior(design, prior, settings, rng, sampler=sampler)
        return replace(posterior, draws=posterior.draws[np.arange(settings.draw_count) // 8])

    monkeypatch.setattr(refits, "sample_posterior", sample_autocorrelated_chain)
    monkeypatch.setattr(refits, "choose_refit_sets", lambda *_: [np.array([0, 1])])
    fit = fit_design(build_design(simulate_frame(900, 210)), "wide_normal")
    assert 3 <= len(requested_settings) <= 8
    assert len(set(requested_settings)) == 1
    assert len(fit.refits[0].draws) == requested_settings[0].draw_count
    assert not fit.metadata.failures
