"""An input of each job that makes Snakemake rerun it for a reason that Snakemake cannot detect.

Snakemake reruns a job whose `params` changed, or whose upstream job runs. It misses a damaged
output, a table that was replaced by an older file, and a change of `params` if `.snakemake/` is
absent or describes other results; see tests/pipeline/test_snakemake_limits.py. The manifests
detect these, and the trigger file passes the finding on.

Snakemake treats an input as updated if it is newer than the outputs, unless its checksum is the one
recorded at the last execution. A job always executes with the hash of its `params` in its trigger
file. While the DAG is built, the file is as follows:

=================  =====  ==========================  =========================================
Results            Time   Content                     Snakemake's reason to rerun
=================  =====  ==========================  =========================================
current            1970   the present `params` hash   none
of other `params`  now    the manifest's hash         changed params if it recorded that
                                                      execution, and otherwise an updated input
any other state    now    a unique text               an updated input
=================  =====  ==========================  =========================================
"""

import os
import time
from pathlib import Path

from r2flow.pipeline.job import Job
from r2flow.pipeline.manifests import read_manifest
from r2flow.pipeline.staleness import InputSnapshot

TRIGGER_DIRECTORY = Path(".snakemake/r2flow/triggers")


def get_trigger_path(job: Job) -> Path:
    """Return the trigger file of `job`."""
    return TRIGGER_DIRECTORY / job.name.study / f"{job.file_stem}.trigger"


def update_trigger(job: Job, snapshot: InputSnapshot, compares_params: bool) -> None:
    """Write the trigger file so that Snakemake reruns `job` unless it is current in `snapshot`.

    `compares_params` is whether `params` is among Snakemake's `--rerun-triggers`.
    """
    if snapshot.is_current(job):
        reset_trigger(job)
        return
    recorded_inputs = read_manifest(job.manifest_path).get_inputs(job.name)
    if compares_params and recorded_inputs and recorded_inputs.params_hash != job.params_hash:
        _write_trigger(job, recorded_inputs.params_hash)
    else:
        _write_trigger(job, f"not current at {time.time_ns()}")


def reset_trigger(job: Job) -> None:
    """Give the trigger file of `job` its present `params` hash, and a time before any output's."""
    _write_trigger(job, job.params_hash)
    os.utime(get_trigger_path(job), (0, 0))


def _write_trigger(job: Job, content: str) -> None:
    """Write `content` to the trigger file of `job`."""
    path = get_trigger_path(job)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content)
