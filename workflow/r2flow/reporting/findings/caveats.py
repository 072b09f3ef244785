"""The answer to "What should you not trust?"."""

from collections.abc import Iterator

import pandas as pd

from r2flow.evaluation.checks import list_applied_checks
from r2flow.records.data_summary import DataSummary
from r2flow.records.methods import LooMethod
from r2flow.reporting.check_text import CHECK_SUBJECTS
from r2flow.reporting.formatting import format_count, join_words
from r2flow.reporting.note_text import format_note
from r2flow.study.results import StudyResults

MAX_LISTED_NOTES = 8  # for each design; the report's section on the data lists all
# Dropped rows are said to differ from the kept ones if a standardized difference exceeds both this
# value and this many standard errors.
MIN_STANDARDIZED_DIFFERENCE = 0.3
MIN_STANDARD_ERRORS = 3


def describe_caveats(results: StudyResults) -> Iterator[str]:
    """Yield the limitations of the checks, the cross-validation and the data in `results`."""
    diagnostics = results.tables["diagnostics"].set_index("model")
    if results.tables["failed_checks"].empty:
        yield _format_passed_checks(results, diagnostics)
    yield from _describe_refits(diagnostics)
    for models in results.group_models_by_design():
        summary = results.get_prepared_data(models[0]).summary
        if summary.rows.dropped_count:
            yield _format_dropped_rows(results, summary)
        if summary.imputation.counts_by_column:
            yield _format_imputation(results, summary)
        for note in summary.notes[:MAX_LISTED_NOTES]:
            yield format_note(note)
    yield "These are associations, not effects of causes. A term that is left out may still matter."


def _format_passed_checks(results: StudyResults, diagnostics: pd.DataFrame) -> str:
    """List the checks that ran on any model in `diagnostics` (diagnostics.csv, by model)."""
    subjects = []
    for model, row in diagnostics.to_dict("index").items():
        prepared = results.get_prepared_data(str(model))
        checks = list_applied_checks(prepared.design, prepared.summary, row)
        subjects += [CHECK_SUBJECTS[check] for check in checks]
    return (
        f"These checks found no fault: {join_words(dict.fromkeys(subjects))}. Other assumptions, "
        "such as linearity, were not checked."
    )


def _describe_refits(diagnostics: pd.DataFrame) -> Iterator[str]:
    """Name the models in `diagnostics` (diagnostics.csv, by model) whose LOO needed refits."""
    k_fold_models = _list_models_by_method(diagnostics, "loo_method", LooMethod.K_FOLD)
    if k_fold_models:
        yield (
            f"Many rows sway the fit under {join_words(k_fold_models)}, so it was refitted ten "
            "times, each without a tenth of the rows, in place of leaving out one at a time. That "
            "is a little pessimistic."
        )
    refitted_models = _list_models_by_method(diagnostics, "loo_method", LooMethod.PSIS_WITH_REFITS)
    if refitted_models:
        yield (
            f"A few rows sway the fit under {join_words(refitted_models)}, so it was refitted "
            "without them. Check them for errors (the fit's file marks them by a high Pareto k)."
        )
    grouped_models = _list_models_by_method(diagnostics, "group_loo_method", LooMethod.K_FOLD)
    if grouped_models:
        yield (
            f"Many groups sway the fit under {join_words(grouped_models)}, so it was refitted "
            "without several of them at a time. That is a little pessimistic."
        )


def _list_models_by_method(diagnostics: pd.DataFrame, column: str, method: LooMethod) -> list[str]:
    """List the models with `method` in the `column` of `diagnostics`, which may be absent."""
    if column not in diagnostics:
        return []
    return list(diagnostics.index[diagnostics[column] == method.value])


def _format_dropped_rows(results: StudyResults, summary: DataSummary) -> str:
    """Count the dropped rows of `summary`, and name any column in which they differ."""
    dropped_count = summary.rows.dropped_count
    text = (
        f"The results may not hold for the {format_count(dropped_count, 'row')} dropped for "
        "missing values."
    )
    if summary.dropped_row_comparisons:
        largest = summary.dropped_row_comparisons[0]
        threshold = max(MIN_STANDARDIZED_DIFFERENCE, MIN_STANDARD_ERRORS / dropped_count**0.5)
        if abs(largest.standardized_difference) > threshold:
            text += f" They differ from the rows kept, most in {results.get_label(largest.column)}."
    return text


def _format_imputation(results: StudyResults, summary: DataSummary) -> str:
    """Count the rows of `summary` with imputed values, and state the imputation's assumption."""
    imputation = summary.imputation
    most_imputed_column = next(iter(imputation.counts_by_column))
    return (
        f"Missing values in {format_count(imputation.row_count, 'row')} were imputed, most in "
        f"{results.get_label(most_imputed_column)}. That assumes they are missing at random: given "
        "a row's other values and its outcome, the missing value itself has no bearing on its "
        "being missing. No check can confirm that."
    )
