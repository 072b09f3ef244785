"""The rows and the outcome coding that a formula selects."""

import numpy as np
import pytest

from r2flow.config.schema import ModelDataOptions, ReadOptions
from r2flow.preprocessing.prepare import prepare_data
from tests.encoding.frames import MIXED_FRAME
from tests.support import prepare_source, summarize_data


@pytest.mark.parametrize(
    ("values", "options", "expected_event"),
    [
        ([0, 1], {}, "1"),
        ([1, 2], {}, "2"),
        ([False, True], {}, "True"),
        (["no", "yes"], {}, "yes"),
        (["control", "case"], {}, "case"),
        (["alive", "dead"], {}, "dead"),
        (["dead", "alive"], {"event": "alive"}, "alive"),
        (["yes", "no"], {"event": False}, "no"),
    ],
)
def test_binary_outcome_selects_bernoulli_family_and_event(values, options, expected_event):
    non_event, event = values
    prepared = prepare_source(MIXED_FRAME.assign(y=[non_event, event, event] * 20), **options)
    assert prepared.design.family.name == "bernoulli"
    assert prepared.summary.event == expected_event
    assert list(prepared.design.response.values[:3]) == [0, 1, 1]


def test_missing_values_drop_rows_only_in_used_columns():
    frame = MIXED_FRAME.copy()
    largest_x2 = frame["x2"].nlargest(10)
    frame.loc[largest_x2.index, "x1"] = np.nan
    frame.loc[:30, "x3"] = np.nan
    summary = summarize_data(frame, "y ~ x1 + x2", incomplete="drop")
    assert summary.rows.dropped_count == 10
    assert summary.rows.missing_counts == {"x1": 10}
    largest_difference = summary.dropped_row_comparisons[0]
    assert largest_difference.column == "x2"
    assert largest_difference.dropped_mean == pytest.approx(largest_x2.mean())


def test_models_of_same_outcome_share_rows(tmp_path):
    path = tmp_path / "table.csv"
    frame = MIXED_FRAME.assign(x2=MIXED_FRAME["x2"].mask(MIXED_FRAME.index <= 5))
    frame.to_csv(path, index=False)
    model_options = [
        ModelDataOptions(data=str(path), formula=formula, incomplete="drop")
        for formula in ("y ~ x1", "y ~ x1 + x2", "x3 ~ x1")
    ]
    prepared_models = prepare_data(model_options, ReadOptions())
    assert [prepared.design.row_count for prepared in prepared_models] == [54, 54, 60]
