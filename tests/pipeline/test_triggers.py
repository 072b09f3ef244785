"""Trigger files make Snakemake rerun a job that is not current, and leave `params` to Snakemake."""

import re
import shutil
from pathlib import Path

import pytest

from tests.pipeline.plain_snakemake import is_up_to_date, run_snakefile, write_snakefile

RESULT_PATH = Path("results/s/result.txt")
CHANGED_CONFIG = ("--config", "value=2")


@pytest.fixture(scope="module")
def finished_project(tmp_path_factory):
    """A workflow of one job, which has run with the value 1."""
    directory = tmp_path_factory.mktemp("triggers")
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.chdir(directory)
        write_snakefile("""
            from r2flow.pipeline import manifests, triggers
            from r2flow.pipeline.job import Job, JobName
            from r2flow.pipeline.staleness import InputSnapshot

            JOB = Job(None, JobName("write", "s"), {"value": config.get("value", 1)}, "code")

            def get_trigger(wildcards):
                compares_params = "params" in map(str, workflow.rerun_triggers)
                triggers.update_trigger(JOB, InputSnapshot({JOB.name: JOB}), compares_params)
                return str(triggers.get_trigger_path(JOB))

            rule write:
                input: get_trigger
                output: "results/s/result.txt"
                params: config=JOB.config
                run:
                    manifests.write_results(JOB, lambda job: [(Path(output[0]), str(job.config))])

            onstart:
                triggers.reset_trigger(JOB)
        """)
        run_snakefile("--force-use-threads")
    return directory


@pytest.fixture(autouse=True)
def project(finished_project, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(finished_project, tmp_path / "project"))


def get_rerun_reason(*arguments):
    return re.search(r"reason: (.*)", run_snakefile("--dry-run", *arguments))[1]


def test_changed_params_are_detected_by_snakemake():
    assert get_rerun_reason(*CHANGED_CONFIG).startswith("Params have changed")
    assert is_up_to_date()


def test_changed_params_are_detected_without_provenance():
    shutil.rmtree(".snakemake")
    assert get_rerun_reason(*CHANGED_CONFIG).startswith("Updated input files")
    assert is_up_to_date()


def test_changed_params_are_detected_without_the_params_trigger():
    assert not is_up_to_date("--rerun-triggers", "mtime", *CHANGED_CONFIG)


def test_results_restored_from_other_params_are_rerun():
    shutil.copytree("results", "backup")
    run_snakefile("--force-use-threads", *CHANGED_CONFIG)
    assert is_up_to_date(*CHANGED_CONFIG)
    shutil.copytree("backup", "results", dirs_exist_ok=True)
    assert not is_up_to_date(*CHANGED_CONFIG)


def test_touch_does_not_make_stale_results_current():
    run_snakefile("--touch", *CHANGED_CONFIG)
    assert not is_up_to_date(*CHANGED_CONFIG)


def test_damaged_result_is_rebuilt_each_time():
    expected = RESULT_PATH.read_text()
    for _ in range(2):
        RESULT_PATH.write_text("damaged")
        run_snakefile("--force-use-threads")
        assert RESULT_PATH.read_text() == expected
