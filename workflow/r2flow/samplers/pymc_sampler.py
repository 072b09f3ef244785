"""The PyMC sampler.

`pm.sample` on the ordinary model fits any design. It is the fallback for the specialized samplers,
and the reference against which they are tested.
"""

import itertools
import logging
import math
import time
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pymc as pm

from r2flow.compilation.cache import lock_compile_cache
from r2flow.compilation.nuts_settings import NutsSettings
from r2flow.compilation.pytensor_flags import disable_fast_math
from r2flow.model.design import Design
from r2flow.model.draws import Draws
from r2flow.priors import Prior
from r2flow.records.methods import SamplerName, SamplingMethod
from r2flow.samplers.base import DEFAULT_SETTINGS, Posterior, Sampler
from r2flow.samplers.pymc_model import (
    COEFFICIENTS_NAME,
    build_pymc_model,
)
from r2flow.utils.arrays import Array
from r2flow.utils.interrupts import propagate_interrupt

log = logging.getLogger(__name__)
PROGRESS_INTERVAL = 200  # iterations between log messages
PYMC_SETTINGS = replace(DEFAULT_SETTINGS, tune_count=1000, uses_pymc_sampler=True)
SMALL_STEP_SETTINGS = replace(PYMC_SETTINGS, target_accept=0.95)  # for a difficult geometry


@dataclass(frozen=True)
class PymcSampler(Sampler):
    """Runs `pm.sample` on the ordinary non-centered model."""

    def supports(self, design: Design, prior: Prior) -> bool:
        return True

    def estimate_cost(self, design: Design, prior: Prior) -> float:
        """Return infinity, because it compiles each model anew and exploits no structure."""
        return math.inf

    def get_default_settings(self, design: Design, prior: Prior) -> NutsSettings:
        has_random_scales = bool(prior.shrinkage or prior.is_multilevel)
        return SMALL_STEP_SETTINGS if has_random_scales else PYMC_SETTINGS

    def sample(
        self,
        design: Design,
        prior: Prior,
        settings: NutsSettings,
        rng: np.random.Generator,
        worker_count: int = 1,
    ) -> Posterior:
        return _sample_with_pymc(design, prior, settings, rng)


def _sample_with_pymc(
    design: Design, prior: Prior, settings: NutsSettings, rng: np.random.Generator
) -> Posterior:
    """Run `pm.sample` for `design` under `prior` and `settings`, with a seed from `rng`.

    The chains run one after another in this process.
    """
    start_time = time.perf_counter()
    iteration_count = settings.tune_count + settings.draw_count * settings.thin
    with (
        build_pymc_model(design, prior),
        propagate_interrupt() as interrupted,
        disable_fast_math(),
        ExitStack() as compile_lock,
    ):
        compile_lock.enter_context(lock_compile_cache())

        iteration_indices = itertools.cycle(range(iteration_count))

        def handle_draw(trace: Any, draw: Any) -> None:
            """Release the lock, stop after an interrupt, and log the progress at `draw`."""
            compile_lock.close()  # compilation has ended by the first draw
            if interrupted.is_set():  # PyMC has caught the interrupt and started the next chain
                raise InterruptedError
            iteration_index = next(iteration_indices)
            if iteration_index % PROGRESS_INTERVAL == 0:
                log.info(
                    "chain %d: %d of %d draws", draw.chain + 1, iteration_index, iteration_count
                )

        trace = pm.sample(
            settings.draw_count * settings.thin,
            tune=settings.tune_count,
            chains=settings.chain_count,
            cores=1,
            nuts_sampler="pymc",
            nuts={"target_accept": settings.target_accept, "max_treedepth": settings.max_depth},
            var_names=[COEFFICIENTS_NAME, *prior.parameter_names],
            random_seed=int(rng.integers(2**32)),
            compute_convergence_checks=False,
            quiet=True,
            callback=handle_draw,
        )

    def extract_draws(name: str) -> Array:
        """Return the thinned draws of the variable `name`, concatenated in chain order."""
        return np.concatenate(trace["posterior"][name].to_numpy()[:, :: settings.thin])

    parameters = {name: extract_draws(name) for name in prior.parameter_names}
    return Posterior(
        draws=Draws(extract_draws(COEFFICIENTS_NAME), parameters),
        sample_stats=settings.thin_sample_stats(
            lambda name: trace["sample_stats"][name].to_numpy()
        ),
        settings=settings,
        method=SamplingMethod(SamplerName.PYMC),
        seconds=time.perf_counter() - start_time,
    )
