"""The step of the rule `kulprit`: kulprit's forward search."""

from r2flow.pipeline.job import Job
from r2flow.stages.kulprit import search_with_kulprit
from r2flow.storage.studies import open_study_results
from r2flow.storage.tables import serialize_tables
from r2flow.utils.files import FileContents


def generate_files(job: Job) -> FileContents:
    """Run the search for `job.study`, and yield the path and content of each of its tables."""
    results = open_study_results(job.study, job.seed)
    yield from serialize_tables(results.name, search_with_kulprit(results))
