"""The multilevel sampler, for group terms, and for smooths under a normal prior.

NUTS samples the scales and any crossed effects. Given those, the eliminated unknowns of
`multilevel_layout` are an affine function of a vector z, by their conditional normal posterior.
For a Gaussian likelihood z is standard normal, so it is integrated out and drawn directly.
Otherwise that posterior is approximate, and NUTS samples z too. Only the coordinates depend on the
approximation: the posterior is exact.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from r2flow.compilation.nuts_settings import NutsSettings
from r2flow.compilation.parameterization import NOISE_DATA_NAME, Parameterization
from r2flow.families.scale_prior import add_scalar_data
from r2flow.model.design import Design
from r2flow.model.draws import GROUP_EFFECTS, Draws
from r2flow.priors import Prior
from r2flow.records.methods import SamplerName
from r2flow.samplers.base import DEFAULT_SETTINGS, count_sampled_slopes
from r2flow.samplers.block_elimination import solve_block_system
from r2flow.samplers.initial_values import add_initial_log_sigma, compute_initial_values
from r2flow.samplers.likelihood import add_rowwise_likelihood
from r2flow.samplers.multilevel_system import (
    NormalEquations,
    add_conditional_system,
    add_prior_log_determinant,
    compute_normal_equations,
)
from r2flow.samplers.nuts import NutsSampler
from r2flow.utils.arrays import Array

MAX_SLOPE_COUNT = 500  # each gradient factorizes a dense matrix of at least this order
MIN_LIGHT_TAIL_LEVEL_COUNT = 100  # from which the posterior of a factor's sd has a light tail


@dataclass(frozen=True)
class MultilevelSampler(NutsSampler):
    """Samples a multilevel model of any family, in time linear in its largest factor's levels."""

    def supports(self, design: Design, prior: Prior) -> bool:
        return (
            super().supports(design, prior)
            and prior.is_multilevel
            and design.predictor.slope_count <= MAX_SLOPE_COUNT
        )

    def estimate_cost(self, design: Design, prior: Prior) -> float:
        """Count the operations that eliminate the group effects and factorize the dense block."""
        column_count = count_sampled_slopes(prior) + 1
        return (design.max_parameter_count + column_count) * column_count**2

    def get_default_settings(self, design: Design, prior: Prior) -> NutsSettings:
        if _has_heavy_tailed_scales(design, prior):
            return replace(DEFAULT_SETTINGS, target_accept=0.9)
        return DEFAULT_SETTINGS

    def build_parameterization(self, design: Design, prior: Prior) -> Parameterization:
        equations = compute_normal_equations(design, prior)
        layout = equations.layout
        coords = {"unknown": range(layout.eliminated_count)}
        with pm.Model(coords=coords, check_bounds=False) as model:
            unknowns = _add_unknowns(design, prior, equations)

        def convert_output(values: Array, rng: np.random.Generator) -> Draws:
            """Split `values`, `(draw_count, unknown_count)`, into coefficients and effects."""
            epsilon = values[:, layout.epsilon_indices]
            coefficients = prior.mean + epsilon @ prior.covariance_factor.T
            if not design.predictor.groups:
                return Draws(coefficients)
            return Draws(coefficients, {GROUP_EFFECTS: values[:, layout.effect_indices]})

        if design.has_least_squares_likelihood:
            sampler_name = SamplerName.MULTILEVEL_MARGINALIZED
        else:
            sampler_name = SamplerName.MULTILEVEL_PRECONDITIONED
        shrinkage = prior.shrinkage
        return Parameterization(
            sampler_name=sampler_name,
            model=model,
            output=unknowns,
            output_size=layout.unknown_count,
            convert_output=convert_output,
            parameter_names=[name for name in prior.parameter_names if name != GROUP_EFFECTS],
            initial_values=compute_initial_values(design, prior),
            nonlinear_transforms=shrinkage.nonlinear_transforms if shrinkage else {},
            log_sigma_couplings=shrinkage.log_sigma_couplings if shrinkage else {},
        )


def _has_heavy_tailed_scales(design: Design, prior: Prior) -> bool:
    """Return whether the scales of `design` under the multilevel `prior` need a smaller step size.

    That holds for smooths without groups, for a factor with few levels, and for group sds that are
    part of a shrinkage prior.
    """
    groups = design.predictor.groups
    if not groups:
        return True
    if min(len(factor.levels) for factor in groups.factors) < MIN_LIGHT_TAIL_LEVEL_COUNT:
        return True
    return prior.group_prior is not None and prior.group_prior.sd_scale is None


def _add_unknowns(design: Design, prior: Prior, equations: NormalEquations) -> Any:
    """Add the log density of `design` under `prior` to the current PyMC model.

    Return the symbolic vector of ε and the group effects, in the order of `equations`.
    """
    eliminated_count = equations.layout.eliminated_count
    is_marginalized = design.has_least_squares_likelihood
    variances = prior.add_scales()
    add_initial_log_sigma(prior)
    residual_variance = variances.sigma**2 if is_marginalized else 1.0
    system = add_conditional_system(design, equations, variances, residual_variance)
    if is_marginalized:
        z = variances.sigma * pm.Data(NOISE_DATA_NAME, np.zeros(eliminated_count))
    else:
        z = pm.Flat("z", dims="unknown")
    solution = solve_block_system(system.block_system, z)
    unknowns = system.append_crossed_effects(solution.point)

    # The log determinant of the precision is −2 times the log Jacobian of the map from z.
    deviance = add_prior_log_determinant(design, variances, solution.log_determinant)
    if is_marginalized:
        residual_squares = system.response_squares - solution.explained_squares
        # The system's precision is multiplied by σ², so its log determinant already includes
        # log σ² once for each eliminated unknown.
        residual_df = add_scalar_data("n", design.response.weighted_row_count - eliminated_count)
        deviance += residual_squares / residual_variance + residual_df * pt.log(residual_variance)
        if system.crossed_effects is not None:
            deviance += system.prior_precision.build_quadratic_form(
                eliminated_count, system.crossed_effects
            )
    else:
        add_rowwise_likelihood(design, _add_linear_predictor(design, equations, unknowns))
        deviance += system.prior_precision.build_quadratic_form(0, unknowns)
    pm.Potential("normal", -0.5 * deviance)
    return unknowns


def _add_linear_predictor(design: Design, equations: NormalEquations, unknowns: Any) -> Any:
    """Return the symbolic η of `design`, of shape `(row_count,)`, and add its data to the model.

    `unknowns` is the symbolic vector of ε and the group effects, in the order of `equations`.
    """
    layout = equations.layout
    matrix = pm.Data("matrix", equations.epsilon_matrix)
    eta = pt.dot(matrix, unknowns[pm.Data("epsilon_at", layout.epsilon_indices)])
    if groups := design.predictor.groups:
        # Shape `(term_count, row_count)`.
        effects = unknowns[pm.Data("positions", layout.effect_indices[groups.effect_indices.T])]
        eta += (pm.Data("values", groups.values.T) * effects).sum(axis=0)
    return eta + pm.Data("offset", equations.offset)
