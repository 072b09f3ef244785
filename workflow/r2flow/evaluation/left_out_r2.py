"""R² statistics that compare two sets of predictions under the definition of LOO-R².

They measure optimism (fitted against left-out rows) and what the predictors add to an offset.
"""

import numpy as np
from scipy import optimize

from r2flow.cross_validation.draw_thinning import thin_to_budget
from r2flow.cross_validation.folds import iter_folds
from r2flow.cross_validation.scores import compute_loo_r2, draw_loo_r2
from r2flow.fitting.result import FitResult
from r2flow.model.design import Design
from r2flow.model.draws import Draws
from r2flow.model.linear_predictor import ALL
from r2flow.records.methods import ValidationScheme
from r2flow.utils.arrays import Array
from r2flow.utils.batches import iter_batches

MAX_DRAW_COUNT = 1000  # enough for the posterior mean of a linear predictor
MAX_OPTIMISM_ROW_COUNT = 5000  # a paired difference of R² is precise on a sample of this size
BATCH_CELL_COUNT = 200_000  # rows × draws; it bounds the temporary arrays
QUADRATURE_NODE_COUNT = 15  # of the Gauss-Hermite rule over the group effects
# The search interval of a calibrated intercept extends this many prior scales beyond the spread of
# η, so that it contains the solution.
INTERCEPT_SEARCH_MARGIN = 20
MAX_INTERCEPT_ITERATION_COUNT = 500


def compute_in_sample_r2(design: Design, draws: Draws) -> float:
    """Compute 1 − Var(y − ŷ)/Var(y), where ŷ is the mean prediction of `draws` for `design`."""
    if design.family.has_identity_mean:
        draws = draws.point_estimate  # the mean prediction is the prediction at the mean
    else:
        draws = thin_to_budget(draws, design.row_count)
    batch_means = [
        design.build_predictive(batch, draws).compute_mean().mean(axis=1, dtype=float)
        for batch in iter_batches(design.row_count, len(draws), BATCH_CELL_COUNT)
    ]
    r2, _ = compute_loo_r2(
        design.response.values, np.concatenate(batch_means), design.response.trials
    )
    return r2


def compute_predictor_optimism(view: FitResult) -> float:
    """Compute how much R² falls when each row's slopes are fitted without its fold.

    `view` is the validation view of a fit, which determines whether rows or clusters are left out.
    Neither R² uses the group effects, whose optimism is large whenever groups have few rows.
    """
    design = view.design
    rows = design.select_spread_rows(MAX_OPTIMISM_ROW_COUNT)
    trials = None if design.response.trials is None else design.response.trials[rows]
    fitted_eta = _compute_population_eta(design, rows, view.draws.point_estimate)[:, 0]
    fitted_mean = _predict_calibrated_mean(view, rows, fitted_eta)
    left_out_mean = _predict_calibrated_mean(view, rows, _compute_left_out_eta(view, rows))
    fitted_r2, _ = compute_loo_r2(design.response.values[rows], fitted_mean, trials)
    left_out_r2, _ = compute_loo_r2(design.response.values[rows], left_out_mean, trials)
    return fitted_r2 - left_out_r2


def compute_offset_r2(fit: FitResult, rng: np.random.Generator) -> dict[str, Array]:
    """Compute Bayesian bootstrap draws of R² for the offset of `fit`, and for what it leaves.

    `offset_alone` is the R² of an intercept and the offset. `loo_beyond_offset` is the LOO-R² of
    the predictors for that model's residuals.

    With group terms the predictions omit the group effects, and the slopes are fitted without the
    row's cluster, because a group-level predictor could otherwise act as a proxy for the effects.
    """
    design = fit.design
    predictor = design.predictor
    if predictor.groups:
        view = fit.validation_views.get(ValidationScheme.CLUSTERS, fit)
        rows = np.arange(design.row_count)
        offset_mean = _predict_calibrated_mean(fit, rows, predictor.offset)
        left_out_mean = _predict_calibrated_mean(fit, rows, _compute_left_out_eta(view, rows))
        cluster_codes = view.design.splitter.held_out_cluster_codes
    else:
        null_eta = design.compute_null_intercept() + predictor.offset
        offset_mean = design.family.compute_mean(null_eta, fit.draws.point_estimate.parameters)
        left_out_mean = fit.loo["mean"]
        cluster_codes = None
    return {
        "offset_alone": draw_loo_r2(
            design.response.values, offset_mean, rng, cluster_codes, design.response.trials
        ),
        "loo_beyond_offset": draw_loo_r2(
            design.response.values - offset_mean,
            left_out_mean - offset_mean,
            rng,
            cluster_codes,
            design.response.trials,
        ),
    }


def _compute_population_eta(design: Design, rows: Array, draws: Draws) -> Array:
    """Compute η of `rows` at `draws` without the intercept and the group effects.

    The result has the shape `(len(rows), draw_count)`.
    """
    eta = design.predictor.predict_eta(rows, draws, ALL, groups=None)
    return design.to_predictive(eta, draws.parameters).eta - draws.coefficients[:, 0]


def _compute_left_out_eta(view: FitResult, rows: Array) -> Array:
    """Compute the mean of `_compute_population_eta` for each of `rows` under its fold in `view`."""
    design = view.design
    eta = np.empty(design.row_count)
    for fold in iter_folds(design, view.draws.thin_to(MAX_DRAW_COUNT), view.refits, rows):
        fold_eta = _compute_population_eta(design, fold.rows, fold.draws)
        eta[fold.rows] = np.vecdot(fold.weights, fold_eta)
    return eta[rows]


def _predict_calibrated_mean(fit: FitResult, rows: Array, eta: Array) -> Array:
    """Predict `rows` from `eta` plus the intercept at which the mean prediction is the mean of y.

    `eta` and the result have the shape `(len(rows),)`. The prediction is averaged over normal group
    effects with the variance that `fit` estimates.
    """
    design = fit.design
    parameters = fit.draws.point_estimate.parameters
    trials = None if design.response.trials is None else design.response.trials[rows]
    effect_nodes, node_weights = _build_group_effect_quadrature(fit, rows)

    def predict_mean(intercept: float) -> Array:
        """Predict the rows with `intercept`, averaged over the group effects."""
        means = design.family.compute_mean(intercept + eta[:, None] + effect_nodes, parameters)
        return np.average(means, axis=1, weights=node_weights)

    def compute_bias(intercept: float) -> float:
        """Compute the mean prediction with `intercept` minus the mean of y."""
        return float(
            np.average(predict_mean(intercept) - design.response.values[rows], weights=trials)
        )

    null_intercept = design.compute_null_intercept()
    initial_intercept = null_intercept + design.predictor.offset.mean() - eta.mean()
    margin = INTERCEPT_SEARCH_MARGIN * design.outcome_scales.prior_scale
    radius = np.ptp(eta) + np.abs(effect_nodes).max() + margin
    lower = initial_intercept - radius
    upper = initial_intercept + radius
    if compute_bias(lower) * compute_bias(upper) >= 0:  # y is constant at an end of its range
        return predict_mean(initial_intercept)
    intercept = optimize.brentq(compute_bias, lower, upper, maxiter=MAX_INTERCEPT_ITERATION_COUNT)
    return predict_mean(intercept)


def _build_group_effect_quadrature(fit: FitResult, rows: Array) -> tuple[Array, Array]:
    """Build a Gauss-Hermite rule for what new levels of all grouping factors add to η of `rows`.

    Return the nodes, which broadcast to `(len(rows), node_count)`, and their unnormalized weights.
    Only a family with a latent scale needs the rule. Under the other links the intercept absorbs
    the average over the group effects, so the rule is a single node at zero.
    """
    design = fit.design
    predictor = design.predictor
    if not (predictor.groups and design.family.latent_sd):
        return np.zeros(1), np.ones(1)
    new_groups = predictor.groups.mark_levels_as_new(np.arange(len(predictor.groups.factors)))
    variance = new_groups.compute_new_level_variance(rows, fit.draws.point_estimate)
    assert variance is not None
    standard_nodes, weights = np.polynomial.hermite_e.hermegauss(QUADRATURE_NODE_COUNT)
    return standard_nodes * np.sqrt(np.broadcast_to(variance, (len(rows), 1))), weights
