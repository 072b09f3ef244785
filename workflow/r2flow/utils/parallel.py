"""Parallel execution of tasks in forked processes or in threads."""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from operator import call
from typing import Any

MAX_DEFAULT_WORKER_COUNT = 4  # equal to the default number of chains

_worker_tasks: Sequence[Callable[[], Any]] = ()  # assigned only in a forked worker


def is_fork_supported() -> bool:
    """Return whether the platform forks safely, and the program has not chosen `spawn` instead.

    On macOS, Accelerate and other system libraries crash in a forked child.
    """
    return sys.platform == "linux" and multiprocessing.get_start_method(allow_none=True) != "spawn"


def can_fork_workers() -> bool:
    """Return whether the calling thread may fork workers.

    A daemonic process, such as a worker of `multiprocessing.Pool`, cannot have children. A fork
    from a secondary thread would copy the locks that the program's other threads hold.
    """
    return (
        is_fork_supported()
        and not multiprocessing.current_process().daemon
        and threading.current_thread() is threading.main_thread()
    )


def exit_with_parent() -> None:
    """Start a daemon thread that terminates this process when its parent process exits.

    Otherwise an orphan of a killed run would write output concurrently with the next run.
    """

    def watch_parent() -> None:
        """Block until the parent process exits, then exit without cleanup."""
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=watch_parent, daemon=True).start()


def _initialize_worker(tasks: Sequence[Callable[[], Any]]) -> None:
    """Store `tasks` in a forked worker, and tie the worker's lifetime to its parent's."""
    global _worker_tasks
    _worker_tasks = tasks
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles it and kills the workers
    exit_with_parent()


def _run_task(index: int) -> Any:
    """Run the task at `index` in a forked worker, and return its result."""
    return _worker_tasks[index]()


def run_in_processes[T](tasks: Sequence[Callable[[], T]], worker_count: int) -> list[T]:
    """Run `tasks` in up to `worker_count` forked processes, and return the results in order.

    The tasks run in this process if it cannot fork or one worker suffices. Forked workers inherit
    the tasks, so these may hold compiled functions, which cannot be pickled. The results must be
    picklable.
    """
    worker_count = min(worker_count, len(tasks))
    if worker_count <= 1 or not can_fork_workers():
        return [task() for task in tasks]
    context = multiprocessing.get_context("fork")
    with ProcessPoolExecutor(
        worker_count, context, initializer=_initialize_worker, initargs=(tasks,)
    ) as pool:
        try:
            return list(pool.map(_run_task, range(len(tasks))))
        except BaseException:  # includes KeyboardInterrupt, which must also stop the other tasks
            # After `pool.kill_workers()`, the pool's exit would not join the workers.
            for worker in list(pool._processes.values()):
                worker.kill()
            raise


def run_in_threads(tasks: Sequence[Callable[[], object]], worker_count: int) -> None:
    """Run `tasks` in `worker_count` threads, or in the calling thread if that is 1.

    The results are discarded. This suits tasks that write to shared arrays and spend their time in
    NumPy, which releases the GIL.
    """
    with ThreadPoolExecutor(worker_count) as pool:
        results = pool.map(call, tasks) if worker_count > 1 else map(call, tasks)
        list(results)  # consuming the iterator propagates the tasks' exceptions


def get_worker_count() -> int:
    """Return the default worker count for calls from Python."""
    return min(os.process_cpu_count() or 1, MAX_DEFAULT_WORKER_COUNT)
