"""A weakly informative normal prior: rstanarm's default."""

from typing import TYPE_CHECKING, Literal

from pydantic import PositiveFloat

from r2flow.priors.base import CommonSpec, SlopePrior, compute_wide_sd

if TYPE_CHECKING:
    from r2flow.model.design import Design


class WideNormal(CommonSpec):
    """Independent Normal(0, `sd`) priors on the slopes of the scaled columns."""

    color = "#E69F00"

    kind: Literal["wide_normal"] = "wide_normal"
    sd: PositiveFloat | None = None

    def build_slope_prior(self, design: Design) -> SlopePrior:
        """Build the prior with `sd`, or by default with a wide sd for the outcome of `design`."""
        sd = self.sd or compute_wide_sd(design)
        return SlopePrior([f"βⱼ ~ Normal(0, {sd:.4g})"], covariance_factor=sd)
