"""The step of the rule `score`: the predictive performance of a study's models."""

from r2flow.pipeline.job import Job
from r2flow.stages.score import score_predictions
from r2flow.storage.studies import open_study_results
from r2flow.storage.tables import serialize_tables
from r2flow.utils.files import FileContents


def generate_files(job: Job) -> FileContents:
    """Score the predictions of `job.study`, and yield the path and content of each table."""
    results = open_study_results(job.study, job.seed)
    yield from serialize_tables(results.name, score_predictions(results))
