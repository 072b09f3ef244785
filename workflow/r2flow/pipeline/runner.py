"""Running a job's step in a separate process.

Importing the scientific libraries takes longer than most steps. So one fork server imports them
once in a run, and each job is a fork of it. Where forking is unsafe, as on macOS, each job is a new
interpreter instead.

Snakemake executes a `run` block either in a new Snakemake process, which repeats the imports, or in
a thread, where a crash would end the whole run; see tests/pipeline/test_snakemake_limits.py.
"""

import errno
import logging
import multiprocessing
import os
import signal
import sys
import threading
import traceback
from contextlib import suppress
from importlib import import_module
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import TYPE_CHECKING

from r2flow.pipeline import manifests
from r2flow.pipeline.job import Job
from r2flow.utils.errors import InputError
from r2flow.utils.parallel import exit_with_parent, is_fork_supported
from r2flow.utils.progress import ProgressHandler, logger, report_progress

if TYPE_CHECKING:
    from multiprocessing.context import ForkServerContext, SpawnContext

CAUSE_PREFIX = "r2flow: "  # of the last line in the log of a failed job
STOPPED_CAUSE = "stopped"
# The parent reads the cause after the job has exited, so the cause must fit in the pipe's buffer.
MAX_CAUSE_LENGTH = 4000
PROGRESS_DELAY_SECONDS = 20  # a shorter job prints no progress on the terminal
WRITE_ERROR_CODES = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS)
STDOUT_DESCRIPTOR = 1
STDERR_DESCRIPTOR = 2
# One BLAS thread: results must not depend on --cores, and a rule's `threads` are for chains.
THREAD_COUNT_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "ARROW_IO_THREADS",
)

stop_event = threading.Event()
# Starting a process polls the others, and two threads that poll one process lose its exit code.
_poll_lock = threading.Lock()
_running_processes: set[BaseProcess] = set()


def run_job(job: Job) -> str | None:
    """Run `job` in a new process, and return the cause of its failure, or None on success.

    A failed job leaves no output, and its log ends with the cause.
    """
    context = _get_context()
    reader, writer = context.Pipe(duplex=False)
    process = context.Process(target=_run_step, args=(job, writer))
    with reader, writer:
        if not _try_start(process):
            return STOPPED_CAUSE
        _wait_for_exit(process)
        reported_cause = reader.recv() if reader.poll() else None
    if process.exitcode == 0:
        return None
    if stop_event.is_set():
        cause = STOPPED_CAUSE
    elif reported_cause:
        cause = reported_cause
    else:
        signal_number = -(process.exitcode or 0)
        cause = (
            f"{job.rule} was killed by signal {signal_number} (out of memory?). "
            "Run again to resume."
        )
    with suppress(OSError):
        manifests.delete_results(job.manifest_path)
        with job.log_path.open("a", encoding="utf-8", errors="replace") as file:
            print(f"\n{CAUSE_PREFIX}{cause}", file=file)
    return cause


def stop_jobs() -> None:
    """Kill the running jobs, and prevent further jobs from starting."""
    stop_event.set()
    for process in list(_running_processes):
        process.kill()


def read_logged_cause(job: Job, start_time: float) -> str | None:
    """Return the cause of failure in the log of `job`, if that was written after `start_time`."""
    try:
        if job.log_path.stat().st_mtime < start_time:
            return None
        text = job.log_path.read_text("utf-8", "replace")
    except OSError:
        return None
    last_line = text.rstrip().rpartition("\n")[2]
    return last_line.removeprefix(CAUSE_PREFIX) if last_line.startswith(CAUSE_PREFIX) else None


def _get_context() -> ForkServerContext | SpawnContext:
    """Return the `multiprocessing` context that starts jobs on this platform."""
    if not is_fork_supported():
        return multiprocessing.get_context("spawn")
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["r2flow.pipeline.preload"])
    return context


def _try_start(process: BaseProcess) -> bool:
    """Start `process` unless the run has been stopped, and return whether it was started."""
    with _poll_lock:
        if stop_event.is_set():
            return False
        # A new interpreter loads NumPy before any code of the job can set these.
        os.environ.update(dict.fromkeys(THREAD_COUNT_VARIABLES, "1"))
        process.start()
        _running_processes.add(process)
    if stop_event.is_set():  # `stop_jobs` was called while the process was starting
        process.kill()
    return True


def _wait_for_exit(process: BaseProcess) -> None:
    """Block until `process` has exited, and collect its exit code."""
    wait([process.sentinel])
    with _poll_lock:
        process.join()
        _running_processes.discard(process)


def _run_step(job: Job, parent_connection: Connection) -> None:
    """Run the step of `job` in this process, and send a failure's cause to `parent_connection`."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles Ctrl-C
    exit_with_parent()
    handlers = _build_progress_handlers(job)
    try:
        _redirect_output(job.log_path)
        with report_progress(*handlers):
            manifests.delete_results(job.manifest_path)
            step_module = import_module(f"r2flow.pipeline.steps.{job.rule}")
            manifests.write_results(job, step_module.generate_files)
            logger.info("done, %d MB", _get_peak_memory_mb())
    except Exception as error:
        cause = " ".join(_describe_error(error, job).splitlines())
        parent_connection.send(cause[:MAX_CAUSE_LENGTH])
        sys.exit(1)


def _build_progress_handlers(job: Job) -> list[logging.Handler]:
    """Return the handlers that write the progress of `job` to the terminal and to its log.

    Call this before `_redirect_output`, while standard error is still the terminal.
    """
    terminal_descriptor = os.dup(STDERR_DESCRIPTOR)
    terminal_handler = ProgressHandler(
        lambda line: os.write(terminal_descriptor, line.encode()),
        f"{job.label}: {job.rule}",
        PROGRESS_DELAY_SECONDS,
    )
    log_handler = logging.StreamHandler()
    log_handler.terminator = ""
    log_handler.format = terminal_handler.format_line  # type: ignore[method-assign]
    return [terminal_handler, log_handler]


def _redirect_output(log_path: Path) -> None:
    """Redirect this process's standard output and standard error to a new file at `log_path`."""
    log_path.parent.mkdir(parents=True, exist_ok=True)
    with log_path.open("w") as file:
        os.dup2(file.fileno(), STDOUT_DESCRIPTOR)
        os.dup2(file.fileno(), STDERR_DESCRIPTOR)


def _get_peak_memory_mb() -> int:
    """Return this process's peak resident memory, which macOS counts in bytes and Linux in KiB."""
    import resource  # absent on Windows, where this module must still import

    peak_memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak_memory // (1024**2 if sys.platform == "darwin" else 1024)


def _describe_error(error: Exception, job: Job) -> str:
    """Return the message for `error` in `job`, and log the traceback if it is unexpected."""
    if isinstance(error, InputError):
        return str(error)
    # `write_atomically` chains the original error to one that names the file.
    if isinstance(error, OSError) and (error.__cause__ or error.errno in WRITE_ERROR_CODES):
        return f"Cannot write {error.filename or 'the compile cache'}: {error.strerror}."
    with suppress(OSError):
        traceback.print_exc()
    return f"{job.rule} failed with {error!r}. See {job.log_path}."
