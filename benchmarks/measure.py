"""The measurement of run time and peak memory, and the commands that the benchmarks share."""

import os
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

REPOSITORY_DIRECTORY = Path(__file__).parents[1]
SHARED_DIRECTORY = REPOSITORY_DIRECTORY.parent / "shared"
POLL_INTERVAL_SECONDS = 0.25
LOG_TAIL_LENGTH = 2000  # the characters that are printed if a command fails


class ResourceUsage(NamedTuple):
    """A command's wall time, and the peak resident memory of all its processes together."""

    seconds: float
    peak_gigabytes: float


def time_call(function: Callable[[], object]) -> float:
    """Call `function`, and return its wall time in seconds."""
    start_time = time.perf_counter()
    function()
    return time.perf_counter() - start_time


def measure_command(
    command: Sequence[str | Path],
    working_directory: Path,
    environment: Mapping[str, str] | None = None,
) -> ResourceUsage:
    """Run `command` in `working_directory` with the additional variables `environment`.

    The output goes to `output.log` in that directory. Raise `CalledProcessError` on failure.
    """
    working_directory.mkdir(parents=True, exist_ok=True)
    log_path = working_directory / "output.log"
    start_time = time.perf_counter()
    peak_bytes = 0
    with open(log_path, "w") as log_file:
        process = psutil.Popen(
            command,
            cwd=working_directory,
            env=os.environ | dict(environment or {}),
            stdout=log_file,
            stderr=log_file,
        )
        while True:
            with suppress(psutil.TimeoutExpired):
                exit_code = process.wait(POLL_INTERVAL_SECONDS)
                break
            with suppress(psutil.Error):  # a process may exit while it is inspected
                process_tree = [process, *process.children(recursive=True)]
                resident_bytes = sum(member.memory_info().rss for member in process_tree)
                peak_bytes = max(peak_bytes, resident_bytes)
    if exit_code:
        print(log_path.read_text()[-LOG_TAIL_LENGTH:])
        raise subprocess.CalledProcessError(exit_code, str(command))
    return ResourceUsage(seconds=time.perf_counter() - start_time, peak_gigabytes=peak_bytes / 1e9)


def build_snakemake_command(*arguments: str | Path) -> list[str | Path]:
    """Return the command that runs the repository's workflow on two cores with `arguments`."""
    snakefile = REPOSITORY_DIRECTORY / "Snakefile"
    return ["snakemake", "--snakefile", snakefile, "--cores", "2", *arguments]


def build_cache_environment(directory: Path) -> dict[str, str]:
    """Return the variables that put PyTensor's compile cache, at first empty, in `directory`."""
    return {"PYTENSOR_FLAGS": f"base_compiledir={directory / 'compiled'}"}
