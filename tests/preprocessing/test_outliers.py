"""Data-entry errors and missing-value codes are reported as outliers; valid extremes are not."""

import numpy as np
import pandas as pd
import pytest

from tests.preprocessing.helpers import simulate_cohort
from tests.support import simulate_frame, summarize_data

FIRST_ROW_NUMBER = 2  # of a CSV file's data, after the header

INLIER_RNG = np.random.default_rng(1)
AGES = INLIER_RNG.uniform(20, 70, 200).round()

COHORT_RNG = np.random.default_rng(1)
COHORT = simulate_cohort(COHORT_RNG)
COHORT_AGES = COHORT_RNG.uniform(20, 70, 200).round()
DOSES = np.repeat([0, 1, 10, 100], 30)
DILUTIONS = [*np.repeat([1, 2, 4, 8, 16], 20), 100]


def find_outliers(values, formula, **options):
    """Return the outlier notes for `formula` and `options` on a table whose `x` has `values`."""
    frame = pd.DataFrame({"x": values, "y": np.sin(np.arange(len(values)))})
    return summarize_data(frame, formula, **options).outliers


@pytest.mark.parametrize(
    ("inliers", "outliers"),
    [
        (AGES, [-200]),
        (AGES, [450]),
        (AGES, [999] * 60),
        (AGES, [-99, 1e9, 2e9]),
        (AGES, [997, 997, 998, 999]),
        (INLIER_RNG.lognormal(10, 1, 200), [1e9]),
        (INLIER_RNG.normal(120, 10, 200), [0] * 5),
        (INLIER_RNG.integers(0, 2, 200), [9]),
    ],
)
@pytest.mark.parametrize("column", ["x1", "y"])
def test_outlier_is_reported_with_its_row_number(column, inliers, outliers):
    frame = simulate_frame(len(inliers) + len(outliers), 2)
    frame[column] = np.append(inliers, outliers)
    notes = summarize_data(frame).outliers
    actual = sorted((note.column, note.value, note.first_rows[0]) for note in notes)
    expected = [
        (column, value, FIRST_ROW_NUMBER + len(inliers) + outliers.index(value))
        for value in sorted(set(outliers))
    ]
    assert actual == expected


@pytest.mark.parametrize("row_count", [30, 300])
def test_skewed_and_discrete_columns_have_few_false_outliers(row_count):
    rng = np.random.default_rng(row_count)
    samplers = [rng.normal, rng.exponential, rng.lognormal, lambda size: rng.poisson(0.3, size)]
    frame = pd.DataFrame(
        {f"x{index}": samplers[index % len(samplers)](size=row_count) for index in range(200)}
    )
    assert len(summarize_data(frame.assign(y=rng.normal(size=row_count))).outliers) <= 4


@pytest.mark.parametrize(
    ("values", "formula", "options"),
    [
        (DOSES, "y ~ x", {}),
        (DOSES, "y ~ log1p(x)", {}),
        ([0] * 60 + [*COHORT_RNG.normal(40, 2, 140)], "y ~ x", {}),
        (DILUTIONS, "y ~ log(x)", {}),
        (DILUTIONS, "y ~ poly(z, 2)", {"derive": {"z": "log2(x)"}}),
        (DILUTIONS, "x ~ y", {"family": "lognormal"}),
    ],
)
def test_frequent_or_log_transformed_value_is_no_outlier(values, formula, options):
    assert find_outliers(values, formula, **options) == ()


@pytest.mark.parametrize(
    ("values", "formula"),
    [
        (DILUTIONS, "y ~ x"),
        (DILUTIONS, "y ~ x + log(x)"),
        ([*DOSES, 100_000_000], "y ~ log1p(x)"),
        ([*COHORT_AGES, 4500], "y ~ log(x)"),
        ([*COHORT_AGES, 450], "y ~ I(x > 50)"),
        ([*COHORT_AGES, *[999] * 60], "y ~ log(x)"),
        ([*COHORT_AGES, *[-200] * 60], "y ~ x"),
        ([0, 1] * 50 + [9] * 40, "y ~ x"),
    ],
)
def test_entry_error_or_missing_code_is_outlier(values, formula):
    (outlier,) = find_outliers(values, formula)
    assert outlier.column == "x"
    assert outlier.value == values[-1]


def test_count_proportional_to_exposure_is_no_outlier():
    formula = "cases ~ x + offset(log(time))"
    frame = COHORT.copy()
    frame.loc[0, "time"] = 100_000
    frame.loc[0, "cases"] = 5000
    assert not any(outlier.column == "cases" for outlier in summarize_data(frame, formula).outliers)
    frame.loc[0, "time"] = 1000
    assert summarize_data(frame, formula).outliers[0].column == "cases"
