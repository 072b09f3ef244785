"""The step of the rule `figures`: a study's figures and their captions."""

import json

from r2flow.pipeline.job import Job
from r2flow.plotting.study import render_study_figures
from r2flow.storage import paths
from r2flow.storage.studies import open_study_results
from r2flow.utils.files import FileContents


def generate_files(job: Job) -> FileContents:
    """Yield the path and content of each figure of `job.study`, and then of the captions."""
    results = open_study_results(job.study, job.seed)
    figure_directory = paths.FIGURES_DIRECTORY / results.name
    gallery_directory = paths.get_gallery_directory(results.name)
    captions = {}
    for figure in render_study_figures(results, include_png=True, workers=job.thread_count):
        yield figure_directory / f"{figure.name}.svg", figure.svg
        yield figure_directory / f"{figure.name}.png", figure.png
        yield gallery_directory / f"{figure.name}.png", figure.png
        captions[figure.name] = figure.caption
    yield paths.get_captions_path(results.name), json.dumps(captions)
