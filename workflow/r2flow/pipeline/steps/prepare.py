"""The step of the rule `prepare`: a study's designs."""

from r2flow.pipeline.job import Job
from r2flow.stages.prepare import prepare_study_data
from r2flow.storage import paths
from r2flow.storage.prepared_data import serialize_prepared_data
from r2flow.storage.studies import open_study_results
from r2flow.utils.files import FileContents


def generate_files(job: Job) -> FileContents:
    """Read the tables of `job.study`, and yield the path and content of its designs' files."""
    results = open_study_results(job.study, job.seed)
    for design_index, prepared_data in prepare_study_data(results).items():
        design_directory = paths.get_design_directory(results.name, design_index)
        yield from serialize_prepared_data(prepared_data, design_directory)
