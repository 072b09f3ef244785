"""The interfaces through which the search and its validation project reference draws."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple, Self

import numpy as np

from r2flow.model.design import Design
from r2flow.model.draws import Draws
from r2flow.selection.held_out import HeldOutBatch, HeldOutSets
from r2flow.selection.submodels import TermIndices
from r2flow.utils.arrays import Array

CACHE_BYTES = 300_000_000  # the approximate memory limit of each cache of a projector
FLOAT_BYTES = 8
TYPICAL_PARAMETER_COUNT = 25  # of a projected draw, without group effects; sizes the caches
CENTER_CACHE_SIZE = 10_000  # submodels whose projection of the draws' mean is cached


class Projector(ABC):
    """Projects one set of reference draws onto the submodels of one design.

    Attributes
    ----------
    design, draws
        The design and the draws of the reference.
    project
        Maps a submodel's term indices to its projected draws. It caches `_compute_projection`, so
        callers must not modify the result.
    cache_size
        The number of submodels whose projections fit into `CACHE_BYTES`.
    """

    def __init__(self, design: Design, draws: Draws) -> None:
        """Store the reference's `design` and `draws`, and create the cache of projections."""
        self.design = design
        self.draws = draws
        effect_count = design.predictor.groups.effect_count if design.predictor.groups else 0
        # `Draws` may hold the group effects twice, the second time transposed.
        projection_bytes = FLOAT_BYTES * len(draws) * (TYPICAL_PARAMETER_COUNT + 2 * effect_count)
        self.cache_size = CACHE_BYTES // projection_bytes
        self.project = lru_cache(self.cache_size)(self._compute_projection)

    @abstractmethod
    def _compute_projection(self, terms: TermIndices) -> Draws:
        """Project each draw onto the submodel `terms`.

        The coefficients of the result belong to the columns `design.get_term_columns(terms)`.
        """


@dataclass(frozen=True)
class SearchTargets:
    """The reference predictions that searches approximate, and the rows that each leaves out.

    Attributes
    ----------
    summaries : (target_count, summary_size)
        The targets, in the coordinates of `IterativeProjector.summaries`.
    held_out
        One held-out set for each target, or None if the searches use all rows.
    held_out_means : (target_count, set_size)
        The expected responses of the held-out rows, if `summaries` does not determine them.
    """

    summaries: Array
    held_out: HeldOutBatch | None = None
    held_out_means: Array | None = None

    def __len__(self) -> int:
        """Return the number of targets."""
        return len(self.summaries)

    def __getitem__(self, index: Array | slice) -> SearchTargets:
        """Return the targets that `index` selects."""
        return SearchTargets(
            self.summaries[index],
            None if self.held_out is None else self.held_out[index],
            None if self.held_out_means is None else self.held_out_means[index],
        )


class Linearization(NamedTuple):
    """The derivatives of one submodel's divergence around its projection, row by row.

    Attributes
    ----------
    information : (row_count,)
        The second derivative with respect to the linear predictor η.
    compute_negative_gradients
        Maps row indices to minus the first derivative with respect to η, of shape
        `(len(rows), draw_count)`.
    auxiliary_steps : (row_count, submodel_column_count + parameter_count)
        What each row adds to the projected coefficients and to the logarithms of the family's
        parameters, through its influence on those parameters. None if that is negligible.
    """

    information: Array
    compute_negative_gradients: Callable[[Array], Array]
    auxiliary_steps: Array | None = None


class IterativeProjector(Projector):
    """A projector that solves an optimization problem for each draw, and so gets fewer draws.

    Attributes
    ----------
    summaries : (draw_count, summary_size)
        Each draw in coordinates in which a weighted mean of draws is a search target.
    get_training_projector
        Caches `_build_training_projector`.
    """

    summaries: Array

    def __init__(self, design: Design, draws: Draws) -> None:
        """Store `design` and `draws`, and create the cache of projectors on training rows."""
        super().__init__(design, draws)
        projector_bytes = (
            FLOAT_BYTES * design.row_count * (design.predictor.slope_count + len(draws))
        )
        self.get_training_projector = lru_cache(1 + CACHE_BYTES // projector_bytes)(
            self._build_training_projector
        )

    def _build_training_projector(self, partition: HeldOutSets, set_index: int) -> Self:
        """Return a projector of the same draws without the set `set_index` of `partition`."""
        held_out_rows = np.flatnonzero(partition.codes == set_index)
        return type(self)(self.design.drop_rows(held_out_rows), self.draws)

    @abstractmethod
    def compute_losses(
        self, terms: TermIndices, candidates: Array, targets: SearchTargets
    ) -> Array:
        """Compute the divergence from each of `targets` if one of `candidates` joins `terms`.

        Returns
        -------
        (target_count, candidate_count)
            The divergences, up to a constant per target. Only each target's smallest loss has to be
            exact; the others must stay above it. For a single target without held-out rows, all
            are exact.
        """

    @abstractmethod
    def linearize_divergence(self, terms: TermIndices, set_count: int) -> Linearization:
        """Expand the divergence of the submodel `terms` around its projection on all rows.

        `set_count` is the number of held-out sets that will be deleted from the expansion in turn.
        """

    def build_targets(self, importance_weights: Array, held_out: HeldOutBatch) -> SearchTargets:
        """Average the draws into one target for each set of `held_out`.

        `importance_weights` has shape `(set_count, draw_count)`, and each of its rows sums to 1.
        """
        return SearchTargets(importance_weights @ self.summaries, held_out)
