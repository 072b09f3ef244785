"""Functions that the tests of the readers share."""

import pandas as pd

from r2flow.config.schema import ReadOptions
from r2flow.readers.column_roles import find_exclusion_note
from r2flow.readers.table import open_table
from r2flow.reporting.note_text import format_note


def write_file(directory, content, file_name="table.csv"):
    """Write the text or bytes `content` to `file_name` in `directory`, and return the path."""
    path = directory / file_name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def open_source(source, **read_options):
    """Return the `Table` of the path or data frame `source`, read with `read_options`."""
    return open_table([source], ReadOptions(**read_options))


def render_exclusion_notes(source, **read_options):
    """Return the text of the note on each column of `source` that `.` excludes, by column name."""
    table = open_source(source, **read_options)
    row_mask = pd.Series(True, table.row_numbers)
    return {
        name: format_note(note)
        for name in table.column_names
        if (note := find_exclusion_note(table, name, row_mask))
    }


def read_included_columns(source):
    """Return a data frame of the parsed columns of `source` that `.` includes."""
    table = open_source(source)
    excluded_names = set(render_exclusion_notes(source))
    included_names = [name for name in table.column_names if name not in excluded_names]
    return pd.DataFrame({name: table.get_column(name).values for name in included_names})


def to_list(values):
    """Return `values` as a list in which a missing value is None, so that lists compare equal."""
    return [None if pd.isna(value) else value for value in values]


def get_values(table, name):
    """Return the parsed column `name` of `table` as a list, with None for a missing value."""
    return to_list(table.get_column(name).values)


def get_levels(values):
    """Return the levels of the categorical `values` as a list."""
    return values.cat.categories.tolist()
