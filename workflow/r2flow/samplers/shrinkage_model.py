"""The part of the PyMC model that all parameterizations of a shrinkage prior share."""

from collections.abc import Callable
from typing import Any, NamedTuple

import pymc as pm
import pytensor.tensor as pt

from r2flow.compilation.parameterization import Parameterization
from r2flow.families.scale_prior import add_scalar_data
from r2flow.model.design import Design
from r2flow.model.draws import Draws
from r2flow.priors import Prior
from r2flow.records.methods import SamplerName
from r2flow.samplers.initial_values import add_initial_log_sigma, compute_initial_values


class ShrinkageScales(NamedTuple):
    """The symbolic scales, given which the coefficients have independent normal priors.

    Attributes
    ----------
    sigma
        The residual sd, or the prior's constant substitute in a family that has none.
    intercept_variance
        The prior variance of the intercept.
    slope_variances
        The prior variances of the slopes, of shape `(predictor_count,)`.
    """

    sigma: Any
    intercept_variance: Any
    slope_variances: Any

    def concatenate_variances(self) -> Any:
        """Return the prior variances of all coefficients, of shape `(column_count,)`."""
        return pt.concatenate([self.intercept_variance[None], self.slope_variances])


def build_shrinkage_parameterization(
    sampler_name: SamplerName,
    design: Design,
    prior: Prior,
    add_coefficients: Callable[[Design, Prior, ShrinkageScales], Any],
) -> Parameterization:
    """Build the parameterization `sampler_name` of `design` under the shrinkage `prior`.

    `add_coefficients` is called inside a PyMC model that has the scales and the dimension "column".
    It adds all other terms of the log density, and returns the symbolic deviations of the
    coefficients from `prior.mean`, of shape `(column_count,)`.
    """
    assert prior.shrinkage is not None
    column_count = design.predictor.slope_count + 1
    coords = {"scale": range(prior.local_scale_count), "column": range(column_count)}
    with pm.Model(coords=coords, check_bounds=False) as model:
        variances = prior.add_scales()
        intercept_variance = add_scalar_data(
            "intercept_variance", prior.covariance_factor[0, 0] ** 2
        )
        add_initial_log_sigma(prior)
        scales = ShrinkageScales(variances.sigma, intercept_variance, variances.slopes)
        deviations = add_coefficients(design, prior, scales)
    return Parameterization(
        sampler_name=sampler_name,
        model=model,
        output=deviations,
        output_size=column_count,
        convert_output=lambda values, rng: Draws(prior.mean + values),
        parameter_names=prior.parameter_names,
        initial_values=compute_initial_values(design, prior),
        nonlinear_transforms=prior.shrinkage.nonlinear_transforms,
        log_sigma_couplings=prior.shrinkage.log_sigma_couplings,
    )
