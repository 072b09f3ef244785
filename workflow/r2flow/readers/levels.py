"""The levels of a categorical column: their order, and the spellings that denote each."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence

import pandas as pd

from r2flow.readers.cells import (
    DistinctValues,
    is_case_significant,
    raise_cell_error,
    strip_zero_decimals,
)
from r2flow.readers.dates import find_dates
from r2flow.readers.intervals import sort_intervals
from r2flow.readers.numbers import (
    NUMBER_PATTERN,
    convert_to_floats,
    detect_decimal_marks,
    normalize_digits,
)
from r2flow.records.notes.reading import AmbiguousMissingValue, MergedSpellings, ReadingNote
from r2flow.utils.errors import InputError, suggest_name
from r2flow.utils.limits import MAX_EXACT_INTEGER

# Levels whose spellings are merged even in a column that is listed under `categorical`.
BOOLEAN_LEVEL_SETS = ({"no", "yes"}, {"false", "true"})
# Initials of female and male, no and yes, and false and true, whose case is not significant.
INITIAL_LEVEL_SETS = ({"f", "m"}, {"n", "y"}, {"f", "t"})
NUMERIC_CODE_PATTERN = r"[-+]?\d+([.,]\d+)?"
LEVEL_SUGGESTION_CUTOFF = 0.7  # the similarity ratio from which a declared level is suggested


def fold_spelling(spelling: str) -> str:
    """Return a key for `spelling` that ignores case, spaces and trailing full stops."""
    return _compact_spelling(spelling).casefold()


def is_numeric_text(text: pd.Series) -> bool:
    """Return whether `text` is non-empty and each of its cells is a number."""
    return not text.empty and bool(normalize_digits(text).str.fullmatch(NUMBER_PATTERN).all())


def sort_levels(levels: pd.Series) -> list[str]:
    """Return the distinct `levels`, sorted by value if numbers or intervals, and else as text."""
    levels = levels.drop_duplicates().sort_values()
    if is_numeric_text(levels):
        digits = normalize_digits(levels).reset_index(drop=True)
        decimal_mark = "," if (detect_decimal_marks(digits) == ",").any() else "."
        return levels.iloc[convert_to_floats(digits, decimal_mark).argsort(kind="stable")].tolist()
    return sort_intervals(levels) or levels.tolist()


def merge_spellings(present_values: DistinctValues, is_declared_categorical: bool) -> pd.Series:
    """Return the level of each of `present_values`: the most frequent of its equivalent spellings.

    Spellings are equivalent if they differ only in case, spaces or trailing full stops. Dates, and
    differences in case that may be significant, raise `InputError`.

    If `is_declared_categorical`, dates are accepted, and only codes such as 2 and 2.0 and the
    spellings of Boolean levels are merged.
    """
    text = present_values.text
    if not is_declared_categorical:
        _check_no_dates(text)
    row_counts = present_values.row_counts.groupby(text).sum()
    spellings = row_counts.sort_values(ascending=False, kind="stable").index.tolist()
    spellings_by_key = _group_spellings(spellings, fold_spelling)
    folded_spellings = set(spellings_by_key)
    is_boolean = any(folded_spellings <= level_set for level_set in BOOLEAN_LEVEL_SETS)
    if is_declared_categorical and not is_boolean:
        spellings_by_key = _group_spellings(spellings, strip_zero_decimals)
    elif folded_spellings not in INITIAL_LEVEL_SETS:
        for equivalent_spellings in spellings_by_key.values():
            _check_case_variants(text, equivalent_spellings)
    levels_by_spelling = {
        variant: level for level, *variants in spellings_by_key.values() for variant in variants
    }
    return present_values.apply_labels(levels_by_spelling).text


def match_levels(distinct_values: DistinctValues, levels: Sequence[str]) -> pd.Series:
    """Return the entry of `levels` that each of `distinct_values` denotes unambiguously.

    The result is missing where no level or several levels match. Each value is matched
    independently of the others: exactly, then as a numeric code, and then by folded spelling.
    """
    level_set = set(levels)
    levels_by_number = _group_spellings(levels, _parse_exact_number)
    levels_by_code = _group_spellings(levels, _normalize_code)
    levels_by_folded_spelling = _group_spellings(levels, fold_spelling)
    are_initials = set(levels_by_folded_spelling) in INITIAL_LEVEL_SETS

    def match_level(text: str, number: float) -> str | None:
        """Return the level of the value with this `text` and stored `number`, which may be NaN."""
        if text in level_set:
            return text
        candidates = levels_by_number.get(number) or levels_by_code.get(_normalize_code(text), [])
        if len(candidates) == 1:
            return candidates[0]
        candidates = levels_by_folded_spelling.get(fold_spelling(text), [])
        if len(candidates) != 1:
            return None
        level = candidates[0]
        is_equivalent = (
            are_initials
            or _compact_spelling(text) == _compact_spelling(level)
            or not is_case_significant([text, level])
        )
        return level if is_equivalent else None

    matches = list(map(match_level, distinct_values.text, distinct_values.numbers, strict=True))
    return pd.Series(matches, distinct_values.text.index, "str")


def check_declared_levels(
    text: pd.Series, matched_levels: pd.Series, declared_levels: Sequence[str]
) -> None:
    """Raise `InputError` if `declared_levels` has a duplicate, or lacks a value of `text`.

    `matched_levels` has the level of each value of `text`, and is missing where there is none.
    """
    duplicates = [level for level, count in Counter(declared_levels).items() if count > 1]
    if duplicates:
        raise InputError(f"`levels` lists '{duplicates[0]}' twice for '{text.name}'.")
    unmatched_text = text[matched_levels.isna()]
    if not unmatched_text.empty:
        hint = suggest_name(unmatched_text.iloc[0], declared_levels, LEVEL_SUGGESTION_CUTOFF)
        raise_cell_error(
            unmatched_text, f"is not among its `levels`. List it there, or under `missing`.{hint}"
        )


def find_respellings(text: pd.Series, value_levels: pd.Series) -> dict[str, str]:
    """Map each spelling in `text` to its entry in `value_levels`, where the two differ."""
    is_respelled = text != value_levels
    return dict(zip(text[is_respelled], value_levels[is_respelled], strict=True))


def build_merge_notes(text: pd.Series, value_levels: pd.Series) -> list[ReadingNote]:
    """Return a note if any spelling in `text` differs from its entry in `value_levels`."""
    respellings = find_respellings(text, value_levels)
    if not respellings:
        return []
    return [MergedSpellings(column=str(text.name), spellings=tuple(respellings.items()))]


def build_ambiguous_missing_notes(
    missing_values: DistinctValues, levels: Sequence[str]
) -> list[ReadingNote]:
    """Return a note if `missing_values` has alphabetic tokens that may belong to the `levels`.

    For example, NA can abbreviate North America or Namibia.
    """
    alphabetic_values = missing_values.drop_values(~missing_values.text.str.fullmatch("[A-Za-z]+"))
    if alphabetic_values.text.empty or not levels:
        return []
    note = AmbiguousMissingValue(
        column=str(alphabetic_values.text.name),
        spellings=tuple(alphabetic_values.text.unique()),
        row_count=int(alphabetic_values.row_counts.sum()),
        levels=tuple(levels),
    )
    return [note]


def _check_no_dates(text: pd.Series) -> None:
    """Raise `InputError` if at least half of the distinct values `text` are dates or times."""
    dates = find_dates(text)
    if not dates.empty:
        raise_cell_error(
            dates,
            "is a date or a time. Leave the column out of the formula, turn it into a number, or "
            "list it under `categorical`.",
        )


def _check_case_variants(text: pd.Series, spellings: list[str]) -> None:
    """Raise `InputError` if `spellings` differ in case and that may be significant.

    `spellings` have one folded form, and are sorted by decreasing frequency. The error names the
    row of the rarest case variant, which it looks up in the distinct values `text`.
    """
    most_frequent, *variants = spellings
    case_variants = [
        variant
        for variant in variants
        if _compact_spelling(variant) != _compact_spelling(most_frequent)
    ]
    if not case_variants or not is_case_significant(spellings):
        return
    rarest = case_variants[-1]
    other_spellings = " and ".join(f"'{spelling}'" for spelling in spellings if spelling != rarest)
    raise_cell_error(
        text[text == rarest],
        f"differs from {other_spellings} only in case, which may carry meaning. Spell them alike, "
        "or list the column under `categorical` to keep them apart.",
    )


def _group_spellings[Key: Hashable](
    spellings: Iterable[str], get_key: Callable[[str], Key]
) -> dict[Key, list[str]]:
    """Group `spellings` by the result of `get_key`, preserving their order."""
    spellings_by_key = defaultdict(list)
    for spelling in spellings:
        spellings_by_key[get_key(spelling)].append(spelling)
    return spellings_by_key


def _compact_spelling(spelling: str) -> str:
    """Remove trailing full stops from `spelling`, and every space that is not between digits."""
    return re.sub(r"(?<!\d) | (?!\d)", "", unicodedata.normalize("NFKC", spelling).rstrip("."))


def _normalize_code(spelling: str) -> str:
    """Return the canonical form of a numeric `spelling`, and any other unchanged.

    The spellings 007 and 7.0 become 7, but 1.10 remains distinct from 1.1.
    """
    if not re.fullmatch(NUMERIC_CODE_PATTERN, spelling):
        return spelling
    return re.sub(r"^\+?(-?)0*(?=\d)", r"\1", strip_zero_decimals(spelling)).replace(",", ".")


def _parse_exact_number(spelling: str) -> float | None:
    """Return the number that `spelling` denotes, unless several integers could round to it."""
    if not re.fullmatch(NUMERIC_CODE_PATTERN, spelling):
        return None
    number = float(spelling.replace(",", "."))
    return number if abs(number) < MAX_EXACT_INTEGER else None
