"""The PyMC sampler has the same posterior as the specialized samplers."""

import numpy as np
import pytest

from r2flow.compilation.nuts_settings import NutsSettings
from r2flow.evaluation.tables import tabulate_hyperparameters
from r2flow.samplers.posterior import sample_posterior
from tests.samplers.helpers import stack_draws
from tests.support import (
    assert_same_posterior,
    build_design,
    build_prior,
    fit_design,
    mark_exhaustive,
    simulate_frame,
)


@pytest.mark.parametrize(
    ("prior_kind", "hyperparameter_names"),
    [mark_exhaustive("horseshoe", ["tau", "c2"]), ("r2d2", ["R2", "phi"])],
)
def test_marginalized_sampler_matches_pymc_hyperparameters(prior_kind, hyperparameter_names):
    design = build_design(simulate_frame(30, 4, levels=3))
    fit = fit_design(design, prior_kind)
    settings = NutsSettings(
        chain_count=2, draw_count=1500, tune_count=800, target_accept=0.95, uses_pymc_sampler=True
    )
    prior = build_prior(design, prior_kind)
    expected = sample_posterior(design, prior, settings, np.random.default_rng(1)).draws
    assert list(fit.draws.parameters) == ["sigma", *hyperparameter_names]
    assert list(expected.parameters) == ["sigma", *hyperparameter_names]
    assert_same_posterior(
        stack_draws(fit.draws, fit.chain_count), stack_draws(expected, settings.chain_count)
    )
    if prior_kind == "r2d2":
        variance_shares = tabulate_hyperparameters({prior_kind: fit}).query("parameter == 'phi'")
        assert list(variance_shares["term"]) == ["x1", "x2", "x3", "group"]
        assert variance_shares["mean"].sum() == pytest.approx(1)


def test_pymc_sampler_matches_exact_sampler_with_tempered_row():
    frame = simulate_frame(20, 2)
    frame.loc[3, "y"] += 8
    design = build_design(frame)
    prior = build_prior(design, "wide_normal")
    tempered_design = design.temper_rows(np.array([3]), 0.3)

    def sample_parameters(uses_pymc_sampler):
        settings = NutsSettings(
            chain_count=2,
            draw_count=1000,
            tune_count=500,
            target_accept=0.9,
            uses_pymc_sampler=uses_pymc_sampler,
        )
        draws = sample_posterior(tempered_design, prior, settings, np.random.default_rng(1)).draws
        return np.column_stack([draws.coefficients, draws.parameters["sigma"]]).reshape(2, 1000, -1)

    assert_same_posterior(
        sample_parameters(uses_pymc_sampler=True), sample_parameters(uses_pymc_sampler=False)
    )
