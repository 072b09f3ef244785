"""Statistics weighted by binomial trials, against a table with one row for each trial."""

import numpy as np
import pandas as pd
import pytest
from scipy import special
from sklearn import metrics

import r2flow
from r2flow.cross_validation.scores import compute_loo_r2, draw_loo_r2, sum_with_standard_error
from r2flow.evaluation.effect_curves import compute_effect_curves
from r2flow.evaluation.effects import compute_effects
from r2flow.evaluation.metrics import CRITICAL_Z, compute_r2
from r2flow.evaluation.r2 import compute_group_r2
from r2flow.model.bayes_r2 import compute_bayes_r2
from r2flow.model.draws import GROUP_EFFECTS, Draws
from tests.evaluation.helpers import get_r2_means
from tests.support import draw_approximate_posterior, prepare_source


def simulate_binomial_frame(row_count=40):
    """Simulate rows whose trials increase with x, so that unweighted averages differ."""
    rng = np.random.default_rng(1)
    x, z = rng.normal(size=(2, row_count))
    trials = np.where(x > 0.5, 15, 2)
    frame = pd.DataFrame({"x": x, "z": z, "trials": trials, "site": np.arange(row_count) % 5})
    frame["arm"] = np.where(np.arange(row_count) % 2, "drug", "placebo")
    return frame.assign(y=rng.binomial(trials, special.expit(x + 0.5 * z)))


FRAME = simulate_binomial_frame()
ROW_BY_TRIAL = FRAME.index.repeat(FRAME["trials"])
PROPORTION_BY_TRIAL = (FRAME["y"] / FRAME["trials"]).to_numpy()[ROW_BY_TRIAL]


def compute_effect_tables(frame, response, link):
    """Compute the effects, η spreads and curves of fixed coefficients, in the data's units."""
    prepared = prepare_source(frame, f"{response} ~ x * arm + I(x^2) + z", link=link)
    coefficients = np.random.default_rng(2).normal(0, 0.5, (50, 6))
    draws = Draws(prepared.design.predictor.scaling.from_data_units(coefficients))
    effects, eta_spreads = compute_effects(prepared, {"model": draws})
    curves = compute_effect_curves(prepared, draws, eta_spreads["model"]).dropna(subset="median")
    return [effects["model"], eta_spreads, curves.reset_index(drop=True)]


@pytest.mark.parametrize("link", ["logit", "probit"])
def test_effects_and_curves_match_the_expanded_table(link):
    expanded = FRAME.loc[ROW_BY_TRIAL]
    expanded = expanded.assign(y=expanded.groupby(level=0).cumcount() < expanded["y"])
    actual_tables = compute_effect_tables(FRAME, "p(y, trials)", link)
    expected_tables = compute_effect_tables(expanded, "y", link)
    for actual, expected in zip(actual_tables, expected_tables, strict=True):
        pd.testing.assert_frame_equal(actual, expected)


def test_loo_r2_and_its_uncertainty_are_weighted_by_trials():
    frame = simulate_binomial_frame(400)
    y = (frame["y"] / frame["trials"]).to_numpy()
    trials = frame["trials"].to_numpy(float)
    predicted = special.expit(frame["x"].to_numpy())
    rng = np.random.default_rng(1)

    r2, influence = compute_loo_r2(y, predicted, trials)
    assert r2 == pytest.approx(metrics.explained_variance_score(y, predicted, sample_weight=trials))

    expected_draws = [
        1 - np.cov(y - predicted, aweights=weights, ddof=0) / np.cov(y, aweights=weights, ddof=0)
        for weights in trials * rng.dirichlet(np.ones(400), 2000)
    ]
    expected_sd = np.std(expected_draws)
    actual_draws = draw_loo_r2(y, predicted, rng, weights=trials)
    assert actual_draws.mean() == pytest.approx(np.mean(expected_draws), abs=0.1 * expected_sd)
    assert actual_draws.std() == pytest.approx(expected_sd, rel=0.1)
    _, standard_error = sum_with_standard_error(influence)
    assert standard_error == pytest.approx(expected_sd, rel=0.1)
    estimate = compute_r2(y, predicted, trials)
    interval_width = estimate.upper - estimate.lower
    assert interval_width / (2 * CRITICAL_Z) == pytest.approx(expected_sd, rel=0.1)


def test_bayes_r2_and_variance_shares_match_the_repeated_rows():
    design = prepare_source(FRAME, "p(y, trials) ~ x + offset(z) + (x | site)").design
    groups = design.predictor.groups
    draws = draw_approximate_posterior(design, 20)
    eta = design.predictor.compute_eta(ROW_BY_TRIAL.to_numpy(), draws)
    mean = special.expit(eta)
    explained_variance = mean.var(axis=0, ddof=1)
    residual_variances = {
        "bayes": (PROPORTION_BY_TRIAL[:, None] - mean).var(axis=0, ddof=1),
        "bayes_model_noise": (mean * (1 - mean) / design.response.trials[ROW_BY_TRIAL, None]).mean(
            axis=0
        ),
    }
    actual = compute_bayes_r2(design, draws)
    for statistic, residual_variance in residual_variances.items():
        expected = explained_variance / (explained_variance + residual_variance)
        np.testing.assert_allclose(actual[statistic], expected)

    actual = compute_group_r2(design, draws, np.ones(20))
    group_eta = (groups.matrix @ draws.parameters[GROUP_EFFECTS].T)[ROW_BY_TRIAL]
    population_variance = (eta - group_eta).var(axis=0)
    expected = population_variance / (population_variance + group_eta.var(axis=0))
    np.testing.assert_allclose(actual["bayes_marginal"], expected, rtol=2 / len(ROW_BY_TRIAL))

    term_values = groups.values[ROW_BY_TRIAL]
    site_variance = np.einsum(
        "ri,dij,rj->d", term_values, groups.get_covariance(draws), term_values
    )
    site_variance /= len(ROW_BY_TRIAL)
    expected = site_variance / (site_variance + np.pi**2 / 3)
    np.testing.assert_allclose(actual["share[site]"], expected)


def test_metrics_of_left_out_and_new_rows_are_weighted_by_trials():
    analysis = r2flow.analyse(
        FRAME, "p(y, trials) ~ x + z", models=["wide_normal"], selection=False, predict=FRAME
    )
    y = PROPORTION_BY_TRIAL
    loo_mean = analysis.fits["wide_normal"]["loo"]["mean"].to_numpy()[ROW_BY_TRIAL]
    fitted_mean = analysis.predictions["mean"].to_numpy()[ROW_BY_TRIAL]

    performance = analysis.performance.set_index(["data", "metric"])["value"]
    for data_name, predicted in (("loo", loo_mean), ("new", fitted_mean)):
        expected_rmse = metrics.root_mean_squared_error(y, predicted)
        assert performance[data_name, "r2"] == pytest.approx(metrics.r2_score(y, predicted))
        assert performance[data_name, "rmse"] == pytest.approx(expected_rmse)

    r2_means = get_r2_means(analysis)
    for statistic, predicted in (("loo_point", loo_mean), ("in_sample", fitted_mean)):
        assert r2_means[statistic] == pytest.approx(metrics.explained_variance_score(y, predicted))
