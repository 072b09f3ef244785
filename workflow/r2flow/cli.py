"""The `r2flow` command."""

import argparse
import json
import os
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from r2flow import PROJECT, __version__
from r2flow.utils.errors import InputError, check_pipeline_platform

SNAKEFILE = '''\
"""Run `snakemake --cores 2` in this folder. The studies are in config.yaml."""

from r2flow import PROJECT


include: PROJECT / "Snakefile"


rule project:
    input:
        rules.all.input,
'''
CONFIG_TEMPLATE = """\
seed: 1
studies:
  - name: {name}
    data: {data}
    formula: {formula}
"""
PROFILE_PATTERN = "profiles/*/config.yaml"
CASE_STUDY_PATTERNS = ("config.yaml", "data/*.csv")
MAX_STUDY_NAME_LENGTH = 60  # the name becomes part of the path of each output


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command with `arguments`, which default to those of the command line."""
    options = _parse_arguments(arguments)
    if options.data:
        if not options.data.is_file():
            sys.exit(f"r2flow: there is no file {options.data}.")
        _check_formula(options.formula, options.data)
    files = build_project_files(options.directory, options.data, options.formula)
    _write_new_files(files, options.directory)
    config_path = options.directory / "config.yaml"
    print(f"Wrote {config_path}. Now run `snakemake --cores 2` in that directory.")
    try:
        check_pipeline_platform()
    except InputError as error:
        print(f"r2flow: {error}", file=sys.stderr)


def build_project_files(
    project_directory: Path, data_path: Path | None, formula: str | None
) -> dict[Path, bytes]:
    """Return the content of each file of a new project in `project_directory`, by path.

    The project has one study of `formula` on the table at `data_path`. If `data_path` is None,
    it has the case studies.
    """
    files = {Path("Snakefile"): SNAKEFILE.encode()}
    files |= _read_packaged_files(PROFILE_PATTERN)
    if data_path:
        files[Path("config.yaml")] = _render_config(project_directory, data_path, formula).encode()
    else:
        for pattern in CASE_STUDY_PATTERNS:
            files |= _read_packaged_files(pattern)
    return {project_directory / path: content for path, content in files.items()}


def _parse_arguments(arguments: Sequence[str] | None) -> argparse.Namespace:
    """Parse `arguments` into the options of `init`: `directory`, `data` and `formula`."""
    parser = argparse.ArgumentParser(
        prog="r2flow", description="Bayesian R², shrinkage priors and validated variable selection."
    )
    parser.add_argument("--version", action="version", version=f"r2flow {__version__}")
    subparsers = parser.add_subparsers(required=True)
    summary = "write a project directory, for your table or else for the case studies"
    init_parser = subparsers.add_parser("init", help=summary, description=summary)
    init_parser.add_argument("directory", type=Path, metavar="DIR")
    init_parser.add_argument(
        "--data", type=Path, metavar="FILE", help="text, xlsx, Parquet, Stata, SPSS or SAS"
    )
    init_parser.add_argument("--formula", help='such as "y ~ ." or "y ~ . - id"')
    options = parser.parse_args(arguments)
    if (options.data is None) != (options.formula is None):
        init_parser.error("--data and --formula must be given together")
    return options


def _check_formula(formula: str, data_path: Path) -> None:
    """Exit if `formula` is invalid, or names a column that the table at `data_path` lacks.

    An unreadable table gives only a warning, because a key in the config may make it readable.
    """
    # These modules import heavy libraries, which `r2flow --version` must not wait for.
    from r2flow.config.schema import ReadOptions
    from r2flow.formula.terms import Formula
    from r2flow.readers.table import open_table

    resolve_name: Callable[[str], str]
    try:
        resolve_name = open_table([data_path], ReadOptions()).resolve_name
    except InputError as error:
        print(f"r2flow: the formula's columns were not checked. {error}", file=sys.stderr)
        resolve_name = str  # accepts any name
    try:
        Formula.from_text(formula, resolve_name)
    except InputError as error:
        sys.exit(f"r2flow: nothing was written. {error}")


def _read_packaged_files(pattern: str) -> dict[Path, bytes]:
    """Return the content of each file in `PROJECT` that matches `pattern`, by relative path."""
    return {path.relative_to(PROJECT): path.read_bytes() for path in PROJECT.glob(pattern)}


def _render_config(project_directory: Path, data_path: Path, formula: str | None) -> str:
    """Return the config in `project_directory` for a study of `formula` on `data_path`."""
    study_name = re.sub(r"\W+", "_", data_path.stem).strip("_")[:MAX_STUDY_NAME_LENGTH] or "study"
    # The table is not copied, so that edits to it reach the next run.
    relative_path = os.path.relpath(data_path.resolve(), project_directory.resolve())
    return CONFIG_TEMPLATE.format(
        name=_quote_yaml(study_name), data=_quote_yaml(relative_path), formula=_quote_yaml(formula)
    )


def _quote_yaml(value: str | None) -> str:
    """Return `value` as a quoted YAML scalar, for which the JSON syntax is valid."""
    return json.dumps(value, ensure_ascii=False)


def _write_new_files(files: Mapping[Path, bytes], project_directory: Path) -> None:
    """Write `files` into `project_directory`, or exit without writing if one of them exists."""
    existing_paths = [str(path) for path in files if os.path.lexists(path)]
    if existing_paths:
        sys.exit(f"r2flow: nothing was written, because these exist: {', '.join(existing_paths)}")
    try:
        for path, content in files.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
    except OSError as error:
        sys.exit(f"r2flow: cannot write to {project_directory}: {error.strerror}.")
