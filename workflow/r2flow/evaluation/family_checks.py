"""The checks of a family's assumptions. A family's capabilities decide which of them apply."""

from collections.abc import Iterator, Mapping

import numpy as np

from r2flow.families.divergence import GlmFamily
from r2flow.families.response import Support
from r2flow.model.design import Design
from r2flow.model.draws import Draws
from r2flow.model.linear_predictor import ALL
from r2flow.records.checks import (
    EventKind,
    FamilyFailure,
    HeavyTails,
    Overdispersion,
    SkewedResiduals,
    TooFewEvents,
)
from r2flow.utils.arrays import Array

# Beyond these limits, which were chosen empirically, intervals are materially wrong.
MIN_EVENT_COUNT = 5
MAX_DISPERSION = 1.5
MAX_SKEWNESS = 1
MAX_EXCESS_KURTOSIS = 3
MIN_STANDARD_ERRORS = 4  # so that a short table's noise is no failure
# Milder signs suffice to recommend another family, once a check has failed.
MILD_SKEWNESS = 0.5
MILD_EXCESS_KURTOSIS = 1
MAX_RATING_LEVELS = 7
MIN_DECILE_RATIO = 1.2  # of the distances from the median to the last and to the first decile


def compute_family_diagnostics(design: Design, draws: Draws) -> dict[str, float]:
    """Compute the columns of diagnostics.csv that suit the family, at the point estimate."""
    family = design.family
    if family.has_normal_errors:
        residuals = _compute_standardized_residuals(design, draws)
        return {"skew": float(np.mean(residuals**3)), "kurtosis": float(np.mean(residuals**4) - 3)}
    if isinstance(family, GlmFamily) and family.support is not Support.BINARY:
        return {"dispersion": _compute_pearson_dispersion(design, draws)}
    return {}


def iter_family_failures(
    design: Design, diagnostics: Mapping[str, float]
) -> Iterator[FamilyFailure]:
    """Yield a record for each limit that the result of `compute_family_diagnostics` exceeds."""
    name = design.family.name
    alternative = suggest_alternative_family(design, diagnostics)
    if diagnostics.get("dispersion", 0) > MAX_DISPERSION:
        yield Overdispersion(
            family=name,
            alternative=alternative,
            dispersion=diagnostics["dispersion"],
            has_trials=design.family.takes_trials,
        )
    # The standard error of the kurtosis of normal noise is twice that of its skewness.
    skewness_margin = MIN_STANDARD_ERRORS * np.sqrt(6 / design.row_count)
    skewness = diagnostics.get("skew", 0)
    kurtosis = diagnostics.get("kurtosis", 0)
    if abs(skewness) > max(MAX_SKEWNESS, skewness_margin):
        yield SkewedResiduals(family=name, alternative=alternative, skewness=skewness)
    elif kurtosis > max(MAX_EXCESS_KURTOSIS, 2 * skewness_margin):
        yield HeavyTails(family=name, alternative=alternative, excess_kurtosis=kurtosis)


def suggest_alternative_family(design: Design, diagnostics: Mapping[str, float]) -> str | None:
    """Return the name of a family that may fit better, given these `diagnostics`, or None."""
    family = design.family
    if family.is_linear_gaussian:
        return _suggest_non_gaussian_family(design.response.values, diagnostics)
    if family.has_normal_errors and diagnostics["skew"] < -MILD_SKEWNESS:
        return "gaussian"  # the transform has overcorrected the skewness
    if family.support is Support.COUNT and diagnostics.get("dispersion", 0) > 1:
        return "negativebinomial"
    return None


def check_event_count(design: Design) -> TooFewEvents | None:
    """Return a record if a discrete outcome has too few events to estimate anything."""
    response = design.response
    match design.family.support:
        case Support.BINARY | Support.PROPORTION:
            share = np.average(response.values, weights=response.trials)
            event_count = round(min(share, 1 - share) * response.weighted_row_count)
            event_kind = EventKind.RARER_OUTCOME_ROWS
            if response.trials is not None:
                event_kind = EventKind.RARER_OUTCOME_TRIALS
        case Support.COUNT:
            event_count = int(response.values.sum())
            event_kind = EventKind.TOTAL_COUNT
        case Support.ORDINAL:
            _, level_counts = np.unique(response.values, return_counts=True)
            event_count = response.row_count - int(level_counts.max())
            event_kind = EventKind.NON_MODAL_ROWS
        case _:
            return None
    if event_count >= MIN_EVENT_COUNT:
        return None
    return TooFewEvents(
        event_kind=event_kind,
        event_count=event_count,
        observation_count=round(response.weighted_row_count),
    )


def is_event_indicator(design: Design) -> bool:
    """Return whether a count only marks an event in an exposure time, as in a survival model.

    The likelihood is then right although the outcome does not have the family's distribution.
    """
    if design.family.support is not Support.COUNT:
        return False
    return bool(design.response.values.max() <= 1 and design.predictor.offset.any())


def _compute_standardized_residuals(design: Design, draws: Draws) -> Array:
    """Compute the residuals on the scale of η, with mean 0 and standard deviation 1."""
    eta, parameters = design.compute_likelihood_inputs(ALL, draws.point_estimate)
    residuals = design.family.transform_response(design.response.values) - eta[:, 0]
    if "sigma" in design.auxiliary_predictors:
        residuals /= parameters["sigma"][:, 0]
    return (residuals - residuals.mean()) / (residuals.std() or 1)


def _compute_pearson_dispersion(design: Design, draws: Draws) -> float:
    """Compute Pearson's statistic for each degree of freedom; NaN where it cannot exceed 1."""
    response = design.response
    family = design.family
    has_single_trials = family.takes_trials and response.weighted_row_count <= response.row_count
    if has_single_trials or is_event_indicator(design):
        return np.nan
    eta, parameters = design.compute_likelihood_inputs(ALL, draws.point_estimate)
    residuals = response.values[:, None] - family.compute_mean(eta, parameters)
    squares = np.square(residuals) / family.compute_variance(eta, parameters)
    # A prior keeps a wide model from using up all its degrees of freedom.
    residual_df = max(response.row_count - design.predictor.slope_count - 1, response.row_count / 2)
    return float(squares.sum() / residual_df)


def _suggest_non_gaussian_family(y: Array, diagnostics: Mapping[str, float]) -> str | None:
    """Return the name of a family that suits the values `y` and their residuals, or None."""
    is_whole = not (y % 1).any()
    is_right_skewed = diagnostics["skew"] > MILD_SKEWNESS
    if is_whole and is_right_skewed and y.min() == 0:
        return "negativebinomial"
    if is_whole and len(np.unique(y)) <= MAX_RATING_LEVELS:
        return "cumulative"
    # A few outliers skew the residuals too, but they leave the deciles symmetric.
    lower, median, upper = np.quantile(y, [0.1, 0.5, 0.9])
    if is_right_skewed and y.min() > 0 and upper - median > MIN_DECILE_RATIO * (median - lower):
        return "lognormal"
    return "t" if diagnostics["kurtosis"] > MILD_EXCESS_KURTOSIS else None
