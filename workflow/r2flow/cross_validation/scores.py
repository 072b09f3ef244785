"""Scores of leave-one-out predictions: the expected log predictive density (elpd) and LOO-R².

References
----------
Vehtari, Gelman and Gabry (2017). Practical Bayesian model evaluation using leave-one-out
cross-validation and WAIC.
Gelman, Goodrich, Gabry and Vehtari (2019). R-squared for Bayesian regression models.
"""

import logging
from collections.abc import Sequence

import numpy as np

from r2flow.cross_validation.folds import Fold, Refit, iter_folds
from r2flow.model.design import Design
from r2flow.model.draws import Draws
from r2flow.model.predictive_distribution import PredictiveDistribution
from r2flow.numerics.psis import compute_log_sum_exp
from r2flow.utils.arrays import Array
from r2flow.utils.batches import iter_batches

log = logging.getLogger(__name__)

FOLD_CELL_COUNT = 200_000  # rows × draws; it bounds the temporary arrays
BOOTSTRAP_DRAW_COUNT = 8000
# More rows or clusters are pooled at random into this many bins, and the bootstrap reweights the
# bins. Its variance is the same, at a cost that does not grow with the table.
MAX_BOOTSTRAP_BIN_COUNT = 2000


def score_fold(
    predictive: PredictiveDistribution,
    y: Array,
    fold: Fold,
    row_indices: Array | slice = slice(None),
) -> tuple[Array, Array]:
    """Average the predictions for rows of `fold` over its draws, with its leave-one-out weights.

    Parameters
    ----------
    predictive
        The predictive distribution of the scored rows at each of the fold's draws.
    y : Array of shape (row_count,)
        The outcomes of the scored rows.
    fold
        The fold that contains the scored rows.
    row_indices
        The indices of the scored rows within `fold.rows`; by default, all.

    Returns
    -------
    elpd, mean : Array of shape (row_count,)
        Each row's log predictive density at `y`, and its expected outcome.
    """
    weighted_log_density = predictive.compute_log_density(y[:, None])
    weighted_log_density += fold.log_weights[row_indices]
    elpd = compute_log_sum_exp(weighted_log_density, fold.uses_float32)
    mean = np.vecdot(fold.weights[row_indices], predictive.compute_mean())
    return elpd, mean


def compute_pointwise_loo(
    design: Design, draws: Draws, refits: Sequence[Refit] = (), rows: Array | None = None
) -> dict[str, Array]:
    """Compute each row's leave-one-out prediction and score (Vehtari et al. 2017).

    Parameters
    ----------
    design
        If it holds out clusters, each row is predicted without its whole cluster.
    draws
        The draws of the full posterior.
    refits
        The refits that replace PSIS for the rows that they hold out.
    rows
        The indices of the rows to score; by default, all.

    Returns
    -------
    dict of Array of shape (design.row_count,)
        `elpd` is the log predictive density, `mean` the expected outcome, `pareto_k` and
        `pareto_scale` the Pareto fit (NaN for a refitted row), and `draws` the number of draws
        used. All are NaN outside `rows`.
    """
    names = ("elpd", "mean", "pareto_k", "pareto_scale", "draws")
    loo = {name: np.full(design.row_count, np.nan) for name in names}
    for fold in iter_folds(design, draws, refits, rows, max_cell_count=FOLD_CELL_COUNT):
        log.info("leave-one-out: row %d of %d", fold.rows[-1] + 1, design.row_count)
        predictive = design.build_predictive(fold.rows, fold.draws)
        elpd, mean = score_fold(predictive, design.response.values[fold.rows], fold)
        loo["elpd"][fold.rows] = elpd
        loo["mean"][fold.rows] = mean
        loo["pareto_k"][fold.rows] = fold.pareto_parameters[:, 0]
        loo["pareto_scale"][fold.rows] = fold.pareto_parameters[:, 1]
        loo["draws"][fold.rows] = len(fold.draws)
    return loo


def sum_with_standard_error(
    values: Array, cluster_codes: Array | None = None
) -> tuple[float, float]:
    """Return the sum of the pointwise `values` and its standard error.

    The rows are treated as independent or, if `cluster_codes` gives each row's cluster, the
    clusters are.
    """
    deviations = values - values.mean()
    if cluster_codes is not None:
        deviations = np.bincount(cluster_codes, deviations)
    standard_error = np.sqrt(len(deviations)) * deviations.std(ddof=1)
    return float(values.sum()), float(standard_error)


def compute_loo_r2(y: Array, predicted: Array, weights: Array | None = None) -> tuple[float, Array]:
    """Compute R² as 1 − Var(y − ŷ)/Var(y), with each row's influence on it.

    Parameters
    ----------
    y, predicted : Array of shape (row_count,)
        The outcomes and their predictions ŷ.
    weights : Array of shape (row_count,), optional
        The rows' frequency weights in both variances, such as binomial trials.

    Returns
    -------
    r2 : float
    influence : Array of shape (row_count,)
        Each row's term in the first-order expansion of R². `sum_with_standard_error` turns these
        into the standard error of R².
    """
    error_squares = np.square(_center_values(y - predicted, weights))
    total_squares = np.square(_center_values(y, weights))
    if weights is not None:
        error_squares = weights * error_squares
        total_squares = weights * total_squares
    unexplained_share = error_squares.sum() / total_squares.sum()
    influence = (unexplained_share * total_squares - error_squares) / total_squares.sum()
    return float(1 - unexplained_share), influence


def draw_loo_r2(
    y: Array,
    predicted: Array,
    rng: np.random.Generator,
    cluster_codes: Array | None = None,
    weights: Array | None = None,
) -> Array:
    """Draw the R² of `compute_loo_r2` under the Bayesian bootstrap (Gelman et al. 2019).

    Parameters
    ----------
    y, predicted : Array of shape (row_count,)
        The outcomes and their leave-one-out predictions.
    rng
        The source of the bootstrap weights.
    cluster_codes : Array of shape (row_count,), optional
        Each row's cluster. If given, the bootstrap reweights clusters instead of rows.
    weights : Array of shape (row_count,), optional
        The rows' frequency weights, such as binomial trials.

    Returns
    -------
    Array of shape (BOOTSTRAP_DRAW_COUNT,)
    """
    errors = _center_values(y - predicted, weights)
    deviations = _center_values(y, weights)
    moment_scales = y.std() ** np.array([1, 2, 1, 2])
    moments = np.column_stack([errors, errors**2, deviations, deviations**2]) / moment_scales
    if weights is not None:
        moments *= weights[:, None]

    if cluster_codes is None:
        bins = rng.permutation(len(y))
    else:
        bins = rng.permutation(cluster_codes.max() + 1)[cluster_codes]
    bins %= MAX_BOOTSTRAP_BIN_COUNT
    moment_sums = [np.bincount(bins, moment) for moment in moments.T]
    bin_sums = np.column_stack([*moment_sums, np.bincount(bins, weights)])

    # Exponential weights, divided by their total, are the Dirichlet weights of the bootstrap.
    bin_count = len(bin_sums)
    totals = np.vstack(
        [
            rng.standard_exponential((batch.stop - batch.start, bin_count)) @ bin_sums
            for batch in iter_batches(BOOTSTRAP_DRAW_COUNT, bin_count)
        ]
    )
    means = totals[:, :-1] / totals[:, -1:]
    error_mean, error_mean_square, y_mean, y_mean_square = means.T
    return 1 - (error_mean_square - error_mean**2) / (y_mean_square - y_mean**2)


def _center_values(values: Array, weights: Array | None) -> Array:
    """Subtract from `values` their mean under `weights`."""
    return values - np.average(values, weights=weights)
