"""The ordinary non-centered PyMC model of a design and a prior."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from r2flow.model.design import Design
from r2flow.model.draws import GROUP_EFFECTS
from r2flow.model.groups import GroupTerms
from r2flow.model.row_parameters import get_slopes_name
from r2flow.priors import Prior
from r2flow.priors.prior import AUXILIARY_SLOPE_SD

COEFFICIENTS_NAME = "standardised"  # of the variable with the coefficients of the design matrix


def build_pymc_model(design: Design, prior: Prior) -> pm.Model:
    """Build the PyMC model of `design` under `prior`.

    Its variables `Intercept` and `beta` are in the data's units, as in a stored fit.
    """
    predictor = design.predictor
    coords = {
        "term": predictor.column_names[1:],
        "scale": predictor.scale_names[: prior.local_scale_count],
    }
    with pm.Model(coords=coords) as model:
        variances = prior.add_scales()
        coefficients = _add_coefficients(prior, variances.epsilon)
        parameters = design.add_trials({name: model[name] for name in prior.parameter_priors})
        _add_user_scale_variables(design, prior, coefficients, parameters)
        eta = pt.dot(predictor.matrix, coefficients) + predictor.offset
        groups = predictor.groups
        if groups and variances.groups:
            effects = _add_group_effects(groups, variances.groups.cholesky_factor)
            eta += (groups.values * effects[groups.effect_indices]).sum(axis=1)
        row_parameters = {
            name: _add_auxiliary_predictor(design, name, parameters[name])
            for name in design.auxiliary_predictors
        }
        _add_response(design, eta, {**parameters, **row_parameters})
    return model


def _add_coefficients(prior: Prior, epsilon_variances: Any) -> Any:
    """Add and return the design's coefficients under `prior`, given the `epsilon_variances`."""
    epsilon = pt.sqrt(epsilon_variances) * pm.Normal("epsilon", shape=len(prior.mean))
    factor = prior.covariance_factor
    is_diagonal = np.count_nonzero(factor) == np.count_nonzero(factor.diagonal())
    deviations = factor.diagonal() * epsilon if is_diagonal else pt.dot(factor, epsilon)
    coefficients = prior.mean + deviations
    if prior.confounding_directions.size:
        coefficients = pt.dot(prior.coefficient_map, coefficients)
    return pm.Deterministic(COEFFICIENTS_NAME, coefficients)


def _add_user_scale_variables(
    design: Design, prior: Prior, coefficients: Any, parameters: Mapping[str, Any]
) -> None:
    """Add the symbolic `coefficients` and family `parameters` of `design` as users see them.

    A parameter that `prior` has already added to the model under the same name is skipped.
    """
    predictor = design.predictor
    coefficients_per_sd = coefficients
    if predictor.scaling.transform is not None:
        coefficients_per_sd = pt.dot(predictor.scaling.transform.toarray(), coefficients)
    beta = pm.Deterministic(
        "beta", coefficients_per_sd[1:] / predictor.scaling.sds[1:], dims="term"
    )
    intercept = coefficients[0] - pt.dot(beta, predictor.scaling.means[1:])
    for name, value in design.family.to_user_scale(intercept, parameters).items():
        if name not in prior.parameter_priors:
            is_labeled = isinstance(value, dict)
            pm.Deterministic(name, pt.stack(list(value.values())) if is_labeled else value)


def _add_group_effects(groups: GroupTerms, cholesky_factor: Any) -> Any:
    """Add and return the effects of `groups`, of shape `(effect_count,)`.

    `cholesky_factor` is that of the terms' covariance, of shape `(term_count, term_count)`.
    """
    z = pm.Normal("group_z", shape=groups.effect_count)
    effects_by_factor = []
    for factor_index in range(len(groups.factors)):
        terms = groups.get_term_indices(factor_index)
        z_by_level = z[groups.get_effect_slice(factor_index)].reshape((-1, len(terms)))
        effects = pt.dot(z_by_level, cholesky_factor[np.ix_(terms, terms)].T)
        effects_by_factor.append(effects.ravel())
    return pm.Deterministic(GROUP_EFFECTS, pt.concatenate(effects_by_factor))


def _add_auxiliary_predictor(design: Design, name: str, central_value: Any) -> Any:
    """Add the slopes of the parameter `name`, and return its value in each row of `design`.

    The symbolic `central_value` is the parameter at the means of its predictors.
    """
    predictor = design.auxiliary_predictors[name]
    link = design.family.parameter_links[name]
    slopes = pm.Normal(get_slopes_name(name), 0, AUXILIARY_SLOPE_SD, shape=predictor.slope_count)
    shift = pt.dot(predictor.matrix[:, 1:], slopes) + predictor.offset
    return link.build_inverse(link.apply(central_value) + shift)


def _add_response(design: Design, eta: Any, parameters: Mapping[str, Any]) -> None:
    """Add the likelihood of `design` as "y", given the symbolic `eta` and family `parameters`."""
    distribution, arguments = design.family.get_pymc_distribution(eta, parameters)
    observed = design.family.to_observed_values(design.response.values, parameters)
    if design.response.tempering_powers is None:
        distribution("y", **arguments, observed=observed)
    else:
        log_likelihood = pm.logp(distribution.dist(**arguments), observed)
        pm.Potential("y", design.response.tempering_powers * log_likelihood)
