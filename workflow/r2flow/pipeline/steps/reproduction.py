"""The step of the rule `reproduction`: the published values beside the reproduced ones."""

from r2flow.pipeline.job import Job
from r2flow.reporting.reproduction import tabulate_reproduction
from r2flow.storage import paths
from r2flow.storage.studies import open_study_results
from r2flow.utils.files import FileContents, serialize_csv


def generate_files(job: Job) -> FileContents:
    """Yield the path and content of the table for the published studies in `job.plan`."""
    studies = [open_study_results(study, job.seed) for study in job.plan.published_studies]
    yield paths.REPRODUCTION_PATH, serialize_csv(tabulate_reproduction(studies))
