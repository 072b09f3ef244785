"""Cross-validation of the forward search: each fold's path, and the scores of its held-out rows."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from r2flow.cross_validation.folds import Fold, Refit, iter_folds
from r2flow.cross_validation.scores import score_fold
from r2flow.model.design import Design
from r2flow.model.draws import Draws
from r2flow.model.predictive_distribution import PredictiveDistribution
from r2flow.selection.deletion import PREDICTION_BATCH_CELLS
from r2flow.selection.gain_corrections import GainCorrections
from r2flow.selection.held_out import HeldOutSets
from r2flow.selection.held_out_predictions import iter_held_out_predictions
from r2flow.selection.iterative_search import find_exact_paths
from r2flow.selection.least_squares_projector import LeastSquaresProjector
from r2flow.selection.projector import IterativeProjector, Projector
from r2flow.selection.projectors import build_projector, count_projected_draws
from r2flow.selection.quadratic_search import QuadraticSearch
from r2flow.selection.submodels import PATH_DTYPE, TermIndices, iter_submodels
from r2flow.utils.arrays import Array
from r2flow.utils.batches import iter_batches
from r2flow.utils.parallel import run_in_threads

logger = logging.getLogger(__name__)

MAX_FOLD_CELLS = 8_000_000  # rows × draws, which bounds the memory of a fold's importance weights
# Draws × rows. An iterative projection solves an optimization problem for each draw.
FOLD_PROJECTION_BUDGET = 200_000


@dataclass(frozen=True)
class Validation:
    """The cross-validated paths and predictions of a forward search.

    The `size_count` submodel sizes run from the number of forced terms to `max_size`.

    Attributes
    ----------
    paths : (row_count, max_size)
        The term indices in their order of entry, in the search that leaves out each row. With
        smoothing, a design of more than 6,000 rows has paths only for a subsample of that size.
    elpd : (size_count + 1, row_count)
        The log predictive density of each held-out row, for each size and then for the reference.
    mean : (size_count + 1, row_count)
        The expected response of each held-out row, in the same order.
    pareto_k : (row_count,)
        The Pareto k of each row's importance weights; NaN for a row that a refit predicts.
    optimism : (size_count,)
        The amount by which the sum of `elpd` overstates the performance; 0 without smoothing.
    search_sd : (size_count,)
        The standard deviation that the variability of the search adds to that sum; 0 without
        smoothing.
    """

    paths: Array
    elpd: Array
    mean: Array
    pareto_k: Array
    optimism: Array
    search_sd: Array


def validate_search(
    design: Design,
    draws: Draws,
    refits: Sequence[Refit],
    forced_terms: Sequence[int],
    max_size: int,
    loo: Mapping[str, Array] | None = None,
    *,
    fixed_path: Sequence[int] | None = None,
    fold_callback: Callable[[Fold], None] | None = None,
    worker_count: int = 1,
    corrections: GainCorrections | None = None,
) -> Validation:
    """Repeat the search without each row, and score that row by the submodels of its own path.

    The row has weight 0 in the search and in the projections. So have its duplicates, and the other
    rows of its cluster or refit.

    Parameters
    ----------
    design, draws
        The design and the posterior draws of the reference.
    refits
        The reference's refits, for the rows that importance sampling cannot leave out.
    forced_terms
        The indices of the terms that every submodel has.
    max_size
        The number of terms in the largest submodel.
    loo
        The result of `compute_pointwise_loo` for `draws`, whose Pareto fits are then reused.
    fixed_path
        If given, no search is run, and every row is scored by the submodels of this path.
    fold_callback
        A function that is called with each fold, after its draws have been thinned.
    worker_count
        The number of threads that score the sizes.
    corrections
        The gain corrections for a search by least squares.
    """
    sizes = range(len(forced_terms), max_size + 1)
    validation = Validation(
        paths=np.empty((design.row_count, max_size), PATH_DTYPE),
        elpd=np.empty((len(sizes) + 1, design.row_count)),
        mean=np.empty((len(sizes) + 1, design.row_count)),
        pareto_k=np.empty(design.row_count),
        optimism=np.zeros(len(sizes)),
        search_sd=np.zeros(len(sizes)),
    )
    partition = HeldOutSets.from_design(design, refits)
    draw_count = count_projected_draws(design, FOLD_PROJECTION_BUDGET)
    previous_draws = None
    for fold in iter_folds(design, draws, refits, max_cell_count=MAX_FOLD_CELLS, loo=loo):
        has_new_draws = fold.draws is not previous_draws
        previous_draws = fold.draws
        fold = fold.thin_to(draw_count)
        if has_new_draws:
            projector = build_projector(design, fold.draws)
        # These draws are equal to the fold's, and keep their cached properties.
        fold = replace(fold, draws=projector.draws)

        if fixed_path is None:
            paths = _search_fold(projector, partition, fold, forced_terms, max_size, corrections)
        else:
            paths = np.tile(np.array(fixed_path, PATH_DTYPE), (len(fold.rows), 1))
        validation.paths[fold.rows] = paths
        validation.pareto_k[fold.rows] = fold.pareto_parameters[:, 0]
        if fold_callback:
            fold_callback(fold)
        logger.info("selection: row %d of %d", fold.rows[-1] + 1, design.row_count)

        _score_reference(validation, design, fold)
        tasks = [
            partial(_score_size, validation, projector, partition, fold, paths[:, :size], index)
            for index, size in enumerate(sizes)
        ]
        run_in_threads(tasks, worker_count)
    return validation


def _search_fold(
    projector: Projector,
    partition: HeldOutSets,
    fold: Fold,
    forced_terms: Sequence[int],
    size: int,
    corrections: GainCorrections | None,
) -> Array:
    """Return the path, `(len(fold.rows), size)`, of the search that leaves out each row of `fold`.

    The rows of one set of `partition` have the same importance weights, so they share one search.
    """
    set_indices, first_positions, set_positions = np.unique(
        partition.codes[fold.rows], return_index=True, return_inverse=True
    )
    importance_weights = fold.weights[first_positions]
    if isinstance(projector, LeastSquaresProjector):
        search = QuadraticSearch(projector, corrections)
        coefficients = importance_weights @ fold.draws.coefficients
        paths = search.find_held_out_paths(coefficients, forced_terms, size, partition, set_indices)
        return paths[set_positions]
    assert isinstance(projector, IterativeProjector)
    paths = np.empty((len(set_indices), size), PATH_DTYPE)
    for positions, batch in partition.iter_batches(set_indices, projector.design.row_count):
        targets = projector.build_targets(importance_weights[positions], batch)
        paths[positions] = find_exact_paths(projector, targets, forced_terms, size)
    return paths[set_positions]


def _score_reference(validation: Validation, design: Design, fold: Fold) -> None:
    """Write the reference's scores for the rows of `fold` into the last row of `validation`."""
    for block in iter_batches(len(fold.rows), len(fold.draws), PREDICTION_BATCH_CELLS):
        rows = fold.rows[block]
        elpd, mean = score_fold(
            design.build_predictive(rows, fold.draws), design.response.values[rows], fold, block
        )
        validation.elpd[-1, rows] = elpd
        validation.mean[-1, rows] = mean


def _score_size(
    validation: Validation,
    projector: Projector,
    partition: HeldOutSets,
    fold: Fold,
    paths: Array,
    size_index: int,
) -> None:
    """Score each row of `fold` by its submodel in `paths`, into row `size_index` of `validation`.

    `paths` has shape `(len(fold.rows), size)`. The reference must have been scored already, because
    the submodel with all terms copies its scores.
    """
    design = projector.design
    if paths.shape[1] == len(design.predictor.terms):
        validation.elpd[size_index, fold.rows] = validation.elpd[-1, fold.rows]
        validation.mean[size_index, fold.rows] = validation.mean[-1, fold.rows]
        return
    for terms, path_indices in iter_submodels(paths):
        predictions = iter_fold_predictions(projector, partition, fold, terms, path_indices)
        for positions, predicted in predictions:
            rows = fold.rows[positions]
            elpd, mean = score_fold(predicted, design.response.values[rows], fold, positions)
            validation.elpd[size_index, rows] = elpd
            validation.mean[size_index, rows] = mean


def iter_fold_predictions(
    projector: Projector,
    partition: HeldOutSets,
    fold: Fold,
    terms: TermIndices,
    positions: Array | None = None,
) -> Iterator[tuple[Array | slice, PredictiveDistribution]]:
    """Yield blocks of positions in `fold.rows`, with the predictions of the submodel `terms`.

    For each row, the draws of `projector` are projected without the row's set in `partition`. The
    blocks cover `positions`, or by default all rows of the fold.
    """
    if positions is None:
        positions = np.arange(len(fold.rows))
    positions = positions[np.argsort(fold.rows[positions])]
    sorted_rows = fold.rows[positions]
    for rows, predicted in iter_held_out_predictions(projector, partition, terms, sorted_rows):
        yield _to_slice_if_consecutive(positions[np.searchsorted(sorted_rows, rows)]), predicted


def _to_slice_if_consecutive(indices: Array) -> Array | slice:
    """Return consecutive `indices` as a slice, which indexes without a copy, and others as is."""
    if (np.diff(indices) == 1).all():
        return slice(indices[0], indices[-1] + 1)
    return indices
