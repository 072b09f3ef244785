"""Terms that are exempt from a shrinkage prior."""

import numpy as np
import pandas as pd
import pytest

import r2flow
from r2flow.compilation.nuts_settings import NutsSettings
from r2flow.model.design import Design
from r2flow.samplers.posterior import sample_posterior
from tests.support import (
    assert_same_posterior,
    build_design,
    build_prior,
    mark_exhaustive,
    prepare_source,
    simulate_frame,
)

FRAME = simulate_frame(150, 4, "bernoulli", levels=3)


def build_confounded_design(seed, row_count=200, column_count=20):
    """Build a design with ten weak confounders, and an unshrunk treatment that has no effect."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(row_count, column_count))
    confounder_sum = x[:, :10].sum(axis=1)
    treatment = 0.5 * confounder_sum + rng.normal(size=row_count)
    y = 0.2 * confounder_sum + rng.normal(size=row_count)
    frame = pd.DataFrame(x).add_prefix("x").assign(treatment=treatment, y=y)
    return build_design(frame, unshrunk=["treatment"])


def compute_treatment_interval(design: Design, prior_kind, seed):
    """Compute the 95% posterior interval of the last coefficient of `design`."""
    prior = build_prior(design, prior_kind)
    settings = NutsSettings(1, 1000, 150, 0.8)
    draws = sample_posterior(design, prior, settings, np.random.default_rng(seed)).draws
    return np.quantile(
        design.predictor.scaling.to_data_units(draws.coefficients)[:, -1], [0.025, 0.975]
    )


def count_intervals_with_zero(intervals):
    """Count the `intervals` whose ends have opposite signs."""
    return (np.prod(intervals, axis=1) < 0).sum()


@pytest.mark.parametrize("prior_kind", ["scaled_normal", mark_exhaustive("horseshoe"), "r2d2"])
def test_unshrunk_term_with_shrunk_confounders_has_the_interval_of_a_wide_prior(prior_kind):
    actual = []
    expected = []
    for seed in range(40):
        design = build_confounded_design(seed)
        actual.append(compute_treatment_interval(design, prior_kind, seed))
        expected.append(compute_treatment_interval(design, "wide_normal", seed))
    assert np.abs(np.mean(np.subtract(actual, expected), axis=0)).max() < 0.01
    assert abs(count_intervals_with_zero(actual) - count_intervals_with_zero(expected)) <= 2


@pytest.mark.exhaustive
def test_unshrunk_term_on_a_wide_table_has_the_posterior_of_the_pymc_sampler():
    design = build_confounded_design(1, row_count=20, column_count=14)
    prior = build_prior(design, "r2d2")

    def sample_coefficients(uses_pymc_sampler):
        """Sample the coefficients, with the shape `(chain_count, draw_count, column_count)`."""
        settings = NutsSettings(2, 1000, 600, 0.95, uses_pymc_sampler=uses_pymc_sampler)
        draws = sample_posterior(design, prior, settings, np.random.default_rng(1)).draws
        return draws.coefficients.reshape(2, 1000, -1)

    actual = sample_coefficients(uses_pymc_sampler=False)
    expected = sample_coefficients(uses_pymc_sampler=True)
    assert_same_posterior(actual, expected)


def test_forced_treatment_of_a_clinical_trial_has_the_classical_odds_ratio(shared):
    formula = (
        "outcome ~ rx + site + age + risk + gender + sod + pep + recpanc + psphinc + precut"
        " + difcan + paninj + pdstent + train"
    )
    frame = pd.read_csv(shared / "tables/indomethacin.csv")
    analysis = r2flow.analyse(
        frame, formula, models=["r2d2"], selection={"force": "rx", "max_terms": 2}
    )
    odds_ratios = analysis.effects.query("predictor == 'rx' and measure == 'odds_ratio'")
    actual = odds_ratios[["median", "lower", "upper"]].iloc[0]
    np.testing.assert_allclose(actual, [0.44, 0.26, 0.74], rtol=0.07)


def test_unshrunk_name_must_be_a_term():
    with pytest.raises(r2flow.InputError, match="Did you mean 'group'"):
        prepare_source(FRAME, "y ~ x1 + group", unshrunk=["grop"])


def test_shrinkage_prior_with_only_unshrunk_terms_equals_the_wide_prior():
    design = build_design(FRAME, "y ~ x1", unshrunk=["x1"])
    actual = build_prior(design, "horseshoe").covariance_factor
    expected = build_prior(design, "wide_normal").covariance_factor
    np.testing.assert_array_equal(actual, expected)
