"""The search on all rows, and the corrections that make the least-squares search agree with it.

Outside the Gaussian family, least squares approximates the divergence only near the reference. Near
separation, it gives a strong term almost no gain until the other strong terms have entered. So the
gains at the posterior mean are computed exactly, and least squares only supplies how they change
with the target.
"""

from collections.abc import Sequence

import numpy as np

from r2flow.model.design import Design
from r2flow.model.draws import Draws
from r2flow.selection.gain_corrections import GainCorrections
from r2flow.selection.least_squares_projector import LeastSquaresProjector
from r2flow.selection.linalg import TINY
from r2flow.selection.projector import IterativeProjector, Projector, SearchTargets
from r2flow.selection.projectors import build_projector, build_quadratic_projector
from r2flow.selection.quadratic_search import QuadraticSearch
from r2flow.selection.ranking import find_best_candidates
from r2flow.selection.submodels import TermIndices, find_candidates, iter_submodels
from r2flow.utils.arrays import Array

# A quadratic gain is inaccurate if its error exceeds both limits, which were chosen empirically.
MAX_ABSOLUTE_ERROR = 2.0  # in units of divergence
MAX_RELATIVE_ERROR = 0.5  # as a fraction of the gain
# At a size with an inaccurate gain, further submodels are corrected, within these limits.
MAX_CORRECTED_SUBMODELS = 64
CORRECTION_CELL_BUDGET = 10_000_000  # submodels × rows × candidates × columns


def search_all_rows(
    projector: Projector, searched_draws: Draws, forced_terms: Sequence[int], size: int
) -> tuple[list[int], QuadraticSearch]:
    """Run the forward search for the posterior mean of the draws of `projector`, on all rows.

    Returns
    -------
    path
        The indices of `size` terms in their order of entry, starting with `forced_terms`.
    search
        A least-squares search whose corrections make it agree with `path`. Where least squares is
        inaccurate, it is also corrected at the submodels that it reaches for `searched_draws`.
    """
    design = projector.design
    center = projector.draws.point_estimate
    search = QuadraticSearch(build_quadratic_projector(design, center))
    if design.has_least_squares_likelihood:
        return search.find_paths(center.coefficients, forced_terms, size)[0].tolist(), search

    corrector = _GainCorrector(projector, search)
    search.corrections = GainCorrections(len(design.predictor.terms))
    path = list(forced_terms)
    for step in range(len(forced_terms), size):
        terms = tuple(sorted(path))
        gains, corrections = corrector.compute_corrections(terms)
        entries = {terms: corrections}
        tolerances = np.maximum(MAX_ABSOLUTE_ERROR, MAX_RELATIVE_ERROR * gains)
        if (np.abs(corrections) > tolerances).any():
            draw_paths = search.find_paths(searched_draws.coefficients, forced_terms, step)
            for other_terms in _find_frequent_submodels(design, draw_paths):
                if other_terms != terms:
                    _, entries[other_terms] = corrector.compute_corrections(other_terms)
        search.corrections.set_entries(entries)
        exact_gains = np.nan_to_num(gains + corrections, nan=-np.inf)
        path.append(int(find_best_candidates(exact_gains[None])[0]))
    return path, search


def _find_frequent_submodels(design: Design, paths: Array) -> list[TermIndices]:
    """Return the most frequent submodels in `paths`, as many as can be corrected on `design`."""
    column_count = paths.shape[1] + 2  # one for each term, the candidate and the intercept
    affordable_count = 1 + CORRECTION_CELL_BUDGET // (design.predictor.matrix.size * column_count)
    path_counts = {terms: len(path_indices) for terms, path_indices in iter_submodels(paths)}
    by_frequency = sorted(path_counts, key=lambda terms: -path_counts[terms])
    return by_frequency[: min(MAX_CORRECTED_SUBMODELS, affordable_count)]


class _GainCorrector:
    """Compares exact gains with quadratic gains at the posterior mean.

    With group terms, both are those of the model whose effects are fixed at their mean. Their
    difference is then scaled by the fraction of the term's gain that the effects do not absorb.
    """

    def __init__(self, projector: Projector, search: QuadraticSearch) -> None:
        """Prepare to correct `search` for the reference of `projector`."""
        self.search = search
        self.center = projector.draws.point_estimate
        self.ungrouped_search: QuadraticSearch | None = None
        if projector.design.predictor.groups:
            design = _move_effects_to_offset(projector.design, self.center)
            center = self.center.select_parameters(design.family.parameter_names)
            projector = build_projector(design, center)
            self.ungrouped_search = QuadraticSearch(LeastSquaresProjector(design, center))
        assert isinstance(projector, IterativeProjector)
        self.exact_projector = projector
        self.target = SearchTargets(projector.summaries.mean(axis=0)[None])

    def compute_corrections(self, terms: TermIndices) -> tuple[Array, Array]:
        """Compare the gains of adding each term to the submodel `terms`.

        Returns
        -------
        gains : (term_count,)
            The quadratic gains.
        corrections : (term_count,)
            The exact minus the quadratic gains, or NaN for a term that is not a candidate.
        """
        coefficients = self.center.coefficients
        gains = self.search.compute_gains(coefficients, terms)[0]
        if self.ungrouped_search is None:
            ungrouped_gains = gains
            unabsorbed_fractions = np.ones(len(gains))
        else:
            ungrouped_gains = self.ungrouped_search.compute_gains(coefficients, terms)[0]
            unabsorbed_fractions = np.minimum(gains / (ungrouped_gains + TINY), 1)
        candidates = find_candidates(self.exact_projector.design, terms)
        losses = self.exact_projector.compute_losses(terms, candidates, self.target)[0]
        errors = -losses - ungrouped_gains[candidates]
        # The losses have an unknown constant, so the weakest candidate's gain is taken as exact.
        errors = errors - errors[losses.argmax()]
        corrections = np.full(len(gains), np.nan)
        corrections[candidates] = errors * unabsorbed_fractions[candidates]
        return gains, corrections


def _move_effects_to_offset(design: Design, center: Draws) -> Design:
    """Return `design` without group terms, with the effects of the draw `center` as an offset."""
    predictor = design.predictor
    assert predictor.groups
    offset = predictor.offset + predictor.groups.compute_eta(slice(None), center)[:, 0]
    return design.replace_predictor(offset=offset, groups=None).with_clusters(None)
