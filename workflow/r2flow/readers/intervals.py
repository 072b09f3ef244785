"""Levels that denote numeric intervals, such as 1-2, 3+, <5 and "5 or more"."""

import re
from collections.abc import Iterable
from itertools import pairwise
from math import inf
from typing import NamedTuple

from r2flow.readers.cells import DistinctValues

# With more distinct values, or fewer rows per value, an interval among numbers is taken for a
# censored measurement and not for a bin.
MAX_BINNED_VALUE_COUNT = 15
MIN_ROWS_PER_VALUE = 2

THOUSANDS_PATTERN = r"-?[1-9]\d{0,2}(?:,\d{3})+(?:\.\d+)?"
BOUND_PATTERN = rf"[$€£]?({THOUSANDS_PATTERN}|-?\d+(?:[.,]\d+)?)"
UNIT_PATTERN = r"(?: ?(?:%|[^\W\d_]+\.?))?"
NUMBER_REGEX = re.compile(BOUND_PATTERN)
RANGE_REGEX = re.compile(rf"(?i){BOUND_PATTERN} ?(?:-|–|—|to) ?{BOUND_PATTERN}{UNIT_PATTERN}")
UPPER_BOUND_REGEX = re.compile(
    rf"(?i)(?:<=?|≤|under|below|up to|at most|(?:less|fewer) than) ?{BOUND_PATTERN}{UNIT_PATTERN}"
    rf"|{BOUND_PATTERN}{UNIT_PATTERN} (?:or|and) (?:less|fewer|under|below|younger)"
)
LOWER_BOUND_REGEX = re.compile(
    rf"(?i)(?:>=?|≥|over|above|at least|(?:more|greater) than) ?{BOUND_PATTERN}{UNIT_PATTERN}"
    rf"|{BOUND_PATTERN}{UNIT_PATTERN} (?:or|and) (?:more|over|above|older|up){UNIT_PATTERN}"
    rf"|{BOUND_PATTERN} ?(?:\+|plus){UNIT_PATTERN}"
)


class Interval(NamedTuple):
    """The bounds of a level. They are equal for a single number, and one may be infinite."""

    lower: float
    upper: float


def parse_interval(text: str) -> Interval | None:
    """Return the interval or the single number that `text` denotes, or None if it is neither."""
    if match := NUMBER_REGEX.fullmatch(text):
        number = _parse_bounds(match)[0]
        return Interval(number, number)
    if match := UPPER_BOUND_REGEX.fullmatch(text):
        return Interval(-inf, _parse_bounds(match)[0])
    if match := LOWER_BOUND_REGEX.fullmatch(text):
        return Interval(_parse_bounds(match)[0], inf)
    if match := RANGE_REGEX.fullmatch(text):
        lower, upper = _parse_bounds(match)
        return Interval(lower, upper) if lower < upper else None
    return None


def sort_intervals(levels: Iterable[str]) -> list[str] | None:
    """Return `levels` in increasing order if they are non-overlapping intervals, or else None.

    Single numbers may occur among the intervals, and the level "none" denotes 0.
    """
    intervals_by_level: dict[str, Interval] = {}
    for level in levels:
        interval = Interval(0, 0) if level.lower() == "none" else parse_interval(level)
        if interval is None:
            return None
        intervals_by_level[level] = interval
    intervals = intervals_by_level.values()
    numbers = {interval.lower for interval in intervals if interval.lower == interval.upper}
    ranges = [interval for interval in intervals if interval.lower < interval.upper]
    if not ranges:
        return None
    if any(interval.lower in numbers and interval.upper in numbers for interval in ranges):
        return None  # in a column that has 1 and 2, the value 1-2 is an undecided response
    if any(_has_overlap(first, second) for first, second in pairwise(sorted(intervals))):
        return None
    return sorted(intervals_by_level, key=lambda level: intervals_by_level[level])


def is_binned(present_values: DistinctValues) -> bool:
    """Return whether `present_values` are a few repeated integers and intervals, as 0, 1, 2, 3+."""
    levels = present_values.text.unique()
    row_count = present_values.row_counts.sum()
    if len(levels) > MAX_BINNED_VALUE_COUNT or row_count < MIN_ROWS_PER_VALUE * len(levels):
        return False
    numbers = [_parse_bounds(match)[0] for match in map(NUMBER_REGEX.fullmatch, levels) if match]
    if not numbers or not all(number.is_integer() for number in numbers):
        return False
    return sort_intervals(levels) is not None


def _has_overlap(first: Interval, second: Interval) -> bool:
    """Return whether `first` overlaps `second`, which follows it in sort order.

    A shared bound is no overlap. Neither are equal intervals, nor grades such as 1+ and 2+.
    """
    are_grades = first.lower == second.lower == -inf or first.upper == second.upper == inf
    return first.upper > second.lower and first != second and not are_grades


def _parse_bounds(match: re.Match[str]) -> list[float]:
    """Return the numbers in `match`. A comma before three digits separates thousands."""
    return [
        float(bound.replace(",", "" if re.fullmatch(THOUSANDS_PATTERN, bound) else "."))
        for bound in match.groups()
        if bound
    ]
