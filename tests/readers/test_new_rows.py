"""Tests that new rows are parsed like the training column, in any file format or dialect."""

import pandas as pd
import pyreadstat
import pytest
from openpyxl import Workbook

from r2flow.readers.column_parsing import ColumnFormat
from r2flow.utils.errors import InputError
from tests.readers.helpers import get_levels, open_source, to_list, write_file


@pytest.fixture
def write_text_column(tmp_path_factory):
    """A function that writes values as the column x of a new text file, and returns its path."""

    def write_column(values, separator="\t"):
        data_lines = [f"{index}{separator}{value}" for index, value in enumerate(values)]
        text = "\n".join([f"y{separator}x", *data_lines])
        return write_file(tmp_path_factory.mktemp("text"), text)

    return write_column


def build_frame(values):
    """Return a data frame with `values` as the column x."""
    return pd.DataFrame({"x": values})


def write_stata_column(path, values, value_labels):
    """Write `values` with `value_labels` as the column x of a Stata file, and return `path`."""
    pyreadstat.write_dta(build_frame(values), path, variable_value_labels={"x": value_labels})
    return path


def parse_new_column(training_source, new_source, **read_options):
    """Parse x of `new_source` with the format from `training_source`, after a JSON round trip."""
    training_column = open_source(training_source, **read_options).get_column("x")
    column_format = ColumnFormat.model_validate_json(training_column.format.model_dump_json())
    return open_source(new_source).get_column_with_format("x", column_format)


def parse_new_values(training_source, new_source, **read_options):
    """Return the result of `parse_new_column` as a list, with None for a missing value."""
    return to_list(parse_new_column(training_source, new_source, **read_options))


@pytest.mark.parametrize(
    ("training_cells", "new_cells", "expected"),
    [
        (["1,5", "2"], ["1,234", "1.234", "3.5", "3,5", "NA"], [1.234, 1234, 3.5, 3.5, None]),
        (["1.5", "2"], ["1,234", "1.234", "3.5", "3,5", ""], [1234, 1.234, 3.5, 3.5, None]),
        (["1,5", "2"], ["1.234", "3.5"], [1234, 3.5]),
        (["1", "2"], ["1.234", "3,5"], [1.234, 3.5]),
        (["5 kg", "7 kg"], ["10000 g", "3kg", "4"], [10, 3, 4]),
        (["$5", "$7"], ["$1,200.50", "(3)"], [1200.5, -3]),
        (["1.5", "2"], ["", ""], [None, None]),
    ],
)
def test_new_numbers_are_parsed_independently(
    write_text_column, training_cells, new_cells, expected
):
    training_path = write_text_column(training_cells)
    assert parse_new_values(training_path, write_text_column(new_cells)) == expected
    single_row_values = [
        parse_new_values(training_path, write_text_column([cell]))[0] for cell in new_cells
    ]
    assert single_row_values == expected


def test_stored_numbers_ignore_decimal_mark_but_not_missing_codes(write_text_column):
    training_path = write_text_column(["1,5", "2"])
    actual = parse_new_values(training_path, build_frame([1.234, -99]), missing={"x": "-99"})
    assert actual == [1.234, None]


@pytest.mark.parametrize(
    ("training_cells", "new_cell", "expected_message"),
    [
        (["5 kg", "7 kg"], "9 lb", "row 3: '9 lb' is in lb, but .* in kg"),
        (["$5", "$7"], "€9", "is in €, but .* in [$]"),
        (["5", "7"], "9%", "is in %, but .* without a unit"),
        (["5", "7"], "many", "row 3: 'many' is not a number"),
        (["5", "7"], "1,234", "could hold decimals or thousands"),
    ],
)
def test_invalid_new_number_is_rejected(
    write_text_column, training_cells, new_cell, expected_message
):
    with pytest.raises(InputError, match=expected_message):
        parse_new_column(write_text_column(training_cells), write_text_column(["1", new_cell]))


def test_training_decimal_mark_is_not_applied_to_other_dialect(write_text_column):
    training_path = write_text_column(["1.5", "2"], separator=",")
    new_path = write_text_column(["1,234"], separator=";")
    with pytest.raises(InputError, match="could hold decimals or thousands"):
        parse_new_column(training_path, new_path)


def test_percent_format_and_percent_sign_are_converted(write_text_column, tmp_path):
    workbook = Workbook()
    for row in (["y", "x"], [1, 0.1], [2, 0.25]):
        workbook.active.append(row)
    workbook.active["B2"].number_format = "0%"
    workbook.active["B3"].number_format = "0.0%"
    workbook_path = tmp_path / "t.xlsx"
    workbook.save(workbook_path)
    assert parse_new_values(workbook_path, write_text_column(["30%", "0.5"])) == [0.3, 0.5]
    assert parse_new_values(write_text_column(["30%", "5%"]), workbook_path) == [10, 25]
    assert parse_new_values(workbook_path, workbook_path) == [0.1, 0.25]
    assert parse_new_values(write_text_column(["1", "2"]), workbook_path) == [0.1, 0.25]


def test_unseen_levels_are_appended_to_training_levels(write_text_column):
    training_path = write_text_column(["Male", "Female"])
    actual = parse_new_column(training_path, write_text_column(["other", "MALE", "NA", "Female"]))
    assert to_list(actual) == ["other", "Male", None, "Female"]
    assert get_levels(actual) == ["Female", "Male", "other"]


def test_level_with_significant_case_difference_is_unseen(write_text_column):
    assert parse_new_values(write_text_column(["AA", "Ab"]), write_text_column(["aa"])) == ["aa"]


def test_missing_token_is_missing_unless_it_is_training_level(write_text_column):
    actual = parse_new_values(write_text_column(["a", "b"]), write_text_column(["", ""]))
    assert actual == [None, None]
    actual = parse_new_values(
        write_text_column(["EU", "NA"]),
        write_text_column(["NA", "n/a"]),
        levels={"x": ["EU", "NA"]},
    )
    assert actual == ["NA", None]
    assert parse_new_values(write_text_column(["+", "-"]), write_text_column(["-"])) == ["-"]


def test_boolean_text_matches_stored_booleans(write_text_column):
    actual = parse_new_values(build_frame([True, False]), write_text_column(["TRUE", "false"]))
    assert actual == ["True", "False"]


def test_numeric_codes_match_only_if_unambiguous(write_text_column):
    training_path = write_text_column(["007", "2", "01", "001", "1.1"])
    actual = parse_new_values(training_path, build_frame([7, 2.0, 1]), categorical="x")
    assert actual == ["007", "2", "1"]
    new_path = write_text_column(["7", "2.0", "01", "1.10"])
    assert parse_new_values(training_path, new_path, categorical="x") == ["007", "2", "01", "1.10"]


def test_new_rows_match_by_value_label_or_code(write_text_column, tmp_path):
    training_path = write_stata_column(
        tmp_path / "a.dta", [1, 2, 9], {1: "male", 2: "female", 9: "refused"}
    )
    new_path = write_text_column(["1", "female", "9", "refused", "3"])
    actual = parse_new_values(training_path, new_path, missing={"x": "refused"})
    assert actual == ["male", "female", None, None, "3"]

    recoded_path = write_stata_column(tmp_path / "b.dta", [1, 2], {1: "female", 2: "other"})
    assert parse_new_values(training_path, recoded_path) == ["female", "other"]
    unlabeled_path = write_text_column(["1", "2"])
    assert parse_new_values(unlabeled_path, recoded_path, categorical="x") == ["1", "2"]

    age_path = write_stata_column(tmp_path / "c.dta", [60, 70, 80], {80: "80 or older"})
    assert parse_new_values(age_path, write_text_column(["80 or older", "65"])) == [80, 65]
