"""The selection of the rows that a model is fitted to, and of the terms that vary in them."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from r2flow.formula.syntax import Node
from r2flow.formula.terms import FactorProduct
from r2flow.formula.values import Value
from r2flow.formula.variables import Variables
from r2flow.records.data_summary import RowSummary
from r2flow.utils.arrays import Array
from r2flow.utils.errors import InputError

MIN_ROW_COUNT = 3
MAX_REPORTED_COLUMNS = 5  # in the error message about too few rows
# A range of at most this share of the largest absolute value is rounding error.
CONSTANT_TOLERANCE = 1e-13


@dataclass(frozen=True, kw_only=True)
class RowSelection:
    """The rows of a table that a model uses, and the reasons why it excludes the others.

    Attributes
    ----------
    is_eligible
        The mask of the rows that violate no condition of `where` and are no excluded duplicates.
    is_used
        The mask of the eligible rows that have every required value.
    is_duplicate
        The mask of the duplicates that are excluded because they make σ's posterior improper.
    missing_counts
        The number of eligible rows that lack each column or condition, in decreasing order.
    """

    is_eligible: Array
    is_used: Array
    is_duplicate: Array
    missing_counts: dict[str, int]

    def build_summary(self) -> RowSummary:
        """Count the rows that were read, and those excluded for each reason."""
        return RowSummary(
            read_count=len(self.is_used),
            filtered_count=int((~self.is_eligible & ~self.is_duplicate).sum()),
            duplicate_count=int(self.is_duplicate.sum()),
            dropped_count=int((self.is_eligible & ~self.is_used).sum()),
            mask_checksum=zlib.crc32(self.is_used.tobytes()),
            missing_counts=self.missing_counts,
        )


def select_usable_rows(
    variables: Variables,
    conditions: Sequence[str],
    required_expressions: Sequence[Node],
    duplicate_indices: Sequence[int],
) -> RowSelection:
    """Select the rows of `variables` that meet `conditions` and have all `required_expressions`.

    The rows at `duplicate_indices` are excluded. A row in which a condition is missing counts as
    incomplete. Raise `InputError` if fewer than `MIN_ROW_COUNT` rows remain.
    """
    is_duplicate = np.zeros(len(variables.table.row_numbers), bool)
    is_duplicate[list(duplicate_indices)] = True
    is_eligible = ~is_duplicate
    missing_masks = _mark_missing_columns(variables, required_expressions)
    for condition in conditions:
        value = variables.evaluate(variables.parse_expression(condition))
        is_eligible &= (value.to_truth_values() == 1) | value.is_missing
        missing_masks[condition] = value.is_missing

    is_used = is_eligible.copy()
    missing_counts = {}
    for name, is_missing in missing_masks.items():
        is_used &= ~is_missing
        if missing_count := int((is_missing & is_eligible).sum()):
            missing_counts[name] = missing_count
    rows = RowSelection(
        is_eligible=is_eligible,
        is_used=is_used,
        is_duplicate=is_duplicate,
        missing_counts=dict(sorted(missing_counts.items(), key=lambda item: -item[1])),
    )
    _check_row_count(rows, variables.table.name, has_conditions=bool(conditions))
    return rows


def select_varying_terms(
    variables: Variables, terms: list[FactorProduct], is_used: Array
) -> tuple[list[FactorProduct], list[Node]]:
    """Return the `terms` that constant factors do not make redundant, and the removed factors.

    A factor is constant if it has one value in the rows of `variables` under the mask `is_used`. A
    term with such a factor is redundant if its other factors form the intercept or another term.
    """
    factors = dict.fromkeys(factor for term in terms for factor in term)
    constant_factors = {
        factor
        for factor in factors
        if _is_constant(variables.evaluate_without_fitting(factor), is_used)
    }
    spanned_terms = {frozenset(term) for term in terms if constant_factors.isdisjoint(term)}
    spanned_terms.add(frozenset())  # the intercept
    kept_terms = [
        term
        for term in terms
        if constant_factors.isdisjoint(term)
        or frozenset(term) - constant_factors not in spanned_terms
    ]
    removed_factors = constant_factors - {factor for term in kept_terms for factor in term}
    return kept_terms, [factor for factor in factors if factor in removed_factors]


def _mark_missing_columns(variables: Variables, expressions: Sequence[Node]) -> dict[str, Array]:
    """Return by column of `variables` the mask of the rows where it makes `expressions` missing."""
    missing_masks: dict[str, Array] = {}
    for node in expressions:
        is_missing = variables.evaluate_without_fitting(node).is_missing
        if not is_missing.any():
            continue
        for name in node.column_names:
            is_cause = is_missing & variables(name).is_missing
            missing_masks[name] = missing_masks.get(name, np.False_) | is_cause
    return missing_masks


def _check_row_count(rows: RowSelection, table_name: str, has_conditions: bool) -> None:
    """Raise `InputError` with the causes if too few `rows` of the table `table_name` are used.

    `has_conditions` is whether the config sets `where`.
    """
    used_count = rows.is_used.sum()
    if used_count >= MIN_ROW_COUNT:
        return
    summary = rows.build_summary()
    causes = []
    if has_conditions:
        causes.append(f"{summary.filtered_count} fail `where`")
    if summary.duplicate_count:
        causes.append(f"{summary.duplicate_count} are duplicates")
    for name, count in list(rows.missing_counts.items())[:MAX_REPORTED_COLUMNS]:
        causes.append(f"{count} lack '{name}'")
    raise InputError(
        f"Only {used_count} of the {summary.read_count} rows of {table_name} can be used, and "
        f"a model needs {MIN_ROW_COUNT}. {'; '.join(causes)}"
    )


def _is_constant(value: Value, is_used: Array) -> bool:
    """Return whether `value` has one finite value wherever it is observed in the rows `is_used`."""
    numbers = value.data.codes if value.is_category else value.data
    numbers = numbers[is_used & ~value.is_missing]
    if not len(numbers):
        return False
    with np.errstate(invalid="ignore"):
        value_range = np.ptp(numbers)
    return bool(
        np.isfinite(value_range) and value_range <= CONSTANT_TOLERANCE * np.abs(numbers).max()
    )
