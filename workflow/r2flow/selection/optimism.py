"""The optimism of a search: how much better a row is predicted if the search has included it.

For a shift e, a row i is scored along two paths. One is that of the target m + e on all rows, with
m the posterior mean. The other is that of m₋ᵢ + e without the row, with m₋ᵢ its held-out posterior
mean. The optimism is the mean difference of the two scores (docs/methods.md, "Smoothing").
"""

from typing import NamedTuple

import numpy as np

from r2flow.model.predictive_distribution import GOLDEN_RATIO_CONJUGATE
from r2flow.selection.path_projection import project_paths
from r2flow.selection.scored_rows import PointScores, ScoredRows, score_point_predictions
from r2flow.selection.shifted_searches import ShiftedSearches
from r2flow.utils.arrays import Array
from r2flow.utils.batches import BATCH_CELL_COUNT

# Near a tie, the paths of all rows of a shift change together. So many shifts with few rows each
# have far less Monte Carlo error than few shifts with all rows.
ROWS_PER_SHIFT = 12
AMPLIFIED_STEP_LENGTH = 0.3  # as a fraction of the typical length of a shift; chosen empirically
MAX_AMPLIFIED_LEVERAGE = 0.5  # of a held-out set; at 1 the downdated Gram matrix is singular
MIN_DIVISOR = 1e-12  # keeps the amplification finite for a row without influence
# The weight of the extrapolation to no shift. It lies between 1/3, which is exact for an
# attenuation that is quadratic in the shift, and 1, which is exact for a linear one.
EXTRAPOLATION_WEIGHT = 0.5
MAX_EXTRAPOLATION_FACTOR = 2.5  # a larger ratio of two totals near zero is Monte Carlo error


class Optimism(NamedTuple):
    """The optimism of each submodel along a path, from 0 terms to all `size`.

    Attributes
    ----------
    elpd : (size + 1,)
        The optimism of the elpd, summed over all rows of the design.
    mean : (size + 1, scored_row_count)
        The change in each scored row's expected response if the search includes the row. Where only
        a sample of the rows is searched, the others have zero, and the sample's changes are divided
        by its share of the design. A sum over all rows, as in R², is then corrected in full.
    """

    elpd: Array
    mean: Array


def estimate_optimism(
    shifted: ShiftedSearches, scored: ScoredRows, sequence_start: int
) -> Optimism:
    """Estimate the optimism from `ROWS_PER_SHIFT` of the `scored` rows for each of `shifted`.

    The rows are taken from a fixed cyclic sequence, beginning at index `sequence_start`.
    """
    design = shifted.design
    shift_indices, row_positions = _assign_rows_to_shifts(shifted, scored, sequence_start)
    steps = scored.means.coefficients - shifted.center
    amplifications = _compute_amplifications(shifted, scored, steps)

    elpd_sums, mean_sums = np.zeros((2, len(scored.rows), shifted.size + 1))
    max_row_count = BATCH_CELL_COUNT // (design.predictor.slope_count + 1)
    set_indices = scored.set_indices[row_positions]
    batches = scored.deleted_rows.partition.iter_batches(set_indices, max_row_count)
    for search_indices, batch in batches:
        positions = row_positions[search_indices]
        batch_shifts = shift_indices[search_indices]
        amplification = amplifications[positions, None]
        deleted = scored.deleted_rows.gather_rows(batch.set_indices)
        targets = shifted.center + amplification * steps[positions] + shifted.shifts[batch_shifts]
        held_out_paths = shifted.search.find_paths(
            targets, shifted.forced_terms, shifted.size, deleted * np.sqrt(amplification[..., None])
        )
        full_data_paths = shifted.paths[batch_shifts]
        is_different = (full_data_paths != held_out_paths).any(axis=1)
        if not is_different.any():
            continue
        positions = positions[is_different]
        deleted = deleted[is_different]
        amplification = amplification[is_different]
        for sign, paths in ((1, full_data_paths), (-1, held_out_paths)):
            scores = _score_paths(shifted, scored, positions, paths[is_different], deleted)
            np.add.at(elpd_sums, positions, sign * scores.log_density.T / amplification)
            np.add.at(mean_sums, positions, sign * scores.mean.T / amplification)

    search_counts = np.bincount(row_positions, minlength=len(scored.rows))[:, None]
    sampled_elpd = (elpd_sums / search_counts.clip(1)).sum(axis=0)
    sampled_row_count = np.count_nonzero(search_counts)
    return Optimism(
        elpd=sampled_elpd * design.row_count / sampled_row_count,
        mean=(mean_sums / search_counts.clip(1)).T * (design.row_count / sampled_row_count),
    )


def _assign_rows_to_shifts(
    shifted: ShiftedSearches, scored: ScoredRows, sequence_start: int
) -> tuple[Array, Array]:
    """Pair each shift of `shifted` with `ROWS_PER_SHIFT` of the `scored` rows.

    Each antithetic pair of shifts takes the next rows of a low-discrepancy sequence, from index
    `sequence_start` on. The sequence does not depend on the order of the rows in the data.

    Returns
    -------
    shift_indices, row_positions : (shift_count * ROWS_PER_SHIFT,)
        For each held-out search, the index of its shift and the position of its row in `scored`.
    """
    canonical_ranks = np.argsort(shifted.design.canonical_row_order)[scored.rows]
    row_sequence = np.argsort(canonical_ranks * GOLDEN_RATIO_CONJUGATE % 1)
    shift_indices = np.arange(len(shifted.shifts)).repeat(ROWS_PER_SHIFT)
    pair_starts = sequence_start + shift_indices // 2 * ROWS_PER_SHIFT
    sequence_indices = pair_starts + np.arange(len(shift_indices)) % ROWS_PER_SHIFT
    return shift_indices, row_sequence[sequence_indices % len(row_sequence)]


def _compute_amplifications(shifted: ShiftedSearches, scored: ScoredRows, steps: Array) -> Array:
    """Return the factor, at least 1, by which the influence of each `scored` row is amplified.

    `steps`, of shape `(scored_row_count, column_count)`, holds m₋ᵢ − m. That step and the row's
    downdate are scaled towards the length of a shift in `shifted`, and the difference of the scores
    is divided by the same factor. The row then changes the path more often, which keeps the mean
    and reduces the Monte Carlo error.
    """
    step_lengths = np.linalg.norm(steps @ shifted.search.gram.r_factor[1:].T, axis=1)
    amplified_length = AMPLIFIED_STEP_LENGTH * shifted.scale * np.sqrt(shifted.posterior_squares)
    length_factors = amplified_length / (step_lengths + MIN_DIVISOR)
    leverage_limits = MAX_AMPLIFIED_LEVERAGE / (scored.max_leverages + MIN_DIVISOR)
    return np.minimum(length_factors, leverage_limits).clip(1)


def _score_paths(
    shifted: ShiftedSearches, scored: ScoredRows, positions: Array, paths: Array, deleted: Array
) -> PointScores:
    """Score the `scored` rows at `positions` by projections of their held-out posterior means.

    Each row has its own row of `paths`, and its own `deleted` rows, which the projections leave
    out. The scores have shape `(size + 1, len(positions))`.
    """
    design = shifted.design
    rows = scored.rows[positions]
    means = scored.means[positions]
    projections = project_paths(
        shifted.search.gram, means.coefficients, paths, scored.predictors[positions], deleted
    )
    training_row_counts = design.row_count - scored.set_sizes[positions]
    parameters = shifted.project_parameters(
        means, projections.residual_squares.T, training_row_counts
    )
    eta = scored.eta[positions] + projections.eta_differences.T
    eta_variance = None if scored.eta_variance is None else scored.eta_variance[positions].T
    return score_point_predictions(
        design.family,
        design.response.values[rows],
        eta,
        design.add_trials(parameters, rows),
        eta_variance,
    )


def extrapolate_optimism(narrow: Optimism, wide: Optimism) -> Optimism:
    """Combine the estimate `narrow` with the estimate `wide` from shifts twice as large.

    A shift attenuates the influence of the rows on the search, and so the optimism. The mean of the
    two estimates gives the shape over the sizes. Their totals, extrapolated to no shift, give the
    level.
    """
    elpd = (narrow.elpd + wide.elpd) / 2
    mean = (narrow.mean + wide.mean) / 2
    narrow_total = narrow.elpd.sum()
    unshifted_total = narrow_total + EXTRAPOLATION_WEIGHT * (narrow_total - wide.elpd.sum())
    factor = 1.0
    if elpd.sum() > 0:
        factor = np.clip(unshifted_total / elpd.sum(), 1, MAX_EXTRAPOLATION_FACTOR)
    return Optimism(factor * elpd, factor * mean)
