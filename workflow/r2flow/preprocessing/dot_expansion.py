"""The expansion of `.` in a formula into predictors and grouping factors."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from r2flow.formula.syntax import Node, build_column_node
from r2flow.formula.terms import Formula
from r2flow.formula.values import Value
from r2flow.formula.variables import Variables
from r2flow.preprocessing.cluster_detection import (
    HIGH_CARDINALITY,
    RepeatedIdentifier,
    find_repeated_identifier,
)
from r2flow.readers.column_roles import find_exclusion_note
from r2flow.records.notes.columns import (
    ColumnNote,
    ExcludedColumn,
    ExcludedIdentifier,
    ExclusionReason,
    GroupedIdentifier,
    GroupedOuterColumn,
)
from r2flow.utils.arrays import Array
from r2flow.utils.limits import check_size

MAX_MISSING_SHARE = 0.5  # of a derived column

# The test for a stored column that is a function of the outcome.
MAX_LEAKAGE_TEST_ROWS = 2000
MIN_LEAKAGE_TEST_ROWS = 20  # on fewer, a predictor may follow the outcome exactly by chance
MIN_ROWS_PER_LEVEL = 5  # of a relabelled outcome, since any two columns of unique values match
MIN_OUTCOME_VALUES = 5  # of a transformed outcome
OUTCOME_TRANSFORMS = (np.log, np.log1p, np.sqrt)
MAX_UNEXPLAINED_SHARE = 1e-4  # of the variance after a transformation, which allows for rounding
MIN_IMPROVEMENT_RATIO = 100  # by which the transformation must reduce the unexplained share
EXACT_FIT_TOLERANCE = 1e-9  # an exactly linear relation is left to the family's check of the design


class DotExpansion(NamedTuple):
    """The meaning of `.` in one formula.

    Attributes
    ----------
    columns
        The columns that become predictors.
    group_keys
        The columns that define each grouping factor which is formed from identifiers.
    notes
        A note for each column that is excluded or becomes a grouping factor.
    """

    columns: list[str]
    group_keys: list[list[str]]
    notes: list[ColumnNote]


def expand_dot(
    formula: Formula,
    variables: Variables,
    is_used: Array,
    cluster_columns: Sequence[str],
    duplicate_indices: Sequence[int],
) -> DotExpansion:
    """Classify each column of `variables` that `.` in `formula` can stand for.

    `is_used` is the mask of the rows to examine. `cluster_columns` are the columns under
    `leave_out`, and `duplicate_indices` are the table's rows that are excluded as duplicates.
    """
    successes_or_response = formula.response.args[0] if formula.trials else formula.response
    outcome_columns = set(variables.list_source_columns(successes_or_response.column_names))
    written_factors = {factor for term in formula.expand_terms([]) for factor in term}
    candidates = _list_candidate_columns(formula, variables, written_factors)
    check_size(0, len(candidates), "The formula")

    outcome = variables.evaluate(formula.response)
    leakage_test_rows = np.flatnonzero(is_used)[:: 1 + is_used.sum() // MAX_LEAKAGE_TEST_ROWS]
    is_used_by_row_number = pd.Series(is_used, index=variables.table.row_numbers)
    expansion = DotExpansion(columns=[], group_keys=[], notes=[])
    for name in candidates:
        note: ColumnNote | None
        if build_column_node(name) in written_factors:
            note = None
        elif name in variables.derived_expressions:
            note = _describe_derived_exclusion(variables, name, is_used, outcome_columns)
        elif identifier := find_repeated_identifier(variables, name, is_used, formula.response):
            note = _describe_identifier(identifier)
            if identifier.level_count:
                expansion.group_keys.append(identifier.keys)
        elif name in cluster_columns:
            note = ExcludedColumn(column=name, reason=ExclusionReason.VALIDATION_CLUSTER)
        else:
            note = find_exclusion_note(
                variables.table, name, is_used_by_row_number, duplicate_indices
            )
            if note is None and _is_recoded_outcome(variables(name), outcome, leakage_test_rows):
                note = ExcludedColumn(column=name, reason=ExclusionReason.DERIVED_FROM_OUTCOME)
        if note is None:
            expansion.columns.append(name)
        else:
            expansion.notes.append(note)
    _convert_outer_columns_to_groups(expansion, variables, is_used)
    return expansion


def _list_candidate_columns(
    formula: Formula, variables: Variables, written_factors: set[Node]
) -> list[str]:
    """Return the columns of `variables` that `formula` neither subtracts nor gives another role.

    The other roles are the outcome and its sources, offsets, grouping factors, and the smooths
    among `written_factors`.
    """
    excluded = set(variables.list_source_columns(formula.response.column_names))
    excluded |= {name for offset in formula.offsets for name in offset.column_names}
    excluded |= {key.value for group_term in formula.groups for key in group_term.keys}
    excluded |= {
        name for factor in written_factors if factor.is_smooth for name in factor.column_names
    }
    # A column is subtracted if it occurs in no term when `.` stands for that column alone.
    for name in set(formula.predictors.column_names) - excluded:
        if not any(build_column_node(name) in term for term in formula.expand_terms([name])):
            excluded.add(name)
    return [name for name in dict.fromkeys(variables.column_names) if name not in excluded]


def _describe_derived_exclusion(
    variables: Variables, name: str, is_used: Array, outcome_columns: set[str]
) -> ExcludedColumn | None:
    """Return a note if `.` excludes the derived column `name` of `variables`.

    It does if the column depends on `outcome_columns`, or is mostly missing in the rows `is_used`.
    """
    if outcome_columns.intersection(variables.list_source_columns([name])):
        return ExcludedColumn(column=name, reason=ExclusionReason.DERIVED_FROM_OUTCOME)
    if variables(name).is_missing[is_used].mean() > MAX_MISSING_SHARE:
        return ExcludedColumn(column=name, reason=ExclusionReason.DERIVED_MOSTLY_MISSING)
    return None


def _describe_identifier(identifier: RepeatedIdentifier) -> ExcludedIdentifier | GroupedIdentifier:
    """Return the note that says whether `.` excludes `identifier` or groups the rows by it."""
    *outer_keys, name = identifier.keys
    if not identifier.level_count:
        return ExcludedIdentifier(column=name, outer_columns=tuple(outer_keys))
    return GroupedIdentifier(
        column=name, outer_columns=tuple(outer_keys), level_count=identifier.level_count
    )


def _convert_outer_columns_to_groups(
    expansion: DotExpansion, variables: Variables, is_used: Array
) -> None:
    """Turn each outer column of an identifier into a grouping factor if it has many levels.

    Households, for example, are too many for a categorical predictor. The levels are counted in
    the rows `is_used` of `variables`, and `expansion` is modified in place.
    """
    outer_columns = dict.fromkeys(name for keys in expansion.group_keys for name in keys[:-1])
    for name in outer_columns:
        if name not in expansion.columns:
            continue
        if variables.table.get_comparable_values(name)[is_used].nunique() >= HIGH_CARDINALITY:
            expansion.columns.remove(name)
            expansion.group_keys.insert(0, [name])
            expansion.notes.append(GroupedOuterColumn(column=name))


def _is_recoded_outcome(column: Value, outcome: Value, row_indices: Array) -> bool:
    """Return whether `column` is a relabelling or a common nonlinear transformation of `outcome`.

    Only the rows at `row_indices` are compared.
    """
    row_indices = row_indices[~column.is_missing[row_indices]]
    if len(row_indices) < MIN_LEAKAGE_TEST_ROWS:
        return False
    x = column.data[row_indices]
    y = outcome.data[row_indices]
    column_codes, column_levels = pd.factorize(x)
    outcome_codes, outcome_levels = pd.factorize(y)
    if len(outcome_levels) == 2 or column.is_category or outcome.is_category:
        has_repeated_levels = 1 < len(column_levels) <= len(row_indices) / MIN_ROWS_PER_LEVEL
        return has_repeated_levels and np.array_equal(column_codes, outcome_codes)
    if len(outcome_levels) < MIN_OUTCOME_VALUES:
        return False

    with np.errstate(all="ignore"):
        linear_share = _compute_unexplained_share(x, y)
        transformed_shares = [
            _compute_unexplained_share(transform(source), target)
            for transform in OUTCOME_TRANSFORMS
            for source, target in ((x, y), (y, x))
        ]
        transformed_share = np.fmin.reduce(transformed_shares)
    threshold = min(MAX_UNEXPLAINED_SHARE, linear_share / MIN_IMPROVEMENT_RATIO)
    return bool(transformed_share < threshold and linear_share > EXACT_FIT_TOLERANCE)


def _compute_unexplained_share(x: Array, y: Array) -> float:
    """Compute 1 − r², where r is the correlation of the vectors `x` and `y`."""
    x = x - x.mean()
    y = y - y.mean()
    return 1 - (x @ y) ** 2 / (x @ x) / (y @ y)
