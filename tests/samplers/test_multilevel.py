"""The posterior of models with group terms and smooths, compared with lme4, mgcv and Bambi."""

import bambi as bmb
import numpy as np
import pandas as pd
import pytest
from calibration import run_rank_test
from simulated import simulate_grouped_table

import r2flow
from r2flow.compilation.nuts_settings import NutsSettings
from r2flow.config.schema import SamplerOptions
from r2flow.evaluation.r2 import compute_group_r2
from r2flow.evaluation.summaries import tabulate_coefficients
from r2flow.fitting.result import to_posterior_dataset
from r2flow.fitting.retry import sample_until_converged
from r2flow.model.bayes_r2 import compute_bayes_r2
from r2flow.model.draws import GROUP_EFFECTS
from r2flow.samplers.posterior import sample_posterior
from r2flow.storage.fits import load_fit
from tests.support import (
    assert_same_posterior,
    build_design,
    build_grouped_design,
    build_prior,
    fit_design,
    mark_exhaustive,
    read_classical_fit,
    save_fit,
)


@pytest.mark.parametrize(
    ("table_name", "prior_kind", "read_options", "sampler_options"),
    [
        ("sleepstudy", "r2d2", {}, {}),
        ("exam", "wide_normal", {}, {}),
        ("contraception", "wide_normal", {"categorical": ["livch"]}, {}),
        mark_exhaustive("cbpp", "wide_normal", {}, {}),
        mark_exhaustive("insteval", "wide_normal", {}, {"chains": 2, "draws": 150, "tune": 150}),
    ],
)
def test_estimates_match_lme4(shared, table_name, prior_kind, read_options, sampler_options):
    lme4_fit = read_classical_fit(shared, table_name, "lme4")
    design = build_design(
        shared / f"tables/{table_name}.csv", lme4_fit["formula"].iloc[0], **read_options
    )
    result = sample_until_converged(
        design,
        build_prior(design, prior_kind),
        SamplerOptions(retries=0, **sampler_options),
        np.random.default_rng(1),
    )
    assert result.convergence.divergences == 0
    estimates = tabulate_coefficients(design, result.posterior.draws).set_index("term")
    estimates.index = estimates.index.str.replace(r"[\[\]]", "", regex=True)
    for parameter, expected in lme4_fit.iterrows():
        is_fixed_effect = np.isfinite(expected["se"])
        if is_fixed_effect:
            actual = estimates.loc[parameter.replace("(Intercept)", "Intercept")]
            # R2D2 shrinks slightly, and a posterior sd includes the variances' uncertainty.
            assert abs(actual["mean"] - expected["estimate"]) < 0.35 * expected["se"], parameter
            assert 0.85 < actual["sd"] / expected["se"] < 1.25, parameter
        else:
            term = parameter.replace("(Intercept)", "1").removeprefix("sd(").removesuffix(")")
            if term.startswith("cor"):
                term = "cor(1|Subject, Days|Subject)"
            actual = estimates.loc[term]
            assert abs(actual["median"] - expected["estimate"]) < 0.6 * actual["sd"], parameter


def test_smooths_match_mgcv(shared):
    mgcv_fit = read_classical_fit(shared, "airquality", "mgcv")
    expected = mgcv_fit["estimate"]
    design = build_design(
        shared / "tables/airquality.csv", mgcv_fit["formula"].iloc[0], incomplete="drop"
    )
    draws = fit_design(design, "wide_normal").draws
    assert np.median(draws.parameters["sigma"]) == pytest.approx(expected["sigma"], abs=0.01)
    r2 = np.median(compute_bayes_r2(design, draws)["bayes"])
    assert r2 == pytest.approx(expected["adjusted_r2"], abs=0.025)


@pytest.mark.parametrize("prior_kind", ["wide_normal", "r2d2"])
def test_smooth_penalty_adapts_to_true_curvature(prior_kind):
    rng = np.random.default_rng(1)
    a, b = rng.uniform(0, 1, (2, 400))
    true_mean = np.sin(9 * a) + 2 * b
    frame = pd.DataFrame({"a": a, "b": b, "y": true_mean + rng.normal(0, 0.5, 400)})
    design = build_design(frame, "y ~ s(a) + s(b)")
    coefficients = fit_design(design, prior_kind).draws.coefficients.mean(axis=0)
    unpenalized_coefficients = np.linalg.lstsq(design.predictor.matrix, design.response.values)[0]
    error = np.std(design.predictor.matrix @ coefficients - true_mean)
    unpenalized_error = np.std(design.predictor.matrix @ unpenalized_coefficients - true_mean)
    assert error < unpenalized_error
    # The true effect of b is linear.
    penalized_columns = design.predictor.smooth_columns["s(b)"]
    assert (
        np.std(design.predictor.matrix[:, penalized_columns] @ coefficients[penalized_columns])
        < 0.03
    )


def test_posterior_matches_bambi_and_select_accepts_its_model():
    frame = simulate_grouped_table(group_count=25)
    formula = "y ~ x1 + x2 + w + v + (x1 | g)"
    model = bmb.Model(formula, frame.assign(x1=frame["x1"] + 1))
    idata = model.fit(
        draws=1000, chains=4, cores=1, target_accept=0.95, random_seed=1, progressbar=False
    )
    design = build_design(model.data, formula)
    prior = build_prior(design, "default")
    settings = NutsSettings(chain_count=4, draw_count=1000, tune_count=400, target_accept=0.9)
    draws = sample_posterior(design, prior, settings, np.random.default_rng(1)).draws

    actual = to_posterior_dataset(design, draws, settings.chain_count)
    actual_values = [actual[name] for name in ("Intercept", "beta", "sigma", "group_sd")]
    actual_values.append(actual[GROUP_EFFECTS].sel(group_effects_dim="1|g[0]"))
    expected = idata["posterior"]
    bambi_names = ["Intercept", "x1", "x2", "w", "v", "sigma", "1|g_sigma", "x1|g_sigma"]
    expected_values = [expected[name] for name in bambi_names]
    expected_values.append(expected["1|g"][..., 0])
    assert_same_posterior(np.dstack(actual_values), np.dstack(expected_values))

    for leave_out in (None, "rows"):
        selection = r2flow.select(model, idata, leave_out=leave_out)
        assert set(selection.path[:2]) == {"x1", "w"}
        assert selection.table["elpd_diff"].iloc[-1] == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize("family", ["gaussian", "bernoulli"])
@pytest.mark.parametrize(("group_count", "group_sd"), [(5, 0.7), (5, 0), (30, 0)])
def test_sampler_converges_with_few_groups_or_zero_group_sd(family, group_count, group_sd):
    design = build_grouped_design(
        family=family,
        fixed="x1 + w",
        group_count=group_count,
        group_size=300 // group_count,
        group_sd=group_sd,
    )
    result = sample_until_converged(
        design, build_prior(design, "wide_normal"), SamplerOptions(), np.random.default_rng(1)
    )
    assert result.convergence.is_converged(400)


@pytest.mark.parametrize(
    ("family", "prior_kind", "terms"),
    [("gaussian", "r2d2", "(x1 | g)"), ("bernoulli", "scaled_normal", "(1 | g)")],
)
def test_sampler_passes_simulation_based_calibration(family, prior_kind, terms):
    assert (
        run_rank_test(prior_kind, family, 60, seed=1, row_count=60, extra_terms=f"+ {terms}")
        > 0.001
    )


def test_grouped_fit_recovers_r2_components_and_round_trips(tmp_path):
    design = build_grouped_design(fixed="x1 + w", group_count=400, group_size=10)
    fit = fit_design(design, "wide_normal", draws=200, min_ess=100)
    r2_draws = compute_bayes_r2(design, fit.draws)
    r2_draws |= compute_group_r2(design, fit.draws, r2_draws["bayes"])
    total_variance = 0.7**2 + 0.8**2 + 0.7**2 + 1
    true_values = {
        "bayes": 1 - 1 / total_variance,
        "bayes_marginal": 1.13 / total_variance,
        "share[g]": 0.49 / 1.49,
    }
    for name, expected in true_values.items():
        assert r2_draws[name].mean() == pytest.approx(expected, abs=0.04), name

    loaded_fit = load_fit(save_fit(fit, tmp_path))
    np.testing.assert_allclose(
        loaded_fit.design.predictor.compute_eta([0, 9], loaded_fit.draws),
        design.predictor.compute_eta([0, 9], fit.draws),
    )
    np.testing.assert_array_equal(
        loaded_fit.validation_view.loo["elpd"], fit.cluster_validation.loo["elpd"]
    )
