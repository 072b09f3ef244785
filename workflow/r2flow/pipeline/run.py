"""One run of the workflow: what happens at its start, for each job, and at its end."""

import os
import shutil
import signal
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from types import FrameType

from r2flow.pipeline.job import Job, JobName
from r2flow.pipeline.job_configs import create_jobs
from r2flow.pipeline.plan import Plan
from r2flow.pipeline.runner import read_logged_cause, run_job, stop_event, stop_jobs
from r2flow.pipeline.staleness import InputSnapshot, delete_declared_outputs, delete_stale_results
from r2flow.pipeline.summary import summarize_run
from r2flow.pipeline.triggers import reset_trigger, update_trigger
from r2flow.storage import paths

INDEX = JobName("index")
FULL_LOG_PATH = paths.LOGS_DIRECTORY / "snakemake.log"


class Run:
    """The state that the Snakefile's input functions, `run` blocks and handlers share.

    Attributes
    ----------
    jobs
        All jobs that the config asks for, by name.
    """

    def __init__(self, plan: Plan) -> None:
        """Create the jobs of `plan`."""
        self.jobs = create_jobs(plan)
        self._plan = plan
        self._start_time = time.time()
        self._snapshot: InputSnapshot | None = None
        self._requested_names: set[JobName] = set()
        self._has_started = False
        self._failure_causes: dict[JobName, str] = {}

    def request_job(self, job: Job, compares_params: bool) -> None:
        """Register that `job` is in Snakemake's DAG, and make sure that its trigger file is set.

        `compares_params` is whether `params` is among Snakemake's `--rerun-triggers`.
        """
        self._requested_names.add(job.name)
        if self._snapshot is None:
            # Snakemake lists a directory only once, so all trigger files are written together.
            self._snapshot = InputSnapshot(self.jobs)
            for any_job in self.jobs.values():
                update_trigger(any_job, self._snapshot, compares_params)

    def reset_triggers(self) -> None:
        """Reset the trigger files of the requested jobs, once Snakemake has built the DAG."""
        for job in self._list_requested_jobs():
            reset_trigger(job)

    def start(self, get_output_paths: Callable[[Job], Iterable[str]]) -> None:
        """Handle Ctrl-C from now on, and delete the stale results of the requested studies.

        So a job that fails, or is never reached, leaves no stale result. `get_output_paths`
        returns the outputs that a job's rule declares.
        """
        self._has_started = True
        signal.signal(signal.SIGINT, _handle_interrupt)
        snapshot = self._snapshot or InputSnapshot(self.jobs)
        study_names = {name.study for name in self._requested_names if name.study}
        delete_stale_results(snapshot, study_names)
        for job in self._list_requested_jobs():
            if job.rule != "fetch" and snapshot.is_stale(job):
                delete_declared_outputs(get_output_paths(job))

    def execute_job(self, job: Job, input_paths: Sequence[str], thread_count: int) -> bool:
        """Run `job` on `input_paths` with `thread_count` threads. Return whether it succeeded."""
        cause = run_job(replace(job, input_paths=input_paths, thread_count=thread_count))
        if cause:
            self._failure_causes[job.name] = cause
        else:
            self._failure_causes.pop(job.name, None)  # of an earlier attempt
        return not cause

    def finish(self, has_succeeded: bool) -> str:
        """Return the summary. Unless the run `has_succeeded`, write an index of the failures."""
        _cancel_timers()
        if stop_event.is_set():
            return "r2flow: stopped. Finished jobs are kept; run again to resume."
        snapshot = InputSnapshot(self.jobs)  # a table may have changed during the run
        failure_causes = self._collect_failure_causes(snapshot)
        if not has_succeeded and INDEX in self._requested_names:
            has_index = self._write_failure_index(snapshot, failure_causes)
        else:
            has_index = snapshot.is_current(self.jobs[INDEX])
        lines = summarize_run(self._plan, snapshot, failure_causes, has_index)
        if not has_succeeded and not failure_causes:
            lines.append(f"r2flow: see {FULL_LOG_PATH}.")
        return "\n".join(lines)

    def _list_requested_jobs(self) -> list[Job]:
        """Return the jobs in Snakemake's DAG, in the order of the config."""
        return [job for job in self.jobs.values() if job.name in self._requested_names]

    def _collect_failure_causes(self, snapshot: InputSnapshot) -> dict[JobName, str]:
        """Return a message for each job that failed, or whose tables differ from `snapshot`."""
        causes = {}
        for job in self._list_requested_jobs():
            # A job on a cluster can report its cause only through its log.
            cause = self._failure_causes.get(job.name) or read_logged_cause(job, self._start_time)
            if cause:
                causes[job.name] = cause
            elif self._has_started and snapshot.has_changed_tables(job):
                tables = " or ".join(dict.fromkeys(job.table_paths))
                causes[job.name] = (
                    f"{tables} changed during the run, so the results are out of date. Run again."
                )
        return causes

    def _write_failure_index(
        self, snapshot: InputSnapshot, failure_causes: Mapping[JobName, str]
    ) -> bool:
        """Write an index with the `failure_causes` of each report that `snapshot` finds missing.

        Snakemake does not run the rule `index` if a report fails. Return whether it was written.
        """
        causes_by_study = {
            study_name: self._describe_failures(study_name, failure_causes)
            for study_name in self._plan.studies
            if not snapshot.is_current(self.jobs[JobName("report", study_name)])
        }
        # With other `params` than the rule's, this page is stale in the next run.
        job = replace(self.jobs[INDEX], config={"is_partial": True}, failure_causes=causes_by_study)
        return run_job(job) is None

    def _describe_failures(self, study_name: str, failure_causes: Mapping[JobName, str]) -> str:
        """Join the `failure_causes` of the jobs and downloads of the study `study_name`."""
        fetches = [
            JobName("fetch", item=name) for name in self._plan.get_download_names(study_name)
        ]
        causes = [
            cause
            for job_name, cause in failure_causes.items()
            if job_name.study == study_name or job_name in fetches
        ]
        return " ".join(dict.fromkeys(causes)) or "The run ended before it was made."


def link_full_log(log_paths: Sequence[str]) -> None:
    """Make `FULL_LOG_PATH` a hard link to Snakemake's log, or else a copy of its present content.

    `log_paths` is the variable `log` of a Snakefile's handlers, which lists Snakemake's log last.
    """
    if not log_paths:
        return
    with suppress(OSError):  # the jobs report an unwritable directory
        FULL_LOG_PATH.parent.mkdir(exist_ok=True)
        FULL_LOG_PATH.unlink(missing_ok=True)
        try:
            os.link(log_paths[-1], FULL_LOG_PATH)
        except OSError:
            shutil.copyfile(log_paths[-1], FULL_LOG_PATH)


def _cancel_timers() -> None:
    """Cancel the timers that Snakemake's scheduler leaves running.

    Python would wait for them before it exits; see tests/pipeline/test_snakemake_limits.py.
    """
    for thread in threading.enumerate():
        if isinstance(thread, threading.Timer):
            thread.cancel()


def _handle_interrupt(signal_number: int, frame: FrameType | None) -> None:
    """Kill the jobs and raise `KeyboardInterrupt`, whatever the `signal_number` and `frame`.

    Snakemake would wait for the running jobs; see tests/pipeline/test_snakemake_limits.py.
    """
    stop_jobs()
    raise KeyboardInterrupt
