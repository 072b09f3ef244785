"""`r2flow.select` on Bambi models."""

from typing import NamedTuple

import bambi as bmb
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr

import r2flow
from tests.selection.helpers import build_posterior
from tests.support import simulate_frame

ALIASES = {"x2": "second", "sigma": "noise"}


class BambiFit(NamedTuple):
    """A Bambi model with its data and its posterior."""

    frame: pd.DataFrame
    model: bmb.Model
    idata: xr.DataTree


@pytest.fixture(scope="module")
def bambi_fit():
    """A Gaussian fit with aliases, a categorical term, and a predictor that is far from zero."""
    frame = simulate_frame(120, 5, levels=3)
    frame["x1"] = 100 + 10 * frame["x1"]
    model = bmb.Model("y ~ x1 + x2 + x3 + x4 + group", frame)
    model.set_alias(ALIASES)
    idata = model.fit(500, 500, chains=2, cores=1, random_seed=1, progressbar=False)
    return BambiFit(frame, model, idata)


def test_select_returns_coefficients_in_data_units(bambi_fit):
    frame, model, idata = bambi_fit
    selection = r2flow.select(model, idata)
    assert selection.terms == ["x1", "x2"]
    matrix = np.column_stack([np.ones(len(frame)), frame[["x1", "x2"]]])
    mean = model.predict(idata, inplace=False)["posterior"]["mu"].mean(("chain", "draw"))
    expected = np.linalg.lstsq(matrix, mean)[0]
    np.testing.assert_allclose(selection.coefficients["mean"][:3], expected)
    assert selection.projected["posterior"]["beta"].shape == (1, 1000, 2)
    assert set(selection.figures()) == {"performance", "frequencies", "forest"}


def test_select_warns_if_forced_terms_fill_max_terms_and_are_insufficient(bambi_fit):
    with pytest.warns(UserWarning, match="so the largest is selected"):
        selection = r2flow.select(
            bambi_fit.model, bambi_fit.idata, max_terms=2, force=["group", "x4"]
        )
    assert list(selection.table["size"]) == [2]
    assert selection.terms == ["group", "x4"]
    assert not selection.sufficient


def test_select_suggests_name_for_misspelled_forced_term(bambi_fit):
    with pytest.raises(r2flow.InputError, match="Did you mean 'group'"):
        r2flow.select(bambi_fit.model, bambi_fit.idata, force="grop")


def test_select_warns_about_high_pareto_k(bambi_fit):
    frame = bambi_fit.frame.copy()
    frame.loc[3, "y"] += 15
    outlier_model = bmb.Model(bambi_fit.model.formula, frame)
    outlier_model.set_alias(ALIASES)
    with pytest.warns(UserWarning, match="Pareto k is above 0.67 for 1 of 120 rows"):
        r2flow.select(outlier_model, bambi_fit.idata)


@pytest.mark.parametrize(
    ("formula", "family", "expected_message"),
    [
        ("y ~ x1", "laplace", "The laplace family"),
        (
            bmb.Formula("y ~ x1", "sigma ~ x2"),
            "gaussian",
            "other parameters are not supported: sigma",
        ),
    ],
)
def test_select_names_unsupported_feature(bambi_fit, formula, family, expected_message):
    model = bmb.Model(formula, bambi_fit.frame, family=family)
    with pytest.raises(r2flow.InputError) as error:
        r2flow.select(model, bambi_fit.idata)
    assert expected_message in str(error.value)


@pytest.mark.parametrize("has_attributes", [True, False])
def test_select_detects_centered_intercept_from_likelihood(bambi_fit, has_attributes):
    model = bambi_fit.model
    with model.backend.model:
        pymc_idata = pm.sample(500, tune=500, chains=2, cores=1, random_seed=1, progressbar=False)
    if not has_attributes:
        pymc_idata["posterior"].attrs = {}
    actual = r2flow.select(model, pymc_idata)
    expected = r2flow.select(model, bambi_fit.idata)
    np.testing.assert_allclose(actual.table["elpd"], expected.table["elpd"], atol=1)
    np.testing.assert_allclose(
        actual.coefficients["mean"], expected.coefficients["mean"], rtol=0.05
    )


def test_select_detects_centered_intercept_from_attributes_if_likelihoods_are_similar():
    predictor_mean = 0.1
    frame = simulate_frame(50, 2)
    frame["x1"] = frame["x1"] - frame["x1"].mean() + predictor_mean
    noise = np.random.default_rng(1).normal(0, 0.1, (2, 400))
    slope, intercept = np.polyfit(frame["x1"], frame["y"], 1)[:, None] + noise
    centered_intercept = intercept + predictor_mean * slope
    idata = build_posterior(Intercept=centered_intercept, x1=slope, sigma=np.ones(400))
    idata["posterior"].attrs["inference_library"] = "pymc"
    selection = r2flow.select(bmb.Model("y ~ x1", frame), idata, size=1)
    assert selection.coefficients["mean"][0] == pytest.approx(intercept.mean())


def test_select_accepts_model_without_intercept_only_with_cell_means():
    frame = simulate_frame(90, 3, levels=3)
    frame["y"] += frame["group"].cat.codes * 4
    matrix = np.column_stack([frame["x1"], pd.get_dummies(frame["group"])])
    noise = np.random.default_rng(1).normal(0, 0.1, (400, 4))
    coefficients = np.linalg.lstsq(matrix, frame["y"])[0] + noise
    idata = build_posterior(x1=coefficients[:, 0], group=coefficients[:, 1:], sigma=np.ones(400))
    model = bmb.Model("y ~ 0 + x1 + group", frame)
    actual = r2flow.select(model, idata, force=["x1", "group"]).coefficients
    slope, mean_a, mean_b, mean_c = coefficients.mean(axis=0)
    assert list(actual["term"][:4]) == ["Intercept", "x1", "group[b]", "group[c]"]
    expected = [mean_a, slope, mean_b - mean_a, mean_c - mean_a]
    np.testing.assert_allclose(actual["mean"][:4], expected)
    with pytest.raises(r2flow.InputError, match="without an intercept are not supported"):
        r2flow.select(bmb.Model("y ~ 0 + x1", frame), idata)


def test_select_aligns_clusters_with_rows_that_remain_after_dropna():
    frame = simulate_frame(60, 2).assign(site=np.arange(60) // 4, unused=np.nan)
    frame.loc[[3, 17], "x1"] = np.nan
    frame.loc[20:23, "y"] = np.nan
    frame.loc[3, "site"] = np.nan
    intercept, x1, x2 = np.random.default_rng(1).normal([0, 0.8, -0.5], 0.05, (400, 3)).T
    idata = build_posterior(Intercept=intercept, x1=x1, x2=x2, sigma=np.ones(400))

    def tabulate_selection(data):
        """Return the performance table of the model on `data`, leaving out sites."""
        model = bmb.Model("y ~ x1 + x2", data, dropna=True)
        return r2flow.select(model, idata, leave_out="site").table

    actual = tabulate_selection(frame)
    expected = tabulate_selection(frame.dropna(subset=["x1", "y"]))
    pd.testing.assert_frame_equal(actual, expected)
