"""The PyMC sampler replaces a specialized one that fails numerically or does not converge."""

import numpy as np
import pytest

from r2flow.model.draws import Draws
from r2flow.records.methods import SamplerName
from r2flow.samplers import exact
from r2flow.samplers.exact import draw_exact_posterior
from tests.fitting.helpers import NORMAL_PRIOR, compute_normal_prior_elpd
from tests.samplers.helpers import stack_draws
from tests.support import (
    assert_same_posterior,
    build_design,
    fit_design,
    mark_exhaustive,
    simulate_frame,
)

ROW_COUNT = 30
OUTLIER_INDEX = 7


@pytest.fixture(scope="module")
def outlier_design():
    """A design with one outlier, which needs a refit."""
    frame = simulate_frame(ROW_COUNT, 1, effects={"x1": 1.0})
    frame.loc[OUTLIER_INDEX, "y"] += 7
    return build_design(frame)


def raise_linalg_error(draws):
    raise np.linalg.LinAlgError


def raise_value_error(draws):
    raise ValueError("shapes do not match")


def raise_runtime_error(draws):
    raise RuntimeError("shapes do not match")


def fill_with_nan(draws):
    return Draws(np.full_like(draws.coefficients, np.nan), draws.parameters)


def sort_draws(draws):
    return draws[np.argsort(draws.coefficients[:, 1])]


def inject_failure(monkeypatch, failure, row_count):
    """Apply `failure` to the exact sampler's draws for each design of `row_count` rows."""

    def draw_with_failure(design, *arguments):
        draws = draw_exact_posterior(design, *arguments)
        return failure(draws) if design.row_count == row_count else draws

    monkeypatch.setattr(exact, "draw_exact_posterior", draw_with_failure)


def test_main_fit_uses_pymc_on_request_and_as_fallback(monkeypatch):
    design = build_design(simulate_frame(100, 2))
    exact_fit = fit_design(design, "wide_normal")
    expected = stack_draws(exact_fit.draws, exact_fit.chain_count)

    def assert_pymc_fit(fit, attempt_count):
        assert fit.metadata.method.sampler is SamplerName.PYMC
        assert fit.metadata.attempt_count == attempt_count
        assert fit.metadata.failures == []
        assert_same_posterior(stack_draws(fit.draws, fit.chain_count), expected)

    assert_pymc_fit(fit_design(design, "wide_normal", engine="pymc"), attempt_count=1)
    inject_failure(monkeypatch, raise_linalg_error, design.row_count)
    assert_pymc_fit(fit_design(design, "wide_normal", retries=1), attempt_count=2)
    inject_failure(monkeypatch, sort_draws, design.row_count)
    assert_pymc_fit(fit_design(design, "wide_normal", retries=1), attempt_count=3)


@pytest.mark.parametrize(
    "failure", [raise_linalg_error, mark_exhaustive(fill_with_nan), mark_exhaustive(sort_draws)]
)
def test_refit_falls_back_to_pymc(outlier_design, monkeypatch, failure):
    inject_failure(monkeypatch, failure, ROW_COUNT - 1)
    fit = fit_design(outlier_design, NORMAL_PRIOR, retries=1)
    assert fit.metadata.method.sampler is SamplerName.EXACT
    assert fit.metadata.failures == []
    assert fit.refits[0].held_out_rows.tolist() == [OUTLIER_INDEX]
    expected = compute_normal_prior_elpd(outlier_design, np.arange(ROW_COUNT)[:, None])
    assert fit.loo["elpd"][OUTLIER_INDEX] == pytest.approx(expected[OUTLIER_INDEX], abs=0.5)


@pytest.mark.parametrize("row_count", [ROW_COUNT, ROW_COUNT - 1])
@pytest.mark.parametrize("failure", [raise_value_error, raise_runtime_error])
def test_non_numerical_error_causes_no_fallback(outlier_design, monkeypatch, failure, row_count):
    inject_failure(monkeypatch, failure, row_count)
    with pytest.raises((ValueError, RuntimeError), match="shapes do not match"):
        fit_design(outlier_design, NORMAL_PRIOR)
