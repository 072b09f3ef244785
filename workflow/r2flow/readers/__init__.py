"""Readers that turn files and data frames into typed columns.

`table.open_table` is the entry point. It reads each source into a `RawTable` of unparsed cells, and
returns a `Table` that parses a column into numbers or a categorical on first access. An ambiguous
cell raises an `InputError` that names its column, its row and its value.
"""
