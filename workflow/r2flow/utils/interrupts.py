"""Propagation of Ctrl-C through libraries that suppress `KeyboardInterrupt`."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType


@contextmanager
def propagate_interrupt() -> Iterator[threading.Event]:
    """Raise `KeyboardInterrupt` on exit if SIGINT arrived inside the context.

    nutpie and PyMC catch the exception and return the draws completed so far. The context yields
    an event that is set when the signal arrives. It has no effect outside the main thread, or if
    the current SIGINT handler is not a Python function.
    """
    previous_handler = signal.getsignal(signal.SIGINT)
    interrupt_event = threading.Event()
    is_main_thread = threading.current_thread() is threading.main_thread()
    if not is_main_thread or not callable(previous_handler):
        yield interrupt_event
        return

    def record_interrupt(signal_number: int, frame: FrameType | None) -> None:
        """Set the event, then pass `signal_number` and `frame` to the previous handler."""
        interrupt_event.set()
        previous_handler(signal_number, frame)

    signal.signal(signal.SIGINT, record_interrupt)
    try:
        yield interrupt_event
    finally:
        signal.signal(signal.SIGINT, previous_handler)
        if interrupt_event.is_set():
            raise KeyboardInterrupt
