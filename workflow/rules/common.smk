"""The config, and the functions that connect the rules to r2flow's jobs."""

import atexit
import gc
import re
import sys
from contextlib import contextmanager
from pathlib import Path

from snakemake.exceptions import WorkflowError
from snakemake.settings.enums import RerunTrigger
from snakemake_logger_plugin_r2flow import JOB_FAILED_MESSAGE, log_summary, replace_default_handler

from r2flow.config.load import load_config
from r2flow.config.validate import validate_config
from r2flow.pipeline.job import JobName
from r2flow.pipeline.manifests import delete_results, list_manifests
from r2flow.pipeline.plan import Plan
from r2flow.pipeline.run import Run, link_full_log
from r2flow.pipeline.source_hash import hash_step_source
from r2flow.pipeline.triggers import get_trigger_path
from r2flow.storage.paths import DOWNLOAD_DIRECTORY, MANIFEST_DIRECTORY_NAME
from r2flow.utils.errors import InputError, check_pipeline_platform

PROJECT_DIRECTORY = Path(workflow.main_snakefile).absolute().parent
# A relative path in the config is tried in these directories, in order.
BASE_DIRECTORIES = [
    *(Path(path).parent for path in reversed(workflow.configfiles)),
    Path.cwd(),
    PROJECT_DIRECTORY,
]


configfile: PROJECT_DIRECTORY / "config.yaml"


@contextmanager
def exit_on_user_error():
    """Exit with one line, and no traceback, on an invalid config or an unusable file."""
    try:
        yield
    except InputError as error:
        sys.exit(f"r2flow: {error}")
    except OSError as error:
        sys.exit(f"r2flow: cannot use {error.filename}: {error.strerror}.")


def load_config_as_typed():
    """Return the config files merged with `--config`.

    Snakemake's `config` has lost the spelling of codes: it reads 077 as 63, and NO as false. See
    tests/pipeline/test_snakemake_limits.py.
    """
    merged_config = {}
    for path in map(Path, [*workflow.configfiles, *workflow.overwrite_configfiles]):
        if path.is_file():
            merged_config |= load_config(path)
    return merged_config | dict(workflow.config_settings.config)


def delete_recorded_results():
    """Delete the files in all manifests, since Snakemake deletes only declared outputs."""
    for study_name in PLAN.studies:
        for manifest_path in list_manifests(study_name):
            delete_results(manifest_path)


atexit.register(gc.freeze)  # collecting the imported libraries' objects would only delay the exit
replace_default_handler(logger, workflow.output_settings)
with exit_on_user_error():
    check_pipeline_platform()
    PLAN = Plan(validate_config(load_config_as_typed()), BASE_DIRECTORIES)
    RUN = Run(PLAN)
    if "--delete-all-output" in sys.argv and not workflow.output_settings.dryrun:
        delete_recorded_results()


wildcard_constraints:
    study="|".join(map(re.escape, PLAN.studies)),
    model=r"[^/]+",
    file="|".join(map(re.escape, PLAN.downloads)) or r"\0",


def get_job(rule_name, wildcards):
    """Return the job of the rule `rule_name` for `wildcards`, or exit if the config has none."""
    item = wildcards.get("model") or wildcards.get("file", "")
    job_name = JobName(rule_name, wildcards.get("study", ""), item)
    if job_name not in RUN.jobs:
        sys.exit(f"r2flow: the config asks for no {rule_name} of {'/'.join(wildcards)}.")
    return RUN.jobs[job_name]


def get_job_config(rule_name):
    """Return the `params` function that gives a job of `rule_name` its part of the config."""
    return lambda wildcards: get_job(rule_name, wildcards).config


def get_trigger(rule_name):
    """Return the input function that gives a job of `rule_name` its trigger file.

    Snakemake calls the function for each job that it adds to the DAG.
    """

    def request_trigger(wildcards):
        job = get_job(rule_name, wildcards)
        if workflow.is_main_process:
            with exit_on_user_error():
                RUN.request_job(job, RerunTrigger.PARAMS in workflow.rerun_triggers)
        return str(get_trigger_path(job))

    return request_trigger


def report_table(path):
    """Mark the output `path` for Snakemake's own report, among the tables of its study."""
    return report(path, category="{study}", subcategory="Tables")


def get_declared_outputs(job):
    """Return the paths in the `output` of the rule of `job`."""
    patterns = getattr(rules, job.rule).output
    return expand(patterns, study=job.name.study, model=job.item, file=job.item)


def run_step(rule_name, wildcards, input_files, thread_count):
    """Run `r2flow.pipeline.steps.<rule_name>` for `wildcards`, in a separate process."""
    job = get_job(rule_name, wildcards)
    if not RUN.execute_job(job, [str(path) for path in input_files], thread_count):
        raise WorkflowError(JOB_FAILED_MESSAGE)


def start_run(log_paths):
    """Prepare for the first job. `log_paths` are Snakemake's log files."""
    link_full_log(log_paths)
    with exit_on_user_error():
        RUN.reset_triggers()
        if not workflow.touch:
            RUN.start(get_declared_outputs)


def finish_run(log_paths, has_succeeded):
    """Print the summary of a run that `has_succeeded` or not, with its log in `log_paths`."""
    log_summary(logger, RUN.finish(has_succeeded))
    link_full_log(log_paths)
