"""A run that fails or is interrupted ends with one message, and leaves no partial result."""

import os
import resource
import signal
import subprocess
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import pytest

from tests.pipeline.helpers import STUDY_A, STUDY_B, create_project, list_scheduled_jobs
from tests.support import build_snakemake_command, run_snakemake, simulate_frame, write_config


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"formula": "y ~ x1 + xx2"}, "r2flow: a: a.csv has no column 'xx2'. Did you mean 'x2'?"),
        ({"formla": "y ~ ."}, "unknown key 'formla'. Did you mean 'formula'?"),
        ({"data": "aa.csv"}, "aa.csv. Did you mean 'a.csv'?"),
    ],
)
def test_input_error_ends_the_run_with_one_message(tmp_path, change, message):
    output = run_snakemake(create_project(tmp_path, STUDY_A | change), check=False)
    assert output.count(message) == 1
    assert message in "\n".join(output.splitlines()[-6:])
    assert "Traceback" not in output
    assert "Error in rule" not in output


@pytest.mark.parametrize(
    ("row_count", "file_path"), [(80, "fits/wide_normal.nc"), (5000, "designs/1/matrix.npy")]
)
def test_write_error_names_the_file_and_the_cause(tmp_path, row_count, file_path):
    simulate_frame(row_count).to_csv(tmp_path / "b.csv", index=False)
    write_config(tmp_path, STUDY_B)
    limit_file_size = partial(resource.setrlimit, resource.RLIMIT_FSIZE, (100_000, 100_000))
    process = subprocess.run(
        build_snakemake_command(),
        cwd=tmp_path,
        text=True,
        capture_output=True,
        preexec_fn=limit_file_size,
    )
    last_line = process.stderr.splitlines()[-1]
    assert last_line.endswith(f"Cannot write results/b/{file_path}: File too large.")
    file_name = Path(file_path).name
    assert not [path for path in tmp_path.glob("results/b/**/*") if file_name in path.name]


@pytest.mark.parametrize("send_signal", [os.killpg, os.kill])
def test_ctrl_c_stops_the_run_without_partial_results(tmp_path, send_signal):
    long_fits = {"models": ["r2d2", "horseshoe"], "sampler": {"tune": 250_000, "chains": 64}}
    create_project(tmp_path, STUDY_B | long_fits)
    process = subprocess.Popen(
        build_snakemake_command(),
        cwd=tmp_path,
        text=True,
        stderr=subprocess.PIPE,
        start_new_session=True,
    )
    try:
        while not any("chain 1" in log.read_text() for log in tmp_path.glob("logs/b/fit_*.log")):
            assert process.poll() is None
            time.sleep(0.1)
        send_signal(process.pid, signal.SIGINT)
        _, output = process.communicate(timeout=60)  # the chains would take half an hour
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
    assert output.splitlines()[-1].startswith("r2flow: stopped.")
    assert "Traceback" not in output
    assert not list(tmp_path.glob("results/b/fits/*"))
    assert {"b/fit_r2d2", "b/fit_horseshoe"} <= list_scheduled_jobs(tmp_path)
