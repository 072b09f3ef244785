"""The names that `plotting` and `reporting` share, since neither imports the other."""

from enum import StrEnum

# By the value of the column `data` in performance.csv.
EVALUATION_SET_LABELS = {"loo": "left-out rows", "loo_group": "left-out groups", "new": "new rows"}


class FigureSection(StrEnum):
    """A section of the report that shows figures."""

    R2 = "r2"
    EFFECTS = "effects"
    GROUPS = "groups"
    SELECTION = "selection"
    SCORES = "scores"
    COEFFICIENTS = "coefficients"
    CHECKS = "checks"
    MISSING_VALUES = "missing_values"
