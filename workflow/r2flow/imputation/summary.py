"""The summary of a table's missing values and their imputations, for the report."""

from collections.abc import Mapping

import pandas as pd

from r2flow.imputation.multiple_imputation import IncompleteTable
from r2flow.records.data_summary import ImputationSummary, ImputedValueComparison, MissingPattern

QUANTILE_PROBABILITIES = (0.05, 0.25, 0.5, 0.75, 0.95)
MAX_REPORTED_PATTERNS = 12
MAX_REPORTED_LEVELS = 6  # of each categorical column


def summarize_imputation(
    table: IncompleteTable, imputed_values: Mapping[str, pd.Series]
) -> ImputationSummary:
    """Summarise the missing values of `table`, and the `imputed_values` of each of its columns."""
    missing_counts = table.is_missing.sum().sort_values(ascending=False, kind="stable")
    names = missing_counts.index
    pattern_counts = table.is_missing[names].value_counts(sort=True)
    patterns = [
        MissingPattern(columns=tuple(names[list(is_missing)]), row_count=int(row_count))
        for is_missing, row_count in pattern_counts[:MAX_REPORTED_PATTERNS].items()
    ]

    comparisons = []
    for name in names:
        observed = table.frame[name][~table.is_missing[name]]
        if observed.dtype == "category" or observed.nunique() <= 2:
            comparisons += _compare_level_shares(name, observed, imputed_values[name])
        else:
            comparisons += _compare_quantiles(name, observed, imputed_values[name])

    return ImputationSummary(
        row_count=int(table.is_missing.any(axis=1).sum()),
        counts_by_column={name: int(count) for name, count in missing_counts.items()},
        patterns=tuple(patterns),
        comparisons=tuple(comparisons),
    )


def _compare_level_shares(
    name: str, observed: pd.Series, imputed: pd.Series
) -> list[ImputedValueComparison]:
    """Compare the `observed` and `imputed` shares of the most frequent levels of column `name`."""
    observed_shares = observed.value_counts(normalize=True)[:MAX_REPORTED_LEVELS]
    return [
        ImputedValueComparison(
            column=name,
            measure="share",
            label=level if isinstance(level, str) else f"{level:g}",
            observed=float(share),
            imputed=float((imputed == level).mean()),
        )
        for level, share in observed_shares.items()
    ]


def _compare_quantiles(
    name: str, observed: pd.Series, imputed: pd.Series
) -> list[ImputedValueComparison]:
    """Compare the quantiles of the `observed` and the `imputed` values of the column `name`."""
    return [
        ImputedValueComparison(
            column=name,
            measure="quantile",
            label=f"{probability:.0%}",
            observed=float(observed.quantile(probability)),
            imputed=float(imputed.quantile(probability)),
        )
        for probability in QUANTILE_PROBABILITIES
    ]
