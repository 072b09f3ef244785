"""The sentences for failed checks, and the `warning` column of the output tables."""

from collections.abc import Iterable, Mapping, Sequence
from typing import assert_never

import pandas as pd

from r2flow.records import checks
from r2flow.records.checks import Check, CheckFailure, EventKind
from r2flow.records.convergence import MAX_R_HAT
from r2flow.reporting.family_text import get_family_title
from r2flow.reporting.note_text import format_note

MAX_LISTED_ITEMS = 5  # terms or causes that one sentence names
WARNING_SEPARATOR = "; "
# What each check looks for, in the order in which a report lists the checks that passed.
CHECK_SUBJECTS = {
    Check.NOT_CONVERGED: "the sampler's convergence",
    Check.TOO_FEW_EVENTS: "too few events",
    Check.SEPARATION: "separation",
    Check.OVERDISPERSION: "overdispersion",
    Check.SKEWED_RESIDUALS: "skewed or heavy-tailed residuals",
    Check.MISCALIBRATION: "the predictive distribution (LOO-PIT)",
    Check.EXTREME_PREDICTIONS: "extreme predictions",
    Check.OUTLIERS: "outlying values",
    Check.DUPLICATE_ROWS: "duplicate rows",
    Check.MANY_ROWS_DROPPED: "the share of missing values",
    Check.IGNORED_CLUSTERS: "clusters in whole-number columns",
}


def format_warning(failures: Iterable[CheckFailure]) -> str:
    """Return the `warning` cell for `failures`: each check once, or nothing if there is none."""
    return WARNING_SEPARATOR.join(dict.fromkeys(map(_format_warning_item, failures)))


def tabulate_failures(failures_by_model: Mapping[str, Sequence[CheckFailure]]) -> pd.DataFrame:
    """Build failed_checks.csv, with one row for each failure in `failures_by_model`."""
    rows = [
        (model, failure.check.value, format_failure(failure), failure.scope.value)
        for model, failures in failures_by_model.items()
        for failure in failures
    ]
    return pd.DataFrame(rows, columns=["model", "check", "finding", "scope"])


def format_failure(failure: CheckFailure) -> str:
    """Return the sentences that say what `failure` found, and what the user can do about it."""
    match failure:
        case checks.NotConverged():
            return (
                f"The sampler did not converge in {failure.attempt_count} attempts, so its numbers "
                f"are unreliable: {'; '.join(_list_convergence_problems(failure))}."
            )
        case checks.RefitNotConverged():
            return (
                "A refit for cross-validation did not converge, so LOO-R², elpd and the selection "
                f"are unreliable: {_list_convergence_problems(failure)[0]}."
            )
        case checks.TooFewEvents():
            return f"Nothing can be estimated: {_format_event_count(failure)}."
        case checks.CompleteSeparation():
            return (
                f"The outcome is separated perfectly by {_format_terms(failure.terms)}, so the "
                "prior decides how large the effects are. No coefficient or ratio is estimable."
            )
        case checks.PartialSeparation():
            return _format_partial_separation(failure)
        case checks.OutlierFound() | checks.IgnoredCluster():
            return format_note(failure.note)
        case checks.MostlyImputed():
            return (
                f"'{failure.column}' is missing in {failure.share:.0%} of the rows, so its effect "
                "rests more on the imputation's assumptions than on data."
            )
        case (
            checks.Overdispersion()
            | checks.SkewedResiduals()
            | checks.HeavyTails()
            | checks.Miscalibration()
        ):
            return _format_misfit(failure) + _format_family_advice(failure.alternative)
        case checks.ExtremePredictions():
            return (
                f"The {failure.row_count} worst predictions are so far off that they alone make "
                "LOO-R² negative. If a predictor has a long tail, use its log or square root."
            )
        case checks.DuplicateRows():
            return _format_duplicate_rows(failure)
        case checks.ManyRowsDropped():
            return (
                f"{failure.row_count:,} rows ({failure.share:.0%}) were dropped for missing "
                f"values, most often in {failure.column}. The results hold only for the complete "
                "rows."
            )
        case checks.StoredFailure():
            return failure.text
        case _:
            assert_never(failure)


def _format_warning_item(failure: CheckFailure) -> str:
    """Return the name of the check of `failure`; for convergence, with its diagnostics."""
    if isinstance(failure, checks.NotConverged):
        return f"{failure.check}: {'; '.join(_list_convergence_problems(failure))}"
    if isinstance(failure, checks.StoredFailure):
        return failure.warning
    return failure.check.value


def _list_convergence_problems(record: checks.ConvergenceRecord) -> list[str]:
    """List each diagnostic of `record` that is outside its limit. NaN is outside."""
    problems = []
    if record.divergences:
        problems.append(f"{record.divergences} divergent transitions")
    if not record.max_r_hat <= MAX_R_HAT:
        problems.append(f"R-hat {record.max_r_hat:.3f} is above {MAX_R_HAT}")
    if not record.min_ess_bulk >= record.required_ess:
        problems.append(f"ESS {record.min_ess_bulk:.0f} is below {record.required_ess:.0f}")
    return problems


def _format_event_count(failure: checks.TooFewEvents) -> str:
    """Return a clause that says how few events the outcome of `failure` has."""
    rarer_outcome = (
        f"the rarer outcome occurs in only {failure.event_count} of {failure.observation_count:,}"
    )
    match failure.event_kind:
        case EventKind.RARER_OUTCOME_ROWS:
            return f"{rarer_outcome} rows"
        case EventKind.RARER_OUTCOME_TRIALS:
            return f"{rarer_outcome} trials"
        case EventKind.TOTAL_COUNT:
            return f"the counts add up to only {failure.event_count}"
        case EventKind.NON_MODAL_ROWS:
            return f"all but {failure.event_count} rows have the same rating"


def _format_misfit(failure: checks.FamilyFailure | checks.Miscalibration) -> str:
    """Return the sentences that say how the outcome departs from the family of `failure`."""
    title = get_family_title(failure.family)
    consequence = f"for a {title} model, so its intervals for new rows are unreliable."
    match failure:
        case checks.Overdispersion(has_trials=True):
            return (
                f"The proportions vary {failure.dispersion:.1f} times as much as independent "
                "trials allow, so the intervals are too narrow."
            )
        case checks.Overdispersion():
            return (
                f"The counts are overdispersed: they vary {failure.dispersion:.1f} times as much "
                f"as a {title} model allows. Its intervals are too narrow, and its elpd and "
                "selection are unreliable."
            )
        case checks.SkewedResiduals():
            return f"The residuals are too skewed (skewness {failure.skewness:.1f}) {consequence}"
        case checks.HeavyTails():
            return (
                "The residuals' tails are too heavy "
                f"(excess kurtosis {failure.excess_kurtosis:.1f}) {consequence}"
            )
        case checks.Miscalibration():
            return (
                f"A {title} model does not describe how {failure.response} scatters around its "
                "predictions. Intervals and comparisons are unreliable; see the figures under "
                "Checks."
            )


def _format_family_advice(alternative: str | None) -> str:
    """Return a sentence, after a space, that recommends the family `alternative`, if any."""
    if alternative is None:
        return ""
    return f" Try the {alternative} family: add the line `family: {alternative}`."


def _format_duplicate_rows(failure: checks.DuplicateRows) -> str:
    """Return the sentences that count the duplicate rows of `failure` and say how they are used."""
    row_count = failure.duplicate_count + failure.distinct_count
    if failure.is_excluded:
        return (
            f"Duplicates were excluded ({failure.duplicate_count:,} of {row_count:,} rows), and "
            "each distinct row is fitted once. A model of this outcome has enough columns to fit "
            "every distinct row exactly, so duplicates would force its σ to 0. Check why the table "
            "has them."
        )
    return (
        f"{failure.duplicate_count:,} of the {row_count:,} rows are copies of the other "
        f"{failure.distinct_count:,}, so all intervals are too narrow. Cross-validation leaves a "
        "row's copies out with it. Delete them unless they are separate observations."
    )


def _format_partial_separation(failure: checks.PartialSeparation) -> str:
    """Return the sentences that name the separated rows of `failure`, by level where possible."""
    causes = []
    for cause in failure.causes:
        if isinstance(cause, checks.SeparatedCell):
            conditions = " and ".join(cause.conditions)
            outcome = _format_constant_outcome(cause)
            causes.append(f"{failure.response} {outcome} in the rows with {conditions}")
        else:
            causes.append(
                f"{failure.response} is separated by {_format_terms(cause.terms)} in "
                f"{cause.row_count:,} of the {failure.row_count:,} rows"
            )
    return (
        f"Separation: {_join_truncated(causes, '; ')}. Only the prior bounds the coefficients and "
        "ratios that depend on those rows, so they are not estimable; the others are. A level "
        "like that can be merged with another or, if it is the baseline, put later in `levels`."
    )


def _format_constant_outcome(cell: checks.SeparatedCell) -> str:
    """Return a predicate that gives the one outcome of `cell` under the user's name for it."""
    if cell.level is None:
        return f"is always {cell.value:g}"
    if cell.is_event and not cell.value:
        return f"is never “{cell.level}”"
    return f"is always “{cell.level}”"


def _format_terms(terms: Iterable[str]) -> str:
    """Join the quoted names of `terms`."""
    return _join_truncated([f"'{name}'" for name in terms], ", ")


def _join_truncated(items: list[str], separator: str) -> str:
    """Join the first `MAX_LISTED_ITEMS` of `items` with `separator`, and count the others."""
    if len(items) > MAX_LISTED_ITEMS:
        items = [*items[:MAX_LISTED_ITEMS], f"and {len(items) - MAX_LISTED_ITEMS:,} more"]
    return separator.join(items)
