"""Effect curves: the expected outcome at each value of a predictor, averaged over the rows."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from r2flow.evaluation.contrasts import Predictor, format_level
from r2flow.evaluation.row_sampling import subsample_rows
from r2flow.evaluation.summaries import summarize_draws
from r2flow.model.draws import Draws
from r2flow.preprocessing.prepared_data import PreparedData
from r2flow.utils.arrays import Array

LEADING_PREDICTOR_COUNT = 6  # so many get a curve, besides every smoothed predictor
# These resolutions suffice for a figure.
MAX_GRID_SIZE = 30
MAX_ROW_COUNT = 400
MAX_DRAW_COUNT = 500
MAX_RUG_SIZE = 300
SUMMARY_COLUMNS = ["median", "lower", "upper"]


def compute_effect_curves(
    prepared: PreparedData, draws: Draws, eta_spreads: pd.Series
) -> pd.DataFrame:
    """Compute the effect curves of the leading and the smoothed predictors.

    Parameters
    ----------
    prepared
        The model's data.
    draws
        The model's posterior draws.
    eta_spreads
        The model's column of the second result of `compute_effects`, which ranks the predictors.

    Returns
    -------
    DataFrame
        One row for each `predictor` and its `level` or numeric value `x`, with the `median`,
        `lower` and `upper` of the average expected outcome. Further rows, in which those three are
        NaN, hold observed values of `x` for a rug plot.
    """
    estimator = _CurveEstimator(prepared, draws)
    tables = [pd.DataFrame(columns=["predictor", "level", "x", *SUMMARY_COLUMNS], dtype=float)]
    for name in _select_predictors(prepared, eta_spreads):
        observed_values = prepared.get_observed_values(name)
        levels = prepared.encoder.get_levels(name, observed_values)
        if levels:
            labels = [format_level(level) for level in levels]
            tables.append(estimator.summarize_curve(name, levels).assign(level=labels))
        else:
            grid = _choose_grid(observed_values)
            tables.append(estimator.summarize_curve(name, grid).assign(x=grid))
            rug = observed_values.iloc[:: 1 + len(observed_values) // MAX_RUG_SIZE]
            tables.append(pd.DataFrame({"predictor": name, "x": rug}))
    return pd.concat(tables, ignore_index=True)


def _select_predictors(prepared: PreparedData, eta_spreads: pd.Series) -> pd.Index:
    """Select the predictors with the largest `eta_spreads` and the smoothed ones, largest first."""
    ranked_names = eta_spreads.sort_values(ascending=False, kind="stable").index
    is_leading = np.arange(len(ranked_names)) < LEADING_PREDICTOR_COUNT
    is_smoothed = ranked_names.isin(prepared.encoder.smoothed_predictor_names)
    return ranked_names[is_leading | is_smoothed]


def _choose_grid(observed_values: pd.Series) -> Array:
    """Choose the distinct `observed_values` or, if they are too many, an even grid over them."""
    distinct_values = np.unique(observed_values)
    if len(distinct_values) <= MAX_GRID_SIZE:
        return distinct_values
    return np.linspace(observed_values.min(), observed_values.max(), MAX_GRID_SIZE)


class _CurveEstimator:
    """The thinned draws of one model, with their linear predictor on a subsample of the rows."""

    def __init__(self, prepared: PreparedData, draws: Draws) -> None:
        """Thin `draws` and the sample of `prepared` to the resolution of a figure."""
        design = prepared.design
        subsample = subsample_rows(prepared, stride=1 + len(prepared.sample) // MAX_ROW_COUNT)
        self.prepared = prepared
        self.draws = draws.thin_to(MAX_DRAW_COUNT)
        self.sample = prepared.sample.iloc[subsample.positions]
        self.weights = subsample.weights
        self.observed_eta = design.predictor.compute_eta(self.sample.index.to_numpy(), self.draws)
        self.coefficients = design.predictor.scaling.to_data_units(self.draws.coefficients)

    def summarize_curve(self, name: str, grid: Sequence[str | float] | Array) -> pd.DataFrame:
        """Summarize the average expected outcome with the predictor `name` at each of `grid`.

        The average omits the rows that cannot be predicted, and is NaN if none can.
        """
        family = self.prepared.design.family
        predictor = Predictor(self.prepared, name, self.sample)
        averages = np.full((len(self.draws), len(grid)), np.nan)
        for grid_index, value in enumerate(grid):
            counterfactual = predictor.build_counterfactual(value)
            rows = np.flatnonzero(counterfactual.is_predictable)
            if not len(rows):
                continue
            eta_change = counterfactual.compute_eta_change(self.coefficients, rows)
            means = family.compute_mean(self.observed_eta[rows] + eta_change, self.draws.parameters)
            averages[:, grid_index] = np.average(means, axis=0, weights=self.weights[rows])
        return summarize_draws(averages)[SUMMARY_COLUMNS].assign(predictor=name)
