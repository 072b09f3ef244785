"""Value labels of Stata and SPSS, which name either all levels or a few codes among numbers.

Throughout this module, `value_labels` maps each code, as `format_cell` writes it, to its label.
"""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np
import pandas as pd

from r2flow.readers.cells import (
    DistinctValues,
    format_cell,
    parse_numeric_codes,
    raise_cell_error,
    strip_zero_decimals,
)
from r2flow.readers.levels import fold_spelling
from r2flow.records.notes.reading import PartiallyLabelledColumn, ReadingNote

NONRESPONSE_LABEL_REGEX = re.compile(
    r"(?i)refus|declined|do(n.?t| not) know|missing|unknown|no (answer|response)|inapplicable"
    r"|not (applicable|answered|asked|stated|known)|^(dk|n/?a|iap)$"
)
# A labelled code is taken for a measurement if its distance from the other values is at most this
# fraction of their range, or at most this multiple of their median spacing. Both are heuristic.
MAX_DISTANCE_RANGE_FRACTION = 0.2
MAX_DISTANCE_SPACING_COUNT = 2


def expand_missing_codes(missing_codes: Sequence[str], value_labels: dict[str, str]) -> list[str]:
    """Return `missing_codes` with the code and the label of each matching entry of `value_labels`.

    A missing value can thus be declared by either. A numeric label is not added, because it could
    equal another code.
    """
    if not value_labels:
        return list(missing_codes)
    declared_codes = {*missing_codes, *map(format_cell, parse_numeric_codes(missing_codes))}
    declared_labels = {
        fold_spelling(entry)
        for entry in missing_codes
        if strip_zero_decimals(entry) not in value_labels
    }
    matched_labels = {
        code: label
        for code, label in value_labels.items()
        if code in declared_codes or fold_spelling(label) in declared_labels
    }
    text_labels = [
        label for label in matched_labels.values() if parse_numeric_codes([label]).size == 0
    ]
    return list(dict.fromkeys([*missing_codes, *matched_labels, *text_labels]))


def build_level_names(value_labels: dict[str, str]) -> dict[str, str]:
    """Map each code of `value_labels` to its label, with the code appended if that is shared."""
    label_counts = Counter(value_labels.values())
    return {
        code: label if label_counts[label] == 1 else f"{label} ({code})"
        for code, label in value_labels.items()
    }


def is_labeled_category(present_values: DistinctValues, value_labels: dict[str, str]) -> bool:
    """Return whether `value_labels` make `present_values` a categorical and not a numeric column.

    They do if all values are labelled, or if any is text. They also do if they cover most values
    and most rows, and no unlabelled value lies between labelled ones, as it would on a scale with
    labelled end points.
    """
    is_labeled = present_values.text.isin(value_labels)
    numbers = present_values.numbers
    if is_labeled.all() or numbers.isna().any():
        return True
    codes = numbers[is_labeled]
    has_unlabeled_interior = numbers[~is_labeled].between(codes.min(), codes.max()).any()
    row_counts = present_values.row_counts
    is_majority_of_rows = row_counts[is_labeled].sum() > row_counts.sum() / 2
    return bool(is_labeled.mean() > 0.5 and is_majority_of_rows and not has_unlabeled_interior)


def check_labeled_codes(present_values: DistinctValues, value_labels: dict[str, str]) -> None:
    """Raise `InputError` if one of `value_labels` appears to be an undeclared missing code.

    Such a code lies outside the range of the unlabelled numbers in `present_values`. It also has a
    label that means nonresponse, or is nonzero and far from that range. The codes are checked by
    increasing distance, and each accepted one extends the range.
    """
    is_labeled = present_values.text.isin(value_labels)
    codes = present_values.numbers[is_labeled]
    measurements = np.unique(present_values.numbers[~is_labeled])
    lower = measurements[0]
    upper = measurements[-1]
    spacing = np.median(np.diff(measurements)) if len(measurements) > 1 else 1
    max_distance = max(
        MAX_DISTANCE_RANGE_FRACTION * (upper - lower), MAX_DISTANCE_SPACING_COUNT * spacing
    )
    distances = pd.concat([lower - codes, codes - upper])
    for row_number in distances.loc[distances > 0].sort_values().index:
        code = codes[row_number]
        label = value_labels[present_values.text[row_number]]
        is_distant = code != 0 and max(lower - code, code - upper) > max_distance
        if is_distant or NONRESPONSE_LABEL_REGEX.search(label):
            declaration = f"`missing: {{{codes.name}: [{format_cell(code)}]}}`"
            raise_cell_error(
                present_values.text[[row_number]],
                f"is labelled '{label}' and lies beyond the other values, {lower:g} to {upper:g}. "
                f"If it is no measurement, declare it: {declaration}. If it is one, remove its "
                "label.",
            )
        lower = min(lower, code)
        upper = max(upper, code)


def build_partial_label_notes(
    present_values: DistinctValues, value_labels: dict[str, str]
) -> list[ReadingNote]:
    """Return a note that lists the `value_labels` of the numeric `present_values`, if any."""
    codes = present_values.numbers[present_values.text.isin(value_labels)]
    if codes.empty:
        return []
    used_labels = tuple((code, value_labels[code]) for code in map(format_cell, sorted(codes)))
    return [PartiallyLabelledColumn(column=str(codes.name), labels=used_labels)]
