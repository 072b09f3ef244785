"""NUTS chains on a specialized parameterization of the posterior."""

import time
from abc import abstractmethod
from functools import partial

import numpy as np
import pytensor

from r2flow.compilation.log_density import compile_log_density
from r2flow.compilation.nutpie_chain import run_chain
from r2flow.compilation.nuts_settings import NutsSettings
from r2flow.compilation.parameterization import Parameterization
from r2flow.model.design import Design
from r2flow.priors import Prior
from r2flow.records.methods import SamplingMethod
from r2flow.samplers.base import Posterior, SpecializedSampler
from r2flow.utils.parallel import run_in_processes


class NutsSampler(SpecializedSampler):
    """A sampler that runs NUTS in the coordinates of its `build_parameterization`."""

    @abstractmethod
    def build_parameterization(self, design: Design, prior: Prior) -> Parameterization:
        """Build the model of `design`, which has all the columns of `prior`, under that prior."""

    def _sample_extended(
        self,
        design: Design,
        prior: Prior,
        settings: NutsSettings,
        rng: np.random.Generator,
        worker_count: int,
    ) -> Posterior:
        """Run the chains, with seeds from `rng`. The reported time excludes compilation."""
        # Recording a traceback for each node would take a third of the time to build the graph.
        with pytensor.config.change_flags(traceback__limit=0):
            parameterization = self.build_parameterization(design, prior)
        density = compile_log_density(parameterization)
        start_time = time.perf_counter()
        seeds = rng.integers(2**32, size=settings.chain_count)
        tasks = [
            partial(run_chain, density, settings, int(seed), f"chain {number} of {len(seeds)}")
            for number, seed in enumerate(seeds, start=1)
        ]
        chains = run_in_processes(tasks, worker_count)
        records = np.concatenate([chain.records for chain in chains])
        return Posterior(
            draws=parameterization.to_draws(records, rng),
            sample_stats={
                name: np.array([chain.sample_stats[name] for chain in chains])
                for name in chains[0].sample_stats
            },
            settings=settings,
            method=SamplingMethod(parameterization.sampler_name),
            seconds=time.perf_counter() - start_time,
        )
