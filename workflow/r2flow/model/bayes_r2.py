"""Bayesian R² of posterior and prior draws (Gelman, Goodrich, Gabry and Vehtari 2019)."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from r2flow.families.response import Support
from r2flow.model.design import Design
from r2flow.model.draws import GROUP_EFFECTS, Draws
from r2flow.model.linear_predictor import ALL
from r2flow.numerics.moments import compute_variance
from r2flow.utils.arrays import Array, Parameters
from r2flow.utils.batches import iter_batches

BAYES = "bayes"  # the statistics of r2.csv
BAYES_MODEL_NOISE = "bayes_model_noise"
MIN_TOTAL_VARIANCE = 1e-300  # makes R² zero, not NaN, where nothing varies
MAX_CELL_COUNT = 5_000_000  # rows × draws; a longer table gets fewer draws
MIN_DRAW_COUNT = 1000  # however long the table is, unless that is over a quarter of the draws
CACHED_CELL_COUNT = 200_000  # a batch of this size stays in the processor's cache


class VarianceComponents(NamedTuple):
    """Each draw's variance of the expected outcomes, and its residual variance by statistic."""

    explained: Array
    residual: dict[str, Array]


def compute_bayes_r2(design: Design, draws: Draws) -> dict[str, Array]:
    """Compute V / (V + residual variance) for each draw, V being the variance of the means.

    `BAYES` has the model's own residual variance for a Gaussian or binary outcome. For another
    that would hide a misfit such as overdispersion, so `BAYES` has the variance of the residuals,
    and `BAYES_MODEL_NOISE` the model's own.
    """
    explained, residual = _concatenate_components(
        [_compute_components(*imputation) for imputation in design.iter_imputations(draws)]
    )
    return {
        statistic: explained / np.maximum(explained + variance, MIN_TOTAL_VARIANCE)
        for statistic, variance in residual.items()
    }


def compute_prior_r2(design: Design, draws: Draws) -> Array:
    """Compute R² of prior `draws` with the model's own noise, on the latent scale if it has one."""
    if latent_sd := design.family.latent_sd:
        explained = compute_eta_sums_of_squares(design, draws)[-1]
        return explained / (explained + (design.response.weighted_row_count - 1) * latent_sd**2)
    if design.predictor.missing_values:  # prior draws belong to no imputation
        design = design.replace_predictor(missing_values=None)
    r2 = compute_bayes_r2(design, draws)
    return r2.get(BAYES_MODEL_NOISE, r2[BAYES])


def compute_eta_sums_of_squares(design: Design, draws: Draws) -> list[Array]:
    """Compute each draw's sum of squares of η around its mean, without the offset.

    The first result has only the population-level terms. With group terms, a second has both.
    """
    population_squares = _compute_population_squares(design, draws)
    groups = design.predictor.groups
    if groups is None:
        return [population_squares]
    effects = draws.parameters[GROUP_EFFECTS]
    row_shares = compute_row_shares(design)
    second_moments = groups.matrix.T @ (groups.matrix * row_shares[:, None])
    group_variance = np.vecdot(effects @ second_moments, effects)
    group_variance -= np.square(effects @ (row_shares @ groups.matrix))
    group_squares = group_variance * (design.response.weighted_row_count - 1)
    return [population_squares, population_squares + group_squares]


def compute_row_shares(design: Design) -> Array:
    """Compute each row's weight in a mean: its share of the trials, or else 1/n."""
    response = design.response
    if response.trials is None:
        return np.full(response.row_count, 1 / response.row_count)
    return response.trials / response.weighted_row_count


def _compute_population_squares(design: Design, draws: Draws) -> Array:
    """Compute each draw's sum of squares of the slopes' part of η, from the design's R factor."""
    return np.square(draws.coefficients[:, 1:] @ design.r_factor[1:, 1:-1].T).sum(axis=1)


def _compute_components(design: Design, draws: Draws) -> VarianceComponents:
    """Compute the variance components of a complete `design`, for all `draws` or a sample."""
    is_least_squares = design.family.is_linear_gaussian and design.has_least_squares_likelihood
    if is_least_squares and not design.predictor.groups:
        return _compute_least_squares_components(design, draws)
    draw_count = max(min(MIN_DRAW_COUNT, len(draws) // 4), MAX_CELL_COUNT // design.row_count)
    draws = draws.thin_to(draw_count)
    parts = []
    for batch in iter_batches(len(draws), design.row_count, CACHED_CELL_COUNT):
        eta, parameters = design.compute_likelihood_inputs(ALL, draws[batch])
        means = design.family.compute_mean(eta, parameters)
        explained = compute_variance(means, design.response.trials, ddof=1)
        if is_least_squares:
            residual = {BAYES: parameters["sigma"] ** 2}
        else:
            residual = _compute_residual_variances(design, eta, means, parameters)
        parts.append(VarianceComponents(explained, residual))
    return _concatenate_components(parts)


def _compute_least_squares_components(design: Design, draws: Draws) -> VarianceComponents:
    """Compute the components of a Gaussian model without group terms, without forming η."""
    offset = design.predictor.offset - design.predictor.offset.mean()
    slopes = draws.coefficients[:, 1:]
    squares = _compute_population_squares(design, draws)
    squares += 2 * slopes @ (offset @ design.predictor.matrix)[1:] + offset @ offset
    residual = {BAYES: draws.parameters["sigma"] ** 2}
    return VarianceComponents(squares / (design.row_count - 1), residual)


def _compute_residual_variances(
    design: Design, eta: Array, means: Array, parameters: Parameters
) -> dict[str, Array]:
    """Compute each draw's residual variance by statistic, from `(row_count, draw_count)` arrays."""
    family = design.family
    trials = design.response.trials
    model_variance = np.average(family.compute_variance(eta, parameters), axis=0, weights=trials)
    if family.is_linear_gaussian or family.support is Support.BINARY:
        return {BAYES: model_variance}
    residuals = design.response.values[:, None] - means
    return {BAYES: compute_variance(residuals, trials, ddof=1), BAYES_MODEL_NOISE: model_variance}


def _concatenate_components(parts: Sequence[VarianceComponents]) -> VarianceComponents:
    """Join the draws of `parts`."""
    residual = {
        statistic: np.concatenate([part.residual[statistic] for part in parts])
        for statistic in parts[0].residual
    }
    return VarianceComponents(np.concatenate([part.explained for part in parts]), residual)
