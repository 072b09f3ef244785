"""Tests of delimited text: its dialects, and the rows around the table."""

import csv
import re
import unicodedata

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from r2flow.reporting.note_text import format_note
from r2flow.utils.errors import InputError
from tests.readers.helpers import get_levels, get_values, open_source, to_list, write_file
from tests.readers.reference_table import (
    DATA_LINES,
    DATA_TEXT,
    HEADER_LINE,
    REFERENCE_FRAME,
    assert_equals_reference,
    format_csv,
)


def add_thousands_separators(thousands_separator, decimal_mark):
    """Return the reference table with x3 as text that uses the two given characters."""
    translation = str.maketrans({",": thousands_separator, ".": decimal_mark})
    x3_text = REFERENCE_FRAME["x3"].map(lambda value: f"{value:,.2f}".translate(translation))
    return REFERENCE_FRAME.assign(x3=x3_text)


def format_csv_with_columns(**columns):
    """Return the reference table as CSV, with `columns` added or replaced."""
    return format_csv(REFERENCE_FRAME.assign(**columns))


def format_summary_line(label, statistics):
    """Return a line with `label` in the first column, followed by the three `statistics`."""
    return f"{label}," + "".join(f"{statistic:.2f}," for statistic in statistics) + "\n"


CSV_TEXT = format_csv()
X3_TEXT = REFERENCE_FRAME["x3"].astype(str)
SUMMARIZED_COLUMNS = REFERENCE_FRAME.iloc[:, 1:4]
QUALTRICS_METADATA_LINE = ",".join(['"{""ImportId"":""Q""}"'] * 5) + "\n"
QUESTION_LINE = "1. How old are you?,Your size (1-5),Income,Score,Where?\n"
LONG_TITLE_LINE = "A title of very many more words than there are columns\n"

# File contents that must all be read as the reference table.
CONTENTS_BY_VARIANT = {
    "semicolons": format_csv(sep=";"),
    "tabs": format_csv(sep="\t"),
    "vertical bars": format_csv(sep="|"),
    "spaces": format_csv(sep=" ").replace("\n", "  \n   "),
    "decimal commas": format_csv(sep=";", decimal=","),
    "quoted decimal commas": format_csv(decimal=","),
    "spaces and decimal commas": format_csv(sep=" ", decimal=","),
    "thousands commas": format_csv(add_thousands_separators(",", ".")),
    "thousands points": format_csv(add_thousands_separators(".", ","), sep=";", decimal=","),
    "thousands spaces": format_csv(add_thousands_separators("\u00a0", ","), sep=";", decimal=","),
    "currency": format_csv_with_columns(x3="$" + X3_TEXT),
    "units in cells": format_csv_with_columns(x3=X3_TEXT + " kg/m²"),
    "Unicode minus": CSV_TEXT.replace("-", "−"),
    "byte-order mark": CSV_TEXT.encode("utf-8-sig"),
    "cp1252 and CRLF": format_csv(lineterminator="\r\n").encode("cp1252"),
    "utf-16": format_csv(sep="\t", lineterminator="\r\n").encode("utf-16"),
    "CR line endings": format_csv(lineterminator="\r"),
    "decomposed accents": unicodedata.normalize("NFD", CSV_TEXT),
    "blank rows": "\n" + HEADER_LINE + "\n,,,,\n" + DATA_TEXT + "  \n\n",
    "title": "Survey of 2024, second wave\n\n" + CSV_TEXT,
    "padded title": "Survey,,,,\nYear,2024,,,\n,,,,\n" + CSV_TEXT,
    "title with space separator": LONG_TITLE_LINE + format_csv(sep=" "),
    "sep line": "sep=;\n" + format_csv(sep=";"),
    "footnote": CSV_TEXT + "\nSource: our own survey\n",
    "padding": CSV_TEXT.replace(",", " , "),
    "trailing separator": CSV_TEXT.replace("\n", ",\n"),
    "all quoted": format_csv(quoting=csv.QUOTE_ALL),
    "repeated header": "".join([HEADER_LINE, *DATA_LINES[:9], HEADER_LINE, *DATA_LINES[9:]]),
    "R's row names": REFERENCE_FRAME.set_axis(range(1, 31)).to_csv(),
    "R's write.table": REFERENCE_FRAME.set_axis(range(1, 31)).to_csv(sep=" ", index_label=False),
    "filtered row names": REFERENCE_FRAME.set_axis(range(5, 95, 3)).to_csv(),
    "identifier": format_csv_with_columns(person=[f"P{index}" for index in range(30)]),
    "numeric identifier": format_csv_with_columns(subject_id=range(1001, 1061, 2)),
    "empty column": format_csv_with_columns(comment=""),
    "dates": format_csv_with_columns(day=pd.date_range("2024", periods=30)),
    "code fence": f"```csv\n{CSV_TEXT}```\n",
    "units row": HEADER_LINE + "kg,cm,g,s,-\n" + DATA_TEXT,
    "dashes row": HEADER_LINE + "-,-,---,-,\n" + DATA_TEXT,
    "questions": HEADER_LINE + QUESTION_LINE + DATA_TEXT,
    "qualtrics": HEADER_LINE + "a,b,c,1,Oslo\n" + QUALTRICS_METADATA_LINE + DATA_TEXT,
    "totals": CSV_TEXT + format_summary_line("Total", SUMMARIZED_COLUMNS.sum()),
    "means": CSV_TEXT + format_summary_line("Mean", SUMMARIZED_COLUMNS.mean()),
    "negatives in parentheses": re.sub(r"-([\d.]+)", r"(\1)", CSV_TEXT),
    "trailing minus": re.sub(r"-([\d.]+)", r"\1-", CSV_TEXT),
    "case and full stop": CSV_TEXT.replace("Oslo", "OSLO", 1).replace("São Paulo", "sãoPaulo.", 1),
    "multiline cells": format_csv_with_columns(
        note=[f"a, b, c\n{index}, 2, x\n\n" for index in range(30)]
    ),
    "inch marks": format_csv_with_columns(part=[f"pipe {index}in" for index in range(30)]).replace(
        "in\n", '"\n'
    ),
}


@pytest.mark.parametrize("variant", CONTENTS_BY_VARIANT)
def test_text_variant_equals_reference_table(tmp_path, variant):
    assert_equals_reference(write_file(tmp_path, CONTENTS_BY_VARIANT[variant]))


@pytest.mark.parametrize(
    ("variant", "expected_text"),
    [
        ("units row", "Row 2 of table.csv is left out as labels or units"),
        ("qualtrics", "Rows 2 to 3 of table.csv are left out as labels"),
        ("totals", "Row 32 of table.csv ('Total') sums up"),
        ("footnote", "Row 33 of table.csv is left out as footnotes: 'Source"),
    ],
)
def test_skipped_rows_produce_note(tmp_path, variant, expected_text):
    (note,) = open_source(write_file(tmp_path, CONTENTS_BY_VARIANT[variant])).notes
    assert expected_text in format_note(note)


@pytest.mark.parametrize("separator", [",", ";", "\t"])
@pytest.mark.parametrize("footnote", ["", "Source: own survey\n"])
def test_separator_detection_ignores_spaces_in_titles(tmp_path, separator, footnote):
    # Splitting at spaces gives three cells in the titles and in every data row.
    names = [f"Person A{index} Smith" for index in range(30)]
    frame = REFERENCE_FRAME[["x1", "y"]].assign(name=names)
    text = "My survey results\nWave two 2024\n" + format_csv(frame, sep=separator) + footnote
    table = open_source(write_file(tmp_path, text))
    assert get_values(table, "y") == to_list(REFERENCE_FRAME["y"])


def test_question_row_above_text_columns_is_skipped(tmp_path):
    text = "Q1,Q2\nDo you smoke?,Your sex\n" + "yes,male\nno,female\n" * 5
    table = open_source(write_file(tmp_path, text))
    assert get_levels(table.get_column("Q1").values) == ["no", "yes"]


def test_first_row_with_missing_values_is_not_label_row(tmp_path):
    path = write_file(tmp_path, HEADER_LINE + "refused,NA,refused,,Bergen\n" + DATA_TEXT)
    assert open_source(path).row_numbers[0] == 2
    path = write_file(tmp_path, HEADER_LINE + "refused,,refused,,Bergen\n" + DATA_TEXT)
    assert open_source(path, missing={"x1": "refused"}).row_numbers[0] == 2


@pytest.mark.parametrize("text", ["x\n1,5\n2,25\nNA\n", "x\n1.5 kg\n2.25 kg\nNA\n"])
def test_single_column_is_not_split(tmp_path, text):
    assert get_values(open_source(write_file(tmp_path, text)), "x") == [1.5, 2.25, None]


@pytest.mark.parametrize("separator", [",", "\t", ";"])
@pytest.mark.parametrize("column_index", [0, 2, 5])
@pytest.mark.parametrize(("opening_index", "closing_index"), [(4, 5), (4, 20), (0, 29)])
def test_quotes_that_enclose_rows_are_rejected(
    tmp_path, separator, column_index, opening_index, closing_index
):
    # "@" is a placeholder for the quote, which `to_csv` would escape.
    remarks = pd.Series("ok", REFERENCE_FRAME.index)
    remarks[[opening_index, closing_index]] = ["@rushed", "pipe 3@"]
    frame = REFERENCE_FRAME.copy()
    frame.insert(column_index, "remark", remarks)
    path = write_file(tmp_path, format_csv(frame, sep=separator).replace("@", '"'))
    expected_message = f"Row {opening_index + 2} .* quote .* line {closing_index + 2}"
    with pytest.raises(InputError, match=expected_message):
        open_source(path)


@given(
    values=st.lists(
        st.floats(-1e9, 1e9).map(lambda value: round(value, 2)), min_size=4, max_size=12
    ),
    dialect=st.sampled_from([(",", "."), (";", ","), (";", "."), ("\t", ","), (" ", ".")]),
    line_ending=st.sampled_from(["\n", "\r\n"]),
)
def test_numbers_round_trip_in_each_dialect(tmp_path_factory, values, dialect, line_ending):
    separator, decimal_mark = dialect
    frame = pd.DataFrame({"x": 0.5, "y": [*values, 0.25, 1.5, 2.75]})
    text = format_csv(frame, sep=separator, decimal=decimal_mark, lineterminator=line_ending)
    table = open_source(write_file(tmp_path_factory.mktemp("dialect"), text))
    np.testing.assert_array_equal(table.get_column("y").values, frame["y"])
