"""The tables of a `DataSummary` that a study's page shows and offers for download."""

from collections.abc import Mapping
from typing import Any

from r2flow.records.data_summary import DataSummary

type TableRow = dict[str, Any]  # by column; None stands for a missing value


def build_summary_tables(summary: DataSummary) -> dict[str, list[TableRow]]:
    """Return the rows of each table of `summary`, by the stem of its CSV file."""
    return {
        "missing": _tabulate_counts(summary.rows.missing_counts),
        "dropped_against_kept": [
            {
                "column": comparison.column,
                "measure": "mean" if comparison.level is None else f"share '{comparison.level}'",
                "kept": comparison.kept_mean,
                "dropped": comparison.dropped_mean,
                "difference": comparison.standardized_difference,
            }
            for comparison in summary.dropped_row_comparisons
        ],
        "imputed": _tabulate_counts(summary.imputation.counts_by_column),
        "patterns": [
            {"missing": ", ".join(pattern.columns), "rows": pattern.row_count}
            for pattern in summary.imputation.patterns
        ],
        "imputed_values": [
            {
                "column": comparison.column,
                "measure": comparison.measure,
                "of": comparison.label,
                "observed": comparison.observed,
                "imputed": comparison.imputed,
            }
            for comparison in summary.imputation.comparisons
        ],
    }


def _tabulate_counts(counts_by_column: Mapping[str, int]) -> list[TableRow]:
    """Return a table row for each column in `counts_by_column`, with its number of data rows."""
    return [{"column": column, "rows": count} for column, count in counts_by_column.items()]
