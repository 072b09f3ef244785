"""Manifests describe the bytes that a job read and wrote, and so identify stale results."""

import hashlib
import os
import re
import shutil
from pathlib import Path

import pytest

import r2flow
from r2flow.pipeline import manifests
from r2flow.pipeline.run import Run
from r2flow.pipeline.staleness import InputSnapshot
from tests.pipeline.helpers import (
    EVALUATE,
    FIT,
    FIT_PATH,
    JOB_NAMES,
    PREDICT,
    PREPARE,
    R2_PATH,
    build_jobs,
    build_plan,
    run_jobs,
    write_table,
)
from tests.support import build_environment, run_snakemake

pytestmark = pytest.mark.usefixtures("small_project")


def list_outdated_jobs(**overrides):
    """Return the names of the jobs whose results are stale or damaged under `overrides`."""
    jobs = build_jobs(**overrides)
    snapshot = InputSnapshot(jobs)
    return [job_name for job_name in JOB_NAMES if not snapshot.is_current(jobs[job_name])]


@pytest.fixture
def start_run(monkeypatch):
    """A function that starts a `Run` without Snakemake, given the declared outputs by job name."""
    monkeypatch.setattr("r2flow.pipeline.run.signal.signal", lambda *_: None)
    monkeypatch.setattr("r2flow.pipeline.run._cancel_timers", lambda: None)

    def start_run(outputs_by_job, **overrides):
        run = Run(build_plan(**overrides))
        for job_name in outputs_by_job:
            run.request_job(run.jobs[job_name], compares_params=True)
        run.start(lambda job: outputs_by_job[job.name])
        return run

    return start_run


@pytest.mark.parametrize(
    ("table_path", "job_names"), [("data.csv", [PREPARE, FIT]), ("new.csv", [PREDICT])]
)
def test_manifest_has_the_fingerprint_of_the_table_that_was_read(table_path, job_names):
    jobs = build_jobs()
    write_table(table_path, slope=3.0)
    run_jobs(jobs, job_names)
    assert not set(job_names) & set(list_outdated_jobs())
    write_table(table_path)
    assert list_outdated_jobs() == job_names


def test_touched_table_leaves_all_jobs_current():
    Path("data.csv").touch()
    assert list_outdated_jobs() == []


def test_changed_upstream_config_makes_downstream_jobs_stale():
    assert list_outdated_jobs(sampler={"draws": 500}) == [FIT, EVALUATE, PREDICT]


def test_edit_that_is_undone_during_reading_fails_the_job():
    def read_edited_table(job):
        write_table("data.csv", slope=3.0)
        yield Path("results/s/copy.csv"), Path("data.csv").read_bytes()
        write_table("data.csv")

    with pytest.raises(r2flow.InputError, match=r"data\.csv changed while it was being read"):
        manifests.write_results(build_jobs()[PREPARE], read_edited_table)
    assert list_outdated_jobs() == [PREPARE]


def test_summary_reports_a_table_that_changed_after_it_was_read(start_run):
    run = start_run({PREPARE: []})
    write_table("data.csv", slope=3.0)
    assert "r2flow: s: data.csv changed during the run" in run.finish(has_succeeded=True)


@pytest.mark.parametrize(
    ("path", "job_name"),
    [(FIT_PATH, FIT), (Path("results/s/designs/1/matrix.npy"), PREPARE), (R2_PATH, EVALUATE)],
)
def test_one_changed_bit_makes_only_its_job_outdated(path, job_name):
    assert list_outdated_jobs() == []
    content = bytearray(path.read_bytes())
    content[-5] ^= 1
    path.write_bytes(content)
    assert list_outdated_jobs() == [job_name]


def test_damaged_download_is_not_current():
    sha256 = hashlib.sha256(Path("data.csv").read_bytes()).hexdigest()
    Path("data").mkdir()
    shutil.copy("data.csv", "data/pinned.csv")
    jobs = build_jobs(data={"url": "http://127.0.0.1/pinned.csv", "sha256": sha256})
    fetch = ("fetch", "", "pinned.csv")
    run_jobs(jobs, [fetch, PREPARE])
    snapshot = InputSnapshot(jobs)
    assert snapshot.is_current(jobs[fetch])
    assert snapshot.is_current(jobs[PREPARE])
    os.truncate("data/fetched/pinned.csv", 100)
    assert not snapshot.is_current(jobs[fetch])


@pytest.mark.parametrize("damaged_path", [FIT_PATH, "results/s/.made/fit_wide_normal.txt"])
def test_intact_results_stay_until_a_damaged_fit_is_rebuilt(start_run, damaged_path):
    expected = R2_PATH.read_bytes()
    os.truncate(damaged_path, 100)
    start_run({FIT: [FIT_PATH], EVALUATE: [R2_PATH]})
    assert R2_PATH.read_bytes() == expected
    assert list_outdated_jobs() == [FIT]


def test_run_deletes_the_files_in_a_manifest_of_the_first_release(start_run):
    old_path = Path("results/s/old_table.csv")
    user_path = Path("results/s/notes.txt")
    old_path.touch()
    user_path.touch()
    build_jobs()[EVALUATE].manifest_path.write_text(
        f"{R2_PATH}\n{old_path}\nmade from {'a' * 64}\n"
    )
    start_run({PREPARE: []})
    assert not R2_PATH.exists()
    assert not old_path.exists()
    assert user_path.exists()


def test_run_deletes_declared_outputs_whose_manifest_is_lost(start_run):
    build_jobs()[EVALUATE].manifest_path.unlink()
    start_run({EVALUATE: [R2_PATH]})
    assert not R2_PATH.exists()


def test_snakemake_rebuilds_a_damaged_fit_under_an_unwritable_home(small_project, tmp_path):
    expected = R2_PATH.read_bytes()
    os.truncate(FIT_PATH, 1000)
    environment = build_environment(HOME=os.devnull, TMPDIR=str(tmp_path), PYTENSOR_FLAGS="")
    output = run_snakemake(small_project, str(R2_PATH), env=environment)
    assert re.findall(r"\] (\w+) s", output) == ["fit", "evaluate"]
    assert R2_PATH.read_bytes() == expected
    assert "beta" in r2flow.load_fit(FIT_PATH)["posterior"]
