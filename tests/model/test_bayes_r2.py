"""Bayesian R² of posterior and prior draws against its definition."""

import numpy as np
import pytest

from r2flow.model.bayes_r2 import compute_bayes_r2, compute_prior_r2
from r2flow.model.draws import Draws
from r2flow.samplers.prior_draws import draw_prior
from tests.support import build_design, build_prior, simulate_frame

LATENT_VARIANCES = {"logit": np.pi**2 / 3, "probit": 1}


@pytest.mark.parametrize("family", ["gaussian", "bernoulli", "poisson"])
def test_bayes_r2_matches_its_definition(family):
    design = build_design(simulate_frame(family=family), "y ~ x1 + x2 + offset(x3)", family=family)
    rng = np.random.default_rng(1)
    draws = Draws(rng.normal(0, 0.5, (20, 3)), {"sigma": rng.uniform(1, 2, 20)})
    mean = design.family.compute_mean(
        draws.coefficients @ design.predictor.matrix.T + design.predictor.offset, {}
    )
    residual_variances = {
        "gaussian": draws.parameters["sigma"] ** 2,
        "bernoulli": (mean * (1 - mean)).mean(axis=1),
        "poisson": (design.response.values - mean).var(axis=1, ddof=1),
    }
    explained_variance = mean.var(axis=1, ddof=1)
    expected = explained_variance / (explained_variance + residual_variances[family])
    np.testing.assert_allclose(compute_bayes_r2(design, draws)["bayes"], expected)


@pytest.mark.parametrize("link", ["logit", "probit"])
@pytest.mark.parametrize("event_rate", [0.5, 0.02])
@pytest.mark.parametrize("prior_kind", ["scaled_normal", "r2d2"])
def test_binary_prior_r2_is_near_its_target_at_any_event_rate(prior_kind, event_rate, link):
    frame = simulate_frame(500, 20, correlation=0).assign(y=np.arange(500) < 500 * event_rate)
    design = build_design(frame, link=link)
    draws = draw_prior(build_prior(design, prior_kind), 4000, np.random.default_rng(1))
    eta_variance = (design.predictor.matrix @ draws.coefficients.T).var(axis=0, ddof=1)
    expected = eta_variance / (eta_variance + LATENT_VARIANCES[link])
    np.testing.assert_allclose(compute_prior_r2(design, draws), expected)
    assert expected.mean() == pytest.approx(0.3, abs=0.04)
