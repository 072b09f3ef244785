"""Posterior predictive checks: LOO-PIT, the coverage of LOO intervals, and replicated outcomes.

The leave-one-out probability integral transform (LOO-PIT) of a row is the cumulative distribution
function of its leave-one-out prediction at its outcome. It is uniform for a calibrated model.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd

from r2flow.cross_validation.folds import Fold, iter_folds
from r2flow.evaluation.summaries import LOWER_QUANTILE, UPPER_QUANTILE
from r2flow.fitting.result import FitResult
from r2flow.model.predictive_distribution import PredictiveDistribution
from r2flow.utils.arrays import Array

# These bound the cost of the checks on a long table.
MAX_CHECKED_ROW_COUNT = 2000
MAX_PIT_DRAW_COUNT = 1000
MAX_PIT_CELL_COUNT = 800_000  # checked rows × draws
REPLICATE_COUNT = 50

# Maps a fold to batches of indices into `Fold.rows`, each with the predictions for those rows.
FoldPredictor = Callable[[Fold], Iterable[tuple[Array | slice, PredictiveDistribution]]]


class LooPit(NamedTuple):
    """The LOO-PIT of the checked rows, which is an interval if the outcome is discrete.

    Attributes
    ----------
    rows : Array of shape (checked_row_count,)
        The indices of the checked rows in the design.
    lower, upper : Array of shape (checked_row_count,)
        The leave-one-out probabilities P(Y < y) and P(Y ≤ y).
    """

    rows: Array
    lower: Array
    upper: Array


def compute_loo_pit(fit: FitResult, predict: FoldPredictor | None = None) -> LooPit:
    """Compute the LOO-PIT of up to `MAX_CHECKED_ROW_COUNT` rows of `fit`.

    The predictions are those of `fit`, unless `predict` supplies others, such as a submodel's.
    The folds and their weights always come from `fit`.
    """
    design = fit.design

    def predict_full_model(fold: Fold) -> list[tuple[Array | slice, PredictiveDistribution]]:
        """Predict all rows of `fold` from its draws, in one batch."""
        return [(slice(None), design.build_predictive(fold.rows, fold.draws))]

    predict = predict or predict_full_model
    rows = design.select_spread_rows(MAX_CHECKED_ROW_COUNT)
    draws = fit.draws.thin_to(min(MAX_PIT_DRAW_COUNT, MAX_PIT_CELL_COUNT // len(rows)))
    lower = np.empty(design.row_count)
    upper = np.empty(design.row_count)
    for fold in iter_folds(design, draws, fit.refits, rows):
        for batch, predictive in predict(fold):
            batch_rows = fold.rows[batch]
            weights = fold.weights[batch]
            y = design.response.values[batch_rows, None]
            upper[batch_rows] = np.vecdot(weights, predictive.compute_cdf(y))
            lower[batch_rows] = upper[batch_rows]
            if design.family.is_discrete:
                lower[batch_rows] -= np.vecdot(weights, np.exp(predictive.compute_log_density(y)))
    return LooPit(rows, lower[rows].clip(0), upper[rows])


def draw_randomized_pit(pit: LooPit, rng: np.random.Generator) -> Array:
    """Draw a value uniformly from each interval of `pit`.

    The PIT of a discrete outcome is uniform only after this randomization.
    """
    return pit.lower + rng.random(len(pit.rows)) * (pit.upper - pit.lower)


def mark_covered_rows(row_count: int, rows: Array, pit_lower: Array, pit_upper: Array) -> Array:
    """Mark the rows whose outcome lies in its central leave-one-out predictive interval.

    `rows`, `pit_lower` and `pit_upper` are the fields of a `LooPit`. The result has the shape
    `(row_count,)`, with 1 for a covered row, 0 for another of `rows`, and NaN for an unchecked row.
    """
    coverage = np.full(row_count, np.nan)
    coverage[rows] = (pit_upper >= LOWER_QUANTILE) & (pit_lower < UPPER_QUANTILE)
    return coverage


def tabulate_predictive_checks(fit: FitResult, rng: np.random.Generator) -> pd.DataFrame:
    """Tabulate each checked row of `fit`: its outcome, randomized LOO-PIT and replicated outcomes.

    The columns are `y`, `pit`, and `replicate_<index>` for each of `REPLICATE_COUNT` draws from the
    posterior predictive distribution.
    """
    design = fit.design
    pit = compute_loo_pit(fit)
    columns = {"y": design.response.values[pit.rows], "pit": draw_randomized_pit(pit, rng)}
    eta, parameters = design.compute_likelihood_inputs(pit.rows, fit.draws.thin_to(REPLICATE_COUNT))
    replicates = design.family.simulate_response(rng, eta, parameters)
    for index, replicate in enumerate(replicates.T):
        columns[f"replicate_{index}"] = replicate
    return pd.DataFrame(columns)
