"""The detection of clusters that a table has but that its formula does not name."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from r2flow.formula.syntax import Node
from r2flow.formula.training_rows import TrainingRows
from r2flow.formula.variables import Variables
from r2flow.model.design import Design
from r2flow.model.groups import is_nested
from r2flow.preprocessing.nested_identifiers import combine_codes, find_outer_columns
from r2flow.readers.identifier_names import ABBREVIATED_HEADER_REGEX, IDENTIFIER_HEADER_REGEX
from r2flow.records.notes.model import CategoricalCluster, NumericCluster
from r2flow.utils.arrays import Array

# An identifier defines groups if at least this share of the rows repeats an earlier value.
MIN_REPEATED_SHARE = 0.1
MAX_ORDINAL_POINTS = 7  # of an ordinal scale under an ambiguous header such as pid

# A column without an identifier's header can be a cluster if at least `MIN_CLUSTER_COUNT` of its
# values, and half of them, occur in `MIN_CLUSTER_SIZE` rows or more.
MIN_CLUSTER_COUNT = 10
MIN_CLUSTER_SIZE = 3
HIGH_CARDINALITY = 30  # from this many levels, a category is better modelled as groups
CLUSTER_SIGNIFICANCE_LEVEL = 1e-4
INTEGER_PRECHECK_ROWS = 100  # these first rows suffice to reject most continuous columns
MIN_RANKED_OUTCOME_VALUES = 10  # the distinct values from which an outcome's residuals are ranked
RANK_TOLERANCE = 1e-10  # of the least-squares fit, relative to the largest singular value


class RepeatedIdentifier(NamedTuple):
    """An identifier column that has repeated values.

    Attributes
    ----------
    keys
        The columns within which the identifier restarts, followed by the identifier itself.
    level_count
        The number of units. It is 0 if the identifier cannot define groups, because few rows
        repeat a value or because the outcome is constant within each unit.
    """

    keys: list[str]
    level_count: int


def find_repeated_identifier(
    variables: Variables, name: str, is_used: Array, response: Node
) -> RepeatedIdentifier | None:
    """Describe the column `name` of `variables` if it is an identifier with repeated values.

    Only a stored column with an identifier's header qualifies. `is_used` is the mask of the rows
    to examine, and `response` is the outcome's expression.
    """
    is_abbreviated = ABBREVIATED_HEADER_REGEX.fullmatch(name)
    if name in variables.derived_expressions or not (
        is_abbreviated or IDENTIFIER_HEADER_REGEX.fullmatch(name)
    ):
        return None
    table = variables.table
    is_observed = is_used & table.get_comparable_values(name).notna().to_numpy()
    values = table.get_comparable_values(name)[is_observed]
    is_mostly_missing = 2 * len(values) < is_used.sum()
    if is_mostly_missing or not 1 < values.nunique() < len(values):
        return None

    outer_keys = find_outer_keys(variables, name, is_observed, response)
    if is_abbreviated and _is_measurement(values, is_nested_in_clusters=bool(outer_keys)):
        return None
    keys = [*outer_keys, name]
    unit_codes = combine_codes([table.get_comparable_values(key)[is_observed] for key in keys])
    outcome_codes, _ = pd.factorize(variables.evaluate(response).data[is_observed])
    level_count = int(unit_codes.max()) + 1
    has_enough_repeats = level_count <= (1 - MIN_REPEATED_SHARE) * len(unit_codes)
    is_group = has_enough_repeats and not is_nested(unit_codes, outcome_codes)
    return RepeatedIdentifier(keys, level_count if is_group else 0)


def find_outer_keys(variables: Variables, name: str, is_used: Array, response: Node) -> list[str]:
    """Return the stored columns of `variables` within which the identifier `name` restarts.

    `is_used` is the mask of the rows to examine, and `response` is the outcome's expression.
    """
    if name in variables.derived_expressions:
        return []
    value = variables.evaluate(response)
    outcome = value.map_levels(range(len(value.levels))) if value.is_category else value.data
    outcome_columns = variables.list_source_columns(response.column_names)
    return find_outer_columns(variables.table, name, is_used, outcome, outcome_columns)


def iter_cluster_notes(
    design: Design, training: TrainingRows, names: Sequence[str]
) -> Iterator[CategoricalCluster | NumericCluster]:
    """Yield a note for each of the columns `names` of `training` that behaves like a cluster.

    A category does if it has many levels. A numeric column does if it has integer values, and the
    mean residual of `design` changes abruptly from each value to the next.
    """
    residuals = None
    for name in names:
        value = training.get_column(name)
        if not (value.is_category or _has_integer_values(value.data)):
            continue
        numbers = value.data.codes if value.is_category else value.data
        _, codes = np.unique(numbers, return_inverse=True)
        level_sizes = np.bincount(codes)
        level_count = len(level_sizes)
        if (level_sizes >= MIN_CLUSTER_SIZE).sum() < max(MIN_CLUSTER_COUNT, level_count / 2):
            continue
        if design.splitter.clusters and is_nested(design.splitter.clusters.codes, codes):
            continue  # it is a covariate of clusters that are already left out together
        if value.is_category:
            if level_count >= HIGH_CARDINALITY:
                yield CategoricalCluster(column=name, level_count=level_count)
            continue
        if residuals is None:
            residuals = _compute_residual_ranks(design)
        if _has_level_effects(residuals, codes):
            yield NumericCluster(column=name, level_count=level_count)


def _is_measurement(values: pd.Series, is_nested_in_clusters: bool) -> bool:
    """Return whether `values` are fractional, binary, or ordinal with unequal frequencies.

    An identifier that `is_nested_in_clusters` also has few values, so it never counts as ordinal.
    """
    if values.dtype == float and (values % 1).any():
        return True
    counts = values.value_counts()
    is_ordinal = len(counts) <= MAX_ORDINAL_POINTS and counts.nunique() > 1
    return len(counts) == 2 or (is_ordinal and not is_nested_in_clusters)


def _has_integer_values(values: Array) -> bool:
    """Return whether all `values` are integers."""
    return not ((values[:INTEGER_PRECHECK_ROWS] % 1).any() or (values % 1).any())


def _has_level_effects(residuals: Array, codes: Array) -> bool:
    """Test whether the mean of `residuals` differs between consecutive levels of `codes`.

    Both have the shape `(row_count,)`. The test is on successive differences, which a smooth trend
    hardly affects.
    """
    level_sizes = np.bincount(codes)
    level_means = np.bincount(codes, residuals) / level_sizes
    within_sum_of_squares = np.square(residuals - level_means[codes]).sum()
    within_variance = within_sum_of_squares / (len(codes) - len(level_sizes))

    is_large = level_sizes >= MIN_CLUSTER_SIZE
    sizes = level_sizes[is_large]
    squared_differences = np.diff(level_means[is_large]) ** 2 / (1 / sizes[1:] + 1 / sizes[:-1])
    # The largest difference is omitted, as it may be a true step such as one at zero.
    mean_square = np.sort(squared_differences)[:-1].sum() / len(squared_differences)
    # Neighbouring differences are correlated, which reduces the degrees of freedom.
    degrees_of_freedom = 2 * len(squared_differences) / 3
    critical_value = stats.chi2.isf(CLUSTER_SIGNIFICANCE_LEVEL, degrees_of_freedom)
    return bool(mean_square > within_variance * critical_value / degrees_of_freedom)


def _compute_residual_ranks(design: Design) -> Array:
    """Rank the least-squares residuals of `design`, after centring them within each group.

    For an outcome with few distinct values, return the residuals themselves, since ranks would
    order its ties by their predictions.
    """
    predictor = design.predictor
    r_factor = design.r_factor
    coefficients = np.linalg.lstsq(r_factor[:, :-1], r_factor[:, -1], rcond=RANK_TOLERANCE)[0]
    residuals = (
        design.family.transform_response(design.response.values)
        - predictor.offset
        - predictor.matrix @ coefficients
    )
    if predictor.groups:
        for codes in predictor.groups.level_codes.T:
            residuals -= (np.bincount(codes, residuals) / np.bincount(codes))[codes]
    if len(np.unique(design.response.values)) < MIN_RANKED_OUTCOME_VALUES:
        return residuals
    return stats.rankdata(residuals)
