"""The step of the rule `fit`: one model's posterior and its cross-validation."""

from r2flow.pipeline.job import Job
from r2flow.stages.fit import fit_study_model
from r2flow.storage import paths
from r2flow.storage.fits import serialize_fit
from r2flow.storage.studies import open_study_results
from r2flow.utils.files import FileContents


def generate_files(job: Job) -> FileContents:
    """Fit the model `job.item` of `job.study`, and yield the path and content of the fit."""
    results = open_study_results(job.study, job.seed)
    model_name = job.item
    fit = fit_study_model(results, model_name, job.thread_count)
    design_directory = paths.get_design_directory(results.name, results.design_indices[model_name])
    yield from serialize_fit(fit, paths.get_fit_path(results.name, model_name), design_directory)
