"""A fast approximate Gibbs sampler for any family, under a generic prior.

Given the variances, the coefficients and the group effects are drawn from their Laplace
approximation. The draws precondition the exact multilevel sampler and drive the imputation. No
reported posterior consists of them.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse, stats
from scipy.linalg import cho_solve, solve_triangular

from r2flow.approximation.likelihood_derivatives import (
    apply_tempering,
    compute_gradient_and_information,
    compute_row_derivatives,
)
from r2flow.approximation.random_effects_solver import RandomEffectsSolver
from r2flow.model.design import Design
from r2flow.model.draws import GROUP_COVARIANCE, GROUP_EFFECTS, Draws
from r2flow.numerics.errors import check_finite
from r2flow.numerics.linalg import invert_absolute_hessian
from r2flow.numerics.newton import take_damped_steps
from r2flow.utils.arrays import Array

# These standard deviations are in units of the outcome's prior scale.
COEFFICIENT_PRIOR_SD = 2.5
INITIAL_GROUP_SD = 0.5
MIN_GROUP_SD = 0.05

# With fewer rows for each slope, all slopes share one estimated prior variance.
MIN_ROWS_PER_SLOPE = 10

# Each auxiliary parameter has a lognormal prior. The median for σ is the outcome's prior scale.
AUXILIARY_PRIOR_MEDIAN = 2
AUXILIARY_PRIOR_LOG_VARIANCE = 4
MAX_AUXILIARY_LOG_STEP = 0.7  # so that one update at most about doubles or halves a parameter

MAX_STEP_HALVINGS = 20  # few, since the next sweep makes up for a step that is not taken


class _GroupElimination(NamedTuple):
    """The terms that eliminate the group effects from the Newton system.

    Attributes
    ----------
    column_effects
        The regression of each design column on the group effects, `(effect_count, column_count)`.
    r_factor
        The R factor of the coefficients' information after the elimination.
    penalty_factor
        The matrix L for which LᵀL is the prior precision of the group effects.
    effect_gradient
        The gradient of the log posterior in the group effects, `(effect_count,)`.
    conditional_changes
        The Newton step and the random deviation of the group effects at fixed coefficients, as the
        columns of an `(effect_count, 2)` array.
    """

    column_effects: Array
    r_factor: Array
    penalty_factor: sparse.csr_array
    effect_gradient: Array
    conditional_changes: Array


class LaplaceGibbsSampler:
    """An approximate Gibbs sampler of the coefficients, group effects and auxiliary parameters.

    Attributes
    ----------
    mode
        One draw that holds the current estimate of the conditional mode of the coefficients and
        the group effects, with the latest values of the other parameters.
    prior_scale
        The scale of η, in whose units the priors are defined.
    prior_means, prior_variances
        The normal prior of each coefficient, `(column_count,)`.
    variance_pools
        The column indices of each set of coefficients that shares an estimated prior variance.
    """

    def __init__(self, design: Design, rng: np.random.Generator) -> None:
        """Initialise the chain at the intercept-only model of `design`. It draws from `rng`."""
        self.rng = rng
        self.family = design.family
        self.prior_scale = design.outcome_scales.prior_scale
        column_count = design.predictor.slope_count + 1

        intercept, initial_values = design.compute_initial_values()
        parameters = {
            name: np.array([initial_values[name]]) for name in design.family.parameter_names
        }
        if groups := design.predictor.groups:
            identity = np.eye(len(groups.term_names)).reshape(1, -1)
            parameters[GROUP_EFFECTS] = np.zeros((1, groups.effect_count))
            parameters[GROUP_COVARIANCE] = identity * self.prior_scale**2 * INITIAL_GROUP_SD**2
        self.mode = Draws(intercept * np.eye(1, column_count), parameters)

        self.prior_means = intercept * np.eye(1, column_count)[0]
        self.prior_variances = np.full(column_count, (COEFFICIENT_PRIOR_SD * self.prior_scale) ** 2)
        self.variance_pools = _find_variance_pools(design)
        for pool in self.variance_pools:
            self.prior_variances[pool] = self.prior_scale**2 / len(pool)

    def draw_next(self, design: Design) -> Draws:
        """Run one Gibbs sweep and return its draw.

        The values in `design.predictor.matrix` may differ from those of the previous call.
        """
        draw = self._draw_coefficients(design)
        self._update_pooled_variances(draw)
        new_parameters = self._draw_auxiliary_parameters(design, draw)
        if design.predictor.groups:
            covariance = self._draw_group_covariance(design, draw)
            new_parameters[GROUP_COVARIANCE] = covariance.reshape(1, -1)
        self.mode = replace(self.mode, parameters={**self.mode.parameters, **new_parameters})
        return replace(draw, parameters={**draw.parameters, **new_parameters})

    def _draw_coefficients(self, design: Design) -> Draws:
        """Move `mode` by one damped Newton step on `design`, and return a draw centred on it.

        Only the coefficients and the group effects of the draw differ from `mode`.
        """
        eta_gradient, information = compute_gradient_and_information(design, self.mode)
        prior_deviations = self.mode.coefficients[0] - self.prior_means
        gradient = eta_gradient @ design.predictor.matrix - prior_deviations / self.prior_variances
        elimination = None
        if design.predictor.groups:
            elimination = self._eliminate_group_effects(design, eta_gradient, information)
            gradient -= elimination.effect_gradient @ elimination.column_effects
            information_factor = elimination.r_factor
        else:
            information_factor = design.predictor.matrix * np.sqrt(information)[:, None]

        precision = information_factor.T @ information_factor + np.diag(1 / self.prior_variances)
        cholesky_factor = np.linalg.cholesky(precision)
        check_finite(np.column_stack([cholesky_factor, gradient]), "the Newton system")
        step = cho_solve((cholesky_factor, True), gradient)
        noise = self.rng.standard_normal(len(step))
        deviation = solve_triangular(cholesky_factor, noise, lower=True, trans="T")

        if elimination is None:
            self._update_mode(design, step)
            return _shift_draw(self.mode, deviation)
        absorbed_changes = elimination.column_effects @ np.column_stack([step, deviation])
        effect_step, effect_deviation = (elimination.conditional_changes - absorbed_changes).T
        self._update_mode(design, step, effect_step, elimination.penalty_factor)
        return _shift_draw(self.mode, deviation, effect_deviation)

    def _eliminate_group_effects(
        self, design: Design, eta_gradient: Array, information: Array
    ) -> _GroupElimination:
        """Solve the group effects' block of the Newton system of `design` at `mode`.

        `eta_gradient` and `information` are the rows' derivatives in η, `(row_count,)`.
        """
        groups = design.predictor.groups
        assert groups
        solver = RandomEffectsSolver(groups, information, groups.get_covariance(self.mode)[0])
        column_effects, r_factor = solver.project_design(design)
        penalty_factor = solver.penalty_factor
        effects = self.mode.parameters[GROUP_EFFECTS][0]
        effect_gradient = eta_gradient @ groups.matrix - penalty_factor @ effects @ penalty_factor

        # The covariance of `noise` is the Hessian, so that of its solution is the inverse Hessian.
        row_noise = np.sqrt(information) * self.rng.standard_normal(design.row_count)
        prior_noise = self.rng.standard_normal(groups.effect_count)
        noise = row_noise @ groups.matrix + prior_noise @ penalty_factor
        return _GroupElimination(
            column_effects=column_effects,
            r_factor=r_factor,
            penalty_factor=penalty_factor,
            effect_gradient=effect_gradient,
            conditional_changes=solver.solve(np.column_stack([effect_gradient, noise])),
        )

    def _update_mode(
        self,
        design: Design,
        step: Array,
        effect_step: Array | None = None,
        penalty_factor: sparse.csr_array | None = None,
    ) -> None:
        """Move `mode` by a Newton step, halved until the log posterior does not decrease.

        `step` is that of the coefficients. If `design` has groups, `effect_step` is that of their
        effects, and `penalty_factor` is the factor of their prior precision.
        """

        def shift_mode(changes: Array) -> Draws:
            """Return `mode` plus the one row of `changes`: coefficients, then any group effects."""
            effect_change = None if effect_step is None else changes[0, len(step) :]
            return _shift_draw(self.mode, changes[0, : len(step)], effect_change)

        def compute_losses(indices: Array, changes: Array) -> Array:
            """Compute minus the log posterior after `changes`, as a batch of one problem."""
            draw = shift_mode(changes)
            return np.array([-self._compute_log_posterior(design, draw, penalty_factor)])

        indices = np.arange(1)
        steps = (step if effect_step is None else np.append(step, effect_step))[None]
        changes = np.zeros(steps.shape)
        losses = np.array([-self._compute_log_posterior(design, self.mode, penalty_factor)])
        take_damped_steps(compute_losses, indices, steps, changes, losses, MAX_STEP_HALVINGS)
        self.mode = shift_mode(changes)

    def _compute_log_posterior(
        self, design: Design, draw: Draws, penalty_factor: sparse.csr_array | None
    ) -> float:
        """Compute the unnormalised log posterior of the coefficients and group effects of `draw`.

        `penalty_factor` is the factor of the group effects' prior precision, or None if `design`
        has no groups.
        """
        eta, parameters = design.compute_likelihood_inputs(slice(None), draw)
        y = design.response.values[:, None]
        log_density = self.family.compute_log_density(y, eta, parameters)[:, 0]
        penalty = np.sum(np.square(draw.coefficients - self.prior_means) / self.prior_variances)
        if penalty_factor is not None:
            penalty += np.square(penalty_factor @ draw.parameters[GROUP_EFFECTS][0]).sum()
        return np.sum(apply_tempering(design, log_density)) - penalty / 2

    def _update_pooled_variances(self, draw: Draws) -> None:
        """Draw each pool's variance from its scaled inverse χ² conditional, given `draw`."""
        for pool in self.variance_pools:
            prior_square = self.prior_scale**2 / len(pool)
            sum_of_squares = np.square(draw.coefficients[0, pool]).sum() + prior_square
            self.prior_variances[pool] = sum_of_squares / self.rng.chisquare(len(pool) + 1)

    def _draw_auxiliary_parameters(self, design: Design, draw: Draws) -> dict[str, Array]:
        """Draw the family's parameters from a normal approximation in their logarithms.

        The approximation is that of the posterior on `design`, expanded at `draw`. Each array in
        the result has the shape `(1,)`.
        """
        names = self.family.parameter_names
        if not names:
            return {}
        # The first coordinate of the derivatives is η.
        row_gradients, row_negative_hessians = compute_row_derivatives(design, draw)
        log_values = np.log([draw.parameters[name][0] for name in names])
        prior_log_medians = np.log(
            [self.prior_scale if name == "sigma" else AUXILIARY_PRIOR_MEDIAN for name in names]
        )
        prior_precision = np.eye(len(names)) / AUXILIARY_PRIOR_LOG_VARIANCE
        precision = row_negative_hessians[1:, 1:].sum(axis=2) + prior_precision
        covariance = invert_absolute_hessian(precision)

        prior_gradient = (prior_log_medians - log_values) / AUXILIARY_PRIOR_LOG_VARIANCE
        step = covariance @ (row_gradients[1:].sum(axis=1) + prior_gradient)
        step += np.linalg.cholesky(covariance) @ self.rng.standard_normal(len(names))
        step = np.clip(step, -MAX_AUXILIARY_LOG_STEP, MAX_AUXILIARY_LOG_STEP)
        return dict(zip(names, np.exp(log_values + step)[:, None], strict=True))

    def _draw_group_covariance(self, design: Design, draw: Draws) -> Array:
        """Draw the covariance of the group terms of `design`, given the effects in `draw`.

        Each grouping factor's block is drawn from an inverse Wishart distribution. The result has
        the shape `(group_term_count, group_term_count)`, with zeros for uncorrelated terms.
        """
        groups = design.predictor.groups
        assert groups
        # Each block holds the effects' mean square until its draw replaces that.
        covariance = groups.compute_mean_square(draw.parameters[GROUP_EFFECTS])[0]
        check_finite(covariance, "the group effects' mean square")
        for factor_index, factor in enumerate(groups.factors):
            term_indices = groups.get_term_indices(factor_index)
            block = np.ix_(term_indices, term_indices)
            level_count = len(factor.levels)
            term_count = len(factor.column_names)
            variance_floor = np.eye(term_count) * (MIN_GROUP_SD * self.prior_scale) ** 2
            distribution = stats.invwishart(
                df=level_count + term_count,
                scale=level_count * (covariance[block] + variance_floor),
            )
            covariance[block] = distribution.rvs(random_state=self.rng)
        return covariance * groups.is_same_block


def _find_variance_pools(design: Design) -> list[Array]:
    """Return the column indices of each set of coefficients that shares an estimated variance.

    All slopes form one set if `design` is wide. Otherwise each smooth's penalised columns do.
    """
    if design.predictor.slope_count > design.response.weighted_row_count / MIN_ROWS_PER_SLOPE:
        return [np.arange(1, design.predictor.slope_count + 1)]
    return [np.array(columns) for columns in design.predictor.smooth_columns.values()]


def _shift_draw(
    draw: Draws, coefficient_change: Array, effect_change: Array | None = None
) -> Draws:
    """Return `draw` with `coefficient_change` and any `effect_change` of the groups added."""
    parameters = dict(draw.parameters)
    if effect_change is not None:
        parameters[GROUP_EFFECTS] = draw.parameters[GROUP_EFFECTS] + effect_change
    return Draws(draw.coefficients + coefficient_change, parameters)
