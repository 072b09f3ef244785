"""Projection and selection for models with group terms."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize
from simulated import get_simulation_family

from r2flow.families import FAMILIES
from r2flow.model.draws import GROUP_EFFECTS
from r2flow.selection.grouped_projector import GroupedProjector
from r2flow.selection.result import select_terms
from tests.support import build_design, build_grouped_design, draw_approximate_posterior

FAMILY_NAMES = list(dict.fromkeys(family.name for family in FAMILIES))


@pytest.mark.parametrize("family", ["gaussian", "bernoulli", "poisson", "negativebinomial"])
def test_grouped_projection_minimizes_the_penalized_kl_divergence(family):
    design = build_grouped_design("(1 | g) + (1 | h)", family, group_count=8, group_size=15)
    groups = design.predictor.groups
    reference = draw_approximate_posterior(design, 50).point_estimate
    term_indices = (1, 3)
    projected = GroupedProjector(design, reference).project(term_indices)

    submodel_matrix = design.predictor.matrix[:, design.predictor.get_term_columns(term_indices)]
    reference_effects = reference.parameters[GROUP_EFFECTS][0]
    reference_eta, parameters = design.compute_likelihood_inputs(slice(None), reference)
    effect_covariance = groups.expand_to_effects(groups.get_covariance(reference)[0])
    effect_precision = np.linalg.inv(effect_covariance.toarray())
    outcomes = np.arange(2.0 if family == "bernoulli" else 400.0)
    probabilities = np.exp(design.family.compute_log_density(outcomes, reference_eta, parameters))

    def compute_loss(solution):
        """Compute the objective at three coefficients, the effects' changes, and log α."""
        coefficients = solution[:3]
        effect_change = solution[3:-1]
        eta = submodel_matrix @ coefficients + groups.matrix @ (reference_effects + effect_change)
        if family == "gaussian":
            squared_error = np.square(eta - reference_eta[:, 0]).sum()
            divergence = squared_error / (2 * parameters["sigma"][0] ** 2)
        else:
            alpha = np.exp(solution[-1:])
            log_density = design.family.compute_log_density(
                outcomes, eta[:, None], {"alpha": alpha}
            )
            divergence = -np.sum(probabilities * log_density)
        return divergence + effect_change @ effect_precision @ effect_change / 2

    expected = optimize.minimize(compute_loss, np.zeros(4 + groups.effect_count)).x
    np.testing.assert_allclose(projected.coefficients[0], expected[:3], atol=2e-3)
    actual_change = projected.parameters[GROUP_EFFECTS][0] - reference_effects
    np.testing.assert_allclose(actual_change, expected[3:-1], atol=2e-3)


@pytest.mark.parametrize("family", FAMILY_NAMES)
@pytest.mark.parametrize("smoothing", [0, None])
def test_selection_finds_a_group_level_predictor_and_ends_at_the_reference(family, smoothing):
    design = build_grouped_design(family=family, group_count=50, group_size=10)
    draws = draw_approximate_posterior(design)
    selection = select_terms(design.with_clusters_held_out(), draws, smoothing=smoothing)
    assert set(selection.path[:2]) == {"x1", "w"}
    assert selection.size >= 2
    assert selection.table["elpd_diff"].iloc[-1] == pytest.approx(0, abs=1e-6)


def test_dropped_terms_increase_the_variance_of_a_new_group():
    def compute_total_variance(predictive):
        """Compute the variance of a new group's effect plus that of the residual."""
        return predictive.eta_variance.mean() + predictive.parameters["sigma"][0] ** 2

    design = build_grouped_design(group_count=200, group_size=3)
    draws = draw_approximate_posterior(design, 50).point_estimate
    cluster_design = design.with_clusters_held_out()
    projected = GroupedProjector(cluster_design, draws).project((0,))
    reference = cluster_design.build_predictive(slice(None), draws)
    submodel = cluster_design.build_predictive(slice(None), projected, [0, 1])

    total_increase = compute_total_variance(submodel) - compute_total_variance(reference)
    dropped_variance = np.mean(np.square(reference.eta - submodel.eta))
    assert total_increase == pytest.approx(dropped_variance, rel=1e-6)
    group_increase = submodel.eta_variance.mean() - reference.eta_variance.mean()
    assert group_increase > 0.8 * total_increase


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_search_ranks_terms_for_the_validation_scheme(family):
    """w has twice the slope of x1, but the effects of known groups can replace it."""
    rng = np.random.default_rng(1)
    group_codes = np.arange(30).repeat(30)
    x1 = rng.normal(size=900)
    w, effects = rng.normal(size=(2, 30))[:, group_codes]
    eta = 1 + 0.3 * x1 + 0.6 * w + 0.4 * effects
    y = get_simulation_family(family).simulate_response(rng, eta, {"sigma": 0.5})
    frame = pd.DataFrame({"y": y, "x1": x1, "w": w, "g": group_codes})
    design = build_design(frame, "y ~ x1 + w + (1 | g)", family=family)
    draws = draw_approximate_posterior(design, 100)

    assert select_terms(design, draws, 1).path == ["x1"]
    selection = select_terms(design.with_clusters_held_out(), draws, 1)
    assert selection.path == ["w"]
    assert selection.frequencies.set_index("term").loc["w", "probability"] > 0.9
