"""A project with the results of `SMALL_STUDY`."""

import shutil

import pytest

from tests.pipeline.helpers import JOB_NAMES, SMALL_STUDY, build_jobs, run_jobs, write_table
from tests.support import write_config


@pytest.fixture(scope="session")
def small_project_template(tmp_path_factory):
    directory = tmp_path_factory.mktemp("small_project")
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.chdir(directory)
        write_table("data.csv")
        write_table("new.csv")
        write_config(directory, SMALL_STUDY)
        run_jobs(build_jobs(), JOB_NAMES)
    return directory


@pytest.fixture
def small_project(small_project_template, tmp_path, monkeypatch):
    """A copy of the project, which is the working directory during the test."""
    directory = shutil.copytree(small_project_template, tmp_path / "project")
    monkeypatch.chdir(directory)
    return directory
