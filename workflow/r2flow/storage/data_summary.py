"""The format of a design's about.json, which stores its `DataSummary`.

The field names of the `_Stored…` models are the file's keys. They are independent of the names in
`r2flow.records.data_summary`. The notes are their own schema, and a test pins their fields.
"""

import json
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from r2flow.records.data_summary import (
    DataSummary,
    DroppedRowComparison,
    ImputationSummary,
    ImputedValueComparison,
    MissingPattern,
    RowSummary,
)
from r2flow.records.notes.base import StoredText
from r2flow.records.notes.family import FamilyReason, FamilyRule
from r2flow.records.notes.model import NumericCluster, Outlier
from r2flow.records.notes.unions import DataNote
from r2flow.storage.schema import (
    FORMAT_VERSION,
    REBUILD_HINT,
    build_schema_error,
    parse_record,
    translate_read_errors,
)
from r2flow.utils.errors import InputError

FORMAT_KEY = "format"
BY_KIND = Field(discriminator="kind")


class _Schema(BaseModel):
    """A JSON object in which an unknown key is an error."""

    model_config = ConfigDict(extra="forbid", defer_build=True)


class _StoredDroppedComparison(_Schema):
    """An item of `dropped_against_kept`."""

    column: str
    level: str | None
    kept: float
    dropped: float
    difference: float


class _StoredPattern(_Schema):
    """An item of `patterns`."""

    columns: tuple[str, ...]
    rows: int


class _StoredImputedComparison(_Schema):
    """An item of `imputed_values`, in all formats."""

    column: str
    measure: Literal["share", "quantile"]
    of: str
    observed: float
    imputed: float


class _StoredSummary(_Schema):
    """The keys of format 4, apart from `format`. All are required."""

    source: str
    formula: str
    offsets: tuple[str, ...]
    where: tuple[str, ...]
    standardise: Literal["terms", "columns"]
    event: str | None
    family_reason: FamilyReason
    rows_read: int
    rows_filtered: int
    rows_duplicated: int
    rows_dropped: int
    rows_id: int
    missing: dict[str, int]
    dropped_against_kept: list[_StoredDroppedComparison]
    rows_imputed: int
    imputed: dict[str, int]
    patterns: list[_StoredPattern]
    imputed_values: list[_StoredImputedComparison]
    notes: tuple[Annotated[DataNote, BY_KIND], ...]
    outliers: tuple[Annotated[Outlier | StoredText, BY_KIND], ...]
    clusters: tuple[Annotated[NumericCluster | StoredText, BY_KIND], ...]


class _LegacyDroppedComparison(_Schema):
    """An item of `dropped_against_kept` in formats 1 to 3."""

    column: str
    measure: str  # mean, or share '<level>'
    kept: float
    dropped: float
    difference: float


class _LegacyPattern(_Schema):
    """An item of `patterns` in formats 1 to 3."""

    missing: str  # the columns, joined by ", "
    rows: int


class _LegacySummary(_Schema):
    """The keys of formats 1 to 3. A key that some of those files lack has a default."""

    source: str
    formula: str
    offsets: tuple[str, ...]
    where: tuple[str, ...]
    standardise: Literal["terms", "columns"] = "columns"  # format 1 had no other scaling
    event: str | None
    family_reason: str | None = None
    rows_read: int
    rows_filtered: int
    rows_duplicated: int = 0
    rows_dropped: int
    rows_id: int
    missing: dict[str, int]
    dropped_against_kept: list[_LegacyDroppedComparison]
    rows_imputed: int = 0
    imputed: dict[str, int] = {}
    patterns: list[_LegacyPattern] = []
    imputed_values: list[_StoredImputedComparison] = []
    notes: list[str]
    alerts: list[str] = []
    clusters: list[str] = []
    names: list[str] = []  # only in format 1, and discarded
    predictors: str = ""  # only in format 1, and discarded


def serialize_data_summary(summary: DataSummary) -> str:
    """Return the content of the about.json that stores `summary` in the current format."""
    stored = _convert_to_stored(summary)
    return json.dumps({FORMAT_KEY: FORMAT_VERSION, **stored.model_dump()})


def parse_data_summary(text: str, path: Path) -> DataSummary:
    """Parse the content `text` of an about.json of any format.

    Raise an `InputError` that names `path`, and the field if one is unknown, missing or invalid.
    """
    with translate_read_errors(path):
        content = json.loads(text)
    if not isinstance(content, dict):
        raise build_schema_error(path, ["the content is not a JSON object"])
    if FORMAT_KEY in content:
        _check_format(content.pop(FORMAT_KEY), path)
        stored = parse_record(_StoredSummary, content, path)
    else:
        stored = _migrate_legacy_summary(parse_record(_LegacySummary, content, path))
    return _convert_from_stored(stored)


def _check_format(version: object, path: Path) -> None:
    """Raise `InputError` unless `version` is the current format."""
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise InputError(f"{path} has format {version}, from a later release of r2flow.")
    if version != FORMAT_VERSION:
        raise InputError(f"{path} has the unknown `{FORMAT_KEY}` {version!r}. {REBUILD_HINT}")


def _convert_to_stored(summary: DataSummary) -> _StoredSummary:
    """Map each field of `summary` to its key."""
    return _StoredSummary(
        source=summary.source_name,
        formula=summary.formula,
        offsets=summary.offsets,
        where=summary.row_filters,
        standardise=summary.standardization,
        event=summary.event,
        family_reason=summary.family_reason,
        rows_read=summary.rows.read_count,
        rows_filtered=summary.rows.filtered_count,
        rows_duplicated=summary.rows.duplicate_count,
        rows_dropped=summary.rows.dropped_count,
        rows_id=summary.rows.mask_checksum,
        missing=dict(summary.rows.missing_counts),
        dropped_against_kept=[
            _StoredDroppedComparison(
                column=comparison.column,
                level=comparison.level,
                kept=comparison.kept_mean,
                dropped=comparison.dropped_mean,
                difference=comparison.standardized_difference,
            )
            for comparison in summary.dropped_row_comparisons
        ],
        rows_imputed=summary.imputation.row_count,
        imputed=dict(summary.imputation.counts_by_column),
        patterns=[
            _StoredPattern(columns=pattern.columns, rows=pattern.row_count)
            for pattern in summary.imputation.patterns
        ],
        imputed_values=[
            _StoredImputedComparison(
                column=comparison.column,
                measure=comparison.measure,
                of=comparison.label,
                observed=comparison.observed,
                imputed=comparison.imputed,
            )
            for comparison in summary.imputation.comparisons
        ],
        notes=summary.notes,
        outliers=summary.outliers,
        clusters=summary.ignored_clusters,
    )


def _convert_from_stored(stored: _StoredSummary) -> DataSummary:
    """Map each key of `stored` to its field."""
    rows = RowSummary(
        read_count=stored.rows_read,
        filtered_count=stored.rows_filtered,
        duplicate_count=stored.rows_duplicated,
        dropped_count=stored.rows_dropped,
        mask_checksum=stored.rows_id,
        missing_counts=stored.missing,
    )
    imputation = ImputationSummary(
        row_count=stored.rows_imputed,
        counts_by_column=stored.imputed,
        patterns=tuple(
            MissingPattern(columns=pattern.columns, row_count=pattern.rows)
            for pattern in stored.patterns
        ),
        comparisons=tuple(
            ImputedValueComparison(
                column=comparison.column,
                measure=comparison.measure,
                label=comparison.of,
                observed=comparison.observed,
                imputed=comparison.imputed,
            )
            for comparison in stored.imputed_values
        ),
    )
    return DataSummary(
        source_name=stored.source,
        formula=stored.formula,
        offsets=stored.offsets,
        row_filters=stored.where,
        standardization=stored.standardise,
        event=stored.event,
        family_reason=stored.family_reason,
        rows=rows,
        dropped_row_comparisons=tuple(
            DroppedRowComparison(
                column=comparison.column,
                level=comparison.level,
                kept_mean=comparison.kept,
                dropped_mean=comparison.dropped,
                standardized_difference=comparison.difference,
            )
            for comparison in stored.dropped_against_kept
        ),
        imputation=imputation,
        notes=stored.notes,
        outliers=stored.outliers,
        ignored_clusters=stored.clusters,
    )


def _migrate_legacy_summary(legacy: _LegacySummary) -> _StoredSummary:
    """Convert formats 1 to 3 to format 4. Each stored sentence becomes a `StoredText`."""
    family_reason: FamilyReason = FamilyRule.UNRECORDED
    if legacy.family_reason is not None:
        family_reason = StoredText(text=legacy.family_reason)
    return _StoredSummary(
        source=legacy.source,
        formula=legacy.formula,
        offsets=legacy.offsets,
        where=legacy.where,
        standardise=legacy.standardise,
        event=legacy.event,
        family_reason=family_reason,
        rows_read=legacy.rows_read,
        rows_filtered=legacy.rows_filtered,
        rows_duplicated=legacy.rows_duplicated,
        rows_dropped=legacy.rows_dropped,
        rows_id=legacy.rows_id,
        missing=legacy.missing,
        dropped_against_kept=list(map(_migrate_dropped_comparison, legacy.dropped_against_kept)),
        rows_imputed=legacy.rows_imputed,
        imputed=legacy.imputed,
        patterns=list(map(_migrate_pattern, legacy.patterns)),
        imputed_values=legacy.imputed_values,
        notes=tuple(StoredText(text=text) for text in legacy.notes),
        outliers=tuple(StoredText(text=text) for text in legacy.alerts),
        clusters=tuple(StoredText(text=text) for text in legacy.clusters),
    )


def _migrate_dropped_comparison(legacy: _LegacyDroppedComparison) -> _StoredDroppedComparison:
    """Extract the level, if there is one, from `legacy.measure`."""
    level = None
    if legacy.measure != "mean":
        level = legacy.measure.removeprefix("share '").removesuffix("'")
    return _StoredDroppedComparison(
        column=legacy.column,
        level=level,
        kept=legacy.kept,
        dropped=legacy.dropped,
        difference=legacy.difference,
    )


def _migrate_pattern(legacy: _LegacyPattern) -> _StoredPattern:
    """Split the columns of `legacy`. A name with a comma is split too, but renders unchanged."""
    columns = legacy.missing.split(", ") if legacy.missing else []
    return _StoredPattern(columns=tuple(columns), rows=legacy.rows)
