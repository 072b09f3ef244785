"""The convergence diagnostics of fits and refits."""

from dataclasses import replace

import numpy as np
import pytest
from arviz_stats.base import array_stats

from r2flow.fitting import refits
from r2flow.fitting.convergence import compute_convergence
from r2flow.model.design import Design
from r2flow.model.draws import Draws
from r2flow.records.checks import Check
from r2flow.samplers.posterior import sample_posterior
from tests.support import build_design, fit_design, simulate_frame


def test_r_hat_and_ess_match_arviz():
    design = build_design(simulate_frame(40, 2))
    rng = np.random.default_rng(1)
    shape = (4, 300, 4)  # chains, draws, parameters
    random_walks = np.cumsum(rng.standard_t(3, shape), axis=1).round() / 10
    chains = random_walks + rng.normal(size=shape)
    values = chains.reshape(-1, 4)
    draws = Draws(design.predictor.scaling.from_data_units(values[:, :3]), {"sigma": values[:, 3]})

    actual = compute_convergence(design, draws, np.zeros(shape[:2], bool))
    chains_by_parameter = np.moveaxis(chains, 2, 0)
    expected_ess = array_stats.ess(chains_by_parameter, method="bulk")
    assert actual.max_r_hat == pytest.approx(array_stats.rhat(chains_by_parameter).max())
    assert actual.min_ess_bulk == pytest.approx(expected_ess.min())


def test_refit_that_does_not_mix_is_retried_and_then_reported(monkeypatch):
    requested_settings = []

    def sample_without_mixing(design: Design, prior, settings, rng, sampler):
        """Record `settings`, and return draws that are sorted by σ."""
        requested_settings.append(settings)
        posterior = sample_posterior(design, prior, settings, rng, sampler=sampler)
        order = np.argsort(posterior.draws.parameters["sigma"])
        return replace(posterior, draws=posterior.draws[order])

    monkeypatch.setattr(refits, "sample_posterior", sample_without_mixing)
    frame = simulate_frame(200, 3)[:40].copy()
    frame.loc[3, "y"] += 9  # an outlier, which needs a refit
    fit = fit_design(build_design(frame), "wide_normal", retries=1)
    assert [failure.check for failure in fit.metadata.failures] == [Check.REFITS_NOT_CONVERGED]
    assert fit.metadata.is_converged
    assert requested_settings[1].thin > requested_settings[0].thin
