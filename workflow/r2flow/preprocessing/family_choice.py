"""The family of an outcome: the one in the config, or the default for its values."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from r2flow.families import FAMILIES, Family, get_family
from r2flow.families.links import LOG
from r2flow.families.response import Support
from r2flow.preprocessing.log_offsets import MAX_LOG_VALUE, LogOffset
from r2flow.preprocessing.outcome import Outcome
from r2flow.records.notes.family import FamilyReason, FamilyRule
from r2flow.utils.errors import InputError

DEFAULT_FAMILY_NAMES = {
    FamilyRule.TRIALS: "binomial",
    FamilyRule.BINARY_OUTCOME: "bernoulli",
    FamilyRule.ORDINAL_OUTCOME: "cumulative",
    FamilyRule.COUNT_OUTCOME: "negativebinomial",
    FamilyRule.COUNT_WITH_LOG_OFFSET: "negativebinomial",
    FamilyRule.NUMERIC_OUTCOME: "gaussian",
}
# The rule for counts, which docs/config.md states. The limits were chosen empirically.
WINSORIZING_QUANTILE = 0.99  # so that one outlier does not make an outcome skewed
MIN_COUNT_SKEWNESS = 0.5
MAX_COUNT_MEDIAN = 20
STRONG_SKEWNESS = 1.5
MAX_STRONGLY_SKEWED_MEDIAN = 50


class FamilyChoice(NamedTuple):
    """A family that is ready for its outcome, and the reason for it."""

    family: Family
    reason: FamilyReason


def choose_family(
    outcome: Outcome,
    name: str | None,
    link: str | None,
    gaussian_reason: FamilyReason | None = None,
) -> FamilyChoice:
    """Return the family for the configured `name` and `link`, either of which may be None.

    `gaussian_reason` is an option that needs the Gaussian family, which is then the default for any
    numeric outcome. An outcome that does not suit the family raises `InputError`.
    """
    _check_variation(outcome)
    reason: FamilyReason = FamilyRule.CONFIGURED
    if name is None:
        name, reason = _choose_default_name(outcome, link, gaussian_reason)
    family = get_family(name, link)
    if family.takes_trials and outcome.trials is None:
        if outcome.distinct_count == 2:
            return choose_family(outcome, None, family.link.name)
        raise InputError(f"A {name} outcome is written p(successes, trials) ~ …")
    if outcome.trials is not None and not family.takes_trials:
        raise InputError(f"The {name} family takes no trials. Set `family: binomial`.")
    if family.has_identity_mean and outcome.log_offset:
        _check_log_scale(outcome, family, outcome.log_offset)
    if family.support is Support.ORDINAL:
        family = family.with_levels(*outcome.ordinal_coding)
    return FamilyChoice(family, reason)


def _check_variation(outcome: Outcome) -> None:
    """Raise `InputError` if `outcome` is constant."""
    if outcome.trials is not None:
        proportions = outcome.compute_proportions()
        if np.ptp(proportions) == 0:
            raise InputError(
                f"The outcome '{outcome.name}' is constant, at a share of {proportions[0]:.4g} of "
                "the trials in every row, so there is nothing to explain."
            )
    if outcome.distinct_count == 1:
        raise InputError(
            f"The outcome '{outcome.name}' is constant, so there is nothing to explain."
        )


def _choose_default_name(
    outcome: Outcome, link: str | None, gaussian_reason: FamilyReason | None
) -> tuple[str, FamilyReason]:
    """Return the name of the first default family that has `link`, and the reason for it."""
    if outcome.log_offset and outcome.trials is None and link in (None, LOG.name):
        _check_rate_outcome(outcome, outcome.log_offset)
        rule = FamilyRule.COUNT_WITH_LOG_OFFSET
        return DEFAULT_FAMILY_NAMES[rule], rule
    names = dict.fromkeys(family.name for family in FAMILIES if link in (None, family.link.name))
    rules = [rule for rule in _iter_matching_rules(outcome) if DEFAULT_FAMILY_NAMES[rule] in names]
    if not rules:
        raise InputError(
            f"The {link} link needs a family: add `family:` with {' or '.join(names)}."
        )
    can_be_gaussian = link is None and outcome.distinct_count > 2 and outcome.trials is None
    if gaussian_reason and can_be_gaussian and rules[0] is not FamilyRule.NUMERIC_OUTCOME:
        return DEFAULT_FAMILY_NAMES[FamilyRule.NUMERIC_OUTCOME], gaussian_reason
    return DEFAULT_FAMILY_NAMES[rules[0]], rules[0]


def _iter_matching_rules(outcome: Outcome) -> Iterator[FamilyRule]:
    """Yield the rules that `outcome` meets, the most specific first."""
    if outcome.trials is not None:
        yield FamilyRule.TRIALS
    if outcome.distinct_count == 2:
        yield FamilyRule.BINARY_OUTCOME
    if outcome.is_ordinal:
        yield FamilyRule.ORDINAL_OUTCOME
    if is_count_like(outcome):
        yield FamilyRule.COUNT_OUTCOME
    yield FamilyRule.NUMERIC_OUTCOME


def is_count_like(outcome: Outcome) -> bool:
    """Return whether `outcome` is whole numbers from 0 or 1, mostly small and right-skewed."""
    if outcome.is_category or outcome.distinct_count < 3:
        return False
    y = outcome.values.to_numpy(float)
    if y.min() not in (0, 1) or (y % 1).any():
        return False
    if y.min() == 1 and y.var() < y.mean() - 1:
        return False  # a scale of ratings varies less than a Poisson that is shifted by one
    upper_limit = max(np.quantile(y, WINSORIZING_QUANTILE, method="lower"), np.unique(y)[2])
    winsorized = np.minimum(y, upper_limit)
    skewness = np.mean((winsorized - winsorized.mean()) ** 3) / winsorized.std() ** 3
    max_median = MAX_STRONGLY_SKEWED_MEDIAN if skewness > STRONG_SKEWNESS else MAX_COUNT_MEDIAN
    return bool(skewness > MIN_COUNT_SKEWNESS and np.median(y) <= max_median)


def _check_rate_outcome(outcome: Outcome, offset: LogOffset) -> None:
    """Raise `InputError` unless the log `offset` makes a count family the evident default."""
    if not offset.is_natural:
        raise InputError(
            f"{offset.label} is not a natural logarithm, so it fits no log link. Write it with "
            "log(), or put the outcome on the same scale."
        )
    if outcome.distinct_count == 2:
        advice = (
            f"'{outcome.name}' has two values. Set `family: poisson` for rate ratios of events in "
            "that exposure, or `family: bernoulli` to add the offset to the log odds."
        )
    elif outcome.is_category or outcome.is_declared_ordinal:
        advice = f"'{outcome.name}' is a category or a rating. Set `family`, or remove the offset."
    elif not _has_only_counts(outcome):
        advice = (
            f"'{outcome.name}' is not a count. Set `family: lognormal` for a positive amount, or "
            "`family: gaussian` if it is a logarithm already."
        )
    else:
        return
    raise InputError(f"{offset.label} implies a log link, but {advice}")


def _check_log_scale(outcome: Outcome, family: Family, offset: LogOffset) -> None:
    """Raise `InputError` if `family` would add the log `offset` to what is no logarithm."""
    if _has_only_counts(outcome) or np.abs(outcome.to_numbers().values).max() > MAX_LOG_VALUE:
        raise InputError(
            f"{offset.label} implies a log link, but the {family.name} family would add it to "
            f"'{outcome.name}' itself. Set `family: negativebinomial` for counts or "
            "`family: lognormal` for a positive amount, or take the log of the outcome."
        )


def _has_only_counts(outcome: Outcome) -> bool:
    """Return whether every value of `outcome` is a non-negative integer."""
    y = outcome.to_numbers().values
    return bool(y.min() >= 0 and not (y % 1).any())
