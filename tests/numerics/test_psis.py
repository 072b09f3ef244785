"""Pareto-smoothed importance sampling against ArviZ."""

import numpy as np
from arviz_stats.base import array_stats
from hypothesis import given
from hypothesis import strategies as st

from r2flow.numerics.psis import compute_psis_weights


@given(st.integers(0, 10**6), st.sampled_from([100, 400, 1600]), st.floats(0.05, 5))
def test_psis_weights_and_pareto_k_match_arviz(seed, draw_count, scale):
    log_likelihood = -scale * np.random.default_rng(seed).standard_normal((5, draw_count)) ** 2
    log_weights, pareto_parameters = compute_psis_weights(log_likelihood)
    expected_log_weights, expected_k = array_stats.psislw(log_likelihood)
    np.testing.assert_allclose(log_weights, expected_log_weights, atol=1e-7)
    np.testing.assert_allclose(pareto_parameters[:, 0], expected_k, atol=1e-7)


def test_psis_weights_are_uniform_for_a_constant_likelihood():
    log_weights, pareto_parameters = compute_psis_weights(np.zeros((1, 400)))
    np.testing.assert_allclose(np.exp(log_weights), 1 / 400)
    assert pareto_parameters[0, 0] <= 0
