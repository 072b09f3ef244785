"""The step of the rule `report`: a study's HTML report."""

from r2flow.pipeline.job import Job
from r2flow.reporting.pages import render_study_page
from r2flow.storage import paths
from r2flow.storage.studies import open_study_results
from r2flow.utils.files import FileContents, read_json


def generate_files(job: Job) -> FileContents:
    """Yield the path and content of the report of `job.study`, with its figures embedded."""
    results = open_study_results(job.study, job.seed)
    captions_path = paths.get_captions_path(results.name)
    figures = [
        (figure_name, caption, captions_path.with_name(f"{figure_name}.svg").read_bytes())
        for figure_name, caption in read_json(captions_path).items()
    ]
    page = render_study_page(
        results, figures, job.plan.get_credits(results.name), has_index_page=True
    )
    yield paths.get_report_path(results.name), page
