"""The context in which a long-running call of the public API executes."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from r2flow.utils.process_state import lock_process_state
from r2flow.utils.progress import ProgressHandler, report_progress

PROGRESS_DELAY_SECONDS = 3  # a call that finishes sooner prints nothing


@contextmanager
def lock_and_report_progress(study_name: str) -> Iterator[None]:
    """Lock the process-wide state, and write progress to stderr under the label `study_name`."""
    with (
        lock_process_state(),
        report_progress(ProgressHandler(sys.stderr.write, study_name, PROGRESS_DELAY_SECONDS)),
    ):
        yield
