"""The detection of duplicated rows, as opposed to distinct observations that happen to agree."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from r2flow.readers.column_roles import is_row_identifier
from r2flow.readers.table import Table
from r2flow.utils.arrays import Array

# A row pattern is suspicious if it recurs this many times as often as independent columns predict,
# and if a Poisson test is significant at this level after a Bonferroni correction.
MIN_EXCESS_RATIO = 5
SIGNIFICANCE_LEVEL = 0.01
# Pairs of rows that agree in the other columns may differ in the outcome at most this often,
# relative to random pairs.
MAX_DISCORDANCE_RATIO = 0.1


class _RowPatterns(NamedTuple):
    """The rows' combinations of values in a set of columns.

    Attributes
    ----------
    codes
        The code of each row's combination, `(row_count,)`.
    expected_matches
        For each row, the expected number of other rows with its combination if the columns were
        independent, `(row_count,)`.
    max_level_count
        The largest number of distinct values in any one of the columns.
    """

    codes: Array
    expected_matches: Array
    max_level_count: int


def find_duplicate_rows(
    table: Table, is_used: Array, outcome_codes: Array, outcome_columns: Collection[str]
) -> Array | None:
    """Return for each used row the index of its first occurrence, or None without duplicates.

    Duplicates agree in all columns but identifiers, far more often than the columns' marginal
    frequencies predict. The rows of one cluster do that too, but their outcomes differ.

    Parameters
    ----------
    table
        The table, all of whose columns are compared.
    is_used
        The mask of the rows to compare. The result indexes these rows.
    outcome_codes
        A code for the outcome's value in each used row.
    outcome_columns
        The columns from which the outcome is computed.
    """
    row_count = len(outcome_codes)
    covariates = _encode_covariate_patterns(table, is_used, set(outcome_columns))
    if covariates is None:
        return None
    outcome_codes, outcome_levels = pd.factorize(outcome_codes)
    outcome_counts = np.bincount(outcome_codes)
    _, first_rows, pattern_codes, pattern_counts = np.unique(
        covariates.codes * len(outcome_levels) + outcome_codes,
        return_index=True,
        return_inverse=True,
        return_counts=True,
    )
    expected_matches = covariates.expected_matches * outcome_counts[outcome_codes] / row_count
    suspicious_count = _count_suspicious_patterns(pattern_counts, expected_matches[first_rows])
    if not suspicious_count:
        return None

    # Among coarse columns, which may be correlated, a few frequent patterns are no evidence.
    max_level_count = max(covariates.max_level_count, len(outcome_levels))
    if 2 * max(max_level_count, suspicious_count) < len(pattern_counts):
        return None

    matching_pair_count = _count_pairs(np.bincount(covariates.codes))
    discordant_pair_count = matching_pair_count - _count_pairs(pattern_counts)
    chance_discordance = 1 - _count_pairs(outcome_counts) / _count_pairs(np.array([row_count]))
    if discordant_pair_count >= MAX_DISCORDANCE_RATIO * chance_discordance * matching_pair_count:
        return None
    return first_rows[pattern_codes]


def _encode_covariate_patterns(
    table: Table, is_used: Array, outcome_columns: set[str]
) -> _RowPatterns | None:
    """Encode the rows `is_used` of `table` by all columns but identifiers and `outcome_columns`.

    Return None as soon as all rows are distinct.
    """
    row_count = int(is_used.sum())
    pattern_codes = np.zeros(row_count, int)
    expected_matches = np.full(row_count, row_count - 1.0)
    max_level_count = 0
    for name in dict.fromkeys(table.column_names):
        if name in outcome_columns:
            continue
        values = table.get_comparable_values(name)[is_used]
        codes, levels = pd.factorize(values, use_na_sentinel=False)
        if len(levels) == row_count and is_row_identifier(table, name):
            continue
        pattern_codes, _ = pd.factorize(pattern_codes * len(levels) + codes)
        if pattern_codes.max() == row_count - 1:
            return None
        expected_matches = expected_matches * np.bincount(codes)[codes] / row_count
        max_level_count = max(max_level_count, len(levels))
    return _RowPatterns(pattern_codes, expected_matches, max_level_count)


def _count_suspicious_patterns(pattern_counts: Array, expected_matches: Array) -> int:
    """Count the patterns that recur far more often than their `expected_matches`.

    `pattern_counts` has each pattern's number of rows.
    """
    match_counts = pattern_counts - 1
    p_values = special.pdtrc(np.maximum(match_counts - 1, 0), expected_matches)
    is_excessive = match_counts > MIN_EXCESS_RATIO * expected_matches
    is_significant = p_values < SIGNIFICANCE_LEVEL / len(pattern_counts)
    return int(np.count_nonzero(is_excessive & is_significant))


def _count_pairs(group_sizes: Array) -> float:
    """Count the unordered pairs of rows within groups of the sizes `group_sizes`."""
    return float(group_sizes @ (group_sizes - 1.0) / 2)
