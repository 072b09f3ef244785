"""The outcome as the table has it, and its coding as the values that a family takes."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, NoReturn

import numpy as np
import pandas as pd

from r2flow.families import Family
from r2flow.families.response import Support
from r2flow.preprocessing.log_offsets import LogOffset
from r2flow.readers.cells import format_cell, raise_cell_error
from r2flow.readers.column_parsing import to_categorical
from r2flow.utils.arrays import Array
from r2flow.utils.errors import InputError
from r2flow.utils.limits import MAX_ORDINAL_LEVELS

AFFIRMATIVE_LEVELS = {
    *("yes", "true", "y", "t", "1", "ja", "oui", "sí", "si"),
    *("positive", "pos", "present", "case"),
}
NEGATIVE_LEVELS = {
    *("no", "false", "n", "f", "0", "nein", "non"),
    *("negative", "neg", "absent", "control", "none"),
}
NEGATING_PREFIXES = ("no ", "not ", "non-", "no_", "not_")


class CodedOutcome(NamedTuple):
    """The outcome as numbers, with the level that is coded as 1 if it has two levels."""

    values: Array
    event: str | None = None


class OrdinalCoding(NamedTuple):
    """The levels of an ordinal outcome in their order, their scores, and each row's level."""

    levels: list[str]
    scores: Array
    level_indices: Array


@dataclass(frozen=True)
class Outcome:
    """The outcome's column, with what the formula, the config and the file say about it.

    Attributes
    ----------
    values
        Numbers or a category, indexed by row number. With `trials`, they are the successes.
    event
        The level that the user named as the event. YAML reads a bare yes or no as a Boolean.
    has_declared_order
        Whether the config lists its levels, the baseline first.
    is_declared_ordinal
        Whether the file declares a numeric column to be ordinal.
    trials
        The trials of each row, for a binomial outcome.
    log_offset
        The formula's offset, if that is a logarithm and the outcome is not.
    """

    values: pd.Series
    event: str | bool | None
    has_declared_order: bool
    is_declared_ordinal: bool = False
    trials: Array | None = None
    log_offset: LogOffset | None = None

    @property
    def name(self) -> str:
        """The outcome as the formula spells it."""
        return str(self.values.name)

    @cached_property
    def distinct_count(self) -> int:
        """The number of distinct values, or of distinct proportions if there are trials."""
        return (self.values if self.trials is None else self.values / self.trials).nunique()

    @property
    def is_category(self) -> bool:
        """Whether the values are levels, not numbers."""
        return self.values.dtype == "category"

    @property
    def is_ordinal(self) -> bool:
        """Whether the config or the file gives an order to more than two levels."""
        if not self.is_category:
            return self.is_declared_ordinal and 2 < self.distinct_count <= MAX_ORDINAL_LEVELS
        return self.values.cat.ordered and len(self.values.cat.categories) > 2

    def encode_values(self, family: Family) -> CodedOutcome:
        """Code the outcome for `family`. A value outside its support raises `InputError`."""
        match family.support:
            case Support.BINARY:
                return self._encode_binary()
            case Support.PROPORTION:
                return CodedOutcome(self.compute_proportions())
            case Support.ORDINAL:
                return CodedOutcome(family.level_scores[self.ordinal_coding.level_indices])
        coded = self.to_numbers()
        if family.support is Support.COUNT:
            self._check_rows(
                (coded.values < 0) | (coded.values % 1 != 0),
                f"is not a count. A {family.name} outcome is whole and never negative.",
            )
        elif family.support is Support.POSITIVE:
            problem = f"is not positive, as a {family.name} outcome must be."
            self._check_rows(coded.values <= 0, problem)
        return coded

    def get_level_codes(self, y: Array) -> dict[str, float]:
        """Return the value that each of the outcome's levels has in its coding `y`."""
        return dict(zip(to_categorical(self.values).astype(str), y.tolist(), strict=True))

    @cached_property
    def ordinal_coding(self) -> OrdinalCoding:
        """The outcome as ordered levels. Too few or too many raise `InputError`."""
        if self.is_category and self.values.cat.ordered:
            coding = self._code_ordered_levels()
        else:
            coding = self._code_distinct_numbers()
        level_count = len(coding.levels)
        if not 2 < level_count <= MAX_ORDINAL_LEVELS:
            alternative = "bernoulli" if level_count < 3 else "gaussian"
            raise InputError(
                f"'{self.name}' has {level_count:,} levels, and the cumulative family takes 3 to "
                f"{MAX_ORDINAL_LEVELS}. Set `family: {alternative}`."
            )
        return coding

    def compute_proportions(self) -> Array:
        """Divide the successes by their trials. An impossible row raises `InputError`."""
        assert self.trials is not None
        successes = self._parse_numbers()
        trials = self.trials
        self._check_rows((successes < 0) | (successes % 1 != 0), "is not a count of successes.")
        self._check_rows(
            (trials < 0) | (trials % 1 != 0), "has a number of trials that is no count."
        )
        self._check_rows(successes > trials, "is more successes than that row has trials.")
        self._check_rows(trials == 0, "is out of no trials. Leave such rows out with `where`.")
        return successes / trials

    def to_numbers(self) -> CodedOutcome:
        """Return the outcome as numbers. A category with two levels is 1 for its event."""
        if self.is_category and self.distinct_count == 2:
            return self._encode_binary()
        return CodedOutcome(self._parse_numbers())

    def _code_ordered_levels(self) -> OrdinalCoding:
        """Score an ordered category by its levels if those are increasing numbers, else by rank."""
        levels = self.values.cat.categories.tolist()
        scores = np.asarray(pd.to_numeric(levels, errors="coerce"), float)
        if not np.all(np.diff(scores) > 0):
            scores = np.arange(1.0, len(levels) + 1)
        return OrdinalCoding(levels, scores, self.values.cat.codes.to_numpy())

    def _code_distinct_numbers(self) -> OrdinalCoding:
        """Take each distinct number as a level, and also a few unobserved integers between them."""
        numbers = self._parse_numbers()
        scores = np.unique(numbers)
        unobserved_count = np.ptp(scores) + 1 - len(scores)
        if not (scores % 1).any() and unobserved_count <= len(scores) / 2:
            scores = np.arange(scores[0], scores[-1] + 1)
        levels = list(map(format_cell, scores))
        return OrdinalCoding(levels, scores, np.searchsorted(scores, numbers))

    def _parse_numbers(self) -> Array:
        """Return the values as floats. A level that is no number raises `InputError`."""
        if not self.is_category:
            return self.values.to_numpy(float)
        by_level = np.asarray(pd.to_numeric(self.values.cat.categories, errors="coerce"), float)
        numbers = by_level[self.values.cat.codes]
        if np.isnan(numbers).any():
            self._raise_too_many_levels()
        return numbers

    def _encode_binary(self) -> CodedOutcome:
        """Code the event as 1 and the other level as 0."""
        if self.distinct_count > 2:
            self._raise_too_many_levels()
        values = to_categorical(self.values).cat.remove_unused_categories()
        event = self._choose_event(list(values.cat.categories))
        return CodedOutcome((values == event).to_numpy(float), event)

    def _choose_event(self, levels: list[str]) -> str:
        """Return the one of two `levels` that the user named, or else the affirmative one."""
        if self.event is None:
            return levels[1] if self.has_declared_order else _guess_event(levels)
        if isinstance(self.event, bool):
            synonyms = AFFIRMATIVE_LEVELS if self.event else NEGATIVE_LEVELS
            matches = [level for level in levels if level.lower() in synonyms]
        else:
            matches = [level for level in levels if level.casefold() == self.event.casefold()]
        if not matches:
            raise InputError(
                f"The event '{self.event}' is neither '{levels[0]}' nor '{levels[1]}'."
            )
        return matches[0]

    def _check_rows(self, is_invalid: Array, problem: str) -> None:
        """Raise an `InputError` that states `problem` for the first row where `is_invalid`."""
        if is_invalid.any():
            raise_cell_error(self.values[is_invalid], problem)

    def _raise_too_many_levels(self) -> NoReturn:
        """Raise an `InputError` that names the rarest level, which is the likeliest typo."""
        counts = self.values.value_counts()
        advice = f"list them in order under `levels: {{{self.name}: […]}}`"
        if self.is_ordinal:
            advice = "set `family: cumulative`"
        raise_cell_error(
            self.values[self.values == counts[counts > 0].index[-1]],
            f"is one of {self.distinct_count} values of the outcome. A binary outcome has two. If "
            f"they are ratings, {advice}; any other outcome must be numeric.",
        )


def _guess_event(levels: list[str]) -> str:
    """Return the second of two `levels`, unless their words show that the first is the event."""
    first, second = levels[0].lower(), levels[1].lower()
    is_second_negative = second in NEGATIVE_LEVELS or second.startswith(NEGATING_PREFIXES)
    is_first_affirmative = first in AFFIRMATIVE_LEVELS and not first.isdigit()
    return levels[0] if is_second_negative or is_first_affirmative else levels[1]
