"""Notes on the new rows for which predictions are made."""

from typing import Literal

from r2flow.records.notes.base import NoteRecord


class MissingRequiredValue(NoteRecord):
    """A row cannot be predicted because a value is missing that cannot be imputed."""

    kind: Literal["missing_required_value"] = "missing_required_value"


class ImputedPredictor(NoteRecord):
    """At least one of `columns` is missing in a row, and is imputed."""

    kind: Literal["imputed_predictor"] = "imputed_predictor"
    columns: tuple[str, ...]


class NonFiniteValue(NoteRecord):
    """An expression is infinite or undefined in a row."""

    kind: Literal["non_finite_value"] = "non_finite_value"
    expression: str


class UnseenLevel(NoteRecord):
    """A row has a level of `expression` that no training row has."""

    kind: Literal["unseen_level"] = "unseen_level"
    expression: str
    level: str


class UnseenCombination(NoteRecord):
    """The training rows do not determine the effect of a row's combination of values."""

    kind: Literal["unseen_combination"] = "unseen_combination"
    assignments: tuple[str, ...]  # such as g = 'a'


class ChangedConstant(NoteRecord):
    """A row has another value of an expression that is constant in the training rows."""

    kind: Literal["changed_constant"] = "changed_constant"
    assignment: str  # the training value as encoder.json stores it, such as g = 'a'


class Extrapolation(NoteRecord):
    """A row's value is outside the training range, `minimum` to `maximum`."""

    kind: Literal["extrapolation"] = "extrapolation"
    column: str
    value: float
    minimum: float
    maximum: float


class NewGroup(NoteRecord):
    """A row belongs to no training level of a grouping factor."""

    kind: Literal["new_group"] = "new_group"
    factor: str


class UnknownTrials(NoteRecord):
    """A row has no valid number of trials, so it has no predictive interval."""

    kind: Literal["unknown_trials"] = "unknown_trials"
    expression: str


class UnreadableOutcome(NoteRecord):
    """The new rows are not scored because reading their outcome raised an error."""

    kind: Literal["unreadable_outcome"] = "unreadable_outcome"
    error_message: str


PredictionNote = (
    MissingRequiredValue
    | ImputedPredictor
    | NonFiniteValue
    | UnseenLevel
    | UnseenCombination
    | ChangedConstant
    | Extrapolation
    | NewGroup
    | UnknownTrials
    | UnreadableOutcome
)
