"""The gamma family, from the config to the fit, its cross-validation and its predictions."""

import arviz as az
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import r2flow
from tests.support import read_reference_fit

FORMULA = "salary ~ rank + discipline + yrs_since_phd + sex"


@pytest.mark.parametrize("engine", ["pymc", "auto"])
def test_gamma_analysis_matches_r_and_scipy(shared, engine, tmp_path):
    salaries = pd.read_csv(shared / "outcomes/tables/salaries.csv")
    analysis = r2flow.analyse(
        salaries,
        FORMULA,
        family="gamma",
        models=["wide_normal"],
        sampler={"engine": engine, "chains": 2, "tune": 300},
        selection=engine == "auto",
    )
    expected = read_reference_fit(shared, "salaries", "gamma")
    actual = analysis.coefficients.set_index("term")["median"]
    actual["log_shape"] = np.log(actual["alpha"])
    assert ((actual[expected.index] - expected["estimate"]).abs() < expected["se"] / 3).all()

    fit = analysis.fits["wide_normal"]
    posterior = fit["posterior"].to_dataset().stack(sample=("chain", "draw"))
    columns = pd.get_dummies(salaries, dtype=float)
    names = [name.replace("[", "_").removesuffix("]") for name in posterior["term"].values]
    mean = np.exp(posterior["Intercept"].values + columns[names].values @ posterior["beta"].values)
    alpha = posterior["alpha"].values
    predictive = stats.gamma(alpha, scale=mean / alpha)
    np.testing.assert_allclose(
        fit["log_likelihood"]["y"].stack(sample=("chain", "draw")),
        predictive.logpdf(salaries["salary"].to_numpy()[:, None]),
        rtol=1e-5,
    )
    assert float(fit["loo"]["elpd"].sum()) == pytest.approx(az.loo(fit).elpd, abs=0.3)

    predictions = analysis.predict(salaries).query("source == 'reference'")
    np.testing.assert_allclose(predictions["mean"], mean.mean(axis=1), rtol=1e-3)
    upper_probability = predictive.cdf(predictions["upper"].to_numpy()[:, None]).mean(axis=1)
    standard_error = np.sqrt(0.025 * 0.975 / len(alpha))
    np.testing.assert_allclose(upper_probability, 0.975, atol=4 * standard_error)
    if analysis.selection:
        assert analysis.selection.terms[:2] == ["rank", "discipline"]
    assert "ratio of means" in analysis.report(tmp_path / "report.html").read_text()
