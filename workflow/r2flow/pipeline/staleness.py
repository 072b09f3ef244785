"""Comparing the manifests with the present inputs, and deleting the results that are stale.

Snakemake deletes a job's outputs only when it starts the job. So the results downstream of a failed
job would stay, as would those of a job that left the config; see
tests/pipeline/test_snakemake_limits.py.
"""

import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path

from r2flow.pipeline.fingerprints import fingerprint_table, hash_file
from r2flow.pipeline.job import Job, JobName
from r2flow.pipeline.manifests import JobInputs, delete_results, list_manifests, read_manifest
from r2flow.storage import paths

MISSING_FINGERPRINT = "missing"
SHARED_PAGE_RULES = ("index", "reproduction")


class InputSnapshot:
    """The `params` and table fingerprints of all jobs, at the time when the snapshot is created."""

    def __init__(self, jobs: Mapping[JobName, Job]) -> None:
        """Fingerprint the tables of `jobs`, which are all jobs of the config, by name."""
        self.jobs = jobs
        self._inputs = {name: _read_inputs(job) for name, job in jobs.items()}

    def is_stale(self, job: Job) -> bool:
        """Return whether `job` did not finish, or an input of it or of an upstream job changed."""
        manifest = read_manifest(job.manifest_path)
        if manifest.get_inputs(job.name) is None:
            return True
        return any(self._inputs.get(inputs.job_name) != inputs for inputs in manifest.lineage)

    def is_current(self, job: Job) -> bool:
        """Return whether the results of `job` are neither stale nor damaged."""
        if self.is_stale(job):
            return False
        if job.rule == "fetch":
            return _is_download_intact(job)
        return read_manifest(job.manifest_path).is_intact()

    def has_changed_tables(self, job: Job) -> bool:
        """Return whether `job` finished with other tables than those of the snapshot."""
        recorded_inputs = read_manifest(job.manifest_path).get_inputs(job.name)
        if recorded_inputs is None:
            return False
        return recorded_inputs.table_fingerprints != self._inputs[job.name].table_fingerprints


def delete_stale_results(snapshot: InputSnapshot, study_names: Iterable[str]) -> None:
    """Delete the results that are stale in `snapshot`, or whose job has left the config.

    Only the studies `study_names` and the pages that all studies share are affected. Results
    downstream of a damaged file are not stale, so they stay until their job starts.
    """
    jobs = snapshot.jobs.values()
    jobs_by_manifest = {job.manifest_path: job for job in jobs}
    manifest_paths = [job.manifest_path for job in jobs if job.rule in SHARED_PAGE_RULES]
    for study_name in study_names:
        manifest_paths += list_manifests(study_name)
    for manifest_path in manifest_paths:
        job = jobs_by_manifest.get(manifest_path)
        if job is None or snapshot.is_stale(job):
            delete_results(manifest_path)


def delete_declared_outputs(output_paths: Iterable[str]) -> None:
    """Delete the `output_paths` of a rule, which remain if the manifest that lists them is lost."""
    for path in filter(Path.exists, map(Path, output_paths)):
        if paths.MANIFEST_DIRECTORY_NAME in path.parts:  # the only output that is a directory
            shutil.rmtree(path)
        else:
            path.unlink()


def _read_inputs(job: Job) -> JobInputs:
    """Return the inputs that `job` would have if it ran now."""
    fingerprints = tuple(_get_fingerprint(path, job) for path in job.table_paths)
    return JobInputs(job.name, job.params_hash, fingerprints)


def _get_fingerprint(table_path: str, job: Job) -> str:
    """Return the fingerprint of a table of `job`; for a download, the one that it will have."""
    if Path(table_path).parent == paths.DOWNLOAD_DIRECTORY:
        return job.plan.downloads[Path(table_path).name].sha256
    try:
        return fingerprint_table(table_path)
    except FileNotFoundError:  # it was removed during the run
        return MISSING_FINGERPRINT


def _is_download_intact(job: Job) -> bool:
    """Return whether the file of the fetch `job`, which no manifest lists, has its pinned hash."""
    try:
        return hash_file(paths.DOWNLOAD_DIRECTORY / job.item) == job.plan.downloads[job.item].sha256
    except OSError:
        return False
