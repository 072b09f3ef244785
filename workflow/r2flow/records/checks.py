"""The checks of a fitted model, and one record for each way in which a check can fail.

Fits store these records, so each `kind` and field name belongs to the stored format. A test pins
them.
"""

from enum import StrEnum
from typing import Annotated, ClassVar, Literal

from pydantic import BaseModel, ConfigDict, Field

from r2flow.records.notes.base import StoredText
from r2flow.records.notes.model import NumericCluster, Outlier


class Check(StrEnum):
    """A check that can fail. The values are those of the column `check` in failed_checks.csv."""

    NOT_CONVERGED = "not converged"
    REFITS_NOT_CONVERGED = "refits not converged"
    TOO_FEW_EVENTS = "nothing can be estimated"
    SEPARATION = "separation"
    OUTLIERS = "suspect values"
    MOSTLY_IMPUTED = "mostly imputed"
    IGNORED_CLUSTERS = "ignored clusters"
    OVERDISPERSION = "overdispersed"
    SKEWED_RESIDUALS = "skewed residuals"
    HEAVY_TAILS = "heavy tails"
    MISCALIBRATION = "poor predictive fit"
    EXTREME_PREDICTIONS = "wild predictions"
    DUPLICATE_ROWS = "copied rows"
    MANY_ROWS_DROPPED = "many rows lost"


class Scope(StrEnum):
    """What a failed check puts in doubt: the column `scope` in failed_checks.csv."""

    MODEL = "model"
    ESTIMATES = "estimates"


class EventKind(StrEnum):
    """What is counted to decide whether a discrete outcome has too few events."""

    RARER_OUTCOME_ROWS = "rarer_outcome_rows"
    RARER_OUTCOME_TRIALS = "rarer_outcome_trials"
    TOTAL_COUNT = "total_count"
    NON_MODAL_ROWS = "non_modal_rows"


class CheckRecord(BaseModel):
    """The base of the records of failed checks."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    scope: ClassVar[Scope] = Scope.MODEL


class ConvergenceRecord(CheckRecord):
    """The diagnostics of a run that did not converge, with the ESS that was required of it."""

    divergences: int
    max_r_hat: float
    min_ess_bulk: float
    required_ess: float


class NotConverged(ConvergenceRecord):
    """The posterior did not converge in `attempt_count` attempts."""

    check: ClassVar[Check] = Check.NOT_CONVERGED
    kind: Literal["not_converged"] = "not_converged"
    attempt_count: int


class RefitNotConverged(ConvergenceRecord):
    """A refit for cross-validation did not converge."""

    check: ClassVar[Check] = Check.REFITS_NOT_CONVERGED
    kind: Literal["refit_not_converged"] = "refit_not_converged"


class TooFewEvents(CheckRecord):
    """The outcome has only `event_count` events in `observation_count` rows or trials."""

    check: ClassVar[Check] = Check.TOO_FEW_EVENTS
    kind: Literal["too_few_events"] = "too_few_events"
    event_kind: EventKind
    event_count: int
    observation_count: int


class CompleteSeparation(CheckRecord):
    """The `terms` predict every row's outcome perfectly."""

    check: ClassVar[Check] = Check.SEPARATION
    kind: Literal["complete_separation"] = "complete_separation"
    terms: list[str]


class SeparatedCell(CheckRecord):
    """The rows with all of `conditions`, such as `site = 'C'`, have the same outcome.

    `level` is the outcome's event or ordinal level, if it has one. With an event, `value` says
    whether it occurred.
    """

    conditions: list[str]
    value: float
    level: str | None
    is_event: bool


class SeparatingTerms(CheckRecord):
    """The `terms` predict the outcome of `row_count` rows perfectly."""

    terms: list[str]
    row_count: int


class PartialSeparation(CheckRecord):
    """Some of the `row_count` rows of the outcome `response` are predicted perfectly."""

    check: ClassVar[Check] = Check.SEPARATION
    scope: ClassVar[Scope] = Scope.ESTIMATES
    kind: Literal["partial_separation"] = "partial_separation"
    response: str
    row_count: int
    causes: list[SeparatedCell | SeparatingTerms]


class OutlierFound(CheckRecord):
    """A column has the outlier that `note` describes."""

    check: ClassVar[Check] = Check.OUTLIERS
    kind: Literal["outlier_found"] = "outlier_found"
    note: Outlier | StoredText


class IgnoredCluster(CheckRecord):
    """The numeric predictor that `note` describes behaves like a cluster."""

    check: ClassVar[Check] = Check.IGNORED_CLUSTERS
    kind: Literal["ignored_cluster"] = "ignored_cluster"
    note: NumericCluster | StoredText


class MostlyImputed(CheckRecord):
    """The `column` is missing in `share` of the rows."""

    check: ClassVar[Check] = Check.MOSTLY_IMPUTED
    kind: Literal["mostly_imputed"] = "mostly_imputed"
    column: str
    share: float


class FamilyMisfit(CheckRecord):
    """The outcome does not follow the family. `alternative` names one that may suit it better."""

    family: str
    alternative: str | None = None


class Overdispersion(FamilyMisfit):
    """Pearson's statistic is `dispersion` for each degree of freedom."""

    check: ClassVar[Check] = Check.OVERDISPERSION
    kind: Literal["overdispersion"] = "overdispersion"
    dispersion: float
    has_trials: bool


class SkewedResiduals(FamilyMisfit):
    """The residuals have this `skewness`."""

    check: ClassVar[Check] = Check.SKEWED_RESIDUALS
    kind: Literal["skewed_residuals"] = "skewed_residuals"
    skewness: float


class HeavyTails(FamilyMisfit):
    """The residuals have this `excess_kurtosis`."""

    check: ClassVar[Check] = Check.HEAVY_TAILS
    kind: Literal["heavy_tails"] = "heavy_tails"
    excess_kurtosis: float


class Miscalibration(FamilyMisfit):
    """The LOO-PIT values of the outcome `response` are not uniform."""

    check: ClassVar[Check] = Check.MISCALIBRATION
    kind: Literal["miscalibration"] = "miscalibration"
    response: str


class ExtremePredictions(CheckRecord):
    """The `row_count` worst left-out predictions alone make LOO-R² negative."""

    check: ClassVar[Check] = Check.EXTREME_PREDICTIONS
    kind: Literal["extreme_predictions"] = "extreme_predictions"
    row_count: int


class DuplicateRows(CheckRecord):
    """`duplicate_count` rows repeat one of the `distinct_count` others."""

    check: ClassVar[Check] = Check.DUPLICATE_ROWS
    kind: Literal["duplicate_rows"] = "duplicate_rows"
    duplicate_count: int
    distinct_count: int
    is_excluded: bool


class ManyRowsDropped(CheckRecord):
    """`row_count` rows, or `share` of all, were dropped; most of them lack `column`."""

    check: ClassVar[Check] = Check.MANY_ROWS_DROPPED
    kind: Literal["many_rows_dropped"] = "many_rows_dropped"
    row_count: int
    share: float
    column: str


class StoredFailure(CheckRecord):
    """A failure from a file of format 3 or earlier, which has only its `warning` and its `text`."""

    kind: Literal["stored_failure"] = "stored_failure"
    check: Check
    warning: str
    text: str


type FamilyFailure = Overdispersion | SkewedResiduals | HeavyTails
type CheckFailure = Annotated[
    NotConverged
    | RefitNotConverged
    | TooFewEvents
    | CompleteSeparation
    | PartialSeparation
    | OutlierFound
    | IgnoredCluster
    | MostlyImputed
    | Overdispersion
    | SkewedResiduals
    | HeavyTails
    | Miscalibration
    | ExtremePredictions
    | DuplicateRows
    | ManyRowsDropped
    | StoredFailure,
    Field(discriminator="kind"),
]
