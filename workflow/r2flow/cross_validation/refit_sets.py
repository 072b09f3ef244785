"""The choice of the refits that replace importance sampling where Pareto k is too high."""

import math
from collections.abc import Mapping

import numpy as np
import pandas as pd

from r2flow.cross_validation.folds import Refit, compute_log_likelihood
from r2flow.model.design import Design
from r2flow.model.draws import Draws
from r2flow.numerics.psis import get_max_pareto_k
from r2flow.utils.arrays import Array

MAX_REFIT_COUNT = 10
# Above this Pareto k, the importance ratios have an infinite variance.
MAX_FINITE_VARIANCE_K = 0.5
# With group terms, a constant share of the rows or clusters has a high k. So one refit holds out up
# to one row, or one cluster, in this many.
ROWS_PER_HELD_OUT_ROW = 2000
CLUSTERS_PER_HELD_OUT_CLUSTER = 200

MAX_TEMPERING_STEP_COUNT = 8
# One tempering step bridges this difference in the row's mean log likelihood, and n steps bridge
# n² times as much.
LOG_LIKELIHOOD_DIFFERENCE_PER_STEP = 4


def has_high_pareto_k(loo: Mapping[str, Array]) -> Array:
    """Return whether PSIS is unreliable for each row of `loo`, from `compute_pointwise_loo`."""
    return loo["pareto_k"] > get_max_pareto_k(loo["draws"])


def choose_refit_sets(
    design: Design, loo: Mapping[str, Array], is_refit_cheap: bool = False
) -> list[Array]:
    """Choose the rows that each refit holds out.

    If `design` holds out clusters, the sets contain the clusters with a high Pareto k. Otherwise
    they contain the rows with a high k or, if those need more than `MAX_REFIT_COUNT` refits, they
    are a K-fold partition of all rows. A row is always held out with its duplicates.

    Parameters
    ----------
    design
        The design of the full fit.
    loo
        The result of `compute_pointwise_loo` without refits.
    is_refit_cheap
        Whether rows with a k above `MAX_FINITE_VARIANCE_K` are refitted too, provided that some
        row needs a refit and that at most `MAX_REFIT_COUNT` rows are above that value.

    Returns
    -------
    list of Array
        The disjoint row indices of at most `MAX_REFIT_COUNT` refits.
    """
    if design.splitter.held_out_cluster_codes is None:
        return _choose_row_sets(design, loo, is_refit_cheap)
    return _choose_cluster_sets(design, loo, design.splitter.held_out_cluster_codes)


def _choose_cluster_sets(
    design: Design, loo: Mapping[str, Array], cluster_codes: Array
) -> list[Array]:
    """Partition the clusters of `cluster_codes` with a high Pareto k in `loo` into refit sets."""
    order = design.canonical_row_order
    held_out_codes = pd.unique(cluster_codes[order][has_high_pareto_k(loo)[order]])
    cluster_count = cluster_codes.max() + 1
    clusters_per_refit = max(cluster_count // CLUSTERS_PER_HELD_OUT_CLUSTER, 1)
    refit_count = min(math.ceil(len(held_out_codes) / clusters_per_refit), MAX_REFIT_COUNT)
    return _assign_round_robin(cluster_codes, held_out_codes, refit_count)


def _choose_row_sets(design: Design, loo: Mapping[str, Array], is_refit_cheap: bool) -> list[Array]:
    """Partition the rows with a high Pareto k in `loo`, or else all rows, into refit sets."""
    # A row's code is the index of the first of its duplicates.
    row_codes = design.splitter.duplicate_codes
    if row_codes is None:
        row_codes = np.arange(design.row_count)

    held_out_codes = np.unique(row_codes[has_high_pareto_k(loo)])
    heavy_tail_codes = np.unique(row_codes[loo["pareto_k"] > MAX_FINITE_VARIANCE_K])
    if is_refit_cheap and 0 < len(held_out_codes) <= len(heavy_tail_codes) <= MAX_REFIT_COUNT:
        held_out_codes = np.union1d(held_out_codes, heavy_tail_codes)

    rows_per_refit = (
        max(design.row_count // ROWS_PER_HELD_OUT_ROW, 1) if design.predictor.groups else 1
    )
    refit_count = math.ceil(len(held_out_codes) / rows_per_refit)
    if refit_count <= MAX_REFIT_COUNT:
        return _assign_round_robin(row_codes, held_out_codes, refit_count)

    order = design.canonical_row_order
    all_codes = order[row_codes[order] == order]
    return _assign_round_robin(row_codes, all_codes, MAX_REFIT_COUNT)


def _assign_round_robin(row_codes: Array, held_out_codes: Array, set_count: int) -> list[Array]:
    """Assign `held_out_codes` in turn to `set_count` sets, and return each set's row indices.

    `row_codes` has the code of every row. If `held_out_codes` follows the canonical row order, the
    sets are balanced in the outcome, and equal for all models of a design.
    """
    return [
        np.flatnonzero(np.isin(row_codes, held_out_codes[set_index::set_count]))
        for set_index in range(set_count)
    ]


def choose_tempering_schedule(design: Design, draws: Draws, refit: Refit) -> Array:
    """Choose the inverse temperatures of the tempered refits between `refit` and the full fit.

    An outlier's predictive density comes from the far tail of `refit`, which none of its draws
    reaches. With a tempered refit at each of the returned values, adjacent posteriors from `refit`
    to the full fit's `draws` overlap enough for bridge sampling.

    The values ascend strictly between 0 and 1. There are none if the two posteriors overlap
    already, or if `refit` holds out several rows, a cluster, or a row with missing values.
    """
    rows = refit.held_out_rows
    if len(rows) > 1 or design.splitter.held_out_cluster_codes is not None:
        return np.empty(0)
    if design.predictor.missing_values and design.predictor.missing_values.is_missing[rows].any():
        return np.empty(0)

    full_log_likelihood = compute_log_likelihood(design, draws, rows).mean()
    refit_log_likelihood = compute_log_likelihood(design, refit.draws, rows).mean()
    difference = max(full_log_likelihood - refit_log_likelihood, 0)
    required_step_count = np.ceil(np.sqrt(difference / LOG_LIKELIHOOD_DIFFERENCE_PER_STEP))
    step_count = int(np.clip(required_step_count, 1, MAX_TEMPERING_STEP_COUNT))
    return (np.arange(1, step_count) / step_count) ** 2
