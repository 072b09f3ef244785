"""The check for designs that kulprit cannot search, which does not import kulprit."""

from r2flow.model.design import Design
from r2flow.utils.errors import InputError

KULPRIT_FAMILY_NAMES = ("gaussian", "bernoulli", "poisson")  # that kulprit can project
MAX_ROWS = 10_000  # kulprit holds arrays of draws × rows in memory
MAX_TERMS = 100  # kulprit runs an optimizer for each candidate at each step


def check_kulprit_limits(design: Design) -> None:
    """Raise `InputError` if kulprit cannot search `design`."""
    if design.family.name not in KULPRIT_FAMILY_NAMES:
        raise InputError(
            f"kulprit does not support the {design.family.name} family. Use the method validated."
        )
    if design.predictor.groups or design.splitter.clusters or design.predictor.smooth_columns:
        raise InputError(
            "kulprit has no group terms, smooths or `leave_out`. Use the method validated."
        )
    if design.predictor.missing_values:
        raise InputError("kulprit takes no imputations. Set `incomplete: drop`, or leave it out.")
    if design.row_count > MAX_ROWS or not 0 < len(design.predictor.terms) <= MAX_TERMS:
        raise InputError(
            f"The method kulprit takes up to {MAX_ROWS:,} rows and 1 to {MAX_TERMS} terms; this "
            f"model has {design.row_count:,} and {len(design.predictor.terms)}. "
            "Use the method validated."
        )
