"""The summary of the rows and columns from which a design was built."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from r2flow.records.notes.base import StoredText
from r2flow.records.notes.family import FamilyReason
from r2flow.records.notes.model import NumericCluster, Outlier
from r2flow.records.notes.unions import DataNote


@dataclass(frozen=True, kw_only=True)
class RowSummary:
    """The number of rows in the table, and the numbers excluded for each reason."""

    read_count: int
    filtered_count: int  # rows that do not meet `where`
    duplicate_count: int  # duplicate rows that would make the posterior of σ improper
    dropped_count: int  # rows with missing values that are not imputed
    mask_checksum: int  # equal for designs that use the same rows of a table
    missing_counts: Mapping[str, int]  # dropped rows by column or condition, in decreasing order


@dataclass(frozen=True, kw_only=True)
class DroppedRowComparison:
    """A column's mean, or the share of one of its levels, in the kept and the dropped rows."""

    column: str
    level: str | None  # None for the mean of a numeric column
    kept_mean: float
    dropped_mean: float
    standardized_difference: float


@dataclass(frozen=True, kw_only=True)
class MissingPattern:
    """The number of rows in which exactly `columns` are missing."""

    columns: tuple[str, ...]
    row_count: int


@dataclass(frozen=True, kw_only=True)
class ImputedValueComparison:
    """A level's share, or a quantile, among a column's observed and imputed values."""

    column: str
    measure: Literal["share", "quantile"]
    label: str  # the level, or the quantile's probability, such as 25%
    observed: float
    imputed: float


@dataclass(frozen=True, kw_only=True)
class ImputationSummary:
    """The missing values that were imputed. The defaults describe a table without any."""

    row_count: int = 0  # rows with at least one imputed value
    counts_by_column: Mapping[str, int] = field(default_factory=dict)  # in decreasing order
    patterns: tuple[MissingPattern, ...] = ()  # the most frequent, in decreasing order
    comparisons: tuple[ImputedValueComparison, ...] = ()


@dataclass(frozen=True, kw_only=True)
class DataSummary:
    """What the checks and the report need to know about a design's table and formula."""

    source_name: str
    formula: str
    offsets: tuple[str, ...]
    row_filters: tuple[str, ...]  # the conditions of `where`
    standardization: Literal["terms", "columns"]
    event: str | None  # the outcome's level that is coded as 1
    family_reason: FamilyReason
    rows: RowSummary
    dropped_row_comparisons: tuple[DroppedRowComparison, ...]  # the largest difference first
    imputation: ImputationSummary
    notes: tuple[DataNote, ...]
    outliers: tuple[Outlier | StoredText, ...]
    ignored_clusters: tuple[NumericCluster | StoredText, ...]
