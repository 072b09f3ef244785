"""The log densities and priors of models with group terms and smooths."""

import numpy as np
import pymc as pm
import pytensor
import pytest
from scipy import stats

from r2flow.compilation.parameterization import NOISE_DATA_NAME
from r2flow.compilation.pytensor_flags import UNCOMPILED_MODE
from r2flow.cross_validation.folds import compute_log_likelihood
from r2flow.model.bayes_r2 import compute_prior_r2
from r2flow.model.draws import GROUP_COVARIANCE, GROUP_EFFECTS
from r2flow.samplers import multilevel_layout
from r2flow.samplers.multilevel import MultilevelSampler
from r2flow.samplers.prior_draws import draw_prior
from r2flow.samplers.pymc_model import build_pymc_model
from tests.support import build_grouped_design, build_prior


def build_function(inputs, outputs):
    return pytensor.function(inputs, outputs, mode=UNCOMPILED_MODE, on_unused_input="ignore")


def compute_log_joint_density(design, prior, draw, epsilon_variances):
    """Return the joint log density of y, ε and the group effects at `draw`, given its scales."""
    log_density = compute_log_likelihood(design, draw, slice(None)).sum()
    epsilon = np.linalg.solve(prior.covariance_factor, draw.coefficients[0] - prior.mean)
    log_density += stats.norm.logpdf(epsilon, 0, np.sqrt(epsilon_variances)).sum()
    if groups := design.predictor.groups:
        covariance = groups.expand_to_effects(groups.get_covariance(draw)[0]).toarray()
        effects = draw.parameters[GROUP_EFFECTS][0]
        log_density += stats.multivariate_normal(cov=covariance).logpdf(effects)
    return log_density


@pytest.mark.parametrize(
    ("family", "prior_options", "terms"),
    [
        ("gaussian", "r2d2", "(x1 | g) + (1 | h) + (x2 | top)"),
        ("gaussian", "g", "s(x2) + (1 | top/g)"),
        ("lognormal", "default", "(x1 | g)"),
        ("t", {"kind": "normal", "sd": 0.5}, "s(x2)"),
        ("bernoulli", "horseshoe", "s(x2) + (x1 || g) + (1 | h)"),
        ("binomial", "scaled_normal", "(x1 | g) + (x2 | top)"),
        ("poisson", "wide_normal", "(1 | g)"),
        ("negativebinomial", "r2d2", "(1 | g)"),
        ("cumulative", "default", "s(x2) + (1 | g)"),
    ],
)
def test_parameterization_matches_joint_density_up_to_constant(
    family, prior_options, terms, monkeypatch
):
    # With this limit, `top` with a slope is a crossed factor.
    monkeypatch.setattr(multilevel_layout, "MAX_DENSE_FACTOR_EFFECTS", 8)
    design = build_grouped_design(terms, family, fixed="x1 + w", group_count=10, group_size=6)
    prior = build_prior(design, prior_options)
    parameterization = MultilevelSampler().build_parameterization(design, prior)
    rng = np.random.default_rng(1)
    model = parameterization.model
    output_size = parameterization.output_size
    eliminated_count = len(model.coords["unknown"])
    noise_variable = model.named_vars.get(NOISE_DATA_NAME)

    z_variables = [variable for variable in model.free_RVs if variable.name in ("z", "other_z")]
    scale_variables = [variable for variable in model.free_RVs if variable not in z_variables]
    evaluate_model = build_function(
        [*scale_variables, *z_variables], [sum(model.potentials), parameterization.build_record()]
    )
    with pm.Model() as scale_model:
        epsilon_variances = prior.add_scales().epsilon
    evaluate_epsilon_variances = build_function(
        [scale_model[variable.name] for variable in scale_variables], epsilon_variances
    )

    def evaluate_point(scales, z):
        """Return the sum of the potentials and the record, for `scales` and the whitened `z`."""
        z_by_name = {"z": z[:eliminated_count], "other_z": z[eliminated_count:]}
        if noise_variable is not None:
            noise_variable.set_value(z[:eliminated_count])
        return evaluate_model(*scales, *(z_by_name[variable.name] for variable in z_variables))

    def compute_random_log_density_difference():
        """Return the model's log density minus the expected one, at a new random point."""
        scales = [
            rng.uniform(0.3, 0.8, variable.shape.eval(mode=UNCOMPILED_MODE))
            for variable in scale_variables
        ]
        z = rng.normal(size=output_size)
        actual, record = evaluate_point(scales, z)
        if noise_variable is not None:  # the marginal likelihood omits the noise's own density
            actual = actual - z[:eliminated_count] @ z[:eliminated_count] / 2
        # The output is affine in z, so unit steps give the exact Jacobian.
        jacobian = [
            (evaluate_point(scales, z + step)[1] - record)[:output_size]
            for step in np.eye(output_size)
        ]
        draw = parameterization.to_draws(record[None], rng)
        variances = evaluate_epsilon_variances(*scales)
        expected = compute_log_joint_density(design, prior, draw, variances)
        return actual - expected - np.linalg.slogdet(jacobian).logabsdet

    first_difference = compute_random_log_density_difference()
    second_difference = compute_random_log_density_difference()
    assert first_difference == pytest.approx(second_difference, abs=1e-6)


def test_pymc_model_has_expected_group_effects_and_likelihood():
    design = build_grouped_design("(x1 | g) + (1 | h) + s(x2)", "poisson", fixed="x1")
    model = build_pymc_model(design, build_prior(design, "r2d2"))
    names = ["standardised", GROUP_EFFECTS, GROUP_COVARIANCE, "group_z"]
    coefficients, effects, covariance, z, log_likelihood = pm.draw(
        [*(model[name] for name in names), pm.logp(model["y"], design.response.values).sum()],
        random_seed=1,
        mode=UNCOMPILED_MODE,
    )
    cholesky_factor = design.predictor.groups.expand_to_effects(
        np.linalg.cholesky(covariance.reshape(3, 3))
    )
    np.testing.assert_allclose(effects, cholesky_factor @ z)
    eta = design.predictor.matrix @ coefficients + design.predictor.groups.matrix @ effects
    assert log_likelihood == pytest.approx(
        stats.poisson.logpmf(design.response.values, np.exp(eta)).sum()
    )


def test_r2d2_prior_has_lkj_correlations_and_includes_groups_in_r2():
    design = build_grouped_design("(x1 + x2 | g)", group_count=100, group_size=4)
    draws = draw_prior(build_prior(design, "r2d2"), 3000, np.random.default_rng(1))
    covariance = design.predictor.groups.get_covariance(draws)
    sds = np.sqrt(np.diagonal(covariance, axis1=1, axis2=2))
    lkj_marginal = stats.beta(1.5, 1.5, -1, 2)
    for first, second in design.predictor.groups.correlated_pairs:
        correlations = covariance[:, first, second] / sds[:, first] / sds[:, second]
        assert stats.kstest(correlations, lkj_marginal.cdf).pvalue > 0.001

    residual_variance = draws.parameters["sigma"] ** 2
    slope_variance = np.square(draws.coefficients[:, 1:]).sum(axis=1) / residual_variance
    group_variance = np.square(sds).sum(axis=1) / residual_variance
    group_share = group_variance / (group_variance + slope_variance)
    assert np.median(group_share) == pytest.approx(0.48, abs=0.1)
    expected_r2 = stats.beta(1, 2).median()
    assert np.median(compute_prior_r2(design, draws)) == pytest.approx(expected_r2, abs=0.04)
