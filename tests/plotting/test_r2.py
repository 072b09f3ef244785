"""The figures of R², for draws from known distributions."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from r2flow.plotting.r2 import (
    plot_posterior_r2,
    plot_prior_r2,
    plot_r2_definitions,
    plot_r2_histograms,
)
from r2flow.priors import parse_prior_spec
from tests.plotting.helpers import (
    DRAW_COUNT,
    UNIFORM_DRAWS,
    assert_line_matches_density,
    get_horizontal_intervals,
    get_texts,
)

PRIORS = {"model": parse_prior_spec("r2d2")}
DISTRIBUTIONS = {"bayes": stats.beta(60, 40), "loo": stats.beta(50, 50), "prior": stats.beta(1, 2)}
R2_DRAWS = {
    ("model", statistic): distribution.ppf(UNIFORM_DRAWS)
    for statistic, distribution in DISTRIBUTIONS.items()
}


def test_plot_posterior_r2_draws_densities():
    bayes_ax, loo_ax = plot_posterior_r2(R2_DRAWS, PRIORS).axes
    assert_line_matches_density(bayes_ax.lines[0], DISTRIBUTIONS["bayes"], atol=0.25)
    assert_line_matches_density(loo_ax.lines[0], DISTRIBUTIONS["loo"], atol=0.25)


def test_plot_prior_r2_draws_density_in_zoomed_panel():
    _, zoom_ax = plot_prior_r2(R2_DRAWS, PRIORS, zoom_limits=None, truncated_sigma=None).axes
    assert_line_matches_density(zoom_ax.lines[0], DISTRIBUTIONS["prior"], atol=0.1)


def test_plot_r2_histograms_draws_counts_and_median():
    (ax,) = plot_r2_histograms(R2_DRAWS, PRIORS, has_shared_axis=True).axes
    distribution = DISTRIBUTIONS["bayes"]
    counts, edges, _ = ax.patches[0].get_data()
    np.testing.assert_allclose(counts, DRAW_COUNT * np.diff(distribution.cdf(edges)), atol=1)
    assert ax.lines[0].get_xdata()[0] == pytest.approx(distribution.median(), abs=1e-6)


def test_plot_r2_definitions_draws_intervals_in_fixed_order():
    r2_table = pd.DataFrame(
        {
            "model": "model",
            "statistic": ["loo", "bayes"],
            "mean": [0.2, 0.5],
            "lower": [0.1, 0.4],
            "upper": [0.3, 0.6],
        }
    )
    (ax,) = plot_r2_definitions(r2_table, PRIORS).axes
    assert get_texts(ax.get_yticklabels()) == ["Bayesian R²", "LOO-R²"]
    assert list(ax.lines[0].get_xdata()) == [0.5, 0.2]
    np.testing.assert_allclose(get_horizontal_intervals(ax), [[0.4, 0.6], [0.1, 0.3]])
