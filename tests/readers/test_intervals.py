"""Tests of columns whose levels are numeric intervals."""

import pandas as pd
import pytest

from r2flow.records.notes.reading import BinnedColumn
from r2flow.utils.errors import InputError
from tests.readers.helpers import get_levels, open_source, to_list
from tests.support import prepare_source


@pytest.mark.parametrize(
    "expected",
    [
        ["0", "1", "2", "3+"],
        ["<5", "5", "6", "10", "11 or more"],
        ["0", "1-2", "3 to 9", "10+"],
        ["none", "1", "2", "≥3"],
        ["0", "1+", "2+", "3+"],
        ["under 5", "5–9", "10–14", "15 and over"],
        ["<$5,000", "$5,000-$10,000", "$10,000+"],
    ],
)
def test_intervals_become_levels_in_increasing_order(expected):
    column = open_source(pd.DataFrame({"x": expected[::-1] * 5})).get_column("x")
    assert get_levels(column.values) == expected
    assert column.values.cat.ordered
    new_table = open_source(pd.DataFrame({"x": expected}))
    assert to_list(new_table.get_column_with_format("x", column.format)) == expected


@pytest.mark.parametrize(
    "values",
    [
        [*range(1, 40)] * 3 + ["<1"],
        [0.01, 0.02, 0.03] * 10 + ["<0.01"],
        [0, 1, 2] * 10 + ["many"],
        [0, 1, 2, "3+"] * 10 + ["many"],
        [1, 2, 3, 4, 5] * 10 + ["2-3"],
        [1, 2, 3, 4, 5] * 10 + ["2+"],
        [7, 9, 12, 15, "<5"],
    ],
)
def test_text_cell_among_unbinned_numbers_is_rejected(values):
    with pytest.raises(InputError, match="is not a number"):
        open_source(pd.DataFrame({"x": values})).get_column("x")


def test_child_count_in_contraception_data_is_binned(shared):
    path = shared / "tables/contraception.csv"
    prepared = prepare_source(path, "use ~ livch + age + (1 | district)")
    assert prepared.design.predictor.column_names[1:4] == ["livch[1]", "livch[2]", "livch[3+]"]
    assert prepared.summary.notes[0] == BinnedColumn(column="livch", levels=("0", "1", "2", "3+"))
