"""The failed checks of a study, as alerts before its findings and as prefixes to them."""

from collections.abc import Iterable

from r2flow.records.checks import Check, Scope
from r2flow.reporting.formatting import join_words
from r2flow.study.results import StudyResults

MAX_ALERTS = 8  # so that the findings still start on the first screen


def list_alerts(results: StudyResults) -> list[str]:
    """List the text of each distinct failure in `results`, and its models unless all have it."""
    alerts = []
    for finding, rows in results.tables["failed_checks"].groupby("finding", sort=False):
        alert = str(finding)
        if len(rows) < len(results.priors):
            alert += f" (Under {join_words(rows['model'])}.)"
        alerts.append(alert)
    omitted_count = len(alerts) - MAX_ALERTS
    if omitted_count > 0:
        alerts[MAX_ALERTS:] = [f"And {omitted_count} more, which the report lists under Checks."]
    return alerts


def list_failed_checks(results: StudyResults, models: Iterable[str]) -> list[str]:
    """List the failed checks in `results` that put all estimates of any of `models` in doubt."""
    failures = results.tables["failed_checks"]
    is_relevant = failures["model"].isin(list(models)) & (failures["scope"] == Scope.MODEL)
    return list(failures.loc[is_relevant, "check"].unique())


def is_inestimable(results: StudyResults, model: str) -> bool:
    """Return whether the outcome of `model` in `results` has too few events for any estimate."""
    return Check.TOO_FEW_EVENTS in list_failed_checks(results, [model])


def prefix_failed_checks(results: StudyResults, models: Iterable[str], paragraph: str) -> str:
    """Prefix `paragraph` with any checks that one of `models` in `results` has failed."""
    checks = list_failed_checks(results, models)
    return f"In doubt ({', '.join(checks)}): {paragraph}" if checks else paragraph
