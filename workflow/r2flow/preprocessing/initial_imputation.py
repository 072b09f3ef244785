"""The choice of the columns that may be imputed, and the initial values of their imputation."""

from collections.abc import Iterable, Sequence

import numpy as np

from r2flow.formula.syntax import Node
from r2flow.formula.variables import Variables
from r2flow.utils.arrays import Array
from r2flow.utils.errors import InputError
from r2flow.utils.limits import MAX_LEVELS

# These functions have a defined result for a missing argument, which imputation would change.
MISSING_AWARE_FUNCTIONS = ("present", "row_mean", "row_median")
MAX_DRAW_ATTEMPTS = 50


def find_imputable_columns(
    variables: Variables, factors: Sequence[Node], non_imputable_expressions: Iterable[Node]
) -> list[str]:
    """Return the stored columns of `variables` that `factors` depend on and that may be imputed.

    A column may not be imputed if one of `non_imputable_expressions` or `MISSING_AWARE_FUNCTIONS`
    depends on it, or if it has more than `MAX_LEVELS` levels.
    """
    factor_columns = dict.fromkeys(name for factor in factors for name in factor.column_names)
    source_columns = variables.list_source_columns(list(factor_columns))
    derived_expressions = [
        variables.get_derived_column(name).expression
        for name in source_columns
        if name in variables.derived_expressions
    ]
    missing_aware_calls = [
        node
        for expression in (*factors, *derived_expressions)
        for node in expression.iter_nodes()
        if node.kind == "call" and node.value in MISSING_AWARE_FUNCTIONS
    ]
    protected_columns = [
        name
        for node in (*non_imputable_expressions, *missing_aware_calls)
        for name in node.column_names
    ]
    excluded_columns = set(variables.list_source_columns(protected_columns))
    return [
        name
        for name in source_columns
        if name not in excluded_columns
        and name not in variables.derived_expressions
        and len(variables.table.get_column(name).format.levels or ()) <= MAX_LEVELS
    ]


def find_incomplete_columns(
    variables: Variables, names: Iterable[str], rows: Array | slice
) -> list[str]:
    """Return those of the columns `names` of `variables` that have a missing value in `rows`."""
    return [name for name in names if variables(name).is_missing[rows].any()]


def fill_with_placeholders(variables: Variables, names: Iterable[str]) -> Variables:
    """Return `variables` with a neighbouring value for each missing one in the columns `names`.

    The result shows which rows remain incomplete once those columns are imputed.
    """
    filled_columns = {
        name: variables.table.get_column(name).values.ffill().bfill()
        for name in find_incomplete_columns(variables, names, slice(None))
    }
    return variables.with_columns(filled_columns)


def draw_initial_imputation(
    variables: Variables,
    names: Sequence[str],
    is_used: Array,
    factors: Sequence[Node],
    rng: np.random.Generator,
) -> Variables:
    """Return `variables` with a hot-deck imputation of the columns `names` in the rows `is_used`.

    Each missing value is copied from a used row that `rng` chooses. A row in which one of `factors`
    is then not finite is drawn again, up to `MAX_DRAW_ATTEMPTS` times.
    """
    if not names:
        return variables
    dependent_factors = [
        factor
        for factor in factors
        if set(names).intersection(variables.list_source_columns(factor.column_names))
    ]
    # By column, the row from which each row takes its value.
    source_rows = {name: np.arange(len(is_used)) for name in names}
    is_pending = is_used
    for _ in range(MAX_DRAW_ATTEMPTS):
        filled_columns = {}
        for name, row_indices in source_rows.items():
            is_missing = variables(name).is_missing
            donor_rows = np.flatnonzero(is_used & ~is_missing)
            if not len(donor_rows):
                raise InputError(f"'{name}' has no value in the rows used. Leave it out.")
            needs_donor = is_pending & is_missing
            row_indices[needs_donor] = rng.choice(donor_rows, needs_donor.sum())
            column = variables.table.get_column(name).values
            filled_columns[name] = column.iloc[row_indices].set_axis(column.index)
        filled_variables = variables.with_columns(filled_columns)
        is_pending = is_used & ~_mark_finite_rows(filled_variables, dependent_factors)
        if not is_pending.any():
            break
    return filled_variables


def _mark_finite_rows(variables: Variables, factors: Sequence[Node]) -> Array:
    """Return the mask of the rows of `variables` in which all numeric `factors` are finite."""
    total = np.zeros(len(variables.table.row_numbers))
    for factor in factors:
        value = variables.evaluate_without_fitting(factor)
        if not value.is_category:
            total += value.data
    return np.isfinite(total)
