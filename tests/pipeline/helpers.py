"""Studies, projects and commands that the pipeline's tests share."""

import re
import subprocess
from dataclasses import replace
from pathlib import Path

from r2flow.config.validate import validate_config
from r2flow.pipeline.job import JobName
from r2flow.pipeline.job_configs import create_jobs
from r2flow.pipeline.plan import Plan
from r2flow.pipeline.runner import run_job
from tests.support import run_snakemake, simulate_frame, write_config

# The studies of the tests that run Snakemake.
STUDY_A = {
    "name": "a",
    "data": "a.csv",
    "formula": "y ~ .",
    "models": ["g", "r2d2"],
    "predict": "a.csv",
}
STUDY_B = {
    "name": "b",
    "data": "b.csv",
    "formula": "y ~ .",
    "models": ["wide_normal"],
    "selection": False,
    "figures": {"general": False},
}

# The study of the tests that run jobs without Snakemake. Its fit compiles nothing.
SMALL_STUDY = {
    "name": "s",
    "data": "data.csv",
    "formula": "y ~ x1",
    "models": ["wide_normal"],
    "selection": False,
    "predict": "new.csv",
}
PREPARE = JobName("prepare", "s")
FIT = JobName("fit", "s", "wide_normal")
EVALUATE = JobName("evaluate", "s")
PREDICT = JobName("predict", "s")
JOB_NAMES = [PREPARE, FIT, EVALUATE, PREDICT]
FIT_PATH = Path("results/s/fits/wide_normal.nc")
R2_PATH = Path("results/s/r2.csv")
INPUT_PATHS = {
    FIT: ["results/s/designs/1/design.json"],
    EVALUATE: [str(FIT_PATH)],
    PREDICT: [str(FIT_PATH)],
}


def create_project(directory, *studies):
    """Write the tables of `STUDY_A` and `STUDY_B`, and a config of `studies`, to `directory`."""
    simulate_frame(seed=1).to_csv(directory / "a.csv", index=False)
    simulate_frame(seed=2).to_csv(directory / "b.csv", index=False)
    write_config(directory, *studies)
    return directory


def list_scheduled_jobs(directory, *arguments, **options):
    """Return the jobs that a run in `directory` would start, by the names of their logs."""
    return parse_job_labels(run_snakemake(directory, "--dry-run", *arguments, **options))


def parse_job_labels(output):
    """Return the jobs in the `output` of a dry run, by the names of their logs."""
    return set(re.findall(r"log: logs/(.*)\.log", output))


def run_command(*arguments, cwd=None, env=None):
    """Run a command that must succeed, and return its standard output and standard error."""
    process = subprocess.run(arguments, cwd=cwd, env=env, text=True, capture_output=True)
    output = process.stdout + process.stderr
    assert process.returncode == 0, output[-4000:]
    return output


def write_table(path, slope=1.0):
    """Write a table for `SMALL_STUDY` to `path`, with `slope` as the effect of x1."""
    simulate_frame(40, 2, effects={"x1": slope}).to_csv(path, index=False)


def build_plan(**overrides):
    """Return the plan of `SMALL_STUDY` with `overrides`, in the working directory."""
    return Plan(validate_config({"studies": [SMALL_STUDY | overrides]}), [Path.cwd()])


def build_jobs(**overrides):
    """Return the jobs of `SMALL_STUDY` with `overrides`, by name."""
    return create_jobs(build_plan(**overrides))


def run_jobs(jobs, job_names):
    """Run the `jobs` with `job_names` in that order, and assert that each succeeds."""
    for job_name in job_names:
        job = replace(jobs[job_name], input_paths=INPUT_PATHS.get(job_name, []))
        assert run_job(job) is None
