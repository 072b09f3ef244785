"""The importance-resampled sampler, which fits any family at nearly the cost of a Gaussian.

A sampler for Gaussian likelihoods draws from a `GaussianProposal`, and importance resampling
corrects those draws to the true likelihood. That takes one pass over the rows for each draw instead
of each gradient. If the importance weights are unreliable, a direct sampler runs instead.
"""

import logging
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.linalg import block_diag, solve_triangular

from r2flow.compilation.nuts_settings import NutsSettings
from r2flow.model.design import Design
from r2flow.model.draws import Draws
from r2flow.numerics.errors import NUMERICAL_ERRORS, check_finite
from r2flow.numerics.psis import compute_psis_weights
from r2flow.priors import Prior
from r2flow.samplers.base import Posterior, Sampler, SpecializedSampler, count_sampled_slopes
from r2flow.samplers.choice import choose_sampler
from r2flow.samplers.gaussian_proposal import GaussianProposal
from r2flow.samplers.laplace import approximate_posterior, compute_typical_prior_factor
from r2flow.samplers.log_target import convert_points_to_draws, expand_log_target
from r2flow.utils.arrays import Array

log = logging.getLogger(__name__)
GaussianSampler = Callable[[Design, Prior, NutsSettings], Posterior]

MIN_ROWS_PER_PREDICTOR = 3  # with no more than this, the likelihood is too far from quadratic
RELATIVE_COST = 0.5  # to the direct sampler's, including the attempts that fail
MAX_PARETO_K = 0.5  # below which the weights have a finite variance
# An efficiency is the effective sample size divided by the number of proposed draws.
MIN_EFFICIENCY = 0.25
NEARLY_UNIFORM_EFFICIENCY = 0.9  # above which the weights are accepted with any Pareto k
TARGET_EFFECTIVE_FRACTION = 0.85  # effective proposed draws for each kept draw; chosen empirically
MAX_LOG_WEIGHT_RANGE = 700  # so that no weight underflows to zero

# The expansion points come in antithetic pairs. Their limits were chosen empirically.
MAX_EXPANSION_CELLS = 4_000_000  # evaluations of one row's log density in one expansion
MAX_PAIR_COUNT = 150
MIN_PAIR_COUNT = 6  # unless `MAX_EXPANSION_CELLS` allows fewer
DRAWS_PER_PAIR = 16
MIN_PILOT_POINT_COUNT = 20  # in an expansion over pilot draws
REFINEMENT_COUNT = 3

PILOT_SETTINGS = NutsSettings(
    chain_count=1, draw_count=300, tune_count=150, target_accept=0.8, max_depth=7
)
SHORT_PILOT_SETTINGS = replace(PILOT_SETTINGS, draw_count=100, tune_count=60)


@dataclass(frozen=True)
class ImportanceResampledSampler(SpecializedSampler):
    """Resamples the draws of a Gaussian surrogate, or samples directly if that is unreliable.

    It takes the settings of the direct sampler, since that may have to run under them.

    Attributes
    ----------
    direct_samplers
        The candidates for the surrogate, and for the true model if resampling fails.
    """

    direct_samplers: tuple[Sampler, ...]

    def supports(self, design: Design, prior: Prior) -> bool:
        return (
            super().supports(design, prior)
            and not design.has_least_squares_likelihood
            and not prior.is_multilevel
            and any(sampler.supports(design, prior) for sampler in self.direct_samplers)
        )

    def estimate_cost(self, design: Design, prior: Prior) -> float:
        """Return a fraction of the direct cost, if `design` has enough rows to be worth a try."""
        min_row_count = MIN_ROWS_PER_PREDICTOR * count_sampled_slopes(prior)
        if design.response.weighted_row_count <= min_row_count:
            return math.inf
        direct_sampler = choose_sampler(design, prior, self.direct_samplers)
        return RELATIVE_COST * direct_sampler.estimate_cost(design, prior)

    def get_default_settings(self, design: Design, prior: Prior) -> NutsSettings:
        direct_sampler = choose_sampler(design, prior, self.direct_samplers)
        return direct_sampler.get_default_settings(design, prior)

    def get_refit_settings(
        self, design: Design, prior: Prior, settings: NutsSettings
    ) -> NutsSettings:
        direct_sampler = choose_sampler(design, prior, self.direct_samplers)
        return direct_sampler.get_refit_settings(design, prior, settings)

    def _sample_extended(
        self,
        design: Design,
        prior: Prior,
        settings: NutsSettings,
        rng: np.random.Generator,
        worker_count: int,
    ) -> Posterior:
        """Try resampling if `settings` allows it.

        The result's settings record a direct run, so that retries and refits skip the resampling.
        """
        sample_directly = partial(self._sample_directly, rng=rng, worker_count=worker_count)
        if settings.uses_importance_resampling:
            start_time = time.perf_counter()
            posterior = _resample_surrogate(design, prior, settings, rng, sample_directly)
            if posterior is not None:
                return replace(posterior, seconds=time.perf_counter() - start_time)
        return sample_directly(design, prior, replace(settings, uses_importance_resampling=False))

    def _sample_directly(
        self,
        design: Design,
        prior: Prior,
        settings: NutsSettings,
        rng: np.random.Generator,
        worker_count: int,
    ) -> Posterior:
        """Run the cheapest of `direct_samplers`, with the parameters of `sample`."""
        direct_sampler = choose_sampler(design, prior, self.direct_samplers)
        return direct_sampler.sample(design, prior, settings, rng, worker_count)


def _resample_surrogate(
    design: Design,
    prior: Prior,
    settings: NutsSettings,
    rng: np.random.Generator,
    sample_gaussian: GaussianSampler,
) -> Posterior | None:
    """Sample the posterior of `design` under `prior`, or return None if the weights are unreliable.

    `sample_gaussian` samples the Gaussian surrogate, for a pilot run and then under `settings`.
    `rng` supplies the expansion points, the family's parameters and the resampling.
    """
    draw_count = settings.chain_count * settings.draw_count
    try:
        with np.errstate(all="ignore"):
            proposal, efficiency = _fit_proposal(design, prior, draw_count, rng, sample_gaussian)
    except NUMERICAL_ERRORS as error:
        log.info("importance resampling: the Gaussian approximation failed: %s", error)
        return None
    if not efficiency > MIN_EFFICIENCY:
        log.info("importance resampling: the pilot's efficiency is only %.0f%%", 100 * efficiency)
        return None

    oversampling_factor = int(np.ceil(TARGET_EFFECTIVE_FRACTION / efficiency))
    surrogate_posterior = sample_gaussian(
        proposal.surrogate_design,
        proposal.surrogate_prior,
        replace(settings, conditional_draw_count=oversampling_factor),
    )
    with np.errstate(all="ignore"):
        points, log_weights = proposal.weight_draws(surrogate_posterior.draws, rng)
    log_weights = np.maximum(log_weights, log_weights.max() - MAX_LOG_WEIGHT_RANGE)
    if not _is_reliable(log_weights):
        return None

    chain_log_weights = log_weights.reshape(settings.chain_count, -1)
    indices = _resample_systematically(chain_log_weights, settings.draw_count, rng)
    resampled = convert_points_to_draws(design, points[indices])
    # The surrogate's draws supply the prior's hyperparameters.
    parameters = {**surrogate_posterior.draws[indices].parameters, **resampled.parameters}
    return replace(
        surrogate_posterior,
        draws=Draws(resampled.coefficients, parameters).select_parameters(prior.parameter_names),
        settings=settings,
        method=replace(surrogate_posterior.method, is_importance_resampled=True),
        is_closed_form=False,
    )


def _fit_proposal(
    design: Design,
    prior: Prior,
    draw_count: int,
    rng: np.random.Generator,
    sample_gaussian: GaussianSampler,
) -> tuple[GaussianProposal, float]:
    """Return a proposal for `design` under `prior`, and its efficiency in a pilot run.

    `sample_gaussian` runs the pilot. The effort grows with the final `draw_count`, because the few
    draws of one imputation do not repay an accurate proposal.
    """
    point_count = _choose_point_count(design, draw_count)
    points = _draw_expansion_points(design, prior, point_count, rng)
    proposal = GaussianProposal(design, prior, points)
    settings = SHORT_PILOT_SETTINGS if draw_count < PILOT_SETTINGS.draw_count else PILOT_SETTINGS
    pilot_draws = sample_gaussian(
        proposal.surrogate_design, proposal.surrogate_prior, settings
    ).draws
    if prior.shrinkage:
        # The first points were drawn under a ridge prior, whose posterior has another location.
        thinned_draws = pilot_draws.thin_to(max(point_count, MIN_PILOT_POINT_COUNT))
        proposal = GaussianProposal(design, prior, proposal.weight_draws(thinned_draws, rng).points)
    return proposal, _compute_efficiency(proposal.weight_draws(pilot_draws, rng).log_weights)


def _choose_point_count(design: Design, draw_count: int) -> int:
    """Return an even number of expansion points for `design`, for a run of `draw_count` draws."""
    # An upper bound on the evaluations that the finite differences take at each point and row.
    evaluation_count = (2 + len(design.family.parameter_names)) ** 2
    affordable_points = MAX_EXPANSION_CELLS / (design.row_count * evaluation_count)
    affordable_pairs = int(np.clip(affordable_points / 2, 1, MAX_PAIR_COUNT))
    useful_pairs = max(draw_count // DRAWS_PER_PAIR, MIN_PAIR_COUNT)
    return 2 * min(affordable_pairs, useful_pairs)


def _draw_expansion_points(
    design: Design, prior: Prior, point_count: int, rng: np.random.Generator
) -> Array:
    """Draw `point_count` points from `rng`, near the posterior of `design` under `prior`.

    They come from a normal approximation, which starts as Laplace's. Each refinement expands the
    log target over draws from it, which moves it towards the posterior's mean and covariance.
    """
    prior_factor = compute_typical_prior_factor(prior)
    parameter_count = len(design.family.parameter_names)
    mean, precision = approximate_posterior(design, prior, prior_factor)
    # The approximation is for x = (ε, log parameters), and a point is `origin` + `transform`·x.
    transform = block_diag(prior_factor, np.eye(parameter_count))
    origin = np.append(prior.mean, np.zeros(parameter_count))
    prior_precision = np.diag(np.arange(len(mean)) < len(prior_factor))
    for _ in range(REFINEMENT_COUNT):
        points = origin + _draw_antithetic_normal(mean, precision, point_count, rng) @ transform.T
        shift, curvature = expand_log_target(design, prior, points)
        precision = transform.T @ curvature @ transform + prior_precision
        mean = np.linalg.solve(precision, (shift - curvature @ origin) @ transform)
    return origin + _draw_antithetic_normal(mean, precision, point_count, rng) @ transform.T


def _draw_antithetic_normal(
    mean: Array, precision: Array, draw_count: int, rng: np.random.Generator
) -> Array:
    """Draw from Normal(`mean`, `precision`⁻¹) with `rng`, in pairs that are symmetric about `mean`.

    `draw_count` is even, and the result has shape `(draw_count, len(mean))`.
    """
    check_finite(precision, "the precision matrix")
    noise = rng.standard_normal((len(mean), draw_count // 2))
    deviations = solve_triangular(np.linalg.cholesky(precision), noise, lower=True, trans="T").T
    return mean + np.vstack([deviations, -deviations])


def _compute_efficiency(log_weights: Array) -> float:
    """Return the effective sample size of `log_weights`, divided by their number."""
    weights = np.exp(log_weights - log_weights.max())
    return float(weights.mean() ** 2 / np.mean(weights**2))


def _is_reliable(log_weights: Array) -> bool:
    """Log the efficiency and the Pareto k of `log_weights`, and return whether both suffice."""
    efficiency = _compute_efficiency(log_weights)
    # `compute_psis_weights` takes log likelihoods, whose negatives are its log weights.
    pareto_k = compute_psis_weights(-log_weights[None])[1][0, 0]
    log.info("importance resampling: efficiency %.0f%%, Pareto k %.2f", 100 * efficiency, pareto_k)
    if efficiency > NEARLY_UNIFORM_EFFICIENCY:
        return True
    return efficiency > MIN_EFFICIENCY and pareto_k < MAX_PARETO_K


def _resample_systematically(
    log_weights: Array, draw_count: int, rng: np.random.Generator
) -> Array:
    """Select `draw_count` draws from each chain by systematic resampling, with `rng`.

    `log_weights` has shape `(chain_count, proposal_count)`, and the result holds indices into its
    flattened form. They are sorted, so that R-hat and the ESS account for repeated draws.
    """
    weights = np.exp(log_weights - log_weights.max(axis=1, keepdims=True))
    # Each chain's weights add up to 1, so chain i spans the interval from i to i + 1.
    cumulative_weights = np.cumsum(weights / weights.sum(axis=1, keepdims=True))
    thresholds = (np.arange(draw_count * len(weights)) + rng.random()) / draw_count
    return np.searchsorted(cumulative_weights, thresholds).clip(max=len(cumulative_weights) - 1)
