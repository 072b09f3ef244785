"""Access to a study's columns by name.

Columns are parsed on first access, so an invalid cell in an unused column causes no error.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import pandas as pd
import pyarrow as pa

from r2flow.config.schema import ReadOptions
from r2flow.readers.column_parsing import ColumnFormat, ColumnOptions, ParsedColumn, parse_column
from r2flow.readers.new_rows import parse_column_with_format
from r2flow.readers.numbers import check_float_identifiers, detect_decimal_marks, normalize_digits
from r2flow.readers.raw_table import RawColumn, RawTable, normalize_name
from r2flow.readers.sources import TableSource, read_raw_table
from r2flow.utils.errors import InputError, suggest_name
from r2flow.utils.limits import MAX_EXACT_INTEGER

MARK_SAMPLE_ROW_COUNT = 500  # rows from which the table's decimal mark is inferred
# Bounds on the list of column names in an error message: names, and characters.
MAX_LISTED_NAME_COUNT = 12
MAX_NAME_LIST_LENGTH = 300


class ColumnNotFoundError(InputError):
    """A table has no column with the requested name."""


class Table:
    """A table whose columns are parsed lazily and cached.

    Attributes
    ----------
    name
        The name of the source in messages.
    row_numbers
        The number of each row, as an editor or a spreadsheet displays it. It indexes every column.
    column_names
        The headers in file order, which may repeat.
    notes
        The notes on the source as a whole.
    """

    def __init__(self, raw_table: RawTable, read_options: ReadOptions) -> None:
        """Index the columns of `raw_table` by name, to be parsed according to `read_options`."""
        self.name = raw_table.name
        self.row_numbers = raw_table.row_numbers
        self.column_names = [str(raw_column.cells.name) for raw_column in raw_table.columns]
        self.notes = raw_table.notes
        self._read_options = read_options
        self._separator = raw_table.separator
        self._parsed_columns: dict[str, ParsedColumn] = {}
        self._raw_columns_by_name: dict[str, list[RawColumn]] = {}
        for name, raw_column in zip(self.column_names, raw_table.columns, strict=True):
            self._raw_columns_by_name.setdefault(name, []).append(raw_column)

    def resolve_name(self, name: str, extra_names: Sequence[str] = ()) -> str:
        """Return the header or the entry of `extra_names` that `name` refers to.

        An exact match takes precedence over a case-insensitive one. No match raises
        `ColumnNotFoundError`, and several matches raise `InputError`.
        """
        name = normalize_name(name)
        if len(self._raw_columns_by_name.get(name, ())) == 1 and name not in extra_names:
            return name
        candidates = [*self.column_names, *extra_names]
        matches = [candidate for candidate in candidates if candidate == name]
        if not matches:
            folded_name = name.casefold()
            matches = [candidate for candidate in candidates if candidate.casefold() == folded_name]
        if not matches:
            hint = _suggest_column(name, candidates)
            raise ColumnNotFoundError(f"{self.name} has no column '{name}'.{hint}")
        if len(matches) > 1:
            raise InputError(f"{self.name} has {len(matches)} columns named '{name}'.")
        return matches[0]

    def get_column(self, name: str) -> ParsedColumn:
        """Return the parsed column `name`, or raise `InputError` if it is absent or ambiguous."""
        if name not in self._parsed_columns:
            name = self.resolve_name(name)
        if name not in self._parsed_columns:
            self._parsed_columns[name] = self._parse_column(name)
        return self._parsed_columns[name]

    def get_column_with_format(self, name: str, column_format: ColumnFormat) -> pd.Series:
        """Parse the column `name` as new rows, with the `column_format` of a training column.

        Unseen levels are appended to the training levels. The result is not cached.
        """
        raw_column = self._raw_columns_by_name[self.resolve_name(name)][0]
        return parse_column_with_format(
            raw_column, column_format, self._separator, self._read_options.decimal
        )

    def get_raw_columns(self, name: str) -> list[RawColumn]:
        """Return the unparsed columns with the header `name`, of which there can be several."""
        if name not in self._raw_columns_by_name:
            name = self.resolve_name(name)
        return self._raw_columns_by_name[name]

    def get_comparable_values(self, name: str) -> pd.Series:
        """Return the values of the column `name` in a form that is reliable in equality tests.

        These are the parsed values, or the cells as text if parsing fails or may round integers.
        """
        cells = self.get_raw_columns(name)[0].cells
        try:
            values = self.get_column(name).values
        except InputError:
            return cells.map(str)
        if values.dtype == float and values.abs().max() >= MAX_EXACT_INTEGER:
            return cells.astype("str").where(values.notna())
        return values

    def check_identifier_precision(self, name: str) -> None:
        """Raise `InputError` if float rounding may have merged identifiers in the column `name`.

        A column that the config lists under `categorical` is not checked.
        """
        categorical_names = (normalize_name(key) for key in self._read_options.categorical)
        if name.casefold() in map(str.casefold, categorical_names):
            return
        identifiers = self.get_column(name).values
        if identifiers.dtype == "category":
            identifiers = self.get_raw_columns(name)[0].cells
        check_float_identifiers(identifiers)

    def mark_as_categorical(self, name: str) -> None:
        """Parse the column `name` in future as if the config listed it under `categorical`."""
        self._options_by_name[name] = replace(self.get_column_options(name), is_categorical=True)
        self._parsed_columns.pop(name, None)

    def get_column_options(self, name: str) -> ColumnOptions:
        """Return the config's entries for the column whose exact header is `name`."""
        return self._options_by_name.get(name, ColumnOptions())

    def release_cells(self) -> None:
        """Free the unparsed cells, which take several times the memory of the parsed columns.

        Afterwards, only the columns that have already been parsed are valid.
        """
        for raw_column in self._iter_raw_columns():
            raw_column.cells = pd.Series(name=raw_column.cells.name)
        pa.default_memory_pool().release_unused()

    def _iter_raw_columns(self) -> Iterator[RawColumn]:
        """Yield every unparsed column, including those with duplicate headers."""
        for raw_columns in self._raw_columns_by_name.values():
            yield from raw_columns

    def _parse_column(self, name: str) -> ParsedColumn:
        """Parse the column `name`, and record the file's dialect in a numeric column's format."""
        column = parse_column(
            self._raw_columns_by_name[name][0],
            self.get_column_options(name),
            get_table_decimal_mark=lambda: self._decimal_mark,
        )
        if column.format.levels is None:
            column.format.decimal_mark = column.format.decimal_mark or self._decimal_mark or None
            column.format.separator = self._separator
        return column

    @cached_property
    def _options_by_name(self) -> dict[str, ColumnOptions]:
        """The config's entries under `categorical`, `missing` and `levels`, by exact header."""
        names_by_casefold = defaultdict(list)
        for name in self._raw_columns_by_name:
            names_by_casefold[name.casefold()].append(name)
        options_by_name: dict[str, ColumnOptions] = defaultdict(ColumnOptions)

        def match_options(key: str) -> list[ColumnOptions]:
            """Return the options of the column `key`, or else of its case-insensitive matches."""
            key = normalize_name(key)
            names = [key] if key in self._raw_columns_by_name else names_by_casefold[key.casefold()]
            return [options_by_name[name] for name in names]

        for key in self._read_options.categorical:
            for options in match_options(key):
                options.is_categorical = True
        for key, codes in self._read_options.missing.items():
            for options in match_options(key):
                options.missing_codes.extend(normalize_name(code) for code in codes)
        for key, levels in self._read_options.levels.items():
            for options in match_options(key):
                options.levels = [normalize_name(level) for level in levels]
        return options_by_name

    @cached_property
    def _decimal_mark(self) -> str | None:
        """The decimal mark that the config sets, or else that the first rows of the table use.

        It is "" if nothing suggests decimal commas. It is None if the rows use both marks, or use
        neither in a file with semicolons, which conventionally accompany decimal commas.
        """
        if self._read_options.decimal:
            return self._read_options.decimal
        marked_cells = {
            cell
            for raw_column in self._iter_raw_columns()
            if _can_contain_text(raw_column.cells)
            for cell in raw_column.cells.array[:MARK_SAMPLE_ROW_COUNT].tolist()
            if isinstance(cell, str) and ("." in cell or "," in cell)
        }
        digits = normalize_digits(pd.Series(list(marked_cells), dtype="str"))
        marks = set(detect_decimal_marks(digits)) - {""}
        if len(marks) == 1:
            return marks.pop()
        return None if marks or self._separator == ";" else ""


def open_table(sources: Sequence[TableSource], read_options: ReadOptions) -> Table:
    """Read `sources` according to `read_options`, and concatenate their columns into one table.

    Rows are matched by position, so the sources must have equal row counts. The table has the row
    numbers of the first source.
    """
    first_table, *other_tables = [read_raw_table(source, read_options) for source in sources]
    for other_table in other_tables:
        _append_columns(first_table, other_table)
    return Table(first_table, read_options)


def _append_columns(raw_table: RawTable, other_table: RawTable) -> None:
    """Append the columns, the name and the notes of `other_table` to `raw_table`, in place."""
    row_numbers = raw_table.row_numbers
    if len(other_table.row_numbers) != len(row_numbers):
        raise InputError(
            f"{raw_table.name} has {len(row_numbers)} rows and {other_table.name} has "
            f"{len(other_table.row_numbers)}, but the sources in `data` must have equal row counts."
        )
    raw_table.columns += [
        replace(raw_column, cells=raw_column.cells.set_axis(row_numbers))
        for raw_column in other_table.columns
    ]
    raw_table.name += f" with {other_table.name}"
    raw_table.notes += other_table.notes


def _can_contain_text(cells: pd.Series) -> bool:
    """Return whether `cells` has a string or an object dtype."""
    return cells.dtype == object or isinstance(cells.dtype, pd.StringDtype)


def _suggest_column(name: str, candidates: list[str]) -> str:
    """Return a sentence, with a leading space, on which of `candidates` `name` may refer to."""
    for candidate in candidates:
        # The formula parser ends an unquoted name at a space or a punctuation character.
        if candidate.startswith(name) and not candidate.isalnum():
            return f" Write a name like `{candidate}` in backticks."
    name_list = ", ".join(candidates[:MAX_LISTED_NAME_COUNT])[:MAX_NAME_LIST_LENGTH]
    return suggest_name(name, candidates) or f" It has: {name_list}"
