"""A hash of the code behind each rule, derived from what its step imports.

Snakemake's `code` trigger compares only the text of a `run` block, and misses a change in a module
that the block imports; see tests/pipeline/test_snakemake_limits.py. So each rule has this hash
among its `params`. Comments, docstrings and formatting do not affect it.
"""

import hashlib
import sys
from collections.abc import Iterator
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from importlib.util import resolve_name
from pathlib import Path
from typing import NamedTuple

from r2flow.pipeline.source_summaries import SourceSummary, summarize_package

PACKAGE_DIRECTORY = Path(__file__).parents[1]
# The first is shared by all projects, as bytecode is. The second is for a read-only installation.
CACHE_PATHS = (
    PACKAGE_DIRECTORY / "__pycache__/source_summaries.json",
    Path(".snakemake/r2flow/source_summaries.json"),
)
# The distributions behind an import name, where the names differ or one works through another.
DISTRIBUTIONS = {"yaml": ["pyyaml"], "pytensor": ["pytensor", "numba"]}


class StepDependencies(NamedTuple):
    """The package's modules and data files that a step uses, and the libraries that it imports."""

    module_paths: list[Path]
    data_paths: list[Path]
    library_names: list[str]


@cache
def hash_step_source(rule: str) -> str:
    """Return the SHA-256 of the modules, data files and library versions of the step of `rule`."""
    dependencies = find_step_dependencies(rule)
    summaries = _get_summaries()
    digest = hashlib.sha256(" ".join(map(_get_version, dependencies.library_names)).encode())
    for path in dependencies.module_paths:
        digest.update(summaries[path].syntax_hash.encode())
    for path in dependencies.data_paths:
        digest.update(path.read_bytes())
    return digest.hexdigest()


def find_step_dependencies(rule: str) -> StepDependencies:
    """Follow the imports of the step of `rule`, and return what they reach, sorted.

    The top-level package and the rest of `r2flow.pipeline` compute no result, and are left out.
    """
    step_path = PACKAGE_DIRECTORY / "pipeline" / "steps" / f"{rule}.py"
    module_paths = {step_path}
    data_paths: set[Path] = set()
    library_names: set[str] = set()
    pending_paths = [step_path]
    while pending_paths:
        direct_dependencies = _find_direct_dependencies(pending_paths.pop())
        new_paths = set(direct_dependencies.module_paths) - module_paths
        module_paths |= new_paths
        pending_paths += new_paths
        data_paths.update(direct_dependencies.data_paths)
        library_names.update(direct_dependencies.library_names)
    return StepDependencies(sorted(module_paths), sorted(data_paths), sorted(library_names))


@cache
def find_module_file(module_name: str) -> Path | None:
    """Return the source file of the package's module `module_name`, or None if it is no module."""
    path = PACKAGE_DIRECTORY.parent.joinpath(*module_name.split("."))
    candidates = (path / "__init__.py", path.with_suffix(".py"))
    return next((candidate for candidate in candidates if candidate in _get_summaries()), None)


@cache
def _get_summaries() -> dict[Path, SourceSummary]:
    """Return the summary of each of the package's modules, by path."""
    return summarize_package(PACKAGE_DIRECTORY, CACHE_PATHS)


@cache
def _find_direct_dependencies(module_path: Path) -> StepDependencies:
    """Return the modules, data files and libraries that the module at `module_path` names."""
    summary = _get_summaries()[module_path]
    package_name = ".".join(module_path.parent.relative_to(PACKAGE_DIRECTORY.parent).parts)
    imported_names = [resolve_name(name, package_name) for name in summary.imports]
    if summary.imports_siblings:
        imported_names += [f"{package_name}.{path.stem}" for path in module_path.parent.iterdir()]
    module_paths: list[Path] = []
    library_names = []
    for name in imported_names:
        top_level_name = name.partition(".")[0]
        if top_level_name == "r2flow":
            module_paths += _iter_executed_files(name)
        elif top_level_name not in sys.stdlib_module_names:
            library_names.append(top_level_name)
    data_paths = [
        path
        for data_name in summary.data_names
        for path in _list_files(module_path.with_name(data_name))
    ]
    return StepDependencies(module_paths, data_paths, library_names)


def _iter_executed_files(imported_name: str) -> Iterator[Path]:
    """Yield the hashed files that importing `imported_name` runs: its packages and its module."""
    parts = imported_name.split(".")
    if parts[:2] == ["r2flow", "pipeline"]:
        return
    for part_count in range(2, len(parts) + 1):
        path = find_module_file(".".join(parts[:part_count]))
        if path:
            yield path


def _list_files(path: Path) -> list[Path]:
    """Return `path` if it is a file, and the files under it if it is a directory."""
    return list(filter(Path.is_file, [path, *path.rglob("*")]))


@cache
def _get_version(library_name: str) -> str:
    """Return the versions of the distributions behind the import name `library_name`."""
    try:
        return " ".join(map(version, DISTRIBUTIONS.get(library_name, [library_name])))
    except PackageNotFoundError:  # a module that another distribution provides
        return ""
