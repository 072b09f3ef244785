"""Fits of the non-Gaussian families, compared with R, the PyMC sampler and Bambi."""

from dataclasses import replace

import bambi as bmb
import calibration
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import optimize, stats
from simulated import simulate_grouped_table

import r2flow
from r2flow.compilation.nuts_settings import NutsSettings
from r2flow.cross_validation.folds import compute_log_likelihood
from r2flow.cross_validation.scores import compute_pointwise_loo
from r2flow.evaluation.summaries import tabulate_coefficients
from r2flow.samplers.posterior import sample_posterior
from r2flow.selection.result import select_terms
from tests.samplers.helpers import stack_draws
from tests.support import (
    assert_same_posterior,
    build_design,
    build_family_design,
    build_prior,
    compute_raw_matrix,
    fit_design,
    mark_exhaustive,
    save_fit,
    simulate_frame,
)

BAMBI_FAMILIES = ["negativebinomial", "cumulative", "binomial", "t"]
FAMILIES = [*BAMBI_FAMILIES, "lognormal"]


def sample_design(design, prior_options, settings):
    prior = build_prior(design, prior_options)
    return sample_posterior(design, prior, settings, np.random.default_rng(1))


def stack_family_draws(design, posterior):
    """Stack the draws of `posterior` by chain, without the prior's hyperparameters."""
    draws = posterior.draws.select_parameters(design.family.parameter_names)
    return stack_draws(draws, posterior.settings.chain_count)


def get_response_term(family):
    return "p(y, trials)" if family == "binomial" else "y"


@pytest.mark.parametrize(
    ("family", "link", "prior_kind"),
    [
        ("negativebinomial", None, "wide_normal"),
        ("cumulative", "logit", "scaled_normal"),
        mark_exhaustive("cumulative", "probit", "wide_normal"),
        mark_exhaustive("t", None, "r2d2"),
        ("lognormal", None, "g"),
        ("gamma", None, "wide_normal"),
        mark_exhaustive("gamma", None, "r2d2"),
    ],
)
def test_specialized_sampler_matches_pymc_sampler(family, link, prior_kind):
    design = build_family_design(family, link, rows=600, predictors=3)
    settings = NutsSettings(chain_count=4, draw_count=1000, tune_count=400, target_accept=0.9)
    actual = sample_design(design, prior_kind, settings)
    assert actual.method.label.endswith("exact" if family == "lognormal" else "corrected")
    pymc_settings = NutsSettings(
        chain_count=2, draw_count=800, tune_count=400, target_accept=0.9, uses_pymc_sampler=True
    )
    expected = sample_design(design, prior_kind, pymc_settings)
    assert_same_posterior(stack_family_draws(design, actual), stack_family_draws(design, expected))


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("prior_kind", "terms", "expected_label"),
    [
        ("wide_normal", "", "NUTS (rotated)"),
        ("horseshoe", "", "NUTS (whitened)"),
        ("wide_normal", "+ (1 | g)", "NUTS (multilevel, whitened)"),
    ],
)
def test_direct_samplers_match_pymc_sampler_for_gamma(prior_kind, terms, expected_label):
    design = build_design(simulate_grouped_table("gamma"), f"y ~ x1 + w {terms}", family="gamma")
    settings = NutsSettings(
        chain_count=2,
        draw_count=1000,
        tune_count=400,
        target_accept=0.9,
        uses_importance_resampling=False,
    )
    actual = sample_design(design, prior_kind, settings)
    assert actual.method.label == expected_label
    expected = sample_design(design, prior_kind, replace(settings, uses_pymc_sampler=True))
    assert_same_posterior(stack_family_draws(design, actual), stack_family_draws(design, expected))


def test_importance_resampling_falls_back_to_nuts_under_separation():
    frame = simulate_frame(60, 3)
    design = build_design(frame.assign(y=frame["x1"] > 0))
    settings = NutsSettings(chain_count=1, draw_count=200, tune_count=200, target_accept=0.9)
    posterior = sample_design(design, {"kind": "wide_normal", "sd": 30}, settings)
    assert posterior.method.label == "NUTS (rotated)"


@pytest.mark.parametrize("family", FAMILIES)
def test_sampler_passes_simulation_based_calibration(family):
    assert calibration.run_rank_test("scaled_normal", family, 30, seed=1, row_count=150) > 0.001


def compute_negative_binomial_errors(design, estimates):
    """Return standard errors from the observed information at the medians in `estimates`.

    MASS uses the expected information, which differs greatly on the roaches data.
    """

    def compute_total_log_likelihood(parameters):
        mean = np.exp(compute_raw_matrix(design) @ parameters[:-1] + design.predictor.offset)
        alpha = parameters[-1]
        return stats.nbinom.logpmf(design.response.values, alpha, alpha / (alpha + mean)).sum()

    def compute_gradient(parameters):
        return optimize.approx_fprime(parameters, compute_total_log_likelihood, 1e-5)

    hessian = optimize.approx_fprime(estimates["median"].to_numpy(), compute_gradient, 1e-4)
    return np.sqrt(np.linalg.inv(-hessian).diagonal())


@pytest.mark.parametrize("table_name", ["roaches", "bitterness"])
def test_wide_prior_matches_maximum_likelihood(shared, table_name):
    classical_fits = pd.read_csv(shared / "reference/classical_fits.csv")
    expected = classical_fits[classical_fits["table"] == table_name]
    family = "cumulative" if table_name == "bitterness" else None
    design = build_design(
        shared / f"tables/{table_name}.csv", expected["formula"].iloc[0], family=family
    )
    fit = fit_design(design, "wide_normal")
    actual = tabulate_coefficients(design, fit.draws)
    if table_name == "bitterness":
        # R lists the thresholds first.
        actual = actual.sort_values("kind", ascending=False, kind="stable")
        expected_errors = expected["se"]
    else:
        assert fit.loo["elpd"].sum() == pytest.approx(-882.1, abs=1)
        expected_errors = compute_negative_binomial_errors(design, actual)
    z_scores = (actual["median"].to_numpy() - expected["estimate"]) / expected["se"]
    assert z_scores.abs().max() < 0.35
    np.testing.assert_allclose(actual["sd"], expected_errors, rtol=0.2)


def test_student_t_recovers_slope_despite_outliers():
    frame = simulate_frame(200, 2)
    outlier_rows = frame["x1"].nlargest(30).index[::3]
    frame.loc[outlier_rows, "y"] -= 25

    def estimate_slope(family):
        design = build_design(frame, family=family)
        return tabulate_coefficients(design, fit_design(design, "wide_normal").draws).iloc[1]

    robust_slope = estimate_slope("t")
    gaussian_slope = estimate_slope("gaussian")
    assert robust_slope["lower"] < 0.8 < robust_slope["upper"]
    assert not gaussian_slope["lower"] < 0.8 < gaussian_slope["upper"]
    assert robust_slope["sd"] < 0.12


def test_negative_binomial_loses_little_elpd_on_poisson_counts():
    frame = simulate_frame(300, 3, "poisson")
    poisson_fit = fit_design(build_design(frame, family="poisson"), "wide_normal")
    fit = fit_design(build_design(frame, family="negativebinomial"), "wide_normal")
    assert fit.loo["elpd"].sum() > poisson_fit.loo["elpd"].sum() - 1.5
    assert fit.metadata.failures == []


@pytest.mark.parametrize("prior_kind", ["wide_normal", "r2d2"])
def test_binomial_matches_bernoulli_on_one_row_per_trial(prior_kind):
    frame = simulate_frame(60, 3, "binomial")
    trial_frame = frame.loc[frame.index.repeat(frame["trials"])]
    trial_frame = trial_frame.assign(y=trial_frame.groupby(level=0).cumcount() < trial_frame["y"])
    binomial_fit = fit_design(build_design(frame, "p(y, trials) ~ x1 + x2 + x3"), prior_kind)
    bernoulli_fit = fit_design(build_design(trial_frame, "y ~ x1 + x2 + x3"), prior_kind)

    def get_coefficients(fit):
        return fit.design.predictor.scaling.to_data_units(fit.draws.coefficients).reshape(4, -1, 4)

    assert_same_posterior(get_coefficients(binomial_fit), get_coefficients(bernoulli_fit))
    mean_proportion = (frame["y"] / frame["trials"]).mean()
    assert binomial_fit.loo["mean"].mean() == pytest.approx(mean_proportion, abs=0.03)


@pytest.mark.parametrize("family", FAMILIES)
def test_analyse_selects_reports_and_stores_each_family(family, tmp_path):
    frame = simulate_frame(300, 4, family)
    formula = f"{get_response_term(family)} ~ ."
    analysis = r2flow.analyse(frame, formula, family=family, models=["scaled_normal"])
    assert analysis.selection.path[:2] == ["x1", "x2"]
    assert analysis.selection.table["elpd_diff"].iloc[-1] == pytest.approx(0, abs=1e-6)
    assert analysis.performance.query("metric == 'coverage'")["value"].min() > 0.9
    assert f"The family is {family}" in analysis.report(tmp_path / "report.html").read_text()

    fit = analysis._results.fits["scaled_normal"]
    path = save_fit(fit, tmp_path)
    stored_fit = r2flow.load_fit(path)
    stored_log_likelihood = stored_fit["log_likelihood"]["y"].to_numpy()[0, :50]
    np.testing.assert_allclose(
        stored_log_likelihood.T, compute_log_likelihood(fit.design, fit.draws[:50], slice(None))
    )
    assert np.array_equal(
        r2flow.pymc_model(path)["y"].tag.observations.data, stored_fit["observed_data"]["y"]
    )


def build_single_chain_tree(variables):
    """Return a DataTree whose posterior is one chain of the scalar or vector `variables`."""
    dataset = xr.Dataset()
    for name, values in variables.items():
        dims = ("chain", "draw", f"{name}_dim") if values.ndim > 1 else ("chain", "draw")
        dataset[name] = (dims, values[None])
    return xr.DataTree.from_dict({"posterior": dataset})


@pytest.mark.parametrize("family", BAMBI_FAMILIES)
def test_select_reads_bambi_model_of_each_family(family):
    frame = simulate_frame(150, 3, family)
    formula = f"{get_response_term(family)} ~ x1 + x2 + x3"
    design = build_design(frame, formula, family=family)
    draws = fit_design(design, "wide_normal").draws.thin_to(400)
    coefficients = design.predictor.scaling.to_data_units(draws.coefficients)
    variables = design.family.to_user_scale(coefficients[:, 0], draws.parameters)
    if family == "cumulative":
        variables = {"threshold": np.column_stack(list(variables["threshold"].values()))}
        frame["y"] = pd.Categorical(frame["y"], ordered=True)
    variables |= dict(zip(design.predictor.column_names[1:], coefficients.T[1:], strict=True))

    model = bmb.Model(formula, frame, family=family)
    actual = r2flow.select(model, build_single_chain_tree(variables), smoothing=0)
    expected = select_terms(design, draws, smoothing=0)
    np.testing.assert_allclose(actual.table["elpd"], expected.table["elpd"], atol=0.02)
    full_model_elpd = compute_pointwise_loo(design, draws)["elpd"].sum()
    assert expected.table["elpd"].iloc[-1] == pytest.approx(full_model_elpd)
