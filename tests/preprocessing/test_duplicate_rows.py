"""Duplicate rows are excluded if, and only if, they would make the posterior of σ improper."""

import numpy as np
import pandas as pd
import pytest

import r2flow
from r2flow.config.schema import ModelDataOptions, ReadOptions
from r2flow.preprocessing.prepare import prepare_data
from tests.preprocessing.helpers import build_wide_table
from tests.support import fit_design, prepare_source


def repeat_rows(frame, row_count):
    """Return `row_count` rows that cycle through those of `frame`."""
    return frame.iloc[np.arange(row_count) % len(frame)].reset_index(drop=True)


def assert_equals_distinct_rows(frame, formula="y ~ .", **options):
    """Assert that `frame` and its distinct rows give one design under `formula` and `options`.

    Return the two designs.
    """
    distinct_rows = frame.drop_duplicates()
    actual = prepare_source(frame, formula, **options)
    expected = prepare_source(distinct_rows, formula, **options)
    assert actual.summary.rows.duplicate_count == len(frame) - len(distinct_rows) > 0
    assert actual.design.predictor.column_names == expected.design.predictor.column_names
    assert actual.design.splitter.duplicate_codes is None
    np.testing.assert_array_equal(actual.design.predictor.matrix, expected.design.predictor.matrix)
    np.testing.assert_array_equal(actual.design.response.values, expected.design.response.values)
    return actual.design, expected.design


@pytest.mark.parametrize("family", ["gaussian", "lognormal", "t"])
@pytest.mark.parametrize(
    ("distinct_count", "row_count"), [(18, 19), (18, 24), (21, 24), (18, 54), (6, 12)]
)
def test_interpolated_duplicates_are_excluded(family, distinct_count, row_count):
    frame = build_wide_table(distinct_count)
    frame["y"] = np.exp(frame["y"])
    assert_equals_distinct_rows(repeat_rows(frame, row_count), family=family)


def test_sigma_equals_that_of_distinct_rows():
    frame = repeat_rows(build_wide_table(18), 24)
    actual_design, expected_design = assert_equals_distinct_rows(frame)
    actual = fit_design(actual_design, "wide_normal").draws.parameters["sigma"]
    expected = fit_design(expected_design, "wide_normal").draws.parameters["sigma"]
    np.testing.assert_array_equal(actual, expected)
    assert 0.1 < np.median(actual) < 3  # the true value is 1


def test_duplicates_with_missing_predictors_are_excluded():
    frame = build_wide_table(12, 12)
    frame.loc[[0, 7], "x1"] = np.nan
    assert_equals_distinct_rows(repeat_rows(frame, 15))


def test_group_effects_count_as_columns():
    frame = build_wide_table(24).assign(g=list("abcdef") * 4)
    assert_equals_distinct_rows(repeat_rows(frame, 27), "y ~ . + (1 | g)")


def test_identifiers_are_classified_without_duplicates():
    frame = build_wide_table(18).assign(id=range(18), specimen=[f"S{index}" for index in range(18)])
    assert_equals_distinct_rows(repeat_rows(frame, 40))


def test_duplicates_that_differ_in_identifier_are_excluded():
    frame = repeat_rows(build_wide_table(18), 19).assign(id=range(19))
    assert prepare_source(frame).design.row_count == 18


WIDE_FRAME = repeat_rows(build_wide_table(18), 24)
COLLINEAR_FRAME = WIDE_FRAME.assign(
    **{f"x{index}": WIDE_FRAME["x0"] + index * WIDE_FRAME["x1"] for index in range(2, 20)}
)


@pytest.mark.parametrize(
    ("frame", "family"),
    [
        pytest.param(repeat_rows(build_wide_table(22), 28), None, id="more rows than columns"),
        pytest.param(COLLINEAR_FRAME, None, id="low rank"),
        pytest.param(
            WIDE_FRAME.assign(y=[*WIDE_FRAME["y"][:-1], 0.5]), None, id="replicate that differs"
        ),
        pytest.param(
            WIDE_FRAME.assign(y=(3 * WIDE_FRAME["y"]).abs().round()), "poisson", id="no sigma"
        ),
    ],
)
def test_duplicates_with_proper_posterior_are_kept(frame, family):
    prepared = prepare_source(frame, family=family)
    assert prepared.design.row_count == len(frame)
    assert prepared.summary.rows.duplicate_count == 0


def test_models_of_one_outcome_exclude_same_rows():
    data_options = [
        ModelDataOptions(data="table", formula=formula)
        for formula in ("y ~ x0", "y ~ .", "x1 ~ x0")
    ]
    narrow, wide, other_outcome = prepare_data(data_options, ReadOptions(), {"table": WIDE_FRAME})
    assert narrow.design.row_count == 18
    assert wide.design.row_count == 18
    assert other_outcome.design.row_count == 24
    assert narrow.summary.rows.mask_checksum == wide.summary.rows.mask_checksum


def test_row_summary_counts_each_exclusion_once():
    extra_rows = build_wide_table(23)[18:].assign(y=[np.nan, np.nan, 1, 2, 3], x0=[0, 0, 9, 9, 9])
    prepared = prepare_source(pd.concat([extra_rows, WIDE_FRAME]), where="x0 < 9")
    rows = prepared.summary.rows
    assert rows.read_count == 29
    assert rows.filtered_count == 3
    assert rows.dropped_count == 2
    assert rows.duplicate_count == 6
    np.testing.assert_array_equal(prepared.design.response.values, WIDE_FRAME["y"][:18])


def test_analysis_reports_excluded_duplicates():
    frame = repeat_rows(build_wide_table(18), 19)
    analysis = r2flow.analyse(frame, "y ~ .", models=["wide_normal"], selection=False)
    assert "Duplicates were excluded (1 of 19 rows)" in str(analysis)
