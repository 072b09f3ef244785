"""The records of encoder.json. Every field name here is stored."""

import re
from typing import Annotated, Any

from pydantic import AfterValidator, ValidationError

from r2flow.storage.design_schema import GroupingRecord
from r2flow.storage.schema import Number, PositionalRecord, Record, describe_validation_error

FUNCTION_NAME = re.compile(r"(\w+)\s*\(")


class CenterStateRecord(Record):
    """The state of a call of `center`."""

    mean: Number


class ScaleStateRecord(CenterStateRecord):
    """The state of a call of `scale` or `standardize`."""

    sd: Number


class PolynomialStateRecord(ScaleStateRecord):
    """The state of a call of `poly` for orthogonal polynomials."""

    alpha: list[Number]
    norms2: list[Number]


class RawPolynomialStateRecord(Record):
    """The state of a call of `poly` for raw powers."""

    raw: bool


class SplineStateRecord(Record):
    """The state of a call of `bs`."""

    lower_bound: Number
    upper_bound: Number
    knots: list[Number]


class SmoothStateRecord(ScaleStateRecord):
    """The state of a call of `s`."""

    knots: list[Number]
    values: list[list[Number]]


STATE_RECORDS: dict[str, type[Record]] = {
    "center": CenterStateRecord,
    "scale": ScaleStateRecord,
    "standardize": ScaleStateRecord,
    "poly": PolynomialStateRecord,
    "bs": SplineStateRecord,
    "s": SmoothStateRecord,
}


def _check_transform_states(states: dict[str, dict[str, Any]]) -> dict[str, dict[str, Any]]:
    """Validate each state, which is keyed by the text of a call, for the function that is called.

    A function whose state lacked a key would estimate it again, from the new rows.
    """
    for call, state in states.items():
        match = FUNCTION_NAME.search(call)
        if match is None or match[1] not in STATE_RECORDS:
            raise ValueError(f"`{call}` is not a call of a function that has a state")
        is_raw = match[1] == "poly" and "raw" in state
        record_type = RawPolynomialStateRecord if is_raw else STATE_RECORDS[match[1]]
        try:
            record_type.model_validate(state)
        except ValidationError as error:
            problems = "; ".join(describe_validation_error(error))
            raise ValueError(f"in `{call}`, {problems}") from error
    return states


type TransformStates = Annotated[dict[str, dict[str, Any]], AfterValidator(_check_transform_states)]


class NodeRecord(Record):
    """One node of an expression's syntax tree."""

    kind: str
    value: str
    args: list[NodeRecord]
    text: str


class FormatRecord(Record):
    """How the cells of one column are parsed."""

    missing: list[str]
    labels: dict[str, str]
    levels: list[str] | None
    ordered: bool
    spellings: dict[str, str]
    decimal: str | None
    separator: str
    unit: str


class DerivedColumnRecord(Record):
    """How one derived column is computed."""

    expression: NodeRecord
    learnt: TransformStates
    missing: list[str]
    categorical: bool
    order: list[str] | None


class FactorRecord(Record):
    """One numeric or categorical factor of a term."""

    expression: NodeRecord
    width: int
    levels: list[str]
    omitted: int
    sums_to_zero: bool


class BlockFactorRecord(PositionalRecord):
    """One factor of a block of columns, and whether its coding omits a level."""

    factor: int
    reduced: bool


class CodedTermRecord(Record):
    """How the columns of one term are computed from its factors."""

    factors: list[int]
    blocks: list[list[BlockFactorRecord]]
    kept: list[int]
    position: int | None
    needs: list[int]
    probe: list[Number]
    spanning: list[int]
    weights: list[Number]


class GroupCodingRecord(Record):
    """How the levels and columns of one grouping factor are computed."""

    grouping: GroupingRecord
    keys: list[NodeRecord]
    factors: list[FactorRecord]
    blocks: list[list[BlockFactorRecord]]


class RangeRecord(PositionalRecord):
    """A numeric column's training range, and the margin beyond which a new row gets a note."""

    low: Number
    high: Number
    margin: Number


class ConstantRecord(PositionalRecord):
    """A factor that is constant in the training rows, and the description of its value."""

    expression: NodeRecord
    description: str


class EncoderRecord(Record):
    """The content of encoder.json."""

    formats: dict[str, FormatRecord]
    recipes: dict[str, DerivedColumnRecord]
    learnt: TransformStates
    factors: list[FactorRecord]
    terms: list[CodedTermRecord]
    groups: list[GroupCodingRecord]
    offsets: list[NodeRecord]
    response: NodeRecord
    trials: NodeRecord | None
    outcomes: dict[str, Number]
    imputable: list[str]
    trusted: dict[str, RangeRecord]
    constants: list[ConstantRecord]
