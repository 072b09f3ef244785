"""The record, beside a job's results, of which files it wrote and from which inputs.

Snakemake cannot replace it. Its provenance is in `.snakemake/`, so a copy of the results has none.
It never checks the content of an output. It knows only declared outputs, and the alternative, a
directory as the output, would be deleted with a user's files in it. Each of these is shown in
tests/pipeline/test_snakemake_limits.py.

A manifest has one line for each file, which is added before the file is written. When the job has
finished, two lines follow: the checksum of the files, and the lineage as JSON.
"""

import hashlib
import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from pydantic import TypeAdapter, ValidationError

from r2flow.pipeline.fingerprints import hash_file, track_tables
from r2flow.pipeline.job import Job, JobName
from r2flow.storage import paths
from r2flow.utils.files import FileContents, get_temporary_path, write_atomically

CHECKSUM_PREFIX = "checksum "
LINEAGE_PREFIX = "made from "
STUDY_DIRECTORY_DEPTH = 2  # the number of parts of results/<study> and figures/<study>


class JobInputs(NamedTuple):
    """What determines a job's results, apart from the results of upstream jobs."""

    job_name: JobName
    params_hash: str
    table_fingerprints: tuple[str, ...]


_LINEAGE_ADAPTER = TypeAdapter(list[JobInputs])


class Manifest(NamedTuple):
    """The content of a manifest.

    Attributes
    ----------
    file_paths
        The files that the job wrote, or began to write.
    checksum
        The hash of those files, or None if the job did not finish.
    lineage
        The inputs of the job and of all jobs upstream of it. It is empty if the job did not
        finish, or if an earlier release wrote the manifest.
    """

    file_paths: list[Path]
    checksum: str | None
    lineage: list[JobInputs]

    def get_inputs(self, job_name: JobName) -> JobInputs | None:
        """Return the entry of `job_name` in the lineage, or None if it has none."""
        return next((inputs for inputs in self.lineage if inputs.job_name == job_name), None)

    def is_intact(self) -> bool:
        """Return whether all files exist and have the recorded checksum."""
        try:
            return _hash_files(self.file_paths) == self.checksum
        except OSError:
            return False


def write_results(job: Job, generate_files: Callable[[Job], FileContents]) -> None:
    """Write the files that `generate_files` yields for `job`, and the manifest of `job`."""
    lineage = _collect_lineage(map(Path, job.input_paths))
    file_paths: list[Path] = []
    with track_tables(job.table_paths) as fingerprints:
        for path, content in generate_files(job):
            file_paths.append(path)
            _write_lines(job.manifest_path, file_paths)
            write_atomically(path, content)
    lineage.add(JobInputs(job.name, job.params_hash, tuple(fingerprints)))
    checksum_line = CHECKSUM_PREFIX + _hash_files(file_paths)
    lineage_line = LINEAGE_PREFIX + _LINEAGE_ADAPTER.dump_json(sorted(lineage)).decode()
    _write_lines(job.manifest_path, [*file_paths, checksum_line, lineage_line])


def read_manifest(manifest_path: Path) -> Manifest:
    """Read the manifest at `manifest_path`. A missing one is empty."""
    try:
        text = manifest_path.read_text("utf-8", "replace")
    except OSError:
        return Manifest([], None, [])
    lines = text.splitlines()
    lineage_json = _pop_prefixed_line(lines, LINEAGE_PREFIX)
    checksum = _pop_prefixed_line(lines, CHECKSUM_PREFIX)
    try:
        lineage = _LINEAGE_ADAPTER.validate_json(lineage_json or "[]")
    except ValidationError:
        lineage = []
    return Manifest(_parse_file_paths(lines, manifest_path), checksum, lineage)


def list_manifests(study_name: str) -> list[Path]:
    """Return the paths of the manifests of `study_name`; if it is empty, of the shared pages."""
    manifest_directory = paths.RESULTS_DIRECTORY / study_name / paths.MANIFEST_DIRECTORY_NAME
    return list(manifest_directory.glob("*.txt"))


def delete_results(manifest_path: Path) -> None:
    """Delete the manifest at `manifest_path`, its files, and subdirectories that become empty."""
    file_paths = read_manifest(manifest_path).file_paths
    for path in (*file_paths, manifest_path):
        for deleted_path in (path, get_temporary_path(path)):
            with suppress(FileNotFoundError, NotADirectoryError, IsADirectoryError):
                deleted_path.unlink()
    for directory in {path.parent for path in file_paths}:
        if len(directory.parts) > STUDY_DIRECTORY_DEPTH:
            with suppress(OSError):
                directory.rmdir()


def _collect_lineage(input_paths: Iterable[Path]) -> set[JobInputs]:
    """Return the union of the lineages of the jobs that wrote `input_paths`."""
    input_path_set = set(input_paths)
    lineage: set[JobInputs] = set()
    for study_name in {_get_study_name(path) for path in input_path_set}:
        for manifest in map(read_manifest, list_manifests(study_name)):
            if not input_path_set.isdisjoint(manifest.file_paths):
                lineage.update(manifest.lineage)
    return lineage


def _get_study_name(path: Path) -> str:
    """Return the study to which the output `path` belongs, or an empty string if it has none."""
    is_result = any(map(path.is_relative_to, (paths.RESULTS_DIRECTORY, paths.FIGURES_DIRECTORY)))
    return path.parts[1] if is_result and len(path.parts) > STUDY_DIRECTORY_DEPTH else ""


def _parse_file_paths(lines: Iterable[str], manifest_path: Path) -> list[Path]:
    """Return the paths in `lines` that a job with its manifest at `manifest_path` can have written.

    A directory that was copied from another study has manifests that list that study's files.
    """
    output_directory = manifest_path.parents[1]
    allowed_directories = (output_directory, paths.FIGURES_DIRECTORY / output_directory.name)
    # A damaged manifest can hold null bytes, which are invalid in a path.
    file_paths = [Path(os.path.normpath(line)) for line in lines if "\0" not in line]
    return [path for path in file_paths if any(map(path.is_relative_to, allowed_directories))]


def _pop_prefixed_line(lines: list[str], prefix: str) -> str | None:
    """Remove the last of `lines` if it starts with `prefix`, and return the text after that."""
    if lines and lines[-1].startswith(prefix):
        return lines.pop().removeprefix(prefix)
    return None


def _write_lines(path: Path, lines: Iterable[str | Path]) -> None:
    """Replace the file at `path` by one that consists of `lines`."""
    write_atomically(path, "".join(f"{line}\n" for line in lines))


def _hash_files(file_paths: Iterable[Path]) -> str:
    """Return one SHA-256 for the contents of `file_paths`, in their order."""
    return hashlib.sha256("".join(map(hash_file, file_paths)).encode()).hexdigest()
