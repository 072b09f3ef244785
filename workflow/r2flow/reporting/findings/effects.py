"""The answer to "What matters most?"."""

from collections.abc import Iterator

import pandas as pd

from r2flow.reporting.family_text import get_ratio_label
from r2flow.reporting.findings.failed_checks import prefix_failed_checks
from r2flow.reporting.formatting import approximate_sd, format_to_uncertainty
from r2flow.study.results import StudyResults

MAX_LEADING_PREDICTORS = 3
MAX_QUOTED_PREDICTORS = 6  # the unshrunk and the leading ones together
MAX_LISTED_CONTRASTS = 6
CONTRAST_KEY = ["predictor", "contrast"]


def describe_effects(results: StudyResults) -> Iterator[str]:
    """Yield paragraphs on the average marginal effects of the reference model in `results`."""
    model = results.reference_model
    all_effects = results.tables["effects"]
    effects = all_effects[all_effects["model"] == model]
    is_estimable = effects["median"].notna()
    # A contrast's ratio follows its difference, and is the one to quote if it is estimable.
    estimates = effects[is_estimable].drop_duplicates(CONTRAST_KEY, keep="last")

    clauses = [_format_effect(results, row) for row in _choose_quoted_effects(results, estimates)]
    if clauses:
        paragraph = f"With the other columns held fixed: {'; '.join(clauses)}."
        yield prefix_failed_checks(results, [model], paragraph)
    elif len(estimates):
        paragraph = "No predictor has an average effect whose sign is clear."
        yield prefix_failed_checks(results, [model], paragraph)
    yield from _describe_inestimable_effects(results, effects[~is_estimable])


def _choose_quoted_effects(results: StudyResults, estimates: pd.DataFrame) -> list[pd.Series]:
    """Choose at most one row of `estimates` for each predictor that the summary quotes.

    Those are the unshrunk predictors of the reference model in `results`, and then the leading
    predictors that have an interval which excludes no effect.
    """
    design = results.get_design(results.reference_model)
    unshrunk_predictors = [term.name for term in design.predictor.terms if term.is_unshrunk]
    null_values = _get_null_values(estimates)
    has_clear_sign = (estimates["lower"] > null_values) | (estimates["upper"] < null_values)
    clear_estimates = estimates[has_clear_sign]
    clear_predictors = set(clear_estimates["predictor"])
    # The table of curves has the most influential predictor first.
    ranked_predictors = results.tables["curves"]["predictor"].unique()
    leading_predictors = [name for name in ranked_predictors if name in clear_predictors]
    predictors = dict.fromkeys([*unshrunk_predictors, *leading_predictors[:MAX_LEADING_PREDICTORS]])

    quoted_effects = []
    for name in list(predictors)[:MAX_QUOTED_PREDICTORS]:
        candidates = estimates if name in unshrunk_predictors else clear_estimates
        contrasts = candidates[candidates["predictor"] == name]
        if len(contrasts):
            quoted_effects.append(_find_largest_effect(contrasts))
    return quoted_effects


def _get_null_values(effects: pd.DataFrame) -> pd.Series:
    """Return the value that means no effect for each row of `effects`: 0, or 1 for a ratio."""
    return (effects["measure"] != "difference").astype(float)


def _find_largest_effect(contrasts: pd.DataFrame) -> pd.Series:
    """Return the row of `contrasts` that is farthest from no effect; a ratio, if there is one."""
    is_ratio = contrasts["measure"] != "difference"
    if is_ratio.any():
        contrasts = contrasts[is_ratio]
    magnitudes = (contrasts["median"] - _get_null_values(contrasts)).abs()
    return contrasts.loc[magnitudes.idxmax()]


def _find_ratio_label(results: StudyResults, measure: str) -> str | None:
    """Return the words for `measure` if it is the ratio of the reference family in `results`."""
    design = results.get_design(results.reference_model)
    return get_ratio_label(design.family) if measure == design.family.effect_ratio else None


def _format_effect(results: StudyResults, effect: pd.Series) -> str:
    """State the contrast, the median and the interval of `effect`, a row of effects.csv."""
    measure = _find_ratio_label(results, effect["measure"]) or "a change of"
    sd = approximate_sd(effect["lower"], effect["upper"])
    median = format_to_uncertainty(effect["median"], sd)
    lower = format_to_uncertainty(effect["lower"], sd)
    upper = format_to_uncertainty(effect["upper"], sd)
    return f"{_format_contrast(results, effect)}: {measure} {median} ({lower} to {upper})"


def _format_contrast(results: StudyResults, effect: pd.Series) -> str:
    """Name the predictor and the contrast of `effect`, a row of effects.csv."""
    step = effect["step"]
    contrast = effect["contrast"] if pd.isna(step) else f"an increase of {step:g}"
    return f"{results.get_label(effect['predictor'])}, {contrast}"


def _describe_inestimable_effects(results: StudyResults, effects: pd.DataFrame) -> Iterator[str]:
    """Name the contrasts of `effects`, the blank rows of effects.csv, with the reason for each."""
    for measure, rows in effects.drop_duplicates(CONTRAST_KEY).groupby("measure"):
        names = [_format_contrast(results, row) for _, row in rows.iterrows()]
        if len(names) > MAX_LISTED_CONTRASTS:
            names[MAX_LISTED_CONTRASTS:] = [f"and {len(names) - MAX_LISTED_CONTRASTS:,} more"]
        ratio_label = _find_ratio_label(results, str(measure))
        if ratio_label:
            reason = f"The {ratio_label} is not estimable, as only the prior bounds it"
        else:
            reason = (
                "The effect is not estimable, as it would take a term outside its observed range"
            )
        yield f"{reason}, for {'; '.join(names)}."
