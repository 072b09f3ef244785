"""Tests of which columns `.` excludes, including columns that cannot be parsed."""

from datetime import time

import pandas as pd
import pytest

from r2flow.readers.column_roles import find_exclusion_note, is_row_identifier
from r2flow.records.notes.columns import ExclusionReason
from r2flow.reporting.note_text import format_note
from r2flow.utils.errors import InputError
from tests.readers.helpers import open_source, render_exclusion_notes, write_file

ROW_INDICES = range(40)
# The cells, and a fragment of the expected note, by column name.
EXCLUDED_COLUMNS = {
    "blank": ([""] * 40, "is empty"),
    "sparse": (["late", "3", "Aa", "AA", "4", "5"] + [""] * 34, "more than half empty"),
    "region": (["NA", "NA", "NA", "EU"] * 10, "`levels: {region: [EU, NA]}`"),
    "visit": (pd.date_range("2024", periods=40, tz="UTC"), "dates or times"),
    "wave": (["3/1/24", "4/1/24", "3/1/24", "unknown"] * 10, "dates or times"),
    "sent": (["Mon, 4 Jan 2027 10:00", "5 March 2020"] * 20, "dates or times"),
    "visit_date": ([45301, 45400] * 20, "dates or times"),
    "clock": ([time(9, 30), time(10)] * 20, "dates or times"),
    "lasted": (pd.to_timedelta([1, 50] * 20, unit="h"), "dates or times"),
    "car": ([f"model {index % 25}" for index in ROW_INDICES], "names or free text"),
    "surname": ([f"Li{index % 25}" for index in ROW_INDICES], "names or free text"),
    "why": (["fine"] * 25 + [f"it took {count} tries" for count in range(15)], "free text"),
    "comments": (["ok", "3", "12", "see me", "5"] * 8, "free text"),
    "sample": (
        [f"A{index}" if index < 4 else str(index) for index in ROW_INDICES],
        "identifies rows",
    ),
    "key": ([f"P{index}" for index in ROW_INDICES], "identifies rows"),
    "count": (list(reversed(ROW_INDICES)), "identifies rows"),
    "tags": ([[index, 1] for index in ROW_INDICES], "lists or records"),
    "record": ([{"a": index} for index in ROW_INDICES], "lists or records"),
}
PREDICTOR_COLUMNS = {
    "half": [1.5, None] * 20,
    "site": [f"s{index % 30}" for index in ROW_INDICES],
    "town": [f"North {index % 12}" for index in ROW_INDICES],
    "day": [1, 2] * 20,
    "sales_to_date": [45301, 45400] * 20,
    "patient_id": [index // 4 for index in ROW_INDICES],
    "income": [1000 + 7 * index for index in ROW_INDICES],
}


@pytest.mark.parametrize("name", EXCLUDED_COLUMNS)
def test_non_predictor_is_excluded_with_reason(name):
    cells, expected_reason = EXCLUDED_COLUMNS[name]
    note_text = render_exclusion_notes(pd.DataFrame({name: cells}))[name]
    assert note_text.startswith(f"'{name}' ")
    assert expected_reason in note_text


def test_predictors_are_not_excluded():
    assert render_exclusion_notes(pd.DataFrame(PREDICTOR_COLUMNS)) == {}


def test_name_column_is_excluded_even_if_declared_categorical(shared):
    notes = render_exclusion_notes(shared / "faults/name_column/data.csv", categorical="name")
    assert list(notes) == ["name"]


def test_external_tables_of_predictors_have_no_exclusions(shared):
    assert render_exclusion_notes(shared / "faults/full_size_not_selected/data.csv") == {}
    assert render_exclusion_notes(shared / "tables/ames_train.csv") == {}


@pytest.mark.parametrize(
    "invalid_cells", [["about 3"], ["lost", "broken"], [f"<{bound}" for bound in range(15)]]
)
def test_numeric_column_with_invalid_cells_raises_instead_of_exclusion(invalid_cells):
    frame = pd.DataFrame({"x": [f"{index}.5" for index in ROW_INDICES] + invalid_cells})
    assert render_exclusion_notes(frame) == {}
    with pytest.raises(InputError, match=r"row 41: .* is not a number"):
        open_source(frame).get_column("x")


def test_exclusion_depends_on_row_mask():
    identifiers = [f"P{index % 20}" for index in ROW_INDICES]
    table = open_source(pd.DataFrame({"x": [1.5] * 10 + [None] * 30, "p": identifiers}))
    is_first_half = pd.Series(table.row_numbers <= 20, table.row_numbers)
    assert find_exclusion_note(table, "x", is_first_half) is None
    assert "'x' is empty" in format_note(find_exclusion_note(table, "x", ~is_first_half))
    assert find_exclusion_note(table, "p", is_first_half).reason is ExclusionReason.IDENTIFIER


def test_is_row_identifier_ignores_note_wording_in_column_name():
    name = "date that identifies rows"
    table = open_source(pd.DataFrame({name: pd.date_range("2024", periods=40), "y": ROW_INDICES}))
    assert not is_row_identifier(table, name)


def test_empty_columns_with_blank_or_duplicate_headers_are_excluded(tmp_path):
    path = write_file(tmp_path, "x,,,a,a,y\n1.5,,,,,2\n2.5,,,,,7\n")
    assert list(render_exclusion_notes(path)) == ["(column 2)", "(column 3)", "a"]
