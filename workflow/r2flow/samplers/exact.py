"""The exact sampler: independent draws for a Gaussian likelihood under a normal prior.

With the coefficients integrated out, σ is the only unknown. It is drawn by inverting its tabulated
distribution function, and the coefficients given σ are normal.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.integrate import cumulative_trapezoid
from scipy.linalg import solve_triangular

from r2flow.compilation.nuts_settings import NutsSettings
from r2flow.model.design import Design
from r2flow.model.draws import Draws
from r2flow.numerics.errors import check_finite
from r2flow.priors import Prior
from r2flow.records.methods import SamplerName, SamplingMethod
from r2flow.samplers.base import Posterior, SpecializedSampler, count_sampled_slopes
from r2flow.samplers.log_target import compute_parameter_log_prior
from r2flow.samplers.matheron import apply_matheron_rule
from r2flow.utils.arrays import Array
from r2flow.utils.limits import MAX_DENSE_COLUMNS

GRID_SIZES = (601, 201, 1001)  # two grids that locate the mass, and the one that is sampled
MAX_ABS_LOG_SIGMA = 150.0  # the first grid's half-width, within which σ² is a finite float
NEGLIGIBLE_LOG_DENSITY_DROP = 25  # below the maximum; e⁻²⁵ is about 10⁻¹¹
NARROW_REFIT_DRAW_COUNT = 4000  # exact draws of few coefficients cost little


class _DiagonalizedModel(NamedTuple):
    """The model `response` = `matrix`·ε + σ·`rotation`·z, for standard normal noise z.

    The coefficients are `prior.mean` + `prior.covariance_factor`·ε. With ε integrated out, the
    entries of `response` are independent, with mean 0 and variances σ² + `fixed_sds`².

    Attributes
    ----------
    matrix
        Of shape `(size, column_count)`, where `size` is the row count of the design's R factor.
    response, fixed_sds
        Of shape `(size,)`.
    rotation
        The map from the R factor's rows to these coordinates, of shape `(size, size)`.
    """

    matrix: Array
    response: Array
    fixed_sds: Array
    rotation: Array


@dataclass(frozen=True)
class ExactSampler(SpecializedSampler):
    """Draws independently from the posterior of a Gaussian likelihood under a normal prior."""

    is_closed_form = True

    def supports(self, design: Design, prior: Prior) -> bool:
        return (
            super().supports(design, prior)
            and design.has_least_squares_likelihood
            and not prior.shrinkage
            and not prior.is_multilevel
        )

    def estimate_cost(self, design: Design, prior: Prior) -> float:
        """Count the operations in one product with the R factor of `design`."""
        slope_count = count_sampled_slopes(prior)
        return min(design.row_count, slope_count) * slope_count

    def get_refit_settings(
        self, design: Design, prior: Prior, settings: NutsSettings
    ) -> NutsSettings:
        refit_settings = super().get_refit_settings(design, prior, settings)
        if design.predictor.slope_count > MAX_DENSE_COLUMNS:
            return refit_settings
        return replace(refit_settings, draw_count=NARROW_REFIT_DRAW_COUNT)

    def _sample_extended(
        self,
        design: Design,
        prior: Prior,
        settings: NutsSettings,
        rng: np.random.Generator,
        worker_count: int,
    ) -> Posterior:
        """Draw as if in chains. Only the numbers of chains and draws in `settings` are used."""
        start_time = time.perf_counter()
        shape = (settings.chain_count, settings.draw_count)
        draw_count = settings.chain_count * settings.draw_count * settings.conditional_draw_count
        draws = draw_exact_posterior(design, prior, draw_count, rng)
        return Posterior(
            draws=draws,
            sample_stats={"diverging": np.zeros(shape, bool)},
            settings=settings,
            method=SamplingMethod(SamplerName.EXACT),
            seconds=time.perf_counter() - start_time,
            is_closed_form=True,
        )


def draw_exact_posterior(
    design: Design, prior: Prior, draw_count: int, rng: np.random.Generator
) -> Draws:
    """Return `draw_count` independent posterior draws from `rng`, for `design` under `prior`."""
    matrix, response, fixed_sds, rotation = _diagonalize_model(design, prior)

    def compute_log_density(log_sigmas: Array) -> Array:
        """Return the unnormalized marginal posterior log density at each of `log_sigmas`."""
        variances = np.exp(2 * log_sigmas)[:, None] + fixed_sds**2
        deviance = np.sum(np.log(variances) + response**2 / variances, axis=1)
        return (
            compute_parameter_log_prior(prior, "sigma", log_sigmas)
            + (len(response) - design.response.weighted_row_count) * log_sigmas
            - deviance / 2
        )

    sigma = np.exp(_draw_log_sigmas(compute_log_density, draw_count, rng))[:, None]

    epsilon_sds = np.where(prior.scales_with_sigma, sigma, 1.0)
    epsilon = epsilon_sds * rng.standard_normal(epsilon_sds.shape)
    noise = sigma * rng.standard_normal((draw_count, len(rotation))) @ rotation.T
    response_variances = sigma**2 + fixed_sds**2
    apply_matheron_rule(
        epsilon, epsilon_sds**2, matrix, response, noise, np.divide, response_variances
    )
    return Draws(prior.mean + epsilon @ prior.covariance_factor.T, {"sigma": sigma[:, 0]})


def _diagonalize_model(design: Design, prior: Prior) -> _DiagonalizedModel:
    """Transform the R factor of `design` so that its marginal covariance under `prior` is diagonal.

    That covariance is σ²(I + SSᵀ) + FFᵀ, where S holds the columns whose prior scales with σ, and
    F the others. Whitening by I + SSᵀ and rotating to the left singular vectors of the whitened F
    diagonalizes it for every σ.
    """
    matrix = design.r_factor[:, :-1] @ prior.covariance_factor
    response = design.r_factor[:, -1] - design.r_factor[:, :-1] @ prior.mean
    size = len(matrix)
    scaled_columns = matrix[:, prior.scales_with_sigma]
    fixed_columns = matrix * ~prior.scales_with_sigma
    r_factor = np.linalg.qr(np.vstack([np.eye(size), scaled_columns.T]), mode="r")
    check_finite(r_factor, "the R factor of the prior covariance")
    whitening = solve_triangular(r_factor, np.eye(size), trans="T")
    left_vectors, singular_values, _ = np.linalg.svd(
        whitening @ fixed_columns, full_matrices=size > fixed_columns.shape[1]
    )
    rotation = left_vectors.T @ whitening
    return _DiagonalizedModel(
        matrix=rotation @ matrix,
        response=rotation @ response,
        fixed_sds=np.pad(singular_values, (0, size - len(singular_values))),
        rotation=rotation,
    )


def _draw_log_sigmas(
    compute_log_density: Callable[[Array], Array], draw_count: int, rng: np.random.Generator
) -> Array:
    """Return `draw_count` draws from `rng` of the unnormalized density `compute_log_density`.

    Each grid spans the interval where the previous one had a density that is not negligible.
    """
    lower = -MAX_ABS_LOG_SIGMA
    upper = MAX_ABS_LOG_SIGMA
    for grid_size in GRID_SIZES:
        grid = np.linspace(lower, upper, grid_size)
        with np.errstate(all="ignore"):
            log_density = np.nan_to_num(compute_log_density(grid), nan=-np.inf)
        support = np.flatnonzero(log_density > log_density.max() - NEGLIGIBLE_LOG_DENSITY_DROP)
        if not support.size:
            raise FloatingPointError("the density of log σ is zero on the whole grid")
        lower = grid[max(support[0] - 1, 0)]
        upper = grid[min(support[-1] + 1, grid_size - 1)]
    cumulative_mass = cumulative_trapezoid(np.exp(log_density - log_density.max()), initial=0)
    return np.interp(rng.random(draw_count) * cumulative_mass[-1], cumulative_mass, grid)
