"""How a model was fitted, and the checks that it failed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from r2flow.records.checks import Check, CheckFailure
from r2flow.records.convergence import Convergence
from r2flow.records.methods import SamplingMethod


@dataclass(frozen=True)
class FitMetadata:
    """Everything that a fit records beside its arrays.

    Attributes
    ----------
    prior_options
        The prior's config keys, with the values that were derived from the data.
    prior_formulas
        The prior in mathematical notation, one distribution an entry.
    prior_mean
        The prior mean of each coefficient of the design matrix.
    method
        The sampler whose draws were kept.
    attempt_count
        The number of sampler runs, including the first.
    target_accept, thin
        The settings of the run that was kept.
    convergence
        The diagnostics of that run.
    failures
        The failed checks, in the order in which they are reported.
    sampling_seconds
        The wall time of that run.
    refit_divergences
        The number of divergent transitions in all refits for cross-validation.
    seed
        The seed of the fit's random number generator.
    """

    prior_options: Mapping[str, Any]
    prior_formulas: Sequence[str]
    prior_mean: Sequence[float]
    method: SamplingMethod
    attempt_count: int
    target_accept: float
    thin: int
    convergence: Convergence
    failures: Sequence[CheckFailure]
    sampling_seconds: float
    refit_divergences: int
    seed: int

    @property
    def is_converged(self) -> bool:
        """Whether the posterior, though not necessarily each refit, met the convergence rule."""
        return all(failure.check is not Check.NOT_CONVERGED for failure in self.failures)
