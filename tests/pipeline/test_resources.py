"""The threads that jobs request, locally and on a cluster."""

import re

import pytest

from r2flow.pipeline.resources import choose_figure_threads
from tests.pipeline.helpers import FIT_PATH, SMALL_STUDY
from tests.support import run_snakemake, simulate_frame, write_config


@pytest.mark.parametrize(
    ("study_count", "core_count", "expected"), [(1, 2, 2), (9, 2, 1), (1, None, 1)]
)
def test_choose_figure_threads_uses_only_idle_local_cores(study_count, core_count, expected):
    assert choose_figure_threads(study_count, core_count) == expected


def test_cluster_job_keeps_the_threads_that_it_reserved(small_project):
    simulate_frame(20, 300).to_csv("data.csv", index=False)
    models = ["g", "r2d2", "horseshoe", "wide_normal"]
    write_config(small_project, SMALL_STUDY | {"models": models})
    # A SLURM job runs Snakemake in this mode, with as many cores as it reserved.
    options = ("--dry-run", "--force", "--mode", "remote")
    output = run_snakemake(small_project, str(FIT_PATH), *options, cores=4)
    assert re.findall(r"threads: (\d+)", output) == ["4"]
