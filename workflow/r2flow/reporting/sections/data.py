"""The report's sections on the missing values and on the rows and terms that were used."""

from dataclasses import dataclass

import pandas as pd

from r2flow.records.data_summary import DataSummary
from r2flow.reporting.family_text import get_family_title
from r2flow.reporting.note_text import format_note
from r2flow.reporting.page_content import (
    MAX_DISPLAYED_ROWS,
    Download,
    embed_study_tables,
    embed_table,
    to_table_rows,
)
from r2flow.reporting.summary_tables import TableRow, build_summary_tables
from r2flow.study.results import StudyResults

MAX_DISPLAYED_VARIANCE_SHARES = 20
MAX_DISPLAYED_COMPARISONS = 15  # of the dropped with the kept rows


@dataclass(frozen=True, kw_only=True)
class MissingValuesSection:
    """The imputation of the reference model's predictors."""

    row_count: int
    incomplete_row_count: int
    imputation_count: int | None  # None if no imputed column remains in the design
    patterns: list[TableRow]  # the most frequent, as in patterns.csv
    other_pattern_row_count: int
    pattern_downloads: list[Download]
    imputed_value_downloads: list[Download]
    variance_shares: list[TableRow]  # the rows of coefficients.csv with the largest `missing_share`
    variance_share_downloads: list[Download]


@dataclass(frozen=True, kw_only=True)
class DesignDescription:
    """The formula, rows and terms of the design that `models` share.

    The formula, the source and the counts of excluded rows are those of its `DataSummary`.
    """

    models: list[str]
    formula: str
    auxiliary_formulas: list[str]
    family_title: str
    link: str
    offsets: tuple[str, ...]
    event: str | None
    source_name: str
    row_filters: tuple[str, ...]
    read_count: int
    filtered_count: int
    duplicate_count: int
    dropped_count: int
    used_count: int
    term_labels: list[str]  # of the first `MAX_DISPLAYED_ROWS` terms
    omitted_term_count: int
    notes: list[str]
    missing_counts: list[TableRow]  # as in missing.csv; empty if no row was dropped
    missing_count_downloads: list[Download]
    comparisons: list[TableRow]  # the first rows of dropped_against_kept.csv
    comparison_downloads: list[Download]


@dataclass(frozen=True)
class DataSection:
    """The study's `designs`, the reference model's first."""

    designs: list[DesignDescription]


def build_missing_values_section(results: StudyResults) -> MissingValuesSection | None:
    """Describe the imputation for the reference model in `results`; None if it imputed nothing."""
    design = results.get_design(results.reference_model)
    summary = results.get_prepared_data(results.reference_model).summary
    imputation = summary.imputation
    if not imputation.counts_by_column:
        return None
    listed_row_count = sum(pattern.row_count for pattern in imputation.patterns)
    return MissingValuesSection(
        row_count=design.row_count,
        incomplete_row_count=imputation.row_count,
        imputation_count=design.predictor.missing_values.imputation_count
        if design.predictor.missing_values
        else None,
        patterns=build_summary_tables(summary)["patterns"],
        other_pattern_row_count=design.row_count - listed_row_count,
        pattern_downloads=_embed_summary_tables(summary, "patterns", "imputed"),
        imputed_value_downloads=_embed_summary_tables(summary, "imputed_values"),
        variance_shares=_list_largest_variance_shares(results),
        variance_share_downloads=embed_study_tables(results, "coefficients"),
    )


def _list_largest_variance_shares(results: StudyResults) -> list[TableRow]:
    """List the reference model's slopes in `results` whose variance owes most to missing values."""
    coefficients = results.tables["coefficients"]
    if "missing_share" not in coefficients:
        return []
    is_reference = coefficients["model"] == results.reference_model
    slopes = coefficients[is_reference & (coefficients["kind"] == "slope")]
    slopes = slopes.dropna(subset="missing_share")
    return to_table_rows(slopes.nlargest(MAX_DISPLAYED_VARIANCE_SHARES, "missing_share"))


def build_data_section(results: StudyResults) -> DataSection:
    """Describe each distinct design in `results`."""
    return DataSection(
        [_describe_design(results, models) for models in results.group_models_by_design()]
    )


def _describe_design(results: StudyResults, models: list[str]) -> DesignDescription:
    """Describe the design in `results` that `models` share."""
    design = results.get_design(models[0])
    summary = results.get_prepared_data(models[0]).summary
    summary_tables = build_summary_tables(summary)
    displayed_terms = design.predictor.terms[:MAX_DISPLAYED_ROWS]
    return DesignDescription(
        models=models,
        formula=summary.formula,
        auxiliary_formulas=results.study.get_data_options(models[0]).auxiliary_formulas,
        family_title=get_family_title(design.family.name),
        link=design.family.link.name,
        offsets=summary.offsets,
        event=summary.event,
        source_name=summary.source_name,
        row_filters=summary.row_filters,
        read_count=summary.rows.read_count,
        filtered_count=summary.rows.filtered_count,
        duplicate_count=summary.rows.duplicate_count,
        dropped_count=summary.rows.dropped_count,
        used_count=design.row_count,
        term_labels=[results.get_label(term.name) for term in displayed_terms],
        omitted_term_count=len(design.predictor.terms) - len(displayed_terms),
        notes=[format_note(note) for note in summary.notes],
        missing_counts=summary_tables["missing"],
        missing_count_downloads=_embed_summary_tables(summary, "missing"),
        comparisons=summary_tables["dropped_against_kept"][:MAX_DISPLAYED_COMPARISONS],
        comparison_downloads=_embed_summary_tables(summary, "dropped_against_kept"),
    )


def _embed_summary_tables(summary: DataSummary, *names: str) -> list[Download]:
    """Serialize the tables `names` of `summary` for download."""
    summary_tables = build_summary_tables(summary)
    return [embed_table(name, pd.DataFrame(summary_tables[name])) for name in names]
