"""Jobs run in separate processes on each platform, and report the cause of a failure."""

import hashlib
import multiprocessing
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import psutil
import pytest

import r2flow
from r2flow.pipeline import runner
from r2flow.pipeline.runner import run_job
from tests.pipeline.helpers import EVALUATE, FIT, PREPARE, build_jobs, run_jobs
from tests.support import build_snakemake_command, read_result, simulate_frame

pytestmark = pytest.mark.usefixtures("small_project")


def build_fetch_jobs(directory, job_count):
    """Return jobs that each find their file in `directory`/data, and so download nothing."""
    content = b"y"
    sha256 = hashlib.sha256(content).hexdigest()
    (directory / "data").mkdir()
    downloads = []
    for index in range(job_count):
        (directory / f"data/{index}.csv").write_bytes(content)
        downloads.append({"url": f"http://127.0.0.1/{index}.csv", "sha256": sha256})
    return [job for job in build_jobs(data=downloads).values() if job.rule == "fetch"]


def list_fork_server_children(process):
    return [child for child in process.children() if "forkserver" in " ".join(child.cmdline())]


def wait_for_job_process():
    """Return the first process that this process's fork server starts."""
    while True:
        for server in list_fork_server_children(psutil.Process()):
            job_processes = list_fork_server_children(server)
            if job_processes:
                return job_processes[0]
        time.sleep(0.05)


def test_run_job_reports_success_of_concurrent_jobs(small_project):
    jobs = build_fetch_jobs(small_project, 120)
    switch_interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(8) as pool:
            assert set(pool.map(run_job, jobs)) == {None}
    finally:
        sys.setswitchinterval(switch_interval)


def test_run_job_reports_the_signal_that_killed_a_job(small_project):
    (job,) = build_fetch_jobs(small_project, 1)
    job.log_path.parent.mkdir(parents=True)
    os.mkfifo(job.log_path)  # the job blocks when it opens its log
    with ThreadPoolExecutor(1) as pool:
        future_cause = pool.submit(run_job, job)
        job_process = wait_for_job_process()
        job_process.suspend()
        os.unlink(job.log_path)
        job_process.kill()
        assert "fetch was killed by signal 9" in future_cause.result()
    assert "fetch was killed by signal 9" in job.log_path.read_text()


def test_prepare_checks_kulprit_limits(monkeypatch):
    selection = {"methods": ["kulprit"]}
    jobs = build_jobs(formula="y ~ 1", selection=selection)
    assert "1 to 100 terms" in run_job(jobs[PREPARE])
    monkeypatch.setattr(
        "r2flow.api.analysis.fit_study_model", lambda *_: pytest.fail("a model was fitted")
    )
    with pytest.raises(r2flow.InputError, match="up to 10,000 rows"):
        r2flow.analyse(simulate_frame(10_001, 2), "y ~ .", selection=selection)


def test_spawned_job_on_macos_gives_the_same_results(small_project, monkeypatch):
    expected = read_result(small_project, "s", "r2")
    jobs = build_jobs()
    with monkeypatch.context() as patch:
        patch.setattr("r2flow.utils.parallel.sys", SimpleNamespace(platform="darwin"))
        assert runner._get_context() is multiprocessing.get_context("spawn")
        run_jobs(jobs, [FIT])
    run_jobs(jobs, [EVALUATE])
    assert read_result(small_project, "s", "r2").equals(expected)


def test_workflow_on_windows_recommends_wsl():
    script = (
        "import sys, snakemake.cli, r2flow.utils.errors\n"
        "sys.modules['resource'] = None\n"
        "r2flow.utils.errors.sys = type('sys', (), {'platform': 'win32'})\n"
        "snakemake.cli.main(sys.argv[1:])"
    )
    snakemake_arguments = build_snakemake_command()[3:]  # without `python -m snakemake`
    process = subprocess.run(
        [sys.executable, "-c", script, *snakemake_arguments], text=True, capture_output=True
    )
    assert process.returncode == 1
    assert "run r2flow in WSL" in process.stderr
    assert "Traceback" not in process.stderr
