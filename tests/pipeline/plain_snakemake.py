"""Running small Snakefiles in forks of the test process, which need not import Snakemake again."""

import multiprocessing
import os
import signal
import sys
import textwrap
from pathlib import Path

import snakemake.cli

OUTPUT_PATH = Path("snakemake_output.txt")
TIMEOUT_SECONDS = 120


def write_snakefile(text):
    """Write `text`, dedented, as the Snakefile of the working directory."""
    Path("Snakefile").write_text(textwrap.dedent(text))


def run_snakefile(*arguments, check=True):
    """Run the Snakefile of the working directory with `arguments`, and return its output.

    `check` is whether the run is expected to succeed.
    """
    process = multiprocessing.get_context("fork").Process(target=_run_main, args=arguments)
    process.start()
    process.join(TIMEOUT_SECONDS)
    process.kill()
    output = OUTPUT_PATH.read_text()
    assert (process.exitcode == 0) == check, output
    return output


def is_up_to_date(*arguments):
    """Return whether a dry run with `arguments` finds nothing to do."""
    return "Nothing to be done" in run_snakefile("--dry-run", *arguments)


def _run_main(*arguments):
    signal.signal(signal.SIGINT, signal.default_int_handler)
    os.environ["XDG_CACHE_HOME"] = os.path.abspath("cache")
    with OUTPUT_PATH.open("w", buffering=1) as file:
        sys.stdout = file
        sys.stderr = file
        try:
            snakemake.cli.main(["--cores", "1", "--scheduler", "greedy", *arguments])
        except SystemExit as exit_request:
            os._exit(1 if exit_request.code else 0)  # without waiting for the scheduler's timers
