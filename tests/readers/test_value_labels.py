"""Tests of the value labels in Stata and SPSS files."""

import pandas as pd
import pyreadstat
import pytest

from r2flow.utils.errors import InputError
from tests.readers.helpers import get_levels, open_source, to_list

AGES = list(range(18, 80, 3))
WRITERS_BY_SUFFIX = {"dta": pyreadstat.write_dta, "sav": pyreadstat.write_sav}


@pytest.fixture(params=WRITERS_BY_SUFFIX)
def parse_labeled_column(request, tmp_path):
    """A function that writes values and their labels as the column x of a file, and parses it."""

    def parse_column(values, value_labels, **read_options):
        path = tmp_path / f"t.{request.param}"
        write_frame = WRITERS_BY_SUFFIX[request.param]
        write_frame(pd.DataFrame({"x": values}), path, variable_value_labels={"x": value_labels})
        return open_source(path, **read_options).get_column("x").values

    return parse_column


@pytest.mark.parametrize(
    ("values", "value_labels"),
    [
        ([*AGES, 80], {80: "80 or older"}),
        ([1, 2, 3, 4, 5, 6, 7], {1: "never", 4: "at times", 7: "always"}),
        ([0, 20, 30, 40], {0: "none"}),
        (AGES, {99: "refused"}),
    ],
)
def test_partially_labeled_column_is_numeric(parse_labeled_column, values, value_labels):
    assert to_list(parse_labeled_column(values, value_labels)) == values


@pytest.mark.parametrize(("code", "label"), [(99, "weiß nicht"), (-9, "filter"), (80, "Refused")])
def test_labeled_outlier_must_be_declared_missing(parse_labeled_column, code, label):
    with pytest.raises(InputError, match=rf"row 22: .*`missing: {{x: \[{code}\]}}`"):
        parse_labeled_column([*AGES, code], {code: label})
    for missing_entry in (code, label):
        actual = parse_labeled_column([*AGES, code], {code: label}, missing={"x": [missing_entry]})
        assert to_list(actual) == [*AGES, None]


def test_value_labels_name_levels_in_code_order(parse_labeled_column):
    value_labels = {1: "low", 2: "high", 3: "other", 10: "other", 99: "refused"}
    actual = parse_labeled_column([10, 2, 1, 3, 99], value_labels, missing={"x": ["refused"]})
    assert get_levels(actual) == ["low", "high", "other (3)", "other (10)"]
    assert to_list(actual) == ["other (10)", "high", "low", "other (3)", None]
    assert not actual.cat.ordered

    actual = parse_labeled_column([1, 2, 3, 4], {1: "a", 2: "b", 3: "c"})
    assert to_list(actual) == ["a", "b", "c", "4"]

    for declared_levels in (["high", "low"], [2, 1]):
        actual = parse_labeled_column([1, 2], value_labels, levels={"x": declared_levels})
        assert to_list(actual.cat.codes) == [1, 0]
