"""Exclusive use of the state that all threads of a process share.

PyTensor's flags and compiled functions, the BLAS thread count, Matplotlib's `rcParams`, the warning
filters, the garbage collector and the package's logger each exist once in a process. r2flow changes
them while it works, so its public calls run one at a time.
"""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from threadpoolctl import threadpool_limits

_lock = threading.RLock()


def _reset_lock() -> None:
    """Replace the lock in a forked child, where the thread that held it may not exist."""
    global _lock
    _lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_lock)


@contextmanager
def lock_process_state() -> Iterator[None]:
    """Wait for other threads' calls to end, and limit the loaded BLAS libraries to one thread.

    With one BLAS thread, as in the pipeline, results do not depend on the core count. The context
    is reentrant in the thread that holds it. Tasks of `run_in_threads` must not enter it.
    """
    with _lock, threadpool_limits(1):
        yield
