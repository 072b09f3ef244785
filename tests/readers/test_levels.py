"""Tests of the levels of a categorical column: their spellings and their order."""

import numpy as np
import pandas as pd
import pytest

from r2flow.readers.column_parsing import to_categorical
from r2flow.reporting.note_text import format_note
from r2flow.utils.errors import InputError
from tests.readers.helpers import get_levels, open_source, to_list, write_file


@pytest.fixture
def parse_cells(tmp_path):
    """A function that writes cells as the column g of a CSV file, and returns it parsed."""

    def parse_column(cells, **read_options):
        text = "y,g\n" + "".join(f"{index}.5,{cell}\n" for index, cell in enumerate(cells))
        return open_source(write_file(tmp_path, text), **read_options).get_column("g")

    return parse_column


def test_categorical_codes_keep_spelling_and_sort_by_value(parse_cells):
    actual = parse_cells(["10", "007", "1.10", "1.1", "7", "2", "2", "2.0"], categorical="g").values
    assert get_levels(actual) == ["1.1", "1.10", "2", "007", "7", "10"]
    assert not actual.cat.ordered


def test_missing_codes_match_levels_by_spelling_and_numbers_by_value(parse_cells):
    missing_codes = {"g": ["077", "-99"]}
    column = parse_cells(["077", "063", "77", "-99.0"], categorical="g", missing=missing_codes)
    assert to_list(column.values) == [None, "063", "77", None]
    column = parse_cells(["1.5", "063", "-99.000"], missing=missing_codes)
    assert to_list(column.values) == [1.5, 63, None]
    column = parse_cells(["1.5", "Refused"], missing={"g": ["refused"]})
    assert to_list(column.values) == [1.5, None]


def test_level_named_na_is_kept_with_levels_suggested_by_note(parse_cells):
    regions = ["EU", "NA", "APAC", "", "n/a"]
    default_column = parse_cells(regions)
    assert to_list(default_column.values) == ["EU", None, "APAC", None, None]
    assert "`levels: {g: [APAC, EU, NA]}`" in format_note(default_column.notes[0])
    declared_column = parse_cells(regions, levels={"g": ["APAC", "EU", "NA"]})
    assert to_list(declared_column.values) == ["EU", "NA", "APAC", None, None]
    assert declared_column.notes == []


def test_declared_levels_set_order(parse_cells):
    actual = parse_cells(["good", "Poor", "good"], levels={"g": ["poor", "fair", "good"]}).values
    assert to_list(actual) == ["good", "poor", "good"]
    assert get_levels(actual) == ["poor", "fair", "good"]
    assert actual.cat.ordered
    assert to_list(parse_cells(["1.0", "2.0"], levels={"g": [2, 1]}).values) == ["1", "2"]


def test_incomplete_or_duplicate_declared_levels_are_rejected(parse_cells):
    with pytest.raises(InputError, match=r"row 3: 'fiar' is not among its `levels`.*'fair'"):
        parse_cells(["poor", "fiar"], levels={"g": ["poor", "fair"]})
    with pytest.raises(InputError, match="lists 'a' twice"):
        parse_cells(["a", "b"], levels={"g": ["a", "b", "a"]})


@pytest.mark.parametrize(
    ("level", "variant", "other_level"),
    [
        ("Male", "male", "Female"),
        ("New York", "newyork", "Oslo"),
        ("McDonald", "Mcdonald", "King"),
        ("No", "no", "maybe"),
        ("M", "m", "F"),
        ("A b", "Ab", "c"),
        ("poor", "ｐｏｏｒ.", "good"),
    ],
)
def test_spelling_variant_is_merged_into_most_frequent(parse_cells, level, variant, other_level):
    column = parse_cells([variant, level, level, other_level])
    assert to_list(column.values) == [level, level, level, other_level]
    assert (variant, level) in column.notes[0].spellings


@pytest.mark.parametrize(
    "spellings", [["AA", "Aa", "aa"], ["AABB", "aabb"], ["A/A", "A/a"], ["A", "a"], ["mM", "mm"]]
)
def test_significant_case_difference_is_rejected_unless_categorical(parse_cells, spellings):
    with pytest.raises(InputError, match="only in case") as error:
        parse_cells(spellings)
    assert all(f"'{spelling}'" in str(error.value) for spelling in spellings)
    assert to_list(parse_cells(spellings, categorical="g").values) == spellings


def test_to_categorical_converts_numbers_to_levels():
    codes = pd.Series([10, 2, np.nan, 2.5, np.float32(0.1)], name="c", dtype=float)
    actual = to_categorical(codes)
    assert get_levels(actual) == ["0.1", "2", "2.5", "10"]
    assert to_list(actual) == ["10", "2", None, "2.5", "0.1"]
    level_order = ["10", "2.50", "2", "0.1"]
    assert to_list(to_categorical(codes, level_order).cat.codes) == [0, 2, -1, 1, 3]
    with pytest.raises(InputError, match=r"Column 'c', row 3: '2\.5' is not among"):
        to_categorical(actual, ["2", "10"])
