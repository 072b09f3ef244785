"""Unusual projects: special characters in paths, minimal formulas and earlier releases."""

import shutil

import pytest

from tests.pipeline.helpers import (
    STUDY_A,
    STUDY_B,
    create_project,
    list_scheduled_jobs,
    run_command,
)
from tests.support import (
    ROOT,
    build_environment,
    read_result,
    run_snakemake,
    simulate_frame,
    write_config,
)


@pytest.mark.parametrize("table_path", ["data/fetched_2024.csv", "{wave}/{a b}.csv"])
def test_table_path_is_not_treated_as_a_pattern(tmp_path, table_path):
    (tmp_path / table_path).parent.mkdir()
    simulate_frame().to_csv(tmp_path / table_path, index=False)
    write_config(tmp_path, STUDY_B | {"data": table_path, "predict": table_path})
    run_snakemake(tmp_path, "results/b/predictions.csv")
    assert len(read_result(tmp_path, "b", "predictions")) == 80
    simulate_frame(seed=2).to_csv(tmp_path / table_path, index=False)
    assert "b/prepare" in list_scheduled_jobs(tmp_path, "results/b/predictions.csv")


def test_project_of_the_first_release_runs(tmp_path):
    shutil.copytree(ROOT / "tests/stored/format_1/project", tmp_path, dirs_exist_ok=True)
    simulate_frame().to_csv(tmp_path / "t.csv", index=False)
    output = run_command("snakemake", "--cores", "2", cwd=tmp_path, env=build_environment())
    assert "] fit t/r2d2" in output  # although its profile does not select the logger plugin
    assert list(read_result(tmp_path, "t", "selection")["term"][1:3]) == ["x1", "x2"]


def test_studies_with_at_most_one_predictor_complete(tmp_path):
    formulas = {"none": "y ~ 1", "one": "y ~ x1", "noise": "y ~ x4"}
    studies = [
        STUDY_A | {"name": study_name, "formula": formula, "models": ["g"]}
        for study_name, formula in formulas.items()
    ]
    run_snakemake(create_project(tmp_path, *studies))
    selected_sizes = {
        study_name: read_result(tmp_path, study_name, "selection").query("selected")["size"].item()
        for study_name in formulas
    }
    assert selected_sizes == {"none": 0, "one": 1, "noise": 0}
    r2 = read_result(tmp_path, "none", "r2").set_index("statistic")["mean"]
    assert r2["bayes"] == 0
    assert r2["loo_point"] == pytest.approx(1 - (80 / 79) ** 2, abs=0.003)
