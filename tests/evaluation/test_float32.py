"""Results that are averaged in single precision, against those in double precision."""

import numpy as np
import pytest
from simulated import get_response_formula

from r2flow.cross_validation import folds
from r2flow.cross_validation.scores import compute_pointwise_loo
from r2flow.evaluation import effects
from tests.evaluation.helpers import compute_model_effects
from tests.support import draw_approximate_posterior, prepare_source, simulate_frame


def compute_loo_and_effects(prepared, draws):
    """Compute the pointwise elpd, the leave-one-out means and the effects' medians."""
    loo = compute_pointwise_loo(prepared.design, draws)
    return [loo["elpd"], loo["mean"], compute_model_effects(prepared, draws)["median"]]


@pytest.mark.parametrize(
    "family", ["bernoulli", "binomial", "poisson", "negativebinomial", "cumulative"]
)
def test_float32_loo_and_effects_match_float64(family, monkeypatch):
    frame = simulate_frame(1200, 3, family)
    prepared = prepare_source(frame, f"{get_response_formula(family)} ~ .", family=family)
    design = prepared.design
    draws = draw_approximate_posterior(design, 300)
    assert design.uses_float32
    float32_results = compute_loo_and_effects(prepared, draws)

    vars(design)["uses_float32"] = False  # this overrides the cached property
    monkeypatch.setattr(folds, "MIN_FLOAT32_CELLS", np.inf)
    monkeypatch.setattr(effects, "MIN_FLOAT32_CELLS", np.inf)
    float64_results = compute_loo_and_effects(prepared, draws)
    for actual, expected in zip(float32_results, float64_results, strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-5)
