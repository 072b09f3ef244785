"""A table of 30 rows that the tests write in many dialects and formats, and then read back."""

import pandas as pd

from tests.readers.helpers import get_levels, read_included_columns
from tests.support import simulate_frame

# x3 needs thousands separators, and one header and two cities are not ASCII.
REFERENCE_FRAME = (
    simulate_frame(30, 3)
    .assign(x3=lambda frame: 1500 + 900 * frame["x3"], city=["Köln", "São Paulo", "Oslo"] * 10)
    .round(2)
    .rename(columns={"x2": "größe"})
)
MODIFIED_ROW_INDEX = 4  # row 6 of the file


def format_csv(frame=REFERENCE_FRAME, **csv_options):
    """Return `frame` as delimited text without its index. `csv_options` go to `to_csv`."""
    return frame.to_csv(index=False, **csv_options)


HEADER_LINE, *DATA_LINES = format_csv().splitlines(keepends=True)
DATA_TEXT = "".join(DATA_LINES)


def format_csv_with_cell(column_name, value):
    """Return the reference table as CSV, with `value` in one cell of the column `column_name`."""
    frame = REFERENCE_FRAME.astype(str)
    frame.loc[MODIFIED_ROW_INDEX, column_name] = value
    return format_csv(frame)


def assert_equals_reference(source):
    """Assert that the columns of `source` that `.` includes equal the reference table."""
    actual = read_included_columns(source)
    assert get_levels(actual["city"]) == ["Köln", "Oslo", "São Paulo"]
    pd.testing.assert_frame_equal(
        actual.astype({"city": str}).reset_index(drop=True), REFERENCE_FRAME
    )
