"""Standard errors and the bootstrap of LOO-R² against direct computations."""

import numpy as np
import pytest

from r2flow.cross_validation.scores import compute_loo_r2, draw_loo_r2, sum_with_standard_error


def test_standard_error_of_a_sum_treats_clusters_as_independent():
    values = np.random.default_rng(1).normal(size=40)
    cluster_codes = np.arange(40).repeat(9)
    _, actual = sum_with_standard_error(values[cluster_codes], cluster_codes)
    _, unrepeated_error = sum_with_standard_error(values)
    assert actual == pytest.approx(9 * unrepeated_error)


@pytest.mark.parametrize("row_count", [100, 7000])
def test_loo_r2_draws_match_a_direct_bayesian_bootstrap(row_count):
    rng = np.random.default_rng(2)
    predicted = rng.standard_normal(row_count)
    y = predicted + rng.standard_normal(row_count)
    expected = [
        1 - np.cov(y - predicted, aweights=weights, ddof=0) / np.cov(y, aweights=weights, ddof=0)
        for weights in rng.dirichlet(np.ones(row_count), 2000)
    ]
    actual = draw_loo_r2(y, predicted, rng)
    assert actual.mean() == pytest.approx(np.mean(expected), abs=0.1 * np.std(expected))
    assert actual.std() == pytest.approx(np.std(expected), rel=0.08)

    _, influence = compute_loo_r2(y, predicted)
    _, standard_error = sum_with_standard_error(influence)
    assert standard_error == pytest.approx(np.std(expected), rel=0.1)
