"""The R2D2 prior (Zhang et al. 2022): a prior on R², decomposed among the columns."""

from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from pydantic import PositiveFloat

from r2flow.families.scale_prior import add_scalar_data
from r2flow.priors.base import CommonSpec, SlopePrior
from r2flow.priors.groups import GroupPrior
from r2flow.priors.prior import Shrinkage
from r2flow.utils.options import Proportion

if TYPE_CHECKING:
    from r2flow.model.design import Design

# See `Shrinkage`. This transform triples the effective sample size per second.
NONLINEAR_TRANSFORMS = {"weight": (0.3, -0.25)}
LOG_SIGMA_COUPLINGS = {"R2": 2}  # the log of the explained variance is logit(R²) + 2 log σ
UNIT_VARIANCE_TOLERANCE = 5e-4  # the formula omits a divisor that would be printed as about 1


class R2D2(CommonSpec):
    """The R²-induced Dirichlet decomposition prior.

    Attributes
    ----------
    mean, precision
        The mean a / (a + b) and the precision a + b of the prior R² ~ Beta(a, b).
    concentration
        The parameter of the symmetric Dirichlet prior on φ, the proportions of explained variance.
    """

    color = "#D55E00"
    citation = (
        "R2D2: Zhang, Naughton, Bondell and Reich (2022), Journal of the American Statistical "
        "Association 117, 862."
    )
    reference_priority = 2
    has_random_scales = True
    exempts_unshrunk_terms = True

    kind: Literal["r2d2"]
    mean: Proportion = 1 / 3
    precision: PositiveFloat = 3
    concentration: PositiveFloat = 0.5

    def get_pseudo_sigma(self, design: Design) -> float:
        """Return the sd of the latent noise if the family of `design` has one, or its pseudo-σ."""
        return design.family.latent_sd or design.outcome_scales.pseudo_sigma

    def build_group_prior(self, design: Design) -> GroupPrior:
        """Give each group term of `design` a share of R² (R2D2M2: Aguilar and Bürkner 2023)."""
        assert design.predictor.groups
        return GroupPrior(design.predictor.groups, sd_scale=None)

    def build_slope_prior(self, design: Design) -> SlopePrior:
        """Build the R2D2 prior, with one proportion φ for each local scale of `design`."""
        alpha = self.mean * self.precision
        beta = (1 - self.mean) * self.precision
        mean_variance = _compute_variance_per_scale(design)

        def build_variances(sigma: Any) -> Any:
            """Add R² and φ to the current PyMC model, and return the variances given `sigma`."""
            import pymc as pm

            r2 = pm.Beta("R2", alpha, beta)
            # Normalized gamma variables are Dirichlet. Unlike a simplex transform, they treat all
            # columns symmetrically.
            weights = pm.Gamma("weight", self.concentration, 1, dims="scale")
            phi = pm.Deterministic("phi", weights / weights.sum(), dims="scale")
            return sigma**2 * r2 / (1 - r2) / add_scalar_data("variance", mean_variance) * phi

        has_unit_variance = abs(mean_variance - 1) < UNIT_VARIANCE_TOLERANCE
        divisor = "" if has_unit_variance else f" / {mean_variance:.4g}"
        formulas = [
            f"βⱼ ~ Normal(0, σ √(φⱼ R² / (1 − R²){divisor}))",
            f"R² ~ Beta({alpha:.4g}, {beta:.4g})",
            f"φ ~ Dirichlet({self.concentration:g})",
        ]
        shrinkage = Shrinkage(
            build_variances=build_variances,
            hyperparameters=("R2", "phi"),
            nonlinear_transforms=NONLINEAR_TRANSFORMS,
            log_sigma_couplings=LOG_SIGMA_COUPLINGS,
        )
        return SlopePrior(formulas, shrinkage=shrinkage)


def _compute_variance_per_scale(design: Design) -> float:
    """Return the mean, over the local scales of `design`, of the total variance of their columns.

    Dividing the prior variances by it preserves the meaning of R². A group term counts as 1.
    """
    scale_indices, slope_scale_names = design.predictor.local_scales
    # Without its first row and column, the R factor is that of the centered columns.
    centered_r_factor = design.r_factor[1:, 1:-1]
    sum_of_squares = np.square(centered_r_factor[:, scale_indices >= 0]).sum()
    slope_variance = sum_of_squares / (design.response.weighted_row_count - 1)
    scale_count = len(design.predictor.scale_names)
    return (slope_variance + scale_count - len(slope_scale_names)) / scale_count
