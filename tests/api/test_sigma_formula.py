"""A formula for σ, from the config to the fit, its cross-validation and its predictions."""

import arviz as az
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import r2flow
from r2flow.config.schema import ReadOptions
from r2flow.readers.table import open_table
from r2flow.storage.prepared_data import load_prepared_data, serialize_prepared_data
from r2flow.utils.errors import InputError
from tests.support import (
    prepare_source,
    read_reference_fit,
    save_fit,
    simulate_frame,
    write_files,
)

FORMULAS = ["salary ~ rank + discipline + yrs_since_phd + sex", "sigma ~ rank + yrs_since_phd"]
FRAME = simulate_frame(60, 3).assign(site=np.resize(list("abcde"), 60))


@pytest.fixture(scope="module")
def salaries(shared):
    return pd.read_csv(shared / "outcomes/tables/salaries.csv")


@pytest.fixture(scope="module")
def analysis(salaries):
    models = [
        {"name": "unequal", "prior": "wide_normal", "sampler": {"chains": 2, "tune": 300}},
        {"name": "equal", "prior": "wide_normal", "formula": FORMULAS[0]},
    ]
    return r2flow.analyse(salaries, FORMULAS, models=models, selection=False, workers=1)


@pytest.fixture(scope="module")
def stored_fit(analysis, tmp_path_factory):
    fit = analysis._results.fits["unequal"]
    return r2flow.load_fit(save_fit(fit, tmp_path_factory.mktemp("fit")))


def build_predictive_normal(posterior, frame):
    """Return the `(row, draw)` normal distribution of `frame` from the stored coefficients."""
    posterior = posterior.to_dataset().stack(sample=("chain", "draw"))
    columns = pd.DataFrame(
        {
            "Intercept": 1.0,
            "rank[AsstProf]": frame["rank"] == "AsstProf",
            "rank[Prof]": frame["rank"] == "Prof",
            "discipline[B]": frame["discipline"] == "B",
            "yrs_since_phd": frame["yrs_since_phd"],
            "sex[Male]": frame["sex"] == "Male",
        }
    ).astype(float)
    mean = columns[posterior["term"].values].to_numpy() @ posterior["beta"].values
    log_sigma = (
        columns[posterior["log_sigma_dim"].values].to_numpy() @ posterior["log_sigma"].values
    )
    return stats.norm(posterior["Intercept"].values + mean, np.exp(log_sigma))


def test_coefficients_match_maximum_likelihood_in_r(shared, analysis):
    expected = read_reference_fit(shared, "salaries", "gaussian_log_sigma")
    expected.index = expected.index.str.replace(r"log_sigma:(.*)", r"log_sigma[\1]", regex=True)
    actual = analysis.coefficients.query("model == 'unequal'").set_index("term").loc[expected.index]
    assert len(expected) == 10
    assert ((actual["median"] - expected["estimate"]).abs() < expected["se"] / 3).all()
    np.testing.assert_allclose(actual["sd"], expected["se"], rtol=0.15)
    assert analysis.diagnostics.set_index("model")["sampler"]["unequal"] == "NUTS (pymc)"


def test_loo_matches_arviz_and_prefers_unequal_variances(analysis, stored_fit, salaries):
    predictive = build_predictive_normal(stored_fit["posterior"], salaries)
    expected = predictive.logpdf(salaries["salary"].to_numpy()[:, None])
    actual = stored_fit["log_likelihood"]["y"].stack(sample=("chain", "draw"))
    np.testing.assert_allclose(actual, expected, rtol=1e-5)
    assert float(stored_fit["loo"]["elpd"].sum()) == pytest.approx(az.loo(stored_fit).elpd, abs=0.3)
    comparison = analysis.comparison.set_index("model").loc["equal"]
    assert comparison["elpd_diff"] < -3 * comparison["diff_se"]


def test_predictive_intervals_use_the_sigma_of_each_new_row(analysis, stored_fit):
    new_rows = pd.DataFrame(
        {"rank": ["AsstProf", "Prof"], "discipline": "B", "yrs_since_phd": [2, 45], "sex": "Male"}
    )
    actual = analysis.predict(new_rows)
    predictive = build_predictive_normal(stored_fit["posterior"], new_rows)
    np.testing.assert_allclose(actual["mean"], predictive.mean().mean(axis=1), rtol=1e-3)
    for bound, probability in (("lower", 0.025), ("upper", 0.975)):
        actual_probability = predictive.cdf(actual[bound].to_numpy()[:, None]).mean(axis=1)
        standard_error = np.sqrt(0.025 * 0.975 / predictive.mean().shape[1])
        np.testing.assert_allclose(actual_probability, probability, atol=4 * standard_error)
    widths = (actual["upper"] - actual["lower"]).to_numpy()
    assert widths[1] > 4 * widths[0]


def test_bayes_r2_uses_the_mean_variance_of_the_rows(analysis, stored_fit, salaries):
    predictive = build_predictive_normal(stored_fit["posterior"], salaries)
    explained = predictive.mean().var(axis=0, ddof=1)
    expected = np.median(explained / (explained + predictive.var().mean(axis=0)))
    actual = analysis.r2.set_index(["model", "statistic"])["median"]["unequal", "bayes"]
    assert actual == pytest.approx(expected, abs=1e-6)


def test_report_states_the_formula(analysis, tmp_path):
    page = analysis.report(tmp_path / "report.html").read_text()
    assert "for the standardised columns z of rank, yrs_since_phd" in page
    assert f"<code>{FORMULAS[1]}</code>" in page
    assert "log_sigma[rank[Prof]]" in page


def test_stored_design_keeps_the_formula(tmp_path):
    prepared = prepare_source(FRAME, ["y ~ x1", "sigma ~ site * scale(x2) + offset(x3 / 10)"])
    write_files(serialize_prepared_data(prepared, tmp_path))
    loaded = load_prepared_data(tmp_path)
    assert loaded.design.checksum == prepared.design.checksum
    assert loaded.design.checksum != prepare_source(FRAME, "y ~ x1").design.checksum

    rows = loaded.encoder.transform(open_table([FRAME], ReadOptions()), loaded.design)
    actual = rows.auxiliary_predictors["sigma"]
    expected = prepared.design.auxiliary_predictors["sigma"]
    np.testing.assert_allclose(actual.matrix, expected.matrix, atol=1e-10)
    np.testing.assert_allclose(actual.offset, FRAME["x3"] / 10)
    with pytest.raises(InputError, match=r"'site'.*formula of `sigma`"):
        loaded.encoder.transform(
            open_table([FRAME.drop(columns="site")], ReadOptions()), loaded.design
        )


def test_row_without_a_predictor_of_sigma_is_dropped():
    frame = FRAME.assign(x2=FRAME["x2"].mask(FRAME.index < 3))
    prepared = prepare_source(frame, ["y ~ x1", "sigma ~ x2"])
    assert (prepared.design.row_count, prepared.summary.rows.dropped_count) == (57, 3)


@pytest.mark.parametrize(
    ("formulas", "options", "message"),
    [
        (["y ~ x1", "sigma ~ x2"], {"selection": True}, "Set `selection: false`"),
        (["y ~ x1", "y ~ x2"], {}, "must have the form: sigma ~"),
        (["y ~ x1", "sigma ~ x2", "sigma ~ x3"], {}, "has 3 entries"),
        (["y ~ x1", "sigma ~ ."], {}, "may have no `.`"),
        (["y ~ x1", "sigma ~ s(x2)"], {}, "may have no `.`, group term or smooth"),
        (["y ~ x1", "sigma ~ (1 | site)"], {}, "may have no `.`, group term or smooth"),
        (["y ~ x1", "sigma ~ x9"], {}, "x9"),
        (["y ~ x1 + (1 | site)", "sigma ~ x2"], {}, "combined with group terms"),
        (["y ~ incomplete", "sigma ~ x2"], {}, "Set `incomplete: drop`"),
        (["exp(y) ~ x1", "sigma ~ x2"], {"family": "lognormal"}, "lognormal family does not"),
        (["exp(y) ~ x1", "sigma ~ x2"], {"family": "gamma"}, "gamma family does not"),
        ([], {}, "'formula' is missing"),
    ],
)
def test_unsupported_combination_is_refused_by_name(formulas, options, message):
    frame = FRAME.assign(incomplete=FRAME["x3"].mask(FRAME.index < 3))
    with pytest.raises(InputError, match=message):
        r2flow.analyse(frame, formulas, models=["wide_normal"], **{"selection": False} | options)
