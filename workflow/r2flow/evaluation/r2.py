"""Variants of in-sample R², which complement the Bayesian R² of `r2flow.model.bayes_r2`.

docs/methods.md defines each statistic.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from r2flow.config.schema import TruncatedSigmaOptions
from r2flow.cross_validation.draw_thinning import MIN_THINNED_DRAW_COUNT
from r2flow.fitting.result import FitResult
from r2flow.model.bayes_r2 import compute_eta_sums_of_squares, compute_row_shares
from r2flow.model.design import Design
from r2flow.model.draws import Draws
from r2flow.numerics.moments import compute_variance
from r2flow.utils.arrays import Array
from r2flow.utils.batches import iter_batches
from r2flow.utils.errors import InputError

# These bound the cost of the statistics that need η for every row and draw.
MAX_DRAW_COUNT = 1000
MAX_ROW_COUNT = 2000
SIMULATION_BUDGET = 100_000_000  # rows × draws of simulated outcomes


class LeastSquaresFit(NamedTuple):
    """An ordinary least-squares fit.

    Attributes
    ----------
    coefficients : Array of shape (column_count,)
        The coefficients of the design matrix.
    classical_r2
        1 − Var(residual)/Var(y).
    ratio_r2
        Var(fitted)/(Var(fitted) + Var(residual)), which has the form of Bayesian R².
    """

    coefficients: Array
    classical_r2: float
    ratio_r2: float


def compute_group_r2(design: Design, draws: Draws, bayes_r2: Array) -> dict[str, Array]:
    """Compute draws of the marginal R² and the variance shares (Nakagawa et al. 2017).

    Parameters
    ----------
    design
        A design with group terms.
    draws
        The posterior draws.
    bayes_r2 : Array of shape (r2_draw_count,)
        The Bayesian R² of `draws`, or of an evenly thinned subset of them.

    Returns
    -------
    dict of Array
        `bayes_marginal` is the part of `bayes_r2` that is not due to the group effects. For each
        grouping factor and for the residual, `share[<name>]` is its share of the variance that the
        predictors leave, on the scale of η.
    """
    r2_draws = draws.thin_to(len(bayes_r2))
    offset_squares = _compute_offset_sum_of_squares(design, r2_draws)
    population_squares, total_squares = compute_eta_sums_of_squares(design, r2_draws)
    marginal_r2 = (
        bayes_r2 * (population_squares + offset_squares) / (total_squares + offset_squares)
    )

    statistics = {"bayes_marginal": marginal_r2}
    variances = _compute_variance_components(design, draws.thin_to(MAX_DRAW_COUNT))
    total_variance = sum(variances.values())
    for name, variance in variances.items():
        statistics[f"share[{name}]"] = variance / total_variance
    return statistics


def _compute_offset_sum_of_squares(design: Design, draws: Draws) -> Array:
    """Compute what the offset adds to each draw's sum of squares of the population-level η."""
    predictor = design.predictor
    row_shares = compute_row_shares(design)
    centered_offset = predictor.offset - row_shares @ predictor.offset
    offset_variance = row_shares @ np.square(centered_offset)
    column_covariances = (row_shares * centered_offset) @ predictor.matrix
    added_variance = offset_variance + 2 * draws.coefficients[:, 1:] @ column_covariances[1:]
    return design.response.weighted_row_count * added_variance


def _compute_variance_components(design: Design, draws: Draws) -> dict[str, Array]:
    """Compute `draws` of the variance of each grouping factor and the residual, on the η scale."""
    groups = design.predictor.groups
    assert groups
    second_moments = groups.values.T @ (groups.values * compute_row_shares(design)[:, None])
    term_variances = np.vecdot(groups.get_covariance(draws), second_moments)
    variances = {
        factor.name: term_variances[:, groups.get_term_indices(factor_index)].sum(axis=1)
        for factor_index, factor in enumerate(groups.factors)
    }
    rows = design.select_spread_rows(MAX_ROW_COUNT)
    eta, parameters = design.compute_likelihood_inputs(rows, draws)
    # A grouping factor that is named `residual` keeps its name.
    residual_name = "(residual)" if "residual" in variances else "residual"
    variances[residual_name] = design.family.compute_link_variance(eta, parameters)
    return variances


def compute_observed_r2(design: Design, draws: Draws, bayes_r2: Array) -> Array:
    """Compute draws of the part of Bayesian R² that the observed predictor values explain.

    `bayes_r2` belongs to the imputed data, for `draws` or an evenly thinned subset of them. It is
    multiplied by the share of the variance of η that does not depend on missing values.
    """
    draw_count = min(len(bayes_r2), MAX_DRAW_COUNT)
    draw_indices = np.arange(draw_count) * len(bayes_r2) // draw_count
    rows = design.select_spread_rows(MAX_ROW_COUNT)
    trials = None if design.response.trials is None else design.response.trials[rows]
    predictive = design.build_predictive(rows, draws.thin_to(len(bayes_r2))[draw_indices])
    observed_variance = compute_variance(predictive.eta, trials)
    total_variance = observed_variance
    if predictive.eta_variance is not None:
        missing_variance = np.average(predictive.eta_variance, axis=0, weights=trials)
        total_variance = observed_variance + missing_variance
    return bayes_r2[draw_indices] * observed_variance / total_variance


def compute_br2(design: Design, draws: Draws, is_adjusted: bool) -> Array:
    """Compute the statistic `br2`, 1 − (n − p − 1)σ²/SST, for each of the Gaussian `draws`.

    n and p count the rows and the predictor columns of `design`, and SST is the total sum of
    squares of y. If `is_adjusted`, the factor is n − 1.
    """
    degrees_of_freedom = design.row_count - 1
    if not is_adjusted:
        degrees_of_freedom -= design.predictor.slope_count
    total_sum_of_squares = design.row_count * design.response.values.var()
    return 1 - degrees_of_freedom * draws.parameters["sigma"] ** 2 / total_sum_of_squares


def draw_predictive_r2(design: Design, draws: Draws, rng: np.random.Generator) -> Array:
    """Draw Var(ỹ)/(Var(ỹ) + Var(y − ỹ)), for outcomes ỹ that are simulated from `draws`.

    For an outcome that is pure noise, the statistic is 1/3.
    """
    draws = draws.thin_to(max(MIN_THINNED_DRAW_COUNT, SIMULATION_BUDGET // design.row_count))
    r2 = np.empty(len(draws))
    for batch in iter_batches(len(draws), design.row_count):
        eta, parameters = design.compute_likelihood_inputs(slice(None), draws[batch])
        simulated = design.family.simulate_response(rng, eta, parameters)
        simulated_variance = compute_variance(simulated, design.response.trials)
        error_variance = compute_variance(
            design.response.values[:, None] - simulated, design.response.trials
        )
        r2[batch] = simulated_variance / (simulated_variance + error_variance)
    return r2


def draw_truncated_sigma_prior_r2(
    fit: FitResult, options: TruncatedSigmaOptions, rng: np.random.Generator
) -> Array:
    """Draw the prior R² of `fit` with σ from the lower-truncated Student t of `options`.

    The prior draws of the slopes are kept, so their prior must be independent of σ. Otherwise
    `InputError` is raised.
    """
    prior = fit.prior_spec.build_prior(fit.design)
    if fit.design.auxiliary_predictors:
        raise InputError("`truncated_sigma` does not support a formula for `sigma`.")
    if "sigma" not in fit.prior_draws or prior.shrinkage or prior.scales_with_sigma.any():
        raise InputError("`truncated_sigma` needs a Gaussian model with a proper normal prior.")
    prior_r2 = fit.prior_draws["bayes_r2"]
    # Inverse transform sampling, through the symmetric lower tail.
    tail_probability = special.stdtr(options.df, -options.lower / options.scale)
    probabilities = tail_probability * (1 - rng.random(len(prior_r2)))
    new_sigma = -options.scale * special.stdtrit(options.df, probabilities)
    # The explained variance is σ²R²/(1 − R²). Both variances are multiplied by 1 − R² here.
    explained = prior_r2 * fit.prior_draws["sigma"] ** 2
    return explained / (explained + (1 - prior_r2) * new_sigma**2)


def fit_least_squares(design: Design) -> LeastSquaresFit:
    """Fit the columns of `design` to its outcome by ordinary least squares."""
    coefficients = np.linalg.lstsq(design.r_factor[:, :-1], design.r_factor[:, -1])[0]
    fitted = design.predictor.matrix @ coefficients + design.predictor.offset
    fitted_variance = fitted.var()
    residual_variance = (design.response.values - fitted).var()
    return LeastSquaresFit(
        coefficients=coefficients,
        classical_r2=1 - residual_variance / design.response.values.var(),
        ratio_r2=fitted_variance / (fitted_variance + residual_variance),
    )
