"""Average marginal effects: how a contrast of one predictor changes the expected outcome.

The predictor is changed in the training rows, while the other predictors and the contribution of
the group terms to η keep their values. The change in the expected outcome is averaged over the
rows, and a binomial row counts once for each trial.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from r2flow.evaluation.contrasts import Contrast, Counterfactual, Predictor
from r2flow.evaluation.row_sampling import RowSubsample, subsample_rows
from r2flow.evaluation.separation import Separation
from r2flow.evaluation.summaries import LOWER_QUANTILE, UPPER_QUANTILE
from r2flow.model.design import Design
from r2flow.model.draws import Draws
from r2flow.numerics.float32 import FLOAT32, MIN_FLOAT32_CELLS
from r2flow.numerics.moments import compute_variance
from r2flow.preprocessing.prepared_data import PreparedData
from r2flow.utils.arrays import Array
from r2flow.utils.batches import iter_batches

# The columns of effects.csv that identify and summarize an effect.
EFFECT_COLUMNS = ["predictor", "contrast", "measure", "median", "lower", "upper"]

# The bound on the work: rows × draws × contrasts, and rows × levels² for one predictor.
CELL_BUDGET = 40_000_000
MIN_DRAW_COUNT = 400
MAX_DRAW_COUNT = 4000
BATCH_CELL_COUNT = 50_000  # rows × draws; it bounds the temporary arrays
# A ratio may omit up to this share of the rows because only the prior bounds their change of η.
MAX_SEPARATED_SHARE = 0.05
MAX_LOG_RATIO = 700  # the exponential overflows float64 soon after
MIN_FLOAT32_ETA_CHANGE = 1e-3  # a smaller change would be lost in the rounding error of float32


class _EffectRow(NamedTuple):
    """One measure of one contrast, as a row of the tables that `compute_effects` returns."""

    predictor: str
    contrast: str
    measure: str
    median: float
    lower: float
    upper: float
    step: float
    is_separated: bool
    is_unsupported: bool


def compute_effects(
    prepared: PreparedData,
    draws_by_model: Mapping[str, Draws],
    separations: Mapping[str, Separation | None] | None = None,
) -> tuple[dict[str, pd.DataFrame], pd.DataFrame]:
    """Compute the average marginal effects of every predictor, for models that share a design.

    Parameters
    ----------
    prepared
        The models' data.
    draws_by_model
        The posterior draws, by model name.
    separations
        The separation of each model that has one, by model name.

    Returns
    -------
    tables : dict of DataFrame
        By model name, one row for each contrast and measure, with `EFFECT_COLUMNS`, `step` and two
        flags.
        `is_separated` marks a contrast whose change of η only the prior bounds, and
        `is_unsupported` one that takes every row outside the observed range of a term. A measure
        that is not estimable is NaN.
    eta_spreads : DataFrame of shape (predictor_count, model_count)
        How much η changes over one standard deviation of each predictor, which ranks them.
    """
    design = prepared.design
    sample = prepared.sample
    separations = separations or {}
    cells_per_draw = len(sample) * max(design.predictor.slope_count, 1)
    draw_count = int(np.clip(CELL_BUDGET // cells_per_draw, MIN_DRAW_COUNT, MAX_DRAW_COUNT))
    estimators = {
        model: _EffectEstimator(design, draws, sample, draw_count, separations.get(model))
        for model, draws in draws_by_model.items()
    }

    predictor_names = prepared.encoder.predictor_names
    rows_by_model: dict[str, list[_EffectRow]] = {model: [] for model in estimators}
    eta_spreads = pd.DataFrame(0.0, index=predictor_names, columns=list(estimators))
    for name in predictor_names:
        # Each level adds one contrast, and one column to every contrast.
        level_count = len(prepared.encoder.get_levels(name, sample[name]))
        stride = 1 + len(sample) * level_count**2 // CELL_BUDGET
        subsample = subsample_rows(prepared, stride)
        predictor = Predictor(prepared, name, sample.iloc[subsample.positions])
        for contrast in predictor.iter_contrasts():
            if not contrast.is_predictable.any():
                continue
            estimand = _Estimand(
                predictor, contrast, subsample, rows=np.flatnonzero(contrast.is_supported)
            )
            for model, estimator in estimators.items():
                rows_by_model[model] += estimator.iter_effect_rows(estimand)
                if len(estimand.rows):
                    eta_spreads.at[name, model] = estimator.compute_eta_spread(estimand)

    columns = list(_EffectRow._fields)
    tables = {model: pd.DataFrame(rows, columns=columns) for model, rows in rows_by_model.items()}
    return tables, eta_spreads


@dataclass(frozen=True)
class _Estimand:
    """The definition of one effect: a contrast, and the rows that it is averaged over.

    Attributes
    ----------
    predictor, contrast
        The predictor and one of its contrasts, both for the rows of `subsample`.
    subsample
        The positions of those rows in `PreparedData.sample`, and their weights.
    rows
        The indices, within `subsample`, of the rows that support the contrast.
    """

    predictor: Predictor
    contrast: Contrast
    subsample: RowSubsample
    rows: Array

    @property
    def weights(self) -> Array:
        """The weights of `rows`."""
        return self.subsample.weights[self.rows]


class _EffectEstimator:
    """The posterior of one model, which turns contrasts into draws of effects."""

    def __init__(
        self,
        design: Design,
        draws: Draws,
        sample: pd.DataFrame,
        max_draw_count: int,
        separation: Separation | None,
    ) -> None:
        """Prepare the effects of `draws` on the rows of `sample`, given any `separation`.

        If the mean is nonlinear in η, a difference needs every row's prediction. That uses at most
        `max_draw_count` draws, while the other measures use all.
        """
        predictor = design.predictor
        self.family = design.family
        self.separation = separation
        self.coefficients = predictor.scaling.to_data_units(draws.coefficients)
        self.mean_coefficients = self.coefficients.mean(axis=0)
        if not self.family.has_identity_mean:
            thinned = draws.thin_to(max_draw_count)
            family_draws = thinned.select_parameters(self.family.parameter_names)
            self.thinned_parameters = family_draws.parameters
            self.thinned_coefficients = predictor.scaling.to_data_units(thinned.coefficients)
            self.thinned_eta = predictor.compute_eta(sample.index.to_numpy(), thinned)

    def compute_eta_spread(self, estimand: _Estimand) -> float:
        """Compute how much η changes over one standard deviation of the predictor of `estimand`.

        The coefficients are at their posterior mean.
        """
        contrast = estimand.contrast
        slopes = self.mean_coefficients[contrast.columns]
        reference_change = contrast.reference.matrix_change[estimand.rows] @ slopes
        if estimand.predictor.levels:
            # This is the change from each row's observed level to the baseline.
            return float(np.sqrt(compute_variance(reference_change, estimand.weights)))

        comparison_change = contrast.comparison.matrix_change[estimand.rows] @ slopes
        squared_changes = np.square(comparison_change - reference_change)
        mean_squared_change = np.average(squared_changes, weights=estimand.weights)
        mean_squared_slope = mean_squared_change / contrast.step**2
        values = estimand.predictor.values.to_numpy()
        is_observed = np.isfinite(values)
        weights = estimand.subsample.weights[is_observed]
        predictor_variance = compute_variance(values[is_observed], weights, ddof=1)
        return float(np.sqrt(mean_squared_slope * predictor_variance))

    def iter_effect_rows(self, estimand: _Estimand) -> Iterator[_EffectRow]:
        """Summarize the difference for `estimand` and, if the link defines one, the ratio."""
        bounded_rows = self._select_bounded_rows(estimand)
        is_unsupported = not len(estimand.rows)
        is_separated = not is_unsupported and not len(bounded_rows)

        not_estimable = np.array([np.nan])
        draws_by_measure = {
            "difference": not_estimable if is_unsupported else self._compute_difference(estimand)
        }
        if self.family.effect_ratio:
            ratio_measure = self.family.effect_ratio.value
            draws_by_measure[ratio_measure] = not_estimable
            if len(bounded_rows):
                log_ratio = self._compute_mean_eta_change(estimand, bounded_rows)
                draws_by_measure[ratio_measure] = np.exp(np.minimum(log_ratio, MAX_LOG_RATIO))

        for measure, values in draws_by_measure.items():
            median, lower, upper = np.quantile(values, [0.5, LOWER_QUANTILE, UPPER_QUANTILE])
            yield _EffectRow(
                predictor=estimand.predictor.name,
                contrast=estimand.contrast.label,
                measure=measure,
                median=median,
                lower=lower,
                upper=upper,
                step=estimand.contrast.step,
                is_separated=is_separated,
                is_unsupported=is_unsupported,
            )

    def _select_bounded_rows(self, estimand: _Estimand) -> Array:
        """Select the rows of `estimand` whose change of η the likelihood bounds.

        The result is empty if more than `MAX_SEPARATED_SHARE` of the changed rows are unbounded.
        """
        if self.separation is None:
            return estimand.rows
        contrast = estimand.contrast
        differences = contrast.compute_matrix_difference(estimand.rows)
        is_unbounded = self.separation.find_unbounded_contrasts(contrast.columns, differences)
        # A row whose η does not change is no evidence that the ratio is bounded.
        changed_weight = estimand.weights @ differences.any(axis=1)
        if estimand.weights @ is_unbounded > MAX_SEPARATED_SHARE * changed_weight:
            return np.empty(0, int)
        return estimand.rows[~is_unbounded]

    def _compute_mean_eta_change(self, estimand: _Estimand, rows: Array) -> Array:
        """Compute for each draw the weighted mean change of η over `rows` of `estimand`."""
        contrast = estimand.contrast
        weights = estimand.subsample.weights[rows]
        matrix_change = np.average(contrast.compute_matrix_difference(rows), 0, weights)
        offset_change = np.average(contrast.compute_offset_difference(rows), 0, weights)
        return self.coefficients[:, contrast.columns] @ matrix_change + offset_change

    def _compute_difference(self, estimand: _Estimand) -> Array:
        """Compute for each draw the weighted mean change of the expected outcome in `estimand`."""
        eta_change = self._compute_mean_eta_change(estimand, estimand.rows)
        if self.family.has_identity_mean:
            return eta_change

        draw_count = len(self.thinned_coefficients)
        uses_float32 = (
            self.family.is_discrete
            and len(estimand.rows) * draw_count > MIN_FLOAT32_CELLS
            and np.abs(eta_change).mean() > MIN_FLOAT32_ETA_CHANGE
        )
        dtype = FLOAT32 if uses_float32 else float
        parameters = {
            name: values.astype(dtype) for name, values in self.thinned_parameters.items()
        }
        # The offset is one more column, with a slope of 1.
        slopes = self.thinned_coefficients[:, estimand.contrast.columns].T
        slopes = np.vstack([slopes, np.ones(draw_count)]).astype(dtype)
        comparison_matrix = _stack_changes(estimand.contrast.comparison).astype(dtype)
        reference_matrix = _stack_changes(estimand.contrast.reference).astype(dtype)

        weighted_sum = np.zeros(draw_count)
        for batch in iter_batches(len(estimand.rows), draw_count, BATCH_CELL_COUNT):
            rows = estimand.rows[batch]
            observed_eta = self.thinned_eta[estimand.subsample.positions[rows]].astype(dtype)
            comparison_eta = observed_eta + comparison_matrix[rows] @ slopes
            reference_eta = observed_eta + reference_matrix[rows] @ slopes
            comparison_mean = self.family.compute_mean(comparison_eta, parameters)
            reference_mean = self.family.compute_mean(reference_eta, parameters)
            weights = estimand.subsample.weights[rows].astype(dtype)
            weighted_sum += weights @ (comparison_mean - reference_mean)
        return weighted_sum / estimand.weights.sum()


def _stack_changes(counterfactual: Counterfactual) -> Array:
    """Append the offset change of `counterfactual` to its matrix change, as the last column."""
    return np.column_stack([counterfactual.matrix_change, counterfactual.offset_change])
