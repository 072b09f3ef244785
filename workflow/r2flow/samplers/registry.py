"""The list of all samplers. benchmarks/samplers.py measures what each of them gains."""

from r2flow.samplers.base import Sampler
from r2flow.samplers.exact import ExactSampler
from r2flow.samplers.importance_resampled import ImportanceResampledSampler
from r2flow.samplers.marginalized import MarginalizedSampler
from r2flow.samplers.multilevel import MultilevelSampler
from r2flow.samplers.observation_space import ObservationSpaceSampler
from r2flow.samplers.preconditioned import PreconditionedSampler
from r2flow.samplers.pymc_sampler import PymcSampler

# The specialized samplers that need no other. Of two with the same cost, the earlier is chosen.
DIRECT_SAMPLERS: tuple[Sampler, ...] = (
    ExactSampler(),
    MarginalizedSampler(),
    ObservationSpaceSampler(),
    PreconditionedSampler(),
    MultilevelSampler(),
)
SAMPLERS = (ImportanceResampledSampler(DIRECT_SAMPLERS), *DIRECT_SAMPLERS, PymcSampler())


def get_candidates(
    forced_sampler: Sampler | None, uses_pymc_sampler: bool = False
) -> tuple[Sampler, ...]:
    """Return the samplers to choose from: all of them, or only `forced_sampler` if it is given.

    `uses_pymc_sampler` takes precedence, so that a forced sampler has the same fallback as others.
    """
    if uses_pymc_sampler:
        return (PymcSampler(),)
    return SAMPLERS if forced_sampler is None else (forced_sampler,)
