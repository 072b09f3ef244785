"""The lines that end a run: warnings, the paths of the reports, and the causes of failures."""

import csv
from collections.abc import Iterator, Mapping
from pathlib import Path

from r2flow.pipeline.job import JobName
from r2flow.pipeline.plan import Plan
from r2flow.pipeline.staleness import InputSnapshot
from r2flow.storage import paths

MAX_WARNINGS_PER_STUDY = 6


def summarize_run(
    plan: Plan, snapshot: InputSnapshot, failure_causes: Mapping[JobName, str], has_index: bool
) -> list[str]:
    """Return the summary of a run of `plan`, which names only results current in `snapshot`.

    `failure_causes` has the message of each failed job. Each distinct message is given once, at
    the end. `has_index` is whether the index page describes this run.
    """
    jobs = snapshot.jobs
    finished_studies = [
        study_name
        for study_name in plan.studies
        if snapshot.is_current(jobs[JobName("report", study_name)])
    ]
    lines: list[str] = []
    for study_name in finished_studies:
        lines += _iter_warning_lines(study_name)
    if plan.published_studies and snapshot.is_current(jobs[JobName("reproduction")]):
        lines += _iter_reproduction_lines()
    for study_name in finished_studies:
        lines.append(f"Report: {paths.get_report_path(study_name).absolute()}")
    if has_index and len(plan.studies) > 1:
        lines.append(f"All studies: {paths.INDEX_PATH.absolute()}")
    labels_by_cause: dict[str, str] = {}
    for job_name, cause in failure_causes.items():
        labels_by_cause.setdefault(cause, jobs[job_name].label)
    lines += [f"r2flow: {label}: {cause}" for cause, label in labels_by_cause.items()]
    return lines


def _iter_warning_lines(study_name: str) -> Iterator[str]:
    """Yield a line for each distinct failed check of the study `study_name`, up to the limit."""
    rows = _read_rows(paths.get_table_path(study_name, "failed_checks"))
    findings = list(dict.fromkeys(row["finding"] for row in rows))
    for finding in findings[:MAX_WARNINGS_PER_STUDY]:
        yield f"Warning: {study_name}: {finding}"
    omitted_count = len(findings) - MAX_WARNINGS_PER_STUDY
    if omitted_count > 0:
        yield f"Warning: {study_name}: the report has {omitted_count} more."


def _iter_reproduction_lines() -> Iterator[str]:
    """Yield the number of published values that were reproduced, and a line for each other one."""
    rows = _read_rows(paths.REPRODUCTION_PATH)
    missed_rows = [row for row in rows if row["ok"] != "True"]
    yield f"Reproduced {len(rows) - len(missed_rows)} of {len(rows)} published values."
    for row in missed_rows:
        yield (
            f"  Missed: {row['study']} {row['model']} {row['quantity']} is {row['reproduced']}, "
            f"not {row['published']}. {row['note']}"
        )


def _read_rows(path: Path) -> list[dict[str, str]]:
    """Read the rows of the CSV file at `path`, as text by column name."""
    return list(csv.DictReader(path.read_text("utf-8-sig").splitlines()))
