"""The Snakemake logger plugin, which prints one line for each finished job.

`logger: r2flow` in a profile selects it. Snakemake finds a plugin by the name of its package, and
imports it for every workflow in the environment, so this package imports nothing from r2flow.
"""

import logging
import sys
from contextlib import suppress

from snakemake.logging import ColorizingTextHandler, DefaultFormatter
from snakemake_interface_logger_plugins.base import LogHandlerBase
from snakemake_interface_logger_plugins.common import LogEvent
from snakemake_interface_logger_plugins.settings import OutputSettingsLoggerInterface

SUMMARY_EVENT = "r2flow_summary"
JOB_FAILED_MESSAGE = "The cause is at the end of this run."
# The summary gives the cause of a failure, so these events and messages add nothing.
HIDDEN_EVENTS = (
    LogEvent.WORKFLOW_STARTED,
    LogEvent.RESOURCES_INFO,
    LogEvent.RUN_INFO,
    LogEvent.JOB_ERROR,
)
HIDDEN_MESSAGES = (JOB_FAILED_MESSAGE, "Exiting because a job", "At least one job did not")


class LogHandler(LogHandlerBase):
    """Print finished jobs, warnings, errors and the summary; all records if verbose or dry."""

    writes_to_stream = True
    writes_to_file = False
    has_filter = False  # Snakemake adds its filter for `--quiet`
    has_formatter = True
    needs_rulegraph = False

    def __post_init__(self) -> None:
        """Create the stream handler, and the state that counts jobs."""
        settings = self.common_settings
        self._is_brief = not (settings.verbose or settings.dryrun)
        self._stream_handler = ColorizingTextHandler(
            nocolor=settings.nocolor,
            stream=sys.stdout if settings.stdout else sys.stderr,
            formatter=DefaultFormatter(settings.quiet, settings.show_failed_logs),
        )
        self._job_count = 0  # until the run starts
        self._finished_count = 0
        self._job_descriptions: dict[int, str] = {}

    def filter(self, record: logging.LogRecord) -> bool | logging.LogRecord:
        """Track the jobs in `record` even if `--quiet` hides it, and never hide the summary."""
        event = _get_event(record)
        fields = record.__dict__  # where `logging` puts the fields of an event
        if event == LogEvent.RUN_INFO and "stats" in fields:
            self._job_count = fields["stats"]["total"]
        elif event == LogEvent.JOB_INFO:
            wildcards = "/".join(fields["wildcards"].values())
            self._job_descriptions[fields["jobid"]] = f"{fields['rule_name']} {wildcards}".strip()
        return event == SUMMARY_EVENT or super().filter(record)

    def emit(self, record: logging.LogRecord) -> None:
        """Print `record`, a line in its place, or nothing."""
        event = _get_event(record)
        if event == SUMMARY_EVENT:
            print(f"\n{record.getMessage()}", file=sys.stderr)
        elif self._is_brief and self._job_count > 0 and event == LogEvent.JOB_FINISHED:
            self._print_finished_job(record.__dict__["job_id"])
        elif not self._is_brief or self._is_essential(record):
            self._print_record(record)

    def _print_finished_job(self, job_id: int) -> None:
        """Count the job `job_id` as finished, and print its line."""
        self._finished_count += 1
        line = f"[{self._finished_count}/{self._job_count}] {self._job_descriptions[job_id]}"
        fields = {"msg": line, "levelno": logging.INFO, "levelname": "INFO"}
        self._print_record(logging.makeLogRecord(fields))

    def _print_record(self, record: logging.LogRecord) -> None:
        """Print `record` in Snakemake's format, unless a reader such as `head` has exited."""
        with suppress(BrokenPipeError):
            self._stream_handler.emit(record)

    def _is_essential(self, record: logging.LogRecord) -> bool:
        """Return whether `record` is shown in brief mode: any before the run, and then warnings."""
        if _get_event(record) in HIDDEN_EVENTS:
            return False
        if any(message in record.getMessage() for message in HIDDEN_MESSAGES):
            return False
        return record.levelno >= logging.WARNING or self._job_count == 0


def log_summary(logger: logging.Logger, text: str) -> None:
    """Send `text` through Snakemake's `logger`, so that it follows the line of the last job."""
    if text:
        logger.info(text, extra={"event": SUMMARY_EVENT})


def replace_default_handler(
    logger: logging.Logger, settings: OutputSettingsLoggerInterface
) -> None:
    """Replace the default stream handler of Snakemake's `logger`, if it has one, by `LogHandler`.

    The profile of a project from an earlier `r2flow init` does not select the plugin, and a
    Snakefile cannot select one; see tests/pipeline/test_snakemake_limits.py. `settings` are
    Snakemake's output settings.
    """
    for default_handler in list(logger.handlers):
        if default_handler.name == "DefaultStreamHandler":
            handler = LogHandler(settings, None)
            handler.filters = default_handler.filters
            logger.removeHandler(default_handler)
            logger.addHandler(handler)


def _get_event(record: logging.LogRecord) -> str | None:
    """Return the event that Snakemake attached to `record`, if any."""
    return record.__dict__.get("event")
