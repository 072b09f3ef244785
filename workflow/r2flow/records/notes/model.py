"""Notes on formulas and values that may not be what the user intended."""

from typing import Literal

from r2flow.records.notes.base import NoteRecord


class IneffectiveRemoval(NoteRecord):
    """The formula subtracts a term that it does not contain."""

    kind: Literal["ineffective_removal"] = "ineffective_removal"
    term: str


class NumericNesting(NoteRecord):
    """The formula has a/b with a numeric a, which nests terms and is not a ratio."""

    kind: Literal["numeric_nesting"] = "numeric_nesting"
    label: str  # as the report names the term
    expression: str  # as it was typed


class IgnoredNesting(NoteRecord):
    """A group term or `leave_out` names an identifier without the columns it is nested in."""

    kind: Literal["ignored_nesting"] = "ignored_nesting"
    column: str
    outer_columns: tuple[str, ...]


class LogOffsetOnIdentityLink(NoteRecord):
    """A logarithmic offset is added to an outcome that may not be a logarithm."""

    kind: Literal["log_offset_on_identity_link"] = "log_offset_on_identity_link"
    offset: str
    response: str


class CategoricalCluster(NoteRecord):
    """A categorical predictor has so many levels that it may identify clusters."""

    kind: Literal["categorical_cluster"] = "categorical_cluster"
    column: str
    level_count: int


class NumericCluster(NoteRecord):
    """A numeric predictor behaves like a cluster: rows with one value have similar residuals."""

    kind: Literal["numeric_cluster"] = "numeric_cluster"
    column: str
    level_count: int


class Outlier(NoteRecord):
    """A value in `row_count` rows is far from the other values of its column."""

    kind: Literal["outlier"] = "outlier"
    column: str
    value: float
    row_count: int
    first_rows: tuple[int, ...]  # as an editor numbers them


ModelNote = (
    IneffectiveRemoval
    | NumericNesting
    | IgnoredNesting
    | LogOffsetOnIdentityLink
    | CategoricalCluster
    | NumericCluster
    | Outlier
)
