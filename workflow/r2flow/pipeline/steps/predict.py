"""The step of the rule `predict`: predictions for new rows."""

from r2flow.pipeline.job import Job
from r2flow.stages.predict import predict_new_rows
from r2flow.storage.studies import open_study_results
from r2flow.storage.tables import serialize_tables
from r2flow.utils.files import FileContents


def generate_files(job: Job) -> FileContents:
    """Predict the rows in `job.study.predict`, and yield the path and content of each table."""
    results = open_study_results(job.study, job.seed)
    yield from serialize_tables(results.name, predict_new_rows(results, str(job.study.predict)))
