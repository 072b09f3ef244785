"""One run of the sampler that suits a design and a prior, pooled over any imputations."""

import logging
import math
import time
from dataclasses import replace
from functools import partial

import numpy as np

from r2flow.compilation.nuts_settings import NutsSettings
from r2flow.compilation.pytensor_flags import configure_pytensor
from r2flow.model.design import Design
from r2flow.model.draws import Draws
from r2flow.priors import Prior
from r2flow.samplers.base import Posterior, Sampler
from r2flow.samplers.choice import choose_sampler
from r2flow.samplers.registry import get_candidates
from r2flow.utils.parallel import run_in_processes

log = logging.getLogger(__name__)
MIN_IMPUTATION_DRAW_COUNT = 24  # chosen empirically
MIN_IMPUTATION_TUNE_COUNT = 100  # halving the warm-up stops here; chosen empirically
MIN_PARALLEL_SECONDS = 0.03  # for one imputation; a shorter run does not repay forking a process


@configure_pytensor()
def sample_posterior(
    design: Design,
    prior: Prior,
    settings: NutsSettings,
    rng: np.random.Generator,
    worker_count: int = 1,
    sampler: Sampler | None = None,
) -> Posterior:
    """Sample the posterior of `design` under `prior` once, without checking convergence.

    `settings` gives the length of the chains, which run in up to `worker_count` processes. The
    draws depend on `rng`, but not on the number of processes. A numerical failure raises one of
    `NUMERICAL_ERRORS`. `sampler` replaces the cheapest sampler, unless `settings` asks for the
    PyMC sampler; `ValueError` is raised if it does not support the model.
    """
    if design.predictor.missing_values:
        return _sample_imputations(design, prior, settings, rng, worker_count, sampler)
    candidates = get_candidates(sampler, settings.uses_pymc_sampler)
    chosen_sampler = choose_sampler(design, prior, candidates)
    return chosen_sampler.sample(design, prior, settings, rng, worker_count)


def _sample_imputations(
    design: Design,
    prior: Prior,
    settings: NutsSettings,
    rng: np.random.Generator,
    worker_count: int,
    sampler: Sampler | None,
) -> Posterior:
    """Run one chain for each imputation of `design`, and pool their draws (Rubin 1987).

    Together the chains have at least as many draws as `settings` requests. The other parameters
    are those of `sample_posterior`.
    """
    assert design.predictor.missing_values
    start_time = time.perf_counter()
    imputation_count = design.predictor.missing_values.imputation_count
    imputation_rngs = rng.spawn(imputation_count)

    def sample_imputation(index: int, chain_settings: NutsSettings) -> Posterior:
        """Sample the posterior given imputation `index`, under `chain_settings`."""
        log.info("imputation %d of %d", index + 1, imputation_count)
        imputed_design = design.get_imputed_data(index)
        return sample_posterior(
            imputed_design, prior, chain_settings, imputation_rngs[index], sampler=sampler
        )

    # The first chain runs in this process, so that the forked workers inherit its compiled code.
    # It also decides whether the others try importance resampling.
    chain_settings = _get_imputation_settings(settings, imputation_count)
    first_chain = sample_imputation(0, chain_settings)
    uses_resampling = first_chain.settings.uses_importance_resampling
    chain_settings = replace(chain_settings, uses_importance_resampling=uses_resampling)
    tasks = [
        partial(sample_imputation, index, chain_settings) for index in range(1, imputation_count)
    ]
    process_count = worker_count if first_chain.seconds > MIN_PARALLEL_SECONDS else 1
    chains = [first_chain, *run_in_processes(tasks, process_count)]

    sample_stats = {
        name: np.vstack([chain.sample_stats[name] for chain in chains])
        for name in first_chain.sample_stats
        if all(name in chain.sample_stats for chain in chains)
    }
    return Posterior(
        draws=Draws.from_parts([chain.draws for chain in chains]),
        sample_stats=sample_stats,
        settings=replace(settings, uses_importance_resampling=uses_resampling),
        method=replace(first_chain.method, imputation_count=imputation_count),
        seconds=time.perf_counter() - start_time,
    )


def _get_imputation_settings(settings: NutsSettings, imputation_count: int) -> NutsSettings:
    """Divide the draws of `settings` among `imputation_count` chains, and return one's settings."""
    total_draw_count = settings.chain_count * settings.draw_count
    # The count is even, because the diagnostics split each chain in half.
    draw_count = 2 * math.ceil(total_draw_count / (2 * imputation_count))
    return replace(
        settings,
        chain_count=1,
        draw_count=max(draw_count, MIN_IMPUTATION_DRAW_COUNT),
        tune_count=max(
            settings.tune_count // 2, min(settings.tune_count, MIN_IMPUTATION_TUNE_COUNT)
        ),
    )
