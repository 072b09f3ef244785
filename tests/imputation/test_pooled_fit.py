"""The fit that pools the imputations: its estimates, its convergence, and its report."""

import numpy as np
import pandas as pd
import pytest
from imputation import run_simulation

import r2flow
from r2flow.fitting.convergence import compute_convergence
from r2flow.model.draws import Draws
from r2flow.utils.errors import InputError
from tests.imputation.helpers import INCOMPLETE_FRAME, MODELS
from tests.support import (
    build_design,
    mark_exhaustive,
    read_classical_fit,
    read_result,
    run_snakemake,
    simulate_frame,
    write_config,
)


@pytest.mark.parametrize(
    ("family", "table_count"), [mark_exhaustive("gaussian", 50), mark_exhaustive("bernoulli", 25)]
)
def test_slopes_are_unbiased_where_complete_case_analysis_is_biased(family, table_count):
    results = run_simulation(family, table_count)
    imputed = results.loc["impute"]
    complete_case = results.loc["drop"]
    assert (imputed["bias"].abs() < 3 * imputed["se"]).all(), results
    assert imputed["coverage"].mean() >= 0.9, results
    assert (complete_case["bias"].abs() > 4 * complete_case["se"]).any(), results


def test_airquality_coefficients_match_mice(shared):
    expected = read_classical_fit(shared, "airquality", "mice").rename({"(Intercept)": "Intercept"})
    frame = pd.read_csv(shared / "tables/airquality.csv")
    analysis = r2flow.analyse(frame, expected["formula"].iloc[0], models=MODELS)
    actual = analysis.coefficients.set_index("term").loc[expected.index]
    assert ((actual["mean"] - expected["estimate"]).abs() < expected["se"] / 3).all()
    np.testing.assert_allclose(actual["sd"], expected["se"], rtol=0.15)
    assert 0.08 < actual["missing_share"]["Ozone"] < 0.45  # a quarter of its values are missing


def test_convergence_is_assessed_within_each_imputation():
    design = build_design(INCOMPLETE_FRAME)
    rng = np.random.default_rng(1)
    # The axes are the imputations, their draws, and five coefficients followed by σ.
    noise = rng.normal(size=(20, 200, 6))
    is_divergent = np.zeros((20, 200), bool)

    def is_converged(chains):
        values = chains.reshape(4000, 6)
        draws = Draws(values[:, :5], {"sigma": values[:, 5]})
        return compute_convergence(design, draws, is_divergent).is_converged(400)

    imputation_shifts = 3 * rng.normal(size=(20, 1, 6))
    assert is_converged(noise + imputation_shifts)
    within_chain_trends = np.linspace(0, 2, 200)[:, None] * rng.choice([-1, 1], (20, 1, 1))
    assert not is_converged(noise + within_chain_trends)


def test_pipeline_matches_analyse_and_reports_missing_values(tmp_path):
    frame = INCOMPLETE_FRAME.copy()
    frame.loc[frame.index < 130, "b"] = np.nan
    frame.loc[0, "y"] = 9
    table_path = tmp_path / "table.csv"
    frame.to_csv(table_path, index=False)
    formula = "y ~ a + b + c + kind"
    study = {"name": "study", "data": table_path.name, "formula": formula, "models": MODELS}
    write_config(tmp_path, study)
    run_snakemake(tmp_path)

    analysis = r2flow.analyse(pd.read_csv(table_path), formula, models=MODELS)
    for name, expected in (("coefficients", analysis.coefficients), ("r2", analysis.r2)):
        actual = read_result(tmp_path, "study", name)
        np.testing.assert_allclose(actual["mean"], expected["mean"], rtol=1e-5)

    report = (tmp_path / "results/study/report.html").read_text()
    report_header = report[: report.index("<nav>")]
    assert f"is missing in {frame['b'].isna().mean():.0%} of the rows" in report_header
    assert "missing at random" in report_header
    assert "imputed_values.svg" in report
    complete_row_count = frame.notna().all(axis=1).sum()
    assert f"(nothing)</td>\n<td>{complete_row_count}</td>" in report

    stored_fit = r2flow.load_fit(tmp_path / "results/study/fits/wide_normal.nc")
    assert stored_fit["posterior"].sizes["chain"] == 20


def test_incomplete_option_does_not_affect_complete_table():
    actual = r2flow.analyse(simulate_frame(), "y ~ .", incomplete="impute", models=MODELS)
    expected = r2flow.analyse(simulate_frame(), "y ~ .", incomplete="drop", models=MODELS)
    pd.testing.assert_frame_equal(actual.coefficients, expected.coefficients)


def test_kulprit_rejects_explicit_imputation():
    with pytest.raises(InputError, match="kulprit takes no imputations"):
        r2flow.analyse(
            INCOMPLETE_FRAME,
            "y ~ .",
            incomplete="impute",
            selection={"methods": "kulprit"},
            models=MODELS,
        )
