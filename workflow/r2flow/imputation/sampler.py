"""Imputation compatible with the outcome model (Bartlett, Seaman, White and Carpenter 2015).

A missing value is drawn from the predictors' joint model, weighted by the likelihood of its row's
outcome. Interactions, nonlinear terms, groups and the family therefore need no separate imputation
model.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from r2flow.approximation.laplace_gibbs import LaplaceGibbsSampler
from r2flow.encoding.encoder import Encoder
from r2flow.families.links import LogLink
from r2flow.imputation.covariate_model import CovariateModel
from r2flow.imputation.imputed_column import ImputedColumn
from r2flow.imputation.proposals import LogLikelihood, draw_categorical, resample_standard_normal
from r2flow.model.design import Design
from r2flow.model.draws import GROUP_EFFECTS, Draws
from r2flow.model.groups import INTERCEPT
from r2flow.model.missing_values import iter_rows_by_missing_count
from r2flow.utils.arrays import Array

MIN_SD = 1e-300  # prevents a division by zero


@dataclass(frozen=True, kw_only=True)
class _ImputationUnits:
    """The rows to impute in one column, partitioned into units that each receive one value.

    Attributes
    ----------
    rows
        The indices of the rows.
    unit_indices
        The unit of each of `rows`.
    first_rows, sizes
        The index of each unit's first row, and its number of rows.
    is_grouped
        Whether the units are groups. Otherwise each row is a unit.
    """

    rows: Array
    unit_indices: Array
    first_rows: Array
    sizes: Array
    is_grouped: bool

    @classmethod
    def from_rows(cls, rows: Array, group_codes: Array | None) -> Self:
        """Partition `rows` by `group_codes`, which covers all rows, or else into single rows."""
        keys = rows if group_codes is None else group_codes[rows]
        _, first_indices, unit_indices, sizes = np.unique(
            keys, return_index=True, return_inverse=True, return_counts=True
        )
        return cls(
            rows=rows,
            unit_indices=unit_indices,
            first_rows=rows[first_indices],
            sizes=sizes,
            is_grouped=group_codes is not None,
        )

    def sum_rows(self, values: Array) -> Array:
        """Sum `values`, `(len(rows), column_count)`, over the rows of each unit."""
        if not self.is_grouped:
            return values
        return np.stack([np.bincount(self.unit_indices, column) for column in values.T], axis=1)

    def average_rows(self, values: Array) -> Array:
        """Average `values`, `(len(rows), column_count)`, over the rows of each unit."""
        return self.sum_rows(values) / self.sizes[:, None]


class _GroupIntercepts(NamedTuple):
    """The index of each unit's intercept among the group effects, and their prior variance."""

    effect_indices: Array
    variance: float


class ImputationSampler:
    """A Gibbs sampler of the missing predictor values, the outcome model and the covariate model.

    Attributes
    ----------
    design
        A copy of the design, whose `matrix` holds the current imputations.
    predictors
        The state of every predictor column, by name.
    linear_columns
        The incomplete predictors that are numeric, untransformed and not group-level. They are
        updated jointly.
    other_columns
        The remaining incomplete predictors, which are updated one at a time.
    draw
        The outcome model's parameters in the current sweep.
    raw_coefficients
        The coefficients of `draw` in the data's units, `(column_count,)`.
    eta
        The linear predictor under `draw` and the current imputations, `(row_count,)`.
    """

    draw: Draws
    raw_coefficients: Array
    eta: Array

    def __init__(
        self,
        design: Design,
        encoder: Encoder,
        frame: pd.DataFrame,
        is_missing: pd.DataFrame,
        rng: np.random.Generator,
    ) -> None:
        """Initialise the chain at the source columns `frame`, which `encoder` maps to `design`.

        `is_missing` marks the values of `frame` that are imputations. The chain draws from `rng`.
        """
        design = design.replace_predictor(
            matrix=np.array(design.predictor.matrix, order="C"),
            missing_values=None,
        )
        self.design = design
        self.rng = rng
        self.outcome_sampler = LaplaceGibbsSampler(design, rng)

        self.predictors: dict[str, ImputedColumn] = {}
        for name in encoder.predictor_names:
            if name in is_missing:
                mask = is_missing[name]
            else:
                mask = pd.Series(False, frame.index, name=name)
            self.predictors[name] = ImputedColumn(design, encoder, frame, mask, self.predictors)
        self.covariate_model = CovariateModel(design, list(self.predictors.values()))

        self.linear_columns: list[ImputedColumn] = []
        self.other_columns: list[ImputedColumn] = []
        for predictor in self.predictors.values():
            if not len(predictor.missing_rows):
                continue
            is_linear = predictor.is_untransformed and predictor.levels is None
            if is_linear and predictor.constant_group_codes is None:
                self.linear_columns.append(predictor)
            else:
                self.other_columns.append(predictor)

    def run_sweep(self) -> None:
        """Draw the parameters of both models, and then every missing value."""
        self.draw = self.outcome_sampler.draw_next(self.design)
        scaling = self.design.predictor.scaling
        self.raw_coefficients = scaling.to_data_units(self.draw.coefficients)[0]
        self.eta = self.design.predictor.compute_eta(slice(None), self.draw)[:, 0]
        self.covariate_model.draw_parameters(self.rng)
        if self.linear_columns:
            self._update_linear_columns()
        for predictor in self.other_columns:
            self._update_predictor(predictor)

    def _update_linear_columns(self) -> None:
        """Draw each row's missing values of `linear_columns` jointly.

        A joint update mixes well even if the predictors are collinear. The outcome depends on them
        only through η, so the component that changes η is resampled under the likelihood, and the
        orthogonal components are drawn directly from the covariate model.
        """
        model = self.covariate_model
        predictors = self.linear_columns
        variables = np.concatenate(
            [model.variable_indices[predictor.name] for predictor in predictors]
        )
        design_columns = [predictor.design_columns[0] for predictor in predictors]
        slopes = self.raw_coefficients[design_columns] * model.scales[variables]
        is_missing = np.column_stack([predictor.is_missing for predictor in predictors])
        rows = np.flatnonzero(is_missing.any(axis=1))
        negative_gradients = (
            model.matrix[rows] @ model.precision[:, variables]
            - model.mean @ model.precision[:, variables]
        )

        # A row's standardised values change by `changes + z * eta_directions`, and its η changes by
        # `eta_means + z * eta_sds`, where z is standard normal under the covariate model.
        changes = np.zeros((len(rows), len(predictors)))
        eta_directions = np.zeros((len(rows), len(predictors)))
        eta_means = np.empty((len(rows), 1))
        eta_sds = np.empty((len(rows), 1))
        for batch, missing_columns in iter_rows_by_missing_count(is_missing[rows]):
            cells = (batch[:, None], missing_columns)
            missing_variables = variables[missing_columns]
            precisions = model.precision[missing_variables[..., None], missing_variables[:, None]]
            covariance_factors = np.linalg.inv(np.linalg.cholesky(precisions))

            # `means`, `directions` and `noise` are whitened: `(len(batch), missing_count, 1)`.
            means = -covariance_factors @ negative_gradients[batch[:, None], missing_columns, None]
            directions = covariance_factors @ slopes[missing_columns, None]
            eta_sds[batch] = np.linalg.norm(directions, axis=1) + MIN_SD
            directions /= eta_sds[batch, None]
            eta_means[batch] = eta_sds[batch] * np.sum(directions * means, axis=1)
            noise = self.rng.standard_normal(means.shape)
            noise -= directions * (directions.mT @ noise)
            changes[cells] = (covariance_factors.mT @ (means + noise))[..., 0]
            eta_directions[cells] = (covariance_factors.mT @ directions)[..., 0]

        changes += eta_directions * self._resample_z_scores(
            -eta_means / eta_sds,
            lambda z_scores: self._compute_log_likelihood(rows, eta_means + eta_sds * z_scores),
        )
        for index, predictor in enumerate(predictors):
            change = changes[is_missing[rows, index], index] * model.scales[variables[index]]
            values = predictor.values[predictor.missing_rows] + change
            self._set_values(predictor, predictor.missing_rows, values)

    def _update_predictor(self, predictor: ImputedColumn) -> None:
        """Draw the missing values of `predictor`, with one value per group if it is group-level.

        If those groups have intercepts, each intercept moves with the value so that the group's
        mean η is constant. A fixed intercept would otherwise keep the value from changing.
        """
        rows = predictor.missing_rows
        group_codes = predictor.constant_group_codes
        if group_codes is not None:
            rows = self._copy_observed_group_values(predictor, group_codes)
            if not len(rows):
                return
        units = _ImputationUnits.from_rows(rows, group_codes)
        intercepts = self._find_group_intercepts(group_codes, units.first_rows)
        slopes = self.raw_coefficients[predictor.design_columns]
        current_eta_terms = predictor.multiply_design_columns(rows, predictor.values[rows], slopes)

        def compute_eta_changes(candidates: Array) -> Array:
            """Compute the rows' changes of η for `candidates`, `(unit_count, candidate_count)`."""
            row_candidates = candidates[units.unit_indices]
            eta_terms = predictor.multiply_design_columns(
                rows.repeat(row_candidates.shape[1]), row_candidates.ravel(), slopes
            )
            return eta_terms.reshape(row_candidates.shape) - current_eta_terms[:, None]

        def compute_log_likelihood(candidates: Array) -> Array:
            """Compute the log likelihoods of `candidates`, `(unit_count, candidate_count)`."""
            eta_changes = compute_eta_changes(candidates)
            return self._compute_unit_log_likelihood(units, eta_changes, intercepts)

        if predictor.levels is None:
            values = self._draw_numbers(predictor, units, compute_log_likelihood)
        else:
            values = self._draw_levels(predictor, units, compute_log_likelihood)
        if intercepts is not None:
            mean_changes = units.average_rows(compute_eta_changes(values[:, None]))[:, 0]
            mean_changes = np.nan_to_num(mean_changes)
            self.draw.parameters[GROUP_EFFECTS][0, intercepts.effect_indices] -= mean_changes
            self.eta[rows] -= mean_changes[units.unit_indices]
        self._set_values(predictor, rows, values[units.unit_indices])

    def _copy_observed_group_values(self, predictor: ImputedColumn, group_codes: Array) -> Array:
        """Set each missing value of the group-level `predictor` to the one observed in its group.

        `group_codes` has each row's group. Return the rows of the groups without an observation.
        """
        is_observed = ~predictor.is_missing
        group_values = np.full(group_codes.max() + 1, np.nan)
        group_values[group_codes[is_observed]] = predictor.values[is_observed]

        rows = predictor.missing_rows
        known_values = group_values[group_codes[rows]]
        is_known = np.isfinite(known_values)
        needs_update = is_known & (predictor.values[rows] != known_values)
        if needs_update.any():
            self._set_values(predictor, rows[needs_update], known_values[needs_update])
        return rows[~is_known]

    def _find_group_intercepts(
        self, group_codes: Array | None, rows: Array
    ) -> _GroupIntercepts | None:
        """Return the intercepts of `rows` for the grouping `group_codes`, if the model has them."""
        groups = self.design.predictor.groups
        if not groups or group_codes is None:
            return None
        for factor_index, factor in enumerate(groups.factors):
            if INTERCEPT in factor.column_names and np.array_equal(
                groups.level_codes[:, factor_index], group_codes
            ):
                term_indices = groups.get_term_indices(factor_index)
                term_index = term_indices[factor.column_names.index(INTERCEPT)]
                return _GroupIntercepts(
                    effect_indices=groups.effect_indices[rows, term_index],
                    variance=groups.get_covariance(self.draw)[0, term_index, term_index],
                )
        return None

    def _draw_numbers(
        self,
        predictor: ImputedColumn,
        units: _ImputationUnits,
        compute_log_likelihood: LogLikelihood,
    ) -> Array:
        """Draw a value of the numeric `predictor` for each of `units`.

        `compute_log_likelihood` takes candidates in the data's units.
        """
        row_means, sd = self.covariate_model.compute_conditional_normal(predictor, units.rows)
        means = units.average_rows(row_means[:, None])

        def decode_z_scores(z_scores: Array) -> Array:
            """Convert `z_scores` under the covariate model to the data's units."""
            return predictor.decode_values(means + sd * z_scores)

        current_values = predictor.values[units.first_rows]
        current_z_scores = (predictor.encode_values(current_values) - means) / sd
        new_z_scores = self._resample_z_scores(
            current_z_scores, lambda z_scores: compute_log_likelihood(decode_z_scores(z_scores))
        )
        # A value that is retained must not acquire rounding error from the conversions.
        is_retained = new_z_scores == current_z_scores
        return np.where(is_retained, current_values[:, None], decode_z_scores(new_z_scores))[:, 0]

    def _draw_levels(
        self,
        predictor: ImputedColumn,
        units: _ImputationUnits,
        compute_log_likelihood: LogLikelihood,
    ) -> Array:
        """Draw a level of `predictor` for each of `units`, weighted by `compute_log_likelihood`."""
        levels = predictor.levels
        assert levels is not None
        log_prior = units.average_rows(
            self.covariate_model.draw_level_log_weights(predictor, units.rows, self.rng)
        )
        candidates = np.tile(levels, (len(units.sizes), 1))
        return levels[draw_categorical(log_prior + compute_log_likelihood(candidates), self.rng)]

    def _resample_z_scores(self, z_scores: Array, compute_log_likelihood: LogLikelihood) -> Array:
        """Update the standard normal `z_scores`, `(unit_count, 1)`, under a log likelihood."""
        # Under a log link, the log likelihood is too far from quadratic for one step.
        newton_step_count = 2 if isinstance(self.design.family.link, LogLink) else 1
        return resample_standard_normal(
            z_scores, compute_log_likelihood, newton_step_count, self.rng
        )

    def _compute_unit_log_likelihood(
        self, units: _ImputationUnits, eta_changes: Array, intercepts: _GroupIntercepts | None
    ) -> Array:
        """Compute the log likelihood of `units` for `eta_changes`, `(row_count, candidate_count)`.

        Any `intercepts` absorb each unit's mean change, and their log prior is added. The result
        has the shape `(unit_count, candidate_count)`, and is −∞ where a change is NaN.
        """
        intercept_log_prior: Array | float = 0.0
        if intercepts is not None:
            mean_changes = units.average_rows(eta_changes)
            effects = self.draw.parameters[GROUP_EFFECTS][0, intercepts.effect_indices, None]
            eta_changes = eta_changes - mean_changes[units.unit_indices]
            intercept_log_prior = -np.square(effects - mean_changes) / (2 * intercepts.variance)
        is_undefined = np.isnan(units.sum_rows(eta_changes))
        log_likelihood = units.sum_rows(self._compute_log_likelihood(units.rows, eta_changes))
        return np.where(is_undefined, -np.inf, log_likelihood + intercept_log_prior)

    def _compute_log_likelihood(self, rows: Array, eta_changes: Array) -> Array:
        """Compute the tempered log likelihood of `rows` after `eta_changes` are added to their η.

        `eta_changes` and the result have the shape `(len(rows), candidate_count)`.
        """
        design = self.design
        parameters = design.add_trials(self.draw.parameters, (rows, None))
        with np.errstate(all="ignore"):
            log_likelihood = design.family.compute_log_density(
                design.response.values[rows, None], self.eta[rows, None] + eta_changes, parameters
            )
        if design.response.tempering_powers is None:
            return log_likelihood
        return log_likelihood * design.response.tempering_powers[rows, None]

    def _set_values(self, predictor: ImputedColumn, rows: Array, values: Array) -> None:
        """Give `predictor` the `values` in `rows`, and update the design, η and covariate model.

        A row keeps its current value if the formula is undefined at the new one.
        """
        columns, jacobian = predictor.matrix_jacobian
        stacked_values = np.append(values, predictor.values[rows])
        stacked_terms = predictor.multiply_design_columns(
            np.tile(rows, 2), stacked_values, jacobian
        )
        new_terms, current_terms = np.split(stacked_terms, 2)
        matrix_changes = new_terms - current_terms

        is_defined = np.isfinite(matrix_changes).all(axis=1)
        rows = rows[is_defined]
        values = values[is_defined]
        matrix_changes = matrix_changes[is_defined]
        self.design.predictor.matrix[rows[:, None], columns] += matrix_changes
        self.eta[rows] += matrix_changes @ self.draw.coefficients[0, columns]
        self.covariate_model.set_values(predictor, rows, values)
        predictor.values[rows] = values
