"""The reasons for a model's family."""

from enum import StrEnum
from typing import Literal

from r2flow.records.notes.base import NoteRecord, StoredText


class FamilyRule(StrEnum):
    """A reason for a family that has no further facts."""

    CONFIGURED = "configured"
    TRIALS = "trials"
    BINARY_OUTCOME = "binary_outcome"
    ORDINAL_OUTCOME = "ordinal_outcome"
    COUNT_OUTCOME = "count_outcome"
    COUNT_WITH_LOG_OFFSET = "count_with_log_offset"
    NUMERIC_OUTCOME = "numeric_outcome"
    SIGMA_PRIOR = "sigma_prior"
    SIGMA_FORMULA = "sigma_formula"
    PRIOR_IN_DATA_UNITS = "prior_in_data_units"
    UNRECORDED = "unrecorded"  # an about.json of format 1 or 2 may have no reason


class GaussianStatistic(NoteRecord):
    """The config requests a statistic that only the Gaussian family has."""

    kind: Literal["gaussian_statistic"] = "gaussian_statistic"
    statistic: str


class GaussianFigureKey(NoteRecord):
    """The config sets a key of `figures` that applies only to the Gaussian family."""

    kind: Literal["gaussian_figure_key"] = "gaussian_figure_key"
    key: str


FamilyReason = GaussianStatistic | GaussianFigureKey | FamilyRule | StoredText
