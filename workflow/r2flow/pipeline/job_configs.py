"""The jobs that a config asks for, each with the part of the config that is its `params.config`.

A job's part holds each option that its step reads, and each option that selects the rule's inputs,
unless it is already in the part of an upstream job. The order of the jobs is in the rules alone.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from pydantic_core import to_jsonable_python

from r2flow.config.schema import StudyOptions
from r2flow.pipeline.job import Job, JobName
from r2flow.pipeline.plan import Plan
from r2flow.pipeline.source_hash import hash_step_source


class _JobConfig(NamedTuple):
    """A job's name, its options by name, and the paths of the data files that it reads."""

    name: JobName
    options: Mapping[str, Any]
    table_paths: Sequence[str] = ()


def create_jobs(plan: Plan) -> dict[JobName, Job]:
    """Return each job that `plan` asks for, by name."""
    jobs = {}
    for name, options, table_paths in _iter_job_configs(plan):
        # Snakemake ignores a parameter that is not of a built-in type.
        config = to_jsonable_python(options)
        jobs[name] = Job(plan, name, config, hash_step_source(name.rule), table_paths)
    return jobs


def _iter_job_configs(plan: Plan) -> Iterator[_JobConfig]:
    """Yield the config of each job of `plan`."""
    for file_name, download in plan.downloads.items():
        yield _JobConfig(JobName("fetch", item=file_name), {"sha256": download.sha256})
    for study in plan.studies.values():
        yield _get_prepare_config(plan, study)
        yield from _iter_model_configs(plan, study)
        yield from _iter_selection_configs(study)
        yield _JobConfig(JobName("figures", study.name), {"figures": study.figures})
        yield _JobConfig(
            JobName("report", study.name),
            {"title": study.title, "credits": plan.get_credits(study.name)},
        )
    if plan.published_studies:
        publications = [
            {"study": study.name, "published": study.published, "reference": study.reference_model}
            for study in plan.published_studies
        ]
        yield _JobConfig(JobName("reproduction"), {"publications": publications})
    yield _JobConfig(
        JobName("index"),
        {"studies": list(plan.studies), "has_reproduction": bool(plan.published_studies)},
    )


def _get_prepare_config(plan: Plan, study: StudyOptions) -> _JobConfig:
    """Return the config of the job that builds the designs of `study` in `plan`."""
    options: dict[str, Any] = {
        "designs": study.distinct_data_options,
        "read_options": study.read_options,
        "gaussian_reason": study.gaussian_family_reason,
        "seed": plan.seed,
    }
    if "kulprit" in study.selection_methods:  # the step checks this design against kulprit's limits
        options["kulprit_design_index"] = study.get_design_index(study.reference_model)
    table_paths = [source for source in plan.get_sources(study.name) if isinstance(source, str)]
    return _JobConfig(JobName("prepare", study.name), options, table_paths)


def _iter_model_configs(plan: Plan, study: StudyOptions) -> Iterator[_JobConfig]:
    """Yield the configs of the jobs that fit and evaluate the models of `study` in `plan`."""
    for model in study.models:
        yield _JobConfig(
            JobName("fit", study.name, model.name),
            {
                "design_index": study.get_design_index(model.name),
                "prior": model.prior,
                "sampler": study.get_sampler_options(model.name),
                "seed": plan.seed,
            },
        )
    yield _JobConfig(
        JobName("evaluate", study.name),
        {
            "models": [model.name for model in study.models],
            "reference": study.reference_model,
            "statistics": study.statistics,
            "truncated_sigma": study.figures.truncated_sigma,
        },
    )


def _iter_selection_configs(study: StudyOptions) -> Iterator[_JobConfig]:
    """Yield the configs of the jobs that start from the reference model of `study`."""
    reference = study.reference_model
    has_selection = study.selection is not None
    if study.selection and "kulprit" in study.selection_methods:
        yield _JobConfig(
            JobName("kulprit", study.name),
            {"reference": reference, "max_terms": study.selection.effective_kulprit_max_terms},
        )
    if study.selection:
        yield _JobConfig(
            JobName("select", study.name),
            {"reference": reference, "selection": study.selection, "sampler": study.sampler},
        )
    if study.predict:
        yield _JobConfig(
            JobName("predict", study.name),
            {"reference": reference, "has_selection": has_selection},
            table_paths=[study.predict],
        )
    yield _JobConfig(
        JobName("score", study.name),
        {
            "reference": reference,
            "has_selection": has_selection,
            "has_predictions": bool(study.predict),
        },
    )
