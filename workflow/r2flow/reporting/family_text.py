"""The words for a family, for the ratio of its effects, and for the reason why it was chosen."""

from typing import assert_never

from r2flow.families import Family
from r2flow.families.response import Support
from r2flow.records.methods import EffectRatio
from r2flow.records.notes.base import StoredText
from r2flow.records.notes.family import (
    FamilyReason,
    FamilyRule,
    GaussianFigureKey,
    GaussianStatistic,
)

# Any other family's title is its name.
FAMILY_TITLES = {
    "gaussian": "Gaussian",
    "bernoulli": "Bernoulli",
    "poisson": "Poisson",
    "negativebinomial": "negative binomial",
    "t": "Student t",
}


def get_family_title(name: str) -> str:
    """Return the family `name` as a sentence spells it."""
    return FAMILY_TITLES.get(name, name)


def get_ratio_label(family: Family) -> str:
    """Return the words for the `effect_ratio` of `family`, or an empty string if it has none."""
    match family.effect_ratio, family.support:
        case EffectRatio.ODDS, Support.ORDINAL:
            return "odds ratio of a higher rating"
        case EffectRatio.ODDS, _:
            return "odds ratio"
        case EffectRatio.MEANS, Support.COUNT:
            return "rate ratio"
        case EffectRatio.MEANS, _:
            return "ratio of means"
        case _:
            return ""


def format_family_reason(reason: FamilyReason) -> str:
    """Format `reason` as the clause that follows "because"; diagnostics.csv has the same text."""
    match reason:
        case FamilyRule.CONFIGURED:
            return "the config says so"
        case FamilyRule.TRIALS:
            return "the outcome is successes out of trials"
        case FamilyRule.BINARY_OUTCOME:
            return "the outcome has two values"
        case FamilyRule.ORDINAL_OUTCOME:
            return "the outcome's levels have an order"
        case FamilyRule.COUNT_OUTCOME:
            return "the outcome looks like counts: whole, mostly small and skewed to the right"
        case FamilyRule.COUNT_WITH_LOG_OFFSET:
            return "the outcome is whole numbers, and the offset is a logarithm"
        case FamilyRule.NUMERIC_OUTCOME:
            return "the outcome is a number, and not evidently a count or a rating"
        case FamilyRule.SIGMA_FORMULA:
            return "there is a formula for `sigma`"
        case FamilyRule.SIGMA_PRIOR:
            return "the config has a prior for σ"
        case FamilyRule.PRIOR_IN_DATA_UNITS:
            return "the config has a prior in the data's units"
        case FamilyRule.UNRECORDED:
            return "an earlier release of r2flow chose it"
        case GaussianStatistic():
            return f"the config has the statistic {reason.statistic}"
        case GaussianFigureKey():
            return f"the config has the figure key {reason.key}"
        case StoredText():
            return reason.text
        case _:
            assert_never(reason)
