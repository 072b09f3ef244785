"""The step of the rule `evaluate`: the tables that describe and compare a study's fits."""

from r2flow.pipeline.job import Job
from r2flow.stages.evaluate import evaluate_models
from r2flow.storage.studies import open_study_results
from r2flow.storage.tables import serialize_tables
from r2flow.utils.files import FileContents


def generate_files(job: Job) -> FileContents:
    """Yield the path and content of each table that evaluates the models of `job.study`."""
    results = open_study_results(job.study, job.seed)
    yield from serialize_tables(results.name, evaluate_models(results))
