"""Zellner's g-prior (Zellner 1986)."""

from typing import TYPE_CHECKING, Literal

import numpy as np
from pydantic import PositiveFloat

from r2flow.priors.base import CoefficientPrior, CommonSpec, SlopePrior
from r2flow.utils.errors import InputError

if TYPE_CHECKING:
    from r2flow.model.design import Design

# A scaled column is collinear if its residual on the earlier columns has an sd below this.
COLLINEARITY_TOLERANCE = 1e-7


class GPrior(CommonSpec):
    """The prior β ~ Normal(0, g σ² (XᵀX)⁻¹).

    Attributes
    ----------
    g
        The multiplier of the covariance. The default is the number of observations.
    include_intercept
        Whether X includes the intercept's column, instead of the intercept having its own prior.
    """

    color = "#0072B2"

    kind: Literal["g"]
    g: PositiveFloat | None = None
    include_intercept: bool = False

    def build_slope_prior(self, design: Design) -> SlopePrior:
        """Build the g-prior; `design` must have full column rank, or this raises `InputError`."""
        predictor = design.predictor
        if predictor.slope_count >= design.row_count:
            raise InputError(
                "The g-prior needs fewer predictor columns than rows, and there are "
                f"{predictor.slope_count} columns for {design.row_count} rows. "
                "Use the horseshoe "
                "or r2d2 prior."
            )
        slope_columns = slice(1, predictor.slope_count + 1)
        r_factor = design.r_factor[slope_columns, slope_columns]
        min_residual_norm = COLLINEARITY_TOLERANCE * np.sqrt(design.row_count)
        collinear_slopes = np.flatnonzero(np.abs(np.diag(r_factor)) < min_residual_norm)
        if collinear_slopes.size:
            name = predictor.column_names[collinear_slopes[0] + 1]
            raise InputError(
                f"The g-prior needs independent columns, and '{name}' is a combination of others. "
                "Leave it out, or use another prior."
            )
        g = self._get_g(design)
        return SlopePrior(
            formulas=[f"β ~ Normal(0, covariance {g:g} σ² (XᵀX)⁻¹)"],
            covariance_factor=np.sqrt(g) * np.linalg.inv(r_factor),
            scales_with_sigma=True,
        )

    def set_intercept_prior(self, design: Design, coefficients: CoefficientPrior) -> str:
        """Extend the g-prior of `coefficients` to the intercept if `include_intercept` is set."""
        if not self.include_intercept:
            return super().set_intercept_prior(design, coefficients)
        # The intercept's column is orthogonal to the centered ones, and its squared norm is n.
        variance = self._get_g(design) / design.response.weighted_row_count
        coefficients.covariance_factor[0, 0] = np.sqrt(variance)
        coefficients.scales_with_sigma[0] = True
        return "α is a column of X, which is not centred"

    def _get_g(self, design: Design) -> float:
        """Return `g`, or by default the number of observations of `design` (unit information)."""
        return self.g or design.response.weighted_row_count
