"""A normal prior whose sd follows from a guess of R²."""

from typing import TYPE_CHECKING, Literal

import numpy as np

from r2flow.priors.base import CommonSpec, SlopePrior
from r2flow.utils.options import Proportion

if TYPE_CHECKING:
    from r2flow.model.design import Design


class ScaledNormal(CommonSpec):
    """Independent normal slopes that together are expected to explain the fraction `r2`."""

    color = "#56B4E9"
    exempts_unshrunk_terms = True

    kind: Literal["scaled_normal"]
    r2: Proportion = 0.3

    def build_slope_prior(self, design: Design) -> SlopePrior:
        """Divide the fraction `r2` of the outcome's variance among the shrunk terms of `design`."""
        predictor_variance = sum(
            term.balanced_variance or len(term.column_indices)
            for term in design.predictor.terms
            if not term.is_unshrunk
        )
        latent_sd = design.family.latent_sd
        if latent_sd:
            # The noise is the unexplained fraction of the latent outcome's variance.
            outcome_sd = latent_sd / np.sqrt(1 - self.r2)
        else:
            outcome_sd = design.outcome_scales.outcome_sd
        sd = outcome_sd * np.sqrt(self.r2 / predictor_variance)
        formula = f"βⱼ ~ Normal(0, {sd:.4g}), from an R² guess of {self.r2:g}"
        return SlopePrior([formula], covariance_factor=sd)
