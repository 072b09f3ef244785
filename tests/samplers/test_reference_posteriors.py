"""The specialized samplers, compared with `pm.sample`, Bambi and closed-form posteriors."""

import bambi as bmb
import numpy as np
import pymc as pm
import pytest
from scipy import stats

import r2flow
from r2flow.config.schema import SamplerOptions
from r2flow.fitting.fit_model import fit_model
from r2flow.priors import parse_prior_spec
from r2flow.records.methods import SamplerName
from r2flow.samplers.base import Sampler
from r2flow.samplers.marginalized import Factorization, MarginalizedSampler
from r2flow.samplers.preconditioned import PreconditionedSampler, Preconditioner
from r2flow.utils.errors import InputError
from tests.support import (
    assert_same_posterior,
    build_design,
    compute_raw_matrix,
    fit_design,
    mark_exhaustive,
    save_fit,
    simulate_frame,
)

REFERENCE_SAMPLER_OPTIONS = {
    "draws": 1500,
    "tune": 500,
    "chains": 2,
    "cores": 1,
    "target_accept": 0.95,
    "random_seed": 1,
    "progressbar": False,
    "compute_convergence_checks": False,
}


def stack_fit(fit):
    """Return the coefficients in the data's units and any σ, by chain, draw and quantity."""
    values = fit.design.predictor.scaling.to_data_units(fit.draws.coefficients)
    if fit.design.family.parameter_names:
        values = np.column_stack([values, fit.draws.parameters["sigma"]])
    return values.reshape(fit.chain_count, -1, values.shape[1])


def stack_trace(trace, names=("Intercept", "beta", "sigma")):
    """Return those of the variables `names` that `trace` has, by chain, draw and quantity."""
    posterior = trace["posterior"]
    return np.dstack([posterior[name].to_numpy() for name in names if name in posterior])


def rescale_first_predictor(frame):
    """Shift and scale `x1`, so that the data's units differ from the standardized ones."""
    return frame.assign(x1=10 * frame["x1"] + 50)


@pytest.mark.parametrize(
    ("prior_options", "family", "link"),
    [
        (
            {"kind": "normal", "mean": 0.1, "sd": 0.2, "centre": False, "sigma": "exponential"},
            "gaussian",
            None,
        ),
        ("scaled_normal", "gaussian", None),
        ("g", "gaussian", None),
        ("horseshoe", "bernoulli", None),
        ("g", "bernoulli", "probit"),
        mark_exhaustive("r2d2", "poisson", None),
    ],
)
def test_pymc_model_of_stored_fit_has_same_posterior(tmp_path, prior_options, family, link):
    frame = rescale_first_predictor(simulate_frame(50, 4, family, link))
    offset = "x4 / 4" if family == "poisson" else None
    fit = fit_design(build_design(frame, family=family, link=link, offset=offset), prior_options)
    with r2flow.pymc_model(save_fit(fit, tmp_path)):
        trace = pm.sample(nuts_sampler="pymc", **REFERENCE_SAMPLER_OPTIONS)
    assert_same_posterior(stack_fit(fit), stack_trace(trace))


def test_default_bernoulli_prior_matches_bambi():
    frame = rescale_first_predictor(simulate_frame(25, 3, "bernoulli", levels=3))
    model = bmb.Model("y ~ x1 + x2 + group", frame, family="bernoulli")
    trace = model.fit(**REFERENCE_SAMPLER_OPTIONS)
    fit = fit_design(build_design(frame), "default")
    assert_same_posterior(stack_fit(fit), stack_trace(trace, ("Intercept", "x1", "x2", "group")))


def test_default_gaussian_prior_matches_bambi():
    frame = rescale_first_predictor(simulate_frame(8, 2))
    trace = bmb.Model("y ~ x1 + x2", frame).fit(**REFERENCE_SAMPLER_OPTIONS)
    fit = fit_design(build_design(frame), "default")
    assert_same_posterior(stack_fit(fit), stack_trace(trace, ("Intercept", "x1", "x2", "sigma")))


def sample_reference_shrinkage_model(prior_kind, design):
    """Sample `design` under the documented prior `prior_kind`, without r2flow's model code."""
    x = design.predictor.matrix[:, 1:]
    y = design.response.values
    row_count, predictor_count = x.shape
    outcome_sd = y.std(ddof=1)
    with pm.Model():
        sigma = pm.HalfNormal("sigma", outcome_sd)
        if prior_kind == "horseshoe":
            relevant_count = min(predictor_count / 4, row_count / 10)
            tau = pm.HalfCauchy(
                "tau",
                sigma * relevant_count / (predictor_count - relevant_count) / np.sqrt(row_count),
            )
            local_scales = pm.HalfCauchy("local", 1, shape=predictor_count)
            slab = outcome_sd**2 * 0.3 / relevant_count * pm.InverseGamma("c", 2, 2)
            variances = slab * tau**2 * local_scales**2 / (slab + tau**2 * local_scales**2)
        else:
            r2 = pm.Beta("R2", 1, 2)
            phi = pm.Dirichlet("phi", np.full(predictor_count, 0.5))
            variances = sigma**2 * phi * r2 / (1 - r2)
        slopes = pm.Normal("z", shape=predictor_count) * variances**0.5
        centered_intercept = pm.Normal("level", y.mean(), 2.5 * outcome_sd)
        beta = pm.Deterministic("beta", slopes / design.predictor.scaling.sds[1:])
        pm.Deterministic(
            "Intercept", centered_intercept - beta @ design.predictor.scaling.means[1:]
        )
        pm.Normal("y", centered_intercept + x @ slopes, sigma, observed=y)
        return pm.sample(nuts_sampler="pymc", **REFERENCE_SAMPLER_OPTIONS)


class ShortChainPreconditionedSampler(PreconditionedSampler):
    """The preconditioned sampler, without the long chains that it takes for a wide design."""

    get_default_settings = Sampler.get_default_settings
    get_refit_settings = Sampler.get_refit_settings


@pytest.mark.parametrize(
    ("prior_kind", "sampler", "sampler_name"),
    [
        (
            "horseshoe",
            ShortChainPreconditionedSampler(Preconditioner.DIAGONAL),
            SamplerName.PARTIALLY_NONCENTERED,
        ),
        mark_exhaustive(
            "r2d2",
            MarginalizedSampler(Factorization.OBSERVATION_SPACE),
            SamplerName.MARGINALIZED_OBSERVATION_SPACE,
        ),
    ],
)
def test_shrinkage_samplers_match_documented_prior(prior_kind, sampler, sampler_name):
    design = build_design(simulate_frame(12, 14))
    default_fit = fit_design(design, prior_kind, draws=2000)
    expected = stack_trace(sample_reference_shrinkage_model(prior_kind, design))
    assert default_fit.metadata.method.sampler is SamplerName.MARGINALIZED
    assert_same_posterior(stack_fit(default_fit), expected)

    options = SamplerOptions(draws=2000, target_accept=0.95, retries=0)
    forced_fit = fit_model(design, parse_prior_spec(prior_kind), options, seed=1, sampler=sampler)
    assert forced_fit.metadata.method.sampler is sampler_name
    assert_same_posterior(stack_fit(forced_fit), expected)


def test_g_prior_matches_closed_form_posterior():
    g = 9
    prior_shape = 2
    prior_rate = 3
    prior_options = {
        "kind": "g",
        "g": g,
        "include_intercept": True,
        "sigma": {"kind": "gamma_precision", "shape": prior_shape, "rate": prior_rate},
    }
    design = build_design(rescale_first_predictor(simulate_frame(20)))
    fit = fit_design(design, prior_options, draws=5000)

    x = compute_raw_matrix(design)
    y = design.response.values
    unit_covariance = g / (1 + g) * np.linalg.inv(x.T @ x)
    means = unit_covariance @ x.T @ y
    shape = prior_shape + len(y) / 2
    rate = prior_rate + y @ (y - x @ means) / 2
    coefficients = design.predictor.scaling.to_data_units(fit.draws.coefficients)
    for index, mean in enumerate(means):
        marginal = stats.t(2 * shape, mean, np.sqrt(unit_covariance[index, index] * rate / shape))
        assert stats.kstest(coefficients[:, index], marginal.cdf).pvalue > 0.001
    precisions = fit.draws.parameters["sigma"] ** -2
    assert stats.kstest(precisions, stats.gamma(shape, scale=1 / rate).cdf).pvalue > 0.001


def test_g_prior_rejects_rank_deficient_design():
    with pytest.raises(InputError, match="12 columns for 10 rows"):
        fit_design(build_design(simulate_frame(10, 12)), "g")
    frame = simulate_frame()
    with pytest.raises(InputError, match="'total' is a combination of others"):
        fit_design(build_design(frame.assign(total=frame["x1"] + frame["x2"])), "g")
