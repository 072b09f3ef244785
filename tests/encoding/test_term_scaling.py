"""The scaling of terms makes priors invariant to origins, units and baseline levels."""

from itertools import combinations

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

import r2flow
from r2flow.cross_validation.scores import compute_loo_r2
from r2flow.integrations.kulprit_search import run_kulprit_search
from r2flow.model.bayes_r2 import compute_bayes_r2
from r2flow.samplers.prior_draws import draw_prior
from r2flow.selection.result import select_terms
from tests.support import (
    assert_same_posterior,
    build_design,
    build_prior,
    compute_raw_matrix,
    fit_design,
    save_fit,
    simulate_frame,
)

ROW_COUNT = 200
RNG = np.random.default_rng(1)


def simulate_quadratic_frame():
    """Return a table with a rare level, a rare binary value, and an outcome quadratic in t."""
    frame = pd.DataFrame(
        {
            "t": RNG.integers(-10, 11, ROW_COUNT).astype(float),
            "z": RNG.normal(size=ROW_COUNT),
            "g": ["rare"] * 4 + ["b", "c", "c", "d"] * 49,
            "h": RNG.choice(["lo", "up"], ROW_COUNT),
            "flag": (np.arange(ROW_COUNT) % 25 == 7).astype(float),
        }
    )
    mean = -0.3 * frame["t"] ** 2 + 2 * frame["t"] * (frame["h"] == "up")
    return frame.assign(y=mean + 2 * RNG.normal(size=ROW_COUNT))


FRAME = simulate_quadratic_frame()
DERIVED_COLUMNS = {"square": "t^2", "product": "t * z", "ratio": "t / exp(z)"}


def compute_prior_covariances(design):
    """Return the prior covariance of the linear predictor that each local scale contributes."""
    column_groups = []
    for term in design.predictor.terms:
        if term.has_shared_scale:
            column_groups.append(list(term.column_indices))
        else:
            column_groups += [[index] for index in term.column_indices]
    return [
        design.predictor.matrix[:, columns] @ design.predictor.matrix[:, columns].T
        for columns in column_groups
    ]


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ t + I(t^2) + I(t^3)",
        "y ~ I(t^2) + scale(t)",
        "y ~ poly(t, 3, raw=True)",
        "y ~ t + z + square + product",
        "y ~ t * z * h",
        "y ~ (t + I(t^2)) * g",
        "y ~ g/t + flag * z",
        "y ~ poly(t, 2) + z + t:z",
        "y ~ g * h + t:flag + t + flag",
        "y ~ g:h + z",
    ],
)
def test_prior_covariance_is_invariant_to_origin_unit_and_baseline(formula):
    recoded_frame = FRAME.assign(
        t=2010 + FRAME["t"],
        z=50 - 3 * FRAME["z"],
        g=FRAME["g"].replace("rare", "a"),
        h=FRAME["h"].replace("lo", "zero"),
        flag=2 - FRAME["flag"],
    )
    design = build_design(FRAME, formula, derive=DERIVED_COLUMNS)
    recoded_design = build_design(recoded_frame, formula, derive=DERIVED_COLUMNS)
    np.testing.assert_allclose(
        compute_prior_covariances(design), compute_prior_covariances(recoded_design), atol=1e-5
    )


@pytest.mark.parametrize(
    "kind", ["default", "wide_normal", "scaled_normal", "horseshoe", "r2d2", "g"]
)
def test_uncentered_quadratic_fit_matches_least_squares(kind):
    frame = FRAME.assign(t=2010 + FRAME["t"])
    fit = fit_design(build_design(frame, "y ~ t * h + I(t^2)"), kind)
    t = frame["t"]
    is_up = frame["h"] == "up"
    x = np.column_stack([np.ones(ROW_COUNT), t, is_up, t * is_up, t**2])
    expected = np.linalg.lstsq(x, frame["y"], rcond=1e-15)[0]
    actual = fit.design.predictor.scaling.to_data_units(fit.draws.coefficients).mean(axis=0)
    np.testing.assert_allclose(actual, expected, rtol=0.02)
    assert compute_bayes_r2(fit.design, fit.draws)["bayes"].mean() > 0.95
    assert len(select_terms(fit.design, fit.draws).terms) == 4


def test_lower_order_terms_follow_degree_and_exclude_irreducible_expressions():
    formula = "y ~ square + t + z + ratio + log(t + 20) + sin(t) + t:z"
    design = build_design(FRAME, formula, derive=DERIVED_COLUMNS)
    actual = {
        term.name: [design.predictor.terms[index].name for index in term.lower_order_terms]
        for term in design.predictor.terms
        if term.lower_order_terms
    }
    assert actual == {"log(t + 20)": ["t"], "square": ["t", "log(t + 20)"], "t:z": ["t", "z"]}


@pytest.mark.parametrize("levels", [["rare", "b", "c", "d"], ["c", "b", "d", "rare"]])
def test_every_contrast_has_prior_of_balanced_binary_column(levels):
    frame = FRAME.assign(balanced=[0, 1] * 100)
    design = build_design(frame, "y ~ g + flag + balanced", levels={"g": levels})

    for kind in ("default", "wide_normal", "scaled_normal"):
        # Each row expresses one coefficient in standard normal variables, so its norm is the sd.
        factor = design.predictor.scaling.to_data_units(
            build_prior(design, kind).covariance_factor.T
        ).T
        _, *level_rows, flag_row, balanced_row = factor
        baseline_row = np.zeros_like(balanced_row)
        contrasts = [a - b for a, b in combinations([baseline_row, *level_rows], 2)]
        sds = np.linalg.norm([*contrasts, flag_row], axis=1)
        np.testing.assert_allclose(sds, np.linalg.norm(balanced_row), rtol=0.003)

    for kind in ("horseshoe", "r2d2"):
        draws = draw_prior(build_prior(design, kind), 40_000, np.random.default_rng(1))
        slopes = design.predictor.scaling.to_data_units(draws.coefficients)[:, 1:]
        quantiles = np.quantile(np.abs(slopes), 0.8, axis=0)
        np.testing.assert_allclose(quantiles, quantiles[-1], rtol=0.08)


def test_r2d2_preserves_prior_r2_with_rare_levels_and_interactions():
    rng = np.random.default_rng(2)
    frame = simulate_frame(2000, 20, correlation=0)
    frame.iloc[:, :15] = (frame.iloc[:, :15] > 1.8).astype(float)
    frame["g"] = rng.choice(list("abcdefgh"), 2000, p=[0.86] + [0.02] * 7)
    design = build_design(frame.assign(x20=frame["x20"] + 100), "y ~ . + x19:x20 + g:x18")
    draws = draw_prior(build_prior(design, "r2d2"), 20_000, rng)

    # Given R², the explained variance is σ²R²/(1 − R²) on average, and nearly so in each draw.
    explained_variance = np.square(
        design.predictor.matrix[:, 1:] @ draws.coefficients[:, 1:].T
    ).mean(axis=0)
    signal_to_noise = explained_variance / draws.parameters["sigma"] ** 2
    r2 = signal_to_noise / (1 + signal_to_noise)
    expected_distribution = stats.beta(1, 2)
    assert np.mean(r2) == pytest.approx(expected_distribution.mean(), abs=0.04)
    assert np.median(r2) == pytest.approx(expected_distribution.median(), abs=0.05)


def test_column_standardization_scales_each_raw_column():
    design = build_design(FRAME, "y ~ t * g + I(t^2) + flag", standardise="columns")
    raw_columns = compute_raw_matrix(design)[:, 1:]
    np.testing.assert_allclose(
        design.predictor.matrix[:, 1:], stats.zscore(raw_columns, ddof=1), atol=1e-9
    )
    np.testing.assert_allclose(raw_columns[:, -2], FRAME["t"] ** 2, atol=1e-9)
    assert build_prior(design, "horseshoe").local_scale_count == design.predictor.slope_count


def test_normal_prior_keeps_data_units_under_term_scaling():
    design = build_design(FRAME.assign(t=FRAME["t"] + 30), "y ~ t * g")
    options = {
        "kind": "normal",
        "mean": 1,
        "sd": 2,
        "centre": False,
        "intercept": {"mean": 3, "sd": 2},
    }
    prior = build_prior(design, options)
    np.testing.assert_allclose(
        design.predictor.scaling.to_data_units(prior.mean), [3] + [1] * design.predictor.slope_count
    )
    factor = design.predictor.scaling.to_data_units(prior.covariance_factor.T).T
    np.testing.assert_allclose(
        factor @ factor.T, 4 * np.eye(design.predictor.slope_count + 1), atol=1e-8
    )


@pytest.mark.exhaustive
def test_pymc_model_matches_stored_fit_with_shared_scales(tmp_path):
    fit = fit_design(build_design(FRAME.assign(y=FRAME["z"]), "y ~ g + t * h"), "r2d2")
    fit_path = save_fit(fit, tmp_path)
    with r2flow.pymc_model(fit_path):
        expected = pm.sample(
            chains=2, cores=1, random_seed=1, target_accept=0.95, nuts_sampler="pymc"
        )
    actual = r2flow.load_fit(fit_path)
    assert_same_posterior(actual["posterior"]["beta"], expected["posterior"]["beta"])


def test_bambi_prior_and_kulprit_search_support_nested_and_nonlinear_terms():
    is_event = FRAME["y"] + 10 * RNG.normal(size=ROW_COUNT) > -10
    frame = FRAME.assign(y=is_event, t=FRAME["t"] + 2010)
    design = build_design(frame, "y ~ h/(z + flag) + t + I(t^2) + bs(z, df=3):flag")
    fit = fit_design(design, "default")
    search_path = list(run_kulprit_search(fit, 3, np.random.default_rng(1))[0]["term"])
    assert search_path.index("t") < search_path.index("I(t^2)")


def test_level_with_three_rows_has_bounded_effect(shared):
    formula = "outcome ~ rx + site + age + risk + gender"
    fit = fit_design(build_design(shared / "tables/indomethacin.csv", formula), "wide_normal")
    posterior_means = fit.design.predictor.scaling.to_data_units(fit.draws.coefficients).mean(
        axis=0
    )
    assert np.abs(posterior_means).max() < 5


def test_rare_levels_preserve_loo_r2_on_ames_housing(shared):
    design = build_design(shared / "tables/ames_train.csv", "log(Sale_Price) ~ .")
    fit = fit_design(design, "wide_normal")
    assert compute_loo_r2(design.response.values, fit.loo["mean"])[0] > 0.8
