"""The step of the rule `index`: the page that links the reports of all studies."""

from r2flow.pipeline.job import Job
from r2flow.reporting.pages import render_index_page
from r2flow.storage import paths
from r2flow.storage.studies import open_study_results
from r2flow.utils.files import FileContents, read_csv


def generate_files(job: Job) -> FileContents:
    """Yield the path and content of the index, which also lists `job.failure_causes`."""
    studies = [open_study_results(study, job.seed) for study in job.plan.studies.values()]
    reproduction = read_csv(paths.REPRODUCTION_PATH) if _has_reproduction(job) else None
    yield paths.INDEX_PATH, render_index_page(studies, job.failure_causes, reproduction)


def _has_reproduction(job: Job) -> bool:
    """Return whether the reproduction table exists, and `job` lists no failure of its studies."""
    published_studies = job.plan.published_studies
    if not published_studies or not paths.REPRODUCTION_PATH.exists():
        return False
    return not any(study.name in job.failure_causes for study in published_studies)
