"""The choice of a sampler by its support and its cost."""

from dataclasses import replace

import pytest

from r2flow.families.gamma import Gamma
from r2flow.families.links import LOGIT
from r2flow.records.methods import SamplerName
from r2flow.samplers.choice import choose_sampler
from r2flow.samplers.exact import ExactSampler
from r2flow.samplers.importance_resampled import ImportanceResampledSampler
from r2flow.samplers.pymc_sampler import PymcSampler
from r2flow.samplers.registry import SAMPLERS
from tests.support import build_design, build_family_design, build_prior, simulate_frame


class BoundedShapeGamma(Gamma):
    """A family with a parameter in (0, 1), which cannot be sampled as a logarithm."""

    @property
    def parameter_links(self):
        return {"alpha": LOGIT}


def list_supporting_samplers(design, prior):
    return [sampler for sampler in SAMPLERS if sampler.supports(design, prior)]


@pytest.mark.parametrize(
    ("family", "prior_kind", "shape", "expected"),
    [
        ("gaussian", "horseshoe", (40, 100), SamplerName.MARGINALIZED),
        ("gaussian", "horseshoe", (40, 101), SamplerName.MARGINALIZED_OBSERVATION_SPACE),
        ("gaussian", "horseshoe", (410, 101), SamplerName.PARTIALLY_NONCENTERED),
        ("bernoulli", "horseshoe", (40, 200), SamplerName.CHOLESKY_PRECONDITIONED),
        ("bernoulli", "horseshoe", (40, 210), SamplerName.OBSERVATION_SPACE),
        ("poisson", "horseshoe", (40, 210), SamplerName.PARTIALLY_NONCENTERED),
        ("gamma", "wide_normal", (30, 10), SamplerName.LAPLACE_PRECONDITIONED),
    ],
)
def test_choose_sampler_selects_parameterization_by_shape(family, prior_kind, shape, expected):
    design = build_design(simulate_frame(*shape, family), family=family)
    prior = build_prior(design, prior_kind)
    sampler = choose_sampler(design, prior, SAMPLERS)
    assert sampler.build_parameterization(design, prior).sampler_name is expected


@pytest.mark.parametrize(
    ("family", "expected"), [("gaussian", ExactSampler), ("gamma", ImportanceResampledSampler)]
)
def test_choose_sampler_avoids_nuts_for_many_rows_under_normal_prior(family, expected):
    design = build_family_design(family)
    assert type(choose_sampler(design, build_prior(design, "wide_normal"), SAMPLERS)) is expected


def test_choose_sampler_rejects_unsupported_model():
    design = build_family_design("poisson")
    with pytest.raises(ValueError, match=r"ExactSampler.* supports this poisson model"):
        choose_sampler(design, build_prior(design, "wide_normal"), [ExactSampler()])


@pytest.mark.parametrize("prior_kind", ["wide_normal", "r2d2"])
def test_only_pymc_sampler_supports_auxiliary_predictor(prior_kind):
    design = build_family_design("gaussian")
    prior = build_prior(design, prior_kind)
    design = replace(design, auxiliary_predictors={"sigma": design.predictor})
    assert list_supporting_samplers(design, prior) == [PymcSampler()]


def test_only_pymc_sampler_supports_parameter_without_log_link():
    design = build_family_design("gamma")
    prior = build_prior(design, "wide_normal")
    design = replace(design, family=BoundedShapeGamma(design.family.link))
    assert list_supporting_samplers(design, prior) == [PymcSampler()]
