"""Removal of rows of totals or means from the end of a table."""

import re

import numpy as np
import pandas as pd

from r2flow.readers.cells import raise_cell_error
from r2flow.readers.numbers import convert_to_floats, split_number_parts
from r2flow.readers.raw_table import RawTable
from r2flow.records.notes.reading import SkippedSummaryRow

SUMMARY_LABEL_REGEX = re.compile(r"(?i)\s*(grand )?(totals?|sum|summe|gesamt|mean|average)\s*:?\s*")
# Labels are searched for in this many of the last rows, and in this many of the first columns.
LABEL_SEARCH_ROW_COUNT = 3
LABEL_SEARCH_COLUMN_COUNT = 3
# A file's totals and means are rounded. The absolute tolerance allows a mean with two decimals.
RELATIVE_TOLERANCE = 1e-3
MEAN_ABSOLUTE_TOLERANCE = 0.005


def drop_summary_rows(raw_table: RawTable) -> None:
    """Drop the last rows of `raw_table` that have a label such as "Total", and add notes, in place.

    Raise `InputError` unless most numbers in such a row equal the sums or the means of the rows
    above it.
    """
    label_cells = _find_label_cells(raw_table)
    if not label_cells:
        return
    summary_row_numbers = [label_cell.index[0] for label_cell in label_cells]
    data_row_numbers = raw_table.row_numbers[raw_table.row_numbers < min(summary_row_numbers)]
    numbers = pd.concat([_coerce_to_numbers(column.cells) for column in raw_table.columns], axis=1)
    sums = numbers.loc[data_row_numbers].sum()
    means = numbers.loc[data_row_numbers].mean()
    for row_number, label_cell in zip(summary_row_numbers, label_cells, strict=True):
        row = numbers.loc[row_number]
        is_sum = np.isclose(row, sums, rtol=RELATIVE_TOLERANCE)
        is_mean = np.isclose(row, means, rtol=RELATIVE_TOLERANCE, atol=MEAN_ABSOLUTE_TOLERANCE)
        if (is_sum | is_mean).sum() <= row.count() / 2:
            raise_cell_error(
                label_cell, "starts a summary row, not an observation. Delete that row."
            )
        label = label_cell.iloc[0].strip()
        raw_table.notes.append(
            SkippedSummaryRow(source_name=raw_table.name, row=int(row_number), label=label)
        )
    for raw_column in raw_table.columns:
        raw_column.cells = raw_column.cells.drop(summary_row_numbers)


def _find_label_cells(raw_table: RawTable) -> list[pd.Series]:
    """Return each cell of `raw_table` that labels a summary row, as a series of length 1.

    A stored category, or a label that occurs more than once in its column, is a level instead.
    """
    label_cells = []
    for raw_column in raw_table.columns[:LABEL_SEARCH_COLUMN_COUNT]:
        cells = raw_column.cells
        if isinstance(cells.dtype, pd.CategoricalDtype):
            continue
        for row_number, cell in cells.tail(LABEL_SEARCH_ROW_COUNT).items():
            is_label = isinstance(cell, str) and SUMMARY_LABEL_REGEX.fullmatch(cell)
            if is_label and cells.isin([cell]).sum() == 1:
                label_cells.append(cells[[row_number]])
    return label_cells


def _coerce_to_numbers(cells: pd.Series) -> pd.Series:
    """Return `cells` as floats, with NaN for each cell that is not a finite number."""
    digits = split_number_parts(cells.astype("str").dropna()).digits.dropna()
    numbers = convert_to_floats(digits, default_mark=".")
    return numbers.replace([np.inf, -np.inf], np.nan).reindex(cells.index)
