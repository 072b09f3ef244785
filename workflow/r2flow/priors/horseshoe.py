"""The regularized horseshoe (Piironen and Vehtari 2017), for a few effects that may be large."""

from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from pydantic import PositiveFloat

from r2flow.families.scale_prior import add_scalar_data
from r2flow.priors.base import CommonSpec, SlopePrior
from r2flow.priors.prior import Shrinkage
from r2flow.utils.errors import InputError
from r2flow.utils.options import Proportion

if TYPE_CHECKING:
    from r2flow.model.design import Design

# The default of `relevant` is the smallest of three bounds, which keep the guess sparse.
COLUMNS_PER_RELEVANT = 4
ROWS_PER_RELEVANT = 10
MAX_DEFAULT_RELEVANT = 10
# See `Shrinkage`. The transform's coefficients were chosen empirically.
NONLINEAR_TRANSFORMS = {"local_scale": (0.2, 0.0)}
LOG_SIGMA_COUPLINGS = {"global_scale": 1}  # τ is proportional to σ times this variable


class Horseshoe(CommonSpec):
    """The regularized horseshoe prior.

    Attributes
    ----------
    relevant
        A guess of the number of columns with nonzero effects, which sets the global scale.
    r2
        A guess of R², which sets the scale of the slab.
    slab_df
        The degrees of freedom of the Student-t slab.
    """

    color = "#009E73"
    citation = (
        "Regularized horseshoe: Piironen and Vehtari (2017), Electronic Journal of Statistics 11, "
        "5018."
    )
    reference_priority = 1
    has_random_scales = True
    exempts_unshrunk_terms = True

    kind: Literal["horseshoe"]
    relevant: PositiveFloat | None = None
    r2: Proportion = 0.3
    slab_df: PositiveFloat = 4

    def build_slope_prior(self, design: Design) -> SlopePrior:
        """Build the horseshoe; `relevant` must be below the predictor count of `design`."""
        row_count = design.response.weighted_row_count
        predictor_count = design.predictor.slope_count
        relevant_count = self.relevant or min(
            predictor_count / COLUMNS_PER_RELEVANT,
            MAX_DEFAULT_RELEVANT,
            row_count / ROWS_PER_RELEVANT,
        )
        if relevant_count >= predictor_count:
            raise InputError(
                f"`relevant` is {relevant_count:g}; it must be below the {predictor_count} "
                "predictor columns."
            )
        # The paper's τ₀, in units of σ.
        tau_scale = relevant_count / (predictor_count - relevant_count) / np.sqrt(row_count)
        slab_variance = design.outcome_scales.outcome_sd**2 * self.r2 / relevant_count
        half_df = self.slab_df / 2

        def build_variances(sigma: Any) -> Any:
            """Add τ, λ and c² to the current PyMC model, and return the variances given `sigma`."""
            import pymc as pm

            tau = sigma * add_scalar_data("ratio", tau_scale) * pm.HalfCauchy("global_scale", 1)
            local_scales = pm.HalfCauchy("local_scale", 1, dims="scale")
            slab_multiplier = add_scalar_data("slab_variance", slab_variance)
            c2 = slab_multiplier * pm.InverseGamma("slab", half_df, half_df)
            tau = pm.Deterministic("tau", tau)
            c2 = pm.Deterministic("c2", c2)
            return 1 / (1 / c2 + 1 / (tau * local_scales) ** 2)

        formulas = [
            "βⱼ ~ Normal(0, √(c²τ²λⱼ² / (c² + τ²λⱼ²)))",
            f"τ ~ HalfCauchy({tau_scale:.4g} σ), from a guess of {relevant_count:g} relevant "
            "columns",
            "λⱼ ~ HalfCauchy(1)",
            f"c² ~ {slab_variance:.4g} × InverseGamma({half_df:g}, {half_df:g})",
        ]
        shrinkage = Shrinkage(
            build_variances=build_variances,
            hyperparameters=("tau", "c2"),
            nonlinear_transforms=NONLINEAR_TRANSFORMS,
            log_sigma_couplings=LOG_SIGMA_COUPLINGS,
        )
        return SlopePrior(formulas, shrinkage=shrinkage)
