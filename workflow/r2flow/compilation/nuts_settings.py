"""The settings of a NUTS run."""

from collections.abc import Callable
from dataclasses import dataclass

from r2flow.utils.arrays import Array

SAMPLE_STAT_NAMES = ("diverging", "energy", "n_steps", "step_size")


@dataclass(frozen=True)
class NutsSettings:
    """The length and tuning of the chains, and the samplers that may run them.

    Attributes
    ----------
    chain_count
        The number of chains.
    draw_count
        The number of draws that each chain keeps after thinning.
    tune_count
        The number of warm-up iterations of each chain.
    target_accept
        The mean acceptance probability to which the step size is adapted.
    thin
        The number of iterations for each kept draw.
    max_depth
        The maximum tree depth of a trajectory.
    conditional_draw_count
        The number of draws of the marginalized coefficients for each kept draw of the scales.
    uses_importance_resampling
        Whether to try the importance-resampled sampler first, where it applies.
    uses_pymc_sampler
        Whether to use `pm.sample` instead of a specialized sampler.
    """

    chain_count: int
    draw_count: int
    tune_count: int
    target_accept: float
    thin: int = 1
    max_depth: int = 10
    conditional_draw_count: int = 1
    uses_importance_resampling: bool = True
    uses_pymc_sampler: bool = False

    def thin_sample_stats(self, get_statistic: Callable[[str], Array]) -> dict[str, Array]:
        """Return each statistic in `SAMPLE_STAT_NAMES` at the kept draws.

        `get_statistic` maps a name to an array of shape `(..., draw_count * thin)`; the results
        have shape `(..., draw_count)`. A kept draw counts as divergent if any of its `thin`
        iterations diverged, so that thinning hides no divergence.
        """
        thinned = {}
        for name in SAMPLE_STAT_NAMES:
            values = get_statistic(name)
            values = values.reshape(*values.shape[:-1], -1, self.thin)
            thinned[name] = values.any(axis=-1) if name == "diverging" else values[..., 0]
        return thinned
