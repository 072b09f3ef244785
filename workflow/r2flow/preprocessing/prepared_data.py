"""The result of preparing one model's data."""

from dataclasses import dataclass

import pandas as pd

from r2flow.encoding.encoder import Encoder
from r2flow.imputation.multiple_imputation import IncompleteTable
from r2flow.model.design import Design
from r2flow.records.data_summary import DataSummary


@dataclass(frozen=True)
class PreparedData:
    """A design, with what later stages need to know about its table.

    Attributes
    ----------
    design
        The encoded training rows.
    encoder
        The fitted mapping from the table's columns to the design, for new rows.
    summary
        The counts and notes that the checks and the report use.
    sample
        The table's stored columns in a sample of the rows, over which marginal effects are
        averaged. It is indexed by the row's position in `design`, and has the first imputation in
        place of any missing value.
    incomplete_table
        The stored columns in all rows of `design` if any value was imputed, and otherwise None.
    """

    design: Design
    encoder: Encoder
    summary: DataSummary
    sample: pd.DataFrame
    incomplete_table: IncompleteTable | None = None

    def get_observed_values(self, name: str) -> pd.Series:
        """Return the column `name` of `sample` without its missing and its imputed values."""
        values = self.sample[name]
        if self.incomplete_table and name in self.incomplete_table.is_missing:
            is_imputed = self.incomplete_table.is_missing[name][values.index]
            values = values[~is_imputed]
        return values.dropna()
