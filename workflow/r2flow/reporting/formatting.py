"""The formatting of numbers and lists of words in the report."""

import math
from collections.abc import Iterable

# Numbers in this range are written as integers with separators instead of in scientific notation.
MIN_GROUPED_MAGNITUDE = 1e3
MAX_GROUPED_MAGNITUDE = 1e9
MAX_FIXED_DECIMALS = 7  # with more, three significant digits are easier to read
INTERVAL_WIDTH_IN_SDS = 4  # approximately, for a central 95% interval


def format_number(value: float | None, decimals: int | None = None) -> str:
    """Format `value` to `decimals` decimal places, or by default to three significant digits.

    None and NaN give an empty string.
    """
    if value is None or math.isnan(value):
        return ""
    if decimals is None and MIN_GROUPED_MAGNITUDE <= abs(value) < MAX_GROUPED_MAGNITUDE:
        decimals = 0
    text = f"{value:z.3g}" if decimals is None else f"{value:z,.{decimals}f}"
    return text.replace("-", "−")


def format_to_uncertainty(value: float | None, sd: float) -> str:
    """Format `value` to the second significant digit of its standard deviation `sd`.

    If `sd` is zero, NaN or tiny, use the default of `format_number`.
    """
    if not sd > 0:
        return format_number(value)
    decimals = 1 - math.floor(math.log10(sd))
    if decimals > MAX_FIXED_DECIMALS:
        return format_number(value)
    return format_number(value, max(decimals, 0))


def approximate_sd(lower: float, upper: float) -> float:
    """Approximate a standard deviation from the 95% interval from `lower` to `upper`."""
    return (upper - lower) / INTERVAL_WIDTH_IN_SDS


def format_percent(share: float | None) -> str:
    """Format `share` as a whole percentage. None gives an empty string."""
    return "" if share is None else f"{format_number(100 * share, 0)}%"


def format_count(count: int, noun: str) -> str:
    """Format `count` followed by `noun`, which gets an "s" unless `count` is 1."""
    suffix = "" if count == 1 else "s"
    return f"{count:,} {noun}{suffix}"


def join_words(words: Iterable[str]) -> str:
    """Join one or more `words` in the form "a, b and c"."""
    *leading_words, last_word = words
    return f"{', '.join(leading_words)} and {last_word}" if leading_words else last_word
