"""A finished project of two studies: its outputs, and what a further run does with them."""

import io
import os
import re
import shutil
import signal
import subprocess
import time

import pandas as pd
import pytest
import xarray as xr

import r2flow
from tests.pipeline.helpers import (
    STUDY_A,
    STUDY_B,
    create_project,
    list_scheduled_jobs,
    parse_job_labels,
)
from tests.support import (
    ROOT,
    build_environment,
    build_snakemake_command,
    read_result,
    run_snakemake,
    simulate_frame,
    write_config,
)

pytestmark = pytest.mark.default_workers


@pytest.fixture(scope="module")
def finished_project(tmp_path_factory):
    """The project, which no test may change."""
    directory = create_project(tmp_path_factory.mktemp("finished"), STUDY_A, STUDY_B)
    output = run_snakemake(directory)
    assert f"Report: {directory}/results/a/report.html" in output
    assert len(output.splitlines()) < 50
    assert "localrule fit:" in (directory / "logs/snakemake.log").read_text()
    return directory


@pytest.fixture
def project(finished_project, tmp_path):
    """A copy of the project."""
    return shutil.copytree(finished_project, tmp_path / "project")


def read_csv_results(directory):
    """Return the bytes of each CSV file among the results in `directory`, by relative path."""
    csv_paths = directory.glob("results/**/*.csv")
    return {path.relative_to(directory): path.read_bytes() for path in csv_paths}


def list_output_files(directory, study_name):
    """Return the relative paths of the results and figures of a study in `directory`."""
    output_paths = directory.glob(f"[rf]*/{study_name}/**/*")
    return [str(path.relative_to(directory)) for path in output_paths if path.is_file()]


def copy_package(directory):
    """Copy the package to a new directory in `directory`, and return the copy's path."""
    return shutil.copytree(ROOT / "workflow/r2flow", directory / "code/r2flow")


def filter_fits(job_labels):
    return {label for label in job_labels if "/fit_" in label}


def test_second_run_does_nothing(project):
    assert "Nothing to be done" in run_snakemake(project)


def test_forced_rule_and_deleted_file_are_rebuilt(project):
    assert list_scheduled_jobs(project, "--forcerun", "report") == {"a/report", "b/report", "index"}
    expected = read_csv_results(project)
    (project / "results/a/r2.csv").unlink()
    run_snakemake(project, "results/a/r2.csv")
    assert read_csv_results(project) == expected


def test_table_replaced_by_an_older_file_is_read_again(project):
    simulate_frame(seed=3).to_csv(project / "b.csv", index=False)
    os.utime(project / "b.csv", (1e9, 1e9))
    assert filter_fits(list_scheduled_jobs(project)) == {"b/fit_wide_normal"}


def test_changed_prior_reruns_only_dependent_jobs(project):
    models = [{"prior": {"kind": "g", "g": 10}}, "r2d2"]
    write_config(project, STUDY_A | {"models": models}, STUDY_B)
    expected = {"a/fit_g", "a/evaluate", "a/figures", "a/report", "index"}
    output = run_snakemake(project, "--dry-run")
    assert parse_job_labels(output) == expected
    assert "reason: Params have changed" in output


def test_comments_and_docstrings_rerun_nothing(project, tmp_path):
    package = copy_package(tmp_path)
    for module_path in ("priors/g_prior.py", "plotting/style.py", "pipeline/steps/fit.py"):
        source = (package / module_path).read_text()
        edited_source = source.replace('"""', '# A comment.\n"""Edited. ', 1)
        (package / module_path).write_text(edited_source)
    shutil.copy(ROOT / "Snakefile", tmp_path)
    shutil.copy(ROOT / "config.yaml", tmp_path)
    rules_directory = shutil.copytree(ROOT / "workflow/rules", tmp_path / "workflow/rules")
    rules = (rules_directory / "models.smk").read_text()
    edited_rules = rules.replace('    """', '    """Edited. ')
    edited_rules = edited_rules.replace("    run:\n", "    run:\n        # A comment.\n")
    (rules_directory / "models.smk").write_text(edited_rules)
    environment = build_environment(PYTHONPATH=str(package.parent))
    assert list_scheduled_jobs(project, root=tmp_path, env=environment) == set()


@pytest.mark.parametrize(
    ("module_path", "expected_fits"),
    [
        ("plotting/style.py", set()),
        ("priors/g_prior.py", {"a/fit_g", "a/fit_r2d2", "b/fit_wide_normal"}),
    ],
)
def test_code_change_refits_only_for_model_code(project, tmp_path, module_path, expected_fits):
    package = copy_package(tmp_path)
    environment = build_environment(PYTHONPATH=str(package.parent))
    with (package / module_path).open("a") as file:
        file.write("CHANGED = True\n")
    scheduled_jobs = list_scheduled_jobs(project, env=environment)
    assert filter_fits(scheduled_jobs) == expected_fits
    assert {"a/figures", "b/figures"} <= scheduled_jobs


@pytest.mark.exhaustive
def test_results_depend_on_seed_but_not_cores_order_directory_or_cache(finished_project, tmp_path):
    expected = read_csv_results(finished_project)
    targets = [str(path) for path in expected if len(path.parts) == 3]
    create_project(tmp_path, STUDY_B, STUDY_A)
    environment = build_environment(PYTENSOR_FLAGS=f"base_compiledir={tmp_path / 'compiled'}")
    run_snakemake(tmp_path, "--directory", "out", "--", *targets, cores=1, env=environment)
    assert read_csv_results(tmp_path / "out") == expected
    run_snakemake(tmp_path, "results/b/r2.csv", "--config", "seed=2")
    assert not read_result(tmp_path, "b", "r2").equals(read_result(finished_project, "b", "r2"))


def test_killed_run_resumes_without_repeating_a_fit(finished_project, tmp_path):
    create_project(tmp_path, STUDY_A, STUDY_B)
    process = subprocess.Popen(
        build_snakemake_command(cores=1),
        cwd=tmp_path,
        env=build_environment(),
        text=True,
        stderr=subprocess.PIPE,
        start_new_session=True,
    )
    next(line for line in process.stderr if "] fit " in line)
    while len(list(tmp_path.glob("logs/*/fit_*.log"))) < 2:
        time.sleep(0.01)
    os.killpg(process.pid, signal.SIGKILL)
    process.communicate()
    first_fit_path = min(tmp_path.glob("results/*/fits/*.nc"), key=os.path.getmtime)
    expected_mtime = first_fit_path.stat().st_mtime_ns
    run_snakemake(tmp_path, "--unlock")
    run_snakemake(tmp_path)
    assert first_fit_path.stat().st_mtime_ns == expected_mtime
    assert read_csv_results(tmp_path) == read_csv_results(finished_project)


def test_delete_all_output_keeps_the_input_tables(project):
    expected = {path: path.read_bytes() for path in project.glob("*.csv")}
    run_snakemake(project, "--delete-all-output")
    assert not read_csv_results(project)
    assert {path: path.read_bytes() for path in project.glob("*.csv")} == expected


def test_snakemake_report_includes_the_figures(project):
    run_snakemake(project, "--report", "report.html")
    assert "selection_performance.png" in (project / "report.html").read_text()


def test_outputs_have_the_documented_files_and_columns(finished_project):
    columns_by_table = {
        "r2": "model statistic mean median lower upper",
        "coefficients": "model term mean median sd lower upper",
        "diagnostics": "model n rows_dropped divergences max_r_hat min_ess_bulk max_pareto_k",
        "comparison": "model elpd_loo se elpd_diff diff_se",
        "selection": "method size term elpd elpd_diff diff_se retained selected",
        "effects": "model predictor contrast measure median lower upper",
        "performance": "data source metric value lower upper",
        "selection/frequencies": "term size frequency probability",
        "predictions": "row source mean lower upper mean_lower mean_upper",
    }
    for table_name, expected_columns in columns_by_table.items():
        assert set(expected_columns.split()) <= set(read_result(finished_project, "a", table_name))
    predictions = read_result(finished_project, "a", "predictions")
    assert predictions.groupby("source").size().tolist() == [80, 80]
    assert read_result(finished_project, "a", "selection")["selected"].sum() == 1
    for file_name in ("fits/r2d2.nc", "selection/projected.nc"):
        assert "beta" in xr.load_datatree(finished_project / "results/a" / file_name)["posterior"]
    figure_paths = finished_project.glob("figures/a/posterior_r2.*")
    assert {path.suffix for path in figure_paths} == {".png", ".svg"}


def test_copy_without_snakemake_directory_detects_stale_results(project):
    shutil.rmtree(project / ".snakemake")
    assert list_scheduled_jobs(project) == set()
    original_r2 = read_result(project, "b", "r2")
    write_config(project, STUDY_A, STUDY_B | {"formula": "y ~ x3"})
    assert filter_fits(list_scheduled_jobs(project)) == {"b/fit_wide_normal"}
    assert read_result(project, "b", "r2").equals(original_r2)  # a dry run deletes nothing
    run_snakemake(project)
    assert list(read_result(project, "b", "coefficients")["term"]) == ["Intercept", "x3", "sigma"]


def test_run_deletes_results_removed_from_the_config_but_not_user_files(project):
    user_paths = [
        "figures/a/user.png",
        "results/a/selection/user.csv",
        "results/a/fits/user.nc",
        "results/a/designs/1/user.txt",
    ]
    for path in user_paths:
        (project / path).write_text("user content")
    changes = {"models": ["g"], "selection": False, "predict": None, "formula": "y ~ x1"}
    write_config(project, STUDY_A | changes, STUDY_B)
    run_snakemake(project)
    assert [(project / path).read_text() for path in user_paths] == ["user content"] * 4
    removed_pattern = re.compile("r2d2|selection|predictions")
    remaining_paths = list(filter(removed_pattern.search, list_output_files(project, "a")))
    assert remaining_paths == ["results/a/selection/user.csv"]


def test_failed_rerun_leaves_no_stale_result(project):
    write_config(project, STUDY_A | {"formula": "y ~ nothing"}, STUDY_B)
    output = run_snakemake(project, check=False)
    assert not list_output_files(project, "a")
    assert "results/a/report.html" not in output
    assert "results/b/report.html" in output
    assert "has no column &#39;nothing&#39;" in (project / "results/index.html").read_text()


def test_analyse_matches_the_pipeline(finished_project, tmp_path, monkeypatch):
    frame = pd.read_csv(finished_project / "a.csv")
    monkeypatch.chdir(tmp_path)
    analysis = r2flow.analyse(frame, "y ~ .", name="a", models=STUDY_A["models"], predict=frame)
    assert not list(tmp_path.iterdir())

    tables = {
        "r2": analysis.r2,
        "coefficients": analysis.coefficients,
        "performance": analysis.performance,
        "effects": analysis.effects,
        "hyperparameters": analysis.hyperparameters,
        "diagnostics": analysis.diagnostics,
        "comparison": analysis.comparison,
        "selection": analysis.selection.table,
        "selection/projected": analysis.selection.coefficients,
        "predictions": analysis.predict(frame),
    }
    for table_name, table in tables.items():
        actual = pd.read_csv(io.StringIO(table.to_csv(index=False)))
        expected = read_result(finished_project, "a", table_name)
        pd.testing.assert_frame_equal(actual, expected, check_dtype=False, rtol=1e-8, atol=1e-9)

    actual_fit = analysis.fits["r2d2"]
    expected_fit = r2flow.load_fit(finished_project / "results/a/fits/r2d2.nc")
    assert set(actual_fit) == set(expected_fit)
    for group in ("posterior", "log_likelihood"):
        xr.testing.assert_allclose(actual_fit[group].dataset, expected_fit[group].dataset)

    actual_page = analysis.report("r.html").read_text()
    expected_page = (finished_project / "results/a/report.html").read_text()
    assert actual_page.count("<figure>") == expected_page.count("<figure>")
