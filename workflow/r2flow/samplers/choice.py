"""The choice of a sampler for a design and a prior."""

from collections.abc import Sequence

from r2flow.model.design import Design
from r2flow.priors import Prior
from r2flow.samplers.base import Sampler


def choose_sampler(design: Design, prior: Prior, candidates: Sequence[Sampler]) -> Sampler:
    """Return the cheapest of `candidates` that supports `design` under `prior`.

    Of several with the same cost, the first is returned. Raise `ValueError` if there is none.
    """
    supporting_samplers = [sampler for sampler in candidates if sampler.supports(design, prior)]
    if not supporting_samplers:
        raise ValueError(
            f"None of the samplers {list(candidates)} supports this {design.family.name} model."
        )
    return min(supporting_samplers, key=lambda sampler: sampler.estimate_cost(design, prior))
