"""The functions that give the rules their threads, resources and priorities."""

from functools import cache

from r2flow.pipeline import priorities
from r2flow.pipeline import resources as job_resources


@cache
def estimate_study_shape(study_name):
    """Estimate the shape of the largest table of the study `study_name`."""
    shapes = map(job_resources.estimate_shape, PLAN.get_sources(study_name))
    return max(shapes, key=lambda shape: (shape.cell_count, shape.row_count))


def request_memory(rule_name):
    """Return the `mem_mb` function of the rule `rule_name`. A retry requests more."""

    def get_memory_mb(wildcards, attempt):
        data_options = PLAN.studies[wildcards.study].distinct_data_options
        has_group_terms = any("|" in options.mean_formula for options in data_options)
        shape = estimate_study_shape(wildcards.study)
        return attempt * job_resources.estimate_memory_mb(rule_name, shape, has_group_terms)

    return get_memory_mb


def request_runtime(rule_name):
    """Return the `runtime` function of the rule `rule_name`. A retry requests more."""

    def get_runtime_minutes(wildcards, attempt):
        shape = estimate_study_shape(wildcards.study)
        return attempt * job_resources.estimate_runtime_minutes(rule_name, shape)

    return get_runtime_minutes


def get_shared_core_count():
    """Return the cores that jobs share, or None on a cluster, where each job reserves its cores.

    A cluster job evaluates the rules again with `--cores all`, and must keep its reserved threads.
    """
    if workflow.non_local_exec or workflow.remote_exec:
        return None
    return workflow.resource_settings.cores


def get_fit_threads(wildcards):
    """Return the threads of a fit in the study `wildcards.study`."""
    shape = estimate_study_shape(wildcards.study)
    model_count = len(PLAN.studies[wildcards.study].models)
    return job_resources.choose_fit_threads(shape, model_count, get_shared_core_count())


def get_selection_threads(wildcards):
    """Return the threads of the selection in the study `wildcards.study`."""
    return job_resources.choose_selection_threads(estimate_study_shape(wildcards.study))


def get_figure_threads(wildcards):
    """Return the threads that draw the figures of a study, which are the same for all studies."""
    return job_resources.choose_figure_threads(len(PLAN.studies), get_shared_core_count())


def get_fit_priority(wildcards):
    """Return the priority of the fit of `wildcards.model` in the study `wildcards.study`."""
    study = PLAN.studies[wildcards.study]
    return priorities.choose_fit_priority(study, wildcards.model, PLAN.studies.values())
