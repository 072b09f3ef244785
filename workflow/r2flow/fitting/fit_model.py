"""The complete fit of one model: its posterior, its cross-validation and its prior R²."""

from dataclasses import replace

import numpy as np

from r2flow.compilation.pytensor_flags import configure_pytensor
from r2flow.config.schema import SamplerOptions
from r2flow.fitting.refits import (
    Refitter,
    TrainingDesignBuilder,
    cross_validate,
    list_refit_failures,
)
from r2flow.fitting.result import FitResult
from r2flow.fitting.retry import sample_until_converged
from r2flow.model.bayes_r2 import compute_prior_r2
from r2flow.model.design import Design
from r2flow.priors import Prior, PriorSpec
from r2flow.records.fit_metadata import FitMetadata
from r2flow.samplers.base import Sampler
from r2flow.samplers.prior_draws import draw_prior
from r2flow.utils.arrays import Array
from r2flow.utils.limits import MAX_DENSE_COLUMNS

# These limit the time and memory for the prior's draws, and were chosen empirically.
PRIOR_DRAW_COUNT = 16_000
HIGH_DIMENSIONAL_PRIOR_DRAW_COUNT = 2_000
MAX_PRIOR_CELLS = 10_000_000  # draws × parameters


@configure_pytensor()
def fit_model(
    design: Design,
    prior_spec: PriorSpec,
    sampler_options: SamplerOptions,
    seed: int,
    worker_count: int = 1,
    build_training_design: TrainingDesignBuilder | None = None,
    sampler: Sampler | None = None,
) -> FitResult:
    """Sample a model's posterior, cross-validate it, and draw its prior R².

    A main fit or a refit that does not converge is recorded in the result's `metadata.failures`.

    Parameters
    ----------
    design
        The data. If it has clusters, both rows and clusters are left out in turn.
    prior_spec
        The prior's specification.
    sampler_options
        The user's sampler options.
    seed
        The seed of all random draws.
    worker_count
        The maximum number of processes, which does not affect the result.
    build_training_design
        Builds the design of a refit. It is required if `design` has missing values, which each
        refit must impute without its held-out rows.
    sampler
        The sampler to use instead of the cheapest, for the main fit and for the refits.
    """
    rng = np.random.default_rng(seed)
    prior_spec = prior_spec.resolve_defaults(design)
    prior = prior_spec.build_prior(design)
    sampling_result = sample_until_converged(
        design, prior, sampler_options, rng, worker_count, sampler
    )
    posterior = sampling_result.posterior
    sampling_failures = sampling_result.list_failures(sampler_options.min_ess)

    refit_options = sampler_options
    if sampling_failures:  # retries would not make the refits converge either
        refit_options = sampler_options.model_copy(update={"retries": 0})
    refitter = Refitter(
        design=design,
        prior=prior,
        posterior=posterior,
        options=refit_options,
        sampler=sampler,
        build_training_design=build_training_design,
    )
    row_validation, refit_convergences = cross_validate(refitter, rng, worker_count)
    cluster_validation = None
    if design.splitter.clusters:
        cluster_refitter = replace(refitter, design=design.with_clusters_held_out())
        cluster_validation, cluster_convergences = cross_validate(
            cluster_refitter, rng, worker_count
        )
        refit_convergences.extend(cluster_convergences)

    prior_draws = _draw_prior_statistics(design, prior, rng) if prior.is_proper else {}
    metadata = FitMetadata(
        prior_options=prior_spec.model_dump(),
        prior_formulas=prior.formulas,
        prior_mean=prior.to_design_coefficients(prior.mean).tolist(),
        method=posterior.method,
        attempt_count=sampling_result.attempt_count,
        target_accept=posterior.settings.target_accept,
        thin=posterior.settings.thin,
        convergence=sampling_result.convergence,
        failures=[*sampling_failures, *list_refit_failures(refit_convergences, sampler_options)],
        sampling_seconds=posterior.seconds,
        refit_divergences=sum(convergence.divergences for convergence in refit_convergences),
        seed=seed,
    )
    return FitResult(
        design=design,
        draws=posterior.draws,
        sample_stats=posterior.sample_stats,
        prior_draws=prior_draws,
        loo=row_validation.loo,
        refits=row_validation.refits,
        metadata=metadata,
        cluster_validation=cluster_validation,
    )


def _draw_prior_statistics(
    design: Design, prior: Prior, rng: np.random.Generator
) -> dict[str, Array]:
    """Draw the R² of `design` and the family's parameters from the proper `prior`, using `rng`."""
    parameter_count = design.max_parameter_count
    draw_count = PRIOR_DRAW_COUNT
    if parameter_count > MAX_DENSE_COLUMNS:
        draw_count = HIGH_DIMENSIONAL_PRIOR_DRAW_COUNT
    draw_count = min(draw_count, MAX_PRIOR_CELLS // max(parameter_count, 1))
    draws = draw_prior(prior, draw_count, rng)
    r2 = compute_prior_r2(design, draws)
    family_draws = draws.select_parameters(prior.parameter_priors).thin_to(len(r2))
    return {"bayes_r2": r2, **family_draws.parameters}
