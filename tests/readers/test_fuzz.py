"""A fuzz test of the reader of delimited text.

Any text must produce columns or an `InputError`, and a column must be unchanged when it is parsed
again as new rows.
"""

import random

import pandas as pd

from r2flow.readers.column_roles import find_exclusion_note
from r2flow.utils.errors import InputError
from tests.readers.helpers import open_source, write_file

FILE_COUNT = 150
MIN_PARSED_COLUMN_COUNT = 100  # guards against a run in which nearly every input is rejected
SEPARATORS = ",;\t| "
# The cells of one column are drawn from one of these pools.
CELL_POOLS = [
    ["1", "2", "3.5", "-4", "1e3", "007", "", "NA", "inf"],
    ["1,5", "2", "1.234", "1.234,5", "-", "none"],
    ["a", "B", "Male", "male", "NA", "+", "-", "é", "yes"],
    ["5 kg", "7 kg", "1.5 kg", "n/a"],
    ["2024-01-02", "3/1/24", "10:30"],
]
# Strings that replace a cell or are appended to it.
MUTATIONS = [
    *"\"'\0\n\r\t ,;|.%$()٣²\ufeff",
    "",
    "Total",
    "(1)",
    "2-",
    "1e999",
    "(1,2,3)",
    '"a\nb"',
    "x0",
]
READ_OPTION_CHOICES = [
    {},
    {},
    {"categorical": ["x0", "x1"]},
    {"missing": {"x0": ["2", "a", "nan"]}, "decimal": ","},
    {"levels": {"x1": ["1", "2", "a", "NA"]}},
]


def generate_text(rng):
    """Return a table from `rng` with up to three columns, eight rows and three mutated cells."""
    cell_pools = rng.choices(CELL_POOLS, k=rng.randint(1, 3))
    values_by_column = [rng.sample(pool, rng.randint(1, 3)) for pool in cell_pools]
    rows = [[f"x{index}" for index in range(len(values_by_column))]]
    rows += [[rng.choice(values) for values in values_by_column] for _ in range(rng.randint(0, 8))]
    for _ in range(rng.randint(0, 3)):
        row = rng.choice(rows)
        column_index = rng.randrange(len(row))
        row[column_index] = rng.choice(["", row[column_index]]) + rng.choice(MUTATIONS)
    separator = rng.choice(SEPARATORS)
    return "\n".join(separator.join(row) for row in rows)


def check_file(path, read_options):
    """Assert the invariants for `path` with `read_options`, and return the parsed column count."""
    try:
        table = open_source(path, **read_options)
    except InputError as error:
        # Any other cause is an unexpected exception that was wrapped as a corrupt file.
        assert error.__cause__ is None or isinstance(error.__cause__, UnicodeError)
        return 0
    parsed_column_count = 0
    for name in table.column_names:
        find_exclusion_note(table, name, pd.Series(True, table.row_numbers))  # must not raise
        try:
            column = table.get_column(name)
        except InputError:
            continue
        actual = table.get_column_with_format(name, column.format)
        pd.testing.assert_series_equal(actual, column.values)
        parsed_column_count += 1
    return parsed_column_count


def test_random_text_is_parsed_consistently_or_rejected(tmp_path):
    rng = random.Random(1)
    parsed_column_count = 0
    for _ in range(FILE_COUNT):
        path = write_file(tmp_path, generate_text(rng))
        parsed_column_count += check_file(path, rng.choice(READ_OPTION_CHOICES))
    assert parsed_column_count > MIN_PARSED_COLUMN_COUNT
