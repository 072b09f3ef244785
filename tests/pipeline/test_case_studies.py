"""The default run, compared with the published, independent and rstanarm values.

The environment variable R2FLOW_SEED sets another seed.
"""

import os

import numpy as np
import pandas as pd
import pytest
import yaml

from r2flow.reporting.reproduction import collect_quantities
from r2flow.selection.result import select_terms
from r2flow.storage.designs import load_design
from tests.support import REFERENCE, ROOT, fit_design, read_result, run_snakemake

PUBLISHED = pd.read_csv(ROOT / "workflow/r2flow/reporting/published.csv")
CONFIG = yaml.safe_load((ROOT / "config.yaml").read_text())
STUDIES = {study["name"]: study for study in CONFIG["studies"]}
SEED_OPTION = ("--config", f"seed={os.environ.get('R2FLOW_SEED', 1)}")


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    return tmp_path_factory.mktemp("case_studies")


@pytest.fixture(scope="module")
def finished_project(shared, project):
    output = run_snakemake(project, *SEED_OPTION, config=None)
    assert "published values" in output
    return project


def read_quantities(directory, study_name):
    """Return the values that a study in `directory` reproduces, by model and quantity."""
    table_names = ("diagnostics", "comparison", "r2", "coefficients")
    tables = {name: read_result(directory, study_name, name) for name in table_names}
    return collect_quantities(tables)


def test_simulated_study_recovers_the_true_parameters(project):
    run_snakemake(project, "results/simulated/report.html", *SEED_OPTION, config=None)
    true_effects = STUDIES["simulated"]["data"]["simulate"]["effects"]
    selection = read_result(project, "simulated", "selection")
    assert list(selection["term"][1:4]) == list(true_effects)[:3]

    slopes = read_result(project, "simulated", "coefficients").query("kind == 'slope'")
    assert slopes["model"].nunique() == 7
    true_slopes = slopes["term"].map(true_effects).fillna(0)
    is_covered = (slopes["lower"] < true_slopes) & (true_slopes < slopes["upper"])
    assert is_covered.mean() > 0.85

    r2_table = read_result(project, "simulated", "r2").set_index(["model", "statistic"])
    r2 = r2_table.loc["r2d2", "bayes"]
    assert r2["lower"] < 0.45 < r2["upper"]


def test_published_values_are_reproduced(finished_project, shared):
    assert PUBLISHED.equals(pd.read_csv(shared / "reference/published.csv"))
    reproduction = pd.read_csv(finished_project / "results/reproduction.csv")
    assert reproduction["ok"].all(), reproduction[~reproduction["ok"]].to_string()
    merged = PUBLISHED.merge(reproduction[["study", "model", "quantity", "reproduced"]])
    assert len(merged) == len(PUBLISHED) == len(reproduction) - 6
    assert ((merged["reproduced"] - merged["published"]).abs() <= merged["tolerance"]).all()


def test_published_fits_converge(finished_project):
    diagnostics = pd.concat(
        read_result(finished_project, study_name, "diagnostics")
        for study_name in PUBLISHED["study"].unique()
    )
    assert len(diagnostics) == 18
    assert (diagnostics["divergences"] == 0).all()
    assert (diagnostics["max_r_hat"] <= 1.01).all()
    assert (diagnostics["min_ess_bulk"] >= 2000).all()


def test_results_match_independent_values(finished_project):
    for expected in pd.read_csv(REFERENCE / "independent.csv").itertuples():
        quantities = read_quantities(finished_project, expected.study)
        actual = quantities[expected.model, expected.quantity]
        assert actual == pytest.approx(expected.value, abs=expected.tolerance), expected


def test_results_match_rstanarm(finished_project):
    medians = PUBLISHED.query("quantity == 'bayes_r2_median'").set_index(["study", "model"])
    for row in pd.read_csv(REFERENCE / "rstanarm_r2.csv").itertuples():
        quantities = read_quantities(finished_project, row.study)
        actual = {name: value for (model, name), value in quantities.items() if model == row.model}
        tolerance = medians.loc[(row.study, row.model), "tolerance"]
        tail_tolerance = 0.08 if row.study == "toy" else 3 * tolerance
        assert actual["n"] == row.n
        assert actual["bayes_r2_median"] == pytest.approx(row.bayes_r2_median, abs=tolerance), row
        assert actual["bayes_r2_lower"] == pytest.approx(row.bayes_r2_q025, abs=tail_tolerance), row
        assert actual["bayes_r2_upper"] == pytest.approx(row.bayes_r2_q975, abs=tail_tolerance), row
        assert actual["elpd_loo"] == pytest.approx(row.elpd_loo, abs=0.5), row
        if row.study != "toy":
            assert actual["loo_point_mean"] == pytest.approx(row.loo_r2_point, abs=0.01), row


def test_report_warns_that_dropped_portuguese_rows_differ(finished_project):
    diagnostics = read_result(finished_project, "student_portuguese", "diagnostics")
    assert diagnostics["rows_dropped"][0] == 275
    page = (finished_project / "results/student_portuguese/report.html").read_text()
    assert "They differ from the rows kept, most in school" in page


@pytest.mark.parametrize("study_name", ["student_math", "student_portuguese"])
@pytest.mark.exhaustive
def test_selected_size_is_within_one_of_its_median_over_seeds(finished_project, study_name):
    design = load_design(finished_project / "results" / study_name / "designs/1")
    study = STUDIES[study_name]
    sizes = []
    for seed in range(10):
        fit = fit_design(design, study["models"][-1]["prior"], seed, **study["sampler"])
        selection = select_terms(
            design, fit.draws, study["selection"]["max_terms"], refits=fit.refits
        )
        assert selection.path[0] == "failures"
        assert selection.sufficient
        sizes.append(selection.size)
    assert np.abs(sizes - np.median(sizes)).max() <= 1, sizes
