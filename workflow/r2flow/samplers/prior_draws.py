"""Independent draws from a prior."""

import numpy as np
import pymc as pm
from pymc.distributions.shape_utils import change_dist_size
from pytensor.graph import vectorize_graph

from r2flow.compilation.pytensor_flags import UNCOMPILED_MODE, configure_pytensor
from r2flow.model.draws import Draws
from r2flow.priors import Prior
from r2flow.priors.prior import AUXILIARY_SLOPE_SD

# A vague gamma prior on the precision draws zeros, and so infinite scales, which are cut to this.
MAX_PRIOR_SCALE = 1e100


@configure_pytensor()
def draw_prior(prior: Prior, draw_count: int, rng: np.random.Generator) -> Draws:
    """Return `draw_count` independent draws from the proper `prior`, using `rng`.

    They hold the coefficients, the family's parameters, and any group effects and covariance.
    """
    with pm.Model() as model:
        variances = prior.add_scales()
    outputs = [variances.slopes if prior.shrinkage else variances.epsilon]
    outputs.extend(model[name] for name in prior.parameter_priors)
    if variances.groups:
        outputs.append(variances.groups.cholesky_factor)
    batched_variables = {
        variable: change_dist_size(variable, (draw_count,), expand=True)
        for variable in model.free_RVs
    }
    with np.errstate(divide="ignore", over="ignore"):
        variance_draws, *scale_draws = pm.draw(
            vectorize_graph(outputs, batched_variables), random_seed=rng, mode=UNCOMPILED_MODE
        )
    scale_draws = [np.minimum(values, MAX_PRIOR_SCALE) for values in scale_draws]
    epsilon_sds = np.minimum(np.sqrt(variance_draws), MAX_PRIOR_SCALE)
    if prior.shrinkage:  # only the slopes were drawn, and the intercept's ε has sd 1
        epsilon_sds = np.pad(epsilon_sds, ((0, 0), (1, 0)), constant_values=1)
    coefficients = (
        prior.mean
        + (epsilon_sds * rng.standard_normal((draw_count, len(prior.mean))))
        @ prior.covariance_factor.T
    )
    parameters = dict(zip(prior.parameter_priors, scale_draws, strict=False))
    if prior.group_prior:
        cholesky_factors = scale_draws[-1]
        parameters |= prior.group_prior.groups.draw_effects(cholesky_factors, rng)
    for name, slope_count in prior.auxiliary_slope_counts.items():
        parameters[name] = rng.normal(0, AUXILIARY_SLOPE_SD, (draw_count, slope_count))
    return Draws(prior.to_design_coefficients(coefficients), parameters)
