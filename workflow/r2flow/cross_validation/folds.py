"""Folds: weighted draws that represent the posterior without a row or a cluster.

The weights come from Pareto-smoothed importance sampling (PSIS) of the full posterior's draws or,
where that is unreliable, the draws come from a refit.

References
----------
Vehtari, Gelman and Gabry (2017). Practical Bayesian model evaluation using leave-one-out
cross-validation and WAIC.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from r2flow.cross_validation.bridge_sampling import compute_bridge_log_weights
from r2flow.cross_validation.cluster_likelihood import ClusterLikelihood
from r2flow.cross_validation.draw_thinning import thin_to_budget, thin_with_moment_matching
from r2flow.model.design import Design
from r2flow.model.draws import Draws
from r2flow.numerics.float32 import MIN_FLOAT32_CELLS, compute_shifted_exp
from r2flow.numerics.psis import compute_log_sum_exp, compute_psis_weights
from r2flow.utils.arrays import Array
from r2flow.utils.batches import BATCH_CELL_COUNT, iter_batches

# A row or cluster whose Pareto k is higher with thinned draws is weighted again with all draws.
MAX_THINNED_PARETO_K = 0.6
# With thinned draws, log importance ratios with a smaller range need no smoothing.
MIN_THINNED_LOG_RATIO_RANGE = 1.5


@dataclass(frozen=True)
class Refit:
    """Posterior draws of the model with some rows held out or tempered.

    Attributes
    ----------
    held_out_rows
        The indices of those rows.
    draws
        The refit's draws.
    inverse_temperature
        The power to which the likelihood of `held_out_rows` is raised. At 0 they are left out, and
        a higher value gives a tempered refit between that one and the full fit.
    """

    held_out_rows: Array
    draws: Draws
    inverse_temperature: float = 0.0


@dataclass(frozen=True)
class Fold:
    """Rows that share a set of draws, each with the weights that leave it out.

    Attributes
    ----------
    rows : Array of shape (row_count,)
        The rows' indices in the design.
    draws
        The full posterior's draws, which may be thinned, or those of refits.
    log_weights : Array of shape (row_count, draw_count)
        The logarithms of weights that sum to 1 in each row.
    pareto_parameters : Array of shape (row_count, 2)
        Each row's Pareto k and scale, or NaN if the draws come from refits.
    uses_float32
        Whether averages over the draws are computed in single precision.
    """

    rows: Array
    draws: Draws
    log_weights: Array
    pareto_parameters: Array
    uses_float32: bool = False

    @cached_property
    def weights(self) -> Array:
        """The exponentials of `log_weights`, normalized again in float64."""
        weights = compute_shifted_exp(self.log_weights, self.uses_float32).astype(float, copy=False)
        weights /= weights.sum(axis=1, keepdims=True)
        return weights

    def thin_to(self, draw_count: int) -> Self:
        """Keep at most `draw_count` evenly spaced draws, and normalize their weights again."""
        if draw_count >= len(self.draws):
            return self
        log_weights = self.log_weights[:, np.arange(draw_count) * len(self.draws) // draw_count]
        log_weights -= compute_log_sum_exp(log_weights, self.uses_float32)[:, None]
        return replace(self, draws=self.draws.thin_to(draw_count), log_weights=log_weights)


def compute_log_likelihood(design: Design, draws: Draws, rows: Array | slice) -> Array:
    """Compute the log likelihood of `rows` at `draws`, with the shape `(row_count, draw_count)`.

    It is conditional on the group effects and on each row's observed predictor values. Missing
    values are integrated out.
    """
    predictive = design.build_predictive(rows, draws, keep_group_effects=True)
    return predictive.compute_log_density(design.response.values[rows, None]).astype(
        float, copy=False
    )


def iter_folds(
    design: Design,
    draws: Draws,
    refits: Sequence[Refit] = (),
    rows: Array | None = None,
    max_cell_count: int = BATCH_CELL_COUNT,
    loo: Mapping[str, Array] | None = None,
) -> Iterator[Fold]:
    """Yield folds that together contain each of `rows` exactly once.

    Parameters
    ----------
    design
        If it holds out clusters, each row is left out with its cluster, and otherwise with its
        duplicates.
    draws
        The draws of the full posterior.
    refits
        A row that one of these holds out uses that refit's draws. The other rows use PSIS.
    rows
        The indices of the rows to leave out; by default, all.
    max_cell_count
        The maximum number of weights (rows × draws) in a fold.
    loo
        The result of `compute_pointwise_loo` for `draws`, whose Pareto fits are then reused. It is
        ignored if `design` holds out clusters.
    """
    remaining_rows = np.arange(design.row_count) if rows is None else rows
    uses_float32 = design.row_count * len(draws) > MIN_FLOAT32_CELLS
    holds_out_clusters = design.splitter.held_out_cluster_codes is not None

    for refit in refits:
        if refit.inverse_temperature:
            continue
        refit_rows = np.intersect1d(refit.held_out_rows, remaining_rows)
        remaining_rows = np.setdiff1d(remaining_rows, refit_rows)
        if len(refit.held_out_rows) == len(refit_rows) == 1 and not holds_out_clusters:
            yield _build_bridged_fold(design, draws, refit, refits)
        else:
            yield from _iter_refit_folds(refit, refit_rows, max_cell_count, uses_float32)

    if holds_out_clusters:
        yield from _iter_cluster_folds(design, draws, remaining_rows, max_cell_count, uses_float32)
    elif loo is None:
        yield from _iter_row_folds(design, draws, remaining_rows, max_cell_count, uses_float32)
    else:
        yield from _iter_restored_folds(
            design, draws, loo, remaining_rows, max_cell_count, uses_float32
        )


def _build_bridged_fold(
    design: Design, draws: Draws, refit: Refit, all_refits: Sequence[Refit]
) -> Fold:
    """Build the fold of the single row that `refit` holds out, by bridge sampling.

    The fold pools the draws of that row's refits among `all_refits`, tempered or not, with as many
    of the full posterior's `draws` as `refit` has.
    """
    rows = refit.held_out_rows
    row_refits = [other for other in all_refits if np.array_equal(other.held_out_rows, rows)]
    row_refits.append(Refit(rows, draws.thin_to(len(refit.draws)), inverse_temperature=1))
    row_refits.sort(key=lambda row_refit: row_refit.inverse_temperature)

    log_weights = compute_bridge_log_weights(
        [compute_log_likelihood(design, row_refit.draws, rows)[0] for row_refit in row_refits],
        np.array([row_refit.inverse_temperature for row_refit in row_refits]),
    )
    pooled_draws = Draws.from_parts([row_refit.draws for row_refit in row_refits])
    return Fold(rows, pooled_draws, log_weights, pareto_parameters=np.full((1, 2), np.nan))


def _iter_refit_folds(
    refit: Refit, rows: Array, max_cell_count: int, uses_float32: bool
) -> Iterator[Fold]:
    """Yield the folds of `rows`, which `refit` holds out, with equal weights on its draws."""
    draw_count = len(refit.draws)
    for batch in iter_batches(len(rows), draw_count, max_cell_count):
        batch_rows = rows[batch]
        log_weights = np.full((len(batch_rows), draw_count), -np.log(draw_count))
        pareto_parameters = np.full((len(batch_rows), 2), np.nan)
        yield Fold(batch_rows, refit.draws, log_weights, pareto_parameters, uses_float32)


def _iter_row_folds(
    design: Design, draws: Draws, rows: Array, max_cell_count: int, uses_float32: bool
) -> Iterator[Fold]:
    """Yield the PSIS folds of `rows`: with thinned draws, or with all `draws` where k is high."""
    for fold_draws in (thin_to_budget(draws, design.row_count), draws):
        is_thinned = fold_draws is not draws
        deferred_rows = []
        for batch in iter_batches(len(rows), len(fold_draws), max_cell_count):
            batch_rows = rows[batch]
            log_weights, pareto_parameters = _compute_row_weights(
                design, fold_draws, batch_rows, is_thinned, uses_float32
            )
            has_high_k = pareto_parameters[:, 0] > MAX_THINNED_PARETO_K
            if is_thinned and has_high_k.any():
                deferred_rows.append(batch_rows[has_high_k])
                log_weights = log_weights[~has_high_k]
                pareto_parameters = pareto_parameters[~has_high_k]
                batch_rows = batch_rows[~has_high_k]
            if len(batch_rows):
                yield Fold(batch_rows, fold_draws, log_weights, pareto_parameters, uses_float32)
        if not deferred_rows:
            return
        rows = np.concatenate(deferred_rows)


def _iter_restored_folds(
    design: Design,
    draws: Draws,
    loo: Mapping[str, Array],
    rows: Array,
    max_cell_count: int,
    uses_float32: bool,
) -> Iterator[Fold]:
    """Yield the PSIS folds of `rows` from the draw counts and Pareto fits that `loo` records."""
    draw_counts = loo["draws"][rows]
    for draw_count in np.unique(draw_counts).astype(int).tolist():
        fold_draws = thin_with_moment_matching(draws, draw_count)
        is_thinned = fold_draws is not draws
        matching_rows = rows[draw_counts == draw_count]
        for batch in iter_batches(len(matching_rows), draw_count, max_cell_count):
            batch_rows = matching_rows[batch]
            known_parameters = np.column_stack(
                [loo["pareto_k"][batch_rows], loo["pareto_scale"][batch_rows]]
            )
            log_weights, pareto_parameters = _compute_row_weights(
                design, fold_draws, batch_rows, is_thinned, uses_float32, known_parameters
            )
            yield Fold(batch_rows, fold_draws, log_weights, pareto_parameters, uses_float32)


def _compute_row_weights(
    design: Design,
    draws: Draws,
    rows: Array,
    is_thinned: bool,
    uses_float32: bool,
    pareto_parameters: Array | None = None,
) -> tuple[Array, Array]:
    """Compute the PSIS weights of `draws` that leave out each of `rows` with its duplicates.

    `is_thinned` tells whether `draws` is a subset of the posterior's draws. The other parameters
    and the result are those of `compute_psis_weights`.
    """
    log_likelihood = compute_log_likelihood(design, draws, rows)
    if design.splitter.duplicate_codes is not None:
        multiplicities = np.bincount(design.splitter.duplicate_codes)[
            design.splitter.duplicate_codes[rows], None
        ]
        log_likelihood = log_likelihood * multiplicities
    min_log_ratio_range = MIN_THINNED_LOG_RATIO_RANGE if is_thinned else 0
    return compute_psis_weights(
        log_likelihood, pareto_parameters, min_log_ratio_range, uses_float32
    )


def _iter_cluster_folds(
    design: Design, draws: Draws, rows: Array, max_cell_count: int, uses_float32: bool
) -> Iterator[Fold]:
    """Yield PSIS folds in which each of `rows` has the weights that leave out its whole cluster.

    A cluster uses thinned draws, or all `draws` if its Pareto k is high with those.
    """
    for fold_draws in (thin_to_budget(draws, design.row_count), draws):
        if not len(rows):
            return
        is_thinned = fold_draws is not draws
        deferred_rows = []
        for clusters in ClusterLikelihood(design, fold_draws).iter_cluster_batches(rows):
            log_weights, pareto_parameters = compute_psis_weights(
                clusters.log_likelihood, uses_float32=uses_float32
            )
            pareto_k = pareto_parameters[clusters.cluster_indices, 0]
            is_deferred = (pareto_k > MAX_THINNED_PARETO_K) & is_thinned
            deferred_rows.append(clusters.rows[is_deferred])
            accepted_rows = clusters.rows[~is_deferred]
            cluster_indices = clusters.cluster_indices[~is_deferred]
            for batch in iter_batches(len(accepted_rows), len(fold_draws), max_cell_count):
                yield Fold(
                    accepted_rows[batch],
                    fold_draws,
                    log_weights[cluster_indices[batch]],
                    pareto_parameters[cluster_indices[batch]],
                    uses_float32,
                )
        rows = np.concatenate(deferred_rows)
