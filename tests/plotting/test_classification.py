"""The ROC and calibration figures, against scikit-learn and SciPy."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn import metrics

from r2flow.plotting.classification import plot_calibration, plot_roc_curves
from tests.plotting.helpers import get_vertical_intervals


@pytest.fixture
def scored_rows():
    """Ten probabilities from 5% to 95%, each with exactly that share of events in 100 rows."""
    probabilities = np.repeat(np.arange(10) / 10 + 0.05, 100)
    is_event = (np.arange(1000) % 100 + 0.5) / 100 < probabilities
    return pd.DataFrame(
        {"data": "loo", "source": "reference", "mean": probabilities, "y": is_event.astype(float)}
    )


def test_plot_roc_curves_encloses_auc(scored_rows):
    (ax,) = plot_roc_curves(scored_rows, "red").axes
    false_positive_rates, true_positive_rates = ax.lines[1].get_data()
    actual = np.trapezoid(true_positive_rates, false_positive_rates)
    expected = metrics.roc_auc_score(scored_rows["y"], scored_rows["mean"])
    assert actual == pytest.approx(expected)


def test_plot_calibration_draws_observed_shares_with_wilson_intervals(scored_rows):
    (ax,) = plot_calibration(scored_rows, "y", "red").axes
    predicted, observed = ax.lines[1].get_data()
    np.testing.assert_allclose(predicted, observed)
    confidence_level = 2 * stats.norm.cdf(2) - 1
    expected = stats.binomtest(5, 100).proportion_ci(confidence_level, "wilson")
    np.testing.assert_allclose(get_vertical_intervals(ax)[0], expected)
