"""Searches whose target is the posterior mean plus a scaled posterior deviation."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from r2flow.model.design import Design
from r2flow.model.draws import Draws
from r2flow.selection.quadratic_search import QuadraticSearch
from r2flow.utils.arrays import Array, Parameters


@dataclass(frozen=True)
class ShiftedSearches:
    """Shifts of the search target in antithetic pairs, with the path on all rows under each.

    Attributes
    ----------
    search
        The least-squares search.
    center : (1, column_count)
        The unshifted target, which is the posterior mean of the coefficients.
    shifts : (shift_count, column_count)
        The shifts. Each one at an even index is followed by its negative.
    scale
        The ratio of a shift to the deviation of a posterior draw from `center`.
    forced_terms
        The indices of the terms that enter first.
    paths : (shift_count, size)
        The path for each shifted target.
    posterior_squares
        The posterior variance of the centered η, as a weighted sum over the rows.
    """

    search: QuadraticSearch
    center: Array
    shifts: Array
    scale: float
    forced_terms: Sequence[int]
    paths: Array
    posterior_squares: float

    @classmethod
    def from_draws(
        cls,
        search: QuadraticSearch,
        draws: Draws,
        *,
        center: Array,
        scale: float,
        forced_terms: Sequence[int],
        size: int,
        posterior_squares: float,
    ) -> Self:
        """Run `search` to `size` terms for `center` ± `scale` × each deviation of `draws`.

        The other parameters become the attributes of the same name.
        """
        deviations = scale * (draws.coefficients - center)
        shifts = np.stack([deviations, -deviations], axis=1).reshape(-1, center.shape[1])
        paths = search.find_paths(center + shifts, forced_terms, size)
        return cls(search, center, shifts, scale, forced_terms, paths, posterior_squares)

    @property
    def design(self) -> Design:
        """The design of the reference."""
        return self.search.projector.design

    @property
    def size(self) -> int:
        """The number of terms in each path."""
        return self.paths.shape[1]

    def project_parameters(
        self, means: Draws, residual_squares: Array, row_count: Array | int
    ) -> Parameters:
        """Return the family's parameters for predictions by a projection of posterior `means`.

        Such a point prediction lacks both the `residual_squares` of the submodel and the posterior
        variance of η. Both are sums over `row_count` rows.
        """
        mean_square = (residual_squares + self.posterior_squares) / row_count
        return self.design.family.project_parameters(means.parameters, mean_square)
