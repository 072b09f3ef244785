"""The detection of identifiers that restart within another column, as patients do in each site.

Patients 1 to 8 in each site have the same layout as 8 subjects who are measured in every period.
So the headers, the other columns and the outcome decide whether an identifier is nested in a
column, or crossed with it so that equal identifiers are one unit.

A cell is a combination of an identifier's value and a level of the outer columns.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import stats

from r2flow.model.groups import is_nested
from r2flow.readers.identifier_names import get_nesting_depth
from r2flow.readers.table import Table
from r2flow.utils.arrays import Array

OCCASION_HEADER = re.compile(
    r"(?i)(.*[\W_])?(time|timepoint|visit|wave|period|phase|session|occasion|round|day|week|month"
    r"|year|date)s?([\W_].*)?"
)
CONDITION_HEADER = re.compile(
    r"(?i)(.*[\W_])?(cond|condition|task|item|stimulus|block|trial)([\W_].*)?"
)
# A trait is constant for each unit.
TRAIT_HEADER = re.compile(r"(?i)sex|gender|(fe)?male|dob|birth[\W_]?(year|date)")
NON_CLUSTER_HEADERS = (OCCASION_HEADER, CONDITION_HEADER, TRAIT_HEADER)
# An identifier's value is one letter or has a digit, unlike "History" under the header `subject`.
IDENTIFIER_VALUE_PATTERN = r"[A-Za-z]|.*\d.*"

# The share of the identifiers up to its largest that a cluster must have, and the share of the
# clusters that must meet that.
MIN_COVERAGE = 0.75
# The share of the identifiers under which a trait may vary because of data-entry errors.
MAX_INCONSISTENT_SHARE = 0.25
# A wrong classification changes the model, so the outcome's evidence must be strong.
SIGNIFICANCE_LEVEL = 0.001

# The limits of the regression that adjusts the outcome before it is tested.
MAX_COVARIATES = 30
MIN_ROWS_PER_COVARIATE = 5
MAX_COVARIATE_LEVELS = 5


def find_outer_columns(
    table: Table, name: str, is_used: Array, outcome: Array, outcome_columns: Sequence[str]
) -> list[str]:
    """Return the columns of `table` within which the identifier `name` restarts, outermost first.

    `is_used` is the mask of the rows to examine, and `outcome` has a number for each row of the
    table. `outcome_columns` are the columns from which the outcome is computed.
    """
    depth = get_nesting_depth(name)
    identifiers = table.get_comparable_values(name)
    if depth is None:
        return []
    labels = identifiers.drop_duplicates().astype("str")
    if not labels.str.fullmatch(IDENTIFIER_VALUE_PATTERN).any():
        return []
    is_complete = is_used & identifiers.notna().to_numpy() & np.isfinite(outcome)
    if not identifiers[is_complete].duplicated().any():
        return []

    other_columns = {
        other_name: table.get_comparable_values(other_name)[is_complete]
        for other_name in dict.fromkeys(table.column_names)
        if other_name != name and other_name not in outcome_columns
    }
    layout = _IdentifierLayout(
        ranks=_rank_identifiers(identifiers[is_complete]),
        columns=other_columns,
        outcome=outcome[is_complete],
    )
    return layout.find_clusters_by_header(depth) or layout.find_cluster_by_values()


def combine_codes(columns: Sequence[pd.Series | Array]) -> Array:
    """Return a code from 0 for each row's combination of values in `columns`.

    A missing value counts as a level.
    """
    combined_codes = np.zeros(len(columns[0]), int)
    for values in columns:
        codes, levels = pd.factorize(values, use_na_sentinel=False)
        combined_codes, _ = pd.factorize(combined_codes * len(levels) + codes)
    return combined_codes


def _rank_identifiers(identifiers: pd.Series) -> Array:
    """Return each row's rank among the distinct `identifiers`, from 0, with P2 before P10."""
    codes, levels = pd.factorize(identifiers)
    labels = pd.Series(np.asarray(levels)).astype("str")
    order = np.lexsort((labels.to_numpy(str), labels.str.len()))
    return np.argsort(order)[codes]


@dataclass
class _IdentifierLayout:
    """The rows in which one identifier and the outcome are observed.

    Attributes
    ----------
    ranks
        The rank of each row's identifier among its distinct values, from 0.
    columns
        The table's other columns, without those of the outcome.
    outcome
        The outcome as numbers.
    """

    ranks: Array
    columns: dict[str, pd.Series]
    outcome: Array

    @cached_property
    def column_codes(self) -> dict[str, Array]:
        """The level codes of each column that varies and has about two rows per level or more."""
        all_codes = {name: combine_codes([values]) for name, values in self.columns.items()}
        return {
            name: codes for name, codes in all_codes.items() if 0 < codes.max() < len(codes) / 2
        }

    def find_clusters_by_header(self, depth: int) -> list[str]:
        """Return the columns with a cluster's header within which the identifier restarts.

        Only clusters outside the identifier's nesting `depth` count. The result is empty if the
        table shows that the identifier is crossed with them.
        """
        outer_depths = {}
        for name in self.column_codes:
            outer_depth = get_nesting_depth(name)
            if outer_depth is None or outer_depth >= depth:
                continue
            if self.is_restarted_within(name) or self.is_reused_across(name):
                outer_depths[name] = outer_depth

        outer_names: list[str] = []
        cell_codes = self.ranks
        for name in sorted(outer_depths, key=lambda name: -self.column_codes[name].max()):
            refined_codes = combine_codes([cell_codes, self.column_codes[name]])
            if refined_codes.max() > cell_codes.max():  # a region adds nothing to its sites
                outer_names.append(name)
                cell_codes = refined_codes
        if not outer_names:
            return []
        if not self.has_cell_level_trait(cell_codes) and self.is_crossed(cell_codes, outer_names):
            return []
        return sorted(outer_names, key=lambda name: outer_depths[name])

    def find_cluster_by_values(self) -> list[str]:
        """Return the first column with an unrecognised header that evidently separates units.

        The list is empty if there is none.
        """
        for name, codes in self.column_codes.items():
            is_non_cluster = any(pattern.fullmatch(name) for pattern in NON_CLUSTER_HEADERS)
            if is_non_cluster or get_nesting_depth(name) is not None:
                continue
            if not self.is_restarted_within(name):
                continue
            cell_codes = combine_codes([self.ranks, codes])
            # A trait is constant in any cell of one row, which is no evidence.
            has_replicates = 2 * (cell_codes.max() + 1) <= len(cell_codes)
            if has_replicates and self.has_cell_level_trait(cell_codes):
                return [name]
            if self.has_unequal_sequences(name) and not self.is_crossed(cell_codes, [name]):
                return [name]
        return []

    def is_restarted_within(self, name: str) -> bool:
        """Return whether most levels of the column `name` number their units from the start."""
        ranks_by_level = pd.Series(self.ranks).groupby(self.column_codes[name])
        is_covered = ranks_by_level.nunique() >= MIN_COVERAGE * (ranks_by_level.max() + 1)
        return bool(is_covered.mean() >= MIN_COVERAGE)

    def is_reused_across(self, name: str) -> bool:
        """Return whether an identifier occurs in at least two levels of `name` on average.

        That detects sites whose sequences skip many numbers. Units that move between sites do not
        reach that average.
        """
        cell_count = combine_codes([self.ranks, self.column_codes[name]]).max() + 1
        return bool(cell_count >= 2 * (self.ranks.max() + 1))

    def has_cell_level_trait(self, cell_codes: Array) -> bool:
        """Return whether a trait such as sex varies within identifiers, but not in `cell_codes`."""
        for name, values in self.columns.items():
            if not TRAIT_HEADER.fullmatch(name):
                continue
            is_observed = values.notna().to_numpy()
            trait_codes, _ = pd.factorize(values[is_observed])
            if not is_observed.any() or not is_nested(cell_codes[is_observed], trait_codes):
                continue
            is_inconsistent = pd.Series(trait_codes).groupby(self.ranks[is_observed]).nunique() > 1
            if is_inconsistent.mean() > MAX_INCONSISTENT_SHARE:
                return True
        return False

    def has_unequal_sequences(self, name: str) -> bool:
        """Return whether the levels of `name` number their units 1 to n, each with another n.

        Repeated measurements do not look like that: dropout leaves numbers out, and late entry
        gives an n that is monotonic.
        """
        ranks_by_level = pd.Series(self.ranks).groupby(self.column_codes[name])
        unit_counts = ranks_by_level.nunique()
        is_consecutive = (unit_counts == ranks_by_level.max() + 1).all()
        is_monotonic = unit_counts.is_monotonic_increasing or unit_counts.is_monotonic_decreasing
        return bool(is_consecutive and unit_counts.nunique() > 2 and not is_monotonic)

    def is_crossed(self, cell_codes: Array, outer_names: Sequence[str]) -> bool:
        """Return whether equal identifiers are one unit across the columns `outer_names`.

        `cell_codes` are the combinations of the identifier with those columns.
        """
        for name, codes in self.column_codes.items():
            # Arms may be assigned by number in every cluster, but measurements are not.
            has_many_values = codes.max() > max(2, self.ranks.max() / 2)
            is_measurement = has_many_values and self.columns[name].dtype == float
            if (is_measurement or TRAIT_HEADER.fullmatch(name)) and is_nested(self.ranks, codes):
                return True
            is_occasion = OCCASION_HEADER.fullmatch(name)
            if is_occasion and combine_codes([self.ranks, codes]).max() == len(codes) - 1:
                return True  # no identifier occurs twice on one occasion
        return self.compute_identifier_p_value(cell_codes, outer_names) < SIGNIFICANCE_LEVEL

    def compute_identifier_p_value(self, cell_codes: Array, outer_names: Sequence[str]) -> float:
        """Compute the p-value of the identifier's main effect on the outcome's residuals.

        The F test is against the interaction with the columns `outer_names`, on the means within
        `cell_codes`. The result is NaN if the test has no degrees of freedom.
        """
        outer_codes = combine_codes([self.column_codes[name] for name in outer_names])
        residuals = self.compute_residuals(outer_codes)
        cell_means = np.bincount(cell_codes, residuals) / np.bincount(cell_codes)
        _, first_rows = np.unique(cell_codes, return_index=True)
        cell_ranks = self.ranks[first_rows]
        identifier_means = np.bincount(cell_ranks, cell_means) / np.bincount(cell_ranks)
        fitted_means = identifier_means[cell_ranks]

        identifier_df = self.ranks.max()
        interaction_df = cell_codes.max() - identifier_df - outer_codes.max()
        with np.errstate(all="ignore"):
            between_mean_square = np.square(fitted_means - cell_means.mean()).sum() / identifier_df
            within_mean_square = np.square(cell_means - fitted_means).sum() / interaction_df
            f_statistic = between_mean_square / within_mean_square
            return float(stats.f.sf(f_statistic, identifier_df, interaction_df))

    def compute_residuals(self, outer_codes: Array) -> Array:
        """Regress the outcome on the levels `outer_codes` and on covariates, and return residuals.

        The covariates are the table's first columns that are complete numbers or have few levels.
        """
        max_covariate_count = min(MAX_COVARIATES, len(outer_codes) / MIN_ROWS_PER_COVARIATE)
        covariates: list[Array] = []
        for name, values in self.columns.items():
            if len(covariates) + 1 > max_covariate_count:
                break
            if values.dtype == float and np.isfinite(values).all():
                covariates.append(values.to_numpy())
            elif name in self.column_codes:
                codes = self.column_codes[name]
                indicator_count = codes.max()
                # With more indicators, the column could absorb the identifier's own effect.
                if indicator_count < min(self.ranks.max() / 2, MAX_COVARIATE_LEVELS):
                    covariates += [codes == level for level in range(indicator_count)]

        frame = pd.DataFrame(np.column_stack([self.outcome, *covariates]))
        centered = (frame - frame.groupby(outer_codes).transform("mean")).to_numpy()
        y = centered[:, 0]
        x = centered[:, 1:]
        return y - x @ np.linalg.lstsq(x, y)[0]
