"""The selection as a whole: against projpred, in limiting cases, and under its size rules."""

import bambi as bmb
import numpy as np
import pandas as pd
import pytest
import selection_bias

import r2flow
from r2flow.compilation.nuts_settings import NutsSettings
from r2flow.cross_validation.scores import compute_pointwise_loo
from r2flow.priors import parse_prior_spec
from r2flow.samplers.posterior import sample_posterior
from r2flow.selection.result import select_terms
from r2flow.utils.errors import InputError
from tests.selection.helpers import MIXED_FORMULA, build_posterior
from tests.support import REFERENCE, build_design, build_draws, fit_design, simulate_frame


def assert_matches_projpred(case_directory, family):
    """Select from projpred's draws in `case_directory`, and compare the paths and the elpd."""
    data = pd.read_csv(case_directory / "data.csv", dtype={"group": str, "race": str})
    draws = pd.read_csv(case_directory / "draws.csv")
    expected_table = pd.read_csv(case_directory / "expected.csv")
    expected_fold_paths = pd.read_csv(case_directory / "fold_paths.csv").to_numpy()
    term_names = [name for name in data if name != "y"]
    # A categorical term has one column of draws for each contrast.
    variables = {
        name: draws[name] if name in draws else draws.filter(regex=f"^{name}")
        for name in term_names
    }
    if family == "gaussian":
        variables["sigma"] = draws["sigma"]
    model = bmb.Model(f"y ~ {' + '.join(term_names)}", data, family=family)
    idata = build_posterior(Intercept=draws["(Intercept)"], **variables)
    selection = r2flow.select(model, idata, max_terms=len(expected_table) - 1, smoothing=0)

    assert selection.path == list(expected_table["term"][1:])
    actual_fold_paths = np.array(term_names)[selection.validation.paths]
    assert (actual_fold_paths == expected_fold_paths).all(axis=1).mean() >= 0.95
    tolerance = 0.05 if family == "gaussian" else 0.2
    for column in ("elpd", "elpd_diff", "diff_se"):
        np.testing.assert_allclose(selection.table[column], expected_table[column], atol=tolerance)


@pytest.mark.parametrize(
    "case_name", ["gaussian", "bernoulli", "poisson", "dense_gaussian", "dense_bernoulli"]
)
def test_select_matches_projpred_on_simulated_data(case_name):
    assert_matches_projpred(REFERENCE / "projpred" / case_name, case_name.removeprefix("dense_"))


@pytest.mark.parametrize(
    ("case_name", "family"), [("pollution", "gaussian"), ("lowbwt", "bernoulli")]
)
def test_select_matches_projpred_on_real_data(shared, case_name, family):
    assert_matches_projpred(shared / "reference/projpred3_real" / case_name, family)


@pytest.mark.parametrize(
    ("family", "link"),
    [("gaussian", None), ("bernoulli", None), ("bernoulli", "probit"), ("poisson", None)],
)
def test_submodel_with_all_terms_has_reference_elpd(family, link):
    frame = simulate_frame(50, 5, family, link, levels=3)
    frame["collinear"] = 2 * frame["x3"]
    design = build_design(frame, f"{MIXED_FORMULA} + collinear", family=family, link=link)
    draws = build_draws(design, 1, 400)
    selection = select_terms(design, draws)
    expected_elpd = compute_pointwise_loo(design, draws)["elpd"]
    np.testing.assert_allclose(selection.validation.elpd[-2], expected_elpd, atol=1e-6)
    path = selection.path
    assert path[-1] == "collinear"
    assert path.index("x1:x2") > max(path.index("x1"), path.index("x2"))
    assert selection.sufficient


def test_submodel_with_all_terms_has_reference_elpd_under_k_fold():
    # Thirty singleton levels have high Pareto k, so the fit falls back to 10-fold validation.
    sites = [f"s{row if row >= 30 else row % 3}" for row in range(60)]
    frame = simulate_frame(60, 2).assign(site=sites)
    fit = fit_design(build_design(frame, "y ~ x1 + x2 + site"), "wide_normal")
    assert len(fit.refits) == 10
    for smoothing in (0, None):
        selection = select_terms(fit.design, fit.draws, refits=fit.refits, smoothing=smoothing)
        largest = selection.table.iloc[-1]
        assert largest["elpd"] == pytest.approx(fit.loo["elpd"].sum(), abs=1e-4)
        assert largest["elpd_diff"] == pytest.approx(0, abs=1e-4)


def test_projections_are_finite_under_separation():
    frame = simulate_frame(40, 3)
    frame["y"] = frame["x1"] > 0
    design = build_design(frame)
    draws = build_draws(design, 1, 100)
    draws.coefficients[:, 1] += 300
    selection = select_terms(design, draws)
    assert selection.path[0] == "x1"
    assert np.isfinite(selection.validation.elpd).all()
    assert np.isfinite(selection.coefficients[["lower", "upper"]]).all(axis=None)


def test_select_terms_applies_retain_and_size():
    effects = {"x1": 1.0, "x2": 0.5, "x3": 0.3}
    frame = simulate_frame(400, 6, effects=effects, correlation=0)
    fit = fit_design(build_design(frame), "wide_normal")
    table = select_terms(fit.design, fit.draws).table
    gains = table["elpd"] - table["elpd"][0]
    np.testing.assert_allclose(table["retained"], gains / gains.iloc[-1], atol=1e-6)
    for retain in (0.5, 0.9, 1):
        expected_size = np.argmax(table["retained"] >= retain - 1e-6)
        assert select_terms(fit.design, fit.draws, retain=retain).size == expected_size
    assert select_terms(fit.design, fit.draws, max_terms=2, size=4).terms[:3] == ["x1", "x2", "x3"]
    with pytest.raises(InputError, match="it must be from 0 to 6"):
        select_terms(fit.design, fit.draws, size=7)


@pytest.mark.exhaustive
def test_select_terms_usually_selects_no_term_from_pure_noise():
    settings = NutsSettings(chain_count=1, draw_count=1000, tune_count=150, target_accept=0.8)
    sizes = []
    for seed in range(20):
        design = build_design(simulate_frame(60, 100, seed=seed, effects={}, correlation=0))
        prior = parse_prior_spec("r2d2").build_prior(design)
        draws = sample_posterior(design, prior, settings, np.random.default_rng(seed)).draws
        sizes.append(select_terms(design, draws, 5).size)
    assert sizes.count(0) >= 17


def test_validation_removes_optimism_from_noise_terms():
    replicates = [selection_bias.run_replicate(seed) for seed in range(5)]
    errors = selection_bias.summarize_errors(pd.concat(replicates, ignore_index=True))
    removed_bias = errors["unvalidated", "bias"] - errors["validated", "bias"]
    assert removed_bias[5:].min() > 2


@pytest.mark.parametrize(("min_ess", "is_converged"), [(50, True), (10**5, False)])
def test_refitted_table_uses_sampler_options_and_reports_convergence(min_ess, is_converged):
    sampler = {"chains": 2, "draws": 1000, "min_ess": min_ess, "retries": 0}
    analysis = r2flow.analyse(simulate_frame(), "y ~ .", models=["wide_normal"], sampler=sampler)
    refitted = analysis._results.tables["selection/refitted"]
    assert (refitted["converged"] == is_converged).all()
    assert ("is below 100000" in refitted["warning"][0]) != is_converged
