"""The retries of a main fit that has not converged."""

from dataclasses import replace

import numpy as np

from r2flow.config.schema import SamplerOptions
from r2flow.fitting import retry
from r2flow.reporting.check_text import format_warning
from r2flow.samplers.posterior import sample_posterior
from tests.support import build_design, build_prior, fit_design, simulate_frame


def test_low_ess_is_retried_or_else_reported():
    design = build_design(simulate_frame(150, 6, effects={"x1": 1.0, "x2": -0.7, "x3": 0.45}))
    short_chain_options = {"draws": 100, "tune": 20, "min_ess": 1000}
    retried_fit = fit_design(design, "horseshoe", **short_chain_options)
    assert retried_fit.metadata.attempt_count > 1
    assert retried_fit.metadata.convergence.min_ess_bulk >= 1000
    assert retried_fit.metadata.failures == []
    single_attempt_fit = fit_design(design, "horseshoe", **short_chain_options, retries=0)
    assert "is below 1000" in format_warning(single_attempt_fit.metadata.failures)


def test_sample_until_converged_stops_on_large_r_hat_in_high_dimensions(monkeypatch):
    design = build_design(simulate_frame(900, 210))

    def sample_separated_chains(design, prior, settings, rng, worker_count, sampler):
        """Sort quick exact draws by one slope, so that the chains do not overlap."""
        assert not settings.uses_pymc_sampler
        normal_prior = build_prior(design, "wide_normal")
        posterior = sample_posterior(design, normal_prior, settings, rng, worker_count, sampler)
        order = np.argsort(posterior.draws.coefficients[:, 1])
        return replace(posterior, draws=posterior.draws[order])

    monkeypatch.setattr(retry, "sample_posterior", sample_separated_chains)
    result = retry.sample_until_converged(
        design, build_prior(design, "r2d2"), SamplerOptions(draws=200), np.random.default_rng(1)
    )
    assert result.attempt_count == 2
    assert result.convergence.max_r_hat > 2
