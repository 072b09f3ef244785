"""A study's result tables, as CSV or Parquet files."""

from collections.abc import Mapping

import pandas as pd

from r2flow.storage import paths
from r2flow.utils.files import FileContents, read_csv, serialize_csv


def serialize_tables(study_name: str, tables: Mapping[str, pd.DataFrame]) -> FileContents:
    """Yield the path and the content of each of `tables`, which are keyed by name."""
    for name, table in tables.items():
        path = paths.get_table_path(study_name, name)
        yield path, serialize_csv(table) if path.suffix == ".csv" else table.to_parquet()


def load_table(study_name: str, name: str) -> pd.DataFrame:
    """Load the study's table called `name`."""
    path = paths.get_table_path(study_name, name)
    return read_csv(path) if path.suffix == ".csv" else pd.read_parquet(path)
