"""The names of samplers and validation schemes. Each value is spelt as the output files have it."""

from dataclasses import dataclass
from enum import StrEnum


class SamplerName(StrEnum):
    """The stored name of a sampler, or of one of its variants."""

    EXACT = "exact"
    MARGINALIZED = "collapsed"
    MARGINALIZED_OBSERVATION_SPACE = "collapsed on rows"
    OBSERVATION_SPACE = "on rows"
    CHOLESKY_PRECONDITIONED = "whitened"
    PARTIALLY_NONCENTERED = "diagonal"
    LAPLACE_PRECONDITIONED = "rotated"
    MULTILEVEL_MARGINALIZED = "multilevel, collapsed"
    MULTILEVEL_PRECONDITIONED = "multilevel, whitened"
    IMPORTANCE_RESAMPLED = "corrected"
    PYMC = "pymc"


@dataclass(frozen=True)
class SamplingMethod:
    """The sampler that produced a posterior, and what was applied on top of it.

    Attributes
    ----------
    sampler
        The sampler that made the draws, or the proposals if they were resampled.
    is_importance_resampled
        Whether the draws were resampled from a Gaussian approximation of the likelihood.
    imputation_count
        The number of imputed tables whose draws are pooled; 0 without missing values.
    """

    sampler: SamplerName
    is_importance_resampled: bool = False
    imputation_count: int = 0

    @property
    def label(self) -> str:
        """The value of the column `sampler` in diagnostics.csv."""
        parts = [self.sampler if self.sampler is SamplerName.EXACT else f"NUTS ({self.sampler})"]
        if self.is_importance_resampled:
            parts.append(SamplerName.IMPORTANCE_RESAMPLED)
        if self.imputation_count:
            parts.append(f"{self.imputation_count} imputations")
        return ", ".join(parts)


class ValidationScheme(StrEnum):
    """What cross-validation leaves out at a time."""

    ROWS = "loo"
    CLUSTERS = "loo_group"


class LooMethod(StrEnum):
    """How the left-out predictions were computed."""

    PSIS = "psis"
    PSIS_WITH_REFITS = "psis+refits"
    K_FOLD = "k-fold"


class EffectRatio(StrEnum):
    """What the exponential of a change in η is a ratio of: a `measure` in effects.csv."""

    ODDS = "odds_ratio"
    MEANS = "ratio"
