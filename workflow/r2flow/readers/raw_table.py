"""The unparsed content of a source, in a form that is common to all file formats."""

import unicodedata
from dataclasses import dataclass, field

import pandas as pd

from r2flow.records.notes.reading import ReadingNote


@dataclass
class RawColumn:
    """The unparsed cells of a column, with the metadata that its file stores."""

    # The cells, indexed by row number and named by the column's header.
    cells: pd.Series
    # The value label of each code, as Stata and SPSS store them.
    value_labels: dict[str, str] = field(default_factory=dict)
    # The codes that the file declares as missing values.
    missing_codes: list[str] = field(default_factory=list)
    # Whether the file declares the measurement level as ordinal.
    is_ordinal: bool = False
    # Whether the file marks the levels as ordered without storing their order.
    is_order_unknown: bool = False
    # Whether most cells have a percent format, which displays the stored value 0.1 as 10%.
    has_percent_format: bool = False


@dataclass
class RawTable:
    """The unparsed columns of a source.

    Attributes
    ----------
    name
        The name of the source in messages, such as its file name.
    columns
        The columns in file order. They share one index, and their headers may repeat.
    separator
        The field separator of a delimited text file, and "" for any other source.
    notes
        The notes on the source as a whole, such as its encoding and its skipped rows.
    """

    name: str
    columns: list[RawColumn]
    separator: str = ""
    notes: list[ReadingNote] = field(default_factory=list)

    @property
    def row_numbers(self) -> pd.Index:
        """The number of each data row, as an editor or a spreadsheet displays it."""
        return self.columns[0].cells.index if self.columns else pd.Index([])


def normalize_name(name: str) -> str:
    """Return `name` in Unicode form NFC, stripped and with single spaces between its words."""
    return " ".join(unicodedata.normalize("NFC", name).split())
