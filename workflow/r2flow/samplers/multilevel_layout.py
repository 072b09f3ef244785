"""The order of a multilevel model's unknowns, and their prior precision matrix in that order.

The unknowns are the group effects and ε, where the coefficients are
`prior.mean` + `prior.covariance_factor`·ε. In the natural order, ε precedes the group effects. The
elimination order has four consecutive parts:

1. The effects of the largest grouping factor, whose precision is block diagonal.
2. ε.
3. The effects of the small factors, which form one dense block together with ε.
4. The effects of any other large factor. These crossed effects are not eliminated.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import sparse

from r2flow.model.groups import GroupTerms
from r2flow.priors.prior import PriorVariances
from r2flow.utils.arrays import Array

MAX_DENSE_FACTOR_EFFECTS = 60  # of a factor that joins the dense block; chosen empirically
# The sort keys of the four parts.
LARGEST_FACTOR_PART = 0
COEFFICIENT_PART = 1
SMALL_FACTOR_PART = 2
CROSSED_FACTOR_PART = 3
NO_TERM = -1  # the group term index of an entry of ε


@dataclass(frozen=True)
class UnknownLayout:
    """The elimination order of the unknowns. Each array has shape `(unknown_count,)`.

    Attributes
    ----------
    column_count
        The length of ε.
    grouped_size
        The number of effects of the largest factor.
    eliminated_count
        The number of unknowns before the crossed effects.
    block_size
        The number of effects for each level of the largest factor, or 1 without groups.
    natural_indices
        The index of each unknown in the natural order.
    term_indices
        The group term of each unknown, or `NO_TERM`.
    level_starts
        The natural index of the first effect of each unknown's level, which identifies the level.
        An entry of ε has its own natural index.
    """

    column_count: int
    grouped_size: int
    eliminated_count: int
    block_size: int
    natural_indices: Array
    term_indices: Array
    level_starts: Array

    @classmethod
    def from_groups(cls, groups: GroupTerms | None, column_count: int) -> Self:
        """Order the effects of `groups`, if any, and `column_count` coefficients."""
        column_indices = np.arange(column_count)
        column_terms = np.full(column_count, NO_TERM)
        if groups is None:
            return cls(
                column_count=column_count,
                grouped_size=0,
                eliminated_count=column_count,
                block_size=1,
                natural_indices=column_indices,
                term_indices=column_terms,
                level_starts=column_indices,
            )
        factor_sizes = np.diff(groups.factor_offsets)
        largest_factor = int(factor_sizes.argmax())
        factor_parts = np.where(
            factor_sizes <= MAX_DENSE_FACTOR_EFFECTS, SMALL_FACTOR_PART, CROSSED_FACTOR_PART
        )
        factor_parts[largest_factor] = LARGEST_FACTOR_PART
        effect_terms = groups.term_index_by_effect
        effect_factors = groups.factor_index_by_term[effect_terms]
        parts = np.append(np.full(column_count, COEFFICIENT_PART), factor_parts[effect_factors])
        order = np.argsort(parts, kind="stable")

        first_terms = np.searchsorted(groups.factor_index_by_term, effect_factors)
        effect_indices = column_count + np.arange(groups.effect_count)
        effect_level_starts = effect_indices - (effect_terms - first_terms)
        return cls(
            column_count=column_count,
            grouped_size=int(factor_sizes[largest_factor]),
            eliminated_count=int(np.sum(parts < CROSSED_FACTOR_PART)),
            block_size=len(groups.get_term_indices(largest_factor)),
            natural_indices=order,
            term_indices=np.append(column_terms, effect_terms)[order],
            level_starts=np.append(column_indices, effect_level_starts)[order],
        )

    @property
    def unknown_count(self) -> int:
        """The number of coefficients and group effects."""
        return len(self.natural_indices)

    @property
    def has_crossed_effects(self) -> bool:
        """Whether a second large factor leaves effects that are not eliminated."""
        return self.eliminated_count < self.unknown_count

    @property
    def epsilon_indices(self) -> Array:
        """The index in the elimination order of each entry of ε."""
        return np.argsort(self.natural_indices)[: self.column_count]

    @property
    def effect_indices(self) -> Array:
        """The index in the elimination order of each group effect."""
        return np.argsort(self.natural_indices)[self.column_count :]


class PriorPrecision:
    """The prior precision matrix of the unknowns, as indices into its distinct entries.

    Attributes
    ----------
    entries
        A symbolic vector: zero, the precisions of ε, and the entries of the group terms' precision.
    """

    def __init__(self, layout: UnknownLayout, variances: PriorVariances) -> None:
        """Collect the entries from the symbolic `variances`, for the unknowns of `layout`."""
        self._layout = layout
        # The index into `entries` for each pair of group terms.
        self._term_pair_indices = np.zeros((1, 1), int)
        entries = [[0.0], 1 / variances.epsilon]
        if group_scales := variances.groups:
            entries.append(group_scales.precision_entries)
            indices = group_scales.precision_indices
            self._term_pair_indices = np.where(indices >= 0, indices + 1 + layout.column_count, 0)
        self.entries = pt.concatenate(entries)

    def get_block_indices(self, start: int, stop: int) -> Array:
        """Return the indices into `entries` of the diagonal block from `start` to `stop`."""
        unknowns = np.arange(start, stop)
        return self._get_entry_indices(unknowns[:, None], unknowns)

    def build_quadratic_form(self, start: int, values: Any) -> Any:
        """Return xᵀQx, where x is the symbolic vector `values` of the unknowns from `start` on.

        Q is the prior precision of those unknowns. The indices of its nonzero entries are added to
        the current PyMC model as data, so a model can call this only once.
        """
        levels = self._layout.level_starts[start:]
        membership = sparse.csr_array((np.ones(len(levels)), (np.arange(len(levels)), levels)))
        rows, columns = (membership @ membership.T).nonzero()
        rows = rows.astype(int)
        columns = columns.astype(int)
        entry_indices = self._get_entry_indices(start + rows, start + columns)
        precisions = self.entries[pm.Data("pair", entry_indices)]
        return pt.sum(
            precisions * values[pm.Data("left", rows)] * values[pm.Data("right", columns)]
        )

    def _get_entry_indices(self, rows: Array, columns: Array) -> Array:
        """Return the index into `entries` for each pair of unknowns in `rows` and `columns`.

        The two arrays are broadcast. Unknowns of different levels are independent, and get index 0.
        """
        terms = self._layout.term_indices
        levels = self._layout.level_starts
        same_level_indices = np.where(
            terms[rows] == NO_TERM,
            1 + levels[rows],
            self._term_pair_indices[terms[rows], terms[columns]],
        )
        return np.where(levels[rows] == levels[columns], same_level_indices, 0)
