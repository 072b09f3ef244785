"""The step of the rule `select`: the validated search and its projections."""

from r2flow.pipeline.job import Job
from r2flow.stages.select import select_study_terms
from r2flow.storage.projections import serialize_projections
from r2flow.storage.studies import open_study_results
from r2flow.storage.tables import serialize_tables
from r2flow.utils.files import FileContents


def generate_files(job: Job) -> FileContents:
    """Select the terms of `job.study`, and yield the path and content of each result."""
    results = open_study_results(job.study, job.seed)
    _, tables, projections = select_study_terms(results, job.thread_count)
    yield from serialize_projections(results.name, projections)
    yield from serialize_tables(results.name, tables)
