"""Predictions with an unknown normal part of η against numerical integration."""

import numpy as np
import pytest
from scipy import special
from simulated import TRUE_PARAMETERS, get_simulation_family

from r2flow.families import FAMILIES
from r2flow.model.predictive_distribution import PredictiveDistribution

FAMILY_NAMES = list(dict.fromkeys(family.name for family in FAMILIES))
PARAMETER_VALUES = TRUE_PARAMETERS | {"sigma": 0.3}
ROW_COUNT = 12
DRAW_COUNT = 400


@pytest.mark.parametrize("family_name", FAMILY_NAMES)
@pytest.mark.parametrize("effect_sd", [0.3, 1.5])
def test_prediction_for_a_new_group_matches_numerical_integration(family_name, effect_sd):
    family = get_simulation_family(family_name)
    rng = np.random.default_rng(1)
    parameters = {name: np.array([PARAMETER_VALUES[name]]) for name in family.parameter_names}
    if family.takes_trials:
        parameters["trials"] = np.full((ROW_COUNT, 1), 60)
    eta = np.linspace(-1, 4, ROW_COUNT)[:, None]
    y = family.simulate_response(rng, eta + effect_sd * rng.normal(size=eta.shape), parameters)
    eta_variance = np.full((ROW_COUNT, DRAW_COUNT), effect_sd**2)
    predictive = PredictiveDistribution(family, eta.repeat(DRAW_COUNT, 1), parameters, eta_variance)

    grid = np.linspace(-8, 8, 8001)
    grid_weights = special.softmax(-(grid**2) / 2)
    grid_eta = eta + effect_sd * grid
    np.testing.assert_allclose(
        np.log(np.exp(predictive.compute_log_density(y)).mean(axis=1)),
        np.log(np.exp(family.compute_log_density(y, grid_eta, parameters)) @ grid_weights),
        atol=0.01,
    )
    np.testing.assert_allclose(
        predictive.compute_mean().mean(axis=1),
        family.compute_mean(grid_eta, parameters) @ grid_weights,
        rtol=0.01,
    )
    np.testing.assert_allclose(
        predictive.compute_cdf(y).mean(axis=1),
        family.compute_cdf(y, grid_eta, parameters) @ grid_weights,
        atol=0.005,
    )
