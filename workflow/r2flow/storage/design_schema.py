"""The files of a design directory, and the records of design.json. Every name here is stored."""

from typing import Annotated, Any, Self

from pydantic import Field, ValidationInfo, field_validator, model_validator

from r2flow.storage.schema import Number, PositionalRecord, Record

DESIGN_FILE = "design.json"
ENCODER_FILE = "encoder.json"
METADATA_FILE = "about.json"

MATRIX_FILE = "matrix.npy"
RESPONSE_FILE = "y.npy"
OFFSET_FILE = "offset.npy"
CENTER_FILE = "centre.npy"
SCALE_FILE = "scale.npy"
R_FACTOR_FILE = "root.npy"
MIXING_FILE = "mixing.npz"
DUPLICATE_ROWS_FILE = "copies.npy"
TRIALS_FILE = "trials.npy"
GROUP_LEVELS_FILE = "group_level.npy"
GROUP_VALUES_FILE = "group_values.npy"
CLUSTER_CODES_FILE = "clusters.npy"
MISSING_MASK_FILE = "gaps_missing.npy"
IMPUTATION_GRAM_FILE = "gaps_gram.npy"
IMPUTED_VALUES_FILE = "gaps_values.npy"
IMPUTATION_R_FACTORS_FILE = "gaps_roots.npy"

SAMPLE_TABLE_FILE = "sample.arrow"
IMPUTED_TABLE_FILE = "frame.arrow"
MISSING_TABLE_FILE = "missing.arrow"

ARRAY_SUFFIXES = (".npy", ".npz")
REQUIRED_ARRAY_FILES = (MATRIX_FILE, RESPONSE_FILE, OFFSET_FILE, CENTER_FILE, SCALE_FILE)
OPTIONAL_ARRAY_FILES = (MIXING_FILE, DUPLICATE_ROWS_FILE, TRIALS_FILE)
# The array files that exist if and only if design.json has the optional field.
ARRAY_FILES_BY_FIELD = {
    "groups": (GROUP_LEVELS_FILE, GROUP_VALUES_FILE),
    "clusters": (CLUSTER_CODES_FILE,),
    "gaps": (
        MISSING_MASK_FILE,
        IMPUTATION_GRAM_FILE,
        IMPUTED_VALUES_FILE,
        IMPUTATION_R_FACTORS_FILE,
    ),
}
ParameterName = Annotated[str, Field(pattern=r"^\w+$")]  # also the name of a subdirectory
ORDINAL_FAMILY = "cumulative"


class TermRecord(PositionalRecord):
    """One term of the model matrix."""

    name: str
    columns: list[int]
    needs: list[int]
    categorical: bool
    joint: bool
    balanced_variance: Number | None
    unshrunk: bool
    penalised: int


class GroupingRecord(PositionalRecord):
    """One grouping factor, with the centers and scales of its columns."""

    name: str
    levels: list[str]
    columns: list[str]
    blocks: list[int]
    centre: list[Number]
    scale: list[Number]


class ClustersRecord(PositionalRecord):
    """The column whose clusters cross-validation can leave out."""

    name: str
    preferred: bool


class EmptyStateRecord(Record):
    """The state of a family that learns nothing from the response."""


class OrdinalStateRecord(Record):
    """The state of the ordinal family."""

    levels: list[str]
    scores: list[Number]
    anchor: int


class FamilyRecord(PositionalRecord):
    """The response distribution."""

    name: str
    link: str
    state: OrdinalStateRecord | EmptyStateRecord

    @field_validator("state", mode="before")
    @classmethod
    def _parse_state(cls, content: Any, info: ValidationInfo) -> Record:
        """Validate `content` as the state of the family that the record names."""
        if info.data.get("name") == ORDINAL_FAMILY:
            return OrdinalStateRecord.model_validate(content)
        return EmptyStateRecord.model_validate(content)


class PredictorRecord(Record):
    """An auxiliary predictor. Its arrays are in a subdirectory with its parameter's name."""

    columns: list[str]
    terms: list[TermRecord]


class DesignRecord(Record):
    """The content of design.json. An optional field that has no value is absent from the file."""

    columns: list[str]
    terms: list[TermRecord]
    response: str
    groups: list[GroupingRecord] | None = None
    clusters: ClustersRecord | None = None
    gaps: Number | None = None  # The ridge penalty for predicting missing values.
    family: FamilyRecord
    parameters: dict[ParameterName, PredictorRecord] | None = None

    @model_validator(mode="after")
    def _unset_null_fields(self) -> Self:
        """Count a field that is None as absent."""
        self.model_fields_set.difference_update(name for name, value in self if value is None)
        return self
