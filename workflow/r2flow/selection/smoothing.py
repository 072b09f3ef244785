"""A smoothed validation, which estimates the search's optimism around its target instead of at it.

Leaving out a row moves the target so little that the folds disagree only at near ties, where each
chooses the term that predicts its own row worst. That estimate is unbiased but has a high variance.
Here the target is first shifted by a fraction of a posterior deviation, many times, so that near
ties occur at every size in proportion to their probability (docs/methods.md, "Smoothing").
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from r2flow.cross_validation.folds import Refit
from r2flow.model.design import Design
from r2flow.model.draws import Draws
from r2flow.selection.held_out import HeldOutSets
from r2flow.selection.optimism import ROWS_PER_SHIFT, estimate_optimism, extrapolate_optimism
from r2flow.selection.quadratic_search import QuadraticSearch
from r2flow.selection.scored_rows import HeldOutMeans, ScoredRows
from r2flow.selection.search import Validation, validate_search
from r2flow.selection.search_noise import estimate_search_sd
from r2flow.selection.shifted_searches import ShiftedSearches
from r2flow.utils.arrays import Array

DEFAULT_SMOOTHING = 0.6  # the default ratio of a shift to a posterior deviation; chosen empirically
MAX_SCORED_ROWS = 6000  # a design with more rows is subsampled
VARIANCE_DRAW_COUNT = 400  # draws from which the posterior variance of η is estimated
# The number of held-out searches is as large as the budget allows, within these limits.
MIN_SEARCH_COUNT = 2400
MAX_SEARCH_COUNT = 20_000
SEARCH_CELL_BUDGET = 100_000_000  # searches × the cells of the Cholesky factor of each
REFINEMENT_FACTOR = 4  # on the number of searches, if the suggested size is uncertain
SCALE_COUNT = 2  # `smoothing`, and twice that
SIGN_COUNT = 2  # of a shift; both signs are searched without the same rows


def validate_with_smoothing(
    design: Design,
    draws: Draws,
    refits: Sequence[Refit],
    loo: Mapping[str, Array] | None,
    *,
    search: QuadraticSearch,
    forced_terms: Sequence[int],
    path: Sequence[int],
    smoothing: float,
    needs_refinement: Callable[[Validation], bool],
    worker_count: int = 1,
) -> Validation:
    """Cross-validate the submodels of `path`, and estimate the optimism and noise of the search.

    Parameters
    ----------
    design, draws, refits, loo, forced_terms, worker_count
        As in `validate_search`.
    search, path
        The results of `search_all_rows`.
    smoothing
        The ratio of a shift to a posterior deviation, which must be positive. Half of the shifts
        are twice as large.
    needs_refinement
        Decides from a first estimate whether to repeat it with `REFINEMENT_FACTOR` times as many
        searches. It is not asked if the budget allows only `MIN_SEARCH_COUNT`.

    Returns
    -------
    Validation
        Its `elpd` is that of `path`, and does not have `optimism` subtracted. Its `mean` is
        corrected for optimism, by the rows that were sampled on behalf of all (see `Optimism`).
        Beyond `MAX_SCORED_ROWS` rows, the fold `paths` cover only a subsample.
    """
    uniform_weights = np.full((1, len(draws)), 1 / len(draws))
    family_draws = draws.select_parameters(design.family.parameter_names)
    center = family_draws.compute_weighted_means(uniform_weights)
    held_out_means = HeldOutMeans(design, design.select_spread_rows(MAX_SCORED_ROWS), center)
    path_scores = validate_search(
        design,
        draws,
        refits,
        forced_terms,
        len(path),
        loo,
        fixed_path=path,
        fold_callback=held_out_means.add_fold,
        worker_count=worker_count,
    )
    partition = HeldOutSets.from_design(design, refits)
    scored = ScoredRows(search, partition, held_out_means, path)
    fold_paths = _find_fold_paths(scored, partition, forced_terms, len(path))
    deviations = family_draws.thin_to(VARIANCE_DRAW_COUNT).coefficients - center.coefficients
    posterior_squares = search.projector.compute_centered_squares(deviations).mean()
    point_estimate = replace(
        center, parameters={**draws.point_estimate.parameters, **center.parameters}
    )

    def run_shifted_searches(draw_count: int, scale: float) -> ShiftedSearches:
        """Search under the shifts that `draw_count` draws give at `scale`."""
        return ShiftedSearches.from_draws(
            search,
            family_draws.thin_to(draw_count),
            center=center.coefficients,
            scale=scale,
            forced_terms=forced_terms,
            size=len(path),
            posterior_squares=posterior_squares,
        )

    def estimate_validation(search_count: int) -> Validation:
        """Complete `path_scores` with estimates from about `search_count` held-out searches."""
        rows_per_scale = search_count // (SCALE_COUNT * SIGN_COUNT)
        draw_count = rows_per_scale // ROWS_PER_SHIFT
        narrow = run_shifted_searches(draw_count, smoothing)
        wide = run_shifted_searches(draw_count, 2 * smoothing)
        optimism = extrapolate_optimism(
            estimate_optimism(narrow, scored, sequence_start=0),
            estimate_optimism(wide, scored, sequence_start=rows_per_scale),
        )
        search_sd = estimate_search_sd(narrow, scored, point_estimate, path)
        min_size = len(forced_terms)
        mean = path_scores.mean.copy()
        mean[:-1, scored.rows] -= optimism.mean[min_size:]
        return replace(
            path_scores,
            paths=fold_paths,
            mean=mean,
            optimism=optimism.elpd[min_size:],
            search_sd=search_sd[min_size:],
        )

    search_count = _count_searches(scored, len(path))
    validation = estimate_validation(search_count)
    if search_count > MIN_SEARCH_COUNT and needs_refinement(validation):
        return estimate_validation(REFINEMENT_FACTOR * search_count)
    return validation


def _find_fold_paths(
    scored: ScoredRows, partition: HeldOutSets, forced_terms: Sequence[int], size: int
) -> Array:
    """Return the unshifted path, `(scored_row_count, size)`, that leaves out each `scored` row.

    The rows of one set of `partition` share one search, which starts with `forced_terms`.
    """
    set_indices, first_positions, set_positions = np.unique(
        scored.set_indices, return_index=True, return_inverse=True
    )
    targets = scored.means.coefficients[first_positions]
    paths = scored.search.find_held_out_paths(targets, forced_terms, size, partition, set_indices)
    return paths[set_positions]


def _count_searches(scored: ScoredRows, size: int) -> int:
    """Return how many searches of `size` terms to run without the sets of the `scored` rows."""
    mean_deleted_count = int(scored.deleted_rows.partition.sizes[scored.set_indices].mean())
    cell_count = scored.search.count_factor_cells(size, mean_deleted_count)
    return int(np.clip(SEARCH_CELL_BUDGET // cell_count, MIN_SEARCH_COUNT, MAX_SEARCH_COUNT))
