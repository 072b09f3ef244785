"""Progress reports for long computations, taken from the package's log messages."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

logger = logging.getLogger("r2flow")

BACKOFF_FACTOR = 2  # the elapsed time must grow by this factor between two written messages


class ProgressHandler(logging.Handler):
    """A log handler that writes messages with exponential backoff, and discards the others."""

    def __init__(
        self, write_line: Callable[[str], object], label: str, delay_seconds: float
    ) -> None:
        """Start the timer.

        Parameters
        ----------
        write_line
            The function that receives each formatted line, including its newline.
        label
            The prefix of each line, such as the name of a job.
        delay_seconds
            The time before which no message is written.
        """
        super().__init__()
        self._write_line = write_line
        self._label = label
        self._start_time = time.monotonic()
        self._next_write_seconds = delay_seconds

    def format_line(self, record: logging.LogRecord) -> str:
        """Return the message of `record` as a line with the label and the elapsed time."""
        elapsed_seconds = time.monotonic() - self._start_time
        return f"{self._label} [{elapsed_seconds:.0f} s] {record.getMessage()}\n"

    def emit(self, record: logging.LogRecord) -> None:
        """Write `record` if the current backoff interval has elapsed."""
        elapsed_seconds = time.monotonic() - self._start_time
        if elapsed_seconds >= self._next_write_seconds:
            self._next_write_seconds = BACKOFF_FACTOR * elapsed_seconds
            self._write_line(self.format_line(record))


@contextmanager
def report_progress(*handlers: logging.Handler) -> Iterator[None]:
    """Send the package's messages of level INFO and above to `handlers` inside the context.

    The messages do not propagate to the root logger. The logger's state is restored on exit.
    """
    previous_level = logger.level
    previous_propagate = logger.propagate
    logger.setLevel(logging.INFO)
    logger.propagate = False
    logger.handlers += handlers
    try:
        yield
    finally:
        logger.handlers = [handler for handler in logger.handlers if handler not in handlers]
        logger.setLevel(previous_level)
        logger.propagate = previous_propagate
