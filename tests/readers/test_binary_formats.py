"""Tests that data frames and Parquet, Stata, SPSS and SAS files keep their types and metadata."""

from datetime import date
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyreadstat
import pytest

from r2flow.records.notes.reading import UnknownLevelOrder
from r2flow.utils.errors import InputError
from tests.readers.helpers import (
    get_levels,
    get_values,
    open_source,
    render_exclusion_notes,
    to_list,
)
from tests.support import prepare_source

# The stored cells and the expected values, by column name.
DTYPE_CASES = {
    "decimal": ([Decimal("1.234"), None, Decimal("2.000")], [1.234, None, 2]),
    "nullable integer": (pd.array([1, None, 3], "Int64"), [1, None, 3]),
    "arrow float": (pd.array([1.234, None, 3], "double[pyarrow]"), [1.234, None, 3]),
    "arrow string": (pd.array(["b", None, "a"], pd.ArrowDtype(pa.string())), ["b", None, "a"]),
    "boolean": ([True, False, True], ["True", "False", "True"]),
    "nullable boolean": (pd.array([True, None, False], "boolean"), ["True", None, "False"]),
    "object boolean": ([True, None, False], ["True", None, "False"]),
    "integer categorical": (pd.Categorical([2, None, 1], [2, 1]), ["2", None, "1"]),
    "string categorical": (pd.Categorical(["NA", "EU", None]), ["NA", "EU", None]),
}
SAS_NON_DATE_FORMATS = ("TIMEPT", "TIMEPT8.", "DATAGRP", "TODAYF", "DATEGRP", "BEST")
SAS_BUILT_IN_DATE_FORMATS = ("TIME8.", "DATE9.", "YYMMDD10.", "E8601DA", "DATETIME20.")


def test_read_spss_applies_missing_ranges_and_ordinal_measure(tmp_path):
    pyreadstat.write_sav(
        pd.DataFrame({"rating": [3, 1, 9], "age": [30, -7, 40], "sex": ["m", "f", "x"]}),
        tmp_path / "t.sav",
        variable_value_labels={
            "rating": {1: "poor", 2: "fair", 3: "good", 9: "refused"},
            "sex": {"m": "male", "f": "female"},
        },
        missing_ranges={"rating": [9], "age": [{"lo": -9, "hi": -1}], "sex": ["x"]},
        variable_measure={"rating": "ordinal"},
    )
    table = open_source(tmp_path / "t.sav")
    rating = table.get_column("rating").values
    assert to_list(rating) == ["good", "poor", None]
    assert rating.cat.ordered
    assert get_levels(rating) == ["poor", "fair", "good"]
    assert get_values(table, "age") == [30, None, 40]
    assert get_values(table, "sex") == ["male", "female", None]


def test_read_stata_masks_extended_missing_values(tmp_path):
    pyreadstat.write_dta(
        pd.DataFrame({"x": [1, 50, "a", "z"]}),
        tmp_path / "t.dta",
        missing_user_values={"x": ["a", "z"]},
        variable_value_labels={"x": {"a": "refused"}},
    )
    assert get_values(open_source(tmp_path / "t.dta"), "x") == [1, 50, None, None]


@pytest.mark.parametrize(
    ("file_name", "write_frame"),
    [("t.dta", pd.DataFrame.to_stata), ("t.parquet", pd.DataFrame.to_parquet)],
)
def test_missing_code_matches_float32_value(tmp_path, file_name, write_frame):
    path = tmp_path / file_name
    write_frame(pd.DataFrame({"x": np.float32([0.5, 99.9, 1.1])}), path)
    numbers = open_source(path, missing={"x": "99.9"}).get_column("x").values
    assert numbers.isna().tolist() == [False, True, False]
    table = open_source(path, missing={"x": "99.9"}, categorical="x")
    assert get_values(table, "x") == ["0.5", None, "1.1"]


@pytest.mark.parametrize(
    ("file_name", "write_frame"),
    [
        ("t.dta", pyreadstat.write_dta),
        ("t.sav", pyreadstat.write_sav),
        ("t.xpt", pyreadstat.write_xport),
    ],
)
def test_dates_are_detected_by_display_format(tmp_path, file_name, write_frame):
    path = tmp_path / file_name
    frame = pd.DataFrame({"day": [date(2024, 2, 29), date(1950, 1, 2)], "x": [0.0, 1.234]})
    write_frame(frame, path)
    assert render_exclusion_notes(path) == {"day": "'day' holds dates or times, so it is left out."}
    table = open_source(path, categorical="day")
    assert get_values(table, "day") == ["2024-02-29", "1950-01-02"]
    assert get_values(table, "x") == [0, 1.234]


@pytest.mark.parametrize("display_format", [*SAS_NON_DATE_FORMATS, *SAS_BUILT_IN_DATE_FORMATS])
def test_read_sas_converts_only_built_in_date_formats(tmp_path, display_format):
    path = tmp_path / "t.xpt"
    frame = pd.DataFrame({"x": [1.0, 2.0, 2.0]})
    pyreadstat.write_xport(frame, path, variable_format={"x": display_format})
    is_date = display_format in SAS_BUILT_IN_DATE_FORMATS
    assert bool(render_exclusion_notes(path)) == is_date
    if not is_date:
        assert get_values(open_source(path), "x") == [1, 2, 2]


def test_out_of_range_date_does_not_affect_other_columns(tmp_path):
    frame = pd.DataFrame({"day": [1e15, 3.0], "x": [1.5, 2.5]})
    pyreadstat.write_sav(frame, tmp_path / "t.sav", variable_format={"day": "DATE11"})
    assert get_values(open_source(tmp_path / "t.sav"), "x") == [1.5, 2.5]


@pytest.mark.parametrize("uses_parquet", [False, True])
def test_each_dtype_is_parsed(tmp_path, uses_parquet):
    frame = pd.DataFrame({name: cells for name, (cells, _) in DTYPE_CASES.items()})
    frame.to_parquet(tmp_path / "t.parquet")
    table = open_source(tmp_path / "t.parquet" if uses_parquet else frame)
    for name, (_, expected) in DTYPE_CASES.items():
        assert get_values(table, name) == expected, name
    assert get_levels(table.get_column("boolean").values) == ["False", "True"]


def test_read_parquet_accepts_nested_and_out_of_range_columns(tmp_path):
    path = tmp_path / "t.parquet"
    columns = {"tags": pa.array([[1], []]), "day": pa.array([2**30, 1], pa.date32())}
    frame = pa.table(columns).to_pandas(types_mapper=pd.ArrowDtype)
    frame["dose"] = pd.Categorical(["high", "low"], ["low", "mid", "high"], ordered=True)
    frame.set_axis(pd.Index([7, 5], name="site")).to_parquet(path)
    table = open_source(path)
    assert get_values(table, "site") == [7, 5]
    assert get_levels(table.get_column("dose").values) == ["low", "mid", "high"]
    assert "lists or records" in render_exclusion_notes(path)["tags"]


def test_parquet_ordinal_response_without_stored_order_requires_levels(tmp_path):
    x = np.random.default_rng(1).normal(size=90)
    ascending_path = tmp_path / "ascending.parquet"
    descending_path = tmp_path / "descending.parquet"
    for path, level_order in ((ascending_path, [1, 2, 3, 4]), (descending_path, [4, 3, 2, 1])):
        rating = pd.Categorical([2, 1, 4, 3, 2] * 18, level_order, ordered=True)
        pd.DataFrame({"x": x, "rating": rating}).to_parquet(path)
    assert ascending_path.read_bytes() == descending_path.read_bytes()

    with pytest.raises(InputError, match=r"`levels: {rating: \[1, 2, 3, 4\]}`"):
        prepare_source(descending_path, "rating ~ x")
    predictor_notes = prepare_source(descending_path, "x ~ rating").summary.notes
    assert isinstance(predictor_notes[0], UnknownLevelOrder)

    prepared = prepare_source(descending_path, "rating ~ x", levels={"rating": [4, 3, 2, 1]})
    assert prepared.design.family.levels == ["4", "3", "2", "1"]
    assert prepared.summary.notes == ()


def test_data_frame_is_read_with_index_and_not_modified():
    frame = pd.DataFrame(
        {
            0: [1.234, "n/a", "3,5", pd.NA],
            " dose ": pd.Categorical(["high", "low"] * 2, ["low", "mid", "high"], ordered=True),
        },
        pd.Index(list("dcba"), name="site"),
    )
    original_frame = frame.copy()
    table = open_source(frame, missing={"dose": "mid"})
    assert table.column_names == ["site", "0", "dose"]
    assert list(table.row_numbers) == [1, 2, 3, 4]
    assert get_values(table, "0") == [1.234, None, 3.5, None]
    dose = table.get_column("dose").values
    assert get_levels(dose) == ["low", "high"]
    assert dose.cat.ordered
    table.release_cells()
    pd.testing.assert_frame_equal(frame, original_frame)
