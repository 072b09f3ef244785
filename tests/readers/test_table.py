"""Tests of `open_table` and `Table`: file formats, missing values, and errors in the input."""

import numpy as np
import pandas as pd
import pyreadstat
import pytest

from r2flow.config.schema import ReadOptions
from r2flow.readers.table import open_table
from r2flow.utils import limits
from r2flow.utils.errors import InputError
from tests.readers.helpers import (
    get_levels,
    get_values,
    open_source,
    read_included_columns,
    to_list,
    write_file,
)
from tests.readers.reference_table import (
    DATA_LINES,
    DATA_TEXT,
    HEADER_LINE,
    MODIFIED_ROW_INDEX,
    REFERENCE_FRAME,
    assert_equals_reference,
    format_csv,
    format_csv_with_cell,
)

IS_MODIFIED_ROW = REFERENCE_FRAME.index == MODIFIED_ROW_INDEX
FIRST_TWO_LINES = HEADER_LINE + DATA_LINES[0]
AMBIGUOUS_COMMA_TEXT = "x;y\n1,234;1\n2,345;4\n3,111;3\n4,000;9\n"
AMBIGUOUS_POINT_TEXT = "x;y\n1.234;1\n2.345;4\n3.111;3\n4.000;9\n"
MIXED_UNIT_CELLS = (REFERENCE_FRAME["x3"].astype(str) + " kg").mask(IS_MODIFIED_ROW, "5 g")

INVALID_TEXT_BY_MESSAGE = {
    "Column 'x1', row 6: 'about 3' is not a number": format_csv_with_cell("x1", "about 3"),
    "Column 'y', row 6: '<0.1' is not a number": format_csv_with_cell("y", "<0.1"),
    "Column 'x1', row 6: '1,5' has another decimal mark": format_csv_with_cell("x1", "1,5"),
    "Column 'x1', row 6: '5%' has another unit": format_csv_with_cell("x1", "5%"),
    "row 3: 'Aa' differs from 'AA'": format_csv(
        REFERENCE_FRAME.assign(gene=["AA", "Aa", "AA"] * 10)
    ),
    "row 2: '<0.1' is not a number": HEADER_LINE + "<0.1,<0.1,,,Bergen\n" + DATA_TEXT,
    "Column 'day', row 2: '2024-01-01' is a date": format_csv(
        REFERENCE_FRAME.assign(day=pd.date_range("2024", periods=30))
    ),
    "Column 'day', row 2: '3/1/24' is a date": format_csv(
        REFERENCE_FRAME.assign(day=["3/1/24", "4/1/24"] * 15)
    ),
    "'1,234' could hold decimals or thousands": AMBIGUOUS_COMMA_TEXT,
    "'1.234' could hold decimals or thousands": AMBIGUOUS_POINT_TEXT,
    "Row 3 of table.csv has 4 cells": FIRST_TWO_LINES + "1,2,3,Oslo\n" + DATA_TEXT,
    "Row 3 of table.csv has 6 cells": FIRST_TWO_LINES + "1,2,3,4,5,Oslo\n" + DATA_TEXT,
    "opens a quote": format_csv().replace("Oslo", '"Oslo', 1),
    "row 32: 'Total' starts a summary row": format_csv() + "Total,1,2,3,\n",
    "Row 3 of table.csv opens a quote that is never": FIRST_TWO_LINES + '"' + DATA_TEXT,
    # The quoted cell exceeds the field size limit of the csv module.
    "Row 2 of table.csv opens a quote that is never": HEADER_LINE + '"' + DATA_TEXT * 200,
    "row 6: '5 g' has another unit": format_csv(REFERENCE_FRAME.assign(x3=MIXED_UNIT_CELLS)),
    "is empty": "",
    "has a header but no rows": HEADER_LINE,
    "has no header": "1,2\n3,4\n5,7\n",
    "has 2 columns named 'x1'": format_csv().replace("x3", "x1"),
    "has no column 'y'. Did you mean 'yy'": format_csv(REFERENCE_FRAME.rename(columns={"y": "yy"})),
}


def test_typed_sources_equal_reference_table(tmp_path):
    with pd.ExcelWriter(tmp_path / "t.XLSX", engine="openpyxl") as writer:
        pd.DataFrame({"Read me": []}).to_excel(writer, sheet_name="notes", index=False)
        REFERENCE_FRAME.to_excel(writer, sheet_name="data", index=False, startrow=3, startcol=1)
        writer.sheets["data"]["A1"] = "A title"
    REFERENCE_FRAME.to_parquet(tmp_path / "t.parquet")
    categorical_frame = REFERENCE_FRAME.astype({"city": "category"})
    categorical_frame.to_stata(tmp_path / "t.dta", write_index=False, version=118)
    pyreadstat.write_sav(REFERENCE_FRAME, tmp_path / "t.sav")
    pyreadstat.write_sav(REFERENCE_FRAME, tmp_path / "t.zsav", compress=True)
    for file_name in ("t.XLSX", "t.parquet", "t.dta", "t.sav", "t.zsav"):
        assert_equals_reference(tmp_path / file_name)
    assert_equals_reference(REFERENCE_FRAME)


def test_pollution_data_is_equal_in_stata_and_csv(shared):
    csv_columns = read_included_columns(shared / "tables/pollution.csv")
    stata_columns = read_included_columns(shared / "tables/pollution.dta")
    assert list(csv_columns) == list(stata_columns)
    np.testing.assert_allclose(csv_columns, stata_columns, rtol=1e-6)


def test_open_table_concatenates_columns_of_sources(tmp_path):
    path = write_file(tmp_path, format_csv(REFERENCE_FRAME[["x1", "y"]]))
    table = open_table([path, REFERENCE_FRAME[["x3"]]], ReadOptions())
    expected = dict(enumerate(REFERENCE_FRAME["x3"], start=2))
    assert table.get_column("X3").values.to_dict() == expected
    assert table.resolve_name("LOG", extra_names=["log"]) == "log"
    with pytest.raises(InputError, match="must have equal row counts"):
        open_table([path, REFERENCE_FRAME.head(3)], ReadOptions())


@pytest.mark.parametrize("token", ["", "NA", "n/a", "NaN", "null", ".", "-", "?", "#N/A", " "])
@pytest.mark.parametrize("column_name", ["x1", "city"])
def test_missing_token_is_parsed_as_missing(tmp_path, column_name, token):
    actual = read_included_columns(write_file(tmp_path, format_csv_with_cell(column_name, token)))
    assert actual.isna().sum().sum() == 1
    expected = REFERENCE_FRAME[column_name].mask(IS_MODIFIED_ROW)
    assert to_list(actual[column_name]) == to_list(expected)


def test_none_dash_and_ordinal_numerals_remain_levels(tmp_path):
    frame = REFERENCE_FRAME.assign(
        city=["none", "mild", "severe"] * 10, rh=["+", "-"] * 15, x1=["4th", "5th"] * 15
    )
    actual = read_included_columns(write_file(tmp_path, format_csv(frame)))
    for name in ("city", "rh", "x1"):
        assert to_list(actual[name]) == to_list(frame[name])


@pytest.mark.parametrize("expected_message", INVALID_TEXT_BY_MESSAGE)
def test_invalid_file_raises_error_with_cause(tmp_path, expected_message):
    path = write_file(tmp_path, INVALID_TEXT_BY_MESSAGE[expected_message])
    with pytest.raises(InputError) as error:
        table = open_source(path)
        for name in (*table.column_names, "y"):
            table.get_column(name)
    assert expected_message in str(error.value)


def test_read_options_resolve_ambiguous_cells(tmp_path):
    path = write_file(tmp_path, AMBIGUOUS_COMMA_TEXT)
    assert open_source(path, decimal=",").get_column("x").values[2] == 1.234
    assert open_source(path, decimal=".").get_column("x").values[2] == 1234

    path = write_file(tmp_path, format_csv_with_cell("x1", "refused"))
    assert open_source(path, missing={"x1": ["refused"]}).get_column("x1").values.count() == 29

    path = write_file(tmp_path, format_csv_with_cell("city", "oslo"))
    assert "oslo" in get_levels(open_source(path, categorical=["city"]).get_column("city").values)


def test_invalid_cell_in_unused_column_is_ignored(tmp_path):
    path = write_file(tmp_path, format_csv_with_cell("x1", "about 3"))
    assert get_values(open_source(path), "x3") == to_list(REFERENCE_FRAME["x3"])


@pytest.mark.parametrize(
    "file_name", ["t.xlsx", "t.parquet", "t.dta", "t.sav", "t.sas7bdat", "t.xpt"]
)
def test_corrupt_file_raises_error_with_file_name(tmp_path, file_name):
    path = write_file(tmp_path, b"not what it says", file_name)
    with pytest.raises(InputError, match=f"{file_name} could not be read"):
        open_source(path)


def test_row_count_above_limit_is_rejected(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_ROWS", 29)
    with pytest.raises(InputError, match="has 30 rows; the limit is 29"):
        open_source(write_file(tmp_path, format_csv()))
